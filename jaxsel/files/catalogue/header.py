"""Classification of the rows at the top of a table, for all formats that do not mark their header."""

import re
from collections.abc import Sequence

from jaxsel.files.catalogue.cell_text import is_blank, is_value
from jaxsel.files.catalogue.units import is_unit_cell


def has_value(cells: Sequence[str]) -> bool:
    return any(map(is_value, cells))


def is_name_row(cells: Sequence[str], data_row: Sequence[str]) -> bool:
    """Return whether `cells` has no number, and has text for most of the filled cells of `data_row`."""
    name_count = sum(bool(re.search(r"\w", cell)) and not is_blank(cell) for cell in cells)
    return not has_value(cells) and 2 * name_count > min(len(cells), sum(map(bool, data_row)))


def is_unit_row(cells: Sequence[str], data_row: Sequence[str]) -> bool:
    """Return whether `cells` has a unit above a number of `data_row`, and no number but a power of ten."""
    numeric_cells = _select_numeric_columns(cells, data_row) if len(cells) == len(data_row) else cells
    has_unit = any(is_unit_cell(cell) and not is_value(cell) for cell in numeric_cells)
    return has_unit and not has_value([cell for cell in cells if not re.match(r"\W*10[-+^]|[(\[]1e\d", cell)])


def is_data_row(cells: Sequence[str], data_row: Sequence[str]) -> bool:
    """Return whether each cell above a number of `data_row` is a number or is missing."""
    numeric_cells = _select_numeric_columns(cells, data_row)
    is_complete = len(numeric_cells) == sum(map(is_value, data_row))
    return is_complete and all(is_blank(cell) or is_value(cell) for cell in numeric_cells)


def _select_numeric_columns(cells: Sequence[str], data_row: Sequence[str]) -> list[str]:
    """Pair the cells from the right, since an object's name may have been split at its spaces."""
    return [cell for cell, example in zip(cells[::-1], data_row[::-1], strict=False) if is_value(example)]


def is_column_number_row(cells: Sequence[str]) -> bool:
    """Return whether `cells` is a row such as (1), (2), (3)."""
    numbers = [cell for cell in cells if cell]
    return len(numbers) > 1 and all(re.fullmatch(r"[(\[]\d+[a-z]?[)\]]", cell) for cell in numbers)


def list_positional_names(column_count: int) -> list[str]:
    return [f"col{index + 1}" for index in range(column_count)]


def explain_missing_header(column_count: int) -> str:
    positions = f'"col1" to "col{column_count}"'
    return f"It has no header, so name its columns by position, {positions}, or give the line in `header`."
