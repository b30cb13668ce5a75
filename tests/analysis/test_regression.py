"""Plain regression: any scale, the options of `regress`, and the mixture for x."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from astropy import units
from cases import run_cli
from ltsfit.ltsfit import ltsfit

import jaxsel
from jaxsel.files.tables import write_table

CASES = Path(__file__).parents[1] / "regression"
VALUES_ONLY = {"fit": {"intervals": False, "screen": False}}
ONE_GAUSSIAN = {"hosts": {"kind": "gaussian", "mean": {"start": 0.0}, "width": {"start": 1.0}}}
COUNT, X_ERROR, Y_ERROR, SCATTER = 200, 0.3, 0.2, 0.4
# The unit and the origin of x, and then those of y.
FRAMES = [(1e-12, 0, 1e-12, 0), (1e12, 0, 1e12, 0), (1e12, 5, 1e-12, -5), (1e-12, 1e6, 1e12, 1e6), (1, 1e5, 1, 0)]


def draw_points(seed=0, compute_mean=lambda x: 0.5 + 1.5 * x):
    rng = np.random.default_rng(seed)
    true_x = rng.normal(size=COUNT)
    return rng.normal(true_x, X_ERROR), rng.normal(compute_mean(true_x), np.hypot(SCATTER, Y_ERROR))


def regress_in_frame(x, y, frame, **options):
    x_unit, x_origin, y_unit, y_origin = frame
    return jaxsel.regress(
        x_unit * (x + x_origin), y_unit * (y + y_origin), x_unit * X_ERROR, y_unit * Y_ERROR, **options
    )


def solve_moments(x, y):
    """Return the slope and the scatter at the maximum of a bivariate normal likelihood."""
    (x_variance, covariance), (_, y_variance) = np.cov(x, y, ddof=0) - np.diag([X_ERROR**2, Y_ERROR**2])
    return covariance / x_variance, np.sqrt(y_variance - covariance**2 / x_variance)


def get_entry(result, name):
    return result.summary()["parameters"][name]


@pytest.mark.parametrize("case", ["small_scale", "large_scale", "correlated_errors"])
def test_case_gives_expected_values(case):
    expected = json.loads((CASES / case / "expected.json").read_text())
    values = jaxsel.load(CASES / case / "config.toml", changes=VALUES_ONLY).fit().values
    actual = {name: values[name] for name in expected["values"]}
    assert actual == pytest.approx(expected["values"], abs=expected["tolerance"])


def test_machine_readable_flag_gives_both_kinds_of_limit():
    (catalogue,) = jaxsel.load(CASES / "mrt_lower_limit" / "config.toml").catalogues.by_sample.values()
    flagged = [np.flatnonzero(catalogue.rows[name]).tolist() for name in ("mbh_is_limit", "mbh_is_lower_limit")]
    assert (len(catalogue), flagged) == (12, [[1], [3]])


@pytest.mark.parametrize("frame", FRAMES)
def test_fit_does_not_depend_on_units(frame):
    (x, y), (x_unit, x_origin, y_unit, y_origin) = draw_points(), frame
    slope, scatter = solve_moments(x, y)
    fit, reference = regress_in_frame(x, y, frame), jaxsel.regress(x, y, X_ERROR, Y_ERROR)
    assert (fit.status, fit.notes) == ("converged", [])
    values = fit.values
    assert values["relation.beta"] * x_unit / y_unit == pytest.approx(slope, abs=1e-4)
    assert values["relation.sigma"] / y_unit == pytest.approx(scatter, abs=1e-4)
    centroid = (values["relation.alpha"] + values["relation.beta"] * x_unit * (x.mean() + x_origin)) / y_unit
    assert centroid - y_origin == pytest.approx(y.mean(), abs=1e-4)
    scaled = {key: value * x_unit / y_unit for key, value in get_entry(fit, "relation.beta").items()}
    assert scaled == pytest.approx(get_entry(reference, "relation.beta"), abs=5e-4)


def test_posterior_does_not_depend_on_units():
    (x, y), names = draw_points(), ("lower", "value", "upper")
    expected = get_entry(jaxsel.regress(x, y, X_ERROR, Y_ERROR), "relation.beta")
    for frame in FRAMES[2:4]:
        posterior = regress_in_frame(x, y, frame, posterior=True)
        assert (posterior.status, posterior.notes) == ("converged", [])
        actual = [get_entry(posterior, "relation.beta")[name] * frame[0] / frame[2] for name in names]
        assert actual == pytest.approx([expected[name] for name in ("lower", "value", "upper")], abs=0.01)


def test_check_does_not_depend_on_units():
    changes = {"fit": {"check": True, "mocks": 100, "intervals": False}}
    for compute_mean, is_rejected in ((lambda x: 1.5 * x, False), (lambda x: 1.5 * x + 0.5 * x**2, True)):
        fits = [regress_in_frame(*draw_points(0, compute_mean), frame, changes=changes) for frame in FRAMES[:3]]
        p_values = [fit.summary()["tests"]["goodness_of_fit"]["p_value"] for fit in fits]
        assert p_values == pytest.approx([p_values[0]] * 3, abs=0.011)
        assert (p_values[0] < 0.02) == is_rejected


@pytest.mark.parametrize(("x_unit", "y_unit"), [(1e-12, 1e12), (1e12, 1e-12)])
def test_batch_recovers_truth_in_any_units(x_unit, y_unit):
    truth = {
        "relation": {"alpha": 3 * y_unit, "beta": 1.5 * y_unit / x_unit, "sigma": SCATTER * y_unit},
        "hosts": {"kind": "gaussian", "mean": 100 * x_unit, "width": x_unit},
    }
    changes = {"mock": {"size": COUNT, "truth": truth}, "batch.realisations": 100}
    changes["data.columns"] = {"x_err": X_ERROR * x_unit, "y_err": Y_ERROR * y_unit}
    (run,) = jaxsel.load("regression", changes=changes).batch().arrays.values()
    for name, true_value in truth["relation"].items():
        pulls = (run["value"][f"relation.{name}"] - true_value) / run["error"][f"relation.{name}"]
        assert abs(pulls.mean()) < 0.35 and 0.8 < pulls.std() < 1.2


def test_exact_points_give_least_squares():
    x, y = draw_points()
    for noise in (1e-6, 0.0):
        response = 1 + 2 * x + noise * (y - 1.5 * x)
        values = jaxsel.regress(x, response, changes={"fit.screen": False}).values
        line = values["relation.beta"], values["relation.alpha"]
        assert line == pytest.approx(np.polyfit(x, response, 1), abs=1e-9)


def test_bundled_config_reads_x_and_y(tmp_path):
    x, y = draw_points()
    write_table(tmp_path / "points.csv", {"x": 500 * x, "y": y, "y_err": np.full(COUNT, Y_ERROR)})
    arguments = "--data", tmp_path / "points.csv", "--set", f"data.columns.x_err={500 * X_ERROR}", "--json"
    parameters = json.loads(run_cli("fit", "regression", *arguments).stdout)["parameters"]
    assert 500 * parameters["relation.beta"]["value"] == pytest.approx(solve_moments(x, y)[0], abs=1e-4)


def test_series_and_quantities():
    x, y = draw_points()
    fit = jaxsel.regress(x * units.m, pd.Series(y, name="load"), 100 * X_ERROR * units.cm, Y_ERROR)
    assert fit.values["relation.beta"] == pytest.approx(solve_moments(x, y)[0], abs=1e-4)
    assert fit.config["data"]["labels"] == {"y": "load"}


def test_line_agrees_with_ltsfit():
    x, y = draw_points()
    peer = ltsfit(x, y, np.full(COUNT, X_ERROR), np.full(COUNT, Y_ERROR), frac=1, pivot=0, plot=False)
    fit = jaxsel.regress(x, y, X_ERROR, Y_ERROR)
    for name, expected in zip(("alpha", "beta", "sigma"), (*peer.coef, peer.sig_int), strict=True):
        entry = get_entry(fit, f"relation.{name}")
        assert entry["value"] == pytest.approx(expected, abs=0.2 * entry["error"])


def assert_recovered(fit, expected):
    for name, value in expected.items():
        entry = get_entry(fit, name)
        assert abs(entry["value"] - value) < 3 * entry["error"] < abs(value), name


def test_break_is_found_far_from_the_median():
    x, y = draw_points(compute_mean=lambda x: 1.5 * x - 4 * np.maximum(x - 1, 0))
    fit = regress_in_frame(x, y, (1e-9, 1000, 1e9, 0), x_break=True, changes=VALUES_ONLY)
    assert_recovered(fit, {"relation.log_break": 1001e-9, "relation.beta": 1.5e18, "relation.beta_high": -2.5e18})


def test_outliers_do_not_move_the_line():
    x, y = draw_points()
    y[:10] = np.linspace(-99, 60, 10)
    fit = regress_in_frame(x, y, (1e6, 0, 1, 0), outliers=True, changes=VALUES_ONLY)
    assert_recovered(fit, {"relation.beta": 1.5e-6, "relation.sigma": SCATTER, "relation.outlier_fraction": 0.05})


def test_covariate_in_other_units():
    x, y = draw_points()
    age = np.random.default_rng(1).normal(size=COUNT)
    options = {"covariates": {"age": 1e9 * (age + 300)}, "changes": VALUES_ONLY}
    fit = regress_in_frame(x, y - 0.7 * age, (1e-3, 0, 1, 0), **options)
    assert_recovered(fit, {"relation.beta": 1500, "covariates.age.coefficient": -0.7e-9, "relation.alpha": 210.5})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": np.zeros(3)}, r"y: must have the shape of x, \(200,\)"),
        ({"x": np.zeros((COUNT, 2))}, "x: must have one dimension"),
        ({"x_err": np.ones(3)}, "x_err: must be one value"),
        ({"y_err": -1.0}, "row 1.*negative"),
        ({"y": np.ma.masked_equal(np.arange(COUNT), 4)}, "row 5.*no measurement"),
        ({"error_correlation": 1.0}, "row 1.*above -1 and below 1"),
        ({"y_is_limit": np.arange(COUNT) == 2, "y_is_lower_limit": np.arange(COUNT) == 2}, "row 3.*both"),
        ({"covariates": {"copy": 3 * draw_points()[0]}}, "covariates.copy: is collinear"),
        ({"covariates": {"x": draw_points(1)[0]}}, "covariates.x: is the name of another"),
        ({"covariate_errors": {"age": 0.1}}, "covariate_errors: 'age' is not in covariates"),
        ({"pivot": 1e9}, "relation.pivot.*too far"),
        ({"pivot": 10, "varying_scatter": True}, "relation.pivot.*sigma_host"),
    ],
)
def test_invalid_argument_is_refused(arguments, message):
    x, y = draw_points()
    with pytest.raises(jaxsel.InputError, match=message):
        jaxsel.regress(**{"x": x, "y": y, "x_err": X_ERROR} | arguments)


def draw_two_groups(seed):
    """Return points whose x is skewed, and has larger errors where it is high."""
    rng = np.random.default_rng(seed)
    is_high = rng.random(COUNT) < 0.3
    true_x, x_err = rng.normal(2.0 * is_high, np.where(is_high, 0.7, 0.3)), np.where(is_high, 0.7, 0.2)
    return rng.normal(true_x, x_err), rng.normal(1.5 * true_x, np.hypot(0.3, Y_ERROR)), x_err, Y_ERROR


def test_mixture_removes_the_bias_of_errors_that_depend_on_x():
    def compute_mean_slope(changes):
        fits = (jaxsel.regress(*draw_two_groups(seed), changes=VALUES_ONLY | changes) for seed in range(8))
        return np.mean([fit.values["relation.beta"] for fit in fits])

    assert compute_mean_slope(ONE_GAUSSIAN) > 1.62
    assert compute_mean_slope({}) == pytest.approx(1.5, abs=0.07)


def test_result_holds_the_chosen_components():
    fit = jaxsel.regress(*draw_two_groups(0), changes=VALUES_ONLY)
    assert len(fit.config["hosts"]["components"]) == 2
    assert jaxsel.load(fit).fit().values == pytest.approx(fit.values, abs=1e-4)


@pytest.mark.extended
def test_mixture_removes_the_bias_of_limits_on_y():
    def compute_slope(seed, changes):
        rng = np.random.default_rng(seed)
        true_x = rng.lognormal(0, 0.7, COUNT)
        x, y = rng.normal(true_x, 0.6), rng.normal(1.5 * true_x, np.hypot(0.3, Y_ERROR))
        fit = jaxsel.regress(x, np.maximum(y, 2.25), 0.6, Y_ERROR, y_is_limit=y < 2.25, changes=VALUES_ONLY | changes)
        return fit.values["relation.beta"]

    assert np.mean([compute_slope(seed, ONE_GAUSSIAN) for seed in range(12)]) > 1.85
    assert np.mean([compute_slope(seed, {}) for seed in range(12)]) == pytest.approx(1.5, abs=0.1)


@pytest.mark.extended
@pytest.mark.parametrize("is_listed", [False, True])
def test_components_keep_their_labels_in_the_posterior(is_listed):
    free = {"mean": {"start": 0.0}, "width": {"start": 1.0}}
    components = [free, free | {"mean": {"start": 1.0}, "log_weight": {"start": 0.0}}]
    rng = np.random.default_rng(0)
    true_x = rng.gamma(2.0, size=COUNT)
    x, y = rng.normal(true_x, X_ERROR), rng.normal(1.5 * true_x, np.hypot(SCATTER, Y_ERROR))
    changes = {"hosts.components": components} if is_listed else {}
    posterior = jaxsel.regress(x, y, X_ERROR, Y_ERROR, posterior=True, changes=changes)
    first, second = (posterior.arrays["draws"][f"hosts.components.{index}.mean"] for index in (0, 1))
    assert posterior.status == "converged" and np.mean(first < second) > 0.99
    assert get_entry(posterior, "relation.beta")["value"] == pytest.approx(1.5, abs=0.1)
