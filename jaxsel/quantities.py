"""The interface by which a model supplies the quantities of `predict`. `analysis.prediction` adds their bands."""

import abc
import math
from collections.abc import Collection, Mapping
from typing import ClassVar, NamedTuple, Self

import equinox as eqx
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxsel.parts import limits
from jaxsel.parts.base import Range

type Points = dict[str, Float[np.ndarray, "point"]]  # by column
type TracedPoints = dict[str, Float[Array, "point"]]

MAX_POINT_COUNT = 100_000
DEVIATE = "deviate"  # the key in `points` of the standard normal variable of a random quantity
GRID_STEP = 0.1  # dex, of a default grid
REDSHIFT_MARGIN = 0.05  # so that the nominal edge of a redshift bin counts as inside the sample's range


class Axis(NamedTuple):
    """One argument of a quantity, and its column in the table.

    Attributes:
        default: The values to use if the caller gives none.
        data_range: The values that the sample constrains.
        valid_range: The values at which the quantity is defined. Any other is an error.
        range_key: The config key that sets `valid_range`, if one does.
    """

    default: Float[np.ndarray, "value"]
    data_range: Range = (-math.inf, math.inf)
    valid_range: Range = (-math.inf, math.inf)
    range_key: str = ""

    @classmethod
    def build_grid(cls, data_range: Range, valid_range: Range, range_key: str = "", margin: float | None = 1.0) -> Self:
        """Return an axis whose default has round values, out to `margin` dex beyond `data_range`.

        With a `margin` of None the axis may have any unit, so the margin and the step scale with `data_range`.
        """
        (low, high), step = data_range, GRID_STEP
        if margin is None:
            margin = (high - low) / 4 or 1.0
            step = 10 ** math.floor(math.log10(margin))
            step /= 2 if margin < 3 * step else 1
        multiples = np.arange(math.floor((low - margin) / step), math.ceil((high + margin) / step) + 1)
        grid = np.unique((multiples / (1 / step)).clip(*valid_range))
        return cls(grid, data_range, valid_range, range_key)

    @classmethod
    def build_redshift(cls, z: Float[np.ndarray, "object"]) -> Self:
        """Return the axis of a sample with the redshifts `z`, whose default is their median."""
        data_range = z.min() - REDSHIFT_MARGIN, z.max() + REDSHIFT_MARGIN
        return cls(np.median(z)[None], data_range, (limits.REDSHIFT["ge"], limits.REDSHIFT["le"]))


class Quantity[ModelT](eqx.Module):
    """A function of the parameters of one sample's model, which `predict` tabulates.

    `__call__` and `compute_columns` are traced, and the fields are their arguments. The other methods run on the host.

    Attributes:
        description: What `value` is, with its unit.
        part_names: The fields of the model that it depends on. Samples that share them all get one table.
            None if each sample has its own value.
        max_pair_count: The number of pairs of a draw and a point, above which a posterior is thinned.
        block_size: The number of such pairs in each compiled call. A fit needs few, so a costly quantity lowers it.
        is_random: Whether it is a random variable at fixed θ. `__call__` then returns its quantile at the standard
            normal `points[DEVIATE]`, and the bands include its spread.
        is_linearised: Whether a fit's bands come from the delta method, as a curved degeneracy requires.
    """

    description: ClassVar[str]
    part_names: ClassVar[tuple[str, ...] | None]
    max_pair_count: ClassVar[int] = 100_000
    block_size: ClassVar[int] = 128
    is_random: ClassVar[bool] = False
    is_linearised: ClassVar[bool] = False

    @classmethod
    def build(cls, model: ModelT) -> Self:
        """Precompute what depends on no parameter that can be fitted.

        Args:
            model: The model of one sample, with its free parameters.

        Raises:
            InputError: If the model lacks a key that the quantity needs. The error names that key.
        """
        return cls()

    @classmethod
    def select_data_columns(cls, model: ModelT, names: Collection[str]) -> list[str]:
        """Return those of the schema's columns that it reads from `data`, whose rows then replace the grid."""
        return []

    @abc.abstractmethod
    def list_axes(self, model: ModelT, rows: Points, given_names: Collection[str]) -> Mapping[str, Axis]:
        """Declare the arguments. The table has a row for each combination of their values.

        Args:
            model: The model, at the best fit.
            rows: The fitted rows, without `weight`.
            given_names: The columns that the caller gave values for, which choose between alternative axes.

        Returns:
            The axes by column name. The first is the one that a plain `grid` sets.
        """

    def adapt_to(self, model: ModelT, rows: Points, points: Points) -> Self:
        """Return the quantity with any fields that depend on the fitted rows or on the points."""
        return self

    @abc.abstractmethod
    def __call__(self, model: ModelT, points: TracedPoints) -> Float[Array, "point"]:
        """Evaluate the quantity before `transform`, on a scale on which it is smooth and roughly linear in θ.

        Args:
            model: The model, at the parameter values to evaluate.
            points: The value of each axis. Each point must be independent of the others.
        """

    def transform(self, values: np.ndarray) -> np.ndarray:
        """Convert the output of `__call__` to `value`, by an increasing function such as `exp` or a clip."""
        return values

    def compute_columns(self, model: ModelT, points: TracedPoints) -> TracedPoints:
        """Return further columns, which are tabulated at the best fit or as posterior medians, without bands."""
        return {}

    def find_constrained(
        self, model: ModelT, fitted: ModelT, rows: Points, points: Points
    ) -> Bool[np.ndarray, "point"] | bool:
        """Return any condition on `in_data_range` beside the axes' `data_range`. `fitted` is without `changes`."""
        return True

    def list_notes(self, model: ModelT, rows: Points, points: Points) -> list[str]:
        """Return the warnings to report, given the model at the best fit. Raise InputError if a point is invalid."""
        return []


class Density[ModelT](Quantity[ModelT]):
    """A positive quantity, whose `__call__` returns its natural logarithm."""

    def transform(self, values: np.ndarray) -> np.ndarray:
        return np.exp(values)


class BinnedEstimator[ModelT](abc.ABC):
    """An estimate from the fitted rows, in bins. `predict` tabulates it for all samples together.

    The `models` of its methods are at the best fit. They and `rows` are by sample.

    Attributes:
        description: What `value` is, with its unit.
    """

    description: ClassVar[str]

    @abc.abstractmethod
    def list_axes(
        self, models: Mapping[str, ModelT], rows: Mapping[str, Points], given_names: Collection[str]
    ) -> Mapping[str, Axis]:
        """Declare the binned columns, as `Quantity.list_axes` does. The values of each axis are its bin edges."""

    @abc.abstractmethod
    def tabulate(self, models: Mapping[str, ModelT], rows: Mapping[str, Points], edges: Points) -> Points:
        """Return the columns of the table, which has a row for each bin."""
