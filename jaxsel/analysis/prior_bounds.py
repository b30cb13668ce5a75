"""The bounds of a sample's priors, which depend on the maximum of its posterior."""

import dataclasses
from collections.abc import Mapping

import numpy as np
from jaxtyping import Bool, Float

from jaxsel.inference.objective import Objective
from jaxsel.inference.optimise import mle
from jaxsel.inference.optimise.angles import angles_to_coordinates, coordinates_to_angles
from jaxsel.inference.optimise.multistart import Multistart
from jaxsel.inference.optimise.problem import Problem
from jaxsel.inference.optimise.result import OptimisationResult
from jaxsel.parts.free import Prior

LOG_ODDS_OF_POSITIVE_SIGN = 7.0  # a priori, for a parameter that cannot cross zero


def compute_prior_bounds(
    objective: Objective, priors: Mapping[str, Prior], best: OptimisationResult, is_positive: bool = True
) -> Float[np.ndarray, "2 parameter"]:
    """Return the lower and upper bounds. `is_positive` is the sign of the parameters whose priors exclude zero."""
    (low, high), errors = objective.start_range.copy(), best.standard_errors
    for i, name in enumerate(objective.names):
        if name not in priors:
            # Default bounds are the prior only of a parameter that the data do not constrain.
            if errors[i] < 0.1 * (high[i] - low[i]):
                low[i] = np.clip(best.theta[i] - 8 * errors[i], objective.lower[i], low[i])
                high[i] = np.clip(best.theta[i] + 8 * errors[i], high[i], objective.upper[i])
        elif priors[name].kind not in ("flat", "log_uniform"):
            # This prior needs no bounds, but a scatter keeps its positive lower bound.
            low[i], high[i] = low[i] if objective.lower[i] > 0 else objective.lower[i], objective.upper[i]
    (low if is_positive else high)[_find_signed_parameters(objective, priors)] = 0.0
    return np.stack([low, high])


def restrict_to_priors(solution: mle.Solution, priors: Mapping[str, Prior], multistart: Multistart) -> mle.Solution:
    """Return the solution inside the bounds of the priors, which may be narrower than those of the search."""
    objective, best = solution.problem.objective, solution.best
    signed_mask = _find_signed_parameters(objective, priors)

    def maximise_inside(is_positive: bool) -> mle.Solution:
        low, high = compute_prior_bounds(objective, priors, best, is_positive)
        if np.array_equal([low, high], [objective.lower, objective.upper]):
            return solution
        bounded = dataclasses.replace(objective, lower=low, upper=high)
        starts = tuple(
            coordinates_to_angles(bounded, angles_to_coordinates(objective, fit.angles))
            for fit in (best, *solution.modes)
            if ((fit.theta[signed_mask] > 0) == is_positive).all()
        )
        search = _Refit(known_angles=starts) if starts else multistart
        return mle.find_maximum(dataclasses.replace(solution.problem, objective=bounded), search)

    positive = maximise_inside(is_positive=True)
    deficit = solution.problem.compute_log_posterior(best) - positive.problem.compute_log_posterior(positive.best)
    if (best.theta[signed_mask] < 0).any() and not deficit < LOG_ODDS_OF_POSITIVE_SIGN:
        return maximise_inside(is_positive=False)
    return positive


class _Refit(Multistart):
    """A search that starts only at `known_angles`."""

    def _build_starts(self, problem: Problem) -> list[np.ndarray]:
        return list(self.known_angles)


def _find_signed_parameters(objective: Objective, priors: Mapping[str, Prior]) -> Bool[np.ndarray, "parameter"]:
    return np.array([name in priors and priors[name].excludes_zero for name in objective.names])
