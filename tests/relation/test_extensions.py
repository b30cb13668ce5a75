"""The relation's extensions in combination, against brute force."""

import itertools

import extension_quadrature
import numpy as np
import pytest
from cases import RUNS_ALL_CASES
from extension_cases import BASE_CONFIG, OPTIONS, REGRESSION, build_case

import jaxsel
from jaxsel.errors import InputError
from jaxsel.files.overrides import apply_overrides, expand_dotted_keys

# Options that set the same key, or that are refused together.
EXCLUSIVE_SETS = (
    {"full", "forward", "inverse", "regression"},
    {"regression", "Schechter ratios"},
    {"regression", "luminosity errors"},
    {"regression", "mixture"},
)
PAIRS = [pair for pair in itertools.combinations(OPTIONS, 2) if not any(set(pair) <= s for s in EXCLUSIVE_SETS)]
# Each compiles a program. These few hold most pairs between them; JAXSEL_TEST_ALL runs every pair alone too.
GROUPS = [
    ("regression", "correlation", "limits", "cuts", "covariates", "outliers", "break"),
    ("full", "correlation", "luminosity errors", "covariates", "outliers", "break", "mixture"),
    ("forward", "limits", "cuts", "scatter slope", "own mean", "covariates", "outliers", "lowest host"),
    ("correlation", "scatter slope", "break", "luminosity errors", "mixture"),
    ("Schechter ratios", "luminosity errors", "mixture", "outliers"),
]


@pytest.mark.parametrize("names", GROUPS + PAIRS * RUNS_ALL_CASES, ids=", ".join)
def test_combined_options_match_quadrature(names):
    config, columns = build_case(names, seed=len("".join(names)))
    analysis = jaxsel.load(config, data=columns)
    assert analysis.catalogues.summarise()["left_out"] == {}
    expected = extension_quadrature.compute_log_likelihood(config, columns)
    assert float(analysis.log_likelihood()) == pytest.approx(expected, abs=1e-4 * len(columns["z"]), rel=0)


@pytest.mark.parametrize(("scale", "offset"), [(1e-9, 0.0), (1e6, 1e12)])
def test_regression_likelihood_is_independent_of_units(scale, offset):
    config, columns = build_case(GROUPS[0], seed=1)
    positions = {
        "relation": {key: offset + scale * config["relation"][key] for key in ("alpha", "pivot", "log_break")}
        | {key: scale * config["relation"][key] for key in ("sigma", "outlier_sigma", "gamma")},
        "hosts": {"mean": offset + scale * REGRESSION["hosts"]["mean"], "width": scale * REGRESSION["hosts"]["width"]},
        "survey": {
            key: [offset + scale * end for end in ends] for key, ends in config["survey"].items() if "range" in key
        },
        "covariates": {
            name: {"coefficient": scale * part["coefficient"], "slope": part["slope"] / scale}
            for name, part in config["covariates"].items()
        },
    }
    scaled = columns | {name: offset + scale * columns[name] for name in ("log_host", "log_mbh")}
    scaled |= {name: scale * columns[name] for name in ("log_host_err", "log_mbh_err")}
    detection_count = sum(
        np.sum(columns[f"{a}_is_limit"] + columns[f"{a}_is_lower_limit"] == 0) for a in ("host", "mbh")
    )
    expected = jaxsel.load(config, data=columns).log_likelihood() - detection_count * np.log(scale)
    value = jaxsel.load(apply_overrides(config, positions), data=scaled).log_likelihood()
    assert float(value) == pytest.approx(float(expected), abs=1e-6)


def test_outlier_probability_follows_bayes_rule():
    config, columns = build_case(("regression", "outliers"), seed=2)
    columns["log_mbh"][0] += 2
    probability = jaxsel.load(config, data=columns).true_values({})["outlier_probability"]
    fraction = config["relation"]["outlier_fraction"]
    for index in (0, 1):
        row = {name: column[index : index + 1] for name, column in columns.items()}
        inlier, outlier = (
            weight * np.exp(extension_quadrature.compute_log_likelihood(config, row, {"relation.outlier_fraction": f}))
            for weight, f in ((1 - fraction, 0), (fraction, 1))
        )
        assert probability[index] == pytest.approx(outlier / (inlier + outlier), abs=1e-5)


@pytest.mark.parametrize(
    ("names", "changes", "new_columns", "message"),
    [
        (["correlation"], {}, {"log_host_err_lo": 0.1, "log_host_err_hi": 0.2}, "error_correlation.*unequal"),
        (["limits"], {"data.limit_confidence": 0.84}, {}, "limit_confidence.*lower limits"),
        (["luminosity errors"], {"eddington.range": [-3, 1], "eddington.mass_slope": 0.1}, {}, "log_lbol_err.*range"),
        (["regression"], {"method": "full"}, {}, "'full' is for active nuclei.*'joint'"),
        ([], {"relation.log_break": 11}, {}, "relation.beta_high.*required"),
        ([], {"relation.outlier_sigma": 1}, {}, "relation.outlier_fraction.*required"),
        (["covariates"], {"covariates.size.pairs.age.correlation": 0}, {}, "pairs.age.*another covariate"),
        (["lowest host"], {"hosts.log_min": 12}, {"log_host_err": 0.0}, "hosts.log_min.*no error"),
    ],
)
def test_unsupported_combination_is_refused_by_name(names, changes, new_columns, message):
    config, columns = build_case(names, seed=0)
    if "log_host_err_lo" in new_columns:
        del columns["log_host_err"]
    columns |= {name: np.full_like(columns["z"], value) for name, value in new_columns.items()}
    with pytest.raises(InputError, match=message):
        jaxsel.load(apply_overrides(config, expand_dotted_keys(changes)), data=columns).log_likelihood()


def test_covariates_with_free_widths_get_a_free_correlation():
    config = BASE_CONFIG | {"covariates": {"size": {}, "colour": {}, "age": {"width": 0.3}}}
    covariates = jaxsel.load(config).model.covariates
    assert {name: list(part.pairs) for name, part in covariates.items()} == {"size": [], "colour": ["size"], "age": []}
