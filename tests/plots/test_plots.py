import dataclasses
import subprocess
import sys
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from figures import CONFIG, fit_sample, get_points, render_texts

import jaxsel
from jaxsel import InputError, plots
from jaxsel.analysis.prediction import build_prediction
from jaxsel.plots import canvas
from jaxsel.plots.relation import draw_sample
from jaxsel.results import Batch, Fit, Posterior, Study

MARKUP_NAME = r"_a $\bad{ & <b>"
RUN_METADATA = {"seed": 0, "rows": {}, "device": "cpu", "config": {"model": "relation"}}


@pytest.fixture
def fit():
    return fit_sample()


def build_posterior(fit, draws):
    parameters = {}
    for name, values in draws.items():
        lower, value, upper = np.quantile(values, [0.16, 0.5, 0.84])
        parameters[name] = {"value": value, "lower": lower, "upper": upper, "ess": 500.0, "r_hat": 1.002}
    stats = {"lp": -((values - value) ** 2), "diverging": np.arange(values.size).reshape(values.shape) == 7}
    summary = {"status": "converged", "parameters": parameters, "notes": [], "left_out": {}}
    run = RUN_METADATA | {"config": fit.config, "rows": fit.rows}
    return Posterior.create(summary, {"draws": draws, "sample_stats": stats}, **run)


def build_batch(points):
    """Return a batch with 99 fits centred on the index of each point, and one that failed."""
    runs, arrays = [], {}
    for index, point in enumerate(points):
        entry = {"truth": 0.5, "value": index, "lower": index - 0.25, "upper": index + 0.5}
        runs.append({"sweep": point, "realisations": 100, "status": {"converged": 99}, "parameters": {"a": entry}})
        values = np.r_[np.linspace(index - 1, index + 1, 99), 500]
        arrays[str(index)] = {"value": {"a": values}, "status": np.r_[np.zeros(99), 3]}
    return Batch.create({"runs": runs, "notes": []}, arrays, **RUN_METADATA)


def test_relation_lines(fit):
    figure, rows = fit.plot(), fit.rows
    evolution = 0.5 * np.log10(1 + np.median(rows["z"]))
    ((x, y),) = get_points(figure, "Intrinsic relation")
    assert y == pytest.approx(fit.values["relation.alpha"] + fit.values["relation.beta"] * (x - 11) + evolution)
    below, above = get_points(figure, "Its scatter (±σ)")
    assert np.array([below[1], above[1]]) == pytest.approx(np.array([y - 0.3, y + 0.3]))

    design = np.c_[np.ones_like(x), x - 11]
    ((edge_x, edge_y),) = get_points(figure, "Its uncertainty (68%)")
    size = len(rows["z"])  # an uncalibrated fit's bands allow for the fitted degrees of freedom
    error = np.sqrt(np.diag(design @ fit.covariance @ design.T) * size / (size - len(fit.values)))
    lower, upper = np.sort([edge_y[edge_x == value] for value in x[1:-1]]).T
    assert (upper - lower) / 2 == pytest.approx(error[1:-1], rel=1e-3)
    table = fit.predict("relation", grid=x[1:-1])
    assert np.array([lower, upper]) == pytest.approx(np.array([table["lower"], table["upper"]]))

    least_squares = np.polyfit(rows["log_host"], rows["log_mbh"] - 0.5 * np.log10(1 + rows["z"]), 1)
    assert get_points(figure, "Uncorrected fit")[0][1] == pytest.approx(
        np.polyval(least_squares, x) + evolution, abs=1e-3
    )

    # The expected line follows the data, which lie above the intrinsic relation.
    (expected,) = get_points(figure, "Expected to be observed")
    assert np.median(rows["log_mbh"] - np.interp(rows["log_host"], *expected)) == pytest.approx(0, abs=0.05)
    assert np.median(rows["log_mbh"] - np.interp(rows["log_host"], x, y)) > 0.07


def test_offsets_and_profiles(fit):
    figure, rows = fit.plot(kind="offset"), fit.rows
    local = fit.values["relation.alpha"] + fit.values["relation.beta"] * (rows["log_host"] - 11)
    assert get_points(figure, "Data")[0] == pytest.approx(np.array([rows["z"], rows["log_mbh"] - local]))
    ((z, offset),) = get_points(figure, "Intrinsic offset")
    assert offset == pytest.approx(0.5 * np.log10(1 + z))
    (points,) = get_points(fit.plot(kind="profiles"), "Fitted points of the profile", axes=1)
    assert points == pytest.approx(fit.arrays["profiles"]["relation.beta"].T)


def test_profiles_show_a_calibrated_interval(fit):
    summary = fit.summary() | {"calibrated": {"relation.alpha": {"lower": 8.33, "upper": None}}}
    (line,) = get_points(dataclasses.replace(fit, _summary=summary).plot(kind="profiles"), "68%, calibrated on mocks")
    assert line[0] == pytest.approx(8.33)


def test_levels_and_contours(fit):
    pair, angle = ["relation.alpha", "relation.beta"], np.linspace(0, 2 * np.pi, 30)
    circle = np.c_[np.cos(angle), np.sin(angle)]
    polygons = {str(index): [*fit.values.values()] + radius * circle for index, radius in enumerate((0.1, 1e3))}
    contours = [{"parameters": pair, "level": level, "is_closed": level < 0.9} for level in (0.68, 0.95)]
    summary = fit.summary() | {"contours": contours, "levels": [{"level": 0.997, "delta_deviance": 8.8}]}
    result = dataclasses.replace(fit, _summary=summary, arrays=fit.arrays | {"contours": polygons})
    figure = result.plot(kind="contours")
    assert get_points(figure, "68%")[0] == pytest.approx(polygons["0"].T)
    assert np.ptp(figure.axes[0].get_xlim()) < 2 and figure.axes[0].get_ylabel() == r"Slope $\beta$"
    profiles = result.plot(kind="profiles")
    assert get_points(profiles, "99.7%")[0][1] == pytest.approx(8.8) and profiles.axes[0].get_ylim()[1] > 8.8


def test_influence_of_each_sample(fit):
    def build_sample(value, status):
        entry = {"value": value, "lower": value - 0.1, "upper": value + 0.1}
        return {"offset": entry, "without": {"status": status, "parameters": {"relation.beta": entry}}}

    samples = {"a": build_sample(0.3, "converged"), MARKUP_NAME: build_sample(0.7, "not_converged")}
    figure = dataclasses.replace(fit, _summary=fit.summary() | {"samples": samples}).plot(kind="samples")
    assert get_points(figure, "Value and 68%")[0][0] == pytest.approx([0.3, 0.7])
    expected = [fit.values["relation.beta"], 0.3, np.nan]
    assert get_points(figure, "Value and 68%", axes=1)[0][0] == pytest.approx(expected, nan_ok=True)
    assert f"without {MARKUP_NAME}" in render_texts(figure)


def test_swept_numbers_export_as_numbers(tmp_path):
    build_batch([{"hosts.shift": -0.5}]).export(tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_text().splitlines()[1].startswith("-0.5,")


def test_checks_show_the_tests(fit):
    tests = {"goodness_of_fit": {"statistic": 7.0, "p_value": 0.25}, "no_evolution": {"statistic": 1, "p_value": 0.5}}
    arrays = fit.arrays | {"tests": dict.fromkeys(tests, np.linspace(0, 9, 100))}
    figure = dataclasses.replace(fit, _summary=fit.summary() | {"tests": tests}, arrays=arrays).plot(kind="checks")
    assert {"Goodness of fit: p = 0.25", "No evolution: p = 0.5"} <= set(render_texts(figure))
    assert get_points(figure, "The data's statistic", axes=2)[0][0] == pytest.approx(7)
    counts = get_points(figure, "Data", axes=1)[0][1]
    (band,) = [patch.get_data() for patch in figure.axes[1].patches if patch.get_label() == "95% of mocks"]
    assert counts.sum() == 200
    assert np.mean((band.baseline <= counts) & (counts <= band.values)) > 0.75


def test_limits_and_many_rows(fit, x64):

    rows = {name: np.tile(column, 5000) for name, column in fit.rows.items()}
    rows["host_is_limit"] = 1.0 * (np.arange(10**6) < 3)
    rows["log_host"][0] = np.inf  # a row with no host
    prediction, (figure, (axes,)) = build_prediction(dataclasses.replace(fit, rows=rows)), canvas.create_panels(1)
    assert 8 < draw_sample(axes, prediction, prediction.first_sample).min() < axes.get_xlim()[1] < 14
    assert get_points(figure, "Upper limit on the host")[0][0] == pytest.approx(rows["log_host"][1:3])
    assert axes.collections[0].get_array().sum() == 10**6 - 3
    assert prediction.thinned_analysis.samples.size == 5000


def test_each_sample_has_its_own_panel(fit):
    config = jaxsel.load(CONFIG | {"samples": {"_near": {}, "far": {}}}).setup.describe()
    rows = {"_near": fit.rows, "far": fit.rows | {"z": fit.rows["z"] + 2}}
    figure = dataclasses.replace(fit, config=config, rows=rows).plot()
    near, far = (get_points(figure, "Intrinsic relation", axes)[0][1] for axes in (0, 1))
    z = np.median(fit.rows["z"])
    assert far - near == pytest.approx(0.5 * np.log10((3 + z) / (1 + z)))
    assert figure.axes[0].get_title().startswith("_near")


def test_posterior_band_trace_and_corner(fit, tmp_path):
    rng = np.random.default_rng(0)
    draws = {"relation.alpha": rng.normal(8.4, 0.1, (4, 500)), "relation.beta": rng.normal(1.1, 0.01, (4, 500))}
    posterior = build_posterior(fit, draws)
    figure = posterior.plot()
    ((x, y),), (edge,) = get_points(figure, "Intrinsic relation"), get_points(figure, "Its uncertainty (68%)")
    assert abs(edge[1] - np.interp(edge[0], x, y)) == pytest.approx(0.1, abs=0.01)
    trace = posterior.plot(kind="trace")
    assert get_points(trace, "Chain 3", axes=1)[0][1] == pytest.approx(draws["relation.beta"][2])
    assert get_points(trace, "Divergent")[0].ravel() == pytest.approx([7, draws["relation.alpha"][0, 7]])
    assert len(posterior.plot(tmp_path / "corner.pdf", "corner").axes) == 4
    assert len(build_posterior(fit, {"relation.alpha": draws["relation.alpha"]}).plot(kind="corner").axes) == 1
    assert b"/Type3" not in (tmp_path / "corner.pdf").read_bytes()


def test_posterior_lines_use_medians_of_the_draws(fit):
    rng, shape = np.random.default_rng(1), (4, 250)
    draws = {
        "relation.alpha": 8.2 + rng.exponential(0.2, shape),
        "relation.beta": rng.normal(1.1, 0.1, shape),
        "relation.sigma": 0.1 + rng.exponential(0.3, shape),
    }
    config = jaxsel.load(CONFIG, changes={"relation.sigma": {"start": 0.3}}).config
    posterior = build_posterior(dataclasses.replace(fit, config=config), draws)
    # As in a skewed posterior, the most probable draw is far from the medians.
    posterior.arrays["sample_stats"]["lp"] = -draws["relation.alpha"] - draws["relation.sigma"]
    median_sigma = np.median(draws["relation.sigma"])
    assert posterior.best["relation.sigma"] < 0.5 * median_sigma
    assert posterior.best["relation.alpha"] < posterior.values["relation.alpha"] - 0.1
    assert posterior.values["relation.sigma"] == pytest.approx(median_sigma)

    figure = posterior.plot()
    ((x, y),) = get_points(figure, "Intrinsic relation")
    alpha, beta = (draws[name].reshape(-1, 1) for name in ("relation.alpha", "relation.beta"))
    lines = alpha + beta * (x - 11) + 0.5 * np.log10(1 + np.median(fit.rows["z"]))
    assert y == pytest.approx(np.median(lines, axis=0))
    below, above = get_points(figure, "Its scatter (±σ)")
    assert np.array([below[1], above[1]]) == pytest.approx(np.array([y - median_sigma, y + median_sigma]))


@pytest.mark.parametrize("kind", ["fit", "posterior", "batch", "study"])
def test_results_of_format_1_plot(kind):
    result = jaxsel.read(Path(__file__).parents[1] / "format_1" / f"{kind}.h5")
    for name in plots.kinds(result):
        assert result.plot(kind=name).axes


def test_sweep_and_histograms():
    batch = build_batch(
        [{"method": method, "mock.size": size} for method in (MARKUP_NAME, "joint") for size in (10, 1000)]
    )
    figure = batch.plot()
    ((x, y),) = get_points(figure, "Median and 68%: method = joint")
    assert np.log10(x) == pytest.approx([1, 3], abs=0.2)
    assert y == pytest.approx([2, 3])
    assert figure.axes[0].get_xscale() == "log"
    assert f"Median and 68%: method = {MARKUP_NAME}" in render_texts(figure)
    assert MARKUP_NAME in render_texts(build_batch([{"method": MARKUP_NAME}, {"method": "joint"}]).plot())

    figure = build_batch([{}]).plot()
    assert figure.axes[0].patches[0].get_data().values.sum() == 99
    assert get_points(figure, "Truth")[0][0] == pytest.approx(0.5)


def test_study_labels_variants_and_open_intervals(fit):
    entry = {"value": 1.0, "error": 0.1, "lower": None, "upper": 1.5}
    variants = [
        {"variant": {"g": MARKUP_NAME}, "status": "converged", "parameters": {"a": entry}},
        {"variant": {"g": "b"}, "status": "not run"},
    ]
    figure = Study.create({"variants": variants, "show": ["a"], "notes": []}, {}, members=[fit], **RUN_METADATA).plot()
    assert {MARKUP_NAME, "b (not run)"} <= set(render_texts(figure))
    assert [line.get_xdata()[0] for line in figure.axes[0].lines if line.get_marker() == "<"] == [0.5]


def test_save_all_writes_each_kind(fit, tmp_path):
    before = dict(dict.items(matplotlib.rcParams))
    paths = plots.save_all(fit, tmp_path / "a.b.png")
    assert [path.name for path in paths] == ["a.b.png", "a.b_offset.png", "a.b_profiles.png", "a.b_checks.png"]
    assert sorted(tmp_path.iterdir()) == sorted(paths)
    assert all(path.read_bytes().startswith(b"\x89PNG") for path in paths)
    assert plots.save_all(fit, tmp_path / "one.pdf", "profiles") == [tmp_path / "one.pdf"]
    assert dict(dict.items(matplotlib.rcParams)) == before


def test_invalid_requests_are_rejected(fit, tmp_path):
    with pytest.raises(InputError, match=r"no figure 'profile'\. Did you mean 'profiles'"):
        fit.plot(kind="profile")
    with pytest.raises(InputError, match=r"must end in \.png or \.pdf"):
        plots.save_all(fit, tmp_path / "a.jpg")
    with pytest.raises(InputError, match="Cannot write"):
        fit.plot(tmp_path / "no" / "a.png")
    with pytest.raises(InputError, match="overlay: applies only to a fit or a posterior"):
        build_batch([{}]).plot(overlay=["kormendy_ho2013"])
    with pytest.raises(InputError, match="The fit failed"):
        Fit.create({"status": "failed"}, {}, **RUN_METADATA).plot()
    not_converged = dataclasses.replace(fit, _summary=fit.summary() | {"status": "not_converged"})
    assert "Not converged" in render_texts(not_converged.plot(kind="profiles"))
    assert not list(tmp_path.iterdir())


def test_plot_command_writes_each_kind(tmp_path):
    build_batch([{"a": 1}, {"a": 2}]).save(tmp_path / "b.h5")
    process = subprocess.run(
        [sys.executable, "-m", "jaxsel", "plot", "b.h5"], cwd=tmp_path, capture_output=True, text=True
    )
    assert process.stdout.splitlines() == ["Wrote b.png", "Wrote b_histograms.png"], process.stderr
