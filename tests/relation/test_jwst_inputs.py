"""Broad Hα, a minimum FWHM without line widths, and offsets to a published host function."""

import numpy as np
import pytest
from astropy import units
from astropy.cosmology import FlatLambdaCDM
from cases import RELATION_CONFIG

import jaxsel
from jaxsel.parts.tree import assign_values

TABLE = {"z": np.array([4.0, 5.0, 6.0]), "log_mbh": np.array([6.4, 7.5, 8.0]), "log_mbh_err": np.full(3, 0.3)}
TABLE |= {"log_host": np.array([9.0, 9.5, 10.0]), "log_host_err": np.full(3, 0.3)}


def read_rows(columns, **survey):
    (catalogue,) = jaxsel.load(RELATION_CONFIG | {"survey": survey}, TABLE | columns).catalogues.by_sample.values()
    return catalogue


def test_halpha_luminosity_gives_the_bolometric_one():
    columns = {"lhalpha": [1e35, 1e36, 1e37] * units.W, "log_lhalpha_err": [0.1, 0.2, 0.3]}
    rows = read_rows(columns).rows
    assert 10 ** rows["log_lbol"] == pytest.approx([130e42, 130e43, 130e44])
    assert rows["log_lbol_err"] == pytest.approx([0.1, 0.2, 0.3])
    assert read_rows(columns, halpha_correction=10).rows["log_lbol"] == pytest.approx([43, 44, 45])


def test_halpha_flux_limit_cuts_at_the_luminosity_distance():
    distances = FlatLambdaCDM(70, 0.3).luminosity_distance(TABLE["z"]).to_value("cm")
    limits = np.log10(4 * np.pi * distances**2 * 1e-18)
    catalogue = read_rows({"log_lhalpha": limits + np.array([0.002, -0.002, 0.002])}, halpha_flux_min=1e-18)
    assert (catalogue.row_numbers.tolist(), catalogue.left_out) == ([1, 3], {"outside survey.halpha_flux_min": 1})


def test_virial_calibration_replaces_the_line_widths():
    log_lbol = np.array([44.0, 45.0, 45.5])
    fwhm = 1000 * 10 ** ((TABLE["log_mbh"] - 6.5 - 0.5 * (log_lbol - 44)) / 2)
    table, config = TABLE | {"log_lbol": log_lbol}, RELATION_CONFIG | {"survey": {"fwhm_min": 1200}}
    measured = jaxsel.load(config, table | {"fwhm": fwhm})
    calibrated = jaxsel.load(config, table, {"survey.virial": [6.5, 0.5]})
    assert calibrated.samples.size == measured.samples.size == 2
    assert calibrated.log_likelihood() == pytest.approx(measured.log_likelihood(), abs=1e-9)


@pytest.mark.parametrize(("name", "z_pivot"), [("weibel2024", 6.5), ("fontana2006", 2.2)])
def test_offsets_to_a_published_host_function(x64, name, z_pivot):
    published = jaxsel.load(RELATION_CONFIG | {"imf": "chabrier", "hosts": {"name": name}}).model.hosts
    shifted = assign_values(published, {"slope_shift": 0.1, "slope_shift_z": -0.5, "shift_z": 2.0})
    z = np.array([z_pivot, 4.0])
    expansion = np.log10((1 + z) / (1 + z_pivot))
    np.testing.assert_allclose(shifted.faint_slope(z) - published.faint_slope(z), 0.1 - 0.5 * expansion)
    np.testing.assert_allclose(shifted.knee(z).centre - published.knee(z).centre, 2 * expansion, atol=1e-12)
