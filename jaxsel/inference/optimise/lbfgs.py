"""One compiled run of L-BFGS in the whitened angles v (see `angles`), and the Hessian at its last point."""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from jaxsel.inference.objective import Objective
from jaxsel.inference.optimise.angles import angles_to_coordinates
from jaxsel.inference.optimise.history import History, create_history, update_history
from jaxsel.inference.optimise.tasks import FitTasks
from jaxsel.numerics.xla_workarounds import target_gpu

MAX_ANGLE_STEP = 0.3  # for a parameter with explicit bounds
HESSIAN_PROBE_STEP = 1e-6  # in v, for finite differences of the gradient
HESSIAN_PROBE_OFFSET = 1e-3  # in v, from the last point, if that may lie on a kink
MAX_TRUSTED_EVALUATIONS = 5  # a search that needs more shows that its whitening is not the Hessian's
BOUND_PENALTY_WIDTH = 1e-3  # for the bounds of a normalisation, which are not those of its coordinate


class LbfgsOptions(NamedTuple):
    """The settings of each run. They are traced, so all values share one compiled program."""

    max_steps: Int[np.ndarray, "*fit"]  # evaluations of the cost after the first, including rejected steps
    tolerance: Float[np.ndarray, "*fit"]  # on the squared distance to the maximum, in standard errors
    offset_hessian: Bool[np.ndarray, "*fit"]  # whether to evaluate it at HESSIAN_PROBE_OFFSET from the last point

    @classmethod
    def for_runs(cls, run_index: Int[np.ndarray, "fit"], parameter_count: int, tolerance: float) -> Self:
        """Return the settings of each fit's run. Run −1 only measures the Hessian, and those after run 0 restart."""
        is_restart = run_index > 0
        # Run 0 is short, since a fit that is still moving then gains from a new whitening.
        max_steps = np.where(is_restart, 20 + 10 * parameter_count, (10 + 4 * parameter_count) * (run_index == 0))
        return cls(max_steps, tolerance * np.where(is_restart, 0.1, 1.0), is_restart)


class LbfgsResult(NamedTuple):
    """The last accepted point of each run. Derivatives are with respect to v."""

    angles: Float[np.ndarray, "*fit parameter"]
    cost: Float[np.ndarray, "*fit"]  # minus the log posterior, plus the task's penalty
    gradient: Float[np.ndarray, "*fit parameter"]  # of the cost
    hessian: Float[np.ndarray, "*fit parameter parameter"]  # of the cost
    theta: Float[np.ndarray, "*fit parameter"]  # the parameters at `angles`
    jacobian: Float[np.ndarray, "*fit parameter parameter"]  # dθ/dv, or NaN if the whitening was trusted

    def select(self, mask: Bool[np.ndarray, "fit"]) -> Self:
        return type(self)(*(array[mask] for array in self))


class _SearchState(NamedTuple):
    v: Float[Array, "parameter"]  # the last accepted point, to which the next three fields refer
    cost: Float[Array, ""]
    theta: Float[Array, "parameter"]
    gradient: Float[Array, "parameter"]
    direction: Float[Array, "parameter"]  # the next trial point is v − step · direction
    step: Float[Array, ""]
    bracket_low: Float[Array, ""]  # the longest step known to be too short
    bracket_high: Float[Array, ""]  # the shortest step known to be too long
    history: History
    evaluation_count: Int[Array, ""]


class _LoopState(NamedTuple):
    search: _SearchState
    probes: Float[Array, "parameter+1 2 parameter"]  # the gradient and θ at a base point, then a step along each axis
    probe_index: Int[Array, ""]  # the next row of `probes` to fill
    is_searching: Bool[Array, ""]


class LbfgsRun:
    """The `devices.Iteration` that minimises the cost of one task.

    The search and the Hessian probes share one step, so that the likelihood is compiled once.
    """

    def __init__(self, shared: tuple[Objective, PyTree[Array]], item: tuple[FitTasks, LbfgsOptions]) -> None:
        (self.objective, data), (self.task, self.options) = shared, item
        self.data = select_sample(data, self.task.sample_index)
        self.size = len(self.task.angles)
        self.max_angle_step = _compute_max_angle_step(self.objective, jnp.asarray(self.task.angles))

    def start(self) -> _LoopState:
        vector, scalar = jnp.zeros(self.size), jnp.zeros(())
        history = create_history(self.size)
        search = _SearchState(
            vector, scalar, vector, vector, vector, scalar, scalar, scalar, history, jnp.zeros((), int)
        )
        first_probe = jnp.where(self.options.offset_hessian, 0, 1)
        return _LoopState(search, jnp.zeros((self.size + 1, 2, self.size)), first_probe, jnp.ones((), bool))

    def is_running(self, state: _LoopState) -> Array:
        return state.is_searching | ((state.probe_index <= self.size) & ~self._is_trusted(state.search))

    def step(self, state: _LoopState) -> _LoopState:
        (search, probes, index, is_searching), axes = state, np.arange(self.size)
        offset = self.options.offset_hessian * jnp.asarray(HESSIAN_PROBE_OFFSET * np.cos(axes))
        probe = HESSIAN_PROBE_STEP * (index - 1 == axes) + offset
        v = search.v + jnp.where(is_searching, -search.step * search.direction, probe)
        (cost, theta), gradient = jax.value_and_grad(self._compute_cost, has_aux=True)(v)
        search = jax.lax.cond(is_searching, self._update_search, lambda old, *_: old, search, v, cost, theta, gradient)
        probes = jnp.where(index == np.arange(self.size + 1)[:, None, None], jnp.stack([gradient, theta]), probes)
        return _LoopState(search, probes, index + ~is_searching, self._should_search(search))

    def finish(self, state: _LoopState) -> LbfgsResult:
        search, probes, *_ = state
        base = jnp.where(self.options.offset_hessian, probes[0], jnp.stack([search.gradient, search.theta]))
        hessian, jacobian = ((probes[1:] - base) / HESSIAN_PROBE_STEP).transpose(1, 2, 0)
        hessian = jnp.where(is_trusted := self._is_trusted(search), np.eye(self.size), 0.5 * (hessian + hessian.T))
        angles = self.task.angles + self._unwhiten(search.v)
        return LbfgsResult._make(
            (angles, search.cost, search.gradient, hessian, search.theta, jnp.where(is_trusted, jnp.nan, jacobian))
        )

    def _is_trusted(self, state: _SearchState) -> Array:
        return (state.evaluation_count <= MAX_TRUSTED_EVALUATIONS) & self.task.trusts_whitening

    def _unwhiten(self, v: Array) -> Array:
        return _dot(v, jnp.asarray(self.task.whitening))

    def _compute_cost(self, v: Array) -> tuple[Array, Array]:
        objective = self.objective
        x = angles_to_coordinates(objective, self._unwhiten(v) + self.task.angles, jnp)
        theta, value = objective.evaluate(x, self.data)
        if objective.is_norm.any():
            excess = theta - jnp.clip(theta, objective.lower, objective.upper)
            value -= 0.5 * jnp.sum(excess**2) / BOUND_PENALTY_WIDTH**2
        return self.task.compute_penalty(theta) - value - objective.log_prior(theta), theta

    def _should_search(self, state: _SearchState) -> Array:
        can_improve = _dot(state.gradient, state.direction) > self.options.tolerance
        can_improve &= state.bracket_high - state.bracket_low > 1e-9
        return can_improve & (state.evaluation_count <= self.options.max_steps)

    def _compute_max_step(self, direction: Array) -> Array:
        return 1 / jnp.abs(self._unwhiten(direction) / self.max_angle_step).max()

    def _update_search(self, state: _SearchState, v: Array, cost: Array, theta: Array, gradient: Array) -> _SearchState:
        """Accept the trial point `v` under the weak Wolfe conditions, which allow a step across a kink."""
        is_first, step, decrease = state.evaluation_count == 0, state.step, state.cost - cost
        old_slope, new_slope = _dot(state.gradient, state.direction), _dot(gradient, state.direction)
        max_step = self._compute_max_step(state.direction)
        # If the cost changes by less than `likelihood.noise`, accept the step when the directional derivative halves.
        slope_halved = (decrease > -self.objective.likelihood.noise) & (jnp.abs(new_slope) < 0.5 * old_slope)
        has_decreased = ((decrease > 1e-4 * step * old_slope) | slope_halved) & jnp.isfinite(new_slope)
        has_curvature = is_first | (new_slope < 0.9 * old_slope)
        accept = is_first | (has_decreased & (has_curvature | (step >= max_step)))

        # A step without positive curvature enters the history as a zero difference, which L-BFGS ignores.
        previous = jnp.where(has_curvature & ~is_first, jnp.stack([state.v, state.gradient]), jnp.stack([v, gradient]))
        direction, history = update_history(state.history, v, gradient, *previous)
        first_step, zero = jnp.minimum(1, self._compute_max_step(direction)), jnp.zeros(())
        accepted = _SearchState(
            v, cost, theta, gradient, direction, first_step, zero, zero + jnp.inf, history, state.evaluation_count
        )

        low = jnp.where(has_decreased, step, state.bracket_low)
        high = jnp.where(has_decreased, state.bracket_high, step)
        parabola_minimum = jnp.clip(jnp.nan_to_num(0.5 * step * old_slope / (step * old_slope - decrease)), 0.1, 0.5)
        interpolated = low + (high - low) * jnp.where(low > 0, 0.5, parabola_minimum)
        step = jnp.where(jnp.isinf(high), jnp.minimum(4 * step, max_step), interpolated)
        rejected = state._replace(step=step, bracket_low=low, bracket_high=high)
        updated = jax.tree.map(lambda a, b: jnp.where(accept, a, b), accepted, rejected)
        return updated._replace(evaluation_count=state.evaluation_count + 1)


def select_sample(data: PyTree[Array], index: Array | np.ndarray) -> PyTree[Array]:
    """Return one sample of a chunk's `data`. The only sample of a chunk is shared by vectorised tasks, not copied."""
    sample = jax.tree.map(lambda array: array[0] if len(array) == 1 else array[index], data)
    return jax.lax.optimization_barrier(sample) if target_gpu.value else sample  # a fused gather splits the kernels


def _dot(a: Array, b: Array) -> Array:
    """Contract the last axes. Unlike a matrix product, this fuses with its neighbours."""
    return (a * b).sum(-1)


def _compute_max_angle_step(objective: Objective, angles: Float[Array, "parameter"]) -> Float[Array, "parameter"]:
    """Return the longest step of each angle. It scales with the start range, since the bounds may be far wider."""
    (low, high), (first, last) = objective.get_coordinate_bounds(jnp), objective.start_range
    width = jnp.maximum(last - first, jnp.abs(2 * angles_to_coordinates(objective, angles, jnp) - first - last))
    fraction = jnp.where(objective.is_norm, 1.0, jnp.minimum(width / (high - low), 1))
    return MAX_ANGLE_STEP * jnp.minimum(fraction / jnp.abs(jnp.cos(angles)), jnp.sqrt(fraction))
