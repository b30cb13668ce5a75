"""The unbounded variables of the optimiser.

A coordinate x in [low, high] is the sine of an angle, as in MINUIT, so a maximum on a bound is a stationary point in
the angle. A whitening matrix W scales the angles: they are start + W v, where the standard errors of v are near 1.
"""

from types import ModuleType

import numpy as np
from jaxtyping import Array, Float

from jaxsel.inference.objective import Objective

MIN_CURVATURE = 4.0  # in the angles; it limits each standard error to half a radian


def coordinates_to_angles(objective: Objective, x: np.ndarray) -> np.ndarray:
    """Return the angles of x, clipped away from the bounds, where the gradient in the angles is zero."""
    low, high = objective.get_coordinate_bounds()
    margin = 1e-4 * np.minimum(np.diff(objective.start_range, axis=0)[0] / (high - low), 1)
    return np.arcsin(np.clip((x - 0.5 * (low + high)) / (0.5 * (high - low)), margin - 1, 1 - margin))


def angles_to_coordinates[T: (np.ndarray, Array)](objective: Objective, angles: T, xp: ModuleType = np) -> T:
    """Return x at `angles`. `xp` is `jax.numpy` in traced code."""
    low, high = objective.get_coordinate_bounds(xp)
    return 0.5 * (low + high) + 0.5 * (high - low) * xp.sin(angles)  # precise near the middle of wide bounds


def compute_whitening(
    hessian: Float[np.ndarray, "*fit parameter parameter"],
) -> Float[np.ndarray, "*fit parameter parameter"]:
    """Return W with W Wᵀ the inverse of a Hessian in the angles, after making its eigenvalues positive."""
    eigenvalues, eigenvectors = np.linalg.eigh(hessian)
    return eigenvectors / np.sqrt(np.maximum(np.abs(eigenvalues), MIN_CURVATURE))[..., None, :]
