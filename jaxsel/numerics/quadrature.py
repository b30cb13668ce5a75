"""Quadrature rules that place their nodes on the support of a unimodal integrand, at any location and width.

An integrand is the logarithm of a batch of functions. Nodes take a new first axis.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from jaxsel.numerics.arrays import JaxFloat
from jaxsel.numerics.chebyshev import gauss_legendre
from jaxsel.numerics.special import log_sum_exp, log_sum_exp_unrolled
from jaxsel.numerics.xla_workarounds import log, prevent_recomputation, target_gpu

type LogFunction = Callable[[jax.Array], jax.Array]
INFINITE_BOUND = 1e4  # represents an open end; an integrand that is still significant there diverges
SCAN_POINT_COUNT, STRETCHED_PASS_COUNT = 12, 2
SHARP_EDGE_RATIO = 40  # of the support to the edge's width
EDGE_HALF_WIDTH = 4.5  # of its panel, in units of its own width


class Integrand(Protocol):
    """A `LogFunction` that also has a cheaper, rough form."""

    def __call__(self, x: jax.Array) -> jax.Array: ...
    def approximate(self, x: jax.Array) -> jax.Array: ...
    @property
    def is_cheap(self) -> bool: ...


class Breakpoint(NamedTuple):
    """A location where an integrand changes, and the distance over which it does."""

    centre: JaxFloat
    width: JaxFloat


class ModeGuess(NamedTuple):
    """An estimate of an integrand's mode and width. Both have the shape of the batch."""

    centre: jax.Array
    width: jax.Array


class IntegrandHints(NamedTuple):
    """What is known of an integrand before it is evaluated."""

    guess: ModeGuess
    low: JaxFloat | None  # the limits of integration; None is an open end
    high: JaxFloat | None
    breakpoints: Sequence[Breakpoint]
    window_edges: Sequence[Breakpoint] = ()  # the breakpoints beyond which it falls as a normal

    def get_limits(self) -> tuple[jax.Array, jax.Array]:
        low = jnp.broadcast_to(-INFINITE_BOUND if self.low is None else self.low, self.guess.centre.shape)
        return low, jnp.maximum(low, INFINITE_BOUND if self.high is None else self.high)

    def clip_edges(self, edges: jax.Array) -> jax.Array:
        """Clip `edges` to the limits. One on a limit takes that limit's gradient, which jnp.clip would halve."""
        first, last = self.get_limits()
        return jnp.where(edges <= first, first, jnp.where(edges >= last, last, edges))


class Nodes(NamedTuple):
    """The integral is exp(log_scale) · Σ weights · f(x). The nodes lie along a first axis, or in lists."""

    x: jax.Array | list[jax.Array]
    weights: jax.Array | list[jax.Array]
    log_scale: jax.Array

    def log_integrate(self, f: LogFunction) -> jax.Array:
        if isinstance(self.x, list):
            return self.log_scale + log_sum_exp_unrolled(list(map(f, self.x)), list(self.weights))
        return self.log_scale + log_sum_exp(f(self.x), jnp.asarray(self.weights))


@dataclasses.dataclass(frozen=True)
class AdaptiveGaussRule:
    """The fast rule: Gauss–Hermite nodes at the mode, or between hard limits twice as many Gauss–Legendre nodes."""

    order: int
    steps: int = 2  # Newton steps towards the mode
    series: bool = False  # whether a series replaces an integral over a cut-off whose normal is narrow

    @property
    def grid_size(self) -> int:
        """The node count of a `build_normal_grid` of about this precision."""
        return 2 * self.order + 2

    def refine(self) -> "AdaptiveGaussRule":
        return dataclasses.replace(self, order=self.order + self.order // 4 + 1, series=False)

    def derive_inner_rule(self) -> "AdaptiveGaussRule":
        """Return the rule for an inner integral, whose integrand is narrow because the outer variable is fixed."""
        return dataclasses.replace(self, order=self.order - 2, steps=self.steps - 1)

    def place_nodes(self, f: Integrand, hints: IntegrandHints) -> Nodes:
        fixed_hints = jax.lax.stop_gradient(hints)
        if hints.low is None and hints.high is None:
            mode, curvature, third = _find_mode(f, fixed_hints, self.steps)
            # Stretching one side and compressing the other removes the skew, and with it most of the error.
            mode, width = prevent_recomputation(mode), 0.95 / jnp.sqrt(curvature)
            skew = prevent_recomputation(jnp.clip(2 * third * width**3, -0.8, 0.8))

            def place(t: np.ndarray, weight: np.ndarray) -> tuple[jax.Array, jax.Array]:
                hyperbola = np.hypot(t, 5)
                stretch = width * (1 + skew * (t / hyperbola))
                return mode + width * (t + skew * (hyperbola - 5)), stretch * (weight * np.exp(t**2 / 2))

            standard_rule = np.polynomial.hermite_e.hermegauss(self.order)
            if target_gpu.value and f.is_cheap:  # as separate arrays, the nodes stay in registers
                x, weights = zip(*(place(t, weight) for t, weight in np.transpose(standard_rule)), strict=True)
                return Nodes(list(x), list(weights), jnp.zeros(()))
            nodes, node_weights = place(*(as_leading_axis(values, mode) for values in standard_rule))
            return Nodes(prevent_recomputation(nodes), node_weights, jnp.zeros(()))
        return _place_legendre_nodes(
            hints.clip_edges(_estimate_support(f, fixed_hints, self.steps, drop=4.0 + self.order)), 2 * self.order
        )


@dataclasses.dataclass(frozen=True)
class SplitGaussRule:
    """The general rule: two Gauss–Legendre panels across the support, one of which holds its sharpest edge.

    An edge of a log-concave integrand ends its support, so two panels suit nearly every integrand, at a fixed cost.
    """

    order: int

    @property
    def grid_size(self) -> int:
        return 2 * self.order

    def refine(self) -> "SplitGaussRule":
        return SplitGaussRule(self.order + self.order // 4)

    def derive_inner_rule(self) -> AdaptiveGaussRule:
        return AdaptiveGaussRule(self.order * 2 // 3)

    def place_nodes(self, f: Integrand, hints: IntegrandHints) -> Nodes:
        fixed_hints = jax.lax.stop_gradient(hints)
        low, high = find_support(f.approximate, fixed_hints, drop=self.order + 0.5, point_count=SCAN_POINT_COUNT)
        first, last, middle = low, high, 0.5 * (low + high)
        for centre, width in fixed_hints.window_edges:
            # The scan finds an end only roughly, and a sharp edge on that side locates it exactly.
            is_sharp = SHARP_EDGE_RATIO * width < high - low
            first = jnp.where(is_sharp & (centre < middle), jnp.maximum(first, centre - EDGE_HALF_WIDTH * width), first)
            last = jnp.where(is_sharp & (centre > middle), jnp.minimum(last, centre + EDGE_HALF_WIDTH * width), last)
        split, min_width = middle, high - low
        for centre, width in fixed_hints.breakpoints:
            # An edge's panel is symmetric, so that the errors of the gradient in its width cancel.
            is_sharpest = (width < min_width) & (centre > low) & (centre < high)
            split = jnp.where(
                is_sharpest, jnp.clip(middle, centre - EDGE_HALF_WIDTH * width, centre + EDGE_HALF_WIDTH * width), split
            )
            min_width = jnp.where(is_sharpest, width, min_width)
        edges = jnp.stack([first, jnp.clip(split, first, last), last])
        return _place_legendre_nodes(hints.clip_edges(edges), self.order)._replace(
            log_scale=_flag_divergence(low, high)
        )


@dataclasses.dataclass(frozen=True)
class CompositeGaussRule:
    """The robust rule: Gauss–Legendre panels across the support, with more of them around each breakpoint."""

    count: int
    order: int = 9

    @property
    def grid_size(self) -> int:
        return 12 * self.count

    def refine(self) -> "CompositeGaussRule":
        return dataclasses.replace(self, count=self.count + self.count // 2 + 1)

    def derive_inner_rule(self) -> "CompositeGaussRule":
        return self

    def place_nodes(self, f: Integrand, hints: IntegrandHints) -> Nodes:
        low, high = find_support(f, jax.lax.stop_gradient(hints))
        uniform_edges = low + (high - low) * as_leading_axis(np.linspace(0, 1, self.count + 1), low)
        steps = as_leading_axis(np.array([-8.0, -2.5, 2.5, 8.0]), low)
        breakpoint_edges = [jnp.clip(centre + width * steps, low, high) for centre, width in hints.breakpoints]
        edges = _sort_by_rank(jax.lax.stop_gradient(jnp.concatenate([uniform_edges, *breakpoint_edges])))
        return _place_legendre_nodes(hints.clip_edges(edges), self.order)._replace(
            log_scale=_flag_divergence(low, high)
        )


type QuadratureRule = AdaptiveGaussRule | SplitGaussRule | CompositeGaussRule


def build_normal_grid(size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return equispaced nodes and log weights for a standard normal. They resolve finer detail than Gauss–Hermite's."""
    nodes = np.linspace(-1, 1, size) * (3 + 0.5 * np.sqrt(size))
    return nodes, -0.5 * nodes**2 - np.log(np.exp(-0.5 * nodes**2).sum())


def find_support(
    f: LogFunction, hints: IntegrandHints, drop: float = 18.0, point_count: int = 20
) -> tuple[jax.Array, jax.Array]:
    """Return the interval outside which the integrand is below exp(−drop) of its peak, by zooming in on a grid."""
    (centre, width), (first, last) = hints.guess, hints.get_limits()
    fraction, spacing = as_leading_axis(np.linspace(0, 1, point_count), centre), 1 / (point_count - 1)

    # The first grids are equispaced in u = asinh((x − centre) / width), to span every scale, and the rest in sinh u.
    def scan(pass_index: jax.Array, ends: jax.Array) -> jax.Array:
        is_uniform = pass_index >= STRETCHED_PASS_COUNT
        ends = prevent_recomputation(jnp.where(pass_index == STRETCHED_PASS_COUNT, _sinh(ends), ends))
        u = ends[0] + (ends[1] - ends[0]) * fraction
        x = prevent_recomputation(jnp.clip(centre + width * jnp.where(is_uniform, u, _sinh(u)), first, last))
        values = prevent_recomputation(jnp.maximum(f(x), -1e300))
        # The distance of each point from either end, where it is significant.
        distances = jnp.where(values < values.max(0) - drop, 1.0, jnp.stack([fraction, 1 - fraction])).min(1)
        return ends + (ends[::-1] - ends) * jnp.maximum(distances - spacing, 0)

    limits = jnp.stack([first, last])
    full_ends = _asinh((limits - centre) / width)
    ends = centre + width * jax.lax.fori_loop(0, STRETCHED_PASS_COUNT + 2, scan, full_ends)
    low, high = jnp.where(abs(ends - limits) < 1e-9 * abs(limits - centre) + 1e-13, limits, ends)
    return low, high


def _flag_divergence(low: jax.Array, high: jax.Array) -> jax.Array:
    """Return +∞ where the support reaches an open end, and otherwise 0."""
    return jnp.where((low <= -INFINITE_BOUND) | (high >= INFINITE_BOUND), jnp.inf, 0.0)


def _asinh(x: jax.Array) -> jax.Array:
    return jnp.sign(x) * log(abs(x) + jnp.sqrt(x * x + 1))  # jnp.arcsinh is not vectorised on CPUs


def _sort_by_rank(x: jax.Array) -> jax.Array:
    """Sort along a short first axis. Counting ranks vectorises, and jnp.sort does not."""
    index = as_leading_axis(np.arange(len(x), dtype=float), x[0])
    ranks = jnp.where((x[:, None] < x) | ((x[:, None] == x) & (index[:, None] < index)), 1.0, 0.0).sum(0)
    return jnp.where(ranks[:, None] == index, x[:, None], 0.0).sum(0)


def _sinh(x: jax.Array) -> jax.Array:
    exponential = jnp.exp(x)  # jnp.sinh is not vectorised on CPUs
    return 0.5 * (exponential - 1 / exponential)


def _find_mode(f: LogFunction, hints: IntegrandHints, steps: int) -> tuple[jax.Array, ...]:
    """Take Newton steps towards the mode. Return it, the negated second derivative, and the third derivative."""
    ones = jnp.ones_like(hints.guess.centre)

    def differentiate(g: LogFunction) -> LogFunction:
        return lambda x: jax.jvp(g, (x,), (ones,))[1]

    def step(_: int, state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        x = state[0]
        (slope, second), (_, third) = jax.jvp(lambda x: jax.jvp(differentiate(f), (x,), (ones,)), (x,), (ones,))
        curvature, third = prevent_recomputation(jnp.maximum(-second, 1e-2)), prevent_recomputation(third)
        newton_step = jnp.clip(slope / curvature, -2, 2)
        return x + newton_step, jnp.maximum(curvature - third * newton_step, 0.5 * curvature), third

    start = jnp.clip(hints.guess.centre, -INFINITE_BOUND, INFINITE_BOUND)
    return jax.lax.fori_loop(0, steps, step, (start, ones, ones), unroll=target_gpu.value)


def _estimate_support(f: LogFunction, hints: IntegrandHints, steps: int, drop: float) -> jax.Array:
    """Return roughly where the log integrand has fallen by `drop` on each side, or else the limit on that side.

    It fits parabolas through three points, which are less sensitive to the kinks of a table than derivatives are.
    The points avoid the limits, where an integrand may be zero.
    """
    (first, last), side = hints.get_limits(), as_leading_axis(np.array([-1.0, 0.0, 1.0]), hints.guess.centre)

    def place_stencil(mode: jax.Array, width: jax.Array) -> jax.Array:
        spacing = jnp.maximum(jnp.minimum(jnp.minimum(width, 1.0) / 2, (last - first) / 3), 1e-9)
        return jnp.clip(mode, first + 1.5 * spacing, last - 1.5 * spacing) + side * spacing

    def update_stencil(step_index: jax.Array, x: jax.Array, values: jax.Array) -> jax.Array:
        spacing = 0.5 * (x[2] - x[0])
        slope = 0.5 * (values[2] - values[0]) / spacing
        curvature = jnp.maximum((2 * values[1] - values[0] - values[2]) / spacing**2, 1e-2)
        mode = jnp.clip(x[1] + jnp.clip(slope / curvature, -2, 2), first + 0.03 * spacing, last - 0.03 * spacing)
        slope -= curvature * (mode - x[1])
        distance = (side * slope + jnp.sqrt(slope**2 + 2 * curvature * drop)) / curvature
        ends = mode + 0.98 * (jnp.clip(mode + side * distance, first, last) - mode)
        return jnp.where(step_index < steps, place_stencil(mode, jax.lax.rsqrt(curvature)), ends)

    # One loop holds every evaluation, so that the integrand is compiled once.
    def step(step_index: jax.Array, state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        x = prevent_recomputation(jnp.where(step_index > 0, update_stencil(step_index, *state), state[0]))
        return x, f(x)

    start = place_stencil(*hints.guess)
    x, values = jax.lax.fori_loop(0, steps + 1, step, (start, 0 * start))
    # The parabola is too short on a power-law side and too long on a cut-off side, so correct it once.
    stretch = drop / jnp.maximum(values[1] - values, 0.03 * drop)
    return (x[1] + (x - x[1]) * jnp.where(stretch > 1, stretch, jnp.sqrt(jnp.sqrt(stretch))))[::2]


def _place_legendre_nodes(edges: jax.Array, order: int) -> Nodes:
    edges = prevent_recomputation(edges)
    (t, weights), widths = gauss_legendre(order), edges[1:] - edges[:-1]
    x, shape = edges[:-1] + widths * as_leading_axis(t, edges), (-1, *edges.shape[1:])
    return Nodes(
        prevent_recomputation(x.reshape(shape)),
        prevent_recomputation((widths * as_leading_axis(weights, edges)).reshape(shape)),
        jnp.zeros(()),
    )


def as_leading_axis(values: np.ndarray, batch: jax.Array) -> np.ndarray:
    """Reshape `values` to broadcast along a new first axis of `batch`."""
    return values.reshape(-1, *[1] * batch.ndim)
