"""Several samples: each one's ln L and offset, the fit without each, and their own relations, against least squares."""

import numpy as np
import pytest
from cases import build_linear_config, fit_least_squares, simulate_linear_data
from scipy import stats

import jaxsel
from jaxsel import InputError

OFFSETS = {"low": -0.1, "middle": 0.0, "high": 0.8}
TABLES = {name: simulate_linear_data(seed=seed) for seed, name in enumerate(OFFSETS)}
TABLES = {name: table | {"log_mbh": table["log_mbh"] + OFFSETS[name]} for name, table in TABLES.items()}


def load_samples(changes=(), tables=TABLES):
    config = build_linear_config(samples={name: {} for name in tables}, fit={"screen": False})
    return jaxsel.load(config, tables, changes)


def concatenate_tables(names):
    return {column: np.concatenate([TABLES[name][column] for name in names]) for column in TABLES["low"]}


def test_each_sample_has_its_likelihood_offset_and_fit_without_it():
    fit = load_samples().fit()
    alpha, beta, sigma = fit.values.values()
    assert list(fit.summary()["samples"]) == list(OFFSETS)
    for name, entry in fit.summary()["samples"].items():
        residuals = TABLES[name]["log_mbh"] - alpha - beta * (TABLES[name]["log_host"] - 11)
        assert entry["n"] == 40
        assert entry["log_likelihood"] == pytest.approx(stats.norm.logpdf(residuals, scale=sigma).sum(), abs=1e-4)
        expected_offset = residuals.mean() + sigma / np.sqrt(40) * np.array([0, -1, 1])
        assert list(entry["offset"].values()) == pytest.approx(expected_offset, abs=2e-3)

        best, covariance, scatter = fit_least_squares(concatenate_tables(OFFSETS.keys() - {name}))
        without = entry["without"]["parameters"]
        assert [estimate["value"] for estimate in without.values()] == pytest.approx([*best, scatter], abs=1e-4)
        half_width = np.sqrt(covariance[1, 1] * 80 * np.expm1(1 / 80))
        assert without["relation.beta"]["upper"] == pytest.approx(best[1] + half_width, abs=1e-4)
    assert any(note.startswith("relation.alpha depends on sample high") for note in fit.notes)
    assert "without each sample" in repr(fit)
    assert "samples" not in load_samples({"fit.by_sample": False}).fit().summary()


def test_sample_has_its_own_zero_point_and_shares_the_slope(tmp_path):
    own = {"samples.high.relation.alpha": {"start": 8.0}, "relation.sigma": 0.34}
    fit = load_samples(own).fit(out=tmp_path / "fit.h5")
    data, is_high = concatenate_tables(OFFSETS), np.repeat([0, 0, 1], 40)
    expected, *_ = np.linalg.lstsq(np.column_stack([1 - is_high, data["log_host"] - 11, is_high]), data["log_mbh"])
    names = ["relation.alpha", "relation.beta", "samples.high.relation.alpha"]
    assert fit.values == pytest.approx(dict(zip(names, expected, strict=True)), abs=1e-4)
    entry = fit.summary()["samples"]["high"]
    assert entry["offset"]["value"] == pytest.approx(0, abs=2e-3) and list(entry["without"]["parameters"]) == names[:2]
    assert jaxsel.load(tmp_path / "fit.h5").log_likelihood(fit.values) == pytest.approx(fit.log_likelihood)

    mock = load_samples(own | {"mock.truth.samples.high.relation.alpha": 10.0}).mock()
    residuals = mock["log_mbh"] - 1.05 * (mock["log_host"] - 11)
    assert [residuals[mock["sample"] == name].mean() for name in OFFSETS] == pytest.approx([8.46, 8.46, 10], abs=0.2)


def test_fit_without_a_sample_reports_a_degeneracy():
    tables = TABLES | {"high": TABLES["high"] | {"z": np.ones(40)}}
    fit = load_samples({"relation.gamma": {"start": 0.0}, "relation.sigma": 0.34}, tables).fit()
    assert [entry["without"]["status"] for entry in fit.summary()["samples"].values()] == [*["converged"] * 2, "failed"]
    assert any(note.startswith("Without sample high") for note in fit.notes)


@pytest.mark.parametrize(
    ("relation", "message"),
    [({"alfa": 8}, "samples.low.relation.alfa: unknown key"), ({"sigma": -1}, "samples.low.relation.sigma: ")],
)
def test_own_relation_is_validated(relation, message):
    with pytest.raises(InputError, match=message):
        load_samples({"samples.low.relation": relation})
