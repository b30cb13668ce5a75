"""Runs in subprocesses resume after a signal or a full disk."""

import random
import resource
import signal
import subprocess
import time

import jax
import numpy as np
import pytest
from cases import JAXSEL_COMMAND, run_cli

import jaxsel

BATCH_ARGUMENTS = [
    "batch",
    "line.toml",
    "--set",
    "batch.realisations=40000",
    "--set",
    "batch.sweep.mock.truth.relation.beta=[1,2]",
]
SAMPLE_ARGUMENTS = ["sample", "line.toml", "--data", "line.csv", "--set", "sampler={draws=30000, max_draws=30000}"]


pytestmark = pytest.mark.usefixtures("working_directory")


def count_checkpoint_bytes(working_directory):
    try:
        return sum(path.stat().st_size for path in working_directory.glob("out.h5.unfinished/[!.]*.*"))
    except FileNotFoundError:
        return 0


def interrupt_process(arguments, working_directory, signal_number, delay_seconds):
    """Start a run, and signal it `delay_seconds` after its checkpoint has grown."""
    initial_bytes = count_checkpoint_bytes(working_directory)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it, and so would its children
    process = subprocess.Popen(
        [*JAXSEL_COMMAND, *arguments, "--out", "out.h5"], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    )
    while process.poll() is None and count_checkpoint_bytes(working_directory) <= initial_bytes:
        time.sleep(0.002)
    time.sleep(delay_seconds)
    process.send_signal(signal_number)
    stderr = process.communicate()[1].decode()
    assert process.returncode != 0 and "Traceback" not in stderr
    assert count_checkpoint_bytes(working_directory) > initial_bytes and not (working_directory / "out.h5").exists()


def assert_resumes(arguments, working_directory):
    assert run_cli(*arguments, "--out", "out.h5").returncode == 0
    resumed, expected = jaxsel.read("out.h5"), jaxsel.read("uninterrupted.h5")
    jax.tree.map(np.testing.assert_array_equal, resumed.arrays, expected.arrays)
    assert resumed.summary() == expected.summary()
    assert not (working_directory / "out.h5.unfinished").exists()


@pytest.mark.parametrize("arguments", [BATCH_ARGUMENTS, SAMPLE_ARGUMENTS], ids=["batch", "sample"])
def test_resumed_run_equals_uninterrupted_run(arguments, working_directory):
    run_cli(*arguments, "--out", "uninterrupted.h5")
    rng = random.Random(0)
    for signal_number in (signal.SIGKILL, signal.SIGINT, signal.SIGKILL):
        interrupt_process(arguments, working_directory, signal_number, rng.uniform(0, 0.03))

    initial_bytes = count_checkpoint_bytes(working_directory)
    other_seed = run_cli(*arguments, "--seed", "1", "--out", "out.h5")
    assert other_seed.returncode == 2 and "unfinished run" in other_seed.stderr
    assert count_checkpoint_bytes(working_directory) == initial_bytes
    assert_resumes(arguments, working_directory)


@pytest.mark.parametrize("max_file_bytes", [100_001, 3_000_000], ids=["while fitting", "while saving"])
def test_full_disk_preserves_result_and_checkpoint(max_file_bytes, working_directory):
    run_cli(*BATCH_ARGUMENTS, "--out", "uninterrupted.h5")
    earlier_result = (working_directory / "uninterrupted.h5").read_bytes()
    (working_directory / "out.h5").write_bytes(earlier_result)
    limits = (max_file_bytes, max_file_bytes)
    script = f"import resource; resource.setrlimit({resource.RLIMIT_FSIZE}, {limits}); import jaxsel.__main__"
    process = subprocess.run(
        [JAXSEL_COMMAND[0], "-c", script, *BATCH_ARGUMENTS, "--out", "out.h5"], capture_output=True, text=True
    )

    assert process.returncode == 2 and "Cannot write" in process.stderr and "Traceback" not in process.stderr
    assert (working_directory / "out.h5").read_bytes() == earlier_result
    assert count_checkpoint_bytes(working_directory) >= max_file_bytes
    assert_resumes(BATCH_ARGUMENTS, working_directory)
