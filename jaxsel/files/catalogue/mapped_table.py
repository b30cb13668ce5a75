"""Lookup of a table's columns by jaxsel's names, with unit conversion and a record of invalid cells."""

import dataclasses
import math
import re
from collections.abc import Callable, Collection

import numpy as np

from jaxsel.errors import InputError, suggest_name
from jaxsel.files.catalogue.cells import Cells, RawTable, RowMask, RowValues, format_excerpt
from jaxsel.files.catalogue.source import TableSource, is_number
from jaxsel.files.catalogue.units import parse_unit

type CellMessage = str | Callable[[int], str]  # a message, or a function of the row index that returns one

# jaxsel's units, by a pattern of the column name without "log_". A column is converted to the first equivalent one.
STANDARD_UNITS = {
    "mbh": ("Msun",),
    "host": ("Msun", "km/s", "Lsun"),
    r"l(bol|halpha|\d|x|_)": ("erg/s",),
    "fwhm": ("km/s",),
    "edd|z$|completeness": ("",),
    r".*_mag$|magnitude|k_correction": ("mag",),
}
TRUE_STRINGS = ("1", "1.0", "true", "t", "yes", "y")
FALSE_STRINGS = ("0", "0.0", "false", "f", "no", "n", "=")


@dataclasses.dataclass
class MappedColumn:
    """The column of the table, or the constant, that one of jaxsel's names maps to."""

    name: str  # jaxsel's name
    index: int | None  # in the table; None for a constant
    cells: Cells
    is_log: bool  # whether the cells are logarithms
    unit_scale: float | None = None  # the factor from its unit to jaxsel's, if it has a unit
    has_linear_unit: bool = False

    @property
    def values(self) -> RowValues:
        """The values in jaxsel's unit. They are logarithms only if `is_log`."""
        scale = self.unit_scale or 1
        return self.cells.values + math.log10(scale) if self.is_log else self.cells.values * scale

    def convert_values(self, to_log: bool) -> RowValues:
        """Return the values in jaxsel's unit, as logarithms or not."""
        if to_log == self.is_log:
            return self.values
        return np.log10(self.values) if to_log else 10**self.values


@dataclasses.dataclass
class InvalidCells:
    """Cells that cannot be fitted. They are an error unless their rows are excluded for another reason."""

    mask: RowMask
    column: MappedColumn
    message: CellMessage


class MappedTable:
    """A raw table with the config's `columns` and `missing` applied."""

    def __init__(self, raw_table: RawTable, source: TableSource, known_names: Collection[str]) -> None:
        self.raw, self.source = raw_table, source
        self.invalid_cells: list[InvalidCells] = []
        for name, entry in source.columns.items():
            if name not in known_names:
                is_reversed = entry in list(known_names) and raw_table.find_column(name) is not None
                advice = (
                    "Write jaxsel's name first, then the table's." if is_reversed else suggest_name(name, known_names)
                )
                raise InputError(f"{name!r} is not a column that is read here. {advice}", "columns")
        self.entries = {
            name: entry if isinstance(entry, dict) else {"column": entry}
            for name, entry in source.columns.items()
            if isinstance(entry, str | dict)
        }
        self._mapped_indices = {
            name: raw_table.require_column(entry["column"], f"columns.{name}") for name, entry in self.entries.items()
        }
        markers_by_name = source.missing if isinstance(source.missing, dict) else {}
        self._markers_by_index = {
            self.require_index(name, f"missing.{name}"): markers for name, markers in markers_by_name.items()
        }

    def find_index(self, name: str) -> int | None:
        """Return the column index for one of jaxsel's names. A column mapped to another name does not match."""
        if name in self.source.columns:
            return self._mapped_indices.get(name)
        index = self.raw.find_column(name, "columns")
        return None if index in self._mapped_indices.values() else index

    def require_index(self, name: str, key: str) -> int:
        """Return the column index for one of jaxsel's names or the table's, or raise InputError for `key`."""
        return self._mapped_indices[name] if name in self._mapped_indices else self.raw.require_column(name, key)

    def is_configured(self, name: str) -> bool:
        """Return whether the config's `columns` sets `name` to a column or a constant."""
        return self.source.columns.get(name, False) is not False

    def has_column(self, name: str) -> bool:
        return self.is_configured(name) or self.find_index(name) is not None

    def accepts_placeholders(self, index: int) -> bool:
        """Return whether `missing` states, with an empty list, that no value of a column marks a missing cell."""
        return self._markers_by_index.get(index) == []

    def parse_cells(self, index: int) -> Cells:
        missing = self.source.missing
        markers = self._markers_by_index.get(index, []) if isinstance(missing, dict) else missing
        return self.raw.parse_numbers(index, markers if isinstance(markers, list) else [markers], self.source.decimal)

    def read_column(self, name: str) -> MappedColumn:
        """Read the column or constant of `name`, with its unit. `has_column(name)` must be true."""
        if (index := self.find_index(name)) is None:
            values = np.full(len(self.raw), self.source.constants[name])
            return MappedColumn(name, None, Cells.from_values(values), name.startswith("log_"))
        column = self.read_column_at(index, name)
        self._apply_unit(column, index)
        return column

    def read_column_at(self, index: int, name: str) -> MappedColumn:
        """Read a column without unit conversion, and mark its unparsable cells as invalid."""
        column = MappedColumn(name, index, self.parse_cells(index), name.startswith("log_"))
        self.mark_invalid(
            column.cells.is_unparsable, column, lambda row: _explain_unparsable(self.raw.get_text(index)[row])
        )
        return column

    def match_rows(self, index: int, expected: object) -> RowMask:
        """Return a mask of the cells equal to `expected`, or to one of its items. Letter case is ignored."""
        mask = np.zeros(len(self.raw), bool)
        for value in expected if isinstance(expected, list | tuple) else [expected]:
            if is_number(value):
                mask |= self.parse_cells(index).values == value
            elif isinstance(value, bool):
                mask |= np.isin(np.strings.lower(self.raw.get_text(index)), TRUE_STRINGS if value else FALSE_STRINGS)
            else:
                mask |= np.strings.lower(self.raw.get_original_text(index)) == str(value).strip().lower()
        return mask

    def mark_invalid(self, mask: RowMask, column: MappedColumn, message: CellMessage) -> None:
        if mask.any():
            self.invalid_cells.append(InvalidCells(mask, column, message))

    def check_rows(self, mask: RowMask, describe_row: Callable[[int], str]) -> None:
        """Raise InputError for the first recorded invalid cell in the rows of `mask`."""
        for invalid in self.invalid_cells:
            if len(row_indices := np.flatnonzero(invalid.mask & mask)):
                first_row = int(row_indices[0])
                message = invalid.message if isinstance(invalid.message, str) else invalid.message(first_row)
                if invalid.column.index is None:
                    raise InputError(message, f"columns.{invalid.column.name}")
                others = f" and {len(row_indices) - 1:,} more" if len(row_indices) > 1 else ""
                raise InputError(
                    f"{describe_row(first_row)}{others}, {self.describe_column(invalid.column)}: {message}"
                )

    def describe_column(self, column: MappedColumn) -> str:
        raw_name = column.name if column.index is None else format_excerpt(self.raw.names[column.index])
        return f"column {raw_name!r}" + (f" ({column.name})" if raw_name != format_excerpt(column.name) else "")

    def _apply_unit(self, column: MappedColumn, index: int) -> None:
        """Set the scale of `column` from its unit. Raise InputError if that is unknown, unsuitable or ambiguous."""
        quantity, entry = column.name.removeprefix("log_"), self.entries.get(column.name, {})
        standard_units = next((names for pattern, names in STANDARD_UNITS.items() if re.match(pattern, quantity)), ())
        if not (standard_units and (text := str(entry.get("unit", self.raw.get_unit(index))))):
            return

        def build_error(cause: str, suggested_unit: str = standard_units[0]) -> InputError:
            return InputError(
                f"{self.describe_column(column)} has the unit {format_excerpt(text)!r}, {cause}. State its unit, as in "
                f'{column.name} = {{ column = "col{index + 1}", unit = "{suggested_unit}" }}.',
                f"columns.{column.name}",
            )

        if (parsed := parse_unit(text)) is None:
            raise build_error("but astropy does not recognise the unit")
        unit, is_from_file = parsed.physical_unit, "unit" not in entry
        if is_from_file and self.raw.has_ambiguous_brackets and text.startswith("[") and not column.is_log:
            if not unit.is_equivalent(("mag", "")):
                raise build_error(f"whose brackets may or may not mean a logarithm, dex({unit})", str(unit))
            parsed = parsed._replace(is_log=False)
        if unit != "":
            if (target_unit := next(filter(unit.is_equivalent, standard_units), None)) is None:
                raise build_error(f"which is not a unit of {quantity}")
            column.unit_scale, column.has_linear_unit = float(unit.to(target_unit)), not parsed.is_log
            is_named_log = re.search(r"log|lg", self.raw.names[index], re.IGNORECASE)
            if is_from_file and column.is_log and column.unit_scale != 1 and not (parsed.is_log or is_named_log):
                raise build_error(f"which is linear. If its values are too, name it {quantity}", f"dex({unit})")
        column.is_log |= parsed.is_log


def _explain_unparsable(text: str) -> str:
    if re.fullmatch(r"[-+<\d.]*,[-+\deE]+", text):
        advice = 'If the comma is a decimal separator, set decimal = ",".'
    else:
        advice = "Correct it, or list it in `missing` if it marks a missing value."
    return f"{format_excerpt(text)!r} is not a number. {advice}"
