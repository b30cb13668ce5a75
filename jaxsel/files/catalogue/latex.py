"""Reading a LaTeX table: its header rows, units and data rows."""

import collections
import re
from typing import NamedTuple

import numpy as np

from jaxsel.errors import InputError
from jaxsel.files.catalogue.cell_text import is_blank
from jaxsel.files.catalogue.cells import RawTable, format_excerpt
from jaxsel.files.catalogue.header import (
    explain_missing_header,
    has_value,
    is_column_number_row,
    is_unit_row,
    list_positional_names,
)
from jaxsel.files.catalogue.latex_rows import SourceRow, SourceTable, split_tables
from jaxsel.files.catalogue.latex_text import convert_cell
from jaxsel.files.catalogue.layout import Layout
from jaxsel.files.catalogue.size_limits import check_line_count
from jaxsel.files.catalogue.table_choice import select_table
from jaxsel.files.catalogue.units import is_unit_cell, strip_enclosure

RULE_PATTERN = re.compile(r"\\(hline|midrule|tableline)")
DESCRIPTION_ROW_COUNT = 10  # searched for the text that describes a table


class Row(NamedTuple):
    cells: list[str]  # the text of a \multicolumn is in its first column
    spans: dict[int, int] | None  # the column count of each \multicolumn, by its first index
    has_rule_above: bool
    end: int

    @property
    def is_heading(self) -> bool:
        """Whether the row has only one text, and no cell for any other column."""
        if not self.spans and len(self.cells) > 1:
            return False
        filled = [index for index, cell in enumerate(self.cells) if cell]
        is_spanning = len(filled) == 1 and filled[0] in (self.spans or ())
        return (is_spanning or len(self.cells) == 1) and not has_value(self.cells)

    def expand_spans(self) -> list[str]:
        cells = list(self.cells)
        for index, column_count in (self.spans or {}).items():
            cells[index : index + column_count] = [cells[index]] * column_count
        return cells


def read_latex(text: str, layout: Layout) -> RawTable:
    """Parse the table that `layout.table` selects."""
    check_line_count(text.count("\\\\"))
    tables = split_tables(text)
    source = tables[select_table(dict(enumerate(map(_describe_table, tables))), layout.table)]
    if re.search(r"@\{\W*\.\W*\}", source.column_specification):
        raise InputError("its columns split numbers at the decimal point, with @{.}. Write each number in one cell.")
    header, rows = _split_header(source, text, layout.header)
    header_cells = [row.cells for row in header]
    is_single_column = all(len(row.cells) == 1 for row in (*header, *rows))
    heading_count = 0 if is_single_column else sum(row.is_heading for row in rows)
    rows = [row for row in rows if (is_single_column or not row.is_heading) and row.cells not in header_cells]
    if not rows:
        raise InputError("it has no rows.")

    usual_count = collections.Counter(len(row.cells) for row in rows).most_common(1)[0][0]
    header_count = max(map(len, header_cells), default=0)
    lacks_row_ends = header_count > 1 and usual_count >= 2 * header_count - 1
    column_count = header_count if lacks_row_ends else max(usual_count, header_count)
    if "D" in source.column_specification and header_count > usual_count:
        raise InputError("its D columns have two cells in the header and one in the rows. Use c and \\colhead instead.")
    for row in rows:
        if any(row.cells[column_count:]):
            raise InputError(
                f"the row that ends at line {_find_line_number(text, row)} ({format_excerpt(row.cells[0], 30)!r}) has "
                f"{len(row.cells)} cells for {column_count} columns. Check its & and \\\\."
            )
        row.cells.extend([""] * (column_count - len(row.cells)))  # as LaTeX does
    columns = [np.array([row.cells[index] for row in rows], np.dtypes.StringDType()) for index in range(column_count)]
    table = RawTable(list_positional_names(column_count), columns)
    if heading_count:
        table.notes.append(f"Rows with one text across the columns were skipped as headings: {heading_count}.")
    names, table.units = _merge_header_rows(header, column_count)
    if layout.header == 0 or not any(names):
        table.header_hint = explain_missing_header(column_count)
    else:
        table.names, table.header_line = names, _find_line_number(text, header[0])
    return table


def _find_line_number(text: str, row: Row) -> int:
    return text.count("\n", 0, row.end) + 1


def _describe_table(table: SourceTable) -> str:
    rows = _convert_rows(table.rows[:DESCRIPTION_ROW_COUNT])
    return ", ".join(next((row.cells for row in rows if not row.is_heading), ["no rows"]))


def _convert_rows(source_rows: list[SourceRow]) -> list[Row]:
    """Return the rows that print any text."""
    rows, has_rule_above = [], False
    for source in source_rows:
        cells: list[str] = []
        spans = {}
        for text, column_count in map(convert_cell, source.cells):
            if column_count > 1:
                spans[len(cells)] = column_count
            cells += [text] + [""] * (column_count - 1)
        has_rule_above = has_rule_above or bool(RULE_PATTERN.search(source.cells[0]))
        if any(cells):
            rows.append(Row(cells, spans or None, has_rule_above, source.end))
            has_rule_above = False
    return rows


def _split_header(source: SourceTable, text: str, line_number: int | None) -> tuple[list[Row], list[Row]]:
    """Return the header rows and the other rows."""
    header = _convert_rows(source.rows[: source.header_row_count or 0])
    rows = _convert_rows(source.rows[source.header_row_count or 0 :])
    if line_number:
        line_offset = len(text) - len(text.split("\n", line_number - 1)[-1])
        rows = [row for row in (*header, *rows) if row.end >= line_offset]
        if not rows or text.count("\n", 0, source.rows[0].end) > line_number + len(rows[0].cells):
            raise InputError(f"line {line_number} is not in the table. Count the lines of the file from 1.", "header")
        header, rows = rows[:1], rows[1:]
    elif line_number is None and not header:
        header = rows[: _count_name_rows(rows)]
        rows = rows[len(header) :]
    data_row = next((row.cells for row in rows if has_value(row.cells) and not is_column_number_row(row.cells)), [])
    while header and rows and (is_column_number_row(rows[0].cells) or is_unit_row(rows[0].cells, data_row)):
        header.append(rows.pop(0))
    return [row for row in header if not _is_title(row, len(data_row))], rows


def _is_title(row: Row, column_count: int) -> bool:
    return row.is_heading and column_count > 1 and (row.spans or {0: column_count}).get(0) == column_count


def _count_name_rows(rows: list[Row]) -> int:
    """Return the number of rows down to the rule below the names, or down to the names if there is no such rule."""
    name_row_count = None
    for index, row in enumerate(rows):
        if name_row_count and row.has_rule_above:
            return index
        is_numbering = is_column_number_row(row.cells) or (
            index and row.cells == [str(n + 1) for n in range(len(row.cells))]
        )
        values = [cell for cell in row.cells if not (index and re.match(r"\W*10\^", cell))]  # which may be a unit
        lacks_values = len(row.cells) > 1 and not row.is_heading and all(map(is_blank, row.cells[1:]))
        if not is_numbering and ((has_value(values) and not row.is_heading) or lacks_values):
            return name_row_count or index
        if not (row.spans or row.is_heading):
            name_row_count = name_row_count or index + 1
    return name_row_count or 0


def _merge_header_rows(header: list[Row], column_count: int) -> tuple[list[str], dict[int, str]]:
    """Return each column's name, joined from its header cells, and the units among those cells."""
    numbering = [str(index + 1) for index in range(column_count)]
    rows = [row.expand_spans() for row in header if not is_column_number_row(row.cells) and row.cells != numbering]
    names, units = [], {}
    for index in range(column_count):
        words = [
            re.sub(r"\s*\^[a-z]$", "", row[index]) for row in rows if index < len(row) and not is_blank(row[index])
        ]
        if unit_indices := [position for position in range(1, len(words)) if is_unit_cell(words[position])]:
            units[index] = strip_enclosure(words.pop(unit_indices[-1]))  # in print, brackets are not a logarithm
        names.append(" ".join(words))
    return names, units
