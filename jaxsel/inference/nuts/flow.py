"""A small coupling flow that maps a curved posterior towards a normal, and its fit to draws and their gradients.

Each layer mixes the coordinates linearly, then shifts and scales the active half by a function of the passive half.
That function saturates, so far from the draws the flow is affine and the posterior's tails keep their shape.
"""

from typing import TYPE_CHECKING, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxsel.numerics.xla_workarounds import target_gpu
from jaxsel.programs import compile_program

if TYPE_CHECKING:
    import optax

LAYER_COUNT = 10
HIDDEN_SIZE = 16
STEPS_PER_CALL = 50  # of the optimiser, in one compiled call
EPOCH_COUNT = 100
CHUNK_SIZE = 256  # draws in one compiled call of `pull_back`
LIKELIHOOD_WEIGHT = 0.1


class _TrainingSchedule(NamedTuple):
    batch_size: int
    min_steps: int
    max_steps: int
    learning_rate: float  # at the first step; it decreases linearly


SMALL_BATCHES = _TrainingSchedule(batch_size=64, min_steps=500, max_steps=10_000, learning_rate=0.01)
# On a GPU a step costs its kernel launches, whatever the batch size.
LARGE_BATCHES = _TrainingSchedule(batch_size=512, min_steps=150, max_steps=150, learning_rate=0.02)


class FlowWeights(NamedTuple):
    """The trainable arrays of all layers, or of one layer inside a scan."""

    hidden_matrix: Float[np.ndarray, "*layer passive hidden"]  # from the passive half to the hidden units
    hidden_bias: Float[np.ndarray, "*layer hidden"]
    mixing_matrix: Float[np.ndarray, "*layer parameter parameter"]  # applied before the coupling, from x towards z
    output_matrix: Float[np.ndarray, "*layer hidden 2*active"]  # to the shift and ln scale of the active half
    output_bias: Float[np.ndarray, "*layer 2*active"]


class Flow(eqx.Module):
    """The map from z to x."""

    weights: FlowWeights
    inverse_mixing_matrix: Float[np.ndarray, "layer parameter parameter"]

    def __init__(self, weights: FlowWeights) -> None:
        self.weights = FlowWeights(*(np.asarray(array, float) for array in weights))
        self.inverse_mixing_matrix = np.linalg.inv(self.weights.mixing_matrix)

    @classmethod
    def build_rotation(cls, size: int, rng: np.random.Generator) -> Self:
        """Return the initial flow of `size` parameters, which is a random rotation."""
        passive_size = (size + 1) // 2
        weights = FlowWeights(
            mixing_matrix=np.linalg.qr(rng.normal(size=(LAYER_COUNT, size, size)))[0],
            hidden_matrix=0.3 * rng.normal(size=(LAYER_COUNT, passive_size, HIDDEN_SIZE)),
            hidden_bias=0.7 * rng.normal(size=(LAYER_COUNT, HIDDEN_SIZE)),
            output_matrix=np.zeros((LAYER_COUNT, HIDDEN_SIZE, 2 * (size - passive_size))),
            output_bias=np.zeros((LAYER_COUNT, 2 * (size - passive_size))),
        )
        return cls(weights)

    def __call__(self, z: Float[Array, "parameter"]) -> tuple[Float[Array, "parameter"], Float[Array, ""]]:
        """Return x, and ln |dx/dz| up to a constant."""

        def invert_layer(x: Array, layer: tuple[FlowWeights, np.ndarray]) -> tuple[Array, Array]:
            (weights, inverse_mixing), (passive, active) = layer, _split_halves(x)
            shift, log_scale = _compute_coupling(weights, passive)
            return jnp.concatenate([passive, shift + active * jnp.exp(log_scale)]) @ inverse_mixing, log_scale

        x, log_scales = jax.lax.scan(
            invert_layer, z, (self.weights, self.inverse_mixing_matrix), reverse=True, unroll=target_gpu.value
        )
        return x, log_scales.sum()

    def pull_back(
        self, x: Float[np.ndarray, "draw parameter"], score: Float[np.ndarray, "draw parameter"]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return z at each x, and `score`, the gradient of ln p(z), converted to the gradient of ln p(x)."""
        chunks = np.resize(np.arange(len(x)), (-(-len(x) // CHUNK_SIZE), CHUNK_SIZE))
        z, scores = zip(*(_pull_back(self.weights, x[rows], score[rows]) for rows in chunks), strict=True)
        return np.vstack(z)[: len(x)], np.vstack(scores)[: len(x)]

    def fit_draws(
        self,
        x: Float[np.ndarray, "draw parameter"],
        score: Float[np.ndarray, "draw parameter"],
        rng: np.random.Generator,
        use_large_batches: bool,
    ) -> "Flow":
        """Return this flow trained further on the draws `x` and their gradients of ln p."""
        # Single precision is twice as fast, and any weights give a valid map.
        weights, x, score = jax.tree.map(lambda array: np.asarray(array, np.float32), (self.weights, x, score))
        optimiser_state = _initialise_optimiser(weights)
        schedule = LARGE_BATCHES if use_large_batches else SMALL_BATCHES
        step_count = np.clip(EPOCH_COUNT * len(x) // schedule.batch_size, schedule.min_steps, schedule.max_steps)
        shape = step_count // STEPS_PER_CALL, STEPS_PER_CALL
        for rates in np.linspace(schedule.learning_rate, 0, np.prod(shape), False, dtype=np.float32).reshape(shape):
            rows = rng.integers(len(x), size=(STEPS_PER_CALL, schedule.batch_size))
            weights, optimiser_state = _train_weights(weights, optimiser_state, x[rows], score[rows], rates)
        weights = jax.device_get(weights)
        return Flow(weights) if all(np.isfinite(array).all() for array in weights) else self


def _split_halves(x: Array) -> list[Array]:
    return jnp.split(x, [(x.shape[-1] + 1) // 2], axis=-1)


def _compute_coupling(layer: FlowWeights, passive: Array) -> tuple[Array, Array]:
    """Return the shift and ln scale of the active half."""
    hidden = _algebraic_sigmoid(passive @ layer.hidden_matrix + layer.hidden_bias)
    shift, log_scale = _split_halves(hidden @ layer.output_matrix + layer.output_bias)
    return shift, 2 * _algebraic_sigmoid(log_scale / 2)


def _algebraic_sigmoid(x: Array) -> Array:
    return x * jax.lax.rsqrt(1 + x * x)


def _push_forward(weights: FlowWeights, x: Array, score: Array) -> tuple[Array, Array, Array]:
    """Return the draws `x` and their gradients of ln p transformed to z, and ln |dz/dx|."""

    def apply_layer(carry: tuple[Array, Array], layer: tuple[FlowWeights, Array]) -> tuple[tuple[Array, Array], Array]:
        (x, score), (weights, inverse_mixing) = carry, layer
        passive, active = _split_halves(x @ weights.mixing_matrix)
        passive_score, active_score = _split_halves(score @ inverse_mixing.T)
        (shift, log_scale), backward = jax.vjp(lambda passive: _compute_coupling(weights, passive), passive)
        passive_score += backward((active_score, active_score * (active - shift) + 1))[0]
        scale = jnp.exp(log_scale)
        carry = jnp.hstack([passive, (active - shift) / scale]), jnp.hstack([passive_score, active_score * scale])
        return carry, log_scale.sum(axis=1)

    (z, score), log_scales = jax.lax.scan(apply_layer, (x, score), (weights, jnp.linalg.inv(weights.mixing_matrix)))
    return z, score, jnp.linalg.slogdet(weights.mixing_matrix)[1].sum() - log_scales.sum(axis=0)


@compile_program
def _pull_back(weights: FlowWeights, x: Array, score: Array) -> tuple[Array, Array]:
    (z, log_jacobian), backward = jax.vjp(lambda x: _push_forward(weights, x, score)[::2], x)
    return z, backward((score, jnp.ones_like(log_jacobian)))[0]


def _compute_loss(weights: FlowWeights, x: Array, score: Array) -> Array:
    # The Fisher divergence determines the step size, but is insensitive to the relative weights of separated regions,
    # which the likelihood term constrains. The logarithm keeps a few very large gradients from dominating the loss.
    z, score, log_jacobian = _push_forward(weights, x, score)
    fisher = jnp.log1p(((z + score) ** 2).sum(axis=1) / z.shape[1])
    return jnp.mean(fisher + LIKELIHOOD_WEIGHT * ((z**2).sum(axis=1) / 2 - log_jacobian))


type _TrainingState = tuple[FlowWeights, optax.OptState]


def _build_optimiser() -> "optax.GradientTransformation":
    import optax  # a run that loads its compiled programs does not need it

    return optax.chain(optax.clip_by_global_norm(1.0), optax.scale_by_adam(b2=0.99))


@compile_program
def _initialise_optimiser(weights: FlowWeights) -> "optax.OptState":
    return _build_optimiser().init(weights)


@compile_program
def _train_weights(
    weights: FlowWeights, optimiser_state: "optax.OptState", x: Array, score: Array, learning_rates: Array
) -> _TrainingState:
    def apply_minibatch(carry: _TrainingState, step: tuple[Array, Array, Array]) -> tuple[_TrainingState, None]:
        (weights, optimiser_state), (x, score, learning_rate) = carry, step
        gradient = jax.grad(_compute_loss)(weights, x, score)
        updates, optimiser_state = _build_optimiser().update(gradient, optimiser_state)
        weights = jax.tree.map(lambda weight, update: weight - learning_rate * update, weights, updates)
        return (weights, optimiser_state), None

    with jax.default_matmul_precision("highest"):  # a GPU's default of 10 bits cannot resolve a thin ridge
        return jax.lax.scan(apply_minibatch, (weights, optimiser_state), (x, score, learning_rates))[0]
