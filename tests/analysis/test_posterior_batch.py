"""`batch.estimator = "posterior"`, against closed forms, a grid and NUTS."""

import jax
import numpy as np
import pytest
from cases import POPULATION_CONFIG, build_linear_config, fit_least_squares, opt_in
from scipy import stats

import jaxsel
from jaxsel.files.overrides import apply_overrides

ENDS = ("lower", "value", "upper")
LEVELS = stats.norm.cdf([-1, 0, 1])
# Under these priors, the credible intervals of a regression are its exact confidence intervals.
REFERENCE_PRIORS = {"alpha": {"prior": "flat"}, "beta": {"prior": "flat"}, "sigma": {"prior": "log_uniform"}}


def load_linear(realisations, batch=None, **overrides):
    settings = {"estimator": "posterior", "realisations": realisations, **(batch or {})}
    return jaxsel.load(build_linear_config(batch=settings, **overrides))


def stack_percentiles(batch, run=0):
    """Return an array with the axes realisation, parameter and end."""
    return np.transpose([list(batch.fits(run)[end].values()) for end in ENDS])


def compute_exact_percentiles(mock):
    coefficients, covariance, scatter = fit_least_squares(mock)
    size = len(mock["log_mbh"])
    errors = np.sqrt(np.diag(covariance) * size / (size - 2))
    line = stats.t.ppf(LEVELS, size - 2, coefficients[:, None], errors[:, None])
    return np.vstack([line, scatter * np.sqrt(size / stats.chi2.isf(LEVELS, size - 2))])


def compute_deviations(percentiles, expected):
    """Return the absolute differences, in half-widths of the expected intervals."""
    expected = np.asarray(expected)
    return np.abs(percentiles - expected) / (0.5 * (expected[..., 2:] - expected[..., :1]))


def sample_mock(analysis, realisation):
    posterior = jaxsel.Analysis(analysis.setup, analysis.mock(realisation=realisation)).sample()
    assert posterior.status == "converged"
    return posterior, [[entry[end] for end in ENDS] for entry in posterior.parameters.values()]


def test_intervals_match_closed_form_and_cover_the_truth():
    analysis = load_linear(300, relation=REFERENCE_PRIORS)
    batch = analysis.batch()
    (run,), arrays, percentiles = batch.runs, batch.fits(), stack_percentiles(batch)
    assert run["status"] == {"converged": 300} and run["samplers"] == {"importance": 300, "nuts": 0}
    assert arrays["ess"].min() >= 400 and arrays["pareto_k"].max() < 0.7

    expected = [compute_exact_percentiles(analysis.mock(realisation=k)) for k in range(10)]
    deviations = compute_deviations(percentiles[:10], expected)
    assert deviations.max() < 0.12 and deviations.mean() < 0.03
    for entry, (lower, median, upper) in zip(run["parameters"].values(), percentiles.transpose(1, 2, 0), strict=True):
        assert entry["coverage"] == pytest.approx(np.mean((lower <= entry["truth"]) & (entry["truth"] <= upper)))
        assert entry["coverage"] == pytest.approx(0.683, abs=3 * 0.027)
        assert entry["value"] == pytest.approx(np.median(median))
        assert entry["error"] == pytest.approx(np.median(upper - lower) / 2)


def test_each_mock_has_the_default_priors_of_sample():
    """With a scatter this large, the priors move the percentiles by far more than the tolerance."""
    analysis = load_linear(3, mock={"size": 5, "truth": {"relation": {"sigma": 1.0}}})
    percentiles = stack_percentiles(analysis.changed({"sampler.min_ess": 1800}).batch())
    for k in (1, 2):
        mock, priors = analysis.mock(realisation=k), sample_mock(analysis, k)[0].summary()["priors"].values()
        alpha_prior, beta_prior, sigma_prior = priors
        distributions = [
            stats.norm(alpha_prior["mean"], alpha_prior["scale"]),
            *(stats.t(prior["degrees"], scale=prior["scale"]) for prior in (beta_prior, sigma_prior)),
        ]
        # Each cell of the grid has the same prior probability.
        levels = (np.arange(150) + 0.5) / 150
        lowest = [own.cdf(prior["bounds"][0]) for own, prior in zip(distributions, priors, strict=True)]
        axes = [own.ppf(low + (1 - low) * levels) for own, low in zip(distributions, lowest, strict=True)]
        alpha, beta, sigma = np.ix_(*axes)
        squares = sum(
            (y - alpha - beta * (x - 11)) ** 2 for x, y in zip(mock["log_host"], mock["log_mbh"], strict=True)
        )
        density = np.exp(-0.5 * squares / sigma**2) / sigma**5
        marginals = [density.sum(other) / density.sum() for other in ((1, 2), (0, 2), (0, 1))]
        expected = [np.interp(LEVELS, p.cumsum() - p / 2, axis) for p, axis in zip(marginals, axes, strict=True)]
        assert compute_deviations(percentiles[k], expected).max() < 0.12


def test_truth_outside_the_bounds_gives_the_posterior_of_sample():
    analysis = load_linear(2, relation={"beta": {"start": 0.5, "bounds": [0.0, 0.8]}}, sampler={"draws": 5000})
    percentiles = stack_percentiles(analysis.batch())
    assert percentiles[:, 1].max() < 0.8
    assert compute_deviations(percentiles[1], sample_mock(analysis, 1)[1]).max() < 0.15


def test_realisation_depends_on_seed_but_not_on_layout_or_count():
    default = stack_percentiles(load_linear(70).batch(seed=1))
    vectorised = stack_percentiles(load_linear(20, {"chunk": 8, "width": 4}).batch(seed=1))
    np.testing.assert_allclose(vectorised, default[:20], atol=1e-5)
    assert not np.isin(stack_percentiles(load_linear(5).batch(seed=2)), default).any()


def test_higher_min_ess_takes_more_draws_and_then_nuts():
    """The first attempt has at most 4,096 draws, and the second 32,768."""
    sweep = {"sampler.min_ess": [5000, 33_000]}
    analysis = load_linear(2, {"sweep": sweep}, relation=REFERENCE_PRIORS, sampler={"draws": 15_000})
    batch = analysis.batch()
    expected = [compute_exact_percentiles(analysis.mock(realisation=k)) for k in range(2)]
    for index, run in enumerate(batch.runs):
        assert run["status"] == {"converged": 2} and batch.fits(index)["sampler"].tolist() == [index, index]
        assert batch.fits(index)["ess"].min() >= run["sweep"]["sampler.min_ess"]
        assert compute_deviations(stack_percentiles(batch, index), expected).max() < 0.04

    short = load_linear(1, sampler={"min_ess": 33_000, "max_draws": 100}).batch()
    assert short.runs[0]["status"] == {"not_converged": 1} and not short.ok
    assert np.isfinite(stack_percentiles(short)).all() and short.runs[0]["parameters"]["relation.beta"]["value"] is None


def test_interrupted_sweep_resumes_and_is_saved_and_plotted(tmp_path):
    analysis, path = load_linear(20, {"sweep": {"batch.estimator": ["posterior", "fit"]}}), tmp_path / "batch.h5"

    def interrupt(stage, done, total):
        if done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        analysis.batch(out=path, progress=interrupt)
    stages = []
    analysis.batch(out=path, progress=lambda stage, done, total: stages.append((stage, done)))
    resumed, expected = jaxsel.read(path), analysis.batch()
    assert stages[-1] == ("Fitting mocks", 40)
    jax.tree.map(np.testing.assert_array_equal, resumed.arrays, expected.arrays)
    assert resumed.summary() == expected.summary()

    medians, fits = (resumed.fits(run)["value"]["relation.beta"] for run in range(2))
    np.testing.assert_allclose(medians, fits, atol=0.05)  # the two points share their mocks
    assert "fits and posterior medians" in repr(resumed) and "importance" in repr(resumed)
    labels = [text.get_text() for text in resumed.plot(kind="histograms").legends[0].get_texts()]
    assert "Posterior medians: batch.estimator = posterior" in labels


def test_cluster_batch_equals_local_batch():
    distributed, analysis = pytest.importorskip("distributed"), load_linear(20)
    options = {"n_workers": 1, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        distributed.LocalCluster(processes=False, protocol="tcp", **options) as local,
        distributed.Client(local) as client,
    ):
        jax.tree.map(np.testing.assert_array_equal, analysis.batch(client=client).arrays, analysis.batch().arrays)


@opt_in
def test_small_flux_limited_mocks_match_sample_for_both_signs_of_the_slope():
    changes = {"method": "joint", "mock.size": 20, "sampler.draws": 5000}
    analysis = jaxsel.load("mocks", changes=changes).changed({"batch": {"estimator": "posterior", "realisations": 2}})
    # A negative slope must outweigh the prior odds against it, and needs a finite count of faint hosts.
    negative = {"mock.truth.relation.beta": -3.0, "hosts.slope": 1.0, "mock.log_host_err": 0.05}
    for sign, truth in ((1, {}), (-1, negative)):
        point = analysis.changed(truth | {"batch.sweep.method": ["joint"]})
        percentiles = stack_percentiles(point.batch())
        assert (np.sign(percentiles[:, 1]) == sign).all()
        assert compute_deviations(percentiles[1], sample_mock(point, 1)[1]).max() < 0.25


@opt_in
def test_population_batch_matches_sample():
    truth = {"black_holes": {"log_norm": -5.0, "log_knee": 7.5}}
    changes = {
        "black_holes": {"log_norm": {"start": -4.5}, "log_knee": {"start": 7.6}},
        "survey": {"area_deg2": 1000},
        "mock": {"truth": truth},
        "batch": {"estimator": "posterior", "realisations": 3},
        "fit": {"starts": 2},
    }
    analysis = jaxsel.load(apply_overrides(POPULATION_CONFIG, changes))
    batch = analysis.batch()
    assert batch.runs[0]["status"] == {"converged": 3} and batch.runs[0]["samplers"] == {"importance": 0, "nuts": 3}
    assert np.isnan(batch.fits()["pareto_k"]).all()
    assert compute_deviations(stack_percentiles(batch)[2], sample_mock(analysis, 2)[1]).max() < 0.15
