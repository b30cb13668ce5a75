"""Draws from the selected population by tables of conditional quantiles, such as μ, then s and λ given μ."""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy.special import ndtri
from jaxtyping import Array, Float, Int, PRNGKeyArray

from jaxsel.model import TracedRows
from jaxsel.numerics.arrays import JaxFloat
from jaxsel.numerics.branches import SHARED_ERROR_AXIS, SIDE_AXES
from jaxsel.numerics.conditionals import compute_expectation, compute_marginal
from jaxsel.numerics.factors import Factor
from jaxsel.numerics.interpolation import interpolate_multilinear
from jaxsel.numerics.quadrature import build_normal_grid
from jaxsel.numerics.quantiles import locate_deviate, tabulate_quantiles
from jaxsel.relation.factors.integrand import Integrand
from jaxsel.relation.factors.terms import Terms

SURVEY_NODE_COUNT = 65  # of the tables that all objects of a mock survey share
SAMPLE_NODE_COUNT = 33  # of the tables of each object of a sample
MIN_PROBABILITY = 1e-12  # of a component; it keeps the thresholds finite

type RatioDensity = Callable[[jax.Array], Factor]  # from a mass, relative to its origin, to the density of log λ


class Components(NamedTuple):
    """The branch of the integrand that each object was drawn from."""

    shape: tuple[int, ...]  # see `Terms.component_shape`
    flat_index: Int[Array, "object"]

    def select(self, values: JaxFloat) -> jax.Array:
        """Return each object's element of an array that broadcasts over the components and the objects."""
        size = len(self.flat_index)
        flat = jnp.broadcast_to(values, (*self.shape, 1, 1, size)).reshape(-1, size)
        return flat[self.flat_index, jnp.arange(size)]

    def get_shared_deviate(self) -> jax.Array | None:
        """Return each object's shared error, if the components fix one."""
        if len(self.shape) + 3 < -SHARED_ERROR_AXIS:
            return None
        return jnp.asarray(build_normal_grid(self.shape[0])[0])[self.flat_index // math.prod(self.shape[1:])]


class QuantileTables(eqx.Module):
    """Quantiles of the true values, for each of several rows, at evenly spaced standard normal deviates."""

    marginal: Float[Array, "row component marginal_deviate"]  # of the variable that is drawn first
    conditional: dict[str, Float[Array, "row component marginal_deviate deviate"]]  # of the others, by column
    log_norms: Float[Array, "row component"]  # ln of the integral of the density
    marginal_name: str = eqx.field(static=True)
    component_shape: tuple[int, ...] = eqx.field(static=True)
    # With s drawn first, the ratios are tabulated at equispaced masses between these, and not at the first deviate.
    mass_range: Float[Array, "row component 2"] | None = None

    @classmethod
    def build(cls, terms: Terms, integrand: Integrand, ratios: RatioDensity | None) -> Self:
        """Tabulate `integrand`, and the Eddington ratios unless `ratios` is None."""
        (host, conditional, mass, host_axis, mass_axis), shape = integrand, terms.component_shape
        y, log_norms = _tabulate(mass * compute_marginal(host, conditional, terms.rule), SURVEY_NODE_COUNT, shape)
        x, _ = _tabulate(host * conditional.condition_on(y), SURVEY_NODE_COUNT, shape)
        tables = {"log_host": _arrange(host_axis.to_value(x), 2)}
        if ratios is not None:
            tables["log_edd"] = _arrange(_tabulate(ratios(y), SURVEY_NODE_COUNT, shape)[0], 2)
        return cls(_arrange(mass_axis.to_value(y), 1), tables, _arrange(log_norms, 0), "log_mbh", shape)

    @classmethod
    def build_from_hosts(cls, terms: Terms, integrand: Integrand, ratios: RatioDensity | None) -> Self:
        """Tabulate the same density with s drawn first, which needs no quadrature if its mass factor is analytic."""
        (host, conditional, mass, host_axis, mass_axis), shape = integrand, terms.component_shape
        x, log_norms = _tabulate(host * compute_expectation(conditional, mass, terms.rule), SAMPLE_NODE_COUNT, shape)
        y, _ = _tabulate(mass * Factor.normal(*conditional.evaluate(x)), SAMPLE_NODE_COUNT, shape)
        tables, mass_range = {"log_mbh": _arrange(mass_axis.to_value(y), 2)}, None
        if ratios is not None:
            y = jnp.linspace(y.min((0, 1)), y.max((0, 1)), SAMPLE_NODE_COUNT)
            tables["log_edd"] = _arrange(_tabulate(ratios(y), SAMPLE_NODE_COUNT, shape)[0], 2)
            mass_range = _arrange(mass_axis.to_value(y[:: SAMPLE_NODE_COUNT - 1]), 1)
        return cls(_arrange(host_axis.to_value(x), 1), tables, _arrange(log_norms, 0), "log_host", shape, mass_range)

    def choose_components(self, row: jax.Array, deviate: Float[Array, "object"]) -> Components:
        """Return a component for each object. `deviate` is unused if there is only one."""
        if not self.component_shape:
            return Components((), jnp.zeros(deviate.shape, jnp.int32))
        thresholds = _compute_thresholds(self.log_norms)
        is_above = deviate > interpolate_multilinear(thresholds, row, jnp.arange(thresholds.shape[1])[:, None])
        return Components(self.component_shape, is_above.sum(0))

    def draw(self, row: jax.Array, components: Components, deviates: Float[Array, "variable object"]) -> TracedRows:
        """Return true values from the first three `deviates`. A fractional `row` interpolates between rows."""
        first, second, ratio = locate_deviate(deviates[:3], self.marginal.shape[-1])
        index, second_name = (row, components.flat_index), "log_mbh" if self.marginal_name == "log_host" else "log_host"
        true = {
            self.marginal_name: interpolate_multilinear(self.marginal, *index, first),
            second_name: interpolate_multilinear(self.conditional[second_name], *index, first, second),
        }
        if self.mass_range is not None:
            low, high = self.mass_range[index].T
            first = (true["log_mbh"] - low) / (high - low) * (SAMPLE_NODE_COUNT - 1)
        if "log_edd" in self.conditional:
            true["log_edd"] = interpolate_multilinear(self.conditional["log_edd"], *index, first, ratio)
        return true


def draw_once(terms: Terms, integrand: Integrand, deviates: Float[Array, "3 row"]) -> tuple[Components, TracedRows]:
    """Return one draw of the true values for each row. It skips the tables, and so takes a fraction of their time."""
    (host, conditional, mass, host_axis, mass_axis), shape = integrand, terms.component_shape
    marginal = host * compute_expectation(conditional, mass, terms.rule)
    (x,), log_norms = _tabulate(marginal, SAMPLE_NODE_COUNT, shape, deviates[0])
    (y,), _ = _tabulate(mass * Factor.normal(*conditional.evaluate(x)), SAMPLE_NODE_COUNT, shape, deviates[1])
    components = Components(shape, (deviates[2, :, None] > _compute_thresholds(_arrange(log_norms, 0))).sum(1))
    return components, {
        "log_host": components.select(host_axis.to_value(x)),
        "log_mbh": components.select(mass_axis.to_value(y)),
    }


def _compute_thresholds(log_norms: Float[Array, "row component"]) -> Float[Array, "row boundary"]:
    """Return the normal deviates that separate the components."""
    return ndtri(jnp.clip(jnp.cumsum(jax.nn.softmax(log_norms), 1)[:, :-1], MIN_PROBABILITY, 1 - MIN_PROBABILITY))


def _tabulate(
    density: Factor, node_count: int, component_shape: tuple[int, ...], deviates: jax.Array | None = None
) -> tuple[jax.Array, jax.Array]:
    """Return `tabulate_quantiles` of each component, summed over the sides of the two measurements."""
    return tabulate_quantiles(density * Factor(jnp.zeros((*component_shape, 1, 1, 1))), node_count, SIDE_AXES, deviates)


def _arrange(quantiles: jax.Array, deviate_axis_count: int) -> jax.Array:
    """Return an array with the axes row, component, and then those of the deviates, in the order of the draws."""
    return quantiles.reshape(*quantiles.shape[:deviate_axis_count], -1, quantiles.shape[-1]).T


def draw_deviates(key: PRNGKeyArray, variable_count: int, object_count: int) -> Float[Array, "variable object"]:
    """Return standard normal deviates."""
    # Single precision halves the cost, and its tails extend past the ends of the tables.
    # The loop makes XLA store them, where it would otherwise recompute them inside each table look-up.
    keys = jax.random.split(key, variable_count)
    return jax.lax.map(lambda key: jax.random.normal(key, (object_count,), jnp.float32), keys).astype(float)
