import numpy as np
import pytest

from jaxsel.relation.defaults.deconvolution import HostSample

COUNT = 2000


def build_rows(values, error, **flags):
    return {"log_host": values, "log_host_err": np.full(len(values), error), "weight": np.ones(len(values))} | flags


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_two_components_are_recovered_through_errors_and_limits(unit):
    rng = np.random.default_rng(0)
    is_high = rng.random(COUNT) < 0.3
    measured = rng.normal(rng.normal(100 + 3.0 * is_high, np.where(is_high, 0.8, 0.5)), 0.4)
    flags = {"host_is_limit": measured < 99.7, "host_is_lower_limit": measured > 103.8}
    mixture = HostSample(build_rows(unit * measured.clip(99.7, 103.8), unit * 0.4, **flags), None).choose_mixture()
    assert mixture.means / unit == pytest.approx([100, 103], abs=0.08)
    assert mixture.widths / unit == pytest.approx([0.5, 0.8], abs=0.08)
    assert mixture.weights == pytest.approx([0.7, 0.3], abs=0.03)


def test_truncated_normal_needs_one_component():
    measured = np.random.default_rng(0).normal(0, np.hypot(1, 0.3), 4 * COUNT)
    mixture = HostSample(build_rows(measured[measured > -0.3], 0.3), (-0.3, np.inf)).choose_mixture()
    assert (*mixture.means, *mixture.widths) == pytest.approx((0, 1), abs=0.1)


def test_stray_point_gets_no_component():
    measured = np.append(np.random.default_rng(0).normal(size=100), 8.0)
    assert len(HostSample(build_rows(measured, 0.01), None).choose_mixture().means) == 1
