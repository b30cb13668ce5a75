import numpy as np
import pandas as pd
import pytest
from astropy.io import fits
from astropy.table import Table
from cases import POPULATION_CONFIG, RELATION_CONFIG, SURVEY

import jaxsel
from jaxsel.errors import InputError

HOST_COLUMNS = {"log_host": 11.0, "log_host_err": 0.2}


def read_sdss(source, catalogue="shen2011", config=POPULATION_CONFIG, **keys):
    return jaxsel.load(config | {"data": {"catalogue": catalogue, **keys}}, source).catalogues.by_sample[""]


# Two usable quasars; then not uniform, no mass, a large error, and no mass outside the bin.
FITS = {
    "SDSS_NAME": list("abcdef"),
    "REDSHIFT": [0.4, 0.6, 0.5, 0.5, 0.5, 1.5],
    "UNIFORM_TARGET": [1, 1, 0, 1, 1, 1],
    "MI_Z2": [-23.191, -24.735, -24, -24, -24, -26],
    "LOGBH_HB_VP06": [8.0, 8.5, 8, 0, 8, 0],
    "LOGBH_HB_VP06_ERR": [0.1, 0.5, 0.1, -1, 0.6, -1],
    "LOGBH_MGII_S10": [0, 8.7, 8, 8, 8, 9],
    "LOGBH_MGII_S10_ERR": [-1, 0.1, 0.1, 0.1, 0.1, 0.1],
    "UGRIZ_DERED": np.tile(np.array([20, 19.8, 19.5, 19.1, 18], np.float32), (6, 1)),
}
VIZIER = {
    "SDSS": FITS["SDSS_NAME"],
    "z": FITS["REDSHIFT"],
    "Uni": FITS["UNIFORM_TARGET"],
    "imag": [19.3] * 6,
    "iMAG": FITS["MI_Z2"],
    "imag0": [19.1] * 6,
    "logBHHV": [8.0, 8.5, 8, np.nan, 8, np.nan],
    "e_logBHHV": [0.1, 0.5, 0.1, np.nan, 0.6, np.nan],
}


@pytest.mark.parametrize(("columns", "name"), [(FITS, "t.fits"), (VIZIER, "t.csv"), (VIZIER, "t.fits")])
def test_shen2011(tmp_path, columns, name):
    Table(columns).write(tmp_path / name)
    catalogue = read_sdss(tmp_path / name, line="hbeta")
    assert catalogue.names.tolist() == ["a", "b"]
    assert (catalogue.rows["log_mbh"].tolist(), catalogue.rows["i_mag"].tolist()) == ([8, 8.5], [19.1, 19.1])
    per_hertz = 4 * np.pi * 3.0857e19**2 * 10 ** (-0.4 * (np.array([-23.191, -24.735]) + 48.6)) / 3
    np.testing.assert_allclose(catalogue.rows["log_l2500"], np.log10(per_hertz * 2.9979e18 / 2500), atol=1e-4)
    reasons = ["not uniformly targeted", "z outside survey.z", "no hbeta mass", "mass error above 0.5 dex"]
    assert catalogue.left_out == dict.fromkeys(reasons, 1)
    assert catalogue.notes[0].startswith("2 of 4 rows")


def test_line_uniform_and_max_mass_error_select_rows():
    assert read_sdss(FITS, line="mgii").names.tolist() == ["b", "d", "e"]
    unfiltered = read_sdss(FITS, line="hbeta", uniform=False, max_mass_error=1)
    assert unfiltered.names.tolist() == ["a", "b", "c", "e"]
    assert "targeted in many ways" in unfiltered.notes[0]


@pytest.mark.parametrize("absent", ["iMAG", "Uni", "e_logBHHV"])
def test_partial_download_is_rejected(absent):
    with pytest.raises(InputError, match=f"data.catalogue: the table has no column '{absent}'"):
        read_sdss({name: column for name, column in VIZIER.items() if name != absent}, line="hbeta")


@pytest.mark.parametrize("name", ["MI_Z2", "REDSHIFT", "LOGBH_MGII_S10"])
def test_where_rejects_unfilterable_columns(name):
    with pytest.raises(InputError, match="does not model this cut"):
        read_sdss(FITS, line="hbeta", where={name: [-30, 30]})


def test_wu2022(tmp_path):
    columns = {"Z_SYS": [0.5, 0.6, 0.6], "LOGL2500": [45.0, 0, 45], "LOGMBH": [8.0, 8, 0], "LOGMBH_ERR": [0.1, 0.1, 0]}
    columns |= {"LOGLBOL": [0.0, 46, 46], "LOGL3000": [0.0] * 3, "LOGL5100": [0.0] * 3}
    tables = [fits.table_to_hdu(Table(table)) for table in (columns, {"PLATE": [1, 2, 3]})]
    fits.HDUList([fits.PrimaryHDU(), *tables]).writeto(tmp_path / "dr16.fits.gz")
    catalogue = read_sdss(tmp_path / "dr16.fits.gz", "wu2022")
    assert {name: column.tolist() for name, column in catalogue.rows.items()} == {
        "z": [0.5],
        "log_mbh": [8],
        "log_l2500": [45],
    }
    assert catalogue.left_out == {"no fiducial mass": 1, "no luminosity": 1}
    assert "no uniform flag" in catalogue.notes[0]
    with pytest.raises(InputError, match="not shen2011"):
        read_sdss(tmp_path / "dr16.fits.gz", table=1)


def test_real_rows_of_shen2011(shared_directory):
    path = shared_directory / "data/sdss/shen11_fits_columns_178rows.csv"
    frame = pd.read_csv(path).query("UNIFORM_TARGET == 1 and LOGBH_HB_VP06 > 0 and LOGBH_HB_VP06_ERR <= 0.5")
    catalogue = read_sdss(path, line="hbeta")
    assert catalogue.names.tolist() == frame.SDSS_NAME.tolist()
    np.testing.assert_allclose(catalogue.rows["log_mbh"], frame.LOGBH_HB_VP06)
    assert len(catalogue) + sum(catalogue.left_out.values()) == 178
    with pytest.raises(InputError, match="for no mgii mass"):
        read_sdss(path, line="mgii")


def test_real_rows_under_the_relation_model(shared_directory):
    path = shared_directory / "data/sdss/shen11_fits_columns_178rows.csv"
    frame = pd.read_csv(path).query("UNIFORM_TARGET == 1 and LOGBH > 0 and LOGBH_ERR <= 0.5")
    np.testing.assert_allclose(
        read_sdss(path, config=RELATION_CONFIG, columns=HOST_COLUMNS).rows["log_lbol"], frame.LOGLBOL
    )
    # Without LOGLBOL, the catalogue's own correction reproduces it.
    columns = HOST_COLUMNS | {"log_lbol": False, "log_l3000": False}
    np.testing.assert_allclose(
        read_sdss(path, config=RELATION_CONFIG, columns=columns).rows["log_lbol"], frame.LOGLBOL, atol=1e-3
    )


@pytest.mark.parametrize("absent", [["imag0"], ["imag0", "imag"]])
def test_absolute_magnitude_is_not_read_as_apparent(absent):
    # Without imag0 the limit of i = 19.1 cuts on iMAG. At z = 0.6 it is -23.8, so -23 is outside.
    table = {name: column for name, column in VIZIER.items() if name not in absent}
    catalogue = read_sdss(table | {"iMAG": [-24, -23, -24, -24, -24, -26]}, line="hbeta")
    assert "i_mag" not in catalogue.rows
    assert (catalogue.names.tolist(), catalogue.left_out["outside survey.i_mag"]) == (["a"], 1)


@pytest.mark.parametrize(
    ("changes", "expected_names"),
    [({}, ["b"]), ({"method": "simple"}, ["a", "b"]), ({"survey": {"i_mag": [15, 19.1]}}, None)],
)
def test_null_excludes_row_only_if_its_column_is_used(changes, expected_names):
    table = VIZIER | {"logLbol": [0, 46, 46, 46, 46, 46], "imag0": [19, 0, 19, 19, 19, 19], "logL3000": [0] * 6}
    keys = {"config": RELATION_CONFIG | changes, "line": "hbeta", "columns": HOST_COLUMNS}
    if expected_names:
        assert read_sdss(table, **keys).names.tolist() == expected_names
    else:
        with pytest.raises(InputError, match="1 for no luminosity; 1 for no i magnitude"):
            read_sdss(table, **keys)


@pytest.mark.parametrize(
    ("catalogue", "survey", "factor"),
    [
        ("shen2011", {}, 5.15),
        ("wu2022", {}, 5.15),
        (None, {}, 5.62),
        ("shen2011", {"bolometric_correction": "runnoe2012"}, 5.2),
    ],
)
def test_catalogue_sets_default_bolometric_correction(catalogue, survey, factor):
    analysis = jaxsel.load(POPULATION_CONFIG | {"survey": SURVEY | survey, "data": {"catalogue": catalogue}})
    for model in (analysis.model, analysis.setup.build_truth(), jaxsel.load(analysis.config).model):
        assert model.survey.build_photometry(model.cosmology).convert(0, "log_l3000", "log_lbol") == np.log10(factor)


def test_each_sample_has_its_own_default_bolometric_correction():
    samples = {"sdss": {"data": {"catalogue": "shen2011"}}, "other": {}}
    members = jaxsel.load(RELATION_CONFIG | {"samples": samples}).model.split_by_sample()
    assert [members[name].survey.bolometric_correction for name in samples] == ["shen2011", "richards2006"]
