"""Mass functions of active black holes."""

import abc
import math
from typing import Self

import jax
import jax.numpy as jnp

from jaxsel.numerics.arrays import JaxFloat
from jaxsel.numerics.special import LN10, log_schechter
from jaxsel.parts import limits
from jaxsel.parts.base import Number, Part, Range, parameter, setting
from jaxsel.parts.tree import assign_values, is_fixed_at_zero

PIVOT_REDSHIFT = 0.6


class BlackHoles(Part):
    """Black holes per Mpc³ and dex: ln 10 · 10^log_norm · shape(μ) · ((1 + z) / 1.6)^evolution, inside `range`."""

    default_kind = "schechter"

    log_norm: Number = parameter(
        bounds=(-20, 10),
        description="Normalisation log Ψ* of the mass function at z = 0.6.",
        unit="log Mpc⁻³",
        **limits.LOG_QUANTITY,
    )
    evolution: Number = parameter(
        0.0,
        bounds=(-10, 15),
        ge=-100,
        le=100,
        description="Exponent γ_z of the density evolution ((1 + z) / 1.6)^evolution.",
    )
    range: Range = setting(
        (6.5, 10.5), description="True masses μ outside which the mass function is zero.", unit="log M☉"
    )

    @property
    def evolves(self) -> bool:
        """Whether the shape depends on redshift."""
        return False

    def evolve_to(self, log10_1pz: JaxFloat) -> Self:
        """Return the mass function with the shape that it has at log(1 + z). `log_evolution` is a separate factor."""
        return self

    @abc.abstractmethod
    def log_shape(self, log_mbh: jax.Array) -> jax.Array:
        """Return ln of the shape at μ = `log_mbh`."""

    def log_density(self, log_mbh: jax.Array) -> jax.Array:
        """Return ln of the mass function at z = 0.6, inside `range`. Callers integrate between its ends."""
        return self.log_shape(log_mbh) + (LN10 * self.log_norm + math.log(LN10))

    def log_evolution(self, ln_1pz: jax.Array) -> jax.Array:
        """Return ln of the ratio of the density at ln(1 + z) to that at z = 0.6."""
        return self.evolution * (ln_1pz - math.log1p(PIVOT_REDSHIFT))


class BrokenBlackHoles(BlackHoles):
    """A power law with a break, which can move with redshift."""

    log_knee: Number = parameter(
        bounds=(5, 10), description="Break mass log M* at z = 0.6.", unit="log M☉", **limits.LOG_MBH
    )
    slope: Number = parameter(bounds=(-3, 1), description="Low-mass slope α_M.", **limits.SLOPE)
    log_knee_z: Number = parameter(
        0.0, bounds=(-10, 10), description="Adds log_knee_z log((1 + z) / 1.6) to `log_knee`.", **limits.SLOPE
    )

    @property
    def evolves(self) -> bool:
        return not is_fixed_at_zero(self.log_knee_z)

    def evolve_to(self, log10_1pz: JaxFloat) -> Self:
        shift = self.log_knee_z * (log10_1pz - math.log10(1 + PIVOT_REDSHIFT))
        return assign_values(self, {"log_knee": self.log_knee + shift})


class SchechterBlackHoles(BrokenBlackHoles):
    """The shape is m^(slope + 1) exp(−m^cutoff), with m = M / M*."""

    kind = "schechter"

    cutoff: Number = parameter(
        1.0, bounds=(0.1, 1.5), gt=0, le=limits.MAX_CUTOFF, description="Exponent β_M of the high-mass cut-off."
    )

    def log_shape(self, log_mbh: jax.Array) -> jax.Array:
        return log_schechter(log_mbh, self.log_knee, self.slope, self.cutoff)


class DoublePowerLawBlackHoles(BrokenBlackHoles):
    """The shape is m^(slope + 1) (1 + m²)^((high_slope − slope) / 2), with m = M / M*."""

    kind = "double_power_law"

    high_slope: Number = parameter(bounds=(-8, -1), description="High-mass slope β_M.", **limits.SLOPE)

    def log_shape(self, log_mbh: jax.Array) -> jax.Array:
        u = LN10 * (log_mbh - self.log_knee)
        return (self.slope + 1) * u + (self.high_slope - self.slope) / 2 * jnp.logaddexp(0.0, 2 * u)
