"""Profile-likelihood intervals at any level, and their calibration on replicas of the sample."""

import math
import statistics
from collections.abc import Sequence

import numpy as np

from jaxsel.analysis.replica_fits import ReplicaFits
from jaxsel.inference.devices import map_in_threads
from jaxsel.inference.optimise.profile import Profile, find_interval_ends
from jaxsel.inference.summaries import ONE_SIGMA
from jaxsel.results.schema import IntervalEnds, LevelEntry

MIN_RATIO_COUNT = 10


def summarise_interval(lower: float, upper: float) -> IntervalEnds:
    """Return the summary of an interval. An end is infinite if it is open, and NaN if it was not found."""
    ends = IntervalEnds(lower=lower, upper=upper)
    if not_found := " ".join(side for side, end in (("lower", lower), ("upper", upper)) if math.isnan(end)):
        ends["not_found"] = not_found
    return ends


def find_intervals(profiles: list[Profile], thresholds: Sequence[float]) -> dict[str, IntervalEnds]:
    """Return the intervals, given each parameter's lower and upper profile in turn, and the −2Δln L that ends each."""
    ends = find_interval_ends(profiles, thresholds)
    return {
        profile.problem.objective.names[profile.index]: summarise_interval(lower, upper)
        for profile, lower, upper in zip(profiles[::2], ends[::2], ends[1::2], strict=True)
    }


def compute_threshold(level: float) -> float:
    """Return the −2Δln L that ends an interval of probability `level`: that quantile of χ² with 1 degree of freedom."""
    return statistics.NormalDist().inv_cdf((1 - level) / 2) ** 2


def summarise_level(profiles: list[Profile], level: float, calibration: Sequence[float]) -> LevelEntry:
    """Return the intervals of probability `level`. `calibration` is the result of `calibrate_thresholds`, or empty."""
    threshold = compute_threshold(level)
    entry = LevelEntry(
        level=level, delta_deviance=threshold, parameters=find_intervals(profiles, [threshold] * len(profiles))
    )
    if calibration:
        # A small sample's −2Δln L is close to a multiple of χ² (Bartlett), so one factor calibrates every level.
        entry["calibrated"] = find_intervals(profiles, [factor * threshold for factor in calibration])
    return entry


def calibrate_thresholds(replicas: ReplicaFits) -> list[float]:
    """Return for each profile the 68th percentile of −2Δln L among replicas that are drawn near its end."""
    return map_in_threads(lambda profile: _calibrate_level(replicas, profile), replicas.profiles)


def _calibrate_level(replicas: ReplicaFits, profile: Profile) -> float:
    """Return the −2Δln L that ends `profile`, from as many replicas as it takes to know that well enough."""
    if not profile.points or math.isinf(profile.find_interval_end()):  # an open end stays open at a higher level
        return 1.0
    nearest = min(profile.points, key=lambda point: abs(point.delta_deviance - 1)).fit
    # N objects give an interval's width only to 1 / √(2N). With the default of 400 replicas, this is half of that.
    tolerance = 200 / replicas.replica_count / math.sqrt(2 * replicas.samples.size)
    ratios, level = np.empty(0), 1.0
    for group in replicas.simulate_likelihood_ratios(nearest, [profile.index]):
        if len(ratios := np.concatenate([ratios, group])) < MIN_RATIO_COUNT:
            continue
        error = math.sqrt(ONE_SIGMA * (1 - ONE_SIGMA) / len(ratios))
        # Calibration only widens: the replicas take the priors and the other values as true, and understate −2Δln L.
        low, level, high = np.quantile(ratios, ONE_SIGMA + error * np.array([-1, 0, 1])).clip(1)
        if 0.5 * (math.sqrt(high) - math.sqrt(low)) < tolerance * math.sqrt(level):  # the width scales as √level
            break
    return level
