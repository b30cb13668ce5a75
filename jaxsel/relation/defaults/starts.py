"""Start values for a fit of the relation, estimated from the sample."""

from collections.abc import Collection

import numpy as np

from jaxsel.model import Rows, StartValues
from jaxsel.parts.eddington import LOG_EDDINGTON, GaussianEddington
from jaxsel.parts.free import DataRange
from jaxsel.parts.host_mixture import GaussianMixtureHosts
from jaxsel.parts.hosts import GaussianHosts
from jaxsel.parts.tree import assign_starts, assign_values, get_free_parameters
from jaxsel.relation.defaults.moments import Moments, compute_log10_1pz, compute_residuals
from jaxsel.relation.defaults.scales import SampleScales, estimate_ranges
from jaxsel.relation.parts import RelationParts

BREAK_START_QUANTILES = (0.1, 0.3, 0.5, 0.7, 0.9)
MAX_START_RESIDUAL = 10.0  # in units of the scatter; a start whose line is further from the objects is replaced


@np.errstate(all="ignore")
def estimate_starts(model: RelationParts, rows: Rows, free_names: Collection[str]) -> list[StartValues]:
    """Return lines through the centroid. ln L can have a maximum for each sign of beta, and for several breaks."""
    moments, host, mass = Moments(rows), rows["log_host"], rows["log_mbh"]
    slope = moments.compute_deviation(mass) / moments.compute_deviation(host)
    common, lines = _estimate_distributions(model, rows, moments), list[StartValues]()
    if model.covariates:
        lines.append(_fit_line(model, rows, moments))
    for sign in (1, -1) if "relation.beta" in free_names else (1,):
        coefficients = {name: 0 * slope for name in free_names if name.endswith(".coefficient")}
        lines.append(coefficients | dict.fromkeys(("relation.beta", "relation.beta_high"), sign * slope))
    if "relation.log_break" in free_names:
        breaks = (moments.compute_quantile(host, level) for level in BREAK_START_QUANTILES)
        lines += [_fit_line(model, rows, moments, log_break) for log_break in breaks]
    return [_complete_start(model, rows, moments, common | line, free_names) for line in lines]


@np.errstate(all="ignore")
def estimate_data_ranges(model: RelationParts, rows: Rows) -> dict[str, DataRange]:
    """Return the default bounds that depend on the sample, each with a start at the scale of the data.

    The configured starts stay if they are inside the bounds and their line passes near the sample.
    """
    scales, free = SampleScales(model, rows), get_free_parameters(model)
    if not (ranges := estimate_ranges(scales)):
        return {}
    moments, start_model = scales.moments, assign_starts(model)
    estimates = _estimate_distributions(start_model, rows, moments) | _fit_line(start_model, rows, moments)
    estimates = _complete_start(start_model, rows, moments, estimates, free)
    estimated_starts = {
        name: float(np.clip(np.nan_to_num(estimates.get(name, np.nan), nan=(low + high) / 2), low, high))
        for name, (low, high, *_) in ranges.items()
    }
    starts = estimated_starts | {
        name: free[name].start
        for name, (low, high, *_) in ranges.items()
        if free[name].bounds or free[name].normal or low <= free[name].start <= high
    }
    start_model = assign_values(start_model, starts)
    residual = np.sqrt(moments.compute_mean(compute_residuals(start_model, rows) ** 2))
    if residual > MAX_START_RESIDUAL * max(scales.scatter, start_model.relation.sigma):
        line_names = (name for name in estimates if name in ranges and not name.startswith("hosts."))
        starts |= {name: estimated_starts[name] for name in line_names}
    return {name: data_range._replace(start=starts[name]) for name, data_range in ranges.items()}


def _estimate_distributions(model: RelationParts, rows: Rows, moments: Moments) -> StartValues:
    """Return the starts of the distributions of the hosts, the covariates and the Eddington ratios."""
    host, start = rows["log_host"], dict[str, np.ndarray]()
    if isinstance(model.hosts, GaussianHosts):
        start |= {"hosts.mean": moments.compute_mean(host), "hosts.width": moments.compute_deviation(host)}
    components = model.hosts.components if isinstance(model.hosts, GaussianMixtureHosts) else ()
    # The components keep the order of their configured means.
    for rank, index in enumerate(np.argsort([float(component.mean) for component in components], kind="stable")):
        start[f"hosts.components.{index}.mean"] = moments.compute_quantile(host, (rank + 0.5) / len(components))
        start[f"hosts.components.{index}.width"] = moments.compute_deviation(host) / np.sqrt(len(components))
    if isinstance(model.eddington, GaussianEddington) and "log_lbol" in rows:
        log_edd = rows["log_lbol"] - LOG_EDDINGTON - rows["log_mbh"]
        start["eddington.mean"] = moments.compute_mean(log_edd)
        start["eddington.width"] = 0.7 * moments.compute_deviation(log_edd)
    for name in model.covariates:
        (slope,), residuals = moments.fit_slopes(rows[name], [host])
        mean = moments.compute_mean(rows[name]) + slope * (model.relation.pivot - moments.compute_mean(host))
        values = {"mean": mean, "slope": slope, "width": moments.compute_deviation(residuals)}
        start |= {f"covariates.{name}.{key}": value for key, value in values.items()}
    return start


def _fit_line(model: RelationParts, rows: Rows, moments: Moments, log_break: np.ndarray | None = None) -> StartValues:
    """Return the least-squares slopes of the mass, which change at `log_break` if that is given."""
    host = rows["log_host"]
    predictors = {f"covariates.{name}.coefficient": rows[name] for name in model.covariates}
    if log_break is None:
        predictors["relation.beta"] = host
    else:
        predictors["relation.beta"] = np.minimum(host, log_break[..., None])
        predictors["relation.beta_high"] = np.maximum(host, log_break[..., None])
    start = dict(zip(predictors, moments.fit_slopes(rows["log_mbh"], list(predictors.values()))[0], strict=True))
    return start | (
        {"relation.beta_high": start["relation.beta"]} if log_break is None else {"relation.log_break": log_break}
    )


def _complete_start(
    model: RelationParts, rows: Rows, moments: Moments, start: StartValues, free_names: Collection[str]
) -> StartValues:
    """Return the free parameters of `start`, with the zero-point and the scatters that suit its slopes."""
    start = {name: value for name, value in start.items() if name in free_names}
    residuals = compute_residuals(assign_values(model, {name: value[..., None] for name, value in start.items()}), rows)
    offset, deviation = moments.compute_mean(residuals), moments.compute_deviation(residuals)
    if "relation.alpha" in free_names:
        start["relation.alpha"] = float(model.relation.alpha) + offset
    else:
        start["relation.gamma"] = float(model.relation.gamma) + offset / moments.compute_mean(compute_log10_1pz(rows))
    start["relation.sigma"] = (
        0.7 * deviation if model.is_scale_free else 0.5 * moments.compute_deviation(rows["log_mbh"])
    )
    if model.relation.outlier_sigma is not None:
        start["relation.sigma"] = 0.7 * moments.compute_robust_deviation(residuals)
        start |= {"relation.outlier_sigma": 3 * deviation, "relation.outlier_fraction": np.full_like(deviation, 0.1)}
    return {name: value for name, value in start.items() if name in free_names}
