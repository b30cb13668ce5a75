"""Accretion discs: l = log νL_ν at 2500 Å, from the mass, the Eddington ratio and the efficiency.

A thermal disc is a sum of diluted black bodies. So the mass, λ, f_col and cos i enter through two variables:

    log_t4       = log λ − μ + 4 log f_col             (4 log of the colour temperature, up to a constant)
    log_scaled_l = l − 2μ − log cos i + 4 log f_col    (the luminosity per unit area, up to a constant)

and a kind of thermal disc is the relation between them at each efficiency. Methods take NumPy or JAX arrays.
"""

import abc
import functools
import math
from typing import ClassVar

import jax
import numpy as np

from jaxsel.numerics import chebyshev
from jaxsel.numerics.arrays import get_namespace
from jaxsel.numerics.surface import Surface
from jaxsel.numerics.xla_workarounds import prevent_recomputation
from jaxsel.parts.base import Number, Part, parameter
from jaxsel.parts.eddington import LOG_EDDINGTON
from jaxsel.parts.efficiency import LOG_EFFICIENCY_RANGE
from jaxsel.parts.photometry import Photometry

# In cgs units. The radius is GM / c² for one solar mass.
SPEED_OF_LIGHT, PLANCK, BOLTZMANN, STEFAN_BOLTZMANN, GRAVITATIONAL_RADIUS = (
    2.99792458e10,
    6.62607015e-27,
    1.380649e-16,
    5.670374419e-5,
    1.476625e5,
)
FREQUENCY = SPEED_OF_LIGHT / 2500e-8
ASYMPTOTIC_SLOPE = 1.5  # of log_t4 against log_scaled_l, where the inner edge is too hot to contribute


class Disc(Part):
    """A disc model: the luminosity at 2500 Å for a mass, an Eddington ratio and an efficiency."""

    default_kind = "novikov_thorne"

    @abc.abstractmethod
    def log_eddington[Values: (np.ndarray, jax.Array)](
        self, log_l: Values, log_mbh: Values, log_efficiency: Values
    ) -> tuple[Values, Values]:
        """Return log λ of the disc with this luminosity, and ∂ log λ / ∂l."""

    @abc.abstractmethod
    def log_luminosity[Values: (np.ndarray, jax.Array)](
        self, log_edd: Values, log_mbh: Values, log_efficiency: Values
    ) -> Values:
        """Return l."""


class BolometricDisc(Disc):
    """l is a fixed fraction of the bolometric luminosity. The model then has no `efficiency` table."""

    kind = "bolometric"

    bolometric_correction: Number = parameter(
        round(10 ** float(Photometry().convert(45.0, "log_l2500", "log_lbol") - 45.0), 2),
        bounds=(1, 20),
        gt=0,
        le=1000,
        description="L_bol / νL_ν at 2500 Å. The default is the ratio that the default `survey.bolometric_correction` "
        "implies.",
    )

    @property
    def log_correction(self) -> float:
        return get_namespace(self.bolometric_correction).log10(self.bolometric_correction)

    def log_eddington[Values: (np.ndarray, jax.Array)](
        self, log_l: Values, log_mbh: Values, log_efficiency: Values
    ) -> tuple[Values, Values]:
        log_edd = log_l - log_mbh + (self.log_correction - LOG_EDDINGTON)
        return log_edd, get_namespace(log_edd).ones_like(log_edd)

    def log_luminosity[Values: (np.ndarray, jax.Array)](
        self, log_edd: Values, log_mbh: Values, log_efficiency: Values
    ) -> Values:
        return log_edd + log_mbh + (LOG_EDDINGTON - self.log_correction)


class ThermalDisc(Disc):
    """A sum of diluted black bodies, whose temperatures depend on the efficiency."""

    min_log_t4: ClassVar[float] = -math.inf  # the lower limit of validity of `invert_luminosity`

    colour_correction: Number = parameter(
        1.7,
        bounds=(1, 3),
        gt=0,
        le=10,
        search_min=1,
        description="Colour correction f_col: the ratio of colour temperature to effective temperature.",
    )
    cos_i: Number = parameter(0.8, bounds=(0.1, 1), gt=0, le=1, description="Cosine of the inclination of every disc.")

    @abc.abstractmethod
    def invert_luminosity[Values: (np.ndarray, jax.Array)](
        self, log_scaled_l: Values, log_efficiency: Values
    ) -> tuple[Values, Values]:
        """Return the log_t4 that gives `log_scaled_l`, and its derivative with respect to it."""

    def log_eddington[Values: (np.ndarray, jax.Array)](
        self, log_l: Values, log_mbh: Values, log_efficiency: Values
    ) -> tuple[Values, Values]:
        log_hardening = 4 * get_namespace(self.colour_correction).log10(self.colour_correction)
        log_cos_i = get_namespace(self.cos_i).log10(self.cos_i)
        log_t4, slope = self.invert_luminosity(log_l - 2 * log_mbh + (log_hardening - log_cos_i), log_efficiency)
        return log_t4 + log_mbh - log_hardening, slope

    def log_luminosity[Values: (np.ndarray, jax.Array)](
        self, log_edd: Values, log_mbh: Values, log_efficiency: Values
    ) -> Values:
        """Return l, by Newton's method from an overestimate."""

        def step(_: int, log_l: Values) -> Values:
            estimate, slope = self.log_eddington(log_l, log_mbh, log_efficiency)
            return log_l - (estimate - log_edd) / slope

        start = 45 + 4 / 3 * (log_mbh - 8) + (log_edd - log_efficiency) / ASYMPTOTIC_SLOPE
        if isinstance(start, jax.Array):
            return jax.lax.fori_loop(0, 6, step, start)
        return functools.reduce(lambda log_l, i: step(i, log_l), range(6), start)


class PowerLawDisc(ThermalDisc):
    """The limit without an inner edge, scaled to l = 44.67 at μ = 8, log λ = −0.5 and ε = 0.1."""

    kind = "power_law"

    def invert_luminosity[Values: (np.ndarray, jax.Array)](
        self, log_scaled_l: Values, log_efficiency: Values
    ) -> tuple[Values, Values]:
        zero_point = -8.5 + 1 - ASYMPTOTIC_SLOPE * (44.67 - 16 - math.log10(0.8)) - 2 * math.log10(1.7)
        return ASYMPTOTIC_SLOPE * log_scaled_l + log_efficiency + zero_point, ASYMPTOTIC_SLOPE + 0 * log_scaled_l


class NovikovThorneDisc(ThermalDisc):
    """A relativistic thin disc, without light bending or an outer edge. Its spin follows from the efficiency."""

    kind = "novikov_thorne"
    min_log_t4 = -14.0

    def invert_luminosity[Values: (np.ndarray, jax.Array)](
        self, log_scaled_l: Values, log_efficiency: Values
    ) -> tuple[Values, Values]:
        asymptote, asymptote_slope, x, x_slope, y = _compute_coordinates(log_scaled_l, log_efficiency)
        residual, residual_slope = _fit_surface()(x, y)
        return asymptote + residual, asymptote_slope + residual_slope * x_slope


def _compute_coordinates[Values: (np.ndarray, jax.Array)](
    log_scaled_l: Values, log_efficiency: Values
) -> tuple[Values, ...]:
    """Return log_t4's trend, and the variables in which the residual is nearly polynomial. The constants are tuned."""
    xp = get_namespace(log_scaled_l, log_efficiency)
    distance, width = log_scaled_l + 1.15 * log_efficiency - 25.6, 5.06
    distance = xp.where(distance < -9, -9, distance)
    if isinstance(distance, jax.Array):
        distance = prevent_recomputation(distance)
    inverse = 1 / xp.sqrt(distance**2 + width**2)
    x = distance * inverse
    trend = ASYMPTOTIC_SLOPE / 2 * (distance + (distance**2 + width**2) * inverse) + log_efficiency
    y = 2 * xp.sqrt(LOG_EFFICIENCY_RANGE[1] + 0.0575 - log_efficiency) - 1
    return trend, ASYMPTOTIC_SLOPE / 2 * (1 + x), x, width**2 * inverse**3, y


@functools.cache
def _fit_surface() -> Surface:
    log_t4 = np.linspace(NovikovThorneDisc.min_log_t4, 2, 60)[:, None]
    log_efficiency = np.interp(chebyshev.compute_nodes(17), (-1, 1), LOG_EFFICIENCY_RANGE)
    log_scaled_l = integrate_thin_disc(log_t4, log_efficiency)
    trend, _, x, _, y = _compute_coordinates(log_scaled_l, log_efficiency + 0 * log_t4)
    return Surface.fit(x, y, log_t4 - trend, (12, 8))


def integrate_thin_disc(log_t4: np.ndarray, log_efficiency: np.ndarray) -> np.ndarray:
    """Return log_scaled_l of the Novikov–Thorne disc, summed over its rings (Page & Thorne 1974)."""
    efficiency = 10 ** log_efficiency[..., None]
    inner = 2 / (3 * (1 - (1 - efficiency) ** 2))
    spin = np.sqrt(inner) * (4 - np.sqrt(3 * inner - 2)) / 3
    step = 0.2
    radius = inner * (1 + np.exp(np.arange(-8, 18, step)))
    x, x0 = np.sqrt(radius), np.sqrt(inner)
    q = x - x0 - 1.5 * spin * np.log(x / x0)
    for root_index in range(3):
        root = 2 * np.cos((np.arccos(-spin) + 2 * np.pi * root_index) / 3)
        q -= (root - spin) ** 2 / (root * (root**2 - 1)) * np.log((x - root) / (x0 - root))
    flux = (
        3
        * 10**LOG_EDDINGTON
        * q
        / (8 * np.pi * efficiency * GRAVITATIONAL_RADIUS**2 * x**4 * (x**3 - 3 * x + 2 * spin))
    )
    temperature = (flux / STEFAN_BOLTZMANN) ** 0.25 * 10 ** (log_t4[..., None] / 4)
    occupation_number = 1 / np.expm1(np.minimum(PLANCK * FREQUENCY / (BOLTZMANN * temperature), 600))
    rings = (occupation_number * radius * (radius - inner)).sum(-1) * step
    return np.log10(16 * np.pi**2 * PLANCK * FREQUENCY**4 / SPEED_OF_LIGHT**2 * GRAVITATIONAL_RADIUS**2 * rings)
