"""Intervals at other levels, contours, and tests against published relations, against least squares."""

import numpy as np
import pytest
from cases import RELATION_CONFIG, build_linear_config, fit_least_squares, simulate_linear_data
from scipy import stats

import jaxsel
from jaxsel import InputError

DATA = simulate_linear_data()


def fit_line(data=DATA, changes=(), **settings):
    return jaxsel.load(build_linear_config(fit={"screen": False, **settings}), data, changes).fit()


def compute_deviance(alpha, beta, sigma=None, data=DATA):
    """Return −2Δln L from the best fit. Without `sigma`, it is maximised over the scatter."""
    residuals = data["log_mbh"] - np.asarray(alpha)[..., None] - np.asarray(beta)[..., None] * (data["log_host"] - 11)
    variance, best = np.mean(residuals**2, axis=-1), fit_least_squares(data)[2] ** 2
    assumed = variance if sigma is None else sigma**2
    return len(data["z"]) * (np.log(assumed / best) + variance / assumed - 1)


def test_levels_match_the_exact_profile():
    summary = fit_line(levels=[0.997, 0.68, 0.95]).summary()
    best, covariance, _ = fit_least_squares(DATA)
    assert [entry["level"] for entry in summary["levels"]] == [0.68, 0.95, 0.997]
    for entry in summary["levels"]:
        half_width = np.sqrt(covariance[1, 1] * 40 * np.expm1(stats.chi2(1).ppf(entry["level"]) / 40))
        beta, sigma = entry["parameters"]["relation.beta"], entry["parameters"]["relation.sigma"]
        assert [beta["lower"], beta["upper"]] == pytest.approx(best[1] + half_width * np.array([-1, 1]), abs=2e-4)
        assert compute_deviance(*best, sigma["upper"]) == pytest.approx(entry["delta_deviance"], rel=2e-3)


def test_calibrated_levels_match_student_t():
    fit = fit_line(simulate_linear_data(6), levels=[0.95, 0.997], calibrate=True, mocks=8000)
    beta = fit.parameters["relation.beta"]
    for entry, tolerance in zip(fit.summary()["levels"], (0.08, 0.15), strict=True):
        half_width = stats.t(4).ppf(0.5 + entry["level"] / 2) * beta["error"] * np.sqrt(6 / 4)
        assert entry["calibrated"]["relation.beta"]["upper"] - beta["value"] == pytest.approx(half_width, rel=tolerance)
    assert "Profile intervals, calibrated" in repr(fit)


def test_contours_lie_at_their_level_and_enclose_the_exact_area():
    data = DATA | {"log_host": DATA["log_host"] + 8}  # far from the pivot, so that the correlation is −0.999
    fit = fit_line(data, contours=[["relation.alpha", "relation.beta"]])
    covariance = fit_least_squares(data)[1]
    assert [entry["level"] for entry in fit.summary()["contours"]] == [0.68, 0.95]
    for entry, vertices in zip(fit.summary()["contours"], fit.arrays["contours"].values(), strict=True):
        threshold, (x, y) = stats.chi2(2).ppf(entry["level"]), vertices.T
        np.testing.assert_allclose(compute_deviance(x, y, data=data), threshold, rtol=0.01)
        expected_area = np.pi * np.sqrt(np.linalg.det(covariance)) * 40 * np.expm1(threshold / 40)
        assert entry["is_closed"] and (x[:-1] @ y[1:] - x[1:] @ y[:-1]) / 2 == pytest.approx(expected_area, rel=0.015)


@pytest.mark.parametrize("pair", [["relation.beta", "relation.sigma"], ["relation.sigma", "relation.beta"]])
def test_contour_follows_a_bound(pair):
    bounded = {"relation.sigma": {"start": 0.5, "bounds": [0.33, 1.0]}}
    fit = fit_line(changes=bounded, contours=[pair, ["relation.beta", "relation.gamma"]], levels=[0.95])
    (entry,), vertices = fit.summary()["contours"], dict(zip(pair, fit.arrays["contours"]["0"].T, strict=True))
    beta, sigma = vertices["relation.beta"], vertices["relation.sigma"]
    alpha = DATA["log_mbh"].mean() - beta * (DATA["log_host"].mean() - 11)
    deviance = compute_deviance(alpha, beta, sigma) - compute_deviance(*fit.values.values())
    assert not entry["is_closed"] and sigma.min() == pytest.approx(0.33, abs=1e-3) and deviance.max() < 6.05
    np.testing.assert_allclose(deviance[sigma > 0.331], entry["delta_deviance"], rtol=0.01)
    assert any("relation.gamma is not fitted" in note for note in fit.notes)


def test_against_mean_relation_matches_f_test():
    data = DATA | {"log_mbh": DATA["log_mbh"] + 0.1}
    tests = fit_line(data, {"relation.pivot": 10.5}, against="mcconnell_ma2013", mocks=3000).summary()["tests"]
    statistic = compute_deviance(8.46, 1.05, data=data)
    assert tests.keys() == {"against.mcconnell_ma2013", "against.mcconnell_ma2013.mean"}
    assert tests["against.mcconnell_ma2013"]["statistic"] == pytest.approx(
        compute_deviance(8.46, 1.05, 0.34, data), rel=0.01
    )
    assert tests["against.mcconnell_ma2013.mean"]["statistic"] == pytest.approx(statistic, rel=0.01)
    expected = stats.f(2, 38).sf(19 * np.expm1(statistic / 40))
    assert tests["against.mcconnell_ma2013.mean"]["p_value"] == pytest.approx(expected, abs=0.02)


def test_against_converts_the_imf_and_reaches_a_distant_relation():
    test = fit_line(changes={"imf": "salpeter"}, against=["reines_volonteri2015"], mocks=100).summary()["tests"][
        "against.reines_volonteri2015"
    ]
    assert test["statistic"] == pytest.approx(compute_deviance(7.45 - 1.05 * 0.24, 1.05, 0.24), rel=0.01)
    assert (test["p_value"], test["mocks"]) == (pytest.approx(1 / 101), 100)


def test_against_a_relation_that_the_fit_does_not_contain():
    def compute_statistic(masses):
        x = DATA["log_host"] - 11
        return (((masses - 8.46 - 1.05 * x) ** 2).sum(-1) - 40 * np.var(masses - 0.9 * x, axis=-1)) / 0.34**2

    fixed = {"relation.beta": 0.9, "relation.sigma": 0.34}
    fit = fit_line(changes=fixed, against="mcconnell_ma2013", mocks=1000)
    mocks = 8.46 + 1.05 * (DATA["log_host"] - 11) + np.random.default_rng(0).normal(0, 0.34, (20_000, 40))
    (test,), (null_values,) = fit.summary()["tests"].values(), fit.arrays["tests"].values()
    assert test["statistic"] == pytest.approx(compute_statistic(DATA["log_mbh"]), abs=0.02)
    assert stats.ks_2samp(null_values, compute_statistic(mocks)).pvalue > 0.01


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"fit.levels": [95]}, "fit.levels: each value must be below 1"),
        ({"fit.contours": [["relation.alfa", "relation.beta"]]}, "fit.contours: .*Did you mean 'relation.alpha'"),
        ({"fit.contours": [["relation.beta", "relation.beta"]]}, "fit.contours: names relation.beta twice"),
        ({"fit.against": "reines2015"}, "fit.against: .*Did you mean 'reines_volonteri2015'"),
        ({"fit.against": "reines_volonteri2015"}, "imf: .*Chabrier"),
        ({"fit.against": "kormendy_ho2013_dispersion"}, "fit.against: .*velocity dispersion"),
        ({"fit.against": "haring_rix2004", "relation.alpha.bounds": [8.25, 9]}, "8.2, outside its bounds"),
        ({"fit.against": "haring_rix2004", "relation": {"alpha": 8.2, "beta": 1.12, "sigma": 0.3}}, "nothing to test"),
    ],
)
def test_invalid_settings_are_refused(changes, message):
    with pytest.raises(InputError, match=message):
        fit_line(changes=changes)


@pytest.mark.parametrize(
    ("hosts", "has_break"),
    [
        ({"kind": "gaussian", "mean": 10.8, "width": 0.5}, False),
        ({"log_knee": 11.0, "slope": -1.3}, True),
        ({"kind": "table", "table": {"log_host": [9, 11, 12], "log_density": [0, -0.5, -4]}}, True),
    ],
)
def test_only_hosts_with_a_break_have_a_sensitivity(hosts, has_break):
    samples = jaxsel.load(RELATION_CONFIG | {"hosts": hosts}, DATA | {"log_lbol": DATA["log_mbh"] + 37}).samples
    assert bool(samples.get_sensitivity_steps()) == has_break
