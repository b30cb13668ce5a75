"""`jaxsel inspect`: a report of how a file is read, with a `data` table to start from."""

import dataclasses
import re
import typing
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Self

import numpy as np
import pydantic

from jaxsel.errors import InputError, UnknownNameError, replace_control_characters, suggest_name
from jaxsel.files.catalogue.aliases import simplify_name
from jaxsel.files.catalogue.cells import RawTable, format_excerpt
from jaxsel.files.catalogue.formats import read_raw_table
from jaxsel.files.catalogue.layout import Layout
from jaxsel.files.catalogue.units import parse_unit

PREVIEW_ROW_COUNT = 5
MAX_CELL_LENGTH = 24
MAX_LOGARITHM = 60  # a column with a larger median is linear
# Patterns of the result of `simplify_name`, by jaxsel's name without "log_".
CANDIDATE_PATTERNS = {
    "name": r"(name|id|object|galaxy|source|objectid)$",
    "z": r"(redshift|z|zsys|zspec)$",
    "mbh": r"mbh|bhmass|bh$",
    "host": r"mstar|mstel|stellarmass|mbul|mdyn|mhost|host|sigma",
    "lbol": r"lbol",
}
COMPANION_PATTERN = r"err|lower|upper|lim"
REQUIRED_QUANTITIES = ("mbh", "host")


@dataclasses.dataclass(frozen=True)
class ColumnReport:
    name: str
    unit: str
    first_cells: list[str]
    number_count: int
    missing_count: int
    text_count: int  # cells that are not numbers


@dataclasses.dataclass(frozen=True)
class Inspection:
    """What jaxsel reads from a file."""

    format: str
    header_line: int | None
    row_count: int
    columns: list[ColumnReport]
    notes: list[str]
    data_table: str  # in TOML

    @classmethod
    def read(cls, path: Path, overrides: Mapping[str, object]) -> Self:
        """Read `path` with the layout keys of `overrides`, each of which may start with "data."."""
        keys = {key.removeprefix("data."): value for key, value in overrides.items()}
        layout = _build_layout(keys)
        table = read_raw_table(layout, path)
        columns = [_report_column(table, index, layout.decimal) for index in range(len(table.names))]
        entries = {"path": str(path)} | {key: getattr(layout, key) for key in keys}
        lines = ["[data]", *(f"{key} = {_format_toml(value)}" for key, value in entries.items())]
        lines += [
            "",
            "[data.columns]  # suggested from the names: check them",
            *_suggest_columns(table, columns, layout.decimal),
        ]
        notes = [note for note in (table.header_hint, *table.notes) if note]
        return cls(table.file_format, table.header_line, len(table), columns, notes, "\n".join(lines))

    def summarise(self) -> dict[str, object]:
        return dataclasses.asdict(self)

    def format_text(self) -> str:
        """Return the report, with one line for each column. It has no control characters but line ends."""
        rows = [["", "name", "unit", "numbers", "missing", "text", "first rows"]]
        for index, column in enumerate(self.columns):
            counts = (f"{count:,}" for count in (column.number_count, column.missing_count, column.text_count))
            cells = " | ".join(format_excerpt(cell, MAX_CELL_LENGTH) for cell in column.first_cells)
            rows.append([f"col{index + 1}", format_excerpt(column.name), format_excerpt(column.unit), *counts, cells])
        widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
        lines = [f"Format: {self.format}", *([f"Header: line {self.header_line}"] if self.header_line else [])]
        lines += [f"Rows: {self.row_count:,}", *map(replace_control_characters, self.notes), ""]
        lines += ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        return "\n".join([*lines, "", self.data_table])


def _build_layout(keys: Mapping[str, object]) -> Layout:
    types = typing.get_type_hints(Layout)
    arguments = {}
    for key, value in keys.items():
        if key not in types:
            raise UnknownNameError(f"is not a key of a file's layout. {suggest_name(key, types)}", key)
        try:
            arguments[key] = pydantic.TypeAdapter(types[key]).validate_python(value)
        except pydantic.ValidationError as error:
            raise InputError(f"{error.errors()[0]['msg']}; got {value!r}.", key) from None
    layout = Layout(**arguments)
    layout.check_layout()
    return layout


def _report_column(table: RawTable, index: int, decimal: str) -> ColumnReport:
    name, unit, column = table.names[index], table.get_unit(index), table.columns[index]
    if np.ndim(column) != 1:
        return ColumnReport(name, unit, [f"vectors of {np.shape(column)[1]}"], 0, 0, 0)
    cells = table.parse_numbers(index, decimal=decimal)
    missing_count, text_count = int(cells.is_blank.sum()), int(cells.is_unparsable.sum())
    first_cells = RawTable([name], [column[:PREVIEW_ROW_COUNT]]).get_text(0).tolist()
    return ColumnReport(name, unit, first_cells, len(table) - missing_count - text_count, missing_count, text_count)


def _suggest_columns(table: RawTable, columns: list[ColumnReport], decimal: str) -> Iterator[str]:
    """Yield lines of `data.columns`. An entry is commented out unless exactly one column's name suggests it."""

    def format_entry(key: str, index: int) -> str:
        name = table.names[index]
        return f"{key} = {_format_toml(name if name.strip() and table.names.count(name) == 1 else f'col{index + 1}')}"

    names = list(map(simplify_name, table.names))
    for quantity, pattern in CANDIDATE_PATTERNS.items():
        indices = [
            index
            for index, name in enumerate(names)
            if re.match(pattern, name)
            and not re.search(COMPANION_PATTERN, name)
            and (columns[index].number_count or quantity == "name")
        ]
        prefix = "" if len(indices) == 1 else "# "
        if not indices and quantity in REQUIRED_QUANTITIES:
            yield f'# log_{quantity} = "…"'
        for index in indices:
            is_linear = quantity in ("name", "z") or _is_linear(table, index, decimal)
            key = quantity if is_linear else f"log_{quantity}"
            yield prefix + format_entry(key, index)
            if quantity in REQUIRED_QUANTITIES:
                templates = {"e_{}": f"{key}_err", "{}_err": f"{key}_err", "l_{}": f"{quantity}_is_limit"}
                companions = {
                    companion_key: table.names.index(name)
                    for template, companion_key in templates.items()
                    if (name := template.format(table.names[index])) in table.names
                }
                yield from (prefix + format_entry(*companion) for companion in companions.items())
    yield "# log_host_err = 0.1  # a column or a constant, unless the hosts have errors above or in their cells"


def _is_linear(table: RawTable, index: int, decimal: str) -> bool:
    unit = parse_unit(text) if (text := table.get_unit(index)) else None
    if "log" in table.names[index].lower() or (unit and unit.is_log):
        return False
    values = table.parse_numbers(index, decimal=decimal).values
    is_scaled = unit is not None and unit.physical_unit.scale != 1
    return is_scaled or bool(2 * np.sum(values > MAX_LOGARITHM) > np.isfinite(values).sum())


def _format_toml(value: object) -> str:
    if not isinstance(value, str):
        return str(value)
    text = value.encode("utf-8", "replace").decode().replace("\\", "\\\\").replace('"', '\\"')
    return (
        '"' + "".join(character if character.isprintable() else f"\\U{ord(character):08X}" for character in text) + '"'
    )
