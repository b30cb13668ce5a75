"""The bolometric disc, evolving knees, emission lines and several surveys."""

import json
from pathlib import Path

import jax
import numpy as np
import pytest
from population_oracle import Oracle

import jaxsel
from jaxsel import InputError
from jaxsel.files.overrides import apply_overrides
from jaxsel.parts.tree import convert_to_float64

CASES = [
    case
    for case in json.loads((Path(__file__).parents[1] / "reference" / "extensions.json").read_text())
    if case["config"]["model"] == "population"
]
CONFIG = CASES[1]["config"]
LINES = {"hbeta": {"z": [0.0, 0.75], "scatter": 0.25}, "mgii": {"z": [0.75, 9.0], "bias": 0.2, "luminosity_slope": 0.3}}
LINES_CONFIG = apply_overrides(CONFIG, {"mass_error": {"lines": LINES}})
# The knee of the mass function moves by 1.3 dex, and the flux limit by 3 dex.
WIDE_CONFIG = {
    "model": "population",
    "disc": {"kind": "power_law"},
    "efficiency": {"log_norm": -1.0, "slope": 0.3},
    "black_holes": {
        "log_norm": -5.0,
        "log_knee": 7.8,
        "slope": -1.3,
        "cutoff": 0.6,
        "log_knee_z": 2.0,
        "evolution": -4.0,
    },
    "eddington": {"mean": -1.3, "width": 0.35, "mass_slope": 0.1, "mean_z": 1.2, "width_z": -0.3},
    "mass_error": {"scatter": 0.35, "lines": LINES},
    "survey": {
        "z": [0.25, 4.25],
        "i_mag": [5.0, 21.0],
        "area_deg2": 30.0,
        "k_correction": {"z": [0.0, 5.0], "k_correction": [0.4, -0.5]},
    },
}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_likelihood_and_count_match_reference(case):
    analysis = jaxsel.load(case["config"], data=case["data"])
    assert analysis.log_likelihood() == pytest.approx(case["log_likelihood"], abs=2e-4 * len(case["data"]["z"]))
    assert analysis.expected_count() == pytest.approx(case["expected_count"], rel=1e-4)


@pytest.mark.usefixtures("x64")
def test_mocks_and_likelihood_match_brute_force_over_wide_redshift_range():
    analysis, oracle = jaxsel.load(WIDE_CONFIG), Oracle(WIDE_CONFIG)
    expected = oracle.compute_moments(panel_count=16)
    simulator = convert_to_float64(analysis.model.simulation.build_simulator(analysis.setup.shared_mock, {}))
    mocks = jax.device_get(jax.jit(lambda draw: jax.lax.map(draw, jax.random.split(jax.random.key(1), 300)))(simulator))
    z, x, y = (mocks[name][mocks["weight"] > 0] - zero for name, zero in [("z", 0), ("log_l2500", 44), ("log_mbh", 8)])
    drawn = np.array([np.ones_like(z), z, x, x * z, y, y * z, y**2, y**2 * z, x * y])
    assert np.all(np.abs(drawn.sum(1) - 300 * expected) < 4 * np.sqrt((drawn**2).sum(1)))
    assert np.array_equal(mocks["line"], np.where(mocks["z"] < 0.75, 4861, 2799))

    rows = {name: column[0] for name, column in mocks.items()}
    objects = zip(*(rows[name][rows["weight"] > 0] for name in ("z", "log_mbh", "log_l2500")), strict=True)
    log_densities = np.array([oracle.log_observed(*row) for row in objects])

    @jax.jit
    def evaluate(likelihood, model, rows):
        return likelihood(model, likelihood.prepare(model, rows)), likelihood.compute_log_densities(model, rows)

    likelihood = analysis.model.fitting.build_likelihood(rows)
    on_grid, by_object = evaluate(likelihood, convert_to_float64(analysis.model), rows)
    np.testing.assert_allclose(by_object[: len(log_densities)], log_densities, atol=2e-4)
    assert on_grid == pytest.approx(log_densities.sum() - expected[0], abs=2e-4 * len(log_densities))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"efficiency.log_norm": -1.0}, "efficiency: a disc of kind 'bolometric'"),
        ({"disc.kind": "power_law"}, "efficiency.log_norm: is required"),
        ({"disc.cos_i": 0.5}, "disc.cos_i: unknown key"),
        ({"mock.cos_i_range": [0.5, 1.0]}, "mock.cos_i_range: .* no inclination"),
        ({"survey.log_lbol_min": 45.0}, "disc.bolometric_correction: must be 5.13, since survey.log_lbol_min"),
        ({"mass_error.lines.mg2": {}}, "mass_error.lines.mg2: unknown line.*mgii"),
        ({"mass_error.lines.hbeta.z": [0.0, 0.8]}, "mass_error.lines.mgii.z: overlaps that of hbeta"),
        ({"mass_error.lines.hbeta.z": [0.0, 0.7]}, "mass_error.lines: a mock needs a line.*z = 0.7"),
        ({"samples": {"a": {"survey": {"z": [0.3, 0.5]}}}}, "samples.a.survey.area_deg2: is required"),
        ({"samples": {"a": {"mass_error": {"bias": 0.1}}}}, "samples.a.mass_error.scatter: is required"),
        ({"samples": {"a": {"mass_error": {"scatter": 0.2}}, "b": {}}}, "a and b share `survey`"),
        ({"samples": {"a": {"black_holes": {}}}}, "samples.a.black_holes: unknown key"),
        ({"samples": {"a": {}}, "eddington.per_sample": True}, "eddington.per_sample"),
    ],
)
def test_invalid_combination_is_rejected(changes, message):
    with pytest.raises(InputError, match=message):
        jaxsel.load(LINES_CONFIG, changes=changes).mock()


def test_change_to_bolometric_disc_discards_efficiency():
    model = jaxsel.load("sdss_bin", changes={"disc.kind": "bolometric"}).model
    assert model.efficiency is None


def test_bolometric_luminosities_are_used_as_given():
    data = {"z": [0.6], "log_mbh": [8.0], "log_lbol": [46.0]}
    samples = jaxsel.load(CONFIG | {"disc": {"kind": "bolometric"}}, data).samples
    assert samples.rows[""]["log_l2500"][0] + samples.model.disc.log_correction == pytest.approx(46.0, abs=1e-3)
    with pytest.raises(InputError, match=r"disc.bolometric_correction: must be 5.13, since the column log_lbol"):
        jaxsel.load(CONFIG, data).log_likelihood()


def test_line_column_takes_precedence_over_redshift():
    data = {"z": [0.5, 0.5, 0.9], "log_mbh": [8.0] * 3, "log_l2500": [45.0] * 3}

    def get_scatters(data):
        samples = jaxsel.load(LINES_CONFIG, data).samples
        return samples.model.mass_error.select_rows(samples.rows[""]).scatter[:3].tolist()

    assert get_scatters(data) == [0.25, 0.25, 0.33]
    assert get_scatters(data | {"line": ["Mg II", "H-beta", "4861"]}) == [0.33, 0.25, 0.25]


@pytest.mark.parametrize(
    ("columns", "changes", "message"),
    [
        ({"line": ["hbeta", "civ"]}, {}, "row 2 has a mass from civ. Add the table mass_error.lines.civ"),
        ({"line": ["hbeta", "OIII"]}, {}, "row 2.*'OIII' is not one of"),
        ({}, {"mass_error.lines.mgii.z": [1.0, 2.0]}, "row 2 has a redshift in no line's range"),
        ({"line": ["hbeta", "mgii"]}, {"data.where.line": "hbeta"}, "cannot select on line"),
    ],
)
def test_row_without_valid_line_is_rejected(columns, changes, message):
    data = {"z": [0.5, 0.9], "log_mbh": [8.0] * 2, "log_l2500": [45.0] * 2} | columns
    with pytest.raises(InputError, match=message):
        jaxsel.load(LINES_CONFIG, data, changes).log_likelihood()
