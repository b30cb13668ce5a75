"""The relation g(μ | s) as a conditional of the two axes, with a branch for each segment and for outliers."""

import math

import jax
import jax.numpy as jnp
from jax.tree_util import Partial

from jaxsel.numerics.arrays import JaxFloat
from jaxsel.numerics.branches import LOG_ZERO, OUTLIER_AXIS, SEGMENT_AXIS, stack_branches
from jaxsel.numerics.conditionals import Conditional, CurvedGaussianConditional, LinearGaussianConditional
from jaxsel.numerics.factors import Factor
from jaxsel.numerics.quadrature import Breakpoint
from jaxsel.numerics.special import TINY
from jaxsel.parts.relation import Relation
from jaxsel.relation.measurements import Measurement


def build_relation(
    relation: Relation, host: Measurement, mass: Measurement, imf_offset: float, log10_1pz: jax.Array
) -> tuple[Factor, Conditional]:
    """Return the weight and the limits in x of each branch, and the density of y given x in it."""
    origin, weight = host.origin - imf_offset, Factor()
    mean, slope, scatter = relation.build_conditional(origin, log10_1pz)
    kinks = () if relation.log_break is None else (Breakpoint((relation.log_break - origin) / host.unit, 0.0),)
    if relation.is_curved:
        slope = jax.jvp(lambda s: relation.compute_mean(s, log10_1pz), (origin,), (jnp.ones_like(origin),))[1]
        # It only guides the nodes, and must locate the integrand also where the curve is level.
        slope = jax.lax.stop_gradient(jnp.copysign(jnp.hypot(slope, 0.1 * mass.unit / host.unit), slope))
    elif kinks:
        slope = stack_branches([slope, slope + relation.beta_high - relation.beta], SEGMENT_AXIS)
        mean = relation.compute_mean(relation.log_break, log10_1pz) + slope * (origin - relation.log_break)  # type: ignore[arg-type]
        weight = Factor.split_at(kinks[0].centre, stack_branches([1.0, -1.0], SEGMENT_AXIS))
    is_inlier: JaxFloat = 1.0
    if (fraction := relation.outlier_fraction) is not None:
        weight *= Factor(jnp.log(stack_branches([1 - fraction, fraction], OUTLIER_AXIS) + TINY))
        is_inlier = stack_branches([1.0, 0.0], OUTLIER_AXIS)
        scatter = jnp.where(is_inlier, scatter, relation.outlier_sigma)
    line = (mean - mass.origin) / mass.unit, slope * (host.unit / mass.unit), scatter / mass.unit
    if not relation.is_curved:
        return weight, LinearGaussianConditional(*line)
    departure = Partial(_compute_departure, relation, origin, log10_1pz, slope, is_inlier, host.unit, mass.unit)
    return weight, CurvedGaussianConditional(*line, departure, kinks)


def apply_limits_to_delta(factor: Factor) -> Factor:
    """Return `factor` with a weight of zero where its delta function lies outside its hard limits."""
    if not (factor.has_delta and factor.has_limits):
        return factor
    low, high = -math.inf if factor.low is None else factor.low, math.inf if factor.high is None else factor.high
    return factor * Factor(jnp.where((low <= 0) & (high > 0), 0.0, LOG_ZERO))


def _compute_departure(
    relation: Relation,
    origin: jax.Array,
    log10_1pz: jax.Array,
    slope: jax.Array,
    is_inlier: JaxFloat,
    host_unit: JaxFloat,
    mass_unit: JaxFloat,
    x: jax.Array,
) -> tuple[JaxFloat, JaxFloat]:
    """Return the mean and the variance of y at x, less those of the line through `origin` with this `slope`."""
    centre, _, centre_scatter = relation.build_conditional(origin, log10_1pz)
    mean, _, scatter = relation.build_conditional(origin + host_unit * x, log10_1pz)
    mean_change = (mean - centre - slope * host_unit * x) / mass_unit
    return mean_change, is_inlier * (scatter**2 - centre_scatter**2) / mass_unit**2
