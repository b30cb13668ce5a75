"""The state of all the chains, and its serialisation."""

import dataclasses
from collections.abc import Callable, Mapping

import numpy as np
from jaxtyping import Float

from jaxsel.inference.nuts import MIN_SHORT_CHAIN_COUNT
from jaxsel.inference.nuts.flow import Flow, FlowWeights
from jaxsel.inference.nuts.kernel import BLOCK_SIZE, BlockInputs, BlockRunner, Trace, TransformedDensity
from jaxsel.inference.nuts.transforms import Affine

# Metropolis steps before each trajectory, once there is a flow. They move between modes, which trajectories seldom do.
PROPOSALS_PER_DRAW = 3  # 1 more than this must divide BLOCK_SIZE
# Above this acceptance, proposals decorrelate a chain more cheaply than long trajectories, which then only refine it.
MIN_PROPOSAL_ACCEPTANCE, LOCAL_TREE_DEPTH = 0.3, 3
MIN_SHORT_CHAIN_PROPOSAL_ACCEPTANCE = 0.15  # lower, since each of their draws waits for the longest trajectory
WARMUP_TREE_DEPTH = 6  # while the transform is inaccurate, refitting it gains more than longer trajectories


@dataclasses.dataclass
class Ensemble:
    """All the chains. They share one transform and one step size, which are adapted to their pooled draws.

    Attributes:
        runner: Runs a block of draws for every chain.
        density: The posterior, with the current transform.
        seed: With `stream_count`, it determines the next random numbers.
        target_acceptance: The mean acceptance probability to which the final step size is adapted.
        z: The position of each chain.
        log_step_size: ln of the leapfrog step size in z.
        stream_count: The number of random generators created so far.
        gradient_count: The number of gradient evaluations so far, of all chains.
        round_count: The number of completed warm-up rounds.
        is_warmed_up: Whether warm-up has finished.
        remaining_flow_fits: The number of further rounds that refit the flow.
        proposal_acceptance: The fraction of Metropolis steps that the last adaptation accepted.
        flow_training_data: x at every draw that the flow has been fitted to, and the gradient of the log density there.
    """

    runner: BlockRunner
    density: TransformedDensity
    seed: int
    target_acceptance: float
    z: Float[np.ndarray, "chain parameter"]
    log_step_size: float = 0.0
    stream_count: int = 0
    gradient_count: int = 0
    round_count: int = 0
    is_warmed_up: bool = False
    remaining_flow_fits: int = 0
    proposal_acceptance: float = 0.0
    flow_training_data: Float[np.ndarray, "2 draw parameter"] = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        self.flow_training_data = np.zeros((2, 0, self.z.shape[1]))

    @property
    def has_short_chains(self) -> bool:
        return len(self.z) >= MIN_SHORT_CHAIN_COUNT

    def create_rng(self) -> np.random.Generator:
        """Return a generator for the next random stream."""
        self.stream_count += 1
        return np.random.default_rng([self.seed, self.stream_count])

    def advance_chains(
        self,
        draw_count: int,
        adapt_step_size: bool,
        on_block: Callable[[int], None] = lambda draw_count: None,
        max_acceptance: float = 1.0,
    ) -> Trace:
        """Return the next `draw_count` draws of each chain, and call `on_block` with the length of each block.

        With `adapt_step_size`, a Robbins–Monro update takes the acceptance to its target, capped at `max_acceptance`.
        """
        log_step_size, traces, proposal_acceptances = np.full(len(self.z), self.log_step_size), [], []
        acceptance, tree_depth = min(self.target_acceptance, max_acceptance), self._choose_tree_depth(adapt_step_size)
        stride = 1 if self.density.flow is None else 1 + PROPOSALS_PER_DRAW  # transitions per draw
        transition_count = stride * draw_count
        for first in range(0, transition_count, BLOCK_SIZE):
            index = np.arange(first, min(first + BLOCK_SIZE, transition_count))
            trajectory_mask, gain = (index + 1) % stride == 0, adapt_step_size * 2 / (index // stride + 1) ** 0.75
            inputs = BlockInputs.draw(self.create_rng(), log_step_size, self.z.shape[1], trajectory_mask, gain)
            trace = self.runner(self.density, self.z, inputs, acceptance, tree_depth)
            self.z, log_step_size = trace.z[:, -1], trace.log_step_size[:, -1]
            self.gradient_count += int(trace.leapfrog_steps.sum())
            proposal_acceptances.append((np.diff(trace.z[..., 0]) != 0)[:, ~trajectory_mask])
            traces.append(Trace(*(array[:, stride::stride] for array in trace)))
            on_block(len(index) // stride)
        trace = Trace(*(np.concatenate(arrays, axis=1) for arrays in zip(*traces, strict=True)))
        if adapt_step_size:
            self.log_step_size = float(trace.log_step_size[:, draw_count // 3 :].mean())
            if self.density.flow is not None:
                self.proposal_acceptance = float(np.hstack(proposal_acceptances).mean())
        return trace

    def _choose_tree_depth(self, is_adapting: bool) -> int:
        if self.has_short_chains:
            relies_on_proposals = self.proposal_acceptance > MIN_SHORT_CHAIN_PROPOSAL_ACCEPTANCE
        else:  # a few chains need long trajectories to find the regions that the flow should cover
            relies_on_proposals = self.proposal_acceptance > MIN_PROPOSAL_ACCEPTANCE and not self.remaining_flow_fits
        if relies_on_proposals:
            return LOCAL_TREE_DEPTH
        return WARMUP_TREE_DEPTH if is_adapting else self.runner.max_tree_depth

    def evaluate_log_density(self, z: Float[np.ndarray, "chain parameter"]) -> Float[np.ndarray, "chain"]:
        """Return the log density at one point per chain, or −∞ where it or its gradient is not finite."""
        inputs = BlockInputs.draw(
            np.random.default_rng(0), np.zeros(len(z)), z.shape[1], np.zeros(0, bool), np.zeros(0)
        )
        trace = self.runner(self.density, z, inputs, self.target_acceptance, tree_depth=1)
        self.gradient_count += len(z)
        return trace.log_density[:, 0].copy()

    def increase_target_acceptance(self) -> None:
        """Halve the target rejection rate, and resume warm-up to adapt the step size to it."""
        self.target_acceptance, self.is_warmed_up = (1 + self.target_acceptance) / 2, False

    def serialise_state(self) -> dict[str, np.ndarray]:
        """Return the mutable state. The keys are a stored format, independent of the attribute names."""
        state = {
            "target_accept": np.asarray(self.target_acceptance),
            "z": self.z,
            "log_step": np.asarray(self.log_step_size),
            "blocks": np.asarray(self.stream_count),
            "gradients": np.asarray(self.gradient_count),
            "rounds": np.asarray(self.round_count),
            "warm": np.asarray(self.is_warmed_up),
            "fits_left": np.asarray(self.remaining_flow_fits),
            "proposal_acceptance": np.asarray(self.proposal_acceptance),
            "seen": self.flow_training_data,
            "centre": self.density.affine.centre,
            "matrix": self.density.affine.matrix,
            "power": self.density.inverse_temperature,
        }
        if (flow := self.density.flow) is not None:
            state |= {
                "flow_into": flow.weights.hidden_matrix,
                "flow_into_bias": flow.weights.hidden_bias,
                "flow_mix": flow.weights.mixing_matrix,
                "flow_out": flow.weights.output_matrix,
                "flow_out_bias": flow.weights.output_bias,
            }
        return state

    def restore_state(self, state: Mapping[str, np.ndarray]) -> None:
        """Restore the output of `serialise_state`."""
        self.target_acceptance = float(state["target_accept"])
        self.z = state["z"]
        self.log_step_size = float(state["log_step"])
        self.stream_count = int(state["blocks"])
        self.gradient_count = int(state["gradients"])
        self.round_count = int(state["rounds"])
        self.is_warmed_up = bool(state["warm"])
        self.remaining_flow_fits = int(state["fits_left"])
        self.proposal_acceptance = float(state["proposal_acceptance"])
        self.flow_training_data = state["seen"].reshape(2, -1, self.z.shape[1])
        flow = None
        if "flow_mix" in state:
            weights = FlowWeights(
                hidden_matrix=state["flow_into"],
                hidden_bias=state["flow_into_bias"],
                mixing_matrix=state["flow_mix"],
                output_matrix=state["flow_out"],
                output_bias=state["flow_out_bias"],
            )
            flow = Flow(weights)
        affine = Affine(state["centre"], state["matrix"])
        self.density = dataclasses.replace(self.density, affine=affine, flow=flow, inverse_temperature=state["power"])
