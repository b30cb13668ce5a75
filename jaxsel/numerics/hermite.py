"""The mean over a normal of a smooth function times a window, from the function's series in Hermite polynomials.

The window is integrated analytically, so the precision does not depend on how sharp it is.
"""

import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.polynomial.hermite_e import hermegauss, hermevander

from jaxsel.numerics.arrays import JaxFloat, add_all
from jaxsel.numerics.special import LOG_SQRT_2PI, TINY, log_normal_between
from jaxsel.numerics.xla_workarounds import log, prevent_recomputation

MAX_END_DEVIATE = 1e3  # keeps the powers of a distant end of a window finite


class WindowedNormal(NamedTuple):
    """A normal u, weighted by the probability that gain · u plus a normal error is in [low, high]."""

    mean: JaxFloat
    variance: JaxFloat
    low: JaxFloat | None
    high: JaxFloat | None
    gain: JaxFloat
    error_variance: JaxFloat


def expand_in_series(function: Callable[[np.ndarray], jax.Array], size: int, batch_rank: int) -> jax.Array:
    """Return the coefficients of He_0 to He_(size − 1), along a first axis, of a batch of functions."""
    nodes, weights = hermegauss(size)
    norms = np.array([math.factorial(degree) for degree in range(size)]) * weights.sum()
    projection = hermevander(nodes, size - 1).T * weights / norms[:, None]
    shape = (-1, *[1] * batch_rank)
    values = function(nodes.reshape(shape))
    # A matrix product this small spends its time in the call, and is a separate kernel on a GPU.
    return prevent_recomputation(add_all(values[j] * projection[:, j].reshape(shape) for j in range(size)))


def log_windowed_mean(coefficients: jax.Array, u: WindowedNormal) -> jax.Array:
    """Return ln of the mean over the normal of the series times the window.

    Its first derivatives in `u` are further means of the series, which is far cheaper than differentiating the
    recurrences. They are the coefficients of a linear term, of which only the gradient is used.
    """
    fixed, series = jax.lax.stop_gradient(u), list(jax.lax.stop_gradient(coefficients))
    mean, variance, low, high, gain, error_variance = fixed
    scale = prevent_recomputation(jax.lax.rsqrt(error_variance + gain**2 * variance))
    deviates = [None if end is None else prevent_recomputation((end - gain * mean) * scale) for end in (low, high)]
    log_probability, rate = prevent_recomputation(log_normal_between(*deviates)), gain * variance * scale

    sources: list[JaxFloat] = [0.0] * len(series)
    linear_term: JaxFloat = 0.0
    for sign, deviate, end in zip((1, -1), deviates, (u.low, u.high), strict=True):
        if deviate is None or end is None:
            continue
        density = prevent_recomputation(sign * scale * jnp.exp(-0.5 * deviate**2 - LOG_SQRT_2PI - log_probability))
        deviate = deviate.clip(-MAX_END_DEVIATE, MAX_END_DEVIATE)
        # Given that gain · u plus the error is at this end, u is normal.
        end_mean, end_variance = mean + rate * deviate, variance - rate**2
        end_means = _list_means(end_mean, end_variance, [0.0] * len(series))
        sources = [source + gain * variance * density * term for source, term in zip(sources, end_means, strict=True)]
        value, slope = (density * _sum_series(series, end_means, order) for order in (0, 1))
        curvature = scale * (deviate * value - rate * slope)  # the second derivative in the end
        linear_term += (
            value * (gain * u.mean - end)
            + (gain * slope + 0.5 * gain**2 * curvature) * u.variance
            + 0.5 * curvature * u.error_variance
            + (end_mean * value + end_variance * slope) * u.gain
        )
    means = _list_means(mean, variance, sources)
    value, slope, curvature = (_sum_series(series, means, order) for order in (0, 1, 2))
    linear_term += slope * u.mean + 0.5 * curvature * u.variance
    linear_term += sum(map(operator.mul, coefficients, means))
    value = jnp.maximum(value, TINY)
    return _adopt_gradient(log_probability + log(value), linear_term * prevent_recomputation(1 / value))


@jax.custom_jvp
def _adopt_gradient(value: jax.Array, other: jax.Array) -> jax.Array:
    """Return `value`, with the gradient of `other`, whose own value is never computed."""
    return value


_adopt_gradient.defjvps(None, lambda tangent, *_: tangent)


def _list_means(mean: JaxFloat, variance: JaxFloat, sources: Sequence[JaxFloat]) -> list[JaxFloat]:
    """Return the mean of each polynomial, by Stein's identity. `sources` are the terms of the window's ends."""
    means: list[JaxFloat] = [1.0, mean + sources[0]]
    for degree in range(1, len(sources) - 1):
        means.append(mean * means[-1] + degree * (variance - 1) * means[-2] + sources[degree])
    return means


def _sum_series(coefficients: Sequence[jax.Array], means: Sequence[JaxFloat], order: int) -> jax.Array:
    """Return the mean of the series' derivative of this `order`."""
    terms = (math.perm(k, order) * coefficients[k] * means[k - order] for k in range(order, len(coefficients)))
    return prevent_recomputation(add_all(terms))
