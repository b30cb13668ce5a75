"""Lower limits, correlated errors, luminosity errors, covariates and the aliases of plain regression."""

import numpy as np
import pytest
from test_catalogue import FILTER_ERROR, assert_rows, build_model, read_table

from jaxsel.errors import InputError
from jaxsel.files.catalogue import Data
from jaxsel.files.catalogue.reader import read_catalogue
from jaxsel.relation.collinearity import check_collinearity


@pytest.mark.parametrize(
    ("changes", "columns"),
    [
        ({"log_mbh": ["<7", ">8", "9"]}, {}),
        ({"log_mbh": ["≤7", r"$\gtrsim 8$", "9"]}, {}),
        ({"mbh_is_limit": [1, 0, 0], "mbh_is_lower_limit": ["no", "yes", "no"]}, {}),
        ({"mbh_is_limit": ["<", ">", ""]}, {}),
        ({"mbh_is_lower_limit": ["<", ">", "="]}, {}),
        ({"log_mbh": ["", "", "9"], "log_mbh_limit": ["7", ">8", ""]}, {}),
        (
            {"flag": [-1, 1, 0]},
            {"mbh_is_limit": {"column": "flag", "equals": -1}, "mbh_is_lower_limit": {"column": "flag", "equals": 1}},
        ),
    ],
)
def test_both_kinds_of_limit(changes, columns):
    catalogue = read_table(changes, columns=columns)
    assert_rows(catalogue, log_mbh=[7, 8, 9], mbh_is_limit=[1, 0, 0], mbh_is_lower_limit=[0, 1, 0])


@pytest.mark.parametrize("sign", [">", r"\gt", r"\geq", r"\ga", r"\gtrsim", r"\geqslant"])
def test_latex_lower_limit(tmp_path, sign):
    path = tmp_path / "table.tex"
    path.write_text(rf"\begin{{tabular}}{{cc}} a & b \\ ${sign} 7$ & 10 \\ 8 & 11 \\ \end{{tabular}}")
    settings = Data(columns={"log_mbh": "a", "log_host": "b", "log_host_err": 0, "z": 1})
    assert_rows(read_catalogue(settings, path, build_model()), log_mbh=[7, 8], mbh_is_lower_limit=[1, 0])


def test_lower_limit_with_blank_error_takes_median_of_detections():
    catalogue = read_table({"log_host": [">10", "<11", "12"], "log_host_err": ["", 0.9, 0.2]})
    assert_rows(catalogue, log_host_err=[0.2, 0.9, 0.2])


def test_lower_limit_is_outside_range_only_at_or_above_its_high_end():
    catalogue = read_table({"log_mbh": [">7", ">8", ">9"]}, build_model(survey={"log_mbh_range": [7.5, 9]}))
    assert_rows(catalogue, log_mbh=[7, 8])


@pytest.mark.parametrize(
    ("changes", "keys", "message"),
    [
        ({"log_mbh": [7, "<8", 9], "mbh_is_lower_limit": [0, 1, 0]}, {}, r"row 2 \(b\).*both an upper and a lower"),
        ({"error_correlation": [0, 1, 0.5]}, {}, r"row 2 \(b\).*above -1 and below 1"),
        ({}, {"columns": {"error_correlation": -1.5}}, "columns.error_correlation.*above -1 and below 1"),
        ({"log_lbol": [45, ">45", 45]}, {}, "row 2.*must be a value"),
        ({"log_lbol": [45] * 3, "log_lbol_err": [0.1, 0.1, -0.1]}, {}, "row 3.*negative"),
        ({"mbh_is_lower_limit": [0, 1, 0]}, {"where": {"mbh_is_lower_limit": 0}}, FILTER_ERROR),
    ],
)
def test_invalid_cells_are_refused(changes, keys, message):
    with pytest.raises(InputError, match=message):
        read_table(changes, **keys)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"log_lbol": [45] * 3, "log_lbol_err": [0.2] * 3}, 0.2),
        ({"log_lbol": ["45 ± 0.2"] * 3}, 0.2),
        ({"log_lbol": ["45^{+0.3}_{-0.1}"] * 3}, 0.2),
        ({"log_l5100": [44] * 3, "log_l5100_err": [0.2] * 3}, 0.2),
        ({"log_l5100": [44] * 3, "log_l5100_err": [0.2] * 3, "log_lbol_err": [0.5] * 3}, 0.5),
        ({"abs_1450_mag": [-24] * 3, "abs_1450_mag_err": [0.5] * 3}, 0.2),
        ({"i_mag": [19] * 3, "i_mag_err": [0.5] * 3}, 0.2),
    ],
)
def test_luminosity_error(changes, expected):
    assert_rows(read_table(changes), log_lbol_err=[expected] * 3)


def test_luminosity_error_can_be_ignored():
    assert "log_lbol_err" not in read_table({"log_lbol": ["45 ± 0.2"] * 3}, columns={"log_lbol_err": False}).rows


def test_aliases_are_read_without_conversion():
    table = {"x": [-1e12, 0, 3e12], "x_err": [1e11] * 3, "M (kg)": [1e-9, 2e-9, 3e-9], "y_is_lower_limit": [0, 0, 1]}
    settings = Data(columns={"y": "M (kg)", "y_err": 1e-10})
    model = build_model(eddington={"kind": "none"}, hosts={"kind": "gaussian", "mean": 0.0, "width": 1.0})
    catalogue = read_catalogue(settings, table, model)
    assert_rows(catalogue, log_host=table["x"], log_host_err=table["x_err"], log_mbh=table["M (kg)"])
    assert_rows(catalogue, log_mbh_err=[1e-10] * 3, mbh_is_lower_limit=[0, 0, 1])


def test_collinear_covariates_are_refused_by_key():
    host, first, second = np.random.default_rng(0).normal(size=(3, 20))
    rows = {"weight": np.ones(20), "log_host": host, "first": 1e-9 * first, "second": second}
    rows |= {"scaled": 5 - 2e6 * host, "total": first + second, "constant": np.ones(20)}
    check_collinearity(rows, ["first", "second"])
    for name, others in {"scaled": "log_host", "total": "first and second", "constant": "relation.alpha"}.items():
        with pytest.raises(InputError, match=f"covariates.{name}.*collinear with {others}"):
            check_collinearity(rows, ["first", "second", name])
