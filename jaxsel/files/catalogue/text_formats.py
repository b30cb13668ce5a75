"""Readers of the text formats that describe their own columns."""

import json
import re
from pathlib import Path

from jaxsel.errors import InputError
from jaxsel.files.catalogue.cells import RawTable
from jaxsel.files.catalogue.layout import Layout
from jaxsel.files.catalogue.memory import convert_table
from jaxsel.files.catalogue.size_limits import check_line_count
from jaxsel.files.catalogue.table_choice import select_table


def read_described_text(text: str, path: Path, file_format: str) -> RawTable:
    """Read an ECSV, IPAC or CDS table."""
    from astropy.io import ascii

    content: str | list[str] = text.rstrip("\n").split("\n")
    options: dict[str, object] = {}
    if file_format == "cds":
        # Tables often mark missing cells with dashes that their description does not declare.
        options["fill_values"] = [("-" * length, "0") for length in range(5)]
        content = [line for line in content if line.strip()]
        if "Byte-by-byte" not in text:
            content, options["readme"] = str(path), str(path.with_name("ReadMe"))
    return convert_table(ascii.read(content, format=file_format, guess=False, **options))


def read_votable(text: str, path: Path, layout: Layout) -> RawTable:
    from astropy.io import votable

    if re.search(r"STREAM[^>]*href", text):
        raise InputError("it links to an external file for its rows. Save it with the rows embedded.")
    check_line_count(text.count("<TR"))
    attributes = [match.strip() for match in re.findall(r"<TABLE(\s[^>]*|)>", text)]
    if isinstance(layout.table, str):
        table = votable.parse(str(path), verify="ignore", table_id=layout.table).get_table_by_id(layout.table)
    else:
        index = select_table({index: text or "unnamed" for index, text in enumerate(attributes)}, layout.table)
        table = votable.parse(str(path), verify="ignore", table_number=index).get_table_by_index(index)
    return convert_table(table.to_table(use_names_over_ids=True))


def read_json(text: str, layout: Layout) -> RawTable:
    """Read a list of records, one record on each line, an object of columns, or lists of records in an object."""
    check_line_count(text.count("{"))
    if re.match(r"\s*\{.*\}[ \t]*\n\s*\{", text):
        text = f"[{','.join(filter(str.strip, text.split('\n')))}]"
    content = json.loads(text)
    if isinstance(content, dict) and (tables := {key: value for key, value in content.items() if _is_records(value)}):
        content = tables[select_table({key: ", ".join(rows[0]) for key, rows in tables.items()}, layout.table)]
    if isinstance(content, dict) and _is_records(columns := list(content.values())):  # pandas' default: by row label
        labels = dict.fromkeys(label for column in columns for label in column)
        content = {name: [column.get(label) for label in labels] for name, column in content.items()}
    elif _is_records(content):
        names = dict.fromkeys(name for record in content for name in record)
        content = {name: [record.get(name) for record in content] for name in names}
    elif not (isinstance(content, dict) and all(isinstance(column, list) for column in content.values())):
        raise InputError("a JSON table must be a list of records, or an object with a list for each column.")
    return convert_table({name: ["" if cell is None else cell for cell in column] for name, column in content.items()})


def _is_records(value: object) -> bool:
    return isinstance(value, list) and len(value) > 0 and all(isinstance(item, dict) for item in value)
