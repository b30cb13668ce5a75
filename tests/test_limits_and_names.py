"""Sizes have stated limits, and any name of a sample or study group is preserved."""

import json
import shutil
from pathlib import Path

import h5py
import pandas as pd
import pytest
from cases import LINEAR_TOML, build_linear_config, run_cli, simulate_linear_data

import jaxsel
from jaxsel import InputError
from jaxsel.files.tables import ASTROPY_FORMAT_BY_SUFFIX, DELIMITER_BY_SUFFIX, write_table
from jaxsel.inference.nuts import SamplerSettings


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("line.toml").write_text(LINEAR_TOML)
    write_table("line.csv", simulate_linear_data())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("chains=1e6", "sampler.chains: it must be at most 1,024"),
        ("warmup=1e9", "sampler.warmup: it must be at most 100,000"),
        ("flow_rounds=1000", "sampler.flow_rounds: it must be at most 100"),
        ("draws=1e10", "sampler.draws: it must be at most 10,000,000"),
        ("max_draws=1e10", "sampler.max_draws: it must be at most 10,000,000"),
        ("min_ess=1e8", "sampler.min_ess: it must be at most 10,000,000"),
        ("min_ess=inf", "sampler.min_ess: it must be a finite number"),
        ("chains=1000, max_draws=20000", "chains × max_draws = 20,000,000"),
        ("chains=200, warmup=100000", "chains × warmup = 20,000,000"),
        ("draws=500, max_draws=100", "sampler.draws: 500 exceeds max_draws = 100"),
    ],
)
def test_sampler_size_is_rejected(settings, message):
    process = run_cli("sample", "line.toml", "--data", "line.csv", "--set", f"sampler={{{settings}}}")
    assert process.returncode == 2 and message in process.stderr


@pytest.mark.parametrize(
    ("settings", "expected"),
    [({}, (2000, 20_000)), ({"draws": 30_000}, (30_000, 30_000)), ({"max_draws": 500}, (500, 500))],
)
def test_omitted_draw_count_follows_the_given_one(settings, expected):
    for sampler in (SamplerSettings(**settings), jaxsel.load(build_linear_config(sampler=settings)).setup.sampler):
        resolved = sampler.apply_defaults(on_gpu=False)
        assert (resolved.draws, resolved.max_draws) == expected


def test_format_1_result_with_draws_above_max_draws_loads():
    path = shutil.copy(Path(__file__).parent / "format_1" / "posterior.h5", ".")
    with h5py.File(path, "r+") as file:
        config = json.loads(file["config"][()])
        config["sampler"] |= {"draws": 2000, "max_draws": 500}
        file["config"][()] = json.dumps(config)
    assert jaxsel.load(path).setup.sampler.draws == 500


def test_products_of_sizes_are_rejected():
    variants = {group: {str(index): {} for index in range(30)} for group in "abc"}
    with pytest.raises(InputError, match=r"study\.variants: 27,000 combinations"):
        jaxsel.load(build_linear_config(study={"variants": variants}), simulate_linear_data()).fit()
    with pytest.raises(InputError, match="200,000,000 realisations in total"):
        jaxsel.load(build_linear_config(batch={"realisations": 10**8, "sweep": {"seed": [0, 1]}})).batch()
    with pytest.raises(InputError, match="count: must be from 0 to 1,000,000"):
        jaxsel.load(build_linear_config(), simulate_linear_data()).replicas({}, count=10**10)


@pytest.mark.parametrize(
    ("arguments", "group"),
    [
        *(("fit --data line.csv", group) for group in ("n", "status", "not_found", "relation.beta")),
        *(("batch --set batch.realisations=8", group) for group in ("parameter", "value", "realisations")),
    ],
)
def test_study_group_with_column_name_keeps_labels(arguments, group):
    Path("line.toml").write_text(f'{LINEAR_TOML}[study.variants."{group}"]\nfirst = {{}}\nsecond = {{}}')
    process = run_cli(*arguments.split(), "line.toml", "--out", "study.h5")
    assert process.returncode == 0 and "second" in process.stdout
    assert run_cli("show", "study.h5", "--export", "table.csv").returncode == 0
    assert set(pd.read_csv("table.csv")[f"variant.{group}"]) == {"first", "second"}
    labels = jaxsel.read("study.h5").plot().axes[0].get_yticklabels()
    assert [label.get_text() for label in labels] == ["first", "second"]


def write_config_with_samples(names):
    Path("line.toml").write_text(LINEAR_TOML + "".join(f'[samples."{name}"]\n' for name in names), encoding="utf-8")


@pytest.mark.parametrize(
    "names", [("01", "1", "1e3"), ("nan", "inf", "-1"), ("true", "False", "None"), ("z", "sample", "-é")], ids="_".join
)
def test_sample_reads_own_mock_in_every_format(names):
    write_config_with_samples(names)
    mock = jaxsel.load("line.toml").mock()
    paths = [f"mock{suffix}" for suffix in DELIMITER_BY_SUFFIX | ASTROPY_FORMAT_BY_SUFFIX]
    for path in paths:
        assert run_cli("mock", "line.toml", "--out", path).returncode == 0
    for source in (mock, *paths):
        catalogues = jaxsel.load("line.toml", source).catalogues.by_sample
        for name in names:
            assert catalogues[name].rows["log_mbh"].tolist() == mock["log_mbh"][mock["sample"] == name].tolist(), source


def test_sample_names_that_differ_only_in_case_are_rejected():
    write_config_with_samples(["a", "A"])
    assert run_cli("mock", "line.toml", "--out", "mock.csv").returncode == 0
    process = run_cli("fit", "line.toml", "--data", "mock.csv")
    assert process.returncode == 2 and "differ only in letter case" in process.stderr
