import json
import os
import subprocess

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cases import JAXSEL_COMMAND, LINEAR_TOML, build_linear_config, fit_least_squares

import jaxsel
from jaxsel import Free, InputError
from jaxsel.inference import summaries
from jaxsel.inference.batch import runner
from jaxsel.inference.objective import Objective
from jaxsel.model import Likelihood, Simulator
from jaxsel.parts.base import Number, Part, parameter
from jaxsel.parts.tree import get_free_parameters

RELATION_PARAMETERS = ["relation.alpha", "relation.beta", "relation.sigma"]


def stack_values(batch, run=0):
    return np.column_stack(list(batch.fits(run)["value"].values()))


@pytest.fixture(scope="module")
def flux_limited_batch():
    return jaxsel.load("mocks").batch()


def test_joint_recovers_the_truth(flux_limited_batch):
    run = flux_limited_batch.runs[0]
    assert run["sweep"] == {"method": "joint"}
    assert run["status"]["converged"] + run["status"].get("at_bound", 0) >= 990
    for name in RELATION_PARAMETERS:
        assert run["parameters"][name]["value"] == pytest.approx(run["parameters"][name]["truth"], abs=0.03)
        assert 0.63 <= run["parameters"][name]["coverage"] <= 0.73


def test_uncorrected_fit_is_biased(flux_limited_batch):
    beta = flux_limited_batch.runs[1]["parameters"]["relation.beta"]
    assert beta["upper"] < beta["truth"] - 0.2 and beta["coverage"] < 0.05


def test_batch_fit_matches_least_squares_of_its_mock():
    analysis = jaxsel.load(build_linear_config(batch={"realisations": 20}))
    batch = analysis.batch(seed=7)
    for k in (0, 19):
        best, covariance, scatter = fit_least_squares(analysis.mock(seed=7, realisation=k))
        np.testing.assert_allclose(stack_values(batch)[k], [*best, scatter], atol=2e-4)
        assert batch.fits()["error"]["relation.beta"][k] == pytest.approx(np.sqrt(covariance[1, 1]), rel=0.02)


def test_realisation_depends_on_seed_but_not_on_layout_or_count():
    default = stack_values(jaxsel.load(build_linear_config(batch={"realisations": 700})).batch(seed=1))
    wide = stack_values(
        jaxsel.load(build_linear_config(batch={"realisations": 100, "chunk": 24, "width": 8})).batch(seed=1)
    )
    other = stack_values(jaxsel.load(build_linear_config(batch={"realisations": 100})).batch(seed=2))
    np.testing.assert_allclose(wide, default[:100], atol=1e-8)
    assert not np.isin(other, default).any()


def test_batch_on_several_devices_matches_one_device(tmp_path):
    (tmp_path / "line.toml").write_text(LINEAR_TOML)
    arguments = ["--set", "batch={realisations=100, chunk=48, width=4}", "--out", tmp_path / "b.h5", "--json"]
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "3"}
    process = subprocess.run(
        [*JAXSEL_COMMAND, "batch", tmp_path / "line.toml", *arguments], env=environment, capture_output=True
    )
    assert json.loads(process.stdout)["device"].startswith("3 × cpu"), process.stderr
    default = jaxsel.load(build_linear_config(batch={"realisations": 100})).batch()
    np.testing.assert_allclose(stack_values(jaxsel.read(tmp_path / "b.h5")), stack_values(default), atol=1e-8)


def test_sweep_compiles_once_and_shares_mocks():
    jaxsel.load(build_linear_config(batch={"realisations": 50})).batch()
    sweep = {"mock.truth.relation.alpha": [8.0, 9.0], "relation": {"beta": {"start": [0.5, 1.5]}}}
    compiled = []

    def record_compilation(event, *_, **__):
        compiled.extend([event] if "jaxpr_to_mlir" in event else [])

    jax.monitoring.register_event_duration_secs_listener(record_compilation)
    try:
        batch = jaxsel.load(build_linear_config(batch={"realisations": 50, "sweep": sweep})).batch()
        assert not compiled
        jax.jit(lambda x: x + 1)(1)
        assert compiled
    finally:
        jax.monitoring.unregister_event_duration_listener(record_compilation)
    assert [run["parameters"]["relation.alpha"]["truth"] for run in batch.runs] == [8.0, 8.0, 9.0, 9.0]
    np.testing.assert_allclose(stack_values(batch, 0), stack_values(batch, 1), atol=2e-3)


def test_batch_rejects_free_parameter_without_truth():
    config = build_linear_config()
    config["mock"] = {"truth": {"relation": {"alpha": 8.46, "beta": 1.05}}}
    with pytest.raises(InputError, match=r"mock\.truth\.relation\.sigma"):
        jaxsel.load(config).batch()


def test_truth_overrides_kind():
    truth = {"hosts": {"kind": "schechter", "log_knee": 11.0, "slope": 1.0}}
    hosts = jaxsel.load(build_linear_config(mock={"size": 20_000, "truth": truth})).mock()["log_host"]
    assert np.mean(10 ** (hosts - 11)) == pytest.approx(2, abs=0.03)


class ExponentialModel(Part):
    rate: Number = parameter(bounds=(0.1, 10))


class ExponentialLikelihood(Likelihood):
    def __call__(self, model, data):
        return jnp.sum(jnp.log(model.rate) - model.rate * data["time"])

    def estimate_error(self, model, data):
        return jnp.zeros(()), jnp.ones(())

    def refine(self):
        return None


class ExponentialSimulator(Simulator):
    """Returns NaN in about one mock of five."""

    def __call__(self, key):
        time = jax.random.exponential(key, (30,)) / 2
        return {"time": jnp.where(time[0] < 0.11, jnp.nan, time), "weight": jnp.ones(30)}


@pytest.mark.parametrize("width", [1, 8])
def test_failed_fit_does_not_affect_others_in_a_custom_model(width, x64):
    model = ExponentialModel(rate=Free(1.0))
    job = runner.BatchJob(
        ExponentialSimulator(),
        Objective.build(ExponentialLikelihood(), model, get_free_parameters(model)),
        0,
        30,
        width,
        64,
    )
    records = np.sort(np.concatenate(list(runner.run_locally(job, np.arange(64)))), order="index")
    expected = 1 / np.asarray(runner.draw_mocks(ExponentialSimulator(), 0, np.arange(64), job.layout)["time"]).mean(1)

    np.testing.assert_allclose(records["value"][:, 0], expected, rtol=1e-3)
    failed = np.isnan(expected).sum()
    assert failed > 3
    assert summaries.summarise_fits(records, ("rate",), {})["status"] == {"converged": 64 - failed, "failed": failed}
