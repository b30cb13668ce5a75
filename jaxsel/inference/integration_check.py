"""The check of the quadrature error over a posterior."""

import numpy as np
from jaxtyping import Bool, Float

from jaxsel.inference.optimise.problem import Problem

CHECKED_DRAW_COUNT = 20
MIN_PRECISE_FRACTION = 0.9


def check_integration_error(
    problem: Problem, draws: Float[np.ndarray, "sample draw parameter"], active_mask: Bool[np.ndarray, "sample"]
) -> tuple[Float[np.ndarray, "active"], Bool[np.ndarray, "active"]]:
    """Return the 90th percentile of the error over evenly spaced `draws`, and whether 90% are within tolerance."""
    indices = np.linspace(0, draws.shape[1] - 1, CHECKED_DRAW_COUNT).astype(int)
    points = draws[active_mask][:, indices].reshape(-1, draws.shape[-1])
    checks = problem.check_quadrature(np.flatnonzero(active_mask).repeat(CHECKED_DRAW_COUNT), points)
    errors, is_precise = (array.reshape(-1, CHECKED_DRAW_COUNT) for array in checks)
    return np.quantile(errors, MIN_PRECISE_FRACTION, axis=1), is_precise.mean(1) >= MIN_PRECISE_FRACTION
