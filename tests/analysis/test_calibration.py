import numpy as np
import pytest
from cases import build_linear_config, simulate_linear_data
from scipy import stats

import jaxsel


def test_calibrated_interval_of_small_sample_matches_student_t():
    summary = (
        jaxsel.load(
            build_linear_config(fit={"calibrate": "auto", "mocks": 8000, "screen": False}), simulate_linear_data(6)
        )
        .fit()
        .summary()
    )
    uncalibrated, calibrated = summary["parameters"]["relation.beta"], summary["calibrated"]["relation.beta"]
    half_width = stats.t(4).ppf(0.8413) * uncalibrated["error"] * np.sqrt(6 / 4)
    assert calibrated["upper"] - uncalibrated["value"] == pytest.approx(half_width, rel=0.04)
    assert calibrated["lower"] < uncalibrated["lower"]


def test_no_evolution_matches_t_test():
    data = simulate_linear_data() | {"z": np.linspace(0, 3, 40)}
    data["log_mbh"] += 0.45 * np.log10(1 + data["z"])
    fit = jaxsel.load(
        build_linear_config(relation={"gamma": {"start": 0}}, fit={"check": True, "mocks": 4000, "screen": False}), data
    ).fit()
    gamma = fit.parameters["relation.gamma"]
    t = gamma["value"] / gamma["error"] * np.sqrt(37 / 40)
    test = fit.summary()["tests"]["no_evolution"]
    assert test["statistic"] == pytest.approx(40 * np.log1p(t**2 / 37), rel=0.01)
    assert test["p_value"] == pytest.approx(2 * stats.t(37).sf(abs(t)), abs=0.02)


def test_goodness_of_fit_accepts_linear_data_and_rejects_curvature():
    def compute_p_value(data):
        return (
            jaxsel.load(build_linear_config(fit={"check": True, "intervals": False, "screen": False}), data)
            .fit()
            .summary()["tests"]["goodness_of_fit"]["p_value"]
        )

    assert (
        stats.kstest([compute_p_value(simulate_linear_data(seed=seed)) for seed in range(30)], "uniform").pvalue > 0.01
    )
    curve = simulate_linear_data()
    curve["log_mbh"] += 2 * (curve["log_host"] - 10.8) ** 2
    assert compute_p_value(curve) < 0.02


def test_true_values_and_replicas_match_gaussian_solution():
    rng = np.random.default_rng(0)
    data = simulate_linear_data() | {
        "log_host_err": rng.uniform(0.1, 0.4, 40),
        "log_mbh_err": rng.uniform(0.1, 0.4, 40),
    }
    analysis = jaxsel.load(build_linear_config(method="joint"), data)
    values = {"relation.alpha": 8.46, "relation.beta": 1.05, "relation.sigma": 0.34}
    actual, replicas = analysis.true_values(values), analysis.replicas(values, 500)

    mean, prior = np.array([10.8, 8.25]), 0.25 * np.outer([1, 1.05], [1, 1.05]) + np.diag([0, 0.34**2])
    whitened = []
    for i in range(40):
        total = prior + np.diag([data["log_host_err"][i], data["log_mbh_err"][i]]) ** 2
        gain = prior @ np.linalg.inv(total)
        best = mean + gain @ ([data["log_host"][i], data["log_mbh"][i]] - mean)
        assert [actual["true_log_host"][i], actual["true_log_mbh"][i]] == pytest.approx(best)
        errors = [actual["true_log_host_err"][i], actual["true_log_mbh_err"][i]]
        assert errors == pytest.approx(np.sqrt(np.diag(prior - gain @ prior)))
        drawn = np.array([[replica["log_host"][i], replica["log_mbh"][i]] for replica in replicas])
        whitened.append(np.linalg.solve(np.linalg.cholesky(total), (drawn - mean).T))
    assert all(stats.kstest(axis, "norm").pvalue > 0.001 for axis in np.hstack(whitened))


@pytest.mark.slow
def test_profile_end_lies_on_the_highest_local_maximum():
    analysis = jaxsel.load(
        "mocks", changes={"mock.size": 6, "fit": {"cross_check": False, "calibrate": False, "screen": False}}
    )
    rows = analysis.mock(seed=0)
    fit = jaxsel.Analysis(analysis.setup, rows).fit()
    fixed_changes = {"relation.sigma": fit.parameters["relation.sigma"]["upper"], "fit.starts": 8}
    fit_at_end = jaxsel.Analysis(analysis.setup, rows).changed(fixed_changes).fit()
    assert 2 * (fit.log_likelihood - fit_at_end.log_likelihood) == pytest.approx(1, abs=0.02)
