"""Distributions of the Eddington ratio λ, with log L_bol = μ + log λ + 38.1."""

import abc
import math
from collections.abc import Mapping
from typing import ClassVar, Self

import jax
import jax.numpy as jnp

from jaxsel.numerics.arrays import JaxFloat
from jaxsel.numerics.factors import Factor
from jaxsel.numerics.quadrature import Breakpoint
from jaxsel.numerics.special import LN10, log_normal, log_schechter
from jaxsel.parts import limits
from jaxsel.parts.base import Number, Range, option, parameter, setting
from jaxsel.parts.black_holes import PIVOT_REDSHIFT
from jaxsel.parts.free import Free
from jaxsel.parts.published import EDDINGTON_RATIOS, PublishedPart
from jaxsel.parts.tree import assign_values, is_fixed_at_zero

LOG_EDDINGTON = 38.1  # log of the Eddington luminosity of one solar mass, in erg/s
PIVOT_MASS = 8.0
OPTIONAL_TERM = (
    "Omitted by default. In the relation model, if its parameter is free, `fit` and `sample` test it and free it if "
    "needed. Set 0 to exclude it."
)


class Eddington(PublishedPart):
    """p(log λ | μ). It is zero outside `range`, and is not renormalised. A subclass implements `log_shape`."""

    default_kind = "gaussian"
    published = EDDINGTON_RATIOS

    mass_slope: Number = parameter(
        0.0,
        bounds=(-0.95, 0.95),
        description="Mass dependence k_λ: p is a function of log λ − mass_slope (μ − 8).",
        **limits.SLOPE,
    )
    range: Range | None = setting(
        None,
        allow_infinite=True,
        description="Values of log λ outside which p is zero. By default there is no limit in the relation model, and"
        " [−2, 0] in the population model.",
        unit="dex",
        **limits.LOG_EDDINGTON_RATIO,
    )
    per_sample: bool = option(
        False,
        description="Whether each of several samples that has no `eddington` table fits its own copy of this one.",
    )

    # By parameter, the term that multiplies log((1 + z) / 1.6).
    redshift_terms: ClassVar[Mapping[str, str]] = {}

    @property
    def evolves(self) -> bool:
        """Whether the distribution depends on redshift."""
        terms = (getattr(self, term) for term in self.redshift_terms.values())
        return not all(term is None or is_fixed_at_zero(term) for term in terms)

    def list_optional_terms(self) -> list[str]:
        """Return the redshift terms that are omitted although their parameter is free."""
        terms = self.redshift_terms.items()
        return [term for name, term in terms if isinstance(getattr(self, name), Free) and getattr(self, term) is None]

    def evolve_to(self, log10_1pz: JaxFloat) -> Self:
        """Return the distribution at log(1 + z), which may be an array."""
        values, offset = {}, log10_1pz - math.log10(1 + PIVOT_REDSHIFT)
        for name, term in self.redshift_terms.items():
            if (coefficient := getattr(self, term)) is not None:
                value, change = getattr(self, name), coefficient * offset
                values[name] = value * jnp.exp(LN10 * change) if name == "width" else value + change
        return assign_values(self, values)

    @abc.abstractmethod
    def log_shape(self, x: jax.Array) -> jax.Array:
        """Evaluate the distribution for μ = 8.

        Args:
            x: log λ, of any shape.

        Returns:
            ln p, finite for every `x`.
        """

    def log_density(self, log_edd: jax.Array, log_mbh: jax.Array) -> jax.Array:
        """Return ln p inside `range`. Callers integrate between its ends."""
        return self.log_shape(log_edd - self.mass_slope * (log_mbh - PIVOT_MASS))

    def build_factor(self) -> Factor:
        """Return `log_shape` as a factor, with the hints that place the quadrature nodes."""
        return Factor.from_log_function(type(self).log_shape, self, peak=Breakpoint(-1.0, 1.0))


class GaussianEddington(Eddington):
    """log λ is normal."""

    kind = "gaussian"
    redshift_terms: ClassVar = {"mean": "mean_z", "width": "width_z"}

    mean: Number = parameter(
        bounds=(-6, 3), description="Mean of log λ at μ = 8 and z = 0.6.", unit="dex", **limits.LOG_EDDINGTON_RATIO
    )
    width: Number = parameter(
        bounds=(0.01, 3), gt=0, le=limits.MAX_SCATTER, description="Standard deviation of log λ at z = 0.6.", unit="dex"
    )
    mean_z: Number = parameter(
        None,
        bounds=(-10, 10),
        description=f"Adds mean_z log((1 + z) / 1.6) to `mean`. {OPTIONAL_TERM}",
        **limits.SLOPE,
    )
    width_z: Number = parameter(
        None,
        bounds=(-3, 3),
        description=f"Multiplies `width` by ((1 + z) / 1.6)^width_z. {OPTIONAL_TERM}",
        **limits.SLOPE,
    )

    def log_shape(self, x: jax.Array) -> jax.Array:
        return log_normal(x, self.mean, self.width)

    def build_factor(self) -> Factor:
        return Factor.normal(self.mean, self.width)


class SchechterEddington(Eddington):
    """p = ln 10 · x^(slope + 1) exp(−x^cutoff), with x = λ / λ₀."""

    kind = "schechter"
    redshift_terms: ClassVar = {"log_knee": "log_knee_z"}

    log_knee: Number = parameter(
        bounds=(-4, 2), description="Break log λ₀ at μ = 8 and z = 0.6.", unit="dex", **limits.LOG_EDDINGTON_RATIO
    )
    slope: Number = parameter(bounds=(-3, 3), description="Slope α_λ below the break.", **limits.SLOPE)
    cutoff: Number = parameter(
        1.0, bounds=(0.1, 5), gt=0, le=limits.MAX_CUTOFF, description="Exponent of the cut-off above the break."
    )
    log_knee_z: Number = parameter(
        None,
        bounds=(-10, 10),
        description=f"Adds log_knee_z log((1 + z) / 1.6) to `log_knee`. {OPTIONAL_TERM}",
        **limits.SLOPE,
    )

    def log_shape(self, x: jax.Array) -> jax.Array:
        return jnp.log(LN10) + log_schechter(x, self.log_knee, self.slope, self.cutoff)

    def build_factor(self) -> Factor:
        return Factor(math.log(LN10)) * Factor.schechter(self.log_knee, self.slope, self.cutoff)


class Inactive(Eddington):
    """For galaxies that were not selected by their nuclei, or any x–y regression."""

    kind = "none"

    def log_shape(self, x: jax.Array) -> jax.Array:
        return jnp.zeros_like(x)
