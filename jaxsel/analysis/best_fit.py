"""The best fit of an analysis, with the optional terms that its data require."""

import dataclasses
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxsel.analysis.chains import build_density
from jaxsel.analysis.context import AnalysisContext
from jaxsel.analysis.samples import Samples
from jaxsel.errors import InputError
from jaxsel.files.config import serialise_config
from jaxsel.hardware import DeviceThreadPool
from jaxsel.inference.devices import map_in_threads
from jaxsel.inference.nuts.sampler import compile_sampler
from jaxsel.inference.optimise import mle
from jaxsel.inference.status import Status
from jaxsel.numerics.xla_workarounds import clear_caches_near_mmap_limit
from jaxsel.parts.tree import assign_values
from jaxsel.results.schema import ParameterEntry

POSTERIOR_LOG_LIKELIHOOD_TOLERANCE = 0.05  # an integration error that has no visible effect on a posterior
REQUIRED_DELTA_DEVIANCE = 9.0  # 3σ
# Over a narrower range of log(1 + z), redshift mostly traces luminosity, so a term must also move the result.
WIDE_PREDICTOR_RANGE = 0.2
MAX_TRIAL_VALUE = 5.0


class _TermTrial(NamedTuple):
    """A refit with one optional term fixed at a trial value. Trials are ordered by `delta_deviance`."""

    delta_deviance: float  # the decrease in −2 ln L
    name: str
    value: float
    max_shift: float  # of the parameters of other tables, in standard errors

    def describe_addition(self) -> str:
        return (
            f"{self.name} is also fitted, since the data require it (−2Δln L ≥ {self.delta_deviance:.0f}). "
            "Set it to 0 to exclude it."
        )

    def describe_omission(self) -> str:
        return (
            f"The data prefer {self.name} = {self.value:.1f} (−2Δln L ≥ {self.delta_deviance:.0f}). It is left at 0, "
            f"since it moves the other tables' parameters by at most {self.max_shift:.1f}σ. Free it to include it."
        )


class BestFit(NamedTuple):
    context: AnalysisContext  # with the added terms free
    samples: Samples  # with the other optional terms at zero
    solution: mle.Solution
    notes: list[str]  # on the catalogues, the model and the optional terms


def find_best_fit(context: AnalysisContext, use_priors: bool = False) -> BestFit:
    """Fit the model, and then free its first required optional term and refit, until none is left."""
    term_notes: list[str] = []
    while True:
        predictors = context.samples.list_optional_terms()
        # As zeros the terms are arguments of the compiled fit, so testing them needs no other program.
        model = assign_values(context.samples.model, dict.fromkeys(predictors, 0.0))
        samples = dataclasses.replace(context.samples, model=model)
        solution = maximise_samples(context, samples, use_priors)
        if not solution.best.is_successful or len(samples.free_parameters) >= samples.size:
            break
        trials = (_profile_term(solution, name, predictor) for name, predictor in predictors.items())
        significant = [trial for trial in trials if trial.delta_deviance >= REQUIRED_DELTA_DEVIANCE]
        required = [t for t in significant if np.ptp(predictors[t.name]) >= WIDE_PREDICTOR_RANGE or t.max_shift > 1]
        if not required:
            term_notes += [trial.describe_omission() for trial in significant]
            break
        context = _free_term(context, required[0])
        term_notes.append(required[0].describe_addition())
    notes = [*context.catalogues.list_notes(), *samples.list_notes(), *term_notes]
    if solution.best.is_successful:
        notes += samples.list_fit_notes(dict(zip(solution.problem.objective.names, solution.best.theta, strict=True)))
    return BestFit(context, samples, solution, notes)


def maximise_samples(context: AnalysisContext, samples: Samples, use_priors: bool = False) -> mle.Solution:
    """Return the maximum of the likelihood of `samples`, or with `use_priors` of their posterior."""
    clear_caches_near_mmap_limit()
    problem = mle.build_single_problem(samples.build_objective(), samples.rows)
    with DeviceThreadPool(1) as executor:
        # The sampler is compiled while the optimiser is. An extended likelihood usually needs a finer rule first.
        if use_priors and not problem.objective.is_norm.any():
            executor.submit(
                compile_sampler, build_density(problem), len(problem.objective.names), context.setup.sampler
            )
        mle.check_identifiability(problem)
        if use_priors:
            objective = problem.objective.with_priors(samples.build_priors(), log_scales=True)
            problem = dataclasses.replace(
                problem, objective=objective, integration_tolerance=POSTERIOR_LOG_LIKELIHOOD_TOLERANCE
            )
        solution = mle.find_maximum(problem, context.setup.multistart)
    if solution.best.status is Status.FAILED:
        for name, mask in samples.map(lambda model, rows: model.fitting.find_impossible_at_start(rows)).items():
            if mask.any():
                raise InputError(
                    f"the model cannot produce {context.catalogues.by_sample[name].describe_row(int(mask.argmax()))} "
                    "at the start values. Check that row, change the starts, or widen the model's ranges.",
                    "data",
                )
    return solution


def summarise_estimates(solution: mle.Solution) -> dict[str, ParameterEntry]:
    """Return the value and the standard error of each parameter."""
    estimates = zip(solution.problem.objective.names, solution.best.theta, solution.best.standard_errors, strict=True)
    return {name: ParameterEntry(value=value, error=error) for name, value, error in estimates}


def describe_integration_error(error: float) -> str:
    """Return the note for a quadrature error that exceeds its tolerance."""
    return f"The quadrature error of ln L is {error:.2g}, even with the finest rule."


def _profile_term(solution: mle.Solution, name: str, predictor: Float[np.ndarray, "object"]) -> _TermTrial:
    """Refit with the term at about ±1σ, and double it while ln L rises. Return the best trial."""
    problem, best = solution.problem, solution.best
    step = min(0.5 / (np.sqrt(len(predictor)) * predictor.std()), 1.0)
    in_other_table = ~np.strings.startswith(problem.objective.names, name.rpartition(".")[0])

    def try_value(value: float) -> _TermTrial:
        fit = mle.refit_shifted(solution, {name: value}, is_nearby=abs(value) <= 2 * step)
        gain = (
            problem.compute_log_posterior(fit) - problem.compute_log_posterior(best) if fit.is_successful else -np.inf
        )
        shifts = np.nan_to_num(np.abs(fit.theta - best.theta) / best.standard_errors)
        return _TermTrial(float(2 * gain), name, value, shifts.max(where=in_other_table, initial=0.0))

    trial = max(map_in_threads(try_value, (-step, step)))
    while trial.delta_deviance > 0 and abs(trial.value) < MAX_TRIAL_VALUE:
        if not (doubled := try_value(2 * trial.value)) > trial:
            break
        trial = doubled
    return trial


def _free_term(context: AnalysisContext, term: _TermTrial) -> AnalysisContext:
    """Return `context` with `term` free. It keeps the catalogues, which the change cannot affect."""
    table_name, _, key = term.name.rpartition(".")
    table = serialise_config(context.model)
    for name in table_name.split("."):
        table = table[name]
    changed = context.changed({table_name: table | {key: {"start": term.value}}})
    changed.catalogues = context.catalogues
    return changed
