"""A fit or a posterior as the truth of mocks."""

from collections.abc import Mapping
from pathlib import Path

from jaxsel.errors import InputError, prefix_error_keys
from jaxsel.files.config import serialise_config
from jaxsel.model import Model
from jaxsel.parts.base import ConfigTable
from jaxsel.parts.tree import assign_values
from jaxsel.results import Estimate, Result, read

RESULT_KEY = "result"  # of `mock.truth`
# These describe how a sample was observed and fitted, so a forecast takes them from its own config.
OBSERVATION_KEYS = ("survey", "method", "mass_error", "samples")


def read_estimate(source: object, base_directory: Path) -> Estimate:
    """Return the result that `mock.truth` names. Raise InputError unless it has parameter values."""
    with prefix_error_keys("mock.truth"):
        if not isinstance(source, Result | str | Path):
            raise InputError(f"must be the path of a fit or a posterior, not {source!r}.", RESULT_KEY)
        result = source if isinstance(source, Result) else read(base_directory / Path(source).expanduser())
        if not isinstance(result, Estimate):
            raise InputError(f"is a {result.kind}. Give the result of `fit` or `sample`.")
        if not result.ok:
            raise InputError(f"the {result.kind} has the status {result.status!r}, so its values cannot be a truth.")
    return result


def tabulate_fitted_model(result: Estimate, model: Model, sample_names: list[str]) -> ConfigTable:
    """Return the tables of `model` at the best fit of `result`, including those of the samples in `sample_names`."""

    def drop_observation(tables: ConfigTable, prefix: str) -> ConfigTable:
        kept = {key: table for key, table in tables.items() if key not in OBSERVATION_KEYS}
        # A fitted parameter of those tables, such as the mass scatter, still needs its true value.
        prefixes = tuple(f"{prefix}{key}." for key in OBSERVATION_KEYS if key != "samples")
        return kept | {name.removeprefix(prefix): value for name, value in best.items() if name.startswith(prefixes)}

    best = result.best
    tables = serialise_config(assign_values(model, best))
    samples = {
        name: drop_observation(table, f"samples.{name}.")
        for name, table in tables.get("samples", {}).items()
        if name in sample_names
    }
    return drop_observation(tables, "") | {
        f"samples.{name}.{key}": table for name in samples for key, table in samples[name].items()
    }


def drop_fitted_tables(truth: Mapping[str, object], names: list[str]) -> ConfigTable:
    """Return the nested table `truth` without the parts that hold any of the parameters `names`."""
    heads = {name.partition(".")[0] for name in names}
    kept = {key: table for key, table in truth.items() if key not in heads}
    if "samples" in heads and isinstance(samples := truth.get("samples"), Mapping):
        kept["samples"] = {
            sample: drop_fitted_tables(table, [name.removeprefix(f"samples.{sample}.") for name in names])
            for sample, table in samples.items()
        }
    return kept
