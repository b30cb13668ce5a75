"""NUTS from the maxima of one sample, with the quadrature refined until it is precise over the posterior."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from jaxsel.files.checkpoint import Journal
from jaxsel.inference.integration_check import check_integration_error
from jaxsel.inference.nuts import SamplerSettings
from jaxsel.inference.nuts.sampler import SamplingResult, sample_posterior
from jaxsel.inference.objective import LogPosterior, Objective
from jaxsel.inference.optimise import mle
from jaxsel.inference.optimise.angles import angles_to_coordinates
from jaxsel.inference.optimise.multistart import Multistart
from jaxsel.inference.optimise.problem import Problem
from jaxsel.inference.optimise.result import OptimisationResult
from jaxsel.parts.free import Prior
from jaxsel.progress import ProgressCallback
from jaxsel.results.unfinished import record_chains

type Draws = Float[np.ndarray, "chain draw parameter"]

MAX_MODE_DEFICIT = 4.0  # in the log posterior


class CheckedChains(NamedTuple):
    chains: SamplingResult  # of the coordinates
    draws: Draws  # of the parameters
    integration_error: float
    is_precise: bool
    density: LogPosterior  # which the chains sampled, with its quadrature rule


def run_chains(
    solution: mle.Solution,
    priors: Mapping[str, Prior],
    multistart: Multistart,
    settings: SamplerSettings,
    seed: int,
    report: ProgressCallback | None = None,
    journal: Journal | None = None,
) -> CheckedChains:
    """Sample inside the bounds of `solution`, which `restrict_to_priors` returned for the same `multistart`."""
    problem, best, other_maxima = solution.problem, solution.best, solution.modes
    if multistart.start_count == 1:
        # These maxima are isolated, such as a slope of the other sign, so a chain would never leave a minor one.
        threshold = problem.compute_log_posterior(best) - MAX_MODE_DEFICIT
        other_maxima = [mode for mode in other_maxima if problem.compute_log_posterior(mode) > threshold]
    problem = dataclasses.replace(problem, objective=problem.objective.with_priors(priors))
    while True:
        objective = problem.objective
        density = build_density(problem)
        checkpoint_name = f"chains-{problem.refinement_level}"
        checkpoint = journal.get_checkpoint(checkpoint_name) if journal else None
        if journal:
            record_chains(journal, checkpoint_name, objective.names, objective.is_norm)
        start, *modes = (angles_to_coordinates(objective, fit.angles) for fit in (best, *other_maxima))
        chains = sample_posterior(
            density,
            *objective.get_coordinate_bounds(),
            start,
            settings,
            seed,
            report,
            checkpoint,
            covariance=estimate_covariance(objective, best) if best.is_successful else None,
            modes=modes,
        )
        draws = density.to_parameters(chains.draws)
        (error,), (is_precise,) = check_integration_error(problem, draws.reshape(1, -1, len(start)), problem.valid_mask)
        if is_precise or (finer := problem.refine_quadrature()) is None:
            return CheckedChains(chains, draws, float(error), bool(is_precise), density)
        problem = finer


def build_density(problem: Problem) -> LogPosterior:
    """Return the posterior of the first sample of `problem`."""
    return LogPosterior(problem.objective, jax.tree.map(lambda array: np.asarray(array)[0], problem.essential_data))


def estimate_covariance(
    objective: Objective, fits: OptimisationResult
) -> Float[np.ndarray, "*fit parameter parameter"]:
    """Return the covariance of the coordinates at successful `fits`. It is finite for a parameter on its bound too."""
    low, high = objective.get_coordinate_bounds()
    spread = np.linalg.norm(fits.angle_covariance_root, axis=-1).clip(max=1)
    root = (0.5 * (high - low) * np.hypot(np.cos(fits.angles), spread))[..., None] * fits.angle_covariance_root
    return root @ root.mT
