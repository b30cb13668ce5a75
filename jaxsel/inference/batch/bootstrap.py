"""The parametric bootstrap: statistics calibrated on mocks that are drawn at a fit."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from jaxsel.inference.batch.runner import BatchJob
from jaxsel.inference.devices import MIN_PROBLEM_COUNT, map_in_threads, split_into_chunks
from jaxsel.inference.objective import Objective
from jaxsel.inference.optimise.angles import coordinates_to_angles
from jaxsel.inference.optimise.maximise import maximise_tasks
from jaxsel.inference.optimise.problem import Problem
from jaxsel.inference.optimise.profile import build_penalised_tasks
from jaxsel.inference.optimise.result import OptimisationResult

# The width, in standard errors, of the Gaussian penalty that approximates a constraint. −2Δln L is 0.1% too low.
CONSTRAINT_WIDTH = 0.03
TOLERANCE = 3e-3  # see `maximise_tasks`; the Newton step leaves an error in −2Δln L far below the noise of a percentile


def fit_constrained(
    problem: Problem, values: Mapping[int, float], scales: Float[np.ndarray, "parameter"], start_fit: OptimisationResult
) -> tuple[OptimisationResult, Float[np.ndarray, "sample"]]:
    """Fit each valid sample with parameters constrained to `values`, by index. `scales` are typical standard errors.

    Returns:
        The fits, and their log posteriors less the penalties that impose the constraints.
    """
    penalties = {index: (value, CONSTRAINT_WIDTH * scales[index]) for index, value in values.items()}
    tasks = build_penalised_tasks(problem.objective, np.flatnonzero(problem.valid_mask), start_fit, penalties)
    fits = maximise_tasks(problem.relax_tolerance(), tasks, TOLERANCE)
    return fits, problem.compute_log_posterior(fits) - tasks.compute_penalty(fits.theta)


def simulate_likelihood_ratios(
    job: BatchJob,
    mock_count: int,
    truth: OptimisationResult,
    scales: Float[np.ndarray, "parameter"],
    indices: Sequence[int],
) -> Iterator[Float[np.ndarray, "mock"]]:
    """Yield, for successive groups of mocks, −2Δln L for constraining `indices` to `truth`, at which `job` draws.

    Mocks that cannot be fitted are omitted.
    """
    start_angles = coordinates_to_angles(job.objective, job.objective.to_coordinates(truth.theta))

    def compute_ratios(problem: Problem) -> np.ndarray:
        free = job.fit_chunk(problem, start_angles).select(problem.valid_mask)
        constrained, null_value = fit_constrained(problem, {i: truth.theta[i] for i in indices}, scales, truth)
        delta_deviance = 2 * (problem.compute_log_posterior(free) - null_value)
        return delta_deviance[free.is_successful & constrained.is_successful].clip(0)

    for group in split_into_chunks(np.arange(mock_count), max(job.layout.chunk_size, MIN_PROBLEM_COUNT)):
        yield np.concatenate([compute_ratios(problem) for problem in job.draw_problems(group)])


def compute_p_value(observed: float, simulated: Float[np.ndarray, "mock"]) -> float:
    """Return the fraction of the statistics, `observed` included, that are at least `observed`."""
    return (1 + np.sum(simulated >= observed - 1e-9)) / (1 + len(simulated))


def compute_moments(
    columns: Float[np.ndarray, "column *sample object"], weight: Float[np.ndarray, "*sample object"], drawn_count: int
) -> Float[np.ndarray, "*sample moment"]:
    """Return the means of the products of up to three columns, of which one or more is in the first `drawn_count`."""
    products: dict[tuple[int, ...], np.ndarray] = {(): weight / weight.sum(-1, keepdims=True)}
    for degree in (1, 2, 3):
        for factors in itertools.combinations_with_replacement(range(len(columns)), degree):
            if factors[0] < drawn_count:
                products[factors] = products[factors[:-1]] * columns[factors[-1]]
    return np.stack([product.sum(-1) for factors, product in products.items() if factors], axis=-1)


def tabulate_statistics(
    job: BatchJob,
    mock_count: int,
    observed: Problem,
    compute_statistics: Callable[[PyTree[Array]], dict[str, np.ndarray]],
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return the score at the objective's start, and the statistics, with a row for `observed` and then each mock."""

    def tabulate_chunk(problem: Problem) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        count, rows = problem.valid_mask.sum(), jax.device_get(problem.rows)
        valid_mask = np.arange(len(jax.tree.leaves(rows)[0])) < count
        scores = problem.layout.map(_compute_score, job.objective, problem.essential_data, valid_mask)
        return jax.tree.map(lambda table: table[:count], (np.asarray(scores), compute_statistics(rows)))

    chunks = split_into_chunks(np.arange(mock_count), job.layout.chunk_size)
    tables = [tabulate_chunk(observed), *map_in_threads(lambda part: tabulate_chunk(*job.draw_problems(part)), chunks)]
    statistics = jax.tree.map(lambda *rows: np.vstack(rows), *tables)
    valid_mask = np.isfinite(np.hstack(jax.tree.leaves(statistics))).all(axis=1)
    valid_mask[0] = True
    return jax.tree.map(lambda table: table[valid_mask], statistics)


def compute_misfits(
    fitted_scores: Float[np.ndarray, "sample parameter"], groups: Iterable[Float[np.ndarray, "sample _"]]
) -> Float[np.ndarray, "sample"]:
    """Return each sample's largest Mahalanobis distance in any group of statistics, conditional on its best fit.

    Samples with the same best fit have the same score in the fitted parameters. So regressing on that score accounts
    for the fit, and no mock needs fitting. Each group's distance is standardised over the samples.
    """
    explained = _compute_leverage(fitted_scores)
    leverages = (_compute_leverage(np.hstack([fitted_scores, group])) for group in groups)
    distances = (len(explained) * (leverage - explained) for leverage in leverages)
    scaled = [(distance - distance.mean()) / distance.std() for distance in distances if distance.mean() > 0.5]
    return np.max([np.full(len(explained), -np.inf), *scaled], axis=0)


def _compute_score(objective: Objective, data: PyTree[Array]) -> Float[Array, "parameter"]:
    return jax.grad(lambda x: objective.evaluate(x, data)[1])(jnp.where(objective.is_norm, 0.0, objective.start))


def _compute_leverage(table: Float[np.ndarray, "row column"]) -> Float[np.ndarray, "row"]:
    """Return each row's squared Mahalanobis distance over the row count. Linearly dependent columns are ignored."""
    table = (table - table.mean(0)) / np.maximum(table.std(0), 1e-300)
    vectors, singular_values, _ = np.linalg.svd(table, full_matrices=False)
    return (vectors[:, singular_values > 1e-6 * singular_values[0]] ** 2).sum(1)
