"""The figure of a fitted relation: black-hole mass against host."""

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxsel.analysis.prediction import Curve, RelationPrediction, get_redshifts, predict
from jaxsel.plots import canvas, scatter
from jaxsel.plots.canvas import BLUE, GREEN, RED, LineStyle
from jaxsel.plots.options import RelationStyle, describe_published_relation

if TYPE_CHECKING:
    from astropy.table import Table

EXPECTED_LABEL, UNCERTAINTY_LABEL = "Expected to be observed", "Its uncertainty (68%)"
GRID_POINT_COUNT = 120
OVERLAY_STYLES = [LineStyle(color="black", ls=dashes, lw=1) for dashes in ("-.", (0, (7, 3)), (0, (1, 1)))]
OVERLAY_STYLES += [style | LineStyle(color="#CC79A7") for style in OVERLAY_STYLES]


def plot_relation(prediction: RelationPrediction, style: RelationStyle) -> Figure:
    samples = list(prediction.rows)
    groups = [samples] if style.combine_samples else [[sample] for sample in samples]
    figure, panels = canvas.create_panels(len(groups), (3.4, 3.2) if len(groups) > 1 else canvas.SINGLE_PANEL_SIZE, 3)
    for axes, group in zip(panels, groups, strict=True):
        log_host = draw_samples(axes, prediction, group, style)
        if len(group) == 1:
            _draw_sample_lines(axes, prediction, group[0], log_host)
        else:
            _draw_shared_lines(axes, prediction, log_host)
        for name, line_style in zip(style.overlay, itertools.cycle(OVERLAY_STYLES)):
            label, log_mbh = describe_published_relation(prediction, name), prediction.build_reference(group[0], name)
            draw_relation_line(axes, log_host, log_mbh(log_host), line_style, label)
    canvas.add_legend(figure)
    return figure


def draw_sample(axes: Axes, prediction: RelationPrediction, sample: str) -> Curve:
    """As `draw_samples`, for one sample and the default options."""
    return draw_samples(axes, prediction, [sample], RelationStyle.resolve(prediction, {}))


def draw_samples(axes: Axes, prediction: RelationPrediction, samples: Sequence[str], style: RelationStyle) -> Curve:
    """Draw the objects, scale the axes to them, and return a grid of log_host that spans the x axis."""
    points_by_sample = {sample: prediction.build_points(sample) for sample in samples}
    scatter.set_limits(axes, list(points_by_sample.values()))
    names = ("x", "y") if style.is_plain_regression else ("the host", "the mass")
    for sample, sample_style in canvas.assign_styles(samples):
        label, marker_style = (f"Sample {sample}", sample_style) if len(samples) > 1 else ("Data", scatter.DATA_STYLE)
        scatter.draw_objects(axes, points_by_sample[sample], label, marker_style, names)
        if (outliers := prediction.find_outliers(sample)) is not None and len(outliers.x.values):
            label = "Outlier (probability > 0.5)"
            axes.plot(outliers.x.values, outliers.y.values, "o", ms=8, mfc="none", mec=RED, mew=0.9, label=label)
    covariates = ", ".join(map(canvas.escape_text, prediction.model.covariates))
    y_label = f"{style.y_label}\nless the term of {covariates}" if covariates else style.y_label
    axes.set(xlabel=style.x_label, ylabel=y_label)
    axes.minorticks_on()
    return np.linspace(*axes.get_xlim(), GRID_POINT_COUNT)


def draw_intrinsic_relation(axes: Axes, prediction: RelationPrediction, sample: str, log_host: Curve, z: float) -> None:
    _draw_table(axes, predict(prediction.result, "relation", grid=log_host, z=z, sample=sample), BLUE)


def draw_relation_line(axes: Axes, log_host: Curve, log_mbh: Curve, style: LineStyle | str, label: str) -> None:
    """Draw a line in a style or a colour. The y axis extends to its median, since a sample may lie far above it."""
    axes.plot(log_host, log_mbh, label=label, **(LineStyle(color=style) if isinstance(style, str) else style))
    (bottom, top), median = axes.get_ylim(), np.median(log_mbh)
    margin = 0.05 * (top - bottom)
    axes.set_ylim(min(bottom, median - margin), max(top, median + margin))


def draw_uncertainty(axes: Axes, x: Curve, lower: Curve, upper: Curve, colour: str) -> None:
    axes.fill_between(x, lower, upper, color=colour, alpha=0.2, lw=0, label=UNCERTAINTY_LABEL)


def _draw_sample_lines(axes: Axes, prediction: RelationPrediction, sample: str, log_host: Curve) -> None:
    z = float(np.median(get_redshifts(prediction.rows[sample])))
    draw_intrinsic_relation(axes, prediction, sample, log_host, z)
    if (uncorrected := prediction.compute_uncorrected_relation(sample, log_host, z)) is not None:
        axes.plot(log_host, uncorrected, color=RED, ls="--", label="Uncorrected fit")
    if expected := prediction.compute_expected_relation(sample):
        axes.plot(*expected, color=GREEN, lw=2, label=EXPECTED_LABEL)
    canvas.set_title(axes, sample, f"z = {z:.2f}" if z else "")


def _draw_shared_lines(axes: Axes, prediction: RelationPrediction, log_host: Curve) -> None:
    """Draw the relation at each sample's median redshift in that sample's colour, or once if all are equal."""
    tables = {
        sample: predict(prediction.result, "relation", grid=log_host, z=np.median(get_redshifts(rows)), sample=sample)
        for sample, rows in prediction.rows.items()
    }
    first = tables[prediction.first_sample]
    if all(np.array_equal(table[name], first[name]) for table in tables.values() for name in ("value", "scatter")):
        _draw_table(axes, first, "black")
        return
    for sample, style in canvas.assign_styles(tables):
        table, label = tables[sample], f"Intrinsic: {sample}, z = {tables[sample]['z'][0]:.2f}"
        draw_relation_line(axes, log_host, np.asarray(table["value"]), style["color"], label)
        draw_uncertainty(axes, log_host, table["lower"], table["upper"], style["color"])


def _draw_table(axes: Axes, table: "Table", colour: str) -> None:
    log_host, mean, width = (np.asarray(table[name]) for name in ("log_host", "value", "scatter"))
    draw_relation_line(axes, log_host, mean, colour, "Intrinsic relation")
    draw_uncertainty(axes, log_host, table["lower"], table["upper"], colour)
    for sign in (-1, 1):
        axes.plot(log_host, mean + sign * width, color=colour, ls=":", lw=1, label="Its scatter (±σ)")
