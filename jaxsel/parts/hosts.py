"""Distributions Φ(s) of the host property. Their normalisation cancels from the likelihood."""

import abc
import math
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxsel.numerics.arrays import Columns, JaxFloat, get_namespace
from jaxsel.numerics.factors import Factor
from jaxsel.numerics.interpolation import interpolate_cubic
from jaxsel.numerics.quadrature import Breakpoint
from jaxsel.numerics.special import LN10, log_schechter
from jaxsel.parts import limits
from jaxsel.parts.base import Number, Part, check_curve, parameter, setting, table
from jaxsel.parts.free import Free
from jaxsel.parts.published import HOST_FUNCTIONS, PublishedPart


class Hosts(PublishedPart):
    """A host function Φ(s), such as a galaxy stellar mass function. A subclass implements `log_density`."""

    default_kind = "schechter"
    published = HOST_FUNCTIONS

    shift: Number = parameter(
        0.0,
        bounds=(-2, 2),
        description="Moves the whole function, including its break, to higher s.",
        unit="dex",
        **limits.OFFSET,
    )
    log_norm: Number = parameter(
        None,
        bounds=(-10, 0),
        description="Normalisation at z = 0, which only absolute numbers need: log φ* for the Schechter kinds, and for "
        "the others the log of the factor that multiplies Φ.",
        unit="log Mpc⁻³",
        **limits.COEFFICIENT,
    )
    log_norm_z: Number = parameter(
        None, bounds=(-10, 10), description="Adds log_norm_z log(1 + z) to `log_norm`.", **limits.COEFFICIENT
    )
    log_min: float | None = setting(
        None,
        description="Lowest true s. Φ is zero below it. It is on the sample's scale, after `shift` and any conversion "
        "of the IMF.",
        unit="log M☉ or log km/s",
        **limits.LOG_QUANTITY,
    )

    # The constant of the kind's convention: Φ = norm_factor · 10^log_norm · exp(log_density).
    norm_factor: ClassVar[float] = 1.0

    @abc.abstractmethod
    def log_density(self, s: jax.Array, z: jax.Array) -> jax.Array:
        """Evaluate the host function, before `shift` is applied.

        Args:
            s: The logarithm of the host property. It may have leading axes of quadrature nodes.
            z: The redshift, which broadcasts against `s`.

        Returns:
            ln Φ per dex, with any normalisation. It must be finite for every `s`.
        """

    def knee(self, z: jax.Array) -> Breakpoint | None:
        """Locate the break of Φ, so that quadrature nodes are placed there. Override it if the break is sharp.

        Args:
            z: The redshift.

        Returns:
            `jaxsel.numerics.quadrature.Breakpoint(centre, width)`, with both in dex, or None.
        """
        return None

    def faint_slope(self, z: jax.Array) -> JaxFloat:
        """Give the asymptotic slope of Φ at low s, which is used to reject divergent integrals.

        Args:
            z: The redshift.

        Returns:
            The slope in the Schechter convention, or infinity if Φ falls faster than any power law.
        """
        return math.inf

    @property
    def evolves(self) -> bool:
        """Whether Φ depends on z, so that objects need a redshift."""
        return True

    def list_components(self) -> tuple[Part, ...]:
        """Return the terms of Φ that are integrated separately. Only a mixture has others than itself."""
        return (self,)

    def compute_log_scale(self, z: jax.Array) -> jax.Array:
        """Return ln of the factor that converts `log_density` to Mpc⁻³ dex⁻¹; without `log_norm`, up to a constant."""
        log_norm, slope = (0.0 if value is None else value for value in (self.log_norm, self.log_norm_z))
        return math.log(self.norm_factor) + LN10 * log_norm + slope * jnp.log1p(z)

    def build_factor(self, z: jax.Array) -> Factor:
        return Factor.from_log_function(lambda hosts, z, s: hosts.log_density(s, z), self, z, peak=self.knee(z))

    def build_centred_factor(self, z: jax.Array, origin: JaxFloat) -> Factor:
        """Return `build_factor` as a function of s − `origin`."""
        return self.build_factor(z).compose_affine(origin, 1.0)


class GaussianHosts(Hosts):
    """s is normal."""

    kind = "gaussian"
    evolves = False

    mean: Number = parameter(bounds=(-50, 50), description="Mean of s.", unit="log M☉ or log km/s", **limits.POSITION)
    width: Number = parameter(bounds=(0.01, 20), description="Standard deviation of s.", unit="dex", **limits.WIDTH)

    def log_density(self, s: jax.Array, z: jax.Array) -> jax.Array:
        return self.build_factor(z)(s)

    def build_factor(self, z: jax.Array) -> Factor:
        return self.build_centred_factor(z, 0.0)

    def build_centred_factor(self, z: jax.Array, origin: JaxFloat) -> Factor:
        return Factor.normal(self.mean - origin, self.width)  # keeps its precision where |mean| ≫ width


class AdjustableHosts(Hosts):
    """A Schechter function with offsets to its slope and evolution, which can take priors about published values."""

    slope_shift: Number = parameter(
        None, bounds=(-1, 1), description="Is added to the low-mass slope at every redshift.", **limits.SLOPE
    )
    slope_shift_z: Number = parameter(
        None,
        bounds=(-3, 3),
        description="Adds slope_shift_z log((1 + z) / (1 + z_pivot)) to the low-mass slope.",
        **limits.SLOPE,
    )
    shift_z: Number = parameter(
        None,
        bounds=(-5, 5),
        description="Adds shift_z log((1 + z) / (1 + z_pivot)) to the break.",
        unit="dex",
        **limits.OFFSET,
    )
    z_pivot: float | None = setting(
        None,
        kw_only=True,
        description="Redshift at which `shift_z` and `slope_shift_z` have no effect. By default, the middle of the "
        "range for which `name` was published, or 0.",
        **limits.REDSHIFT,
    )

    def _shift_knee(self, log_knee: JaxFloat, z: jax.Array) -> JaxFloat:
        return log_knee if self.shift_z is None else log_knee + self.shift_z * self._compute_log_expansion(z)

    def _shift_slope(self, slope: JaxFloat, z: jax.Array) -> JaxFloat:
        slope = slope if self.slope_shift is None else slope + self.slope_shift
        return slope if self.slope_shift_z is None else slope + self.slope_shift_z * self._compute_log_expansion(z)

    def _compute_log_expansion(self, z: jax.Array) -> jax.Array:
        published_z = self.source.z if self.source and self.source.z else (0.0, 0.0)
        ratio = (1 + z) / (1 + (sum(published_z) / 2 if self.z_pivot is None else self.z_pivot))
        return get_namespace(ratio).log10(ratio)


class SchechterHosts(AdjustableHosts):
    """Φ = 10^((slope + 1) u) exp(−10^(cutoff u)), with u = s − log_knee."""

    kind = "schechter"
    norm_factor = LN10

    log_knee: Number = parameter(
        bounds=(0, 14),
        description="Break, such as the break mass log M*, at z = 0.",
        unit="log M☉ or log km/s",
        **limits.LOG_QUANTITY,
    )
    slope: Number = parameter(bounds=(-3, 3), description="Low-mass slope at z = 0.", **limits.SLOPE)
    cutoff: Number = parameter(
        1.0, bounds=(0.1, 5), gt=0, le=limits.MAX_CUTOFF, description="Exponent of the cut-off above the break."
    )
    log_knee_z: tuple[float, ...] = setting(
        (), description="Coefficients of z, z², … that are added to `log_knee`.", unit="dex", **limits.OFFSET
    )
    slope_z: tuple[float, ...] = setting(
        (), description="Coefficients of z, z², … that are added to `slope`.", **limits.SLOPE
    )

    def log_density(self, s: jax.Array, z: jax.Array) -> jax.Array:
        return self.build_factor(z)(s)

    def knee(self, z: jax.Array) -> Breakpoint:
        log_knee = self._shift_knee(_add_redshift_terms(self.log_knee, self.log_knee_z, z), z)
        return Breakpoint(log_knee, 1 / (LN10 * self.cutoff))

    def faint_slope(self, z: jax.Array) -> JaxFloat:
        return self._shift_slope(_add_redshift_terms(self.slope, self.slope_z, z), z)

    def build_factor(self, z: jax.Array) -> Factor:
        return Factor.schechter(self.knee(z).centre, self.faint_slope(z), self.cutoff)

    @property
    def evolves(self) -> bool:
        return bool(self.log_knee_z or self.slope_z) or self.shift_z is not None or self.slope_shift_z is not None


class BinnedSchechterHosts(AdjustableHosts):
    """A Schechter function whose break and slope are linear between redshifts, and constant beyond them."""

    kind = "binned_schechter"
    norm_factor = LN10

    table: Columns = table(
        "z",
        "log_knee",
        "slope",
        description="Break and low-mass slope at two or more redshifts, in ascending order.",
        unit="log M☉ or log km/s",
    )

    def __check_init__(self) -> None:
        check_curve(self.table, "z", z=limits.REDSHIFT, log_knee=limits.LOG_QUANTITY, slope=limits.SLOPE)

    def log_density(self, s: jax.Array, z: jax.Array) -> jax.Array:
        return self.build_factor(z)(s)

    def knee(self, z: jax.Array) -> Breakpoint:
        return Breakpoint(self._shift_knee(jnp.interp(z, self.table["z"], self.table["log_knee"]), z), 1 / LN10)

    def faint_slope(self, z: jax.Array) -> JaxFloat:
        return self._shift_slope(jnp.interp(z, self.table["z"], self.table["slope"]), z)

    def build_factor(self, z: jax.Array) -> Factor:
        return Factor.schechter(self.knee(z).centre, self.faint_slope(z), 1.0)


class DoubleSchechterHosts(Hosts):
    """The sum of two Schechter functions with the same break."""

    kind = "double_schechter"
    norm_factor = LN10
    evolves = False

    log_knee: Number = parameter(
        bounds=(0, 14),
        description="Break that the two components share.",
        unit="log M☉ or log km/s",
        **limits.LOG_QUANTITY,
    )
    slope: Number = parameter(bounds=(-3, 3), description="Low-mass slope of the first component.", **limits.SLOPE)
    second_slope: Number = parameter(
        bounds=(-3, 3), description="Low-mass slope of the second component.", **limits.SLOPE
    )
    log_ratio: Number = parameter(
        bounds=(-4, 4),
        description="log of the ratio of the second component's normalisation to the first's.",
        unit="dex",
        **limits.OFFSET,
    )

    def log_density(self, s: jax.Array, z: jax.Array) -> jax.Array:
        second = LN10 * (self.log_ratio + (self.second_slope - self.slope) * (s - self.log_knee))
        return log_schechter(s, self.log_knee, self.slope, 1.0) + jax.nn.softplus(second)

    def knee(self, z: jax.Array) -> Breakpoint:
        return Breakpoint(self.log_knee, 1 / LN10)

    def faint_slope(self, z: jax.Array) -> JaxFloat:
        return min(self.slope, self.second_slope)


class TableHosts(Hosts):
    """log Φ is a cubic spline between the rows, and Φ a power law beyond them."""

    kind = "table"
    evolves = False

    table: Columns = table(
        "log_host",
        "log_density",
        description="log Φ per dex, with any normalisation, at ascending values of s.",
        unit="log M☉ or log km/s",
    )

    def __check_init__(self) -> None:
        check_curve(self.table, "log_host", log_host=limits.LOG_QUANTITY)

    def log_density(self, s: jax.Array, z: jax.Array) -> jax.Array:
        return LN10 * interpolate_cubic(s, self.table["log_host"], self.table["log_density"])

    def faint_slope(self, z: jax.Array) -> JaxFloat:
        s, log_density = self.table["log_host"], self.table["log_density"]
        return (log_density[1] - log_density[0]) / (s[1] - s[0]) - 1


def _add_redshift_terms(constant: JaxFloat, coefficients: tuple[float, ...], z: jax.Array) -> JaxFloat:
    return sum((coefficient * z**power for power, coefficient in enumerate(coefficients, 1)), constant)


def check_break_limits(hosts: Hosts | None) -> None:
    """Apply LOG_HOST to `log_knee` of a host function of galaxies. In an x–y regression only LOG_QUANTITY applies."""
    knee, columns = getattr(hosts, "log_knee", None), getattr(hosts, "table", None)
    if isinstance(knee, Free):
        values = [knee.start, *(knee.bounds or ())]
        limits.check_values(values, "hosts.log_knee", limits.LOG_HOST, "the start and bounds")
    elif isinstance(knee, int | float):
        limits.check_values(knee, "hosts.log_knee", limits.LOG_HOST, "it")
    elif isinstance(columns, dict) and isinstance(columns.get("log_knee"), np.ndarray):  # and not traced
        limits.check_values(columns["log_knee"], "hosts.table.log_knee", limits.LOG_HOST)
