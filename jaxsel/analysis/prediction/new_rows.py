"""Reading the table of objects for which a quantity is predicted."""

import dataclasses
from collections.abc import Mapping
from types import SimpleNamespace
from typing import cast

from jaxsel.errors import prefix_error_keys
from jaxsel.files.catalogue import Data
from jaxsel.files.catalogue.column_mapping import map_input_names
from jaxsel.files.catalogue.formats import TableInput, read_raw_table
from jaxsel.files.catalogue.reader import Catalogue, read_catalogue
from jaxsel.model import Column, Model, RowMask, Rows, Schema


class _UnselectedSchema(Schema[Mapping[str, Column]]):
    """The schema of these columns, with no survey's limits."""

    def list_columns(self) -> Mapping[str, Column]:
        return self.model

    def select_rows(self, rows: Rows) -> tuple[Rows, dict[str, RowMask]]:
        return rows, {}


def read_new_rows(table: TableInput, columns: Mapping[str, Column], fitted: Data, z: float | None) -> Catalogue:
    """Read `columns` of every row, under jaxsel's names or those of the fitted table.

    A constant of `fitted.columns` applies where the table lacks that column. A missing error is zero.
    """
    with prefix_error_keys("data"):
        raw_table = read_raw_table(Data(), table)
    input_names = map_input_names(columns) | {"name": "name"}

    def is_present(entry: object) -> bool:
        name = entry["column"] if isinstance(entry, dict) else entry
        return isinstance(name, str) and raw_table.find_column(name) is not None

    entries = {name: entry for name, entry in fitted.columns.items() if name in input_names and is_present(entry)}
    supplied = {input_names[name] for name in input_names if name in entries or is_present(name)}
    constants = {
        name: value
        for name, value in fitted.constants.items()
        if input_names.get(name, "name") not in {*supplied, "name"}
    }
    entries |= constants | ({} if z is None else {"z": z})
    optional = {
        name: dataclasses.replace(column, missing_hint="") if name.endswith("_err") else column
        for name, column in columns.items()
    }
    missing = fitted.missing if not isinstance(fitted.missing, dict) else []
    model = cast(Model, SimpleNamespace(schema=_UnselectedSchema(optional)))
    return read_catalogue(Data(columns=entries, missing=missing), table, model)
