"""The host galaxy's fraction of a quasar's measured light. Luminosities are log νL_ν at 2500 Å."""

import functools

import jax
import numpy as np

from jaxsel.errors import InputError
from jaxsel.numerics.arrays import get_namespace
from jaxsel.parts.base import Part, setting

PIVOT_LUMINOSITY = 44.0
SCHULZE_HINT = (
    "jaxsel does not have the coefficients of Schulze et al. 2015. Fit L_host / L_quasar in their Fig. 2 with a "
    "polynomial in log L_total − 44, and list its coefficients, constant term first."
)
COEFFICIENTS_DESCRIPTION = "Coefficients of L_host / L_quasar as a polynomial in log L_total − 44, constant term first."

_declare_log_l_max = functools.partial(
    setting,
    gt=PIVOT_LUMINOSITY,
    lt=50,
    description="Total luminosity above which host light is zero.",
    unit="log erg/s",
)


class HostLight(Part):
    """A correction for host light. A subclass implements `ratio`."""

    default_kind = "none"

    def ratio[Values: (np.ndarray, jax.Array)](self, log_total: Values) -> Values:
        """Return L_host / L_quasar, for NumPy or JAX arrays of finite luminosities."""
        return 0 * log_total

    def subtract[Values: (np.ndarray, jax.Array)](self, log_total: Values) -> Values:
        """Return the quasar's own luminosity."""
        return log_total - get_namespace(log_total).log10(1 + self.ratio(log_total.clip(0, 100)))

    def tabulate(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the quasar's luminosity and the total on a fine grid, for inverting `subtract` by interpolation."""
        total = np.r_[0, np.linspace(40, 50, 20001), 100]
        return self.subtract(total), total


class NoHostLight(HostLight):
    """No correction for host light."""

    kind = "none"

    def subtract[Values: (np.ndarray, jax.Array)](self, log_total: Values) -> Values:
        return log_total


class PolynomialHostLight(HostLight):
    """L_host / L_quasar = Σ coefficients[k] xᵏ, with x = max(log L_total − 44, 0). It is never negative."""

    kind = "polynomial"

    coefficients: tuple[float, ...] = setting(description=COEFFICIENTS_DESCRIPTION)
    log_l_max: float = _declare_log_l_max()

    def __check_init__(self) -> None:
        if not (self.coefficients and np.isfinite(self.coefficients).all() and np.all(np.diff(self.tabulate()[0]) > 0)):
            raise InputError(
                "must be finite numbers, constant term first, for which L_quasar increases with L_total.",
                "coefficients",
            )

    def ratio[Values: (np.ndarray, jax.Array)](self, log_total: Values) -> Values:
        x = (log_total - PIVOT_LUMINOSITY).clip(0, None)
        polynomial = sum(coefficient * x**power for power, coefficient in enumerate(self.coefficients))
        return get_namespace(x).clip(polynomial, 0, None) * (log_total < self.log_l_max)


class ShenHostLight(PolynomialHostLight):
    """Shen et al. 2011, ApJS 194, 45. It was measured at 5100 Å."""

    kind = "shen2011"

    coefficients: tuple[float, ...] = setting((0.8052, -1.5502, 0.9121, -0.1577), description=COEFFICIENTS_DESCRIPTION)
    log_l_max: float = _declare_log_l_max(45.053)


class SchulzeHostLight(PolynomialHostLight):
    """Schulze et al. 2015, MNRAS 447, 2085, with the user's own fit to their Fig. 2."""

    kind = "schulze2015"

    coefficients: tuple[float, ...] = setting(description=COEFFICIENTS_DESCRIPTION, hint=SCHULZE_HINT)
    log_l_max: float = _declare_log_l_max(46.67)
