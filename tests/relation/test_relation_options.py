"""The relation's likelihood against brute force: extreme values, and the options that the reference cases lack."""

import numpy as np
import pytest
import quadrature

import jaxsel
from jaxsel.errors import InputError

RELATION = {"alpha": 8.4, "beta": 1.1, "sigma": 0.35, "pivot": 11.0, "gamma": 0.3}
BASE_CONFIG = {
    "model": "relation",
    "relation": RELATION,
    "hosts": {"kind": "schechter", "log_knee": 10.9, "slope": -1.3},
    "eddington": {"kind": "gaussian", "mean": -1.0, "width": 0.4},
    "active_fraction": {"slope": -0.2},
    "mass_error": {"scatter": 0.3},
    "survey": {"log_lbol_min": 45.0},
}
SCHECHTER_RATIOS = {"kind": "schechter", "log_knee": -1.0, "slope": -0.4}
K_CORRECTION = {"z": [0.1, 1.0, 3.0], "k_correction": [0.3, 0.1, -0.3]}
COMPLETENESS = {
    "z": [0.4] * 4 + [2.5] * 4,
    "magnitude": [-27.0, -24.5, -23.0, -21.0] * 2,
    "completeness": [0.95, 0.9, 0.5, 0.2, 0.9, 0.6, 0.15, 0.05],
}
SIZE = 8


def simulate_quasars(seed=0, without=(), **columns):
    rng = np.random.default_rng(seed)
    log_host = rng.normal(10.8, 0.35, SIZE)
    drawn = {
        "z": rng.uniform(0.5, 2.0, SIZE),
        "log_host": log_host,
        "log_host_err": rng.uniform(0.05, 0.35, SIZE),
        "log_mbh": log_host - 2.5 + rng.normal(0, 0.4, SIZE),
        "log_mbh_err": rng.uniform(0.02, 0.25, SIZE),
        "log_lbol": rng.uniform(45.3, 46.3, SIZE),
    }
    drawn |= {name: np.resize(np.array(column, float), SIZE) for name, column in columns.items()}
    return {name: column for name, column in drawn.items() if name not in without}


def assert_matches_quadrature(config, columns, values):
    analysis = jaxsel.load(config, data=columns)
    assert analysis.catalogues.summarise()["left_out"] == {}
    expected = quadrature.log_likelihood(config, columns, values)
    assert np.isfinite(expected)
    assert float(analysis.log_likelihood(values)) == pytest.approx(expected, abs=1e-4 * SIZE, rel=0), values


def draw_errors(rng, low, high):
    return 10 ** rng.uniform(np.log10(low), np.log10(high), SIZE)


# Each gives the values and columns that differ from an ordinary sample's.
EXTREME_CASES = {
    "shallow slope": lambda r: ({"relation.beta": r.uniform(0.1, 0.4)}, {}),
    "negative slope": lambda r: ({"relation.beta": r.uniform(-2, -0.3)}, {}),
    "steep slope": lambda r: ({"relation.beta": r.uniform(3, 6)}, {}),
    "tiny scatter": lambda r: ({"relation.sigma": r.uniform(0.01, 0.02)}, {}),
    "wide scatter": lambda r: ({"relation.sigma": r.uniform(1, 2)}, {}),
    "narrow Eddington ratios": lambda r: ({"eddington.width": r.uniform(0.01, 0.05)}, {}),
    "tiny errors": lambda r: (
        {"mass_error.scatter": 1e-4},
        {"log_host_err": draw_errors(r, 1e-5, 1e-2), "log_mbh_err": draw_errors(r, 1e-5, 1e-2)},
    ),
    "huge errors": lambda r: ({}, {"log_host_err": draw_errors(r, 0.5, 3), "log_mbh_err": draw_errors(r, 1, 8)}),
    "far outliers": lambda r: (
        {},
        {
            "log_host": r.uniform(8, 12.5, SIZE),
            "log_mbh": r.uniform(5.5, 11, SIZE),
            "log_lbol": r.uniform(45, 48, SIZE),
        },
    ),
}


@pytest.mark.parametrize("method", quadrature.METHODS)
def test_likelihood_matches_quadrature_at_extreme_values(method):
    # The same names every time, so that each method compiles once.
    default_values = {f"relation.{key}": RELATION[key] for key in ("beta", "sigma")}
    default_values |= {"eddington.width": 0.4, "mass_error.scatter": 0.3}
    for seed, draw in enumerate(2 * list(EXTREME_CASES.values())):
        values, columns = draw(np.random.default_rng([1, seed]))
        assert_matches_quadrature(
            BASE_CONFIG | {"method": method}, simulate_quasars(seed, **columns), default_values | values
        )


ASYMMETRIC_ERRORS = {
    "without": ("log_host_err", "log_mbh_err"),
    "log_host_err_lo": [0.1, 0.5, 0.2, 0.03],
    "log_host_err_hi": [0.3, 0.1, 0.2, 0.6],
    "log_mbh_err_lo": [0.4, 0.05, 0.2],
    "log_mbh_err_hi": [0.05, 0.3, 0.25],
}
LIMITS = {"host_is_limit": [0, 1, 0, 0, 1]}
HOST_TABLE = {
    "log_host": [8.0, 9.5, 10.2, 10.7, 11.2, 11.6, 12.0],
    "log_density": [-1.5, -2, -2.2, -2.3, -3, -4.4, -7.5],
}
FRACTION_TABLE = {"log_mbh": [6.0, 7.0, 8.0, 8.5, 10.0], "log_fraction": [-1.6, -1.1, -1.0, -1.2, -2.2]}
BINS = {"z": [0.7, 1.2, 1.8], "log_knee": [11.0, 10.8, 10.9], "slope": [-1.2, -1.4, -1.5]}
DOUBLE_SCHECHTER = {
    "kind": "double_schechter",
    "log_knee": 10.7,
    "slope": -0.4,
    "second_slope": -1.5,
    "log_ratio": -0.7,
}

# Each holds the tables that differ from BASE_CONFIG, and the columns that differ from an ordinary sample's.
OPTIONS = {
    "unequal errors on both axes, cuts and a bias": (
        {
            "mass_error": {"scatter": 0.1, "bias": 0.15},
            "survey": {"log_mbh_range": [6.5, 10.0], "log_host_range": [9.5, np.inf]},
        },
        ASYMMETRIC_ERRORS,
    ),
    "unequal errors, forward, evolving slope and scatter": (
        {"method": "forward", "relation": RELATION | {"beta_z": -0.6, "sigma_z": 0.4}},
        ASYMMETRIC_ERRORS,
    ),
    "limits by confidence, inverse, X-ray flux": (
        {"method": "inverse", "data": {"limit_confidence": 0.84}, "survey": {"soft_flux_min": 1.7e-15}},
        LIMITS,
    ),
    "limits by confidence, double Schechter": ({"data": {"limit_confidence": 0.84}, "hosts": DOUBLE_SCHECHTER}, LIMITS),
    "no luminosities, apparent i, evolving hosts": (
        {
            "hosts": BASE_CONFIG["hosts"] | {"log_knee_z": [0.17, -0.07], "slope_z": [-0.08], "shift": 0.1},
            "eddington": BASE_CONFIG["eddington"] | {"mass_slope": -0.3},
            "survey": {"i_mag": [18.0, 22.0], "k_correction": K_CORRECTION},
        },
        {"without": ("log_lbol",)},
    ),
    "no luminosities, Schechter ratios in a range": (
        {"eddington": SCHECHTER_RATIOS | {"range": [-2.0, 0.0], "mass_slope": 0.2}},
        {"without": ("log_lbol",)},
    ),
    "joint_forward, own limits, binned hosts, limits on hosts": (
        {"method": "joint_forward", "hosts": {"kind": "binned_schechter", "table": BINS}, "survey": {}},
        LIMITS | {"log_lbol_min": [44.2, 45.25, 44.9]},
    ),
    "joint_forward, completeness table, Schechter ratios": (
        {
            "method": "joint_forward",
            "eddington": SCHECHTER_RATIOS,
            "survey": {"completeness": {"magnitude": "abs_1450_mag", "table": COMPLETENESS}},
        },
        {},
    ),
    "forward, completeness table": (
        {"method": "forward", "survey": {"completeness": {"magnitude": "abs_i_mag", "table": COMPLETENESS}}},
        {},
    ),
    "line widths, Gaussian hosts, limits on masses": (
        {"hosts": {"kind": "gaussian", "mean": 10.3, "width": 0.5}, "survey": {"fwhm_min": 1000}},
        {"fwhm": [1010, 2500, 1400, 6000], "mbh_is_limit": [0, 1, 0]},
    ),
    "tabulated hosts and active fraction": (
        {
            "hosts": {"kind": "table", "table": HOST_TABLE},
            "active_fraction": {"kind": "table", "table": FRACTION_TABLE},
        },
        {},
    ),
}


@pytest.mark.parametrize("case", OPTIONS)
def test_likelihood_matches_quadrature_for_each_option(case):
    tables, columns = OPTIONS[case]
    for seed, (beta, sigma) in enumerate([(1.1, 0.35), (0.6, 0.08), (1.6, 0.7)]):
        assert_matches_quadrature(
            BASE_CONFIG | tables, simulate_quasars(seed, **columns), {"relation.beta": beta, "relation.sigma": sigma}
        )


def test_samples_are_summed_and_published_parts_converted_to_each_imf():
    fontana = {"log_knee": 11.16, "log_knee_z": [0.17, -0.07], "slope": -1.18, "slope_z": [-0.082]}
    reines_volonteri = {"alpha": 7.45, "beta": 1.05, "sigma": 0.24, "pivot": 11.0, "gamma": 1.5}
    far_overrides = {"method": "inverse", "mass_error": {"scatter": 0.4}, "survey": {"abs_1450_mag": [-np.inf, -20.0]}}
    config = BASE_CONFIG | {"imf": "chabrier", "relation": {"name": "reines_volonteri2015", "gamma": 1.5}}
    config |= {"hosts": {"name": "fontana2006"}}
    baldry = {"name": "baldry2012", "extrapolate": True}
    config["samples"] = {
        "near": {"data": {"columns": {"log_host_err": 0.25}}},
        "far": far_overrides | {"imf": "salpeter", "hosts": baldry},
    }
    tables = {"near": simulate_quasars(1, without=["log_host_err"]), "far": simulate_quasars(2)}

    near = BASE_CONFIG | {"relation": reines_volonteri, "hosts": fontana | {"shift": -0.24}}
    far = BASE_CONFIG | far_overrides | {"relation": reines_volonteri | {"pivot": 11.24}}
    far["hosts"] = DOUBLE_SCHECHTER | {
        "log_knee": 10.66,
        "slope": -0.35,
        "second_slope": -1.47,
        "log_ratio": np.log10(0.79 / 3.96),
    }
    analysis = jaxsel.load(config, data=tables)
    for sigma, shift in ((0.24, 0.0), (0.5, -0.3)):
        expected = quadrature.log_likelihood(near, tables["near"] | {"log_host_err": 0.25}, {"relation.sigma": sigma})
        expected += quadrature.log_likelihood(
            far, tables["far"], {"relation.sigma": sigma, "hosts.shift": 0.24 + shift}
        )
        actual = analysis.log_likelihood({"relation.sigma": sigma, "samples.far.hosts.shift": shift})
        assert float(actual) == pytest.approx(expected, abs=2e-4 * SIZE, rel=0)
    notes = "\n".join(analysis.samples.list_notes())
    assert "near: hosts is shifted by -0.24 dex" in notes
    assert "far: relation is shifted by +0.24 dex" in notes
    assert "It is extrapolated" in notes


NO_LUMINOSITIES = {"without": ("log_lbol",)}
INVALID_CASES = {
    "imf.*Say which IMF": ({"hosts": {"name": "fontana2006"}}, {}),
    "hosts.name.*holds for z = 3.5 to 6.5": ({"imf": "salpeter", "hosts": {"name": "song2016"}}, {}),
    "eddington.name.*holds for z = 1.1 to 2.1": ({"eddington": {"name": "schulze2015"}}, {}),
    "hosts.*function of velocity dispersion": (
        {"hosts": {"name": "choi2007"}, "relation": {"name": "haring_rix2004"}},
        {},
    ),
    "hosts.name.*fontana2006": ({"hosts": {"name": "fontana"}}, {}),
    "samples.far.imf": ({"samples": {"far": {"hosts": {"name": "song2016"}}}}, {}),
    "survey.*no luminosities": ({"survey": {}}, NO_LUMINOSITIES),
    "eddington.*not identifiable": ({"eddington": {"mean": {"start": -1.0}, "width": 0.4}}, NO_LUMINOSITIES),
    "survey.*'joint_forward' needs the flux limit": ({"method": "joint_forward", "survey": {}}, {}),
    "survey.fwhm_min needs it": ({"survey": {"fwhm_min": 1000}}, {}),
}


@pytest.mark.parametrize("message", INVALID_CASES)
def test_invalid_config_is_rejected(message):
    tables, columns = INVALID_CASES[message]
    data = dict.fromkeys(tables["samples"], simulate_quasars()) if "samples" in tables else simulate_quasars(**columns)
    with pytest.raises(InputError, match=message):
        jaxsel.load(BASE_CONFIG | tables, data=data).log_likelihood()
