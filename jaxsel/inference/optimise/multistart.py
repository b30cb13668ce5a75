"""The highest maximum of each problem in a chunk, from several starts."""

import dataclasses
from typing import Self

import jax
import numpy as np
from jaxtyping import Bool, Float

from jaxsel.inference.optimise.angles import angles_to_coordinates, coordinates_to_angles
from jaxsel.inference.optimise.maximise import SCREENING_TOLERANCE, maximise_tasks
from jaxsel.inference.optimise.problem import Problem
from jaxsel.inference.optimise.result import OptimisationResult
from jaxsel.inference.optimise.subsample import screen_on_subsample
from jaxsel.inference.optimise.tasks import FitTasks
from jaxsel.inference.status import Status

UNCONVERGED_PENALTY = 0.05  # in ln L; a converged fit is preferred to an unconverged one that is this much higher
KNOWN_START_COUNT = 6
COMPETING_LOG_LIKELIHOOD_GAP = 10.0  # a second maximum this close may be the highest in a similar sample


@dataclasses.dataclass(frozen=True)
class Multistart:
    """Starts at the objective's start, at the likelihood's estimates from the data, and at random points.

    Attributes:
        start_count: The number of random points, plus one for the objective's start.
        seed: The seed of the random points, which all problems share.
        known_angles: Further starts, at maxima of similar problems.
    """

    start_count: int = 1
    seed: int = 0
    known_angles: tuple[Float[np.ndarray, "parameter"], ...] = ()

    def focus_on_maxima(
        self, angles: Float[np.ndarray, "maximum parameter"], gaps: Float[np.ndarray, "maximum"]
    ) -> Self:
        """Return a search in which a few maxima of similar problems replace the random points.

        They are chosen to be high and far apart. For population mocks this finds what 24 random starts find, in a
        fifth of the time. `gaps` is how far each lies below its problem's highest maximum, in ln L.
        """
        is_competing = gaps < COMPETING_LOG_LIKELIHOOD_GAP
        if self.start_count == 1 or not is_competing.any():
            return self
        angles, weights = np.arcsin(0.9999 * np.sin(angles[is_competing])), np.exp(-gaps[is_competing] / 6)
        scaled = (angles - np.median(angles, axis=0)) / (angles.std(axis=0) + 1e-9)
        distances, chosen = np.linalg.norm(scaled, axis=1) + 1e-9, []
        for _ in range(min(KNOWN_START_COUNT, len(angles))):
            chosen.append(index := (weights * distances).argmax())
            distances = np.minimum(distances, np.linalg.norm(scaled - scaled[index], axis=1))
        return dataclasses.replace(self, start_count=1, known_angles=tuple(angles[chosen]))

    def search(
        self,
        problem: Problem,
        tolerance: float,
        active_mask: Bool[np.ndarray, "fit"],
        previous: OptimisationResult | None = None,
    ) -> tuple[OptimisationResult, OptimisationResult]:
        """Return the highest maximum of each active problem, and all the maxima, with a leading axis for the start.

        `previous` holds verified fits that compete with the new ones.
        """
        starts, samples = self._build_starts(problem), np.flatnonzero(active_mask)
        tasks = FitTasks.concatenate([FitTasks.build(np.arange(len(active_mask)), a).select(samples) for a in starts])
        start_index = np.repeat(np.arange(len(starts)), len(samples))
        maxima = OptimisationResult.allocate((len(starts) + bool(previous), len(active_mask)), starts[0].shape[-1])
        # A vectorised program evaluates every row, so there a subsample would save nothing.
        if problem.is_large and len(starts) > 1 and not problem.layout.is_vectorised:
            tasks, kept_mask, fallbacks = screen_on_subsample(problem, tasks, len(starts))
            maxima.update((start_index, tasks.sample_index), fallbacks)
            tasks, start_index = tasks.select(kept_mask), start_index[kept_mask]
        is_only_start = np.array_equal(np.sort(tasks.sample_index), samples)  # which needs no screening
        fits = maximise_tasks(problem, tasks, tolerance if is_only_start else SCREENING_TOLERANCE, is_only_start)
        maxima.update((start_index, tasks.sample_index), fits)
        if previous:
            maxima.update(-1, previous)
        verified_mask = ~active_mask | Status.FAILED.matches(maxima.status_index)
        verified_mask[start_index, tasks.sample_index] |= is_only_start
        verified_mask[len(starts) :] = True
        # Verifying can compile a finer quadrature rule, so only the best fit is verified, until it remains the best.
        while True:
            best_index = _score_fits(problem, maxima, verified_mask).argmax(axis=0), np.arange(len(active_mask))
            if not (pending_mask := ~verified_mask[best_index]).any():
                return maxima.select(best_index), maxima
            index = best_index[0][pending_mask], best_index[1][pending_mask]
            is_same = maxima.coincides_with(maxima.select(best_index))
            maxima.update(index, maximise_tasks(problem, FitTasks.build(index[1], maxima.angles[index]), tolerance))
            verified_mask[index] = True
            duplicates = np.nonzero(is_same & ~verified_mask & maxima.is_successful[best_index])
            maxima.update(duplicates, maxima.select((best_index[0][duplicates[1]], duplicates[1])))
            verified_mask[duplicates] = True

    def _build_starts(self, problem: Problem) -> list[np.ndarray]:
        """Return the angles of each start."""
        objective = problem.objective
        start = objective.to_coordinates(objective.start)
        points = [start]
        missing = np.full(len(problem.valid_mask), np.nan)
        rows = jax.tree.map(lambda column: np.asarray(column)[: len(missing)], problem.rows)
        for estimate in objective.likelihood.estimate_starts(objective.model, rows, objective.names):
            point = np.stack([estimate.get(name, missing) for name in objective.names], axis=-1)
            points.append(np.where(np.isfinite(point), point, start))
        narrow = dataclasses.replace(objective, lower=objective.start_range[0], upper=objective.start_range[1])
        offsets = 0.6 * np.random.default_rng(self.seed).standard_normal((self.start_count, len(start)))[1:]
        random_angles = coordinates_to_angles(narrow, start) + offsets * ~objective.is_norm
        points.extend(angles_to_coordinates(narrow, random_angles))
        return [*(coordinates_to_angles(objective, point) for point in points), *self.known_angles]


def has_competing_maximum(
    problem: Problem, best: OptimisationResult, maxima: OptimisationResult
) -> Bool[np.ndarray, "fit"]:
    """Return whether each problem has a second maximum that is nearly as high, over one standard error away."""
    gaps = problem.compute_log_posterior(best) - problem.compute_log_posterior(maxima)
    is_competing = (gaps > UNCONVERGED_PENALTY) & (gaps < COMPETING_LOG_LIKELIHOOD_GAP)
    is_distinct = (np.abs(maxima.theta - best.theta) > np.nan_to_num(best.standard_errors)).any(axis=-1)
    return (is_competing & is_distinct & maxima.is_successful).any(axis=0)


def _score_fits(
    problem: Problem, fits: OptimisationResult, verified_mask: Bool[np.ndarray, "start fit"]
) -> Float[np.ndarray, "start fit"]:
    """Return the log posterior minus its integration error, and minus a margin for an unverified fit."""
    penalty = UNCONVERGED_PENALTY * np.where(verified_mask, ~fits.is_successful, 0.2)
    penalty += np.nan_to_num(fits.integration_error)
    return np.nan_to_num(problem.compute_log_posterior(fits) - penalty, nan=-np.inf, neginf=-np.inf)
