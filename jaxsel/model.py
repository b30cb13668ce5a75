"""The interfaces that a model implements. Catalogues, inference and the commands depend only on these.

A `Model` holds the parts, and delegates its three jobs: `Schema` defines and validates the columns, `Fitting` builds
the `Likelihood`, and `Simulation` builds each `Simulator`. `analysis.samples` combines several samples.
"""

import abc
import dataclasses
import math
from collections.abc import Collection, Mapping
from typing import ClassVar, NamedTuple, Protocol, Self

import equinox as eqx
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray, Shaped

from jaxsel.errors import InputError
from jaxsel.parts.base import ConfigTable, Part, Range
from jaxsel.parts.free import DataRange, Prior
from jaxsel.parts.mock import MockSettings
from jaxsel.parts.tree import get_parameter_values
from jaxsel.programs import compile_program
from jaxsel.quantities import BinnedEstimator, Quantity

# The columns of one sample, by name. A likelihood also gets `weight`: 1 for an object, and 0 for a padding row.
type Rows = dict[str, Shaped[np.ndarray, "*mock object"]]
type TracedRows = dict[str, Float[Array, "object"]]  # the same, inside a compiled program
type RowsBySample = dict[str, Rows]
type RowMask = Bool[np.ndarray, "object"]
type Scalar = Float[Array, ""]
type StartValues = dict[str, Float[np.ndarray, "mock"]]  # by parameter name; NaN means no estimate

UNNAMED_SAMPLE = ""  # the name of the only sample of a config that has no `samples` table


@dataclasses.dataclass(frozen=True)
class Column:
    """A column of a model's `Schema`.

    Attributes:
        valid_range: The lowest and highest accepted value.
        is_used: Whether the model reads the column. If not, it is listed only for `filter_error`.
        missing_hint: The remedy to show when the table lacks the column. Empty if the column is optional.
        filter_error: Why `data.where` must not select on the column, and the key to use. Empty if it may.
        superseded_by: Earlier columns. The model does not use this one if the table has any of them.
        keep_if_valid: Whether a superseded column is still saved with the rows, unless it has an invalid cell.
        is_measurement: Whether it may have errors, upper limits and blank cells, which `data.unmeasured` handles.
        is_primary_luminosity: Whether it is the luminosity that the likelihood uses, which a preset supplies.
        categories: For a column of names, the number that stands for each in the rows. A table may hold either.
        excludes_ends: Whether the two ends of `valid_range` are invalid.
        alias: Another name of a measurement. Under it, the values and errors are read without any conversion.
    """

    valid_range: Range = (-math.inf, math.inf)
    is_used: bool = True
    missing_hint: str = ""
    filter_error: str = ""
    superseded_by: tuple[str, ...] = ()
    keep_if_valid: bool = False
    is_measurement: bool = False
    is_primary_luminosity: bool = False
    categories: Mapping[str, float] = dataclasses.field(default_factory=dict)
    excludes_ends: bool = False
    alias: str = ""


def get_limit_flag_name(column: str) -> str:
    """Return the name of the column that flags the upper limits in `column`."""
    return f"{column.removeprefix('log_')}_is_limit"


def get_lower_limit_flag_name(column: str) -> str:
    """Return the name of the column that flags the lower limits in `column`."""
    return f"{column.removeprefix('log_')}_is_lower_limit"


def is_any_limit(rows: Rows, column: str) -> RowMask:
    """Return a mask of the rows in which `column` is an upper or a lower limit."""
    no_flags = np.zeros(np.shape(rows[column]))
    return rows.get(get_limit_flag_name(column), no_flags) + rows.get(get_lower_limit_flag_name(column), no_flags) != 0


def impute_error(rows: Rows, column: str, error_name: str, mask: RowMask) -> Float[np.ndarray, "object"]:
    """Return `rows[error_name]`, set where `mask` holds to its median over the detections of `column`."""
    is_detection = ~is_any_limit(rows, column) & (rows.get("weight", 1) > 0)
    return np.where(mask, np.median(rows[error_name][is_detection]), rows[error_name])


class ExtendedTerms(NamedTuple):
    """The terms of an extended likelihood, ln L = `log_density_sum` − `expected_count`."""

    log_density_sum: Scalar  # over the objects
    object_count: Scalar
    expected_count: Scalar


class Likelihood[ModelT, DataT](eqx.Module):
    """ln L of a model's parameters, at one level of numerical precision.

    `DataT` is the type that `prepare` returns. The methods that return starts or another likelihood run on the host.
    The others are traced, and then each number of `model` is an array.
    """

    @property
    def normalisation(self) -> str:
        """For an extended likelihood, the name of the parameter a whose 10^a scales the density; otherwise empty."""
        return ""

    @property
    def noise(self) -> float:
        """The change in ln L that moving quadrature nodes can cause, which the gradient does not include."""
        return 1e-5

    def prepare(self, model: ModelT, rows: TracedRows) -> DataT:
        """Precompute what depends on the rows and on no parameter that can be fitted.

        Args:
            model: The model of the sample.
            rows: Its columns, with `weight`.

        Returns:
            The `data` argument of the other methods; by default, `rows`.
        """
        return rows  # type: ignore[return-value]

    def drop_error_data(self, data: DataT) -> DataT:
        """Return `data` without what only `estimate_error` reads, so that more samples share a compiled program."""
        return data

    @abc.abstractmethod
    def __call__(self, model: ModelT, data: DataT) -> Scalar:
        """Evaluate the likelihood.

        Args:
            model: The model, at the parameter values to evaluate.
            data: The result of `prepare`.

        Returns:
            ln L, which is finite or −∞, and never NaN.
        """

    def compute_extended_terms(self, model: ModelT, data: DataT) -> ExtendedTerms:
        """Return the terms of ln L. Only a likelihood with a `normalisation` implements this."""
        raise NotImplementedError

    def estimate_starts(self, model: ModelT, rows: Rows, free_names: Collection[str]) -> list[StartValues]:
        """Estimate start values for a fit, on the host.

        Args:
            model: The model, at its configured start values.
            rows: A chunk of samples, along the first axis of each column.
            free_names: The dotted names of the free parameters.

        Returns:
            One set of values for each start; by default, none.
        """
        return []

    def evaluate_objects(self, model: ModelT, rows: TracedRows) -> Float[Array, "object"] | None:
        """Return ln L of each row, or None if ln L is not a sum over objects. A padding row's value is undefined."""
        return None

    def compute_true_values(self, model: ModelT, rows: TracedRows) -> TracedRows:
        """Return, for each column X with errors, each object's posterior mean `true_X` and error `true_X_err`."""
        return {}

    @abc.abstractmethod
    def estimate_error(self, model: ModelT, data: DataT) -> tuple[Scalar, Scalar]:
        """Estimate the numerical error of ln L.

        Args:
            model: The model, at the parameter values to check.
            data: The result of `prepare`.

        Returns:
            The error, and its tolerance.
        """

    @abc.abstractmethod
    def refine(self) -> Self | None:
        """Return this likelihood at the next level of precision, or None if it is at the highest."""

    def generalise(self, model: ModelT) -> Self:
        """Return the level for a small sample and its replicas: one that seldom needs another to be compiled."""
        return self

    def refine_to_tolerance(self, model: ModelT, rows: Rows) -> Self:
        """Return the first level whose error at `model` is within tolerance, for callers that never check it."""
        error, tolerance = _estimate_error(self, model, rows)
        finer = None if error <= tolerance else self.refine()
        return finer.refine_to_tolerance(model, rows) if finer else self


@compile_program
def _estimate_error[M, D](likelihood: Likelihood[M, D], model: M, rows: TracedRows) -> tuple[Scalar, Scalar]:
    return likelihood.estimate_error(model, likelihood.prepare(model, rows))


class ObjectCounter[ModelT](Protocol):
    """Computes the expected number of objects, which needs no rows."""

    def compute_expected_count(self, model: ModelT) -> Scalar: ...


class Simulator(eqx.Module):
    """Draws mock catalogues."""

    @abc.abstractmethod
    def __call__(self, key: PRNGKeyArray) -> TracedRows:
        """Draw one catalogue. The call is traced.

        Args:
            key: The source of all its random numbers.

        Returns:
            The columns, with `weight`. Their shapes do not depend on `key`.
        """


class Observables(NamedTuple):
    """The columns that goodness-of-fit tests compare with mocks."""

    predicted: list[str]  # the likelihood is a density of these
    conditioned: list[str]  # and is conditional on these

    def drop_indicators(self, rows: Rows) -> "Observables":
        """Omit the predicted columns that have two values, such as a type, whose shape a model only approximates."""
        is_indicator = {name: len(np.unique(rows[name])) == 2 < rows["weight"].sum() for name in self.predicted}
        return self._replace(predicted=[name for name in self.predicted if not is_indicator[name]])


@dataclasses.dataclass(frozen=True)
class Schema[ModelT](abc.ABC):
    """The columns that the model of one sample reads, and the validation of their rows."""

    model: ModelT

    @abc.abstractmethod
    def list_columns(self) -> Mapping[str, Column]:
        """Return the columns by name, in the order in which they are read."""

    @abc.abstractmethod
    def select_rows(self, rows: Rows) -> tuple[Rows, dict[str, RowMask]]:
        """Apply the survey's limits.

        Args:
            rows: The columns as they were read, without `weight`.

        Returns:
            All the rows, with any derived columns added, and a mask of the excluded rows for each reason.
        """

    def find_impossible_rows(self, rows: Rows) -> dict[str, RowMask]:
        """Return a mask of the rows that no allowed parameter values can produce, for each reason."""
        return {}

    def list_notes(self, rows: Rows) -> list[str]:
        """Return the warnings to report with a fit of `rows`."""
        return []


@dataclasses.dataclass(frozen=True)
class Fitting[ModelT](abc.ABC):
    """Builds the likelihood of one sample, and supplies the defaults of its fits."""

    evolution_parameters: ClassVar[tuple[str, ...]] = ()  # all are zero if nothing evolves
    default_start_count: ClassVar[int] = 1  # more if the likelihood has several maxima

    model: ModelT

    @abc.abstractmethod
    def build_likelihood(self, rows: Rows) -> Likelihood:
        """Build the likelihood.

        Args:
            rows: The selected rows, with `weight`.

        Returns:
            The fastest likelihood for rows with these columns and kinds of measurement.

        Raises:
            InputError: If the model cannot fit the rows.
        """

    def build_counter(self) -> ObjectCounter[ModelT]:
        """Return the object that computes `Analysis.expected_count`. Raise InputError if the model has none."""
        raise InputError("This model has no expected count.")

    def find_impossible_at_start(self, rows: Rows) -> RowMask:
        """Return a mask of the rows whose likelihood is zero at the start values, to explain a failed fit."""
        return np.zeros(0, bool)

    def list_unused_names(self, rows: Rows) -> tuple[str, ...]:
        """Return the dotted names of the parts and parameters that the likelihood of `rows` does not depend on."""
        return ()

    def list_incomplete_parts(self) -> tuple[str, ...]:
        """Return the names of the parts that the config leaves to `complete_part`."""
        return ()

    def complete_part(self, name: str, rows: Rows) -> ConfigTable:
        """Return the config table of the incomplete part `name`, chosen for `rows`."""
        raise NotImplementedError

    def estimate_data_ranges(self, rows: Rows) -> dict[str, DataRange]:
        """Return the default bounds and the starts that depend on `rows`, by dotted name."""
        return {}

    def build_default_priors(self, rows: Rows) -> dict[str, Prior]:
        """Return the priors, by dotted name, that `sample` uses in place of flat ones."""
        return {}

    def list_optional_terms(self, rows: Rows) -> dict[str, Float[np.ndarray, "object"]]:
        """Return the omitted terms that a fit adds if the data require them, each with its predictor for each row."""
        return {}

    def list_fit_notes(self, rows: Rows) -> list[str]:
        """Return the warnings that depend on the parameters' values. The model has no free parameters."""
        return []

    def get_cross_check_method(self, rows: Rows) -> str | None:
        """Return another `method` that should give the same fit if the model's assumptions hold."""
        return None

    def get_sensitivity_steps(self, rows: Rows) -> dict[str, float]:
        """Return the assumed parameters, by dotted name, and the step by which a fit shifts each to show its effect."""
        return {}


@dataclasses.dataclass(frozen=True)
class Simulation[ModelT: Part, SettingsT: MockSettings](abc.ABC):
    """Builds the simulators of one sample. For those, the model has no free parameters."""

    model: ModelT

    @abc.abstractmethod
    def build_simulator(self, settings: SettingsT, constants: Mapping[str, float]) -> Simulator:
        """Build the simulator of a survey.

        Args:
            settings: The sample's `mock` table.
            constants: The columns that `data.columns` sets to one value. Unequal errors end in `_lo` and `_hi`.

        Raises:
            InputError: If the model and the settings do not define a finite, non-empty mock.
        """

    @abc.abstractmethod
    def build_replicator(self, rows: Rows) -> Simulator:
        """Return a simulator of replicas: mocks of the sample with these rows."""

    def impute_rows(self, rows: Rows, generator: np.random.Generator) -> Rows:
        """Return `rows` in the form of their replicas, with missing values drawn from the model by `generator`."""
        return rows

    @abc.abstractmethod
    def list_observables(self, rows: Rows) -> Observables:
        """Return the columns that the model predicts, and those that it is conditional on."""

    def imitate_sample(self, rows: Rows, settings: SettingsT, constants: Mapping[str, float]) -> dict[str, object]:
        """Return values, by dotted key, that make mocks resemble `rows` where the config lacks them."""
        return {}

    def express_truth(self, truth: ModelT) -> dict[str, float]:
        """Return the parameter values of the simulated model `truth`, in this model's parametrisation."""
        return get_parameter_values(truth)


class Model(Part):
    """A set of parts. Its fields are the tables of a config, and `kind` is the config's `model`."""

    mock_settings: ClassVar[type[MockSettings]]  # the class of the `mock` table

    @property
    @abc.abstractmethod
    def schema(self) -> Schema:
        """The columns and their validation."""

    @property
    @abc.abstractmethod
    def fitting(self) -> Fitting:
        """The builder of the likelihood."""

    @property
    @abc.abstractmethod
    def simulation(self) -> Simulation:
        """The builder of the simulators."""

    def list_quantities(self) -> Mapping[str, type[Quantity | BinnedEstimator]]:
        """Return the quantities that `predict` can tabulate, by name; by default, none."""
        return {}

    def split_by_sample(self) -> Mapping[str, Self]:
        """Return the model of each sample, by name. A model without `samples` is that of `UNNAMED_SAMPLE`."""
        return {UNNAMED_SAMPLE: self}
