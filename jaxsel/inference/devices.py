"""How independent problems are distributed over the hardware."""

import dataclasses
import functools
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PyTree

from jaxsel.hardware import DeviceThreadPool, get_platform, list_devices
from jaxsel.numerics.xla_workarounds import COMPILER_OPTIONS, target_gpu
from jaxsel.programs import Program, compile_program

MAX_ROWS_BY_CPU_CHUNK_SIZE = {2048: 128, 512: 256, 64: 2048, 8: 16_384}
MAX_BLOCK_SIZE, MAX_BLOCK_ROWS = 2**13, 2**22  # enough to fill a large GPU
MIN_PROBLEM_COUNT = 64  # smaller batches share the programs of this size
BLOCKS_PER_CHUNK = 8  # the slowest problems of a chunk end in a nearly empty block, so a chunk has several
STEPS_PER_COMPACTION = 4
DEFAULT_MEMORY_BYTES = 2**34  # for a device that does not report its memory
MEMORY_FRACTION = 0.2  # for the temporaries of one program, since several run at once


def count_cores() -> int:
    """Return the number of CPU cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def describe_devices() -> str:
    devices = list_devices()
    name = f"cpu ({count_cores()} cores)" if devices[0].platform == "cpu" else devices[0].device_kind
    return name if len(devices) == 1 else f"{len(devices)} × {name}"


def map_in_threads[Item, Output](function: Callable[[Item], Output], items: Iterable[Item]) -> list[Output]:
    """Apply `function` to each item in float64, with one thread per core."""
    with DeviceThreadPool(count_cores()) as executor:
        try:
            return list(executor.map(function, items))
        finally:
            executor.shutdown(cancel_futures=True)


def split_into_chunks(indices: np.ndarray, chunk_size: int) -> Iterator[np.ndarray]:
    return (indices[first : first + chunk_size] for first in range(0, len(indices), chunk_size))


class Iteration[State, Output](Protocol):
    """The solution of one problem, by a data-dependent number of steps. Every method is traced."""

    def start(self) -> State: ...
    def is_running(self, state: State) -> Bool[Array, ""]: ...
    def step(self, state: State) -> State: ...
    def finish(self, state: State) -> Output: ...


@dataclasses.dataclass(frozen=True)
class DeviceLayout:
    """The division of problems into chunks, and of each chunk into vectorised blocks.

    Attributes:
        chunk_size: The number of problems in one compiled call.
        block_size: The most problems that are evaluated at once. A program that would not fit in memory takes fewer.
    """

    chunk_size: int = 1
    block_size: int = 1

    @classmethod
    def for_rows(
        cls,
        row_count: int,
        block_size: int | None = None,
        chunk_size: int | None = None,
        problem_count: int | None = None,
    ) -> Self:
        """Return the layout for `problem_count` problems of `row_count` rows. Omitted sizes suit the device."""
        max_size = 1 << (max(problem_count or 2**30, MIN_PROBLEM_COUNT) - 1).bit_length()
        if block_size is None and get_platform() != "cpu":
            block_size = min(1 << max(MAX_BLOCK_ROWS // row_count, 1).bit_length() - 1, MAX_BLOCK_SIZE, max_size)
        if block_size is None or block_size == 1:
            # A vectorised loop overflows the cache, so a CPU is sequential.
            sizes = (
                size for size, rows in MAX_ROWS_BY_CPU_CHUNK_SIZE.items() if size <= max_size and row_count <= rows
            )
            return cls(chunk_size or next(sizes, 1))
        chunk_size = chunk_size or min(BLOCKS_PER_CHUNK * block_size, max_size)
        return cls(chunk_size, min(block_size, chunk_size))

    @property
    def is_vectorised(self) -> bool:
        return self.block_size > 1

    @property
    def thread_count(self) -> int:
        """The number of concurrent chunks. A GPU takes several, so that it computes while the host handles results."""
        return count_cores() if get_platform() == "cpu" else 3 * len(list_devices())

    def map[Shared, Output](
        self,
        function: Callable[[Shared, PyTree], Output],
        shared: Shared,
        items: PyTree,
        active_mask: Bool[np.ndarray, "problem"] | None = None,
    ) -> Output:
        """Return function(shared, item), stacked over the leading axis of `items`. Inactive outputs are undefined.

        Without `active_mask`, the whole chunk is vectorised, which suits cheap functions of constant cost.
        """
        if active_mask is None:
            return _build_program(_map_chunk, function, self.block_size)(shared, items)
        order = np.argsort(~active_mask, kind="stable").astype(np.int32)
        return self._run_blocks(_map_blocks, function, shared, items, order, np.int32(active_mask.sum()))

    def iterate[Shared, Output](
        self,
        iteration: Callable[[Shared, PyTree], Iteration[PyTree, Output]],
        shared: Shared,
        items: PyTree,
        count: int,
    ) -> Output:
        """Run iteration(shared, item) to its end for the first `count` items, and return the stacked outputs."""
        return self._run_blocks(_iterate_blocks, iteration, shared, items, np.int32(count))

    def _run_blocks(self, driver: Callable[..., PyTree], function: Callable[..., PyTree], *arguments: PyTree) -> PyTree:
        """Run the program of `driver`, with its blocks narrowed until its temporaries fit in memory."""
        block_size = self.block_size
        while block_size > 1:
            program = _build_program(driver, function, block_size)
            excess = program.measure_temporary_bytes(*arguments) / _get_memory_budget()
            if excess <= 1:
                return program(*arguments)
            block_size = max(block_size >> int(np.ceil(np.log2(excess))), 1)
        return _build_program(driver, function, 1)(*arguments)


def _get_memory_budget() -> float:
    return MEMORY_FRACTION * (list_devices()[0].memory_stats() or {}).get("bytes_limit", DEFAULT_MEMORY_BYTES)


@functools.cache
def _build_program(driver: Callable[..., PyTree], function: Callable[..., PyTree], block_size: int) -> Program:
    def run(*arguments: PyTree) -> PyTree:
        with target_gpu(block_size > 1 or get_platform() != "cpu"):
            return driver(function, block_size, *arguments)

    run.__name__ = function.__name__  # for profiles and logs
    return compile_program(run, key=(_build_program, driver, function, block_size), compiler_options=COMPILER_OPTIONS)


def _map_chunk(function: Callable[..., PyTree], block_size: int, shared: PyTree, items: PyTree) -> PyTree:
    if _count_items(items) == 1:
        return jax.tree.map(lambda array: array[None], function(shared, _gather(items, 0)))
    return jax.vmap(function, (None, 0))(shared, items)


def _map_blocks(
    function: Callable[..., PyTree],
    block_size: int,
    shared: PyTree,
    items: PyTree,
    order: Int[Array, "problem"],
    count: Int[Array, ""],
) -> PyTree:
    """Evaluate the first `count` items in `order`, a block at a time."""
    if len(order) <= block_size:
        return _map_chunk(function, block_size, shared, items)
    traced_once = jax.jit(function if block_size == 1 else jax.vmap(function, (None, 0)))

    def select_block(i: Array | int) -> Array:
        return order[i if block_size == 1 else jnp.minimum(i * block_size + jnp.arange(block_size), count - 1)]

    def run_block(i: Array, outputs: PyTree) -> PyTree:
        index = select_block(i)
        return _scatter(outputs, index, traced_once(shared, _gather(items, index)))

    shapes = jax.eval_shape(traced_once, shared, _gather(items, select_block(0)))
    zeros = jax.tree.map(lambda like: jnp.zeros((len(order), *like.shape[block_size > 1 :]), like.dtype), shapes)
    return jax.lax.fori_loop(0, -(-count // block_size), run_block, zeros)


def _iterate_blocks(
    iteration: Callable[..., Iteration], block_size: int, shared: PyTree, items: PyTree, count: Int[Array, ""]
) -> PyTree:
    """Take a few steps of one block of unfinished problems, and repeat, so that none waits for a slower one."""
    size = _count_items(items)

    def solve(shared: PyTree, item: PyTree) -> PyTree:
        run = iteration(shared, item)
        return run.finish(jax.lax.while_loop(run.is_running, run.step, run.start()))

    if block_size == 1:
        return _map_blocks(solve, 1, shared, items, jnp.arange(size), count)

    @jax.vmap
    def advance(item: PyTree, state: PyTree) -> tuple[PyTree, Array]:
        run = iteration(shared, item)

        def step(_: int, state: PyTree) -> PyTree:
            return jax.tree.map(functools.partial(jnp.where, run.is_running(state)), run.step(state), state)

        state = jax.lax.fori_loop(0, STEPS_PER_COMPACTION, step, state)
        return state, run.is_running(state)

    def advance_block(carry: tuple[PyTree, Array]) -> tuple[PyTree, Array]:
        states, running_mask = carry
        (index,) = jnp.nonzero(running_mask, size=block_size, fill_value=size)
        return _scatter(carry, index, advance(*_gather((items, states), jnp.minimum(index, size - 1))))

    carry = jax.vmap(lambda item: iteration(shared, item).start())(items), jnp.arange(size) < count
    states, _ = jax.lax.while_loop(lambda carry: carry[1].any(), advance_block, carry)
    return jax.vmap(lambda item, state: iteration(shared, item).finish(state))(items, states)


def _count_items(items: PyTree) -> int:
    return len(jax.tree.leaves(items)[0])


def _gather(arrays: PyTree, index: Array | int) -> PyTree:
    return jax.tree.map(lambda array: array.at[index].get(mode="promise_in_bounds"), arrays)


def _scatter(arrays: PyTree, index: Array, values: PyTree) -> PyTree:
    """Return `arrays` with `values` at `index`. An index past the end is ignored."""
    return jax.tree.map(lambda array, new: array.at[index].set(new, mode="drop"), arrays, values)
