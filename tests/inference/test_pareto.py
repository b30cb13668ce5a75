import jax
import numpy as np
import pytest
from scipy import stats

from jaxsel.inference.pareto import smooth_weights

pytestmark = pytest.mark.usefixtures("x64")

CAPACITY = 4096


def smooth_padded(log_ratios):
    padded = np.pad(log_ratios, (0, CAPACITY - len(log_ratios)), constant_values=-np.inf)
    return jax.device_get(jax.jit(smooth_weights)(padded, len(log_ratios)))


@pytest.mark.parametrize("shape", [-0.3, 0.2, 0.5, 1.0])
def test_pareto_k_recovers_the_shape_of_the_tail(shape):
    ratios = stats.genpareto(shape).ppf((np.arange(CAPACITY) + 0.5) / CAPACITY)
    assert smooth_padded(np.log(ratios)).pareto_k == pytest.approx(shape, abs=0.06)


@pytest.mark.parametrize("draw_count", [100, 1536, CAPACITY])
def test_padded_weights_match_arviz(draw_count):
    array_stats = pytest.importorskip("arviz_stats.base").array_stats
    log_ratios = 1000 + 1.5 * np.random.default_rng(0).standard_normal(draw_count)
    log_weights, pareto_k = array_stats.psislw(-log_ratios)  # it takes log-likelihoods
    smoothed = smooth_padded(log_ratios)
    np.testing.assert_allclose(smoothed.weights[:draw_count], np.exp(log_weights), rtol=1e-8)
    assert smoothed.pareto_k == pytest.approx(pareto_k, rel=1e-8)
    assert smoothed.ess == pytest.approx(1 / np.exp(2 * log_weights).sum())


def test_single_positive_ratio_has_infinite_pareto_k():
    smoothed = smooth_padded(np.where(np.arange(1000) == 3, 0.0, -np.inf))
    assert (smoothed.pareto_k, smoothed.ess, smoothed.weights[3]) == (np.inf, 1, 1)
