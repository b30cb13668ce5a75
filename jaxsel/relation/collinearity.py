"""The check that a sample can separate the effects of its predictors."""

from collections.abc import Iterable

import numpy as np

from jaxsel.errors import InputError
from jaxsel.model import Rows

MIN_RESIDUAL_FRACTION = 1e-3  # of a covariate's standard deviation, after its regression on the earlier predictors


def check_collinearity(rows: Rows, covariate_names: Iterable[str]) -> None:
    """Raise InputError for the first covariate that is constant, or linear in the host and the earlier covariates."""
    mask = (rows["weight"] > 0) & np.isfinite(rows["log_host"])
    predictors = {"log_host": _standardise(rows["log_host"][mask])}
    for name in covariate_names:
        if np.ptp(rows[name][rows["weight"] > 0]) == 0:
            raise InputError(
                "has one value in every row, so it is collinear with relation.alpha.", f"covariates.{name}"
            )
        values, design = _standardise(rows[name][mask]), np.column_stack(list(predictors.values()))
        coefficients = np.linalg.lstsq(design, values)[0]
        if np.linalg.norm(values - design @ coefficients) < MIN_RESIDUAL_FRACTION * np.linalg.norm(values):
            others = np.array(list(predictors))[np.abs(coefficients) > MIN_RESIDUAL_FRACTION]
            raise InputError(
                f"is collinear with {' and '.join(others)}, so their effects cannot be separated. Remove one.",
                f"covariates.{name}",
            )
        predictors[name] = values


def _standardise(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / (values.std() or 1) if len(values) else values
