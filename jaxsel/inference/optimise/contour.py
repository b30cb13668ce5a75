"""Joint confidence regions of two parameters.

The region spans the first parameter's profile interval at the same −2Δln L. That interval is cut into slices, and in
each the second parameter's profile gives two vertices. So every vertex lies on the contour, however narrow or curved.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxsel.inference.optimise.maximise import maximise_tasks
from jaxsel.inference.optimise.profile import TOLERANCE, Profile, build_penalised_tasks, find_interval_ends
from jaxsel.inference.optimise.tasks import FitTasks

SLICE_COUNT = 12  # on each side of the best fit
MIN_REMAINING_FRACTION = 2e-3  # of the threshold; a slice that has less left is a single vertex


class Contour(NamedTuple):
    """A polygon whose last vertex repeats the first, and whether all of it lies at the threshold."""

    vertices: Float[np.ndarray, "vertex 2"]
    is_closed: bool


def trace_contour(profiles: list[Profile], index: int, threshold: float, constraint_width: float) -> Contour:
    """Return the edge of the region where −2Δln L, maximised over the other parameters, is below `threshold`.

    Args:
        profiles: The lower and the upper profile of the first parameter.
        index: The index of the second parameter.
        threshold: −2Δln L on the contour.
        constraint_width: The width of the penalty that holds the first parameter in a slice.
    """
    problem, best, sliced_index = profiles[0].problem, profiles[0].best, profiles[0].index
    ends = find_interval_ends(profiles, [threshold] * 2)
    centres = np.unique(np.concatenate([_choose_slices(*pair) for pair in zip(profiles, ends, strict=True)]))
    constraints = [{sliced_index: (centre, constraint_width)} for centre in centres]
    known_fits = [best, *(point.fit for profile in profiles for point in profile.points)]
    nearest = np.abs(centres[:, None] - [fit.theta[sliced_index] for fit in known_fits]).argmin(axis=1)
    tasks = [
        build_penalised_tasks(problem.objective, [0], known_fits[k], constraint)
        for k, constraint in zip(nearest, constraints, strict=True)
    ]
    fits = maximise_tasks(problem.relax_tolerance(best.integration_error), FitTasks.concatenate(tasks), TOLERANCE)
    remaining = threshold - 2 * (problem.compute_log_posterior(best) - problem.compute_log_posterior(fits))

    wide = np.flatnonzero(fits.is_successful & (remaining > MIN_REMAINING_FRACTION * threshold))
    sides = [Profile(problem, fits.select(k), index, side, constraints[k]) for k in wide for side in (-1, 1)]
    side_ends = find_interval_ends(sides, remaining[wide].repeat(2).tolist())
    values = fits.theta[:, [index, index]]
    values[wide] = np.reshape([_clip_end(*pair) for pair in zip(sides, side_ends, strict=True)], (-1, 2))
    lower, upper = (np.column_stack([fits.theta[:, sliced_index], edge])[fits.is_successful] for edge in values.T)
    is_closed = np.isfinite([*ends, *side_ends]).all() and fits.is_successful.all()
    return Contour(np.vstack([lower, upper[::-1], lower[:1]]), bool(is_closed))


def _clip_end(profile: Profile, end: float) -> float:
    """Return `end`, or if it is open or was not found, the furthest value that the profile reached."""
    if np.isfinite(end):
        return end
    return profile.best.theta[profile.index] + profile.side * max((p.distance for p in profile.points), default=0.0)


def _choose_slices(profile: Profile, end: float) -> Float[np.ndarray, "slice"]:
    """Return values from the best to `end`, which are evenly spaced in angle around an elliptical region."""
    best_value = profile.best.theta[profile.index]
    distances = abs(_clip_end(profile, end) - best_value) * np.sin(np.linspace(0, np.pi / 2, SLICE_COUNT + 1))
    if not np.isfinite(end):  # an open profile's points are spaced geometrically, and so resolve the peak
        distances = np.append(distances, [point.distance for point in profile.points])
    return best_value + profile.side * distances
