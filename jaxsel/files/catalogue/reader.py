"""Reading a catalogue: the validated rows to fit, and counts of the excluded rows."""

import dataclasses
from collections.abc import Iterable, Mapping

import numpy as np
from jaxtyping import Int

from jaxsel.errors import InputError, prefix_error_keys
from jaxsel.files.catalogue import sdss
from jaxsel.files.catalogue.cells import Cells, RawTable, RowMask, RowValues, format_excerpt
from jaxsel.files.catalogue.column_mapping import ColumnReader, list_name_forms, map_alias_names, map_input_names
from jaxsel.files.catalogue.formats import TableInput, read_raw_table
from jaxsel.files.catalogue.mapped_table import MappedColumn, MappedTable
from jaxsel.files.catalogue.row_filters import iter_exclusions
from jaxsel.files.catalogue.settings import Data
from jaxsel.model import Column, Model, impute_error, is_any_limit

SUMMARY_LABELS = ("total", "sum", "mean", "median", "average")
MAX_SUMMARY_ROWS = 5


@dataclasses.dataclass(frozen=True)
class Catalogue:
    """The rows to fit, and counts of the excluded rows."""

    rows: dict[str, RowValues]  # by the model's column names
    row_numbers: Int[np.ndarray, "row"]  # in the user's table, from 1
    names: np.ndarray | None = None  # the objects' names, if the table has them
    left_out: dict[str, int] = dataclasses.field(default_factory=dict)  # row counts by exclusion reason
    notes: list[str] = dataclasses.field(default_factory=list)  # warnings about the table

    def __len__(self) -> int:
        return len(self.row_numbers)

    def describe_row(self, index: int) -> str:
        """Return a row's number and name, for a message."""
        name = "" if self.names is None else format_excerpt(self.names[index])
        return f"row {self.row_numbers[index]}" + (f" ({name})" if name else "")


class RowSelection:
    """The rows that remain. Each excluded row is counted once, under the first reason that applies."""

    def __init__(self, row_count: int) -> None:
        self.kept_mask: RowMask = np.ones(row_count, bool)
        self.exclusion_counts: dict[str, int] = {}

    def exclude_rows(self, exclusions: Iterable[tuple[str, RowMask]]) -> int:
        """Apply (reason, mask) pairs, and return the number of newly excluded rows."""
        previous_count = self.kept_mask.sum()
        for reason, mask in exclusions:
            if count := int((self.kept_mask & mask).sum()):
                self.exclusion_counts[reason] = self.exclusion_counts.get(reason, 0) + count
                self.kept_mask &= ~mask
        return int(previous_count - self.kept_mask.sum())

    def require_rows(self) -> None:
        """Raise InputError if no row remains."""
        if not self.kept_mask.any():
            counts = "; ".join(f"{count:,} for {reason}" for reason, count in self.exclusion_counts.items())
            raise InputError(
                f"none of the {len(self.kept_mask):,} rows is left. Left out: {counts}. "
                "Check `data.where`, the survey's limits and the units of the columns.",
                "data",
            )


def read_catalogue(settings: Data, table_input: TableInput | None, model: Model) -> Catalogue:
    """Read and validate the rows that `model` is to fit.

    Args:
        settings: The config's `data` table.
        table_input: A path or an in-memory table, which overrides `settings.path`.
        model: The model that declares the columns and applies the survey's limits.

    Raises:
        InputError: If the table cannot be read, a kept row has an invalid cell, or no row remains.
    """
    declarations = {
        name: dataclasses.replace(declaration, superseded_by=()) if name in settings.where else declaration
        for name, declaration in model.schema.list_columns().items()
    }
    with prefix_error_keys("data"):
        if settings.catalogue == "wu2022" and settings.table is None:
            settings = dataclasses.replace(settings, table=1)
        raw_table = read_raw_table(settings, settings.path if table_input is None else table_input)
        settings, preset = _apply_preset(settings, raw_table, declarations)
        settings = _resolve_aliases(settings, raw_table, declarations)
        table = MappedTable(raw_table, settings, _list_known_names(declarations))
        reader = ColumnReader(table, declarations, settings.unmeasured)
        _mark_summary_rows(table)
        selection = RowSelection(len(raw_table))
        selection.exclude_rows(preset.outside_sample_masks.items())
        selection.exclude_rows(iter_exclusions(settings.where, reader))
        name_index = table.find_index("name")
        names = None if name_index is None else raw_table.get_original_text(name_index)
    selection.require_rows()

    unusable_masks = dict(preset.unusable_masks)
    if settings.catalogue:
        unusable_masks |= sdss.find_null_luminosities(reader.value_columns)
    if settings.unmeasured == "drop":
        unusable_masks |= {f"no measurement of {name}": mask for name, mask in reader.unmeasured_masks.items()}
    invalid_mask = np.zeros(len(raw_table), bool)
    for mask in [*unusable_masks.values(), *(cells.mask for cells in table.invalid_cells)]:
        invalid_mask |= mask
    valid_mask = selection.kept_mask & ~invalid_mask
    rows = _apply_survey_limits(model, reader, selection, valid_mask) if valid_mask.any() else {}
    unusable_count = selection.exclude_rows(unusable_masks.items())
    row_numbers = np.arange(1, len(raw_table) + 1)
    with prefix_error_keys("data"):
        table.check_rows(selection.kept_mask, Catalogue(reader.rows, row_numbers, names).describe_row)
    selection.require_rows()

    kept_mask = selection.kept_mask
    catalogue = Catalogue(
        {name: np.asarray(values, float)[kept_mask[valid_mask]] for name, values in rows.items()},
        row_numbers[kept_mask],
        None if names is None else names[kept_mask],
        selection.exclusion_counts,
        [*raw_table.notes, *_describe_missing_measurements(reader, kept_mask, unusable_count)],
    )
    derived_names = [name for name in rows if name in declarations and name not in reader.rows]
    _check_derived_columns(catalogue, {name: declarations[name] for name in derived_names})
    blank_masks = {name: mask[kept_mask] for name, mask in reader.blank_limit_error_masks.items()}
    return _impute_limit_errors(catalogue, blank_masks)


def _mark_summary_rows(table: MappedTable) -> None:
    """Mark as invalid the last rows whose first cell is a label such as "Total" or "Mean"."""
    if np.ndim(column := table.raw.columns[0]) != 1:
        return
    labels = RawTable([""], [column[-MAX_SUMMARY_ROWS:]]).get_text(0)
    mask = np.zeros(len(table.raw), bool)
    mask[-len(labels) :] = np.isin(np.strings.strip(np.strings.lower(labels), ":"), SUMMARY_LABELS)
    first_column = MappedColumn(table.raw.names[0], 0, Cells.from_values(np.empty(0)), is_log=False)
    table.mark_invalid(mask, first_column, "it labels a summary of the other rows, not an object. Remove the row.")


def _list_known_names(declarations: Mapping[str, Column]) -> list[str]:
    return [*map_input_names(declarations), "name"]


def _apply_preset(settings: Data, raw_table: RawTable, declarations: Mapping[str, Column]) -> tuple[Data, sdss.Preset]:
    """Return `settings` with the column names of its published catalogue added, and that catalogue's preset."""
    if not settings.catalogue:
        return settings, sdss.Preset()

    def is_overridden(name: str) -> bool:
        return not settings.columns.keys().isdisjoint(list_name_forms(name))

    if is_overridden("log_mbh"):
        raise InputError("with `catalogue`, the mass is chosen by `line`. Remove one of the two.", "columns")
    luminosity_names = (
        name
        for name, declaration in declarations.items()
        if declaration.is_primary_luminosity and declaration.is_used and not is_overridden(name)
    )
    preset = sdss.build_preset(raw_table, settings.catalogue, settings, next(luminosity_names, None))
    known_names = _list_known_names(declarations)
    columns = {name: entry for name, entry in preset.columns.items() if name in known_names and not is_overridden(name)}
    return dataclasses.replace(settings, columns=columns | settings.columns), preset


def _resolve_aliases(settings: Data, raw_table: RawTable, declarations: Mapping[str, Column]) -> Data:
    """Return `settings` with each column that is given under an alias, such as "x_err", mapped to the model's name."""
    columns = dict(settings.columns)
    for name, declaration in declarations.items():
        if not (alias := declaration.alias):
            continue
        has_own_name = any(form in columns or raw_table.find_column(form) is not None for form in list_name_forms(name))
        uses_alias = alias in columns or not (has_own_name or raw_table.find_column(alias, "columns") is None)
        for alias_name, model_name in map_alias_names(name, alias).items():
            if alias_name in columns and model_name in columns:
                raise InputError(f"{alias_name} and {model_name} specify the same quantity. Keep one.", "columns")
            is_in_table = uses_alias and model_name not in columns and raw_table.find_column(alias_name) is not None
            if alias_name in columns or is_in_table:
                entry = columns.pop(alias_name, alias_name)
                columns[model_name] = {"column": entry, "unit": ""} if isinstance(entry, str) else entry
    return dataclasses.replace(settings, columns=columns)


def _apply_survey_limits(
    model: Model, reader: ColumnReader, selection: RowSelection, valid_mask: RowMask
) -> dict[str, RowValues]:
    """Exclude the rows outside the survey. Return all rows of `valid_mask`, with the model's derived columns."""
    rows, masks = model.schema.select_rows({name: values[valid_mask] for name, values in reader.rows.items()})
    selection.exclude_rows((reason, _expand_mask(mask, valid_mask)) for reason, mask in masks.items())
    invalid_mask, kept_mask = selection.kept_mask & ~valid_mask, selection.kept_mask & valid_mask
    if not (invalid_mask.any() and kept_mask.any()):
        return rows
    # The model accepts only valid cells. A row with invalid ones is excluded if it is outside the survey both with
    # the minimum and with the maximum of the kept rows substituted for them.
    trial_masks = []
    for extremum in (np.min, np.max):
        trial_rows = {
            name: np.where(reader.get_invalid_mask(name), extremum(values[kept_mask]), values)[invalid_mask]
            for name, values in reader.rows.items()
        }
        trial_masks.append(model.schema.select_rows(trial_rows)[1])
    at_minimum, at_maximum = trial_masks
    selection.exclude_rows(
        (reason, _expand_mask(mask & at_maximum.get(reason, False), invalid_mask))
        for reason, mask in at_minimum.items()
    )
    return rows


def _expand_mask(mask: np.ndarray, subset_mask: RowMask) -> RowMask:
    """Convert a mask over the rows of `subset_mask` to a mask over all rows."""
    expanded = np.zeros(len(subset_mask), bool)
    expanded[subset_mask] = mask
    return expanded


def _describe_missing_measurements(reader: ColumnReader, kept_mask: RowMask, unusable_count: int) -> list[str]:
    notes = []
    if unusable_count:
        notes.append(
            f"{unusable_count:,} of {unusable_count + kept_mask.sum():,} rows in the sample lack a usable measurement "
            "and were left out. The likelihood does not model this cut, so the fit is biased if they differ from the "
            "other rows."
        )
    for name, mask in reader.unmeasured_masks.items():
        if count := (mask & kept_mask).sum():
            notes.append(f"Rows with no {name}, which are fitted as carrying no information on it: {count:,}.")
    return notes


def _check_derived_columns(catalogue: Catalogue, declarations: Mapping[str, Column]) -> None:
    for name, declaration in declarations.items():
        values, (low, high) = catalogue.rows[name], declaration.valid_range
        for index in np.flatnonzero(~((values >= low) & (values <= high)))[:1].tolist():
            raise InputError(
                f"{catalogue.describe_row(index)}: its other columns give {name} = {values[index]:g}, outside the "
                f"valid range of {low:g} to {high:g}. Check them, or give {name} itself.",
                "data",
            )


def _impute_limit_errors(catalogue: Catalogue, blank_masks: Mapping[str, RowMask]) -> Catalogue:
    """Give each limit with a blank error the median error of the catalogue's detections, with a note."""
    rows, notes = dict(catalogue.rows), list(catalogue.notes)
    for name, mask in blank_masks.items():
        if not mask.any():
            continue
        column, first_index = name.partition("_err")[0], int(np.argmax(mask))
        if is_any_limit(rows, column).all():
            raise InputError(
                f"{catalogue.describe_row(first_index)} is a limit with a blank {name}, and the sample has no "
                f"detection of {column} to take the median error from. State the error; 0 makes the limit exact.",
                "data",
            )
        rows[name] = impute_error(rows, column, name, mask)
        notes.append(
            f"Limits with a blank {name}, which take the median of the detections, "
            f"{rows[name][first_index]:.3g} dex: {mask.sum():,}. State an error of 0 to make a limit exact."
        )
    return dataclasses.replace(catalogue, rows=rows, notes=notes)
