"""Importance sampling of a density with two modes, whose coarse quadrature rule has a known error."""

import dataclasses

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from scipy import stats

from jaxsel import Free
from jaxsel.inference.batch.importance import PosteriorStart, sample_chunk
from jaxsel.inference.devices import DeviceLayout
from jaxsel.inference.objective import Objective
from jaxsel.inference.optimise.problem import Problem
from jaxsel.model import Likelihood
from jaxsel.parts.base import Number, Part, parameter
from jaxsel.parts.tree import get_free_parameters

MODES, WIDTH, FIRST_FRACTION = np.array([-4.0, 4.0]), 0.1, 0.3


class LocationModel(Part):
    location: Number = parameter(bounds=(-10, 10))


class BimodalLikelihood(Likelihood):
    """The coarse rule shifts both modes by `data["error"]`."""

    is_coarse: bool = eqx.field(static=True, default=True)

    def __call__(self, model, data):
        terms = -0.5 * ((model.location - MODES - self.is_coarse * data["error"]) / WIDTH) ** 2
        return jnp.logaddexp(*(terms + np.log([FIRST_FRACTION, 1 - FIRST_FRACTION]))) + data["offset"]

    def estimate_error(self, model, data):
        return self.is_coarse * data["error"], jnp.asarray(0.01)

    def refine(self):
        return dataclasses.replace(self, is_coarse=False) if self.is_coarse else None


def test_chunk_weighs_both_modes_and_refines_only_where_needed(x64):
    model = LocationModel(location=Free(0.0))
    objective = Objective.build(BimodalLikelihood(), model, get_free_parameters(model))
    rows = {"error": np.array([0.0, 0.5, 0.0, 0.0]), "offset": np.array([0.0, 0.0, -np.inf, 0.0])}
    problem = Problem(objective, rows, DeviceLayout(chunk_size=4), np.ones(4, bool))
    start = np.resize(MODES, (4, 1)), np.full((4, 1, 1), WIDTH**2), np.array([-10.0]), np.array([10.0])
    starts = PosteriorStart(*(np.stack([array] * 4) for array in start))

    result = sample_chunk(problem, starts, np.arange(4), np.arange(4) < 3, seed=0, min_ess=400)

    levels = (stats.norm.cdf([-1, 0, 1]) - [0, FIRST_FRACTION, FIRST_FRACTION]) / [0.3, 0.7, 0.7]
    expected = stats.norm.ppf(levels, MODES[[0, 1, 1]], WIDTH)
    np.testing.assert_allclose(result.percentiles[:2, :, 0], [expected, expected], atol=0.15 * WIDTH)
    assert result.is_precise[:2].all()
    assert result.is_reliable.tolist() == [True, True, False, False]  # a zero density, and an inactive sample
