import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

import jaxsel
from jaxsel import InputError, plots
from jaxsel.analysis import study
from jaxsel.analysis.row_layout import pack_result_rows
from jaxsel.files.tables import write_table
from jaxsel.papers import evolution, reproduce
from jaxsel.papers.output import ReproductionOutput
from jaxsel.papers.runs import Run
from jaxsel.results import Fit

pytestmark = pytest.mark.slow


def build_table(size, z, log_lbol):
    """Return quasars 0.5 dex above the relation of Häring & Rix, with the columns of all three papers' configs."""
    log_host = np.linspace(10.7, 11.5, size)
    return {
        "z": np.full(size, z),
        "log_mbh": 8.7 + 1.12 * (log_host - 11),
        "log_host": log_host,
        "log_mdyn": log_host,
        "log_sigma": np.linspace(2.1, 2.4, size),
        "log_lbol": np.full(size, log_lbol),
    }


def build_fit(analysis, summary, config):
    return Fit.create(
        summary,
        {},
        config=config,
        seed=0,
        rows=pack_result_rows(analysis.catalogues.build_labelled_rows()),
        device="cpu",
    )


@pytest.fixture(scope="module")
def relation_paper(tmp_path_factory):
    data = tmp_path_factory.mktemp("tables")
    write_table(data / "merloni2010.csv", build_table(40, 1.5, 45.6))
    return reproduce("schulze_wisotzki", tmp_path_factory.mktemp("paper"), data, quick=True), data


@pytest.fixture(scope="module")
def population_paper(tmp_path_factory):
    changes = {"survey": {"z": [0.35, 0.5], "i_mag": [15.0, 19.1], "area_deg2": 4041.0}, "disc.kind": "power_law"}
    mock, data = jaxsel.load("zhang_lu_mocks", changes=changes).mock(), tmp_path_factory.mktemp("tables") / "a.csv"
    write_table(data, mock | {"line": np.full(len(mock["z"]), "hbeta")})
    return reproduce("zhang_lu", tmp_path_factory.mktemp("paper"), data, quick=True), mock


def check_written_files(output):
    for name in output.figures:
        assert (output.path / f"{name}.png").read_bytes().startswith(b"\x89PNG")
        assert (output.path / f"{name}.pdf").read_bytes().startswith(b"%PDF")
    for name, table in output.tables.items():
        assert len((output.path / f"{name}.csv").read_text().splitlines()) == len(table.rows) + 1
    return sorted(output.figures)


@pytest.mark.extended
def test_schulze_wisotzki(relation_paper):
    output, _ = relation_paper
    assert output.ok
    assert check_written_files(output) == ["bias", "fig2", "fig3", "fig4", "fig5", "fig6", "fig8"]
    assert "wang2010" in output.skipped["fig7"]
    bias = {row["method"]: row["bias at i < 22"] for row in output.tables["bias"].rows}
    assert max(abs(bias["joint"]), abs(bias["forward, true λ"])) < 0.04
    assert bias["forward"] < -0.1

    # A narrow prior fixes a parameter, and a stated error of zero makes a fit ignore the true one.
    ignored = output.results["errors_ignored"]
    assert ignored.fits()["value"]["relation.beta"] == pytest.approx(1.05, abs=1e-3)
    mock = jaxsel.load(ignored).mock()
    assert not mock["log_host_err"].any()
    assert np.std(mock["log_mbh"] - 1.05 * mock["log_host"]) > 0.45

    first, second = output.tables["evolution"].rows
    assert first["apparent offset"] == pytest.approx(0.5)
    assert first["lower"] < first["gamma"] < first["upper"]
    # The two local relations are 0.25 dex apart at these hosts.
    assert (first["gamma"] - second["gamma"]) * np.log10(2.5) == pytest.approx(0.25, abs=0.05)


@pytest.mark.extended
def test_finished_runs_are_reused(relation_paper, tmp_path):
    shutil.copytree(relation_paper[0].path, out := tmp_path / "copy")
    modification_times = {path: path.stat().st_mtime_ns for path in (out / "results").iterdir()}
    command = [sys.executable, "-m", "jaxsel", "reproduce", "schulze_wisotzki", "--out", out, "--json"]
    process = subprocess.run([*command, "--quick"], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert json.loads(process.stdout)["tables"]["bias"] == relation_paper[0].tables["bias"].rows
    assert list(json.loads(process.stdout)["skipped"]) == ["fig6", "fig7", "fig8"]

    with pytest.raises(InputError, match="other settings or data"):
        reproduce("schulze_wisotzki", out)
    write_table(tmp_path / "merloni2010.csv", build_table(40, 1.6, 45.6))
    with pytest.raises(InputError, match=r"merloni2010-haring_rix2004\.h5 is from a run with other settings or data"):
        reproduce("schulze_wisotzki", out, tmp_path, quick=True)
    assert modification_times == {path: path.stat().st_mtime_ns for path in (out / "results").iterdir()}


def test_configs_for_the_papers_tables(tmp_path, x64):
    write_table(tmp_path / "wang2010.csv", build_table(6, 6.0, 47.5))
    write_table(tmp_path / "targett2012.csv", build_table(2, 4.16, 47.5))
    runs = evolution.plan_runs(ReproductionOutput(tmp_path, print), tmp_path)
    assert {name: run.analysis.samples.size for name, run in runs.items() if "2013" not in name[-4:]} == {
        "targett2012-haring_rix2004": 2,
        "wang2010_mass-haring_rix2004": 6,
        "wang2010_dispersion-mcconnell_ma2013_dispersion": 6,
        "wang2010_dispersion_evolved-mcconnell_ma2013_dispersion": 6,
    }
    assert all(list(run.analysis.samples.free_parameters) == ["relation.gamma"] for run in runs.values())


def test_outputs_describe_a_config_with_a_free_slope(tmp_path, x64):
    table = build_table(20, 0.6, 45.0)
    rows = zip(table["z"], table["log_mbh"], table["log_host"] + 0.1, strict=True)
    (tmp_path / "cisternas2011.txt").write_text("".join(f"{z} {log_mbh} {log_host}\n" for z, log_mbh, log_host in rows))
    output = ReproductionOutput(tmp_path, print)
    analysis = evolution.plan_runs(output, tmp_path)[name := "cisternas2011-haring_rix2004"].analysis
    assert "cisternas2011 is fitted with `inverse`, not `forward`." in output.notes
    assert any("also fits relation.beta and relation.sigma" in note for note in output.notes)

    values = {"relation.beta": 2.0, "relation.sigma": 0.3, "relation.gamma": 1.0}
    parameters = {key: {"value": value, "lower": None, "upper": None} for key, value in values.items()}
    summary = {"status": "converged", "parameters": parameters, "misfits": [{}]}
    output.results[name] = build_fit(analysis, summary, analysis.config)
    evolution.save_outputs(output, [name])
    (row,) = output.tables["evolution"].rows
    assert row["method"] == "inverse"
    assert row["apparent offset"] == pytest.approx(0.5 - 1.12 * 0.1)  # with the published slope, not the fitted one
    assert any(f"does not describe {name}" in note for note in output.notes)


def test_saved_fit_with_an_added_term_is_reused(x64):
    changes = {"hosts.name": "fontana2006", "data.columns.log_host_err": 0.2, "method": "joint"}
    table = build_table(20, 1.5, 45.6) | {"z": np.linspace(1.1, 2.1, 20), "log_lbol": np.full(20, 46.5)}
    run = Run(analysis := jaxsel.load("merloni2010", table, changes), jaxsel.Analysis.fit)
    eddington = analysis.config["eddington"]
    for change, expected in [({"mean_z": {"start": 1.0}}, True), ({"width": 0.5}, False)]:
        config = analysis.changed({"eddington": eddington | change}).config
        assert run.matches(build_fit(analysis, {}, config)) is expected


@pytest.mark.extended
def test_zhang_lu(population_paper):
    output, mock = population_paper
    assert check_written_files(output) == [f"fig{number}" for number in range(2, 10)]
    first, *others = output.tables["table2"].rows
    assert (first["sample"], first["n"]) == ("hbeta_z04", len(mock["z"]))
    assert [row["status"] for row in others] == ["not run"] * 3
    assert any("starts at z = 0.35" in note for note in output.notes)
    assert [row["run"] for row in output.tables["simulations"].rows] == ["depth_11", "scattered", "host_ignored"]


@pytest.mark.extended
def test_population_figures(population_paper):
    fit = population_paper[0].results["M11N2S-hbeta_z04"]
    assert plots.kinds(fit) == ["plane", "efficiency", "distributions", "checks"]
    value = fit.best
    mass_panel, _, _ = fit.plot(kind="distributions").axes
    (log_mbh, log_phi), log_edd = mass_panel.lines[0].get_xydata().T, np.linspace(-2, 0, 2001)
    fractions = fit.predict("eddington_distribution", grid={"log_edd": log_edd, "log_mbh": 8.0})["value"]
    assert np.trapezoid(fractions, log_edd) == pytest.approx(1, rel=1e-5)

    def schechter(x, part, cutoff):
        u = x - value[f"{part}.log_knee"]
        return np.log(10) * 10 ** ((value[f"{part}.slope"] + 1) * u) * np.exp(-(10 ** (cutoff * u)))

    evolution_factor = ((1 + np.mean(fit.config["survey"]["z"])) / 1.6) ** value["black_holes.evolution"]
    at_pivot = (
        10 ** value["black_holes.log_norm"]
        * schechter(8, "black_holes", value["black_holes.cutoff"])
        * evolution_factor
    )
    expected = at_pivot * np.trapezoid(schechter(log_edd, "eddington", 1), log_edd)
    assert np.interp(8, log_mbh, log_phi) == pytest.approx(np.log10(expected), abs=1e-3)

    log_mbh, log_efficiency = fit.plot(kind="efficiency").axes[0].lines[0].get_xydata().T
    assert np.interp(8, log_mbh, log_efficiency) == pytest.approx(value["efficiency.log_norm"], abs=0.03)


def test_eight_models(x64):
    variants = study.build_variants(jaxsel.load("zhang_lu_sdss"), reads_data=False)
    assert len(variants) == 32
    for variant in variants:
        name = variant.names["model"]
        if name == "M12U2S":
            assert variant.error.key == "host_light.coefficients"
            continue
        model = variant.analysis.model
        assert len(jaxsel.parts.tree.get_free_parameters(model)) == int(name[1:3])
        assert model.host_light.kind == {"N": "none", "S": "shen2011"}[name[3]]
        assert model.disc.colour_correction == {"1": 1.0, "2": 1.7}[name[4]]
        assert model.eddington.kind == ("gaussian" if name.endswith("G") else "schechter")


def test_invalid_arguments_are_rejected(tmp_path):
    (tmp_path / "wang2010.csv").write_text("z,a\n6,1\n")
    (tmp_path / "empty").mkdir()
    for arguments, message in [
        (["zhang"], "Did you mean 'zhang_lu'"),
        (["zhang_lu", tmp_path, tmp_path / "absent"], "there is no file"),
        (["zhang_lu", tmp_path, tmp_path], "not a directory"),
        (["zhang_lu", tmp_path, tmp_path / "wang2010.csv"], "which shen2011 needs"),
        (["schulze_wisotzki", tmp_path, tmp_path / "wang2010.csv"], "must be the directory"),
        (["schulze_wisotzki", tmp_path, tmp_path / "empty"], "holds none of the tables"),
        (["schulze_wisotzki", tmp_path, tmp_path], "does not suit the bundled config wang2010"),
        (["schulze_wisotzki", tmp_path / "wang2010.csv"], "Cannot write in"),
    ]:
        with pytest.raises(InputError, match=message):
            reproduce(*arguments)
