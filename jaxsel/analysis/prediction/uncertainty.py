"""The uncertainty of a fit or a posterior, propagated to a function of its parameters."""

import dataclasses
import math
from collections.abc import Callable, Mapping

import numpy as np
from jaxtyping import Float
from scipy.linalg import block_diag
from scipy.special import ndtri

from jaxsel.analysis.api import Analysis
from jaxsel.inference.bands import (
    Band,
    ConfidenceRegion,
    Evaluator,
    compute_linear_bands,
    compute_percentile_bands,
)
from jaxsel.inference.summaries import ONE_SIGMA
from jaxsel.parts.base import Range
from jaxsel.results import Fit, Posterior
from jaxsel.results.schema import IntervalEnds, ParameterEntry

OUTER_FRACTION = 0.95
FRACTIONS = (ONE_SIGMA, OUTER_FRACTION)


@dataclasses.dataclass(frozen=True)
class Normal:
    """An independent variable that the result has no estimate of."""

    mean: float
    width: float
    bounds: Range = (-np.inf, np.inf)


@dataclasses.dataclass(frozen=True)
class Uncertainty:
    """The distribution of θ: the parameters of `result`, and then `others`."""

    result: Fit | Posterior
    analysis: Analysis  # of `result`
    others: Mapping[str, Normal] = dataclasses.field(default_factory=dict)

    @property
    def best(self) -> dict[str, float]:
        """θ at the best fit, by name."""
        best = self.result.best
        return {name: best[name] for name in self.result.values} | {
            name: other.mean for name, other in self.others.items()
        }

    def list_unbounded(self) -> list[str]:
        """Return the parameters of a fit whose interval lacks an end, although they are not on a bound."""
        return [
            name
            for name, entry in self.result.parameters.items()
            if entry.get("error") is not None and None in (entry.get("lower", 0), entry.get("upper", 0))
        ]

    def compute_bands(
        self,
        evaluate: Evaluator,
        transform: Callable[[np.ndarray], np.ndarray],
        max_draw_count: int,
        is_linearised: bool,
    ) -> tuple[Band, Band]:
        """Return the 68% and the 95% band of `transform(evaluate(θ))`, for an increasing `transform`."""
        result = self.result
        if isinstance(result, Posterior):
            bands = compute_percentile_bands(
                transform(evaluate(self._draw(result, max_draw_count)[:, None])), FRACTIONS
            )
            return bands[ONE_SIGMA], bands[OUTER_FRACTION]
        covariance = block_diag(result.covariance, *(other.width**2 for other in self.others.values()))
        if is_linearised:
            inner, outer = compute_linear_bands(
                np.array([*self.best.values()]), covariance, evaluate, FRACTIONS
            ).values()
        else:
            inner, outer = self._compute_profile_bands(result, covariance, evaluate)
        return Band(*map(transform, inner)), Band(*map(transform, outer))

    def _draw(self, posterior: Posterior, max_count: int) -> Float[np.ndarray, "draw parameter"]:
        """Return evenly spaced draws of θ."""
        draws = np.column_stack([posterior.draws[name].ravel() for name in posterior.values])
        count = min(len(draws), max_count)
        # Shuffled quantiles have less noise than random numbers.
        generator, deviates = np.random.default_rng(0), ndtri((np.arange(count) + 0.5) / count)
        others = ((o.mean + o.width * generator.permutation(deviates)).clip(*o.bounds) for o in self.others.values())
        return np.column_stack([draws[np.linspace(0, len(draws), count, endpoint=False).astype(int)], *others])

    def _compute_profile_bands(self, fit: Fit, covariance: np.ndarray, evaluate: Evaluator) -> tuple[Band, Band]:
        """The 95% band follows the intervals at that level of `fit.levels`, or else extrapolates the 68% ones."""
        summary = fit.summary()
        region = self._build_region(fit, covariance, {**summary["parameters"], **summary.get("calibrated", {})})
        inner, outer = region.compute_bands(evaluate, FRACTIONS).values()
        for level in summary.get("levels", []):
            if level["level"] == OUTER_FRACTION:
                intervals = level["parameters"] | level.get("calibrated", {})
                region = self._build_region(fit, covariance * level["delta_deviance"], intervals)
                (band,) = region.compute_bands(evaluate, [ONE_SIGMA]).values()
                outer = Band(np.fmin(band.lower, inner.lower), inner.middle, np.fmax(band.upper, inner.upper))
        return inner, outer

    def _build_region(
        self, fit: Fit, covariance: np.ndarray, intervals: Mapping[str, ParameterEntry | IntervalEnds]
    ) -> ConfidenceRegion:
        free, others = self.analysis.samples.free_parameters, self.others.values()

        def get_interval(name: str) -> Range:
            """An open end is at the parameter's bound, and one that was not found is NaN."""
            entry, value, (low, high) = intervals[name], fit.values[name], free[name].prior_range
            open_ends = {"lower": min(low, value), "upper": max(high, value)}
            lower, upper = (
                np.nan if side in entry.get("not_found", "") else open_ends[side] if end is None else end
                for side, end in (("lower", entry.get("lower", np.nan)), ("upper", entry.get("upper", np.nan)))
            )
            return lower, upper

        size, degrees_of_freedom = self.analysis.samples.size, self.analysis.samples.size - len(fit.values)
        region = ConfidenceRegion.build(
            np.array([*self.best.values()]),
            covariance,
            np.transpose([*map(get_interval, fit.values), *[(np.nan, np.nan)] * len(others)]),
            np.transpose([*(free[name].search_range for name in fit.values), *(other.bounds for other in others)]),
            degrees_of_freedom,
        )
        if "calibrated" in fit.summary():
            return region
        # A maximum-likelihood scatter is too small by this factor, so −2Δln L = 1 under-covers.
        return dataclasses.replace(region, radius=math.sqrt(size / max(degrees_of_freedom, 1)))
