"""A chunk of samples with their objective, and the compiled calls that the optimiser makes on it."""

import dataclasses
from collections.abc import Callable
from typing import Self

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree
from numpy.typing import ArrayLike

from jaxsel.inference.devices import DeviceLayout, map_in_threads, split_into_chunks
from jaxsel.inference.objective import Objective
from jaxsel.inference.optimise.lbfgs import LbfgsOptions, LbfgsResult, LbfgsRun, select_sample
from jaxsel.inference.optimise.result import OptimisationResult
from jaxsel.inference.optimise.tasks import FitTasks

NEGLIGIBLE_LOG_LIKELIHOOD_ERROR = 5e-3  # it moves no estimate or interval by 1% of its size
MIN_LARGE_ROW_COUNT = 4096
MAX_QUADRATIC_ERROR = 0.02  # of the range of a parameter's starts


@dataclasses.dataclass
class Problem:
    """A chunk of samples that share an objective.

    Attributes:
        objective: The objective of every sample.
        rows: The columns, with a leading axis for the sample.
        layout: The division of tasks into compiled calls.
        valid_mask: False for the samples that only pad the chunk. Any samples past its end are padding too.
        data_cache: The prepared data, by refinement level. Derived problems share it.
        refinement_level: The number of times that the quadrature has been refined.
        integration_tolerance: An error in ln L that is accepted even if the likelihood's own tolerance is smaller.
        can_use_threads: Whether tasks are spread over the cores, which no other chunk is using.
    """

    objective: Objective
    rows: PyTree[Array]
    layout: DeviceLayout = dataclasses.field(default_factory=DeviceLayout)
    valid_mask: Bool[np.ndarray, "sample"] = dataclasses.field(default_factory=lambda: np.ones(1, bool))
    data_cache: dict[int, PyTree[Array]] = dataclasses.field(default_factory=dict)
    refinement_level: int = 0
    integration_tolerance: float = 0.0
    can_use_threads: bool = False

    @property
    def data(self) -> PyTree[Array]:
        """The rows as the likelihood prepares them."""
        if self.refinement_level not in self.data_cache:
            self.data_cache[self.refinement_level] = self.layout.map(_prepare_data, self.objective, self.rows)
        return self.data_cache[self.refinement_level]

    @property
    def essential_data(self) -> PyTree[Array]:
        """`data` without the arrays that only the error estimate reads."""
        return self.objective.likelihood.drop_error_data(self.data)

    @property
    def can_refine(self) -> bool:
        return self.objective.likelihood.refine() is not None

    @property
    def has_used_finer_rule(self) -> bool:
        """Whether any problem derived from this one has been evaluated with a finer quadrature rule."""
        return self.refinement_level + 1 in self.data_cache

    @property
    def row_count(self) -> int:
        """The number of rows in the largest table of one sample, including padding."""
        return max(table["weight"].shape[-1] for table in list_tables(self.rows))

    @property
    def is_large(self) -> bool:
        """Whether the rows are so many that the cost of an evaluation is in proportion to them."""
        return self.row_count >= MIN_LARGE_ROW_COUNT and not self.objective.likelihood.normalisation

    def is_quadratic_near(self, fit: OptimisationResult) -> bool:
        """Return whether a large sample constrains every parameter so well that ln L is nearly quadratic at `fit`."""
        widths = np.diff(self.objective.start_range, axis=0)
        return self.is_large and bool((fit.standard_errors < MAX_QUADRATIC_ERROR * widths).all())

    def drop_padding(self) -> Self:
        """Return the problem with `valid_mask` cut after its valid samples, so that the host handles only those."""
        return dataclasses.replace(self, valid_mask=np.ones(self.valid_mask.sum(), bool))

    def relax_tolerance(self, reference_error: ArrayLike = 0.0) -> Self:
        """Return the problem for use where only differences in ln L matter.

        If they are from a fit whose integration error is `reference_error`, a smaller error than twice that cancels
        better than a finer rule's would.
        """
        cancelled_error = 2 * float(np.nan_to_num(reference_error))
        tolerance = max(self.integration_tolerance, NEGLIGIBLE_LOG_LIKELIHOOD_ERROR, cancelled_error)
        return dataclasses.replace(self, integration_tolerance=tolerance)

    def refine_quadrature(self) -> Self | None:
        """Return the problem with the next finer quadrature rule, or None if this is the finest."""
        if (finer := self.objective.refine_quadrature()) is None:
            return None
        return dataclasses.replace(self, objective=finer, refinement_level=self.refinement_level + 1)

    def compute_log_posterior(self, fits: OptimisationResult) -> Float[np.ndarray, "*fit"]:
        """Return ln L of `fits` plus this problem's ln prior."""
        return fits.log_likelihood + self.objective.log_prior(fits.theta)

    def run_lbfgs(self, tasks: FitTasks, options: LbfgsOptions) -> LbfgsResult:
        """Run L-BFGS once for each task."""
        return self._map_tasks(self.launch_lbfgs, (tasks, options))

    def evaluate_points(self, angles: Float[np.ndarray, "point parameter"]) -> LbfgsResult:
        """Return the first sample's cost and its gradient in the angles, with no step and no Hessian."""
        count, size = angles.shape
        tasks = FitTasks.build(np.zeros(count), angles, np.eye(size), trusts_whitening=True)
        return self.run_lbfgs(tasks, LbfgsOptions.for_runs(np.full(count, -1), size, tolerance=0.0))

    def check_quadrature(
        self, sample_index: Int[np.ndarray, "fit"], theta: Float[np.ndarray, "fit parameter"]
    ) -> tuple[Float[np.ndarray, "fit"], Bool[np.ndarray, "fit"]]:
        """Return the quadrature error of each sample's ln L at its θ, and whether that is within tolerance."""
        return self._map_tasks(self.launch_quadrature_check, (sample_index.astype(np.int32), theta))

    def launch_lbfgs(self, chunk: tuple[FitTasks, LbfgsOptions], count: int) -> LbfgsResult:
        """Start `run_lbfgs` for the first `count` of a whole chunk of tasks. The result stays on the device."""
        return self.layout.iterate(LbfgsRun, (self.objective, self.essential_data), chunk, count)

    def launch_quadrature_check(self, chunk: tuple[PyTree, PyTree], count: int) -> tuple[PyTree, PyTree]:
        """Start `check_quadrature`, as `launch_lbfgs` starts its call."""
        shared = self.objective, self.data, np.float64(self.integration_tolerance)
        return self.layout.map(_check_quadrature, shared, chunk, np.arange(self.layout.chunk_size) < count)

    def _map_tasks[Items, Output](self, launch: Callable[[Items, int], Output], items: Items) -> Output:
        """Call `launch` on `items` in padded chunks, and return the outputs as NumPy arrays."""
        count, layout = len(jax.tree.leaves(items)[0]), self.layout

        def run_chunk(indices: np.ndarray) -> Output:
            padded = indices[np.minimum(np.arange(layout.chunk_size), len(indices) - 1)]
            outputs = launch(jax.tree.map(lambda array: array[padded], items), len(indices))
            return jax.tree.map(lambda array: np.asarray(array)[: len(indices)], outputs)

        if self.can_use_threads and count > 1 and not layout.is_vectorised:
            self.data  # noqa: B018  # prepared once, before the threads need it
            # Padding is skipped, and small chunks balance the load.
            size = min(-(-count // layout.thread_count), -(-layout.chunk_size // 8))
            outputs = map_in_threads(run_chunk, split_into_chunks(np.arange(count), size))
        else:
            outputs = list(map(run_chunk, split_into_chunks(np.arange(count), layout.chunk_size)))
        return jax.tree.map(lambda *arrays: np.concatenate(arrays), *outputs)


def is_table(node: object) -> bool:
    """Return whether a node of a pytree is a dict of columns. A dict of samples may also have the key "weight"."""
    return isinstance(node, dict) and hasattr(node.get("weight"), "shape")


def list_tables(tree: PyTree[Array]) -> list[dict[str, Array]]:
    return list(filter(is_table, jax.tree.leaves(tree, is_table)))


def _prepare_data(objective: Objective, rows: PyTree[Array]) -> PyTree[Array]:
    return objective.likelihood.prepare(objective.model, rows)


def _check_quadrature(shared: tuple[Objective, PyTree[Array], float], item: tuple[Array, Array]) -> tuple[Array, Array]:
    (objective, data, accepted_error), (index, theta) = shared, item
    error, tolerance = objective.likelihood.estimate_error(objective.build_model(theta), select_sample(data, index))
    return error, (error <= tolerance) | (error <= accepted_error)
