"""The exponential cut-off of a Schechter function, and its mean over a normal."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxsel.numerics.arrays import JaxFloat
from jaxsel.numerics.interpolation import evaluate_polynomial
from jaxsel.numerics.special import capped_exp
from jaxsel.numerics.xla_workarounds import log, prevent_recomputation

# The corrections to Laplace's method, by order in the variance at the mode. Each is a polynomial in W / (1 + W).
SERIES_COEFFICIENTS = (
    [5 / 24, -1 / 8, 0],
    [5 / 16, -25 / 48, 11 / 48, -1 / 48, 0],
    [1105 / 1152, -985 / 384, 1373 / 576, -515 / 576, 223 / 1920, -1 / 384, 0],
    [565 / 128, -12455 / 768, 26581 / 1152, -12227 / 768, 2089 / 384, -9583 / 11520, 27 / 640, -1 / 3840, 0],
)


class Cutoff(NamedTuple):
    """exp(−exp(offset + gain · x)), held as its logarithm."""

    offset: JaxFloat
    gain: JaxFloat

    def __call__(self, x: JaxFloat) -> jax.Array:
        return -capped_exp(self.offset + self.gain * x)

    def compose_affine(self, offset: JaxFloat, gain: JaxFloat) -> "Cutoff":
        return Cutoff(self.offset + self.gain * offset, self.gain * gain)

    def approximate_mode(self, mean: JaxFloat, variance: JaxFloat) -> tuple[jax.Array, jax.Array]:
        """Return roughly the mode and the width of its product with a normal."""
        w = prevent_recomputation(0.8 * log(1 - self.gain**2 * variance * self(mean)))  # about Lambert's W
        return mean - w / self.gain, jnp.sqrt(variance / (1 + w))

    def log_mean(self, mean: JaxFloat, variance: JaxFloat) -> jax.Array:
        """ln of the mean over a normal x. It is accurate to 2·10⁻⁵ while gain² · variance is below 1."""
        variance = prevent_recomputation(jnp.maximum(self.gain**2 * variance, 1e-12))
        return _log_mean(prevent_recomputation(self.offset + log(variance)) + self.gain * mean, variance)


def _evaluate_laplace_series(w: jax.Array, variance: jax.Array) -> jax.Array:
    variance_ratio = prevent_recomputation(1 / (1 + w))
    mode_variance = jnp.minimum(variance * variance_ratio, 3.0)  # beyond this the series diverges
    correction = mode_variance * evaluate_polynomial(
        [evaluate_polynomial(row, w * variance_ratio) for row in SERIES_COEFFICIENTS[::-1]], mode_variance
    )
    return correction + 0.5 * log(variance_ratio) - w * (1 + 0.5 * w) * (1 / variance)


@jax.custom_jvp
def _log_mean(x: jax.Array, variance: jax.Array) -> jax.Array:
    return prevent_recomputation(_evaluate_laplace_series(_lambert_w_exp(x), variance))


@_log_mean.defjvp
def _(primals: tuple[jax.Array, jax.Array], tangents: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
    # XLA stores a partial derivative only if two kernels read it. Otherwise it fuses the series into a
    # reduction, which is not vectorised.
    w, variance = jnp.broadcast_arrays(_lambert_w_exp(primals[0]), primals[1])
    value, pullback = jax.vjp(_evaluate_laplace_series, w, variance)
    d_w, d_variance = pullback(jnp.ones_like(w))
    d_x, d_variance = prevent_recomputation(d_w * w / (1 + w)), prevent_recomputation(d_variance)
    return prevent_recomputation(value + 0 * d_variance), d_x * tangents[0] + d_variance * tangents[1]


def _lambert_w_exp(x: jax.Array) -> jax.Array:
    """Lambert's W of eˣ, to a relative 10⁻⁸: Winitzki's approximation, then one step of Fritsch's iteration."""
    x = jnp.maximum(x, -300.0)
    small = jnp.exp(-jnp.abs(x))
    softplus = jnp.maximum(x, 0) + jnp.where(small < 1e-5, small, log(1 + small))
    w = softplus * (1 - log(1 + softplus) / (2 + softplus))
    residual = x - w - log(w)
    q = 2 * (1 + w) * (1 + w + 2 / 3 * residual)
    return prevent_recomputation(w * (1 + residual * (q - residual) / ((1 + w) * (q - 2 * residual))))
