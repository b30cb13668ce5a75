"""Time `fit` with each method and option against the plain fit, on a small and a large sample.

    python benchmarks/options.py [NAME ...]

Cold is the first fit, which compiles. Warm is the median of five more, which alternate with plain fits, so that both
meet the same load. Fits include reading the columns, profile intervals and the sensitivity to the break mass. The
cross-check is a second fit, so it is timed as its own method.
"""

import sys

import jax
import numpy as np
from common import time_call

import jaxsel
from jaxsel.parts.base import Number, parameter
from jaxsel.parts.relation import Relation

SAMPLE_SIZES = (150, 20_000)
WARM_COUNT = 5
COMMON_CHANGES = {"fit.cross_check": False, "batch.sweep": {}, "mock.z": [0.8, 1.9], "mock.log_host_err": 0.25}
SCHECHTER = {"kind": "schechter", "log_knee": -0.7, "slope": -0.3, "range": [-2.5, 0.5]}
Z, MAGNITUDE = (grid.ravel() for grid in np.meshgrid(np.arange(0.5, 2.3, 0.05), np.arange(15, 22.55, 0.1)))
COMPLETENESS = (0.9 + 0.1 * np.sin(5 * Z)) / (1 + np.exp((MAGNITUDE - 21.7) / 0.25))
COMPLETENESS_TABLE = {
    "magnitude": "i_mag",
    "table": {"z": list(Z), "magnitude": list(MAGNITUDE), "completeness": list(COMPLETENESS)},
}


class QuadraticRelation(Relation):
    kind = "quadratic"

    curvature: Number = parameter(bounds=(-2, 2))

    def compute_mean(self, s, log10_1pz):
        return super().compute_mean(s, log10_1pz) + self.curvature * (s - self.pivot) ** 2


def build_censor(error):
    """Return a function that turns hosts that are faint for their quasar into upper limits with this `error`."""

    def censor_rows(rows):
        limit = 10.1 + 0.6 * (rows["log_lbol"] - 45.3)
        censored_mask = rows["log_host"] < limit
        errors = np.where(censored_mask, error, rows["log_host_err"])
        return rows | {
            "log_host": np.maximum(rows["log_host"], limit),
            "log_host_err": errors,
            "host_is_limit": censored_mask,
        }

    return censor_rows


def make_errors_asymmetric(rows):
    error = rows.pop("log_host_err")
    return rows | {"log_host_err_lo": 1.2 * error, "log_host_err_hi": 0.8 * error}


def censor_heavy_masses(rows):
    """Turn the heaviest black holes into lower limits."""
    return rows | {"log_mbh": np.minimum(rows["log_mbh"], 8.8), "mbh_is_lower_limit": rows["log_mbh"] > 8.8}


def fit_values(table, **truth):
    """Return the changes that free these keys of a table, each starting a little away from its truth."""
    starts = {key: {"start": value + 0.1} for key, value in truth.items()}
    return {table: starts, f"mock.truth.{table}": truth}


COMPONENTS = [{"mean": 10.0, "width": 0.3}, {"mean": 11.0, "width": 0.4, "log_weight": -0.4}]
FREE_COMPONENTS = [{key: {"start": value + 0.1} for key, value in component.items()} for component in COMPONENTS]
EXTENSIONS = {  # as OPTIONS
    "full": ({"method": "full"}, dict),
    "correlated errors": (
        {"data.columns": {"log_mbh_err": 0.3, "error_correlation": 0.8}, "mass_error.scatter": 0},
        dict,
    ),
    "lower limits": ({}, censor_heavy_masses),
    "luminosity errors": ({"data.columns.log_lbol_err": 0.3}, dict),
    "covariate": (
        fit_values("covariates.size", coefficient=-0.6, mean=0.1, slope=0.3, width=0.25)
        | {"data.columns.size_err": 0.1},
        dict,
    ),
    "break": (fit_values("relation", log_break=10.6, beta_high=2.0) | {"mock.log_host_err": 0.1}, dict),
    "scatter slope": (fit_values("relation", sigma_host=0.2) | {"mock.log_host_err": 0.1}, dict),
    "outliers": (fit_values("relation", outlier_fraction=0.05, outlier_sigma=0.9) | {"mock.log_host_err": 0.1}, dict),
    "mixture": (
        {
            "hosts": {"kind": "gaussian_mixture", "components": FREE_COMPONENTS},
            "eddington.kind": "none",
            "mock.truth.hosts.components": COMPONENTS,
            "mock.truth.eddington.kind": "none",
            "mock.log_host_err": 0.15,
        },
        dict,
    ),
    "own mean": (fit_values("relation", curvature=-0.2) | {"relation.kind": "quadratic"}, dict),
}
FIXED_RATIOS = {"eddington.mean": -1.1, "eddington.width": 0.4}
METHODS = ("joint_forward", "forward", "inverse", "forward_approx", "inverse_approx", "simple", "simple_inverse")
OPTIONS = {  # the changes to the config, and a function that transforms the mock's rows
    "plain": ({}, dict),
    **{method: ({"method": method, "mock.true_eddington": True}, dict) for method in METHODS},
    "upper limits": ({}, build_censor(0.25)),
    "exact upper limits": ({}, build_censor(0.0)),
    "asymmetric errors": ({}, make_errors_asymmetric),
    "mass range": ({"survey.log_mbh_range": [7.6, 8.9]}, dict),
    "no luminosities": (FIXED_RATIOS | {"mock.luminosities": False}, dict),
    "completeness, joint": ({"survey.completeness": COMPLETENESS_TABLE}, dict),
    "completeness, joint_forward": ({"survey.completeness": COMPLETENESS_TABLE, "method": "joint_forward"}, dict),
    "completeness, forward": (
        {"survey.completeness": COMPLETENESS_TABLE, "method": "forward", "mock.true_eddington": True},
        dict,
    ),
    "Schechter ratios": (
        {
            "eddington": SCHECHTER | {"log_knee": {"start": -0.5}, "slope": {"start": 0}},
            "mock.truth.eddington": SCHECHTER,
        },
        dict,
    ),
    **EXTENSIONS,
    "several samples": ({"samples": {"a": {}, "b": {"hosts": {"log_knee": 10.8, "slope": -1.4}}}}, dict),
}


def build_timer(name, size):
    """Return a function that fits a mock with this option, and returns the time."""
    changes, transform_rows = OPTIONS[name]
    analysis = jaxsel.load(
        "mocks", changes=COMMON_CHANGES | changes | {"mock.size": size // len(changes.get("samples", "1"))}
    )
    rows = transform_rows(analysis.mock(seed=11))

    def time_fit():
        fit, seconds = time_call(lambda: jaxsel.Analysis(analysis.setup, rows).fit())
        assert fit.ok, fit
        return seconds

    return time_fit


def main():
    jax.config.update("jax_enable_compilation_cache", False)
    print("| Option |", *(f"{size:,} objects, {state} |" for size in SAMPLE_SIZES for state in ("cold", "warm")))
    plain_timers, plain_cold = {}, {}
    for name in ["plain", *(sys.argv[1:] or list(OPTIONS)[1:])]:
        print(f"| {name} |", end="")
        for size in SAMPLE_SIZES:
            time_fit = build_timer(name, size)
            time_plain_fit, cold = plain_timers.setdefault(size, time_fit), time_fit()
            warm, plain_warm = np.median([(time_fit(), time_plain_fit()) for _ in range(WARM_COUNT)], axis=0)
            for seconds, plain in ((cold, plain_cold.setdefault(size, cold)), (warm, plain_warm)):
                print(f" {seconds:.3g} s ({seconds / plain:.1f}×) |", end="")
        print(flush=True)


if __name__ == "__main__":
    main()
