"""Adaptive importance sampling of a chunk of posteriors.

Each round takes quasi-random draws from a `Proposal`, and refits it to all the draws so far. Every draw is weighted
against the sum of all rounds' proposals (Cornuet et al. 2012), so none is discarded.
"""

import dataclasses
import functools
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, PyTree

from jaxsel.inference.batch.proposal import Proposal
from jaxsel.inference.integration_check import CHECKED_DRAW_COUNT, check_integration_error
from jaxsel.inference.objective import LogPosterior, Objective
from jaxsel.inference.optimise.angles import angles_to_coordinates
from jaxsel.inference.optimise.problem import Problem
from jaxsel.inference.pareto import MAX_PARETO_K, SmoothedWeights, smooth_weights
from jaxsel.inference.summaries import ONE_SIGMA

DRAWS_PER_ROUND = 512  # a power of 2, which balances a Sobol sequence
DRAW_MULTIPLIERS = (1, 8)  # of DRAWS_PER_ROUND, in each attempt
MIN_ROUND_COUNT, MAX_ROUND_COUNT = 3, 8  # with fewer rounds, a long tail can pass the diagnostics unsampled
EM_STEP_COUNT = 2  # in each round
VECTORISED_DRAW_COUNT = 16  # their values take about as much memory as one gradient
IMPORTANCE_STREAM = 1000  # differs from the streams of `runner`


class PosteriorStart(NamedTuple):
    """The bounds of each posterior, and the maxima from which `Proposal.build` starts."""

    maxima: Float[np.ndarray, "*sample component parameter"]
    covariances: Float[np.ndarray, "*sample component parameter parameter"]
    lower: Float[np.ndarray, "*sample parameter"]
    upper: Float[np.ndarray, "*sample parameter"]


class ImportanceResult(NamedTuple):
    """The summary of each posterior. It is valid where `is_reliable` holds.

    Attributes:
        percentiles: The lower end of the central 68% interval, the median and the upper end.
        ess: The effective sample size of the smoothed weights.
        pareto_k: The shape of their tail.
        is_reliable: Whether `ess` and `pareto_k` meet their criteria.
        is_precise: Whether the quadrature error is within tolerance.
    """

    percentiles: Float[np.ndarray, "*sample 3 parameter"]
    ess: Float[np.ndarray, "*sample"]
    pareto_k: Float[np.ndarray, "*sample"]
    is_reliable: Bool[np.ndarray, "*sample"]
    is_precise: Bool[np.ndarray, "*sample"]


def sample_chunk(
    problem: Problem,
    starts: PosteriorStart,
    indices: Int[np.ndarray, "sample"],
    active_mask: Bool[np.ndarray, "sample"],
    seed: int,
    min_ess: float,
) -> ImportanceResult:
    """Sample each active posterior, and repeat it with more draws or a finer quadrature rule where it needs them.

    Args:
        problem: The samples, whose likelihood must not be extended. `starts` replaces its objective's bounds.
        starts: The bounds and the maxima of each posterior.
        indices: With `seed`, each determines the random numbers of its sample.
        active_mask: The samples to process. The others are returned as unreliable.
        seed: The seed of the random numbers.
        min_ess: The smallest effective sample size that is reliable.
    """
    count, size = starts.lower.shape
    result = ImportanceResult(
        np.full((count, 3, size), np.nan), *np.full((2, count), np.nan), *np.zeros((2, count), bool)
    )
    while active_mask.any():
        finer, pending_mask = problem.refine_quadrature(), active_mask
        for multiplier in DRAW_MULTIPLIERS:
            if not pending_mask.any():
                break
            # Few samples need a second attempt, so its vectorised blocks hold fewer samples and more draws of each.
            layout = dataclasses.replace(problem.layout, block_size=max(1, problem.layout.block_size // multiplier))
            vectorised_count = VECTORISED_DRAW_COUNT * min(multiplier, problem.layout.block_size)
            options = _Options(np.int64(seed), np.float64(min_ess), multiplier * DRAWS_PER_ROUND, vectorised_count)
            tasks = problem.essential_data, starts, indices.astype(np.uint32)
            outputs = layout.map(_sample_posterior, (problem.objective, options), tasks, pending_mask)
            *summaries, draws = jax.device_get(outputs)
            _, is_precise = check_integration_error(problem, draws, pending_mask)
            for array, values in zip(result, [*(array[pending_mask] for array in summaries), is_precise], strict=True):
                array[pending_mask] = values
            pending_mask = pending_mask & ~result.is_reliable & (result.is_precise | (finer is None))
        if finer is None:
            break
        problem, active_mask = finer, active_mask & ~result.is_precise
    return result


class _Options(eqx.Module):
    seed: np.int64
    min_ess: np.float64
    draws_per_round: int = eqx.field(static=True)
    vectorised_draw_count: int = eqx.field(static=True)


class _State(NamedTuple):
    """The arrays have space for MAX_ROUND_COUNT rounds. Its unused part has zero weight."""

    round_count: Int[Array, ""]
    proposal: Proposal  # of the next round
    history: Proposal  # with a leading axis for the round
    angles: Float[Array, "parameter draw"]
    log_target: Float[Array, "draw"]
    proposal_density: Float[Array, "draw"]  # the sum over `history`
    smoothed: SmoothedWeights


def _sample_posterior(
    shared: tuple[Objective, _Options], task: tuple[PyTree[Array], PosteriorStart, Array]
) -> tuple[Array, Array, Array, Array, Array]:
    """Return the first four fields of an `ImportanceResult`, and a few draws of θ with equal weights."""
    (objective, options), (data, start, index) = shared, task
    density = LogPosterior(dataclasses.replace(objective, lower=start.lower, upper=start.upper), data)
    key = jax.random.key(options.seed, impl="threefry2x32")
    key = jax.random.fold_in(jax.random.fold_in(key, IMPORTANCE_STREAM + options.draws_per_round), index)

    def is_reliable(state: _State) -> Array:
        return (state.smoothed.ess >= options.min_ess) & (state.smoothed.pareto_k < MAX_PARETO_K)

    def needs_round(state: _State) -> Array:
        # Without a finite weight the proposal becomes NaN, and more rounds would only delay a vectorised block.
        can_continue = (state.round_count < MAX_ROUND_COUNT) & ~jnp.isnan(state.smoothed.ess)
        return can_continue & ((state.round_count < MIN_ROUND_COUNT) | ~is_reliable(state))

    proposal = Proposal.build(*jax.tree.map(jnp.asarray, start))
    zeros, zero = jnp.zeros(MAX_ROUND_COUNT * options.draws_per_round), jnp.zeros(())
    unused = proposal._replace(fractions=0 * proposal.fractions)
    state = _State(
        round_count=jnp.zeros((), int),
        proposal=proposal,
        history=jax.tree.map(lambda array: jnp.broadcast_to(array, (MAX_ROUND_COUNT, *array.shape)), unused),
        angles=proposal.centres[0][:, None] + zeros,
        log_target=zeros - jnp.inf,
        proposal_density=zeros,
        smoothed=SmoothedWeights(zeros, zero, zero),
    )
    state = jax.lax.while_loop(needs_round, functools.partial(_run_round, density, options, key), state)

    theta, (weights, pareto_k, ess) = angles_to_coordinates(density.objective, state.angles.T, jnp), state.smoothed
    percentiles = jax.vmap(_compute_percentiles, (1, None), 1)(theta, weights)
    levels = (np.arange(CHECKED_DRAW_COUNT) + 0.5) / CHECKED_DRAW_COUNT
    draws = theta[jnp.searchsorted(jnp.cumsum(weights), levels, method="compare_all")]
    return percentiles, ess, pareto_k, is_reliable(state), draws


def _run_round(density: LogPosterior, options: _Options, key: PRNGKeyArray, state: _State) -> _State:
    index, proposal = state.round_count, state.proposal

    def append(array: Array, values: Array) -> Array:
        return jax.lax.dynamic_update_slice_in_dim(array, values, index * options.draws_per_round, -1)

    shift = jax.random.uniform(jax.random.fold_in(key, index), (proposal.uniform_count, 1))
    new_angles = proposal.draw((_build_sobol_points(proposal.uniform_count, options.draws_per_round) + shift) % 1)
    theta = angles_to_coordinates(density.objective, new_angles.T, jnp)
    values = jax.lax.map(density, theta, batch_size=options.vectorised_draw_count) + jnp.log(jnp.cos(new_angles)).sum(0)
    log_target = append(state.log_target, jnp.where((jnp.abs(new_angles) < np.pi / 2).all(0), values, -jnp.inf))

    angles = append(state.angles, new_angles)
    earlier_density = jax.vmap(Proposal.compute_densities, (0, None))(state.history, new_angles).sum((0, 1))
    proposal_density = append(state.proposal_density, earlier_density) + proposal.compute_densities(angles).sum(0)
    smoothed = smooth_weights(log_target - jnp.log(proposal_density), (index + 1) * options.draws_per_round)

    history = jax.tree.map(lambda array, new: array.at[index].set(new), state.history, proposal)
    weights = smoothed.ess * smoothed.weights
    proposal = jax.lax.fori_loop(0, EM_STEP_COUNT, lambda _, proposal: proposal.refit(angles, weights), proposal)
    return _State(index + 1, proposal, history, angles, log_target, proposal_density, smoothed)


def _build_sobol_points(dimension_count: int, point_count: int) -> Float[np.ndarray, "dimension point"]:
    from scipy.stats import qmc

    return qmc.Sobol(dimension_count, rng=0).random(point_count).T


def _compute_percentiles(values: Float[Array, "draw"], weights: Float[Array, "draw"]) -> Float[Array, "3"]:
    """Return the lower end of the central 68% interval of weighted draws, their median and the upper end."""
    values, weights = jax.lax.sort((values, weights), num_keys=1)
    levels = 0.5 + 0.5 * ONE_SIGMA * np.array([-1, 0, 1])
    return values[jnp.searchsorted(jnp.cumsum(weights), levels, method="compare_all")]
