"""The covariates' term of the relation. They are jointly normal given the host, so they integrate out analytically."""

import itertools
from collections.abc import Mapping
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp

from jaxsel.model import TracedRows
from jaxsel.numerics.arrays import JaxFloat
from jaxsel.numerics.factors import Factor
from jaxsel.parts.covariates import Covariate


class TrueCovariates(NamedTuple):
    """The normal distribution of the true covariates, by name, with means of `offsets` + `gains` · x."""

    parts: Mapping[str, Covariate]
    offsets: dict[str, JaxFloat]
    gains: dict[str, JaxFloat]
    covariances: dict[tuple[str, str], JaxFloat]

    @classmethod
    def build(cls, parts: Mapping[str, Covariate], pivot_distance: jax.Array, host_unit: JaxFloat) -> Self:
        """Return the distribution given only the host, which is `pivot_distance` + `host_unit` · x from the pivot."""

        def get_correlation(a: str, b: str) -> JaxFloat:
            pair = parts[a].pairs.get(b, parts[b].pairs.get(a))
            return float(a == b) if pair is None else pair.correlation

        return cls(
            parts,
            {name: part.mean + part.slope * pivot_distance for name, part in parts.items()},
            {name: part.slope * host_unit for name, part in parts.items()},
            {(a, b): get_correlation(a, b) * parts[a].width * parts[b].width for a in parts for b in parts},
        )

    def observe(self, rows: TracedRows) -> tuple[Factor, Self]:
        """Return the density of the measured covariates as a factor of x, and the distribution given them too."""
        density, state = Factor(), self
        for name in self.parts:  # one Kalman update for each, which needs no matrix inverse for each object
            _, offsets, gains, covariances = state
            variance, residual = covariances[name, name] + rows[f"{name}_err"] ** 2, rows[name] - offsets[name]
            density *= Factor.normal(0.0, jnp.sqrt(variance)).compose_affine(-residual, gains[name])
            weights = {a: covariances[a, name] / variance for a in self.parts}
            state = self._replace(
                offsets={a: offsets[a] + weights[a] * residual for a in self.parts},
                gains={a: gains[a] - weights[a] * gains[name] for a in self.parts},
                covariances={
                    (a, b): value - weights[a] * covariances[name, b] for (a, b), value in covariances.items()
                },
            )
        return density, state

    def compute_term(self) -> tuple[JaxFloat, JaxFloat, JaxFloat]:
        """Return the offset and gain of the mean of Σ coefficient (covariate − pivot), and its variance."""
        parts = self.parts.items()
        return (
            sum(part.coefficient * (self.offsets[name] - part.pivot) for name, part in parts),
            sum(part.coefficient * self.gains[name] for name, part in parts),
            sum(part.coefficient * self._compute_term_covariance(name) for name, part in parts),
        )

    def draw(self, residual: jax.Array, variance: jax.Array, deviates: jax.Array) -> TracedRows:
        """Draw the covariates at x = 0, given that μ is `residual` from its mean, about which it has this `variance`.

        `deviates` has a row for each covariate, and one more.
        """
        names = list(self.parts)
        matrix = jnp.array([self.covariances[pair] for pair in itertools.product(names, names)])
        deviations = dict(
            zip(names, jnp.linalg.cholesky(matrix.reshape(len(names), -1)) @ deviates[1 : 1 + len(names)], strict=True)
        )
        # Matheron's rule: draw without the condition, and then correct for the error in μ.
        error = residual - jnp.sqrt(variance - self.compute_term()[2]) * deviates[0]
        error -= sum(part.coefficient * deviations[name] for name, part in self.parts.items())
        return {
            name: self.offsets[name] + deviations[name] + self._compute_term_covariance(name) / variance * error
            for name in names
        }

    def _compute_term_covariance(self, name: str) -> JaxFloat:
        return sum(part.coefficient * self.covariances[name, other] for other, part in self.parts.items())
