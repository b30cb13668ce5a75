"""Profile-likelihood intervals.

A narrow Gaussian penalty displaces one parameter from its best value while all parameters are fitted. The penalised
maximum is a point of the profile, and the penalty's gradient there is the profile's slope. Every task of the optimiser
has such a penalty, so the fit's compiled program is reused, and all profiles advance as one batch.
"""

import dataclasses
import math
from collections.abc import Generator, Iterable, Mapping, Sequence

import numpy as np

from jaxsel.inference.objective import Objective
from jaxsel.inference.optimise.angles import angles_to_coordinates, compute_whitening
from jaxsel.inference.optimise.maximise import maximise_tasks
from jaxsel.inference.optimise.problem import Problem
from jaxsel.inference.optimise.result import OptimisationResult
from jaxsel.inference.optimise.tasks import FitTasks

RELATIVE_PENALTY_WIDTH = 0.15  # in standard errors
BOUND_START_OFFSET = 0.02  # in the angle, since a fit that starts exactly on a bound has no gradient there
TOLERANCE = 1e-5  # see `maximise_tasks`
MAX_NEARBY_DISTANCE = 4.0  # in standard errors; within it, a large sample's Hessian and integration error hardly change
MAX_POINTS = 30  # in the search for one end

type Penalties = Mapping[int, tuple[float, float]]  # a centre and a width, by parameter index
type _Search[T] = Generator[FitTasks, OptimisationResult, T]  # it yields each task that it needs, and is sent its fit


@dataclasses.dataclass(frozen=True)
class ProfilePoint:
    """One point of a profile."""

    distance: float  # of the parameter from its best value
    delta_deviance: float  # −2Δln L from the best fit, including the priors
    slope: float  # d(delta_deviance) / d(distance)
    fit: OptimisationResult  # the penalised fit


class Profile:
    """The profile of one parameter on one side of the best fit. It caches the points that it evaluates.

    Attributes:
        problem: A problem with one sample.
        best: Its best fit.
        index: The index of the parameter.
        side: −1 for values below the best, and 1 for values above.
        constraints: Penalties that hold other parameters, in `best` and in every point.
        points: The points evaluated so far.
        failed_level: The lowest −2Δln L whose search failed. No search at or above it evaluates further points.
        is_quadratic: Whether ln L is nearly quadratic at `best`, so that nearby points take few steps.
        distance_to_bound: From the best value to the bound on this side.
    """

    def __init__(
        self, problem: Problem, best: OptimisationResult, index: int, side: int, constraints: Penalties | None = None
    ) -> None:
        self.problem, self.best, self.index, self.side = problem, best, index, side
        self.constraints = dict(constraints or {})
        self.points: list[ProfilePoint] = []
        self.failed_level, self.is_quadratic = math.inf, problem.is_quadratic_near(best)
        bounds = problem.objective.upper if side > 0 else problem.objective.lower
        self.distance_to_bound = abs(bounds[index] - best.theta[index])

    def find_interval_end(self, level: float = 1.0) -> float:
        """Return the value where −2Δln L = `level`: NaN if no fit converges there, and ±∞ if it is out of bounds."""
        return find_interval_ends([self], [level])[0]

    def search_end(self, level: float) -> _Search[float]:
        distance = (yield from self._search_distance(level)) if self.distance_to_bound > 0 else math.inf
        return self.best.theta[self.index] + self.side * distance

    def _search_distance(self, level: float) -> _Search[float]:
        max_point_count = len(self.points) + MAX_POINTS
        max_mismatch = 0.15 if self.is_quadratic else 0.05  # in −2Δln L, relative; the rest is extrapolated
        while True:
            inner, outer = self._find_bracket(level)
            if inner and self.problem.objective.is_at_search_limit(inner.fit.theta).any():
                return math.inf  # any further increase would come from that limit, and not from the data
            for point in filter(None, (inner, outer)):
                if abs(point.delta_deviance / level - 1) < max_mismatch and point.slope * point.distance > 0.3 * level:
                    distance = _extrapolate_distance(point, level)
                    return distance if distance <= self.distance_to_bound else math.inf
            if inner and inner.distance >= self.distance_to_bound:
                return math.inf
            if inner and outer and outer.distance < 1.002 * inner.distance:  # the profile is discontinuous here
                return outer.distance
            if level >= self.failed_level:
                return math.nan
            # `outer` may lie on another branch of the profile, which a fit that starts there would never leave.
            start_fit = inner.fit if inner else self.best
            is_added = yield from self._add_point(*self._propose_point(inner, outer, level), inner or outer, start_fit)
            if not is_added or len(self.points) >= max_point_count:
                self.failed_level = level

    def _find_bracket(self, level: float) -> tuple[ProfilePoint | None, ProfilePoint | None]:
        """Return the points on either side of the first crossing of `level`, where they exist."""
        outer = min((p for p in self.points if p.delta_deviance >= level), key=lambda p: p.distance, default=None)
        below = (p for p in self.points if p.delta_deviance < level and not (outer and p.distance > outer.distance))
        return max(below, key=lambda p: p.distance, default=None), outer

    def _propose_point(
        self, inner: ProfilePoint | None, outer: ProfilePoint | None, level: float
    ) -> tuple[float, float]:
        """Return the next distance to evaluate, and the width of the penalty that constrains the parameter there."""
        if inner and outer:
            low, high = math.sqrt(max(inner.delta_deviance, 0)), math.sqrt(outer.delta_deviance)
            gap = outer.distance - inner.distance
            target = inner.distance + gap * np.clip((math.sqrt(level) - low) / (high - low), 0.1, 0.9)
            return target, RELATIVE_PENALTY_WIDTH * min(gap, 2 / max(inner.slope, outer.slope, 1e-300))
        if point := inner or outer:
            is_increasing = point.slope > 0 and point.delta_deviance > 0
            target = _extrapolate_distance(point, level) if is_increasing else math.inf if inner else 0
            scale = max(point.distance, 1e-4 * self.distance_to_bound)
            target = min(np.clip(target, 0.1 * scale, 3 * scale), self.distance_to_bound)
            return target, RELATIVE_PENALTY_WIDTH * min(target, 2 / max(point.slope, 1e-300))
        error = float(self.best.standard_errors[self.index])
        if not np.isfinite(error):
            angle_error = np.linalg.norm(self.best.angle_covariance_root[self.index])
            error = 0.25 * self.distance_to_bound * np.minimum(angle_error, 1.0) ** 2
        target = min(math.sqrt(level) * error, self.distance_to_bound)
        return target, RELATIVE_PENALTY_WIDTH * target

    def _add_point(
        self, target: float, width: float, neighbour: ProfilePoint | None, start_fit: OptimisationResult
    ) -> _Search[bool]:
        """Fit with a penalty of `width` that puts the parameter near the distance `target`. Return if it converged."""
        # The centre lies beyond `target` to balance the profile's slope, or by a full width to reach the bound.
        if target >= self.distance_to_bound:
            centre = target + width
        else:
            centre = target + 0.5 * width**2 * (max(neighbour.slope, 0) if neighbour else 2 / target)
        problem, index, best_value = self.problem, self.index, self.best.theta[self.index]
        penalties = self.constraints | {index: (best_value + self.side * centre, width)}
        is_nearby = target < MAX_NEARBY_DISTANCE * self.best.standard_errors[index] and not start_fit.on_bound.any()
        fit = yield build_penalised_tasks(problem.objective, [0], start_fit, penalties, is_nearby and self.is_quadratic)
        if fit.is_successful:
            distance = self.side * (fit.theta[index] - best_value)
            delta_deviance = self._compute_deviance(fit) - self._compute_deviance(self.best)
            self.points.append(ProfilePoint(distance, delta_deviance, 2 * (centre - distance) / width**2, fit))
        return bool(fit.is_successful)

    def _compute_deviance(self, fit: OptimisationResult) -> float:
        pulls = ((fit.theta[index] - centre) / width for index, (centre, width) in self.constraints.items())
        return float(sum(pull**2 for pull in pulls) - 2 * self.problem.compute_log_posterior(fit))


def find_interval_ends(profiles: Sequence[Profile], levels: Sequence[float]) -> list[float]:
    """Return `Profile.find_interval_end` for profiles of one problem, whose next points are always fitted together."""
    searches = {i: profile.search_end(level) for i, (profile, level) in enumerate(zip(profiles, levels, strict=True))}
    ends, fits = [math.nan] * len(profiles), dict[int, OptimisationResult]()
    while True:
        tasks = {}
        for i, search in searches.items():
            try:
                tasks[i] = search.send(fits[i]) if fits else next(search)
            except StopIteration as stop:
                ends[i] = stop.value
        if not tasks:
            return ends
        problem = profiles[0].problem.relax_tolerance(profiles[0].best.integration_error)
        batch = maximise_tasks(problem, FitTasks.concatenate([*tasks.values()]), TOLERANCE)
        searches, fits = {i: searches[i] for i in tasks}, {i: batch.select(row) for row, i in enumerate(tasks)}


def _extrapolate_distance(point: ProfilePoint, level: float) -> float:
    """Return the distance where −2Δln L = `level`, if its square root is linear in the distance."""
    return point.distance + 2 * (math.sqrt(level * point.delta_deviance) - point.delta_deviance) / point.slope


def build_penalised_tasks(
    objective: Objective,
    sample_index: Sequence[int] | np.ndarray,
    start_fit: OptimisationResult,
    penalties: Penalties,
    is_quadratic: bool = False,
) -> FitTasks:
    """Return tasks with these `penalties` that start near `start_fit`.

    If ln L `is_quadratic` that far, they start at its predicted maximum, and trust their whitening.
    """
    angles = np.where(start_fit.on_bound & ~objective.is_norm, start_fit.angles + BOUND_START_OFFSET, start_fit.angles)
    centres, precisions = np.zeros((2, len(angles)))
    for index, (centre, width) in penalties.items():
        centres[index], precisions[index] = centre, width**-2
    if precisions[objective.is_norm].any():
        return FitTasks.build(sample_index, angles, None, centres, precisions)
    derivative = (angles_to_coordinates(objective, angles + 1e-6) - angles_to_coordinates(objective, angles)) / 1e-6
    inverse = np.linalg.inv(start_fit.angle_covariance_root)
    whitening = compute_whitening(inverse.mT @ inverse + np.diag(precisions * derivative**2))
    if is_quadratic:
        angles = angles + whitening @ whitening.T @ (precisions * derivative * (centres - start_fit.theta))
    return FitTasks.build(sample_index, angles, whitening, centres, precisions, is_quadratic)


def limit_scales(scales: np.ndarray, best: OptimisationResult, indices: Iterable[int]) -> np.ndarray:
    """Return `scales`, with each of `indices` at most its standard error when the others of `indices` are fixed.

    Penalties that hold several correlated parameters must be narrow on those scales.
    """
    interior = [index for index in indices if np.isfinite(best.standard_errors[index])]
    limited = scales.copy()
    precisions = np.linalg.inv(best.covariance[np.ix_(interior, interior)]).diagonal()
    limited[interior] = np.fmin(scales[interior], np.abs(precisions) ** -0.5)
    return limited
