"""The scales of a sample's axes, and the default bounds that follow from them."""

import math
from collections.abc import Container, Iterable, Mapping

import numpy as np

from jaxsel.errors import InputError
from jaxsel.model import Rows
from jaxsel.parts import limits
from jaxsel.parts.base import Range
from jaxsel.parts.free import DataRange
from jaxsel.parts.limits import Constraint
from jaxsel.parts.tree import assign_starts, assign_values, check_unit_limits, get_free_parameters
from jaxsel.relation.defaults.moments import Moments, compute_residuals
from jaxsel.relation.measurements import get_errors
from jaxsel.relation.parts import RelationParts

MIN_SPREAD = 0.01  # dex
ROUNDING_ERROR = 1e-13  # relative; smaller residuals are those of exact points on a line
EXACT_LINE_SCATTER = 1e-3  # in spreads; it stands in for the scatter of such points, to keep sigma's bounds positive
MAX_SLOPE = 15.0  # in ratios of the two axes' spreads
MAX_OFFSET = 20.0  # in spreads
MIN_WIDTH, MAX_WIDTH = 0.02, 20.0  # in spreads
MAX_PIVOT_DISTANCE = 1e7  # in spreads; beyond it, float64 cannot hold the covariance of the zero-point and the slope
MAX_SCATTER_PIVOT_DISTANCE = 3.0  # in spreads; the scatter levels off far from the pivot
BREAK_QUANTILES = (0.02, 0.98)
MIN_OUTLIER_CONTRAST = 2.0  # with less, the two normals would only share out the scatter of a sample without outliers
MAX_OUTLIER_FRACTION = 0.5  # above it, the outliers and the other objects would exchange their roles


def check_logarithmic_limits(model: RelationParts) -> None:
    """Raise InputError if a number is too large for a logarithm, unless the model is a plain regression."""
    if model.is_scale_free:
        return
    for key in ("relation", "hosts", "active_fraction", "mass_error"):
        check_unit_limits(getattr(model, key), key)
    for key in ("log_host_range", "log_mbh_range"):
        Constraint(allow_infinite=True, **limits.POSITION).check_field(getattr(model.survey, key), f"survey.{key}")


class SampleScales:
    """The typical sizes of one sample's axes. Each is positive, even for a few equal values.

    Attributes:
        host_mean: The mean of the hosts.
        host_spread: Their standard deviation.
        mass_spread: That of the masses.
        covariate_spreads: That of each covariate about its line in the host, by name.
        residuals: The masses less their least-squares fit in the host and the covariates.
        scatter: The standard deviation of `residuals`, or the typical error in mass if that is larger.
        mass_error: The median error in mass.
    """

    @np.errstate(all="ignore")
    def __init__(self, model: RelationParts, rows: Rows) -> None:
        self.model, self.rows, self.moments = model, rows, Moments(rows)
        moments, host, mass = self.moments, rows["log_host"], rows["log_mbh"]
        covariates = {name: rows[name] for name in model.covariates}
        common_error = float(assign_starts(model.mass_error).scatter)
        self.host_mean = float(np.nan_to_num(moments.compute_mean(host)))
        self.host_spread = self.compute_spread(host)
        self.mass_spread = self.compute_spread(mass, common_error)
        self.covariate_spreads = {
            name: float(np.nan_to_num(moments.compute_deviation(moments.fit_slopes(values, [host])[1]))) or 1.0
            for name, values in covariates.items()
        }
        self._slopes, self.residuals = moments.fit_slopes(mass, [host, *covariates.values()])
        self.mass_error = math.hypot(self._compute_median_error("log_mbh"), common_error)
        deviation = moments.compute_deviation(self.residuals)
        scatter = float(np.fmax(deviation, self.mass_error))
        is_resolved = scatter > ROUNDING_ERROR * moments.compute_mean(np.abs(mass))
        self.scatter = scatter if is_resolved else EXACT_LINE_SCATTER * self.mass_spread

    def compute_spread(self, values: np.ndarray, error: float = 0.0) -> float:
        """Return the standard deviation of `values`, with a floor for a few nearly equal ones."""
        floor = math.hypot(error, 0.0 if self.model.is_scale_free else MIN_SPREAD)
        return float(np.fmax(self.moments.compute_deviation(values), floor)) or 1.0

    def estimate_central_scatter(self) -> float:
        """Return the intrinsic scatter of the central objects, or a fraction of their errors if those hide it."""
        columns = zip(self._slopes, ("log_host", *self.model.covariates), strict=True)
        error = math.hypot(self.mass_error, *(slope * self._compute_median_error(name) for slope, name in columns))
        variance = self.moments.compute_robust_deviation(self.residuals) ** 2 - error**2
        return math.sqrt(max(variance, (0.3 * error) ** 2, (1e-3 * self.scatter) ** 2))

    def list_slope_scales(self) -> dict[str, float]:
        """Return the typical size of each slope of the mass, by parameter name."""
        scales = dict.fromkeys(("relation.beta", "relation.beta_high"), self.mass_spread / self.host_spread)
        return scales | {
            f"covariates.{name}.coefficient": self.mass_spread / spread
            for name, spread in self.covariate_spreads.items()
        }

    @np.errstate(all="ignore")
    def locate_zero_point(self, slope_ranges: Mapping[str, Range]) -> tuple[float, float]:
        """Return the `alpha` that passes through the centroid, with each free slope in the middle of its range.

        The second value is how far the ends of those ranges move it, added in quadrature.
        """
        free_names = get_free_parameters(self.model).keys()
        middles = {name: sum(ends) / 2 for name, ends in slope_ranges.items() if name in free_names}

        def compute_alpha(slopes: Mapping[str, float]) -> float:
            model = assign_values(assign_starts(self.model), {"relation.alpha": 0.0, **middles, **slopes})
            return float(np.nan_to_num(self.moments.compute_mean(compute_residuals(model, self.rows))))

        centre = compute_alpha({})
        return centre, math.hypot(*(compute_alpha({name: slope_ranges[name][1]}) - centre for name in middles))

    def _compute_median_error(self, column: str) -> float:
        return float(self.moments.compute_quantile(np.mean(get_errors(self.rows, column), axis=0), 0.5))


@np.errstate(all="ignore")
def estimate_ranges(scales: SampleScales) -> dict[str, DataRange]:
    """Return the default bounds that depend on the sample, by parameter name.

    A plain regression has them for every parameter with a unit. Other models have them for the relation's options.
    """
    model, moments, host = scales.model, scales.moments, scales.rows["log_host"]
    free, is_plain = get_free_parameters(model), model.is_scale_free
    slopes = {name: _centre_range(0.0, MAX_SLOPE * scale) for name, scale in scales.list_slope_scales().items()}
    bounds = {name: ends for name, ends in slopes.items() if is_plain or name.startswith("covariates.")}
    if bounds:
        # With these bounds the ridge of alpha against a slope is straight in the angles too, however far the pivot is.
        given = {name: free[name].bounds or slopes[name] for name in slopes if name in free}
        centre, half_width = scales.locate_zero_point(given)
        bounds["relation.alpha"] = _centre_range(centre, math.hypot(MAX_OFFSET * scales.mass_spread, half_width))
    if is_plain:
        _check_pivots(scales, free)
        bounds |= _estimate_plain_bounds(scales, free)
    pivot_distance = assign_starts(model.relation).pivot - scales.host_mean
    for name, spread in scales.covariate_spreads.items():
        total_spread = scales.compute_spread(scales.rows[name])
        max_slope, mean = MAX_SLOPE * total_spread / scales.host_spread, moments.compute_mean(scales.rows[name])
        half_width = math.hypot(MAX_OFFSET * total_spread, max_slope * pivot_distance)
        bounds[f"covariates.{name}.mean"] = _centre_range(float(mean), half_width)
        bounds[f"covariates.{name}.slope"] = _centre_range(0.0, max_slope)
        bounds[f"covariates.{name}.width"] = MIN_WIDTH * spread, MAX_WIDTH * spread
    ranges = {name: DataRange(float(low), float(high)) for name, (low, high) in bounds.items()}

    # Beyond these bounds a parameter has no effect, or exchanges its role with another.
    search_ranges = {
        "relation.log_break": [float(moments.compute_quantile(host, level)) for level in BREAK_QUANTILES],
        "relation.outlier_fraction": [1e-4, MAX_OUTLIER_FRACTION],
        "relation.outlier_sigma": [
            (MIN_OUTLIER_CONTRAST if is_plain else 1) * scales.estimate_central_scatter(),
            100 * scales.scatter,
        ],
    }
    ranges |= {
        name: DataRange(float(low), float(high), is_search_range=True) for name, (low, high) in search_ranges.items()
    }
    return {
        name: data_range for name, data_range in ranges.items() if name in free and data_range.low < data_range.high
    }


def _check_pivots(scales: SampleScales, free_names: Container[str]) -> None:
    """Raise InputError if a pivot is too far from its predictor for a parameter that is defined there."""
    model, moments = assign_starts(scales.model), scales.moments
    pivots = [("relation", "log_host", model.relation.pivot, "beta")]
    pivots += [(f"covariates.{name}", name, part.pivot, "coefficient") for name, part in model.covariates.items()]
    for key, column, pivot, slope_key in pivots:
        mean, spread = moments.compute_mean(scales.rows[column]), moments.compute_deviation(scales.rows[column])
        if key == "relation" and "relation.sigma_host" in free_names:
            max_distance, subject = MAX_SCATTER_PIVOT_DISTANCE, "relation.sigma from relation.sigma_host"
        elif "relation.alpha" in free_names and f"{key}.{slope_key}" in free_names:
            max_distance, subject = MAX_PIVOT_DISTANCE, f"relation.alpha from {key}.{slope_key}"
        else:
            continue
        if spread > 0 and (distance := abs(mean - pivot) / spread) > max_distance:
            raise InputError(
                f"is {distance:.2g} standard deviations from the data, which is too far to separate {subject}. "
                f"Set it near their mean, {mean:.12g}.",
                f"{key}.pivot",
            )


def _estimate_plain_bounds(scales: SampleScales, free_names: Iterable[str]) -> dict[str, Range]:
    """Return the bounds of the parameters that a plain regression scales, apart from `alpha` and the slopes."""
    host_range = _centre_range(scales.host_mean, MAX_OFFSET * scales.host_spread)
    scatter_range = 0.01 * scales.scatter, 10 * min(scales.mass_spread, 10 * scales.scatter) + 10 * scales.mass_error
    bounds = {
        "relation.sigma": scatter_range,
        "relation.pivot": host_range,
        "relation.gamma": _centre_range(0.0, MAX_OFFSET * scales.mass_spread),
        "relation.beta_z": _centre_range(0.0, MAX_SLOPE * scales.mass_spread / scales.host_spread),
        "relation.sigma_host": _centre_range(0.0, 1 / scales.host_spread),
        "mass_error.scatter": scatter_range,
        "mass_error.bias": _centre_range(0.0, 4 * scales.mass_spread),
        "hosts.shift": _centre_range(0.0, 4 * scales.host_spread),
    }
    by_key = {"mean": host_range, "width": (MIN_WIDTH * scales.host_spread, MAX_WIDTH * scales.host_spread)}
    host_keys = {name: name.rpartition(".")[2] for name in free_names if name.startswith("hosts.")}
    return bounds | {name: by_key[key] for name, key in host_keys.items() if key in by_key}


def _centre_range(centre: float, half_width: float) -> Range:
    return centre - half_width, centre + half_width
