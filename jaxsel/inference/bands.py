"""Pointwise confidence bands of a function of the parameters, from a fit's covariance and intervals.

The band's end at each point is the function's value at the parameters that extremise its linear approximation over
the confidence ellipsoid. Each parameter's axis is first stretched so that the ellipsoid reaches the ends of its
interval. So a function of one parameter reproduces that interval, and a well-measured combination of degenerate
parameters stays near the maximum, where the covariance holds. Random draws would leave a curved degeneracy.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float
from scipy.special import ndtri, stdtrit

from jaxsel.inference.summaries import ONE_SIGMA, compute_percentiles

type Curve = Float[np.ndarray, "point"]
# The axis "point" of θ has length 1 if all points have the same θ.
type Evaluator = Callable[[Float[np.ndarray, "set #point parameter"]], Float[np.ndarray, "set point"]]

BAND_FRACTIONS = (0.954, 0.683)
DERIVATIVE_STEP = 1e-3  # in standard errors
MAX_WIDENING = 1.5  # of a standard error; any more comes from a flat profile, which is not a normal's
RAY_FRACTIONS = (0.35, 0.7, 1.0)
MIN_DEGREES_OF_FREEDOM = 4  # so few objects can be fitted only if their scatter is known


class Band(NamedTuple):
    """A curve and its pointwise central interval."""

    lower: Curve
    middle: Curve  # the best fit, or the median over draws
    upper: Curve


type Bands = dict[float, Band]  # by enclosed fraction


def compute_percentile_bands(
    curves: Float[np.ndarray, "draw point"], fractions: Sequence[float] = BAND_FRACTIONS
) -> Bands:
    return {fraction: Band(*compute_percentiles(curves, fraction)) for fraction in fractions}


def compute_linear_bands(
    best: Float[np.ndarray, "parameter"],
    covariance: Float[np.ndarray, "parameter parameter"],
    evaluate: Evaluator,
    fractions: Sequence[float],
) -> Bands:
    """Return the bands of the delta method, in which a parameter on its bound is fixed.

    They do not depend on the parametrisation, so they hold for a well-measured function of parameters that have a
    curved degeneracy. The ends of a `ConfidenceRegion` would lie far from that curve.
    """
    variances, directions = np.linalg.eigh(np.nan_to_num(covariance))
    steps = DERIVATIVE_STEP * (directions * np.sqrt(variances.clip(0))).T
    middle, *probes = evaluate(np.vstack([best, best - steps, best + steps])[:, None])
    down, up = np.split(np.array(probes), 2)
    error = np.linalg.norm(up - down, axis=0) / (2 * DERIVATIVE_STEP)
    half_widths = {fraction: ndtri(0.5 + fraction / 2) * error for fraction in fractions}
    return {fraction: Band(middle - width, middle, middle + width) for fraction, width in half_widths.items()}


@dataclasses.dataclass(frozen=True)
class ConfidenceRegion:
    """An approximation of a fit's likelihood, in which θ is a function of correlated standard normal deviates.

    Attributes:
        best: The best-fitting θ.
        scale: dθ / d(deviate) at `best`, or NaN for a parameter on its bound.
        correlation: The correlation matrix of the deviates.
        distances: From `best` to the lower and the upper end of each 68% interval.
        bounds: The lowest and highest θ.
        degrees_of_freedom: The number of objects less that of parameters, which sets the weight of the tails.
        radius: The deviate at which the 68% band ends.
    """

    best: Float[np.ndarray, "parameter"]
    scale: Float[np.ndarray, "parameter"]
    correlation: Float[np.ndarray, "parameter parameter"]
    distances: Float[np.ndarray, "2 parameter"]
    bounds: Float[np.ndarray, "2 parameter"]
    degrees_of_freedom: int
    radius: float = 1.0

    @classmethod
    def build(
        cls,
        best: Float[np.ndarray, "parameter"],
        covariance: Float[np.ndarray, "parameter parameter"],
        intervals: Float[np.ndarray, "2 parameter"],
        bounds: Float[np.ndarray, "2 parameter"],
        degrees_of_freedom: int,
    ) -> Self:
        """Return the region of a fit. An unknown end of `intervals` is NaN, and is put at one standard error."""
        errors = np.sqrt(np.where(covariance.diagonal() > 0, covariance.diagonal(), np.nan))
        distances = np.abs(intervals - best)
        # A calibration widens an interval on both sides. A parameter with no interval gets the least such widening.
        widenings = (np.sqrt(distances.prod(0)) / errors).clip(1, MAX_WIDENING)
        scale = errors * np.nan_to_num(widenings, nan=np.nan_to_num(np.fmin.reduce(widenings), nan=1.0))
        correlation = np.nan_to_num(covariance / np.outer(errors, errors))
        np.fill_diagonal(correlation, 1)
        distances = np.nan_to_num(np.where(np.isnan(distances), scale, distances))
        return cls(best, scale, correlation, distances, bounds, max(degrees_of_freedom, MIN_DEGREES_OF_FREEDOM))

    def convert_to_parameters(self, deviates: Float[np.ndarray, "*batch parameter"]) -> np.ndarray:
        """Return θ. It has the slope `scale` at a deviate of 0, and reaches the ends of the intervals at ±1."""
        size, distance = np.abs(deviates), np.where(deviates < 0, *self.distances)
        ratio = np.where(np.isnan(self.scale), 1.0, distance / self.scale).clip(1e-9, 1e9)
        # Both forms increase for ever, and follow a log-normal's long and short side to within 2% out to 2σ.
        stretch = np.where(ratio > 1, ratio ** (size - 1), 1 / (ratio + (1 - ratio).clip(0) * size))
        return (self.best + deviates * distance * stretch).clip(*self.bounds)

    def compute_bands(self, evaluate: Evaluator, fractions: Sequence[float]) -> Bands:
        """Return the bands of the function that `evaluate` computes, which is called twice."""
        count, on_bound = len(self.best), np.isnan(self.scale)
        # On a bound the derivative may vanish, as it does in a scatter, so a secant over the interval replaces it.
        steps = np.where(on_bound, 1.0, DERIVATIVE_STEP)
        probes = np.vstack([np.zeros(count), -np.diag(steps), np.diag(steps)])
        values = evaluate(self.convert_to_parameters(probes)[:, None])
        with np.errstate(invalid="ignore"):  # the logarithm of a density of zero has no derivative
            changes = np.nan_to_num((values[1:] - values[0]).T, posinf=0, neginf=0)
        down, up = np.split(changes / np.tile(steps, 2), 2, axis=1)

        directions = []
        for side in (-1, 1):
            one_sided = np.where(side * up > side * down, (side * up).clip(0), -(side * down).clip(0))
            gradient = np.where(on_bound, one_sided, side * (up - down) / 2)
            direction = gradient @ self.correlation
            norm = np.sqrt((direction * gradient).sum(1, keepdims=True).clip(0))
            directions.append(np.divide(direction, norm, out=np.zeros_like(direction), where=norm > 0).clip(-1, 1))

        # The function may have an extremum between the best fit and the ellipsoid, so it is sampled along each ray.
        radii = np.outer([*map(self._compute_radius, fractions)], RAY_FRACTIONS)
        deviates = radii.reshape(-1, 1, 1, 1) * np.array(directions)
        samples = evaluate(self.convert_to_parameters(np.concatenate(deviates))).reshape(radii.size, 2, -1)
        bands = {}
        for fraction, radius in zip(fractions, radii[:, -1], strict=True):
            inside = np.vstack([values[:1], *samples[radii.ravel() <= radius]])
            bands[fraction] = Band(np.fmin.reduce(inside), values[0], np.fmax.reduce(inside))
        return bands

    def _compute_radius(self, fraction: float) -> float:
        """Return the deviate that encloses `fraction`. Student's t gives its ratio to that of the 68% band."""
        quantile, reference = stdtrit(self.degrees_of_freedom, 0.5 + np.array([fraction, ONE_SIGMA]) / 2)
        return float(self.radius * quantile / reference)
