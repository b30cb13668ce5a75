"""Compare `jaxsel.regress` with hyperfit and LtsFit on shared problems: the fitted values, and the time once compiled.

    pip install hyperfit ltsfit
    python benchmarks/peers.py

Each tool runs at its defaults, through to its errors: MCMC for hyperfit, whose optimiser gives none, and profile
intervals for jaxsel. Differences are in units of jaxsel's standard errors. They are then measured again without the
difference between the models, where they must be below MAX_MATCHED_DIFFERENCE:

- hyperfit takes the points to be uniform along the line, so with equal errors it finds the major axis of their
  covariance. That axis is computed from jaxsel's fitted parameters.
- LtsFit clips at 2.6σ, which lowers the scatter. Its clipping is turned off.
"""

import contextlib
import io
import statistics
from typing import NamedTuple

import numpy as np
from common import time_call
from hyperfit.linfit import LinFit
from ltsfit.ltsfit import ltsfit

import jaxsel

TARGET_SPEEDUP = 10
MAX_MATCHED_DIFFERENCE = 0.5
SCATTER, RESPONSE_ERROR, PREDICTOR_ERROR = 0.3, 0.15, 0.1


class Problem(NamedTuple):
    predictors: np.ndarray  # of shape (predictor, point)
    y: np.ndarray
    error_correlation: float = 0.0
    has_outliers: bool = False


def draw_problem(slopes, point_count=150, error_correlation=0.0, outlier_fraction=0.0):
    rng = np.random.default_rng(0)
    true = rng.normal(size=(len(slopes), point_count))
    noise = rng.normal(size=true.shape)
    y_noise = error_correlation * noise[0] + np.sqrt(1 - error_correlation**2) * rng.normal(size=point_count)
    scatter = np.where(rng.random(point_count) < outlier_fraction, 10 * SCATTER, SCATTER)
    y = rng.normal(1 + slopes @ true, scatter) + RESPONSE_ERROR * y_noise
    return Problem(true + PREDICTOR_ERROR * noise, y, error_correlation, outlier_fraction > 0)


def fit_jaxsel(problem):
    x, *others = problem.predictors
    covariates = {f"x{index}": values for index, values in enumerate(others, 2)}
    return jaxsel.regress(
        x,
        problem.y,
        PREDICTOR_ERROR,
        RESPONSE_ERROR,
        error_correlation=problem.error_correlation or None,
        covariates=covariates,
        covariate_errors=dict.fromkeys(covariates, PREDICTOR_ERROR),
        outliers=problem.has_outliers,
    )


def tabulate_fit(fit):
    """Return the intercept, the slopes and the scatter, and then their errors."""
    parameters = fit.summary()["parameters"]
    names = ["relation.alpha", "relation.beta", *(name for name in parameters if name.endswith("coefficient"))]
    return np.array([[parameters[name][key] for name in (*names, "relation.sigma")] for key in ("value", "error")])


def build_error_covariance(problem):
    covariance = np.diag([PREDICTOR_ERROR**2] * len(problem.predictors) + [RESPONSE_ERROR**2])
    covariance[0, -1] = covariance[-1, 0] = problem.error_correlation * PREDICTOR_ERROR * RESPONSE_ERROR
    return covariance


def convert_to_major_axis(fit, problem):
    """Return the plane of least variance of the normal distribution that `fit` gives the measured points."""
    values, (alpha, *slopes, sigma), size = fit.values, tabulate_fit(fit)[0], len(problem.predictors) + 1
    # The true (x, x2, y) are `means` + `gains` · (x, x2, y) + independent normals of these `widths`.
    means, widths, gains = [values["hosts.mean"], alpha], [values["hosts.width"], sigma], np.zeros((size, size))
    gains[-1, :-1] = slopes
    if size == 3:
        means.insert(1, values["covariates.x2.mean"])
        widths.insert(1, values["covariates.x2.width"])
        gains[1, 0] = values["covariates.x2.slope"]
    inverse = np.linalg.inv(np.eye(size) - gains)
    covariance = inverse @ np.diag(np.square(widths)) @ inverse.T
    normal = np.linalg.eigh(covariance + build_error_covariance(problem))[1][:, 0]
    normal /= normal[-1]
    return np.hstack([normal @ inverse @ means, -normal[:-1], np.sqrt(normal @ covariance @ normal)])


def fit_hyperfit(problem, use_mcmc=True):
    covariance = build_error_covariance(problem)
    fitter = LinFit(np.vstack([problem.predictors, problem.y]), np.dstack([covariance] * len(problem.y)))
    bounds = [(-10, 10)] * len(covariance) + [(1e-5, 10)]
    np.random.seed(0)
    if use_mcmc:
        *slopes, intercept, scatter = np.median(fitter.emcee(bounds)[0], axis=1)
    else:
        (*slopes, intercept), scatter, _ = fitter.optimize(bounds)
    return np.hstack([intercept, *slopes, scatter])


def fit_ltsfit(problem, **options):
    x, y_errors = problem.predictors.T, np.full_like(problem.y, RESPONSE_ERROR)
    with contextlib.redirect_stdout(io.StringIO()):
        fit = ltsfit(
            x, problem.y, np.full_like(x, PREDICTOR_ERROR), y_errors, pivot=np.zeros(x.shape[1]), plot=False, **options
        )
    return np.append(fit.coef, fit.sig_int)


# hyperfit has no outliers, and LtsFit no correlated errors.
COMPARISONS = {
    "line": (draw_problem([1.5]), [fit_hyperfit, fit_ltsfit]),
    "correlated errors": (draw_problem([1.5], error_correlation=0.8), [fit_hyperfit]),
    "plane": (draw_problem([1.5, -0.7]), [fit_hyperfit, fit_ltsfit]),
    "outliers": (draw_problem([1.5], outlier_fraction=0.1), [fit_ltsfit]),
}


def compare_matched_models(fit, problem, fit_peer):
    """Return the peer's values less jaxsel's, without the difference between their models."""
    if fit_peer is fit_hyperfit:
        return fit_hyperfit(problem, use_mcmc=False) - convert_to_major_axis(fit, problem)
    return fit_ltsfit(problem, frac=None if problem.has_outliers else 1) - tabulate_fit(fit)[0]


def main():
    print(f"Differences in the intercept, the slopes and the scatter. Target: {TARGET_SPEEDUP}× faster.")
    largest_difference = 0.0
    for label, (problem, peers) in COMPARISONS.items():
        values, errors = tabulate_fit(fit := fit_jaxsel(problem))
        seconds = statistics.median(time_call(fit_jaxsel, problem)[1] for _ in range(5))
        print(f"{label}: jaxsel {seconds:.3f} s, {np.round(values, 3)} ± {np.round(errors, 3)}")
        for fit_peer in peers:
            peer_values, peer_seconds = time_call(fit_peer, problem)
            matched = compare_matched_models(fit, problem, fit_peer) / errors
            largest_difference = max(largest_difference, *np.abs(matched))
            print(
                f"  {fit_peer.__name__.removeprefix('fit_')} {peer_seconds:.2f} s, {peer_seconds / seconds:.0f}× "
                f"jaxsel's time; differences {np.round((peer_values - values) / errors, 2)} σ, "
                f"and {np.round(matched, 2)} σ with matched models"
            )
    if largest_difference > MAX_MATCHED_DIFFERENCE:
        raise SystemExit(f"Matched models differ by {largest_difference:.2f} σ.")


if __name__ == "__main__":
    main()
