"""The base class of results. A result holds a summary, arrays, and everything that is needed to repeat its run."""

import abc
import copy
import dataclasses
import importlib.metadata
import math
import platform
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self, Unpack, cast

import numpy as np

from jaxsel.errors import InputError
from jaxsel.files import hdf5
from jaxsel.files.outputs import check_output, find_referenced_files
from jaxsel.results.schema import JsonValue, Summary
from jaxsel.results.tables import Table, export_table, format_html, format_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

    from jaxsel.model import Rows, RowsBySample
    from jaxsel.parts.base import ConfigTable
    from jaxsel.plots import PlotOptions

RECORDED_PACKAGES = ("jaxsel", "jax", "jaxlib", "equinox", "optax", "numpyro", "numpy", "astropy")


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Result(abc.ABC):
    """The base class of all results. It prints as tables, in a terminal or a notebook.

    Attributes:
        kind: "fit", "posterior", "batch", "study" or "comparison".
        arrays: The numerical output, nested as in the result file.
        config: The resolved config, with every default written out.
        seed: The seed of all random numbers.
        rows: The fitted columns, by name. For several samples, they are nested by sample name.
        device: A description of the hardware that ran it.
        versions: The versions of Python and of the main packages.
        members: For a study, the result of each variant that was run.
        input_paths: The files that it was computed or read from. They are not saved.
    """

    kind: ClassVar[str]

    _summary: Summary
    arrays: Mapping[str, object]  # each subclass narrows this type, and that of `_summary`
    config: "ConfigTable"
    seed: int
    rows: "Rows | RowsBySample"
    device: str
    versions: dict[str, str]
    members: list["Result"] = dataclasses.field(default_factory=list)
    input_paths: tuple[Path, ...] = ()

    @classmethod
    def create(
        cls,
        summary: Mapping[str, object],
        arrays: Mapping[str, object],
        *,
        config: "ConfigTable",
        seed: int,
        rows: "Rows | RowsBySample",
        device: str,
        members: Sequence["Result"] = (),
    ) -> Self:
        """Return the result of a run in this process. `summary` may hold NumPy scalars and non-finite numbers."""
        versions = {"python": platform.python_version()}
        versions |= {name: importlib.metadata.version(name) for name in RECORDED_PACKAGES}
        json_summary = cast(Summary, _convert_to_json({**summary, "device": device}))
        return cls(json_summary, arrays, config, seed, rows, device, versions, list(members))

    def summary(self) -> Summary:
        """Return the object that `--json` prints.

        Returns:
            A new dict of plain JSON values, in which an undefined or infinite number is None.
        """
        return copy.deepcopy(self._summary)

    @property
    def notes(self) -> list[str]:
        """Warnings and caveats about this run."""
        return self._summary["notes"]

    @property
    @abc.abstractmethod
    def ok(self) -> bool:
        """Whether the run converged."""

    @abc.abstractmethod
    def build_tables(self) -> list[Table]:
        """Tabulate the summary.

        Returns:
            The tables that `print` shows, with the main one first.
        """

    def list_input_paths(self) -> list[Path]:
        """List the files that no output may replace.

        Returns:
            The files that this result was computed or read from, and those that its config names.
        """
        configs = [result.config for result in (self, *self.members)]
        return [*self.input_paths, *find_referenced_files(configs, Path.cwd())]

    def save(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Save the result as HDF5, which `jaxsel.read` opens.

        Args:
            path: The file to write.
            overwrite: Whether to replace a file that is an input, or is not jaxsel's own result.

        Raises:
            InputError: If `path` is protected or cannot be written.
        """
        check_output(path, "result", self.list_input_paths(), overwrite)
        hdf5.write_result(path, self._serialise())

    def export(self, path: str | Path, *, table: str = "", overwrite: bool = False) -> None:
        """Write one of the tables that `print` shows.

        Args:
            path: The file to write. Its suffix, such as .csv or .tex, selects the format.
            table: Any part of the table's title. By default, the first table.
            overwrite: Whether to replace a file that is an input, or is not jaxsel's own export.

        Raises:
            InputError: If `path` is protected, has an unknown suffix or cannot be written, or no title holds `table`.
        """
        export_table(self._select_table(table), Path(path), self.list_input_paths(), overwrite, self.config)

    def to_pandas(self, table: str = "") -> "DataFrame":
        """Convert one of the tables that `print` shows for pandas.

        Args:
            table: Any part of the table's title. By default, the first table.

        Returns:
            The rows and columns that `export` writes. An undefined number is NaN.

        Raises:
            InputError: If pandas is not installed, or no title holds `table`.
        """
        try:
            import pandas
        except ImportError:
            raise InputError("to_pandas needs pandas. Install it with `pip install pandas`.") from None
        frame = pandas.DataFrame(self._select_table(table).rows)
        return frame.astype(dict.fromkeys(frame.columns[frame.isna().all()], float))

    def plot(
        self,
        path: str | Path | None = None,
        kind: str | None = None,
        *,
        overwrite: bool = False,
        **options: Unpack["PlotOptions"],
    ) -> "Figure":
        """Draw the result.

        Args:
            path: A .png or .pdf file to save the figure in.
            kind: One of `jaxsel.plots.kinds(result)`; by default, the first.
            overwrite: Whether to replace a file that is an input, or is not jaxsel's own figure.
            **options: For a relation: `overlay`, `reference`, `combine_samples`, `x_label` and `y_label`. See
                `jaxsel.plots.PlotOptions`.

        Returns:
            A matplotlib figure, made without pyplot.

        Raises:
            InputError: If the fit failed, `kind` does not apply, or `path` is protected or cannot be written.
        """
        from jaxsel.plots import plot  # from a higher layer

        return plot(self, path, kind, overwrite=overwrite, **options)

    def __repr__(self) -> str:
        return format_text(self.build_tables(), self.notes)

    def _repr_html_(self) -> str:
        return format_html(self.build_tables(), self.notes)

    def _select_table(self, text: str) -> Table:
        tables = self.build_tables()
        for table in tables:
            if text.casefold() in table.title.casefold():
                return table
        raise InputError(f"No table has {text!r} in its title. The titles are: {'; '.join(t.title for t in tables)}.")

    def _serialise(self) -> dict[str, Any]:
        return {
            "kind": self.kind,
            "summary": self._summary,
            "arrays": self.arrays,
            "config": self.config,
            "seed": self.seed,
            "rows": self.rows,
            "device": self.device,
            "versions": self.versions,
            "members": [member._serialise() for member in self.members],
        }


def _convert_to_json(value: object) -> JsonValue:
    """Convert NumPy scalars to Python ones, tuples to lists, and non-finite numbers to None."""
    if isinstance(value, dict):
        return {key: _convert_to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_convert_to_json(item) for item in value]
    scalar = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(scalar, float) and not math.isfinite(scalar) else cast(JsonValue, scalar)
