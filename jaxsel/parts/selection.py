"""A survey's selection on luminosity and redshift, as arrays that a compiled program takes."""

import abc
import math
from collections.abc import Callable
from types import ModuleType
from typing import Literal, NamedTuple, Self, cast

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Float

from jaxsel.errors import InputError
from jaxsel.numerics.arrays import AnyArray, Columns, FloatLike, get_namespace
from jaxsel.parts.base import Part, Range, option, table
from jaxsel.parts.limits import MAGNITUDE, REDSHIFT, check_values

HARD_LIMIT_RATIO = 10  # a completeness that falls by this factor in one step of a table marks a hard limit

type CompletenessFunction = Callable[[FloatLike, FloatLike], AnyArray]  # of magnitude and redshift


def _locate_cell(
    nodes: AnyArray, x: FloatLike, xp: ModuleType, is_equispaced: bool = False
) -> tuple[AnyArray, AnyArray]:
    """Return the index of the cell that contains x, and the fraction along it. x is clipped to the nodes' range."""
    nodes, x = xp.asarray(nodes), xp.asarray(x)
    if is_equispaced:  # a search would be most of a fit's cost
        position = xp.clip((x - nodes[0]) * ((len(nodes) - 1) / (nodes[-1] - nodes[0])), 0, len(nodes) - 1)
        cell = xp.maximum(xp.ceil(position).astype(np.int32) - 1, 0)
        return cell, position - cell
    cell = xp.clip(xp.searchsorted(nodes, x) - 1, 0, len(nodes) - 2)
    return cell, xp.clip((x - nodes[cell]) / (nodes[cell + 1] - nodes[cell]), 0, 1)


class Completeness(Part):
    """The fraction of objects that a survey detects. A subclass implements `__call__` and `faint_limit`."""

    default_kind = "table"

    magnitude: Literal["i_mag", "abs_i_mag", "abs_1450_mag"] = option(
        description="Magnitude that the completeness is a function of."
    )

    @abc.abstractmethod
    def __call__(self, magnitude: FloatLike, z: FloatLike) -> AnyArray:
        """Evaluate the completeness. A subclass that does not override `prepare` must be traceable.

        Args:
            magnitude: The magnitude that the field `magnitude` names.
            z: The redshift, which broadcasts against `magnitude`.

        Returns:
            The completeness, from 0 to 1.
        """

    @abc.abstractmethod
    def faint_limit(self, z: np.ndarray) -> np.ndarray:
        """Give the depth of the survey.

        Args:
            z: The redshifts.

        Returns:
            The magnitude beyond which the completeness is zero, at each redshift or for all of them.
        """

    def get_z_range(self) -> Range:
        """Return the redshifts between which the completeness is known."""
        return 0.0, math.inf

    def prepare(self) -> CompletenessFunction:
        """Return the same function as a traceable pytree, with any NumPy preprocessing done."""
        return self


class _CompletenessGrid(eqx.Module):
    """A completeness that is bilinear inside each cell, and may jump from one magnitude cell to the next."""

    z: Float[np.ndarray, "z"]
    magnitude: Float[np.ndarray, "magnitude"]
    bright: Float[np.ndarray, "z magnitude-1"]  # the completeness at the bright end of each magnitude cell
    faint: Float[np.ndarray, "z magnitude-1"]  # and at its faint end
    is_equispaced: bool = eqx.field(static=True)  # in magnitude

    def __call__(self, magnitude: FloatLike, z: FloatLike) -> AnyArray:
        xp = get_namespace(self, magnitude, z)
        cells = jax.tree.map(xp.asarray, self)
        (i, z_fraction), (j, magnitude_fraction) = (
            _locate_cell(cells.z, z, xp),
            _locate_cell(cells.magnitude, magnitude, xp, self.is_equispaced),
        )
        lower, upper = (
            (1 - magnitude_fraction) * cells.bright[row, j] + magnitude_fraction * cells.faint[row, j]
            for row in (i, i + 1)
        )
        return xp.where(magnitude <= cells.magnitude[-1] + 1e-9, (1 - z_fraction) * lower + z_fraction * upper, 0.0)


class _CompletenessCurve(NamedTuple):
    """The completeness at one redshift."""

    magnitude: Float[np.ndarray, "magnitude"]
    bright: Float[np.ndarray, "magnitude-1"]
    faint: Float[np.ndarray, "magnitude-1"]

    @classmethod
    def from_values(cls, magnitude: np.ndarray, values: np.ndarray) -> Self:
        bright, faint = values[:-1], values[1:]
        # Tables mark a survey's limit with a row of zeros. The completeness keeps its brighter value up to that row.
        return cls(magnitude, bright, np.where(HARD_LIMIT_RATIO * faint < bright, bright, faint))

    @property
    def faint_limit(self) -> float:
        return self.magnitude[1:].max(where=self.bright + self.faint > 0, initial=-np.inf)


class _RaggedCompletenessGrid(eqx.Module):
    """Curves with different magnitudes at each redshift. They are concatenated, so that one search finds a cell."""

    z: Float[np.ndarray, "z"]
    magnitude_range: Float[np.ndarray, "2"]  # encloses all curves
    offsets: Float[np.ndarray, "z"]  # added to each curve's magnitudes, so that `nodes` ascends
    nodes: Float[np.ndarray, "node"]
    bright: Float[np.ndarray, "node-1"]
    faint: Float[np.ndarray, "node-1"]

    @classmethod
    def from_curves(cls, z: np.ndarray, curves: list[_CompletenessCurve]) -> Self:
        low, high = min(curve.magnitude[0] for curve in curves), max(curve.magnitude[-1] for curve in curves)
        offsets = (high - low + 2) * np.arange(len(z))
        # Each curve gains a constant cell at its bright end, and a cell of zero that reaches the next curve.
        nodes = [np.r_[low - 1, curve.magnitude] + offset for curve, offset in zip(curves, offsets, strict=True)]
        return cls(
            z,
            np.array([low - 0.5, high + 0.5]),
            offsets,
            np.concatenate([*nodes, [high + 1 + offsets[-1]]]),
            np.concatenate([np.r_[curve.bright[0], curve.bright, 0] for curve in curves]),
            np.concatenate([np.r_[curve.bright[0], curve.faint, 0] for curve in curves]),
        )

    def __call__(self, magnitude: FloatLike, z: FloatLike) -> AnyArray:
        xp = get_namespace(self, magnitude, z)
        cells = jax.tree.map(xp.asarray, self)
        i, z_fraction = _locate_cell(cells.z, z, xp)

        def evaluate_curve(row: AnyArray) -> AnyArray:
            j, fraction = _locate_cell(cells.nodes, xp.clip(magnitude, *cells.magnitude_range) + cells.offsets[row], xp)
            return (1 - fraction) * cells.bright[j] + fraction * cells.faint[j]

        return (1 - z_fraction) * evaluate_curve(i) + z_fraction * evaluate_curve(i + 1)


class TableCompleteness(Completeness):
    """Linear in magnitude, then in redshift. Constant beyond the bright end, and zero beyond the faint end."""

    kind = "table"

    table: Columns = table(
        "z",
        "magnitude",
        "completeness",
        description="Completeness from 0 to 1, with two or more magnitudes at each redshift.",
        unit="mag",
    )

    def __check_init__(self) -> None:
        self.prepare()
        check_values(self.table["z"], "table.z", REDSHIFT)
        check_values(self.table["magnitude"], "table.magnitude", MAGNITUDE)

    def __call__(self, magnitude: FloatLike, z: FloatLike) -> AnyArray:
        return self.prepare()(magnitude, z)

    def faint_limit(self, z: np.ndarray) -> np.ndarray:
        curves = self._split_curves()
        limits = np.array([curve.faint_limit for curve in curves.values()])
        limits = np.maximum(limits, np.min(self.table["magnitude"]))
        cell, _ = _locate_cell(np.array(list(curves)), z, np)
        return np.maximum(limits[cell], limits[cell + 1])

    def get_z_range(self) -> Range:
        return float(np.min(self.table["z"])), float(np.max(self.table["z"]))

    def prepare(self) -> _CompletenessGrid | _RaggedCompletenessGrid:
        curves = self._split_curves()
        z, magnitude = np.array(list(curves)), next(iter(curves.values())).magnitude
        if not all(np.array_equal(curve.magnitude, magnitude) for curve in curves.values()):
            return _RaggedCompletenessGrid.from_curves(z, list(curves.values()))
        bright, faint = np.array([(curve.bright, curve.faint) for curve in curves.values()]).swapaxes(0, 1)
        return _CompletenessGrid(z, magnitude, bright, faint, bool(np.ptp(np.diff(magnitude)) < 1e-9))

    def _split_curves(self) -> dict[float, _CompletenessCurve]:
        """Return the curve of each redshift, in ascending order. Raise InputError if the table is invalid."""
        columns = np.array([self.table[name] for name in ("z", "magnitude", "completeness")], float)
        z, magnitude, values = columns[:, np.lexsort(columns[1::-1])]
        if not (np.isfinite(columns).all() and np.all((values >= 0) & (values <= 1)) and values.any()):
            raise InputError("needs finite numbers, and a completeness from 0 to 1 that is not all zero.", "table")
        redshifts, starts, counts = np.unique(z, return_index=True, return_counts=True)
        if len(redshifts) < 2 or counts.min() < 2 or np.any((np.diff(z) == 0) & (np.diff(magnitude) == 0)):
            raise InputError(
                f"needs at least 2 redshifts, each with at least 2 magnitudes and none repeated; it has {len(z)} rows "
                f"for {len(redshifts)} redshifts and {len(np.unique(magnitude))} magnitudes. Check its `columns`.",
                "table",
            )
        _check_magnitudes(magnitude, self.magnitude)
        curves = map(_CompletenessCurve.from_values, np.split(magnitude, starts[1:]), np.split(values, starts[1:]))
        return dict(zip(redshifts.tolist(), curves, strict=True))


class FieldsCompleteness(Completeness):
    """Fields of different depths. Each is complete down to its own limit."""

    kind = "fields"

    limits: tuple[float, ...] = option(description="Faint limit of each field.", unit="mag", **MAGNITUDE)
    areas: tuple[float, ...] = option(
        gt=0, description="Area of each field. `survey.area_deg2` is divided in these proportions."
    )

    def __check_init__(self) -> None:
        if not len(self.limits) == len(self.areas) > 0:
            raise InputError("needs one number above 0 for each of `limits`.", "areas")
        _check_magnitudes(np.array(self.limits), self.magnitude)

    def __call__(self, magnitude: FloatLike, z: FloatLike) -> AnyArray:
        return self.prepare()(magnitude, z)

    def faint_limit(self, z: np.ndarray) -> np.ndarray:
        return np.full(np.shape(z), max(self.limits))

    def prepare(self) -> _CompletenessGrid:
        limits = np.unique(self.limits)
        area_fractions = np.tile((limits[:, None] <= self.limits) @ np.array(self.areas) / sum(self.areas), (2, 1))
        return _CompletenessGrid(
            np.arange(2.0), np.r_[limits[0] - 1, limits], area_fractions, area_fractions, is_equispaced=False
        )


def _check_magnitudes(values: np.ndarray, kind: str) -> None:
    if not np.isfinite(values).all() or np.any((values > 0) != (kind == "i_mag")):
        raise InputError(f"is {kind!r}, but the values run from {values.min():g} to {values.max():g}.", "magnitude")


class RedshiftCurve(eqx.Module):
    """A function of redshift, linear between nodes that are evenly spaced in ln z."""

    z_range: Float[np.ndarray, "2"]
    values: Float[np.ndarray, "node"]

    @staticmethod
    def compute_nodes(z_range: Range) -> np.ndarray:
        return np.geomspace(*z_range, 4096)

    def __call__[Values: (np.ndarray, jax.Array)](self, z: Values) -> Values:
        xp = get_namespace(self, z)
        (low, high), values = self.z_range, xp.asarray(self.values)
        position = xp.log(xp.clip(z, low, high) / low) / xp.log(high / low) * (len(values) - 1)
        cell = xp.clip(position.astype(int), 0, len(values) - 2)
        return values[cell] + (position - cell) * (values[cell + 1] - values[cell])


class Selection(eqx.Module):
    """The result of `Survey.build_selection`. Each method can be traced, broadcasts, and also takes NumPy arrays."""

    low: np.ndarray | RedshiftCurve  # the lowest log L that is selected: a scalar, or a function of redshift
    high: np.ndarray | RedshiftCurve
    volume_per_z2: RedshiftCurve | None = None  # dV/dz over z², which stays smooth down to z = 0
    completeness_function: CompletenessFunction | None = None
    zero_point: RedshiftCurve | None = None  # magnitude + 2.5 log L

    @property
    def has_completeness(self) -> bool:
        return self.completeness_function is not None

    def get_limits[Values: (np.ndarray, jax.Array)](self, z: Values) -> tuple[Values, Values]:
        """Return the lowest and highest log L that is selected, for a `z` that `Survey.check_redshifts` accepts."""
        xp = get_namespace(self, z)
        low, high = (
            end(z) if isinstance(end, RedshiftCurve) else xp.broadcast_to(end, xp.shape(z))
            for end in (self.low, self.high)
        )
        return low, high

    def completeness[Values: (np.ndarray, jax.Array)](self, log_l: Values, z: Values) -> Values:
        """Return the fraction of objects that is detected, for log L inside the limits."""
        if self.zero_point is None or self.completeness_function is None:
            return get_namespace(log_l, z).ones(np.broadcast_shapes(np.shape(log_l), np.shape(z)))
        return cast(Values, self.completeness_function(self.zero_point(z) - 2.5 * log_l, z))

    def volume[Values: (np.ndarray, jax.Array)](self, z: Values) -> Values:
        """Return dV/dz of the whole sky, in Mpc³."""
        if self.volume_per_z2 is None:
            raise InputError("is required, as [low, high].", "survey.z")
        return z**2 * self.volume_per_z2(z)
