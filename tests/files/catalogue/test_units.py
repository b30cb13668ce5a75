"""A unit on a used column is converted or refused, and a placeholder is refused."""

from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from cases import RELATION_CONFIG

import jaxsel
from jaxsel.errors import InputError
from jaxsel.files.catalogue import Data
from jaxsel.files.catalogue.numeric_table import read_numeric_table
from jaxsel.files.catalogue.reader import read_catalogue
from jaxsel.files.catalogue.source import TableSource
from jaxsel.files.config import build_part

CONSTANTS = {"z": 1, "log_host": 11, "log_host_err": 0}


def read_rows(table_input, config=RELATION_CONFIG, **keys):
    return read_catalogue(build_part(Data, keys, Path()), table_input, jaxsel.load(config).model).rows


def write_column(path, style, unit, value):
    """Write a table whose column "q" has `unit`, exactly as given."""
    if style == "fits":
        fits.BinTableHDU.from_columns([fits.Column("q", "D", unit, array=[value])]).writeto(path)
        return
    votable = f'<RESOURCE><TABLE><FIELD name="q" datatype="double" unit="{unit}"/><DATA><TABLEDATA>'
    votable += f"<TR><TD>{value}</TD></TR></TABLEDATA></DATA></TABLE></RESOURCE></VOTABLE>"
    rule = "-" * 20
    path.write_text(
        {
            "vizier": f"n\tq\n \t{unit}\n---\t---\na\t{value}\n",
            "votable 1.3": '<VOTABLE version="1.3">' + votable,
            "votable 1.4": '<VOTABLE version="1.4">' + votable,
            "ipac": f"|{'q':>20}|\n|{'double':>20}|\n|{unit:>20}|\n {value:>20}\n",
            "cds": f"Byte-by-byte Description of file: t\n{rule}\nBytes Format Units Label Explanations\n{rule}\n"
            f"  1-  9 E9.2 {unit} q Quantity\n{rule}\n{value:>9}\n",
        }[style]
    )


@pytest.mark.parametrize("style", ["vizier", "fits", "votable 1.3", "votable 1.4", "ipac", "cds"])
@pytest.mark.parametrize(
    ("name", "unit", "value", "expected"),
    [
        ("mbh", "10+6Msun", 100, 8),
        ("mbh", "[Msun]", 8, 8),
        ("log_mbh", "[10+6solMass]", 2, 8),
        ("log_lbol", "[W]", 38, 45),
        ("lbol", "log(W)", 38, 45),
        ("log_lbol", "[10-7W]", 45, 45),
        ("lbol", "10+37W", 10, 45),
    ],
)
def test_stated_unit_is_converted(tmp_path, style, name, unit, value, expected):
    write_column(tmp_path / "t", style, unit, value)
    columns = CONSTANTS | {name: "q"} | ({} if "mbh" in name else {"log_mbh": 8})
    assert read_rows(tmp_path / "t", columns=columns)[f"log_{name.removeprefix('log_')}"] == pytest.approx([expected])


@pytest.mark.parametrize(
    "content",
    [
        "n,M\n,1e8 Msun\na,2.5\n",
        "n        M\n      10^8 Msun\nabc      2.5  \n",
        "n,M (10^8 M_sun)\na,2.5\n",
        "n,M/10^8\n,Msun\na,2.5\n",
        "n,M_1e8Msun\na,2.5\n",
        "n,M [1e8 Msun]\na,2.5\n",
        "n,M/10⁸ M☉\na,2.5\n",
        "# n M\n# - 1e8Msun\na 2.5\n",
        "n M\n# - 1e8Msun\na 2.5\n",
        "n       M\n   (1e8 Msun)\na     2.5\n",
        r"n & M \\ & [$\times 10^{8}$\,M$_{\sun}$] \\ a & 2.5 \\",
        r"n & M \\ & ($10^8$ \Msun)$^a$ \\ a & 2.5 \\",
        r"n & $M/(10^8 M_\odot)$ \\ a & 2.5 \\",
    ],
)
def test_unit_in_a_header_is_converted(tmp_path, content):
    (tmp_path / "t").write_text(content, "utf-8")
    assert read_rows(tmp_path / "t", columns=CONSTANTS | {"mbh": "col2"})["log_mbh"] == pytest.approx(np.log10([2.5e8]))


@pytest.mark.parametrize("name", ["log(M_BH)", "logM (Mg)", "logMBH(0.4dex)", "log(M/Msun)", "logM [dex]"])
def test_other_text_in_a_name_is_not_a_scale(name):
    assert read_rows({name: [8.0]}, columns=CONSTANTS | {"log_mbh": name})["log_mbh"] == [8]


@pytest.mark.parametrize(
    ("header", "columns", "message"),
    [
        ("n,M\n,(suns)", {"mbh": "M"}, "does not recognise"),
        ("n,M (h^-1 Msun)", {"mbh": "col2"}, "not a unit of mbh"),
        ("n,M\n,[1e6 Msun]", {"mbh": "M"}, "may or may not mean a logarithm"),
        ("n,M\n,1e6 Msun", {"log_mbh": "M"}, "which is linear"),
        ("n,M\n,km/s", {"z": "M", "log_mbh": 8}, "not a unit of z"),
        ("n,M\n,(mJy)", {"i_mag": "M", "log_mbh": 8}, "not a unit of i_mag"),
    ],
)
def test_unusable_unit_is_rejected(tmp_path, header, columns, message):
    (tmp_path / "t").write_text(header + "\na,2.5\n")
    with pytest.raises(InputError, match=f"data.columns.*{message}.*unit = "):
        read_rows(tmp_path / "t", columns=CONSTANTS | columns)


def test_comment_below_the_names_is_units_only_if_most_of_its_cells_are(tmp_path):
    (tmp_path / "t").write_text("n log_mbh s\n# masses in Msun\na 8 200\n")
    assert read_rows(tmp_path / "t", columns=CONSTANTS)["log_mbh"] == [8]
    (tmp_path / "t").write_text("n mbh s\n# 1e8Msun km/s\na 8 200\n")
    with pytest.raises(InputError, match="line 2 has 2 units for 3 columns"):
        read_rows(tmp_path / "t", columns=CONSTANTS)


def test_unit_key_overrides_the_file(tmp_path):
    (tmp_path / "t").write_text("n,M,e\n,(suns),Msun\na,2.5,0.5\n")
    columns = CONSTANTS | {"mbh": {"column": "M", "unit": "4e7 Msun"}}
    assert read_rows(tmp_path / "t", columns=columns)["log_mbh"] == pytest.approx([8])
    with pytest.raises(InputError, match="its column has a linear unit"):
        read_rows(tmp_path / "t", columns=columns | {"log_mbh_err": "e"})


def test_units_of_a_numeric_table(tmp_path):
    (tmp_path / "t").write_text("completeness;fwhm\n%;[km/s]\n---;---\n80;3\n")
    columns = read_numeric_table(TableSource(path=tmp_path / "t"), ["completeness", "fwhm"])
    assert np.ravel(list(columns.values())) == pytest.approx([0.8, 1000])


def read_hosts(hosts, **keys):
    config = RELATION_CONFIG | {"eddington": {"kind": "none"}}
    return read_rows({"log_host": hosts}, config, columns={"log_mbh": 8, "log_host_err": 0}, **keys)["log_host"]


@pytest.mark.parametrize("placeholder", [0, -1, -9, -9.99, -9.999, 9.99])
@pytest.mark.parametrize("count", [1, 5])
def test_placeholder_is_rejected(placeholder, count):
    hosts = [1.9, 2.2, 2.3, 2.5] + [placeholder] * count
    with pytest.raises(InputError, match=r"row 5.*placeholder.*`missing`"):
        read_hosts(hosts)
    assert read_hosts(hosts, missing=placeholder, unmeasured="drop").tolist() == hosts[:4]
    assert read_hosts(hosts, missing={"col1": []}).tolist() == hosts


@pytest.mark.parametrize(
    "hosts", [[-1, 0, 0.4, 0.6, 0.7], [0, 10, 20, 30], [9.99, 10.5, 10.6, 10.7], [0.3, 10, 10.1, 10.2]]
)
def test_ordinary_value_is_not_a_placeholder(hosts):
    assert read_hosts(hosts).tolist() == hosts


def test_local_galaxies_may_have_zero_redshift():
    columns = {"log_mbh": 8, "log_host": 11, "log_host_err": 0}
    assert read_rows({"z": [0, 6, 6.1, 6.2]}, columns=columns)["z"][0] == 0
