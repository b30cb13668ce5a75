"""Readers of FITS tables, Parquet files and workbooks."""

import csv
import io
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from jaxsel.errors import InputError
from jaxsel.files.catalogue.cells import RawTable
from jaxsel.files.catalogue.delimited import read_delimited
from jaxsel.files.catalogue.layout import Layout
from jaxsel.files.catalogue.memory import convert_table
from jaxsel.files.catalogue.size_limits import check_byte_count, check_row_count
from jaxsel.files.catalogue.table_choice import select_table

if TYPE_CHECKING:
    from astropy.io.fits import TableHDU

WORKBOOK_MEMBERS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}


def read_fits(path: Path, layout: Layout) -> RawTable:
    from astropy.io import fits
    from astropy.table import Table

    with fits.open(path) as hdus:
        descriptions = {
            index: hdu.name or "unnamed"
            for index, hdu in enumerate(hdus)
            if isinstance(hdu, fits.BinTableHDU | fits.TableHDU)
        }
        named_indices = [index for index, name in descriptions.items() if name == str(layout.table).upper()]
        index = select_table(descriptions, named_indices[0] if len(named_indices) == 1 else layout.table)
        check_row_count(hdus[index].header["NAXIS2"])
        if isinstance(hdus[index], fits.TableHDU):
            return _convert_ascii_hdu(hdus[index])
    return convert_table(Table.read(path, format="fits", hdu=index, memmap=True))


def _convert_ascii_hdu(hdu: "TableHDU") -> RawTable:
    """Mask the blank and null cells, which astropy reads as 0 in a column of integers."""
    fields, table = np.asarray(hdu.data), RawTable([], [])
    for column in hdu.columns:
        is_null = np.isin(np.strings.strip(fields[column.name]), [b"", str(column.null or "").strip().encode()])
        index = table.add_column(column.name, np.ma.array(np.array(hdu.data[column.name]), mask=is_null))
        table.units[index] = column.unit or ""
    return table


def read_parquet(path: Path, layout: Layout) -> RawTable:
    """Read with pyarrow. astropy's reader needs pandas, and fails on a missing string."""
    from astropy.table.meta import get_header_from_yaml
    from pyarrow import parquet

    with parquet.ParquetFile(path) as file:
        metadata = file.metadata
        check_row_count(metadata.num_rows)
        encoded_bytes = sum(metadata.row_group(index).total_byte_size for index in range(metadata.num_row_groups))
        check_byte_count(max(encoded_bytes, 8 * metadata.num_rows * metadata.num_columns), is_text=False)
        arrow_table = file.read()
    arrays = [np.ma.array(column.to_numpy(), mask=column.is_null().to_numpy()) for column in arrow_table.columns]
    table = RawTable(arrow_table.column_names, list(arrays))
    # astropy stores units in the file's metadata, and masks as columns. Other writers use each field's metadata.
    yaml = (arrow_table.schema.metadata or {}).get(b"table_meta_yaml", b"datatype: []").decode()
    units = {column["name"]: column.get("unit", "") for column in get_header_from_yaml(yaml.split("\n"))["datatype"]}
    for index, field in enumerate(arrow_table.schema):
        table.units[index] = units.get(field.name) or (field.metadata or {}).get(b"unit", b"").decode()
        if f"{field.name}.mask" in table.names:
            arrays[index].mask |= arrays[table.names.index(f"{field.name}.mask")].data
    return table


def read_workbook(path: Path, layout: Layout) -> RawTable:
    """Read a sheet as CSV text, so that titles, units and `header` have the same meaning. A line is a sheet's row."""
    from python_calamine import CalamineWorkbook

    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if WORKBOOK_MEMBERS.isdisjoint(archive.namelist()):
                raise InputError("it is a ZIP archive, and not a workbook. Extract the table from it.")
    with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as workbook:
        names = workbook.sheet_names
        requested_name = (
            names[layout.table] if isinstance(layout.table, int) and 0 <= layout.table < len(names) else layout.table
        )
        sheets = {
            name: workbook.get_sheet_by_name(name, load_merged_cells=False)
            for name in ([requested_name] if requested_name in names else names)
        }
        descriptions = {name: f"{sheet.height:,} rows" for name, sheet in sheets.items() if sheet.height}
        sheet = sheets[select_table(descriptions, requested_name)]
        check_row_count(sheet.height - 1)
        check_byte_count(8 * sheet.total_height * sheet.total_width, is_text=True)
        rows = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_ALL)  # quoted text is never a comment
    writer.writerows([_format_sheet_cell(cell, layout.decimal) for cell in row] for row in rows)
    return read_delimited(text.getvalue(), Layout(delimiter=",", header=layout.header))


def _format_sheet_cell(cell: object, decimal: str) -> str:
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0").replace(".", decimal)
    return " ".join(str(getattr(cell, "value", cell)).split())  # an error, such as #DIV/0!, has a value
