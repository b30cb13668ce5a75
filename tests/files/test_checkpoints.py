"""Checkpoints are locked, checksummed and separate from a user's files."""

import subprocess
from pathlib import Path

import jax
import numpy as np
import pytest
from cases import JAXSEL_COMMAND, LINEAR_TOML, run_cli, simulate_linear_data

import jaxsel
from jaxsel.files.tables import write_table

CHECKPOINT_DIRECTORY = Path("out.h5.unfinished")
SETTINGS = """
data = { path = "line.csv" }
batch = { realisations = 64, chunk = 8, width = 1 }
sampler = { draws = 1000 }
"""
CORRUPTIONS = {
    "zero_filled_tail": lambda content: content[:-150] + bytes(150),
    "zero_filled_middle": lambda content: content[:250] + bytes(150) + content[400:],
    "truncated": lambda content: content[:-101],
    "empty": lambda content: b"",
}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("line.toml").write_text(LINEAR_TOML + SETTINGS)
    write_table("line.csv", simulate_linear_data())


def interrupt_run(method, seed=0):
    """Stop a run after it has saved a checkpoint."""

    def interrupt_halfway(stage, completed, total):
        if total and completed >= total / 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        getattr(jaxsel.load("line.toml"), method)(seed, out="out.h5", progress=interrupt_halfway)


def assert_matches_uninterrupted_run(method):
    process = run_cli(method, "line.toml", "--out", "out.h5")
    assert process.returncode == 0, process.stderr
    expected = getattr(jaxsel.load("line.toml"), method)()
    jax.tree.map(np.testing.assert_array_equal, jaxsel.read("out.h5").arrays, expected.arrays)


@pytest.mark.parametrize("corruption", CORRUPTIONS)
@pytest.mark.parametrize("method", ["batch", "sample"])
def test_corrupt_checkpoint_is_recomputed(method, corruption):
    interrupt_run(method)
    (path,) = CHECKPOINT_DIRECTORY.glob("jaxsel-work-*")
    path.write_bytes(CORRUPTIONS[corruption](path.read_bytes()))
    assert_matches_uninterrupted_run(method)
    assert sorted(path.name for path in Path().iterdir()) == ["line.csv", "line.toml", "out.h5"]


@pytest.mark.parametrize("method", ["batch", "sample"])
def test_valid_checkpoint_is_reused(method):
    interrupt_run(method)
    progress = []
    getattr(jaxsel.load("line.toml"), method)(
        out="out.h5", progress=lambda stage, completed, total: progress.append((completed, total))
    )
    completed, total = next((completed, total) for completed, total in progress if completed)
    assert completed >= total / 2


@pytest.mark.parametrize("fingerprint", [None, b"", bytes(64)], ids=["missing", "empty", "zero_filled"])
@pytest.mark.parametrize("method", ["batch", "sample"])
def test_checkpoint_without_valid_fingerprint_is_not_reused(method, fingerprint):
    interrupt_run(method, seed=1)
    (path := CHECKPOINT_DIRECTORY / "jaxsel-fingerprint").unlink()
    if fingerprint is not None:
        path.write_bytes(fingerprint)
    assert_matches_uninterrupted_run(method)


@pytest.mark.parametrize("study", ["", "study.variants.group = { a = {}, b = {} }"], ids=["batch", "study"])
def test_user_files_in_checkpoint_directory_are_preserved(study):
    Path("line.toml").write_text(LINEAR_TOML + SETTINGS + study)
    expected = {CHECKPOINT_DIRECTORY / name: name for name in ("notes.txt", "fingerprint", "0.records", "0/a.npz")}
    for path, text in expected.items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
    assert run_cli("batch", "line.toml", "--out", "out.h5").returncode == 0
    assert {path: path.read_text() for path in CHECKPOINT_DIRECTORY.rglob("*") if path.is_file()} == expected


def test_second_run_with_same_output_is_rejected():
    processes = []

    def start_competing_runs(stage, completed, total):
        if completed and not processes:
            arguments = ["line.toml", "--out", "out.h5"]
            processes.append(subprocess.run([*JAXSEL_COMMAND, "batch", *arguments], capture_output=True, text=True))
            processes.extend(run_cli(name, *arguments) for name in ("fit", "sample"))

    result = jaxsel.load("line.toml").batch(out="out.h5", progress=start_competing_runs)
    assert [process.returncode for process in processes] == [2, 2, 2]
    assert all("locked by another jaxsel run" in process.stderr for process in processes)
    assert jaxsel.read("out.h5").summary() == result.summary()
