"""The cost of one more realisation in `jaxsel batch`, compared with one NumPy and SciPy fit of the same mocks.

    python benchmarks/batch.py

jaxsel's cost is the difference between a long and a short run of the whole command, and includes drawing, standard
errors and writing. The baseline only fits, in one process with one BLAS thread.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import tempfile
import tomllib
from collections.abc import Callable
from typing import NamedTuple

import baseline
from common import measure_minimum, run_jaxsel

import jaxsel


class Workload(NamedTuple):
    name: str
    fit_baseline: Callable
    method: str
    overrides: list[str]  # of the bundled config `mocks`
    target_speedup: int
    long_run_count: int  # of realisations


TRUE_EDDINGTON = ["mock.true_eddington=true"]
NO_ERRORS = ["mass_error.scatter=0", "mock.log_host_err=0"]
FORWARD_EXACT = Workload(
    "forward_exact", baseline.fit_forward_exact, "forward", TRUE_EDDINGTON + NO_ERRORS, 150, 300_000
)
FORWARD_ERRORS = Workload("forward_errors", baseline.fit_forward_errors, "forward", TRUE_EDDINGTON, 60, 30_000)
JOINT = Workload("joint", baseline.fit_joint, "joint", [], 300, 60_000)
LARGE_JOINT = Workload("untuned: joint, 400 objects", baseline.fit_joint, "joint", ["mock.size=400"], 300, 16_000)
SHORT_RUN_COUNT = 4096
BASELINE_MOCK_COUNT = 100
LOG_LBOL_MIN = 45.0  # as in the config


def run_batch(workload, realisation_count, directory):
    sweep = f'batch.sweep.method=["{workload.method}"]'
    overrides = [sweep, *workload.overrides, f"batch.realisations={realisation_count}"]
    return run_jaxsel("batch", "mocks", "--out", "out.h5", overrides=overrides, working_directory=directory)


def measure_memory(directory):
    for workload, count in ((JOINT, 100_000), (FORWARD_EXACT, 100_000), (FORWARD_EXACT, 1_000_000)):
        seconds, megabytes = run_batch(workload, count, directory)
        print(f"{workload.name}, {count:,} realisations: {seconds:.1f} s, {megabytes:.0f} MB", flush=True)


def measure_speedup(workload, directory):
    analysis = jaxsel.load("mocks", changes=tomllib.loads("\n".join(workload.overrides)) | {"method": workload.method})
    mocks = [analysis.mock(realisation=k) for k in range(BASELINE_MOCK_COUNT)]
    baseline_seconds = measure_minimum(3, baseline.time_fits, workload.fit_baseline, mocks, LOG_LBOL_MIN)
    run_batch(workload, SHORT_RUN_COUNT, directory)  # fills the compilation cache
    counts = SHORT_RUN_COUNT, workload.long_run_count
    short_run, long_run = (measure_minimum(2, run_batch, workload, count, directory) for count in counts)
    seconds = (long_run.seconds - short_run.seconds) / (workload.long_run_count - SHORT_RUN_COUNT)
    print(
        f"| {workload.name} | {baseline_seconds * 1e3:.2f} ms | {seconds * 1e6:.1f} µs "
        f"| {baseline_seconds / seconds:.0f}× | {workload.target_speedup}× |",
        flush=True,
    )


def main():
    with tempfile.TemporaryDirectory() as directory:
        measure_memory(directory)  # first, since a child process inherits its parent's peak memory
        print("| Work | Baseline | jaxsel | Ratio | Target |")
        for workload in (FORWARD_EXACT, FORWARD_ERRORS, JOINT, LARGE_JOINT):
            measure_speedup(workload, directory)


if __name__ == "__main__":
    main()
