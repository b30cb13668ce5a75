"""Measure how often the 68% bands of a fitted population's predictions cover the truth, in mocks.

    python benchmarks/population_bands.py [MOCK_COUNT]

Each mock goes through `fit` and `predict`. The target is 0.63–0.73. A mock of both models takes about a second.
"""

import sys

import numpy as np

import jaxsel
from jaxsel.files.overrides import apply_overrides, expand_dotted_keys

SETTINGS = {"model": "population", "fit": {"starts": 1, "intervals": False, "screen": False}}
FUNCTIONS = {
    "mass_function": {"log_mbh": [8.0, 8.5, 9.0, 9.5], "z": 0.6},
    "eddington_distribution": {"log_edd": [-1.5, -1.0, -0.5], "z": 0.6},
    "luminosity_function": {"log_l2500": [44.6, 45.2, 45.8], "z": 0.6},
}
# The fixed keys, the true values of the free parameters, and the quantities to test.
MODELS = {
    "bolometric disc with evolving knees": (
        {
            "disc": {"kind": "bolometric"},
            "black_holes": {"kind": "double_power_law"},
            "eddington": {"kind": "schechter"},
            "survey": {"z": [0.35, 0.9], "i_mag": [15.0, 19.1], "area_deg2": 2000},
            "mass_error": {"scatter": 0.35},
        },
        {
            "black_holes.log_norm": -6.2,
            "black_holes.log_knee": 8.7,
            "black_holes.slope": -1.9,
            "black_holes.high_slope": -4.4,
            "black_holes.evolution": -3.0,
            "black_holes.log_knee_z": 3.5,
            "eddington.log_knee": -0.9,
            "eddington.slope": -1.6,
            "eddington.log_knee_z": 1.4,
        },
        FUNCTIONS,
    ),
    "thin disc": (
        {
            "black_holes": {"cutoff": 0.5},
            "eddington": {"kind": "schechter", "mass_slope": 0.2, "log_knee": -1.0},
            "survey": {"z": [0.5, 0.7], "i_mag": [15.0, 21.0], "area_deg2": 1000},
            "mass_error": {"scatter": 0.3},
        },
        {
            "efficiency.log_norm": -1.0,
            "efficiency.slope": 0.3,
            "black_holes.log_norm": -4.7,
            "black_holes.log_knee": 7.5,
            "black_holes.slope": -1.3,
            "black_holes.evolution": 3.0,
            "eddington.slope": -1.5,
        },
        FUNCTIONS | {"efficiency": {"log_mbh": [7.5, 8.0, 8.5, 9.0]}},
    ),
}


def measure_coverage(fixed, truth, grids, mock_count):
    """Print the fraction of bands that hold the truth, for each quantity."""
    free = expand_dotted_keys({name: {"start": value} for name, value in truth.items()})
    analysis = jaxsel.load(apply_overrides(SETTINGS | fixed, free) | {"mock": {"truth": expand_dotted_keys(truth)}})

    def tabulate(fit, changes=()):
        return {name: fit.predict(name, grid=grid, changes=changes) for name, grid in grids.items()}

    fits = [jaxsel.Analysis(analysis.setup, analysis.mock(realisation=index)).fit() for index in range(mock_count)]
    fits = [fit for fit in fits if fit.ok]
    tables, true_tables = list(map(tabulate, fits)), tabulate(fits[0], truth)
    print(f"  {len(fits)} of {mock_count} fits converged, with about {fits[0].summary()['n']:,} objects")
    for name, true_table in true_tables.items():
        lower, upper = (np.array([table[name][side] for table in tables]) for side in ("lower", "upper"))
        is_covered = (lower <= np.array(true_table["value"])) & (np.array(true_table["value"]) <= upper)
        error = is_covered.mean(1).std() / np.sqrt(len(fits))
        print(f"  {name:24}{is_covered.mean():.3f} ± {error:.3f}; by point: {is_covered.mean(0).round(2)}", flush=True)


def main():
    jaxsel.enable_cache()
    for title, model in MODELS.items():
        print(title)
        measure_coverage(*model, mock_count=int(sys.argv[1]) if len(sys.argv) > 1 else 60)


if __name__ == "__main__":
    main()
