"""The initial positions of the chains, and the warm-up rounds that adapt the transform and the step size."""

import dataclasses
import math
from collections.abc import Callable, Sequence

import numpy as np
from jaxtyping import Float

from jaxsel.errors import InputError
from jaxsel.inference.nuts import SUPERCHAIN_COUNT, diagnostics
from jaxsel.inference.nuts.ensemble import Ensemble
from jaxsel.inference.nuts.flow import Flow
from jaxsel.inference.nuts.kernel import Trace
from jaxsel.inference.nuts.transforms import Affine, Box, matrix_power

# The fraction of `warmup` in each round that refits the affine map. The remainder adapts the step size.
AFFINE_ROUND_FRACTIONS = (0.03, 0.03, 0.04, 0.1, 0.15, 0.3)
FLOW_STEP_THRESHOLD = 16  # mean leapfrog steps per draw, above which a flow saves more time than its training takes
SEPARATE_MODES_R_HAT, MIN_R_HAT_DRAWS = 1.4, 16  # with fewer draws, noise alone can exceed that R-hat
ADAPTATION_ACCEPTANCE = 0.8  # while the transform is being fitted, longer steps matter more than a few divergences
DIVERGENCE_RETRY_ACCEPTANCE = 0.95  # below this target, a single divergence in warm-up raises the target
INVERSE_TEMPERATURES = (1, 1, 0.72, 0.52, 0.38, 0.28, 0.2)  # indexed by the number of remaining flow fits
BURN_IN_FRACTION = 0.5  # of `warmup`, between the start of the superchains and their first retained draw
MAX_TRAINING_DRAWS = 4096  # that one round adds to the flow's training data


def build_initial_affine(
    box: Box, start: Float[np.ndarray, "parameter"], covariance: Float[np.ndarray, "parameter parameter"] | None
) -> Affine:
    """Return the map that whitens an estimated `covariance` of θ at `start`, no wider than the prior."""
    width = box.upper - box.lower
    if (
        covariance is None
        or not np.isfinite(covariance).all()
        or np.linalg.eigvalsh(covariance / np.outer(width, width))[0] <= 0
    ):
        covariance = np.diag((0.02 * width) ** 2)
    centre = box.invert(start, margin=np.minimum(0.1 * np.sqrt(np.diag(covariance)), 0.01 * width))
    derivative = box.compute_derivative(centre)
    precision = matrix_power(covariance / np.outer(derivative, derivative), -1) + np.eye(len(start))
    return Affine(centre, matrix_power(precision, -0.5))


def initialise_chains(ensemble: Ensemble, modes: Sequence[np.ndarray]) -> None:
    """Disperse the chains around the start and any competitive `modes`, at twice the estimated width."""
    (chain_count, size), density, rng = ensemble.z.shape, ensemble.density, ensemble.create_rng()
    margin = 1e-3 * (density.box.upper - density.box.lower)
    mode_positions = [density.affine.invert(density.box.invert(mode, margin)) for mode in modes]
    centres = np.resize([np.zeros(size), *mode_positions], (chain_count, size))
    for width in (0, *np.geomspace(1e-3, 3, 40)):  # the start can lie on the boundary of the support
        centres = centres + width * rng.normal(size=centres.shape)
        if (log_densities := ensemble.evaluate_log_density(centres)).max() > -np.inf:
            break
    else:
        raise InputError("The posterior is zero, or has no gradient, around the start. Move the parameters' `start`.")
    minor_mask = _find_negligible_modes(log_densities, size)
    centres[minor_mask], log_densities[minor_mask] = centres[log_densities.argmax()], log_densities.max()
    offsets = 2 * rng.normal(size=centres.shape)
    for _ in range(40):
        outlier_mask = ensemble.evaluate_log_density(centres + offsets) < log_densities - 25 * size
        if not outlier_mask.any():
            break
        offsets[outlier_mask] /= 2
    ensemble.z = centres + np.where(outlier_mask[:, None], 0, offsets)


def _find_negligible_modes(log_densities: Float[np.ndarray, "chain"], parameter_count: int) -> np.ndarray:
    """Return a mask of the modes so far below the highest that no plausible volume gives them any probability."""
    return log_densities < log_densities.max() - (10 + 2 * parameter_count)


def run_warmup_round(ensemble: Ensemble, warmup_draws: int, flow_rounds: int, on_block: Callable[[int], None]) -> None:
    """Run one round of warm-up. The last sets `ensemble.is_warmed_up`."""
    if ensemble.round_count < len(AFFINE_ROUND_FRACTIONS):
        draw_count = max(3, round(AFFINE_ROUND_FRACTIONS[ensemble.round_count] * warmup_draws))
        _refit_affine(ensemble, ensemble.advance_chains(draw_count, True, on_block, ADAPTATION_ACCEPTANCE))
    else:
        # Rounds get longer as the flow makes draws cheaper. Short chains have enough draws already.
        later_rounds = ensemble.round_count - len(AFFINE_ROUND_FRACTIONS)
        fraction = min(1 - sum(AFFINE_ROUND_FRACTIONS) + 0.2 * later_rounds * (not ensemble.has_short_chains), 1.5)
        max_acceptance = ADAPTATION_ACCEPTANCE if ensemble.remaining_flow_fits else 1.0
        trace = ensemble.advance_chains(round(fraction * warmup_draws), True, on_block, max_acceptance)
        is_curved = trace.leapfrog_steps.mean() > FLOW_STEP_THRESHOLD
        if ensemble.density.flow is None and ensemble.z.shape[1] > 1 and (is_curved or _has_separate_modes(trace)):
            ensemble.remaining_flow_fits = flow_rounds
        if ensemble.remaining_flow_fits:
            ensemble.remaining_flow_fits -= 1
            inverse_temperature = np.take(INVERSE_TEMPERATURES, ensemble.remaining_flow_fits, mode="clip")
            _refit_flow(ensemble, trace, float(inverse_temperature))
        elif trace.diverging.any() and not is_curved and ensemble.target_acceptance < DIVERGENCE_RETRY_ACCEPTANCE:
            ensemble.increase_target_acceptance()
        else:
            if ensemble.has_short_chains:
                _start_superchains(ensemble, round(BURN_IN_FRACTION * warmup_draws), on_block)
            ensemble.is_warmed_up = True
    ensemble.round_count += 1


def _has_separate_modes(trace: Trace) -> bool:
    """Return whether the chains sample different regions, between which only a flow's proposals can move them."""
    return trace.u.shape[1] >= MIN_R_HAT_DRAWS and bool(diagnostics.r_hat(trace.u).max() > SEPARATE_MODES_R_HAT)


def _start_superchains(ensemble: Ensemble, burn_in_draws: int, on_block: Callable[[int], None]) -> None:
    """Restart the chains of each superchain from one point, so that nested R-hat shows whether they forget it.

    Had they shared a point only before the tempered rounds, chains trapped in separate modes would average out.
    """
    ensemble.z = ensemble.z[np.arange(len(ensemble.z)) % SUPERCHAIN_COUNT]
    ensemble.advance_chains(burn_in_draws, False, on_block)


def _refit_affine(ensemble: Ensemble, trace: Trace) -> None:
    previous, (chain_count, size) = ensemble.density.affine, ensemble.z.shape
    source_chains = np.arange(chain_count)
    # In the last two rounds, a chain far below the others is in a negligible mode, and the best chain replaces it.
    if ensemble.round_count >= len(AFFINE_ROUND_FRACTIONS) - 2:
        log_densities = trace.log_density.max(axis=1)
        source_chains[_find_negligible_modes(log_densities, size)] = log_densities.argmax()
    u, score = trace.u[source_chains], trace.score[source_chains] @ np.linalg.inv(previous.matrix)
    affine = previous.fit_draws(u.reshape(-1, size), score.reshape(-1, size))
    ensemble.density = dataclasses.replace(ensemble.density, affine=affine)
    ensemble.z = affine.invert(u[:, -1])
    if np.ptp(u, axis=1).any():  # if no chain has moved, the map has not improved, and the step must keep decreasing
        ensemble.log_step_size = max(ensemble.log_step_size, -1.0)


def _refit_flow(ensemble: Ensemble, trace: Trace, inverse_temperature: float) -> None:
    """Fit the flow to the posterior raised to the power `inverse_temperature`, at every draw so far.

    A flow fitted only to the bulk compresses the regions that it has not sampled, and then no chain reaches them.
    Tempering widens those regions and the paths between them, and its draws keep later fits accurate in the tails.
    """
    density, size, rng = ensemble.density, ensemble.z.shape[1], ensemble.create_rng()
    affine, flow = density.affine, density.flow

    def compute_box_score(x: np.ndarray) -> np.ndarray:  # the Jacobian's term of the score, which is not tempered
        return -affine(x) @ affine.matrix

    stride = math.ceil(trace.log_density.size / MAX_TRAINING_DRAWS)
    x, score = (array[:, ::-stride].reshape(-1, size) for array in (affine.invert(trace.u), trace.score))
    if flow is None:
        flow = Flow.build_rotation(size, rng)
    else:
        _, score = flow.pull_back(x, score)
    density_score = (score - compute_box_score(x)) / density.inverse_temperature
    ensemble.flow_training_data = np.hstack([ensemble.flow_training_data, [x, density_score]])
    all_x, all_scores = ensemble.flow_training_data
    tempered_scores = inverse_temperature * all_scores + compute_box_score(all_x)
    flow = flow.fit_draws(all_x, tempered_scores, rng, use_large_batches=ensemble.has_short_chains)
    ensemble.density = dataclasses.replace(density, flow=flow, inverse_temperature=np.asarray(inverse_temperature))
    ensemble.z, _ = flow.pull_back(affine.invert(trace.u[:, -1]), ensemble.z)
    ensemble.log_step_size = max(ensemble.log_step_size, -1.5)
