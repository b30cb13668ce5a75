"""Reading a part's table of numbers, such as a completeness curve."""

from collections.abc import Sequence

import numpy as np

from jaxsel.errors import InputError
from jaxsel.files.catalogue.cells import RowValues
from jaxsel.files.catalogue.formats import read_raw_table
from jaxsel.files.catalogue.mapped_table import MappedTable
from jaxsel.files.catalogue.source import TableSource


def read_numeric_table(source: TableSource, column_names: Sequence[str]) -> dict[str, RowValues]:
    """Return the named columns. Raise InputError if one is missing, or a cell is not a finite number."""
    table = MappedTable(read_raw_table(source, source.path), source, column_names)
    arrays = {}
    for name in column_names:
        if not table.has_column(name):
            raise InputError(
                f"{source.path} has no column {name!r}. {table.raw.suggest_column_name(name)} "
                f'To name it, write {{ path = "…", columns = {{ {name} = "…" }} }}.'
            )
        column = table.read_column(name)
        arrays[name] = column.convert_values(to_log=name.startswith("log_"))
        table.mark_invalid(~np.isfinite(arrays[name]) | column.cells.is_limit, column, "it must be a finite number.")
    table.check_rows(np.ones(len(table.raw), bool), lambda row: f"{source.path}, row {row + 1}")
    return arrays
