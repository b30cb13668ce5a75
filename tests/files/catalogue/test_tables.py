import bz2
import gzip
import os

import numpy as np
import pandas as pd
import pytest
from astropy import units
from astropy.io import fits
from astropy.table import MaskedColumn, Table
from astropy.utils.masked import Masked

from jaxsel.errors import InputError
from jaxsel.files.atomic import write_atomically
from jaxsel.files.catalogue import size_limits
from jaxsel.files.catalogue.formats import read_raw_table
from jaxsel.files.catalogue.numeric_table import read_numeric_table
from jaxsel.files.catalogue.source import TableSource
from jaxsel.files.config import build_part
from jaxsel.files.tables import unescape_formulas, write_table

CSV = "name,z,log_mbh,note\nA1,0.5,8.25,a\nB2,1.125,7.5,b\nC3,2,9.0,c\n"
HEADER, BODY = CSV.split("\n", 1)
EXPECTED = {"z": [0.5, 1.125, 2.0], "log_mbh": [8.25, 7.5, 9.0]}
BY_POSITION = {"columns": {"z": "col2", "log_mbh": "col3"}}


@pytest.fixture
def read_content(tmp_path):
    def read_columns(content, **keys):
        (tmp_path / "table.dat").write_bytes(content if isinstance(content, bytes) else content.encode())
        arrays = read_numeric_table(build_part(TableSource, {"path": "table.dat", **keys}, tmp_path), ("z", "log_mbh"))
        return {name: array.tolist() for name, array in arrays.items()}

    return read_columns


LAYOUTS = {
    "clean": CSV,
    "byte-order mark": "\ufeff" + CSV.replace("name,", "").replace("A1,", "").replace("B2,", "").replace("C3,", ""),
    "crlf": CSV.replace("\n", "\r\n"),
    "cr": CSV.replace("\n", "\r"),
    "no last line end": CSV.strip(),
    "semicolons": CSV.replace(",", ";"),
    "tabs": CSV.replace(",", "\t"),
    "tabs, empty first cell": CSV.replace(",", "\t").replace("B2", ""),
    "tabs, empty last cells": CSV.replace(",", "\t").replace("\n", "\t\n"),
    "tabs, not ASCII": CSV.replace(",", "\t").replace("B2", "").replace("A1", "É 1").replace("\tc", "\t"),
    "spaces": CSV.replace(",", "   "),
    "spaces and tabs": CSV.replace(",", " ").replace("A1 ", "A1\t").replace("b\n", "b\t\n"),
    "bars": CSV.replace(",", " | "),
    "stray spaces": CSV.replace(",", " , "),
    "letter case": HEADER.upper() + "\n" + BODY,
    "header in words": CSV.replace("log_mbh", "Log MBH"),
    "header without punctuation": CSV.replace("log_mbh", "log(M_BH)"),
    "quoted": "\n".join(",".join(f'"{cell}"' for cell in line.split(",")) for line in CSV.split()),
    "title": "Quasars of 2024\n\n" + CSV,
    "title from a spreadsheet": "Quasars,,,\n,,,\n" + CSV,
    "empty rows": CSV.replace("B2", "\n,,,\n  \nB2") + ",,,\n\n",
    "comments": "# one\n" + CSV.replace("B2", "# X9,1,1,x\nB2"),
    "hash in a cell": CSV.replace(",a", ",#N/A"),
    "spreadsheet errors in first cells": CSV.replace("A1", "#DIV/0!").replace("B2", "#N/A").replace("C3", "#NAME?"),
    "commented header": "# A table\n# " + CSV.replace(",", " "),
    "semicolons in text": CSV.replace(",a", ",a;a").replace(",b", ",b;b").replace(",c", ",c;c"),
    "line end in a cell": CSV.replace(",b", ',"b\nb"'),
    "repeated name that is not needed": CSV.replace("note", "name"),
    "VizieR": "#RESOURCE\n\n" + f"{HEADER}\n,,[Msun],\n--,---,----,-\n{BODY}".replace(",", "\t"),
    "title with one word for each column": "Quasars of this year\n\n" + CSV.replace(",", " "),
    "title with a number": "Table 1\n" + CSV.replace(",", " "),
    "row names": '"z" "log_mbh"\n"a" 0.5 8.25\n"b" 1.125 7.5\n"c" 2 9\n',
    "aligned, with spaces and empty cells": "ID     Type  z      log MBH\n"
    "NGC 1  Sy 1  0.5    8.25\nNGC 2        1.125  7.5\n"
    "NGC 3  QSO   2      9.0\n",
    "aligned, with as many words as names": "ID     z      log MBH\nNGC 1  0.5    8.25\nNGC 2  1.125  7.5\n"
    "NGC 3  2      9.0\n",
    "column groups": "Object,Values,,Other\n" + CSV,
    "IPAC with cr": "|    z|log_mbh|\r| real|   real|\r   0.5    8.25\r 1.125     7.5\r     2       9\r",
    "bzip2": bz2.compress(CSV.encode()),
    "Markdown": "| z | log_mbh |\n|---|---:|\n| 0.5 | 8.25 |\n| 1.125 | 7.5 |\n| 2 | 9 |\n",
    "rules": "======\n" + CSV.replace("A1", "------\nA1").replace("C3", "------\nC3") + "======\n",
    "gzip": gzip.compress(CSV.encode()),
    "LaTeX": "\\begin{tabular}{cc}\n\\hline\n$z$ & log_mbh \\\\\n\\hline\n"
    "0.5 & $8.25$ \\\\\n1.125 & $7.5 \\pm 0.1$ \\\\\n2 & $9.0^{+0.1}_{-0.2}$ \\\\\n\\hline\n\\end{tabular}\n",
}


@pytest.mark.parametrize("form", LAYOUTS)
def test_every_layout_gives_the_same_numbers(read_content, form):
    assert read_content(LAYOUTS[form]) == EXPECTED


@pytest.mark.parametrize(
    ("content", "message", "keys"),
    [
        (BODY, "no header.*col1", BY_POSITION),
        ("# name z z log_mbh note\n" + BODY.replace(",", " "), "5 names for 4 columns", BY_POSITION),
        ("name z z log_mbh note\n" + BODY.replace(",", " "), "5 names for 4 columns", {"header": None}),
        (CSV.replace(",", ";").replace(".", ","), 'decimal = ","', {"decimal": ","}),
        (CSV.encode("utf-16"), "encoding", {"encoding": "utf-16"}),
        (CSV.encode("utf-16-le"), "NUL", {"encoding": "utf-16-le"}),
        (CSV.replace("note", "z"), r"'z' \(col2\) and 'z' \(col4\)", BY_POSITION),
        ("These,are,my,quasars\n" + CSV, "no column 'z'", {"header": 2}),
    ],
)
def test_ambiguous_file_requires_a_layout_key(read_content, content, message, keys):
    with pytest.raises(InputError, match=message):
        read_content(content)
    if None not in keys.values():
        assert read_content(content, **keys) == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no rows"),
        (HEADER, "no rows"),
        (CSV.replace("B2,", ""), "line 3 .* 3 cells for 4 columns"),
        (CSV.replace("B2,", "B,2,"), "line 3 .* 5 cells for 4 columns"),
        (CSV.replace(",", "\t").replace("B2\t", ""), "line 3 .* 3 cells for 4 columns"),
        (CSV.replace("B2", "B\0"), "NUL"),
        (CSV.replace("B2", '"B2'), "line 3"),
        (CSV.replace(",b", ',"b'), "unclosed quote"),
        (CSV.replace("7.5", "#DIV/0!"), "row 2, column 'log_mbh': '#DIV/0!' is not a number"),
        (CSV.replace("7.5", ""), "row 2, column 'log_mbh'"),
        (CSV.replace("7.5", "\x1b[2J"), r"' \[2J' is not a number"),
        (b"SIMPLE  = broken", "cannot read"),
        ('<VOTABLE><TABLE><DATA><FITS><STREAM href="rows.fits"/></FITS></DATA></TABLE></VOTABLE>', "links"),
    ],
)
def test_corrupt_file_is_rejected(read_content, content, message):
    with pytest.raises(InputError, match=message):
        read_content(content)


@pytest.mark.parametrize("kind", ["ascii.ecsv", "ascii.mrt", "ascii.latex", "ascii.aastex", "fits", "votable", "hdf5"])
def test_format_is_detected_from_content(read_content, tmp_path, kind):
    Table(EXPECTED).write(tmp_path / "saved", format=kind, **({"path": "a/b"} if kind == "hdf5" else {}))
    assert read_content((tmp_path / "saved").read_bytes()) == EXPECTED


def test_one_of_several_tables_must_be_chosen(read_content, tmp_path):
    tables = [fits.table_to_hdu(Table(columns)) for columns in ({"z": [1.0], "log_mbh": [1.0]}, EXPECTED)]
    fits.HDUList([fits.PrimaryHDU(), *tables]).writeto(tmp_path / "two.fits")
    with pytest.raises(InputError, match=r"table: .*2 tables"):
        read_content((tmp_path / "two.fits").read_bytes())
    assert read_content((tmp_path / "two.fits").read_bytes(), table=2) == EXPECTED


@pytest.mark.parametrize("suffix", [".fits", ".vot", ".ecsv", None])
@pytest.mark.parametrize("dtype", [">f4", "i4"])
def test_masks_are_preserved_and_values_are_float64(tmp_path, suffix, dtype):
    first = 19.1 if dtype == ">f4" else 19
    table_input = Table({"x": MaskedColumn([first, 2], mask=[False, True], dtype=dtype), "y": [1, 2]})
    if suffix:
        table_input.write(tmp_path / f"t{suffix}", format="votable" if suffix == ".vot" else None)
        table_input = tmp_path / f"t{suffix}"
    value = read_raw_table(TableSource(), table_input).parse_numbers(0).values
    assert value.dtype == np.float64
    np.testing.assert_array_equal(value, [first, np.nan])


@pytest.mark.parametrize(
    "table",
    [
        {"x": [1, None]},
        {"x": ["1", "--"]},
        {"x": np.ma.array([1, 5], mask=[False, True])},
        {"x": Masked([1, 5] * units.m, mask=[False, True])},
        {"x": pd.Series([1, None], dtype="Int64")},
        pd.DataFrame({"x": pd.array([1, None], dtype="Float64")}),
        pd.DataFrame({"x": ["1", None]}),
        pd.DataFrame({"x": [1, np.nan], "y": [1, 2]}).set_index("x"),
        np.array([(1,), (np.nan,)], dtype=[("x", float)]),
    ],
)
def test_tables_in_memory(table):
    raw_table = read_raw_table(TableSource(), table)
    cells = raw_table.parse_numbers(raw_table.require_column("x", ""))
    assert cells.values[0] == 1
    assert cells.is_blank.tolist() == [False, True]


@pytest.mark.parametrize(
    ("table_input", "message"),
    [
        (None, "path: is required"),
        ("absent.csv", "no such file"),
        (".", "not a file"),
        ("https://example.invalid/table.csv", "only local files"),
        ({"a": [1, 2], "b": [1]}, "one length"),
        ({"a": 1.0}, "one length"),
        ({"a": []}, "no rows"),
        ([1, 2], "not list"),
    ],
)
def test_invalid_table_input_is_rejected(table_input, message):
    with pytest.raises(InputError, match=message):
        read_raw_table(TableSource(), table_input)


@pytest.mark.parametrize(("limit", "message"), [("MAX_ROWS", "limit of 2 rows"), ("MAX_TEXT_BYTES", "limit")])
def test_size_limits(read_content, monkeypatch, limit, message):
    monkeypatch.setattr(size_limits, limit, 2)
    with pytest.raises(InputError, match=message):
        read_content(CSV)


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".txt", ".ecsv", ".fits", ".vot", ".h5"])
def test_written_tables_read_back_exactly(tmp_path, suffix):
    names = ["=1+1", "#1", 'a, "b"', "Faë", "'=x", "-5", "'t Hooft", "007"]
    rng = np.random.default_rng(0)
    x = np.append(rng.normal(size=7) * 10.0 ** rng.integers(-300, 300, 7), np.inf)
    write_table(tmp_path / f"t{suffix}", {"name": names, "x": x})
    raw_table = read_raw_table(TableSource(), tmp_path / f"t{suffix}")
    assert raw_table.parse_numbers(raw_table.find_column("x")).values.tolist() == x.tolist()
    text = raw_table.get_text(raw_table.find_column("name"))
    assert (unescape_formulas(text) if suffix in (".csv", ".tsv", ".txt") else text).tolist() == names
    assert os.listdir(tmp_path) == [f"t{suffix}"]  # noqa: PTH208


def test_spreadsheet_formulas_are_escaped(tmp_path):
    write_table(tmp_path / "t.csv", {"name": ["=1+1", "@x", "+1", "-1"], "x": [-1.0] * 4})
    frame = pd.read_csv(tmp_path / "t.csv")
    assert frame["name"].tolist() == ["'=1+1", "'@x", "'+1", "'-1"]
    assert frame["x"].tolist() == [-1] * 4


def test_failed_write_preserves_the_old_file(tmp_path):
    (path := tmp_path / "result.h5").write_text("old")
    with pytest.raises(KeyboardInterrupt), write_atomically(path) as temporary_path:
        temporary_path.write_text("half")
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
    with write_atomically(path) as temporary_path:
        temporary_path.write_text("new")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["new"]


@pytest.mark.parametrize("name", ["absent/t.csv", "directory.csv", "t.xlsx"])
def test_unwritable_path_is_rejected(tmp_path, name):
    (tmp_path / "directory.csv").mkdir()
    with pytest.raises(InputError, match="Cannot write"):
        write_table(tmp_path / name, EXPECTED)


@pytest.mark.parametrize(
    ("name", "columns"),
    [
        ("richards06_kcorr.csv", {"z": ("z", 0), "k_correction": ("kcorr", 1)}),
        ("richards06_selfunc.dat", {"z": ("col2", 1), "magnitude": ("col1", 0), "completeness": ("col3", 2)}),
        ("fan06_sel.dat", {"z": ("z", 1), "magnitude": ("M1450", 2), "completeness": ("p", 3)}),
    ],
)
def test_published_selection_tables(shared_directory, name, columns):
    directory = shared_directory / "data/selection"
    keys = {"path": name, "columns": {jaxsel_name: table_name for jaxsel_name, (table_name, _) in columns.items()}}
    arrays = read_numeric_table(build_part(TableSource, keys, directory), tuple(columns))
    expected = np.loadtxt(directory / name, **({"delimiter": ",", "skiprows": 1} if name.endswith("csv") else {}))
    for jaxsel_name, (_, position) in columns.items():
        np.testing.assert_array_equal(arrays[jaxsel_name], expected[:, position])
