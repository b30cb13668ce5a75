"""Time `compare` against the runs whose results it reads, and check that the evidence repeats within its error.

    python benchmarks/comparison.py
    python benchmarks/comparison.py --repeat CONFIG [--count N]

The first form times whole commands with a full compilation cache, which favours the runs, and then the fraction of
`sample` that its evidence and cross-validation take. The second samples CONFIG, such as an SDSS bin, N times.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from common import measure_minimum, run_jaxsel

EVIDENCE_STAGE = "Estimating the evidence"


def time_commands(directory):
    options = {"working_directory": directory, "cache_directory": directory / "cache"}
    run_jaxsel("mock", "mocks", "--out", "mock.csv", **options)
    print("| Results | One run | `compare` of two | Ratio |")
    for command in ("fit", "sample"):
        for knee in ("11.0", "10.8"):  # the second model reuses the programs that the first compiles
            arguments = command, "mocks", "--data", "mock.csv", "--out", f"{command}{knee}.h5"
            run = run_jaxsel(*arguments, overrides=[f"hosts.log_knee={knee}"], **options)
        comparison = measure_minimum(3, run_jaxsel, "compare", f"{command}11.0.h5", f"{command}10.8.h5", **options)
        ratio = comparison.seconds / run.seconds
        print(f"| `{command}` | {run.seconds:.2f} s | {comparison.seconds:.2f} s | {ratio:.2f} |", flush=True)


def sample_with_timing(analysis, seed):
    """Return a posterior's summary, its wall time, and the part of that time which followed the last draw."""
    start, stage_starts = time.perf_counter(), {}
    posterior = analysis.sample(seed, progress=lambda stage, *_: stage_starts.setdefault(stage, time.perf_counter()))
    end = time.perf_counter()
    return posterior.summary(), end - start, end - stage_starts[EVIDENCE_STAGE]


def time_evidence(directory):
    import jaxsel

    analysis = jaxsel.load("mocks", directory / "mock.csv")
    for label in ("with compilation", "compiled"):
        _, seconds, evidence_seconds = sample_with_timing(analysis, 0)
        print(f"Evidence and cross-validation, {label}: {evidence_seconds:.2f} s of {seconds:.2f} s", flush=True)


def repeat_evidence(config, count):
    import jaxsel

    jaxsel.enable_cache()
    estimates = []
    for seed in range(count):
        summary, seconds, evidence_seconds = sample_with_timing(jaxsel.load(config), seed)
        estimates.append((summary["log_evidence"], summary["log_evidence_error"]))
        print(
            "ln Z = {:.3f} ± {:.3f}".format(*estimates[-1]),
            f"in {evidence_seconds:.1f} s of {seconds:.1f} s",
            flush=True,
        )
    values, errors = np.transpose(estimates)
    print(f"Scatter {values.std(ddof=1):.3f}, against a typical error of {np.sqrt(np.mean(errors**2)):.3f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--repeat", metavar="CONFIG")
    parser.add_argument("--count", type=int, default=4)
    arguments = parser.parse_args()
    if arguments.repeat:
        repeat_evidence(arguments.repeat, arguments.count)
        return
    with tempfile.TemporaryDirectory() as directory:
        time_commands(Path(directory))
        time_evidence(Path(directory))


if __name__ == "__main__":
    main()
