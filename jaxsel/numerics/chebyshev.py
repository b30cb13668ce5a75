"""Polynomial interpolation, and the fixed weights that it gives to sums and integrals."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from numpy.polynomial.chebyshev import chebvander


def compute_nodes(count: int) -> np.ndarray:
    """Return `count` Chebyshev points in [−1, 1], in ascending order, including both ends."""
    return -np.cos(np.linspace(0, np.pi, count))


def build_interpolation_matrix(nodes: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Return the matrix that maps a polynomial's values at `nodes` to its values at `x`."""
    degree = len(nodes) - 1
    return np.linalg.solve(chebvander(nodes, degree).T, chebvander(x, degree).T).T


def compute_lagrange_basis(x: jax.Array, count: int) -> jax.Array:
    """Return the weight of each of the `compute_nodes(count)`, along a last axis, in the polynomial through them."""
    # In the barycentric form, a point on a node gets a large weight, and not an infinite one.
    terms = (
        np.r_[0.5, np.ones(count - 2), 0.5] * (-1.0) ** np.arange(count) / (x[:, None] - compute_nodes(count) + 1e-100)
    )
    return terms / terms.sum(1, keepdims=True)


@functools.cache
def gauss_legendre(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the Gauss–Legendre nodes and weights on [0, 1]."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return (nodes + 1) / 2, weights / 2


def build_cubic_stencil(x: jax.Array, count: int) -> tuple[jax.Array, jax.Array]:
    """For each x in [0, 1], return the four nearest of `count` equispaced nodes, and their Lagrange weights."""
    position = x * (count - 1)
    first = jnp.clip(position.astype(int) - 1, 0, count - 4)
    a, b, c, d = (position - first - node for node in range(4))
    return first + np.arange(4)[:, None], jnp.stack([-b * c * d / 6, a * c * d / 2, -a * b * d / 2, a * b * c / 6])


def build_cubic_matrix(x: jax.Array, count: int) -> jax.Array:
    """Return the matrix that maps values at `count` equispaced nodes in [0, 1] to values at `x`."""
    nodes, weights = build_cubic_stencil(x, count)
    return (weights[..., None] * (nodes[..., None] == np.arange(count))).sum(0)


def compute_sum_weights(x: jax.Array, y: jax.Array, weights: jax.Array, shape: tuple[int, int]) -> jax.Array:
    """Return w such that Σ w f, on a grid, equals Σ weights · f(x, y). Some are negative.

    The grid has Chebyshev points in x, where f must be smooth, and equispaced nodes in y, so that the error from
    a kink in y stays local.
    """

    def add_degree(previous: tuple[jax.Array, jax.Array], _: None) -> tuple[tuple[jax.Array, jax.Array], jax.Array]:
        return (previous[1], 2 * x * previous[1] - previous[0]), jnp.zeros(shape[1]).at[nodes].add(
            stencil_weights * previous[0]
        )

    nodes, stencil_weights = build_cubic_stencil(y, shape[1])
    moments = jax.lax.scan(add_degree, (weights, weights * x), length=shape[0])[1]
    return jnp.matmul(np.linalg.inv(chebvander(compute_nodes(shape[0]), shape[0] - 1)).T, moments)
