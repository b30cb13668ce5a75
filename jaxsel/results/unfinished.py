"""What an interrupted or running `batch` or `sample` has done so far, read from its checkpoints without JAX."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NotRequired, TypedDict

import numpy as np

from jaxsel.errors import InputError
from jaxsel.files.checkpoint import Journal
from jaxsel.inference.summaries import summarise_fits, summarise_posteriors, summarise_values
from jaxsel.results.base import Result
from jaxsel.results.schema import ParameterEntry, RunSummary, Summary
from jaxsel.results.summary_tables import build_batch_tables, build_rows
from jaxsel.results.tables import Table, TableRow

RESUME_NOTE = "The run is unfinished, so its values are provisional. If it has stopped, repeat its command to resume."


class ChainProgress(TypedDict):
    """The draws so far of one posterior, over all its chains."""

    variant: str
    warmup_draws: int
    draws: int
    parameters: dict[str, ParameterEntry]


class UnfinishedSummary(Summary):
    """The summary of an unfinished run. It has `runs` and `planned` for a batch, and `chains` for a posterior."""

    status: str
    runs: NotRequired[list[RunSummary]]
    """The points of the sweep that were started. `realisations` counts those that are done."""
    planned: NotRequired[int]
    """The number of realisations in the whole sweep, for each variant that was started."""
    chains: NotRequired[list[ChainProgress]]


class Unfinished(Result):
    """The provisional values of an unfinished run. It has no config and no arrays."""

    kind = "unfinished run"
    _summary: UnfinishedSummary

    @property
    def ok(self) -> bool:
        return False

    def build_tables(self) -> list[Table]:
        footnotes = ("The run is unfinished: it has not converged.",)
        if runs := self._summary.get("runs"):
            (values, statuses), done_count = build_batch_tables(runs), sum(run["realisations"] for run in runs)
            title = f"Unfinished batch: {done_count:,} of {self._summary['planned']:,} realisations. {values.title}"
            return [Table(title, values.rows, footnotes), statuses]
        chains = self._summary.get("chains", [])
        rows: list[TableRow] = [
            ({"variant": chain["variant"]} if chain["variant"] else {}) | row
            for chain in chains
            for row in build_rows(chain["parameters"])
        ]
        counts = [f"{chain['draws']:,} draws after {chain['warmup_draws']:,} of warm-up" for chain in chains]
        return [Table(f"Unfinished run: {'; '.join(counts) or 'no work has been saved yet'}", rows, footnotes)]


def record_sweep_point(
    journal: Journal,
    key: str,
    sweep: object,
    names: Sequence[str],
    true_values: Mapping[str, float],
    record_type: np.dtype,
    total_count: int,
) -> None:
    """Describe the records `key` of a batch that has `total_count` realisations in all."""
    truth = {name: float(true_values[name]) for name in names if name in true_values}
    description = json.dumps({"key": key, "sweep": sweep, "names": names, "truth": truth, "planned": total_count})
    journal.write_manifest(key, {"batch": np.asarray(description), "records": np.zeros(0, record_type)})


def record_chains(journal: Journal, checkpoint_name: str, names: Sequence[str], is_transformed: np.ndarray) -> None:
    """Describe a sampler's checkpoint. `is_transformed` hides the parameters that differ from their coordinates."""
    manifest = {"checkpoint": checkpoint_name, "names": names, "is_transformed": is_transformed}
    journal.write_manifest("chains", {key: np.asarray(value) for key, value in manifest.items()})


def read_unfinished(directory: Path) -> Unfinished:
    """Summarise the checkpoints in `directory`. It modifies no file, so the run may be in progress."""
    runs, chains, planned_by_variant = [], [], {}
    try:
        for journal, manifest in Journal.read_manifests(directory):
            if "batch" in manifest:
                point = json.loads(manifest["batch"].item())
                planned_by_variant[journal.label] = point["planned"]
                records = journal.peek_records(point["key"], manifest["records"].dtype)
                summarise = summarise_posteriors if "sampler" in (records.dtype.names or ()) else summarise_fits
                sweep = ({"variant": journal.label} if journal.label else {}) | point["sweep"]
                runs.append({"sweep": sweep, **summarise(records, point["names"], point["truth"])})
            elif state := journal.get_checkpoint(manifest["checkpoint"].item()).load():
                chains.append({"variant": journal.label, **_summarise_chains(state, manifest)})
    except OSError as error:
        raise InputError(f"Cannot read the unfinished run in {directory}: {error.strerror}.") from None
    progress = {"runs": runs, "planned": sum(planned_by_variant.values())} if runs else {"chains": chains}
    summary = {"status": "unfinished", **progress, "notes": [RESUME_NOTE]}
    return Unfinished.create(summary, {}, config={}, seed=0, rows={}, device="")


def _summarise_chains(state: Mapping[str, np.ndarray], manifest: Mapping[str, np.ndarray]) -> dict[str, object]:
    draws = state.get("theta", np.zeros((0, 0, len(manifest["names"]))))
    parameters = {
        str(name): summarise_values(draws[..., index])
        for index, name in enumerate(manifest["names"])
        if draws.size and not manifest["is_transformed"][index]
    }
    warmup_count = int(state["warmed"]) * len(state["z"])
    return {"warmup_draws": warmup_count, "draws": draws[..., 0].size, "parameters": parameters}
