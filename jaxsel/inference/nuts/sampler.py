"""The run loop: warm-up, then draws until the convergence diagnostics pass, with a checkpoint after each stage."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from numpy.typing import ArrayLike

from jaxsel.hardware import DeviceThreadPool, get_platform
from jaxsel.inference.nuts import SUPERCHAIN_COUNT, SamplerSettings, diagnostics
from jaxsel.inference.nuts.ensemble import Ensemble
from jaxsel.inference.nuts.kernel import BLOCK_SIZE, BlockRunner, TransformedDensity, compile_block
from jaxsel.inference.nuts.transforms import Box
from jaxsel.inference.nuts.warmup import build_initial_affine, initialise_chains, run_warmup_round
from jaxsel.inference.status import Status
from jaxsel.progress import ProgressCallback

MAX_DIVERGENT_FRACTION = 0.01
MAX_TARGET_ACCEPTANCE = 0.98  # divergences raise the target acceptance until it passes this
GRADIENTS_PER_CHECKPOINT = 20_000  # for each chain


class CheckpointStore(Protocol):
    """Storage for the latest state of a run."""

    def load(self) -> dict[str, np.ndarray] | None: ...

    def save(self, state: dict[str, np.ndarray]) -> None: ...


@dataclasses.dataclass(frozen=True)
class SamplingResult:
    """The draws after warm-up, and their diagnostics.

    Attributes:
        draws: The positions of the chains.
        log_density: The log density at each draw.
        diverging: Whether each draw's trajectory diverged.
        leapfrog_steps: The length of each draw's trajectory, without the Metropolis steps before it.
        gradient_evaluations: The total of all chains, after warm-up.
        warmup_gradient_evaluations: The total of all chains, during warm-up.
        ess_bulk: The effective sample size of the rank-normalised draws.
        ess_tail: The smaller effective sample size of the 5% and 95% quantiles.
        r_hat: The rank-normalised split R-hat, or for short chains the nested R-hat.
        unconverged_mask: Whether each parameter misses `max_r_hat` or `min_ess`.
    """

    draws: Float[np.ndarray, "chain draw parameter"]
    log_density: Float[np.ndarray, "chain draw"]
    diverging: Bool[np.ndarray, "chain draw"]
    leapfrog_steps: Int[np.ndarray, "chain draw"]
    gradient_evaluations: int
    warmup_gradient_evaluations: int
    ess_bulk: Float[np.ndarray, "parameter"]
    ess_tail: Float[np.ndarray, "parameter"]
    r_hat: Float[np.ndarray, "parameter"]
    unconverged_mask: Bool[np.ndarray, "parameter"]

    @property
    def ess(self) -> Float[np.ndarray, "parameter"]:
        return np.minimum(self.ess_bulk, self.ess_tail)

    @property
    def divergence_count(self) -> int:
        return int(self.diverging.sum())

    @property
    def is_converged(self) -> bool:
        return not self.unconverged_mask.any() and bool(self.diverging.mean() < MAX_DIVERGENT_FRACTION)

    @property
    def status(self) -> Status:
        return Status.CONVERGED if self.is_converged else Status.NOT_CONVERGED


def sample_posterior(
    log_density: Callable[[Array], Array],
    lower: ArrayLike,
    upper: ArrayLike,
    start: ArrayLike,
    settings: SamplerSettings,
    seed: int,
    progress: ProgressCallback | None = None,
    checkpoint: CheckpointStore | None = None,
    *,
    covariance: Float[np.ndarray, "parameter parameter"] | None = None,
    modes: Sequence[ArrayLike] = (),
) -> SamplingResult:
    """Draw from exp(log_density) inside finite bounds.

    It is thread-safe. Calls whose densities differ only in the values of their arrays share the compiled programs.

    Args:
        log_density: A callable pytree, whose leaves become arguments of the compiled program.
        lower: The lower bound of each parameter.
        upper: The upper bound of each parameter.
        start: The highest point known.
        settings: The numbers of chains and draws, and the convergence criteria.
        seed: The seed of all random numbers.
        progress: Receives the stage, each chain's number of draws in that stage, and the number planned.
        checkpoint: Stores the state. A resumed run gives the same result as an uninterrupted one.
        covariance: An estimate of the covariance at `start`.
        modes: Other maxima, highest first.

    Returns:
        The draws and their diagnostics, whether or not the chains converged.

    Raises:
        InputError: The density is zero, or has no finite gradient, around `start`.
    """
    box, start = Box(np.asarray(lower, float), np.asarray(upper, float)), np.asarray(start, float)
    if state := checkpoint.load() if checkpoint is not None else None:
        settings = dataclasses.replace(settings, chains=len(state["z"]))  # it may have started on another device
    settings = settings.apply_defaults(on_gpu=get_platform() != "cpu")
    with jax.enable_x64(True), DeviceThreadPool(settings.chains) as executor:
        affine = build_initial_affine(box, start, covariance)
        density = TransformedDensity(jax.device_put(log_density), box, affine)
        runner = BlockRunner(executor, bool(settings.vectorise), settings.max_tree_depth)
        ensemble = Ensemble(runner, density, seed, settings.target_accept, np.zeros((settings.chains, len(start))))
        run = _SamplerRun(ensemble, settings, progress or (lambda stage, done, total: None), checkpoint)
        if state:
            run.restore_state(state)
        else:
            initialise_chains(ensemble, [np.asarray(mode, float) for mode in modes])
        return run.run_to_convergence()


def compile_sampler(log_density: Callable[[Array], Array], parameter_count: int, settings: SamplerSettings) -> None:
    """Compile the program that `sample_posterior` starts with, for densities with the structure of `log_density`."""
    settings, zeros = settings.apply_defaults(on_gpu=get_platform() != "cpu"), np.zeros(parameter_count)
    box = Box(zeros, zeros + 1)
    density = TransformedDensity(jax.device_put(log_density), box, build_initial_affine(box, zeros, None))
    compile_block(density, settings.chains, bool(settings.vectorise), settings.max_tree_depth)


class _Draws(NamedTuple):
    """The part of the trace that is retained after warm-up. The fields are those of `Trace`."""

    theta: Float[np.ndarray, "chain draw parameter"]
    log_density: Float[np.ndarray, "chain draw"]
    diverging: Bool[np.ndarray, "chain draw"]
    leapfrog_steps: Int[np.ndarray, "chain draw"]


@dataclasses.dataclass
class _SamplerRun:
    ensemble: Ensemble
    settings: SamplerSettings
    report: ProgressCallback
    checkpoint: CheckpointStore | None
    draws: _Draws | None = None
    warmup_draw_count: int = 0  # of each chain
    warmup_gradient_count: int = 0  # of all chains
    target_draw_count: int = 0  # of each chain, at which convergence is next checked

    def run_to_convergence(self) -> SamplingResult:
        while True:
            self.warm_up()
            while self.draws is None or self.draw_count < self.target_draw_count:
                self.extend_chains()
                self.save_state()
            result = self.build_result(self.draws)
            is_divergent = result.diverging.mean() >= MAX_DIVERGENT_FRACTION
            if is_divergent and self.ensemble.target_acceptance < MAX_TARGET_ACCEPTANCE:
                # These draws miss part of the posterior, so they count as warm-up.
                self.draws = None
                self.ensemble.increase_target_acceptance()
            elif result.unconverged_mask.any() and self.draw_count < self.settings.max_draws:
                block_count = math.ceil(1.25 * self.draw_count / BLOCK_SIZE)
                self.target_draw_count = min(self.settings.max_draws, BLOCK_SIZE * block_count)
            else:
                return result

    def warm_up(self) -> None:
        def report_block(draw_count: int) -> None:
            self.warmup_draw_count += draw_count
            self.report("Warming up", self.warmup_draw_count, None)

        while not self.ensemble.is_warmed_up:
            run_warmup_round(self.ensemble, self.settings.warmup, self.settings.flow_rounds, report_block)
            self.warmup_gradient_count, self.target_draw_count = self.ensemble.gradient_count, self.settings.draws
            self.save_state()

    def extend_chains(self) -> None:
        """Draw up to the next checkpoint."""
        block_count = 1
        if self.draws is not None:
            block_count = max(1, int(GRADIENTS_PER_CHECKPOINT / self.draws.leapfrog_steps.mean() / BLOCK_SIZE))
        draw_count = min(BLOCK_SIZE * block_count, self.target_draw_count - self.draw_count)
        trace = self.ensemble.advance_chains(draw_count, adapt_step_size=False)
        draws = _Draws(trace.theta, trace.log_density, trace.diverging, trace.leapfrog_steps)
        if self.draws is not None:
            draws = _Draws(*(np.concatenate(pair, axis=1) for pair in zip(self.draws, draws, strict=True)))
        self.draws = draws
        self.report("Drawing", self.draw_count, self.target_draw_count)

    @property
    def draw_count(self) -> int:
        return 0 if self.draws is None else self.draws.theta.shape[1]

    def build_result(self, draws: _Draws) -> SamplingResult:
        if self.ensemble.has_short_chains:
            r_hat, ess_bulk, ess_tail = diagnostics.diagnose_superchains(draws.theta, SUPERCHAIN_COUNT)
        else:
            r_hat, ess_bulk, ess_tail = diagnostics.diagnose_long_chains(draws.theta)
        converged_mask = (r_hat <= self.settings.max_r_hat) & (np.minimum(ess_bulk, ess_tail) >= self.settings.min_ess)
        return SamplingResult(
            draws=draws.theta,
            log_density=draws.log_density,
            diverging=draws.diverging,
            leapfrog_steps=draws.leapfrog_steps,
            gradient_evaluations=self.ensemble.gradient_count - self.warmup_gradient_count,
            warmup_gradient_evaluations=self.warmup_gradient_count,
            ess_bulk=ess_bulk,
            ess_tail=ess_tail,
            r_hat=r_hat,
            unconverged_mask=~converged_mask,
        )

    def save_state(self) -> None:
        """Write a checkpoint. Its keys are a stored format, independent of the attribute names."""
        if self.checkpoint is None:
            return
        state = self.ensemble.serialise_state() | {
            "warmed": np.asarray(self.warmup_draw_count),
            "warmup_gradients": np.asarray(self.warmup_gradient_count),
            "goal": np.asarray(self.target_draw_count),
        }
        if self.draws is not None:
            state["theta"], state["log_density"], state["diverging"], state["steps"] = self.draws
        self.checkpoint.save(state)

    def restore_state(self, state: Mapping[str, np.ndarray]) -> None:
        self.ensemble.restore_state(state)
        self.warmup_draw_count = int(state["warmed"])
        self.warmup_gradient_count = int(state["warmup_gradients"])
        self.target_draw_count = int(state["goal"])
        if "theta" in state:
            self.draws = _Draws(state["theta"], state["log_density"], state["diverging"], state["steps"])
