"""The population model through `fit`, `batch` and `sample`."""

import numpy as np
import pytest
from cases import opt_in

import jaxsel
from jaxsel import InputError

pytestmark = pytest.mark.slow

OBJECT_COUNT_BY_BIN = {(0.35, 0.5): 2180, (0.5, 0.7): 2739, (0.7, 0.9): 2506}


@opt_in
def test_batch_recovers_efficiency_slope():
    batch = jaxsel.load("zhang_lu_mocks", changes={"survey.area_deg2": 6248, "fit.starts": 1}).batch()
    for run, truth in zip(batch.runs, (-0.5, 0.0, 0.5), strict=True):
        assert run["realisations"] == 200 and run["status"].keys() <= {"converged", "at_bound"}
        assert run["parameters"]["efficiency.slope"]["value"] == pytest.approx(truth, abs=0.05)


def test_sdss_bins_have_expected_object_counts(shared_directory):
    for z, count in OBJECT_COUNT_BY_BIN.items():
        assert jaxsel.load(shared_directory / "contract" / "sdss.toml", changes={"survey.z": z}).samples.size == count


@pytest.mark.extended
def test_sdss_posterior_matches_reference_and_no_draw_exceeds_the_fit(shared_directory):
    analysis = jaxsel.load(
        shared_directory / "contract" / "sdss.toml", changes={"fit.intervals": False, "fit.screen": False}
    )
    posterior, fit = analysis.sample(), analysis.fit()
    summary = posterior.summary()
    assert posterior.status == "converged" and summary["divergences"] < 0.01 * summary["draws"]
    for name, expected in {
        "efficiency.slope": (0.42, 0.92, 1.08),
        "efficiency.log_norm": (-1.36, -1.24, -0.81),
    }.items():
        assert [summary["parameters"][name][key] for key in ("lower", "value", "upper")] == pytest.approx(
            expected, abs=0.1
        )

    assert fit.ok and fit.log_likelihood >= posterior.arrays["sample_stats"]["lp"].max()
    assert float(analysis.log_likelihood(fit.values)) == pytest.approx(fit.log_likelihood, abs=0.05)
    assert float(analysis.expected_count(fit.values)) == pytest.approx(2180, rel=1e-3)
    (counts,) = fit.predict("counts")  # its error is Poisson, however degenerate the parameters are
    assert (counts["upper"] - counts["lower"]) / 2 == pytest.approx(np.sqrt(2180), rel=0.02)


def test_true_mass_errors_satisfy_law_of_total_variance():
    mocks = jaxsel.load("zhang_lu_mocks", changes={"survey.area_deg2": 2000})
    truth = {
        f"{part}.{key}": value for part, keys in mocks.setup.shared_mock.truth.items() for key, value in keys.items()
    }
    rows = jaxsel.Analysis(mocks.setup, mocks.mock()).true_values(truth)
    # The law of total variance, for the error of 0.3 dex that the mock was given.
    offset = rows["log_mbh"] - rows["true_log_mbh"]
    assert offset.mean() == pytest.approx(0, abs=0.02)
    assert np.mean(offset**2 + rows["true_log_mbh_err"] ** 2) == pytest.approx(0.09, rel=0.06)


@pytest.mark.parametrize(("log_l2500", "message"), [(45.0 - 7, "none of the 3 rows"), (10**45.0, "row 1")])
def test_luminosity_in_wrong_unit_is_rejected(log_l2500, message):
    data = {"z": [0.6] * 3, "log_mbh": [8.0] * 3, "log_l2500": [log_l2500] * 3}
    with pytest.raises(InputError, match=message):
        jaxsel.load("zhang_lu_mocks", data).fit()
