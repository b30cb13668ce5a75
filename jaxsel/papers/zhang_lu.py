"""Zhang & Lu: the mocks of its Figs. 2–6."""

import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import cast

import numpy as np
from matplotlib.figure import Figure

from jaxsel.analysis import Analysis
from jaxsel.analysis.prediction import PopulationPrediction, build_log_mbh_grid, compute_efficiency_bands
from jaxsel.papers import sdss
from jaxsel.papers.output import ReproductionOutput
from jaxsel.papers.runs import Run, get_setting, load_variants
from jaxsel.parts.base import Range
from jaxsel.parts.efficiency import Efficiency
from jaxsel.parts.host_light import ShenHostLight
from jaxsel.parts.photometry import Photometry
from jaxsel.plots import canvas, population, primitives
from jaxsel.plots.canvas import BLUE, RED, TRUTH_STYLE
from jaxsel.population.model import PopulationModel
from jaxsel.population.population import LUMINOSITY_COLUMN
from jaxsel.results import Batch, Posterior
from jaxsel.results.schema import ParameterEntry
from jaxsel.results.tables import TableRow

SLOPE, LOG_NORM = "efficiency.slope", "efficiency.log_norm"
TRUE_SLOPE_KEY, I_MAG_KEY = f"mock.truth.{SLOPE}", "survey.i_mag"
# A quick run has one flux limit, one truth and one set of free parameters, so it compiles few programs.
QUICK_CHANGES = sdss.QUICK_CHANGES | {
    "survey": {"area_deg2": 4000.0, "z": [0.3, 0.5]},
    "batch": {"realisations": 4, "width": 1, "chunk": 1, "sweep": {TRUE_SLOPE_KEY: [0.5]}},
}
QUICK_I_MAG_RANGE = [-math.inf, 19.1]
FIGURE_NAMES = tuple(f"fig{number}" for number in range(2, 10))
TABLE_NAMES = ("posteriors", "simulations", "table2")


@dataclasses.dataclass(frozen=True)
class SweepPoint:
    """The settings and the summary of one point of a simulation's sweep."""

    run_name: str
    true_slope: float
    i_limit: float
    converged_count: int
    parameters: dict[str, ParameterEntry]


def reproduce(output: ReproductionOutput, catalogue_path: Path | None, quick: bool) -> None:
    analyses = load_variants("zhang_lu")
    catalogue_study = sdss.CatalogueStudy.plan(output, catalogue_path, quick) if catalogue_path else None
    if quick:
        analyses = {name: analyses[name].changed(QUICK_CHANGES) for name in ("depth_11", "scattered", "host_ignored")}
        analyses["depth_11"] = analyses["depth_11"].changed({"batch.sweep": {I_MAG_KEY: [QUICK_I_MAG_RANGE]}})
        output.notes.append("It also uses the power-law disc, and best fits instead of posteriors.")
    depth_analysis, posterior_runs = analyses["depth_11"], {}
    i_mag_ranges = cast(list[Range], depth_analysis.setup.batch.sweep[I_MAG_KEY])
    for i_mag_range in i_mag_ranges:
        analysis = depth_analysis.changed({I_MAG_KEY: i_mag_range})
        mock_analysis = Analysis(analysis.setup, analysis.mock())
        posterior_runs[f"mock_i{i_mag_range[1]:g}"] = sdss.plan_posterior_run(mock_analysis, quick)
    batch_runs = {name: Run(analysis) for name, analysis in analyses.items()}
    output.complete_runs(batch_runs | posterior_runs | (catalogue_study.runs if catalogue_study else {}))

    points = [point for name in batch_runs for point in _list_points(name, output.get_batch(name))]
    posteriors = {name: output.get_estimate(name) for name in posterior_runs}
    output.save_figure("fig2", _plot_planes(depth_analysis.changed({I_MAG_KEY: i_mag_ranges[-1]}), i_mag_ranges))
    output.save_figure("fig3", _plot_posteriors(list(map(PopulationPrediction.from_result, posteriors.values()))))
    output.save_figure("fig4", _plot_depths([point for point in points if point.run_name.startswith("depth")]))
    output.save_figure("fig5", _plot_scatter(analyses["scattered"], output.get_batch("scattered")))
    output.save_figure("fig6", _plot_host_light([point for point in points if point.run_name.startswith("host")]))
    rows: list[TableRow] = [
        {"run": name, "status": result.status, **_build_cells(result.parameters)} for name, result in posteriors.items()
    ]
    output.save_table(
        "posteriors", "One mock at each depth, with a true slope of 0.5 and log normalisation of −1", rows
    )
    title = "Median and 68% range of the fits to mocks, with a true log normalisation of −1"
    output.save_table("simulations", title, [_build_row(point) for point in points])
    output.notes.append("fig6 lacks the host light of Schulze et al. 2015, whose coefficients jaxsel does not have.")
    if catalogue_study:
        catalogue_study.save_outputs(output)
    else:
        output.skipped["fig7, fig8, fig9 and table2"] = "They need --data with the catalogue of Shen et al. 2011."


def _list_points(run_name: str, batch: Batch) -> Iterator[SweepPoint]:
    for index, run in enumerate(batch.runs):
        yield SweepPoint(
            run_name,
            true_slope=get_setting(batch, run["sweep"], TRUE_SLOPE_KEY),
            i_limit=get_setting(batch, run["sweep"], I_MAG_KEY)[1],
            converged_count=len(batch.get_converged_values(index)[SLOPE]),
            parameters=run["parameters"],
        )


def _build_row(point: SweepPoint) -> TableRow:
    return {
        "run": point.run_name,
        "true slope": point.true_slope,
        "i_limit": point.i_limit,
        "fits": point.converged_count,
        **_build_cells(point.parameters),
    }


def _build_cells(parameters: Mapping[str, ParameterEntry]) -> TableRow:
    return {
        f"{label} {key}".removesuffix(" value"): parameters[name][key]
        for label, name in (("slope", SLOPE), ("log norm", LOG_NORM))
        for key in ("value", "lower", "upper")
        if key in parameters[name]
    }


def _build_true_efficiency(analysis: Analysis) -> Efficiency:
    return cast(Efficiency, cast(PopulationModel, analysis.setup.build_truth()).efficiency)


def _format_slope_title(slope: float) -> str:
    return f"True slope {slope:g}".replace("-", "−")


def _plot_planes(analysis: Analysis, i_mag_ranges: Sequence[Range]) -> Figure:
    figure, (axes,) = canvas.create_panels(1, canvas.SINGLE_PANEL_SIZE)
    for slope, colour in ((1.0, BLUE), (-1.0, RED)):
        mock = analysis.changed({TRUE_SLOPE_KEY: slope}).mock()
        label = f"Slope {slope:+g}: {population.CONTOUR_LABEL}".replace("-", "−")
        primitives.draw_contours(
            axes, mock["log_mbh"], mock[LUMINOSITY_COLUMN], population.CONTOUR_FRACTIONS, label, color=colour
        )
    z = np.mean(cast(PopulationModel, analysis.model).z_range)
    for _, limit in i_mag_ranges:
        log_l = float(Photometry().convert(limit, "i_mag", LUMINOSITY_COLUMN, z))
        axes.axhline(log_l, color="0.4", ls=":", lw=0.8, label=f"Flux limits at z = {z:g}")
        size, transform = canvas.SMALL_FONT_SIZE, axes.get_yaxis_transform()
        axes.text(0.98, log_l + 0.01, f"$i$ = {limit:g}", ha="right", va="bottom", size=size, transform=transform)
    population.set_plane_labels(axes)
    canvas.add_legend(figure)
    return figure


def _plot_posteriors(predictions: Sequence[PopulationPrediction]) -> Figure:
    panel_size = (2.3 if len(predictions) > 1 else 4, 2.2)
    figure, (top_row, bottom_row) = canvas.create_grid(2, len(predictions), panel_size, sharey="row")
    for top, bottom, prediction in zip(top_row, bottom_row, predictions, strict=True):
        truth, result, is_first = (
            _build_true_efficiency(prediction.thinned_analysis),
            prediction.result,
            top is top_row[0],
        )
        if isinstance(result, Posterior):
            log_norms, slopes = (result.draws[name].ravel() for name in (LOG_NORM, SLOPE))
            primitives.draw_contours(top, log_norms, slopes, (0.683, 0.954), "68% and 95% of the posterior")
        else:
            top.plot(result.values[LOG_NORM], result.values[SLOPE], "o", color=BLUE, label="Best fit")
        top.plot(truth.log_norm, truth.slope, "k+", ms=9, label="True values")
        top.sharex(top_row[0])
        canvas.set_labels(top, LOG_NORM, SLOPE if is_first else "")
        i_limit, status = cast(Range, prediction.model.survey.i_mag)[1], "" if result.ok else ", not converged"
        canvas.set_title(top, f"i < {i_limit:g}", f"{result.summary()['n']:,} quasars{status}")
        population.draw_efficiency(bottom, prediction)
        bottom.plot(prediction.log_mbh_grid, truth(prediction.log_mbh_grid), "k--", lw=1, label="True relation")
        bottom.set_ylabel(bottom.get_ylabel() if is_first else "")
    canvas.add_legend(figure)
    return figure


def _plot_depths(points: Sequence[SweepPoint]) -> Figure:
    slopes = list(dict.fromkeys(point.true_slope for point in points))
    run_names = list(dict.fromkeys(point.run_name for point in points))
    figure, panels = canvas.create_grid(2, len(slopes), (2.4, 2.0), sharex=True, sharey="row")
    for row, name in zip(panels, (SLOPE, LOG_NORM), strict=True):
        for axes, slope in zip(row, slopes, strict=True):
            for index, (run_name, style) in enumerate(canvas.assign_styles(run_names)):
                selected = [point for point in points if (point.run_name, point.true_slope) == (run_name, slope)]
                limits, entries = [point.i_limit for point in selected], [point.parameters[name] for point in selected]
                positions = primitives.dodge_positions(limits, limits, index, len(run_names))
                label = f"{run_name.removeprefix('depth_')} parameters: median and 68%"
                primitives.draw_intervals(axes, positions, entries, label, **style)
            axes.axhline(entries[0]["truth"], label="Truth", **TRUTH_STYLE)
            axes.set(xticks=limits, xticklabels=[f"{limit:g}" for limit in limits], xlabel="Limit in $i$")
            canvas.set_labels(axes, y=name)
            axes.label_outer()
    for axes, slope in zip(panels[0], slopes, strict=True):
        canvas.set_title(axes, _format_slope_title(slope))
    canvas.add_legend(figure)
    return figure


def _plot_scatter(analysis: Analysis, batch: Batch) -> Figure:
    figure, panels = canvas.create_panels(len(batch.runs), (2.9, 2.7))
    model = cast(PopulationModel, analysis.model)
    log_mbh = build_log_mbh_grid(model)
    for index, (axes, run) in enumerate(zip(panels, batch.runs, strict=True)):
        truth, values = _build_true_efficiency(analysis.changed(run["sweep"])), batch.get_converged_values(index)
        population.configure_efficiency_axes(axes, log_mbh)
        if len(values[SLOPE]):
            population.draw_bands(axes, log_mbh, compute_efficiency_bands(model, values), "Median of the fits")
        axes.plot(log_mbh, truth(log_mbh), "k--", lw=1, label="Truth")
        for offset in (-truth.scatter, truth.scatter):
            axes.plot(log_mbh, truth(log_mbh, offset), "k:", lw=0.8, label="Its scatter (±σ)")
        canvas.set_title(axes, _format_slope_title(float(truth.slope)))
    canvas.add_legend(figure)
    return figure


def _plot_host_light(points: Sequence[SweepPoint]) -> Figure:
    figure, (left, right) = canvas.create_panels(2, (3.2, 2.9))
    host_light, log_l_total = ShenHostLight(), np.linspace(44, 45.4, 141)
    left.plot(host_light.subtract(log_l_total), host_light.ratio(log_l_total), color="black", label="Shen et al. 2011")
    left.set_xlabel(f"Quasar's {canvas.AXIS_LABELS[LUMINOSITY_COLUMN]}")
    left.set_ylabel(r"$L_\mathrm{host}$ / $L_\mathrm{quasar}$")
    run_names = list(dict.fromkeys(point.run_name for point in points))
    for index, (run_name, style) in enumerate(canvas.assign_styles(run_names)):
        selected = [point for point in points if point.run_name == run_name]
        slopes, entries = (
            np.array([point.true_slope for point in selected]),
            [point.parameters[SLOPE] for point in selected],
        )
        positions = primitives.dodge_positions(slopes, slopes, index, len(run_names))
        primitives.draw_intervals(right, positions, entries, f"Host light {run_name.removeprefix('host_')}", **style)
    right.hlines(slopes, slopes - 0.2, slopes + 0.2, color="black", ls="--", lw=1, label="Truth")
    right.set(xticks=slopes, xlabel="True slope", ylabel="Fitted slope: median and 68%")
    canvas.add_legend(figure)
    return figure
