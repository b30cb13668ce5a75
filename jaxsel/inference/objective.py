"""A likelihood as a function of a vector of free parameters, with their priors."""

import dataclasses
from collections.abc import Mapping
from types import ModuleType
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PyTree

from jaxsel.hardware import get_platform
from jaxsel.model import Likelihood, Model
from jaxsel.numerics.special import LN10
from jaxsel.parts.free import SEARCH_MARGIN, Prior, ResolvedFree
from jaxsel.parts.tree import assign_values, convert_to_float64, get_parameter_values
from jaxsel.programs import compile_program

MAX_LOG_COUNT_RATIO = 8.0  # dex between the expected and the observed count
CONVERSION_BLOCK_SIZE = 256  # points per compiled call, so that any number of draws shares one program


class Objective(eqx.Module):
    """ln L and ln prior as functions of the coordinates x, in which the optimiser and the sampler move.

    x equals the parameters θ, except for the free normalisation of an extended likelihood. Its coordinate is
    log(expected / observed count), which is independent of the other parameters and has a Jacobian of 1.

    Attributes:
        likelihood: The likelihood, at one level of quadrature refinement.
        model: The model, which supplies the fixed parameters.
        names: The dotted names of the free parameters, in the order of θ.
        start: The initial θ.
        lower: The lower bounds of θ.
        upper: The upper bounds of θ.
        prior_mean: The mean of each normal prior.
        prior_precision: The inverse variance of each normal prior, or 0 if there is none.
        prior_shape: Rows a, b and c of a further factor |θ|^−a (1 + c θ²)^−b in the prior.
        start_range: The lowest and the highest random start.
        is_search_limit: For `lower` and `upper`, whether the bound only keeps the search finite.
    """

    likelihood: Likelihood
    model: Model
    names: tuple[str, ...] = eqx.field(static=True)
    start: Float[np.ndarray, "parameter"]
    lower: Float[np.ndarray, "parameter"]
    upper: Float[np.ndarray, "parameter"]
    prior_mean: Float[np.ndarray, "parameter"]
    prior_precision: Float[np.ndarray, "parameter"]
    prior_shape: Float[np.ndarray, "3 parameter"]
    start_range: Float[np.ndarray, "2 parameter"]
    is_search_limit: Bool[np.ndarray, "2 parameter"]

    @classmethod
    def build(cls, likelihood: Likelihood, model: Model, free: Mapping[str, ResolvedFree]) -> Self:
        """Return the objective of a maximum-likelihood fit, whose only priors are the normal ones in `free`."""
        start = np.array([parameter.start for parameter in free.values()], float)
        search_range = np.array([parameter.search_range for parameter in free.values()], float).T
        start_range = np.array([parameter.prior_range for parameter in free.values()], float).T
        is_search_limit = np.abs(search_range - start_range) > 0.99 * SEARCH_MARGIN * np.diff(start_range, axis=0)
        mean, width = np.array([parameter.normal or (0, np.inf) for parameter in free.values()], float).T
        return cls(
            convert_to_float64(likelihood),
            convert_to_float64(model),
            tuple(free),
            start,
            lower=search_range[0],
            upper=search_range[1],
            prior_mean=mean,
            prior_precision=width**-2,
            prior_shape=np.zeros((3, len(free))),
            start_range=start_range,
            is_search_limit=is_search_limit,
        )

    def with_priors(self, priors: Mapping[str, Prior], log_scales: bool = False) -> Self:
        """Return the objective with `priors`, by parameter name, replacing those parameters' priors.

        With `log_scales`, the density is per logarithm of each of them that cannot reach zero. Its maximum then lies
        in the bulk of the posterior, and not in the neck of a funnel.
        """
        mean, precision, shape = self.prior_mean.copy(), self.prior_precision.copy(), self.prior_shape.copy()
        for name, prior in priors.items():
            index = self.names.index(name)
            match prior.kind:
                case "normal" | "half_normal":
                    mean[index], precision[index] = prior.mean, prior.scale**-2
                case "student_t" | "half_cauchy":
                    degrees = prior.degrees if prior.kind == "student_t" else 1.0
                    shape[1:, index] = (degrees + 1) / 2, 1 / (degrees * prior.scale**2)
            is_scale = prior.excludes_zero or self.start_range[0, index] > 0
            shape[0, index] = int(prior.kind == "log_uniform") - int(log_scales and is_scale)
        return dataclasses.replace(self, prior_mean=mean, prior_precision=precision, prior_shape=shape)

    @property
    def is_norm(self) -> Bool[np.ndarray, "parameter"]:
        """Whether each parameter is the normalisation of an extended likelihood."""
        return np.array([name == self.likelihood.normalisation for name in self.names])

    def is_at_search_limit(self, theta: Float[np.ndarray, "parameter"]) -> Bool[np.ndarray, "parameter"]:
        """Return whether each parameter lies on a bound that only keeps the search finite."""
        return (self.is_search_limit & (theta == np.stack([self.lower, self.upper]))).any(axis=0)

    def get_coordinate_bounds(self, xp: ModuleType = np) -> tuple[np.ndarray, np.ndarray]:
        """Return the lower and upper bounds of x. `xp` is `jax.numpy` in traced code."""
        return (
            xp.where(self.is_norm, -MAX_LOG_COUNT_RATIO, self.lower),
            xp.where(self.is_norm, MAX_LOG_COUNT_RATIO, self.upper),
        )

    def to_coordinates(self, theta: Float[np.ndarray, "parameter"]) -> Float[np.ndarray, "parameter"]:
        """Return x at θ, with the normalisation at its maximum-likelihood value."""
        return np.where(self.is_norm, 0.0, theta)

    def build_model(self, theta: Float[Array, "parameter"]) -> Model:
        """Return the model with its free parameters set to θ."""
        return assign_values(self.model, {name: theta[i] for i, name in enumerate(self.names)})

    def evaluate(
        self, x: Float[Array, "parameter"], data: PyTree[Array]
    ) -> tuple[Float[Array, "parameter"], Float[Array, ""]]:
        """Return θ and ln L at the coordinates x, for prepared `data`."""
        if not self.is_norm.any():
            return x, self.likelihood(self.build_model(x), data)
        model = self.build_model(jnp.where(self.is_norm, 0.0, x))
        total, count, expected = self.likelihood.compute_extended_terms(model, data)
        log_count_ratio, is_valid = x[self.is_norm.argmax()], (expected > 0) & jnp.isfinite(total)
        log_norm = log_count_ratio + jnp.log10(count / jnp.where(is_valid, expected, 1.0))
        log_likelihood = total + count * (LN10 * log_norm - jnp.exp(LN10 * log_count_ratio))
        return jnp.where(self.is_norm, log_norm, x), jnp.where(is_valid, log_likelihood, -jnp.inf)

    def log_prior[T: (np.ndarray, Array)](self, theta: T) -> T:
        """Return ln prior, up to a constant, for θ along the last axis."""
        xp, (power, tail, rate) = theta.__array_namespace__(), self.prior_shape
        normal = 0.5 * self.prior_precision * (theta - self.prior_mean) ** 2
        return -(
            normal + power * xp.log(xp.where(power != 0, abs(theta), 1.0)) + tail * xp.log(1 + rate * theta**2)
        ).sum(-1)

    def shift_parameters(self, offsets: Mapping[str, float]) -> Self:
        """Return the objective with `offsets` added, by name. A free parameter's start, bounds and prior all shift."""
        values = get_parameter_values(self.model)
        shift = np.array([offsets.get(name, 0.0) for name in self.names])
        return dataclasses.replace(
            self,
            model=assign_values(self.model, {name: values[name] + offset for name, offset in offsets.items()}),
            start=self.start + shift,
            lower=self.lower + shift,
            upper=self.upper + shift,
            prior_mean=self.prior_mean + shift,
            start_range=self.start_range + shift,
        )

    def refine_quadrature(self) -> Self | None:
        """Return the objective with the next finer quadrature rule, or None if this is the finest."""
        finer = self.likelihood.refine()
        return None if finer is None else dataclasses.replace(self, likelihood=convert_to_float64(finer))


class LogPosterior(eqx.Module):
    """The log posterior density of the coordinates x, given one sample's prepared `data`."""

    objective: Objective
    data: PyTree[Array]

    def __call__(self, x: Float[Array, "parameter"]) -> Float[Array, ""]:
        objective = self.objective
        theta, value = objective.evaluate(x, self.data)
        if objective.is_norm.any():
            value = jnp.where(jnp.all((theta >= objective.lower) & (theta <= objective.upper)), value, -jnp.inf)
        return value + objective.log_prior(theta)

    def to_parameters(self, x: Float[np.ndarray, "*batch parameter"]) -> Float[np.ndarray, "*batch parameter"]:
        """Return θ at the coordinates x."""
        if not self.objective.is_norm.any():
            return x
        point_count = x[..., 0].size
        blocks = np.resize(x, (-(-point_count // CONVERSION_BLOCK_SIZE), CONVERSION_BLOCK_SIZE, x.shape[-1]))
        return np.concatenate([_convert_block(self, block) for block in blocks])[:point_count].reshape(x.shape)


@compile_program
def _convert_block(density: LogPosterior, x: Float[Array, "point parameter"]) -> Float[Array, "point parameter"]:
    batch_size = None if get_platform() == "cpu" else CONVERSION_BLOCK_SIZE
    return jax.lax.map(lambda x: density.objective.evaluate(x, density.data)[0], x, batch_size=batch_size)
