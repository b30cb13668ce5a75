"""The `fit` command: the maximum of the likelihood, its intervals, and its diagnostics."""

import math

import numpy as np
from jaxtyping import Float

from jaxsel.analysis.best_fit import describe_integration_error, find_best_fit, summarise_estimates
from jaxsel.analysis.calibration import (
    calibrate_thresholds,
    compute_threshold,
    find_intervals,
    summarise_interval,
    summarise_level,
)
from jaxsel.analysis.context import AnalysisContext
from jaxsel.analysis.contours import check_contour_pairs, trace_contours
from jaxsel.analysis.hypothesis_tests import run_hypothesis_tests, run_null_tests
from jaxsel.analysis.null_models import build_null_models
from jaxsel.analysis.replica_fits import ReplicaFits
from jaxsel.analysis.sample_influence import has_sample_offsets, summarise_samples
from jaxsel.analysis.scores import summarise_observables
from jaxsel.analysis.screening import describe_prior_tension, find_misfits
from jaxsel.analysis.sensitivity import compute_sensitivity, run_cross_check
from jaxsel.files.checkpoint import Journal
from jaxsel.hardware import DeviceThreadPool
from jaxsel.inference.optimise import mle
from jaxsel.inference.optimise.profile import Profile
from jaxsel.progress import ProgressCallback, report_message
from jaxsel.results import Fit
from jaxsel.results.schema import FitArrays

MIN_OBJECTS_PER_PARAMETER = 10  # below this, intervals at −2Δln L = 1 under-cover; see docs/checks.md


def run_fit(context: AnalysisContext, report: ProgressCallback, journal: Journal | None) -> Fit:
    report("Fitting", 0, None)
    settings, profiles = context.setup.fit, list[Profile]()
    check_contour_pairs(context.model, settings.contours)
    null_models = build_null_models(context.samples, settings.against)
    context, samples, solution, notes = find_best_fit(context)
    if solution.best.is_successful and (settings.intervals or settings.levels or settings.contours):
        solution, profiles = mle.compute_profiles(solution, [1.0, *map(compute_threshold, settings.levels)])
    best, names = solution.best, solution.problem.objective.names
    parameters, arrays = summarise_estimates(solution), FitArrays(covariance=best.covariance, profiles={})
    notes += _describe_status(solution)
    for lower, upper in zip(profiles[::2], profiles[1::2], strict=True):
        name, ends = names[lower.index], (lower.find_interval_end(), upper.find_interval_end())
        parameters[name] = {**parameters[name], **summarise_interval(*ends)}
        arrays["profiles"][name] = _tabulate_profile(best.theta[lower.index], lower, upper)
        notes += _describe_missing_ends(name, *ends)

    summary = context.catalogues.summarise() | {
        "status": best.status.label,
        "log_likelihood": best.log_likelihood,
        "parameters": parameters,
        "integration_error": best.integration_error,
        "aic": 2 * len(names) - 2 * best.log_likelihood,
        "bic": len(names) * math.log(samples.size) - 2 * best.log_likelihood,
        "observables": summarise_observables(samples),
    }
    if best.is_successful:
        replicas = ReplicaFits(samples, solution, profiles, settings.mocks, context.setup.multistart)
        is_small = samples.size < MIN_OBJECTS_PER_PARAMETER * len(names)
        calibration: list[float] = []
        if profiles and (is_small if settings.calibrate == "auto" else settings.calibrate):
            report_message(_describe_best_fit(solution))
            report("Calibrating the intervals on mocks", 0, None)
            calibration = calibrate_thresholds(replicas)
            summary["calibrated"] = find_intervals(profiles, calibration)
        if settings.levels:
            summary["levels"] = [summarise_level(profiles, level, calibration) for level in sorted({*settings.levels})]
        if settings.contours:
            report("Tracing the contours", 0, None)
            summary["contours"], arrays["contours"], contour_notes = trace_contours(replicas, settings)
            notes += contour_notes
        if settings.by_sample and has_sample_offsets(samples):
            report("Refitting without each sample", 0, None)
            summary["samples"], sample_notes = summarise_samples(replicas)
            notes += sample_notes
        if settings.check or null_models:
            report("Testing against mocks", 0, None)
            tests, test_notes = run_null_tests(replicas, null_models)
            tests, notes = (run_hypothesis_tests(replicas) if settings.check else {}) | tests, notes + test_notes
            summary["tests"] = {name: test.summarise() for name, test in tests.items()}
            arrays["tests"] = {name: test.null_values for name, test in tests.items()}
        values = replicas.get_values(best)
        # The screening and the cross-check compile different programs, so they run concurrently.
        with DeviceThreadPool(1) as executor:
            screening = executor.submit(find_misfits, samples, values, context.setup.seed) if settings.screen else None
            cross_check, cross_check_notes = run_cross_check(context) if settings.cross_check else (None, [])
            misfits = screening.result() if screening else []
        notes += [*describe_prior_tension(samples, values), *cross_check_notes, *map(str, misfits)]
        if steps := samples.get_sensitivity_steps():
            summary["host_knee"] = compute_sensitivity(solution, steps)
        if cross_check:
            summary["cross_check"] = cross_check
        if misfits:
            summary["misfits"] = [misfit._asdict() for misfit in misfits]
    return context.identify_run(reads_data=True).create_result(Fit, summary | {"notes": notes}, arrays)


def _describe_best_fit(solution: mle.Solution) -> str:
    values = zip(solution.problem.objective.names, solution.best.theta, strict=True)
    return f"Best fit, before calibration: {', '.join(f'{name} = {value:.4g}' for name, value in values)}"


def _tabulate_profile(best_value: float, lower: Profile, upper: Profile) -> Float[np.ndarray, "point 2"]:
    """Return the pairs of a parameter's value and its −2Δln L, in increasing order."""
    points = [(point.fit.theta[lower.index], point.delta_deviance) for point in lower.points + upper.points]
    return np.array(sorted([(best_value, 0.0), *points]))


def _describe_missing_ends(name: str, lower: float, upper: float) -> list[str]:
    notes = []
    for side, end in (("lower", lower), ("upper", upper)):
        if math.isnan(end):
            notes.append(f"The {side} end of {name} was not found, since a fit along its profile did not converge.")
        elif math.isinf(end):
            notes.append(f"{name} has no {side} limit: its profile stays below −2Δln L = 1 as far as its bound.")
    return notes


def _describe_status(solution: mle.Solution) -> list[str]:
    objective, best = solution.problem.objective, solution.best
    notes = [
        f"{name} ended on its bound, {value:g}, and has no standard error."
        for name, value, on_bound in zip(objective.names, best.theta, best.on_bound, strict=True)
        if on_bound
    ]
    if names := ", ".join(np.array(objective.names)[objective.is_at_search_limit(best.theta)]):
        notes.append(
            f"ln L has no finite maximum in {names}, so the data give only a limit. "
            "Set it to a constant, or use `sample`."
        )
    if not best.is_successful:
        notes.append(best.status.remedy)
    elif not best.is_precise:
        notes.append(describe_integration_error(float(best.integration_error)))
    return notes
