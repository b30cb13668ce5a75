"""Pareto-smoothed importance sampling (Vehtari et al. 2024), as traced functions of one vector of weights."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

MAX_PARETO_K = 0.7  # above it, no practical number of draws gives a reliable estimate
PRIOR_K, PRIOR_DRAW_COUNT = 0.5, 10  # a weak prior on k, and its weight in draws of the tail


class SmoothedWeights(NamedTuple):
    """Importance weights, with their diagnostics.

    Attributes:
        weights: The weights, which sum to 1.
        pareto_k: The shape of their tail: they have 1 / k finite moments. It is infinite if the tail cannot be fitted.
        ess: The effective sample size, 1 / Σ weights².
    """

    weights: Float[Array, "draw"]
    pareto_k: Float[Array, ""]
    ess: Float[Array, ""]


def smooth_weights(log_ratios: Float[Array, "draw"], draw_count: Int[Array, ""] | int) -> SmoothedWeights:
    """Replace the largest importance ratios by the quantiles of a generalised Pareto distribution fitted to them.

    Args:
        log_ratios: The log of target over proposal density, up to a constant, at independent draws.
        draw_count: The number of draws. Any other elements of `log_ratios` are padding, and must be −∞.
    """
    ratios, capacity = jnp.exp(log_ratios - log_ratios.max()), len(log_ratios)
    tail_length = jnp.minimum(draw_count / 5, 3 * jnp.sqrt(draw_count)).astype(int)
    largest, indices = jax.lax.top_k(ratios, int(min(capacity / 5, 3 * math.sqrt(capacity))) + 1)
    ranks, threshold = jnp.arange(len(largest)), largest[tail_length]
    tail_mask = ranks < tail_length
    shape, scale = _fit_generalised_pareto(jnp.where(tail_mask, largest - threshold, 0.0), tail_length)
    shape = (tail_length * shape + PRIOR_DRAW_COUNT * PRIOR_K) / (tail_length + PRIOR_DRAW_COUNT)
    quantiles = threshold + scale * jnp.expm1(-shape * jnp.log((ranks + 0.5) / tail_length)) / shape
    is_fitted: Bool[Array, ""] = jnp.isfinite(shape)
    weights = ratios.at[indices].set(jnp.where(tail_mask & is_fitted, jnp.minimum(quantiles, 1.0), largest))
    weights /= weights.sum()
    return SmoothedWeights(weights, jnp.where(is_fitted, shape, jnp.inf), 1 / (weights @ weights))


def _fit_generalised_pareto(excesses: Float[Array, "rank"], count: Int[Array, ""]) -> tuple[Array, Array]:
    """Return the shape and scale (Zhang & Stephens 2009), given `count` descending excesses followed by zeros."""
    grid_size, grid = 30 + jnp.floor(jnp.sqrt(count)), np.arange(30 + math.isqrt(len(excesses)))
    first_quartile = excesses[count - jnp.floor(count / 4 + 0.5).astype(int)]
    # Each rate is −shape / scale. The estimate is its mean over a grid, weighted by the profile likelihood.
    rates = 1 / excesses[0] + (1 - jnp.sqrt(grid_size / (grid + 0.5))) / (3 * first_quartile)
    shapes = jnp.log1p(-rates[:, None] * excesses).sum(1) / count
    log_likelihoods = jnp.where(grid < grid_size, count * (jnp.log(-rates / shapes) - shapes - 1), -jnp.inf)
    rate = jax.nn.softmax(log_likelihoods) @ rates
    shape = jnp.log1p(-rate * excesses).sum() / count
    return shape, -shape / rate
