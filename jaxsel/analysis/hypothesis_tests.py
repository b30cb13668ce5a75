"""Tests of a fit against replicas of its sample: goodness of fit, no evolution, and published relations."""

import dataclasses
import itertools
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxsel.analysis.mocks import build_replicator, impute_samples
from jaxsel.analysis.replica_fits import ReplicaFits
from jaxsel.inference.batch import bootstrap
from jaxsel.inference.devices import map_in_threads, split_into_chunks
from jaxsel.inference.optimise import mle
from jaxsel.inference.optimise.angles import coordinates_to_angles
from jaxsel.inference.optimise.problem import Problem
from jaxsel.inference.optimise.profile import limit_scales
from jaxsel.inference.optimise.result import OptimisationResult
from jaxsel.model import UNNAMED_SAMPLE, Observables, Rows, RowsBySample
from jaxsel.parts.tree import assign_values, convert_to_float64
from jaxsel.results.schema import HypothesisTest


class TestStatistic(NamedTuple):
    """A statistic of the sample, with its distribution under the null hypothesis."""

    observed: float
    null_values: Float[np.ndarray, "mock"]

    def summarise(self) -> HypothesisTest:
        p_value = bootstrap.compute_p_value(self.observed, self.null_values)
        return HypothesisTest(statistic=self.observed, p_value=p_value, mocks=len(self.null_values))


def run_hypothesis_tests(replicas: ReplicaFits) -> dict[str, TestStatistic]:
    """Return every test that applies, by its key in the summary."""
    tests = _test_goodness_of_fit(replicas)
    return tests | {"no_evolution": statistic} if (statistic := _test_no_evolution(replicas)) else tests


def run_null_tests(
    replicas: ReplicaFits, null_models: Mapping[str, Mapping[str, float]]
) -> tuple[dict[str, TestStatistic], list[str]]:
    """Return the test of each null model, which is given by parameter values, and a note for each that has none."""
    tests = {key: _test_null_values(replicas, values) for key, values in null_models.items()}
    notes = [f"There is no test {key}: the fit of its null model did not converge." for key in tests if not tests[key]]
    return {key: test for key, test in tests.items() if test}, notes


def _test_goodness_of_fit(replicas: ReplicaFits) -> dict[str, TestStatistic]:
    """Test the whole fit and each named sample, on the moments and on the scores of the assumed parameters."""
    samples, best = replicas.samples, replicas.solution.best
    values = replicas.get_values(best)
    job = replicas.build_job(best, samples.get_sensitivity_steps().keys() - values.keys())
    fitted = samples.fix_parameters(values)
    observed = impute_samples(fitted, replicas.seed)
    observables = {name: names.drop_indicators(observed[name]) for name, names in fitted.list_observables().items()}

    def compute_moments(chunk: RowsBySample) -> dict[str, np.ndarray]:
        return {name: _compute_moments(rows, observed[name], observables[name]) for name, rows in chunk.items()}

    names = job.objective.names
    start = np.array([values.get(name, start) for name, start in zip(names, job.objective.start, strict=True)])
    job = dataclasses.replace(job, objective=dataclasses.replace(job.objective, start=start))
    # The first row of each table is the sample's, and the others are the replicas'.
    scores, moments = bootstrap.tabulate_statistics(
        job, replicas.replica_count, mle.build_single_problem(job.objective, observed), compute_moments
    )
    assumed_mask = ~np.isin(names, list(values))
    fitted_scores, misfits = scores[:, ~assumed_mask], {}
    for name in observed:
        prefix = "" if name == UNNAMED_SAMPLE else f"samples.{name}."
        own_scores = scores[:, assumed_mask & np.strings.startswith(names, prefix)]
        # The means are also tested alone, since an offset would be diluted among all the moments.
        means = moments[name][:, : len(observables[name].predicted)]
        groups = np.hstack([own_scores, moments[name]]), own_scores, means
        misfits[f"{prefix}goodness_of_fit"] = bootstrap.compute_misfits(fitted_scores, groups)
    worst = np.max([*misfits.values(), bootstrap.compute_misfits(fitted_scores, [scores[:, assumed_mask]])], axis=0)
    misfits.pop("goodness_of_fit", None)  # an unnamed sample has no test of its own
    return {key: TestStatistic(misfit[0], misfit[1:]) for key, misfit in ({"goodness_of_fit": worst} | misfits).items()}


def _compute_moments(mocks: Rows, observed: Rows, observables: Observables) -> Float[np.ndarray, "mock moment"]:
    """Return the moments of each mock, in columns standardised by the observed sample. Constant ones are omitted."""
    valid_mask, standardised = observed["weight"] > 0, []
    for name in (*observables.predicted, *observables.conditioned):
        if np.ptp(values := observed[name][valid_mask]) > 0:
            standardised.append((mocks[name] - values.mean()) / values.std())
    return bootstrap.compute_moments(np.array(standardised), mocks["weight"], len(observables.predicted))


def _test_no_evolution(replicas: ReplicaFits) -> TestStatistic | None:
    """Return −2Δln L for setting all free evolution parameters to zero, or None if that fit is not possible."""
    objective, evolution_names = (
        replicas.solution.problem.objective,
        replicas.samples.model.fitting.evolution_parameters,
    )
    is_evolution = np.array(
        [f".{name}".endswith(tuple(f".{end}" for end in evolution_names)) for name in objective.names]
    )
    if not is_evolution.any() or np.any(objective.lower[is_evolution] * objective.upper[is_evolution] > 0):
        return None
    return _test_null_values(replicas, dict.fromkeys(itertools.compress(objective.names, is_evolution), 0.0))


def _test_null_values(replicas: ReplicaFits, values: Mapping[str, float]) -> TestStatistic | None:
    """Return −2Δln L for setting parameters to `values`, or None if that fit does not converge.

    If `values` change a fixed parameter, the models are not nested, and the statistic may be negative. The replicas,
    which are drawn at the null model's fit, calibrate it all the same.
    """
    problem, best = replicas.solution.problem, replicas.solution.best
    names = problem.objective.names
    constraints = {index: values[name] for index, name in enumerate(names) if name in values}
    fixed = {name: value for name, value in values.items() if name not in names}
    scales = limit_scales(replicas.parameter_scales, best, constraints)

    def fit_null(
        problem: Problem, start_fit: OptimisationResult, scales: np.ndarray
    ) -> tuple[OptimisationResult, np.ndarray]:
        model = convert_to_float64(assign_values(problem.objective.model, fixed))
        null_problem = dataclasses.replace(problem, objective=dataclasses.replace(problem.objective, model=model))
        return bootstrap.fit_constrained(null_problem, constraints, scales, start_fit)

    def impose_values(fit: OptimisationResult) -> OptimisationResult:
        theta = np.array([constraints.get(index, value) for index, value in enumerate(fit.theta)])
        angles = coordinates_to_angles(problem.objective, problem.objective.to_coordinates(theta))
        return fit._replace(theta=theta, angles=np.where(theta == fit.theta, fit.angles, angles))

    # A distant null model may have another maximum than the one that the penalties reach from the best fit.
    # It also pulls harder on them than a replica does, so they are narrower.
    candidates = [fit_null(problem, start_fit, 0.2 * scales) for start_fit in (best, impose_values(best))]
    if not (candidates := [(fits, value) for fits, value in candidates if fits.is_successful[0]]):
        return None
    null_fits, (null_value,) = max(candidates, key=lambda candidate: candidate[1][0])
    null_fit = impose_values(null_fits.select(0))
    job = replicas.build_job(null_fit)
    if fixed:
        truth = replicas.samples.fix_parameters(replicas.get_values(null_fit) | fixed)
        job = dataclasses.replace(job, simulator=build_replicator(truth))
    start_angles = coordinates_to_angles(job.objective, job.objective.to_coordinates(null_fit.theta))

    def compute_ratios(indices: np.ndarray) -> np.ndarray:
        (mocks,) = job.draw_problems(indices)
        free = job.fit_chunk(mocks, start_angles).select(mocks.valid_mask)
        constrained, null_values = fit_null(mocks, null_fit, scales)
        return 2 * (mocks.compute_log_posterior(free) - null_values)[free.is_successful & constrained.is_successful]

    first, *others = split_into_chunks(np.arange(replicas.replica_count), job.layout.chunk_size)
    simulated = np.concatenate([compute_ratios(first), *map_in_threads(compute_ratios, others)])
    minimum = -np.inf if fixed else 0.0
    return TestStatistic(max(minimum, 2 * (problem.compute_log_posterior(best) - null_value)), simulated.clip(minimum))
