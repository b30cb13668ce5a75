"""CPU time to read a table and parse its three numeric columns, by format and number of rows.

Usage: python benchmarks/tables.py [--rows 10000 100000 1000000] [--formats csv latex]
"""

import argparse
import functools
import json
import math
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np
import openpyxl
import pyarrow
from astropy.table import Table
from pyarrow import parquet

from jaxsel.files.catalogue.formats import read_raw_table
from jaxsel.files.catalogue.layout import Layout

NUMERIC_NAMES = ("z", "log_mbh", "log_host")
NAMES = ("name", *NUMERIC_NAMES)
RULE = "-" * 40 + "\n"
CDS_HEADER = f"Byte-by-byte Description of file: t\n{RULE}Bytes Format Units Label Explanations\n{RULE}"
CDS_HEADER += " 1-12 A12 --- name Name\n"
CDS_HEADER += "".join(f"{13 + 10 * i}-{22 + 10 * i} F10.5 --- {name} Value\n" for i, name in enumerate(NUMERIC_NAMES))
ECSV_HEADER = "# %ECSV 1.0\n# ---\n# datatype:\n# - {name: name, datatype: string}\n"
ECSV_HEADER += "".join(f"# - {{name: {name}, datatype: float64}}\n" for name in NUMERIC_NAMES)
VOTABLE_HEADER = '<VOTABLE version="1.4"><RESOURCE><TABLE><FIELD name="name" datatype="char" arraysize="*"/>'
VOTABLE_HEADER += "".join(f'<FIELD name="{name}" datatype="double"/>' for name in NUMERIC_NAMES)
FIXED_WIDTH_ROW = "{:>12}{:>10}{:>10}{:>10}\n"
# The header, row template and footer of each text format.
TEXT_TEMPLATES = {
    "csv": (",".join(NAMES) + "\n", "{},{},{},{}\n", ""),
    "aligned": ("{:<12}{:>10}{:>10}{:>10}\n".format(*NAMES), "Q {:<10}{:>10}{:>10}{:>10}\n", ""),
    "ecsv": (ECSV_HEADER + " ".join(NAMES) + "\n", "{} {} {} {}\n", ""),
    "cds": (CDS_HEADER + RULE, FIXED_WIDTH_ROW, ""),
    "ipac": ("|{:>11}|{:>10}|{:>10}|{:>10}|\n".format(*NAMES), "{:>12} {:>10} {:>10} {:>10}\n", ""),
    "votable": (
        VOTABLE_HEADER + "<DATA><TABLEDATA>",
        "<TR>" + "<TD>{}</TD>" * 4 + "</TR>\n",
        "</TABLEDATA></DATA></TABLE></RESOURCE></VOTABLE>",
    ),
    "latex": (
        "\\begin{tabular}{lccc}\n" + " & ".join(NAMES) + " \\\\ \\hline\n",
        "{} & {} & ${} \\pm 0.1$ & {} \\\\\n",
        "\\end{tabular}\n",
    ),
}


def list_rows(columns):
    return list(zip(*(column.tolist() for column in columns.values()), strict=True))


def write_text(templates, path, columns):
    header, row_template, footer = templates
    path.write_text(header + "".join(row_template.format(*row) for row in list_rows(columns)) + footer)


def write_json(path, columns):
    path.write_text(json.dumps([dict(zip(columns, row, strict=True)) for row in list_rows(columns)]))


def write_hdf5(path, columns):
    with h5py.File(path, "w") as file:
        file.update(columns | {"name": columns["name"].astype("S")})


def write_npz(path, columns):
    with path.open("wb") as file:
        np.savez(file, **columns)


def write_workbook(path, columns):
    workbook = openpyxl.Workbook(write_only=True)
    sheet = workbook.create_sheet()
    for row in [NAMES, *list_rows(columns)]:
        sheet.append(row)
    workbook.save(path)


WRITERS = {name: functools.partial(write_text, templates) for name, templates in TEXT_TEMPLATES.items()} | {
    "json": write_json,
    "excel": write_workbook,
    "fits": lambda path, columns: Table(columns).write(path, format="fits"),
    "hdf5": write_hdf5,
    "numpy": write_npz,
    "parquet": lambda path, columns: parquet.write_table(pyarrow.table(columns), path),
}


def measure_read_seconds(write, row_count):
    rng = np.random.default_rng(0)
    columns = {"name": np.strings.add("J", np.arange(row_count).astype("U8"))}
    columns |= {name: rng.uniform(1, 9, row_count).round(5) for name in NUMERIC_NAMES}
    with tempfile.TemporaryDirectory() as directory:
        write(path := Path(directory, "table"), columns)
        start = time.process_time()
        table = read_raw_table(Layout(), path)
        values = [table.parse_numbers(table.require_column(name, "")).values for name in NUMERIC_NAMES]
        seconds = time.process_time() - start
    np.testing.assert_array_equal(values, [columns[name] for name in NUMERIC_NAMES])
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[10**4, 10**5, 10**6])
    parser.add_argument("--formats", nargs="+", choices=WRITERS, default=list(WRITERS))
    arguments = parser.parse_args()
    print(f"{'seconds':8}", *(f"{count:>10,}" for count in arguments.rows), "  exponent (1 is linear)")
    for name in arguments.formats:
        measure_read_seconds(WRITERS[name], 10)  # imports the format's library
        seconds = [measure_read_seconds(WRITERS[name], count) for count in arguments.rows]
        exponent = math.log(seconds[-1] / seconds[0]) / math.log(arguments.rows[-1] / arguments.rows[0])
        print(f"{name:8}", *(f"{value:10.3f}" for value in seconds), f"  {exponent:.2f}", flush=True)


if __name__ == "__main__":
    main()
