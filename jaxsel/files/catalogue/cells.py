"""A table's columns as they were stored, and the parsing of their cells."""

import contextlib
import dataclasses
import re
from collections.abc import Collection, Sequence
from typing import Self

import numpy as np
from jaxtyping import Bool, Float

from jaxsel.errors import InputError, find_closest_name, replace_control_characters, suggest_name
from jaxsel.files.catalogue.cell_text import NUMBER_PATTERN, Cell, parse_cell
from jaxsel.files.catalogue.units import find_unit_in_name
from jaxsel.files.tables import unescape_formulas

type RowMask = Bool[np.ndarray, "row"]
type RowValues = Float[np.ndarray, "row"]

MAX_LISTED_COLUMNS = 30


def format_excerpt(value: object, max_length: int = 60) -> str:
    """Return text from a user's file for a message: truncated, and without control characters."""
    text = replace_control_characters(str(value)[: max_length + 1])
    return text if len(text) <= max_length else text[:max_length] + "…"


def normalise_name(name: str) -> str:
    """Return `name` in lower case, with each run of spaces and punctuation replaced by an underscore."""
    return re.sub(r"[\W_]+", "_", name.casefold()).strip("_")


@dataclasses.dataclass
class Cells:
    """The parsed cells of one column."""

    values: RowValues  # NaN if the cell has no number
    lower_errors: RowValues  # written in the same cell, as in 8.1 ± 0.2; otherwise NaN
    upper_errors: RowValues
    is_upper_limit: RowMask  # written as <9.5
    is_lower_limit: RowMask  # written as >9.5
    is_unparsable: RowMask  # text that is neither a number nor a missing-value marker

    @classmethod
    def from_values(cls, values: RowValues) -> Self:
        no_errors, empty_mask = np.broadcast_to(np.nan, values.shape), np.broadcast_to(False, values.shape)
        return cls(values, no_errors, no_errors, empty_mask, empty_mask, empty_mask)

    @property
    def is_limit(self) -> RowMask:
        return self.is_upper_limit | self.is_lower_limit

    @property
    def is_blank(self) -> RowMask:
        return np.isnan(self.values) & ~self.is_unparsable


@dataclasses.dataclass
class RawTable:
    """Columns of equal length. A column is parsed only when it is requested."""

    names: list[str]  # may repeat
    columns: list[np.ndarray]  # each keeps its mask and unit, if it has them
    notes: list[str] = dataclasses.field(default_factory=list)
    header_hint: str = ""  # explains a failed name lookup, if the file has no usable header
    units: dict[int, str] = dataclasses.field(default_factory=dict)  # by index, if not attached to the column
    has_ambiguous_brackets: bool = False  # whether the unit "[W]" may mean either W or, as in CDS tables, log(W)
    file_format: str = ""
    header_line: int | None = None  # from 1, in a text file

    def __len__(self) -> int:
        return len(self.columns[0]) if self.columns else 0

    def find_column(self, name: str, key: str = "") -> int | None:
        """Return a column's index: by exact name, else by normalised name, else by a position such as "col3".

        Raises:
            InputError: For the config key `key`, if several columns match.
        """
        exact = [index for index, candidate in enumerate(self.names) if candidate == name]
        target, *candidates = (normalise_name(text).replace("_", "") for text in (name, *self.names))
        indices = exact or [index for index, candidate in enumerate(candidates) if candidate == target != ""]
        if len(indices) > 1:
            choices = " and ".join(f"{format_excerpt(self.names[index])!r} (col{index + 1})" for index in indices)
            raise InputError(f"{name!r} matches {choices}. Name one in `columns`, exactly or by position.", key)
        if indices:
            return indices[0]
        position = re.fullmatch(r"col([1-9]\d*)", name)
        return int(position[1]) - 1 if position and int(position[1]) <= len(self.names) else None

    def require_column(self, name: str, key: str) -> int:
        """As `find_column`, but raise InputError if there is none. "mags[3]" adds an element of a vector column."""
        element = re.fullmatch(r"(.+)\[(\d+)\]", name)
        if element and name not in self.names and (vector_index := self.find_column(element[1], key)) is not None:
            vectors = self.columns[vector_index]
            if np.ndim(vectors) == 2 and int(element[2]) < vectors.shape[1]:
                self.units[len(self.names)] = self.get_unit(vector_index)
                return self.add_column(name, vectors[:, int(element[2])])
        if (index := self.find_column(name, key)) is None:
            raise InputError(f"the table has no column {name!r}. {self.suggest_column_name(name)}", key)
        return index

    def get_unit(self, index: int) -> str:
        """Return the unit that the file states for a column, or else the one in its name, if there is one."""
        attached_unit = getattr(self.columns[index], "unit", None)
        stated_unit = self.units.get(index, "" if attached_unit is None else str(attached_unit)).strip()
        name_unit = find_unit_in_name(self.names[index])
        if not stated_unit.strip("-"):
            return name_unit
        is_scale = re.fullmatch(r"\W*(10\^|1e)\W*\d+", name_unit)  # as in "M/10^8" above "Msun"
        return f"{name_unit} {stated_unit}" if is_scale else stated_unit

    def add_column(self, name: str, column: np.ndarray) -> int:
        """Append a column, and return its index."""
        self.names.append(name)
        self.columns.append(column)
        return len(self.names) - 1

    def suggest_column_name(self, name: str, used_indices: Collection[int | None] = ()) -> str:
        """Return a sentence with the unused column name closest to `name`, or else with all column names."""
        if self.header_hint:
            return self.header_hint
        names = list(map(format_excerpt, self.names))
        unused_names = [candidate for index, candidate in enumerate(names) if index not in used_indices]
        if find_closest_name(name, unused_names) is not None:
            return suggest_name(name, unused_names)
        ellipsis = ", …" if len(names) > MAX_LISTED_COLUMNS else ""
        return (
            f"Its columns are {', '.join(names[:MAX_LISTED_COLUMNS])}{ellipsis} (by position, col1 to col{len(names)})."
        )

    def get_text(self, index: int) -> np.ndarray:
        """Return a column as stripped strings. Masked cells are empty."""
        values, is_masked = self._split_mask(index)
        if values.dtype.kind == "S":
            values = np.strings.decode(values, "utf-8", "replace")
        elif values.dtype.kind == "O":
            decoded = [cell.decode("utf-8", "replace") if isinstance(cell, bytes) else str(cell) for cell in values]
            values = np.array(decoded, str)
        elif values.dtype.kind == "T":
            values = values.astype(f"U{np.strings.str_len(values).max(initial=1)}")
        return np.where(is_masked, "", np.strings.strip(values.astype(str)))

    def get_original_text(self, index: int) -> np.ndarray:
        """Return a column's text without spreadsheet escapes."""
        return unescape_formulas(self.get_text(index))

    def parse_numbers(self, index: int, missing_markers: Sequence[float | str] = (), decimal: str = ".") -> Cells:
        """Parse a column. Masked cells and those equal to one of `missing_markers` are blank."""
        values, is_masked = self._split_mask(index)
        if values.dtype.kind in "biuf":
            cells = Cells.from_values(np.where(is_masked, np.nan, _convert_to_float64(values)))
        else:
            text_markers = {str(marker).strip().casefold() for marker in missing_markers}
            cells = _parse_texts(self.get_text(index), text_markers, decimal)
        numeric_markers = [float(marker) for marker in missing_markers if re.fullmatch(NUMBER_PATTERN, str(marker))]
        cells.values[np.isin(cells.values, numeric_markers)] = np.nan
        return cells

    def _split_mask(self, index: int) -> tuple[np.ndarray, RowMask]:
        column, name = self.columns[index], format_excerpt(self.names[index])
        if np.ndim(column) != 1:
            raise InputError(f'column {name!r} has several values per row. Select one, as in "{name}[0]".', "columns")
        return np.asarray(column), np.broadcast_to(getattr(column, "mask", False), len(column))


def _parse_texts(texts: np.ndarray, missing_markers: set[str], decimal: str) -> Cells:
    if decimal == "." and not (np.strings.find(texts, "_") >= 0).any():  # NumPy reads 1_0 as 10
        with contextlib.suppress(ValueError):
            numbers = np.where(np.isin(texts, ["", *missing_markers]), "nan", texts)
            return Cells.from_values(np.array(numbers.tolist(), float))
    unique_texts, inverse = np.unique(texts, return_inverse=True)
    cells = (
        Cell() if text.casefold() in missing_markers else parse_cell(text, decimal) for text in unique_texts.tolist()
    )
    parsed = np.fromiter(cells, (float, len(Cell._fields)), len(unique_texts))
    values, lower_errors, upper_errors, *flags = parsed[inverse].T
    return Cells(values, lower_errors, upper_errors, *(flag > 0 for flag in flags))


def _convert_to_float64(values: np.ndarray) -> RowValues:
    """Return native float64. A float32 19.1 becomes 19.1, not 19.1000004, which a limit of 19.1 would exclude."""
    converted = values.astype(float)
    if values.dtype.kind != "f" or values.dtype.itemsize != 4:
        return converted
    with np.errstate(all="ignore"):
        scale = 10 ** (6 - np.floor(np.log10(np.abs(converted))))
        rounded = np.round(converted * scale) / scale
        return np.where(rounded.astype(np.float32) == values, rounded, converted)
