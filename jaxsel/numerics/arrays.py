"""Support for functions that accept both NumPy and JAX arrays."""

import functools
import operator
from collections.abc import Iterable
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np

type AnyArray = np.ndarray | jax.Array
type JaxFloat = float | jax.Array  # a constant or a traced value; it broadcasts against the other arguments
type FloatLike = float | np.ndarray | jax.Array  # for signatures only: mypy takes minutes over arithmetic on this union
type Columns = dict[str, np.ndarray]  # one-dimensional arrays of equal length, by name


def get_namespace(*trees: object) -> ModuleType:
    """Return jax.numpy if any leaf is a JAX array. Otherwise return NumPy, since each jax.numpy call would compile."""
    return jnp if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(trees)) else np


def add_all(terms: Iterable[jax.Array]) -> jax.Array:
    """Return the sum of `terms`. Unlike `sum`, it adds no operation for a leading zero to a compiled program."""
    return functools.reduce(operator.add, terms)
