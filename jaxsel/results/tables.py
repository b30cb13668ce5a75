"""Rendering tables and notes as text or HTML, and exporting a table."""

import html
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from jaxsel.errors import replace_control_characters
from jaxsel.files.atomic import write_atomically
from jaxsel.files.outputs import check_output, record_table_checksum
from jaxsel.files.tables import write_table
from jaxsel.notes import group_notes
from jaxsel.results.labels import Labels
from jaxsel.results.latex import format_latex
from jaxsel.results.table_content import NOT_FOUND_COLUMN, Cell, Table, TableRow, format_cell

__all__ = ["NOT_FOUND_COLUMN", "Cell", "Table", "TableRow", "export_table", "format_cell", "format_html", "format_text"]


def format_text(tables: Sequence[Table], notes: Sequence[str]) -> str:
    """Render `tables` with aligned columns, then the sources and warnings in `notes`, without control characters."""
    blocks = [[table.title, *_align_lines(table)] for table in tables]
    blocks += [[heading, *group] for heading, group in _title_note_groups(notes).items()]
    return "\n\n".join("\n  ".join(map(replace_control_characters, block)).rstrip() for block in blocks)


def format_html(tables: Sequence[Table], notes: Sequence[str]) -> str:
    def format_elements(tag: str, *texts: str) -> str:
        return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)

    def format_table(table: Table) -> str:
        header = format_elements("th", *table.header)
        rows = "".join(f"<tr>{format_elements('td', *cells)}</tr>" for cells in table.format_rows())
        return f"{format_elements('p', table.title)}<table><tr>{header}</tr>{rows}</table>"

    groups = _title_note_groups(notes).items()
    lists = (f"{format_elements('b', heading)}<ul>{format_elements('li', *group)}</ul>" for heading, group in groups)
    return "".join([*map(format_table, tables), *lists])


def export_table(
    table: Table,
    path: Path,
    input_paths: Iterable[Path] = (),
    overwrite: bool = False,
    config: Mapping[str, object] | None = None,
) -> None:
    """Write `table` in the format that the suffix of `path` names. LaTeX takes its labels from `config`."""
    check_output(path, "export", input_paths, overwrite)
    if path.suffix.lower() == ".tex":
        latex = format_latex(table, Labels.from_config(config or {}))
        with write_atomically(path) as temporary_path:
            temporary_path.write_text(latex, encoding="utf-8")
        record_table_checksum(path, "export")
        return
    columns = {}
    for name in table.header:
        fill_value = "" if table.is_text_column(name) else math.nan
        columns[name] = [fill_value if row.get(name) is None else row[name] for row in table.rows]
    write_table(path, columns, "export")


def _title_note_groups(notes: Sequence[str]) -> dict[str, list[str]]:
    groups = group_notes(notes)
    titled = {"Published values": groups.sources, "Warnings": groups.warnings}
    return {heading: group for heading, group in titled.items() if group}


def _align_lines(table: Table) -> list[str]:
    """Return the header and the rows. Text is aligned on the left, and numbers on their decimal points."""
    columns = []
    for name, *cells in zip(table.header, *table.format_rows(), strict=True):
        is_text = table.is_text_column(name)
        if not is_text:
            fraction_widths = [len(re.sub(r"^[^.]*", "", cell)) for cell in cells]
            widest = max(fraction_widths)
            cells = [
                cell + " " * (widest - width) if any(map(str.isdigit, cell)) else cell
                for cell, width in zip(cells, fraction_widths, strict=True)
            ]
        column_width = max(map(len, [name, *cells]))
        columns.append([cell.ljust(column_width) if is_text else cell.rjust(column_width) for cell in (name, *cells)])
    return ["  ".join(line).rstrip() for line in zip(*columns, strict=True)]
