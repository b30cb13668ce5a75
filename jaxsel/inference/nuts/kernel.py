"""A compiled block of transitions, and its concurrent execution for all chains.

A transition is a NUTS trajectory, or an independence Metropolis step whose proposal is a standard normal in z.
"""

import functools
import threading
from collections.abc import Callable
from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt32

from jaxsel.hardware import DeviceThreadPool
from jaxsel.inference.nuts.flow import Flow
from jaxsel.inference.nuts.transforms import Affine, Box
from jaxsel.numerics.xla_workarounds import COMPILER_OPTIONS, target_gpu
from jaxsel.programs import compile_program

BLOCK_SIZE = 100  # the maximum number of transitions in one compiled call
UNEVALUATED_POTENTIAL = 1e300  # the sentinel for a point that has not been evaluated


class TransformedDensity(eqx.Module):
    """A posterior in the coordinates z in which the chains move (see `transforms`).

    Attributes:
        log_density: ln p(θ), as a callable pytree.
        box: The map from u to θ.
        affine: The map from x to u.
        flow: The map from z to x, or None for the identity.
        inverse_temperature: The power to which p is raised. It is below 1 in some warm-up rounds.
    """

    log_density: Callable[[Array], Array]
    box: Box
    affine: Affine
    flow: Flow | None = None
    inverse_temperature: Float[np.ndarray, ""] = eqx.field(default_factory=lambda: np.ones(()))

    def transform_position(self, z: Float[Array, "parameter"]) -> tuple[Array, Array, Array]:
        """Return u, θ, and ln |dθ/dz| up to a constant."""
        x, flow_log_jacobian = (z, 0.0) if self.flow is None else self.flow(z)
        u = self.affine(x)
        theta, box_log_jacobian = self.box(u)
        return u, theta, flow_log_jacobian + box_log_jacobian

    def compute_potential(self, z: Float[Array, "parameter"]) -> Float[Array, ""]:
        _, theta, log_jacobian = self.transform_position(z)
        return -(self.inverse_temperature * self.log_density(theta) + log_jacobian)


class BlockInputs(NamedTuple):
    """The initial step size and the random numbers of a block.

    Attributes:
        log_step_size: ln of the initial step size.
        noise: The initial momentum of each trajectory, or the proposal of each Metropolis step.
        key_data: The random key of NUTS's own choices in each trajectory.
        step_size_jitter: A factor on the step size of each trajectory. It is 0 for a Metropolis step.
        log_threshold: A Metropolis step is accepted if ln of its acceptance ratio exceeds this.
        adaptation_gain: The change in `log_step_size` per unit of excess acceptance. It is 0 after warm-up.
    """

    log_step_size: Float[np.ndarray, "*chain"]
    noise: Float[np.ndarray, "*chain transition parameter"]
    key_data: UInt32[np.ndarray, "*chain transition word"]
    step_size_jitter: Float[np.ndarray, "*chain transition"]
    log_threshold: Float[np.ndarray, "*chain transition"]
    adaptation_gain: Float[np.ndarray, "*chain transition"]

    @classmethod
    def draw(
        cls,
        rng: np.random.Generator,
        log_step_size: Float[np.ndarray, "chain"],
        parameter_count: int,
        trajectory_mask: Bool[np.ndarray, "transition"],
        adaptation_gain: Float[np.ndarray, "transition"],
    ) -> Self:
        """Return the inputs of all chains. Transitions outside `trajectory_mask` are Metropolis steps."""
        shape = len(log_step_size), len(trajectory_mask)
        return cls(
            log_step_size,
            noise=rng.normal(size=(*shape, parameter_count)),
            key_data=rng.integers(2**32, size=(*shape, 2), dtype=np.uint32),
            step_size_jitter=trajectory_mask * rng.uniform(0.7, 1.3, shape),
            log_threshold=-rng.exponential(size=shape),
            adaptation_gain=np.broadcast_to(trajectory_mask * adaptation_gain, shape),
        )


class BlockControls(NamedTuple):
    """The scalar arguments of a block, which all chains share."""

    transition_count: Int[np.ndarray, ""]
    target_acceptance: Float[np.ndarray, ""]
    tree_depth: Int[np.ndarray, ""]  # the limit in this block


class Trace(NamedTuple):
    """The record of each transition.

    Attributes:
        z: The position in the sampler's coordinates.
        score: The gradient in z of minus the potential.
        u: The position before the probit map.
        theta: The position in the density's own coordinates.
        log_density: ln p(θ), untempered and without the Jacobian.
        leapfrog_steps: The number of gradient evaluations in the trajectory.
        diverging: Whether the trajectory's energy error exceeded the divergence threshold.
        log_step_size: ln of the step size, after adaptation to this draw.
    """

    z: Float[np.ndarray, "*chain draw parameter"]
    score: Float[np.ndarray, "*chain draw parameter"]
    u: Float[np.ndarray, "*chain draw parameter"]
    theta: Float[np.ndarray, "*chain draw parameter"]
    log_density: Float[np.ndarray, "*chain draw"]
    leapfrog_steps: Int[np.ndarray, "*chain draw"]
    diverging: Bool[np.ndarray, "*chain draw"]
    log_step_size: Float[np.ndarray, "*chain draw"]


class _Point(NamedTuple):
    z: Float[Array, "parameter"]
    potential: Float[Array, ""]
    gradient: Float[Array, "parameter"]  # of the potential


def _draw_block(
    density: TransformedDensity, inputs: BlockInputs, controls: BlockControls, max_tree_depth: int
) -> Float[Array, "transition field"]:
    """Return the fields of `Trace` for one chain, concatenated. Rows after the last transition are zero."""
    from numpyro.infer.hmc_util import IntegratorState, build_tree, euclidean_kinetic_energy, velocity_verlet

    _, leapfrog = velocity_verlet(density.compute_potential, euclidean_kinetic_energy)

    def build_unevaluated_point(z: Array | np.ndarray) -> _Point:
        return _Point(jnp.asarray(z), jnp.array(UNEVALUATED_POTENTIAL), jnp.zeros_like(z))

    def select_point(condition: Array, if_true: _Point, if_false: _Point) -> _Point:
        return jax.tree.map(functools.partial(jnp.where, condition), if_true, if_false)

    def run_transition(i: Array, carry: tuple[_Point, Array, Array]) -> tuple[_Point, Array, Array]:
        point, log_step_size, records = carry
        # A trajectory with zero momentum and step size evaluates its first point and stops. That serves for proposals
        # and the initial point, so the program holds one copy of the density, which halves its compilation time.
        is_proposal, noise = inputs.step_size_jitter[i] == 0, inputs.noise[i]
        start = select_point(is_proposal, build_unevaluated_point(noise), point)
        tree = build_tree(
            leapfrog,
            euclidean_kinetic_energy,
            IntegratorState(start.z, jnp.where(is_proposal, 0.0, noise), start.potential, start.gradient),
            inverse_mass_matrix=jnp.ones_like(noise),
            step_size=inputs.step_size_jitter[i] * jnp.exp(log_step_size),
            rng_key=jax.random.wrap_key_data(inputs.key_data[i], impl="threefry2x32"),
            max_tree_depth=(controls.tree_depth, max_tree_depth),
        )
        end = _Point(tree.z_proposal, tree.z_proposal_pe, tree.z_proposal_grad)
        log_ratio = point.potential - end.potential + (end.z @ end.z - point.z @ point.z) / 2
        point = select_point(is_proposal & (log_ratio <= inputs.log_threshold[i]), point, end)
        acceptance = tree.sum_accept_probs / tree.num_proposals
        log_step_size += inputs.adaptation_gain[i] * (acceptance - controls.target_acceptance)

        u, theta, log_jacobian = density.transform_position(point.z)
        potential = jnp.where(point.potential < UNEVALUATED_POTENTIAL, point.potential, jnp.inf)
        log_density = -(potential + log_jacobian) / density.inverse_temperature
        # One array takes one kernel and one transfer.
        record = jnp.hstack(
            [point.z, -point.gradient, u, theta, log_density, tree.num_proposals, tree.diverging, log_step_size]
        )
        return point, log_step_size, records.at[i].set(record)

    carry = (
        build_unevaluated_point(inputs.noise[0]),
        inputs.log_step_size,
        jnp.zeros((BLOCK_SIZE + 1, 4 * inputs.noise.shape[1] + 4)),
    )
    return jax.lax.fori_loop(0, controls.transition_count + 1, run_transition, carry)[2]


def _unpack_records(records: Float[np.ndarray, "chain transition field"]) -> Trace:
    z, score, u, theta = np.split(records[..., :-4], 4, axis=-1)
    log_density, leapfrog_steps, diverging, log_step_size = np.moveaxis(records[..., -4:], -1, 0)
    return Trace(z, score, u, theta, log_density, leapfrog_steps.astype(int), diverging > 0, log_step_size)


def _draw_vectorised_block(
    density: TransformedDensity, inputs: BlockInputs, controls: BlockControls, max_tree_depth: int
) -> Float[Array, "chain transition field"]:
    with target_gpu(True):
        return jax.vmap(lambda inputs: _draw_block(density, inputs, controls, max_tree_depth))(inputs)


_draw_one_chain, _draw_all_chains = (
    compile_program(function, static_argnames=["max_tree_depth"], compiler_options=COMPILER_OPTIONS)
    for function in (_draw_block, _draw_vectorised_block)
)
_COMPILATION_LOCK = threading.Lock()  # without it, every thread that needs a program would compile it


class BlockRunner:
    """Advances every chain by one block, either in one vectorised program or with a thread for each chain."""

    def __init__(self, executor: DeviceThreadPool, vectorise: bool, max_tree_depth: int) -> None:
        self.executor, self.vectorise, self.max_tree_depth = executor, vectorise, max_tree_depth
        self.compiled_variants: set[bool] = set()  # by whether the density has a flow

    def __call__(
        self,
        density: TransformedDensity,
        z: Float[np.ndarray, "chain parameter"],
        inputs: BlockInputs,
        target_acceptance: float,
        tree_depth: int,
    ) -> Trace:
        """Return the trace of up to BLOCK_SIZE transitions of each chain. Index 0 is the initial point `z`."""
        transition_count = inputs.noise.shape[1]

        def pad_transitions(array: np.ndarray) -> np.ndarray:
            return np.pad(array, [(0, 0), (1, BLOCK_SIZE - transition_count), (0, 0)][: array.ndim])

        inputs = BlockInputs(inputs.log_step_size, *map(pad_transitions, inputs[1:]))
        inputs.noise[:, 0], inputs.log_threshold[:, 0] = z, -np.inf  # a proposal that is always accepted
        program = _draw_all_chains if self.vectorise else _draw_one_chain

        def run_program(inputs: BlockInputs, transition_count: int = transition_count) -> np.ndarray:
            values = transition_count, target_acceptance, min(tree_depth, self.max_tree_depth)
            return np.asarray(program(density, inputs, BlockControls(*map(np.array, values)), self.max_tree_depth))

        def select_chain(chain: int) -> BlockInputs:
            return BlockInputs(*(np.asarray(array[chain]) for array in inputs))

        if (has_flow := density.flow is not None) not in self.compiled_variants:
            with _COMPILATION_LOCK:
                run_program(inputs if self.vectorise else select_chain(0), transition_count=-1)
            self.compiled_variants.add(has_flow)
        if self.vectorise:
            records = run_program(inputs)
        else:
            records = np.stack(list(self.executor.map(run_program, map(select_chain, range(len(z))))))
        return _unpack_records(records[:, : transition_count + 1])


def compile_block(density: TransformedDensity, chain_count: int, vectorise: bool, max_tree_depth: int) -> None:
    """Compile the program that a `BlockRunner` runs for `density`, by evaluating one point."""
    z = np.zeros((chain_count if vectorise else 1, len(density.affine.centre)))
    inputs = BlockInputs.draw(np.random.default_rng(0), z[:, 0], z.shape[1], np.zeros(0, bool), np.zeros(0))
    with DeviceThreadPool(1) as executor:
        BlockRunner(executor, vectorise, max_tree_depth)(density, z, inputs, target_acceptance=0.9, tree_depth=1)
