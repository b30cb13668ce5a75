"""A model with the rows of each of its samples."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Self

import numpy as np
from jaxtyping import Float

from jaxsel.analysis.combined import SummedLikelihood, map_samples, qualify_name
from jaxsel.errors import InputError
from jaxsel.inference.objective import Objective
from jaxsel.model import UNNAMED_SAMPLE, Model, Observables, Rows, RowsBySample
from jaxsel.parts.free import Prior, ResolvedFree
from jaxsel.parts.tree import assign_starts, assign_values, check_parameter_names, get_free_parameters, iter_parameters

MIN_PREDICTOR_RANGE = 0.05


def label_sample_text(sample: str, text: str) -> str:
    """Return `text`, prefixed with the name of its sample if that has one."""
    return text if sample == UNNAMED_SAMPLE else f"{sample}: {text}"


@dataclasses.dataclass(frozen=True)
class Samples:
    """Combines what each sample's model says of its rows. Parameter names are those of the whole `model`."""

    model: Model
    rows: RowsBySample  # with `weight`

    @property
    def size(self) -> int:
        """The number of objects in all samples."""
        return int(sum(rows["weight"].sum() for rows in self.rows.values()))

    @functools.cached_property
    def likelihood(self) -> SummedLikelihood:
        return SummedLikelihood(self.map(lambda model, rows: model.fitting.build_likelihood(rows)))

    @functools.cached_property
    def free_parameters(self) -> dict[str, ResolvedFree]:
        """The free parameters that the likelihood depends on."""

        def list_used(model: Model, rows: Rows) -> dict[str, None]:
            prefixes = tuple(f"{name}." for name in model.fitting.list_unused_names(rows))
            return {name: None for name, _ in iter_parameters(model) if not f"{name}.".startswith(prefixes)}

        used = self._group_by_parameter(self.map(list_used))
        return {name: free for name, free in get_free_parameters(self.model).items() if name in used}

    def map[T](self, function: Callable[[Model, Rows], T]) -> dict[str, T]:
        """Return `function(model, rows)` for each sample."""
        return map_samples(self.model, lambda name, model: function(model, self.rows[name]))

    def fix_parameters(self, values: Mapping[str, float]) -> Self:
        """Return the samples with these parameters fixed at `values`, and any other free ones at their start."""
        check_parameter_names(self.model, values)
        if None in values.values():
            raise InputError("The fit failed, so it has no parameter values.")
        model = assign_values(assign_starts(self.model), {name: float(value) for name, value in values.items()})
        return dataclasses.replace(self, model=model)

    def build_objective(self) -> Objective:
        likelihood, free = self.likelihood, self.free_parameters
        if not free:
            raise InputError("Nothing is free to fit. Free a parameter by giving it a table, such as { start = 0.0 }.")
        if len(free) > self.size:
            raise InputError(
                f"{self.size} objects cannot constrain {len(free)} free parameters ({', '.join(free)}). "
                "Set some of them to constants."
            )
        return Objective.build(likelihood, self.model, free)

    def list_notes(self) -> list[str]:
        by_sample = self.map(lambda model, rows: model.schema.list_notes(rows))
        notes = [label_sample_text(sample, note) for sample in by_sample for note in by_sample[sample]]
        free_names = self._group_by_parameter(self.map(lambda model, _: get_free_parameters(model)))
        if unused := [name for name in free_names if name not in self.free_parameters]:
            notes.append(f"Fixed at their start values, since the method does not use them: {', '.join(unused)}.")
        return notes

    def list_fit_notes(self, values: Mapping[str, float]) -> list[str]:
        """Return the warnings about the model at these values of its free parameters."""
        by_sample = self.fix_parameters(values).map(lambda model, rows: model.fitting.list_fit_notes(rows))
        return [label_sample_text(sample, note) for sample in by_sample for note in by_sample[sample]]

    def list_observables(self) -> dict[str, Observables]:
        return self.map(lambda model, rows: model.simulation.list_observables(rows))

    def list_optional_terms(self) -> dict[str, Float[np.ndarray, "object"]]:
        """Return the optional terms that these rows can constrain, each with its predictor for each object."""

        def list_terms(model: Model, rows: Rows) -> dict[str, np.ndarray]:
            return {
                name: values[rows["weight"] > 0] for name, values in model.fitting.list_optional_terms(rows).items()
            }

        pooled = {name: np.concatenate(parts) for name, parts in self._group_by_parameter(self.map(list_terms)).items()}
        return {name: predictor for name, predictor in pooled.items() if np.ptp(predictor) > MIN_PREDICTOR_RANGE}

    def build_priors(self) -> dict[str, Prior]:
        """Return the prior of each free parameter whose prior is not implicitly flat."""
        defaults = self._group_by_parameter(self.map(lambda model, rows: model.fitting.build_default_priors(rows)))
        priors = {}
        for name, free in self.free_parameters.items():
            if free.prior:
                priors[name] = Prior(free.prior, free.scale or 1.0, free.degrees or 2.0)
            elif free.normal:
                priors[name] = Prior("normal", mean=free.normal[0], scale=free.normal[1])
            elif free.has_default_prior and name in defaults:
                # A parameter that samples share gets the widest of their priors, centred among them.
                mean = float(np.mean([prior.mean for prior in defaults[name]]))
                excludes_zero = any(prior.excludes_zero for prior in defaults[name])
                priors[name] = max(defaults[name])._replace(mean=mean, excludes_zero=excludes_zero)
        return priors

    def get_sensitivity_steps(self) -> dict[str, float]:
        """Return the assumed parameters, and the step by which a fit shifts each to show its effect."""
        steps = self._group_by_parameter(self.map(lambda model, rows: model.fitting.get_sensitivity_steps(rows)))
        return {name: max(values) for name, values in steps.items()}

    def _group_by_parameter[T](self, by_sample: Mapping[str, Mapping[str, T]]) -> dict[str, list[T]]:
        """Regroup each sample's values by qualified name. A shared parameter has one value from each sample."""
        grouped = collections.defaultdict[str, list[T]](list)
        for sample, values in by_sample.items():
            for name, value in values.items():
                grouped[qualify_name(self.model, sample, name)].append(value)
        return dict(grouped)
