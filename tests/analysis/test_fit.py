import jax
import numpy as np
import pytest
from cases import build_linear_config, fit_least_squares, simulate_linear_data
from scipy import optimize, stats

import jaxsel
from jaxsel import InputError


def test_values_errors_and_profiles_match_least_squares():
    data = simulate_linear_data()
    fit, n = jaxsel.load(build_linear_config(), data).fit(), 40
    best, covariance, scatter = fit_least_squares(data)

    assert fit.status == "converged"
    np.testing.assert_allclose(list(fit.values.values()), [*best, scatter], atol=1e-5)
    np.testing.assert_allclose(fit.covariance[:2, :2], covariance, rtol=1e-3)
    assert fit.log_likelihood == pytest.approx(-n / 2 * (np.log(2 * np.pi * scatter**2) + 1), abs=1e-6)
    assert fit.summary()["aic"] == pytest.approx(6 - 2 * fit.log_likelihood)
    assert fit.summary()["bic"] == pytest.approx(3 * np.log(n) - 2 * fit.log_likelihood)

    half_width = np.sqrt(covariance[1, 1] * n * np.expm1(1 / n))
    beta, sigma = fit.parameters["relation.beta"], fit.parameters["relation.sigma"]
    assert [beta["lower"], beta["upper"]] == pytest.approx([best[1] - half_width, best[1] + half_width], abs=1e-4)

    def compute_excess_deviance(s):
        return n * (2 * np.log(s / scatter) + (scatter / s) ** 2 - 1) - 1

    ends = [optimize.brentq(compute_excess_deviance, *bracket) for bracket in ((0.1, scatter), (scatter, 1))]
    assert [sigma["lower"], sigma["upper"]] == pytest.approx(ends, abs=1e-4)


@pytest.mark.parametrize("start", [{"alpha": -19, "beta": 14, "sigma": 0.01}, {"alpha": 20, "beta": -15, "sigma": 5}])
def test_fit_converges_from_distant_starts_and_bounds(start):
    data = simulate_linear_data()
    fit = jaxsel.load(
        build_linear_config(relation={name: {"start": value} for name, value in start.items()}), data
    ).fit()
    best, _, scatter = fit_least_squares(data)
    assert fit.status == "converged"
    np.testing.assert_allclose(list(fit.values.values()), [*best, scatter], atol=1e-4)


def test_maximum_on_bound_has_one_sided_interval():
    data = simulate_linear_data()
    fit = jaxsel.load(build_linear_config(relation={"sigma": {"start": 0.6, "bounds": [0.5, 1.0]}}), data).fit()
    best, _, scatter = fit_least_squares(data)
    upper = optimize.brentq(lambda s: 40 * (2 * np.log(s / 0.5) + scatter**2 * (s**-2 - 4)) - 1, 0.5, 1)

    assert fit.status == "at_bound" and fit.ok
    assert fit.parameters["relation.sigma"] == {
        "value": 0.5,
        "error": None,
        "lower": None,
        "upper": pytest.approx(upper, abs=1e-4),
    }
    assert fit.values["relation.beta"] == pytest.approx(best[1], abs=1e-4)


def test_interval_is_open_if_profile_stays_below_threshold():
    data = simulate_linear_data()
    best, covariance, _ = fit_least_squares(data)
    bounds = [0.0, best[1] + 0.5 * np.sqrt(covariance[1, 1])]
    fit = jaxsel.load(build_linear_config(relation={"beta": {"start": 0.5, "bounds": bounds}}), data).fit()
    beta = fit.parameters["relation.beta"]
    assert fit.status == "converged"
    assert beta["upper"] is None and beta["lower"] < beta["value"]
    assert any("no upper limit" in note for note in fit.notes)


def test_normal_prior_is_a_penalty_excluded_from_log_likelihood():
    data = simulate_linear_data()
    fit = jaxsel.load(build_linear_config(relation={"beta": {"normal": [0.8, 0.05]}}), data).fit()

    def log_likelihood(p):
        return stats.norm.logpdf(data["log_mbh"], p[0] + p[1] * (data["log_host"] - 11), p[2]).sum()

    best = optimize.minimize(
        lambda p: 0.5 * ((p[1] - 0.8) / 0.05) ** 2 - log_likelihood(p), [8.4, 0.9, 0.3], tol=1e-9
    ).x
    np.testing.assert_allclose(list(fit.values.values()), best, atol=1e-4)
    assert fit.log_likelihood == pytest.approx(log_likelihood(best), abs=1e-3)


def test_unused_parameters_are_fixed_with_a_note():
    fit = jaxsel.load(build_linear_config(hosts={"mean": {"start": 10.0}}), simulate_linear_data()).fit()
    assert "hosts.mean" not in fit.parameters
    assert any("Fixed at their start" in note and "hosts.mean" in note for note in fit.notes)


@pytest.mark.parametrize(
    ("z", "message"),
    [(0.0, "relation.gamma is not identifiable"), (1.5, "only a combination of relation.alpha and relation.gamma")],
)
def test_fit_names_unidentifiable_parameters(z, message):
    with pytest.raises(InputError, match=message):
        jaxsel.load(
            build_linear_config(relation={"gamma": {"start": 0.0}}), simulate_linear_data() | {"z": np.full(40, z)}
        ).fit()


def test_fit_rejects_more_parameters_than_objects():
    with pytest.raises(InputError, match="2 objects cannot constrain 3"):
        jaxsel.load(build_linear_config(), simulate_linear_data(2)).fit()


def test_fit_with_errors_on_both_axes_matches_bces():
    from bces.bces import bces

    rng, n = np.random.default_rng(3), 3000
    data = simulate_linear_data(n) | {"log_host_err": np.full(n, 0.25), "log_mbh_err": np.full(n, 0.2)}
    data["log_host"] += 0.25 * rng.normal(size=n)
    data["log_mbh"] += 0.2 * rng.normal(size=n)
    hosts = {"mean": {"start": 10.0}, "width": {"start": 1.0}}
    fit = jaxsel.load(
        build_linear_config(method="joint", hosts=hosts, fit={"intervals": False, "screen": False}), data
    ).fit()

    slope, intercept, slope_error, *_ = bces(
        data["log_host"] - 11, data["log_host_err"], data["log_mbh"], data["log_mbh_err"], np.zeros(n)
    )
    assert [fit.values["relation.alpha"], fit.values["relation.beta"]] == pytest.approx(
        [intercept[0], slope[0]], abs=1e-3
    )
    assert fit.parameters["relation.beta"]["error"] == pytest.approx(slope_error[0], rel=0.1)


def test_li2021_fit_matches_reference_values(shared_directory):
    fit = jaxsel.load(shared_directory / "contract" / "li2021.toml").fit()
    gamma = fit.parameters["relation.gamma"]
    actual = [fit.log_likelihood, gamma["lower"], gamma["upper"], *fit.values.values()]
    assert fit.summary()["n"] == 214 and fit.status == "converged"
    assert actual == pytest.approx([-200.066, -0.447, 0.714, 0.274, 0.197, -1.536, 0.439], abs=0.01)

    assert fit.summary()["misfits"]  # its hosts do not correlate with luminosity, as this model's do

    changes = {"hosts.log_knee": 11.1, "fit.screen": False, "fit.cross_check": False}
    shifted = jaxsel.load(shared_directory / "contract" / "li2021.toml", changes=changes).fit()
    reported = fit.summary()["host_knee"]["parameters"]["relation.gamma"]["up"]
    assert reported == pytest.approx(shifted.values["relation.gamma"] - gamma["value"], abs=1e-3)


def test_posterior_note_names_active_bounds():
    config = build_linear_config(relation={"beta": {"start": 0.9, "bounds": [0.5, 1.0]}}, sampler={"draws": 500})
    (note,) = jaxsel.load(config, simulate_linear_data()).sample().notes
    assert "reaches the bounds of relation.beta, so" in note


def test_samples_with_any_number_of_upper_limits_share_their_programs():
    def fit_with_limits(limit_count):
        data = simulate_linear_data() | {"log_mbh_err": np.full(40, 0.1), "mbh_is_limit": np.arange(40) < limit_count}
        return jaxsel.load(build_linear_config(method="joint", fit={"screen": False}), data).fit()

    def record_compilation(event, *_, **__):
        compilations.extend([event] if "backend_compile" in event else [])

    compilations = []
    fit_with_limits(1)
    jax.monitoring.register_event_duration_secs_listener(record_compilation)
    try:
        assert all(fit_with_limits(count).ok for count in (3, 9, 17, 26))
    finally:
        jax.monitoring.unregister_event_duration_listener(record_compilation)
    assert not compilations


def test_best_fit_is_printed_before_calibration(capsys):
    analysis = jaxsel.load(build_linear_config(fit={"calibrate": True, "screen": False}), simulate_linear_data())
    beta = analysis.fit(progress=True).values["relation.beta"]
    assert "before calibration: relation.alpha" in (log := capsys.readouterr().err) and f"beta = {beta:.4g}" in log
