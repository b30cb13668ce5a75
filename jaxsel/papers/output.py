"""The output directory of a reproduction."""

import dataclasses
import itertools
import threading
from collections.abc import Mapping, Sequence
from concurrent import futures
from pathlib import Path
from typing import TypedDict

from matplotlib.figure import Figure

from jaxsel.errors import InputError, OutputError
from jaxsel.files.outputs import check_output
from jaxsel.hardware import DeviceName
from jaxsel.inference.devices import count_cores
from jaxsel.papers.runs import Run
from jaxsel.plots import canvas
from jaxsel.progress import ProgressCallback
from jaxsel.results import Batch, Fit, Posterior, Result, read
from jaxsel.results.tables import Table, TableRow, export_table

FIGURE_SUFFIXES, TABLE_SUFFIXES = (".png", ".pdf"), (".csv", ".tex")
MAX_CONCURRENT_RUNS = 4


class ReproductionSummary(TypedDict):
    """What `jaxsel reproduce --json` prints. `folder` is the output directory."""

    folder: str
    figures: list[str]
    tables: dict[str, list[TableRow]]
    not_converged: list[str]
    skipped: dict[str, str]
    notes: list[str]


@dataclasses.dataclass
class ReproductionOutput:
    """The results, figures and tables of one paper, and the directory that holds them.

    Attributes:
        path: The output directory.
        report: The progress callback.
        overwrite: Whether to replace files that are not jaxsel's own, and results of other settings or data.
        device: The device of each run.
        results: The result of each run, by name.
        tables: The tables that were written, by name.
        figures: The names of the figures that were written.
        skipped: For each output that was skipped, the reason.
        notes: Caveats about this reproduction.
    """

    path: Path
    report: ProgressCallback
    overwrite: bool = False
    device: DeviceName = "auto"
    results: dict[str, Result] = dataclasses.field(default_factory=dict)
    tables: dict[str, Table] = dataclasses.field(default_factory=dict)
    figures: list[str] = dataclasses.field(default_factory=list)
    skipped: dict[str, str] = dataclasses.field(default_factory=dict)
    notes: list[str] = dataclasses.field(default_factory=list)

    @property
    def ok(self) -> bool:
        """Whether every run converged."""
        return all(result.ok for result in self.results.values())

    def summary(self) -> ReproductionSummary:
        """Return the object that `--json` prints.

        Returns:
            A dict of plain JSON values.
        """
        return {
            "folder": str(self.path),
            "figures": self.figures,
            "tables": {name: table.rows for name, table in self.tables.items()},
            "not_converged": [name for name, result in self.results.items() if not result.ok],
            "skipped": self.skipped,
            "notes": self.notes,
        }

    def list_messages(self) -> list[str]:
        """Return the lines that the command prints on standard error."""
        messages = [*self.notes, *(f"Skipped {name}. {reason}" for name, reason in self.skipped.items())]
        if not_converged := self.summary()["not_converged"]:
            messages.append(f"Not converged: {', '.join(not_converged)}.")
        return [*messages, f"Wrote {', '.join(self.figures)} and {len(self.tables)} tables in {self.path}."]

    def check_outputs(self, figure_names: Sequence[str], table_names: Sequence[str], input_paths: list[Path]) -> None:
        """Refuse, before any run starts, a directory in which a figure or a table would replace a protected file."""
        if not self.path.is_dir():
            return
        for name, suffix in itertools.product(figure_names, FIGURE_SUFFIXES):
            check_output(self.path / f"{name}{suffix}", "figure", input_paths, self.overwrite)
        for name, suffix in itertools.product(table_names, TABLE_SUFFIXES):
            check_output(self.path / f"{name}{suffix}", "export", input_paths, self.overwrite)

    def complete_runs(self, runs: Mapping[str, Run]) -> dict[str, Result]:
        """Return the result of each run. Only those without a saved result are executed."""
        try:
            (self.path / "results").mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise OutputError(f"Cannot write in {self.path}: {error.strerror}. Choose another --out.") from None
        for name, run in runs.items():
            try:
                if self.get_result_path(name).exists():
                    self.results[name] = self._read_saved_result(name, run)
            except InputError:
                if not self.overwrite:
                    raise
        cancelled = threading.Event()

        def execute_run(name: str) -> None:
            def report_stage(stage: str, done: int, total: int | None) -> None:
                if cancelled.is_set():
                    raise futures.CancelledError
                self.report(f"{name}: {stage}", len(runs.keys() & set(self.results)), len(runs))

            report_stage("starting", 0, None)
            (analysis, command), path = runs[name], self.get_result_path(name)
            self.results[name] = command(
                analysis, out=path, overwrite=self.overwrite, progress=report_stage, device=self.device
            )

        # Much of a run is compilation, which uses only one core. Each run chooses its own device.
        with futures.ThreadPoolExecutor(min(count_cores(), MAX_CONCURRENT_RUNS)) as executor:
            try:
                pending_names = [name for name in runs if name not in self.results]
                for future in futures.as_completed([executor.submit(execute_run, name) for name in pending_names]):
                    future.result()
            finally:
                cancelled.set()
        self.report("Drawing", len(runs), len(runs))
        return {name: self.results[name] for name in runs}

    def get_batch(self, name: str) -> Batch:
        """Return the result of a completed run of `Analysis.batch`."""
        result = self.results[name]
        assert isinstance(result, Batch)
        return result

    def get_estimate(self, name: str) -> Fit | Posterior:
        """Return the result of a completed run of `Analysis.fit` or `Analysis.sample`."""
        result = self.results[name]
        assert isinstance(result, Fit | Posterior)
        return result

    def get_result_path(self, name: str) -> Path:
        """Return the HDF5 file of a run."""
        return self.path / "results" / f"{name}.h5"

    def save_figure(self, name: str, figure: Figure) -> None:
        """Write a figure as PNG and PDF."""
        for suffix in FIGURE_SUFFIXES:
            path = self.path / f"{name}{suffix}"
            canvas.check_figure_path(path, overwrite=self.overwrite)
            canvas.save_figure(figure, path)
        self.figures.append(name)

    def save_table(self, name: str, title: str, rows: list[TableRow]) -> None:
        """Write a table as CSV and LaTeX."""
        self.tables[name] = Table(title, rows)
        for suffix in TABLE_SUFFIXES:
            export_table(self.tables[name], self.path / f"{name}{suffix}", overwrite=self.overwrite)

    def _read_saved_result(self, name: str, run: Run) -> Result:
        result = read(path := self.get_result_path(name))
        if not run.matches(result):
            raise InputError(f"{path} is from a run with other settings or data. Choose another --out, or --overwrite.")
        return result
