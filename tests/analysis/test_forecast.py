"""A result as the truth of mocks."""

import dataclasses

import numpy as np
import pytest
from cases import LINEAR_CONFIG, run_cli, simulate_linear_data
from prediction_cases import build_fit, simulate_rows

import jaxsel
from jaxsel import InputError
from jaxsel.parts.tree import get_parameter_values

VALUES = {"relation.alpha": 9.0, "relation.beta": 0.7, "relation.sigma": 0.2}
ACTIVE_CONFIG = {
    "model": "relation",
    "relation": {"alpha": {"start": 8.0}, "beta": 1.0, "sigma": 0.3, "gamma": 0.5, "pivot": 11.0},
    "hosts": {"log_knee": 11.0, "slope": -1.3},
    "mass_error": {"scatter": 0.3},
}


@pytest.fixture(scope="module")
def fit():
    return build_fit(LINEAR_CONFIG, VALUES, rows=simulate_linear_data())


def draw_with_truth(values):
    return jaxsel.load(LINEAR_CONFIG, changes={f"mock.truth.{name}": value for name, value in values.items()}).mock()


def assert_same_mock(actual, expected):
    assert np.array(list(actual.values())) == pytest.approx(np.array(list(expected.values())), rel=1e-12)


def test_fitted_values_replace_the_truth_that_the_result_was_drawn_from(fit):
    assert_same_mock(jaxsel.load(fit).mock(), draw_with_truth(VALUES))


@pytest.mark.parametrize("key", ["relation.beta", "mock.truth.relation.beta"])
def test_changes_override_the_fitted_values(fit, key):
    expected = draw_with_truth(VALUES | {"relation.beta": 1.05})
    assert_same_mock(jaxsel.load(fit, changes={key: 1.05}).mock(), expected)
    assert_same_mock(jaxsel.load(fit).changed({key: 1.05}).mock(), expected)


def test_batch_of_a_result_records_its_truth_and_repeats(fit, working_directory):
    fit.save("fit.h5")
    assert run_cli("batch", "fit.h5", "--set=batch.realisations=50", "--out=batch.h5").returncode == 0
    assert "it is an input" in run_cli("batch", "fit.h5", "--out=fit.h5").stderr
    (working_directory / "fit.h5").unlink()
    batch = jaxsel.read("batch.h5")
    for name, entry in batch.runs[0]["parameters"].items():
        assert entry["truth"] == VALUES[name]
        assert entry["value"] == pytest.approx(VALUES[name], abs=0.04)
    assert jaxsel.load(batch).batch().runs == batch.runs


def test_another_config_takes_the_fitted_model_but_keeps_its_survey(fit, working_directory):
    fit.save("fit.h5")
    changes = {"relation.pivot": 10.0, "mass_error.scatter": 0.1, "survey.log_host_range": [10, 12]}
    for source in ("fit.h5", fit):
        analysis = jaxsel.load(
            "line.toml", changes=[changes, {"mock.truth": source}, {"mock.truth.relation.sigma": 0.5}]
        )
        truth = analysis.setup.build_truth()
        expected = VALUES | {"relation.pivot": 11.0, "relation.sigma": 0.5, "mass_error.scatter": 0.1}
        assert get_parameter_values(truth).items() >= expected.items()
        assert truth.survey.log_host_range == (10, 12)
        assert analysis.config["mock"]["truth"]["relation"]["alpha"] == 9.0
    assert "it is an input" in run_cli("batch", "line.toml", "--set=mock.truth=fit.h5", "--out=fit.h5").stderr


def test_sample_supplies_the_survey_that_the_config_lacks():
    rows = simulate_rows()
    values = {"relation.alpha": 8.4, "samples.a.eddington.mean": -0.7, "samples.a.eddington.width": 0.25}
    values |= {"samples.b.eddington.mean": -1.2, "samples.b.eddington.width": 0.35}
    samples = {"a": {}, "b": {"survey": {"log_lbol_min": 45.0}, "mock": {"z": 1.5}}}
    fit = build_fit(ACTIVE_CONFIG | {"samples": samples}, values, rows={"a": rows, "b": rows})
    setup = jaxsel.load(fit)._with_fitted_truth().setup
    assert get_parameter_values(setup.build_truth()).items() >= values.items()
    assert [model.survey.log_lbol_min for model in setup.model.split_by_sample().values()] == [45.3, 45.0]
    assert [settings.z for settings in setup.mock.values()] == [(1, 2), 1.5]
    assert setup.data["a"].constants == {"log_host_err": 0.2, "log_mbh_err": 0.1}
    other = jaxsel.load(ACTIVE_CONFIG | {"samples": samples, "mock": {"truth": fit}})
    assert get_parameter_values(other.setup.build_truth()).items() >= values.items()


def test_truth_must_be_a_converged_estimate_of_the_same_model(fit, working_directory):
    fit.save("fit.h5")
    with pytest.raises(InputError, match=r"^mock\.truth: is a result of model = 'relation'"):
        jaxsel.load("zhang_lu_mocks", changes={"mock.truth": "fit.h5"})
    with pytest.raises(InputError, match=r"^mock\.truth: .*absent\.h5"):
        jaxsel.load("line.toml", changes={"mock.truth": "absent.h5"})
    unconverged = dataclasses.replace(fit, _summary=fit.summary() | {"status": "not_converged"})
    with pytest.raises(InputError, match="cannot be a truth"):
        jaxsel.load(unconverged).mock()
