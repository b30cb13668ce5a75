"""Figures of a fitted population of quasars."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxsel.analysis.prediction import Band, Bands, Curve, PopulationPrediction
from jaxsel.parts.efficiency import LOG_EFFICIENCY_RANGE
from jaxsel.plots import canvas, primitives
from jaxsel.plots.canvas import AXIS_LABELS, BLUE, RED
from jaxsel.population.population import LUMINOSITY_COLUMN

if TYPE_CHECKING:
    from astropy.table import Table

CONTOUR_FRACTIONS, CONTOUR_LABEL = (0.5, 0.8, 0.95), "50, 80 and 95%"
MIN_CONTOUR_OBJECT_COUNT = 500
MAX_ROUNDING_STEP = 0.1  # dex
FUNCTION_COLUMNS = {
    "mass_function": "log_mbh",
    "eddington_distribution": "log_edd",
    "luminosity_function": LUMINOSITY_COLUMN,
}
DENSITY_LABEL = r"log $\Phi$ [Mpc$^{-3}$ dex$^{-1}$]"
BAND_SUFFIXES = {0.954: "_95", 0.683: ""}  # of a table's columns, by the key of `primitives.BAND_OPACITY`


def list_plotters(prediction: PopulationPrediction) -> canvas.Plotters:
    plotters: canvas.Plotters = {"plane": lambda: plot_plane(prediction)}
    if prediction.model.efficiency is not None:
        plotters["efficiency"] = lambda: plot_efficiency(prediction)
    return plotters | {"distributions": lambda: plot_distributions(prediction)}


def plot_plane(prediction: PopulationPrediction) -> Figure:
    count = len(prediction.rows)
    figure, panels = canvas.create_panels(count, canvas.SINGLE_PANEL_SIZE if count == 1 else (3.3, 3.0), 3)
    for axes, sample in zip(panels, prediction.rows, strict=True):
        draw_plane(axes, prediction, sample)
        canvas.set_title(axes, sample)
    canvas.add_legend(figure)
    return figure


def plot_efficiency(prediction: PopulationPrediction) -> Figure:
    figure, (axes,) = canvas.create_panels(1, (4.6, 3.2))
    table = draw_efficiency(axes, prediction)
    efficiency = prediction.build_sample_model(prediction.first_sample, prediction.result.values).efficiency
    if efficiency is not None and efficiency.scatter:
        for offset in (-efficiency.scatter, efficiency.scatter):
            edge = efficiency(prediction.log_mbh_grid, offset)
            axes.plot(prediction.log_mbh_grid, edge, color=BLUE, ls=":", lw=1, label="Scatter (±σ)")
    _shade_data_range(axes, table, "log_mbh")
    canvas.add_legend(figure)
    return figure


def plot_distributions(prediction: PopulationPrediction) -> Figure:
    """Draw the mass, Eddington-ratio and luminosity functions beside 1/Vmax, with a row for each redshift bin."""
    edges = prediction.redshift_edges
    figure, panels = canvas.create_grid(len(edges) - 1, 3, (2.25, 1.9 + 0.6 * (len(edges) == 2)), "col", sharey=True)
    estimates, peak = [], 0.0
    for column_panels, (quantity, name) in zip(panels.T, FUNCTION_COLUMNS.items(), strict=True):
        function, binned = prediction.tabulate_function(quantity)
        for axes, z in zip(column_panels, np.unique(binned["z"]), strict=True):
            curve = function[function["z"] == z]
            draw_bands(axes, curve[name], _read_log_bands(curve), "Intrinsic")
            _draw_binned_estimate(axes, binned[binned["z"] == z], name)
            _shade_data_range(axes, curve, name)
        occupied = binned[binned["count"] > 0]
        estimates += [*occupied["value"]]
        peak = function["value"].max(where=function["in_data_range"], initial=peak)
        axes.set_xlim(occupied[f"{name}_low"].min() - 0.1, occupied[f"{name}_high"].max() + 0.1)
        axes.set_xlabel(AXIS_LABELS[name])
    axes.set_ylim(np.log10(min(estimates)) - 0.9, np.log10(max(peak, *estimates)) + 0.9)
    for row, near, far in zip(panels, edges, edges[1:], strict=False):
        row[0].set_ylabel(DENSITY_LABEL)
        label, size = rf"${near:g} \leq z < {far:g}$", canvas.SMALL_FONT_SIZE
        row[-1].text(0.94, 0.93, label, ha="right", va="top", size=size, transform=row[-1].transAxes)
    canvas.add_legend(figure)
    return figure


def draw_plane(axes: Axes, prediction: PopulationPrediction, sample: str) -> None:
    """Draw the data and the replicas of one sample in measured mass and luminosity."""
    rows, mocks = prediction.rows[sample], prediction.pool_replicas(sample)
    x, y = _dither(rows["log_mbh"]), rows[LUMINOSITY_COLUMN]
    primitives.draw_points(axes, x, y, "Quasars", color="0.6")
    bins = primitives.choose_contour_bins(x, y) if len(x) >= MIN_CONTOUR_OBJECT_COUNT else None
    if bins:
        label = f"Data: {CONTOUR_LABEL}"
        primitives.draw_contours(axes, x, y, CONTOUR_FRACTIONS, label, bins, color="black", ls="--", lw=0.9)
    label = f"Model: {CONTOUR_LABEL}"
    primitives.draw_contours(axes, mocks["log_mbh"], mocks[LUMINOSITY_COLUMN], CONTOUR_FRACTIONS, label, bins, lw=1.5)
    set_plane_labels(axes)


def set_plane_labels(axes: Axes) -> None:
    axes.set(xlabel=f"Measured {AXIS_LABELS['log_mbh']}", ylabel=AXIS_LABELS[LUMINOSITY_COLUMN])


def draw_efficiency(axes: Axes, prediction: PopulationPrediction) -> "Table":
    """Draw the efficiency with its bands, and return its table."""
    table = prediction.tabulate_efficiency()
    configure_efficiency_axes(axes, prediction.log_mbh_grid)
    draw_bands(axes, table["log_mbh"], _read_log_bands(table))
    return table


def configure_efficiency_axes(axes: Axes, log_mbh: Curve) -> None:
    low, high = LOG_EFFICIENCY_RANGE
    axes.set(xlim=log_mbh[[0, -1]], ylim=(low - 0.08, high + 0.08))
    axes.set(xlabel=AXIS_LABELS["log_mbh"], ylabel=r"log radiative efficiency $\epsilon$")


def draw_bands(axes: Axes, x: Curve, bands: Bands, label: str = "Fit") -> None:
    """Draw nested bands and their common middle curve."""
    for fraction, band in bands.items():
        opacity = primitives.BAND_OPACITY[fraction]
        axes.fill_between(x, band.lower, band.upper, color=BLUE, alpha=opacity, lw=0, label=f"{fraction:.0%}")
    axes.plot(x, band.middle, color=BLUE, lw=1.3, label=label)


def _dither(values: Curve) -> Curve:
    """Spread rounded values over their rounding step, which would otherwise alias with the bins of the contours."""
    step = np.diff(np.unique(values)).min(initial=MAX_ROUNDING_STEP) * (len(values) >= MIN_CONTOUR_OBJECT_COUNT)
    return values + step * np.random.default_rng(0).uniform(-0.5, 0.5, len(values))


def _draw_binned_estimate(axes: Axes, table: "Table", name: str) -> None:
    """Draw the occupied bins with their 68% limits, and the model's expectation of them."""
    visible = table[table["expected"] > 0]
    axes.plot(
        visible[name], _take_log(visible["expected"]), color=RED, ls="--", lw=1, label="With selection and errors"
    )
    occupied = table[table["count"] > 0]
    for is_complete, fill, label in ((True, "black", "1/Vmax"), (False, "white", "1/Vmax, partial bin")):
        if len(bins := occupied[occupied["in_data_range"] == is_complete]):
            lower, value, upper = _read_log_bands(bins)[0.683]
            errors = value - lower, upper - value
            axes.errorbar(bins[name], value, errors, fmt="ko", ms=3, mfc=fill, mew=0.7, lw=0.7, zorder=3, label=label)


def _read_log_bands(table: "Table") -> Bands:
    return {
        fraction: Band(*(_take_log(table[key]) for key in (f"lower{suffix}", "value", f"upper{suffix}")))
        for fraction, suffix in BAND_SUFFIXES.items()
    }


def _take_log(values: Curve) -> Curve:
    """Return log10, with a zero far below any axis, so that a curve leaves the panel and does not end."""
    return np.log10(np.maximum(np.asarray(values), 1e-99))


def _shade_data_range(axes: Axes, table: "Table", name: str) -> None:
    if len(values := table[name][table["in_data_range"]]):
        axes.axvspan(values.min(), values.max(), color="0.94", lw=0, zorder=0, label="Constrained range")
