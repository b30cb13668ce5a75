"""An output replaces only jaxsel's earlier output of the same kind, unless overwriting is requested."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from cases import LINEAR_TOML, build_linear_config, run_cli, simulate_linear_data

import jaxsel
from jaxsel import InputError
from jaxsel.files.tables import write_table
from jaxsel.papers.output import ReproductionOutput
from jaxsel.papers.runs import Run

USER_CONTENT = b"z,log_mbh\n0.1,8.0\n"
OUTPUT_COMMANDS = [
    "fit line.toml --out out.h5",
    "fit line.toml --out out.csv",
    "sample line.toml --set sampler.draws=500 --out out.h5",
    "batch line.toml --set batch.realisations=8 --out out.h5",
    *(f"mock line.toml --out out.{suffix}" for suffix in ("csv", "ecsv", "fits", "vot", "h5")),
    "objects fit.h5 --out out.csv",
    "show fit.h5 --export out.csv",
    "show fit.h5 --export out.tex",
    "plot fit.h5 --kind profiles --out out.png",
    "plot fit.h5 --kind profiles --out out.pdf",
]


@pytest.fixture(scope="module")
def template_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("template")
    (directory / "line.toml").write_text(LINEAR_TOML + 'data = { path = "line.csv" }\n')
    write_table(directory / "line.csv", simulate_linear_data())
    jaxsel.load(directory / "line.toml").fit(out=directory / "fit.h5")
    return directory


@pytest.fixture(autouse=True)
def working_directory(template_directory, tmp_path, monkeypatch):
    shutil.copytree(template_directory, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def snapshot_files():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def assert_succeeds(arguments):
    process = run_cli(*arguments.split())
    assert process.returncode == 0, process.stderr


def assert_rejected(arguments, reason="not an unmodified jaxsel"):
    expected = snapshot_files()
    process = run_cli(*arguments.split())
    assert (process.returncode, process.stdout) == (2, "")
    assert reason in process.stderr and "--overwrite" in process.stderr
    assert len(process.stderr.strip().splitlines()) == 1
    assert snapshot_files() == expected


@pytest.mark.parametrize("arguments", OUTPUT_COMMANDS)
def test_command_needs_overwrite_for_user_file_but_not_for_own_output(arguments):
    output_path = Path(arguments.split()[-1])
    output_path.write_bytes(USER_CONTENT)
    assert_rejected(arguments)
    assert_succeeds(f"{arguments} --overwrite")
    assert output_path.read_bytes() != USER_CONTENT
    assert_succeeds(arguments)


@pytest.mark.parametrize(
    ("arguments", "user_file"),
    [
        ("check line.toml --out out.h5", "out.h5"),
        ("plot fit.h5", "fit_profiles.png"),
        ("reproduce schulze_wisotzki --quick --out .", "bias.csv"),
        ("reproduce zhang_lu --quick --out .", "fig6.pdf"),
    ],
)
def test_every_output_path_is_checked_before_any_work(arguments, user_file):
    Path(user_file).write_bytes(USER_CONTENT)
    assert_rejected(arguments)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("show fit.h5 --export out.csv", "mock line.toml --out out.csv"),
        ("mock line.toml --out out.csv", "show fit.h5 --export out.csv"),
        ("mock line.toml --out out.csv", "objects fit.h5 --out out.csv"),
        ("mock line.toml --out out.h5", "fit line.toml --out out.h5"),
        ("fit line.toml --out out.h5", "mock line.toml --out out.h5"),
    ],
)
def test_output_of_another_kind_is_protected(first, second):
    assert_succeeds(first)
    assert_rejected(second)


def test_reproduction_replaces_user_files_with_overwrite():
    user_paths = [Path("results/fit.h5"), Path("table.csv"), Path("figure.png")]
    Path("results").mkdir()
    for path in user_paths:
        path.write_bytes(USER_CONTENT)
    runs = {"fit": Run(jaxsel.load("line.toml"), jaxsel.Analysis.fit)}
    with pytest.raises(InputError, match="not a jaxsel result"):
        ReproductionOutput(Path(), print).complete_runs(runs)

    for overwrite in (True, False):
        output = ReproductionOutput(Path(), print, overwrite)
        output.check_outputs(["figure"], ["table"], [])
        output.save_figure("figure", output.complete_runs(runs)["fit"].plot(kind="profiles"))
        output.save_table("table", "Title", [{"value": 1.0}])
        assert all(path.read_bytes() != USER_CONTENT for path in user_paths)


def test_edited_mock_is_protected():
    assert_succeeds("mock line.toml --out out.csv")
    frame = pd.read_csv("out.csv")
    assert len(frame) == 40 and "log_mbh" in frame
    frame[1:].to_csv("out.csv", index=False)
    assert_rejected("mock line.toml --out out.csv")


@pytest.mark.parametrize("suffix", ["png", "pdf"])
def test_figure_saved_by_user_is_protected(suffix):
    jaxsel.read("fit.h5").plot(kind="profiles").savefig(f"out.{suffix}")
    assert_rejected(f"plot fit.h5 --kind profiles --out out.{suffix}")


def test_format_1_result_and_empty_file_are_replaced():
    shutil.copy(Path(__file__).parents[1] / "format_1" / "fit.h5", "old.h5")
    Path("empty.h5").touch()
    for name in ("old.h5", "empty.h5"):
        assert_succeeds(f"fit line.toml --out {name}")
        assert jaxsel.read(name).values == jaxsel.read("fit.h5").values


def test_inputs_are_protected_even_if_jaxsel_wrote_them():
    assert_succeeds("mock line.toml --out mock.csv")
    assert_succeeds("fit line.toml --data mock.csv --out mock_fit.h5")
    Path("link.csv").symlink_to("mock.csv")
    Path("hosts.csv").write_text("log_host,log_density\n9,-2\n12,-4\n")
    variants = (
        '[study.variants.input]\na = { "data.path" = "mock.csv" }\nb.hosts = { kind = "table", table = "hosts.csv" }'
    )
    Path("study.toml").write_text(LINEAR_TOML + variants)
    for arguments in (
        "show mock_fit.h5 --export mock.csv",
        "objects mock_fit.h5 --out mock.csv",
        "mock mock_fit.h5 --out link.csv",
        "fit mock_fit.h5 --out mock_fit.h5",
        "mock study.toml --out mock.csv",
        "fit study.toml --out mock.csv",
        "fit study.toml --out hosts.csv",
    ):
        assert_rejected(arguments, "an input of this run")
    assert_succeeds("fit mock_fit.h5 --out mock_fit.h5 --overwrite")


def test_python_calls_protect_inputs():
    expected, result = snapshot_files(), jaxsel.read("fit.h5")
    for write, path in [
        (lambda path: jaxsel.load("line.toml").fit(seed=1, out=path), "line.toml"),
        (lambda path: jaxsel.load(result).fit(out=path), "fit.h5"),
        (jaxsel.load("fit.h5").fit().save, "fit.h5"),
        (jaxsel.load(build_linear_config(), "line.csv").fit().export, "line.csv"),
    ]:
        with pytest.raises(InputError, match="an input of this run"):
            write(path)
    assert snapshot_files() == expected


@pytest.mark.parametrize(("method", "name"), [("save", "out.h5"), ("export", "out.csv"), ("plot", "out.png")])
def test_result_method_needs_overwrite_for_user_file(method, name):
    write = getattr(jaxsel.read("fit.h5"), method)
    Path(name).write_bytes(USER_CONTENT)
    with pytest.raises(InputError, match="overwrite=True"):
        write(name)
    assert Path(name).read_bytes() == USER_CONTENT
    write(name, overwrite=True)
    write(name)
    assert Path(name).read_bytes() != USER_CONTENT
