"""The proposal distribution of importance sampling: a mixture of multivariate t distributions.

Its variables are angles a in (−π/2, π/2), with θ = lower + (upper − lower) (1 + sin a) / 2. Near a bound that is a
square root, so a density that is finite at the bound, such as that of a small scatter, has no long tail in a.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri
from jaxtyping import Array, Float

from jaxsel.inference.optimise.angles import MIN_CURVATURE

COMPONENT_WIDTHS = np.array([1.0, 1.0, 1.0, 2.0])  # at the start, in standard errors
COMPONENT_COUNT = len(COMPONENT_WIDTHS)
DEGREES_OF_FREEDOM = 6  # even, so that χ² is the logarithm of a product of uniform deviates
DEFENSIVE_FRACTION = 0.2  # of the draws, which the components share equally whatever their fitted fractions


class Proposal(NamedTuple):
    """The fraction, the centre and the Cholesky factor of the scale matrix of each component."""

    fractions: Float[Array, "component"]
    centres: Float[Array, "component parameter"]
    roots: Float[Array, "component parameter parameter"]

    @classmethod
    def build(
        cls,
        maxima: Float[Array, "component parameter"],
        covariances: Float[Array, "component parameter parameter"],
        lower: Float[Array, "parameter"],
        upper: Float[Array, "parameter"],
    ) -> Self:
        """Return a mixture with a component near each of `maxima`, which are values of θ and may repeat."""
        half_width, size = (upper - lower) / 2, len(lower)
        margin = 0.5 * jnp.minimum(jnp.sqrt(jnp.diagonal(covariances, axis1=1, axis2=2)), half_width)
        centres = jnp.arcsin((jnp.clip(maxima, lower + margin, upper - margin) - lower) / half_width - 1)
        derivatives = half_width * jnp.cos(centres)
        precisions = jnp.linalg.inv(covariances / (derivatives[:, :, None] * derivatives[:, None]))
        roots = jnp.linalg.cholesky(jnp.linalg.inv(precisions + MIN_CURVATURE * np.eye(size)))
        # Equal components would stay equal under `refit`, so each is offset in another direction.
        offsets = 0.5 * np.cos(
            2 * np.pi * np.arange(COMPONENT_COUNT)[:, None] / COMPONENT_COUNT + 2.4 * np.arange(size)
        )
        return cls(
            jnp.full(COMPONENT_COUNT, 1 / COMPONENT_COUNT, float),
            centres + (roots * offsets[:, None]).sum(-1),
            roots * COMPONENT_WIDTHS[:, None, None],
        )

    @property
    def uniform_count(self) -> int:
        """The number of uniform deviates in one draw: for its component, its direction and its χ²."""
        return 1 + self.centres.shape[1] + DEGREES_OF_FREEDOM // 2

    def draw(self, uniforms: Float[Array, "uniform draw"]) -> Float[Array, "parameter draw"]:
        """Transform deviates that are uniform in (0, 1) into draws."""
        size = self.centres.shape[1]
        component = (uniforms[0] > jnp.cumsum(self.fractions)[:-1, None]).sum(0)
        chi_squared = -2 * jnp.log(uniforms[size + 1 :].prod(0))
        deviates = ndtri(uniforms[1 : size + 1]) * jnp.sqrt(DEGREES_OF_FREEDOM / chi_squared)
        return self.centres[component].T + jnp.einsum("dij,jd->id", self.roots[component], deviates)

    def compute_densities(self, angles: Float[Array, "parameter draw"]) -> Float[Array, "component draw"]:
        """Return each component's term of the density, up to a factor that all proposals share."""
        deviates = jnp.linalg.inv(self.roots) @ (angles - self.centres[..., None])
        peaks = self.fractions / jnp.diagonal(self.roots, axis1=1, axis2=2).prod(1)
        kernel = jax.lax.rsqrt(1 + (deviates**2).sum(1) / DEGREES_OF_FREEDOM)
        return peaks[:, None] * kernel ** (DEGREES_OF_FREEDOM + len(angles))

    def refit(self, angles: Float[Array, "parameter draw"], weights: Float[Array, "draw"]) -> Self:
        """Take one step of expectation–maximisation. `weights` must sum to their effective sample size.

        Each scale matrix becomes a covariance, so the component is wider than its draws. The current values count as
        further draws, which regularises a component that has few.
        """
        densities, prior_count = self.compute_densities(angles), 2 * len(angles)
        weights = weights * densities / densities.sum(0)
        counts = weights.sum(1)
        centres = (weights @ angles.T + self.centres) / (counts[:, None] + 1)
        offsets = angles - centres[..., None]
        scatters = (weights[:, None] * offsets) @ offsets.mT + prior_count * self.roots @ self.roots.mT
        fractions = (1 - DEFENSIVE_FRACTION) * counts / counts.sum() + DEFENSIVE_FRACTION / COMPONENT_COUNT
        return type(self)(fractions, centres, jnp.linalg.cholesky(scatters / (counts[:, None, None] + prior_count)))
