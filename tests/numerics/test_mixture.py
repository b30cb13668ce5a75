import jax
import numpy as np
import pytest
from scipy.special import logsumexp

from jaxsel.numerics.mixture import log_mixture


def test_mixture_matches_scipy_far_into_its_tails(x64):
    rng = np.random.default_rng(0)
    x, centres, log_heights = rng.uniform(-20, 20, (50, 7)), rng.normal(size=(9, 7)), rng.normal(0, 30, (9, 7))
    log_heights[0] = -1e200
    expected = logsumexp(log_heights[:, None] - 5 * (x - centres[:, None]) ** 2, axis=0)
    assert np.asarray(jax.jit(log_mixture)(x, centres, 5.0, log_heights)) == pytest.approx(expected, abs=1e-11)
