"""The evidence and the cross-validation of posteriors, against integrals that share no code with jaxsel."""

import functools

import arviz
import numpy as np
import pytest
from cases import POPULATION_CONFIG, build_linear_config, opt_in, simulate_linear_data
from scipy import special, stats

import jaxsel

DATA = simulate_linear_data()


@functools.cache
def sample_line(is_slope_free=True):
    relation = {} if is_slope_free else {"beta": {"start": 0.4, "normal": [0.4, 1e-3]}}
    return jaxsel.load(build_linear_config(relation=relation, sampler={"draws": 500}), DATA).sample()


def evaluate_log_prior(prior, values):
    """Return ln of a summary's prior, normalised between its bounds."""
    low, high = prior["bounds"]
    distribution = {
        "flat": lambda: stats.uniform(low, high - low),
        "normal": lambda: stats.norm(prior["mean"], prior["scale"]),
        "student_t": lambda: stats.t(prior["degrees"], scale=prior["scale"]),
    }[prior["kind"]]()
    return distribution.logpdf(values) - np.log(distribution.cdf(high) - distribution.cdf(low))


def integrate_on_grid(posterior, evaluate_terms, node_count):
    """Return ln Z by the midpoint rule, over twice the range of the draws, and ln Z without each object."""
    priors, axes, log_cell = posterior.summary()["priors"], {}, 0.0
    for name, draws in posterior.draws.items():
        margin = np.ptp(draws) / 2
        edges = np.linspace(*np.clip([draws.min() - margin, draws.max() + margin], *priors[name]["bounds"]), node_count)
        axes[name], log_cell = (edges[1:] + edges[:-1]) / 2, log_cell + np.log(edges[1] - edges[0])
    grid = dict(zip(axes, np.meshgrid(*axes.values(), indexing="ij", sparse=True), strict=True))
    terms = evaluate_terms(*(values[..., None] for values in grid.values()))
    log_density = terms.sum(-1) + sum(evaluate_log_prior(priors[name], grid[name]) for name in grid) + log_cell
    return special.logsumexp(log_density), special.logsumexp(log_density[..., None] - terms, tuple(range(len(axes))))


def evaluate_line(alpha, beta, sigma):
    return stats.norm.logpdf(DATA["log_mbh"], alpha + beta * (DATA["log_host"] - 11), sigma)


def test_evidence_and_cross_validation_match_direct_integration():
    posterior = sample_line()
    summary, (expected, without_each) = posterior.summary(), integrate_on_grid(posterior, evaluate_line, 41)
    assert summary["log_evidence"] == pytest.approx(expected, abs=0.05) and summary["log_evidence_error"] < 0.03
    np.testing.assert_allclose(posterior.arrays["loo"]["elpd"], expected - without_each, atol=0.06)
    assert summary["loo"]["elpd"] == pytest.approx(np.sum(expected - without_each), abs=0.3)
    assert summary["loo"]["effective_parameters"] == pytest.approx(3, abs=1)


def test_evidence_of_two_parameters_allows_for_truncated_priors():
    alpha = {"start": 8.5, "normal": [8.0, 0.5], "bounds": [8.45, 9.0]}  # its low bound cuts through the posterior
    relation = {"alpha": alpha, "beta": 1.05, "sigma": {"start": 0.3, "bounds": [0.1, 0.35]}}
    posterior = jaxsel.load(build_linear_config(relation=relation, sampler={"draws": 500}), DATA).sample()
    expected, _ = integrate_on_grid(posterior, lambda alpha, sigma: evaluate_line(alpha, 1.05, sigma), 201)
    assert posterior.summary()["log_evidence"] == pytest.approx(expected, abs=0.05)


@pytest.mark.slow
def test_evidence_of_five_parameters_matches_direct_integration():
    hosts = {"mean": {"start": 10.5, "bounds": [9, 12]}, "width": {"start": 0.5, "bounds": [0.1, 2]}}
    data = simulate_linear_data(30) | {"log_host_err": np.full(30, 0.2), "log_mbh_err": np.full(30, 0.1)}
    posterior = jaxsel.load(build_linear_config(method="joint", hosts=hosts, sampler={"draws": 500}), data).sample()
    observed = np.column_stack([data["log_host"], data["log_mbh"]])
    (host_mean, mass_mean), scatter = observed.mean(0), np.cov(observed, rowvar=False, bias=True)

    def evaluate_total(alpha, beta, sigma, mean, width):
        """The measured pairs are bivariate normal, so ln L depends only on their mean and covariance."""
        xx, xy, yy = width**2 + 0.2**2, beta * width**2, (beta * width) ** 2 + sigma**2 + 0.1**2
        dx, dy, determinant = host_mean - mean, mass_mean - alpha - beta * (mean - 11), xx * yy - xy**2
        form = yy * (scatter[0, 0] + dx**2) - 2 * xy * (scatter[0, 1] + dx * dy) + xx * (scatter[1, 1] + dy**2)
        return -30 * (np.log(2 * np.pi) + 0.5 * np.log(determinant) + 0.5 * form / determinant)

    expected, _ = integrate_on_grid(posterior, evaluate_total, 23)
    assert posterior.summary()["log_evidence"] == pytest.approx(expected, abs=0.05)


@pytest.mark.slow
@opt_in
def test_evidence_of_a_population_allows_for_its_coordinates():
    truth = jaxsel.load(POPULATION_CONFIG, changes={"survey.area_deg2": 3000})  # enough objects for the fast grid
    free = {"log_norm": {"start": -5.0, "normal": [-4.5, 0.5]}, "evolution": {"start": 0.0, "bounds": [-10, 15]}}
    sampler = {"draws": 400, "flow_rounds": 0}
    analysis = jaxsel.load(truth.config, truth.mock(), {"black_holes": free, "sampler": sampler, "fit.starts": 1})
    posterior = analysis.sample()
    count, log_norm = posterior.summary()["n"], posterior.best["black_holes.log_norm"]

    def evaluate_total(log_norms, evolutions):
        """ln L depends on the normalisation only through the Poisson term."""
        points = [{"black_holes.log_norm": log_norm, "black_holes.evolution": value} for value in evolutions.flat]
        values = [[analysis.log_likelihood(point), analysis.expected_count(point)] for point in points]
        (at_reference, expected_count), factor = np.transpose(values)[..., None], 10 ** (log_norms - log_norm)
        return at_reference + count * np.log(factor) - expected_count * (factor - 1)

    expected, _ = integrate_on_grid(posterior, evaluate_total, 41)
    assert posterior.summary()["log_evidence"] == pytest.approx(expected, abs=0.05)
    assert "loo" not in posterior.summary() and "log_likelihood" not in posterior.to_arviz()


def test_arviz_loo_agrees_with_the_summary(tmp_path):
    sample_line().save(tmp_path / "line.h5")
    posterior = jaxsel.read(tmp_path / "line.h5")
    tree = posterior.to_arviz()
    expected = evaluate_line(*(draws[..., None] for draws in posterior.draws.values()))
    np.testing.assert_allclose(tree["log_likelihood"]["objects"], expected, atol=1e-6)
    scores, summary = arviz.loo(tree), posterior.summary()["loo"]
    assert [scores.elpd, scores.se] == pytest.approx([summary["elpd"], summary["error"]], abs=0.05)
    assert "log_likelihood" not in posterior.to_arviz(log_likelihood=False)


def test_comparison_of_posteriors_pairs_their_objects():
    free, shallow = sample_line(), sample_line(is_slope_free=False)
    summary = jaxsel.compare({"shallow": shallow, "free": free}).summary()
    (free_evidence, free_without), (shallow_evidence, shallow_without) = (
        integrate_on_grid(posterior, evaluate_line, 41) for posterior in (free, shallow)
    )
    differences = (shallow_evidence - shallow_without) - (free_evidence - free_without)
    best, other = summary["models"]
    assert (best["model"], best["delta_log_evidence"], best["delta_elpd_loo"]) == ("free", 0, 0)
    assert other["delta_log_evidence"] == pytest.approx(shallow_evidence - free_evidence, abs=0.1)
    assert other["delta_elpd_loo"] == pytest.approx(differences.sum(), abs=0.4)
    assert other["delta_elpd_loo_error"] == pytest.approx(np.sqrt(40) * differences.std(), rel=0.05)

    reversed_data = {name: column[::-1] for name, column in DATA.items()}
    repeated = jaxsel.load(free.config, reversed_data).sample()
    assert max(model["delta_elpd_loo_error"] for model in jaxsel.compare(free, repeated).summary()["models"]) < 0.3
