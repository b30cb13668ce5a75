"""The config keys that say how a file is parsed. They are not declared as a `Part`, which would import JAX."""

import dataclasses
from typing import Literal

from jaxsel.errors import InputError

TableFormat = Literal[
    "text", "latex", "aastex", "ecsv", "cds", "ipac", "json", "votable", "fits", "hdf5", "numpy", "parquet", "excel"
]


def _declare_key[T](default: T, description: str) -> T:
    return dataclasses.field(default=default, metadata={"description": description, "unit": ""})


@dataclasses.dataclass(kw_only=True, eq=False, repr=False)
class Layout:
    """The layout of a table's file. Each key is needed only if the file is ambiguous."""

    format: TableFormat | None = _declare_key(None, "The file format. By default it is detected from the content")
    table: int | str | None = _declare_key(
        None, "The index or name of the table, if the file has several. The error message lists them"
    )
    delimiter: str | None = _declare_key(
        None, 'The column separator. " " matches any run of spaces and tabs. By default it is detected'
    )
    header: int | None = _declare_key(
        None, "The number, from 1, of the line with the column names, or 0 for none. By default it is detected"
    )
    decimal: Literal[".", ","] = _declare_key(".", "The decimal separator")
    encoding: str = _declare_key("utf-8-sig", "The text encoding")

    def check_layout(self) -> None:
        """Raise InputError if a key has a valid type but an invalid value."""
        if self.delimiter is not None and len(self.delimiter) != 1:
            raise InputError(
                f'must be one character, such as ",", ";", "\\t" or " "; got {self.delimiter!r}.', "delimiter"
            )
        if self.header is not None and self.header < 0:
            raise InputError(f"must be a line number from 1, or 0 for no header; got {self.header}.", "header")
