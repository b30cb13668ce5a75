from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from astropy import units as u
from astropy.table import QTable
from cases import RELATION_CONFIG

import jaxsel
from jaxsel.errors import InputError
from jaxsel.files.catalogue import Data
from jaxsel.files.catalogue.reader import read_catalogue
from jaxsel.files.config import build_part, serialise_config
from jaxsel.files.tables import write_table

FILTER_ERROR = "does not model this cut"
TABLE = {"name": ["a", "b", "c"], "z": [0.5, 1.0, 2.0], "log_mbh": [7.0, 8.0, 9.0], "log_host": [10.0, 11.0, 12.0]}
TABLE |= {"log_host_err": [0.0] * 3}


def build_model(**tables):
    return jaxsel.load(RELATION_CONFIG | tables).model


def read_table(changes=None, model=None, **keys):
    """Read TABLE with `changes` applied. A value of None removes the column."""
    table = {name: column for name, column in (TABLE | (changes or {})).items() if column is not None}
    return read_catalogue(build_part(Data, keys, Path()), table, model or build_model())


def assert_rows(catalogue, **expected):
    for name, values in expected.items():
        np.testing.assert_allclose(catalogue.rows[name], values, rtol=1e-12, err_msg=name)


def test_names_constants_and_derived_columns():
    changes = {"MStar": [9, 10, 11], "log_host_err": [1, 1, 1], "log_edd": [-1, -1, 0], "log_lbol": ["x"] * 3}
    columns = {"log_host": "mstar", "log_host_err": 0.2, "log_lbol": False}
    catalogue = read_table(changes, columns=columns)
    assert_rows(catalogue, log_host=[9, 10, 11], log_host_err=[0.2] * 3, log_lbol=[44.1, 45.1, 47.1])
    assert all(column.dtype == np.float64 for column in catalogue.rows.values())
    assert (len(catalogue), catalogue.describe_row(1), catalogue.notes) == (3, "row 2 (b)", [])
    assert Data(columns=columns).constants == {"log_host_err": 0.2}


def test_settings_round_trip_through_serialisation():
    keys = {"columns": {"host_is_limit": {"column": "f", "equals": 2}, "z": False}, "missing": {"z": [0, "x"]}}
    settings = build_part(Data, keys | {"path": "a.csv", "where": {"z": [0, 1]}}, Path())
    assert serialise_config(build_part(Data, serialise_config(settings), Path())) == serialise_config(settings)


MASS = np.array([1e7, 1e8, 1e9])


@pytest.mark.parametrize(
    ("changes", "columns"),
    [
        ({"mbh": MASS}, {}),
        ({"mbh": (MASS * u.Msun).to(u.kg)}, {}),
        ({"mbh": u.Dex(MASS * u.Msun)}, {}),
        ({"log_mbh": u.Dex((MASS * u.Msun).to(u.g))}, {}),
        ({"log_mbh": [7, 8, 9] * u.dex}, {}),
        ({"M": [0.1, 1, 10]}, {"mbh": {"column": "M", "unit": "1e8 Msun"}}),
    ],
)
def test_linear_values_and_units(changes, columns):
    assert_rows(read_table({"log_mbh": None} | changes, columns=columns), log_mbh=[7, 8, 9])


def test_units_of_luminosities_and_hosts(tmp_path):
    table = QTable({"mbh": MASS * u.Msun, "host": [1e5] * 3 * u.m / u.s, "lbol": [1e12] * 3 * u.Lsun})
    table["log_host_err"] = 0.1
    table.write(tmp_path / "t.ecsv")
    for source in (table, tmp_path / "t.ecsv"):
        assert_rows(read_catalogue(Data(), source, build_model()), log_host=[2] * 3, log_lbol=[np.log10(3.828e45)] * 3)


@pytest.mark.parametrize(
    "changes",
    [
        {"log_mbh_err_lo": [0.1] * 3, "log_mbh_err_hi": [0.3] * 3, "log_mbh_err": [0.2] * 3},
        {"log_mbh_err_minus": [-0.1] * 3, "log_mbh_err_plus": [0.3] * 3},
        {"log_mbh_lower": [6.9, 7.9, 8.9], "log_mbh_upper": [7.3, 8.3, 9.3]},
        {"mbh_lower": MASS * 10**-0.1, "mbh_upper": MASS * 10**0.3},
        {"log_mbh": None, "mbh": MASS, "mbh_err_lo": MASS * (1 - 10**-0.1), "mbh_err_hi": MASS * (10**0.3 - 1)},
        {"log_mbh": None, "mbh": MASS, "log_mbh_err_lo": [0.1] * 3, "log_mbh_err_hi": [0.3] * 3},
        {"log_mbh": ["$7^{+0.3}_{-0.1}$", "8_{−0.1}^{+0.3}", "9.0 ^+0.3_-0.1"]},
    ],
)
def test_asymmetric_errors_are_never_averaged(changes):
    catalogue = read_table(changes)
    assert_rows(catalogue, log_mbh=[7, 8, 9], log_mbh_err_lo=[0.1] * 3, log_mbh_err_hi=[0.3] * 3)
    assert "log_mbh_err" not in catalogue.rows


def test_symmetric_errors():
    assert_rows(read_table({"log_mbh": ["7 ± 0.1", r"$8\pm0.2$", "9+/-0"]}), log_mbh_err=[0.1, 0.2, 0])
    columns = {"mbh": {"column": "M", "unit": "1e8 Msun"}, "mbh_err": "dM"}
    linear = read_table({"M": [0.1, 1, 10], "dM": [0.05, 0.5, 5]}, columns=columns)
    assert_rows(linear, log_mbh_err_lo=[np.log10(2)] * 3, log_mbh_err_hi=[np.log10(1.5)] * 3)


@pytest.mark.parametrize(
    ("changes", "columns"),
    [
        ({"host_is_limit": [0, 1, 0]}, {}),
        ({"host_is_limit": [False, True, False]}, {}),
        ({"host_is_limit": ["no", "Yes", "no"]}, {}),
        ({"host_is_limit": ["", "<", ""]}, {}),
        ({"flag": [0, 2, 1]}, {"host_is_limit": {"column": "flag", "equals": 2}}),
        ({"log_host": [10, None, 12], "log_host_limit": [None, 11, None]}, {}),
        ({"log_host": [10, None, 12], "host_limit": [None, 1e11, None]}, {}),
        ({"log_host": ["10", "< 11", "12"]}, {}),
    ],
)
def test_upper_limits(changes, columns):
    catalogue = read_table({"log_host_err": [0.1, None, 0.3]} | changes, columns=columns)
    assert_rows(catalogue, log_host=[10, 11, 12], host_is_limit=[0, 1, 0], log_host_err=[0.1, 0.2, 0.3])
    assert "blank log_host_err" in catalogue.notes[0] and "0.2 dex: 1." in catalogue.notes[0]


SIX_ROW_TABLE = {"name": None, "z": [0.5, 0.5, 0.5, 0.5, 0.5, 2.0], "log_mbh": [8.0] * 6, "log_host": [10.0] * 6}
SIX_ROW_TABLE |= {"log_host_err": [0.1] * 6, "log_lbol": [45.0] * 6}
LIMIT_FLAGS = [0, 0, 0, 1, 1, 0]


@pytest.mark.parametrize("axis", ["host", "mbh"])
def test_blank_limit_error_is_median_of_fitted_detections(axis, tmp_path):
    # The stated 0 of the second limit and the 5 of the row outside survey.z do not enter the median.
    changes = SIX_ROW_TABLE | {
        f"{axis}_is_limit": LIMIT_FLAGS,
        f"log_{axis}_err": np.array([0.1, 0.2, 0.6, np.nan, 0, 5]),
    }
    catalogue = read_table(changes, build_model(survey={"z": [0, 1.5]}))
    write_table(tmp_path / "written.csv", catalogue.rows)
    for actual in (catalogue, read_catalogue(Data(), tmp_path / "written.csv", build_model())):
        assert_rows(actual, **{f"log_{axis}_err": [0.1, 0.2, 0.6, 0.2, 0]})


@pytest.mark.parametrize(
    ("changes", "lower", "upper"),
    [
        ({"log_mbh": ["7 ± 0.1", "<8", "9 ± 0.3"]}, 0.2, 0.2),
        ({"log_mbh": ["7^+0.3_-0.1", "<8", "9^+0.5_-0.3"]}, 0.2, 0.4),
        ({"mbh_is_limit": [0, 1, 0], "log_mbh_err_lo": [0.1, 0.7, 0.3], "log_mbh_err_hi": [0.3, None, 0.5]}, 0.7, 0.4),
        ({"mbh_is_limit": [0, 1, 0], "log_mbh_lower": [6.9, None, 8.7], "log_mbh_upper": [7.3, None, 9.5]}, 0.2, 0.4),
        ({"log_mbh": None, "mbh": ["1e7", "<1e8", "1e9"], "mbh_err": [5e6, None, 5e8]}, np.log10(2), np.log10(1.5)),
    ],
)
def test_blank_limit_error_is_imputed_for_each_side(changes, lower, upper):
    rows = read_table(changes).rows
    sides = [rows.get(f"log_mbh_err_{side}", rows.get("log_mbh_err"))[1] for side in ("lo", "hi")]
    assert sides == pytest.approx([lower, upper])


def test_unmeasured_rows_are_neither_detections_nor_imputed():
    changes = SIX_ROW_TABLE | {
        "log_host": [10, 10, 10, "<10", None, None],
        "log_host_err": [0.1, 0.2, 0.6, None, 3, None],
    }
    assert_rows(read_table(changes, unmeasured="keep"), log_host_err=[0.1, 0.2, 0.6, 0.2, 0, 0])


def test_blank_limit_error_without_detections_is_rejected():
    with pytest.raises(InputError, match=r"row 2 \(b\) .* no detection of log_host"):
        read_table({"host_is_limit": [1, 1, 1], "log_host_err": [0.1, None, 0.3]})


def test_each_sample_imputes_from_its_own_detections():
    table = {name: column for name, column in SIX_ROW_TABLE.items() if column} | {"sample": list("aaabbb")}
    table |= {"host_is_limit": [0, 0, 1] * 2, "log_host_err": [0.1, 0.3, np.nan, 0.5, 0.7, np.nan]}
    catalogues = jaxsel.load(RELATION_CONFIG | {"samples": {"a": {}, "b": {}}}, table).catalogues.by_sample
    assert [catalogues[name].rows["log_host_err"][2] for name in "ab"] == pytest.approx([0.2, 0.6])


def test_replicas_keep_errors_of_limits_and_impute_unmeasured_rows():
    table = {name: column for name, column in SIX_ROW_TABLE.items() if column}
    table |= {"log_host": [10, 10, 10, "<10", "<10", None], "log_host_err": [0.1, 0.2, 0.6, 0.5, 0, None]}
    config = RELATION_CONFIG | {"data": {"unmeasured": "keep"}, "eddington": {"mean": -1.0, "width": 0.4}}
    (replica,) = jaxsel.load(config, table).replicas({}, count=1)
    assert replica["log_host_err"] == pytest.approx([0.1, 0.2, 0.6, 0.5, 0, 0.2])
    assert np.isfinite(replica["log_host"]).all()


@pytest.mark.parametrize("case", ["limits_without_errors", "real_sdss_rows"])
def test_default_config_reads_same_rows_as_explicit_config(case, shared_directory):
    actual, expected = (
        jaxsel.load(shared_directory / "cases/defaults" / case / name).catalogues.by_sample[""]
        for name in ("config.toml", "twin.toml")
    )
    assert actual.rows.keys() == expected.rows.keys()
    assert_rows(actual, **expected.rows)


@pytest.mark.parametrize("name", ["log_l3000", "l5100", "i_mag", "log_lx_soft", "log_edd"])
@pytest.mark.parametrize("cell", [None, -99, "?"])
def test_unused_luminosity_column_is_not_checked(name, cell):
    catalogue = read_table({"log_lbol": [45, 45, 46], name: [cell] * 3})
    assert len(catalogue) == 3 and name not in catalogue.rows


@pytest.mark.parametrize(
    ("changes", "tables", "name"),
    [
        ({"log_l3000": [45, None, 45], "log_l5100": [45] * 3}, {}, "log_l3000"),
        ({"log_lbol": [46] * 3, "i_mag": [18, None, 18]}, {"survey": {"i_mag": [15, 19.1]}}, "i_mag"),
        ({"log_lbol": [46] * 3, "log_edd": [-1, None, -1]}, {"method": "forward"}, "log_edd"),
    ],
)
def test_used_luminosity_column_is_checked(changes, tables, name):
    with pytest.raises(InputError, match=f"row 2.*'{name}': there is no value"):
        read_table(changes, build_model(**tables))


def test_where_selects_on_a_superseded_luminosity():
    catalogue = read_table({"log_lbol": [45, 45, 46], "l5100": [1e44, 1e44, 1e45]}, where={"log_l5100": [44.5, 46]})
    assert catalogue.names.tolist() == ["c"]


def test_unmeasured_rows_require_explicit_policy(tmp_path):
    changes = {"log_host": [10, 0, 12], "log_host_err": [0.1, 0.2, 0.3], "z": [0, 1, 2]}
    with pytest.raises(InputError, match=r"row 2 \(b\), column 'log_host'.*data.unmeasured"):
        read_table(changes, missing={"log_host": 0})
    dropped = read_table(changes, missing={"log_host": 0}, unmeasured="drop")
    assert (dropped.row_numbers.tolist(), dropped.left_out) == ([1, 3], {"no measurement of log_host": 1})
    assert "biased" in dropped.notes[0]
    kept = read_table(changes, missing={"log_host": 0}, unmeasured="keep")
    write_table(tmp_path / "kept.csv", kept.rows)
    for catalogue in (kept, read_catalogue(Data(), tmp_path / "kept.csv", build_model())):
        assert_rows(catalogue, log_host=[10, np.inf, 12], host_is_limit=[0, 1, 0], log_host_err=[0.1, 0, 0.3])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"log_mbh": [7, 3e8, 9]}, r"data: row 2 \(b\), column 'log_mbh': 3e\+08 .* looks linear"),
        ({"log_mbh": [7, -99, -99]}, r"row 2 \(b\) and 1 more.* `missing`"),
        ({"log_mbh": [7, np.inf, 9]}, "row 2"),
        ({"name": ["a", "b", "Mean"]}, "row 3.* summary of the other rows"),
        ({"lbol": [45, 45, 46]}, "row 1.* looks like a logarithm"),
        ({"lbol": [1e45, 0, -1]}, "row 2.* and 1 more"),
        ({"z": [0.5, 1, np.nan]}, "row 3.*'z': there is no value"),
        ({"z": [0.5, "high", 2]}, "row 2.*'high' is not a number"),
        ({"z": [0.5, "<1", 2]}, "row 2.* a limit"),
        ({"z": np.ones((3, 2))}, "several values"),
        ({"log_host": None, "log_hots": [10, 11, 12]}, "no log_host. Name its column.* Did you mean 'log_hots'"),
        ({"log_mbh_err": [0.1, -0.1, 0.1]}, "row 2.* negative"),
        ({"log_mbh_err": [0.1, 5e4, 0.1]}, "row 2.* 50000 dex"),
        ({"log_mbh_err": [0.1, None, 0.1]}, "row 2.* error is missing"),
        ({"log_mbh_err_lo": [0.1] * 3}, "required together"),
        ({"log_mbh_lower": [7.1, 7.9, 8.9], "log_mbh_upper": [7.3, 8.3, 9.3]}, "wrong side"),
        ({"mbh_err": [0.1] * 3}, "linear but log_mbh is not"),
        ({"log_mbh": None, "mbh": MASS, "mbh_err": [0.3] * 3}, "too small for a linear error"),
        ({"log_mbh": None, "mbh": MASS, "mbh_err": [2e7] * 3}, "row 1.* reaches zero"),
        ({"log_mbh": None, "mbh": MASS * u.km}, "not a unit of mbh"),
        ({"host_is_limit": [0, 2, 1]}, "row 2.* equals"),
        ({"host_is_limit": [0, None, 1]}, "row 2.* not 0 or 1"),
        ({"log_host_limit": [None, 9, None]}, "row 2.* both a value and a limit"),
        ({"log_edd": [-1, -1, 3]}, "row 3.* give log_lbol = 50.1"),
    ],
)
def test_invalid_cell_is_reported_by_row_and_column(changes, message):
    with pytest.raises(InputError, match=message):
        read_table(changes)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"columns": {"log_hots": "z"}}, "data.columns: .*Did you mean 'log_host'"),
        ({"columns": {"": "z"}}, "'' is not a column"),
        ({"columns": {"Z": "z"}}, "jaxsel's name first"),
        ({"columns": {"z": ""}}, "columns.z: must be the name"),
        ({"columns": {"z": "log_hots"}}, "data.columns.z: .*Did you mean 'log_host'"),
        ({"columns": {"z": "qqq"}}, "data.columns.z: .*Its columns are name, z, log_mbh"),
        ({"columns": {"mbh": {"column": "z", "units": "kg"}}}, "Did you mean 'unit'"),
        ({"columns": {"mbh": {"column": "z", "unit": "suns"}}}, "does not recognise the unit"),
        ({"columns": {"log_mbh_err": -0.1}}, "data.columns.log_mbh_err: .*negative"),
        ({"columns": {"log_mbh": "z", "mbh": "z"}}, "Keep one"),
        ({"columns": {"host_is_limit": 2}}, "0 or 1"),
        ({"missing": {"mas": [0]}}, "data.missing.mas"),
        ({"where": {"nam": "a"}}, "data.where.nam: .*Did you mean 'name'"),
        ({"where": {"z": [2, 1]}}, r"where.z: .*\[low, high\]"),
        ({"where": {"z": [5, 6]}}, r"none of the 3 rows is left. Left out: 3 for z outside \[5, 6\]"),
        ({"limit_confidence": 0.5}, "limit_confidence"),
        ({"line": "hbeta"}, "line: applies only"),
    ],
)
def test_invalid_key_is_reported(keys, message):
    with pytest.raises(InputError, match=message):
        read_table(**keys)


def test_population_model_rejects_upper_limits():
    model = jaxsel.load("zhang_lu_mocks").model
    with pytest.raises(InputError, match=r"row 2.* cannot fit"):
        read_table({"z": [0.6] * 3, "log_l2500": [47] * 3, "mbh_is_limit": [0, 1, 0]}, model)


def test_unused_or_ambiguous_companion_columns_are_reported():
    notes = read_table({"e_log_mbh": [0.1] * 3, "l_log_host": ["", "<", ""]}).notes
    assert [note.split()[2] for note in notes] == ["'l_log_host'", "'e_log_mbh'"]
    with pytest.raises(InputError, match="may belong"):
        read_table({"other": [7, 7, 7], "log_mbh_err": [0.1] * 3}, columns={"log_mbh": "other"})


@pytest.mark.parametrize(
    "where",
    [
        {"z": [1, 2]},
        {"redshift": [1, 2]},
        {"kind": "Q"},
        {"name": ["b", "c"]},
        {"n": 1},
        {"good": True},
        {"sn": [3, 9]},
    ],
)
def test_rows_excluded_by_where_are_not_validated(where):
    changes = {"redshift": TABLE["z"], "kind": ["g", "q", "q "], "n": [0, 1, 1], "good": [False, True, True]}
    changes |= {"sn": [None, 3, 9], "z": None, "log_mbh": ["?", 8, 9]}
    catalogue = read_table(changes, columns={"z": "redshift"}, where=where)
    assert (catalogue.names.tolist(), catalogue.row_numbers.tolist()) == (["b", "c"], [2, 3])
    assert list(catalogue.left_out.values()) == [1]


def test_rows_excluded_by_survey_are_not_validated():
    catalogue = read_table(
        {"log_host": [10, 11, None], "log_mbh_err": [0.1, 0.1, -1]}, build_model(survey={"z": [0, 1.5]})
    )
    assert (len(catalogue), catalogue.left_out) == (2, {"z outside survey.z": 1})


@pytest.mark.parametrize("keys", [{}, {"where": {"z": [0, 1.5]}}])
@pytest.mark.parametrize("cell", [None, 99, "?"])
def test_invalid_cell_raises_instead_of_excluding_its_row(keys, cell):
    with pytest.raises(InputError, match=r"row 3.*'z'"):
        read_table({"z": [0.5, 1, cell]}, build_model(survey={"z": [0, 1.5]}), **keys)


@pytest.mark.parametrize(
    "name", ["log_mbh", "LOG_MBH", "mbh", "col3", "s", "log_host", "logBH", "Edd_ratio", "heft", "UpperLimit", "f"]
)
def test_where_rejects_every_form_of_an_unfilterable_column(name):
    rng = np.random.default_rng(0)
    mass, noise = rng.uniform(7, 9, 30), rng.uniform(size=30)
    table = {"z": noise, "log_mbh": mass, "s": rng.uniform(9, 12, 30), "log_host": None}
    table |= {"name": ["a"] * 30, "logBH": noise, "Edd_ratio": noise, "heft": 10**mass, "UpperLimit": noise}
    table |= {"f": np.zeros(30), "log_host_err": np.zeros(30)}
    with pytest.raises(InputError, match=f"data.where.{name}: cannot select.*{FILTER_ERROR}"):
        read_table(table, columns={"log_host": "s", "host_is_limit": "f"}, where={name: [0, 1e9]})


def test_object_names_are_verbatim_and_printable(tmp_path):
    (tmp_path / "t.csv").write_text("name,log_mbh,log_host,log_host_err\n007,8,11,0\n1.50,8,11,0\n")
    assert read_catalogue(Data(), tmp_path / "t.csv", build_model()).names.tolist() == ["007", "1.50"]
    assert read_table({"name": ["\x1b[31ma\nb", "", ""]}).describe_row(0) == "row 1 ( [31ma b)"


JWST_COLUMNS = {"name": "object_id", "z": "redshift", "log_mbh": "log_mbh_msun", "log_lbol": "log_lbol_erg_s"}
JWST_COLUMNS |= {
    "log_host": "log_mstar_msun",
    "log_host_err_lo": "log_mstar_err_minus",
    "log_host_err_hi": "log_mstar_err_plus",
}


def read_published_table(shared_directory, name, **keys):
    if not any(key.startswith(("log_host_err", "host_lower")) for key in keys.setdefault("columns", {})):
        keys["columns"] = keys["columns"] | {"log_host_err": 0.2}
    return read_catalogue(build_part(Data, {"path": name, **keys}, shared_directory / "data"), None, build_model())


def test_li2021_header_mismatch_is_rejected(shared_directory):
    with pytest.raises(InputError, match="19 names for 18 columns"):
        read_published_table(shared_directory, "agn/li2021.txt", columns={"log_mbh": "mbh", "log_host": "stellar_mass"})
    with pytest.raises(InputError, match="19 names for 18 columns"):
        read_published_table(shared_directory, "agn/li2021.txt")
    with pytest.raises(InputError, match="18 cells for 19 columns"):
        read_published_table(shared_directory, "agn/li2021.txt", header=1)
    columns = {"z": "col2", "log_mbh": "col3", "log_host": "col5", "log_lbol": "col6"}
    full = read_published_table(shared_directory, "agn/li2021.txt", columns=columns, where={"col8": "ugri"})
    extract = read_published_table(
        shared_directory, "agn/li2021_uniform.csv", columns={"log_host": "log_mstar"}, where={"target": "ugri"}
    )
    assert len(extract) == 214
    for name in columns:
        np.testing.assert_allclose(full.rows[name], extract.rows[name], atol=6e-5)


def test_cisternas_and_izumi(shared_directory):
    columns = {"z": "col1", "log_mbh": "col2", "log_host": "col3"}
    expected = np.loadtxt(shared_directory / "data/agn/cisternas2011.txt").T
    assert_rows(
        read_published_table(shared_directory, "agn/cisternas2011.txt", columns=columns),
        **dict(zip(columns, expected, strict=True)),
    )

    columns = {"z": 6, "mbh": "col1", "host": "col2", "log_mbh_err": "col3", "abs_1450_mag": "col4"}
    izumi = read_published_table(
        shared_directory, "agn/izumi2021.txt", columns=columns | {"host_is_limit": {"column": "col5", "equals": 2}}
    )
    expected = np.loadtxt(shared_directory / "data/agn/izumi2021.txt").T
    assert_rows(izumi, log_mbh=np.log10(expected[0]), log_mbh_err=expected[2], host_is_limit=expected[4] == 2)


def test_ding_and_jwst(shared_directory):
    columns = {"log_host": "log_mstar", "log_host_err_lo": "log_mstar_err_lo", "log_host_err_hi": "log_mstar_err_hi"}
    ding = read_published_table(
        shared_directory, "agn/ding2020.csv", columns=columns | {"name": "id", "log_edd": "log_edd_ratio"}
    )
    assert (len(ding), ding.describe_row(0), ding.rows["log_host_err_hi"][0]) == (32, "row 1 (CDFS-1)", 0.19)

    limits = {"log_host_limit": "log_mstar_upper_limit_msun"}
    harikane = read_published_table(shared_directory, "agn/harikane2023.csv", columns=JWST_COLUMNS | limits)
    frame = pd.read_csv(shared_directory / "data/agn/harikane2023.csv")
    assert_rows(
        harikane,
        log_host=frame.log_mstar_msun.fillna(frame.log_mstar_upper_limit_msun),
        host_is_limit=frame.log_mstar_msun.isna(),
        log_host_err_lo=frame.log_mstar_err_minus.fillna(
            frame.log_mstar_err_minus[frame.log_mstar_msun.notna()].median()
        ),
        log_mbh_err_hi=frame.log_mbh_err_plus,
    )
    with pytest.raises(InputError, match="and 12 more"):
        read_published_table(shared_directory, "agn/juodzbalis2025.csv", columns=JWST_COLUMNS)
    assert (
        len(read_published_table(shared_directory, "agn/juodzbalis2025.csv", columns=JWST_COLUMNS, unmeasured="drop"))
        == 21
    )


def test_local_samples(shared_directory):
    names = ["mbh", "mbh_lower", "mbh_upper", "host", "host_lower", "host_upper"]
    columns = {name: f"col{i}" for name, i in zip(names, [3, 4, 5, 7, 8, 9], strict=True)}
    mcconnell = read_published_table(shared_directory, "local/mcconnell_ma2013.txt", columns=columns)
    expected = np.log10(np.loadtxt(shared_directory / "data/local/mcconnell_ma2013.txt", usecols=(2, 3, 6, 8))).T
    assert_rows(
        mcconnell,
        log_mbh=expected[0],
        log_mbh_err_lo=expected[0] - expected[1],
        log_host_err_hi=expected[3] - expected[2],
    )

    columns = {"log_mbh": "MBH", "log_mbh_err": "DMBH", "log_mbh_limit": "DMBH", "mbh_is_limit": "UPPERLIMIT"}
    columns |= {"log_host": "SIG", "log_host_err": "DSIG", "z": False}
    keys = {"where": {"SELECTED": 1}, "missing": {"MBH": 0, "SIG": -1234, "DSIG": -1234}}
    sasseville = read_published_table(shared_directory, "local/sasseville2024.csv", columns=columns, **keys)
    frame = pd.read_csv(shared_directory / "data/local/sasseville2024.csv").query("SELECTED == 1")
    assert_rows(
        sasseville,
        log_mbh=frame.MBH.where(frame.MBH > 0, frame.DMBH),
        log_mbh_err=frame.DMBH.where(frame.MBH > 0, frame.DMBH[frame.UPPERLIMIT == 0].median()),
        mbh_is_limit=frame.UPPERLIMIT,
    )
