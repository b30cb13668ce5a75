"""Wall time and peak memory of function calls and subprocesses. It does not import JAX."""

import os
import subprocess
import sys
import time
from typing import NamedTuple


class ResourceUsage(NamedTuple):
    seconds: float
    peak_megabytes: float


def time_call(function, *arguments):
    """Return the result of `function(*arguments)`, and its wall time in seconds."""
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def run_python(*arguments, working_directory=None, cache_directory=None):
    """Return the resource usage of `python ARGUMENTS`. `cache_directory` holds JAX's compilation cache."""
    environment = os.environ | ({"JAX_COMPILATION_CACHE_DIR": str(cache_directory)} if cache_directory else {})
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        cwd=working_directory,
        env=environment,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
    )
    stderr = process.stderr.read()
    _, wait_status, usage = os.wait4(process.pid, 0)
    if wait_status:
        sys.exit(f"{arguments} failed:\n{stderr.decode()}")
    return ResourceUsage(time.perf_counter() - start, usage.ru_maxrss / 1024)


def run_jaxsel(*arguments, overrides=(), **options):
    """Return the resource usage of a jaxsel command. `options` are those of `run_python`."""
    return run_python("-m", "jaxsel", *arguments, *(f"--set={override}" for override in overrides), **options)


def measure_minimum(repeat_count, measure, *arguments, **options):
    """Return the smallest result of `repeat_count` calls of `measure(*arguments, **options)`."""
    return min(measure(*arguments, **options) for _ in range(repeat_count))
