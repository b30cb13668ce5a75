import dataclasses
import json
from pathlib import Path

import jax
import numpy as np
import pytest
from population_oracle import Oracle

import jaxsel
from jaxsel.errors import InputError
from jaxsel.files.config import build_part
from jaxsel.files.overrides import apply_overrides
from jaxsel.parts.tree import assign_starts, assign_values, iter_parameters
from jaxsel.population.mocks import PopulationMocks
from jaxsel.population.model import PopulationModel

pytestmark = pytest.mark.usefixtures("x64")

CASES = json.loads((Path(__file__).parents[1] / "reference" / "population.json").read_text())
PIECEWISE_K_CORRECTION = {"z": [0.0, 0.55, 0.62, 1.0], "k_correction": [0.0, 0.3, 0.1, 0.2]}
BASE_CONFIG = {
    "efficiency": {"log_norm": -1.0, "slope": 0.5},
    "black_holes": {"log_norm": -5.0, "log_knee": 7.5, "slope": -1.3, "cutoff": 0.5, "evolution": 3.0},
    "eddington": {"kind": "schechter", "slope": -1.5, "log_knee": -1.0, "mass_slope": 0.2},
    "mass_error": {"scatter": 0.3, "bias": 0.1, "luminosity_slope": 0.2},
    "survey": {"z": [0.5, 0.7], "i_mag": [18.0, 21.0], "area_deg2": 2000.0, "k_correction": PIECEWISE_K_CORRECTION},
}
COMPLETENESS_TABLE = {
    "z": [0.4] * 3 + [0.8] * 3,
    "magnitude": [17, 20, 22] * 2,
    "completeness": [1, 0.9, 0.3, 0.8, 0.5, 0.2],
}
ALL_OPTIONS_CONFIG = apply_overrides(
    BASE_CONFIG,
    {
        "efficiency": {"scatter": 0.2},
        "disc": {"kind": "power_law"},
        "host_light": {"kind": "shen2011"},
        "survey": {"completeness": {"magnitude": "i_mag", "table": COMPLETENESS_TABLE}},
    },
)
# Cold discs get fainter with mass, so one luminosity occurs in two ranges of mass. High masses are common here.
NON_MONOTONIC_CONFIG = apply_overrides(
    BASE_CONFIG, {"disc": {"colour_correction": 1.0}, "efficiency": {"log_norm": -0.5, "slope": -0.4}}
) | {"black_holes": {"kind": "double_power_law", "log_norm": -6.0, "log_knee": 9.0, "slope": -1.2, "high_slope": -1.6}}
STATIC_PARAMETERS = ("efficiency.scatter", "eddington.log_knee_z")


def build_model(config, **changes):
    return build_part(
        PopulationModel, {key: keys for key, keys in apply_overrides(config, changes).items() if key != "model"}, Path()
    )


def convert_to_arrays(model):
    return jax.tree.map(lambda leaf: np.asarray(leaf, float), assign_starts(model))


def pad_rows(columns, size=192):
    rows = {name: np.resize(np.array(column, float), size) for name, column in columns.items()}
    return rows | {"weight": (np.arange(size) < len(columns["z"])).astype(float)}


prepare = jax.jit(lambda likelihood, model, rows: likelihood.prepare(model, rows))
evaluate = jax.jit(lambda likelihood, model, data: likelihood(model, data))
estimate_error = jax.jit(lambda likelihood, model, data: likelihood.estimate_error(model, data))
compute_log_densities = jax.jit(lambda likelihood, model, rows: likelihood.compute_log_densities(model, rows))
compute_expected_count = jax.jit(lambda likelihood, model: likelihood.compute_expected_count(model))
evaluate_with_gradient = jax.jit(
    jax.value_and_grad(lambda values, likelihood, model, data: likelihood(assign_values(model, values), data))
)


def prepare_arguments(model, rows):
    """Return the arguments of `evaluate`."""
    likelihood, model = model.fitting.build_likelihood(rows), convert_to_arrays(model)
    return likelihood, model, prepare(likelihood, model, rows)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_likelihood_and_count_match_reference(case):
    arguments = prepare_arguments(build_model(case["config"]), pad_rows(case["data"]))
    assert evaluate(*arguments) == pytest.approx(case["log_likelihood"], abs=2e-4 * len(case["data"]["z"]))
    assert compute_expected_count(*arguments[:2]) == pytest.approx(case["expected_count"], rel=1e-4)


def assert_gradient_matches_finite_differences(model, rows):
    arguments = prepare_arguments(model, rows)
    values = {
        name: np.float64(number) for name, number in iter_parameters(model) if name != "efficiency.scatter" or number
    }
    gradient = evaluate_with_gradient(values, *arguments)[1]
    for name, centre in values.items():
        above, below = (evaluate_with_gradient(values | {name: centre + step}, *arguments)[0] for step in (1e-6, -1e-6))
        assert gradient[name] == pytest.approx(float(above - below) / 2e-6, rel=1e-5, abs=2e-4), name


@pytest.mark.parametrize(("log_norm", "slope"), [(-1.0, 0.0), (-1.24, 0.98), (-0.6, -1.4), (-0.3, 0.0), (-1.41, 0.01)])
def test_gradients_match_finite_differences(log_norm, slope):
    model = build_model(CASES[3]["config"], efficiency={"log_norm": log_norm, "slope": slope})
    assert_gradient_matches_finite_differences(model, pad_rows(CASES[3]["data"]))


@pytest.mark.parametrize("slope", [-20.0, -3.0, 1.8, 2.5, 4.0, 20.0])
def test_coarse_rule_holds_beyond_default_slope_bounds(slope):
    """Default bounds select the rule with half the nodes, although a fit searches to slopes of ±20."""
    case = CASES[3]
    rows, free_efficiency = pad_rows(case["data"]), {"log_norm": {"start": -1.0}, "slope": {"start": 0.0}}
    likelihood, model, data = prepare_arguments(build_model(case["config"], efficiency=free_efficiency), rows)
    assert likelihood.is_non_monotonic and not likelihood.is_non_monotonic_in_priors
    model = assign_values(model, {"efficiency.slope": np.asarray(slope)})
    error, tolerance = estimate_error(likelihood, model, data)  # against the rule that splits at each extremum
    assert np.isfinite(evaluate(likelihood, model, data)) and error < 10 * tolerance


def test_gradients_with_scatter_and_non_monotonic_luminosity():
    model = build_model(CASES[3]["config"], efficiency={"slope": 2.5, "scatter": 0.1}, disc={"kind": "power_law"})
    assert model.scan_luminosities().is_non_monotonic
    assert_gradient_matches_finite_differences(model, pad_rows(CASES[3]["data"]))


def test_curvature_matches_finite_differences():
    likelihood, model, data = prepare_arguments(
        build_model(CASES[6]["config"], efficiency={"slope": 0.9}), pad_rows(CASES[6]["data"])
    )
    slope = jax.grad(lambda x: likelihood(assign_values(model, {"efficiency.slope": x}), data))
    differentiate_twice = jax.jit(lambda x: jax.jvp(slope, (x,), (1.0,)))
    assert differentiate_twice(0.9)[1] == pytest.approx(
        float(differentiate_twice(0.9 + 1e-6)[0] - differentiate_twice(0.9 - 1e-6)[0]) / 2e-6, rel=1e-5
    )


def test_impossible_object_gives_minus_infinity_and_finite_gradient():
    model, rows = build_model(CASES[3]["config"]), pad_rows(CASES[3]["data"])
    likelihood, model, data = prepare_arguments(model, rows)
    values = {name: number[()] for name, number in iter_parameters(model) if name not in STATIC_PARAMETERS}
    faint_values = values | {"disc.cos_i": np.float64(10**-2.9)}  # too faint for the brightest objects only
    log_likelihood, gradient = evaluate_with_gradient(faint_values, likelihood, model, data)
    assert log_likelihood == -np.inf
    assert np.isfinite(list(gradient.values())).all()
    impossible_mask = np.isneginf(compute_log_densities(likelihood, assign_values(model, faint_values), rows))
    assert 0 < impossible_mask.sum() < len(impossible_mask)
    assert rows["log_l2500"][impossible_mask].min() > rows["log_l2500"][~impossible_mask].max()


def test_extreme_parameters_have_lower_likelihood_than_truth():
    likelihood, model, data = arguments = prepare_arguments(build_model(CASES[3]["config"]), pad_rows(CASES[3]["data"]))
    values = {name: number[()] for name, number in iter_parameters(model) if name not in STATIC_PARAMETERS}

    bounds = {
        f"{table}.{field.name}": field.metadata["domain"].bounds
        for table in ("efficiency", "black_holes", "eddington", "mass_error", "disc")
        for field in dataclasses.fields(getattr(model, table))
        if "domain" in field.metadata
    }
    random = np.random.default_rng(0)
    for _ in range(300):
        extreme_values = {name: np.interp(random.uniform(-0.3, 1.3), (0, 1), bounds[name]) for name in values}
        log_likelihood, gradient = evaluate_with_gradient(extreme_values, likelihood, model, data)
        assert log_likelihood < evaluate(*arguments)
        assert np.isfinite(list(gradient.values())).all()


def test_error_estimate_is_accurate_and_refinement_ends_in_direct_sum():
    case = CASES[0]
    model, rows = build_model(case["config"]), pad_rows(case["data"])
    likelihood, model, data = prepare_arguments(model, rows)
    actual, tolerance = estimate_error(likelihood, model, data)
    assert actual < tolerance <= 2e-4 * len(case["data"]["z"])

    narrow = assign_values(model, {"mass_error.scatter": np.asarray(0.03)})
    actual, tolerance = estimate_error(likelihood, narrow, data)
    finest = likelihood
    while finer := finest.refine():
        finest = finer
    exact = evaluate(finest, narrow, prepare(finest, narrow, rows))
    assert actual > tolerance
    assert actual == pytest.approx(abs(float(evaluate(likelihood, narrow, data) - exact)), rel=0.5)
    assert evaluate(finest, model, prepare(finest, model, rows)) == pytest.approx(case["log_likelihood"], abs=3e-3)


def test_error_estimate_of_a_large_sample_matches_the_direct_sum():
    model = build_model(CASES[0]["config"])
    rows = pad_rows({name: np.tile(column, 8) for name, column in CASES[0]["data"].items()})
    likelihood, model, data = prepare_arguments(model, rows)
    direct = likelihood.refine().refine().refine()
    for scatter, is_precise in ((0.3, True), (0.03, False)):
        changed = assign_values(model, {"mass_error.scatter": np.asarray(scatter)})
        actual, tolerance = estimate_error(likelihood, changed, data)
        expected = abs(evaluate(likelihood, changed, data) - evaluate(direct, changed, prepare(direct, changed, rows)))
        assert (actual < tolerance) == (expected < tolerance) == is_precise
        assert float(actual) == pytest.approx(float(expected), rel=0.5, abs=0.1 * float(tolerance))


def test_likelihood_ignores_padding_rows():
    model, rows = build_model(CASES[0]["config"]), pad_rows(CASES[0]["data"])
    changed_padding = {
        name: np.where(rows["weight"] > 0, rows[name], far) for name, far in [("log_l2500", 47), ("log_mbh", 5)]
    }
    assert evaluate(*prepare_arguments(model, rows | changed_padding)) == evaluate(*prepare_arguments(model, rows))


@pytest.mark.parametrize(
    "config",
    [
        NON_MONOTONIC_CONFIG,
        ALL_OPTIONS_CONFIG,
        apply_overrides(ALL_OPTIONS_CONFIG, {"efficiency": {"log_norm": np.log10(0.038) + 0.2, "slope": 0.0}}),
    ],
    ids=["non-monotonic", "all options", "scatter across a clip"],
)
def test_densities_and_count_match_brute_force(config):
    rows = {"z": [0.5, 0.55, 0.6, 0.62, 0.65, 0.69], "log_mbh": [7.2, 8.9, 8.0, 10.4, 10.1, 8.7]}
    rows = pad_rows(rows | {"log_l2500": [43.9, 44.3, 44.8, 44.55, 45.1, 45.9]}, 6)
    model, oracle = build_model(config), Oracle(config)
    likelihood = model.fitting.build_likelihood(rows)
    truth = [oracle.log_observed(*row) for row in zip(rows["z"], rows["log_mbh"], rows["log_l2500"], strict=True)]
    np.testing.assert_allclose(compute_log_densities(likelihood, convert_to_arrays(model), rows), truth, atol=2e-4)
    assert compute_expected_count(likelihood, convert_to_arrays(model)) == pytest.approx(
        oracle.compute_expected_count(), rel=1e-4
    )


draw_mocks = jax.jit(
    lambda simulator, count: jax.lax.map(simulator, jax.random.split(jax.random.key(1), count)), static_argnums=1
)


@pytest.mark.parametrize(
    ("config", "cos_i_range"), [(BASE_CONFIG, None), (ALL_OPTIONS_CONFIG, (0.3, 1.0))], ids=["base", "all options"]
)
def test_mocks_follow_the_selected_population(config, cos_i_range):
    model, oracle = build_model(config), Oracle(config)
    simulator = model.simulation.build_simulator(PopulationMocks(cos_i_range=cos_i_range), {})
    mocks = jax.device_get(draw_mocks(simulator, 200))
    counts, valid_mask = mocks["weight"].sum(1), mocks["weight"] > 0
    assert not any(
        mask.any() for mask in model.schema.select_rows({name: x.ravel() for name, x in mocks.items()})[1].values()
    )

    z, log_mbh, log_l = (
        mocks["z"][valid_mask],
        mocks["log_mbh"][valid_mask] - 8,
        oracle.subtract_host(mocks["log_l2500"][valid_mask]) - 44,
    )
    drawn = np.array([np.ones_like(z), z, log_l, log_l**2, log_mbh, log_mbh**2, log_mbh * log_l])
    volume, volume_z, truth = oracle.build_volume_function(), oracle.build_volume_function(1), 0
    nodes, weights = np.polynomial.legendre.leggauss(4 if cos_i_range else 1)
    inclination_offsets = np.log10(np.interp(nodes, (-1, 1), cos_i_range or (0.8, 0.8)) / 0.8)
    for mu, reference_luminosity, density in oracle.iter_population_cells(160, 80, 7):
        for luminosity, weight in zip(reference_luminosity + inclination_offsets[:, None, None], weights, strict=True):
            detected, x, y = density * volume(luminosity), luminosity - 44, mu + oracle.compute_bias(luminosity) - 8
            moments = [
                detected,
                density * volume_z(luminosity),
                *(detected * f for f in (x, x**2, y, y**2 + 0.3**2, x * y)),
            ]
            truth += np.sum(moments, axis=(1, 2)) * weight / 2
    assert np.all(np.abs(drawn.sum(1) - 200 * truth) < 4 * np.sqrt((drawn**2).sum(1)))
    assert counts.var() / counts.mean() == pytest.approx(1, abs=0.35)


def test_similar_simulators_share_array_shapes():
    models = [
        build_model(BASE_CONFIG),
        build_model(BASE_CONFIG, efficiency={"slope": 0.45}, survey={"i_mag": [17.0, 21.02], "z": [0.5, 0.69]}),
    ]
    one, other = (jax.tree.map(np.shape, model.simulation.build_simulator(PopulationMocks(), {})) for model in models)
    assert jax.tree.flatten(one) == jax.tree.flatten(other)


@pytest.mark.parametrize("log_norm", [3.0, -15.0])
def test_simulator_rejects_out_of_range_object_count(log_norm):
    with pytest.raises(InputError, match="a mock would hold about"):
        build_model(BASE_CONFIG, black_holes={"log_norm": log_norm}).simulation.build_simulator(PopulationMocks(), {})


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"host_light": {"kind": "schulze2015"}}, "host_light.coefficients: is required.*Schulze"),
        ({"host_light": {"kind": "polynomial", "coefficients": [0, 20], "log_l_max": 45}}, "L_quasar increases"),
        ({"survey": {"area_deg2": None}}, "survey.area_deg2: is required"),
        ({"survey": {"log_mbh_range": [7, 9]}}, "survey.log_mbh_range"),
        ({"mass_error": {"scatter": 0}}, "mass_error.scatter: it must be above 0"),
        ({"black_holes": {"range": [1e6, 1e10]}}, "black_holes.range: must be logarithms"),
        ({"black_holes": {"range": [6, 11.5]}, "eddington": {"range": [-5, 0]}}, "too cold"),
    ],
)
def test_invalid_model_is_rejected(changes, message):
    with pytest.raises(InputError, match=message):
        build_model(BASE_CONFIG, **changes)


def test_empty_bin_is_rejected():
    with pytest.raises(InputError, match="no object is left"):
        build_model(BASE_CONFIG).fitting.build_likelihood(
            {"z": np.zeros(0), "log_mbh": np.zeros(0), "log_l2500": np.zeros(0)}
        )


def test_error_names_row_with_impossible_luminosity():
    rows = {"z": [0.6, 0.6], "log_mbh": [8.0, 9.0], "log_l2500": [44.5, 48.9]}
    with pytest.raises(InputError, match=r"row 2 .*no allowed parameters"):
        jaxsel.load(CASES[0]["config"], data=rows).log_likelihood()


def test_expected_count_is_additive_over_fields():
    def count_objects(**survey):
        changes = {"survey": survey, "efficiency.slope": 0.5}
        return float(jaxsel.load("zhang_lu_mocks", changes=changes).expected_count())

    fields = {"kind": "fields", "magnitude": "i_mag", "limits": [21.0, 19.1], "areas": [200, 5000]}
    separate_count = count_objects(area_deg2=200) + count_objects(area_deg2=5000, i_mag=[-np.inf, 19.1])
    assert count_objects(area_deg2=5200, completeness=fields) == pytest.approx(separate_count, rel=2e-4)


def test_per_object_limits_and_invalid_published_redshifts_are_rejected():
    data = {"z": [0.6], "log_mbh": [8.0], "log_l2500": [45.0]}
    with pytest.raises(jaxsel.InputError, match="area at each depth"):
        jaxsel.load("zhang_lu_mocks", data | {"log_l2500_min": [44.5]}).fit()
    with pytest.raises(jaxsel.InputError, match="holds for z = "):
        jaxsel.load("zhang_lu_mocks", data, {"eddington.name": "schulze2015"}).fit()


@pytest.mark.parametrize("log_norm", [-1.0, -0.4])
def test_gradient_at_zero_slope_with_efficiency_scatter(log_norm):
    model = build_model(CASES[3]["config"], efficiency={"log_norm": log_norm, "slope": 0.0, "scatter": 0.2})
    arguments = prepare_arguments(model, pad_rows(CASES[3]["data"]))
    (below, _), (_, gradient), (above, _) = (
        evaluate_with_gradient({"efficiency.slope": np.float64(slope)}, *arguments) for slope in (-1e-4, 0.0, 1e-4)
    )
    assert gradient["efficiency.slope"] == pytest.approx(float(above - below) / 2e-4, rel=0.01)
