"""The misfit screening of every fit, and the goodness-of-fit test of each sample."""

import numpy as np
import pytest
from cases import build_linear_config, simulate_linear_data

import jaxsel


def test_correct_models_are_not_flagged():
    fits = [
        jaxsel.load(build_linear_config(fit={"intervals": False}), simulate_linear_data(seed=seed)).fit()
        for seed in range(20)
    ]
    assert not any(fit.notes or "misfits" in fit.summary() for fit in fits)


def test_wrong_zero_point_is_reported_with_its_size():
    data = simulate_linear_data()
    fit = jaxsel.load(build_linear_config(relation={"alpha": 9.0, "beta": 1.05}), data).fit()
    (misfit,) = fit.summary()["misfits"]
    assert misfit["statistic"] == "the mean of log_mbh"
    assert misfit["observed"] == pytest.approx(data["log_mbh"].mean())
    assert misfit["expected"] == pytest.approx(9.0 + 1.05 * (data["log_host"].mean() - 11), abs=0.04)
    assert any("does not describe the data" in note for note in fit.notes)


def test_curvature_is_reported_in_a_thinned_sample():
    data = simulate_linear_data(3000)
    data["log_mbh"] += (data["log_host"] - 10.8) ** 2
    assert jaxsel.load(build_linear_config(fit={"intervals": False}), data).fit().summary()["misfits"]


@pytest.mark.parametrize(("mean", "is_reported"), [(1.0, False), (-0.3, True)])
def test_tension_with_a_prior_is_reported(mean, is_reported):
    analysis = jaxsel.load(build_linear_config(relation={"beta": {"normal": [mean, 0.2]}}), simulate_linear_data())
    for result in (analysis.fit(), analysis.sample()):
        assert any("pull relation.beta" in note for note in result.notes) == is_reported


def test_each_sample_is_tested_separately():
    data = {
        name: simulate_linear_data(size, seed) for seed, (name, size) in enumerate({"large": 400, "offset": 16}.items())
    }
    data["offset"]["log_mbh"] += 0.6
    fit = jaxsel.load(
        build_linear_config(samples={name: {} for name in data}, fit={"check": True, "intervals": False}), data
    ).fit()
    p_values = {name: test["p_value"] for name, test in fit.summary()["tests"].items()}
    assert max(p_values["goodness_of_fit"], p_values["samples.offset.goodness_of_fit"]) < 0.01
    assert [misfit["sample"] for misfit in fit.summary()["misfits"]] == ["offset"]
    assert fit.plot(kind="checks").axes


def test_missing_cross_check_has_a_note():
    analysis = jaxsel.load("mocks", changes={"fit": {"intervals": False, "screen": False}})
    data = analysis.mock() | {"fwhm": np.full(100, 30_000.0)}
    fit = jaxsel.Analysis(analysis.setup, data).changed({"survey.fwhm_min": 1000}).fit()
    assert any("no cross-check" in note and "survey.fwhm_min" in note for note in fit.notes)
