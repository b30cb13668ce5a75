import numpy as np
import pytest
from scipy import stats

from jaxsel.inference.bands import ConfidenceRegion, compute_linear_bands
from jaxsel.inference.summaries import ONE_SIGMA

UNBOUNDED = np.array([[-np.inf] * 2, [np.inf] * 2])
X = np.array([-3.0, 0.0, 0.99, 5.0])


def evaluate_line(theta):
    return theta[..., 0] + theta[..., 1] * X


def test_linear_function_has_the_bands_of_least_squares():
    best, covariance = np.array([8.0, 1.0]), 0.04 * np.array([[1, -0.99], [-0.99, 1]])
    errors = np.sqrt(covariance[0, 0] + 2 * X * covariance[0, 1] + X**2 * covariance[1, 1])
    inflation = stats.t.ppf(0.5 + ONE_SIGMA / 2, 8) * np.sqrt(10 / 8)  # of exact intervals, for 10 objects
    intervals = best + np.array([[-0.2], [0.2]]) * inflation
    region = ConfidenceRegion.build(best, covariance, intervals, UNBOUNDED, degrees_of_freedom=8)
    for fraction, band in region.compute_bands(evaluate_line, [ONE_SIGMA, 0.95]).items():
        half_width = stats.t.ppf(0.5 + fraction / 2, 8) * np.sqrt(10 / 8) * errors
        assert np.array(band) == pytest.approx(8 + X + np.outer([-1, 0, 1], half_width))
    (band,) = compute_linear_bands(best, covariance, evaluate_line, [ONE_SIGMA]).values()
    assert band.upper - band.middle == pytest.approx(errors, rel=1e-5)


def test_skewed_parameter_follows_its_interval_and_its_tail():
    best, intervals = np.array([1.0, 0.0]), np.array([[np.exp(-0.4), -1], [np.exp(0.4), 1]])
    region = ConfidenceRegion.build(best, np.diag([0.16, 1]), intervals, UNBOUNDED, degrees_of_freedom=10**6)
    inner, outer = region.compute_bands(lambda theta: np.log(theta[..., 0]), [ONE_SIGMA, 0.9545]).values()
    assert np.ravel(inner) == pytest.approx([-0.4, 0, 0.4])
    assert np.ravel(outer) == pytest.approx([-0.8, 0, 0.8], abs=0.06)


def test_flat_profile_of_another_parameter_changes_no_band():
    region = ConfidenceRegion.build(np.zeros(2), np.eye(2), np.array([[-1, -9], [1, 1]]), UNBOUNDED, 10**6)
    (band,) = region.compute_bands(lambda theta: theta[..., 0], [0.95]).values()
    assert np.ravel(band) == pytest.approx([-1.96, 0, 1.96], abs=1e-3)


def test_parameter_on_its_bound_has_a_one_sided_band():
    covariance, bounds = np.array([[0.01, np.nan], [np.nan, np.nan]]), np.array([[-9, 0], [9, 0.4]])
    region = ConfidenceRegion.build(np.array([8.0, 0.0]), covariance, np.array([[7.9, 0], [8.1, 0.3]]), bounds, 100)
    inner, outer = region.compute_bands(lambda theta: theta[..., 1] ** 2, [ONE_SIGMA, 0.95]).values()
    assert np.ravel(inner) == pytest.approx([0, 0, 0.3**2])
    assert np.ravel(outer) == pytest.approx([0, 0, 0.4**2])


def test_band_includes_an_extremum_inside_the_interval():
    region = ConfidenceRegion.build(np.zeros(2), np.eye(2), np.full((2, 2), np.nan), UNBOUNDED, 100)
    (band,) = region.compute_bands(lambda theta: -((theta[..., 0] - 0.35) ** 2), [ONE_SIGMA]).values()
    assert np.ravel(band) == pytest.approx([-(1.35**2), -(0.35**2), 0])
