"""The search direction of optax's L-BFGS, from a history whose layout lets a GPU compute it in one kernel."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from jaxsel.numerics.xla_workarounds import target_gpu

MAX_HISTORY_LENGTH = 16


class History(NamedTuple):
    """The latest steps, oldest first. The fields are the memories of `optax.ScaleByLBFGSState`."""

    steps: Float[Array, "step parameter"]
    gradient_changes: Float[Array, "step parameter"]
    weights: Float[Array, "step"]


def create_history(parameter_count: int) -> History:
    zeros = jnp.zeros((min(2 * parameter_count, MAX_HISTORY_LENGTH), parameter_count))
    return History(zeros, zeros, zeros[:, 0])


def update_history(
    history: History, point: Array, gradient: Array, previous_point: Array, previous_gradient: Array
) -> tuple[Float[Array, "parameter"], History]:
    """Add the step to `point`. Return the gradient times the estimated inverse Hessian, and the new history."""
    import optax  # a run that loads its compiled programs does not need it

    # On a GPU each parameter is a leaf of its own and the loops are unrolled, so that all operations are elementwise.
    def split(array: Array) -> PyTree[Array]:
        return jnp.unstack(array, axis=-1) if target_gpu.value else array

    def join(leaves: PyTree[Array]) -> Array:
        return jnp.stack(leaves, axis=-1) if target_gpu.value else leaves

    # optax rotates its memory by the step count. Rotating it here, with a constant count, makes every index static.
    length, (*memories, weights) = len(history.weights), (jnp.roll(memory, -1, axis=0) for memory in history)
    state = optax.ScaleByLBFGSState(length, *map(split, (previous_point, previous_gradient, *memories)), weights)  # type: ignore[call-arg, arg-type]
    with jax.disable_jit(target_gpu.value):
        solver = optax.scale_by_lbfgs(length, scale_init_precond=False)
        direction, (*_, steps, gradient_changes, weights) = solver.update(split(gradient), state, split(point))
    return join(direction), History(join(steps), join(gradient_changes), weights)
