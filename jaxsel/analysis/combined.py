"""Adapters that present the samples of a model to the inference as one likelihood and one simulator."""

# The rows and data of these classes are dicts by sample, where those of their base classes are one sample's.
# mypy: disable-error-code="override"

import collections
from collections.abc import Callable, Collection, Mapping
from typing import Self

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray, PyTree

from jaxsel.errors import InputError
from jaxsel.model import (
    UNNAMED_SAMPLE,
    ExtendedTerms,
    Likelihood,
    Model,
    RowsBySample,
    Scalar,
    Simulator,
    StartValues,
    TracedRows,
)
from jaxsel.numerics.arrays import add_all
from jaxsel.parts.tree import iter_parameters

type DataBySample = dict[str, PyTree[Array]]  # the result of each sample's `Likelihood.prepare`


def map_samples[T](model: Model, function: Callable[[str, Model], T]) -> dict[str, T]:
    """Return `function(name, sample_model)` for each sample. The key of an InputError gains the sample's table."""
    results = {}
    for name, sample_model in model.split_by_sample().items():
        try:
            results[name] = function(name, sample_model)
        except InputError as error:
            raise (error if name == UNNAMED_SAMPLE else error.prefix_key(f"samples.{name}")) from None
    return results


def qualify_name(model: Model, sample: str, name: str) -> str:
    """Return the name in `model` of the parameter that is `name` in the model of `sample`."""
    qualified = f"samples.{sample}.{name}"
    return qualified if sample != UNNAMED_SAMPLE and qualified in dict(iter_parameters(model)) else name


class SummedLikelihood(Likelihood[Model, DataBySample]):
    """The sum of the samples' log-likelihoods."""

    by_sample: dict[str, Likelihood]

    @property
    def normalisation(self) -> str:
        """The sum is extended if all its terms are. No sample may override the part with the normalisation."""
        names = {likelihood.normalisation for likelihood in self.by_sample.values()}
        return names.pop() if len(names) == 1 else ""

    @property
    def noise(self) -> float:
        return max(likelihood.noise for likelihood in self.by_sample.values())

    def prepare(self, model: Model, rows: Mapping[str, TracedRows]) -> DataBySample:
        return {name: likelihood.prepare(own, rows[name]) for name, likelihood, own in self._pair_with_models(model)}

    def drop_error_data(self, data: DataBySample) -> DataBySample:
        return {name: likelihood.drop_error_data(data[name]) for name, likelihood in self.by_sample.items()}

    def __call__(self, model: Model, data: DataBySample) -> Scalar:
        return add_all(likelihood(own, data[name]) for name, likelihood, own in self._pair_with_models(model))

    def compute_extended_terms(self, model: Model, data: DataBySample) -> ExtendedTerms:
        pairs = self._pair_with_models(model)
        terms = [likelihood.compute_extended_terms(own, data[name]) for name, likelihood, own in pairs]
        return ExtendedTerms(*map(add_all, zip(*terms, strict=True)))

    def estimate_error(self, model: Model, data: DataBySample) -> tuple[Scalar, Scalar]:
        pairs = [likelihood.estimate_error(own, data[name]) for name, likelihood, own in self._pair_with_models(model)]
        return add_all(error for error, _ in pairs), add_all(tolerance for _, tolerance in pairs)

    def refine(self) -> Self | None:
        finer = {name: refined for name, likelihood in self.by_sample.items() if (refined := likelihood.refine())}
        return type(self)(self.by_sample | finer) if finer else None

    def generalise(self, model: Model) -> Self:
        return type(self)({name: likelihood.generalise(own) for name, likelihood, own in self._pair_with_models(model)})

    def refine_to_tolerance(self, model: Model, rows: RowsBySample) -> Self:
        pairs = self._pair_with_models(model)
        return type(self)({name: likelihood.refine_to_tolerance(own, rows[name]) for name, likelihood, own in pairs})

    def evaluate_objects(self, model: Model, rows: Mapping[str, TracedRows]) -> dict[str, Array | None]:
        pairs = self._pair_with_models(model)
        return {name: likelihood.evaluate_objects(own, rows[name]) for name, likelihood, own in pairs}

    def compute_true_values(self, model: Model, rows: Mapping[str, TracedRows]) -> dict[str, TracedRows]:
        pairs = self._pair_with_models(model)
        return {name: likelihood.compute_true_values(own, rows[name]) for name, likelihood, own in pairs}

    def estimate_starts(self, model: Model, rows: RowsBySample, free_names: Collection[str]) -> list[StartValues]:
        """Start each shared parameter at the mean of the samples' estimates."""
        if UNNAMED_SAMPLE in self.by_sample:
            return self.by_sample[UNNAMED_SAMPLE].estimate_starts(model, rows[UNNAMED_SAMPLE], free_names)
        estimates = collections.defaultdict[int, dict[str, list[np.ndarray]]](dict)
        for sample, sample_model in model.split_by_sample().items():
            qualified = {name: qualify_name(model, sample, name) for name, _ in iter_parameters(sample_model)}
            own_names = [name for name in qualified if qualified[name] in free_names]
            for index, start in enumerate(
                self.by_sample[sample].estimate_starts(sample_model, rows[sample], own_names)
            ):
                for name, value in start.items():
                    estimates[index].setdefault(qualified[name], []).append(value)
        return [{name: np.mean(values, axis=0) for name, values in start.items()} for start in estimates.values()]

    def _pair_with_models(self, model: Model) -> list[tuple[str, Likelihood, Model]]:
        """Return the name, likelihood and model of each sample."""
        models = model.split_by_sample()
        return [(name, likelihood, models[name]) for name, likelihood in self.by_sample.items()]


class CombinedSimulator(Simulator):
    """Draws one mock of each sample. Named samples get independent random streams."""

    by_sample: dict[str, Simulator]

    def __call__(self, key: PRNGKeyArray) -> dict[str, TracedRows]:
        return {
            name: self.by_sample[name](key if name == UNNAMED_SAMPLE else jax.random.fold_in(key, index))
            for index, name in enumerate(sorted(self.by_sample))
        }
