"""Each bundled config on its published table, against the same table read and fitted without jaxsel."""

import functools

import numpy as np
import pandas as pd
import pytest
import quadrature
from cases import RUNS_ALL_CASES

import jaxsel

pytestmark = [pytest.mark.slow, pytest.mark.extended]

FIT_CHANGES = {
    "fit.intervals": False,
    "fit.cross_check": False,
    "fit.calibrate": False,
    "fit.check": True,
    "fit.mocks": 200,
}
HARING_RIX = {"alpha": 8.20, "beta": 1.12, "sigma": 0.30, "pivot": 11.0}
REINES_VOLONTERI = {"alpha": 7.45, "beta": 1.05, "sigma": 0.24, "pivot": 11.0}
FONTANA = {"log_knee": 11.16 - 0.24, "log_knee_z": [0.17, -0.07], "slope": -1.18, "slope_z": [-0.082]}
WEIBEL = {
    "z": [4, 5, 6, 7, 8, 9],
    "log_knee": np.array([11.01, 10.26, 10.01, 10, 10, 10]) - 0.04,  # from Kroupa to Chabrier masses
    "slope": [-1.79, -1.86, -1.95, -1.93, -2.16, -2],
}
GALAXIES = {
    "relation": {"pivot": np.log10(200)},
    "hosts": {"kind": "gaussian"},
    "eddington": {"kind": "none"},
    "mass_error": {"scatter": 0},
}


def li2021(path):
    table = pd.read_csv(path).query("target == 'ugri'")
    columns = {name: table[name] for name in ("z", "log_mbh", "log_mbh_err", "log_lbol")}
    config = {"relation": HARING_RIX, "hosts": {"log_knee": 11.0, "slope": -1.23}, "mass_error": {"scatter": 0.35}}
    config |= {"eddington": {"width": 0.4}}
    return config, columns | {"log_host": table.log_mstar, "log_host_err": 0.2}


def cisternas2011(path):
    z, log_mbh, log_host = np.loadtxt(path).T
    config = {"method": "inverse", "relation": HARING_RIX, "hosts": FONTANA, "mass_error": {"scatter": 0}}
    config |= {"eddington": {"kind": "none"}}  # with exact masses the selection cancels
    return config, {"z": z, "log_mbh": log_mbh, "log_host": log_host, "log_host_err": 0}


def ding2020(path):
    table = pd.read_csv(path).rename(columns=lambda name: name.replace("mstar", "host").removesuffix("_ratio"))
    config = {"relation": HARING_RIX, "hosts": FONTANA, "mass_error": {"scatter": 0.4}}
    return config | {"survey": {"log_mbh_range": [7.5, 8.6]}}, dict(table.drop(columns="id"))


def build_jwst_inputs(table, limits, scatter):
    columns = {"z": table.redshift, "log_mbh": table.log_mbh_msun, "log_lbol": table.log_lbol_erg_s}
    columns |= {"log_host": table.log_mstar_msun.fillna(limits), "host_is_limit": table.log_mstar_msun.isna()}
    for side, suffix in (("lo", "minus"), ("hi", "plus")):
        columns[f"log_mbh_err_{side}"] = table[f"log_mbh_err_{suffix}"]
        errors = table[f"log_mstar_err_{suffix}"]
        columns[f"log_host_err_{side}"] = errors.fillna(errors[table.log_mstar_msun.notna()].median())
    hosts = {"kind": "binned_schechter", "table": WEIBEL}
    return {"relation": REINES_VOLONTERI, "hosts": hosts, "mass_error": {"scatter": scatter}}, columns


def harikane2023(path):
    table = pd.read_csv(path)
    config, columns = build_jwst_inputs(table, table.log_mstar_upper_limit_msun, 0.35)
    columns["log_lbol_err"] = (table.log_lbol_err_minus + table.log_lbol_err_plus) / 2
    return config | {"survey": {"fwhm_min": 1000}}, columns | {"fwhm": table.halpha_broad_fwhm_km_s}


def juodzbalis2025(path):
    return build_jwst_inputs(pd.read_csv(path).query("redshift >= 3.5"), np.inf, 0)


def izumi2021(path):
    table = np.loadtxt(path)
    mbh, host, error, magnitude = table[table[:, 4] == 0, :4].T
    columns = {"z": 6, "log_mbh": np.log10(mbh), "log_mbh_err": error, "log_host": np.log10(host), "log_host_err": 0.3}
    config = {"relation": {"alpha": 8.69, "beta": 1.17, "sigma": 0.28, "pivot": 11.0}, "mass_error": {"scatter": 0}}
    config |= {"hosts": {"log_knee": 10.72 - 0.24, "slope": -1.91}}
    return config, columns | {"log_lbol": quadrature.convert_magnitude_to_log_lbol(magnitude, "abs_1450_mag")}


def mcconnell_ma2013(path):
    columns = {}
    for name, first in (("log_mbh", 2), ("log_host", 6)):
        value, lower, upper = np.log10(np.loadtxt(path, usecols=range(first, first + 3))).T
        columns |= {name: value, f"{name}_err_lo": value - lower, f"{name}_err_hi": upper - value}
    return GALAXIES, columns


def sasseville2024(path):
    table = pd.read_csv(path).query("SELECTED == 1")
    columns = {"log_host": table.SIG, "log_host_err": table.DSIG, "mbh_is_limit": table.UPPERLIMIT}
    has_mass = table.MBH > 0
    errors = table.DMBH.where(has_mass, table.DMBH[table.UPPERLIMIT == 0].median())
    config = GALAXIES | {"hosts": {"kind": "schechter"}}
    return config, columns | {"log_mbh": table.MBH.where(has_mass, table.DMBH), "log_mbh_err": errors}


TABLE_PATHS = {
    li2021: "agn/li2021_uniform.csv",
    cisternas2011: "agn/cisternas2011.txt",
    ding2020: "agn/ding2020.csv",
    harikane2023: "agn/harikane2023.csv",
    juodzbalis2025: "agn/juodzbalis2025.csv",
    izumi2021: "agn/izumi2021.txt",
    mcconnell_ma2013: "local/mcconnell_ma2013.txt",
    sasseville2024: "local/sasseville2024.csv",
}
SHIFT_WIDTHS = {izumi2021: 0.3, ding2020: 0.2, juodzbalis2025: 0.5}


@functools.cache
def fit_bundled_config(sample, shared_directory):
    return jaxsel.load(sample.__name__, data=shared_directory / "data" / TABLE_PATHS[sample], changes=FIT_CHANGES).fit()


@pytest.mark.parametrize("sample", TABLE_PATHS)
def test_fit_is_the_maximum_of_the_brute_force_likelihood(sample, shared_directory):
    fit, (config, columns) = (
        fit_bundled_config(sample, shared_directory),
        sample(shared_directory / "data" / TABLE_PATHS[sample]),
    )
    size, names, best = len(columns["log_mbh"]), list(fit.values), np.array(list(fit.values.values()))
    assert (fit.status, fit.summary()["n"]) == ("converged", size)
    at_fit = quadrature.log_likelihood(config, columns, fit.values)
    assert fit.log_likelihood == pytest.approx(at_fit, abs=1e-4 * size, rel=0)

    def compute_log_posterior_change(step):
        values = dict(zip(names, best + step, strict=True))
        prior = fit.values.get("hosts.shift", 0) ** 2 - values.get("hosts.shift", 0) ** 2
        return (
            quadrature.log_likelihood(config, columns, values) - at_fit + prior / (2 * SHIFT_WIDTHS.get(sample, 1) ** 2)
        )

    # Along these directions, and in these units, a maximum with the right errors has no slope and a curvature of −1.
    # The brute-force likelihood is slow, so a large sample takes only the first, which moves every parameter.
    directions = np.linalg.cholesky(fit.covariance).T
    for direction in directions if RUNS_ALL_CASES or size <= 30 else directions[:1]:
        up, down = compute_log_posterior_change(0.02 * direction), compute_log_posterior_change(-0.02 * direction)
        assert (up - down) / 0.04 == pytest.approx(0, abs=0.02)
        assert (up + down) / 0.02**2 == pytest.approx(-1, abs=0.05)


@pytest.mark.parametrize("sample", TABLE_PATHS)
def test_bundled_config_passes_its_check(sample, shared_directory):
    summary = fit_bundled_config(sample, shared_directory).summary()
    assert "misfits" not in summary
    p_value = summary["tests"]["goodness_of_fit"]["p_value"]
    if sample is sasseville2024 and p_value <= 0.05:
        pytest.xfail("it fails for most seeds, as docs/samples.md says")
    assert p_value > 0.05


def test_mcconnell_ma_fit_matches_published_linmix_values(shared_directory):
    values = fit_bundled_config(mcconnell_ma2013, shared_directory).values
    for name, published, tolerance in (("alpha", 8.31, 0.03), ("beta", 5.67, 0.16), ("sigma", 0.40, 0.04)):
        assert values[f"relation.{name}"] == pytest.approx(published, abs=tolerance)


def test_cisternas_is_consistent_with_haring_and_rix(shared_directory):
    gamma = fit_bundled_config(cisternas2011, shared_directory).parameters["relation.gamma"]
    assert abs(gamma["value"]) < 2 * gamma["error"]
    assert gamma["error"] * np.log10(1.56) < 0.15  # in dex at the sample's redshift, so that the test has power
