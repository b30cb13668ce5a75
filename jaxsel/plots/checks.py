"""The figure that compares a fit or posterior with its replicas."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxsel.analysis.prediction import (
    ObjectValues,
    RelationPrediction,
    ResultPrediction,
    compute_percentile_bands,
)
from jaxsel.model import is_any_limit
from jaxsel.parts.published import RELATIONS
from jaxsel.plots import canvas, primitives
from jaxsel.plots.canvas import BLUE, DELTA_DEVIANCE_LABEL
from jaxsel.plots.options import RelationStyle
from jaxsel.results import Fit

MAX_TAIL_LENGTH = 3.0  # beyond the quartiles, in interquartile ranges; the end bins count what lies further out
TEST_TITLES = {"goodness_of_fit": "Goodness of fit", "no_evolution": "No evolution"}
TEST_TITLES |= {f"against.{name}": source.citation for name, source in RELATIONS.items()}
TEST_TITLES |= {f"against.{name}.mean": f"{source.citation}, mean" for name, source in RELATIONS.items()}


class Comparison(NamedTuple):
    """One quantity in a sample and in each of its replicas."""

    sample: str
    label: str
    observed: ObjectValues  # with each limit replaced by a draw from the fit
    replicated: list[ObjectValues]
    detected: ObjectValues | None = None  # the part of `observed` that was measured, if there are limits


def plot_checks(prediction: ResultPrediction, style: RelationStyle | None) -> Figure:
    """Draw each sample against its replicas, and then the tests of `jaxsel check`, if they were run."""
    result = prediction.result
    tests = result.summary().get("tests", {}) if isinstance(result, Fit) else {}
    null_statistics = result.arrays.get("tests", {}) if isinstance(result, Fit) else {}
    comparisons = [item for sample in prediction.rows for item in _build_comparisons(prediction, sample, style)]
    figure, panels = canvas.create_panels(max(1, len(tests) + len(comparisons)), (2.7, 2.4), 3)
    for axes, comparison in zip(panels, comparisons, strict=False):
        _draw_comparison(axes, comparison)
        shown_count = len(prediction.get_replicated_rows(comparison.sample)["row"])
        row_count = len(prediction.rows[comparison.sample]["row"])
        subset = f"{shown_count:,} of {row_count:,} objects" if shown_count < row_count else ""
        canvas.set_title(axes, comparison.sample, subset)
    for axes, (name, test) in zip(panels[len(comparisons) :], tests.items(), strict=False):
        axes.hist(null_statistics[name], 25, color=BLUE, alpha=0.4, histtype="stepfilled")
        axes.axvline(test["statistic"], color="black", label="The data's statistic")
        is_misfit = name.endswith("goodness_of_fit")
        axes.set(xlabel="Misfit" if is_misfit else f"Likelihood ratio, {DELTA_DEVIANCE_LABEL}", ylabel="Mocks")
        title = TEST_TITLES.get(name, name.removeprefix("samples.").removesuffix(".goodness_of_fit"))
        canvas.set_title(axes, title, f"p = {test['p_value']:.2g}")
    canvas.add_legend(figure)
    return figure


def _build_comparisons(prediction: ResultPrediction, sample: str, style: RelationStyle | None) -> Iterator[Comparison]:
    if isinstance(prediction, RelationPrediction) and style:
        yield from _build_relation_comparisons(prediction, sample, style)
        return
    rows, replicas = prediction.get_replicated_rows(sample), prediction.replicas[sample]
    for name in prediction.list_observables(sample):
        yield Comparison(sample, _get_label(name, {}), rows[name], [replica[name] for replica in replicas])


def _build_relation_comparisons(
    prediction: RelationPrediction, sample: str, style: RelationStyle
) -> Iterator[Comparison]:
    rows, imputed = prediction.get_replicated_rows(sample), prediction.impute_limits(sample)
    replicas, reference = prediction.replicas[sample], prediction.build_reference(sample)

    def compute_offsets(rows: dict[str, np.ndarray]) -> ObjectValues:
        offsets = prediction.build_offsets(sample, reference, rows)
        return offsets.y.values[offsets.detection_mask]  # a column that the method is conditional on keeps its limits

    if len(observed := compute_offsets(imputed)):
        label = "Residual" if style.is_plain_regression else "Offset from the fit at $z$ = 0 [dex]"
        detected = compute_offsets(rows)
        replicated = [compute_offsets(replica) for replica in replicas]
        yield Comparison(sample, label, observed, replicated, detected if len(detected) < len(observed) else None)
    for name in prediction.list_observables(sample):
        label, limit_mask = (
            _get_label(name, {"log_host": style.x_label, "log_mbh": style.y_label}),
            is_any_limit(rows, name),
        )
        replicated = [replica[name] for replica in replicas]
        yield Comparison(
            sample, label, imputed[name], replicated, rows[name][~limit_mask] if limit_mask.any() else None
        )


def _get_label(column: str, labels: Mapping[str, str]) -> str:
    return labels.get(column) or canvas.AXIS_LABELS.get(column) or canvas.escape_text(column)


def _draw_comparison(axes: Axes, comparison: Comparison) -> None:
    ranges = [np.quantile(values, [0.002, 0.998]) for values in comparison.replicated if len(values)]
    edges = _choose_bin_edges(comparison.observed, *np.median(ranges, axis=0))

    def count_values(values: ObjectValues) -> np.ndarray:
        return np.histogram(values.clip(edges[0], edges[-1]), edges)[0]

    counts = np.array([count_values(values) for values in comparison.replicated])
    for fraction, band in compute_percentile_bands(counts).items():
        label, opacity = f"{fraction:.0%} of mocks", primitives.BAND_OPACITY[fraction]
        axes.stairs(band.upper, edges, baseline=band.lower, fill=True, color=BLUE, alpha=opacity, label=label)
    centres, observed_counts = 0.5 * (edges[1:] + edges[:-1]), count_values(comparison.observed)
    if comparison.detected is None:
        axes.plot(centres, observed_counts, "ko", ms=3, label="Data")
    else:
        axes.plot(centres, observed_counts, "kD", ms=3, label="Data, with limits drawn from the fit")
        axes.plot(
            centres, count_values(comparison.detected), "ko", ms=5.5, mfc="none", mew=0.6, label="Detections only"
        )
    axes.set_ylim(bottom=0)
    axes.set(xlabel=comparison.label, ylabel="Objects")


def _choose_bin_edges(values: ObjectValues, mock_low: float, mock_high: float) -> primitives.BinEdges:
    """Cover `values` and the range of the mocks. For rounded values, each bin spans a whole number of steps."""
    if spread := np.ptp(quartiles := np.quantile(values, [0.25, 0.75])):  # a few huge errors must not set the bins
        first, last = quartiles + MAX_TAIL_LENGTH * spread * np.array([-1, 1])
        values = values[(first <= values) & (values <= last)]
        mock_low, mock_high = np.clip([mock_low, mock_high], first, last)
    low, high = np.quantile(values, [0.002, 0.998], method="nearest")
    span, distinct = max(high, mock_high) - min(low, mock_low) or 1.0, np.unique(values)
    rounding_step = np.diff(distinct).min() if 1 < len(distinct) < len(values) / 3 else 0.0
    width = span / np.clip(2 * len(values) ** (1 / 3), 6, 30)
    if rounding_step > width / 20:
        width = rounding_step * max(1, round(width / rounding_step))
    first_edge = low - rounding_step / 2 - width * np.ceil(max(low - mock_low, 0) / width)
    return np.arange(first_edge, max(high, mock_high) + 1.001 * width, width)
