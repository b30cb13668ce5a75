"""The maximum-likelihood fit of one sample."""

import dataclasses
from collections.abc import Mapping, Sequence

import jax
import numpy as np
from jaxtyping import Array, Float, PyTree

from jaxsel.errors import InputError
from jaxsel.inference.devices import MIN_PROBLEM_COUNT, DeviceLayout
from jaxsel.inference.objective import Objective
from jaxsel.inference.optimise.angles import coordinates_to_angles
from jaxsel.inference.optimise.maximise import SCREENING_TOLERANCE, maximise, maximise_tasks
from jaxsel.inference.optimise.multistart import Multistart, has_competing_maximum
from jaxsel.inference.optimise.problem import Problem, list_tables
from jaxsel.inference.optimise.profile import BOUND_START_OFFSET, Profile, find_interval_ends
from jaxsel.inference.optimise.result import MIN_MODE_SEPARATION, OptimisationResult
from jaxsel.inference.optimise.tasks import FitTasks

TOLERANCE = 1e-6  # see `maximise_tasks`
MIN_DEVIANCE_GAIN = 0.02  # a profile point that lowers −2 ln L by this much restarts the fit
MAX_PROFILE_PASSES = 5
POLISH_STEP_COUNT = 2
MAX_UNPOLISHED_AXIS_RATIO = 1e3  # of the ellipsoid of the correlation matrix
PROBE_OFFSETS = 0.005 * 0.03 ** np.arange(6)  # of the identifiability test's points, in widths of the start range
MAX_PROBE_COST_RANGE = 1e4  # in ln L; between points that differ by more, one large gradient can hide the others
MAX_SMALL_ROW_COUNT = 64  # up to this size, compiling a program takes far longer than any fit that runs it


@dataclasses.dataclass(frozen=True)
class Solution:
    """The maxima of one sample.

    Attributes:
        problem: The problem, with the quadrature rule that `best` needs.
        best: The highest maximum.
        modes: The other maxima that were found, highest first.
        is_multimodal: Whether another maximum is nearly as high as `best`.
    """

    problem: Problem
    best: OptimisationResult
    modes: list[OptimisationResult]
    is_multimodal: bool


def count_rows(rows: PyTree[Array]) -> int:
    """Return the number of rows in all samples, including padding."""
    return sum(table["weight"].size for table in list_tables(rows))


def build_single_problem(objective: Objective, rows: PyTree[Array]) -> Problem:
    """Return a chunk that holds one sample. A small one fills it, so that its replicas can share its programs."""
    layout = DeviceLayout.for_rows(row_count := count_rows(rows), problem_count=MIN_PROBLEM_COUNT)
    copy_count = 1
    if row_count <= MAX_SMALL_ROW_COUNT:
        objective = dataclasses.replace(objective, likelihood=objective.likelihood.generalise(objective.model))
        copy_count = layout.chunk_size
    chunk = jax.tree.map(lambda column: np.broadcast_to(column, (copy_count, *column.shape)), rows)
    return Problem(objective, jax.device_put(chunk), layout, can_use_threads=True)


def find_maximum(problem: Problem, multistart: Multistart) -> Solution:
    """Return the highest maximum that is reached from any start."""
    best, maxima = multistart.search(problem, TOLERANCE, problem.valid_mask)
    is_multimodal = bool(has_competing_maximum(problem, best, maxima)[0])
    best, modes = best.select(0), list[OptimisationResult]()
    for index in np.argsort(-problem.compute_log_posterior(maxima)[:, 0]):
        fit = maxima.select((index, 0))
        is_new = all(abs(fit.log_likelihood - other.log_likelihood) > MIN_MODE_SEPARATION for other in (best, *modes))
        if fit.is_successful and is_new:
            modes.append(fit)
    needs_level = best.is_successful and problem.has_used_finer_rule
    while needs_level and not problem.check_quadrature(np.zeros(1, int), best.theta[None])[1][0]:
        if (finer := problem.refine_quadrature()) is None:
            break
        problem = finer
    return Solution(problem, _polish_maximum(problem, best), modes, is_multimodal)


def _polish_maximum(problem: Problem, best: OptimisationResult) -> OptimisationResult:
    """Repeat the last Newton step where the covariance needs it, so that it is measured at the maximum itself.

    An extended likelihood's normalisation curves so sharply with the other parameters that the covariance of the point
    before that step can overstate the error of the expected count several times. Along a very narrow ridge, finite
    differences are precise only once the whitening follows it.
    """
    if not best.is_successful:
        return best
    root = best.angle_covariance_root / np.linalg.norm(best.angle_covariance_root, axis=-1, keepdims=True)
    is_narrow = np.linalg.cond(np.nan_to_num(root)) > MAX_UNPOLISHED_AXIS_RATIO
    for _ in range(POLISH_STEP_COUNT if problem.objective.is_norm.any() or is_narrow else 0):
        refit = maximise(problem, best.angles, best.angle_covariance_root, TOLERANCE).select(0)
        if not refit.is_successful:
            break
        best = refit
    return best


def refit_shifted(solution: Solution, offsets: Mapping[str, float], is_nearby: bool = False) -> OptimisationResult:
    """Return the fit with `offsets` added to the parameters that it names.

    With `is_nearby`, they are too small to change the integration error much, and the fit may have no covariance.
    """
    problem, best = solution.problem, solution.best
    shifted = problem.relax_tolerance(best.integration_error)
    shifted.objective = problem.objective.shift_parameters(offsets)
    if problem.is_quadratic_near(best):
        tasks = FitTasks.build([0], best.angles, best.angle_covariance_root, trusts_whitening=is_nearby)
    else:
        tasks = FitTasks.build([0], best.angles + BOUND_START_OFFSET * best.on_bound)
    return maximise_tasks(shifted, tasks, SCREENING_TOLERANCE if is_nearby else TOLERANCE).select(0)


def compute_profiles(solution: Solution, thresholds: Sequence[float] = (1.0,)) -> tuple[Solution, list[Profile]]:
    """Trace the lower and then the upper profile of each parameter to each −2Δln L in `thresholds`.

    If a profile finds a higher maximum, the returned solution has that as its best fit.
    """
    problem, best = solution.problem, solution.best
    for _ in range(MAX_PROFILE_PASSES):
        profiles = [Profile(problem, best, index, side) for index in range(len(best.theta)) for side in (-1, 1)]
        for threshold in sorted(thresholds):
            find_interval_ends(profiles, [threshold] * len(profiles))
        points = (point for profile in profiles for point in profile.points)
        lowest = min(points, key=lambda point: point.delta_deviance, default=None)
        if lowest is None or lowest.delta_deviance > -MIN_DEVIANCE_GAIN:
            break
        refit = maximise(problem, lowest.fit.angles, None, TOLERANCE).select(0)
        if not refit.is_successful or problem.compute_log_posterior(refit) <= problem.compute_log_posterior(best):
            break
        best = _polish_maximum(problem, refit)
    return dataclasses.replace(solution, best=best), profiles


def check_identifiability(problem: Problem) -> None:
    """Raise InputError if the first sample's gradients, at random points near the start, do not span the parameters."""
    objective, size = problem.objective, len(problem.objective.names)
    directions = np.diff(objective.start_range, axis=0) * np.random.default_rng(0).standard_normal((size + 2, size))
    message = None
    for offset in PROBE_OFFSETS:
        points = coordinates_to_angles(objective, objective.to_coordinates(objective.start) + offset * directions)
        run = problem.evaluate_points(points)
        if np.isfinite(gradients := run.gradient / np.cos(points)).all() and gradients.any():
            message = _describe_degeneracy(gradients, np.array(objective.names))
            if message is None or np.ptp(run.cost) < MAX_PROBE_COST_RANGE:
                break
    if message:
        raise InputError(message)


def _describe_degeneracy(gradients: Float[np.ndarray, "point parameter"], names: np.ndarray) -> str | None:
    norms = np.linalg.norm(gradients, axis=0)
    if (zero_mask := norms < min(1e-11 * np.median(norms[norms > 0]), 1e-3)).any():
        messages = (f"{name} is not identifiable: its gradient is zero." for name in names[zero_mask])
        return f"{' '.join(messages)} Set {'it' if zero_mask.sum() == 1 else 'each'} to a constant."
    gradients = gradients / norms
    _, singular_values, vectors = np.linalg.svd(gradients / np.linalg.norm(gradients, axis=1, keepdims=True))
    largest = singular_values[0]
    if singular_values[-1] < 1e-11 * largest and (len(names) < 3 or singular_values[-2] > 1e-8 * largest):
        degenerate_names = " and ".join(names[np.abs(vectors[-1]) > 1e-4])
        return (
            f"The data constrain only a combination of {degenerate_names}. "
            "Set one of them to a constant, or give it a normal prior."
        )
    return None
