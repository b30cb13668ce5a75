"""The first pass over a batch, in which most fits finish. It stays on the device, and only records leave it."""

import functools
from collections.abc import Iterable, Iterator
from typing import NamedTuple, Self

import jax
import numpy as np
from jaxtyping import Bool, Float, Int8

from jaxsel.inference.objective import Objective
from jaxsel.inference.optimise.convergence import assess_convergence
from jaxsel.inference.optimise.lbfgs import LbfgsOptions, LbfgsResult
from jaxsel.inference.optimise.problem import Problem
from jaxsel.inference.optimise.result import OptimisationResult
from jaxsel.inference.optimise.tasks import FitTasks


class FitRecords(NamedTuple):
    """What a batch keeps of each fit, and whether and where to resume it."""

    value: Float[np.ndarray, "*fit parameter"]
    error: Float[np.ndarray, "*fit parameter"]
    log_likelihood: Float[np.ndarray, "*fit"]
    status: Int8[np.ndarray, "*fit"]
    precise: Bool[np.ndarray, "*fit"]
    angles: Float[np.ndarray, "*fit parameter"]
    is_suspect: Bool[np.ndarray, "*fit"]

    @classmethod
    def from_fits(cls, objective: Objective, fits: OptimisationResult) -> Self:
        values = fits.theta, fits.standard_errors, fits.log_likelihood, fits.status_index, fits.is_precise
        return cls(*values, fits.angles, find_suspect_fits(objective, fits))

    @property
    def needs_retry(self) -> Bool[np.ndarray, "fit"]:
        return self.is_suspect | ~self.precise

    def write(self, records: np.ndarray, index: np.ndarray | slice) -> None:
        """Copy these fits to the structured array `records`, at `index`."""
        for name, values in self._asdict().items():
            if name in (records.dtype.names or ()):
                records[name][index] = values


def find_suspect_fits(objective: Objective, fits: OptimisationResult) -> Bool[np.ndarray, "*fit"]:
    """Return whether each fit may have missed the highest maximum, since it is unconverged or on a bound."""
    # A scatter at its default floor is an ordinary result, and no sign of a wrong maximum.
    lower = objective.lower
    is_at_floor = (fits.theta == lower) & (lower > 0) & (lower < objective.start_range[0])
    return ~fits.is_successful | (fits.on_bound & ~is_at_floor).any(axis=-1)


def run_first_pass(
    problems: Iterable[Problem],
    start_angles: Float[np.ndarray, "parameter"],
    whitening: Float[np.ndarray, "parameter parameter"],
    tolerance: float,
) -> Iterator[FitRecords]:
    """Run L-BFGS once on each valid sample of each chunk, from one start, and yield the chunk's checked fits."""

    @functools.cache
    def upload_tasks(count: int) -> tuple[FitTasks, LbfgsOptions]:
        options = LbfgsOptions.for_runs(np.zeros(count, int), len(start_angles), tolerance)
        return jax.device_put((FitTasks.build(np.arange(count), start_angles, whitening), options))

    def fit_chunk(problem: Problem) -> FitRecords:
        # Each call only queues its program, so the host waits once, for the records.
        chunk, count = upload_tasks(problem.layout.chunk_size), int(problem.valid_mask.sum())
        run = problem.launch_lbfgs(chunk, count)
        records = problem.layout.map(_conclude, (problem.objective, np.float64(tolerance)), (chunk[0], run))
        _, is_precise = problem.launch_quadrature_check((chunk[0].sample_index, records.value), count)
        return jax.tree.map(lambda array: array[:count], jax.device_get(records._replace(precise=is_precise)))

    return map(fit_chunk, problems)


def _conclude(shared: tuple[Objective, float], item: tuple[FitTasks, LbfgsResult]) -> FitRecords:
    objective, tolerance = shared
    return FitRecords.from_fits(objective, assess_convergence(objective, *item, tolerance))
