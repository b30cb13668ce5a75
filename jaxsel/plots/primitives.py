"""Intervals, histograms, contours and point sets, drawn on given axes."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, Unpack

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from numpy.typing import ArrayLike

from jaxsel.plots.canvas import BLUE, LineStyle
from jaxsel.results.schema import ParameterEntry

type Coordinates = Float[np.ndarray, "point"]
type BinEdges = Float[np.ndarray, "edge"]

MAX_MARKER_COUNT = 5000  # more points are drawn as a density map
MISSING_ENTRY = ParameterEntry(value=None)
BAND_OPACITY = {0.954: 0.13, 0.683: 0.25}  # by enclosed fraction


def collect_field(
    entries: Iterable[ParameterEntry], key: Literal["value", "lower", "upper", "truth", "ess", "r_hat"]
) -> Coordinates:
    """Return one field of each entry, with NaN where it is None or absent."""
    return np.array([entry.get(key) for entry in entries], float)


def complete_interval(entry: ParameterEntry | None) -> ParameterEntry:
    """Return `entry`, with ± its standard error as the interval if it has none."""
    entry = entry or MISSING_ENTRY
    value, error = entry["value"], entry.get("error")
    if "lower" not in entry and value is not None and error:
        return {**entry, "lower": value - error, "upper": value + error}
    return entry


def draw_intervals(
    axes: Axes,
    positions: ArrayLike,
    entries: Sequence[ParameterEntry],
    label: str,
    horizontal: bool = False,
    **overrides: Unpack[LineStyle],
) -> None:
    """Draw each entry's value, and a bar from `lower` to `upper`. An open end is an arrow."""
    positions = np.asarray(positions, float)
    value, lower, upper = (collect_field(entries, key) for key in ("value", "lower", "upper"))
    axis_order = slice(None, None, -1 if horizontal else 1)
    style = LineStyle(marker="o", ms=4, ls="none", color=BLUE) | overrides
    axes.plot(*(positions, value)[axis_order], label=label, **style)
    arrow_length, colour = np.nanmax(np.r_[0, upper - value, value - lower]) or 1.0, style["color"]
    for end, sign, arrows in ((lower, -1, "v<"), (upper, 1, "^>")):
        open_mask = np.isnan(end)
        tips = np.where(open_mask, value + sign * arrow_length, end)
        (axes.hlines if horizontal else axes.vlines)(positions, value, tips, color=colour, lw=1)
        axes.plot(
            *(positions[open_mask], tips[open_mask])[axis_order], arrows[horizontal], ms=4, color=colour, mfc="none"
        )


def dodge_positions(
    positions: ArrayLike, all_positions: ArrayLike, series_index: int, series_count: int, is_log: bool = False
) -> Coordinates:
    """Shift the `positions` of one series slightly, so that the bars of several series do not overlap."""
    gaps = np.diff(np.unique(np.log(np.asarray(all_positions)) if is_log else all_positions))
    shift = (series_index - (series_count - 1) / 2) * min(0.13, 0.7 / series_count) * (gaps.min() if len(gaps) else 1.0)
    return np.asarray(positions) * np.exp(shift) if is_log else np.asarray(positions) + shift


def draw_histograms(axes: Axes, series: Mapping[str, tuple[Coordinates, str]]) -> None:
    """Draw `series`, which has values and a colour for each label, in shared bins that exclude far outliers."""
    pooled = np.concatenate([values for values, _ in series.values()])
    if not len(pooled):
        return
    low, high = np.quantile(pooled, [0.005, 0.995])
    margin, max_length = 0.1 * (high - low) or 1e-6, max(len(values) for values, _ in series.values())
    edges = np.linspace(low - margin, high + margin, int(np.clip(1.5 * max_length**0.5, 10, 60)))
    for label, (values, colour) in series.items():
        counts = np.histogram(values, edges)[0]
        axes.stairs(counts, edges, color=colour, alpha=0.3 / len(series), fill=True)
        axes.stairs(counts, edges, color=colour, lw=1.2, label=label)


def choose_contour_bins(x: Coordinates, y: Coordinates) -> list[BinEdges]:
    """Return the bin edges along each axis, as fine as the number of points allows."""
    bin_count = int(np.clip(2.8 * len(x) ** 0.28, 20, 90))
    ranges = (np.quantile(v, [0.0005, 0.9995]) + np.array([-1, 1]) * (0.7 * np.std(v) or 1e-9) for v in (x, y))
    return [np.linspace(low, high, bin_count + 1) for low, high in ranges]


def draw_contours(
    axes: Axes,
    x: Coordinates,
    y: Coordinates,
    fractions: Sequence[float],
    label: str,
    bins: list[BinEdges] | None = None,
    **overrides: Unpack[LineStyle],
) -> None:
    """Draw the contours that enclose `fractions` of the points. Sets with the same `bins` are smoothed equally."""
    from scipy.ndimage import gaussian_filter

    counts, *edges = np.histogram2d(x, y, bins or choose_contour_bins(x, y))
    density = gaussian_filter(counts, 1.0, mode="constant")
    descending = np.sort(density, axis=None)[::-1]
    levels = np.unique(descending[np.searchsorted(np.cumsum(descending) / descending.sum(), fractions)])
    style = LineStyle(color=BLUE, ls="-", lw=1.2) | overrides
    centres = (0.5 * (edge[1:] + edge[:-1]) for edge in edges)
    axes.contour(*centres, density.T, levels, colors=style["color"], linestyles=style["ls"], linewidths=style["lw"])
    axes.plot([], [], label=label, **style)


def draw_points(axes: Axes, x: Coordinates, y: Coordinates, label: str, **overrides: Unpack[LineStyle]) -> None:
    """Draw markers, or a density map if there are more than MAX_MARKER_COUNT points."""
    if len(x) <= MAX_MARKER_COUNT:
        size = float(np.clip(9 / max(len(x), 1) ** 0.2, 1.5, 4.5))
        axes.plot(x, y, mew=0, label=label, **LineStyle(marker="o", color="0.35", ls="none", ms=size) | overrides)
        return
    colour_map = LinearSegmentedColormap.from_list("", ["0.93", "0.45"])
    axes.hexbin(x, y, gridsize=70, bins="log", cmap=colour_map, linewidths=0, rasterized=True, zorder=0)
    axes.plot([], [], "h", color="0.6", ms=6, mew=0, label=f"{label}, shaded by log density")
