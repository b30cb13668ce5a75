"""A catalogue, compressed into weights on a small grid of luminosity, measured mass and redshift."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxsel.model import Scalar, TracedRows
from jaxsel.numerics import chebyshev
from jaxsel.population.population import LUMINOSITY_COLUMN, Population
from jaxsel.population.volume import Volume

SHEAR = 0.5  # the approximate slope of measured mass against luminosity, which the grid follows
MIN_SPAN = 1e-6  # of each axis, in dex, in case all objects are equal


class Grid(NamedTuple):
    """Nodes and weights that replace the sum over a catalogue's objects."""

    log_l: Float[Array, "node"]  # the grid's luminosities, followed by the outer nodes of the expected count
    measured_mass: Float[Array, "mass luminosity"]
    weights: Float[Array, "*subset mass luminosity"]  # by redshift node if the shape evolves, and by line if any
    interpolation: Float[Array, "inner_node luminosity"]  # to the expected count's nodes in the objects' range
    volumes: Float[Array, "count_node redshift"]  # of the inner nodes, followed by the outer ones
    object_count: Scalar
    mean_ln_1pz: Scalar


def compress_to_grid(
    model: Population, rows: TracedRows, volume: Volume, shape: tuple[int, int], redshift_count: int
) -> Grid:
    """Return the grid of `rows`. `shape` holds its numbers of masses and of luminosities.

    `redshift_count` is 0 unless the population's shape evolves.
    """
    weight, size = jnp.asarray(rows["weight"]), shape[1]
    # Padding rows must not extend the grid.
    log_l, log_mbh = (
        jnp.where(weight > 0, x, x[weight.argmax()])
        for x in map(jnp.asarray, (rows[LUMINOSITY_COLUMN], rows["log_mbh"]))
    )
    log_l = jnp.asarray(model.host_light.subtract(log_l))
    count = weight.sum()

    def compute_mean(values: jax.Array) -> jax.Array:
        return (weight * values).sum() / jnp.maximum(count, 1)

    # Nodes are evenly spaced in ln(l − faint + scale), so they are closest where most objects are.
    faint, span = log_l.min(), jnp.maximum(jnp.ptp(log_l), MIN_SPAN)
    scale = jnp.maximum(2 * compute_mean(log_l - faint), span / 10)
    stretch = jnp.log1p(span / scale)
    nodes = faint + scale * jnp.expm1(stretch * np.linspace(0, 1, size))

    def compute_position(log_l: jax.Array) -> jax.Array:
        return jnp.log1p((log_l - faint) / scale) / stretch

    residual = log_mbh - SHEAR * log_l
    low, half_span = residual.min(), jnp.maximum(jnp.ptp(residual), MIN_SPAN) / 2
    mass_position, luminosity_position = (residual - low) / half_span - 1, compute_position(log_l)

    def compute_grid_weights(object_weights: jax.Array) -> jax.Array:
        if object_weights.ndim > 1:
            return jax.lax.map(compute_grid_weights, object_weights)
        return chebyshev.compute_sum_weights(mass_position, luminosity_position, object_weights, shape)

    object_weights = weight
    if (error := model.mass_error).lines:
        object_weights = weight * (error.identify_lines(rows) == error.wavelengths[:, None])
    if redshift_count:
        redshift_weights = volume.compute_redshift_weights(jnp.log1p(rows["z"]), redshift_count)
        object_weights = jnp.einsum("ro,...o->r...o", redshift_weights, object_weights)

    # About one object is expected beyond each end of the grid, so a few nodes suffice there.
    bright, outer_count = nodes[-1], size // 32
    first, last = jnp.minimum(volume.log_l_range[0], faint), jnp.maximum(volume.log_l_range[1], bright)
    middle = jnp.minimum(bright + 0.6, (bright + last) / 2)
    below = volume.build_rule(first[None], faint[None], 2 * outer_count)
    above = volume.build_rule(jnp.stack([bright, middle]), jnp.stack([middle, last]), 3 * outer_count)
    inner = volume.build_rule(nodes[:-1], nodes[1:], 3)
    return Grid(
        log_l=jnp.concatenate([nodes, below.log_l, above.log_l]),
        measured_mass=low + half_span * (chebyshev.compute_nodes(shape[0])[:, None] + 1) + SHEAR * nodes,
        weights=compute_grid_weights(object_weights),
        interpolation=chebyshev.build_cubic_matrix(compute_position(inner.log_l), size),
        volumes=jnp.concatenate([inner.volumes, below.volumes, above.volumes]),
        object_count=count,
        mean_ln_1pz=compute_mean(jnp.log1p(rows["z"])),
    )
