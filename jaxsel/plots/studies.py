"""Figures that compare the variants of a study."""

from collections.abc import Iterator

import numpy as np
from matplotlib.figure import Figure

from jaxsel.analysis.prediction import PopulationPrediction
from jaxsel.plots import canvas, population, primitives
from jaxsel.plots.batches import describe_sweep_point, list_parameter_names
from jaxsel.results import Fit, Posterior, Result, Study
from jaxsel.results.labels import Labels
from jaxsel.results.schema import CONVERGED_STATUSES, RunSummary, VariantSummary, get_reported_entry


def list_plotters(study: Study) -> canvas.Plotters:
    plotters: canvas.Plotters = {"variants": lambda: plot_variants(study)}
    if any(map(_has_efficiency, study.members)):
        plotters["efficiency"] = lambda: plot_efficiencies(study)
    return plotters


def _has_efficiency(member: Result) -> bool:
    return isinstance(member, Fit | Posterior) and "efficiency" in member.config


def plot_variants(study: Study) -> Figure:
    """Draw the 68% interval of each variant, or for batches, of each point of each variant's sweep."""
    labels, summaries = zip(*_label_summaries(study), strict=True)
    free_names = list_parameter_names(summaries)
    names = [name for name in study.summary()["show"] if name in free_names] or free_names
    figure, (panels,) = canvas.create_grid(1, len(names), (2.2, 0.6 + 0.19 * len(labels)), sharey=True)
    figure.set_figwidth(figure.get_figwidth() + 0.065 * max(map(len, labels)))
    for axes, name in zip(panels, names, strict=True):
        entries = [primitives.complete_interval(get_reported_entry(summary, name)) for summary in summaries]
        primitives.draw_intervals(axes, range(len(labels)), entries, "Value and 68%", horizontal=True)
        if np.isfinite(truths := primitives.collect_field(entries, "truth")).any():
            axes.plot(truths, range(len(labels)), "k|", ms=9, label="Truth")
        axes.grid(axis="y", color="0.92")
        axes.set_axisbelow(True)
        canvas.set_labels(axes, name, labels=Labels.from_config(study.config))
    canvas.set_category_ticks(panels[0].yaxis, labels)
    panels[0].set_ylim(len(labels) - 0.5, -0.5)
    canvas.add_legend(figure)
    return figure


def plot_efficiencies(study: Study) -> Figure:
    """Draw the efficiency–mass relation of each variant, with one column for each variant of the last group."""
    variants, members = study.summary()["variants"], iter(study.members)
    column_count = min(6, len({[*variant["variant"].values()][-1] for variant in variants}))
    row_count = -(-len(variants) // column_count)
    figure, panels = canvas.create_grid(row_count, column_count, (2.1, 1.6), sharex=True, sharey=True)
    for axes, variant in zip(panels.flat, variants, strict=False):
        canvas.set_title(axes, ", ".join(variant["variant"].values()))
        member = None if variant["status"] == "not run" else next(members)
        if isinstance(member, Fit | Posterior) and _has_efficiency(member) and member.status != "failed":
            population.draw_efficiency(axes, PopulationPrediction.from_result(member))
        if failure := _describe_failure(variant):
            size = canvas.SMALL_FONT_SIZE
            axes.text(0.04, 0.93, failure, va="top", color=canvas.RED, size=size, transform=axes.transAxes)
    for axes in panels.flat:
        axes.set(xlabel=canvas.AXIS_LABELS["log_mbh"], ylabel=r"log $\epsilon$")
        axes.label_outer()
    canvas.add_legend(figure)
    return figure


def _label_summaries(study: Study) -> Iterator[tuple[str, RunSummary | VariantSummary]]:
    for variant in study.summary()["variants"]:
        names = list(variant["variant"].values())
        for run in variant.get("runs", []):
            yield ", ".join(filter(None, [*names, describe_sweep_point(run["sweep"])])), run
        if "runs" not in variant:
            failure = _describe_failure(variant)
            yield ", ".join(filter(None, names)) + (f" ({failure})" if failure else ""), variant


def _describe_failure(variant: VariantSummary) -> str:
    return "" if variant["status"] in CONVERGED_STATUSES else variant["status"].replace("_", " ")
