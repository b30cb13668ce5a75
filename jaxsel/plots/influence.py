"""The figure of each sample's influence on a fit of several."""

from matplotlib.figure import Figure

from jaxsel.plots import canvas, primitives
from jaxsel.results import Fit
from jaxsel.results.labels import Labels
from jaxsel.results.schema import CONVERGED_STATUSES, get_reported_entry


def plot_samples(fit: Fit) -> Figure:
    """Draw each sample's offset from the fitted relation, and the shared parameters when that sample is left out."""
    summary, labels = fit.summary(), Labels.from_config(fit.config)
    samples = summary["samples"]
    refits = [sample["without"] for sample in samples.values()]
    names = list(dict.fromkeys(name for refit in refits for name in refit["parameters"]))
    figure, (offset_axes, *panels) = canvas.create_panels(1 + len(names), (2.6, 1.0 + 0.25 * len(samples)), 3)
    positions = range(len(samples))
    offsets = [sample["offset"] for sample in samples.values()]
    primitives.draw_intervals(offset_axes, positions, offsets, "Value and 68%", horizontal=True)
    offset_axes.axvline(0, color="black", lw=0.6, ls=":")
    offset_axes.set_xlabel("Offset from the fit" + ("" if labels.is_plain_regression else " [dex]"))
    canvas.set_category_ticks(offset_axes.yaxis, list(samples))
    for axes, name in zip(panels, names, strict=True):
        entries = [get_reported_entry(summary, name)]
        entries += [
            refit["parameters"].get(name) if refit["status"] in CONVERGED_STATUSES else None for refit in refits
        ]
        intervals = [primitives.complete_interval(entry) for entry in entries]
        primitives.draw_intervals(axes, range(-1, len(refits)), intervals, "Value and 68%", horizontal=True)
        axes.axvline(fit.values[name], color="black", lw=0.6, ls=":")
        canvas.set_category_ticks(axes.yaxis, ["all samples", *(f"without {sample}" for sample in samples)], start=-1)
        canvas.set_labels(axes, name, labels=labels)
    for axes in (offset_axes, *panels):
        axes.set_ylim(len(samples) - 0.5, -1.5)
    canvas.add_legend(figure)
    return figure
