"""The device that a run computes on. The choice is local to a thread, except in `configure_process`."""

import contextlib
import functools
import importlib.util
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Literal, get_args

import jax

from jaxsel.errors import InputError, suggest_name
from jaxsel.programs import clear_programs

DeviceName = Literal["auto", "cpu", "gpu"]

# A GPU takes 10 s or more to start and to compile. The margin allows for the error of an estimate.
MIN_CPU_SECONDS_FOR_GPU = 30.0

_deferred_platforms: str | None = None  # the value of `jax_platforms` to restore if "auto" chooses an accelerator


def list_devices() -> list[jax.Device]:
    """Return the local devices of the calling thread's platform. Use it instead of `jax.local_devices`."""
    device = jax.default_device.value  # a device, the name of a platform, or None
    return jax.local_devices(backend=getattr(device, "platform", device))


def get_platform() -> str:
    """Return the calling thread's platform, such as "cpu" or "gpu". Use it instead of `jax.default_backend`."""
    return list_devices()[0].platform


def check_device_name(device: str) -> None:
    if device not in get_args(DeviceName):
        raise InputError(f"unknown device {device!r}. {suggest_name(str(device), get_args(DeviceName))}", "device")


def use_device(
    device: DeviceName, estimate_cpu_seconds: Callable[[], float] = lambda: 0.0
) -> contextlib.AbstractContextManager[object]:
    """Return a context in which the calling thread computes on `device`.

    "auto" keeps an enclosing `jax.default_device`. Otherwise it chooses the CPU, unless the work would take at least
    MIN_CPU_SECONDS_FOR_GPU there and JAX has an accelerator.

    Raises:
        InputError: If `device` is unknown, or JAX has no such device.
    """
    check_device_name(device)
    if device == "auto":
        if jax.default_device.value is not None or not _can_choose_platform():
            return contextlib.nullcontext()
        with use_device("cpu"):
            is_short = estimate_cpu_seconds() < MIN_CPU_SECONDS_FOR_GPU
        if is_short:
            return use_device("cpu")
        _start_deferred_platforms()
        return contextlib.nullcontext()
    if devices := _find_devices(device):
        # Setting a default device, even the same one, makes JAX trace every program again.
        return contextlib.nullcontext() if get_platform() == device else jax.default_device(devices[0])
    if jax.config.jax_platforms and (device == "cpu" or jax.config.jax_platforms == "cpu"):
        remedy = f"Unset JAX_PLATFORMS, which is {jax.config.jax_platforms!r}."
    else:
        remedy = "Check the driver with `nvidia-smi`, or use the device cpu."
    extra = " A GPU needs jaxsel's `cuda13` or `cuda12` extra." if device == "gpu" else ""
    raise InputError(f"JAX finds no {device.upper()}.{extra} {remedy}", "device")


def configure_process(device: DeviceName) -> None:
    """Set JAX's global options, so that a process of the command line opens a GPU only to compute on it."""
    global _deferred_platforms
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # by default, JAX takes 75% of the GPU's memory
    if device == "gpu" or jax.config.jax_platforms == "cpu" or not importlib.util.find_spec("jax_plugins"):
        return
    if device == "auto":
        _deferred_platforms = jax.config.jax_platforms or ""
    jax.config.update("jax_platforms", "cpu")


def _find_devices(platform: str) -> list[jax.Device]:
    try:
        return jax.local_devices(backend=platform)
    except RuntimeError:
        return []


def _can_choose_platform() -> bool:
    return _deferred_platforms is not None or (get_platform() != "cpu" and bool(_find_devices("cpu")))


def _start_deferred_platforms() -> None:
    """Restart JAX with its accelerators. It starts all its platforms at once, and estimating the work may need one."""
    global _deferred_platforms
    if _deferred_platforms is None:
        return
    from jax.extend.backend import clear_backends

    clear_programs()
    clear_backends()
    jax.config.update("jax_platforms", _deferred_platforms)
    _deferred_platforms = None
    try:
        jax.local_devices()
    except RuntimeError:  # the plugin is installed, but its driver does not work
        clear_backends()
        jax.config.update("jax_platforms", "cpu")


class DeviceThreadPool(ThreadPoolExecutor):
    """An executor whose tasks run in float64, on the device of the thread that submits them."""

    def submit[**Parameters, Output](
        self, function: Callable[Parameters, Output], /, *args: Parameters.args, **kwargs: Parameters.kwargs
    ) -> Future[Output]:
        return super().submit(_run_on_device, jax.default_device.value, functools.partial(function, *args, **kwargs))


def _run_on_device[Output](device: jax.Device | str | None, task: Callable[[], Output]) -> Output:
    with jax.enable_x64(True), jax.default_device(device):
        return task()
