"""The convergence test after a run of L-BFGS, with the final Newton step and the covariance.

It takes NumPy arrays, which need no compilation, or is traced, so that a batch's fits stay on the device.
"""

import numpy as np
from jaxtyping import Bool, Float

from jaxsel.inference.objective import Objective
from jaxsel.inference.optimise.lbfgs import BOUND_PENALTY_WIDTH, LbfgsResult
from jaxsel.inference.optimise.result import OptimisationResult
from jaxsel.inference.optimise.tasks import FitTasks
from jaxsel.inference.status import Status
from jaxsel.numerics.arrays import get_namespace

HESSIAN_RIDGE = 1e-3  # a negligible curvature in the angles, which makes a plateau count as a maximum
NEWTON_TOLERANCE_FACTOR = 20  # L-BFGS only estimates its distance to the maximum


@np.errstate(all="ignore")
def assess_convergence(
    objective: Objective,
    tasks: FitTasks,
    run: LbfgsResult,
    tolerance: float,
    stalled_mask: Bool[np.ndarray, "*fit"] | np.bool_ = np.False_,
) -> OptimisationResult:
    """Return the fits at the last points of `run`, with their integration errors unchecked.

    A fit has converged if `stalled_mask` holds, or if its squared Newton step, in standard errors, is near the
    `tolerance` of L-BFGS. In the second case that step is taken.
    """
    xp, whitening = get_namespace(run), tasks.whitening
    root = compute_inverse_root(run.hessian + HESSIAN_RIDGE * _multiply(whitening.mT, whitening))
    scaled_gradient = _multiply(root.mT, run.gradient[..., None])
    squared_distance = (scaled_gradient**2).sum((-2, -1))
    takes_step = squared_distance < NEWTON_TOLERANCE_FACTOR * tolerance
    scaled_step = xp.where(takes_step[..., None, None], -scaled_gradient, 0.0)
    angle_root, theta_root = _multiply(whitening, root), _multiply(run.jacobian, root)
    angle_step, theta_step = (xp.nan_to_num(_multiply(r, scaled_step)[..., 0]) for r in (angle_root, theta_root))

    theta, converged = run.theta + theta_step, takes_step | stalled_mask
    on_bound = _find_active_bounds(objective, theta, run.angles, angle_step, angle_root) & converged[..., None]
    nearest_bound = xp.where(theta - objective.lower < objective.upper - theta, objective.lower, objective.upper)
    theta = xp.where(on_bound, nearest_bound, xp.clip(theta, objective.lower, objective.upper))
    theta_root = xp.where(on_bound[..., None], np.nan, theta_root)
    log_posterior = 0.5 * xp.where(takes_step, squared_distance, 0.0) - run.cost + tasks.compute_penalty(theta)
    failed = ~(xp.isfinite(run.cost) & xp.isfinite(run.hessian).all((-2, -1)))
    status_index = xp.select(
        [failed, ~converged, on_bound.any(-1)],
        [Status.FAILED.value, Status.NOT_CONVERGED.value, Status.AT_BOUND.value],
        Status.CONVERGED.value,
    )
    return OptimisationResult(
        theta=xp.where(failed[..., None], np.nan, theta),
        covariance=_multiply(theta_root, theta_root.mT),
        log_likelihood=log_posterior - objective.log_prior(theta),
        status_index=status_index.astype(np.int8),
        on_bound=on_bound,
        angles=run.angles + angle_step,
        angle_covariance_root=angle_root,
        integration_error=xp.full(failed.shape, np.nan),
        is_precise=xp.zeros(failed.shape, bool),
    )


@np.errstate(all="ignore")
def compute_inverse_root(matrices: Float[np.ndarray, "*fit n n"]) -> Float[np.ndarray, "*fit n n"]:
    """Return R with R Rᵀ the inverse, or NaN if a matrix is not positive definite, where NumPy's Cholesky raises."""
    xp, columns = get_namespace(matrices), np.arange(matrices.shape[-1])
    schur, root = matrices, np.eye(len(columns))
    for i in columns:
        pivot = schur[..., i, i, None, None]
        ratios = schur[..., i, None, :] / pivot * (columns > i)
        schur = schur - schur[..., :, i, None] * ratios
        root = xp.where(columns == i, root / xp.sqrt(pivot), root - root[..., :, i, None] * ratios)
    return root


def _find_active_bounds(
    objective: Objective, theta: np.ndarray, angles: np.ndarray, angle_step: np.ndarray, angle_root: np.ndarray
) -> Bool[np.ndarray, "*fit parameter"]:
    """Return whether each parameter's maximum is on a bound, given the Newton step from `angles` to `theta`."""
    xp = get_namespace(theta)
    # The Newton step covers the whole distance to a bound, or a third of it if the likelihood is flat there.
    angle_to_bound = xp.sign(xp.sin(angles)) * xp.cos(angles)
    angle_errors = xp.sqrt((angle_root**2).sum(-1))
    on_bound = (angle_step / angle_to_bound > 0.25) | (abs(angle_to_bound) < xp.minimum(0.02 * angle_errors, 3e-3))
    is_outside = xp.maximum(objective.lower - theta, theta - objective.upper) > -1e-3 * BOUND_PENALTY_WIDTH
    return xp.where(objective.is_norm, is_outside, on_bound)


def _multiply(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the matrix product. When traced it is a sum that fuses, where `@` would call a BLAS for tiny matrices."""
    return a @ b if get_namespace(a, b) is np else (a[..., None] * b[..., None, :, :]).sum(-2)
