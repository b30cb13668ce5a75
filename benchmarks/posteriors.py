"""The cost of one more posterior in `jaxsel batch`, compared with one more fit of the same mocks.

    python benchmarks/posteriors.py [joint] [joint_20] [forward_errors]

Each cost is the difference between a long and a short batch, after compilation, and includes any fallback to NUTS.
The sampler was tuned on the two `joint` cases only.
"""

import sys

import numpy as np
from common import time_call

import jaxsel

CASES = {  # changes to the bundled config `mocks`
    "joint": {"batch.sweep.method": ["joint"]},
    "joint_20": {"batch.sweep.method": ["joint"], "mock.size": 20},
    "forward_errors": {"batch.sweep.method": ["forward"], "mock.true_eddington": True},
}
REALISATION_COUNTS = {"fit": (1024, 9216), "posterior": (128, 384)}  # of the short and the long batch
TARGET_RATIO = 300


def measure_cost(changes, estimator):
    """Return the seconds that one more realisation takes, and the long batch."""
    short_count, long_count = REALISATION_COUNTS[estimator]
    short, long = (
        jaxsel.load("mocks", changes=changes | {"batch.estimator": estimator, "batch.realisations": count})
        for count in (short_count, long_count)
    )
    for analysis in (short, long):
        analysis.batch()  # compiles every program that it needs; the size of a chunk depends on the count
    (_, short_seconds), (batch, long_seconds) = time_call(short.batch), time_call(long.batch)
    return (long_seconds - short_seconds) / (long_count - short_count), batch


def main():
    print("| Case | Fit | Posterior | Ratio | Target | Median ESS | Lowest ESS | By NUTS |")
    for name in sys.argv[1:] or CASES:
        fit_seconds, _ = measure_cost(CASES[name], "fit")
        posterior_seconds, batch = measure_cost(CASES[name], "posterior")
        (run,), ess = batch.runs, batch.fits()["ess"]
        print(
            f"| {name} | {fit_seconds * 1e6:.0f} µs | {posterior_seconds * 1e3:.1f} ms "
            f"| {posterior_seconds / fit_seconds:.0f}× | {TARGET_RATIO}× | {np.median(ess):.0f} | {ess.min():.0f} "
            f"| {run['samplers']['nuts']} of {run['realisations']} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
