"""Priors that differ between the mocks of a chunk, which share one `Objective`. They are passed with the rows."""

# The rows of this likelihood are a `DataWithPrior`, where those of its base class are columns.
# mypy: disable-error-code="override"

import dataclasses
from collections.abc import Collection, Sequence
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from jaxsel.inference.objective import Objective
from jaxsel.inference.optimise.problem import Problem
from jaxsel.model import Likelihood, Model, Scalar, StartValues
from jaxsel.parts.tree import get_parameter_values


class DataWithPrior(NamedTuple):
    """The rows or the prepared data of a mock, and the fields of `Objective` that define its prior."""

    data: PyTree[Array]
    prior_mean: Float[np.ndarray, "*sample parameter"]
    prior_precision: Float[np.ndarray, "*sample parameter"]
    prior_shape: Float[np.ndarray, "*sample 3 parameter"]


def attach_priors(problem: Problem, objectives: Sequence[Objective]) -> Problem:
    """Return `problem` with the prior of each of `objectives` included in the likelihood of one sample.

    The objectives repeat to fill the chunk, and their bounds are ignored. The likelihood must not be extended.
    """
    indices = np.arange(len(problem.valid_mask)) % len(objectives)
    priors = [(own.prior_mean, own.prior_precision, own.prior_shape) for own in objectives]
    rows = DataWithPrior(problem.rows, *(np.stack(arrays)[indices] for arrays in zip(*priors, strict=True)))
    shared = problem.objective
    flat = dataclasses.replace(shared, prior_precision=0 * shared.prior_precision, prior_shape=0 * shared.prior_shape)
    objective = dataclasses.replace(flat, likelihood=_LikelihoodTimesPrior(flat))
    return dataclasses.replace(problem, objective=objective, rows=rows, data_cache={})


class _LikelihoodTimesPrior(Likelihood[Model, DataWithPrior]):
    objective: Objective

    @property
    def noise(self) -> float:
        return self.objective.likelihood.noise

    def prepare(self, model: Model, rows: DataWithPrior) -> DataWithPrior:
        return rows._replace(data=self.objective.likelihood.prepare(model, rows.data))

    def drop_error_data(self, data: DataWithPrior) -> DataWithPrior:
        return data._replace(data=self.objective.likelihood.drop_error_data(data.data))

    def __call__(self, model: Model, data: DataWithPrior) -> Scalar:
        values = get_parameter_values(model)
        theta = jnp.stack([values[name] for name in self.objective.names])
        own = dataclasses.replace(
            self.objective,
            prior_mean=data.prior_mean,
            prior_precision=data.prior_precision,
            prior_shape=data.prior_shape,
        )
        return own.likelihood(model, data.data) + own.log_prior(theta)

    def estimate_starts(self, model: Model, rows: DataWithPrior, free_names: Collection[str]) -> list[StartValues]:
        return self.objective.likelihood.estimate_starts(model, rows.data, free_names)

    def estimate_error(self, model: Model, data: DataWithPrior) -> tuple[Scalar, Scalar]:
        return self.objective.likelihood.estimate_error(model, data.data)

    def refine(self) -> Self | None:
        finer = self.objective.refine_quadrature()
        return None if finer is None else type(self)(finer)
