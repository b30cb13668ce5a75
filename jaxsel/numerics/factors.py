"""Products of normals, windows and smooth shapes, integrated analytically where possible, or else by quadrature."""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from jaxsel.numerics.arrays import JaxFloat
from jaxsel.numerics.cutoff import Cutoff
from jaxsel.numerics.hermite import WindowedNormal, expand_in_series, log_windowed_mean
from jaxsel.numerics.interpolation import evaluate_polynomial
from jaxsel.numerics.quadrature import (
    INFINITE_BOUND,
    AdaptiveGaussRule,
    Breakpoint,
    IntegrandHints,
    ModeGuess,
    QuadratureRule,
)
from jaxsel.numerics.special import (
    LN10,
    LOG_SQRT_2PI,
    TINY,
    log_normal_between,
)
from jaxsel.numerics.xla_workarounds import log, prevent_recomputation

# The logarithm of a smooth function. It must be a pytree.
type Shape = Cutoff | Callable[[JaxFloat], jax.Array]


class Window(NamedTuple):
    """The probability that gain · x, plus a normal error of `width`, is in [low, high]. None is an open end."""

    low: JaxFloat | None
    high: JaxFloat | None
    width: JaxFloat
    gain: JaxFloat = 1.0

    def __call__(self, x: JaxFloat) -> jax.Array:
        return log_normal_between(*self.standardise(x))

    def standardise(self, x: JaxFloat) -> list[JaxFloat | None]:
        """Return the distances of the two ends from gain · x, in widths."""
        shift = self.gain / self.width * x  # x may have many nodes, so it is not divided
        return _map_optional(lambda end: end / self.width - shift, self.low, self.high)

    def compose_affine(self, offset: JaxFloat, gain: JaxFloat) -> "Window":
        low, high = _map_optional(lambda end: end - self.gain * offset, self.low, self.high)
        return Window(low, high, self.width, self.gain * gain)

    def approximate(self, x: JaxFloat) -> JaxFloat:
        """Return its logarithm to about ±1, as a parabola beyond each end."""
        low, high = self.standardise(x)
        excesses = (jnp.maximum(z + 0.4, 0) for z in (low, None if high is None else -high) if z is not None)
        return -0.5 * sum(excess**2 for excess in excesses)

    def convolve(self, variance: JaxFloat) -> "Window":
        """Return its mean over a normal error in x."""
        return self._replace(width=jnp.sqrt(self.width**2 + self.gain**2 * variance))

    def estimate_shift(self, mean: JaxFloat, width: JaxFloat) -> JaxFloat:
        """Return roughly how far it moves a normal, which is not at all if the normal's mean lies inside it."""
        low, high = -math.inf if self.low is None else self.low, math.inf if self.high is None else self.high
        distance = jnp.clip(self.gain * mean, low, high) - self.gain * mean
        return distance * self.gain * width**2 / (self.width**2 + (self.gain * width) ** 2)

    def list_edges(self) -> list[Breakpoint]:
        return [
            transform_breakpoint(Breakpoint(end, self.width), 0.0, self.gain)
            for end in (self.low, self.high)
            if end is not None
        ]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Factor:
    """A function of x, held as its logarithm: constant + slope x − precision x² / 2 + windows + shapes.

    It is zero outside `low` and `high`. If `has_delta`, it also includes a delta function at x = 0.
    """

    constant: JaxFloat = 0.0
    slope: JaxFloat = 0.0
    precision: JaxFloat | None = None
    low: JaxFloat | None = None
    high: JaxFloat | None = None
    windows: tuple[Window, ...] = ()
    shapes: tuple[Shape, ...] = ()
    peaks: tuple[Breakpoint, ...] = ()  # where the shapes have most of their mass
    edges: tuple[Breakpoint, ...] = ()  # where else the shapes change quickly
    half_line: Window | None = None  # `low` and `high` as one end, which halves the work of an analytic integral
    has_delta: bool = dataclasses.field(default=False, metadata={"static": True})

    @staticmethod
    def from_log_function(
        function: Callable[..., jax.Array], *arguments: object, peak: Breakpoint | None = None
    ) -> "Factor":
        """Return the factor whose logarithm is function(*arguments, x). The arguments must be pytrees."""
        return Factor(shapes=(Partial(function, *arguments),), peaks=(peak,) if peak else ())

    @staticmethod
    def normal(mean: JaxFloat, width: JaxFloat) -> "Factor":
        return Factor(-log(width) - LOG_SQRT_2PI, precision=1 / width**2).compose_affine(-mean, 1.0)

    @staticmethod
    def split_at(edge: JaxFloat, side: jax.Array) -> "Factor":
        """Return the factor that is 1 below `edge` where `side` is 1, and above it where `side` is −1."""
        low, high = jnp.where(side > 0, -INFINITE_BOUND, edge), jnp.where(side > 0, edge, INFINITE_BOUND)
        return Factor(low=low, high=high, half_line=Window(None, side * edge, 0.0, side))

    @staticmethod
    def schechter(log_knee: JaxFloat, slope: JaxFloat, cutoff: JaxFloat) -> "Factor":
        """Return `special.log_schechter` as a factor, with its power law and its cut-off as separate terms."""
        rate = LN10 * cutoff
        centred = Factor(slope=LN10 * (slope + 1), shapes=(Cutoff(0.0, rate),), peaks=(Breakpoint(0.0, 1 / rate),))
        return centred.compose_affine(-log_knee, 1.0)

    def __call__(self, x: JaxFloat) -> jax.Array:
        """Return the logarithm at x, which must be inside the limits."""
        total = self.constant + x * (self.slope if self.precision is None else self.slope - 0.5 * self.precision * x)
        return cast(jax.Array, total + sum(window(x) for window in self.windows) + sum(f(x) for f in self.shapes))

    def approximate(self, x: JaxFloat) -> jax.Array:
        """Return the logarithm well enough to locate the support, in a fraction of the time."""
        return dataclasses.replace(self, windows=())(x) + sum(window.approximate(x) for window in self.windows)

    def __mul__(self, other: "Factor") -> "Factor":
        return Factor(
            self.constant + other.constant,
            self.slope + other.slope,
            _combine_optional(jnp.add, self.precision, other.precision),
            _combine_optional(jnp.maximum, self.low, other.low),
            _combine_optional(jnp.minimum, self.high, other.high),
            self.windows + other.windows,
            self.shapes + other.shapes,
            self.peaks + other.peaks,
            self.edges + other.edges,
            None if self.has_limits and other.has_limits else self.half_line or other.half_line,
            self.has_delta or other.has_delta,
        )

    def compose_affine(self, offset: JaxFloat, gain: JaxFloat) -> "Factor":
        """Return this function at offset + gain · y, as a function of y. It must have no limits and no delta."""
        offset_slope = 0.0 if self.precision is None else self.precision * offset
        return Factor(
            self.constant + offset * (self.slope - 0.5 * offset_slope),
            gain * (self.slope - offset_slope),
            None if self.precision is None else self.precision * gain**2,
            windows=tuple(window.compose_affine(offset, gain) for window in self.windows),
            shapes=tuple(_compose_shape(shape, offset, gain) for shape in self.shapes),
            peaks=tuple(transform_breakpoint(point, offset, gain) for point in self.peaks),
            edges=tuple(transform_breakpoint(point, offset, gain) for point in self.edges),
        )

    @property
    def has_limits(self) -> bool:
        return self.low is not None or self.high is not None

    @property
    def is_constant(self) -> bool:
        """Whether it is known, without being evaluated, not to depend on x."""
        is_level = isinstance(self.slope, float) and self.slope == 0 and self.precision is None
        return is_level and not (self.shapes or self.list_windows() or self.has_delta)

    @property
    def is_analytic(self) -> bool:
        """Whether its integral against a normal has a closed form."""
        return self.has_delta or (not self.shapes and len(self.list_windows()) <= 1)

    @property
    def has_closed_form(self) -> bool:
        """Whether its own integral needs no quadrature."""
        return not self.shapes and (self.has_delta or (self.is_analytic and self.precision is not None))

    @property
    def is_cheap(self) -> bool:
        """Whether it has no table or inner integral, so that its code is short enough to repeat for each node."""
        return all(isinstance(shape, Cutoff) for shape in self.shapes)

    def get_only_shape(self) -> Shape | None:
        """Return the single shape of a factor that is otherwise a normal or a power law."""
        return self.shapes[0] if len(self.shapes) == 1 and not self.list_windows() else None

    def drop_shapes(self) -> "Factor":
        return dataclasses.replace(self, shapes=())

    def list_windows(self) -> tuple[Window, ...]:
        return self.windows + ((self.half_line or Window(self.low, self.high, 0.0),) if self.has_limits else ())

    def build_hints(self) -> IntegrandHints:
        precision = 1e-2 + (0.0 if self.precision is None else self.precision)
        weighted_centre = 0.0 if self.precision is None else self.slope
        for centre, width in self.peaks:
            precision, weighted_centre = precision + 1 / width**2, weighted_centre + centre / width**2
        shape = jnp.broadcast_shapes(*map(jnp.shape, jax.tree.leaves(self.drop_shapes())))
        guess = ModeGuess(
            jnp.broadcast_to(weighted_centre / precision, shape), jnp.broadcast_to(jax.lax.rsqrt(precision), shape)
        )
        edges = [edge for window in self.windows for edge in window.list_edges()]
        return IntegrandHints(guess, self.low, self.high, [*self.peaks, *self.edges, *edges], edges)

    def log_integral(self, rule: QuadratureRule, is_narrow: bool = False) -> jax.Array:
        """Return ln of the integral over all x; +∞ where a rule that scans the support finds that it diverges.

        `is_narrow` says that its normal is expected to be narrower than any cut-off, as a measurement's is.
        """
        if self.has_delta:
            return self(0.0)
        only_shape = self.shapes[0] if is_narrow and len(self.shapes) == 1 and self.precision is not None else None
        if isinstance(only_shape, Cutoff) and isinstance(rule, AdaptiveGaussRule) and len(self.list_windows()) == 1:
            return self._integrate_windowed_cutoff(only_shape, 2 * (rule.order // 2) + 4)
        cutoff = self.get_only_shape() if is_narrow and isinstance(rule, AdaptiveGaussRule) and rule.series else None
        if self.precision is not None and (self.is_analytic or isinstance(cutoff, Cutoff)):
            variance = 1 / jnp.maximum(self.precision, TINY)
            mean = self.slope * variance
            total = self.constant + 0.5 * (self.slope * mean + log(variance)) + LOG_SQRT_2PI
            if isinstance(cutoff, Cutoff):
                return total + cutoff.log_mean(mean, variance)
            return sum((window.convolve(variance)(mean) for window in self.list_windows()), total)
        nodes = rule.place_nodes(jax.lax.stop_gradient(self), self.build_hints())
        return self.constant + nodes.log_integrate(dataclasses.replace(self, constant=0.0))

    def _integrate_windowed_cutoff(self, cutoff: Cutoff, size: int) -> jax.Array:
        """Integrate a normal, one window and a cut-off, which is a parabola times a series of `size` polynomials."""
        (window,), precision = self.list_windows(), cast(jax.Array, self.precision)
        mode, width = cutoff.approximate_mode(self.slope / precision, 1 / precision)
        centre = prevent_recomputation(jax.lax.stop_gradient(mode + window.estimate_shift(mode, width)))
        rate = prevent_recomputation(-cutoff(centre))  # minus the cut-off's logarithm, and each of its derivatives
        width = prevent_recomputation(jax.lax.stop_gradient(jax.lax.rsqrt(precision + rate * cutoff.gain**2)))
        gain = cutoff.gain * width

        def evaluate_remainder(u: np.ndarray) -> jax.Array:
            t = gain * u  # the series of exp(t) is faster than the function, and as precise as the expansion
            return jnp.exp(-rate * t**3 * evaluate_polynomial([1 / math.factorial(k) for k in range(size, 2, -1)], t))

        # The normal and the parabola, as a function of u = (x − centre) / width.
        normal = Factor(self.constant, self.slope, self.precision).compose_affine(centre, width)
        variance = prevent_recomputation(1 / (precision * width**2 + rate * gain**2))
        slope = normal.slope - rate * gain
        mean = prevent_recomputation(slope * variance)
        low, high, error, window_gain = window.compose_affine(centre, width)
        log_mean = log_windowed_mean(
            expand_in_series(evaluate_remainder, size, centre.ndim),
            WindowedNormal(mean, variance, low, high, window_gain, error**2),
        )
        return normal.constant - rate + 0.5 * (slope * mean + log(variance * width**2)) + LOG_SQRT_2PI + log_mean

    def log_inner_integral(self, rule: QuadratureRule) -> jax.Array:
        """As `log_integral`, for one that always converges and is evaluated by an outer rule.

        That rule scans up to INFINITE_BOUND, where this integrand is outside the inner range and only seems to diverge.
        """
        value = self.log_integral(rule)
        return jnp.where(value == jnp.inf, -1 / TINY, value)


def _compose_shape(shape: Shape, offset: JaxFloat, gain: JaxFloat) -> Shape:
    if isinstance(shape, Cutoff):
        return shape.compose_affine(offset, gain)
    return Partial(lambda shape, offset, gain, y: shape(offset + gain * y), shape, offset, gain)


def transform_breakpoint(point: Breakpoint, offset: JaxFloat, gain: JaxFloat) -> Breakpoint:
    gain = jnp.where(jnp.abs(gain) < 1 / INFINITE_BOUND, 1 / INFINITE_BOUND, gain)
    return Breakpoint((point.centre - offset) / gain, point.width / jnp.abs(gain))


def _map_optional[Output](function: Callable[[JaxFloat], Output], *values: JaxFloat | None) -> list[Output | None]:
    return [None if value is None else function(value) for value in values]


def _combine_optional(
    combine: Callable[[JaxFloat, JaxFloat], JaxFloat], a: JaxFloat | None, b: JaxFloat | None
) -> JaxFloat | None:
    return b if a is None else a if b is None else combine(a, b)
