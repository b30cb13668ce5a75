import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from cases import LINEAR_CONFIG, RELATION_CONFIG, build_linear_config, fit_least_squares, run_cli, simulate_linear_data
from scipy import stats

import jaxsel
from jaxsel import InputError
from jaxsel.results import Fit

DATA = simulate_linear_data()
ACTIVE_CONFIG = RELATION_CONFIG | {"relation": LINEAR_CONFIG["relation"]}
FORMAT_1_DIRECTORY = Path(__file__).parents[1] / "format_1"


def fit_line(data=DATA, **overrides):
    return jaxsel.load(build_linear_config(fit={"screen": False, "intervals": False}, **overrides), data).fit()


def build_stub(changes, data=None):
    """Return a fit with the config, rows and parameter names that a run would give, without compiling one."""
    analysis = jaxsel.load(ACTIVE_CONFIG, (data or DATA) | {"log_lbol": DATA["log_mbh"] + 37}, changes)
    samples = analysis.samples
    summary = {
        "status": "converged",
        "n": samples.size,
        "notes": [],
        **dict.fromkeys(("log_likelihood", "aic", "bic"), 0.0),
        "parameters": {name: {"value": free.start} for name, free in samples.free_parameters.items()},
        "observables": {name: entry._asdict() for name, entry in samples.list_observables().items()},
    }
    return analysis.identify_run(reads_data=True).create_result(Fit, summary, {})


def test_command_ranks_nested_fits_as_least_squares_does(working_directory):
    fit_line().save("free.h5")
    fit_line(relation={"beta": 0.5}).save("fixed.h5")
    process = run_cli("compare", "fixed.h5", "free.h5", "--json", "--export", "ranks.tex", "--out", "ranks.h5")
    summary = json.loads(process.stdout)
    expected = 80 * np.log(np.std(DATA["log_mbh"] - 0.5 * DATA["log_host"]) / fit_least_squares(DATA)[2])

    assert process.returncode == 0 and [model["model"] for model in summary["models"]] == ["free", "fixed"]
    assert summary["models"][1]["delta_aic"] == pytest.approx(expected - 2, abs=1e-4)
    assert summary["models"][1]["delta_bic"] == pytest.approx(expected - np.log(40), abs=1e-4)
    assert summary["tests"] == [
        {"simple": "fixed", "general": "free", "degrees": 1}
        | {"statistic": pytest.approx(expected, abs=1e-4), "significance": pytest.approx(expected**0.5, abs=1e-4)}
        | {"p_value": pytest.approx(stats.chi2(1).sf(expected), rel=1e-3)}
    ]
    assert "fixed" in Path("ranks.tex").read_text() and "Likelihood-ratio" in run_cli("show", "ranks.h5").stdout
    assert list(jaxsel.read("ranks.h5").to_pandas()["parameters"]) == [3, 2]
    assert jaxsel.read("ranks.h5").to_pandas("likelihood-ratio").to_dict("records") == summary["tests"]
    with pytest.raises(InputError, match=r"No table has 'offset' .* The titles are: Fits of 40"):
        jaxsel.read("ranks.h5").export("offsets.csv", table="offset")
    assert run_cli("compare", "fixed.h5", "free.h5", "--out", "free.h5").returncode == 2

    script = "import sys, jaxsel; jaxsel.compare('fixed.h5', 'free.h5'); sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_study_stands_for_its_variants():
    study = fit_line(study={"variants": {"slope": {"fixed": {"relation.beta": 0.8}, "free": {}}}})
    (test,) = jaxsel.compare(study).summary()["tests"]
    assert (test["simple"], test["general"]) == ("fixed", "free")


def test_statistic_includes_a_shared_normal_prior():
    alpha, residuals = {"start": 8.3, "normal": [8.3, 0.05]}, DATA["log_mbh"] - 8.3
    fits = [fit_line(relation={"alpha": alpha, "beta": beta, "sigma": 0.3}) for beta in (0.8, {"start": 1.0})]
    covariance, x = 0.3**2 * np.eye(40) + 0.05**2, DATA["log_host"] - 11  # with alpha integrated out
    expected = (x @ np.linalg.solve(covariance, residuals - 0.8 * x)) ** 2 / (x @ np.linalg.solve(covariance, x))
    assert jaxsel.compare(*fits).summary()["tests"][0]["statistic"] == pytest.approx(expected, abs=1e-3)


SAMPLES = {"samples": {"a": {}, "b": {}}}
FREE = {"start": 0.0}


@pytest.mark.parametrize(
    ("simple", "general", "degrees"),
    [
        ({"relation.beta": 1.0}, {}, 1),
        ({"relation.beta": 1.0}, {"relation.beta_z": FREE, "relation.gamma": FREE}, 3),
        ({}, {"relation.gamma": FREE, "survey.log_lbol_min": 40, "survey.area_deg2": 3}, 1),
        ({"relation.beta": 1.0}, {"hosts.slope": -1.1}, None),
        ({"relation.beta": 1.0}, {"relation.beta_z": 0.5}, None),
        ({"relation.beta": 1.0, "relation.sigma": 0.3}, {"relation.alpha": 8.4}, None),
        ({"relation.beta": 3.0}, {"relation.beta": {"start": 1.0, "bounds": [0, 2]}}, None),
        ({"relation.beta": 1.0}, {"relation.beta": {"start": 1.0, "normal": [1, 0.1]}}, None),
        ({}, {"relation.sigma_host": FREE}, 1),
        ({}, {"relation.log_break": 11.0, "relation.beta_high": {"start": 1.0}}, 1),
        ({}, {"relation.log_break": {"start": 11.0}, "relation.beta_high": {"start": 1.0}}, None),
        ({}, {"relation.outlier_sigma": 1.0, "relation.outlier_fraction": {"start": 0.1}}, 1),
        ({}, {"relation.outlier_sigma": {"start": 1.0}, "relation.outlier_fraction": {"start": 0.1}}, None),
        (SAMPLES, SAMPLES | {"samples.b.relation.alpha": {"start": 8.0}}, 1),
        (SAMPLES, SAMPLES | {"samples.b.relation.gamma": FREE}, 1),
        (
            SAMPLES | {"samples.b.relation.alpha": {"start": 8.0}},
            SAMPLES | {"relation.beta_z": FREE, "relation.gamma": FREE},
            None,
        ),
    ],
)
def test_only_nested_fits_are_tested(simple, general, degrees):
    data = DATA | {"sample": np.tile(["a", "b"], 20)} if "samples" in simple else DATA
    tests = jaxsel.compare(build_stub(simple, data=data), build_stub(general, data=data)).summary()["tests"]
    assert [(test["simple"], test["degrees"]) for test in tests] == ([("1", degrees)] if degrees else [])


FORWARD = {"method": "forward", "survey.log_lbol_min": 40}


@pytest.mark.parametrize(
    ("first", "second", "data", "message"),
    [
        ({}, FORWARD, None, r"conditioning differs: 1 is p\(log_host, log_mbh \| log_lbol, z\), and 2 is p\(log_mbh"),
        ({}, {"survey.log_mbh_range": [5, 12]}, None, "conditioning differs: .* survey.log_mbh_range"),
        (FORWARD, FORWARD | {"survey.log_lbol_min": 41}, None, "conditioning differs: .* survey.log_lbol_min"),
        ({}, {"survey.log_lbol_min": 45}, None, r"rows differ: 1 has 40 objects, and 2 has \d+"),
        ({}, {}, DATA | {"log_host": DATA["log_host"] + 0.01}, "rows differ: .* of log_host"),
        ({}, {}, DATA | {"log_host": DATA["log_host"][::-1]}, "rows differ"),
        ({}, SAMPLES, DATA | {"sample": np.tile(["a", "b"], 20)}, "rows differ: 1 fits one unnamed sample"),
    ],
)
def test_different_rows_or_conditioning_are_refused(first, second, data, message):
    with pytest.raises(InputError, match=message):
        jaxsel.compare(build_stub(first), build_stub(second, data=data))


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["fit"], "two or more"),
        (["fit", "fit"], "given twice"),
        (["fit", "batch"], "batch is a batch"),
        (["fit", "posterior"], "is a fit, and posterior is a posterior"),
        (["study"], "earlier jaxsel.*jaxsel fit OLD.h5"),
    ],
)
def test_unsuitable_files_are_refused(names, message):
    with pytest.raises(InputError, match=message):
        jaxsel.compare(*(FORMAT_1_DIRECTORY / f"{name}.h5" for name in names))


def test_to_pandas_has_the_main_table():
    fit = fit_line(relation={"sigma": {"start": 0.6, "bounds": [0.5, 1.0]}})
    frame = fit.to_pandas().set_index("parameter")
    assert frame["value"].to_dict() == fit.values and np.isnan(frame["error"]["relation.sigma"])
