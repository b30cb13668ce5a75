"""The priors of `sample`, against a posterior on a grid."""

import numpy as np
import pytest
from cases import build_linear_config, simulate_linear_data
from scipy import stats

import jaxsel
from jaxsel import InputError

SIZE = 6
SIGMA = np.geomspace(0.01, 5, 4001)


def compute_percentiles(grid, log_density):
    cumulative = np.cumsum(np.exp(log_density - log_density.max()) * np.gradient(grid))
    return np.interp([0.1587, 0.5, 0.8413], cumulative / cumulative[-1], grid)


def get_percentiles(posterior, name):
    return [posterior.parameters[name][key] for key in ("lower", "value", "upper")]


@pytest.mark.parametrize(
    ("keys", "log_prior"),
    [
        ({"prior": "flat"}, np.zeros_like),
        ({"bounds": [0.01, 0.4]}, stats.uniform(0, 0.4).logpdf),
        ({"normal": [0.5, 0.1]}, stats.norm(0.5, 0.1).logpdf),
        ({"prior": "log_uniform"}, lambda sigma: -np.log(sigma)),
        ({"prior": "half_normal", "scale": 0.1}, stats.halfnorm(scale=0.1).logpdf),
        ({"prior": "half_cauchy", "scale": 0.1}, stats.halfcauchy(scale=0.1).logpdf),
        ({"prior": "student_t", "scale": 0.1, "degrees": 5}, stats.t(5, scale=0.1).logpdf),
        ({}, lambda sigma: stats.t(4, scale=2 * simulate_linear_data(SIZE)["log_mbh"].std()).logpdf(sigma)),
    ],
)
def test_prior_on_scatter_gives_the_grid_posterior(keys, log_prior):
    data = simulate_linear_data(SIZE)
    config = build_linear_config(
        relation={"alpha": 8.46, "beta": 1.05, "sigma": {"start": 0.3, **keys}}, sampler={"draws": 5000}
    )
    residuals = data["log_mbh"] - 8.46 - 1.05 * (data["log_host"] - 11)
    expected = compute_percentiles(SIGMA, stats.norm.logpdf(residuals[:, None], 0, SIGMA).sum(0) + log_prior(SIGMA))
    assert get_percentiles(jaxsel.load(config, data).sample(), "relation.sigma") == pytest.approx(expected, rel=0.03)


def test_fit_ignores_a_named_prior():
    with_prior = build_linear_config(relation={"sigma": {"prior": "half_normal", "scale": 0.01}})
    assert (
        jaxsel.load(with_prior, simulate_linear_data()).fit().values
        == jaxsel.load(build_linear_config(), simulate_linear_data()).fit().values
    )


def test_default_priors_follow_the_data_and_repeat_from_a_result():
    data = simulate_linear_data()
    posterior = jaxsel.load(build_linear_config(), data).sample()
    rescaled = jaxsel.load(build_linear_config(), data | {"log_mbh": 34 + 10 * (data["log_mbh"] - 8)}).sample()
    assert rescaled.values["relation.alpha"] == pytest.approx(
        34 + 10 * (posterior.values["relation.alpha"] - 8), abs=0.05
    )
    assert rescaled.values["relation.sigma"] == pytest.approx(10 * posterior.values["relation.sigma"], rel=0.02)
    assert jaxsel.load(posterior).sample().summary() == posterior.summary()


@pytest.mark.parametrize(
    ("name", "keys", "message"),
    [
        ("beta", {"prior": "log_uniform"}, "relation.beta: prior = 'log_uniform' needs positive bounds"),
        ("beta", {"prior": "jeffreys"}, "relation.beta.prior.*'flat'"),
        ("sigma", {"prior": "flat", "normal": [0.3, 0.1]}, "both normal and prior"),
        ("sigma", {"scale": 0.5}, "scale must be above 0, with prior"),
        ("sigma", {"prior": "half_normal", "degrees": 3}, "degrees"),
    ],
)
def test_invalid_prior_is_rejected(name, keys, message):
    with pytest.raises(InputError, match=message):
        jaxsel.load(build_linear_config(relation={name: keys}))


@pytest.mark.slow
def test_small_samples_converge_and_cover_the_truth():
    analysis = jaxsel.load("mocks", changes={"mock.size": 10})
    assert jaxsel.Analysis(analysis.setup, analysis.mock(realisation=5)).sample().status == "converged"
    short_setup = analysis.changed({"sampler": {"chains": 1, "warmup": 100, "max_draws": 300, "flow_rounds": 0}}).setup
    slopes = [
        jaxsel.Analysis(short_setup, analysis.mock(seed=k)).sample().parameters["relation.beta"] for k in range(40)
    ]
    assert np.mean([slope["lower"] < 1.05 < slope["upper"] for slope in slopes]) > 0.55  # 0.34 under flat priors
