"""`predict`: the table of a quantity that a fit or posterior implies, with its bands."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxsel.analysis.api import Analysis, load
from jaxsel.analysis.prediction import grids
from jaxsel.analysis.prediction.evaluation import QuantityFunction
from jaxsel.analysis.prediction.new_rows import read_new_rows
from jaxsel.analysis.prediction.uncertainty import Normal, Uncertainty
from jaxsel.analysis.row_layout import concatenate_samples, unpack_result_rows
from jaxsel.analysis.samples import label_sample_text
from jaxsel.analysis.setup import Setup
from jaxsel.errors import InputError, UnknownNameError, suggest_name
from jaxsel.files.catalogue.formats import TableInput
from jaxsel.model import UNNAMED_SAMPLE, Model, Rows
from jaxsel.parts.tree import assign_starts, assign_values, get_free_parameters, get_parameter_values
from jaxsel.quantities import DEVIATE, Axis, BinnedEstimator, Points, Quantity
from jaxsel.results import Fit, Posterior

if TYPE_CHECKING:
    from astropy.table import Table

DRAW_COUNT_RANGE = (400, 8000)


@jax.enable_x64(True)
def predict(
    result: Fit | Posterior,
    quantity: str,
    *,
    z: ArrayLike | None = None,
    grid: grids.Grid = None,
    data: TableInput | None = None,
    changes: Mapping[str, object] | Sequence[Mapping[str, object]] = (),
    sample: str | None = None,
) -> "Table":
    """Tabulate a quantity, as `Estimate.predict` describes."""
    from astropy.table import Table

    if result.status == "failed":
        raise InputError("The fit failed, so it predicts nothing. Its notes give the cause.")
    fitted = load(result)
    setup = load(result, changes=changes).setup if changes else fitted.setup
    request = _Request(result, fitted, setup, quantity, grids.parse_grid(grid, z), data)
    notes = [] if result.ok else [f"The {result.kind} did not converge, so the table is unreliable."]
    tables = {}
    if issubclass(request.quantity_class, BinnedEstimator):
        for key, value in (("changes", changes or None), ("data", data)):
            if value is not None:
                raise InputError(f"does not apply to {quantity!r}, which is measured from the fitted rows.", key)
        tables[UNNAMED_SAMPLE] = request.tabulate_bins(request.quantity_class(), sample)
    else:
        for label, samples in request.group_samples(request.quantity_class, sample).items():
            try:
                tables[label], own_notes = request.tabulate(request.quantity_class, samples)
            except InputError as error:
                raise request.locate_error(error, samples[0]) from None
            notes += [label_sample_text(label, note) for note in own_notes]
    meta = {"quantity": quantity, "description": request.quantity_class.description, "notes": notes}
    return Table(concatenate_samples(tables), meta=meta)


@dataclasses.dataclass(frozen=True)
class _Request:
    """The arguments of one call of `predict`."""

    result: Fit | Posterior
    fitted: Analysis  # of `result`
    setup: Setup  # with the caller's changes
    name: str
    given: Points  # the values of `grid` and `z`
    data: TableInput | None

    @functools.cached_property
    def sample_models(self) -> Mapping[str, Model]:
        return self.setup.model.split_by_sample()

    @functools.cached_property
    def quantity_class(self) -> type[Quantity[Model] | BinnedEstimator[Model]]:
        if self.name not in (classes := self.setup.model.list_quantities()):
            message = f"model = {self.setup.model.kind!r} has no {self.name!r}. {suggest_name(self.name, classes)}"
            raise UnknownNameError(message, "quantity")
        return classes[self.name]

    def select_samples(self, sample: str | None) -> list[str]:
        """Return `sample`, or for None, all samples."""
        names = list(self.sample_models)
        if names != list(self.fitted.model.split_by_sample()):
            raise InputError("cannot be added in a prediction. Change the keys of a fitted sample.", "samples")
        if sample is not None and sample not in names:
            raise UnknownNameError(
                f"there is no sample {sample!r}. {suggest_name(sample, filter(None, names))}", "sample"
            )
        return names if sample is None else [sample]

    def group_samples(self, quantity_class: type[Quantity[Model]], sample: str | None) -> dict[str, list[str]]:
        """Return the samples of each block of the table, by its label. Those that share the quantity form one."""
        models = {name: self.sample_models[name] for name in self.select_samples(sample)}
        (first, *others), part_names = models.values(), quantity_class.part_names or ()
        is_shared = part_names and all(_is_same_part(first, other, name) for other in others for name in part_names)
        if is_shared or not others:
            return {UNNAMED_SAMPLE: list(models)}
        return {name: [name] for name in models}

    def locate_error(self, error: InputError, sample: str) -> InputError:
        """Return `error` with the key of the sample's own table, if that is the table at fault."""
        tables = self.setup.describe().get("samples", {}).get(sample, {})
        is_own = (table_name := error.key.partition(".")[0]) in tables and table_name != "data"
        return error.prefix_key(f"samples.{sample}") if is_own else error

    def tabulate(self, quantity_class: type[Quantity[Model]], samples: list[str]) -> tuple[Rows, list[str]]:
        """Return the columns and the notes of a quantity that `samples` share."""
        sample, rows = samples[0], self._pool_rows(samples)
        uncertainty = self._build_uncertainty(quantity_class.is_random)
        quantity = quantity_class.build(self.sample_models[sample])
        model = _fix_parameters(self.setup.model, uncertainty.best)[sample]
        fitted = _fix_parameters(self.fitted.model, self.result.best)[sample]
        axes = quantity.list_axes(model, rows, self.given.keys())
        labels, points, notes = self._build_points(quantity, axes, sample)
        quantity = quantity.adapt_to(model, rows, points)
        notes += quantity.list_notes(model, rows, points) + self._describe_changes(model, fitted, rows)

        function = QuantityFunction(quantity, self.setup.model, sample, tuple(uncertainty.best))
        notes += self._check_parameters(function, uncertainty, points)
        is_in_range = grids.find_points_in_range(axes, points)
        is_constrained = is_in_range & quantity.find_constrained(model, fitted, rows, points)
        columns = _compute_columns(function, uncertainty, points)
        return labels | points | columns | {"in_data_range": is_constrained}, notes

    def tabulate_bins(self, estimator: BinnedEstimator[Model], sample: str | None) -> Rows:
        """Return the columns of an estimate from the rows of `sample`; by default, of all samples."""
        samples, best_models = self.select_samples(sample), _fix_parameters(self.fitted.model, self.result.best)
        models = {name: best_models[name] for name in samples}
        rows = {name: self._pool_rows([name]) for name in samples}
        edges = grids.build_bin_edges(self.name, estimator.list_axes(models, rows, self.given.keys()), self.given)
        return estimator.tabulate(models, rows, edges)

    def _build_uncertainty(self, is_random: bool) -> Uncertainty:
        """A free parameter that was not fitted takes its normal prior, or else no width at all."""
        others = {
            name: Normal(*(free.normal or (free.start, 0.0)), free.search_range)
            for name, free in get_free_parameters(self.setup.model).items()
            if name not in self.result.values
        }
        others |= {DEVIATE: Normal(0.0, 1.0)} if is_random else {}
        return Uncertainty(self.result, self.fitted, others)

    def _check_parameters(self, function: QuantityFunction, uncertainty: Uncertainty, points: Points) -> list[str]:
        """Raise InputError if the quantity depends on a parameter that has only a start. Note an unbounded one."""
        unknown_names = [name for name, other in uncertainty.others.items() if not other.width]
        names = function.select_dependencies([*unknown_names, *uncertainty.list_unbounded()], uncertainty.best, points)
        for name in (name for name in names if name in unknown_names):
            raise InputError(
                f"{self.name!r} depends on it, but the {self.result.kind} does not constrain it, and a start is not an "
                "estimate. Set it to a constant, or give it a normal prior.",
                name,
            )
        return [f"The bands are rough, since the interval of {name} lacks an end. Use `sample`." for name in names]

    def _build_points(
        self, quantity: Quantity[Model], axes: Mapping[str, Axis], sample: str
    ) -> tuple[Rows, Points, list[str]]:
        """Return the columns that label the rows of `data`, the points, and the notes from reading them."""
        model = self.sample_models[sample]
        declared = model.schema.list_columns()
        if not (names := quantity.select_data_columns(model, declared)):
            if self.data is not None:
                raise InputError(f"{self.name!r} is tabulated on a grid, and reads no table. Remove it.", "data")
            return {}, grids.build_points(self.name, axes, self.given), []
        if self.data is None:
            raise InputError(f"is required: the table of the galaxies that {self.name!r} is for.", "data")
        if self.given.keys() - {"z"} or len(self.given.get("z", ())) > 1:
            raise InputError(f"{self.name!r} is tabulated at the rows of data. Only a single z can be given.", "grid")
        z = self.given["z"].item() if "z" in self.given else None
        catalogue = read_new_rows(self.data, {name: declared[name] for name in names}, self.setup.data[sample], z)
        defaults = {
            name: axis.default.repeat(len(catalogue)) for name, axis in axes.items() if name not in catalogue.rows
        }
        labels = {"row": catalogue.row_numbers} | ({} if catalogue.names is None else {"name": catalogue.names})
        return labels, catalogue.rows | defaults, catalogue.notes

    def _describe_changes(self, model: Model, fitted: Model, rows: Rows) -> list[str]:
        """Return a note if `changes` set a parameter that the likelihood depends on."""
        new, old = get_parameter_values(model), get_parameter_values(fitted)
        unused = tuple(
            f"{name}." for name in fitted.fitting.list_unused_names(rows | {"weight": np.ones(len(rows["row"]))})
        )
        names = [name for name in new if new[name] != old.get(name, new[name]) and not f"{name}.".startswith(unused)]
        return [f"The other parameters are not refitted for the new {', '.join(names)}."] if names else []

    def _pool_rows(self, samples: list[str]) -> Rows:
        """Return the fitted rows of `samples`. A column that only some have is kept if it is a flag of limits."""
        by_sample = unpack_result_rows(self.fitted.model, self.result.rows)
        pooled = concatenate_samples({sample: by_sample[sample] for sample in samples})
        flags = {name: np.nan_to_num(column) for name, column in pooled.items() if name.endswith("_limit")}
        return {name: column for name, column in pooled.items() if all(name in by_sample[s] for s in samples)} | flags


def _is_same_part(first: Model, second: Model, name: str) -> bool:
    """Return whether two samples share a field. Equal tables with free parameters are fitted separately."""
    part, other = getattr(first, name), getattr(second, name)
    return part is other or (isinstance(part, str) and part == other)


def _fix_parameters(model: Model, values: Mapping[str, float]) -> Mapping[str, Model]:
    """Return the model of each sample, with its free parameters at `values`."""
    free_values = {name: values[name] for name in get_free_parameters(model) if name in values}
    return assign_values(assign_starts(model), free_values).split_by_sample()


def _compute_columns(function: QuantityFunction, uncertainty: Uncertainty, points: Points) -> Rows:
    """Return `value`, its bands, and the quantity's further columns."""
    quantity, outputs = function.quantity, []

    def evaluate(theta: np.ndarray) -> np.ndarray:
        outputs.append(function.evaluate(theta, points))
        return outputs[-1].pop("value")

    draw_count = int(np.clip(quantity.max_pair_count // max(map(len, points.values()), default=1), *DRAW_COUNT_RANGE))
    inner, outer = uncertainty.compute_bands(evaluate, quantity.transform, draw_count, quantity.is_linearised)
    columns = {"value": inner.middle, "lower": inner.lower, "upper": inner.upper}
    columns |= {"lower_95": outer.lower, "upper_95": outer.upper}
    is_posterior = isinstance(uncertainty.result, Posterior)  # or else the first set of θ is the best fit
    return columns | {name: np.median(sets, 0) if is_posterior else sets[0] for name, sets in outputs[0].items()}
