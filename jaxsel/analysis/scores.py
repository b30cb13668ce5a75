"""What `compare` reads from a result: its likelihood's columns, and a posterior's evidence and predictive density."""

import math
from pathlib import Path
from typing import cast

import jax
import numpy as np
from jaxtyping import Float

from jaxsel.analysis.chains import CheckedChains
from jaxsel.analysis.context import AnalysisContext
from jaxsel.analysis.samples import Samples
from jaxsel.analysis.setup import Setup
from jaxsel.inference import pointwise
from jaxsel.inference.nuts.transforms import Box
from jaxsel.inference.objective import Objective
from jaxsel.inference.pareto import MAX_PARETO_K
from jaxsel.model import RowsBySample
from jaxsel.parts.tree import convert_to_float64
from jaxsel.results import Posterior
from jaxsel.results.schema import CrossValidationSummary, ObservablesEntry

MIN_DRAW_COUNT, MAX_DRAW_COUNT = 128, 2048  # for cross-validation
MAX_TERM_COUNT = 2**24  # draws × objects, as far as MIN_DRAW_COUNT allows


def summarise_observables(samples: Samples) -> dict[str, ObservablesEntry]:
    """Return the columns that each sample's likelihood is a density of, and those that it is conditional on."""
    return {
        name: ObservablesEntry(predicted=observables.predicted, conditioned=observables.conditioned)
        for name, observables in samples.list_observables().items()
    }


def cross_validate_draws(checked: CheckedChains, rows: RowsBySample) -> pointwise.CrossValidation | None:
    """Cross-validate on evenly spaced draws. Return None if ln L is not a sum over objects."""
    draws = checked.draws.reshape(-1, checked.draws.shape[-1])
    object_count = int(sum(sample["weight"].sum() for sample in rows.values()))
    # A power of two, so that most runs share a compiled program.
    count = np.clip(1 << max(MAX_TERM_COUNT // object_count, 1).bit_length() - 1, MIN_DRAW_COUNT, MAX_DRAW_COUNT)
    indices = np.linspace(0, len(draws) - 1, min(count, len(draws))).astype(int)
    terms = pointwise.evaluate_objects(checked.density.objective, rows, draws[indices])
    return None if terms is None else pointwise.cross_validate(terms)


def summarise_cross_validation(scores: pointwise.CrossValidation) -> CrossValidationSummary:
    return CrossValidationSummary(
        elpd=scores.elpd.sum(),
        error=math.sqrt(len(scores.elpd)) * scores.elpd.std(),
        effective_parameters=(scores.log_density - scores.elpd).sum(),
        unreliable_objects=int(np.sum(~(scores.pareto_k <= MAX_PARETO_K))),
    )


def estimate_evidence(
    checked: CheckedChains, rows: RowsBySample, has_object_terms: bool, seed: int
) -> tuple[float, float]:
    """Return ln Z and its error, for priors that are normalised to 1 between their bounds.

    The Jacobian from the parameters to the chains' coordinates is 1, so the two have the same integral.
    """
    from jaxsel.inference import evidence  # it imports SciPy, which a fit does not need

    density, chains, objective = checked.density, checked.chains, checked.density.objective

    def evaluate_log_density(points: pointwise.Points) -> np.ndarray:
        if not has_object_terms:
            return pointwise.evaluate_density(density, rows, points)
        # Summing the objects reuses the compiled program of the cross-validation.
        totals = cast(np.ndarray, pointwise.evaluate_objects(objective, rows, points, lambda terms: terms.sum(1)))
        return totals + objective.log_prior(points)

    box = Box(*objective.get_coordinate_bounds())
    integral = evidence.integrate_density(evaluate_log_density, box, chains.draws, chains.log_density, seed)
    return integral.log_value - evidence.integrate_prior(objective), integral.error


@jax.enable_x64(True)
def evaluate_draws(posterior: Posterior) -> Float[np.ndarray, "chain draw object"] | None:
    """Return ln L of each object at each draw, or None if ln L is not a sum over objects."""
    samples = AnalysisContext(Setup.parse(posterior.config, Path.cwd()), posterior).samples
    if samples.likelihood.normalisation:
        return None
    fitted = samples.fix_parameters(posterior.best)
    likelihood = convert_to_float64(samples.likelihood).refine_to_tolerance(
        convert_to_float64(fitted.model), fitted.rows
    )
    objective = Objective.build(likelihood, samples.model, samples.free_parameters)
    points = np.stack([posterior.draws[name] for name in objective.names], axis=-1)
    terms = pointwise.evaluate_objects(objective, samples.rows, points.reshape(-1, points.shape[-1]))
    return None if terms is None else terms.reshape(*points.shape[:2], -1)
