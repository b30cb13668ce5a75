import csv
import json
import subprocess
import sys

import pytest
from cases import LINEAR_TOML, fit_least_squares, run_cli

import jaxsel
from jaxsel import bundled
from jaxsel.inference.optimise import restarts

pytestmark = pytest.mark.usefixtures("working_directory")


def test_init_lists_copies_and_never_overwrites(working_directory):
    assert "my_sample" in run_cli("init").stdout
    assert run_cli("init", "mocks").returncode == 0
    assert (working_directory / "mocks.toml").read_text() == bundled.find_config("mocks").read_text()
    (working_directory / "mocks.toml").write_text("mine")
    assert run_cli("init", "mocks").returncode == 2
    assert (working_directory / "mocks.toml").read_text() == "mine"


def test_inspect_describes_a_table():
    summary = json.loads(run_cli("inspect", "line.csv", "--json").stdout)
    assert summary["row_count"] == 40
    assert [column["name"] for column in summary["columns"]] == ["z", "log_host", "log_host_err", "log_mbh"]
    assert 'log_mbh = "log_mbh"' in run_cli("inspect", "line.csv").stdout


@pytest.mark.parametrize("name", bundled.list_configs())
def test_bundled_config_round_trips_through_json(name):
    config = jaxsel.load(name).setup.describe()
    assert jaxsel.load(json.loads(json.dumps(config))).setup.describe() == config


def test_mock_fit_show_and_repeat():
    assert run_cli("mock", "line.toml", "--out", "mock.csv", "--seed", 3).returncode == 0
    fit = run_cli("fit", "line.toml", "--data", "mock.csv", "--out", "fit.h5", "--json")
    summary = json.loads(fit.stdout)
    best, *_ = fit_least_squares(jaxsel.load("line.toml").mock(seed=3))

    assert fit.returncode == 0 and summary["n"] == 40
    assert summary["parameters"]["relation.beta"]["value"] == pytest.approx(best[1], abs=1e-5)
    assert json.loads(run_cli("show", "fit.h5", "--json").stdout) == summary
    assert f"{best[1]:.3f}" in run_cli("show", "fit.h5").stdout
    assert json.loads(run_cli("fit", "fit.h5", "--json").stdout) == summary


def test_paths_in_a_config_are_relative_to_it(working_directory, monkeypatch):
    (working_directory / "line.toml").write_text(LINEAR_TOML + 'data = { path = "line.csv" }')
    (working_directory / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert run_cli("fit", "../line.toml").returncode == 0


def test_unconverged_fit_is_saved_and_exits_with_1(monkeypatch):
    monkeypatch.setattr(restarts, "MAX_RUNS", 0)
    monkeypatch.setattr(restarts, "MAX_UNVERIFIED_RUNS", 0)
    process = run_cli("fit", "line.toml", "--data", "line.csv", "--out", "fit.h5")
    assert process.returncode == 1 and "not_converged" in process.stdout
    assert jaxsel.read("fit.h5").status == "not_converged"


def test_unconverged_chains_report_their_parameters():
    process = run_cli(
        "sample", "line.toml", "--data", "line.csv", "--set", "sampler={draws=20, max_draws=20}", "--json"
    )
    assert process.returncode == 1 and json.loads(process.stdout)["status"] == "not_converged"
    assert "relation.sigma" in process.stderr


def test_study_runs_each_variant_and_reports_invalid_ones(working_directory):
    variants = """
    [study.variants.prior]
    flat = {}
    "=steep & <b>" = { relation.beta.normal = [2.0, 0.001] }
    broken = { hosts.kind = "schechter" }
    """
    (working_directory / "line.toml").write_text(LINEAR_TOML + variants)
    process = run_cli("fit", "line.toml", "--data", "line.csv", "--out", "study.h5")
    study = jaxsel.read("study.h5")
    assert process.returncode == 0 and "hosts.log_knee: is required" in process.stderr
    assert study.members[1].values["relation.beta"] == pytest.approx(2, abs=0.001)

    for name in ("table.csv", "table.tex"):
        run_cli("show", "study.h5", "--export", name)
    with (working_directory / "table.csv").open() as file:
        assert [row["prior"] for row in csv.DictReader(file)] == ["flat", "'=steep & <b>", "broken"]
    assert r"=steep \& $<$b$>$" in (working_directory / "table.tex").read_text()
    assert "=steep &amp; &lt;b&gt;" in study._repr_html_()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit mocks.toml", "Cannot read the config mocks.toml"),
        ("fit mokcs", "Did you mean 'mocks'"),
        ("fit line.csv", "not a TOML file"),
        ("fit line.toml", "--data"),
        ("fit line.toml --data nothing.csv", "nothing.csv"),
        ("fit line.toml --data line.csv --set beta", "KEY=VALUE"),
        ("fit line.toml --data line.csv --seed -1", "seed"),
        ("fit line.toml --data line.csv --out line.csv", "an input of this run"),
        ("batch line.toml --out line.toml", "an input of this run"),
        ("batch line.toml --out nowhere/b.h5", "directory that exists"),
        ("batch line.toml --set batch.sweep.relation.bta=[1]", "Did you mean 'beta'"),
        ("batch line.toml --set batch.realisations=1000000000000", "batch.realisations"),
        (
            'batch line.toml --set batch.sweep.method=["simple","joint_forward"] --out b.h5',
            "at method = 'joint_forward'",
        ),
        ("inspect line.csv --set hedaer=1", "Did you mean 'header'"),
        ("show line.csv", "not a jaxsel result"),
        ("show nothing.h5", "no file"),
    ],
)
def test_invalid_input_prints_one_message_and_exits_with_2(arguments, message, working_directory):
    expected_files = {path: path.read_bytes() for path in working_directory.iterdir()}
    process = run_cli(*arguments.split())
    assert (process.returncode, process.stdout) == (2, "")
    assert message in process.stderr and len(process.stderr.strip().splitlines()) == 1
    assert {path: path.read_bytes() for path in working_directory.iterdir()} == expected_files


def test_help_does_not_load_jax():
    script = "import sys, jaxsel.cli; assert 'jax' not in sys.modules; jaxsel.cli.main()"
    assert (
        "batch"
        in subprocess.run([sys.executable, "-c", script, "--help"], capture_output=True, text=True, check=True).stdout
    )
