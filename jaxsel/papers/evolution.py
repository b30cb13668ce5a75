"""Schulze & Wisotzki 2014, Figs. 6–8: the evolution of the zero-point, in the samples that the user supplies."""

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import cast

import numpy as np
from matplotlib.figure import Figure

from jaxsel.analysis import Analysis
from jaxsel.analysis.prediction import RelationPrediction, compute_mean_log_mbh, compute_offsets, get_detection_mask
from jaxsel.errors import InputError
from jaxsel.model import Rows
from jaxsel.papers.output import ReproductionOutput
from jaxsel.papers.runs import Run, load_variants
from jaxsel.parts.published import DISPERSION, RELATIONS
from jaxsel.parts.tree import get_free_parameters
from jaxsel.plots import canvas, primitives, relation
from jaxsel.relation.model import RelationModel
from jaxsel.results import Fit
from jaxsel.results.schema import ParameterEntry
from jaxsel.results.tables import TableRow

GAMMA = "relation.gamma"
PAPER_METHOD = "forward"
# Each sample has a bundled config of the same name.
PAPER_SAMPLES = ("cisternas2011", "merloni2010", "targett2012", "wang2010")
SAMPLES = (*PAPER_SAMPLES, "li2021", "ding2020", "izumi2021")
FILE_STEMS = {sample: sample for sample in SAMPLES} | {"li2021": "li2021_uniform"}
FIGURE_SAMPLES = {"fig6": ("merloni2010", "ding2020"), "fig7": ("wang2010", "izumi2021"), "fig8": SAMPLES}
MAIN_RELATION, ALTERNATIVE_RELATION = "haring_rix2004", "mcconnell_ma2013"


@dataclasses.dataclass(frozen=True)
class SampleFit:
    """The fit of one sample, labelled SAMPLE or SAMPLE_VARIANT, against one published local relation."""

    label: str
    relation_name: str
    prediction: RelationPrediction

    @property
    def rows(self) -> Rows:
        return self.prediction.rows[self.prediction.first_sample]

    @property
    def mean_z(self) -> float:
        return float(np.mean(self.rows["z"]))

    @property
    def gamma(self) -> ParameterEntry:
        return self.prediction.result.parameters[GAMMA]

    @functools.cached_property
    def local_model(self) -> RelationModel:
        """The model with the published relation, also where the fit has a slope of its own."""
        keys = RELATIONS[self.relation_name].keys
        values = {f"relation.{key}": cast(float, value) for key, value in keys.items()}
        return self.prediction.build_sample_model(self.prediction.first_sample, self.prediction.result.best | values)

    @property
    def apparent_offset(self) -> float:
        """The mean offset from the published relation, over the objects without upper limits."""
        return float(np.mean(compute_offsets(self.local_model, self.rows)[get_detection_mask(self.rows)]))


def plan_runs(output: ReproductionOutput, data_directory: Path | None) -> dict[str, Run]:
    """Return a fit of each table in `data_directory` against each local relation, named SAMPLE[_VARIANT]-RELATION."""
    if data_directory is None:
        return {}
    paths = _find_tables(data_directory)
    if missing_samples := [sample for sample in PAPER_SAMPLES if sample not in paths]:
        output.notes.append(f"{data_directory} lacks these tables of the paper: {', '.join(missing_samples)}.")
    if other_samples := [sample for sample in paths if sample not in PAPER_SAMPLES]:
        output.notes.append(f"These samples are not the paper's: {', '.join(other_samples)}.")

    runs = {}
    for sample, path in paths.items():
        for variant, analysis in load_variants(sample, path).items():
            label, model = "_".join(filter(None, (sample, variant))), cast(RelationModel, analysis.model)
            output.notes += _describe_departures(label, model)
            is_dispersion = RELATIONS[model.relation.name].quantity == DISPERSION
            for relation_name in [model.relation.name] if is_dispersion else (MAIN_RELATION, ALTERNATIVE_RELATION):
                fitted_analysis = _set_local_relation(analysis, relation_name)
                try:
                    fitted_analysis.samples.build_objective()
                except InputError as error:
                    raise InputError(f"{path} does not suit the bundled config {sample}. {error}") from None
                runs[f"{label}-{relation_name}"] = Run(fitted_analysis, Analysis.fit)
    # These run last, when they can reuse the programs that were compiled for the main relation.
    return dict(sorted(runs.items(), key=lambda item: item[0].endswith(ALTERNATIVE_RELATION)))


def save_outputs(output: ReproductionOutput, run_names: Iterable[str]) -> None:
    """Save Figs. 6–8 and the table `evolution`, from the completed runs that converged."""
    fits = []
    for name in run_names:
        if (result := output.get_estimate(name)).ok:
            label, relation_name = name.split("-")
            fits.append(SampleFit(label, relation_name, RelationPrediction.from_result(result)))
        if isinstance(result, Fit) and "misfits" in result.summary():
            command = f"jaxsel show {output.get_result_path(name)}"
            output.notes.append(f"The model does not describe {name}, so its gamma may be biased. See `{command}`.")

    for figure_name, samples in FIGURE_SAMPLES.items():
        selected = [fit for fit in fits if fit.label.startswith(samples) and fit.relation_name != ALTERNATIVE_RELATION]
        plot = _plot_relations
        if figure_name == "fig8":
            selected, plot = [fit for fit in selected if fit.relation_name == MAIN_RELATION], _plot_offsets
        if selected:
            output.save_figure(figure_name, plot(selected))
        else:
            needed = " or ".join(samples[:2])
            output.skipped[figure_name] = f"It needs --data, naming a directory with a table of {needed}."
    if rows := [_build_row(fit) for fit in sorted(fits, key=lambda fit: (fit.label, fit.relation_name))]:
        title = "Mean offset from each published local relation, and gamma with its −2Δln L = 1 interval"
        output.save_table("evolution", title, rows)


def _find_tables(directory: Path) -> dict[str, Path]:
    if not directory.is_dir():
        raise InputError("must be the directory that holds the tables, such as merloni2010.csv, not a file.", "--data")
    tables = {}
    for sample, stem in FILE_STEMS.items():
        paths = sorted(directory.rglob(f"{stem}.*"))
        paths = [path for path in paths if path.is_file() and path.suffix not in (".toml", ".pdf", ".png")]
        if len(paths) > 1:
            raise InputError(f"{' and '.join(map(str, paths))} could each be {sample}. Keep only one.", "--data")
        if paths:
            tables[sample] = paths[0]
    if not tables:
        stems = ", ".join(FILE_STEMS.values())
        raise InputError(f"{directory} holds none of the tables. Name each file one of: {stems}.", "--data")
    return tables


def _describe_departures(label: str, model: RelationModel) -> list[str]:
    """Return notes on how a bundled config differs from the paper's fit of gamma alone with PAPER_METHOD."""
    notes = [] if model.method == PAPER_METHOD else [f"{label} is fitted with `{model.method}`, not `{PAPER_METHOD}`."]
    if names := [name for name in get_free_parameters(model) if name.startswith("relation.") and name != GAMMA]:
        notes.append(
            f"{label} also fits {' and '.join(names)}, so its gamma is the evolution at the local relation's pivot."
        )
    return notes


def _set_local_relation(analysis: Analysis, relation_name: str) -> Analysis:
    """Fix the relation at a published one, except for the parameters that the config frees."""
    free_names = get_free_parameters(analysis.model)
    values = {key: value for key, value in RELATIONS[relation_name].keys.items() if f"relation.{key}" not in free_names}
    # Given as numbers without a name, all local relations share one compiled program.
    # `fit.screen` stays on, since gamma is reported.
    return analysis.changed({"relation": values | {"name": ""}, "fit": {"cross_check": False, "calibrate": False}})


def _build_row(fit: SampleFit) -> TableRow:
    return {
        "sample": fit.label,
        "local relation": fit.relation_name,
        "method": fit.prediction.model.method,
        "n": len(fit.rows["z"]),
        "z": fit.mean_z,
        "apparent offset": fit.apparent_offset,
        "gamma": fit.gamma["value"],
        "lower": fit.gamma["lower"],
        "upper": fit.gamma["upper"],
    }


def _plot_relations(fits: Sequence[SampleFit]) -> Figure:
    figure, panels = canvas.create_panels(len(fits), canvas.SINGLE_PANEL_SIZE if len(fits) == 1 else (3.3, 3.2), 3)
    for axes, fit in zip(panels, fits, strict=True):
        sample = fit.prediction.first_sample
        log_host = relation.draw_sample(axes, fit.prediction, sample)
        relation.draw_intrinsic_relation(axes, fit.prediction, sample, log_host, fit.mean_z)
        local_log_mbh = compute_mean_log_mbh(fit.local_model, log_host, 0.0)
        relation.draw_relation_line(axes, log_host, local_log_mbh, canvas.RED, "Local relation")
        canvas.set_title(axes, f"{fit.label}, at z = {fit.mean_z:.2g}")
    canvas.add_legend(figure)
    return figure


def _plot_offsets(fits: Sequence[SampleFit]) -> Figure:
    figure, (axes,) = canvas.create_panels(1, canvas.SINGLE_PANEL_SIZE)
    for fit, style in canvas.assign_styles(fits):
        gamma = np.array([fit.gamma["value"], fit.gamma["lower"], fit.gamma["upper"]], float)
        value, lower, upper = gamma * np.log10(1 + fit.mean_z)
        intrinsic_offset = ParameterEntry(value=value, lower=lower, upper=upper)
        primitives.draw_intervals(axes, [fit.mean_z], [intrinsic_offset], fit.label, **style | canvas.LineStyle(ms=6))
        axes.plot(fit.mean_z, fit.apparent_offset, mfc="none", **style | canvas.LineStyle(ms=7))
    z = np.linspace(0, max(fit.mean_z for fit in fits) + 0.7, 50)
    axes.plot([], [], "ko", mfc="none", label="Apparent (open); intrinsic (filled)")
    axes.plot(z, 0.5 * np.log10(1 + z), color="0.4", ls="-.", lw=1, label="γ = 0.5")
    axes.axhline(0, color="black", lw=0.8)
    axes.set(xlim=z[[0, -1]], xlabel=canvas.AXIS_LABELS["z"], ylabel="Offset from Häring & Rix [dex]")
    canvas.add_legend(figure)
    return figure
