"""Conversion of a table in memory to raw columns."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from jaxsel.errors import InputError
from jaxsel.files.catalogue.cells import RawTable, format_excerpt

if TYPE_CHECKING:
    from astropy.table import Table
    from pandas import DataFrame

type MemoryTable = Table | DataFrame | Mapping[str, ArrayLike] | np.ndarray  # the array has named fields


def convert_table(table: MemoryTable) -> RawTable:
    """Raise InputError unless `table` has named columns of one length."""
    if hasattr(table, "reset_index") and hasattr(table, "columns"):  # pandas, which is not a dependency
        frame: DataFrame = table
        items = list((frame.reset_index(allow_duplicates=True) if any(frame.index.names) else frame).items())
    elif isinstance(table, Mapping):
        items = list(table.items())
    elif names := getattr(table, "colnames", None) or getattr(getattr(table, "dtype", None), "names", None):
        items = [(name, table[name]) for name in names]
    else:
        raise InputError(
            f"must be a path, an astropy table, a pandas frame or a dict of arrays, not {type(table).__name__}."
        )
    lengths = {
        format_excerpt(name): len(column) if isinstance(column, list | tuple) or np.ndim(column) else None
        for name, column in items
    }
    if len(set(lengths.values())) > 1 or None in lengths.values():
        raise InputError(f"the columns must be arrays of one length, and their lengths are {lengths}.")
    return RawTable([str(name).strip() for name, _ in items], [_convert_column(column) for _, column in items])


def _convert_column(column: np.ndarray | list[object] | tuple[object, ...]) -> np.ndarray:
    """Return a column as an array that keeps its mask and its unit."""
    if isinstance(column, list | tuple):
        return np.array(column, None if set(map(type, column)) <= {int, float} else object)
    if hasattr(column, "isna") and hasattr(column, "to_numpy"):  # in pandas, a missing value is not always NaN
        return np.ma.array(column.to_numpy(), mask=np.asarray(column.isna()))
    return column
