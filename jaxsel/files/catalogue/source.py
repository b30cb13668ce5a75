"""The config keys that give a table's path, layout and column names."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TypeGuard

from jaxsel.errors import InputError, UnknownNameError, suggest_name
from jaxsel.files.catalogue.layout import Layout
from jaxsel.parts.base import Part, setting

MissingMarkers = list[float | str] | float | str


class TableSource(Part, Layout):
    """A table in a file. Keys other than `path` are needed only if the file is ambiguous."""

    path: Path | None = setting(None, description="The table's file, relative to the config. URLs are not read")
    columns: dict[str, object] = setting(
        default_factory=dict,
        description="For each of jaxsel's column names: the table's column, a constant, false to ignore it, "
        "or a table with `column` and `unit` (or `equals`, for a limit flag)",
    )
    missing: MissingMarkers | dict[str, MissingMarkers] = setting(
        default_factory=list,
        description="Values that mark a missing cell, for all columns or by column. "
        "An empty list for a column accepts values that look like placeholders",
    )

    def __check_init__(self) -> None:
        self.check_layout()
        for name, entry in self.columns.items():
            _check_column_entry(entry, f"columns.{name}")

    @property
    def constants(self) -> dict[str, float]:
        """The columns that are set to a single number."""
        return {name: float(entry) for name, entry in self.columns.items() if is_number(entry)}


def is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool)


def is_range(value: object) -> TypeGuard[Sequence[float]]:
    return isinstance(value, list | tuple) and len(value) == 2 and all(map(is_number, value))


def _check_column_entry(entry: object, key: str) -> None:
    if entry is False or (is_number(entry) and math.isfinite(entry)):
        return
    options = entry if isinstance(entry, dict) else {"column": entry}
    known_keys = ("column", "unit", "equals") if key.endswith(("_is_limit", "_is_lower_limit")) else ("column", "unit")
    for unknown_key in options.keys() - set(known_keys):
        raise UnknownNameError(f"unknown key. {suggest_name(unknown_key, known_keys)}", f"{key}.{unknown_key}")
    if not (isinstance(name := options.get("column"), str) and name.strip()):
        raise InputError(
            f'must be the name of a column, a position such as "col3", a number for a constant, '
            f'or a table such as {{ column = "M", unit = "1e8 Msun" }}; got {entry!r}.',
            key,
        )
