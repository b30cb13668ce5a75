"""Coordinates in which a posterior is close to a standard normal.

    z  ──flow──▶  x  ──affine──▶  u  ──probit──▶  θ

A flat prior on θ is a standard normal in u, so a parameter that the data do not constrain needs no adaptation.
The maps only change how fast chains mix: with their Jacobians, any of them gives the same posterior.
"""

import math

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Float


class Box(eqx.Module):
    """The probit map from unbounded u to θ between `lower` and `upper`."""

    lower: Float[np.ndarray, "parameter"]
    upper: Float[np.ndarray, "parameter"]

    def __call__(self, u: Float[Array, "parameter"]) -> tuple[Float[Array, "parameter"], Float[Array, ""]]:
        """Return θ, and ln |dθ/du| up to a constant."""
        theta = self.lower + (self.upper - self.lower) * jax.lax.erfc(-u / math.sqrt(2)) / 2
        return jax.numpy.minimum(theta, self.upper), -(u @ u) / 2

    def invert(self, theta: np.ndarray, margin: np.ndarray) -> np.ndarray:
        """Return u at the point nearest to θ that is at least `margin` from the bounds."""
        from scipy.special import ndtri

        clipped = np.clip(theta, self.lower + margin, self.upper - margin)
        return ndtri((clipped - self.lower) / (self.upper - self.lower))

    def compute_derivative(self, u: np.ndarray) -> np.ndarray:
        """Return dθ/du."""
        return (self.upper - self.lower) * np.exp(-(u**2) / 2) / math.sqrt(2 * math.pi)


class Affine(eqx.Module):
    """The map u = centre + matrix x."""

    centre: Float[np.ndarray, "parameter"]
    matrix: Float[np.ndarray, "parameter parameter"]

    def __call__[T: (np.ndarray, Array)](self, x: T) -> T:
        return self.centre + x @ self.matrix.T

    def invert(self, u: np.ndarray) -> np.ndarray:
        return (u - self.centre) @ np.linalg.inv(self.matrix).T

    def fit_draws(self, u: Float[np.ndarray, "draw parameter"], score: Float[np.ndarray, "draw parameter"]) -> "Affine":
        """Return the map with the least Fisher divergence from the draws `u` and their gradients of ln p.

        Its covariance is the geometric mean of the draws' covariance and the inverse of the gradients'. For a normal
        posterior that is exact after one more draw than there are parameters, wherever the draws lie.
        """
        # In directions that the draws do not span, the ridge keeps the current scale.
        ridge = 1e-3 / len(u) * np.eye(len(self.centre))
        draw_covariance = np.cov(self.invert(u), rowvar=False) + ridge
        score_covariance = np.cov(score @ self.matrix, rowvar=False) + ridge
        root = matrix_power(draw_covariance, 0.5)
        covariance = root @ matrix_power(root @ score_covariance @ root, -0.5) @ root
        return Affine(u.mean(axis=0), self.matrix @ matrix_power(covariance, 0.5))


def matrix_power(matrix: np.ndarray, power: float) -> np.ndarray:
    """Return a real power of a symmetric matrix that is positive definite up to rounding error."""
    eigenvalues, eigenvectors = np.linalg.eigh(matrix)
    return eigenvectors * np.maximum(eigenvalues, 1e-15 * eigenvalues[-1]) ** power @ eigenvectors.T
