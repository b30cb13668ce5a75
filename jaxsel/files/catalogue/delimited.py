"""Reading delimited and aligned text."""

import csv
import itertools
import re
from collections.abc import Iterator

import numpy as np

from jaxsel.errors import InputError
from jaxsel.files.catalogue.aligned import split_aligned_lines
from jaxsel.files.catalogue.cells import RawTable, format_excerpt
from jaxsel.files.catalogue.header import (
    explain_missing_header,
    has_value,
    list_positional_names,
)
from jaxsel.files.catalogue.layout import Layout
from jaxsel.files.catalogue.text_layout import (
    COMMENT_PATTERN,
    EMPTY_ROW_PATTERN,
    RULE_PATTERN,
    Header,
    Line,
    TextSample,
    iter_lines,
)

ROWS_PER_BLOCK = 2**12  # converted at once, which bounds the number of Python strings


def read_delimited(text: str, layout: Layout) -> RawTable:
    """Parse a text table. The delimiter and header are detected unless `layout` sets them."""
    if "\0" in text:
        raise InputError("it contains NUL bytes, so it is corrupt or needs an `encoding`.")
    text = text.replace("\N{NO-BREAK SPACE}", " ")
    sample = TextSample(text, layout)
    delimiter, header = sample.delimiter, sample.detect_header()
    names = _split_names(header.names, header.first_row, delimiter)

    body = re.sub(rf"\n{EMPTY_ROW_PATTERN}(?=\n)", "", f"\n{text[header.first_row.offset :]}\n")
    body, comment_count = re.subn(rf"\n{COMMENT_PATTERN}", "", body) if "#" in body else (body, 0)
    if "---" in body or "===" in body:
        body = re.sub(rf"\n{RULE_PATTERN}(?=\n)", "", body)
    expected_count = len(names) if layout.header else sample.column_count
    table = _parse_body(body, delimiter, expected_count)
    if delimiter == " ":
        table = _prefer_aligned(table, body, header, names)
    if table is None:
        raise InputError(_explain_ragged_rows(text, header.first_row, delimiter, expected_count))
    if not table.header_line:
        _apply_header(table, header, names, delimiter)
    table.has_ambiguous_brackets = not header.has_rule
    if not table.header_line and (preamble := [line for line in sample.lines if line.number < header.first_row.number]):
        table.notes.append(f"Lines {preamble[0].number} to {preamble[-1].number} were skipped as text above the table.")
    if comment_count:
        table.notes.append(f"Lines below the first row that start with # were skipped as comments: {comment_count}.")
    return table


def _split_names(line: Line | None, first_row: Line, delimiter: str) -> list[str]:
    if line is None:
        return []
    names = [name.rstrip(",") if line.is_comment else name for name in line.split_cells(delimiter)]
    # R's write.table quotes the names of the columns and rows, and has no name for the column of row names.
    is_quoted = line.text.count('"') == 2 * len(names) and first_row.text.startswith('"')
    return ["", *names] if is_quoted and len(first_row.split_cells(delimiter)) == len(names) + 1 else names


def _apply_header(table: RawTable, header: Header, names: list[str], delimiter: str) -> None:
    column_count = len(table.columns)
    if header.names and len(names) == column_count:
        table.names, table.header_line = names, header.names.number
    else:
        table.header_hint = explain_missing_header(column_count)
        if header.names:
            mismatch = f"Line {header.names.number} has {len(names)} names for {column_count} columns"
            table.header_hint = f"{mismatch}, so it is not used. {table.header_hint}"
    if header.units:
        if len(units := header.units.split_cells(delimiter)) != column_count:
            raise InputError(
                f"line {header.units.number} has {len(units)} units for {column_count} columns. Write - for each "
                "column that has none, or remove the line and state `unit` in `columns`."
            )
        table.units = dict(enumerate(units))


def _parse_body(body: str, delimiter: str, column_count: int) -> RawTable | None:
    """Return the columns of `body` as text, or None if a row has another number of cells."""
    lines = body.strip("\n").split("\n")
    if delimiter == " ":
        lines = [line.replace("\t", " ").strip() for line in lines]

    def iter_rows(strict: bool) -> Iterator[list[str]]:
        return csv.reader((line + "\n" for line in lines), delimiter=delimiter, skipinitialspace=True, strict=strict)

    blocks = []
    try:
        for rows in itertools.batched(iter_rows(strict=False), ROWS_PER_BLOCK):
            if set(map(len, rows)) != {column_count}:
                return None
            blocks.append(np.array(rows, np.dtypes.StringDType()))
        if sum(map(len, blocks)) != len(lines):
            # A cell may span lines, but only a strict reader rejects an unclosed quote.
            list(iter_rows(strict=True))
    except csv.Error:
        return None
    return RawTable(list_positional_names(column_count), list(np.concatenate(blocks).T))


def _prefer_aligned(table: RawTable | None, body: str, header: Header, names: list[str]) -> RawTable | None:
    """Return `table`, which is split at every space, unless alignment shows that cells contain spaces or are empty."""
    if header.names is None:
        return table or _parse_aligned(body)
    if table is None or len(names) != len(table.names):
        return _parse_aligned(body, header.names, header.units) or table or _parse_aligned(body)
    # The counts may match by chance, as "ID  z  log M" does above "NGC 1  0.5  8.2".
    spaced_names = re.split(r" {2,}|\t", header.names.text.strip("# \t"))
    if 1 < len(spaced_names) < len(names) or (header.units and not header.units.is_comment):
        aligned = _parse_aligned(body, header.names, header.units)
        return aligned if aligned and aligned.names in (names, spaced_names) else table
    return table


def _parse_aligned(body: str, names: Line | None = None, units: Line | None = None) -> RawTable | None:
    """Return the columns of `body` by their character positions, or None if it and its header are not aligned."""
    header_lines = [re.sub(r"^(\s*)#", r"\1 ", line.text) for line in (names, units) if line]
    if not (columns := split_aligned_lines([*header_lines, *body.strip("\n").split("\n")], has_header=bool(names))):
        return None
    table = RawTable(list_positional_names(len(columns)), [column[len(header_lines) :] for column in columns])
    if names:
        table.names, table.header_line = [str(column[0]) for column in columns], names.number
    if units:
        table.units = {index: str(column[1]) for index, column in enumerate(columns)}
    return table


def _explain_ragged_rows(text: str, first_row: Line, delimiter: str, column_count: int) -> str:
    for line in iter_lines(text):
        is_row = line.number >= first_row.number and not (line.is_comment or line.is_rule)
        if is_row and len(cells := line.split_cells(delimiter)) != column_count:
            return (
                f"line {line.number} ({format_excerpt(line.text, 40)!r}) has {len(cells)} "
                f"{'cells' if has_value(cells) else 'names'} for {column_count} columns, split at {delimiter!r}. "
                "Correct it, start it with # if it is not a row, or set `delimiter` or `header`."
            )
    return f"its rows do not split into {column_count} columns at {delimiter!r}. Look for an unclosed quote."
