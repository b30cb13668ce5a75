"""The public Python interface."""

import json
from pathlib import Path

import h5py
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cases import build_linear_config, fit_least_squares, simulate_linear_data
from scipy import stats

import jaxsel
from jaxsel import Free, InputError
from jaxsel.parts.eddington import Inactive
from jaxsel.parts.mass_error import MassError
from jaxsel.parts.relation import Relation

DATA = simulate_linear_data()


def compute_residuals(alpha):
    return DATA["log_mbh"] - alpha - (DATA["log_host"] - 11)


def compute_expected_log_likelihood(alpha):
    return stats.norm.logpdf(compute_residuals(alpha), 0, 0.4).sum()


@pytest.mark.filterwarnings("ignore:Explicitly requested dtype float64")  # of the caller's own float32 arithmetic
@pytest.mark.parametrize("is_x64", [False, True])
def test_log_likelihood_is_float64_under_jax_transformations(is_x64):
    analysis = jaxsel.load(build_linear_config(), DATA)

    def evaluate(alpha):
        return analysis.log_likelihood({"relation.alpha": alpha})

    with jax.enable_x64(is_x64):
        traced = jax.jit(evaluate)(8.5)  # first, so that the data are read under jit
        for value, alpha in [
            (traced, 8.5),
            (analysis.log_likelihood(), 8.3),
            (evaluate(8.4), 8.4),
            (jax.vmap(evaluate)(jnp.array([8.0, 8.25]))[1:], 8.25),
        ]:
            assert np.asarray(value).item() == pytest.approx(
                compute_expected_log_likelihood(alpha), rel=1e-12 if alpha != 8.25 or is_x64 else 1e-6
            )
        slope = compute_residuals(8.5).sum() / 0.16
        assert float(jax.grad(evaluate)(8.5)) == pytest.approx(slope, rel=1e-6)
        assert float(jax.jit(jax.grad(lambda alpha: -2 * evaluate(alpha)))(8.5)) == pytest.approx(-2 * slope, rel=1e-6)
        assert np.asarray(jax.jit(jax.vmap(jax.grad(evaluate)))(jnp.array([8.5]))) == pytest.approx([slope], rel=1e-6)
    assert not jax.config.jax_enable_x64


def test_log_likelihood_rejects_unknown_parameter_and_varies_zero_term():
    analysis = jaxsel.load(build_linear_config(), DATA)
    with pytest.raises(InputError, match=r"Did you mean 'relation\.alpha'"):
        analysis.log_likelihood({"relation.alpah": 8.0})
    noisy = analysis.log_likelihood({"mass_error.scatter": 0.3})
    assert float(noisy) == pytest.approx(stats.norm.logpdf(compute_residuals(8.3), 0, 0.5).sum())


def test_analysis_built_from_parts_matches_least_squares():
    relation = Relation(alpha=Free(8.3), beta=Free(1.0), sigma=Free(0.4), pivot=11)
    model = jaxsel.RelationModel(
        relation=relation, mass_error=MassError(scatter=0), eddington=Inactive(), method="simple"
    )
    fit = jaxsel.Analysis(model, DATA, fit={"calibrate": False}).fit()
    assert fit.values["relation.beta"] == pytest.approx(fit_least_squares(DATA)[0][1], abs=1e-5)


def test_linear_posterior_matches_student_t():
    flat = {name: {"prior": "flat"} for name in ("alpha", "beta", "sigma")}
    posterior = jaxsel.load(build_linear_config(relation=flat), DATA).sample()
    best, covariance, _ = fit_least_squares(DATA)
    beta, degrees_of_freedom = posterior.parameters["relation.beta"], 40 - 3  # one less for the flat prior on sigma
    exact = stats.t(degrees_of_freedom, best[1], np.sqrt(covariance[1, 1] * 40 / degrees_of_freedom))
    assert posterior.status == "converged" and beta["ess"] > 400 and beta["r_hat"] <= 1.01
    assert [beta["lower"], beta["value"], beta["upper"]] == pytest.approx(exact.ppf([0.1587, 0.5, 0.8413]), abs=0.012)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_to_arviz_preserves_draws():
    posterior = jaxsel.load(build_linear_config(), DATA).sample()
    np.testing.assert_array_equal(posterior.to_arviz().posterior["relation.beta"], posterior.draws["relation.beta"])


def test_result_round_trips_through_plain_hdf5(tmp_path):
    names = np.array([f"Žemė [bold]{i}" for i in range(40)])
    fit = jaxsel.load(build_linear_config(), DATA | {"name": names}).fit(seed=5, out=tmp_path / "fit.h5")
    with h5py.File(tmp_path / "fit.h5") as file:
        assert (file.attrs["format_version"], file.attrs["seed"]) == (1, 5) and file.attrs["device"].startswith("cpu")
        assert json.loads(file["config"][()])["relation"]["gamma"] == 0
        assert json.loads(file["versions"][()])["jax"] == jax.__version__
        np.testing.assert_array_equal(file["rows/log_mbh"], DATA["log_mbh"])
    restored = jaxsel.read(tmp_path / "fit.h5")
    assert (restored.summary(), restored.config, list(restored.rows["name"])) == (
        fit.summary(),
        fit.config,
        list(names),
    )
    jax.tree.map(np.testing.assert_array_equal, restored.arrays, fit.arrays)

    with h5py.File(tmp_path / "fit.h5", "r+") as file:
        file.attrs["format_version"] = 2
    with pytest.raises(InputError, match="newer jaxsel"):
        jaxsel.read(tmp_path / "fit.h5")


@pytest.mark.parametrize("kind", ["fit", "posterior", "batch", "study"])
def test_read_opens_format_1_results(kind):
    path = Path(__file__).parents[1] / "format_1" / f"{kind}.h5"
    result = jaxsel.read(path)
    with h5py.File(path) as file:
        assert result.summary() == json.loads(file["summary"][()])
    assert result.kind == kind and "relation.beta" in repr(result)
    assert jaxsel.load(result).model.method == "simple"
