"""The runs of a reproduction, and the points of their sweeps."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from jaxsel import bundled
from jaxsel.analysis import Analysis, load, study
from jaxsel.errors import join_keys
from jaxsel.hardware import DeviceName
from jaxsel.progress import ProgressCallback
from jaxsel.results import Batch, Result
from jaxsel.results.schema import JsonValue


class Command(Protocol):
    """`Analysis.fit`, `Analysis.sample` or `Analysis.batch`."""

    def __call__(
        self, analysis: Analysis, /, *, out: Path, overwrite: bool, progress: ProgressCallback, device: DeviceName
    ) -> Result: ...


class Run(NamedTuple):
    """An analysis, and the method to call on it."""

    analysis: Analysis
    command: Command = Analysis.batch

    def matches(self, result: Result) -> bool:
        """Return whether a saved result has the config and the rows of this run."""
        saved, expected = (dict(_flatten(json.loads(json.dumps(c)))) for c in (result.config, self.analysis.config))
        differing_keys = {key for key, _ in saved.items() ^ expected.items()}
        if self.command is Analysis.batch:
            return isinstance(result, Batch) and not differing_keys
        # A fit frees an optional term if the data require it, and saves its config with that change.
        optional_terms = tuple(f"{name}." for name in self.analysis.samples.list_optional_terms())
        if not all(f"{key}.".startswith(optional_terms) for key in differing_keys):
            return False
        old, new = (jax.tree.leaves(rows) for rows in (result.rows, self.analysis.catalogues.build_labelled_rows()))
        return len(old) == len(new) and all(map(_is_same_column, old, new))


def load_variants(config_name: str, data_path: Path | None = None) -> dict[str, Analysis]:
    """Return each variant of a bundled config by name, or if it has none, the config itself with an empty name."""
    analysis, variants = load(bundled.find_config(config_name), data_path), {}
    for variant in study.build_variants(analysis, reads_data=False):
        if variant.analysis is None:
            raise variant.error or AssertionError
        variants[variant.label] = variant.analysis
    return variants or {"": analysis}


def get_setting(batch: Batch, sweep: Mapping[str, JsonValue], key: str) -> Any:
    """Return the value of a dotted config key at one point of a batch's sweep."""
    if key in sweep:
        return sweep[key]
    value: Any = batch.config
    for name in key.split("."):
        value = value[name]
    return value


def _flatten(value: JsonValue, path: str = "") -> Iterator[tuple[str, object]]:
    """Yield the dotted key of each leaf, with a hashable form of its value."""
    if isinstance(value, dict | list) and value:
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flatten(item, join_keys(path, str(key)))
    else:
        yield path, repr(value) if isinstance(value, dict | list) else value


def _is_same_column(old: np.ndarray, new: np.ndarray) -> bool:
    """Compare floats with a tolerance, since mocks and derived columns differ in rounding between machines."""
    return old.shape == new.shape and bool(np.allclose(old, new) if old.dtype.kind == "f" else np.all(old == new))
