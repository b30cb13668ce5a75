"""Results with chosen values, so that predictions can be tested without fitting."""

import numpy as np

import jaxsel
from jaxsel.results import Fit, Posterior


def simulate_rows(size=400, seed=0):
    rng = np.random.default_rng(seed)
    return {
        "z": np.linspace(1, 2, size),
        "log_host": np.linspace(10, 11.5, size),
        "log_host_err": np.full(size, 0.2),
        "log_mbh": rng.permutation(np.linspace(7.5, 9.2, size)),
        "log_mbh_err": np.full(size, 0.1),
        "log_lbol": rng.permutation(np.linspace(45.3, 46.5, size)),
    }


def describe_run(config, rows):
    run = jaxsel.load(config, rows).identify_run(reads_data=True)
    size = sum(len(columns["row"]) for columns in run.rows.values())
    summary = {"status": "converged", "n": size, "notes": [], "left_out": {}}
    return summary, {"config": run.config, "seed": 0, "rows": run.rows.get("", run.rows), "device": "cpu"}


def build_fit(config, values, errors=0.1, rows=None):
    """Return a fit with independent errors, and calibrated intervals at one standard error."""
    summary, run = describe_run(config, rows or simulate_rows())
    errors = np.broadcast_to(errors, len(values))
    summary["parameters"] = {
        name: {"value": value, "error": error, "lower": value - error, "upper": value + error}
        for (name, value), error in zip(values.items(), errors, strict=True)
    }
    summary["calibrated"] = {
        name: {side: entry[side] for side in ("lower", "upper")} for name, entry in summary["parameters"].items()
    }
    return Fit.create(summary, {"covariance": np.diag(errors**2), "profiles": {}}, **run)


def build_posterior(config, draws, rows=None):
    """Return a posterior with these draws, each of shape (chain, draw)."""
    summary, run = describe_run(config, rows or simulate_rows())
    summary["parameters"] = {name: {"value": np.median(values)} for name, values in draws.items()}
    log_density = -sum((values - np.median(values)) ** 2 for values in draws.values())
    return Posterior.create(summary, {"draws": draws, "sample_stats": {"lp": log_density}}, **run)
