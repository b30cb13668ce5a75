"""The black hole–host relation, and the fraction of black holes that are active."""

import abc
from typing import cast

import jax

from jaxsel.errors import InputError
from jaxsel.numerics.arrays import Columns, FloatLike, JaxFloat, get_namespace
from jaxsel.numerics.conditionals import LinearGaussianConditional
from jaxsel.numerics.factors import Factor
from jaxsel.numerics.interpolation import interpolate_cubic
from jaxsel.numerics.special import LN10
from jaxsel.parts import limits
from jaxsel.parts.base import Number, Part, check_curve, parameter, table
from jaxsel.parts.eddington import PIVOT_MASS
from jaxsel.parts.published import RELATIONS, PublishedPart

# In dex. A scatter that grew without limit towards light hosts would make the integrals over them diverge.
MAX_LOG_SCATTER_CHANGE = 0.5


class Relation(PublishedPart):
    """μ is normal, of width `sigma`, about alpha + beta (s − pivot) + gamma log(1 + z).

    A subclass may override `compute_mean`.
    """

    kind = default_kind = "linear"
    published = RELATIONS

    alpha: Number = parameter(
        bounds=(-20, 20),
        description="Zero-point: the mean of μ at s = `pivot` and z = 0.",
        unit="log M☉",
        **limits.COEFFICIENT,
    )
    beta: Number = parameter(bounds=(-15, 15), description="Slope of μ against s at z = 0.", **limits.COEFFICIENT)
    sigma: Number = parameter(
        bounds=(0.01, 5), description="Intrinsic scatter of μ at fixed s, at z = 0.", unit="dex", **limits.WIDTH
    )
    pivot: Number = parameter(
        bounds=(-20, 20),
        description="Value of s at which `alpha` is defined.",
        unit="log M☉ or log km/s",
        **limits.POSITION,
    )
    gamma: Number = parameter(
        0.0,
        bounds=(-10, 10),
        description="Evolution of the zero-point: adds gamma log(1 + z) to μ.",
        **limits.COEFFICIENT,
    )
    beta_z: Number = parameter(
        None,
        bounds=(-10, 10),
        description="Evolution of the slope: adds beta_z log(1 + z) to `beta`.",
        **limits.COEFFICIENT,
    )
    sigma_z: Number = parameter(
        None,
        bounds=(-3, 3),
        description="Evolution of the scatter: multiplies `sigma` by (1 + z)^sigma_z.",
        **limits.SLOPE,
    )
    sigma_host: Number = parameter(
        None,
        bounds=(-2, 2),
        description="Dependence of the scatter on the host: multiplies `sigma` by 10^(sigma_host (s − pivot)), which "
        "levels off at a factor of 3.2 either way.",
        **limits.COEFFICIENT,
    )
    log_break: Number = parameter(
        None,
        bounds=(-20, 20),
        description="Value of s above which the slope is `beta_high`.",
        unit="log M☉ or log km/s",
        **limits.POSITION,
    )
    beta_high: Number = parameter(
        None, bounds=(-15, 15), description="Slope above `log_break`, at z = 0.", **limits.COEFFICIENT
    )
    outlier_fraction: Number = parameter(
        None,
        bounds=(0.001, 0.5),
        ge=0,
        le=1,
        description="Fraction of the true population whose scatter is `outlier_sigma`.",
    )
    outlier_sigma: Number = parameter(
        None, bounds=(0.01, 10), description="Intrinsic scatter of the outliers.", unit="dex", **limits.WIDTH
    )

    def __check_init__(self) -> None:
        for pair in (("log_break", "beta_high"), ("outlier_fraction", "outlier_sigma")):
            for given, missing in (pair, pair[::-1]):
                if getattr(self, given) is not None and getattr(self, missing) is None:
                    raise InputError(f"is required with {given}. Give a number, or a table to fit it.", missing)

    @property
    def is_curved(self) -> bool:
        """Whether it is anything but straight segments with a constant scatter, which integrate analytically."""
        return type(self).compute_mean is not Relation.compute_mean or self.sigma_host is not None

    def compute_mean(self, s: jax.Array, log10_1pz: jax.Array) -> jax.Array:
        """Evaluate the relation, without the covariates' terms. Override it for a mean function of your own.

        Args:
            s: The logarithm of the host property. It may have leading axes of quadrature nodes.
            log10_1pz: log(1 + z), which broadcasts against `s`.

        Returns:
            The mean of μ. It must be finite for every `s`.
        """
        mean = self.alpha + self.compute_slope(log10_1pz) * (s - self.pivot) + self.gamma * log10_1pz
        if self.log_break is None:
            return mean
        return mean + (self.beta_high - self.beta) * (s > self.log_break) * (s - self.log_break)

    def compute_slope(self, log10_1pz: JaxFloat) -> JaxFloat:
        """Return the slope below any break."""
        return self.beta if self.beta_z is None else self.beta + self.beta_z * log10_1pz

    def compute_scatter(self, s: JaxFloat, log10_1pz: JaxFloat) -> JaxFloat:
        """Return the intrinsic scatter of the objects that are not outliers."""
        sigma = self.sigma if self.sigma_z is None else self.sigma * 10 ** (self.sigma_z * log10_1pz)
        if self.sigma_host is None:
            return sigma
        exponent = self.sigma_host * (s - self.pivot)
        xp = get_namespace(exponent)
        return sigma * xp.exp(LN10 * exponent / xp.sqrt(xp.sqrt(1 + (exponent / MAX_LOG_SCATTER_CHANGE) ** 4)))

    def build_conditional(self, log_host: FloatLike, log10_1pz: FloatLike) -> LinearGaussianConditional:
        """Return the mean of μ at s = `log_host`, the slope `compute_slope`, and the scatter there."""
        s, log10_1pz = cast(jax.Array, log_host), cast(jax.Array, log10_1pz)  # NumPy arrays broadcast likewise
        return LinearGaussianConditional(
            self.compute_mean(s, log10_1pz), self.compute_slope(log10_1pz), self.compute_scatter(s, log10_1pz)
        )


class ActiveFraction(Part):
    """The active fraction A(μ). Its normalisation cancels from the likelihood. A subclass implements `log_fraction`."""

    default_kind = "power_law"

    log_norm: Number = parameter(
        None,
        bounds=(-6, 0),
        description="Added to log A to give the duty cycle; for a power law, its log at μ = 8. It cancels from the "
        "likelihood, and only absolute numbers need it.",
        unit="dex",
        **limits.COEFFICIENT,
    )

    @abc.abstractmethod
    def log_fraction(self, log_mbh: jax.Array) -> jax.Array:
        """Evaluate the active fraction.

        Args:
            log_mbh: The true log mass μ, of any shape.

        Returns:
            ln A, with any normalisation. It must be finite for every `log_mbh`.
        """

    def build_factor(self) -> Factor:
        scale = Factor(0.0 if self.log_norm is None else LN10 * self.log_norm)
        return scale * Factor.from_log_function(type(self).log_fraction, self)


class PowerLawActiveFraction(ActiveFraction):
    """A = 10^(log_norm + slope (μ − 8))."""

    kind = "power_law"

    slope: Number = parameter(0.0, bounds=(-3, 3), description="Slope of log A against μ.", **limits.SLOPE)

    def log_fraction(self, log_mbh: jax.Array) -> jax.Array:
        return self.build_factor()(log_mbh)

    def build_factor(self) -> Factor:
        log_norm = 0.0 if self.log_norm is None else self.log_norm
        return Factor(LN10 * (log_norm - self.slope * PIVOT_MASS), LN10 * self.slope)


class TableActiveFraction(ActiveFraction):
    """log A is a cubic spline between the rows, and A a power law beyond them."""

    kind = "table"

    table: Columns = table(
        "log_mbh", "log_fraction", description="log A, with any normalisation, at ascending masses μ.", unit="log M☉"
    )

    def __check_init__(self) -> None:
        check_curve(self.table, "log_mbh", log_mbh=limits.LOG_MBH)

    def log_fraction(self, log_mbh: jax.Array) -> jax.Array:
        return LN10 * interpolate_cubic(log_mbh, self.table["log_mbh"], self.table["log_fraction"])
