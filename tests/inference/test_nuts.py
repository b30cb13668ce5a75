import threading
from concurrent.futures import ThreadPoolExecutor

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import signal, stats

from jaxsel.errors import InputError
from jaxsel.inference.nuts import SamplerSettings, diagnostics, kernel
from jaxsel.inference.nuts.flow import Flow
from jaxsel.inference.nuts.sampler import sample_posterior
from jaxsel.inference.nuts.transforms import Affine

LOWER, UPPER = np.full(3, -10.0), np.full(3, 10.0)
SHORT_RUN = SamplerSettings(draws=200, max_draws=200)


class ToyDensity(eqx.Module):
    """A normal density that can be curved, bimodal or truncated. Most tests use it, to share one compiled program."""

    mean: np.ndarray
    whitening: np.ndarray
    curvature: np.ndarray
    second_mode: np.ndarray  # the second mode's shift along θ₀, and ln of its weight
    upper_edge: np.ndarray

    def __call__(self, theta):
        def log_normal(x):
            return -jnp.sum((self.whitening @ x) ** 2) / 2

        x = theta - self.mean
        x = x.at[1].add(-self.curvature * x[0] ** 2)
        density = jnp.logaddexp(log_normal(x), self.second_mode[1] + log_normal(x.at[0].add(-self.second_mode[0])))
        return jnp.where(theta[0] <= self.upper_edge, density, -jnp.inf)


def build_density(
    widths=(1, 1, 1), correlation=0.0, mean=(0, 0, 0), curvature=0, second_mode=(0, 0), upper_edge=np.inf
):
    covariance = np.outer(widths, widths) * (correlation + (1 - correlation) * np.eye(3))
    whitening = np.linalg.inv(np.linalg.cholesky(covariance))
    return ToyDensity(*(np.array(value, float) for value in (mean, whitening, curvature, second_mode, upper_edge)))


class MemoryCheckpoint:
    def __init__(self, state=None):
        self.state, self.saved = state, []

    def load(self):
        return self.state

    def save(self, state):
        self.saved.append({name: np.array(array) for name, array in state.items()})


def assert_distribution(values, distribution, ess):
    assert stats.kstest(values.ravel(), distribution.cdf).statistic < 2.2 / np.sqrt(ess)


@pytest.mark.parametrize("vectorise", [False, True])
def test_ill_conditioned_normal_needs_few_steps_and_no_flow(vectorise):
    widths, mean, checkpoint = np.array([1e-4, 1, 0.02]), np.array([3, -1, 8]), MemoryCheckpoint()
    density = build_density(widths, 0.99, mean)
    chains = sample_posterior(
        density, LOWER, UPPER, mean, SamplerSettings(vectorise=vectorise), 0, checkpoint=checkpoint
    )
    assert chains.is_converged and chains.draws.shape == (4, 2000, 3) and chains.divergence_count == 0
    for k in range(3):
        assert_distribution(chains.draws[..., k], stats.norm(mean[k], widths[k]), chains.ess[k])
    assert chains.ess.min() / chains.gradient_evaluations > 0.1
    assert chains.leapfrog_steps.sum() < chains.gradient_evaluations < 1.01 * chains.leapfrog_steps.sum()
    assert chains.log_density == pytest.approx(
        np.log(2) - (((chains.draws - mean) @ density.whitening.T) ** 2).sum(2) / 2
    )
    assert not any(name.startswith("flow") for name in checkpoint.saved[-1])


def test_prior_is_flat_up_to_bounds():
    chains = sample_posterior(
        build_density((1e3, 0.01, 1), mean=(0, -10, 11)), LOWER, UPPER, [10, -10, 10], SamplerSettings(), 1
    )
    assert chains.is_converged and np.abs(chains.draws).max() <= 10
    distributions = stats.uniform(-10, 20), stats.halfnorm(-10, 0.01), stats.truncnorm(-21, -1, 11)
    for k, distribution in enumerate(distributions):
        assert_distribution(chains.draws[..., k], distribution, chains.ess[k])


@pytest.mark.parametrize("covariance", [None, np.full((3, 3), np.nan), -np.eye(3), 1e-20 * np.eye(3), 1e6 * np.eye(3)])
@pytest.mark.parametrize("chain_count", [1, 4])
def test_converges_from_inaccurate_covariance(covariance, chain_count):
    settings = SamplerSettings(chains=chain_count)
    chains = sample_posterior(
        build_density((1e-5, 1e-2, 1)), LOWER, UPPER, np.zeros(3), settings, 2, covariance=covariance
    )
    assert chains.is_converged
    assert chains.draws.std(axis=(0, 1)) == pytest.approx([1e-5, 1e-2, 1], rel=0.15)


@pytest.fixture(scope="module")
def curved_run():
    checkpoint = MemoryCheckpoint()
    arguments = build_density((1, 0.03, 1), curvature=0.5), LOWER, UPPER, np.zeros(3), SamplerSettings(flow_rounds=4), 3
    return arguments, sample_posterior(*arguments, checkpoint=checkpoint), checkpoint.saved


def test_flow_samples_curved_posterior_efficiently(curved_run):
    _, chains, saved = curved_run
    assert chains.is_converged and "flow_mix" in saved[-1] and saved[-1]["power"] == 1
    x, y, _ = np.moveaxis(chains.draws, 2, 0)
    assert_distribution(x, stats.norm(), chains.ess.min())
    assert_distribution(y - 0.5 * x**2, stats.norm(0, 0.03), chains.ess.min())
    assert chains.ess.min() / chains.gradient_evaluations > 0.02


def test_resumed_run_equals_uninterrupted_run(curved_run):
    arguments, chains, saved = curved_run
    for state in saved[0], saved[8], saved[-2], saved[-1]:  # before the flow, between its fits, sampling, and finished
        resumed = sample_posterior(*arguments, checkpoint=MemoryCheckpoint(state))
        for name, value in vars(chains).items():
            assert np.array_equal(getattr(resumed, name), value)


def test_proposals_weight_separated_modes():
    """Trajectories cannot cross the 12 standard deviations between the modes, so only Metropolis steps mix them."""
    density = build_density((0.1, 0.03, 1), curvature=0.5, second_mode=(1.2, -1))
    settings = SamplerSettings(flow_rounds=4, target_accept=0.98, draws=500)
    chains = sample_posterior(density, LOWER, UPPER, np.zeros(3), settings, 5, modes=[[1.2, 0.72, 0]])
    assert not chains.unconverged_mask.any()
    fraction = 1 / (1 + np.e)
    error = np.sqrt(fraction * (1 - fraction) / chains.ess[0])
    assert (chains.draws[..., 0] > 0.6).mean() == pytest.approx(fraction, abs=4 * error)


@pytest.fixture(scope="module")
def short_run(curved_run):
    density, lower, upper, start, _, seed = curved_run[0]
    checkpoint, settings = MemoryCheckpoint(), SamplerSettings(chains=64, vectorise=True, flow_rounds=4)
    return sample_posterior(density, lower, upper, start, settings, seed, checkpoint=checkpoint), checkpoint.saved


def test_short_vectorised_chains_give_the_default_posterior(curved_run, short_run):
    default, (short, saved) = curved_run[1], short_run
    assert short.is_converged and short.draws.shape[:2] == (64, 50) and "flow_mix" in saved[-1]
    for k in range(3):
        distance = stats.ks_2samp(short.draws[..., k].ravel(), default.draws[..., k].ravel()).statistic
        assert distance < 2.2 * np.sqrt(1 / short.ess[k] + 1 / default.ess[k])
    x, y, _ = np.moveaxis(short.draws, 2, 0)
    assert_distribution(y - 0.5 * x**2, stats.norm(0, 0.03), short.ess.min())


def test_resumed_run_keeps_the_chain_count_of_another_device(curved_run, short_run):
    (density, lower, upper, start, _, seed), (short, saved) = curved_run[0], short_run
    settings = SamplerSettings(vectorise=True, flow_rounds=4)
    resumed = sample_posterior(density, lower, upper, start, settings, seed, checkpoint=MemoryCheckpoint(saved[-3]))
    assert np.array_equal(resumed.draws, short.draws)


def test_short_chains_trapped_in_separate_modes_do_not_converge():
    settings = SamplerSettings(chains=64, vectorise=True, flow_rounds=0, max_draws=100)
    density = build_density((0.1, 1, 1), second_mode=(5, -1))
    chains = sample_posterior(density, LOWER, UPPER, np.zeros(3), settings, 6, modes=[[5, 0, 0]])
    assert chains.r_hat[0] > 1.1 and chains.ess[0] < 50 and chains.draws.shape[1] == 100


@pytest.mark.parametrize(
    ("given", "on_gpu", "expected"),
    [
        ({}, False, (4, 200, 2000, 20_000, 10, False)),
        ({}, True, (512, 50, 50, 2000, 5, True)),
        ({"chains": 512}, False, (512, 50, 50, 2000, 5, False)),
        ({"chains": 4}, True, (4, 200, 2000, 20_000, 10, True)),
        (
            {"warmup": 300, "draws": 30_000, "max_tree_depth": 8, "vectorise": False},
            True,
            (256, 300, 30_000, 30_000, 8, False),
        ),
        ({"max_draws": 1_000_000}, True, (4, 200, 2000, 1_000_000, 10, True)),
    ],
)
def test_defaults_follow_the_device_and_given_keys_win(given, on_gpu, expected):
    settings = SamplerSettings(**given).apply_defaults(on_gpu)
    names = "chains", "warmup", "draws", "max_draws", "max_tree_depth", "vectorise"
    assert tuple(getattr(settings, name) for name in names) == expected


def test_sampling_extends_to_min_ess_and_resumes_from_every_checkpoint():
    checkpoint, stages = MemoryCheckpoint(), []
    arguments = build_density(), LOWER, UPPER, np.zeros(3), SamplerSettings(draws=50, min_ess=1500)
    chains = sample_posterior(*arguments, 4, lambda *report: stages.append(report), checkpoint)
    assert chains.is_converged and chains.ess.min() >= 1500 and chains.draws.shape[1] < 1000
    assert stages[0][0] == "Warming up" and stages[-1] == ("Drawing", chains.draws.shape[1], chains.draws.shape[1])
    for state in [None, *checkpoint.saved]:
        assert np.array_equal(sample_posterior(*arguments, 4, checkpoint=MemoryCheckpoint(state)).draws, chains.draws)
    assert not np.array_equal(sample_posterior(*arguments, 5).draws[:, :50], chains.draws[:, :50])


def test_second_mode_prevents_convergence_unless_negligible():
    settings = SamplerSettings(draws=300, max_draws=500, flow_rounds=0)
    arguments = LOWER, UPPER, np.zeros(3), settings, 6
    chains = sample_posterior(build_density((0.1, 1, 1), second_mode=(5, -1)), *arguments, modes=[[5, 0, 0]])
    assert not chains.is_converged and chains.unconverged_mask[0] and chains.draws.shape[1] == 500
    chains = sample_posterior(build_density((0.1, 1, 1), second_mode=(5, -40)), *arguments, modes=[[5, 0, 0]])
    assert chains.draws[..., 0].max() < 1


def test_truncated_density_reports_divergences_without_nan():
    settings = SamplerSettings(flow_rounds=0, target_accept=0.6)
    chains = sample_posterior(build_density(upper_edge=1), LOWER, UPPER, [1.001, 0, 0], settings, 7)
    assert np.isfinite(chains.log_density).all() and chains.divergence_count > 0
    assert_distribution(chains.draws[..., 0], stats.truncnorm(-10, 1), chains.ess[0])
    with pytest.raises(InputError, match="zero"):
        sample_posterior(build_density(upper_edge=-11), LOWER, UPPER, np.zeros(3), SHORT_RUN, 7)


def test_concurrent_calls_in_float64_compile_once():
    traced_dtypes = []

    class NarrowNormal(eqx.Module):
        mean: np.ndarray

        def __call__(self, theta):
            traced_dtypes.append(theta.dtype)
            return -(((theta[0] - self.mean) / 1e-9) ** 2) / 2

    def sample_normal(mean):
        return sample_posterior(NarrowNormal(np.array(mean)), [0], [1], [mean], SHORT_RUN, 8)

    means = 0.3, 0.5, 0.7
    with ThreadPoolExecutor(len(means)) as executor:
        results = list(executor.map(sample_normal, means))
    for mean, chains in zip(means, results, strict=True):
        assert_distribution(chains.draws, stats.norm(mean, 1e-9), chains.ess[0])
        assert np.array_equal(chains.draws, sample_normal(mean).draws)
    assert traced_dtypes == [np.float64]


def test_new_data_traces_and_compiles_nothing(curved_run, caplog):
    checkpoint, settings = MemoryCheckpoint(), SamplerSettings(flow_rounds=1, draws=150, max_draws=150)
    density = build_density((1, 0.02, 2), mean=(0.5, 0, 1), curvature=0.7)
    with jax.log_compiles():
        sample_posterior(density, 2 * LOWER, UPPER, [0.5, 0, 1], settings, 4, None, checkpoint, covariance=np.eye(3))
    assert "flow_mix" in checkpoint.saved[-1] and not caplog.records


def test_chains_run_concurrently(monkeypatch):
    barrier, program = threading.Barrier(4, timeout=60), kernel._draw_one_chain
    arrival_indices = []

    def wait_and_draw(density, inputs, controls, *rest):
        if controls.transition_count >= 0:
            arrival_indices.append(barrier.wait())
        return program(density, inputs, controls, *rest)

    monkeypatch.setattr(kernel, "_draw_one_chain", wait_and_draw)
    sample_posterior(build_density(), LOWER, UPPER, np.zeros(3), SHORT_RUN, 9)
    assert set(arrival_indices) == {0, 1, 2, 3}


def test_affine_fit_is_exact_for_normal_from_few_points():
    rng = np.random.default_rng(0)
    root = np.eye(4) + 0.3 * rng.normal(size=(4, 4))
    covariance, u = root @ root.T, 30 * rng.normal(size=(6, 4))
    matrix = Affine(np.zeros(4), np.eye(4)).fit_draws(u, -u @ np.linalg.inv(covariance)).matrix
    assert matrix @ matrix.T == pytest.approx(covariance, abs=1e-3)


def test_flow_jacobian_and_inverse_match_finite_differences(x64):
    rng = np.random.default_rng(0)
    weights = Flow.build_rotation(3, rng).weights
    flow = Flow(jax.tree.map(lambda array: array + 0.1 * rng.normal(size=array.shape), weights))
    z, direction, forward = rng.normal(size=(2, 3)), np.array([1.0, -2, 0.5]), jax.jit(flow.__call__)

    def differentiate(function, point):
        return np.array([(function(point + step) - function(point - step)) / 2e-6 for step in 1e-6 * np.eye(3)])

    log_jacobians = [np.linalg.slogdet(differentiate(lambda z: np.array(forward(z)[0]), point))[1] for point in z]
    assert log_jacobians[1] - log_jacobians[0] == pytest.approx(
        float(forward(z[1])[1]) - float(forward(z[0])[1]), abs=1e-6
    )
    score = differentiate(lambda z: np.array(forward(z)[0]) @ direction + float(forward(z)[1]), z[0])
    recovered_z, recovered_score = flow.pull_back(np.array(forward(z[0])[0])[None], score[None])
    assert recovered_z[0] == pytest.approx(z[0]) and recovered_score[0] == pytest.approx(direction, abs=1e-6)


def draw_autoregressive(rho, length):
    noise = np.random.default_rng(0).normal(size=(4, length, 1))
    return signal.lfilter([1], [1, -rho], noise, axis=1)


@pytest.mark.parametrize("rho", [-0.3, 0, 0.9])
def test_ess_of_an_autoregressive_chain(rho):
    draws = draw_autoregressive(rho, 200_000)
    assert diagnostics.ess_bulk(np.exp(draws)) == pytest.approx(800_000 * (1 - rho) / (1 + rho), rel=0.1)
    assert diagnostics.r_hat(draws) < 1.005


def test_r_hat_detects_location_scale_trend_and_constant_chains():
    draws, first = draw_autoregressive(0, 1000), np.array([1, 0, 0, 0])[:, None, None]
    for unconverged in draws + first, draws * (1 + 2 * first), draws + np.linspace(0, 2, 1000)[:, None], 0 * draws:
        assert diagnostics.r_hat(unconverged) > 1.05
    assert diagnostics.ess_bulk(0 * draws) == diagnostics.ess_tail(0 * draws) == 0


def draw_superchains(rho, length, burn_in):
    """Return 1,024 autoregressive chains of 40 standard normal parameters, in 16 superchains."""
    rng = np.random.default_rng(0)
    noise = np.sqrt(1 - rho**2) * rng.normal(size=(1024, 1 + burn_in + length, 40))
    noise[:, 0] = np.tile(rng.normal(size=(16, 40)), (64, 1))
    return signal.lfilter([1], [1, -rho], noise, axis=1)[:, -length:]


def test_nested_diagnostics_accept_stationary_chains_that_split_r_hat_rejects():
    rho, length = 0.7, 10
    draws = draw_superchains(rho, length, burn_in=30)
    result = diagnostics.diagnose_superchains(draws, 16)
    lags = np.abs(np.subtract.outer(np.arange(length), np.arange(length)))
    expected_ess = len(draws) / (rho**lags).mean()
    assert result.r_hat.max() < 1.01 and diagnostics.r_hat(draws).min() > 1.1
    assert 0.8 * expected_ess < result.ess_bulk.mean() < expected_ess and result.ess_bulk.max() < 1.15 * expected_ess


def test_nested_diagnostics_detect_remembered_starts_scales_and_constant_chains():
    remembered = diagnostics.diagnose_superchains(draw_superchains(0.95, 10, burn_in=5), 16)
    assert remembered.r_hat.min() > 1.05 and remembered.ess_bulk.max() < 100
    draws = draw_superchains(0, 10, burn_in=0)[:1000, :, :1]  # the superchains differ in size
    draws[::16] *= 4
    assert diagnostics.diagnose_superchains(draws, 16).r_hat > 1.02
    assert diagnostics.diagnose_superchains(0 * draws, 16) == (np.inf, 0, 0)


def test_diagnostics_agree_with_arviz():
    arviz = pytest.importorskip("arviz")
    draws = draw_autoregressive(0.9, 501).round()
    assert diagnostics.r_hat(draws)[0] == pytest.approx(arviz.rhat(draws[..., 0]))
    assert diagnostics.ess_bulk(draws)[0] == pytest.approx(arviz.ess(draws[..., 0]))
    assert diagnostics.ess_tail(draws)[0] == pytest.approx(arviz.ess(draws[..., 0], method="tail", prob=(0.05, 0.95)))


@pytest.mark.parametrize("key, value", [("chains", 0), ("warmup", 5), ("target_accept", 1.0), ("max_r_hat", 0.01)])
def test_invalid_setting_error_names_key(key, value):
    with pytest.raises(InputError) as error:
        SamplerSettings(**{key: value})
    assert error.value.key == key
