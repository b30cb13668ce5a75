"""Draws from a tabulated distribution, at the cost of one normal deviate and a look-up."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np

from jaxsel.numerics.factors import Factor
from jaxsel.numerics.quadrature import AdaptiveGaussRule, as_leading_axis, find_support
from jaxsel.numerics.special import TINY, log_ndtr

# Quantiles are tabulated against the normal deviate, in which they are nearly linear, far into the tails.
MAX_DEVIATE = 4.8


def tabulate_quantiles(
    density: Factor, count: int = 65, branch_axes: tuple[int, ...] = (), deviates: jax.Array | None = None
) -> tuple[jax.Array, jax.Array]:
    """Return the quantiles at equispaced deviates within ±MAX_DEVIATE, along a new first axis, and ln ∫ density.

    A piecewise density is summed over its `branch_axes`, which are counted from the last axis and are kept. With
    `deviates`, which broadcast against the density, the new axis holds only their quantiles.
    """
    hints = density.build_hints()
    zeros = jnp.zeros(hints.guess.centre.shape)
    if density.has_closed_form and (density.has_delta or not density.list_windows()):
        log_norm = jax.nn.logsumexp(density.log_integral(AdaptiveGaussRule(1)) + zeros, branch_axes, keepdims=True)
        grid = as_leading_axis(np.linspace(-MAX_DEVIATE, MAX_DEVIATE, count), zeros)
        levels = zeros + (grid if deviates is None else (zeros + deviates)[None])
        if density.has_delta or density.precision is None:
            return 0 * levels.max(branch_axes, keepdims=True), log_norm
        width = jax.lax.rsqrt(zeros + density.precision)
        return width * (width * density.slope + levels), log_norm
    low, high = find_support(density.approximate, hints, drop=15.0)
    low, high = low.min(branch_axes, keepdims=True), high.max(branch_axes, keepdims=True)
    x = jnp.minimum(low + (high - low) * as_leading_axis(np.linspace(0, 1, 6 * count), low), high)
    log_density = density(x)
    if any(log_density.shape[axis] > 1 for axis in branch_axes):
        first, last = hints.get_limits()
        log_density = jnp.where((x >= first) & (x <= last), log_density, -1 / TINY)
        log_density = jax.nn.logsumexp(log_density, branch_axes, keepdims=True)
    return tabulate_grid_quantiles(x, log_density, count, deviates)


def tabulate_grid_quantiles(
    x: jax.Array, log_density: jax.Array, count: int = 65, deviates: jax.Array | None = None
) -> tuple[jax.Array, jax.Array]:
    """As `tabulate_quantiles`, from values on an equispaced grid along the first axis."""
    peak = log_density.max(0)
    density = jnp.exp(log_density - peak)
    running_sum = jax.lax.scan(lambda total, term: (total + term,) * 2, 0 * peak, density)[1]
    cumulative = running_sum - 0.5 * (density + density[0])
    probabilities = np.array(
        [0.5 * math.erfc(-deviate / math.sqrt(2)) for deviate in np.linspace(-MAX_DEVIATE, MAX_DEVIATE, count)]
    )
    fractions = (
        as_leading_axis(probabilities, peak) if deviates is None else jnp.exp(log_ndtr(deviates + 0 * peak))[None]
    )
    levels, step = fractions * cumulative[-1], x[1] - x[0]

    # A binary search for the cell of each level, which jnp.searchsorted cannot do for a batch without transposing it.
    def halve_range(bit: jax.Array, index: jax.Array) -> jax.Array:
        trial = jnp.minimum(index + (top_bit >> bit).astype(index.dtype), len(x) - 2)
        return jnp.where(select(cumulative, trial) < levels, trial, index)

    select = functools.partial(jnp.take_along_axis, axis=0, mode="promise_in_bounds")
    top_bit = 1 << len(x).bit_length() - 1
    index = jax.lax.fori_loop(0, len(x).bit_length(), halve_range, jnp.zeros(levels.shape, jnp.int32))
    below, above = select(cumulative, index), select(cumulative, index + 1)
    cells = index + jnp.clip((levels - below) / jnp.maximum(above - below, TINY), 0, 1)
    return x[0] + step * cells, peak + jnp.log(cumulative[-1] * step)


def locate_deviate(deviate: jax.Array, count: int) -> jax.Array:
    """Return the fractional index of a normal deviate in a table of `count` quantiles."""
    return (deviate + MAX_DEVIATE) * ((count - 1) / (2 * MAX_DEVIATE))
