"""The volume that a survey covers at each luminosity, as weights for the expected count."""

import math
from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxsel.errors import InputError
from jaxsel.numerics import chebyshev
from jaxsel.parts.base import Range
from jaxsel.parts.black_holes import BlackHoles
from jaxsel.population.population import Population

CELL_COUNT = 2048  # in luminosity
REDSHIFT_COUNT = 512


class VolumeRule(NamedTuple):
    """A quadrature rule in luminosity, whose weights are volumes at each node of `Volume.ln_1pz`."""

    log_l: Float[Array, "node"]
    volumes: Float[Array, "node redshift"]


class Volume(eqx.Module):
    """∫ dl ∫ completeness · dV, up to each quasar luminosity, for each Lagrange polynomial of ln(1 + z)."""

    log_l_range: Float[np.ndarray, "2"]  # of the detectable quasars
    ln_1pz: Float[np.ndarray, "redshift"]  # the nodes of the polynomials
    cumulative: Float[np.ndarray, "edge redshift"]  # at evenly spaced luminosities

    @classmethod
    def build(cls, model: Population, log_l_range: Range, z_range: Range | None = None) -> Self:
        """Integrate on the host, so that the discontinuities of the limits and completeness stay out of the fit.

        `z_range` is a part of the survey's redshifts; by default, all of them.
        """
        selection = model.build_selection()
        near, far = np.log1p(z_range or model.z_range)
        panel_count = REDSHIFT_COUNT // 2
        unit_nodes = ((np.arange(panel_count)[:, None] + chebyshev.gauss_legendre(2)[0]) / panel_count).ravel()
        z = np.expm1(near + (far - near) * unit_nodes)
        shells = model.sky_fraction * selection.volume(z) * (1 + z) * (far - near) / REDSHIFT_COUNT
        low, high = (model.host_light.subtract(limit).clip(*log_l_range) for limit in selection.get_limits(z))
        if not np.any(low < high):
            raise InputError(
                f"its limits exclude all of the model's quasars, whose log_l2500 is {log_l_range[0]:.1f} to "
                f"{log_l_range[1]:.1f}. Check the limits, black_holes.range and eddington.range.",
                "survey",
            )
        edges = np.linspace(low.min(), high.max(), CELL_COUNT + 1)[:, None]
        visible_widths = np.diff(edges.clip(low, np.maximum(low, high)), axis=0)
        if selection.has_completeness:
            midpoints = (edges[:-1].clip(low, high) + edges[1:].clip(low, high)) / 2
            visible_widths *= selection.completeness(np.interp(midpoints, *model.host_light.tabulate()), z)
        # Enough nodes for the steepest density evolution that the default bounds allow, and more if the knees move.
        nodes = chebyshev.compute_nodes((16 if model.evolves else 12) * math.ceil((far - near) / 0.4))
        cells = visible_widths @ (shells[:, None] * chebyshev.build_interpolation_matrix(nodes, 2 * unit_nodes - 1))
        cumulative = np.cumsum(np.vstack([np.zeros(len(nodes)), cells]), axis=0)
        return cls(edges[[0, -1], 0], near + (far - near) * (nodes + 1) / 2, cumulative)

    def build_rule(self, starts: jax.Array, stops: jax.Array, node_count: int) -> VolumeRule:
        """Return `node_count` nodes in each panel, which integrate a polynomial against the volume."""
        unit_nodes = chebyshev.gauss_legendre(node_count)[0]
        slice_edges = (chebyshev.compute_nodes(32 + 12 * node_count) + 1) / 2
        starts, widths = starts[:, None], (stops - starts)[:, None]
        first, last = self.log_l_range
        position = ((starts + widths * slice_edges - first) / (last - first)).clip(0, 1) * CELL_COUNT
        cell = jnp.minimum(position.astype(int), CELL_COUNT - 1)
        table, fraction = jnp.asarray(self.cumulative), (position - cell)[..., None]
        slices = jnp.diff(table[cell] * (1 - fraction) + table[cell + 1] * fraction, axis=1)
        basis = chebyshev.build_interpolation_matrix(2 * unit_nodes - 1, slice_edges[1:] + slice_edges[:-1] - 1)
        volumes = basis.T @ slices
        return VolumeRule((starts + widths * unit_nodes).ravel(), volumes.reshape(-1, len(self.ln_1pz)))

    def build_uniform_rule(self, panel_count: int) -> VolumeRule:
        """Return a rule with equal panels over all detectable luminosities."""
        edges = jnp.linspace(self.log_l_range[0], self.log_l_range[1], panel_count + 1)
        return self.build_rule(edges[:-1], edges[1:], 3)

    def compute_max_volume(self, log_l: np.ndarray) -> np.ndarray:
        """Return Vmax = ∫ completeness · dV of each quasar luminosity, on the host."""
        first, last = self.log_l_range.tolist()
        edges, step = np.linspace(first, last, CELL_COUNT + 1, retstep=True)
        volumes = np.interp(log_l, edges[:-1] + step / 2, np.diff(self.cumulative.sum(1)) / step)
        return volumes * (log_l >= first) * (log_l <= last)

    def build_redshift_nodes(self, count: int) -> jax.Array:
        """Return `count` Chebyshev points in ln(1 + z), at which a population whose shape evolves is evaluated."""
        return self.ln_1pz[0] + (self.ln_1pz[-1] - self.ln_1pz[0]) * jnp.asarray(chebyshev.compute_nodes(count) + 1) / 2

    def compute_redshift_weights(self, ln_1pz: jax.Array, count: int) -> Float[Array, "redshift object"]:
        """Return the weights that interpolate from `build_redshift_nodes(count)` to each of `ln_1pz`."""
        position = (2 * (ln_1pz - self.ln_1pz[0]) / (self.ln_1pz[-1] - self.ln_1pz[0]) - 1).clip(-1, 1)
        return chebyshev.compute_lagrange_basis(position, count).T

    def count_objects(self, black_holes: BlackHoles, volumes: jax.Array, log_phi: jax.Array) -> jax.Array:
        """Return the expected number of objects, from ln of the luminosity function at the nodes of `volumes`.

        If the population's shape evolves, `log_phi` has a first axis over `build_redshift_nodes`.
        """
        evolved = volumes * jnp.exp(black_holes.log_evolution(jnp.asarray(self.ln_1pz)))
        if log_phi.ndim == 2:
            node_sets = map(chebyshev.compute_nodes, (len(log_phi), len(self.ln_1pz)))
            by_redshift = jnp.matmul(chebyshev.build_interpolation_matrix(*node_sets), log_phi).T
            log_phi = jax.lax.stop_gradient(by_redshift).max(1)
            evolved *= jnp.exp((by_redshift - log_phi[:, None]).clip(-100, 1))  # LOG_ZERO leaves huge rounding errors
        # A weight can round below zero where the volume vanishes. The cap keeps the count and its gradient finite.
        return (jnp.maximum(evolved.sum(1), 0) * jnp.exp(jnp.minimum(log_phi, 300.0))).sum()
