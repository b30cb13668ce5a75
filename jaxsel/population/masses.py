"""The integral over true mass at a fixed luminosity.

It runs between the masses at which λ leaves its range, and is split where the efficiency is clipped. Those masses
depend on the parameters, and so do the nodes, which keeps the gradient correct.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient
from jax.scipy.special import ndtr, ndtri
from jaxtyping import Array, Float

from jaxsel.numerics.chebyshev import gauss_legendre
from jaxsel.numerics.mixture import log_mixture
from jaxsel.numerics.special import LOG_SQRT_2PI, log_sum_exp
from jaxsel.numerics.xla_workarounds import log, prevent_recomputation, target_gpu
from jaxsel.parts.base import Range
from jaxsel.parts.discs import Disc
from jaxsel.parts.eddington import PIVOT_MASS
from jaxsel.parts.efficiency import LOG_EFFICIENCY_RANGE, Efficiency
from jaxsel.population.mass_error import VirialMassError
from jaxsel.population.population import Population

LOG_ZERO = -1e200  # a finite ln 0, which cannot produce NaN
MIN_SLOPE = 1e-6  # of log λ against log mass, in the denominator of a Newton step
OFFSET_PROPOSAL_WIDTH = 2.0  # of the normal whose quantiles place the offsets, in units of the scatter


@dataclasses.dataclass(frozen=True)
class MassRule:
    """The static choices of the quadrature over true mass."""

    mass_count: int  # nodes in each segment of the range of mass
    offset_count: int  # nodes in each of five panels across the scatter of the efficiency; 0 if it has none
    is_non_monotonic: bool  # as in `LuminosityScan`


class MassNodes(NamedTuple):
    """A quadrature rule at each luminosity: ∫ n |∂ log λ / ∂l| f dμ = Σ exp(log_weights) f."""

    log_mbh: Float[Array, "node luminosity"]
    log_weights: Float[Array, "node luminosity"]  # LOG_ZERO where the weight is zero

    def take_luminosities(self, count: int) -> "MassNodes":
        """Return the rules of the first `count` luminosities."""
        return MassNodes(*(values[:, :count] for values in self))


class _DiscInverse(NamedTuple):
    """The Eddington ratio at which each mass has the luminosity `log_l`."""

    disc: Disc
    efficiency: Efficiency
    log_l: jax.Array
    offsets: jax.Array

    def __call__(self, log_mbh: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Return log λ and ∂ log λ / ∂l."""
        log_efficiency = prevent_recomputation(self.efficiency(log_mbh, self.offsets))
        return self.disc.log_eddington(self.log_l, log_mbh, log_efficiency)

    def evaluate_with_slope(self, log_mbh: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Return log λ and its derivative in log mass. No gradient flows through either."""
        constant, log_mbh = stop_gradient((self, log_mbh))
        return jax.jvp(lambda log_mbh: constant(log_mbh)[0], (log_mbh,), (jnp.ones_like(log_mbh),))


def build_mass_nodes(model: Population, log_l: Float[Array, "luminosity"], rule: MassRule) -> MassNodes:
    """Return the quadrature rule over true mass at each of `log_l`."""
    targets = jnp.array(model.eddington_range)[::-1, None, None, None]
    offsets, fractions = _build_offset_rule(model, log_l, targets, rule.offset_count)
    low, high = _find_mass_limits(model, log_l, targets, offsets, rule)
    # Without an efficiency there is one segment, over which λ changes half as fast.
    node_count = rule.mass_count * (2 if model.efficiency is None else 1)
    unit_nodes, weights = (values[:, None, None, None] for values in gauss_legendre(node_count))

    def interpolate_to_nodes(at_low: jax.Array, at_high: jax.Array) -> jax.Array:
        return prevent_recomputation(
            prevent_recomputation(at_low) + prevent_recomputation(at_high - at_low) * unit_nodes
        )

    # log ε is linear in a segment, so its clip, whose derivative is slow, is needed only at the ends.
    log_efficiency = interpolate_to_nodes(*(model.compute_log_efficiency(end, offsets) for end in (low, high)))
    log_mbh = interpolate_to_nodes(low, high)
    log_edd, jacobian = map(prevent_recomputation, model.disc.log_eddington(log_l, log_mbh, log_efficiency))
    weights = weights * fractions * prevent_recomputation(high - low) * jacobian
    log_weights = model.log_density(log_mbh, log_edd) + log(jnp.where(weights > 0, weights, 1.0))
    log_weights = prevent_recomputation(jnp.where(weights > 0, log_weights, LOG_ZERO))
    return MassNodes(log_mbh.reshape(-1, len(log_l)), log_weights.reshape(-1, len(log_l)))


def log_luminosity_function(nodes: MassNodes) -> jax.Array:
    """Return ln of the number of quasars per Mpc³ and dex of luminosity, without the density evolution."""
    return log_sum_exp(nodes.log_weights)


def log_observed_density(
    error: VirialMassError, nodes: MassNodes, log_l: jax.Array, measured_mass: jax.Array
) -> jax.Array:
    """Return ln n_obs without the density evolution. The last axis of `measured_mass` is that of `log_l`."""
    centres = prevent_recomputation(nodes.log_mbh + error.compute_bias(log_l))
    log_sum = log_mixture(measured_mass, centres, 0.5 / error.scatter**2, nodes.log_weights)
    return log_sum - (jnp.log(error.scatter) + LOG_SQRT_2PI)


def is_possible(log_density: jax.Array) -> jax.Array:
    return log_density > LOG_ZERO / 2


def _find_mass_limits(
    model: Population, log_l: jax.Array, targets: jax.Array, offsets: jax.Array, rule: MassRule
) -> jax.Array:
    """Return the lowest and highest mass at which log λ is inside `targets`, by segment, offset and luminosity."""
    if model.efficiency is None:  # λ is inversely proportional to mass
        at_unit_mass, _ = model.disc.log_eddington(log_l, jnp.zeros(()), offsets)
        return (at_unit_mass - targets).clip(*model.black_holes.range)
    invert = _DiscInverse(model.disc, model.efficiency, log_l, offsets)
    edges = _build_segment_edges(model.efficiency, model.black_holes.range, offsets) + jnp.zeros_like(log_l)
    if rule.is_non_monotonic:
        return _find_non_monotonic_roots(invert, edges[:-1], edges[1:], targets)
    return _find_roots(invert, edges[:-1], edges[1:], targets, step_count=max(3, rule.mass_count // 4))


def _build_offset_rule(
    model: Population, log_l: jax.Array, targets: jax.Array, count: int
) -> tuple[jax.Array, jax.Array]:
    """Return offsets from the efficiency's relation and the fraction of objects at each, by offset and luminosity."""
    efficiency = model.efficiency
    if efficiency is None or count == 0:
        return jnp.zeros((1, 1)), jnp.ones((1, 1))
    # The integral over mass is not smooth at each offset for which a clip meets an end of the range of λ.
    clipped = _DiscInverse(model.disc, efficiency, log_l, jnp.array([[-100.0], [100.0]]))
    start, stop = (jnp.full((1, 2, len(log_l)), end) for end in model.black_holes.range)
    ends = _find_roots(clipped, start, stop, targets, step_count=5)
    # At a slope of zero the breakpoints would coincide, and the masked panels between them would lose their gradient.
    slope = efficiency.slope + jnp.where(jnp.abs(efficiency.slope) < 1e-9, 1e-8, 0.0)
    breakpoints = np.array(LOG_EFFICIENCY_RANGE)[:, None] - efficiency.log_norm - slope * (ends - PIVOT_MASS)
    breakpoints = jnp.sort(breakpoints.reshape(4, -1) / jnp.maximum(efficiency.scatter, 1e-6), axis=0).clip(-7, 7)
    # Panels between those offsets are in the quantiles of a wider normal, in which the density is nearly a polynomial.
    quantiles = ndtr(breakpoints / OFFSET_PROPOSAL_WIDTH)
    edges = jnp.pad(quantiles, ((1, 1), (0, 0)), constant_values=((0.0, 1.0), (0.0, 0.0)))[:, None]
    widths, (unit_nodes, weights) = jnp.diff(edges, axis=0), (values[:, None] for values in gauss_legendre(count))
    normal = OFFSET_PROPOSAL_WIDTH * ndtri(edges[:-1] + widths * unit_nodes).reshape(-1, len(log_l))
    density = (widths * weights).reshape(normal.shape) * jnp.exp((OFFSET_PROPOSAL_WIDTH**-2 - 1) * normal**2 / 2)
    return efficiency.scatter * normal, density / density.sum(0)


def _build_segment_edges(efficiency: Efficiency, mass_range: Range, offsets: jax.Array) -> jax.Array:
    """Return the ends of the range of mass, and between them the two masses at which the efficiency is clipped."""
    first, last = mass_range
    slope = jnp.where(jnp.abs(efficiency.slope) < 1e-9, 1e-9, efficiency.slope)
    one, other = (PIVOT_MASS + (clip - efficiency.log_norm - offsets) / slope for clip in LOG_EFFICIENCY_RANGE)
    inner = [jnp.minimum(one, other).clip(first, last), jnp.maximum(one, other).clip(first, last)]
    return jnp.stack(jnp.broadcast_arrays(first, *inner, last))


def _get_interior_point(start: jax.Array, stop: jax.Array, fraction: jax.Array | float) -> jax.Array:
    """Return a point strictly inside a segment, since the slope is undefined at its ends."""
    return stop_gradient(start + (stop - start) * jnp.clip(fraction, 1e-9, 1 - 1e-9))


def _find_roots(
    invert: _DiscInverse, start: jax.Array, stop: jax.Array, targets: jax.Array, step_count: int
) -> jax.Array:
    """Return the masses in each segment between which log λ is inside `targets`, if it is monotonic there."""
    first, last = _get_interior_point(start, stop, 0.0), _get_interior_point(start, stop, 1.0)
    (first_value, last_value), (first_slope, _) = invert.evaluate_with_slope(jnp.stack([first, last]))
    sign = jnp.where(last_value > first_value + MIN_SLOPE * (last - first), 1.0, -1.0)

    def take_newton_step(root: jax.Array, value: jax.Array, slope: jax.Array) -> jax.Array:
        return (root + sign * (stop_gradient(targets) - value) / jnp.maximum(sign * slope, 0.05)).clip(first, last)

    root = jax.lax.fori_loop(
        1,
        step_count,
        lambda _, root: take_newton_step(root, *invert.evaluate_with_slope(root)),
        take_newton_step(first, first_value, first_slope),  # log λ is most nearly linear at low mass
        unroll=target_gpu.value,
    )
    roots = _polish_root(invert, root, targets, sign).clip(start, stop)
    return jnp.where(sign < 0, roots, roots[::-1])


def _find_non_monotonic_roots(invert: _DiscInverse, start: jax.Array, stop: jax.Array, targets: jax.Array) -> jax.Array:
    """As `_find_roots`, where λ may have one extremum in each segment. Splitting there doubles the segments."""

    def compute_slope_sign(fraction: jax.Array | float) -> jax.Array:
        return jnp.where(invert.evaluate_with_slope(_get_interior_point(start, stop, fraction))[1] < 0, -1.0, 1.0)

    first = compute_slope_sign(0.0)
    fraction = _bisect(lambda fraction: compute_slope_sign(fraction) == first, start.shape)
    extremum = jnp.where(fraction > 1 - 1e-5, stop, start + (stop - start) * fraction)
    starts, stops, sign = (jnp.concatenate(pair) for pair in [(start, extremum), (extremum, stop), (first, -first)])

    def is_before(fraction: jax.Array) -> jax.Array:
        log_edd, _ = invert.evaluate_with_slope(_get_interior_point(starts, stops, fraction))
        return sign * (log_edd - stop_gradient(targets)) < 0

    root = _get_interior_point(starts, stops, _bisect(is_before, (2, *sign.shape)))
    roots = _polish_root(invert, root, targets, sign).clip(starts, stops)
    return jnp.where(sign < 0, roots, roots[::-1])


def _polish_root(invert: _DiscInverse, root: jax.Array, targets: jax.Array, sign: jax.Array | float) -> jax.Array:
    """Take a last Newton step, which exits a segment that has no root. The result has the derivatives of a root."""
    value, slope = invert.evaluate_with_slope(root)
    step = sign * (stop_gradient(targets) - value) / jnp.maximum(sign * slope, MIN_SLOPE)
    return _attach_root_derivatives(invert, targets, root) + step


type _RootArguments = tuple[_DiscInverse, jax.Array, jax.Array]


@jax.custom_jvp
def _attach_root_derivatives(invert: _DiscInverse, targets: jax.Array, root: jax.Array) -> jax.Array:
    """Return `root`, with the derivatives of every order that keep log λ equal to `targets`."""
    return root


@_attach_root_derivatives.defjvp
def _differentiate_root(primals: _RootArguments, tangents: _RootArguments) -> tuple[jax.Array, jax.Array]:
    (invert, _, _), root = primals, _attach_root_derivatives(*primals)
    slope = jax.jvp(lambda log_mbh: invert(log_mbh)[0], (root,), (jnp.ones_like(root),))[1]
    change = jax.jvp(lambda invert, targets: targets - invert(root)[0], primals[:2], tangents[:2])[1]
    return root, change / jnp.where(jnp.abs(slope) > MIN_SLOPE, slope, MIN_SLOPE)


def _bisect(is_before: Callable[[jax.Array], jax.Array], shape: tuple[int, ...]) -> jax.Array:
    """Return the fraction in [0, 1] at which `is_before` becomes false."""

    def halve_interval(_: int, state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        fraction, stride = state
        return fraction + jnp.where(is_before(fraction), stride, -stride), stride / 2

    return jax.lax.fori_loop(0, 18, halve_interval, (jnp.full(shape, 0.5), jnp.array(0.25)))[0]
