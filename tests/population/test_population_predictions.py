"""The tables and figures of a population that two surveys observe, against brute force."""

import itertools
import re

import jax
import numpy as np
import pytest
from astropy.cosmology import FlatLambdaCDM
from cases import opt_in
from population_oracle import Oracle
from scipy.integrate import quad
from scipy.stats import poisson

import jaxsel
from jaxsel import InputError, plots
from jaxsel.analysis.mocks import build_simulator
from jaxsel.files.overrides import apply_overrides, expand_dotted_keys
from jaxsel.parts.tree import convert_to_float64
from jaxsel.population.quantities import LuminosityFunction, RadiativeEfficiency
from jaxsel.population.vmax import VmaxMassFunction

pytestmark = pytest.mark.slow

K_CORRECTION = {"z": [0.0, 2.0], "k_correction": [0.4, -0.2]}
LINES = {"hbeta": {"z": [0.0, 0.75], "scatter": 0.35}, "mgii": {"z": [0.75, 2.0]}}
SAMPLES = {
    "wide": {"survey": {"z": [0.3, 1.0], "i_mag": [5.0, 19.5], "area_deg2": 60.0, "k_correction": K_CORRECTION}},
    "deep": {
        "survey": {"z": [0.5, 1.2], "log_l2500_min": 44.3, "area_deg2": 6.0},
        "mass_error": {"scatter": 0.3, "lines": LINES},
    },
}
TRUTH = {
    "black_holes.log_norm": -4.5,
    "black_holes.log_knee_z": 1.5,
    "eddington.mean": -1.3,
    "samples.deep.mass_error.lines.mgii.bias": 0.2,
}
CONFIG = apply_overrides(
    {
        "model": "population",
        "disc": {"kind": "bolometric", "bolometric_correction": 5.0},
        "black_holes": {"log_knee": 7.8, "slope": -1.3, "cutoff": 0.5, "evolution": 1.0},
        "eddington": {"width": 0.4, "mass_slope": 0.2, "mean_z": 1.0},
        "mass_error": {"scatter": 0.3},
        "samples": SAMPLES,
        "mock": {"truth": expand_dotted_keys(TRUTH)},
        "fit": {"starts": 1, "intervals": False, "screen": False},
    },
    expand_dotted_keys({name: {"start": value - 0.1} for name, value in TRUTH.items()}),
)


@pytest.fixture(scope="module")
def catalogue():
    return jaxsel.load(CONFIG).mock()


@pytest.fixture(scope="module")
def fit(catalogue):
    return jaxsel.load(CONFIG, catalogue).fit()


def build_oracle(values, sample="wide"):
    config = apply_overrides(CONFIG, expand_dotted_keys(values))
    return Oracle(config | config["samples"][sample])


def test_fit_of_two_surveys_matches_brute_force_and_recovers_truth(fit, catalogue):
    assert fit.status == "converged"
    for name, entry in fit.summary()["parameters"].items():
        assert entry["value"] == pytest.approx(TRUTH[name], abs=3.5 * entry["error"])
    oracles = {sample: build_oracle(fit.values, sample) for sample in SAMPLES}
    objects = zip(*(catalogue[name] for name in ("sample", "z", "log_mbh", "log_l2500")), strict=True)
    counts = [oracle.compute_moments(4)[0] for oracle in oracles.values()]
    expected = sum(oracles[sample].log_observed(*row) for sample, *row in objects) - sum(counts)
    assert fit.log_likelihood == pytest.approx(expected, abs=2e-4 * len(catalogue["z"]))
    assert sum(counts) == pytest.approx(len(catalogue["z"]), rel=1e-3)

    table = fit.predict("counts")
    assert list(table["sample"]) == list(SAMPLES)
    np.testing.assert_allclose(table["value"], counts, rtol=1e-3)


def compute_function(oracle, name, x, z):
    """Return the projection of n on the column `name`, at `x`."""
    if name == "log_l2500":
        return oracle.integrate_over_mass(z, x)
    integrand, low, high = {
        "log_mbh": (lambda log_edd: oracle.compute_density(x, log_edd, z), -2, 0),
        "log_edd": (lambda mu: oracle.compute_density(mu, x, z), 6.5, 10.5),
        "log_lbol": (
            lambda mu: oracle.compute_density(mu, x - 38.1 - mu, z),
            *np.clip([x - 38.1, x - 36.1], 6.5, 10.5),
        ),
    }[name]
    return quad(integrand, low, high, epsabs=0, epsrel=1e-7)[0] * oracle.compute_evolution(z)


@pytest.mark.parametrize(
    ("quantity", "name", "grid"),
    [
        ("mass_function", "log_mbh", [6.5, 8.5, 10.4]),
        ("eddington_distribution", "log_edd", [-2.0, -1.0, 0.0]),
        ("luminosity_function", "log_l2500", [42.5, 45.0, 47.0]),
        ("luminosity_function", "log_lbol", [43.0, 45.7, 48.0]),
    ],
)
def test_function_and_band_match_brute_force(fit, quantity, name, grid):
    table = fit.predict(quantity, z=[0.6, 2.0], grid={name: grid})
    # The sample reaches the Eddington limit, but no other end of a range, and not z = 2.
    assert list(table["in_data_range"]) == [False, True, name == "log_edd"] + [False] * 3

    def evaluate(theta):
        oracle = build_oracle(dict(zip(fit.values, theta, strict=True)))
        return np.log([compute_function(oracle, name, x, z) for x, z in zip(table[name], table["z"], strict=True)])

    best = np.array([*fit.values.values()])
    middle, *shifted = map(evaluate, [best, *(best + 1e-4 * np.linalg.cholesky(fit.covariance).T)])
    error = np.linalg.norm(np.array(shifted) - middle, axis=0) / 1e-4
    np.testing.assert_allclose(np.log(table["value"]), middle, atol=1e-4)
    for column, deviate in {"lower_95": -1.96, "lower": -1, "upper": 1, "upper_95": 1.96}.items():
        np.testing.assert_allclose(np.log(table[column] / table["value"]), deviate * error, rtol=3e-3)


def test_eddington_distribution_at_given_mass_is_normalised(fit):
    table = fit.predict("eddington_distribution", z=1.0, grid={"log_edd": [-1.5, -0.5], "log_mbh": 9.0})
    oracle = build_oracle(fit.values)
    density = oracle.compute_density(9.0, np.array([-1.5, -0.5]), 1.0) * oracle.compute_evolution(1.0)
    np.testing.assert_allclose(table["value"], density / compute_function(oracle, "log_mbh", 9.0, 1.0), rtol=1e-5)


@pytest.mark.usefixtures("x64")
def test_thermal_disc_luminosity_function_and_efficiency_match_brute_force():
    changes = {"disc.kind": "power_law", "efficiency": {"log_norm": -1.0, "slope": 0.5, "scatter": 0.15}}
    config = apply_overrides(build_oracle(TRUTH).config, expand_dotted_keys(changes))
    model, oracle = jaxsel.load(config).model.split_by_sample()["wide"], Oracle(config)
    points = {"log_l2500": np.array([44.0, 45.8, 49.5]), "z": np.array([0.4, 1.0, 1.0])}
    function = LuminosityFunction.build(model)
    actual = function.transform(jax.jit(type(function).__call__)(function, convert_to_float64(model), points))
    expected = [oracle.integrate_over_mass(z, log_l) for log_l, z in zip(*points.values(), strict=True)]
    np.testing.assert_allclose(actual, expected, rtol=5e-4)

    efficiency, log_mbh = RadiativeEfficiency.build(model), np.array([6.5, 8.4, 10.5])
    assert efficiency.transform(efficiency(model, {"log_mbh": log_mbh})) == pytest.approx([0.038, 10**-0.8, 0.42])


@pytest.mark.parametrize(
    ("quantity", "name"),
    [("mass_function", "log_mbh"), ("eddington_distribution", "log_edd"), ("luminosity_function", "log_l2500")],
)
def test_vmax_matches_sum_over_objects(fit, catalogue, quantity, name):
    table = fit.predict(f"vmax_{quantity}", z=[0.4, 0.8, 1.2])
    assert table["count"].sum() == np.sum(catalogue["z"] >= 0.4)
    values = (catalogue | {"log_edd": catalogue["log_l2500"] + np.log10(5) - 38.1 - catalogue["log_mbh"]})[name]
    for near, far in itertools.pairwise([0.4, 0.8, 1.2]):
        z, volumes = near + (far - near) * (np.arange(4000) + 0.5) / 4000, 0
        shells = FlatLambdaCDM(70, 0.3).differential_comoving_volume(z).value * (np.pi / 180) ** 2 * (z[1] - z[0])
        for sample, (survey, *_) in ((sample, tables.values()) for sample, tables in SAMPLES.items()):
            is_visible = catalogue["log_l2500"][:, None] >= build_oracle(TRUTH, sample).compute_faint_limit(z)
            volumes += (is_visible * (z > survey["z"][0]) * (z < survey["z"][1]) * shells).sum(1) * survey["area_deg2"]
        for row in table[table["z_low"] == near]:
            low, high = row[f"{name}_low"], row[f"{name}_high"]
            mask = (values >= low) & (values < high) & (catalogue["z"] >= near) & (catalogue["z"] < far)
            weights = 1 / volumes[mask] / (high - low)
            assert (row["value"], row["error"]) == pytest.approx(
                (weights.sum(), np.linalg.norm(weights)), rel=5e-3, abs=0
            )


def test_vmax_limits_are_poisson_in_a_volume_limited_sample(fit):
    table = fit.predict("vmax_luminosity_function", sample="deep", grid=[44.3, 44.6, 45.3, 47.5, 48.0])
    occupied, empty = table[:3], table[3]
    count, unit = occupied["count"], occupied["value"] / occupied["count"]
    for suffix, probability in (("", 0.158655), ("_95", 0.025)):
        np.testing.assert_allclose(poisson.sf(count - 1, occupied[f"lower{suffix}"] / unit), probability, rtol=1e-6)
        np.testing.assert_allclose(poisson.cdf(count, occupied[f"upper{suffix}"] / unit), probability, rtol=1e-6)
    assert list(table["in_data_range"]) == [True, True, True, False] and empty["value"] == empty["count"] == 0


@pytest.mark.usefixtures("x64")
def test_expected_vmax_is_the_mean_of_mocks():
    setup, mock_count = jaxsel.load(CONFIG).setup, 200
    simulator = build_simulator(setup, truth := setup.build_truth())
    mocks = jax.jit(lambda draw: jax.lax.map(draw, jax.random.split(jax.random.key(0), mock_count)))(simulator)
    rows = {
        sample: {name: column[mock["weight"] > 0] for name, column in mock.items()}
        for sample, mock in jax.device_get(mocks).items()
    }
    edges = {"log_mbh": np.arange(7.0, 10.1, 0.5), "z": np.array([0.3, 0.7, 1.2])}
    table = VmaxMassFunction().tabulate(truth.split_by_sample(), rows, edges)
    assert np.all(np.abs(table["value"] - mock_count * table["expected"]) < 4 * table["error"])


@pytest.mark.parametrize(
    ("quantity", "arguments", "message"),
    [
        ("efficiency", {}, "disc.kind: .* has no efficiency"),
        ("mass_function", {"grid": [8.0, 11.0]}, "log_mbh = 11 is outside black_holes.range"),
        ("eddington_distribution", {"grid": 0.5}, "outside eddington.range"),
        ("luminosity_function", {"grid": 30.0}, "outside the luminosities that black_holes.range"),
        ("vmax_mass_function", {"z": 0.6}, "takes the edges of its bins in z"),
        ("vmax_mass_function", {"z": [0.1, 0.6]}, "z = 0.1 is outside survey.z"),
        ("vmax_mass_function", {"changes": {"disc.bolometric_correction": 4.0}}, "changes: does not apply"),
    ],
)
def test_invalid_request_is_rejected(fit, quantity, arguments, message):
    with pytest.raises(InputError, match=message):
        fit.predict(quantity, **arguments)


def test_distributions_figure_draws_the_tables(fit):
    assert "efficiency" not in plots.kinds(fit)
    first_panel = fit.plot(kind="distributions").axes[0]
    edges = re.fullmatch(r"\$(.*) \\leq z < (.*)\$", first_panel.figure.axes[2].texts[0].get_text()).groups()
    lines = {line.get_label(): line.get_ydata() for line in first_panel.lines}
    binned = fit.predict("vmax_mass_function", z=np.array(edges, float))
    np.testing.assert_allclose(lines["Intrinsic"], np.log10(fit.predict("mass_function", z=binned["z"][0])["value"]))
    np.testing.assert_allclose(first_panel.containers[0][0].get_ydata(), np.log10(binned["value"][binned["count"] > 0]))


@opt_in
def test_batch_check_and_posterior_of_two_surveys(fit, catalogue):
    (run,) = jaxsel.load(CONFIG, changes={"batch.realisations": 300}).batch().runs
    for name, entry in run["parameters"].items():
        assert entry["coverage"] == pytest.approx(0.683, abs=0.09), name
    checked = jaxsel.load(CONFIG, catalogue, {"fit.check": True, "fit.mocks": 100}).fit().summary()["tests"]
    assert checked["goodness_of_fit"]["p_value"] > 0.02 and "no_evolution" in checked
    posterior = jaxsel.load(CONFIG, catalogue).sample()
    sampled, fitted = (result.predict("mass_function", grid=[8.0, 9.0]) for result in (posterior, fit))
    np.testing.assert_allclose(sampled["upper"] / sampled["lower"], fitted["upper"] / fitted["lower"], rtol=0.05)
    assert [axes.get_title() for axes in posterior.plot().axes] == list(SAMPLES)
