"""Commands under a full or corrupt compilation cache, unusable standard streams and locked files."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from cases import JAXSEL_COMMAND, LINEAR_TOML, run_cli

RESULT_PATH = Path(__file__).parent / "format_1" / "fit.h5"


def run_process(*arguments, stdout=subprocess.PIPE, **environment):
    return subprocess.run(
        [*JAXSEL_COMMAND, *arguments], stdout=stdout, stderr=subprocess.PIPE, env=os.environ | environment
    )


def test_repeated_fit_traces_nothing(working_directory):
    arguments = "fit", "line.toml", "--data", "line.csv", "--json"
    environment = {"JAX_LOG_COMPILES": "1", "JAXSEL_ALWAYS_TRACE": ""}
    first, second = (run_process(*arguments, **environment) for _ in range(2))
    assert second.returncode == 0 and second.stdout == first.stdout
    assert b"tracing" not in second.stderr and b"Compiling" not in second.stderr


def test_truncated_jax_cache_entry_is_rewritten(tmp_path):
    (config := tmp_path / "line.toml").write_text(LINEAR_TOML)
    cache_directory = tmp_path / "cache"

    def assert_runs_silently():
        environment = {"JAX_COMPILATION_CACHE_DIR": str(cache_directory), "JAXSEL_ALWAYS_TRACE": "1"}
        process = run_process("mock", config, "--out", tmp_path / "mock.csv", **environment)
        assert (process.returncode, process.stderr) == (0, b"")

    assert_runs_silently()
    entry = max(cache_directory.glob("*-cache"), key=lambda path: path.stat().st_size)
    os.truncate(entry, 100)
    assert_runs_silently()
    assert entry.stat().st_size > 100


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="requires /dev/full")
@pytest.mark.parametrize("arguments", [["--help"], ["init"], ["show", RESULT_PATH]], ids=["help", "init", "show"])
def test_full_stdout_gives_one_message(arguments):
    with Path("/dev/full").open("wb") as full_device:
        process = run_process(*arguments, stdout=full_device)
    assert process.returncode == 2
    assert b"No space left" in process.stderr and len(process.stderr.splitlines()) == 1


def test_closed_pipe_is_not_an_error():
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    process = run_process("init", stdout=write_descriptor)
    os.close(write_descriptor)
    assert (process.returncode, process.stderr) == (0, b"")


def test_cp1252_stdout_escapes_other_characters(tmp_path):
    (config := tmp_path / "line.toml").write_text(LINEAR_TOML)
    process = run_process("mock", config, "--out", tmp_path / "éσ.csv", PYTHONIOENCODING="cp1252")
    assert process.returncode == 0 and r"é\u03c3.csv" in process.stdout.decode("cp1252")


def test_locked_result_is_reported_as_locked(tmp_path):
    path = shutil.copy(RESULT_PATH, tmp_path)
    script = "import sys, h5py; file = h5py.File(sys.argv[1], 'r+'); print(flush=True); sys.stdin.read()"
    with subprocess.Popen(
        [sys.executable, "-c", script, path], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as holder:
        holder.stdout.readline()
        for arguments in (["show", path], ["fit", path], ["batch", "mocks", "--out", path]):
            process = run_cli(*arguments)
            assert process.returncode == 2 and "locked by another process" in process.stderr
    assert run_cli("show", path).returncode == 0
