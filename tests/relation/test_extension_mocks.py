"""Mocks and replicas with the relation's extensions, against a weighted forward simulation in NumPy."""

import itertools

import extension_quadrature
import jax
import numpy as np
import pytest
from cases import RUNS_ALL_CASES
from extension_cases import build_case
from scipy import stats

import jaxsel
from jaxsel.analysis.mocks import build_replicator, impute_samples

PARENT_SIZE = 1_000_000
ROW_COUNT = 256
CONSTANT_NAMES = ("log_host_err", "log_mbh_err", "error_correlation", "log_lbol_err", "size_err", "colour_err")


def simulate_parents(config, row):
    """Return the true and measured columns of galaxies with the errors of `row`, and the weight of each."""
    rng, keys = np.random.default_rng(0), config["relation"]
    s = rng.uniform(7, 12.5, PARENT_SIZE)
    weights = np.exp(extension_quadrature.evaluate_host_function(config["hosts"], s, row["z"]))
    distance = s - keys["pivot"]
    exponent = keys.get("sigma_host", 0) * distance
    sigma = keys["sigma"] * 10 ** (exponent / (1 + (2 * exponent) ** 4) ** 0.25)
    sigma = np.where(rng.random(PARENT_SIZE) < keys.get("outlier_fraction", 0), keys.get("outlier_sigma", 0), sigma)
    mu = rng.normal(keys["alpha"] + keys["beta"] * distance + keys["gamma"] * np.log10(1 + row["z"]), sigma)
    mu += (keys.get("beta_high", 0) - keys["beta"]) * np.maximum(s - keys.get("log_break", np.inf), 0)
    mu += keys.get("curvature", 0) * distance**2

    def draw_pair(correlation):
        return rng.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], PARENT_SIZE).T

    columns = {}
    if covariates := config.get("covariates"):
        deviates = draw_pair(covariates["colour"]["pairs"]["size"]["correlation"])
        for (name, part), deviate in zip(covariates.items(), deviates, strict=True):
            true = part["mean"] + part["slope"] * distance + part["width"] * deviate
            mu += part["coefficient"] * (true - part["pivot"])
            columns[name] = rng.normal(true, row[f"{name}_err"])
    host_deviate, mass_deviate = draw_pair(row.get("error_correlation", 0))
    columns["log_host"] = s + row["log_host_err"] * host_deviate
    columns["log_mbh"] = rng.normal(mu + row["log_mbh_err"] * mass_deviate, config["mass_error"]["scatter"])
    for column in ("log_host", "log_mbh"):
        low, high = config["survey"].get(f"{column}_range", (-np.inf, np.inf))
        weights *= (low < columns[column]) & (columns[column] < high)
    if (ratios := config["eddington"])["kind"] != "none":
        weights *= 10 ** (config.get("active_fraction", {}).get("slope", 0) * (mu - 8))
        luminosity = stats.norm(mu + 38.1 + ratios["mean"], np.hypot(ratios["width"], row.get("log_lbol_err", 0)))
        if "log_lbol" in row:
            weights *= luminosity.pdf(row["log_lbol"])
        else:
            columns["log_lbol"] = luminosity.rvs(random_state=rng)
            weights *= columns["log_lbol"] > config["survey"]["log_lbol_min"]
    return columns, weights / weights.sum()


def assert_moments_agree(drawn, columns, weights):
    """Compare the means, the products of pairs and the absolute deviations, to 4.5 standard errors."""

    def list_statistics(table):
        centred = {name: table[name] - weights @ columns[name] for name in columns}
        pairs = itertools.combinations_with_replacement(columns, 2)
        deviations = {f"|{name}|": abs(values) for name, values in centred.items()}
        return centred | deviations | {pair: centred[pair[0]] * centred[pair[1]] for pair in pairs}

    observed = list_statistics(drawn)
    for name, values in list_statistics(columns).items():
        expected = weights @ values
        error = np.sqrt(observed[name].var() / len(observed[name]) + weights**2 @ (values - expected) ** 2)
        assert observed[name].mean() == pytest.approx(expected, abs=4.5 * error), name


def build_repeated_row(names):
    config, columns = build_case(names, seed=3)
    row = {name: float(column[2]) for name, column in columns.items() if "limit" not in name}
    return config, row | ({"error_correlation": -0.8} if "correlation" in names else {})


MOCK_GROUPS = [
    ("full", "correlation", "luminosity errors", "covariates", "outliers", "break"),
    ("regression", "correlation", "cuts", "own mean", "scatter slope"),
    ("mixture", "correlation", "cuts", "outliers", "lowest host"),
]


@pytest.mark.parametrize("names", MOCK_GROUPS if RUNS_ALL_CASES else MOCK_GROUPS[:1], ids=", ".join)
def test_mocks_match_forward_simulation(names):
    config, row = build_repeated_row(names)
    row.pop("log_lbol", None)
    constants = {name: row[name] for name in CONSTANT_NAMES if name in row}
    mock = jaxsel.load(config | {"data": {"columns": constants}, "mock": {"size": 30_000, "z": row["z"]}}).mock(seed=1)
    assert_moments_agree(mock, *simulate_parents(config, row))


REPLICA_GROUPS = [
    ("mixture", "correlation", "cuts", "covariates", "scatter slope"),
    ("correlation", "luminosity errors", "covariates", "outliers", "break", "lowest host"),
    ("full", "luminosity errors", "outliers", "own mean"),
]


@pytest.mark.parametrize("names", REPLICA_GROUPS if RUNS_ALL_CASES else REPLICA_GROUPS[:1], ids=", ".join)
def test_replicas_match_forward_simulation(names):
    config, row = build_repeated_row(names)
    analysis = jaxsel.load(config, data={name: np.full(16, value) for name, value in row.items()})
    with jax.enable_x64(True):
        simulator = build_replicator(analysis.samples)
        (replicas,) = jax.vmap(simulator)(jax.random.split(jax.random.key(0), 2000)).values()
    if "full" in names:
        del row["log_lbol"]
    assert_moments_agree({name: np.ravel(column) for name, column in replicas.items()}, *simulate_parents(config, row))


def test_imputed_lower_limits_match_forward_simulation():
    config, row = build_repeated_row(("regression", "correlation", "outliers"))
    limits = {"log_host": 10.5, "log_mbh": 8.3, "host_is_limit": 1, "mbh_is_lower_limit": 1}
    analysis = jaxsel.load(config, data={name: np.full(ROW_COUNT, value) for name, value in (row | limits).items()})
    with jax.enable_x64(True):
        (imputed,) = impute_samples(analysis.samples, seed=0).values()
    columns, weights = simulate_parents(config, row)
    weights *= (columns["log_host"] < limits["log_host"]) & (columns["log_mbh"] > limits["log_mbh"])
    assert imputed["log_host"].max() <= limits["log_host"]
    assert imputed["log_mbh"].min() >= limits["log_mbh"]
    assert_moments_agree(imputed, columns, weights / weights.sum())
