"""How a fit depends on its assumptions: refits with a shifted break mass, and with another method."""

import dataclasses
from typing import cast

import numpy as np

from jaxsel.analysis.best_fit import maximise_samples, summarise_estimates
from jaxsel.analysis.context import AnalysisContext
from jaxsel.errors import InputError
from jaxsel.inference.devices import map_in_threads
from jaxsel.inference.optimise import mle
from jaxsel.model import UNNAMED_SAMPLE
from jaxsel.results.schema import BreakMassSensitivity, CrossCheck, ShiftResponse, StatusName


def compute_sensitivity(solution: mle.Solution, steps: dict[str, float]) -> BreakMassSensitivity:
    """Return the change in each fitted value when the assumed parameters all shift down, and up, by `steps`."""
    theta, names = solution.best.theta, solution.problem.objective.names

    def compute_change(sign: int) -> np.ndarray:
        refit = mle.refit_shifted(solution, {name: sign * step for name, step in steps.items()}, is_nearby=True)
        return refit.theta - theta if refit.is_successful else np.full_like(theta, np.nan)

    changes = zip(names, *map_in_threads(compute_change, (-1, 1)), strict=True)
    parameters = {name: ShiftResponse(down=down, up=up) for name, down, up in changes}
    return BreakMassSensitivity(step=max(steps.values()), parameters=parameters)


def run_cross_check(context: AnalysisContext) -> tuple[CrossCheck | None, list[str]]:
    """Refit with the model's cross-check method, if it has one. Return the fit, or a note on why it is unavailable."""
    by_sample = context.samples.map(lambda model, rows: model.fitting.get_cross_check_method(rows))
    changes = {
        "method" if name == UNNAMED_SAMPLE else f"samples.{name}.method": method
        for name, method in by_sample.items()
        if method
    }
    if not changes:
        return None, []
    method = next(iter(changes.values()))
    try:
        other = context.changed(changes)
        if any(data.where for data in (other.setup.shared_data, *other.setup.data.values())):
            samples = other.samples  # read again, since the other method may not allow these cuts
        else:
            samples = dataclasses.replace(context.samples, model=other.model)
        solution = maximise_samples(other, samples)
    except InputError as error:
        return None, [f"There is no cross-check with {method}. {error}"]
    status = cast(StatusName, solution.best.status.label)
    return CrossCheck(method=method, status=status, parameters=summarise_estimates(solution)), []
