"""`regress`: the relation model as a plain regression of arrays."""

from collections.abc import Mapping
from typing import cast

import numpy as np
from numpy.typing import ArrayLike

from jaxsel import bundled
from jaxsel.analysis.api import load
from jaxsel.errors import InputError, suggest_name
from jaxsel.parts.base import ConfigTable, Range
from jaxsel.results import Fit, Posterior

START = {"start": 1.0}  # the data replace a start that does not suit them


def regress(
    x: ArrayLike,
    y: ArrayLike,
    x_err: ArrayLike = 0.0,
    y_err: ArrayLike = 0.0,
    *,
    x_is_limit: ArrayLike | None = None,
    y_is_limit: ArrayLike | None = None,
    x_is_lower_limit: ArrayLike | None = None,
    y_is_lower_limit: ArrayLike | None = None,
    error_correlation: ArrayLike | None = None,
    covariates: Mapping[str, ArrayLike] | None = None,
    covariate_errors: Mapping[str, ArrayLike] | None = None,
    outliers: bool = False,
    x_break: bool | float = False,
    varying_scatter: bool = False,
    x_range: Range | None = None,
    y_range: Range | None = None,
    pivot: float | None = None,
    posterior: bool = False,
    seed: int = 0,
    changes: Mapping[str, object] | None = None,
) -> Fit | Posterior:
    """Fit y = alpha + beta (x − pivot), with normal intrinsic scatter sigma, to points with errors on both axes.

    The axes may have any unit. The true x has a Gaussian mixture for its distribution, whose size the data choose.

    Args:
        x: The measured predictor, of shape (N,).
        y: The measured response, of shape (N,).
        x_err: The standard error of `x`: a number, shape (N,), or shape (2, N) for the lower and the upper errors.
        y_err: That of `y`.
        x_is_limit: Whether each `x` is an upper limit.
        y_is_limit: Whether each `y` is an upper limit.
        x_is_lower_limit: Whether each `x` is a lower limit.
        y_is_lower_limit: Whether each `y` is a lower limit.
        error_correlation: The correlation of each point's two errors, or one number, between −1 and 1.
        covariates: Further predictors, by name. Each adds `covariates.NAME.coefficient` times its value to y.
        covariate_errors: Their standard errors, by name; 0 by default.
        outliers: Whether to fit a fraction `relation.outlier_fraction` of points with `relation.outlier_sigma` for
            their scatter.
        x_break: True to fit the x, `relation.log_break`, above which the slope is `relation.beta_high`; or that x.
        varying_scatter: Whether to fit `relation.sigma_host`, the slope of log sigma against x.
        x_range: The lowest and highest measured `x` that could enter the sample. An end may be infinite.
        y_range: The same for `y`.
        pivot: The x at which alpha and sigma are defined. By default 0, or with `varying_scatter` the median of `x`.
        posterior: Whether to sample the posterior, and not to maximise the likelihood.
        seed: The seed of all random numbers.
        changes: Other values for keys of the bundled config `regression`, such as `{"relation.beta": 1.0}`.

    Returns:
        A `Fit`, or with `posterior` a `Posterior`, of `relation.alpha`, `relation.beta` and `relation.sigma`.

    Raises:
        InputError: If an argument has the wrong shape, a value is invalid, or a parameter is not identifiable.
    """
    covariates, covariate_errors = covariates or {}, covariate_errors or {}
    for name in covariate_errors.keys() - covariates.keys():
        raise InputError(f"{name!r} is not in covariates. {suggest_name(name, covariates)}", "covariate_errors")
    if np.ndim(x) != 1:
        raise InputError(f"must have one dimension, not the shape {np.shape(x)}. Use covariates for more.", "x")
    count = np.size(x)
    columns = _build_axis_columns("x", x, x_err, count) | _build_axis_columns("y", y, y_err, count)
    for name, values in covariates.items():
        columns |= _build_axis_columns(name, values, covariate_errors.get(name, 0.0), count)
    optional_columns = {
        "x_is_limit": x_is_limit,
        "y_is_limit": y_is_limit,
        "x_is_lower_limit": x_is_lower_limit,
        "y_is_lower_limit": y_is_lower_limit,
        "error_correlation": error_correlation,
    }
    columns |= {
        name: _broadcast_column(name, values, count) for name, values in optional_columns.items() if values is not None
    }

    if pivot is None:
        pivot = np.nanmedian(np.ma.compressed(columns["x"]).astype(float)) if varying_scatter else 0.0
    relation: ConfigTable = {"pivot": float(pivot)}
    if outliers:
        relation |= {"outlier_fraction": {"start": 0.1}, "outlier_sigma": START}
    if x_break is not False:
        relation |= {"log_break": START if x_break is True else float(x_break), "beta_high": START}
    if varying_scatter:
        relation["sigma_host"] = {"start": 0.0}
    ranges = {"log_host_range": x_range, "log_mbh_range": y_range}
    options: ConfigTable = {
        "relation": relation,
        "survey": {key: ends for key, ends in ranges.items() if ends is not None},
    }
    labels = {
        axis: label for axis, values in (("x", x), ("y", y)) if isinstance(label := getattr(values, "name", None), str)
    }
    # An outlier may equal a usual placeholder, such as 99.
    options["data"] = {"labels": labels, "missing": {"y": []} if outliers else []}
    options |= {"covariates": {name: {} for name in covariates}, "seed": seed}
    analysis = load(bundled.find_config("regression"), columns, [options, changes or {}])
    return cast(Fit | Posterior, analysis.sample() if posterior else analysis.fit())


def _build_axis_columns(name: str, values: ArrayLike, errors: ArrayLike, count: int) -> dict[str, np.ndarray]:
    """Return the column `name` and its error columns. Errors that have a unit are converted to that of `values`."""
    if np.shape(values) != (count,):
        raise InputError(f"must have the shape of x, ({count},), not {np.shape(values)}.", name)
    if (unit := getattr(values, "unit", None)) and getattr(errors, "unit", None):
        errors = errors.to(unit)  # type: ignore[union-attr]
    sides = (
        zip(("_err_lo", "_err_hi"), np.asanyarray(errors), strict=True)
        if np.shape(errors)[:-1] == (2,)
        else [("_err", errors)]
    )
    columns = {name + suffix: _broadcast_column(f"{name}_err", side, count) for suffix, side in sides}
    return {name: _broadcast_column(name, values, count)} | columns


def _broadcast_column(name: str, values: ArrayLike, count: int) -> np.ndarray:
    """Return `values` as a column of `count` rows, with its mask and without its unit."""
    if np.shape(values) not in ((), (count,)):
        raise InputError(f"must be one value or have the shape of x, ({count},), not {np.shape(values)}.", name)
    mask = np.ma.getmaskarray(values) if np.ma.is_masked(values) else False
    return np.ma.array(np.broadcast_to(np.asarray(values), count), mask=mask)
