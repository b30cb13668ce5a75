"""A mixture of Gaussians in log space, with a cheap derivative."""

import math

import jax
import jax.numpy as jnp

from jaxsel.numerics.interpolation import evaluate_polynomial
from jaxsel.numerics.xla_workarounds import log

MIN_LOG_TERM = -100.0  # smaller terms are clipped to this, since subnormal numbers are many times slower


@jax.custom_jvp
def log_mixture(x: jax.Array, centres: jax.Array, rate: jax.Array, log_heights: jax.Array) -> jax.Array:
    """ln Σ exp(log_heights − rate (x − centres)²). Each column is a mixture, and x has rows of its own."""
    return _sum_gaussians(x, centres, rate, log_heights)[0]


@log_mixture.defjvp
def _(primals: tuple[jax.Array, ...], tangents: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
    (x, centres, rate, _), (dx, d_centres, d_rate, d_heights) = primals, tangents
    value, terms, total = _sum_gaussians(*primals)
    # A term's tangent is a polynomial in x, so reverse mode needs only two sums over the rows of x.
    constant = d_heights - centres * (2 * rate * d_centres + centres * d_rate)
    linear = 2 * (rate * d_centres + centres * d_rate)
    mean_constant, mean_linear, centre = (
        (terms * factor[:, None]).sum(0) / total for factor in (constant, linear, centres)
    )
    return value, mean_constant + x * mean_linear - x**2 * d_rate + 2 * rate * (centre - x) * dx


def _sum_gaussians(
    x: jax.Array, centres: jax.Array, rate: jax.Array, log_heights: jax.Array
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Return ln of the sum, and the terms and the sum divided by the largest term."""
    log_terms = log_heights[:, None] - rate * (x - centres[:, None]) ** 2
    peak = jax.lax.stop_gradient(log_terms).max(0)
    terms = _exp_negative(log_terms - peak)
    total = terms.sum(0)
    return peak + log(total), terms, total


@jax.custom_jvp
def _exp_negative(x: jax.Array) -> jax.Array:
    """Return exp(max(x, MIN_LOG_TERM)) for a float64 x ≤ 0, to 10⁻¹⁴, in half the time of jnp.exp."""
    x = jnp.where(x < MIN_LOG_TERM, MIN_LOG_TERM, x)
    exponent = jnp.floor(x * (1 / math.log(2)) + 0.5)
    # The sum holds the biased exponent in its lowest bits.
    bits = jax.lax.bitcast_convert_type(exponent + (2.0**52 + 1023), jnp.int64) << 52
    remainder = x - exponent * math.log(2)
    # The [5/5] Padé approximant. Its division also keeps XLA from recomputing the result in each of its readers.
    even = evaluate_polynomial([30.0, 3360.0, 30240.0], remainder**2)
    odd = remainder * evaluate_polynomial([1.0, 420.0, 15120.0], remainder**2)
    return jax.lax.bitcast_convert_type(bits, jnp.float64) * (even + odd) / (even - odd)


_exp_negative.defjvps(lambda dx, value, _: dx * value)
