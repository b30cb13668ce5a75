"""What a saved fit or posterior says of its data and model, read without JAX: what `compare` needs to relate two."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Int

from jaxsel.results.estimates import Estimate

# Nesting ignores these. Comparable results have the same `survey`, as far as their ln L depends on it.
SETTING_TABLES = ("data", "mock", "fit", "batch", "sampler", "study", "seed", "samples", "survey")
MERGED_TABLES = ("data", "mock", "relation")  # a sample overrides single keys of these, and replaces other tables
LABEL_KEYS = ("name", "extrapolate")  # a config also holds the values that a published name stands for
LABEL_COLUMNS = ("row", "name")
MEASUREMENT_CUTS = ("survey.log_mbh_range", "survey.log_host_range", "survey.fwhm_min", "data.limit_confidence")
# Each has no effect while its term is omitted, so a model without that term is nested at any fixed value.
TERM_SHAPE_KEYS = {"relation.log_break": "relation.beta_high", "relation.outlier_sigma": "relation.outlier_fraction"}


class FreeParameter(NamedTuple):
    """A fitted number, with its name in the result."""

    name: str
    normal: tuple[float, ...]  # the mean and width of its penalty, or empty
    bounds: tuple[float, ...]
    has_default_prior: bool


@dataclasses.dataclass(frozen=True)
class FittedModel:
    """A result, with its rows and its config by sample. The name of an only sample is ""."""

    label: str
    result: Estimate

    @functools.cached_property
    def rows(self) -> dict[str, dict[str, np.ndarray]]:
        """The columns of each sample, without the rows' labels."""
        by_sample: Mapping[str, Any] = self.result.rows if self.result.config.get("samples") else {"": self.result.rows}
        return {
            sample: {name: column for name, column in rows.items() if name not in LABEL_COLUMNS}
            for sample, rows in by_sample.items()
        }

    @functools.cached_property
    def keys(self) -> dict[str, dict[str, object]]:
        """The value of each dotted key for each sample. A fitted number is a `FreeParameter`."""
        config: Mapping[str, Any] = self.result.config
        names, by_sample = self.result.parameters.keys(), {}
        for sample, own in (config.get("samples") or {"": {}}).items():
            shared = {key: table for key, table in config.items() if key in MERGED_TABLES or key not in own}
            keys = dict(_iter_keys(shared)) | dict(_iter_keys(own))
            for key, value in keys.items():
                if isinstance(value, Mapping):
                    name = next((name for name in (f"samples.{sample}.{key}", key) if name in names), None)
                    normal, bounds = tuple(value.get("normal", ())), tuple(value.get("bounds", (-math.inf, math.inf)))
                    is_default = value.keys() == {"start"}
                    keys[key] = value["start"] if name is None else FreeParameter(name, normal, bounds, is_default)
            by_sample[sample] = keys
        return by_sample

    @property
    def free_parameters(self) -> set[FreeParameter]:
        return {value for keys in self.keys.values() for value in keys.values() if isinstance(value, FreeParameter)}

    @property
    def pulls(self) -> list[float]:
        """The distance of each penalised parameter from the mean of its normal prior, in widths."""
        values = self.result.values
        return [(values[name] - normal[0]) / normal[1] for name, normal, *_ in self.free_parameters if normal]

    def list_cuts(self, sample: str) -> dict[str, object]:
        """Return the keys on which the normalisation of this sample's ln L depends, whatever the model."""
        conditioned = self.result.summary()["observables"][sample]["conditioned"]
        if not conditioned:  # an extended likelihood omits the volume, the completeness and the Jacobian of each object
            prefixes: tuple[str, ...] = ("survey.", "cosmology.", "host_light.")
        else:  # a flux limit cancels at a given luminosity
            prefixes = MEASUREMENT_CUTS if "log_lbol" in conditioned else (*MEASUREMENT_CUTS, "survey.")
        cancelled = ("survey.z", "survey.area_deg2") if conditioned else ()
        return {
            key: value for key, value in self.keys[sample].items() if key.startswith(prefixes) and key not in cancelled
        }

    def sort_objects(self, sample: str, columns: list[str]) -> Int[np.ndarray, "object"]:
        """Return the indices that sort a sample's rows by `columns`, so that the order of its table does not matter."""
        return np.lexsort([self.rows[sample][name] for name in columns])

    def find_difference(self, other: "FittedModel") -> str | None:
        """Return why ln L of this result and of `other` are not densities of the same data, or None if they are."""
        if self.rows.keys() != other.rows.keys():
            own, others = (", ".join(model.rows) or "one unnamed sample" for model in (self, other))
            return f"their rows differ: {self.label} fits {own}, and {other.label} fits {others}"
        for sample in self.rows:
            where = f" in sample {sample}" if sample else ""
            if difference := self._find_conditioning_difference(other, sample):
                return f"their conditioning differs{where}: {difference}"
            if difference := self._find_row_difference(other, sample):
                return f"their rows differ{where}: {difference}"
        return None

    def is_nested_in(self, general: "FittedModel") -> bool:
        """Return whether `general` becomes this model when some of its unpenalised parameters are fixed or tied."""
        assigned: dict[str, object] = {}
        for sample, own_keys in self.keys.items():
            keys = general.keys[sample]
            for key in keys.keys() | own_keys.keys():
                if key.partition(".")[0] in SETTING_TABLES or key.rpartition(".")[2] in LABEL_KEYS:
                    continue
                own, value = own_keys.get(key, 0), keys.get(key, 0)  # an omitted term is zero
                if key in TERM_SHAPE_KEYS and not own_keys.get(TERM_SHAPE_KEYS[key]):
                    is_special_case = not isinstance(value, FreeParameter)  # else it would not be identifiable
                elif not isinstance(value, FreeParameter):
                    is_special_case = own == value
                elif isinstance(own, FreeParameter):
                    is_special_case = (
                        assigned.setdefault(value.name, own.name) == own.name and own.normal == value.normal
                    )
                else:
                    is_inside = key not in own_keys or value.bounds[0] <= own <= value.bounds[1]  # type: ignore[operator]
                    is_special_case = assigned.setdefault(value.name, own) == own and is_inside and not value.normal
                if not is_special_case:
                    return False
        # Parameters that a fit chose for itself, such as those of a mixture's components, are not in its config.
        own_chosen, chosen = (
            model.result.parameters.keys() - {free.name for free in model.free_parameters} for model in (self, general)
        )
        is_smaller = len(self.free_parameters) < len(general.free_parameters)
        return is_smaller and own_chosen == chosen and len(self.pulls) == len(general.pulls)

    def _find_conditioning_difference(self, other: "FittedModel", sample: str) -> str | None:
        own, others = (model._describe_density(sample) for model in (self, other))
        if own != others:
            return f"{self.label} is {own}, and {other.label} is {others}"
        own_cuts, other_cuts = self.list_cuts(sample), other.list_cuts(sample)
        keys = sorted(key for key in own_cuts | other_cuts if own_cuts.get(key) != other_cuts.get(key))
        return f"they have different values of {', '.join(keys)}" if keys else None

    def _describe_density(self, sample: str) -> str:
        observables = self.result.summary()["observables"][sample]
        predicted, conditioned = (", ".join(sorted(observables[key])) for key in ("predicted", "conditioned"))
        return f"p({predicted} | {conditioned})" if conditioned else f"p({predicted})"

    def _find_row_difference(self, other: "FittedModel", sample: str) -> str | None:
        own, others = self.rows[sample], other.rows[sample]
        common = sorted(own.keys() & others.keys())
        if (own_count := len(own[common[0]])) != (other_count := len(others[common[0]])):
            return f"{self.label} has {own_count:,} objects, and {other.label} has {other_count:,}"
        # A model may ignore a column, but not a flag of limits, which turns a density into a probability.
        names = [name for name in own.keys() ^ others.keys() if name.endswith("_limit") and (own | others)[name].any()]
        names += [name for name in common if not _are_equal(np.sort(own[name]), np.sort(others[name]))]
        if not names:
            own_order, other_order = self.sort_objects(sample, common), other.sort_objects(sample, common)
            names = [name for name in common if not _are_equal(own[name][own_order], others[name][other_order])]
        return f"they have different values of {', '.join(names)}" if names else None


def _are_equal(first: np.ndarray, second: np.ndarray) -> bool:
    """Return whether two columns agree, apart from the rounding of a derived column on another device."""
    return np.allclose(first, second, rtol=1e-10, atol=0, equal_nan=True)


def _iter_keys(table: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    """Yield the dotted name and value of each key. The table of a free number is one value."""
    for key, value in table.items():
        if isinstance(value, list) and value and isinstance(value[0], Mapping):  # a list of parts
            value = {str(index): part for index, part in enumerate(value)}
        if isinstance(value, Mapping) and "start" not in value:
            yield from _iter_keys(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
