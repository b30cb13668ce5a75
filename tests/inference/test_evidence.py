import numpy as np
import pytest
from cases import build_linear_config, simulate_linear_data
from scipy import integrate, special, stats

import jaxsel
from jaxsel.inference.evidence import integrate_density, integrate_prior
from jaxsel.inference.nuts.transforms import Box


def evaluate_banana(x):
    """Return ln of 5 times a normalised density, curved and with two unequal lobes."""
    first = np.logaddexp(stats.norm.logpdf(x[..., 0], -1.5, 0.4) - 1, stats.norm.logpdf(x[..., 0], 1, 0.7))
    return np.log(5 / (1 + np.exp(-1))) + first + stats.norm.logpdf(x[..., 1], x[..., 0] ** 2, 0.1)


@pytest.mark.parametrize("shape", [(4, 500), (1, 2000), (128, 12)])
def test_bridge_error_matches_scatter_about_known_integral(shape):
    pulls = []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        is_minor = rng.random(shape) < special.expit(-1)
        first = np.where(is_minor, rng.normal(-1.5, 0.4, shape), rng.normal(1, 0.7, shape))
        # Each draw is repeated, as in an autocorrelated chain.
        draws = np.stack([first, rng.normal(first**2, 0.1)], axis=-1).repeat(4, axis=1)[:, : shape[1]]
        box = Box(np.array([-400.0, -5.0]), np.array([400.0, 50.0]))
        evidence = integrate_density(evaluate_banana, box, draws, evaluate_banana(draws), seed)
        assert evidence.error < 0.05
        pulls.append((evidence.log_value - np.log(5)) / evidence.error)
    assert 0.5 < np.sqrt(np.mean(np.square(pulls))) < 1.5


@pytest.mark.parametrize(
    "free",
    [
        {"bounds": [0.1, 2.0]},
        {"bounds": [0.1, 2.0], "prior": "log_uniform"},
        {"bounds": [0.1, 2.0], "prior": "half_normal", "scale": 0.3},
        {"bounds": [0.1, 2.0], "prior": "half_cauchy", "scale": 0.3},
        {"bounds": [0.1, 2.0], "prior": "student_t", "scale": 0.3, "degrees": 5},
        {"bounds": [0.1, 2.0], "normal": [0.3, 0.5]},
        {"bounds": [0.1, 2.0], "normal": [-1.0, 0.1]},
        {"bounds": [0.1, 2.0], "normal": [3.0, 0.1]},
    ],
)
def test_prior_integral_matches_quadrature(free):
    config = build_linear_config(relation={"alpha": 8.4, "beta": 1.0, "sigma": free})
    samples = jaxsel.load(config, simulate_linear_data()).samples
    objective = samples.build_objective().with_priors(samples.build_priors())
    expected, _ = integrate.quad(lambda x: np.exp(objective.log_prior(np.array([x]))), 0.1, 2.0, epsabs=0)
    assert integrate_prior(objective) == pytest.approx(np.log(expected), abs=1e-6)
