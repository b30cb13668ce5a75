"""What each of several samples contributes to their fit: its ln L, its offset, and the fit without it.

A sample is removed by setting its weights to zero, and a parameter is held by a narrow normal prior. Both are arguments
of the fit's compiled program, so that program is reused.
"""

import dataclasses
import functools
import math
from collections.abc import Collection
from typing import TYPE_CHECKING, cast

import numpy as np

from jaxsel.analysis.best_fit import summarise_estimates
from jaxsel.analysis.calibration import find_intervals, summarise_interval
from jaxsel.analysis.combined import qualify_name
from jaxsel.analysis.replica_fits import ReplicaFits
from jaxsel.analysis.samples import Samples
from jaxsel.errors import InputError
from jaxsel.inference.batch.bootstrap import CONSTRAINT_WIDTH
from jaxsel.inference.devices import map_in_threads
from jaxsel.inference.optimise import mle
from jaxsel.inference.optimise.problem import Problem
from jaxsel.inference.optimise.profile import Profile, limit_scales
from jaxsel.results.schema import ParameterEntry, SampleEntry, StatusName, SubsetFit

if TYPE_CHECKING:
    from jaxsel.relation.model import RelationModel

INTEGRATION_TOLERANCE = 0.05  # in ln L; it has no visible effect, and a finer rule would have to be compiled
MAX_OFFSET = 10.0  # in standard deviations of all the masses
MAX_UNREPORTED_SHIFT = 2.0  # in standard errors of the fit of all samples


def has_sample_offsets(samples: Samples) -> bool:
    return samples.model.kind == "relation" and len(samples.rows) > 1


def summarise_samples(fit: ReplicaFits) -> tuple[dict[str, SampleEntry], list[str]]:
    """Return each sample's entry, and a note for each sample that determines a shared parameter."""

    def summarise_sample(name: str) -> SampleEntry:
        alone = _select_samples(fit.solution.problem, [name])
        return SampleEntry(
            n=int(fit.samples.rows[name]["weight"].sum()),
            log_likelihood=_evaluate_log_likelihood(alone, fit.solution.best.angles),
            offset=_fit_offset(fit, alone, name),
            without=_fit_without(fit, name),
        )

    entries = dict(zip(fit.samples.rows, map_in_threads(summarise_sample, fit.samples.rows), strict=True))
    estimates, notes = summarise_estimates(fit.solution), []
    for sample, entry in entries.items():
        if entry["without"]["status"] == "failed":
            notes.append(f"Without sample {sample}, the other samples do not constrain the shared parameters.")
        for name, estimate in entry["without"]["parameters"].items():
            value, error, other = cast(
                list[float], [estimates[name]["value"], estimates[name]["error"], estimate["value"]]
            )
            if abs(other - value) > MAX_UNREPORTED_SHIFT * error:
                notes.append(f"{name} depends on sample {sample}: it is {value:.3g} with it, and {other:.3g} without.")
    return entries, notes


def _select_samples(problem: Problem, names: Collection[str]) -> Problem:
    """Return the problem with zero weights in all samples but `names`."""
    rows = {
        name: own if name in names else own | {"weight": np.zeros(own["weight"].shape)}
        for name, own in problem.rows.items()
    }
    return dataclasses.replace(problem, rows=rows, data_cache={}, integration_tolerance=INTEGRATION_TOLERANCE)


def _hold_parameters(fit: ReplicaFits, problem: Problem, free_names: Collection[str]) -> mle.Solution:
    """Return the best fit in `problem`, with all parameters but `free_names` held at their best values."""
    objective = problem.objective
    is_free = np.array([name in free_names for name in objective.names])
    widths = CONSTRAINT_WIDTH * limit_scales(fit.parameter_scales, fit.solution.best, np.flatnonzero(~is_free))
    held = dataclasses.replace(
        objective,
        prior_mean=np.where(is_free, objective.prior_mean, fit.solution.best.theta),
        prior_precision=np.where(is_free, objective.prior_precision, widths**-2),
    )
    return dataclasses.replace(fit.solution, problem=dataclasses.replace(problem, objective=held))


def _evaluate_log_likelihood(problem: Problem, angles: np.ndarray) -> float:
    run = problem.evaluate_points(angles[None])
    return float(-run.cost[0] - problem.objective.log_prior(run.theta[0]))


def _fit_without(fit: ReplicaFits, sample: str) -> SubsetFit:
    """Refit the other samples, and return the parameters that they share."""
    model = cast("RelationModel", fit.samples.model)
    others = {name: table for name, table in model.samples.items() if name != sample}
    used_names = Samples(dataclasses.replace(model, samples=others), fit.samples.rows).free_parameters
    solution = _hold_parameters(fit, _select_samples(fit.solution.problem, others), used_names)
    problem, names = solution.problem, solution.problem.objective.names
    try:
        mle.check_identifiability(problem)
    except InputError:
        return SubsetFit(status="failed", parameters={})
    refits = [
        mle.refit_shifted(dataclasses.replace(solution, best=start), {}) for start in (solution.best, *solution.modes)
    ]
    if not (refits := [refit for refit in refits if refit.is_successful]):
        return SubsetFit(status="not_converged", parameters={})
    best = max(refits, key=lambda refit: float(problem.compute_log_posterior(refit)))
    indices = [index for index, name in enumerate(names) if name in used_names and not name.startswith("samples.")]
    estimates = summarise_estimates(dataclasses.replace(solution, best=best))
    parameters = {names[index]: estimates[names[index]] for index in indices}
    profiles = [Profile(problem, best, index, side) for index in indices for side in (-1, 1) if fit.profiles]
    for name, ends in find_intervals(profiles, [1.0] * len(profiles)).items():
        parameters[name] = {**parameters[name], **ends}
    is_at_bound = any(on_bound for name, on_bound in zip(names, best.on_bound, strict=True) if name in used_names)
    return SubsetFit(status=cast(StatusName, "at_bound" if is_at_bound else "converged"), parameters=parameters)


def _fit_offset(fit: ReplicaFits, alone: Problem, sample: str) -> ParameterEntry:
    """Profile a shift of the zero-point for one sample. Only its own parameters outside `relation` are refitted."""
    from scipy.optimize import elementwise  # a fit of one sample does not need this slow import

    names, prefix = alone.objective.names, f"samples.{sample}."
    own_names = [name for name in names if name.startswith(prefix) and not name.startswith(f"{prefix}relation.")]
    solution = _hold_parameters(fit, alone, own_names)
    zero_point = qualify_name(fit.samples.model, sample, "relation.alpha")

    # The zero-point may be fixed in the compiled program, so this profile is searched on the host.
    @np.vectorize(otypes=[float])
    @functools.cache
    def compute_deviance(offset: float) -> float:
        refit = mle.refit_shifted(solution, {zero_point: np.float64(offset)})
        unshifted = refit._replace(theta=refit.theta - offset * np.equal(names, zero_point))
        return -2 * float(solution.problem.compute_log_posterior(unshifted)) if refit.is_successful else math.nan

    masses = np.concatenate([rows["log_mbh"][rows["weight"] > 0] for rows in fit.samples.rows.values()])
    spread = masses[np.isfinite(masses)].std()
    step, limit = spread / math.sqrt(fit.samples.rows[sample]["weight"].sum()), MAX_OFFSET * spread
    tolerances = {"xatol": 0.01 * step}
    bracket = elementwise.bracket_minimum(
        compute_deviance, 0.0, xl0=-step, xr0=step, maxiter=int(math.log2(limit / step))
    )
    if (
        not bracket.success
        or not (minimum := elementwise.find_minimum(compute_deviance, bracket.bracket, tolerances=tolerances)).success
    ):
        return ParameterEntry(value=None)

    def find_end(side: int) -> float:
        def compute_excess(distance: np.ndarray) -> np.ndarray:
            return np.sqrt(np.maximum(compute_deviance(minimum.x + side * distance) - minimum.f_x, 0)) - 1

        inner, outer = 0.0, step
        while (excess := compute_excess(np.array(outer))) < 0 and outer < limit:
            inner, outer = outer, 2 * outer
        if excess < 0:
            return side * math.inf
        root = elementwise.find_root(compute_excess, (inner, outer), tolerances={"fatol": 5e-3} | tolerances)
        return float(minimum.x + side * root.x) if root.success else math.nan

    return {"value": float(minimum.x), **summarise_interval(find_end(-1), find_end(1))}
