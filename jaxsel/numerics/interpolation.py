"""Interpolation in tables, and evaluation of polynomials."""

import functools
import itertools
import math
import operator
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from jaxsel.numerics.arrays import AnyArray


def interpolate_cubic(x: jax.Array, knots: AnyArray, values: AnyArray) -> jax.Array:
    """Evaluate the cubic Hermite spline through ascending `knots`. It is extrapolated linearly beyond the ends."""
    knots, values = jnp.asarray(knots), jnp.asarray(values)
    slopes = jnp.gradient(values, knots)
    clipped = jnp.clip(x, knots[0], knots[-1])
    i = jnp.clip(jnp.searchsorted(knots, clipped, method="scan_unrolled") - 1, 0, len(knots) - 2)
    width, rise = knots[i + 1] - knots[i], values[i + 1] - values[i]
    t = (clipped - knots[i]) / width
    cubic_term = (1 - t) * (slopes[i] * width - rise) + t * (rise - slopes[i + 1] * width)
    return values[i] + t * (rise + (1 - t) * cubic_term) + (x - clipped) * jnp.where(x > clipped, slopes[-1], slopes[0])


def interpolate_multilinear(table: jax.Array, *positions: jax.Array) -> jax.Array:
    """Evaluate `table` at a fractional index along each axis. Indices of integer type are not interpolated."""
    corners: list[list[tuple[jax.Array, float | jax.Array]]] = []
    for axis, position in enumerate(positions):
        stride = math.prod(table.shape[axis + 1 :])
        if jnp.issubdtype(position.dtype, jnp.integer):
            corners.append([(position * stride, 1.0)])
            continue
        position = jnp.clip(position, 0, table.shape[axis] - 1)
        cell = jnp.minimum(position.astype(jnp.int32), table.shape[axis] - 2)
        corners.append([(cell * stride, 1 - (position - cell)), ((cell + 1) * stride, position - cell)])
    flat = table.ravel()
    terms = (
        flat.at[sum(index for index, _ in corner)].get(mode="promise_in_bounds", wrap_negative_indices=False)
        * math.prod(weight for _, weight in corner)
        for corner in itertools.product(*corners)
    )
    return functools.reduce(operator.add, terms)


def evaluate_polynomial(coefficients: Sequence[float | jax.Array], x: jax.Array) -> jax.Array:
    """Evaluate by Horner's rule. There must be two or more `coefficients`, from the highest power down."""
    first, second, *rest = coefficients
    return functools.reduce(lambda total, coefficient: total * x + coefficient, rest, first * x + second)
