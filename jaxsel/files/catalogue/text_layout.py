"""Detection of a text table's delimiter, header and first row, from its first lines."""

import collections
import csv
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from jaxsel.errors import InputError
from jaxsel.files.catalogue.cell_text import is_blank, is_value
from jaxsel.files.catalogue.header import has_value, is_column_number_row, is_data_row, is_name_row, is_unit_row
from jaxsel.files.catalogue.layout import Layout
from jaxsel.files.catalogue.units import is_unit_cell

DELIMITERS = "\t;,| "  # in order of precedence, if several are equally consistent
SAMPLE_LINE_COUNT = 200  # the layout is detected from this many lines
EMPTY_ROW_PATTERN = r'[ \t,;"]*'
RULE_PATTERN = r'(?=.*(?:---|===))[-=+|;:,#" \t]+'
# A data row may start with a spreadsheet's error value, such as #N/A.
COMMENT_PATTERN = r"[ \t]*#(?!N/A|DIV/0!|(NAME|NULL|NUM|REF|VALUE)[!?]).*"


class Line(NamedTuple):
    """A line of the file that is not empty."""

    number: int  # from 1
    offset: int  # of its first character in the file's text
    text: str

    @property
    def is_comment(self) -> bool:
        return bool(re.match(COMMENT_PATTERN, self.text))

    @property
    def is_rule(self) -> bool:
        return bool(re.fullmatch(RULE_PATTERN, self.text))

    def split_cells(self, delimiter: str) -> list[str]:
        text = self.text.lstrip("# ") if self.is_comment else self.text
        text = text.replace("\t", " ").strip() if delimiter == " " else text
        return [cell.strip() for cell in next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])]


class Header(NamedTuple):
    """The lines above the first row."""

    first_row: Line
    names: Line | None = None  # its number of cells may differ from that of the rows
    units: Line | None = None
    has_rule: bool = False  # whether dashes underline it, as in VizieR's files


def iter_lines(text: str) -> Iterator[Line]:
    for number, match in enumerate(re.finditer(r"^.*$", text, re.MULTILINE), start=1):
        if not re.fullmatch(EMPTY_ROW_PATTERN, match[0]):
            yield Line(number, match.start(), match[0])


def _has_mostly_units(cells: list[str]) -> bool:
    """Distinguish a comment that is a row of units from a remark, such as "masses in Msun" or "(preliminary)"."""
    return len(cells) > 1 and 2 * sum(is_blank(cell) or is_unit_cell(cell) for cell in cells) >= len(cells)


class TextSample:
    """The first lines of a text table, below line `layout.header` if that is set."""

    def __init__(self, text: str, layout: Layout) -> None:
        self.text, self.header_line_number = text, layout.header
        lines = (line for line in iter_lines(text) if not line.is_comment and line.number > (layout.header or 0))
        self.lines = list(itertools.islice(lines, SAMPLE_LINE_COUNT))
        if not self.lines:
            raise InputError("it has no rows.")
        self.delimiter = layout.delimiter or max(DELIMITERS, key=lambda candidate: self._count_columns(candidate)[1])
        self.column_count = self._count_columns(self.delimiter)[0]
        self.rows = [line.split_cells(self.delimiter) for line in self.lines]
        complete_rows = [row for row in reversed(self.rows) if len(row) == self.column_count]
        self.data_row = max(complete_rows, key=lambda row: sum(map(is_value, row)))

    def detect_header(self) -> Header:
        if self.header_line_number:
            for line in itertools.takewhile(lambda line: line.number < self.lines[0].number, iter_lines(self.text)):
                if line.number == self.header_line_number:
                    return self._read_header(line)
            raise InputError(f"line {self.header_line_number} is empty. Count the lines of the file from 1.", "header")
        value_indices = [index for index in range(len(self.rows)) if self._is_value_row(index)]
        first_index = value_indices[0] if value_indices else 0
        while first_index and self._is_unmeasured_row(first_index - 1):
            first_index -= 1
        first_row = self.lines[first_index]
        if self.header_line_number == 0:
            return Header(first_row)

        end = next((index for index in value_indices if len(self.rows[index]) == self.column_count), 1)
        name_indices = [index for index in range(end) if is_name_row(self.rows[index], self.data_row)]
        name_indices = [
            index for index in name_indices if not (index - 1 in name_indices and self._is_units_of_previous(index))
        ]
        if indices := [index for index in name_indices if len(self.rows[index]) == self.column_count]:
            # A row that names groups of columns has empty cells.
            indices = [index for index in indices if all(self.rows[index][1:])] or indices
            # A title may have one word for each column. The names are the first such line of the last paragraph.
            index = next(index for index in indices if self._is_same_paragraph(index, indices[-1]))
            return self._read_header(self.lines[index])
        if indices := [index for index in name_indices if index < first_index]:
            return self._read_header(self.lines[indices[-1]])._replace(first_row=first_row)
        return self._detect_commented_header(first_row)

    def _count_columns(self, delimiter: str) -> tuple[int, int]:
        """Return the most common number of cells in the lines with numbers, and the number of lines that have it.

        The latter is 0 for one cell per line, which is no evidence for `delimiter`.
        """
        rows = [line.split_cells(delimiter) for line in reversed(self.lines)]
        column_count = collections.Counter(map(len, list(filter(has_value, rows)) or rows)).most_common(1)[0][0]
        return column_count, sum(len(row) == column_count > 1 for row in rows)

    def _is_same_paragraph(self, first_index: int, last_index: int) -> bool:
        return self.lines[last_index].number - self.lines[first_index].number == last_index - first_index

    def _is_units_of_previous(self, index: int) -> bool:
        """Distinguish units from names with units, such as "M(Msun)" or "mag", below a title."""
        cells = self.rows[index]
        is_adjacent = self._is_same_paragraph(index - 1, index) and len(cells) <= len(self.rows[index - 1])
        return is_adjacent and is_unit_row(cells, self.data_row)

    def _is_unmeasured_row(self, index: int) -> bool:
        cells = self.rows[index]
        if self.lines[index].is_rule or has_value(cells) or is_unit_row(cells, self.data_row):
            return False
        return is_data_row(cells, self.data_row) or 2 * sum(map(is_blank, cells)) >= len(cells)

    def _is_value_row(self, index: int) -> bool:
        """Return whether a line has numbers, other than a few integers in a separate paragraph of prose."""
        cells = self.rows[index]
        values = list(filter(is_value, cells))
        is_prose = (
            not self._is_same_paragraph(index, len(self.lines) - 1)
            and not any(re.search(r"\d[.,e]\d", value) for value in values)
            and not is_data_row(cells, self.data_row)
            and 2 * len(values) <= sum(map(is_value, self.data_row))
            and sum(map(str.isalpha, " ".join(cells).split())) > len(values)
        )
        return bool(values) and not (is_prose or is_column_number_row(cells) or is_unit_row(cells, self.data_row))

    def _read_header(self, names: Line) -> Header:
        """Return the header that starts at `names`. Units, column numbers and a rule may precede the first row."""
        units, has_rule = None, False
        lines = itertools.dropwhile(lambda line: line.number <= names.number, iter_lines(self.text))
        for line, next_line in itertools.pairwise(itertools.chain(lines, [names])):
            cells = line.split_cells(self.delimiter)
            is_underlined = next_line.is_rule and not (has_rule or line.is_comment or has_value(cells))
            if line.is_rule:
                has_rule = True
            elif is_column_number_row(cells) or (line.is_comment and not _has_mostly_units(cells)):
                continue
            elif not units and (is_underlined or is_unit_row(cells, self.data_row)):
                units = line
            elif not line.is_comment:
                return Header(line, names, units, has_rule)
        raise InputError("it has a header and no rows.")

    def _detect_commented_header(self, first_row: Line) -> Header:
        """Take the names from the last comment above any units, or else from the first comment."""
        preamble = itertools.takewhile(lambda line: line.number < self.lines[0].number, iter_lines(self.text))
        comments = [line for line in preamble if not line.is_rule]

        def has_names(line: Line) -> bool:
            cells = line.split_cells(self.delimiter)
            return is_name_row(cells, self.data_row) and not cells[0].endswith(":")

        def is_complete(line: Line) -> bool:
            return has_names(line) and len(line.split_cells(self.delimiter)) == self.column_count

        has_units = len(comments) > 1 and is_unit_row(comments[-1].split_cells(self.delimiter), self.data_row)
        candidates = comments[-2:-1] * has_units + comments[-1:] + comments[:1]
        if names := next(filter(is_complete, candidates), None):
            return self._read_header(names)._replace(first_row=first_row)
        return Header(first_row, next(filter(has_names, comments[-1:]), None))
