"""The inputs of a command, and the identity of its run."""

import dataclasses
import functools
import hashlib
import importlib.metadata
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import jax

from jaxsel.analysis.data_defaults import complete_parts, has_incomplete_parts, scale_to_data
from jaxsel.analysis.dataset import Catalogues, DataSource
from jaxsel.analysis.row_layout import pack_result_rows
from jaxsel.analysis.samples import Samples
from jaxsel.analysis.setup import Setup
from jaxsel.files.outputs import find_referenced_files
from jaxsel.inference.devices import describe_devices
from jaxsel.model import Model, RowsBySample
from jaxsel.parts.base import ConfigTable
from jaxsel.results import Result


@dataclasses.dataclass(frozen=True)
class RunIdentity:
    """What determines a run. A result stores it, and a checkpoint stores its fingerprint."""

    config: ConfigTable  # resolved
    seed: int
    rows: RowsBySample  # empty if the run reads no catalogue

    def compute_fingerprint(self) -> str:
        """Return a hash that ignores what cannot change the result: file paths, row labels and the device layout."""
        config = json.loads(json.dumps(self.config))
        config["batch"] = {key: value for key, value in config["batch"].items() if key not in ("width", "chunk")}
        for table in (config, *config.get("samples", {}).values()):
            table["data"].pop("path", None)
        digest = hashlib.sha256(json.dumps([config, importlib.metadata.version("jaxsel")]).encode())
        for rows in self.rows.values():
            for name in sorted(rows.keys() - {"row", "name"}):
                digest.update(rows[name].tobytes())
        return digest.hexdigest()

    def create_result[R: Result](
        self,
        result_class: type[R],
        summary: Mapping[str, object],
        arrays: Mapping[str, object],
        device: str | None = None,
        members: Sequence[Result] = (),
    ) -> R:
        """Return the result of this run. `device` defaults to the local devices."""
        return result_class.create(
            summary,
            arrays,
            config=self.config,
            seed=self.seed,
            rows=pack_result_rows(self.rows),
            device=device or describe_devices(),
            members=list(members),
        )


class AnalysisContext:
    """A config and its data. It is the base class of `Analysis`, on which the commands depend.

    Attributes:
        setup: The validated config. `Analysis(analysis.setup, data)` applies it to other data.
        source: The data as they were given, or None for the config's `data.path`.
        config_paths: The files that the config was loaded from.
    """

    def __init__(self, setup: Setup, source: DataSource = None) -> None:
        self.setup, self.source = setup, source
        self.config_paths: list[Path] = []

    @property
    def model(self) -> Model:
        """The model, with its free parameters. If the config leaves a part to the data, any data are read."""
        return self._complete_setup.model

    @property
    def config(self) -> dict[str, Any]:
        """The config as a result stores it: with every default written out, and the actual path of each table."""
        return self._describe_setup(self.setup)

    def _describe_setup(self, setup: Setup) -> dict[str, Any]:
        config, source = setup.describe(), self.source
        if isinstance(source, str | Path):
            config["data"]["path"] = str(_resolve_path(source))
        for name, table in config.get("samples", {}).items():
            if isinstance(path := source.get(name) if isinstance(source, Mapping) else source, str | Path):
                table["data"]["path"] = str(_resolve_path(path))
        return config

    @functools.cached_property
    def catalogues(self) -> Catalogues:
        """The rows to fit, and the counts of the excluded rows. They are read on first use."""
        with jax.enable_x64(True), jax.ensure_compile_time_eval():
            return Catalogues.read(self.setup, self.source)

    @functools.cached_property
    def samples(self) -> Samples:
        """The model with the padded rows of each sample."""
        return scale_to_data(self.catalogues.build_samples(self._complete_setup))

    @functools.cached_property
    def _complete_setup(self) -> Setup:
        has_data = self.source is not None or any(data.path for data in self.setup.data.values())
        if not (has_data and has_incomplete_parts(self.setup)):
            return self.setup
        return complete_parts(self.setup, self.catalogues.build_samples(self.setup).rows)

    def changed(self, changes: Mapping[str, object]) -> Self:
        """Return a copy with other values for some config keys.

        Args:
            changes: The new values, by nested or dotted key, such as `{"hosts.log_knee": 11.1}`.

        Returns:
            A new analysis of the same data.

        Raises:
            InputError: If the changed config is invalid.
        """
        changed = type(self)(self.setup.changed(changes), self.source)
        changed.config_paths = self.config_paths
        return changed

    def identify_run(self, reads_data: bool) -> RunIdentity:
        """Return the identity of a run, which includes the catalogue's rows if `reads_data`."""
        if not reads_data:
            return RunIdentity(self.config, self.setup.seed, {})
        return RunIdentity(
            self._describe_setup(self._complete_setup), self.setup.seed, self.catalogues.build_labelled_rows()
        )

    def list_input_paths(self) -> list[Path]:
        """Return the config file, the catalogues and every file that the config names, which no output may replace."""
        sources = self.source.values() if isinstance(self.source, Mapping) else [self.source]
        settings = [self.setup.shared_data, *self.setup.data.values()]
        paths = [*self.config_paths, *sources, *(data.path for data in settings)]
        paths += find_referenced_files(self.setup.raw_config, self.setup.base_directory)
        if isinstance(self.source, Result):
            paths += self.source.list_input_paths()
        return [_resolve_path(path) for path in paths if isinstance(path, str | Path)]


def _resolve_path(path: str | Path) -> Path:
    return Path(path).expanduser().absolute()
