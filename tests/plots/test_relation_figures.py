"""Published relations, offsets, shared panels, limits and labels in the figures of a relation."""

import dataclasses
import json

import numpy as np
import pytest
from cases import build_linear_config, run_cli, simulate_linear_data
from figures import CONFIG, fit_sample, get_points, render_texts

import jaxsel
from jaxsel import InputError, plots
from jaxsel.analysis.prediction import ScatterPoints, build_prediction
from jaxsel.plots import canvas, scatter
from jaxsel.plots.options import RelationStyle

EXPECTED_LABEL = "Expected to be observed"


@pytest.fixture
def fit():
    return fit_sample()


def change_config(result, changes):
    return dataclasses.replace(result, config=jaxsel.load(result.config, changes=changes).config)


def build_points(**columns):
    rows = {name: np.asarray(column, float) for name, column in columns.items()}
    return ScatterPoints.from_rows(jaxsel.load(CONFIG, changes={"mass_error.scatter": 0.2}).model, rows)


def test_plot_command_overlays_published_relations(fit, tmp_path):
    figure = fit.plot(overlay=["kormendy_ho2013", "reines_volonteri2015"])
    ((x, y),) = get_points(figure, "Kormendy & Ho 2013")
    assert y == pytest.approx(8.69 + 1.17 * (x - 11))
    assert get_points(figure, "Reines & Volonteri 2015 (Chabrier IMF)")[0][1] == pytest.approx(7.45 + 1.05 * (x - 11))

    fit.save(tmp_path / "fit.h5")
    options = ["--overlay", "kormendy_ho2013", "--overlay", "reines_volonteri2015", "--kind", "relation", "--json"]
    (path,) = json.loads(run_cli("plot", tmp_path / "fit.h5", *options).stdout)["paths"]
    canvas.save_figure(figure, tmp_path / "expected.png")
    assert (tmp_path / "expected.png").read_bytes() == (tmp_path / path).read_bytes()


def test_named_relation_is_the_default_reference_on_the_samples_imf(fit):
    relation = {"name": "reines_volonteri2015", "alpha": {"start": 8.3}, "beta": {"start": 1.0}}
    prediction = build_prediction(change_config(fit, {"imf": "salpeter", "relation": relation}))
    style = RelationStyle.resolve(prediction, {})
    assert (style.reference, style.overlay) == ("reines_volonteri2015", ["reines_volonteri2015"])
    assert prediction.build_reference("", style.reference)(np.array([11.24])) == pytest.approx(7.45)


def test_offsets_are_measured_from_the_reference(fit):
    figure, rows = fit.plot(kind="offset", reference="haring_rix2004"), fit.rows
    offsets = rows["log_mbh"] - 8.2 - 1.12 * (rows["log_host"] - 11)
    assert get_points(figure, "Data")[0] == pytest.approx(np.array([rows["z"], offsets]))
    assert "Häring & Rix 2004" in figure.axes[0].get_ylabel()

    ((z, intrinsic),), host = get_points(figure, "Intrinsic offset"), np.median(rows["log_host"]) - 11
    at_zero = fit.values["relation.alpha"] - 8.2 + (fit.values["relation.beta"] - 1.12) * host
    assert intrinsic == pytest.approx(at_zero + 0.5 * np.log10(1 + z))

    (bins,) = [container for container in figure.axes[0].containers if container.get_label() == "Binned mean"]
    first_bin = offsets[np.argsort(rows["z"])[:34]]  # a sixth of 200
    (_, low), (_, high) = bins.lines[2][0].get_segments()[0]
    assert bins.lines[0].get_ydata()[0] == pytest.approx(first_bin.mean())
    assert (high - low) / 2 == pytest.approx(first_bin.std(ddof=1) / 34**0.5)
    assert get_points(figure, EXPECTED_LABEL)[0][1].mean() == pytest.approx(offsets.mean(), abs=0.06)


def test_offset_errors_match_simulated_measurements():
    points = build_points(log_host=[11], log_host_err=[0.3], log_mbh=[8], log_mbh_err=[0.4], error_correlation=[0.8])
    rng = np.random.default_rng(0)
    host, mass = rng.multivariate_normal([0, 0], [[0.09, 0.096], [0.096, 0.16]], 10**5).T
    expected = np.std(mass + rng.normal(0, 0.2, 10**5) - 1.5 * host)
    errors = points.convert_to_offsets(lambda x: 1.5 * x, np.ones(1)).y.errors
    assert errors.ravel() == pytest.approx([expected] * 2, rel=0.01)

    _, (axes,) = canvas.create_panels(1)
    scatter.draw_objects(axes, points, "Data", scatter.DATA_STYLE, ("x", "y"))
    distances = get_points(axes.figure, "Correlated errors (1σ)")[0].T - [11, 8]
    precision = np.linalg.inv([[0.09, 0.096], [0.096, 0.16 + 0.04]])
    assert np.einsum("vi,ij,vj->v", distances, precision, distances) == pytest.approx(1)


@pytest.mark.parametrize("slope", [1, -1])
def test_limits_point_in_the_direction_of_the_true_value(slope):
    flags = {"host_is_limit": [1, 0, 0, 0, 1], "host_is_lower_limit": [0, 1, 0, 0, 0]}
    flags |= {"mbh_is_limit": [0, 0, 1, 0, 1], "mbh_is_lower_limit": [0, 0, 0, 1, 0]}
    points = build_points(log_host=range(5), log_mbh=range(5), **flags)
    offsets = points.convert_to_offsets(lambda x: slope * x, np.ones(5))
    assert offsets.y.limit_signs[:4].tolist() == [slope, -slope, -1, 1]
    assert offsets.finite_mask[4] == (slope < 0)

    _, (axes,) = canvas.create_panels(1)
    scatter.draw_objects(axes, points, "Data", scatter.DATA_STYLE, ("x", "y"))
    arrows = {line.get_label(): line for line in axes.lines if "limit" in line.get_label()}
    assert {
        label: (line.get_xdata().tolist(), line.get_marker().vertices[3].tolist()) for label, line in arrows.items()
    } == {
        "Upper limit on x": ([0, 4], [-1, 0]),
        "Lower limit on x": ([1], [1, 0]),
        "Upper limit on y": ([2, 4], [0, -1]),
        "Lower limit on y": ([3], [0, 1]),
    }


def test_samples_share_one_panel(fit):
    config = jaxsel.load(CONFIG | {"samples": {"near": {}, "far": {}}}).config
    far_rows = fit.rows | {"z": fit.rows["z"] + 2, "log_mbh": fit.rows["log_mbh"] + 1}
    figure = dataclasses.replace(fit, config=config, rows={"near": fit.rows, "far": far_rows}).plot(
        combine_samples=True
    )
    (axes,), z = figure.axes, np.median(fit.rows["z"])
    assert get_points(figure, "Sample far")[0][1] == pytest.approx(far_rows["log_mbh"])
    assert axes.get_ylim()[0] < fit.rows["log_mbh"].min() and axes.get_ylim()[1] > far_rows["log_mbh"].max()
    near = get_points(figure, f"Intrinsic: near, z = {z:.2f}")[0][1]
    far = get_points(figure, f"Intrinsic: far, z = {z + 2:.2f}")[0][1]
    assert far - near == pytest.approx(0.5 * np.log10((3 + z) / (1 + z)))


def test_expected_line_ignores_huge_host_errors_and_many_mass_limits(fit, x64):
    """The replicas of a few objects with huge host errors would bend the line's ends back to the mean mass."""
    rng, is_imprecise = np.random.default_rng(0), np.arange(200) < 40
    rows = fit.rows | {"log_host_err": np.where(is_imprecise, 3.0, 0.01)}
    prediction = build_prediction(dataclasses.replace(fit, rows=rows))
    mocks = [
        rows | {"log_host": rng.normal(rows["log_host"], rows["log_host_err"]), "log_mbh": rows["log_host"] - 2.5}
        for _ in range(50)
    ]
    prediction.replicas = {"": mocks}
    x, y = prediction.compute_expected_relation("")
    assert y == pytest.approx(x - 2.5, abs=0.02)
    limited = dataclasses.replace(fit, rows=fit.rows | {"mbh_is_limit": 1.0 * is_imprecise})
    assert build_prediction(limited).compute_expected_relation("") is None


def test_checks_keep_the_host_panel_when_hosts_are_limits(fit):
    is_limit = fit.rows["log_host"] < np.quantile(fit.rows["log_host"], 0.3)
    limit = fit.rows["log_host"][~is_limit].min()
    rows = fit.rows | {"log_host": np.maximum(fit.rows["log_host"], limit), "host_is_limit": 1.0 * is_limit}
    figure = change_config(dataclasses.replace(fit, rows=rows), {"method": "inverse"}).plot(kind="checks")
    assert "host" in figure.axes[1].get_xlabel()
    ((centres, counts),) = get_points(figure, "Data, with limits drawn from the fit", axes=1)
    detected_counts = get_points(figure, "Detections only", axes=1)[0][1]
    assert (counts.sum(), detected_counts.sum()) == pytest.approx((200, 140), abs=1)
    is_above = centres > limit + np.diff(centres)[0]
    assert counts[is_above].tolist() == detected_counts[is_above].tolist()
    (band,) = [patch.get_data() for patch in figure.axes[1].patches if patch.get_label() == "95% of mocks"]
    assert np.mean((band.baseline <= counts) & (counts <= band.values)) > 0.75


def test_plain_regression_is_labelled_with_its_columns():
    data = simulate_linear_data()
    table = {"cost $": data["log_host"], "yield_": data["log_mbh"]}
    columns = {"log_host": "cost $", "log_mbh": "yield_", "log_host_err": 0, "z": 0}
    result = jaxsel.load(build_linear_config(data={"columns": columns}), table).fit()
    figure = result.plot()
    assert (figure.axes[0].get_xlabel(), figure.axes[0].get_ylabel()) == (r"cost \$", "yield_")
    assert not {EXPECTED_LABEL, "Uncorrected fit", "z = 0.00"} & set(render_texts(figure))
    assert r"Scatter $\sigma$" in render_texts(result.plot(kind="profiles"))
    assert plots.kinds(result) == ["relation", "profiles", "checks"]
    labelled = change_config(result, {"data.labels": {"x": "$T$ [K]"}}).plot(y_label="$P$")
    assert (labelled.axes[0].get_xlabel(), labelled.axes[0].get_ylabel()) == ("$T$ [K]", "$P$")


def test_break_covariate_and_outliers():
    data, rng = simulate_linear_data(), np.random.default_rng(1)
    result, age = jaxsel.load(build_linear_config(), data).fit(), rng.normal(size=40)
    alpha, beta, _ = result.values.values()

    def compute_mean(x):
        return alpha + beta * (x - 11) + (3 - beta) * np.maximum(x - 10.8, 0)

    corrected = compute_mean(data["log_host"]) + np.r_[3, -3, rng.normal(0, 0.1, 38)]
    rows = result.rows | {"log_mbh": corrected + 2 * (age - 1), "age": age, "age_err": np.zeros(40)}
    relation = {"log_break": 10.8, "beta_high": 3.0, "outlier_fraction": 0.05, "outlier_sigma": 2.0}
    covariates = {"age": {"coefficient": 2.0, "pivot": 1.0, "mean": 0.0, "slope": 0.0, "width": 1.0}}
    config = jaxsel.load(build_linear_config(relation=relation, covariates=covariates)).config
    figure = dataclasses.replace(result, rows=rows, config=config).plot()
    ((x, y),) = get_points(figure, "Intrinsic relation")
    assert y == pytest.approx(compute_mean(x))
    assert get_points(figure, "Data")[0][1] == pytest.approx(corrected)
    assert get_points(figure, "Outlier (probability > 0.5)")[0][1] == pytest.approx(corrected[:2])


def test_parameter_labels_show_sample_names_literally():
    figure, (axes,) = canvas.create_panels(1)
    canvas.set_labels(axes, "samples.a $\\bad{ \\.relation.alpha", "my_$part$.x^")
    assert {"Zero-point $\\alpha$ (a \\$\\bad{ \\)", r"my_\$part\$.x^"} <= set(render_texts(figure))


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_axes_follow_the_scale_of_the_data(scale):
    points = build_points(log_host=scale * np.array([1, 2]), log_mbh=[8, 9])
    _, (axes,) = canvas.create_panels(1)
    scatter.set_limits(axes, [points])
    assert np.array(axes.get_xlim()) / scale == pytest.approx([1, 2], abs=0.1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"overlay": "kormendy_ho"}, "overlay: unknown relation 'kormendy_ho'. Did you mean 'kormendy_ho2013'"),
        ({"reference": "kormendy_ho2013_dispersion"}, "reference: .* is a relation of velocity dispersion"),
        ({"x_label": r"$\bad{$"}, "x_label: .* is not valid"),
    ],
)
def test_invalid_options_are_rejected(options, message, fit):
    with pytest.raises(InputError, match=message):
        fit.plot(**options)
