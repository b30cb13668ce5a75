"""Time NUTS: on x–y regression against linmix, on a mock SDSS bin, and on SDSS quasars.

    pip install git+https://github.com/jmeyers314/linmix
    python benchmarks/sampling.py regression [--sizes N ...] [--draws N]
    python benchmarks/sampling.py mock [--chains N]
    python benchmarks/sampling.py sdss CONFIG

`mock` uses JAX's default device. CONFIG is a population config with its catalogue. Effective sample sizes are the worst
parameter's, and the smaller of bulk and tail. jaxsel's times include reading the data, finding the best fit, warm-up
and diagnostics.
"""

import os

os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"  # so that a first run includes compilation

import argparse
import functools
import importlib.util
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from common import time_call

from jaxsel import Analysis, load
from jaxsel.hardware import get_platform
from jaxsel.inference.nuts.diagnostics import ess_bulk, ess_tail

MEASUREMENT_ERROR = 0.2
REGRESSION = {
    "model": "relation",
    "relation": {"alpha": {"start": 8.0}, "beta": {"start": 1.0}, "sigma": {"start": 0.3}, "pivot": 11.0},
    "hosts": {"kind": "gaussian", "mean": {"start": 11.0}, "width": {"start": 0.5}},
    "eddington": {"kind": "none"},
    "mass_error": {"scatter": 0.0},
}
MOCK_BIN = {
    "survey": {"z": [0.35, 0.5], "i_mag": [15.0, 19.1], "area_deg2": 3600},
    "mock.truth.black_holes.log_norm": -4.5,
}


def draw_points(point_count):
    rng = np.random.default_rng(point_count)
    x = rng.normal(11, 0.5, point_count)
    y = 8.4 + 1.1 * (x - 11) + rng.normal(0, 0.35, point_count)
    return rng.normal(x, MEASUREMENT_ERROR), rng.normal(y, MEASUREMENT_ERROR)


def get_min_ess(summary):
    return min(parameter["ess"] for parameter in summary["parameters"].values())


def measure_jaxsel_rates(point_count, changes):
    """Return the effective samples a second in a first run, which compiles, and in the median of five more."""
    x, y = draw_points(point_count)
    data = {
        "log_host": x,
        "log_mbh": y,
        "log_host_err": np.full(point_count, MEASUREMENT_ERROR),
        "log_mbh_err": np.full(point_count, MEASUREMENT_ERROR),
    }
    runs = [time_call(lambda seed: load(REGRESSION, data, changes).sample(seed).summary(), seed) for seed in range(6)]
    rates = [get_min_ess(summary) / seconds for summary, seconds in runs]
    return rates[0], np.median(rates[1:])


def measure_linmix_rate(point_count):
    """Return the median effective samples a second of three runs of linmix at its defaults: four parallel chains."""
    from linmix import LinMix

    x, y = draw_points(point_count)
    errors = np.full(point_count, MEASUREMENT_ERROR)

    def run_chains(seed):
        sampler = LinMix(x - 11, y, errors, errors, seed=seed)
        sampler.run_mcmc(silent=True)
        return np.stack([sampler.chain[name].reshape(sampler.nchains, -1) for name in ("alpha", "beta", "sigsqr")], -1)

    multiprocessing.set_start_method("fork", force=True)  # otherwise each chain would be charged for importing JAX
    runs = [time_call(run_chains, seed) for seed in range(3)]
    return np.median([min(ess_bulk(draws).min(), ess_tail(draws).min()) / seconds for draws, seconds in runs])


def run_in_new_process(function, *arguments):
    """Return `function(*arguments)` from a new process, which has no compiled programs."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def time_regression(point_counts, draw_count):
    if not importlib.util.find_spec("linmix"):
        raise SystemExit("linmix is missing. Run: pip install git+https://github.com/jmeyers314/linmix")
    print("Effective samples a second. Target: 8× linmix at N = 100, with compilation.")
    for point_count in point_counts:
        linmix_rate = run_in_new_process(measure_linmix_rate, point_count)
        cold, warm = run_in_new_process(
            measure_jaxsel_rates, point_count, {"sampler.draws": draw_count} if draw_count else {}
        )
        print(
            f"N = {point_count:4}: linmix {linmix_rate:.0f}; "
            f"jaxsel {warm:.0f} compiled ({warm / linmix_rate:.1f}×), "
            f"{cold:.0f} with compilation ({cold / linmix_rate:.1f}×)",
            flush=True,
        )


def time_mock_bin(chain_count=None):
    """Sample the 11 parameters of a mock SDSS bin twice, and print the time, status and ESS of each run."""
    mocks = load("zhang_lu_mocks", changes=MOCK_BIN | ({"sampler.chains": chain_count} if chain_count else {}))
    analysis = Analysis(mocks.setup, mocks.mock())
    device = "cpu" if get_platform() == "cpu" else "gpu"
    for label in ("with compilation", "compiled (goal for an H100: 5 s)"):
        posterior, seconds = time_call(functools.partial(analysis.sample, device=device))
        summary = posterior.summary()
        chains, length = posterior.draws["efficiency.slope"].shape
        gradient_count = summary["gradient_evaluations"] + summary["warmup_gradient_evaluations"]
        print(
            f"{summary['n']:,} quasars on a {device.upper()}, {label}: {summary['status']} in {seconds:.1f} s; "
            f"ESS {get_min_ess(summary):.0f} from {chains} chains of {length} draws; "
            f"{gradient_count / chains:,.0f} gradients per chain",
            flush=True,
        )


def time_sdss(config, seed):
    for z in ([0.35, 0.5], [0.5, 0.7], [0.7, 0.9], [0.35, 0.9]):
        posterior, seconds = time_call(load(config, changes={"survey.z": z}).sample, seed)
        summary = posterior.summary()
        ess, slope = get_min_ess(summary), summary["parameters"]["efficiency.slope"]
        print(
            f"z = {z}: {summary['n']} objects, {summary['status']} in {seconds:.0f} s; ESS {ess:.0f}, "
            f"{1000 * ess / summary['gradient_evaluations']:.1f} per 1,000 gradients; "
            f"{summary['divergences'] / summary['draws']:.2%} divergences; "
            f"efficiency.slope {slope['value']:.2f} ({slope['lower']:.2f} to {slope['upper']:.2f})",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    command = commands.add_parser("regression")
    command.add_argument("--sizes", type=int, nargs="+", default=[100, 30, 1000])
    command.add_argument("--draws", type=int, help="of each of jaxsel's chains, if not its default")
    command.set_defaults(run=lambda arguments: time_regression(arguments.sizes, arguments.draws))
    command = commands.add_parser("mock")
    command.add_argument("--chains", type=int)
    command.set_defaults(run=lambda arguments: time_mock_bin(arguments.chains))
    command = commands.add_parser("sdss")
    command.add_argument("config")
    command.add_argument("--seed", type=int, default=0)
    command.set_defaults(run=lambda arguments: time_sdss(arguments.config, arguments.seed))
    arguments = parser.parse_args()
    arguments.run(arguments)


if __name__ == "__main__":
    main()
