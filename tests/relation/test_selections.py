"""Each kind of selection: its mocks against rejection sampling, and batches of them against the truth."""

import numpy as np
import pytest
import quadrature
from cases import opt_in
from scipy import stats
from test_relation_options import COMPLETENESS, K_CORRECTION, SCHECHTER_RATIOS

import jaxsel

pytestmark = pytest.mark.slow

TRUTH = {"alpha": 8.4, "beta": 1.1, "sigma": 0.4}
BASE_CONFIG = {
    "model": "relation",
    "relation": {"alpha": {"start": 8.2}, "beta": 1.1, "sigma": {"start": 0.5}, "pivot": 11.0, "gamma": 0.8},
    "hosts": {"kind": "schechter", "log_knee": 10.9, "slope": -1.3},
    "eddington": {"mean": -1.0, "width": 0.4},
    "mass_error": {"scatter": 0.25},
    "mock": {"size": 128, "z": 1.5, "log_host_err": 0.2, "truth": {"relation": TRUTH}},
}

# `joint` needs no flux limit, so those are tested under a method that does.
FLUX_LIMITED_METHOD = {"method": "joint_forward"}
REDSHIFT_RANGE_MOCK = {"mock": BASE_CONFIG["mock"] | {"z": [0.5, 2.0]}}
DEPTHS = [44.2, 45.0, 45.8]
SELECTIONS = {
    "apparent i and own limits": FLUX_LIMITED_METHOD
    | {"survey": {"i_mag": [18.0, 22.0], "k_correction": K_CORRECTION}}
    | {"mock": REDSHIFT_RANGE_MOCK["mock"] | {"log_lbol_min": DEPTHS}},
    "line width": {
        "survey": {"log_lbol_min": 44.5, "fwhm_min": 2500},
        "mock": BASE_CONFIG["mock"] | {"virial": [6.4, 0.5]},
    },
    "absolute i": FLUX_LIMITED_METHOD | {"survey": {"abs_i_mag": [-np.inf, -23.0]}},
    "M1450, forward": {
        "method": "forward",
        "survey": {"abs_1450_mag": [-np.inf, -22.0]},
        "mock": BASE_CONFIG["mock"] | {"true_eddington": True},
    },
    "X-ray flux": FLUX_LIMITED_METHOD | REDSHIFT_RANGE_MOCK | {"survey": {"soft_flux_min": 5e-15}},
    "Schechter ratios": FLUX_LIMITED_METHOD | {"survey": {"log_lbol_min": 45.0}, "eddington": SCHECHTER_RATIOS},
    "completeness table": FLUX_LIMITED_METHOD
    | REDSHIFT_RANGE_MOCK
    | {"survey": {"completeness": {"magnitude": "abs_1450_mag", "table": COMPLETENESS}}},
    "ranges": {"survey": {"log_lbol_min": 44.5, "log_mbh_range": [7.5, 8.6], "log_host_range": [9.8, np.inf]}},
    "no luminosities": {
        "survey": {"hard_flux_min": 1e-14},
        "mock": REDSHIFT_RANGE_MOCK["mock"] | {"luminosities": False},
    },
    "unequal errors": {
        "survey": {"log_lbol_min": 45.0},
        "mass_error": {"scatter": 0.1},
        "mock": {key: value for key, value in BASE_CONFIG["mock"].items() if key != "log_host_err"},
        "data": {
            "columns": {"log_host_err_lo": 0.1, "log_host_err_hi": 0.35, "log_mbh_err_lo": 0.3, "log_mbh_err_hi": 0.05}
        },
    },
}
CASES = [pytest.param(name, marks=[opt_in] * (i > 1)) for i, name in enumerate(SELECTIONS)]


def sample_by_rejection(config, size, seed=0):
    """Return a survey of the parent population, with every cut applied to each simulated object."""
    rng, survey, mock = np.random.default_rng(seed), config.get("survey", {}), config["mock"]
    constants = config.get("data", {}).get("columns", {})
    nodes = np.linspace(*np.resize(mock["z"], 2), 801)[1::2]
    distance = np.array([quadrature.luminosity_distance(z) for z in nodes]) / (1 + nodes)
    volume = distance**2 / np.sqrt(0.3 * (1 + nodes) ** 3 + 0.7)
    node = rng.choice(len(nodes), size, p=volume / volume.sum())
    z = nodes[node]

    def draw(log_density, low, high):
        x = np.linspace(low, high, 4001)
        cumulative = np.cumsum(np.exp(log_density((x[1:] + x[:-1]) / 2)))
        return np.interp(rng.uniform(0, cumulative[-1], size), [0, *cumulative], x)

    def add_measurement_error(true, axis, symmetric_error, scatter):
        lower, upper = (
            np.hypot(constants.get(f"log_{axis}_err_{side}", symmetric_error), scatter) for side in ("lo", "hi")
        )
        truth_is_above = rng.uniform(0, lower + upper, size) < upper
        return true + np.abs(rng.normal(size=size)) * np.where(truth_is_above, -upper, lower)

    log_host = draw(quadrature.build_host_function(config["hosts"], 0).log, 8.0, 12.5)
    intercept, beta, sigma = quadrature.evaluate_relation(config["relation"] | TRUTH, z)
    log_mbh = rng.normal(intercept + beta * log_host, sigma)
    log_lbol = log_mbh + draw(lambda x: quadrature.log_eddington(config["eddington"], x, 8), -5, 2) + 38.1
    columns = {
        "z": z,
        "log_lbol": log_lbol,
        "log_host": add_measurement_error(log_host, "host", mock.get("log_host_err"), 0),
    }
    columns["log_mbh"] = add_measurement_error(log_mbh, "mbh", 0, config["mass_error"]["scatter"])

    kept_mask = np.zeros(size, bool)
    for i, node_z in enumerate(nodes):
        completeness, indices = quadrature.build_completeness(survey, {"z": node_z}), np.flatnonzero(node == i)
        inside = (completeness.low <= log_lbol[indices]) & (log_lbol[indices] <= completeness.high)
        kept_mask[indices] = inside & (np.log(rng.uniform(size=len(indices))) < completeness.log(log_lbol[indices]))
    for name in ("log_mbh", "log_host"):
        low, high = survey.get(f"{name}_range", (-np.inf, np.inf))
        kept_mask &= (low <= columns[name]) & (columns[name] <= high)
    if "fwhm_min" in survey:
        zero_point, slope = mock["virial"]
        columns["fwhm"] = 1000 * 10 ** ((columns["log_mbh"] - zero_point - slope * (log_lbol - 44)) / 2)
        kept_mask &= columns["fwhm"] >= survey["fwhm_min"]
    return {name: column[kept_mask] for name, column in columns.items()}


def assert_recovered(run):
    """Assert agreement within 3.5 standard errors of the batch, plus the small bias of maximum likelihood."""
    count = run["realisations"]
    assert run["status"].get("converged", 0) >= 0.99 * count
    for name, actual in run["parameters"].items():
        assert abs(actual["value"] - actual["truth"]) < actual["error"] * (0.1 + 3.5 * 1.25 / np.sqrt(count)), name
        assert actual["coverage"] == pytest.approx(0.683, abs=3.5 * 0.465 / np.sqrt(count)), name


@pytest.mark.parametrize("case", CASES)
def test_mocks_match_rejection_sampling(case):
    config = BASE_CONFIG | SELECTIONS[case]
    mock = jaxsel.load(config, changes={"mock.size": 30_000}).mock()
    for depth in config["mock"].get("log_lbol_min", [None]):
        rows = slice(None) if depth is None else mock["log_lbol_min"] == depth
        survey = config["survey"] | ({"log_lbol_min": depth} if depth else {})
        actual, expected = (
            {name: c[rows] for name, c in mock.items()},
            sample_by_rejection(config | {"survey": survey}, 500_000),
        )
        assert len(expected["z"]) > 3000
        for columns in (actual, expected):
            columns["offset"] = columns["log_mbh"] - columns["log_host"]
            if "log_lbol" in columns:
                columns["ratio"] = columns["log_lbol"] - columns["log_mbh"]
        for name in actual.keys() & expected.keys():
            assert stats.ks_2samp(actual[name], expected[name], method="asymp").pvalue > 1e-4, (name, depth)


@pytest.mark.parametrize("case", CASES)
def test_batches_recover_the_truth(case):
    (run,) = jaxsel.load(BASE_CONFIG | SELECTIONS[case], changes={"batch.realisations": 1000}).batch().runs
    assert_recovered(run)


@opt_in
def test_several_samples_recover_their_shared_evolution():
    # The bundled prior is centred on the truth, which would make the errors cover too much.
    (run,) = jaxsel.load("several_samples", changes={"relation.alpha": 8.2, "batch.realisations": 500}).batch().runs
    assert_recovered(run)


def test_wrong_break_mass_biases_joint_and_joint_forward_in_opposite_directions():
    config = BASE_CONFIG | {
        "survey": {"log_lbol_min": 45.0},
        "eddington": {"mean": {"start": -1.0}, "width": {"start": 0.5}},
    }
    changes = {
        "relation.sigma": 0.4,
        "mock.truth.hosts.log_knee": 10.9,
        "mock.truth.eddington": BASE_CONFIG["eddington"],
    }
    sweep = {"method": ["joint", "joint_forward"], "hosts.log_knee": [10.7, 10.9, 11.1]}
    runs = jaxsel.load(config | {"batch": {"realisations": 200, "sweep": sweep}}, changes=changes).batch().runs
    bias = np.reshape([run["parameters"]["relation.alpha"]["value"] - TRUTH["alpha"] for run in runs], (2, 3))
    assert np.abs(bias[:, 1]).max() < 0.025
    assert np.all(np.diff(bias[0]) > 0.015)
    assert np.all(np.diff(bias[1]) < -0.015)
