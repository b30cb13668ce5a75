import gzip
import json
import lzma
import pickle
import subprocess
import sys
import zipfile

import h5py
import numpy as np
import openpyxl
import pandas as pd
import pytest
from astropy.io import fits
from astropy.table import MaskedColumn, Table

from jaxsel.errors import InputError
from jaxsel.files.catalogue import size_limits
from jaxsel.files.catalogue.formats import read_raw_table
from jaxsel.files.catalogue.layout import Layout

X, Y = [0.1 + 0.2, np.nan, -1e-30], [1.0, 2.0, 3.0]
FRAME = pd.DataFrame({"name": ["a", None, "#1"], "x": X, "y": Y})
RECORDS = [{"x": X[0], "y": 1}, {"y": 2}, {"y": 3, "x": X[2]}]


def build_masked_table():
    return Table({"x": MaskedColumn([X[0], 5, X[2]], mask=[False, True, False]), "y": Y}, units={"x": "km/s"})


def write_hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


def write_npz(path, **arrays):
    with path.open("wb") as file:
        np.savez_compressed(file, **arrays)


def write_npy(path, array):
    with path.open("wb") as file:
        np.save(file, array)


def write_workbook(path, **sheets):
    workbook = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(path)


SHEET = [["A title"], [], [None, "x", "y"], [None, "km/s"], [None, 0.3, 1], [None, None, 2], [None, X[2], "3"]]
WRITERS = {
    "pandas parquet": FRAME.to_parquet,
    "astropy parquet": lambda path: build_masked_table().write(path, format="parquet"),
    "astropy hdf5": lambda path: build_masked_table().write(path, format="hdf5", path="a/b", serialize_meta=True),
    "astropy ipac": lambda path: build_masked_table().write(path, format="ascii.ipac"),
    "astropy fits": lambda path: build_masked_table().write(path, format="fits"),
    "astropy votable": lambda path: build_masked_table().write(path, format="votable"),
    "astropy latex": lambda path: build_masked_table().write(path, format="ascii.latex"),
    "astropy aastex": lambda path: build_masked_table().write(path, format="ascii.aastex"),
    "astropy ecsv": lambda path: build_masked_table().write(path, format="ascii.ecsv"),
    "hdf5 columns": lambda path: write_hdf5(path, {"g/x": X, "g/y": Y, "g/bins": [1, 2], "version": 1}),
    "npz": lambda path: write_npz(path, x=X, y=Y, name=np.array([1, "b", None], object)),
    "npy": lambda path: write_npy(path, np.rec.fromarrays([X, Y], names="x,y")),
    "workbook": lambda path: write_workbook(path, data=SHEET),
    "json records": lambda path: path.write_text(json.dumps(RECORDS)),
    "json lines": lambda path: path.write_text("\n".join(map(json.dumps, RECORDS))),
    "json columns": lambda path: path.write_text(json.dumps({"x": X, "y": Y})),
    "json nested": lambda path: path.write_text(json.dumps({"title": "t", "rows": RECORDS}, indent=1)),
    "pandas json": FRAME.to_json,
    "pandas text": lambda path: path.write_text(FRAME[["x", "y"]].to_string(float_format="%g")),
    "csv": FRAME.to_csv,
}


def read_path(path, **keys):
    return read_raw_table(Layout(**keys), path)


def get_values(table, name):
    return table.parse_numbers(table.require_column(name, "")).values


@pytest.mark.parametrize("compress", [bytes, gzip.compress, lzma.compress])
@pytest.mark.parametrize("style", WRITERS)
def test_format_keeps_values_masks_and_units(tmp_path, style, compress):
    WRITERS[style](path := tmp_path / "t")
    path.write_bytes(compress(path.read_bytes()))
    table = read_path(path)
    np.testing.assert_allclose([get_values(table, "x"), get_values(table, "y")], [X, Y], rtol=1e-15)
    if style.startswith(("astropy", "workbook")):
        assert table.get_unit(table.find_column("x")).startswith("km")


@pytest.mark.parametrize(("limit", "value"), [("MAX_ROWS", 2), ("BYTES", 40)])
@pytest.mark.parametrize("style", WRITERS)
def test_limits_apply_to_every_format(tmp_path, monkeypatch, style, limit, value):
    WRITERS[style](path := tmp_path / "t")
    for name in [limit] if limit == "MAX_ROWS" else ["MAX_TEXT_BYTES", "MAX_BINARY_BYTES"]:
        monkeypatch.setattr(size_limits, name, value)
    with pytest.raises(InputError, match="exceeds the limit"):
        read_path(path)


def write_sparse_hdf5(path):
    with h5py.File(path, "w") as file:
        for name in "xy":
            file.create_dataset(name, (10**5,), float, compression="gzip")


@pytest.mark.parametrize(
    "write",
    [
        write_sparse_hdf5,
        lambda path: write_npz(path, x=np.zeros(10**5), y=np.zeros(10**5)),
        lambda path: pd.DataFrame({"x": np.zeros(10**5)}).to_parquet(path),
        lambda path: write_workbook(path, data=[["x" * 200, 1]] * 3000),
        lambda path: path.write_bytes(gzip.compress(b"SIMPLE  =" + bytes(10**6))),
        lambda path: path.write_bytes(gzip.compress(b"1,2\n" * 10**5)),
    ],
)
def test_size_limit_applies_after_decompression(tmp_path, monkeypatch, write):
    write(path := tmp_path / "t")
    assert path.stat().st_size < 10**5
    for name in ("MAX_TEXT_BYTES", "MAX_BINARY_BYTES"):
        monkeypatch.setattr(size_limits, name, 10**5)
    with pytest.raises(InputError, match="uncompressed size exceeds"):
        read_path(path)


@pytest.mark.parametrize(
    ("write", "table_id"),
    [
        (lambda path: write_workbook(path, old=[["y"], [9]], new=SHEET), "new"),
        (lambda path: write_workbook(path, old=[["y"], [9]], new=SHEET), 2),
        (lambda path: write_hdf5(path, {"a/x": [9], "a/y": [9], "b/x": X, "b/y": Y}), "/b"),
        (lambda path: write_npz(path, a=[9, 9], b=[9, 9], x=X, y=Y), "/:3"),
        (lambda path: path.write_text(json.dumps({"old": [{"y": 9}], "new": RECORDS})), "new"),
    ],
)
def test_one_of_several_tables_must_be_chosen(tmp_path, write, table_id):
    write(path := tmp_path / "t")
    with pytest.raises(InputError, match=r"table: .*2 tables\. Set `table` to one of: .+; .+"):
        read_path(path)
    with pytest.raises(InputError, match="no table 'absent'"):
        read_path(path, table="absent")
    assert get_values(read_path(path, table=table_id), "y").tolist() == Y


def test_fits_extension_must_be_a_table(tmp_path):
    fits.HDUList([fits.PrimaryHDU(), fits.BinTableHDU(Table({"y": Y}), name="ROWS")]).writeto(path := tmp_path / "t")
    assert len(read_path(path, table="rows")) == 3
    with pytest.raises(InputError, match="no table 0"):
        read_path(path, table=0)


def test_blank_integer_of_ascii_fits_table_is_missing(tmp_path):
    column = fits.Column("n", "I5", array=[12345, 54321, 0, -99], null="-99", unit="km/s")
    fits.TableHDU.from_columns([column]).writeto(path := tmp_path / "t.fits")
    path.write_bytes(path.read_bytes().replace(b"54321", b"     "))
    np.testing.assert_array_equal(get_values(table := read_path(path), "n"), [12345, np.nan, 0, np.nan])
    assert table.get_unit(0) == "km/s"


def test_matrix_has_positional_names_and_datasets_have_units(tmp_path):
    write_hdf5(path := tmp_path / "t", {"data": np.transpose([X, Y])})
    with h5py.File(path, "a") as file:
        file["data"].attrs["Units"] = np.bytes_("1e10 Msun")
    assert (get_values(table := read_path(path), "col2").tolist(), table.get_unit(1)) == (Y, "1e10 Msun")


def test_spreadsheet_error_is_not_a_missing_value(tmp_path):
    write_workbook(path := tmp_path / "t", data=[["name", "x"], ["a", 1], ["b", "#DIV/0!"]])
    assert read_path(path).parse_numbers(1).is_unparsable.tolist() == [False, True]


def test_decimal_key_applies_only_to_the_text_cells_of_a_workbook(tmp_path):
    write_workbook(path := tmp_path / "t", data=[["name", "x"], ["a", 1.5], ["b", "2,5"]])
    assert read_path(path, decimal=",").parse_numbers(1, decimal=",").values.tolist() == [1.5, 2.5]


def test_pickled_arrays_are_not_loaded(tmp_path, monkeypatch):
    monkeypatch.setattr(pickle, "load", lambda *arguments, **options: pytest.fail("an array was unpickled"))
    WRITERS["npz"](path := tmp_path / "t")
    assert read_path(path).notes == ["Arrays of pickled objects are not read: name."]
    write_npy(path, np.array([{}], object))
    with pytest.raises(InputError, match="Python objects"):
        read_path(path)


def write_zip(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("t.csv", "x\n1\n")


@pytest.mark.parametrize(
    "write",
    [
        write_zip,
        FRAME.to_pickle,
        FRAME.to_feather,
        lambda path: path.write_bytes(np.random.default_rng(0).bytes(1000)),
        lambda path: path.write_bytes(np.arange(100.0).tobytes()),
        lambda path: path.write_bytes(b"%PDF-1.7\n\xe2\xe3"),
    ],
)
def test_no_encoding_is_advised_for_a_binary_file(tmp_path, write):
    write(path := tmp_path / "t")
    with pytest.raises(InputError, match=r"binary file|ZIP archive") as error:
        read_path(path)
    assert "encoding" not in str(error.value).replace(str(path), "")


def test_parquet_does_not_need_pandas(tmp_path):
    FRAME.astype({"name": "category"}).to_parquet(tmp_path / "t")
    program = (
        "import sys; sys.modules['pandas'] = None\n"
        "from jaxsel.files.catalogue.formats import Layout, read_raw_table\n"
        "print(read_raw_table(Layout(), sys.argv[1]).get_text(0).tolist())"
    )
    output = subprocess.check_output([sys.executable, "-c", program, tmp_path / "t"], text=True)
    assert output.strip() == "['a', '', '#1']"
