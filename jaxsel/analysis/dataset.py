"""The catalogue of each sample, read from tables or from a saved result."""

import dataclasses
from collections.abc import Mapping
from typing import Self

import numpy as np

from jaxsel.analysis.combined import map_samples
from jaxsel.analysis.row_layout import unpack_result_rows
from jaxsel.analysis.samples import Samples, label_sample_text
from jaxsel.analysis.setup import Setup
from jaxsel.errors import InputError, suggest_name
from jaxsel.files.catalogue.formats import TableInput
from jaxsel.files.catalogue.reader import Catalogue, RowSelection, read_catalogue
from jaxsel.files.catalogue.row_filters import format_exclusion_reasons
from jaxsel.files.config import serialise_config
from jaxsel.model import UNNAMED_SAMPLE, Model, Rows, RowsBySample
from jaxsel.numerics.buckets import pad_to_bucket
from jaxsel.parts.base import ConfigTable
from jaxsel.results import Estimate, Result

type DataSource = TableInput | Mapping[str, TableInput] | Result | None  # None stands for the config's `data.path`


@dataclasses.dataclass(frozen=True)
class Catalogues:
    """The rows to fit, and the counts of the excluded rows, for each sample."""

    by_sample: dict[str, Catalogue]

    @classmethod
    def read(cls, setup: Setup, source: DataSource) -> Self:
        if isinstance(source, Estimate) and source.rows:
            return cls(_restore_catalogues(source, setup))
        return cls(_read_catalogues(setup, None if isinstance(source, Result) else source))

    def build_samples(self, setup: Setup) -> Samples:
        """Return the padded rows with the model of `setup`. Raise InputError if the model cannot produce a row."""

        def pad_rows(name: str, model: Model) -> Rows:
            catalogue = self.by_sample[name]
            rows = dict(catalogue.rows)
            if confidence := setup.data[name].limit_confidence:
                rows["limit_confidence"] = np.full(len(catalogue), confidence)
            rows = pad_to_bucket(rows)
            for reason, mask in model.schema.find_impossible_rows(rows).items():
                if mask.any():
                    raise InputError(f"{catalogue.describe_row(int(mask.argmax()))} {reason}.", "data")
            return rows

        return Samples(setup.model, map_samples(setup.model, pad_rows))

    def count_excluded_rows(self) -> dict[str, int]:
        """Return the number of excluded rows for each sample and reason."""
        return {
            label_sample_text(name, reason): count
            for name, catalogue in self.by_sample.items()
            for reason, count in catalogue.left_out.items()
        }

    def summarise(self) -> dict[str, object]:
        """Return the keys of a result's summary that describe the rows."""
        summary = {"n": sum(map(len, self.by_sample.values())), "left_out": self.count_excluded_rows()}
        notes = {name: catalogue.notes for name, catalogue in self.by_sample.items() if catalogue.notes}
        return summary | {"table_notes": notes} if notes else summary

    def list_notes(self) -> list[str]:
        counts = self.count_excluded_rows()
        return [
            *(f"Left out {count:,} row{'s' * (count != 1)}: {reason}." for reason, count in counts.items()),
            *(label_sample_text(name, note) for name, catalogue in self.by_sample.items() for note in catalogue.notes),
        ]

    def build_labelled_rows(self) -> RowsBySample:
        """Return the rows, each with its number and name in the user's table."""
        return {
            name: catalogue.rows
            | {"row": catalogue.row_numbers}
            | ({} if catalogue.names is None else {"name": catalogue.names})
            for name, catalogue in self.by_sample.items()
        }


def _read_catalogues(setup: Setup, source: DataSource) -> dict[str, Catalogue]:
    """Read each sample from its own table, or from its part of a table that several samples share."""
    names = [name for name in setup.data if name != UNNAMED_SAMPLE]
    sources: Mapping[str, TableInput | None]
    if isinstance(source, Mapping) and any(name in source and not _is_column(source[name]) for name in names):
        for name in source.keys() - set(names):
            raise InputError(f"there is no sample {name!r}. {suggest_name(name, names)}", "data")
        sources, shared_names = source, []
    else:
        sources = dict.fromkeys(setup.data, source)
        shared_names = [name for name in names if source is not None or setup.data[name].path == setup.shared_data.path]

    def read_sample(name: str, model: Model) -> Catalogue:
        settings = setup.data[name]
        if sources.get(name) is None and settings.path is None:
            raise InputError("is required. Name the table to fit there, or with --data.", "data.path")
        if name in shared_names:
            # The conditions that identify the sample come first, so that the other samples' rows count under them.
            conditions = _get_membership_conditions(setup, name, shared_names)
            settings = dataclasses.replace(settings, where=conditions | settings.where)
        return read_catalogue(settings, sources.get(name), model)

    catalogues = map_samples(setup.model, read_sample)
    return catalogues | _partition_shared_table(setup, {name: catalogues[name] for name in shared_names})


def _is_column(value: object) -> bool:
    """Distinguish a column from a table or a path, since a sample can have the name of a column."""
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.dtype.names is None)


def _get_membership_conditions(setup: Setup, name: str, shared_names: list[str]) -> ConfigTable:
    """Return the `where` conditions that identify a sample in a shared table; by default, the column `sample`."""
    shared = setup.shared_data.where
    conditions: ConfigTable = {key: value for key, value in setup.data[name].where.items() if value != shared.get(key)}
    if conditions not in ({}, {"sample": name}):
        return conditions
    if duplicates := [other for other in shared_names if other != name and other.lower() == name.lower()]:
        raise InputError(
            f"{name!r} and {duplicates[0]!r} differ only in letter case, which is ignored when the column "
            "'sample' is matched. Rename one.",
            "samples",
        )
    return {"sample": name}


def _count_table_rows(catalogue: Catalogue) -> int:
    return len(catalogue) + sum(catalogue.left_out.values())


def _partition_shared_table(setup: Setup, catalogues: dict[str, Catalogue]) -> dict[str, Catalogue]:
    """Recount the excluded rows of samples from one table: a row of another sample is not one, but a row of none is."""
    if not catalogues:
        return {}
    row_numbers, counts = np.unique(np.concatenate([c.row_numbers for c in catalogues.values()]), return_counts=True)
    for row_number in row_numbers[counts > 1][:1]:
        raise InputError(f"row {row_number} is in more than one sample. Separate them with data.where.", "samples")
    partition = {}
    for name, catalogue in catalogues.items():
        conditions = _get_membership_conditions(setup, name, list(catalogues))
        non_member = {reason for key, value in conditions.items() for reason in format_exclusion_reasons(key, value)}
        left_out = {reason: count for reason, count in catalogue.left_out.items() if reason not in non_member}
        partition[name] = dataclasses.replace(catalogue, left_out=left_out)
    first = next(iter(catalogues))
    if (unassigned_count := _count_table_rows(catalogues[first]) - sum(map(_count_table_rows, partition.values()))) > 0:
        partition[first].left_out[f"sample is none of {', '.join(catalogues)}"] = unassigned_count
    return partition


def _restore_catalogues(result: Estimate, setup: Setup) -> dict[str, Catalogue]:
    """Return the rows of `result`. It holds only those that its config kept, so `setup` must need no others."""
    saved_setup, summary = Setup.parse(result.config, setup.base_directory), result.summary()
    saved_models, saved_rows = saved_setup.model.split_by_sample(), unpack_result_rows(saved_setup.model, result.rows)
    error = InputError("this change affects which rows are read, and a result holds only its own. Give --data.")
    if list(saved_models) != list(setup.model.split_by_sample()):
        raise error

    def restore_sample(name: str, model: Model) -> Catalogue:
        saved_model, prefix = saved_models[name], label_sample_text(name, "")
        rows = {key: column for key, column in saved_rows[name].items() if key not in ("row", "name")}
        excluded = model.schema.select_rows(rows)[1]
        left_out = {key.removeprefix(prefix): n for key, n in summary["left_out"].items() if key.startswith(prefix)}
        readmitted = (left_out.keys() & saved_model.schema.select_rows(rows)[1].keys()) - excluded.keys()
        is_same_selection = _describe_selection(saved_setup, name, saved_model) == _describe_selection(
            setup, name, model
        )
        if readmitted or not is_same_selection or _needs_table(saved_model, model, rows, setup.data[name].where):
            raise error
        selection = RowSelection(len(saved_rows[name]["row"]))
        selection.exclude_rows(excluded.items())
        selection.require_rows()
        kept = {key: column[selection.kept_mask] for key, column in saved_rows[name].items()}
        row_numbers, names = kept.pop("row"), kept.pop("name", None)
        notes = summary.get("table_notes", {}).get(name, [])
        return Catalogue(kept, row_numbers, names, left_out | selection.exclusion_counts, notes)

    return map_samples(setup.model, restore_sample)


def _describe_selection(setup: Setup, name: str, model: Model) -> object:
    """Return the tables that determine which rows of a sample are read."""
    return serialise_config([setup.data[name], vars(model)["survey"], vars(model)["cosmology"]])


def _needs_table(saved_model: Model, model: Model, rows: Rows, where: Mapping[str, object]) -> bool:
    """Return whether `model` needs a column that `saved_model` did not keep, or may forbid a cut that it allowed."""
    saved = saved_model.schema.list_columns()
    has_range_cut = any(isinstance(value, list | tuple) for key, value in where.items() if key != "z")
    for name, column in model.schema.list_columns().items():
        is_newly_used = column.is_used and not saved[name].is_used
        is_newly_required = column.missing_hint and not saved[name].missing_hint
        if name not in rows and (is_newly_used or is_newly_required):
            return True
        if has_range_cut and column.filter_error and not saved[name].filter_error:
            return True
    return False
