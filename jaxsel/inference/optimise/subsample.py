"""The screening of a large sample's starts on a subsample, which costs a fraction of an evaluation."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, PyTree

from jaxsel.inference.optimise.maximise import SCREENING_TOLERANCE, maximise_tasks
from jaxsel.inference.optimise.problem import Problem, is_table
from jaxsel.inference.optimise.result import OptimisationResult
from jaxsel.inference.optimise.tasks import FitTasks
from jaxsel.inference.status import Status
from jaxsel.numerics.arrays import Columns

SUBSAMPLE_SIZE = 1000
MAX_DEFICIT_PER_ROW = 0.06  # in ln L; over 5σ of the noise from drawing the subsample


class Screening(NamedTuple):
    """The outcome of each task on the subsample."""

    tasks: FitTasks  # moved to their maxima, unless those are on a bound or were not reached
    kept_mask: Bool[np.ndarray, "task"]  # of those that neither repeat an earlier start nor end far below the highest
    fallbacks: OptimisationResult  # unconverged for those far below, in case the highest is spurious; otherwise failed


def screen_on_subsample(problem: Problem, tasks: FitTasks, start_count: int) -> Screening:
    """Fit a subsample from each of `tasks`, which must be ordered by start, and then by sample."""
    fits = maximise_tasks(_draw_subsample(problem), tasks, SCREENING_TOLERANCE, verify=False)
    is_interior = Status.CONVERGED.matches(fits.status_index)
    tasks = tasks._replace(
        angles=np.where(is_interior[:, None], fits.angles, tasks.angles),
        whitening=np.where(is_interior[:, None, None], fits.angle_covariance_root, tasks.whitening),
    )
    maxima = fits.select(np.arange(len(is_interior)).reshape(start_count, -1))
    is_repeated = [maxima.select(np.s_[:i]).coincides_with(maxima.select(i)).any(0) for i in range(start_count)]
    heights = problem.compute_log_posterior(maxima)
    highest = heights.max(0, where=is_interior.reshape(heights.shape), initial=-np.inf)
    is_far_below = np.ravel(heights < highest - MAX_DEFICIT_PER_ROW * problem.row_count)
    fallbacks = OptimisationResult.allocate(*tasks.angles.shape)
    fits.status_index[:] = Status.NOT_CONVERGED.value
    fallbacks.update(is_far_below, fits.select(is_far_below))
    return Screening(tasks, ~(is_interior & np.ravel(is_repeated)) & ~is_far_below, fallbacks)


def _draw_subsample(problem: Problem) -> Problem:
    """Return the problem with the weight of each table moved to SUBSAMPLE_SIZE random rows.

    Its arrays keep their shapes, so it needs no other program. The likelihood skips blocks of zero weight.
    """
    thinned = dataclasses.replace(problem, rows=_map_tables(_thin_table, problem.rows), data_cache={})
    return dataclasses.replace(thinned, data_cache={problem.refinement_level: _map_tables(_pack_table, thinned.data)})


def _map_tables(function: Callable[[Columns], Columns], tree: PyTree[Array]) -> PyTree[Array]:
    mapped = jax.tree.map(
        lambda node: function(node) if is_table(node) else node, jax.device_get(tree), is_leaf=is_table
    )
    return jax.device_put(mapped)


def _thin_table(table: Columns) -> Columns:
    is_kept = np.random.default_rng(0).permutation(table["weight"].shape[-1]) < SUBSAMPLE_SIZE
    return table | {"weight": table["weight"] * is_kept / is_kept.mean()}


def _pack_table(table: Columns) -> Columns:
    """Return each sample's rows with those of zero weight last."""
    order = np.argsort(table["weight"] == 0, kind="stable")
    return {name: column[np.arange(len(order))[:, None], order] for name, column in table.items()}
