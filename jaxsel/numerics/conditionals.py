"""Factors of two variables that a Gaussian conditional couples, reduced to a factor of one."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp

from jaxsel.numerics.arrays import JaxFloat
from jaxsel.numerics.cutoff import Cutoff
from jaxsel.numerics.factors import Factor, transform_breakpoint
from jaxsel.numerics.quadrature import AdaptiveGaussRule, Breakpoint, ModeGuess, QuadratureRule
from jaxsel.numerics.special import TINY
from jaxsel.numerics.xla_workarounds import log


class LinearGaussianConditional(NamedTuple):
    """The normal density of y about offset + gain · x, of width `scatter`."""

    offset: JaxFloat
    gain: JaxFloat
    scatter: JaxFloat

    def condition_on(self, y: JaxFloat) -> Factor:
        """Return the density at `y` as a function of x."""
        return Factor.normal(0.0, self.scatter).compose_affine(self.offset - y, self.gain)

    def evaluate(self, x: JaxFloat) -> tuple[JaxFloat, JaxFloat]:
        """Return the mean and the width of y at x."""
        return self.offset + self.gain * x, self.scatter

    def observe(self, gain: JaxFloat, error: JaxFloat) -> tuple[Factor, "LinearGaussianConditional"]:
        """Split its product with N(y | gain · x, error) into a factor of x and another conditional."""
        variance = self.scatter**2 + error**2
        share, width = error**2 / variance, jnp.sqrt(variance)
        return Factor.normal(0.0, width).compose_affine(self.offset, self.gain - gain), LinearGaussianConditional(
            share * self.offset, gain + share * (self.gain - gain), self.scatter * error / width
        )


class CurvedGaussianConditional(NamedTuple):
    """A normal density of y whose mean and variance depart from a linear conditional's, which guides the nodes."""

    offset: JaxFloat
    gain: JaxFloat
    scatter: JaxFloat
    departure: Callable[[JaxFloat], tuple[JaxFloat, JaxFloat]]  # of the mean and the variance at x; a pytree
    kinks: tuple[Breakpoint, ...] = ()

    def condition_on(self, y: JaxFloat) -> Factor:
        """Return the density at `y` as a function of x."""
        return _compute_curved_expectation(self._replace(offset=self.offset - y), Factor(has_delta=True), None)

    def evaluate(self, x: JaxFloat) -> tuple[JaxFloat, JaxFloat]:
        """Return the mean and the width of y at x."""
        mean, variance = self.departure(x)
        return self.offset + self.gain * x + mean, jnp.sqrt(self.scatter**2 + variance)


type Conditional = LinearGaussianConditional | CurvedGaussianConditional


def reduce_to_one_variable(
    x_factor: Factor, conditional: Conditional, y_factor: Factor, rule: QuadratureRule
) -> Factor:
    """Return a function of one variable with the same integral as x_factor(x) · conditional(y | x) · y_factor(y)."""
    if y_factor.is_analytic or isinstance(conditional, CurvedGaussianConditional):
        return x_factor * compute_expectation(conditional, y_factor, rule)
    if isinstance(nested := y_factor.get_only_shape(), _Expectation):
        # y lies between two conditionals, so it is integrated analytically, which couples x to the next variable.
        rest, next_conditional = y_factor.drop_shapes(), nested.conditional
        offset, gain, variance = _compute_posterior(rest, 1.0, conditional.scatter)
        chained = LinearGaussianConditional(
            next_conditional.offset + next_conditional.gain * (offset + gain * conditional.offset),
            next_conditional.gain * gain * conditional.gain,
            jnp.sqrt(next_conditional.scatter**2 + next_conditional.gain**2 * variance),
        )
        return reduce_to_one_variable(
            x_factor * compute_expectation(conditional, rest, rule), chained, nested.factor, rule
        )
    return y_factor * compute_marginal(x_factor, conditional, rule)


def compute_expectation(conditional: Conditional, y_factor: Factor, rule: QuadratureRule) -> Factor:
    """Return ∫ conditional(y | x) · y_factor(y) dy as a function of x."""
    if isinstance(conditional, CurvedGaussianConditional):
        return y_factor if y_factor.is_constant else _compute_curved_expectation(conditional, y_factor, rule)
    if y_factor.is_analytic:
        return _convolve_factor(y_factor, 1.0, conditional.scatter).compose_affine(conditional.offset, conditional.gain)
    peaks = (
        ()
        if y_factor.low is None
        else (
            transform_breakpoint(Breakpoint(y_factor.low, conditional.scatter), conditional.offset, conditional.gain),
        )
    )
    return Factor(shapes=(_Expectation(conditional, y_factor, rule),), peaks=peaks)


def compute_marginal(x_factor: Factor, conditional: Conditional, rule: QuadratureRule) -> Factor:
    """Return ∫ x_factor(x) · conditional(y | x) dx as a function of y."""
    is_linear = isinstance(conditional, LinearGaussianConditional)
    if x_factor.has_delta or (is_linear and x_factor.is_analytic):
        return _convolve_factor(x_factor, conditional.gain, conditional.scatter).compose_affine(
            -conditional.offset, 1.0
        )

    def propagate_breakpoint(point: Breakpoint | ModeGuess) -> Breakpoint:
        return Breakpoint(
            conditional.offset + conditional.gain * point.centre,
            jnp.hypot(conditional.scatter, conditional.gain * point.width),
        )

    def integrate_by_quadrature(x_factor: Factor, conditional: Conditional, y: JaxFloat) -> jax.Array:
        return (x_factor * conditional.condition_on(y)).log_inner_integral(rule.derive_inner_rule())

    def integrate_by_series(x_factor: Factor, conditional: LinearGaussianConditional, y: JaxFloat) -> jax.Array:
        offset, gain, variance = _compute_posterior(x_factor, conditional.gain, conditional.scatter)
        cutoff = cast(Cutoff, x_factor.shapes[0]).compose_affine(offset - gain * conditional.offset, 1.0)
        return compute_marginal(x_factor.drop_shapes(), conditional, rule)(y) + cutoff.log_mean(gain * y, variance)

    has_series = isinstance(rule, AdaptiveGaussRule) and rule.series and isinstance(x_factor.get_only_shape(), Cutoff)
    edges = [
        *x_factor.peaks,
        *x_factor.edges,
        *(edge for window in x_factor.list_windows() for edge in window.list_edges()),
    ]
    inner = Factor.from_log_function(
        integrate_by_series if has_series and is_linear else integrate_by_quadrature,
        x_factor,
        conditional,
        peak=propagate_breakpoint(x_factor.build_hints().guess),
    )
    return inner * Factor(edges=tuple(map(propagate_breakpoint, edges)))


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Expectation:
    conditional: LinearGaussianConditional
    factor: Factor
    rule: QuadratureRule = dataclasses.field(metadata={"static": True})

    def __call__(self, x: JaxFloat) -> jax.Array:
        offset, gain, scatter = self.conditional
        return (Factor.normal(offset + gain * x, scatter) * self.factor).log_inner_integral(self.rule)


def _compute_curved_expectation(
    conditional: CurvedGaussianConditional, y_factor: Factor, rule: QuadratureRule | None
) -> Factor:
    """Return `compute_expectation` as a shape. An analytic `y_factor` needs no `rule`."""

    def evaluate(conditional: CurvedGaussianConditional, y_factor: Factor, x: JaxFloat) -> jax.Array:
        mean, scatter = conditional.evaluate(x)
        if rule is None or y_factor.is_analytic:
            return _convolve_factor(y_factor, 1.0, scatter)(mean)
        return (Factor.normal(mean, scatter) * y_factor).log_inner_integral(rule)

    def convert_breakpoint(centre: JaxFloat, width: JaxFloat) -> Breakpoint:
        point = Breakpoint(centre, jnp.hypot(width, conditional.scatter))
        return transform_breakpoint(point, conditional.offset, conditional.gain)

    peak = convert_breakpoint(*((0.0, 0.0) if y_factor.has_delta else y_factor.build_hints().guess))
    edges = (convert_breakpoint(*edge) for window in y_factor.list_windows() for edge in window.list_edges())
    shape = Factor.from_log_function(evaluate, conditional, y_factor, peak=peak)
    return shape * Factor(edges=(*conditional.kinks, *edges))


def _compute_spread(factor: Factor, gain: JaxFloat, scatter: JaxFloat) -> JaxFloat:
    return jnp.maximum(gain**2 + (0.0 if factor.precision is None else factor.precision * scatter**2), TINY)


def _compute_posterior(factor: Factor, gain: JaxFloat, scatter: JaxFloat) -> tuple[JaxFloat, JaxFloat, JaxFloat]:
    """Of the normal part of factor(x) · N(d | gain · x, scatter), return (mean at d = 0, its slope, variance)."""
    spread = _compute_spread(factor, gain, scatter)
    return factor.slope * scatter**2 / spread, gain / spread, scatter**2 / spread


def _convolve_factor(factor: Factor, gain: JaxFloat, scatter: JaxFloat) -> Factor:
    """Return ∫ factor(x) · N(d | gain · x, scatter) dx as a function of d, for an analytic factor."""
    if factor.has_delta:
        return Factor(factor(0.0)) * Factor.normal(0.0, scatter)
    spread, (mean, rate, variance) = _compute_spread(factor, gain, scatter), _compute_posterior(factor, gain, scatter)
    return Factor(
        factor.constant + 0.5 * (factor.slope * mean - log(spread)),
        rate * factor.slope,
        None if factor.precision is None else factor.precision / spread,
        windows=tuple(window.convolve(variance).compose_affine(mean, rate) for window in factor.list_windows()),
    )
