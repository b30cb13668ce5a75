"""The radiative efficiency ε of accretion, as a function of mass."""

import math

import jax
import numpy as np

from jaxsel.numerics.arrays import FloatLike, get_namespace
from jaxsel.parts import limits
from jaxsel.parts.base import Number, Part, parameter
from jaxsel.parts.eddington import PIVOT_MASS

LOG_EFFICIENCY_RANGE = (
    math.log10(0.038),
    math.log10(0.42),
)  # thin discs around the most retrograde and most prograde holes


class Efficiency(Part):
    """log ε = log_norm + slope (μ − 8), plus a normal offset of width `scatter`, and then clipped to 0.038–0.42."""

    log_norm: Number = parameter(
        bounds=(-1.42, -0.38),
        ge=-10,
        le=0,
        hint="It is log ε at 10⁸ solar masses, such as -1.",
        description="log ε at 10⁸ M☉ (log c_ε).",
        unit="dex",
    )
    slope: Number = parameter(
        0.0, bounds=(-1.5, 1.5), description="Slope α_ε of log ε against log mass.", **limits.SLOPE
    )
    scatter: Number = parameter(
        0.0,
        bounds=(0, 0.5),
        ge=0,
        le=limits.MAX_SCATTER,
        description="Intrinsic scatter of log ε, before clipping.",
        unit="dex",
    )

    def __call__[Values: (np.ndarray, jax.Array)](self, log_mbh: Values, offset: FloatLike = 0.0) -> Values:
        """Return log ε of an object that lies `offset` dex above the relation."""
        unclipped = self.compute_unclipped(log_mbh, offset)
        return get_namespace(unclipped).clip(unclipped, *LOG_EFFICIENCY_RANGE)

    def compute_unclipped[Values: (np.ndarray, jax.Array)](self, log_mbh: Values, offset: FloatLike = 0.0) -> Values:
        return self.log_norm + offset + self.slope * (log_mbh - PIVOT_MASS)
