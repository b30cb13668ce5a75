"""The grid columns of the relation's quantities, with the ranges that a sample constrains."""

import math

import numpy as np
from jaxtyping import Float

from jaxsel.model import Rows, is_any_limit
from jaxsel.parts import limits
from jaxsel.parts.base import Range
from jaxsel.parts.eddington import LOG_EDDINGTON
from jaxsel.quantities import Axis
from jaxsel.relation.parts import RelationParts

NO_DATA: Range = (math.inf, -math.inf)
LUMINOSITY_RANGE: Range = (30, 55)


def get_measured_values(rows: Rows, column: str) -> Float[np.ndarray, "object"]:
    """Return the detections of log_host or log_mbh; if there are none, its finite limits."""
    values, finite_mask = rows[column], np.isfinite(rows[column])
    detection_mask = finite_mask & ~is_any_limit(rows, column)
    return values[detection_mask if detection_mask.any() else finite_mask]


def build_redshift_axis(model: RelationParts, rows: Rows) -> Axis:
    return (
        Axis.build_redshift(rows["z"])
        if "z" in rows
        else Axis.build_redshift(np.zeros(1))._replace(data_range=(0, math.inf))
    )


def build_host_axis(model: RelationParts, rows: Rows) -> Axis:
    """Return an axis that admits any value, and whose default starts no lower than `hosts.log_min`."""
    log_min = model.hosts.log_min if model.hosts and model.hosts.log_min is not None else -math.inf
    axis = Axis.build_grid(_get_range(get_measured_values(rows, "log_host")), (log_min, math.inf), margin=None)
    return axis._replace(valid_range=(-math.inf, math.inf))


def build_mass_axis(model: RelationParts, rows: Rows) -> Axis:
    data_range = _get_range(get_measured_values(rows, "log_mbh") - model.mass_error.bias)
    return Axis.build_grid(data_range, (limits.LOG_MBH["ge"], limits.LOG_MBH["le"]))


def build_ratio_axis(model: RelationParts, rows: Rows) -> Axis:
    bounds, widest = model.eddington.range, (limits.LOG_EDDINGTON_RATIO["ge"], limits.LOG_EDDINGTON_RATIO["le"])
    axis = Axis.build_grid((-3, 0), bounds or widest, "eddington.range" if bounds else "")
    if "log_lbol" not in rows:
        return axis._replace(data_range=NO_DATA)
    log_edd = rows["log_lbol"] - LOG_EDDINGTON - rows["log_mbh"] + model.mass_error.bias
    return axis._replace(data_range=_get_range(log_edd[np.isfinite(log_edd)]))


def build_luminosity_axis(rows: Rows, offset: float) -> Axis:
    """Return the axis of log L_bol − `offset`."""
    if "log_lbol" not in rows:
        return Axis.build_grid((44, 47), LUMINOSITY_RANGE)._replace(data_range=NO_DATA)
    return Axis.build_grid(_get_range(rows["log_lbol"] - offset), LUMINOSITY_RANGE)


def _get_range(values: np.ndarray) -> Range:
    return float(values.min(initial=math.inf)), float(values.max(initial=-math.inf))
