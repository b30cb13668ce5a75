"""The figure of offsets from a local relation, against redshift."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxsel.analysis.prediction import Curve, RelationPrediction, bin_offsets, get_redshifts, predict
from jaxsel.plots import canvas, scatter
from jaxsel.plots.canvas import BLUE, GREEN, LineStyle
from jaxsel.plots.options import RelationStyle, describe_published_relation
from jaxsel.plots.relation import EXPECTED_LABEL, draw_uncertainty

GRID_POINT_COUNT = 60


def has_offset_figure(prediction: RelationPrediction, style: RelationStyle) -> bool:
    """Return whether redshifts differ, or there is a published relation to compare with."""
    return bool(style.reference or np.ptp(np.concatenate([get_redshifts(rows) for rows in prediction.rows.values()])))


def plot_offsets(prediction: RelationPrediction, style: RelationStyle) -> Figure:
    figure, (axes,) = canvas.create_panels(1, canvas.SINGLE_PANEL_SIZE)
    references = {sample: prediction.build_reference(sample, style.reference) for sample in prediction.rows}
    offsets = {sample: prediction.build_offsets(sample, reference) for sample, reference in references.items()}
    scatter.set_limits(axes, list(offsets.values()))
    axes.set_xlim(left=0)
    for sample, sample_style in canvas.assign_styles(offsets):
        is_alone = len(offsets) == 1
        label, marker_style = ("Data", scatter.DATA_STYLE) if is_alone else (f"Sample {sample}", sample_style)
        scatter.draw_objects(axes, offsets[sample], label, marker_style | LineStyle(alpha=0.55), ("z", "the offset"))
        bins, colour = bin_offsets(offsets[sample]), "white" if is_alone else sample_style["color"]
        label = "Binned mean" if offsets[sample].detection_mask.all() else "Binned mean of detections"
        axes.errorbar(*bins[:3], fmt="s", ms=6, color="black", mfc=colour, lw=1.2, capsize=2, zorder=4, label=label)
        if expected := prediction.compute_expected_offsets(sample, references[sample], bins.edges):
            colour = GREEN if is_alone else "0.25"
            axes.plot(*expected, "_-", color=colour, lw=1.2, ms=16, mew=2, zorder=3, label=EXPECTED_LABEL)
    _draw_intrinsic_offsets(axes, prediction, style, np.linspace(*axes.get_xlim(), GRID_POINT_COUNT))
    axes.axhline(0, color="black", lw=0.6, ls=":")
    origin = describe_published_relation(prediction, style.reference) if style.reference else "the relation at $z$ = 0"
    quantity = f"Offset in {style.y_label}" if style.is_plain_regression else r"$\Delta$ log $M_\mathrm{BH}$ [dex]"
    axes.set(xlabel=canvas.AXIS_LABELS["z"], ylabel=f"{quantity}\nfrom {origin}")
    axes.minorticks_on()
    canvas.add_legend(figure)
    return figure


def _draw_intrinsic_offsets(axes: Axes, prediction: RelationPrediction, style: RelationStyle, z: Curve) -> None:
    """Draw the fitted relation's offset at the median host: once, or for each sample if their relations differ."""
    hosts = np.concatenate([rows["log_host"] for rows in prediction.rows.values()])
    log_host, bands = np.median(hosts[np.isfinite(hosts)], keepdims=True), {}
    for sample in prediction.rows:
        # A published relation is a constant, whereas the fitted one's uncertainty at z = 0 cancels in "offset".
        quantity = "relation" if style.reference else "offset"
        table = predict(prediction.result, quantity, grid={"log_host": log_host, "z": z}, sample=sample)
        origin = prediction.build_reference(sample, style.reference)(log_host) if style.reference else 0.0
        bands[sample] = np.array([table[name] for name in ("value", "lower", "upper")]) - origin

    first = bands[prediction.first_sample]
    series = [("Intrinsic offset", BLUE if len(bands) == 1 else "black", first)]
    if not all(np.array_equal(band, first) for band in bands.values()):
        styles = canvas.assign_styles(bands)
        series = [(f"Intrinsic offset: {sample}", line["color"], bands[sample]) for sample, line in styles]
    bottom, top = axes.get_ylim()
    for label, colour, (value, lower, upper) in series:
        axes.plot(z, value, color=colour, label=label)
        draw_uncertainty(axes, z, lower, upper, colour)
        bottom, top = min(bottom, value.min() - 0.05 * (top - bottom)), max(top, value.max() + 0.05 * (top - bottom))
    axes.set_ylim(min(bottom, -0.05 * (top - bottom)), max(top, 0.05 * (top - bottom)))
