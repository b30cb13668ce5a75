"""A large sample's fit, which screens its starts on a subsample and trusts its covariance near the maximum."""

import numpy as np
import pytest
from cases import build_linear_config, fit_least_squares, simulate_linear_data
from scipy import optimize

import jaxsel

SIZE = 6000


def sort_rows(columns):
    order = np.argsort(columns["log_host"])
    return {name: column[order] for name, column in columns.items()}


def test_fit_and_intervals_match_least_squares():
    data = sort_rows(simulate_linear_data(SIZE))
    best, covariance, scatter = fit_least_squares(data)
    fit = jaxsel.load(build_linear_config(), data, {"fit": {"levels": [0.997], "screen": False}}).fit()
    assert list(fit.values.values()) == pytest.approx([*best, scatter], abs=1e-6)
    (level,) = fit.summary()["levels"]
    for deviance, entries in ((1, fit.parameters), (level["delta_deviance"], level["parameters"])):
        half_width = np.sqrt(covariance[1, 1] * SIZE * np.expm1(deviance / SIZE))
        actual = np.array([entries["relation.beta"][side] for side in ("lower", "upper")]) - best[1]
        assert actual == pytest.approx([-half_width, half_width], rel=1e-3)


def test_highest_of_two_breaks_is_found():
    rng = np.random.default_rng(0)
    host = rng.uniform(9, 12, SIZE)
    mass = 8 + 2.5 * np.clip(host - 10, 0, 1.2) + rng.normal(0, 0.3, SIZE)
    data = sort_rows(simulate_linear_data(SIZE) | {"log_host": host, "log_mbh": mass})
    changes = {"relation": {"log_break": {"start": 11.3}, "beta_high": {"start": 0.0}}, "fit.screen": False}
    fit = jaxsel.load(build_linear_config(), data, changes).fit()

    def compute_residual_sum(log_break):
        design = np.column_stack([np.ones(SIZE), host, np.maximum(host - log_break, 0)])
        return np.linalg.lstsq(design, mass)[1].item()

    lower, upper = (optimize.minimize_scalar(compute_residual_sum, bounds=ends) for ends in ((9, 10.5), (11, 12)))
    assert lower.fun < 0.95 * upper.fun
    assert fit.values["relation.log_break"] == pytest.approx(lower.x, abs=2e-3)
    assert fit.values["relation.sigma"] == pytest.approx(np.sqrt(lower.fun / SIZE), rel=1e-4)


def test_contours_lie_at_their_level():
    data = simulate_linear_data(SIZE)
    changes = {"fit": {"contours": [["relation.alpha", "relation.beta"]], "screen": False}}
    fit, variance = jaxsel.load(build_linear_config(), data, changes).fit(), fit_least_squares(data)[2] ** 2
    for entry, vertices in zip(fit.summary()["contours"], fit.arrays["contours"].values(), strict=True):
        residuals = data["log_mbh"] - vertices[:, :1] - vertices[:, 1:] * (data["log_host"] - 11)
        deviance = SIZE * np.log(np.mean(residuals**2, axis=1) / variance)
        np.testing.assert_allclose(deviance, entry["delta_deviance"], rtol=0.01)
