"""A Gaussian mixture fitted to the measured hosts alone. It uses NumPy, so trying a size compiles nothing."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxsel.model import Rows, get_limit_flag_name, get_lower_limit_flag_name
from jaxsel.parts.base import Range
from jaxsel.relation.measurements import get_errors

MAX_COMPONENT_COUNT = 5
MAX_POINT_COUNT = 2000  # a larger sample is represented by this many of its quantiles
MIN_OBJECTS_PER_COMPONENT = 20  # on average
MIN_MEMBER_COUNT = 4  # a lighter component only covers a few stray points
MIN_WIDTH = 0.02  # in standard deviations of the sample
MIN_WIDTH_IN_ERRORS = 0.3  # the errors hide a narrower component
PENALTY_PER_COMPONENT = 4.0  # in ln L


class Mixture(NamedTuple):
    """The components, in ascending order of their means."""

    means: Float[np.ndarray, "component"]
    widths: Float[np.ndarray, "component"]
    measured_widths: Float[np.ndarray, "component"]  # with the errors of the component's objects
    weights: Float[np.ndarray, "component"]  # they sum to 1
    log_likelihood: float


class HostSample:
    """The measured hosts, with their errors, their limits and the range that selected them."""

    def __init__(self, rows: Rows, host_range: Range | None) -> None:
        indices = np.flatnonzero((rows["weight"] > 0) & np.isfinite(rows["log_host"]))
        self.count = len(indices)
        point_count = min(self.count, MAX_POINT_COUNT)
        ranks = ((np.arange(point_count) + 0.5) * self.count / max(point_count, 1)).astype(int)
        indices = indices[np.argsort(rows["log_host"][indices], kind="stable")][ranks]
        values, errors = rows["log_host"][indices], np.mean(get_errors(rows, "log_host"), axis=0)[indices]
        self.centre, self.scale = (float(values.mean()), float(values.std()) or 1.0) if point_count else (0.0, 1.0)
        # The rest is standardised.
        self._values, self._variances = (values - self.centre) / self.scale, (errors / self.scale) ** 2
        self._range = (np.array(host_range or (-math.inf, math.inf)) - self.centre) / self.scale
        is_upper, is_lower = (
            rows.get(get_flag_name("log_host"), 0 * rows["weight"])[indices] != 0
            for get_flag_name in (get_limit_flag_name, get_lower_limit_flag_name)
        )
        self._limit_mask = is_upper | is_lower
        intervals = np.where(is_upper, -np.inf, self._values), np.where(is_lower, np.inf, self._values)
        self._limit_intervals = np.clip(intervals, *self._range)[:, self._limit_mask]

    def choose_mixture(self) -> Mixture:
        """Add components while each raises ln L by more than its penalty."""
        best = self.fit_mixture(1)
        for size in range(2, min(MAX_COMPONENT_COUNT, self.count // MIN_OBJECTS_PER_COMPONENT) + 1):
            mixture = self.fit_mixture(size)
            is_populated = mixture.weights.min() * self.count >= MIN_MEMBER_COUNT
            if not (is_populated and mixture.log_likelihood > best.log_likelihood + PENALTY_PER_COMPONENT):
                break
            best = mixture
        return best

    def fit_mixture(self, size: int) -> Mixture:
        """Return the better of the maxima from components side by side, and from concentric ones."""
        from scipy.optimize import minimize
        from scipy.special import softmax

        min_width = max(MIN_WIDTH, MIN_WIDTH_IN_ERRORS * math.sqrt(np.median(self._variances)))
        # Outside the range, one of several components could take any weight to fit a few objects at its edge.
        mean_limits = self._range.clip(-20, 20) if size > 1 else (-20, 20)
        limits = [mean_limits, (math.log(min_width), math.log(min_width + 20)), (-10, 10)]
        groups = np.array_split(self._values, size)
        starts = [([group.mean() for group in groups], [group.std() + 0.1 for group in groups])]
        if size > 1:
            starts.append(([np.median(self._values)] * size, list(np.geomspace(0.4, 2, size))))
        fits = (
            minimize(
                self._compute_cost,
                np.concatenate([means, np.log(widths), np.zeros(size)]),
                method="L-BFGS-B",
                jac=True,
                bounds=np.repeat(limits, size, axis=0),
                options={"ftol": 0.003 / self.count},
            )
            for means, widths in starts
        )
        best = min(fits, key=lambda fit: fit.fun)
        means, ln_widths, ln_weights = best.x.reshape(3, size)[:, np.argsort(best.x[:size])]
        widths = np.exp(ln_widths)
        variances = widths[:, None] ** 2 + self._variances
        shares = softmax(-0.5 * ((self._values - means[:, None]) ** 2 / variances + np.log(variances)), axis=1)
        measured_widths = np.sqrt((shares * variances).sum(1))
        means, widths, measured_widths = (
            self.centre + self.scale * means,
            self.scale * widths,
            self.scale * measured_widths,
        )
        return Mixture(means, widths, measured_widths, softmax(ln_weights), -best.fun * self.count)

    def _compute_cost(self, parameters: Float[np.ndarray, "parameter"]) -> tuple[float, Float[np.ndarray, "parameter"]]:
        """Return −ln L per object and its gradient, in the means, the ln widths and the unnormalised ln weights."""
        means, ln_widths, ln_weights = parameters.reshape(3, -1, 1)
        deviations = np.sqrt(np.exp(2 * ln_widths) + self._variances)
        u = (self._values - means) / deviations
        terms = np.stack([-0.5 * u**2 - np.log(deviations), u, u**2 - 1])
        if (mask := self._limit_mask).any():
            terms[:, :, mask] = _integrate_normal(*((self._limit_intervals[:, None] - means) / deviations[:, mask]))
        acceptance = np.zeros_like(terms)
        if np.isfinite(self._range).any():
            acceptance = _integrate_normal(*((self._range[:, None, None] - means) / deviations))

        def sum_components(terms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            log_terms = terms[0] + ln_weights
            shares = np.exp(log_terms - (largest := log_terms.max(0)))
            total = shares.sum(0)
            shares /= total
            width_terms = shares * terms[2] * np.exp(2 * ln_widths) / deviations**2
            return (largest + np.log(total)).mean(), np.stack(
                [shares * terms[1] / deviations, width_terms, shares]
            ).mean(-1)

        (numerator, numerator_gradient), (denominator, denominator_gradient) = map(sum_components, (terms, acceptance))
        return float(denominator - numerator), (denominator_gradient - numerator_gradient).ravel()


def _integrate_normal(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return ln P(low < u < high) for a standard normal u, stacked with the means of u and u² − 1 in that interval."""
    from scipy.special import log_ndtr

    low, high = np.clip(low, -1e4, 1e4 - 1), np.clip(high, 1 - 1e4, 1e4)
    # Mirrored into the lower tail, where the distribution function keeps its precision.
    near, far = (log_ndtr(np.where(low + high > 0, -end, other)) for end, other in ((low, high), (high, low)))
    log_probability = near + np.log(-np.expm1(far - near))
    at_low, at_high = (np.exp(-0.5 * end**2 - log_probability) / math.sqrt(2 * math.pi) for end in (low, high))
    return np.stack([log_probability, at_low - at_high, low * at_low - high * at_high])
