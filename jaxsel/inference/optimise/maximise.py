"""The local maximum of each task, with the quadrature refined until ln L is within tolerance."""

import numpy as np
from jaxtyping import Bool, Float

from jaxsel.inference.optimise.problem import Problem
from jaxsel.inference.optimise.restarts import run_with_restarts
from jaxsel.inference.optimise.result import OptimisationResult
from jaxsel.inference.optimise.tasks import FitTasks

SCREENING_TOLERANCE = 5e-4  # enough to rank maxima; see `maximise_tasks`
MAX_WARM_START_ERROR = 3.0  # in ln L; a maximum that was found with a larger integration error may be spurious


def maximise_tasks(problem: Problem, tasks: FitTasks, tolerance: float, verify: bool = True) -> OptimisationResult:
    """Maximise the log posterior, less its penalty, for each task.

    Args:
        problem: The samples and their objective.
        tasks: The sample, start and penalty of each fit.
        tolerance: L-BFGS stops within √tolerance standard errors of the maximum, and one Newton step follows.
        verify: If false, the integration error is not checked, and there are fewer restarts.
    """
    fits, whitening, refine_mask = run_with_restarts(problem, tasks, tolerance, verify)
    if refine_mask.any() and (finer := problem.refine_quadrature()):
        # The finer rule starts at each coarse maximum, or at the task's start where that maximum is unreliable.
        is_reliable = fits.integration_error < MAX_WARM_START_ERROR
        has_covariance = is_reliable & fits.is_successful
        whitening = np.where(has_covariance[:, None, None], fits.angle_covariance_root, whitening)
        tasks = tasks._replace(
            angles=np.where(is_reliable[:, None], fits.angles, tasks.angles),
            whitening=np.where(is_reliable[:, None, None], whitening, tasks.whitening),
            trusts_whitening=np.zeros_like(is_reliable),
        )
        fits.update(refine_mask, maximise_tasks(finer, tasks.select(refine_mask), tolerance))
    return fits


def maximise(
    problem: Problem,
    start_angles: Float[np.ndarray, "*sample parameter"],
    whitening: Float[np.ndarray, "*sample parameter parameter"] | None,
    tolerance: float,
    active_mask: Bool[np.ndarray, "sample"] | None = None,
) -> OptimisationResult:
    """Return one fit for each sample of the chunk. Those outside `active_mask` have `Status.FAILED`.

    The default mask is `problem.valid_mask`. See `FitTasks` and `maximise_tasks` for the other arguments.
    """
    active_mask = problem.valid_mask if active_mask is None else active_mask
    tasks = FitTasks.build(np.arange(len(active_mask)), start_angles, whitening)
    fits = OptimisationResult.allocate(*tasks.angles.shape)
    fits.update(active_mask, maximise_tasks(problem, tasks.select(active_mask), tolerance))
    return fits
