"""Measure how often the bands of `predict` cover the truth, and how long the command takes.

    python benchmarks/predictions.py coverage [--count N] [--sizes N ...] [--estimator fit|sample] [--seed N]
    python benchmarks/predictions.py time [--estimator fit|sample]

`coverage` fits or samples mocks of the bundled config `mocks`. The target for the 68% bands is 0.63 to 0.73.
`time` compares `predict` with the run whose result it reads, with an empty compilation cache and with a full one.
"""

import argparse
import tempfile

import numpy as np
from common import run_jaxsel

ABSOLUTE_NUMBERS = {
    "hosts.log_norm": -3.0,
    "active_fraction.log_norm": -1.5,
    "survey.z": [1.0, 2.0],
    "survey.area_deg2": 2.0,
}
FAST_RUNS = {"fit": {"cross_check": False, "screen": False}, "sampler": {"chains": 1, "warmup": 150, "draws": 600}}
GRIDS = {
    "relation": [10.0, 10.8, 11.6],
    "mass_function": [7.0, 8.3, 9.3],
    "eddington_distribution": {"log_edd": [-1.8, -1.3, -0.4], "log_mbh": 8.0},
    "luminosity_function": [44.5, 45.5, 46.5],
    "counts": None,
}
NEW_GALAXY_COUNT = 20
ABSOLUTE_OPTIONS = [f"--set={key}={value}" for key, value in ABSOLUTE_NUMBERS.items()]
TIMED_RUNS = [  # a config, the options of its run, and the arguments of each prediction
    (
        "mocks",
        [],
        {
            "relation": ["relation"],
            "objects": ["objects", "--data", "mock.csv"],
            "luminosity_function": ["luminosity_function", *ABSOLUTE_OPTIONS],
            "counts, of another survey": ["counts", *ABSOLUTE_OPTIONS],
        },
    ),
    ("mocks", ABSOLUTE_OPTIONS, {"counts": ["counts"]}),
    ("zhang_lu_mocks", ["--set=survey.area_deg2=1000"], {name: [name] for name in ("luminosity_function", "counts")}),
]
WARM_COUNT = 5


def is_covered(table, truth):
    """Return whether the 68% and the 95% band hold the truth, for each row."""
    return [(table[f"lower{band}"] <= truth) & (truth <= table[f"upper{band}"]) for band in ("", "_95")]


def draw_new_galaxies(truth, generator):
    """Return exact hosts and their true masses."""
    log_host = generator.uniform(10.0, 11.6, NEW_GALAXY_COUNT)
    mean = truth["relation.alpha"] + truth["relation.beta"] * (log_host - truth["relation.pivot"])
    return {"log_host": log_host}, generator.normal(mean, truth["relation.sigma"])


def measure_coverage(size, count, estimator, seed):
    # These are imported here, so that `time` runs beside an idle process.
    import jax

    import jaxsel
    from jaxsel.analysis.mocks import build_simulator, draw_tables
    from jaxsel.parts.tree import get_parameter_values

    jaxsel.enable_cache()
    analysis = jaxsel.load("mocks", changes=[FAST_RUNS, ABSOLUTE_NUMBERS, {"mock.size": size}])
    truth, generator = get_parameter_values(analysis.setup.build_truth()), np.random.default_rng(seed)
    true_curves, hits = {}, {name: [] for name in (*GRIDS, "objects")}
    with jax.enable_x64(True):
        mocks = draw_tables(build_simulator(analysis.setup, analysis.setup.build_truth()), seed, 0, range(count))
    for mock in mocks:
        result = getattr(jaxsel.Analysis(analysis.setup, mock), estimator)()
        if not result.ok:
            continue
        for name, grid in GRIDS.items():
            if name not in true_curves:  # the tests check these curves against independent integrals
                changes = {key: truth[key] for key in result.values}
                true_curves[name] = np.array(result.predict(name, grid=grid, changes=changes)["value"])
            hits[name].append(is_covered(result.predict(name, grid=grid), true_curves[name]))
        galaxies, log_mbh = draw_new_galaxies(truth, generator)
        hits["objects"].append(np.mean(is_covered(result.predict("objects", data=galaxies), log_mbh), 1, keepdims=True))
    for name, values in hits.items():
        cells = (" ".join(f"{fraction:.2f}" for fraction in band) for band in np.mean(values, axis=0))
        print(f"| {estimator} | {size} | {len(values)} | `{name}` | {' | '.join(cells)} |", flush=True)


def time_commands(estimator):
    print("| Run | `predict` | Empty cache | Full cache |")
    for config, run_options, quantities in TIMED_RUNS:
        with tempfile.TemporaryDirectory() as directory:
            run_jaxsel("mock", config, *run_options, "--out", "mock.csv", working_directory=directory)
            commands = [
                [estimator, config, *run_options, "--data", "mock.csv", "--out", "result.h5"],
                *(["predict", "result.h5", *arguments, "--out", "table.csv"] for arguments in quantities.values()),
            ]
            # The commands alternate, so that all meet the same load. Each has its own cache.
            cold, *warm = (
                [
                    run_jaxsel(*command, working_directory=directory, cache_directory=f"{directory}/{index}").seconds
                    for index, command in enumerate(commands)
                ]
                for _ in range(1 + WARM_COUNT)
            )
        reference, *others = np.transpose([cold, np.median(warm, axis=0)])
        for name, seconds in zip(quantities, others, strict=True):
            cells = (
                f"{own:.1f} s of {other:.1f} s, {own / other:.2f}×"
                for own, other in zip(seconds, reference, strict=True)
            )
            print(f"| `{estimator} {config}` | {name} | {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("study", choices=["coverage", "time"])
    parser.add_argument("--count", type=int, default=300, help="The number of mocks of each size.")
    parser.add_argument("--sizes", type=int, nargs="+", default=[100])
    parser.add_argument("--estimator", choices=["fit", "sample"], default="fit")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if arguments.study == "time":
        time_commands(arguments.estimator)
        return
    print("| Run | Objects | Mocks | Quantity | 68% band, at each point | 95% band |")
    for size in arguments.sizes:
        measure_coverage(size, arguments.count, arguments.estimator, arguments.seed)


if __name__ == "__main__":
    main()
