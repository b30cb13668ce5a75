"""The points at which a quantity is tabulated."""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Bool
from numpy.typing import ArrayLike

from jaxsel.errors import InputError, suggest_name
from jaxsel.quantities import MAX_POINT_COUNT, Axis, Points

type Grid = ArrayLike | Mapping[str, ArrayLike] | None

FIRST_AXIS = ""  # the name of the values of a `grid` that names no column


def parse_grid(grid: Grid, z: ArrayLike | None) -> Points:
    """Return the values that the caller gave, by column."""
    given = dict(grid) if isinstance(grid, Mapping) else {} if grid is None else {FIRST_AXIS: grid}
    if z is not None and "z" in given:
        raise InputError("is given twice, by itself and in grid. Remove one.", "z")
    return {name: _parse_values(name, values) for name, values in (given | ({} if z is None else {"z": z})).items()}


def build_points(quantity_name: str, axes: Mapping[str, Axis], given: Points) -> Points:
    """Return each combination of the axes' values, with the first axis varying fastest."""
    columns = np.meshgrid(*_resolve_axes(quantity_name, axes, given).values(), indexing="ij")
    return {name: column.ravel("F").astype(float) for name, column in zip(axes, columns, strict=True)}


def build_bin_edges(quantity_name: str, axes: Mapping[str, Axis], given: Points) -> Points:
    """Return the values of each axis, which must be able to serve as the edges of bins."""
    edges = _resolve_axes(quantity_name, axes, given)
    for name, values in edges.items():
        if len(values) < 2 or np.any(np.diff(values) <= 0):
            message = (
                f"{quantity_name!r} takes the edges of its bins in {name}: two or more values, in ascending order."
            )
            raise InputError(message, "z" if name == "z" else "grid")
    return edges


def _resolve_axes(quantity_name: str, axes: Mapping[str, Axis], given: Points) -> Points:
    """Return the given or the default values of each axis."""
    if given and not axes:
        raise InputError(f"{quantity_name!r} is one number for the survey. Change its keys, such as survey.z.", "grid")
    given = dict(given)
    if FIRST_AXIS in given:
        if (first_name := next(iter(axes))) in given:
            raise InputError(f"has values of {first_name} twice.", "grid")
        given[first_name] = given.pop(FIRST_AXIS)
    for name, values in given.items():
        if name not in axes:
            raise InputError(f"{quantity_name!r} has no axis {name!r}. {suggest_name(name, axes)}", "grid")
        _check_range(name, values, axes[name])
    values_by_axis = [given.get(name, axis.default) for name, axis in axes.items()]
    if (count := np.prod([float(len(values)) for values in values_by_axis])) > MAX_POINT_COUNT:
        raise InputError(f"has {count:,.0f} points, which exceeds the maximum of {MAX_POINT_COUNT:,}.", "grid")
    return dict(zip(axes, values_by_axis, strict=True))


def find_points_in_range(axes: Mapping[str, Axis], points: Points) -> Bool[np.ndarray, "#point"]:
    """Return whether each point is inside the `data_range` of every axis."""
    mask = np.ones(1, bool)
    for name, axis in axes.items():
        mask = mask & (axis.data_range[0] <= points[name]) & (points[name] <= axis.data_range[1])
    return mask


def _parse_values(name: str, values: object) -> np.ndarray:
    key = "z" if name == "z" else "grid"
    try:
        array = np.atleast_1d(np.asarray(values, float))
    except (TypeError, ValueError):
        raise InputError(f"must be a number or a list of numbers, not {values!r}.", key) from None
    if array.ndim > 1 or not array.size or not np.isfinite(array).all():
        raise InputError("must be one or more finite numbers, in one dimension.", key)
    return array


def _check_range(name: str, values: np.ndarray, axis: Axis) -> None:
    low, high = axis.valid_range
    # The tolerance admits the rounding error of a grid that was built by adding steps.
    for value in values[(values < low - 1e-9) | (values > high + 1e-9)][:1]:
        source = axis.range_key or "its valid range"
        message = f"{name} = {value:g} is outside {source}, [{low:g}, {high:g}]."
        raise InputError(message, "z" if name == "z" else "grid")
