"""Drawing and fitting mocks in chunks. Realisation k depends only on the seed, the simulator and k."""

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from typing import Self

import jax
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from jaxsel.hardware import DeviceThreadPool, list_devices
from jaxsel.inference.batch.first_pass import FitRecords, find_suspect_fits, run_first_pass
from jaxsel.inference.devices import DeviceLayout, split_into_chunks
from jaxsel.inference.objective import Objective
from jaxsel.inference.optimise import mle
from jaxsel.inference.optimise.angles import angles_to_coordinates, compute_whitening, coordinates_to_angles
from jaxsel.inference.optimise.maximise import maximise
from jaxsel.inference.optimise.multistart import Multistart, has_competing_maximum
from jaxsel.inference.optimise.problem import NEGLIGIBLE_LOG_LIKELIHOOD_ERROR, Problem
from jaxsel.inference.optimise.result import OptimisationResult
from jaxsel.model import Simulator
from jaxsel.programs import compile_program

TOLERANCE = 5e-4  # the final Newton step takes each fit from this to within 0.01 standard errors
PILOT_COUNT, MIN_PILOT_COUNT = 16, 4  # the second applies where each pilot has many starts
CHUNKS_PER_TASK, MIN_GROUPED_CHUNK_SIZE = 8, 512
MAX_SEQUENTIAL_TASK_SIZE = 4096  # which takes a few seconds between checkpoints
# Independent random streams. Replicas of a mock must not reuse the random numbers that generated it.
REALISATION_STREAM, PILOT_STREAM, REPLICA_STREAM, IMPUTATION_STREAM = range(4)


def _draw_mock(shared: tuple[Simulator, np.int64, np.uint32], index: Array) -> PyTree[Array]:
    simulator, seed, stream = shared
    return simulator(jax.random.fold_in(jax.random.fold_in(jax.random.key(seed, impl="threefry2x32"), stream), index))


def draw_mocks(
    simulator: Simulator, seed: int, indices: np.ndarray, layout: DeviceLayout, stream: int = REALISATION_STREAM
) -> PyTree[Array]:
    """Return a chunk of mocks: the realisations `indices`, repeated to fill `layout.chunk_size`."""
    shared = simulator, np.int64(seed), np.uint32(stream)
    return layout.map(_draw_mock, shared, np.resize(indices.astype(np.uint32), layout.chunk_size))


def count_rows(simulator: Simulator) -> int:
    """Return the number of rows in a mock, including padding, without drawing one."""
    return int(_count_rows(simulator))


@compile_program  # so that a repeated run does not trace the simulator
def _count_rows(simulator: Simulator) -> int:
    return mle.count_rows(jax.eval_shape(_draw_mock, (simulator, np.int64(0), np.uint32(0)), np.uint32(0)))


def build_record_dtype(parameter_count: int) -> np.dtype:
    """Return the structured type of one fit's record. `status` is the value of a `Status`."""
    vectors = [("value", "<f8", (parameter_count,)), ("error", "<f8", (parameter_count,))]
    return np.dtype([("index", "<i8"), *vectors, ("log_likelihood", "<f8"), ("status", "i1"), ("precise", "?")])


@dataclasses.dataclass
class BatchJob:
    """Everything that a thread or a cluster worker needs to draw and fit realisations.

    Attributes:
        simulator: Draws one mock.
        objective: The objective that is fitted to each mock.
        seed: The seed of the mocks.
        row_count: The number of rows in a mock, including padding.
        block_size: Overrides `DeviceLayout.block_size`.
        chunk_size: Overrides `DeviceLayout.chunk_size`.
        stream: The random stream of the mocks.
        tolerance: See `maximise_tasks`.
        integration_tolerance: See `Problem`.
        start_angles: The start of every fit. The default is the objective's start.
        whitening: The initial whitening of every fit. By default each fit measures its own.
        multistart: The search for fits that may have missed the highest maximum.
        is_multimodal: Whether such mocks have several maxima of similar height, so that all need that search.
        realisation_count: The size of the whole batch, which no chunk needs to exceed.
    """

    simulator: Simulator
    objective: Objective
    seed: int
    row_count: int
    block_size: int | None = None
    chunk_size: int | None = None
    stream: int = REALISATION_STREAM
    tolerance: float = TOLERANCE
    integration_tolerance: float = NEGLIGIBLE_LOG_LIKELIHOOD_ERROR
    start_angles: Float[np.ndarray, "parameter"] | None = None
    whitening: Float[np.ndarray, "parameter parameter"] | None = None
    multistart: Multistart = dataclasses.field(default_factory=Multistart)
    is_multimodal: bool = False
    realisation_count: int | None = None

    @property
    def layout(self) -> DeviceLayout:
        """The layout on the devices of the calling process."""
        return DeviceLayout.for_rows(self.row_count, self.block_size, self.chunk_size, self.realisation_count)

    @property
    def task_size(self) -> int:
        """The number of realisations in one call of `run`. Cheap fits take several chunks, to retry theirs together."""
        layout = self.layout
        if self.is_multimodal or layout.chunk_size < MIN_GROUPED_CHUNK_SIZE:
            return layout.chunk_size
        size = CHUNKS_PER_TASK * layout.chunk_size
        return size if layout.is_vectorised else max(min(size, MAX_SEQUENTIAL_TASK_SIZE), layout.chunk_size)

    def draw_problems(self, indices: np.ndarray) -> Iterator[Problem]:
        """Yield the realisations `indices`, one chunk at a time."""
        layout = self.layout
        for chunk in split_into_chunks(indices, layout.chunk_size):
            rows = draw_mocks(self.simulator, self.seed, chunk, layout, self.stream)
            valid_mask = np.arange(layout.chunk_size) < len(chunk)
            yield Problem(self.objective, rows, layout, valid_mask, integration_tolerance=self.integration_tolerance)

    def check_identifiability(self) -> None:
        """Raise InputError if the first realisation does not constrain every free parameter."""
        self._retry_with_smaller_chunks(lambda: mle.check_identifiability(next(self.draw_problems(np.arange(1)))))

    def fit_pilots(self) -> Self:
        """Return the job with every fit starting from the typical maximum and Hessian of a few independent mocks."""
        return self._retry_with_smaller_chunks(self._fit_pilots)

    def run(self, indices: np.ndarray) -> np.ndarray:
        """Return the records of the realisations `indices`."""
        return self._retry_with_smaller_chunks(lambda: self.compute_records(indices))

    @jax.enable_x64(True)
    def _retry_with_smaller_chunks[Output](self, compute: Callable[[], Output]) -> Output:
        """Return compute(). Whenever the device runs out of memory, halve this job's chunks and start it again."""
        while True:
            layout = self.layout
            try:
                return compute()
            except jax.errors.JaxRuntimeError as error:
                if error.error_code_string != "RESOURCE_EXHAUSTED" or layout.chunk_size == 1:
                    raise
                self.chunk_size, self.block_size = layout.chunk_size // 2, -(-layout.block_size // 2)

    def _fit_pilots(self) -> Self:
        objective, angles, hessians, is_multimodal = self.objective, list[np.ndarray](), list[np.ndarray](), False
        maxima_angles, gaps = list[np.ndarray](), list[float]()
        pilot_count = max(MIN_PILOT_COUNT, PILOT_COUNT // self.multistart.start_count)
        for problem in dataclasses.replace(self, stream=PILOT_STREAM).draw_problems(np.arange(pilot_count)):
            problem = dataclasses.replace(problem.drop_padding(), can_use_threads=True)
            fits, maxima = self.multistart.search(problem, self.tolerance, problem.valid_mask)
            is_multimodal |= bool(has_competing_maximum(problem, fits, maxima).any())
            found_mask = maxima.is_successful
            maxima_angles.extend(maxima.angles[found_mask])
            gaps.extend((problem.compute_log_posterior(fits) - problem.compute_log_posterior(maxima))[found_mask])
            fits = fits.select(fits.is_successful)
            inverse = np.linalg.inv(fits.angle_covariance_root * np.sign(np.cos(fits.angles))[..., None])
            angles.extend(coordinates_to_angles(objective, angles_to_coordinates(objective, fits.angles)))
            hessians.extend(inverse.mT @ inverse)
        if not angles:
            return dataclasses.replace(self, is_multimodal=True)
        # Average the pilots nearest the median, since the median itself may lie off a curved ridge of ln L.
        median, deviation = np.median(angles, axis=0), np.std(angles, axis=0) + 1e-9
        order = np.argsort((((np.array(angles) - median) / deviation) ** 2).sum(1))
        typical = order[: max(1, len(order) // 2)]
        whitening = compute_whitening(np.mean([hessians[i] for i in typical], axis=0))
        start_angles = np.mean([angles[i] for i in typical], axis=0)
        multistart = self.multistart.focus_on_maxima(np.array(maxima_angles), np.array(gaps))
        return dataclasses.replace(
            self, start_angles=start_angles, whitening=whitening, multistart=multistart, is_multimodal=is_multimodal
        )

    def fit_chunk(
        self, problem: Problem, start_angles: Float[np.ndarray, "fit parameter"] | None = None
    ) -> OptimisationResult:
        """Fit from one start, and then from all starts wherever that may have missed the highest maximum."""
        start_angles = self._get_start_angles() if start_angles is None else start_angles
        fits = maximise(problem, start_angles, self.whitening, self.tolerance)
        retry_mask = problem.valid_mask & (self.is_multimodal | find_suspect_fits(self.objective, fits))
        return self.multistart.search(problem, self.tolerance, retry_mask, fits)[0] if retry_mask.any() else fits

    def compute_records(self, indices: np.ndarray) -> np.ndarray:
        """Draw and fit the realisations `indices`, and return their records."""
        records = np.zeros(len(indices), build_record_dtype(len(self.objective.names)))
        records["index"] = indices
        if self.whitening is None or self.is_multimodal:
            pending, angles = np.arange(len(indices)), np.tile(self._get_start_angles(), (len(indices), 1))
        else:
            pending, angles = self._write_first_pass(records, self.whitening)
        for index, problem in enumerate(map(Problem.drop_padding, self.draw_problems(indices[pending]))):
            chunk = slice(index * problem.layout.chunk_size, (index + 1) * problem.layout.chunk_size)
            FitRecords.from_fits(self.objective, self.fit_chunk(problem, angles[chunk])).write(records, pending[chunk])
        return records

    def _write_first_pass(
        self, records: np.ndarray, whitening: np.ndarray
    ) -> tuple[Int[np.ndarray, "fit"], Float[np.ndarray, "fit parameter"]]:
        """Fill in `records`. Return the positions of the fits that need a retry, and the angles to resume them at."""
        start_angles, offset, pending, angles = self._get_start_angles(), 0, [], []
        for fits in run_first_pass(self.draw_problems(records["index"]), start_angles, whitening, self.tolerance):
            fits.write(records, slice(offset, offset + len(fits.status)))
            retried = np.flatnonzero(fits.needs_retry)
            pending.append(offset + retried)
            angles.append(np.where(np.isfinite(fits.log_likelihood[retried, None]), fits.angles[retried], start_angles))
            offset += len(fits.status)
        return np.concatenate(pending), np.concatenate(angles)

    def _get_start_angles(self) -> Float[np.ndarray, "parameter"]:
        if self.start_angles is not None:
            return self.start_angles
        return coordinates_to_angles(self.objective, self.objective.to_coordinates(self.objective.start))


def run_locally(job: BatchJob, indices: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the records of the realisations `indices`, task by task, in order of completion."""
    job = job.fit_pilots()
    layout = job.layout
    # Each thread gets the same number of equal tasks. Only a sequential chunk skips its padding, and so may be partial.
    task_count = layout.thread_count * math.ceil(len(indices) / job.task_size / layout.thread_count)
    unit = layout.chunk_size if layout.is_vectorised else 1
    task_size = unit * math.ceil(len(indices) / task_count / unit)
    devices = itertools.cycle(list_devices())

    def submit(task: np.ndarray) -> futures.Future[np.ndarray]:
        with jax.default_device(next(devices)) if len(list_devices()) > 1 else contextlib.nullcontext():
            return executor.submit(job.run, task)

    with DeviceThreadPool(layout.thread_count) as executor:
        yield from map_unordered(submit, split_into_chunks(indices, task_size), 2 * layout.thread_count)


def map_unordered[Item, Output](
    submit: Callable[[Item], futures.Future[Output]], items: Iterable[Item], max_pending: int
) -> Iterator[Output]:
    """Yield each item's result in order of completion. At most `max_pending` futures exist, which bounds memory."""
    items, pending = iter(items), set[futures.Future[Output]]()
    try:
        while pending := pending | set(map(submit, itertools.islice(items, max_pending - len(pending)))):
            done, pending = futures.wait(pending, return_when=futures.FIRST_COMPLETED)
            yield from (future.result() for future in done)
    finally:
        for future in pending:
            future.cancel()
