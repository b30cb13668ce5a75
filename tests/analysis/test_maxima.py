"""A default fit finds the highest maximum, and no default bound constrains it."""

import json
from pathlib import Path

import numpy as np
import pytest
from cases import build_linear_config, fit_least_squares, opt_in, run_cli, simulate_linear_data

import jaxsel

CASES = Path(__file__).parents[1] / "defaults"
VALUES_ONLY = {"fit": {"intervals": False, "cross_check": False, "screen": False}}
OVERMASSIVE = {
    "hosts": {"log_knee": 10.8, "slope": -2.0},
    "survey.log_lbol_min": 44.0,
    "mock": {"size": 30, "z": 5.0, "truth": {"relation": {"alpha": 9.6, "beta": 1.0, "sigma": 0.5}}},
    "batch": {"realisations": 40, "sweep": {"method": ["joint"]}},
}


def fit_case(config_path):
    process = run_cli("fit", config_path, "--json", "--set", "fit={screen=false, intervals=false, cross_check=false}")
    assert process.returncode == 0, process.stderr
    return {name: entry["value"] for name, entry in json.loads(process.stdout)["parameters"].items()}


@pytest.mark.parametrize("case", sorted(path.name for path in CASES.iterdir()))
def test_default_case_gives_expected_values(case):
    expected = json.loads((CASES / case / "expected.json").read_text())
    values = expected.get("values") or fit_case(CASES / case / expected["same_as"])
    actual = fit_case(CASES / case / "config.toml")
    assert {name: actual[name] for name in values} == pytest.approx(values, abs=expected.get("tolerance", 0.01))


@pytest.mark.parametrize("start", [{"beta": 0}, {"beta": -3, "alpha": 2}, {"sigma": 4, "alpha": 30}])
def test_fit_does_not_depend_on_start(start):
    changes = VALUES_ONLY | {f"relation.{name}.start": value for name, value in start.items()}
    fit = jaxsel.load(CASES / "overmassive_black_holes" / "config.toml", changes=changes).fit()
    assert (fit.status, fit.log_likelihood) == ("converged", pytest.approx(-53.30, abs=0.01))


@pytest.mark.slow
def test_fit_and_batch_reach_the_fit_started_at_the_truth():
    analysis = jaxsel.load("mocks", changes=[VALUES_ONLY, OVERMASSIVE])
    at_truth = analysis.changed({"relation": {"alpha": {"start": 9.6}, "sigma": {"start": 0.5}}})
    for index, in_batch in enumerate(analysis.batch().fits()["log_likelihood"]):
        rows = analysis.mock(realisation=index)
        actual, expected = (jaxsel.Analysis(each.setup, rows).fit().log_likelihood for each in (analysis, at_truth))
        assert min(actual, in_batch) > expected - 0.05


@pytest.mark.slow
@opt_in
def test_population_batch_reaches_the_maximum_of_fit():
    changes = {
        "survey.i_mag": [-np.inf, 19.1],
        "batch": {"realisations": 2, "sweep": {"mock.truth.efficiency.slope": [0.5]}},
    }
    analysis = jaxsel.load("zhang_lu_mocks", changes=changes | VALUES_ONLY)
    fit = jaxsel.Analysis(analysis.setup, analysis.mock(run=0)).fit()  # one descent ends 0.4 lower
    assert analysis.batch().fits()["log_likelihood"][0] > fit.log_likelihood - 0.05


@pytest.mark.parametrize(("offset", "gain"), [(36, 1), (-50, 1), (0, 20), (0, 0.01)])
def test_default_bounds_do_not_clip_least_squares(offset, gain):
    data = simulate_linear_data()
    data["log_mbh"] = offset + gain * (data["log_mbh"] - 8.3)
    best, covariance, scatter = fit_least_squares(data)
    fit = jaxsel.load(build_linear_config(), data).fit()
    assert fit.status == "converged"
    assert list(fit.values.values()) == pytest.approx([*best, scatter], abs=1e-4 * gain)
    half_width = np.sqrt(covariance[1, 1] * 40 * np.expm1(1 / 40))
    assert fit.parameters["relation.beta"]["upper"] == pytest.approx(best[1] + half_width, abs=1e-3 * gain)


@pytest.mark.slow
def test_batch_recovers_a_scatter_above_one():
    changes = {"mock.truth.relation.sigma": 1.25, "batch": {"realisations": 400, "sweep": {"method": ["joint"]}}}
    parameters = jaxsel.load("mocks", changes=changes).batch().runs[0]["parameters"]
    for name, truth in (("relation.beta", 1.05), ("relation.sigma", 1.25)):
        assert parameters[name]["value"] == pytest.approx(truth, abs=0.08)
        assert parameters[name]["coverage"] > 0.6
