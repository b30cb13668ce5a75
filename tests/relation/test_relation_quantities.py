"""The relation's predictions, against sums over dense grids in NumPy."""

import json
from pathlib import Path

import numpy as np
import pytest
from astropy.cosmology import FlatLambdaCDM
from prediction_cases import build_fit
from scipy.stats import norm

import jaxsel
from jaxsel import InputError
from jaxsel.files.overrides import apply_overrides

ALPHA = 8.4
CONFIG = {
    "model": "relation",
    "imf": "chabrier",
    "relation": {"alpha": {"start": 8.0}, "beta": 1.1, "sigma": 0.35, "gamma": 0.6, "pivot": 11.0},
    "hosts": {"name": "fontana2006"},
    "eddington": {"mean": -1.1, "width": 0.4, "mean_z": 0.8},
    "active_fraction": {"log_norm": -1.3, "slope": -0.2},
    "mass_error": {"scatter": 0.3, "bias": 0.1},
    "survey": {"log_lbol_min": 45.2, "z": [0.9, 2.1], "area_deg2": 3.0},
}
EXTENDED_CONFIG = apply_overrides(
    CONFIG,
    {
        "relation": {"log_break": 10.6, "beta_high": 1.5, "outlier_fraction": 0.1, "outlier_sigma": 0.8},
        "hosts": {"log_min": 9.0},
    },
) | {"eddington": {"kind": "schechter", "log_knee": -1.0, "slope": -1.4, "mass_slope": 0.2, "range": [-2.5, 0.0]}}


def build_midpoints(low, high, count):
    step = (high - low) / count
    return low + step * (np.arange(count) + 0.5), step


class Oracle:
    """The two configs' densities, written out from their definitions."""

    def __init__(self, is_extended):
        self.is_extended = is_extended
        self.s, self.host_step = build_midpoints(9.0 if is_extended else 2.0, 13.0, 1100)
        self.mu, self.mass_step = build_midpoints(4.0, 13.0, 900)

    def compute_hosts(self, z):
        u = self.s + 0.24 - (11.16 + 0.17 * z - 0.07 * z**2)  # on Salpeter's IMF
        return np.log(10) * 0.0035 * (1 + z) ** -2.2 * 10 ** ((-0.18 - 0.082 * z) * u) * np.exp(-(10**u))

    def compute_relation(self, mu, z, alpha=ALPHA):
        """Return g, with the axes (μ, s)."""
        residual = np.asarray(mu)[:, None] - (alpha + 1.1 * (self.s - 11) + 0.6 * np.log10(1 + z))
        if not self.is_extended:
            return norm.pdf(residual, 0, 0.35)
        residual = residual - 0.4 * np.maximum(self.s - 10.6, 0)
        return 0.9 * norm.pdf(residual, 0, 0.35) + 0.1 * norm.pdf(residual, 0, 0.8)

    def compute_mass_function(self, mu, z, host_factor=1.0, alpha=ALPHA):
        return self.compute_relation(mu, z, alpha) @ (self.compute_hosts(z) * host_factor) * self.host_step

    def compute_active(self, mu, z, host_factor=1.0):
        return self.compute_mass_function(mu, z, host_factor) * 10 ** (-1.3 - 0.2 * (np.asarray(mu) - 8))

    def compute_ratios(self, log_edd, mu, z):
        if not self.is_extended:
            return norm.pdf(log_edd, -1.1 + 0.8 * np.log10((1 + z) / 1.6), 0.4)

        def compute_shape(log_edd, mu):
            u = log_edd - 0.2 * (mu - 8) + 1.0
            return 10 ** (-0.4 * u) * np.exp(-(10**u))

        nodes, step = build_midpoints(-2.5, 0.0, 500)
        return compute_shape(log_edd, mu) / (compute_shape(nodes, np.asarray(mu)[..., None]).sum(-1) * step)

    def compute_luminosity_function(self, log_lbol, z):
        log_edd, step = build_midpoints(*((-2.5, 0.0) if self.is_extended else (-4.0, 2.0)), 500)
        mu = log_lbol - 38.1 - log_edd
        return self.compute_active(mu, z) @ self.compute_ratios(log_edd, mu, z) * step

    def compute_count(self, log_lbol_min, host_factor=1.0, mass_factor=1.0, min_mass=lambda log_lbol: -np.inf):
        low, high = (-2.5, 0.0) if self.is_extended else (-5.0, 2.0)
        fractions, step = build_midpoints(0, 1, 200)
        faintest = np.clip(log_lbol_min - 38.1 - self.mu, low, high)[:, None]
        log_edd, total = faintest + (high - faintest) * fractions, 0.0
        is_broad = norm.sf(min_mass(self.mu[:, None] + log_edd + 38.1), self.mu[:, None] + 0.1, np.hypot(0.3, 0.1))
        for node, weight in zip(*np.polynomial.legendre.leggauss(5), strict=True):
            z = 1.5 + 0.6 * node
            detected = (self.compute_ratios(log_edd, self.mu[:, None], z) * is_broad * (high - faintest)).sum(1) * step
            density = self.compute_active(self.mu, z, host_factor) @ (detected * mass_factor) * self.mass_step
            total += 0.6 * weight * density * FlatLambdaCDM(70, 0.3).differential_comoving_volume(z).value
        return total * 3.0 * np.radians(1) ** 2


@pytest.fixture(
    scope="module", params=[False, pytest.param(True, marks=pytest.mark.extended)], ids=["plain", "extensions"]
)
def case(request):
    return build_fit(EXTENDED_CONFIG if request.param else CONFIG, {"relation.alpha": ALPHA}), Oracle(request.param)


@pytest.fixture(scope="module")
def fit():
    return build_fit(CONFIG, {"relation.alpha": ALPHA})


def test_expected_count_matches_reference():
    cases = json.loads((Path(__file__).parents[1] / "reference" / "extensions.json").read_text("utf-8"))
    (case,) = (case for case in cases if "expected_count" in case and case["config"]["model"] == "relation")
    assert jaxsel.load(case["config"]).expected_count() == pytest.approx(case["expected_count"], rel=1e-5)


def test_mass_functions(case):
    (fit, oracle), grid = case, [6.0, 7.3, 8.4, 9.6, 10.5]
    total = fit.predict("mass_function", z=[0.6, 1.5], grid=grid)
    expected = np.concatenate([oracle.compute_mass_function(grid, z) for z in (0.6, 1.5)])
    assert np.array(total["value"]) == pytest.approx(expected, rel=3e-4, abs=0)
    assert list(total["in_data_range"]) == [False] * 7 + [True, False, False]
    # Alpha only shifts the function, so the band's ends are the function at the ends of alpha's interval.
    ends = np.sort([oracle.compute_mass_function(grid, 1.5, alpha=ALPHA + step) for step in (-0.1, 0.1)], axis=0)
    assert np.array([total["lower"][7:], total["upper"][7:]]) == pytest.approx(ends[:, 2:], rel=3e-4, abs=0)
    active = fit.predict("active_mass_function", z=1.5, grid=grid)
    assert np.array(active["value"]) == pytest.approx(oracle.compute_active(grid, 1.5), rel=3e-4, abs=0)


def test_luminosity_function(case):
    (fit, oracle), grid = case, [43.5, 45.0, 46.2, 47.5]
    expected = [oracle.compute_luminosity_function(log_lbol, 1.2) for log_lbol in grid]
    table = fit.predict("luminosity_function", z=1.2, grid=grid)
    assert np.array(table["value"]) == pytest.approx(expected, rel=5e-4, abs=0)
    assert list(table["in_data_range"]) == [False, False, True, False]


def test_luminosity_function_at_2500_angstroms(fit):
    photometry = jaxsel.load(fit).model.survey.build_photometry(jaxsel.load(fit).model.cosmology)
    log_lbol = photometry.convert(45.0, "log_l2500", "log_lbol")
    (row,) = fit.predict("luminosity_function", z=1.2, grid={"log_l2500": 45.0})
    assert row["log_l2500"] == 45
    assert row["value"] == pytest.approx(Oracle(False).compute_luminosity_function(log_lbol, 1.2), rel=5e-4, abs=0)


def test_eddington_distribution(case):
    (fit, oracle), grid = case, np.array([-2.4, -1.0, -0.1])
    table = fit.predict("eddington_distribution", z=1.8, grid={"log_edd": grid, "log_mbh": 9.0})
    assert np.array(table["value"]) == pytest.approx(oracle.compute_ratios(grid, 9.0, 1.8), rel=1e-4)


def test_counts(case):
    fit, oracle = case
    (same,), (deeper,) = fit.predict("counts"), fit.predict("counts", changes={"survey.log_lbol_min": 44.0})
    assert same["value"] == pytest.approx(oracle.compute_count(45.2), rel=5e-4)
    assert deeper["value"] == pytest.approx(oracle.compute_count(44.0), rel=5e-4)
    assert same["lower_95"] < same["lower"] < same["value"] < same["upper"] < same["upper_95"]
    assert (same["in_data_range"], deeper["in_data_range"]) == (True, False)


@pytest.mark.extended
def test_counts_with_cuts_use_the_errors_of_the_sample(fit):
    oracle, changes = Oracle(False), {"survey.log_host_range": [10.5, 11.2], "survey.log_mbh_range": [8.3, np.inf]}
    host_factor = norm.cdf(11.2, oracle.s, 0.2) - norm.cdf(10.5, oracle.s, 0.2)
    mass_factor = norm.sf(8.3, oracle.mu + 0.1, np.hypot(0.3, 0.1))
    (row,) = fit.predict("counts", changes=changes)
    assert row["value"] == pytest.approx(oracle.compute_count(45.2, host_factor, mass_factor), rel=5e-4)


@pytest.mark.extended
def test_counts_with_a_minimum_line_width(fit):
    (row,) = fit.predict("counts", changes={"survey.fwhm_min": 3000, "survey.virial": [6.5, 0.5]})
    expected = Oracle(False).compute_count(
        45.2, min_mass=lambda log_lbol: 6.5 + 0.5 * (log_lbol - 44) + 2 * np.log10(3)
    )
    assert row["value"] == pytest.approx(expected, rel=5e-4)


def test_objects_follow_the_distribution_given_the_host(case):
    fit, oracle = case
    lower, upper = np.array([0.3, 0.05, 0.2, 0.3]), np.array([0.3, 0.05, 0.5, 0.3])
    data = {"z": [1.2] * 4, "log_host": [11.6, 10.2, 10.6, 10.4], "log_host_err_lo": lower, "log_host_err_hi": upper}
    data["host_is_limit"] = [0, 0, 0, int(oracle.is_extended)]  # only it has a lowest host
    table = fit.predict("objects", data=data, changes={"relation.alpha": ALPHA})
    for row in table:
        distance = oracle.s - row["log_host"]
        likelihood = norm.pdf(distance / np.where(distance < 0, row["log_host_err_lo"], row["log_host_err_hi"]))
        likelihood = norm.cdf(-distance / 0.3) if row["host_is_limit"] else likelihood
        cumulative = np.cumsum(oracle.compute_mass_function(oracle.mu, 1.2, likelihood))
        levels = np.array([0.025, 0.158655, 0.5, 0.841345, 0.975])
        expected = np.interp(levels, cumulative / cumulative[-1], oracle.mu + oracle.mass_step / 2)
        assert [row[name] for name in ("lower", "value", "upper")] == pytest.approx(expected[1:4], abs=1e-3)
        assert [row["lower_95"], row["upper_95"]] == pytest.approx(expected[[0, 4]], abs=1e-2)


def test_object_with_an_upper_limit_needs_a_lowest_host(fit):
    with pytest.raises(InputError, match="diverges"):
        fit.predict(
            "objects", data={"log_host": [10.0, 10.0], "log_host_err": [0.2, 0.2], "host_is_limit": [1, 0]}, z=1
        )


@pytest.mark.parametrize(
    ("quantity", "changes", "key"),
    [
        ("mass_function", {"hosts.name": "weibel2024"}, "hosts.log_norm"),
        ("counts", {"hosts": {"kind": "gaussian", "mean": 10.5, "width": 0.4}}, "hosts.log_norm"),
        ("counts", {"active_fraction.log_norm": False}, "active_fraction.log_norm"),
        ("active_mass_function", {"active_fraction": False}, "active_fraction.log_norm"),
        ("luminosity_function", {"eddington.kind": "none"}, "eddington.kind"),
        (
            "eddington_distribution",
            {"eddington": {"kind": "schechter", "log_knee": -1, "slope": -1.2}},
            "eddington.range",
        ),
        ("counts", {"survey.area_deg2": False}, "survey.area_deg2"),
        ("counts", {"survey.z": False}, "survey.z"),
        ("counts", {"survey.log_lbol_min": False}, "survey.log_lbol_min"),
        ("counts", {"survey.fwhm_min": 1000}, "survey.virial"),
        ("counts", {"survey.z": [3, 5]}, "hosts.name"),
    ],
)
def test_missing_key_is_named(fit, quantity, changes, key):
    with pytest.raises(InputError) as error:
        fit.predict(quantity, changes=changes)
    assert error.value.key == key


def test_duty_cycle_above_one_is_reported(fit):
    assert not fit.predict("active_mass_function", grid=[8.0]).meta["notes"]
    (in_sample,) = fit.predict("active_mass_function", grid=[9.0], changes={"active_fraction.log_norm": 0}).meta[
        "notes"
    ]
    assert "duty cycle is 1.26 at log_mbh = 7.50" in in_sample
    (on_grid,) = fit.predict("active_mass_function", grid=[1.0]).meta["notes"]
    assert "duty cycle is 1.26 at log_mbh = 1.00" in on_grid


def test_published_double_schechter_function_has_its_normalisation():
    hosts = jaxsel.load(CONFIG, changes={"hosts.name": "baldry2012"}).model.hosts
    u = np.array([-1.5, 0.3])
    expected = np.log(10) * (3.96e-3 * 10 ** (0.65 * u) + 0.79e-3 * 10 ** (-0.47 * u)) * np.exp(-(10**u))
    assert np.exp(hosts.log_density(10.66 + u, 0.0) + hosts.compute_log_scale(0.0)) == pytest.approx(expected, rel=1e-5)
