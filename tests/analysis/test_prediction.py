import dataclasses
import json
import re

import numpy as np
import pytest
from astropy.table import Table
from cases import LINEAR_CONFIG, build_linear_config, fit_least_squares, run_cli, simulate_linear_data
from prediction_cases import build_fit, build_posterior, simulate_rows
from scipy.stats import norm

import jaxsel
from jaxsel import InputError

BAND_COLUMNS = ["lower_95", "lower", "value", "upper", "upper_95"]
LEVELS = np.array([0.025, norm.cdf(-1), 0.5, norm.cdf(1), 0.975])
GRID = np.array([8.0, 10.8, 11.5])
ACTIVE_CONFIG = {
    "model": "relation",
    "relation": {"alpha": {"start": 8.0}, "beta": 1.0, "sigma": 0.3, "gamma": 0.5, "pivot": 11.0},
    "hosts": {"kind": "gaussian", "mean": 10.5, "width": 0.4, "log_norm": -2.0},
    "eddington": {"mean": -1.0, "width": 0.3},
    "mass_error": {"scatter": 0.3},
}


def get_bands(table):
    return np.array([table[name] for name in BAND_COLUMNS])


@pytest.fixture(scope="module")
def fit():
    return jaxsel.load(LINEAR_CONFIG, simulate_linear_data()).fit()


@pytest.fixture(scope="module")
def posterior():
    rng = np.random.default_rng(0)
    draws = {"alpha": rng.normal(8.4, 0.1, (4, 500)), "beta": rng.gamma(9, 0.1, (4, 500))}
    draws["sigma"] = rng.lognormal(-1, 0.2, (4, 500))
    return build_posterior(
        LINEAR_CONFIG, {f"relation.{key}": value for key, value in draws.items()}, simulate_linear_data()
    )


def test_relation_of_a_fit_matches_least_squares(fit):
    coefficients, covariance, sigma = fit_least_squares(simulate_linear_data())
    design, table = np.column_stack([np.ones(3), GRID - 11]), fit.predict("relation", grid=GRID)
    # The profile of a normal regression on N objects ends at √(N (e^(1/N) − 1)) standard errors.
    # Without a calibration, the band is √(N / (N − 3)) wider.
    half_width = np.sqrt(np.einsum("pi,ij,pj->p", design, covariance, design) * 40 * np.expm1(1 / 40) * 40 / 37)
    assert table.colnames == [
        "log_host",
        "z",
        "value",
        "lower",
        "upper",
        "lower_95",
        "upper_95",
        "scatter",
        "in_data_range",
    ]
    assert np.array(table["value"]) == pytest.approx(design @ coefficients, abs=1e-4)
    assert np.array(table["upper"] - table["value"]) == pytest.approx(half_width, rel=0.01)
    assert np.array(table["value"] - table["lower"]) == pytest.approx(half_width, rel=0.01)
    assert np.array(table["scatter"]) == pytest.approx(sigma, rel=1e-3)
    assert list(table["in_data_range"]) == [False, True, True]


def test_band_of_one_parameter_is_its_reported_interval(fit):
    summary = fit.summary() | {"calibrated": {"relation.alpha": {"lower": 7.0, "upper": 8.9}}}
    fixed = {"relation.beta": 1.0, "relation.sigma": 0.3}
    table = dataclasses.replace(fit, _summary=summary).predict("relation", grid=[11], changes=fixed)
    assert (table["lower"][0], table["upper"][0]) == pytest.approx((7.0, 8.9))
    assert table.meta["notes"] == ["The other parameters are not refitted for the new relation.beta, relation.sigma."]


def test_open_interval_is_noted_only_where_it_matters(fit):
    for name, note_count in (("relation.beta", 1), ("relation.sigma", 0)):
        summary = fit.summary()
        summary["parameters"][name]["upper"] = None
        notes = dataclasses.replace(fit, _summary=summary).predict("relation", grid=GRID).meta["notes"]
        assert [f"interval of {name} lacks an end" in note for note in notes] == [True] * note_count


def test_outer_band_follows_the_intervals_at_its_level():
    fit = jaxsel.load(LINEAR_CONFIG, simulate_linear_data(), {"fit.levels": [0.95]}).fit()
    (level,), (row,) = fit.summary()["levels"], fit.predict("relation", grid=[11])
    interval = level["parameters"]["relation.alpha"]
    distances = np.array([interval["lower"], interval["upper"]]) - row["value"]
    assert np.array([row["lower_95"], row["upper_95"]]) - row["value"] == pytest.approx(
        distances * np.sqrt(40 / 37), rel=1e-3
    )


def test_objects_use_covariates_and_any_units():
    rows = {name: 1e6 * column for name, column in simulate_linear_data().items()}
    covariate = {"coefficient": 2e5, "pivot": 1.0, "mean": 0.0, "slope": 0.0, "width": 2.0}
    config = LINEAR_CONFIG | {"method": "joint", "covariates": {"age": covariate}, "mock": {}}
    config["relation"] = {"alpha": {"start": 8e6}, "beta": 0.5, "sigma": 3e5, "pivot": 1e7}
    config["hosts"] = {"kind": "gaussian", "mean": 1e7, "width": 4e5}
    fit = build_fit(config, {"relation.alpha": 8e6}, 1.0, rows | {"age": np.linspace(-3, 3, 40)})
    (row,) = fit.predict("objects", data={"x": [1.1e7], "x_err": [3e5], "age": [3.0], "age_err": [2.0]})
    # The host shrinks to 16/25 of its distance from the mean, with a width of 2.4e5, and the age to half of it.
    mean, width = 8e6 + 0.5 * 6.4e5 + 2e5 * (1.5 - 1), np.sqrt(3e5**2 + (0.5 * 2.4e5) ** 2 + 2 * 2e5**2)
    assert (row["lower"], row["value"], row["upper"]) == pytest.approx(mean + width * np.array([-1, 0, 1]), rel=1e-6)


def test_relation_of_a_posterior_has_the_percentiles_of_its_draws(posterior):
    alpha, beta, sigma = (values.reshape(-1, 1) for values in posterior.draws.values())
    table = posterior.predict("relation", grid=GRID)
    assert get_bands(table) == pytest.approx(np.quantile(alpha + beta * (GRID - 11), LEVELS, axis=0), abs=1e-5)
    assert np.array(table["scatter"]) == pytest.approx(np.median(sigma))


def test_objects_add_the_scatter_the_errors_and_the_uncertainty(fit, posterior):
    data = {"name": ["a", "b", "c"], "log_host": GRID, "log_host_err": np.array([0.0, 0.2, 0.5])}
    line, table = fit.predict("relation", grid=GRID), fit.predict("objects", data=data)
    variance = line["scatter"] ** 2 + (fit.values["relation.beta"] * data["log_host_err"]) ** 2
    assert list(table["name"]) == data["name"]
    assert np.array(table["value"]) == pytest.approx(np.array(line["value"]), abs=1e-6)
    expected = np.sqrt(variance * 40 / 37 + (line["upper"] - line["value"]) ** 2)
    assert np.array(table["upper"] - table["lower"]) / 2 == pytest.approx(np.array(expected), rel=0.02)

    alpha, beta, sigma = (values.reshape(-1, 1, 1) for values in posterior.draws.values())
    bands = get_bands(posterior.predict("objects", data=data))
    probabilities = norm.cdf(bands, alpha + beta * (GRID - 11), np.hypot(sigma, beta * data["log_host_err"])).mean(0)
    assert probabilities == pytest.approx(np.tile(LEVELS, (3, 1)).T, abs=0.015)


def test_objects_are_read_with_the_names_and_constants_of_the_fit():
    rows = simulate_linear_data()
    config = build_linear_config(data={"columns": {"log_host": "Mstar", "log_host_err": 0.25}})
    values = {"relation.alpha": 8.4, "relation.beta": 1.0, "relation.sigma": 0.3}
    fit = build_fit(config, values, 1e-6, {"Mstar": rows["log_host"], "log_mbh": rows["log_mbh"]})
    for data, error in (({"Mstar": [10.0]}, 0.25), ({"log_host": [10.0], "log_host_err": [0.4]}, 0.4)):
        (row,) = fit.predict("objects", data=data)
        assert (row["value"], row["upper"]) == pytest.approx((7.4, 7.4 + np.hypot(0.3, error)), abs=1e-5)


def test_offset_is_tabulated_in_redshift():
    config = ACTIVE_CONFIG | {"relation": ACTIVE_CONFIG["relation"] | {"gamma": {"start": 0.0}}}
    table = build_fit(config, {"relation.alpha": 8.4, "relation.gamma": 1.5}, [0.1, 0.2]).predict("offset")
    assert list(table["z"]) == [step / 10 for step in range(21)]
    assert get_bands(table)[1:4] == pytest.approx(np.outer([1.3, 1.5, 1.7], np.log10(1 + table["z"])))
    assert list(table["in_data_range"]) == [False] * 10 + [True] * 11


def test_samples_get_a_block_each_only_if_they_differ():
    own_hosts = {"hosts": ACTIVE_CONFIG["hosts"] | {"log_norm": -3.0}}
    rows = simulate_rows()
    samples = {"light": rows | {"log_host": rows["log_host"] - 2}, "heavy": rows}
    fit = build_fit(
        ACTIVE_CONFIG | {"samples": {"light": own_hosts, "heavy": {}}}, {"relation.alpha": 8.4}, rows=samples
    )
    shared = fit.predict("relation", grid=[8.5, 11.0])
    assert "sample" not in shared.colnames
    assert list(shared["in_data_range"]) == [True, True]
    assert list(fit.predict("relation", grid=[8.5, 11.0], sample="heavy")["in_data_range"]) == [False, True]
    table = fit.predict("mass_function", z=0, grid=[8.0])
    assert list(table["sample"]) == ["light", "heavy"]
    assert np.array(table["value"]) == pytest.approx(np.array([1e-3, 1e-2]) * norm.pdf(8.0, 7.9, 0.5))
    with pytest.raises(InputError, match=r"^samples\.light\.hosts\.log_norm: is required"):
        fit.predict("mass_function", changes={"samples.light.hosts.log_norm": False})


def test_unfitted_normalisation_needs_a_prior_whose_width_enters_the_band():
    fit = build_fit(ACTIVE_CONFIG, {"relation.alpha": 8.4}, 1e-6)
    assert len(fit.predict("relation", changes={"hosts.log_norm": {"start": -2.0}}))
    with pytest.raises(InputError, match=r"^hosts\.log_norm: .* a start is not an estimate"):
        fit.predict("mass_function", changes={"hosts.log_norm": {"start": -2.0}})
    table = fit.predict(
        "mass_function", z=0, grid=[8.0], changes={"hosts.log_norm": {"start": 0.0, "normal": [-2, 0.3]}}
    )
    assert get_bands(table)[1:4, 0] == pytest.approx(10 ** np.array([-2.3, -2, -1.7]) * norm.pdf(8.0, 7.9, 0.5))


def test_fit_holds_a_free_normalisation_and_reports_a_duty_cycle_above_one():
    changes = {"hosts.log_norm": {"start": -2.0}, "active_fraction": {"log_norm": 0.0, "slope": 0.5}}
    fit = jaxsel.load(LINEAR_CONFIG, simulate_linear_data(), changes).fit()
    assert list(fit.values) == ["relation.alpha", "relation.beta", "relation.sigma"]
    assert any(note.startswith("Fixed at their start") and "hosts.log_norm" in note for note in fit.notes)
    assert any(note.startswith("The duty cycle is") for note in fit.notes)


@pytest.mark.parametrize(
    ("quantity", "arguments", "message"),
    [
        ("efficiency", {}, "quantity: model = 'relation' has no 'efficiency'"),
        ("relaton", {}, "Did you mean 'relation'"),
        ("mass_function", {}, "hosts.log_norm: is required"),
        ("relation", {"z": -1}, "z: z = -1 is outside"),
        ("relation", {"z": "high"}, "z: must be a number"),
        ("relation", {"grid": [10, np.nan]}, "grid: must be one or more finite numbers"),
        ("relation", {"grid": []}, "grid: must be one or more finite numbers"),
        ("relation", {"grid": {"log_mbh": 8}}, "grid: 'relation' has no axis 'log_mbh'"),
        ("relation", {"grid": np.arange(1000), "z": np.linspace(0, 1, 1000)}, "exceeds the maximum of 100,000"),
        ("relation", {"data": {"log_host": [10]}}, "data: 'relation' is tabulated on a grid"),
        ("relation", {"sample": "deep"}, "sample: there is no sample 'deep'"),
        ("relation", {"changes": {"relation.alfa": 8}}, "relation.alfa: unknown key"),
        ("mass_function", {"grid": [1e8], "changes": {"hosts.log_norm": -2}}, r"grid: log_mbh = 1e\+08 is outside"),
        ("objects", {}, "data: is required"),
        ("objects", {"data": {"mass": [10]}}, "data.columns: the table has no log_host"),
        ("objects", {"data": {"log_host": [10]}, "grid": [10]}, "grid: 'objects' is tabulated at the rows of data"),
    ],
)
def test_invalid_request_is_rejected(fit, quantity, arguments, message):
    with pytest.raises(InputError, match=message):
        fit.predict(quantity, **arguments)


def test_command_writes_prints_and_protects_its_inputs(fit, working_directory):
    fit.save("fit.h5")
    expected = fit.predict("relation", grid=[9, 10, 11], z=[0, 1])
    for name in ("out.csv", "out.fits", "out.csv"):
        assert run_cli("predict", "fit.h5", "relation", "--grid=9:11:3", "--z=0,1", "--out", name).returncode == 0
        assert get_bands(Table.read(name)) == pytest.approx(get_bands(expected), rel=1e-14)
    summary = json.loads(run_cli("predict", "fit.h5", "relation", "--grid", "log_host=9,10,11", "--json").stdout)
    assert summary["columns"]["value"] == pytest.approx(list(expected["value"][:3]))
    assert f"{expected['value'][0]:.5g}" in run_cli("predict", "fit.h5", "relation", "--grid=9").stdout

    assert run_cli("predict", "fit.h5", "relation", "--grid=9", "--out=out.tex").returncode == 0
    cell = re.search(r"\$([\d.]+)\^\{\+([\d.]+)\}_\{-([\d.]+)\}\$", (working_directory / "out.tex").read_text())
    value, lower, upper = (expected[name][0] for name in ("value", "lower", "upper"))
    assert list(map(float, cell.groups())) == pytest.approx([value, upper - value, value - lower], abs=0.01)

    original = (working_directory / "line.csv").read_bytes()
    for arguments, message in (
        (["objects", "--data=line.csv", "--out=line.csv"], "it is an input"),
        (["relation", "--grid=9:11"], "START:STOP:COUNT"),
        (["counts"], "hosts.log_norm"),
    ):
        process = run_cli("predict", "fit.h5", *arguments)
        assert (process.returncode, process.stdout, process.stderr.count("\n")) == (2, "", 1)
        assert message in process.stderr
    assert (working_directory / "line.csv").read_bytes() == original


def test_unconverged_result_is_flagged_and_a_failed_one_refused(fit, working_directory):
    dataclasses.replace(fit, _summary=fit.summary() | {"status": "not_converged"}).save("fit.h5")
    process = run_cli("predict", "fit.h5", "relation")
    assert process.returncode == 1
    assert "did not converge" in process.stderr
    with pytest.raises(InputError, match="The fit failed"):
        dataclasses.replace(fit, _summary=fit.summary() | {"status": "failed"}).predict("relation")
