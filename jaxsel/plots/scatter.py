"""Objects with their errors and limits, drawn on given axes."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba
from matplotlib.path import Path
from matplotlib.typing import ColorType

from jaxsel.analysis.prediction import ObjectMask, ScatterPoints
from jaxsel.plots import primitives
from jaxsel.plots.canvas import LineStyle

MAX_ERROR_BAR_COUNT = 300  # a larger sample gets one typical error bar
MAX_ARROW_COUNT = 1000
DATA_STYLE = LineStyle(color="0.35", marker="o")
# A bar at the limit, and an arrow along +x from it.
ARROW_VERTICES = np.array([-0.25j, 0.25j, 0, 1, 0.62 + 0.26j, 1, 0.62 - 0.26j])
ARROW_CODES = [Path.MOVETO, Path.LINETO] * 2 + [Path.MOVETO, Path.LINETO, Path.LINETO]


def draw_objects(axes: Axes, points: ScatterPoints, label: str, style: LineStyle, names: tuple[str, str]) -> None:
    """Draw the detections, their errors, and an arrow for each limit. `names` describe x and y in the legend."""
    x, y, mask, colour = points.x.values, points.y.values, points.detection_mask, style["color"]
    primitives.draw_points(axes, x[mask], y[mask], label, **style)
    for coordinate, direction, name in zip((points.x, points.y), (1, 1j), names, strict=True):
        for sign, kind in ((-1, "Upper"), (1, "Lower")):
            if len(indices := np.flatnonzero(points.finite_mask & (coordinate.limit_signs == sign))):
                indices, vertices = indices[:: -(-len(indices) // MAX_ARROW_COUNT)], sign * direction * ARROW_VERTICES
                marker, size = Path(np.c_[vertices.real, vertices.imag], ARROW_CODES), 18 if len(indices) < 100 else 10
                axes.plot(
                    x[indices],
                    y[indices],
                    label=f"{kind} limit on {name}",
                    **LineStyle(ls="none", color=colour, ms=size),
                    marker=marker,
                    mfc="none",
                    mew=0.04 * size,
                )
    if len(x) <= MAX_ERROR_BAR_COUNT:
        _draw_errors(axes, points, to_rgba(colour, 0.5 if len(x) < 60 else 0.22))
    elif mask.any():
        _draw_typical_error(axes, points, colour)


def set_limits(axes: Axes, samples: Sequence[ScatterPoints]) -> None:
    """Scale the axes to the objects, with room for a typical error but not for the largest."""
    masks = [points.finite_mask for points in samples]
    for set_range, coordinates in (
        (axes.set_xlim, [points.x for points in samples]),
        (axes.set_ylim, [points.y for points in samples]),
    ):
        values = np.concatenate([c.values[mask] for c, mask in zip(coordinates, masks, strict=True)])
        errors = np.hstack([c.errors[:, mask] for c, mask in zip(coordinates, masks, strict=True)])
        if len(values):
            margin = 0.08 * np.ptp(values) + np.median(errors) or 0.05 * abs(values[0]) or 1.0
            set_range(values.min() - margin, values.max() + margin)


def _draw_errors(axes: Axes, points: ScatterPoints, colour: ColorType) -> None:
    """Draw the 1σ ellipse of a detection whose errors are correlated, and bars for the other objects."""
    x, y, ellipse_mask = points.x, points.y, points.detection_mask & (points.covariance != 0)
    for coordinate in (x, y):
        mask = points.finite_mask & ~ellipse_mask & (coordinate.limit_signs == 0) & coordinate.errors.any(0)
        errors = coordinate.errors[:, mask]
        y_errors, x_errors = (errors, None) if coordinate is y else (None, errors)
        axes.errorbar(x.values[mask], y.values[mask], y_errors, x_errors, fmt="none", ecolor=colour, lw=0.6, zorder=1)
    if ellipse_mask.any():
        outlines = _build_ellipses(points, ellipse_mask) + np.c_[x.values, y.values][ellipse_mask, None]
        ellipses = LineCollection(list(outlines), colors=[colour], lw=0.6, zorder=1, label="Correlated errors (1σ)")
        axes.add_collection(ellipses, autolim=False)


def _draw_typical_error(axes: Axes, points: ScatterPoints, colour: str) -> None:
    """Draw the median errors in the upper left corner."""
    (left, right), (bottom, top), mask = axes.get_xlim(), axes.get_ylim(), points.detection_mask
    x_error, y_error = (np.median(c.errors[:, mask], axis=1, keepdims=True) for c in (points.x, points.y))
    x, y = left + x_error[0] + 0.05 * (right - left), top - y_error[1] - 0.05 * (top - bottom)
    if points.covariance[mask].any():
        outline = np.median(_build_ellipses(points, mask & (points.covariance != 0)), axis=0)
        axes.plot(x + outline[:, 0], y + outline[:, 1], color=colour, lw=0.8, label="Typical error")
    elif x_error.any() or y_error.any():
        axes.errorbar(x, y, y_error, x_error, fmt="none", ecolor=colour, lw=0.8, label="Typical error")


def _build_ellipses(points: ScatterPoints, mask: ObjectMask) -> np.ndarray:
    """Return outlines about the origin, with the axes (object, vertex, coordinate)."""
    x_error, y_error = (coordinate.errors.mean(0)[mask, None] for coordinate in (points.x, points.y))
    angle, phase = np.linspace(0, 2 * np.pi, 41), np.arccos(points.covariance[mask, None] / (x_error * y_error))
    return np.stack([x_error * np.cos(angle), y_error * np.cos(angle - phase)], axis=-1)
