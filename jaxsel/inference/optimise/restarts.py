"""Repeated runs of L-BFGS with one quadrature rule. Each unconverged fit restarts with its own Hessian."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxsel.inference.optimise.angles import compute_whitening
from jaxsel.inference.optimise.convergence import assess_convergence, compute_inverse_root
from jaxsel.inference.optimise.lbfgs import LbfgsOptions, LbfgsResult
from jaxsel.inference.optimise.problem import Problem
from jaxsel.inference.optimise.result import OptimisationResult
from jaxsel.inference.optimise.tasks import FitTasks
from jaxsel.inference.status import Status

MAX_RUNS, MAX_UNVERIFIED_RUNS = 20, 5
MIN_COST_DECREASE = 2e-4  # in ln L; a restart that gains less has stalled
UNMEASURED_WHITENING = 1e-2  # for the run that measures the Hessian at the start


class RestartOutcome(NamedTuple):
    """The state of each task after its last run."""

    fits: OptimisationResult
    whitening: Float[np.ndarray, "fit parameter parameter"]  # the latest of each fit
    refine_mask: Bool[np.ndarray, "fit"]  # the fits that stopped because they need a finer quadrature rule


def run_with_restarts(problem: Problem, tasks: FitTasks, tolerance: float, verify: bool) -> RestartOutcome:
    """Run L-BFGS until each fit converges, fails or needs a finer rule. The arguments are `maximise_tasks`'."""
    fit_count, size = tasks.angles.shape
    is_unmeasured = np.isnan(tasks.whitening).any((1, 2))
    whitening = np.where(is_unmeasured[:, None, None], UNMEASURED_WHITENING * np.eye(size), tasks.whitening)
    tasks = tasks._replace(angles=tasks.angles.copy(), whitening=whitening)
    run_index, first_verified_run = -is_unmeasured.astype(int), 2 * is_unmeasured
    fits, refine_mask = OptimisationResult.allocate(fit_count, size), np.zeros(fit_count, bool)
    active, costs = np.arange(fit_count), np.full(fit_count, np.inf)
    while len(active):
        current = tasks.select(active)
        run = problem.run_lbfgs(current, LbfgsOptions.for_runs(run_index[active], size, tolerance))
        # The gradient is not zero at a maximum on a kink, so that case is detected by a restart making no progress.
        stalled_mask = (run_index[active] > 1) & (costs[active] < run.cost + MIN_COST_DECREASE)
        costs[active] = run.cost
        _make_hessians_positive(run, current.whitening, stalled_mask)
        fits.update(active, assess_convergence(problem.objective, current, run, tolerance, stalled_mask))
        unconverged_mask = Status.NOT_CONVERGED.matches(fits.status_index)
        is_trusted = fits.is_successful[active] & np.isnan(run.jacobian).all((1, 2))
        check_mask = (~unconverged_mask | (run_index >= first_verified_run))[active] & ~is_trusted
        if verify and len(checked := active[check_mask]):
            error, is_precise = problem.check_quadrature(tasks.sample_index[checked], fits.theta[checked])
            fits.integration_error[checked], fits.is_precise[checked] = error, is_precise
            refine_mask[checked] = ~is_precise & problem.can_refine
        run_index, tasks = run_index + 1, tasks._replace(trusts_whitening=np.zeros(fit_count, bool))
        has_runs_left = run_index < (MAX_RUNS if verify else MAX_UNVERIFIED_RUNS)
        restart_mask = (unconverged_mask & ~refine_mask & has_runs_left)[active]
        active = active[restart_mask]
        tasks.angles[active], whitening[active] = _plan_restart(run.select(restart_mask), whitening[active])
    return RestartOutcome(fits, whitening, refine_mask)


def _make_hessians_positive(run: LbfgsResult, whitening: np.ndarray, mask: Bool[np.ndarray, "fit"]) -> None:
    """Replace each finite, indefinite Hessian where `mask` holds, so that its fit has standard errors."""
    if not mask.any():
        return
    mask = mask & np.isfinite(run.hessian).all((1, 2)) & np.isnan(compute_inverse_root(run.hessian)).any((1, 2))
    inverse_root = np.linalg.solve(_rewhiten(run.hessian[mask], whitening[mask]), whitening[mask])
    run.hessian[mask] = inverse_root.mT @ inverse_root


def _rewhiten(hessian: np.ndarray, whitening: np.ndarray) -> np.ndarray:
    """Return the whitening of the angles, given a Hessian in the variables of the old `whitening`."""
    inverse = np.linalg.inv(whitening)
    return compute_whitening(inverse.mT @ hessian @ inverse)


def _plan_restart(run: LbfgsResult, old_whitening: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the start angles and the whitening of the next run."""
    whitening = _rewhiten(run.hessian, old_whitening)
    # At a saddle point, such as an inactive bound, the gradient is zero. Step along the most negative curvature.
    basis_change = np.linalg.solve(old_whitening, whitening)
    direction, curvature = whitening[..., 0], (basis_change.mT @ run.hessian @ basis_change)[:, 0, 0]
    slope = (run.gradient * basis_change[..., 0]).sum(-1)
    step = np.where((curvature < 0) & (np.abs(slope) < 0.05), np.copysign(0.1, -slope), 0.0)
    return run.angles + step[:, None] * direction, whitening
