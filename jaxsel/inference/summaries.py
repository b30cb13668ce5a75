"""Summary statistics of posterior draws and of batches."""

import enum
from collections.abc import Mapping, Sequence
from typing import NotRequired, TypedDict

import numpy as np

from jaxsel.inference.status import Status, is_successful

ONE_SIGMA = 0.682689  # the probability within one standard deviation of a normal distribution's mean


class Sampler(enum.IntEnum):
    """The algorithm that sampled a posterior of a batch. Result files store its value."""

    IMPORTANCE = 0
    NUTS = 1


class BatchSummary(TypedDict):
    """The summary of the fits or the posteriors of one configuration."""

    realisations: int
    status: dict[str, int]  # the number of fits with each status that occurs, by label
    samplers: NotRequired[dict[str, int]]  # the number of posteriors from each sampler
    parameters: dict[str, dict[str, float]]  # by name: truth, value, lower, upper, error and coverage


def compute_percentiles(values: np.ndarray, probability: float = ONE_SIGMA) -> np.ndarray:
    """Return the lower end of the central interval, the median and the upper end, along the first axis."""
    return np.quantile(values, [0.5 - probability / 2, 0.5, 0.5 + probability / 2], axis=0)


def summarise_values(values: np.ndarray) -> dict[str, float]:
    """Return the median and the central 68% interval, or NaN if `values` is empty."""
    lower, median, upper = compute_percentiles(values.ravel()) if values.size else np.full(3, np.nan)
    return {"value": median, "lower": lower, "upper": upper}


def summarise_fits(records: np.ndarray, names: Sequence[str], truth: Mapping[str, float]) -> BatchSummary:
    """Summarise the successful fits. A parameter on its bound has no standard error, so it never covers the truth."""
    return _summarise_intervals(records, records["value"], records["error"], names, truth)


def summarise_posteriors(records: np.ndarray, names: Sequence[str], truth: Mapping[str, float]) -> BatchSummary:
    """Summarise the medians and the 68% intervals of the converged posteriors."""
    centres = (records["lower"] + records["upper"]) / 2
    summary = _summarise_intervals(records, centres, compute_half_widths(records), names, truth)
    summary["samplers"] = {sampler.name.lower(): int(np.sum(records["sampler"] == sampler)) for sampler in Sampler}
    return summary


def compute_half_widths(records: np.ndarray) -> np.ndarray:
    """Return half the width of each posterior's 68% intervals, which stands for a standard error."""
    return (records["upper"] - records["lower"]) / 2


def _summarise_intervals(
    records: np.ndarray, centres: np.ndarray, half_widths: np.ndarray, names: Sequence[str], truth: Mapping[str, float]
) -> BatchSummary:
    success_mask, parameters = is_successful(records["status"]), {}
    for i, name in enumerate(names):
        values, errors = records["value"][:, i][success_mask], half_widths[:, i][success_mask]
        true_value = truth.get(name, np.nan)
        is_covered = np.abs(centres[:, i][success_mask] - true_value) <= errors
        coverage = is_covered.mean() if name in truth and values.size else np.nan
        error = summarise_values(errors[np.isfinite(errors)])["value"]
        parameters[name] = {"truth": true_value, **summarise_values(values), "error": error, "coverage": coverage}
    counts = {Status(index).label: int(count) for index, count in enumerate(np.bincount(records["status"])) if count}
    return {"realisations": len(records), "status": counts, "parameters": parameters}
