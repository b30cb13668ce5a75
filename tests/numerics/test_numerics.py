import subprocess
import sys

import jax
import numpy as np
import pytest
from scipy import integrate, interpolate, special, stats

from jaxsel.numerics import xla_workarounds
from jaxsel.numerics.blocks import sum_in_blocks
from jaxsel.numerics.buckets import round_up_to_bucket
from jaxsel.numerics.cutoff import Cutoff
from jaxsel.numerics.factors import Factor, Window
from jaxsel.numerics.interpolation import interpolate_cubic, interpolate_multilinear
from jaxsel.numerics.quadrature import AdaptiveGaussRule, Breakpoint, CompositeGaussRule, SplitGaussRule
from jaxsel.numerics.quantiles import MAX_DEVIATE, tabulate_quantiles
from jaxsel.numerics.special import log_ndtr, log_normal_between, log_schechter
from jaxsel.numerics.xla_workarounds import log

pytestmark = pytest.mark.usefixtures("x64")


def build_schechter(slope):
    return Factor.from_log_function(lambda x: log_schechter(x, 0.0, slope, 1.0), peak=Breakpoint(0.0, 0.43))


def test_log_ndtr_and_its_slope_far_into_the_tails():
    x = np.concatenate([-np.geomspace(1e3, 1e-3, 300), np.linspace(0, 40, 200)])
    value, slope = jax.jit(jax.vmap(jax.value_and_grad(log_ndtr)))(x)
    np.testing.assert_allclose(value, special.log_ndtr(x), rtol=1e-12, atol=1e-10)
    np.testing.assert_allclose(slope, np.exp(stats.norm.logpdf(x) - special.log_ndtr(x)), rtol=1e-8, atol=1e-300)


def test_log():
    x = np.geomspace(1e-300, 1e300, 2001)
    np.testing.assert_allclose(log(x), np.log(x), rtol=1e-15, atol=1e-13)
    assert np.isnan(log(np.array([np.nan, np.inf]))).all()


def test_window_keeps_precision_in_both_tails():
    low, high = np.array([-1.0, 30.0, -31.0]), np.array([2.0, 31.0, -30.0])
    expected = [np.log(special.ndtr(2) - special.ndtr(-1)), special.log_ndtr(-30), special.log_ndtr(-30)]
    np.testing.assert_allclose(jax.jit(log_normal_between)(low, high), expected, rtol=1e-9)


@pytest.mark.parametrize(
    ("rule", "window_widths"),
    [
        (AdaptiveGaussRule(7), [0.3, 1.0]),
        (SplitGaussRule(12), [1e-7, 0.01, 0.1, 0.2, 1.0]),
        (CompositeGaussRule(4), [1e-7, 0.01, 0.2, 5.0]),
    ],
    ids=str,
)
def test_rules_and_their_gradients_against_scipy(rule, window_widths):
    def compute_actual(edge, width):
        return (
            Factor.normal(-0.2, 0.3) * build_schechter(-1.3) * Factor(windows=(Window(edge, None, width),))
        ).log_integral(rule)

    def compute_expected(edge, width):
        def f(x):
            return stats.norm.pdf(x, -0.2, 0.3) * 10 ** (-0.3 * x) * np.exp(-(10**x)) * special.ndtr((x - edge) / width)

        return np.log(integrate.quad(f, -3, 2, points=np.clip(edge + width * np.array([-6, 0, 6]), -2, 1))[0])

    edges, widths = (grid.ravel() for grid in np.meshgrid([-0.8, -0.2, 0.3], window_widths))
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(compute_actual)))(edges, widths)
    for edge, width, value, slope in zip(edges, widths, values, slopes, strict=True):
        assert value == pytest.approx(compute_expected(edge, width), abs=5e-5)
        assert slope == pytest.approx(
            (compute_expected(edge + 1e-4, width) - compute_expected(edge - 1e-4, width)) / 2e-4, 5e-3, 1e-3
        )


def test_cutoff_log_mean_and_gradient():
    def compute_expected(mean, variance):
        x, weights = np.polynomial.hermite_e.hermegauss(200)
        return special.logsumexp(-np.exp(mean + np.sqrt(variance) * x), b=weights / weights.sum())

    means, variances = (grid.ravel() for grid in np.meshgrid([-400.0, -12, -3, -1, 0, 1, 3], [1e-9, 0.01, 0.3, 1]))
    values, slopes = jax.jit(jax.vmap(jax.value_and_grad(Cutoff(0.0, 1.0).log_mean, (0, 1))))(means, variances)
    for mean, variance, value, d_mean, d_variance in zip(means, variances, values, *slopes, strict=True):
        assert value == pytest.approx(compute_expected(mean, variance), abs=2e-5)
        step = (compute_expected(mean + 1e-5, variance) - compute_expected(mean - 1e-5, variance)) / 2e-5
        assert d_mean == pytest.approx(step, abs=1e-4)
        if variance > 1e-3:
            step = (compute_expected(mean, variance + 1e-5) - compute_expected(mean, variance - 1e-5)) / 2e-5
            assert d_variance == pytest.approx(step, abs=2e-4)


def test_integrand_that_is_zero_at_its_limit():
    shapes = np.array([0.5, 3.0, 20.0])

    def compute_actual(rate):
        rising = Factor.from_log_function(lambda x: log(jax.numpy.maximum(x, 1e-150)), peak=Breakpoint(0.0, 0.4))
        return (rising * Factor(slope=-rate, low=0.0 * rate) * Factor.normal(0.0, 0.5)).log_integral(
            AdaptiveGaussRule(7)
        )

    expected = [integrate.quad(lambda x, k=k: x * np.exp(-k * x) * stats.norm.pdf(x, 0, 0.5), 0, 5)[0] for k in shapes]
    np.testing.assert_allclose(jax.jit(compute_actual)(shapes), np.log(expected), atol=1e-4)


def test_sum_in_blocks_value_gradient_and_hessian():
    rng = np.random.default_rng(0)
    x, weight = rng.normal(size=103), rng.uniform(size=103)

    def total(a):
        return sum_in_blocks(lambda p, rows: p[1] * (p[0] * rows["x"]) ** 3, (a, 2.0), {"x": x, "weight": weight}, 10)

    actual = jax.jit(lambda a: (total(a), jax.grad(total)(a), jax.hessian(total)(a)))(1.5)
    np.testing.assert_allclose(actual, 2 * weight @ x**3 * np.array([1.5**3, 3 * 1.5**2, 6 * 1.5]))


def test_sum_in_blocks_skips_blocks_of_zero_weight():
    rows = {"x": np.repeat([1.0, np.nan, 2.0], 20), "weight": np.repeat([1.0, 0.0, 3.0], 20)}
    actual = jax.value_and_grad(lambda a: sum_in_blocks(lambda a, rows: a**2 * rows["x"], a, rows, 10))(2.0)
    assert actual == (560, 560)


def test_divergent_integral_is_infinite():
    slopes = np.array([-0.5, -0.9, -1.0, -1.3])
    values = jax.jit(jax.vmap(lambda slope: build_schechter(slope).log_integral(CompositeGaussRule(4))))(slopes)
    np.testing.assert_allclose(values[:2], special.gammaln(slopes[:2] + 1) - np.log(np.log(10)), atol=1e-5)
    assert np.isposinf(values[2:]).all()


def test_quantiles_of_a_schechter_function():
    table, _ = jax.jit(lambda: tabulate_quantiles(build_schechter(1.0)))()
    levels = stats.gamma(2).cdf(10 ** np.asarray(table))
    np.testing.assert_allclose(levels, special.ndtr(np.linspace(-MAX_DEVIATE, MAX_DEVIATE, 65)), atol=2e-4)


def test_interpolation():
    rng = np.random.default_rng(0)
    knots, values = np.sort(rng.uniform(0, 5, 9)), rng.normal(size=9)
    x = np.linspace(knots[0], knots[-1], 50)
    spline = interpolate.CubicHermiteSpline(knots, values, np.gradient(values, knots))
    np.testing.assert_allclose(jax.jit(interpolate_cubic)(x, knots, values), spline(x), atol=1e-12)
    table, at = rng.normal(size=(4, 5)), rng.uniform(0, 3, (2, 20))
    expected = interpolate.interpn((np.arange(4), np.arange(5)), table, at.T)
    np.testing.assert_allclose(jax.jit(interpolate_multilinear)(table, *at), expected, atol=1e-12)


def test_bucket_count_and_padding_are_bounded():
    sizes = np.arange(32, 100_000)
    buckets = np.array([round_up_to_bucket(int(size)) for size in sizes])
    assert (buckets >= sizes).all() and (buckets < 1.25 * sizes).all()
    assert len(set(buckets)) < 50


@pytest.mark.skipif(not xla_workarounds.MEMORY_MAPS_PATH.exists(), reason="only Linux limits memory maps")
def test_clearing_caches_releases_memory_maps():
    code = """
import jax, jaxsel.numerics.xla_workarounds as c
count = lambda: c.MEMORY_MAPS_PATH.read_bytes().count(b"\\n")
sine = jax.jit(jax.numpy.sin)
sine(1.0)
before = count()
[sine(jax.numpy.ones(n)) for n in range(1, 30)]
c.clear_caches_near_mmap_limit()
grown, c.MAX_MEMORY_MAPS = count(), before
c.clear_caches_near_mmap_limit()
assert count() - before < (grown - before) / 3
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("has_high_end", [False, True])
def test_windowed_cutoff_and_its_gradient_match_quadrature(has_high_end):
    # By row: mean, width, break, low end, the window's width and gain. The last two ends are sharp, or in the tail.
    points = np.array(
        [[0.1, 0.3, 0.3, -0.2, 0.3, 1.0], [-0.2, 0.2, -0.4, -0.3, 1e-3, -0.7], [0.0, 0.25, 0.8, 0.9, 0.05, 1.2]]
    )

    def integrate_series(point):
        mean, width, knee, low, error, gain = point
        window = Window(low, low + 0.5 if has_high_end else None, error, gain)
        factor = Factor.normal(mean, width) * Factor.schechter(knee, -1.0, 1.0) * Factor(windows=(window,))
        return factor.log_integral(AdaptiveGaussRule(7), is_narrow=True).sum()

    def integrate_grid(mean, width, knee, low, error, gain):
        x = np.linspace(-3, 3, 60_001)
        window = special.ndtr((gain * x - low) / error) - has_high_end * special.ndtr((gain * x - low - 0.5) / error)
        density = np.exp(-0.5 * ((x - mean) / width) ** 2 - 10 ** (x - knee)) / (width * np.sqrt(2 * np.pi))
        return np.log(np.trapezoid(density * window, x))

    value_and_grad = jax.jit(jax.value_and_grad(integrate_series))
    for point in points:
        value, gradient = value_and_grad(point[:, None])
        differences = [integrate_grid(*point + step) - integrate_grid(*point - step) for step in 1e-5 * np.eye(6)]
        assert value == pytest.approx(integrate_grid(*point), abs=1e-4)
        assert gradient.ravel() == pytest.approx(np.array(differences) / 2e-5, rel=2e-3, abs=1e-3)
