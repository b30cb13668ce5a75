"""Measure the errors of `joint` and `full`, and their biases when an assumption is wrong.

    python benchmarks/robustness.py

Each is the fit of one mock of 40,000 objects. Errors are scaled to 100 objects; the noise of a bias is 1/20 of that.
"""

import numpy as np

import jaxsel

SIZE = 40_000
ERROR_SCALE = (SIZE / 100) ** 0.5
COMMON_CHANGES = {"batch.sweep": {}, "fit": {"intervals": False, "cross_check": False, "screen": False}}
TRUTH = {"relation.alpha": 8.46, "relation.beta": 1.05, "relation.sigma": 0.34, "hosts.log_knee": 11.0}
SCHECHTER = {"kind": "schechter", "log_knee": -1.0, "slope": -0.3}
CASES = {  # changes to the bundled config `mocks`, whose flux limit is 45.0
    "nothing": {},
    "nothing; the break mass is free": {"hosts.log_knee": {"start": 10.9}, "mock.truth.hosts.log_knee": 11.0},
    "the active fraction has a slope of −0.3": {"mock.truth.active_fraction.slope": -0.3},
    "the same, and its slope is free": {
        "mock.truth.active_fraction.slope": -0.3,
        "active_fraction.slope": {"start": 0},
    },
    "the true flux limit is 0.05 dex brighter": {"mock.truth.survey.log_lbol_min": 45.05},
    "the true flux limit is 0.2 dex brighter": {"mock.truth.survey.log_lbol_min": 45.2},
    "the Eddington ratios follow a Schechter function": {"mock.truth.eddington": SCHECHTER},
}


def main():
    for name, changes in CASES.items():
        analysis = jaxsel.load("mocks", changes=COMMON_CHANGES | {"mock.size": SIZE} | changes)
        rows = analysis.mock(seed=1)
        for method in ("joint", "full"):
            estimates = jaxsel.Analysis(analysis.setup, rows).changed({"method": method}).fit().summary()["parameters"]
            cells = (
                f"{key} {estimate['value'] - TRUTH[key]:+.3f} ± {(estimate['error'] or np.nan) * ERROR_SCALE:.2f}"
                for key, estimate in estimates.items()
                if key in TRUTH
            )
            print(f"| {name} | {method} |", *(f"{cell} |" for cell in cells), flush=True)


if __name__ == "__main__":
    main()
