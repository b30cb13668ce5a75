"""Log-space functions that stay finite, with finite gradients, far into their tails."""

import functools
import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxsel.numerics.arrays import JaxFloat
from jaxsel.numerics.interpolation import evaluate_polynomial
from jaxsel.numerics.xla_workarounds import log

LN10 = math.log(10)
LOG_SQRT_2PI = 0.5 * math.log(2 * math.pi)
TINY = 1e-150  # replaces zero in a logarithm or a divisor; its square does not underflow


def log_normal(x: ArrayLike, mean: ArrayLike, width: ArrayLike) -> jax.Array:
    return -0.5 * (jnp.subtract(x, mean) / width) ** 2 - jnp.log(width) - LOG_SQRT_2PI


def capped_exp(x: ArrayLike) -> jax.Array:
    """Return exp(min(x, 300)), the cut-off term of a Schechter function. The cap keeps it, and its square, finite."""
    return jnp.exp(jnp.minimum(x, 300.0))


def log_schechter(x: ArrayLike, log_knee: ArrayLike, slope: ArrayLike, cutoff: ArrayLike) -> jax.Array:
    """ln of 10^((slope + 1) u) exp(−10^(cutoff u)), with u = x − log_knee.

    `Factor.schechter` is the same function with the power law expanded in x, which lets it merge with a normal
    analytically. That form rounds differently and takes more operations, so pointwise evaluation uses this one.
    """
    u = LN10 * jnp.subtract(x, log_knee)
    return u * slope + u - capped_exp(u * cutoff)


def _fit_tail_polynomial() -> np.ndarray:
    """Fit C(−z) exp(z²/2) / t, which is smooth for all z ≥ 0, as a polynomial in 2t − 1 with t = 4 / (4 + z)."""

    def scaled_tail(z: float) -> float:
        if z < 30:
            return 0.5 * math.erfc(z / math.sqrt(2)) * math.exp(z * z / 2)
        return sum(math.prod(range(1, 2 * k, 2)) / (-z * z) ** k for k in range(9)) / (z * math.sqrt(2 * math.pi))

    series = np.polynomial.chebyshev.chebinterpolate(
        np.vectorize(lambda x: 2 * scaled_tail(8 / (x + 1) - 4) / (x + 1)), 14
    )
    return np.polynomial.chebyshev.cheb2poly(series)[::-1]


_TAIL_COEFFICIENTS = _fit_tail_polynomial().tolist()


@jax.custom_jvp
@jax.jit
def _log_ndtr_and_slope(x: JaxFloat) -> tuple[jax.Array, jax.Array]:
    t = 4 / (4 + jnp.abs(x))
    tail = evaluate_polynomial(_TAIL_COEFFICIENTS, 2 * t - 1)
    half_square, is_negative = 0.5 * x * x, x < 0
    gaussian = jnp.where(is_negative, 1.0, jnp.exp(-half_square))
    scaled = jnp.where(is_negative, t * tail, 1 - gaussian * t * tail)
    return log(scaled) - jnp.where(is_negative, half_square, 0.0), gaussian / (scaled * math.sqrt(2 * math.pi))


@_log_ndtr_and_slope.defjvp
def _(
    primals: tuple[jax.Array], tangents: tuple[jax.Array]
) -> tuple[tuple[jax.Array, jax.Array], tuple[jax.Array, jax.Array]]:
    (x,), (dx,) = primals, tangents
    value, slope = _log_ndtr_and_slope(x)
    return (value, slope), (slope * dx, -slope * (x + slope) * dx)


def log_ndtr(x: JaxFloat) -> jax.Array:
    """ln C(x), where C is the normal CDF, to 10⁻¹⁰. Being branchless, it is several times faster than JAX's."""
    return _log_ndtr_and_slope(x)[0]


def log_normal_between(low: JaxFloat | None, high: JaxFloat | None) -> jax.Array:
    """ln(C(high) − C(low)). None is an open end."""
    if low is None or high is None:
        return log_ndtr(-low if low is not None else jnp.asarray(high))
    # Reflect into the lower tail, where the difference keeps its precision.
    is_reflected = low + high > 0
    small, large = log_ndtr(jnp.stack([jnp.where(is_reflected, -high, low), jnp.where(is_reflected, -low, high)]))
    return large + log(jnp.maximum(1 - jnp.exp(jnp.minimum(small - large, 0.0)), TINY))


def log_sum_exp(log_terms: jax.Array, weights: ArrayLike = 1.0) -> jax.Array:
    """ln Σ weights · exp(log_terms) along the first axis, for finite terms."""
    peak = jax.lax.stop_gradient(log_terms).max(0)
    return peak + log(jnp.maximum((jnp.exp(log_terms - peak) * weights).sum(0), TINY))


def log_sum_exp_unrolled(log_terms: Sequence[jax.Array], weights: Sequence[ArrayLike]) -> jax.Array:
    """`log_sum_exp` of separate arrays, by elementwise operations alone."""
    peak = jax.lax.stop_gradient(functools.reduce(jnp.maximum, log_terms))
    total = sum(jnp.exp(term - peak) * weight for term, weight in zip(log_terms, weights, strict=True))
    return peak + log(jnp.maximum(total, TINY))


@jax.custom_jvp
def replace_non_finite(log_value: jax.Array) -> jax.Array:
    """Return −∞ in place of NaN or +∞. The gradient passes unchanged, so computing it need not wait for the value."""
    return jnp.where(jnp.isfinite(log_value), log_value, -jnp.inf)


replace_non_finite.defjvps(lambda tangent, *_: tangent)


def differentiate_twice(f: Callable[[jax.Array], jax.Array], x: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Return the first and second derivatives of an elementwise function."""
    ones = jnp.ones_like(x)
    return jax.jvp(lambda x: jax.jvp(f, (x,), (ones,))[1], (x,), (ones,))
