"""Sums of alternatives, such as the components of a mixture, which lie along leading axes of a factor's arrays."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

from jaxsel.numerics.arrays import FloatLike
from jaxsel.numerics.special import TINY, log_sum_exp

# The objects lie along the last axis, and each kind of branch along one before it.
HOST_SIDE_AXIS, MASS_SIDE_AXIS = SIDE_AXES = (-2, -3)  # the two sides of a piecewise measurement
HOST_COMPONENT_AXIS, OUTLIER_AXIS, SEGMENT_AXIS, SHARED_ERROR_AXIS = -4, -5, -6, -7
LOG_ZERO = -1 / TINY


def stack_branches(values: Sequence[FloatLike], axis: int) -> jax.Array:
    """Return `values` along `axis`. They may vary over the objects, and along other branch axes."""
    return jnp.concatenate(jnp.broadcast_arrays(jnp.zeros((1,) * -axis), *values)[1:], axis)


def sum_branches(log_values: jax.Array) -> jax.Array:
    """Return the logarithm of the sum over every branch, for each object."""
    return log_sum_exp(log_values.reshape(-1, log_values.shape[-1])) if log_values.ndim > 1 else log_values
