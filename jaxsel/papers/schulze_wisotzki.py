"""Schulze & Wisotzki 2014: the simulations of its Figs. 2–5, and the bias of each method."""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxsel.papers import evolution
from jaxsel.papers.output import ReproductionOutput
from jaxsel.papers.runs import Run, get_setting, load_variants
from jaxsel.plots import canvas, primitives
from jaxsel.plots.canvas import BLUE, RED, TRUTH_STYLE
from jaxsel.results import Batch
from jaxsel.results.schema import ParameterEntry
from jaxsel.results.tables import TableRow

ALPHA, BETA, SIGMA = PARAMETER_NAMES = "relation.alpha", "relation.beta", "relation.sigma"
PARAMETER_SYMBOLS = "αβσ"
REFERENCE_SIZE, REFERENCE_I_LIMIT = 100, 22.0  # of Fig. 2
QUICK_SWEEPS = {
    "forward": {"mock.size": [REFERENCE_SIZE]},
    "inverse": {"mock.size": [REFERENCE_SIZE]},
    "catalogue_eddington": {"method": ["forward", "joint"]},
}
FIGURE_NAMES = ("fig2", "fig3", "fig4", "fig5", "bias", *evolution.FIGURE_SAMPLES)
TABLE_NAMES = ("bias", "simulations", "evolution")


@dataclasses.dataclass(frozen=True)
class SweepPoint:
    """The settings and the fits of one point of a simulation's sweep."""

    run_name: str
    method: str
    size: int
    i_limit: float
    parameters: dict[str, ParameterEntry]  # those that are free: the first one, two or three of PARAMETER_NAMES
    values: dict[str, Float[np.ndarray, "fit"]]  # of the fits that converged

    @property
    def free_count(self) -> int:
        return len(self.parameters)

    @property
    def estimator(self) -> str:
        return f"{self.method}, true λ" if self.run_name == "true_eddington" else self.method

    @property
    def alpha_bias(self) -> tuple[float, float, float]:
        """The median, and the lower and upper ends of the 68% range, each minus the true alpha."""
        entry = self.parameters[ALPHA]
        truth, *statistics = np.array([entry["truth"], entry["value"], entry["lower"], entry["upper"]], float).tolist()
        value, lower, upper = (statistic - truth for statistic in statistics)
        return value, lower, upper


def reproduce(output: ReproductionOutput, data_directory: Path | None, quick: bool) -> None:
    simulations = load_variants("schulze_wisotzki")
    if quick:
        simulations = {
            name: analysis.changed({"batch": {"realisations": 50, "sweep": QUICK_SWEEPS.get(name, {})}})
            for name, analysis in simulations.items()
        }
    # The longest run starts first, and the one that can reuse the others' compiled programs starts last.
    order = sorted(simulations, key=lambda name: (name != "catalogue_eddington", name == "errors_ignored"))
    sample_runs = evolution.plan_runs(output, data_directory)
    output.complete_runs({name: Run(simulations[name]) for name in order} | sample_runs)

    points = [point for name in simulations for point in _list_points(name, output.get_batch(name))]
    exact = [point for point in points if point.run_name in ("forward", "inverse", "uncorrected")]
    noisy = [point for point in points if point.run_name in ("true_eddington", "catalogue_eddington")]
    output.save_figure("fig2", _plot_histograms(exact))
    output.save_figure("fig3", _plot_sample_sizes([point for point in exact if point.method == "forward"]))
    output.save_figure("fig4", _plot_sample_sizes([point for point in exact if point.method == "inverse"]))
    output.save_figure("fig5", _plot_measurement_errors(points))
    output.save_figure("bias", _plot_biases(noisy))
    output.save_table("bias", "Bias of alpha in dex, and its 68% half-width, for 100 objects", _build_bias_rows(noisy))
    output.save_table("simulations", "Median and 68% range of every set of fits", _build_simulation_rows(points))
    evolution.save_outputs(output, sample_runs)


def _list_points(run_name: str, batch: Batch) -> Iterator[SweepPoint]:
    for index, run in enumerate(batch.runs):
        sweep = run["sweep"]
        relation = get_setting(batch, {}, "relation") | get_setting(batch, sweep, "relation")
        # The config fixes a parameter with a number, or with a narrow normal prior.
        fixed_count = sum(not isinstance(relation[key], dict) or "normal" in relation[key] for key in ("beta", "sigma"))
        yield SweepPoint(
            run_name,
            method=get_setting(batch, sweep, "method"),
            size=get_setting(batch, sweep, "mock.size"),
            i_limit=get_setting(batch, sweep, "survey.i_mag")[1],
            parameters={name: run["parameters"][name] for name in PARAMETER_NAMES[: 3 - fixed_count]},
            values=batch.get_converged_values(index),
        )


def _list_i_limits(points: Sequence[SweepPoint]) -> list[float]:
    return list(dict.fromkeys(point.i_limit for point in points))


def _list_entries(points: Sequence[SweepPoint], name: str = ALPHA) -> list[ParameterEntry]:
    return [point.parameters[name] for point in points]


def _draw_truth(axes: Axes, entry: ParameterEntry) -> None:
    axes.axhline(primitives.collect_field([entry], "truth")[0], label="Truth", **TRUTH_STYLE)


def _plot_histograms(points: Sequence[SweepPoint]) -> Figure:
    figure, panels = canvas.create_grid(2, 3, (2.4, 1.9), sharex="col")
    reference = (REFERENCE_SIZE, REFERENCE_I_LIMIT, 3)
    by_method = {point.method: point for point in points if (point.size, point.i_limit, point.free_count) == reference}
    for row, methods in zip(panels, [("forward", "simple"), ("inverse", "simple_inverse")], strict=True):
        corrected, uncorrected = (by_method[method] for method in methods)
        for axes, name in zip(row, PARAMETER_NAMES, strict=True):
            series = {
                "Uncorrected": (uncorrected.values[name], RED),
                "With the selection": (corrected.values[name], BLUE),
            }
            primitives.draw_histograms(axes, series)
            axes.axvline(corrected.parameters[name]["truth"], label="Truth", **TRUTH_STYLE)
            canvas.set_labels(axes, name if corrected.method == "inverse" else "")
        canvas.set_labels(row[0], y=f"{corrected.method.title()} fits")
    canvas.add_legend(figure)
    return figure


def _plot_sample_sizes(points: Sequence[SweepPoint]) -> Figure:
    figure, panels = canvas.create_panels(4, (2.4, 2.5))
    sizes, limits = list(dict.fromkeys(point.size for point in points)), _list_i_limits(points)
    for axes, (name, free_count) in zip(panels, [(SIGMA, 3), (BETA, 2), (ALPHA, 2), (ALPHA, 1)], strict=True):
        for index, (limit, style) in enumerate(canvas.assign_styles(limits)):
            selected = [point for point in points if (point.i_limit, point.free_count) == (limit, free_count)]
            entries = _list_entries(selected, name)
            positions = primitives.dodge_positions(sizes, sizes, index, len(limits), is_log=True)
            primitives.draw_intervals(axes, positions, entries, f"i < {limit:g}: median and 68%", **style)
        _draw_truth(axes, entries[0])
        canvas.set_log_x_axis(axes, sizes)
        canvas.set_labels(axes, "mock.size", name)
        canvas.set_title(axes, f"{points[0].method.title()}, fitting {', '.join(PARAMETER_SYMBOLS[:free_count])}")
    panels[3].sharey(panels[2])
    canvas.add_legend(figure)
    return figure


def _plot_measurement_errors(points: Sequence[SweepPoint]) -> Figure:
    figure, (panels,) = canvas.create_grid(1, 3, (2.4, 2.5), sharey=True)
    cases = [
        ("true_eddington", "forward", "Forward, errors modelled"),
        ("errors_ignored", "forward", "Forward, errors ignored"),
        ("errors_ignored", "inverse", "Inverse, errors ignored"),
    ]
    for axes, (run_name, method, title) in zip(panels, cases, strict=True):
        noisy = [point for point in points if (point.run_name, point.method) == (run_name, method)]
        exact = [
            point for point in points if (point.run_name, point.size, point.free_count) == (method, REFERENCE_SIZE, 1)
        ]
        limits = np.array(_list_i_limits(noisy))
        primitives.draw_intervals(
            axes, limits - 0.15, _list_entries(exact), "Mocks without errors", color="0.55", marker="s"
        )
        primitives.draw_intervals(axes, limits + 0.15, _list_entries(noisy), "With errors of 0.3 dex")
        _draw_truth(axes, noisy[0].parameters[ALPHA])
        axes.set(xticks=limits, xlim=(limits.min() - 1, limits.max() + 1), xlabel="Limit in $i$")
        canvas.set_title(axes, title)
    canvas.set_labels(panels[0], y=ALPHA)
    canvas.add_legend(figure)
    return figure


def _plot_biases(points: Sequence[SweepPoint]) -> Figure:
    figure, (axes,) = canvas.create_panels(1, (5.4, 4.0))
    for index, (limit, style) in enumerate(canvas.assign_styles(_list_i_limits(points))):
        selected = [point for point in points if point.i_limit == limit]
        positions, biases = np.arange(len(selected)) + 0.22 * (index - 1), (point.alpha_bias for point in selected)
        entries = [ParameterEntry(value=value, lower=lower, upper=upper) for value, lower, upper in biases]
        primitives.draw_intervals(axes, positions, entries, f"i < {limit:g}", horizontal=True, **style)
    canvas.set_category_ticks(axes.yaxis, [point.estimator for point in selected])
    axes.axvline(0, **TRUTH_STYLE)
    axes.set(ylim=(len(selected) - 0.5, -0.5), xlabel=r"Bias of $\alpha$ [dex]: median and 68% of the fits")
    canvas.set_title(axes, "With λ from the measured mass, unless marked")
    canvas.add_legend(figure)
    return figure


def _build_bias_rows(points: Sequence[SweepPoint]) -> list[TableRow]:
    rows: dict[str, TableRow] = {}
    for point in points:
        (bias, lower, upper), row = point.alpha_bias, rows.setdefault(point.estimator, {"method": point.estimator})
        row[f"bias at i < {point.i_limit:g}"] = bias
        row[f"error at i < {point.i_limit:g}"] = (upper - lower) / 2
    return list(rows.values())


def _build_simulation_rows(points: Sequence[SweepPoint]) -> list[TableRow]:
    return [
        {
            "run": point.run_name,
            "method": point.method,
            "size": point.size,
            "i_limit": point.i_limit,
            "free": point.free_count,
            "fits": len(point.values[name]),
            "parameter": name,
            **{key: entry[key] for key in ("truth", "value", "lower", "upper")},
        }
        for point in points
        for name, entry in point.parameters.items()
    ]
