"""`show` reads the checkpoints of an unfinished run."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from cases import LINEAR_TOML, run_cli

import jaxsel

pytestmark = pytest.mark.usefixtures("working_directory")

SETTINGS = """
data = { path = "line.csv" }
batch = { realisations = 64, chunk = 8, width = 1 }
sampler = { draws = 1000 }
"""


def interrupt_run(method, should_stop=lambda stage, completed, total: total and completed >= total / 2, study=""):
    def report_progress(*progress):
        if should_stop(*progress):
            raise KeyboardInterrupt

    Path("line.toml").write_text(LINEAR_TOML + SETTINGS + study)
    with pytest.raises(KeyboardInterrupt):
        getattr(jaxsel.load("line.toml"), method)(out="out.h5", progress=report_progress)


def read_checkpoint_files():
    return {path: path.read_bytes() for path in Path("out.h5.unfinished").iterdir()}


def test_show_summarises_the_finished_realisations_without_modifying_them():
    interrupt_run("batch")
    (path,) = Path("out.h5.unfinished").glob("*.records")
    path.write_bytes(path.read_bytes() + b"abc")  # as while a record is being appended
    files = read_checkpoint_files()
    script = "import atexit, sys; atexit.register(lambda: print('jax' in sys.modules)); import jaxsel.__main__"
    process = subprocess.run([sys.executable, "-c", script, "show", "out.h5", "--json"], capture_output=True, text=True)
    output, imports_jax = process.stdout.splitlines()
    summary = json.loads(output)
    assert (summary["status"], summary["planned"], imports_jax) == ("unfinished", 64, "False")
    assert read_checkpoint_files() == files

    (run,), values = summary["runs"], jaxsel.load("line.toml").batch().fits()["value"]["relation.beta"]
    entry = run["parameters"]["relation.beta"]
    assert 32 <= run["realisations"] < 64 and entry["truth"] == 1.05
    assert entry["value"] == pytest.approx(np.median(values[: run["realisations"]]), abs=0.02)
    assert f"{run['realisations']} of 64" in run_cli("show", "out.h5", "--export", "a.tex").stdout
    assert "unfinished" in Path("a.tex").read_text()


def test_show_summarises_the_draws_so_far():
    interrupt_run("sample", lambda stage, completed, total: stage == "Warming up")
    assert "no work has been saved" in run_cli("show", "out.h5").stdout
    interrupt_run("sample")
    (chain,) = json.loads(run_cli("show", "out.h5", "--json").stdout)["chains"]
    draws = jaxsel.load("line.toml").sample().draws["relation.beta"]
    assert 0 < chain["draws"] < draws.size
    expected = np.median(draws[:, : chain["draws"] // len(draws)])
    assert chain["parameters"]["relation.beta"]["value"] == pytest.approx(expected)


def test_show_labels_variants_and_prefers_a_finished_result():
    jaxsel.load("line.toml", "line.csv").fit(out="out.h5")
    study = "study.variants.group = { first = {}, second = {} }"
    interrupt_run("batch", lambda stage, completed, total: stage.startswith("second") and completed, study)
    process = run_cli("show", "out.h5")
    assert process.stdout.startswith("Fit of") and "out.h5.unfinished" in process.stderr
    runs = json.loads(run_cli("show", "out.h5.unfinished", "--json").stdout)["runs"]
    assert [(run["sweep"]["variant"], run["realisations"] == 64) for run in runs] == [
        ("first", True),
        ("second", False),
    ]
