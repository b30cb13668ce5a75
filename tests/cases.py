"""Configs that several test files use, so that they share compiled programs."""

import contextlib
import io
import os
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest

from jaxsel import cli, progress
from jaxsel.files.overrides import apply_overrides

# Least squares: the fastest model to compile, and one whose solution is known in closed form.
LINEAR_CONFIG = {
    "model": "relation",
    "method": "simple",
    "relation": {"alpha": {"start": 8.3}, "beta": {"start": 1.0}, "sigma": {"start": 0.4}, "pivot": 11.0},
    "hosts": {"kind": "gaussian", "mean": 10.8, "width": 0.5},
    "eddington": {"kind": "none"},
    "mass_error": {"scatter": 0.0},
    "mock": {"size": 40, "truth": {"relation": {"alpha": 8.46, "beta": 1.05, "sigma": 0.34}}},
    "fit": {"calibrate": False},
}
LINEAR_TOML = """
model = "relation"
method = "simple"
relation = { alpha = { start = 8.3 }, beta = { start = 1.0 }, sigma = { start = 0.4 }, pivot = 11.0 }
hosts = { kind = "gaussian", mean = 10.8, width = 0.5 }
eddington = { kind = "none" }
mass_error = { scatter = 0.0 }
mock = { size = 40, truth = { relation = { alpha = 8.46, beta = 1.05, sigma = 0.34 } } }
fit = { calibrate = false }
"""
SURVEY = {"z": [0.1, 0.7], "i_mag": [15.0, 19.1], "area_deg2": 100}
POPULATION_CONFIG = {
    "model": "population",
    "survey": SURVEY,
    "efficiency": {"log_norm": -1.0},
    "black_holes": {"log_norm": -5.0, "log_knee": 7.5, "slope": -1.3},
    "eddington": {"kind": "schechter", "slope": -1.5, "log_knee": -1.0},
    "mass_error": {"scatter": 0.3},
}
RELATION_CONFIG = {
    "model": "relation",
    "relation": {"alpha": 8.4, "beta": 1.0, "sigma": 0.3, "pivot": 11.0},
    "hosts": {"log_knee": 11.0, "slope": -1.3},
    "mass_error": {"scatter": 0.3},
}
RUNS_ALL_CASES = bool(os.environ.get("JAXSEL_TEST_ALL"))
opt_in = pytest.mark.skipif(not RUNS_ALL_CASES, reason="takes long; set JAXSEL_TEST_ALL=1 to run it")
JAXSEL_COMMAND = [sys.executable, "-m", "jaxsel"]


def build_linear_config(**overrides):
    return apply_overrides(LINEAR_CONFIG, overrides)


def simulate_linear_data(size=40, seed=0, sigma=0.34):
    rng = np.random.default_rng(seed)
    host = rng.normal(10.8, 0.5, size)
    mass = 8.46 + 1.05 * (host - 11) + sigma * rng.normal(size=size)
    return {"z": np.zeros(size), "log_host": host, "log_host_err": np.zeros(size), "log_mbh": mass}


def fit_least_squares(data):
    """Return the maximum-likelihood intercept and slope, their covariance, and the scatter."""
    design = np.column_stack([np.ones_like(data["log_host"]), data["log_host"] - 11])
    coefficients, *_ = np.linalg.lstsq(design, data["log_mbh"])
    variance = np.mean((data["log_mbh"] - design @ coefficients) ** 2)
    return coefficients, variance * np.linalg.inv(design.T @ design), np.sqrt(variance)


def run_cli(*arguments):
    """Run the command line in this process."""
    stdout, stderr = io.StringIO(), io.StringIO()
    argv = ["jaxsel", *map(str, arguments)]
    patched_gc = mock.patch.object(cli, "gc")
    with (
        mock.patch.object(sys, "argv", argv),
        patched_gc,
        mock.patch.object(progress, "LOG_INTERVAL_SECONDS", 3600),  # so that stderr does not depend on speed
        contextlib.redirect_stdout(stdout),
        contextlib.redirect_stderr(stderr),
    ):
        try:
            cli.main()
        except SystemExit as exit_request:
            return subprocess.CompletedProcess(argv, exit_request.code, stdout.getvalue(), stderr.getvalue())
    raise AssertionError("the command line always exits")
