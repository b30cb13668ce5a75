"""The `sample` command: the posterior, from chains that start around the best fit."""

import numpy as np
from jaxtyping import Bool

from jaxsel.analysis import scores
from jaxsel.analysis.best_fit import describe_integration_error, find_best_fit
from jaxsel.analysis.chains import Draws, run_chains
from jaxsel.analysis.context import AnalysisContext
from jaxsel.analysis.prior_bounds import restrict_to_priors
from jaxsel.analysis.screening import describe_prior_tension
from jaxsel.errors import InputError
from jaxsel.files.checkpoint import Journal
from jaxsel.inference.status import Status
from jaxsel.inference.summaries import summarise_values
from jaxsel.parts.free import Prior
from jaxsel.progress import ProgressCallback
from jaxsel.results import Posterior
from jaxsel.results.schema import PosteriorArrays, SamplerStatistics


def run_sampler(context: AnalysisContext, report: ProgressCallback, journal: Journal | None) -> Posterior:
    report("Finding the best fit", 0, None)
    context, samples, solution, notes = find_best_fit(context, use_priors=True)
    if solution.best.status is Status.FAILED:
        raise InputError("ln L is not finite at the start: an integral diverges, or an object is impossible.")
    setup, priors = context.setup, samples.build_priors()
    solution = restrict_to_priors(solution, priors, setup.multistart)
    objective = solution.problem.objective
    checked = run_chains(solution, priors, setup.multistart, setup.sampler, setup.seed, report, journal)
    chains, draws, error = checked.chains, checked.draws, checked.integration_error

    if unconverged := ", ".join(np.array(objective.names)[chains.unconverged_mask]):
        notes.append(
            f"R-hat is above {setup.sampler.max_r_hat:g}, or the effective sample size below "
            f"{setup.sampler.min_ess:g}, for {unconverged}. Raise sampler.max_draws or sampler.warmup."
        )
    elif not chains.is_converged:
        notes.append(f"{chains.diverging.mean():.1%} of the draws diverged. Raise sampler.target_accept.")
    if not checked.is_precise:
        notes.append(describe_integration_error(error))
    if bounded_names := ", ".join(
        np.array(objective.names)[_find_bounded_parameters(draws, objective.lower, objective.upper)]
    ):
        notes.append(f"The posterior reaches the bounds of {bounded_names}, so those bounds affect the result.")
    by_name = dict(zip(objective.names, np.moveaxis(draws, -1, 0), strict=True))
    notes += describe_prior_tension(samples, {name: np.median(values) for name, values in by_name.items()})
    report("Estimating the evidence", 0, None)
    validation = scores.cross_validate_draws(checked, samples.rows)
    log_evidence, evidence_error = scores.estimate_evidence(checked, samples.rows, validation is not None, setup.seed)
    summary = context.catalogues.summarise() | {
        "status": chains.status.label,
        "draws": chains.diverging.size,
        "divergences": chains.divergence_count,
        "gradient_evaluations": chains.gradient_evaluations,
        "warmup_gradient_evaluations": chains.warmup_gradient_evaluations,
        "integration_error": error,
        "parameters": {
            name: summarise_values(values) | {"ess": chains.ess[i], "r_hat": chains.r_hat[i]}
            for i, (name, values) in enumerate(by_name.items())
        },
        "priors": {
            name: priors.get(name, Prior("flat")).describe() | {"bounds": bounds}
            for name, *bounds in zip(objective.names, objective.lower, objective.upper, strict=True)
        },
        "log_evidence": log_evidence,
        "log_evidence_error": evidence_error,
        "observables": scores.summarise_observables(samples),
        "notes": notes,
    }
    statistics = SamplerStatistics(lp=chains.log_density, diverging=chains.diverging, n_steps=chains.leapfrog_steps)
    arrays = PosteriorArrays(draws=by_name, sample_stats=statistics)
    if validation is not None:
        summary["loo"] = scores.summarise_cross_validation(validation)
        arrays["loo"] = {"elpd": validation.elpd, "pareto_k": validation.pareto_k}
    return context.identify_run(reads_data=True).create_result(Posterior, summary, arrays)


def _find_bounded_parameters(draws: Draws, lower: np.ndarray, upper: np.ndarray) -> Bool[np.ndarray, "parameter"]:
    """Return whether the density at either bound is at least a quarter of a uniform one over the draws' range."""
    flat = draws.reshape(-1, len(lower))
    margin = 0.02 * np.ptp(flat, axis=0)
    return np.maximum((flat < lower + margin).mean(0), (flat > upper - margin).mean(0)) > 0.005
