"""Batches on a dask.distributed cluster. Dask retries the tasks of a worker that exits."""

import contextlib
import contextvars
import dataclasses
import functools
import math
import pickle
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import jax
import numpy as np

from jaxsel.errors import InputError
from jaxsel.hardware import DeviceName, check_device_name, use_device
from jaxsel.inference.batch.runner import BatchJob, map_unordered
from jaxsel.inference.devices import describe_devices, split_into_chunks
from jaxsel.numerics.xla_workarounds import clear_caches_near_mmap_limit

if TYPE_CHECKING:
    from distributed import Client

SCHEDULER_TIMEOUT_SECONDS = 5

_worker_device = contextvars.ContextVar[DeviceName]("worker_device", default="auto")


@contextlib.contextmanager
def use_worker_device(device: DeviceName) -> Iterator[None]:
    """Make the workers of any cluster that the block uses compute on `device`. "auto" is each one's best device."""
    check_device_name(device)
    token = _worker_device.set(device)
    try:
        yield
    finally:
        _worker_device.reset(token)


def connect_client(address: str | None) -> "contextlib.AbstractContextManager[Client | None]":
    """Return a context manager for a client of the scheduler at `address`, or for None if `address` is None."""
    if address is None:
        return contextlib.nullcontext()
    try:
        from distributed import Client
    except ImportError:
        raise InputError("A cluster needs dask. Install jaxsel with its `cluster` extra.") from None
    try:
        return Client(address, timeout=SCHEDULER_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot reach a dask scheduler at {address}: {error}. Give the address that `dask scheduler` printed."
        ) from None


def describe_workers(client: "Client") -> str:
    """Return the devices of the workers. It blocks until one worker has connected."""
    client.wait_for_workers(1)
    devices = list(client.run(_bind_worker_device(describe_devices)).values())
    return "cluster: " + ", ".join(f"{devices.count(device)} × {device}" for device in sorted(set(devices)))


def run_on_cluster(client: "Client", job: BatchJob, indices: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the records of the realisations `indices`, task by task, in order of completion."""
    import cloudpickle  # a dependency of dask; it also serialises classes that a user's script defines

    # The job with its pilot start stays on the cluster as a future, which dask recomputes if its worker exits.
    # A JAX array would be converted to float32 in transfer between workers.
    job = dataclasses.replace(job, simulator=jax.device_get(job.simulator), objective=jax.device_get(job.objective))
    client.run(clear_caches_near_mmap_limit, on_error="ignore")  # a worker may exit at any time
    remote_job = client.submit(_bind_worker_device(_fit_pilots), cloudpickle.dumps(job), pure=False)
    task_size = client.submit(_bind_worker_device(_get_task_size), remote_job).result()
    executor, run_task = client.get_executor(pure=False), _bind_worker_device(_run_task)
    max_pending = max(64, 4 * sum(client.nthreads().values()))
    tasks = split_into_chunks(indices, task_size)
    yield from map_unordered(lambda task: executor.submit(run_task, remote_job, task), tasks, max_pending)


def _bind_worker_device[Output](function: Callable[..., Output]) -> Callable[..., Output]:
    return functools.partial(_run_on_device, _worker_device.get(), function)


def _run_on_device[Output](device: DeviceName, function: Callable[..., Output], *arguments: object) -> Output:
    with jax.enable_x64(True), use_device(device, lambda: math.inf):
        return function(*arguments)


def _fit_pilots(pickled_job: bytes) -> BatchJob:
    # The job is sent as bytes, since dask would traverse and rebuild its dataclasses.
    return pickle.loads(pickled_job).fit_pilots()


def _get_task_size(job: BatchJob) -> int:
    return job.task_size


def _run_task(job: BatchJob, indices: np.ndarray) -> np.ndarray:
    return job.run(indices)
