"""Measure the bias and the coverage of fits with each extension of the relation, in mocks.

    python benchmarks/recovery.py [--count N] [--size N] [NAME ...]

Bias is the median fit less the truth, in median standard errors. Coverage is the share of fits within one standard
error of the truth.
"""

import argparse

import numpy as np
from options import EXTENSIONS

import jaxsel
from jaxsel.parts.tree import get_parameter_values

COMMON_CHANGES = {"batch.sweep": {}, "fit": {"intervals": False, "cross_check": False, "screen": False}}


def fit_mocks(analysis, transform_rows, count):
    """Return the values and the standard errors of each parameter."""
    if transform_rows is dict:
        arrays = analysis.batch().arrays["0"]
        return arrays["value"], arrays["error"]
    fits = [jaxsel.Analysis(analysis.setup, transform_rows(analysis.mock(seed=seed))).fit() for seed in range(count)]
    return (
        {name: np.array([fit.summary()["parameters"][name][key] for fit in fits], float) for name in fits[0].values}
        for key in ("value", "error")
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=list(EXTENSIONS))
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--size", type=int, default=1000)
    arguments = parser.parse_args()
    for name in arguments.names or EXTENSIONS:
        changes, transform_rows = EXTENSIONS[name]
        sizes = {"batch.realisations": arguments.count, "mock.size": arguments.size}
        analysis = jaxsel.load("mocks", changes=COMMON_CHANGES | sizes | changes)
        truth = get_parameter_values(analysis.setup.build_truth())
        values, errors = fit_mocks(analysis, transform_rows, arguments.count)
        for parameter, value in values.items():
            offset, error = value - truth[parameter], errors[parameter]
            bias, coverage = np.nanmedian(offset) / np.nanmedian(error), np.mean(abs(offset) < error)
            print(f"| {name} | {parameter} | {bias:+.2f} | {coverage:.3f} |", flush=True)


if __name__ == "__main__":
    main()
