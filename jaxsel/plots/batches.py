"""Figures of the fits or the posteriors of many mocks."""

import json
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from jaxsel.errors import InputError
from jaxsel.plots import canvas, primitives
from jaxsel.plots.canvas import TRUTH_STYLE, LineStyle
from jaxsel.plots.primitives import MISSING_ENTRY
from jaxsel.results import Batch
from jaxsel.results.labels import Labels
from jaxsel.results.schema import JsonValue, RunSummary, VariantSummary, describe_estimates

MAX_HISTOGRAM_COUNT = 6


def list_plotters(batch: Batch) -> canvas.Plotters:
    sweep: canvas.Plotters = {"sweep": lambda: plot_sweep(batch)} if len(batch.runs) > 1 else {}
    return sweep | {"histograms": lambda: plot_histograms(batch)}


def plot_histograms(batch: Batch) -> Figure:
    """Draw the converged fits of up to MAX_HISTOGRAM_COUNT evenly spaced points of the sweep."""
    runs = batch.runs
    indices = np.unique(np.linspace(0, len(runs) - 1, MAX_HISTOGRAM_COUNT).round().astype(int))
    names = list_parameter_names(runs)
    figure, panels = canvas.create_panels(len(names))
    for axes, name in zip(panels, names, strict=True):
        series = {}
        for index, style in canvas.assign_styles(indices):
            label = f"{describe_estimates([runs[index]]).capitalize()}: {describe_sweep_point(runs[index]['sweep'])}"
            series[label.strip(": ")] = batch.get_converged_values(index).get(name, np.zeros(0)), style["color"]
        primitives.draw_histograms(axes, series)
        for truth in {runs[index]["parameters"].get(name, MISSING_ENTRY).get("truth") for index in indices}:
            if truth is not None:
                axes.axvline(truth, label="Truth", **TRUTH_STYLE)
        canvas.set_labels(axes, name, "Mocks", Labels.from_config(batch.config))
    canvas.add_legend(figure)
    return figure


def plot_sweep(batch: Batch) -> Figure:
    """Draw along the numeric swept key with the most values, with a series for each combination of the other keys."""
    runs = batch.runs
    swept_values, names = _list_swept_values(runs), list_parameter_names(runs)
    numeric_keys = [key for key, values in swept_values.items() if all(type(value) in (int, float) for value in values)]
    x_key = max(
        swept_values, key=lambda key: (key in numeric_keys and len(swept_values[key]) > 1, len(swept_values[key]))
    )
    x_values, is_numeric = swept_values[x_key], x_key in numeric_keys
    series: dict[str, list[RunSummary]] = {}
    for run in runs:
        other_settings = {key: value for key, value in run["sweep"].items() if key != x_key}
        series.setdefault(describe_sweep_point(other_settings), []).append(run)
    ticks = np.array(x_values if is_numeric else range(len(x_values)), float)
    is_log = ticks.min() > 0 and ticks.max() >= 20 * ticks.min()
    truth_style = TRUTH_STYLE if is_numeric else LineStyle(color="black", ls="none", marker="_", ms=25)

    figure, panels = canvas.create_panels(len(names), (2.7, 2.5), 3)
    for axes, name in zip(panels, names, strict=True):
        for index, (label, style) in enumerate(canvas.assign_styles(series)):
            positions = ticks[[x_values.index(run["sweep"][x_key]) for run in series[label]]]
            entries = [run["parameters"].get(name, MISSING_ENTRY) for run in series[label]]
            order, truths = np.argsort(positions), primitives.collect_field(entries, "truth")
            axes.plot(positions[order], truths[order], label="Truth", **truth_style)
            positions = primitives.dodge_positions(positions, ticks, index, len(series), is_log)
            primitives.draw_intervals(axes, positions, entries, f"Median and 68%: {label}".strip(": "), **style)
        if is_log:
            canvas.set_log_x_axis(axes, ticks.tolist())
        elif not is_numeric:
            canvas.set_category_ticks(axes.xaxis, [_format_value(value) for value in x_values], rotation=25, ha="right")
            axes.set_xlim(-0.5, len(ticks) - 0.5)
        canvas.set_labels(axes, x_key, name, Labels.from_config(batch.config))
    canvas.add_legend(figure)
    return figure


def list_parameter_names(summaries: Iterable[RunSummary | VariantSummary]) -> list[str]:
    if not (names := list(dict.fromkeys(name for summary in summaries for name in summary.get("parameters", ())))):
        raise InputError("This result has no free parameters to draw.")
    return names


def describe_sweep_point(settings: Mapping[str, JsonValue]) -> str:
    return ", ".join(f"{key.removeprefix('mock.')} = {_format_value(value)}" for key, value in settings.items())


def _list_swept_values(runs: Sequence[RunSummary]) -> dict[str, list[JsonValue]]:
    """Return the distinct values of each swept key."""
    return {
        key: list({_format_value(run["sweep"][key]): run["sweep"][key] for run in runs}.values())
        for key in runs[0]["sweep"]
    }


def _format_value(value: JsonValue) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_format_value, value))}]"
    # A summary has None for an infinite limit.
    return "open" if value is None else value if isinstance(value, str) else json.dumps(value).replace('"', "")
