"""Eddington ratios that differ between samples, or with redshift inside one."""

import numpy as np
import pytest
import quadrature

import jaxsel

RELATION = {"alpha": 8.2, "beta": 1.12, "sigma": 0.3, "pivot": 11.0}
CONFIG = {
    "model": "relation",
    "relation": RELATION | {"gamma": {"start": 0.0}},
    "hosts": {"log_knee": 11.0, "slope": -1.3},
    "mass_error": {"scatter": 0.3},
    "mock": {"size": 1500, "log_host_err": 0.2, "truth": {"relation": {"gamma": 0.5}}},
    "fit": {"intervals": False, "cross_check": False, "screen": False},
}
SAMPLES = {
    "samples.near": {"survey": {"log_lbol_min": 44.5}, "mock": {"z": 0.5}},
    "samples.far": {"survey": {"log_lbol_min": 46.0}, "mock": {"z": 5.0}},
    "mock.truth.samples.near.eddington": {"mean": -1.5, "width": 0.4},
    "mock.truth.samples.far.eddington": {"mean": -0.5, "width": 0.4},
}


@pytest.fixture(scope="module")
def table():
    return jaxsel.load(CONFIG, changes=SAMPLES).mock()


@pytest.mark.parametrize("kind", ["gaussian", "schechter"])
def test_evolving_likelihood_equals_quadrature_at_each_redshift(kind):
    rows = {
        "z": [0.2, 5.0],
        "log_host": [10.6, 10.2],
        "log_mbh": [8.0, 8.6],
        "log_lbol": [45.2, 46.3],
        "log_host_err": [0.2, 0.3],
    }
    config = CONFIG | {"relation": RELATION}

    def build_table(x):
        if kind == "gaussian":
            return {"kind": kind, "mean": -1 + 1.5 * np.log10(x), "width": 0.4 * x**-0.3}
        return {"kind": kind, "log_knee": -1 + 1.5 * np.log10(x), "slope": -0.3}

    expected = sum(
        quadrature.log_likelihood(
            config | {"eddington": build_table((1 + z) / 1.6)}, {k: v[i] for k, v in rows.items()}
        )
        for i, z in enumerate(rows["z"])
    )
    terms = {"mean_z": 1.5, "width_z": -0.3} if kind == "gaussian" else {"log_knee_z": 1.5}
    actual = jaxsel.load(config | {"eddington": build_table(1.0) | terms}, rows).log_likelihood()
    assert actual == pytest.approx(expected, abs=2e-4)


@pytest.mark.slow
def test_each_sample_fits_its_own_eddington_ratios(table):
    fit = jaxsel.load(CONFIG, table, SAMPLES).fit()
    assert fit.values["relation.gamma"] == pytest.approx(0.5, abs=0.06)
    means = [fit.values[f"samples.{name}.eddington.mean"] for name in ("near", "far")]
    assert means == pytest.approx([-1.5, -0.5], abs=0.1)
    assert jaxsel.load(fit).fit().values == fit.values


@pytest.mark.slow
def test_fit_adds_evolving_mean_only_if_required(table):
    analysis = jaxsel.load(CONFIG, table)
    fit = analysis.fit()
    assert fit.values["relation.gamma"] == pytest.approx(0.5, abs=0.06)
    assert fit.values["eddington.mean_z"] == pytest.approx(1 / np.log10(4), abs=0.2)
    assert any("eddington.mean_z is also fitted" in note for note in fit.notes)
    assert analysis.log_likelihood(fit.values) == pytest.approx(fit.log_likelihood, abs=0.3)
    assert "eddington.mean_z" not in analysis.changed({"eddington.mean_z": 0, "eddington.width_z": 0}).fit().values

    non_evolving_table = jaxsel.load(CONFIG, changes=[SAMPLES, {"mock.truth.samples.far.eddington.mean": -1.5}]).mock()
    assert list(jaxsel.load(CONFIG, non_evolving_table).fit().values) == [
        "relation.gamma",
        "eddington.mean",
        "eddington.width",
    ]


@pytest.mark.slow
def test_batch_frees_the_evolution_terms_of_its_truth():
    truth = {"mean": -1.4, "width": 0.4, "mean_z": 1.5}
    changes = {"mock": {"size": 200, "z": [0.3, 5.0], "truth": {"eddington": truth}}, "survey.log_lbol_min": 45.0}
    parameters = jaxsel.load(CONFIG, changes=changes | {"batch.realisations": 200}).batch().runs[0]["parameters"]
    assert parameters["relation.gamma"]["value"] == pytest.approx(0.5, abs=0.03)
    assert parameters["eddington.mean_z"]["value"] == pytest.approx(1.5, abs=0.1)


def test_explicit_eddington_table_is_shared_between_samples():
    shared = {"eddington": {"mean": {"start": -1.0}, "width": 0.4}}
    assert jaxsel.load(CONFIG | shared, changes=SAMPLES).model.samples["near"].eddington is None
