"""The columns that flag a measurement's upper and lower limits."""

import numpy as np

from jaxsel.errors import InputError
from jaxsel.files.catalogue.cells import RowMask, format_excerpt
from jaxsel.files.catalogue.mapped_table import FALSE_STRINGS, TRUE_STRINGS, MappedColumn, MappedTable
from jaxsel.model import get_limit_flag_name, get_lower_limit_flag_name

UPPER_LIMIT_SIGNS = ("<", "$<$", "<=", "≤", "≲")
LOWER_LIMIT_SIGNS = (">", "$>$", ">=", "≥", "≳")


def list_flag_names(name: str) -> tuple[str, str]:
    """Return the names of the flags of the upper and of the lower limits of the measurement `name`."""
    return get_limit_flag_name(name), get_lower_limit_flag_name(name)


def read_limit_flags(table: MappedTable, name: str) -> tuple[RowMask, RowMask]:
    """Return masks of the rows that are flagged as upper and as lower limits of the measurement `name`.

    A true value marks the limit that its flag is named after. A sign, "<" or ">", has one meaning in both flags.
    """
    masks = np.zeros((2, len(table.raw)), bool)
    for side, flag_name in enumerate(list_flag_names(name)):
        if table.has_column(flag_name):
            is_true, sign_masks = _read_flag(table, flag_name)
            masks[side] |= is_true
            masks |= sign_masks
    return masks[0], masks[1]


def _read_flag(table: MappedTable, name: str) -> tuple[RowMask, np.ndarray]:
    """Return a mask of the true cells, and the stacked masks of the signs of upper and of lower limits."""
    index, sign_masks = table.find_index(name), np.zeros((2, len(table.raw)), bool)
    if index is None:
        if (constant := table.source.constants[name]) not in (0, 1):
            raise InputError(f"a flag must be 0 or 1, not {constant:g}.", f"columns.{name}")
        return table.read_column(name).values == 1, sign_masks
    if "equals" in table.entries.get(name, {}):
        return table.match_rows(index, table.entries[name]["equals"]), sign_masks
    column = MappedColumn(name, index, table.parse_cells(index), is_log=False)
    is_true, is_false = column.values == 1, column.values == 0
    if column.cells.is_unparsable.any():
        text = np.strings.lower(table.raw.get_text(index))
        is_true, is_false = is_true | np.isin(text, TRUE_STRINGS), is_false | np.isin(text, FALSE_STRINGS)
        sign_masks = np.stack([np.isin(text, UPPER_LIMIT_SIGNS), np.isin(text, LOWER_LIMIT_SIGNS)])
    # In a column that marks only the limits, a blank cell is a detection.
    table.mark_invalid(
        ~(is_true | is_false | sign_masks.any(axis=0) | (column.cells.is_blank & ~is_false.any())),
        column,
        lambda row: (
            f"{format_excerpt(table.raw.get_text(index)[row])!r} is not 0 or 1. If one value marks the limits, "
            f'name it: {name} = {{ column = "{format_excerpt(table.raw.names[index])}", equals = … }}.'
        ),
    )
    return is_true, sign_masks
