"""ln L at many points of a posterior, and leave-one-out cross-validation (Vehtari et al. 2017) from its terms."""

from collections.abc import Callable
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from jaxsel.inference.devices import MIN_PROBLEM_COUNT, DeviceLayout, map_in_threads, split_into_chunks
from jaxsel.inference.objective import LogPosterior, Objective
from jaxsel.inference.optimise.mle import count_rows
from jaxsel.inference.pareto import smooth_weights
from jaxsel.model import RowsBySample, TracedRows

type Points = Float[np.ndarray, "point parameter"]

MIN_TERM_RANGE = 1e-6  # over the draws; an object whose ln L varies less has no tail of weights to fit


class CrossValidation(NamedTuple):
    """The result of Pareto-smoothed leave-one-out cross-validation, for each object."""

    elpd: Float[np.ndarray, "object"]  # ln of its predictive density, given the other objects
    log_density: Float[np.ndarray, "object"]  # the same, given all objects
    pareto_k: Float[np.ndarray, "object"]


def evaluate_objects(
    objective: Objective, rows: RowsBySample, points: Points, reduce: Callable[[np.ndarray], np.ndarray] = np.asarray
) -> Float[np.ndarray, "point *object"] | None:
    """Return ln L of each object at each point, or None if ln L is not a sum over objects.

    The objects are in the order of `rows`, without padding. To save memory, `reduce` is applied to each chunk.
    """

    def convert_chunk(by_sample: dict[str, np.ndarray | None]) -> np.ndarray | None:
        if any(terms is None for terms in by_sample.values()):
            return None
        return reduce(np.hstack([cast(np.ndarray, by_sample[name])[:, rows[name]["weight"] > 0] for name in rows]))

    return _map_items(_evaluate_objects, jax.device_put((objective, rows)), points, count_rows(rows), convert_chunk)


def evaluate_density(density: LogPosterior, rows: RowsBySample, points: Points) -> Float[np.ndarray, "point"]:
    """Return the log density of the coordinates at each point."""
    return _map_items(LogPosterior.__call__, jax.device_put(density), points, count_rows(rows), lambda chunk: chunk)


def cross_validate(terms: Float[np.ndarray, "draw object"]) -> CrossValidation:
    """Estimate each object's predictive density without it, from its ln L at independent draws of the posterior."""
    return _map_items(_cross_validate_object, None, terms.T, len(terms), CrossValidation._make)


def _map_items[Output](
    function: Callable[[PyTree, Array], PyTree],
    shared: PyTree,
    items: np.ndarray,
    row_count: int,
    convert_chunk: Callable[[PyTree], Output],
) -> Output:
    """Apply `function` to each item, in chunks of one shape so that any number of items shares a program."""
    layout = DeviceLayout.for_rows(row_count, problem_count=MIN_PROBLEM_COUNT)

    def run_chunk(indices: np.ndarray) -> Output:
        active_mask = np.arange(layout.chunk_size) < len(indices)
        outputs = layout.map(function, shared, items[np.resize(indices, layout.chunk_size)], active_mask)
        return convert_chunk(jax.tree.map(lambda array: np.asarray(array)[active_mask], outputs))

    first, *others = split_into_chunks(np.arange(len(items)), layout.chunk_size)
    chunks = [run_chunk(first), *map_in_threads(run_chunk, others)]  # the first compiles the program for all threads
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *chunks)


def _evaluate_objects(shared: tuple[Objective, TracedRows], theta: Float[Array, "parameter"]) -> PyTree:
    objective, rows = shared
    return objective.likelihood.evaluate_objects(objective.build_model(theta), rows)


def _cross_validate_object(_: None, terms: Float[Array, "draw"]) -> tuple[Array, ...]:
    smoothed, peak = smooth_weights(-terms, len(terms)), terms.max()
    densities = jnp.exp(terms - peak)
    pareto_k = jnp.where(jnp.ptp(terms) < MIN_TERM_RANGE, 0.0, smoothed.pareto_k)
    return peak + jnp.log(smoothed.weights @ densities), peak + jnp.log(densities.mean()), pareto_k
