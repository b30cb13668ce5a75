"""Time whole commands, with an empty compilation cache and again with a full one.

    python benchmarks/commands.py [PLAIN_CONFIG [SMALL_CONFIG ...]]

`jaxsel fit PLAIN_CONFIG` is compared with importing its libraries, and the default fit of each small sample is
compared with that fit. Each config must name its table. Reading and fitting are then timed on 10⁵ and 10⁶ rows.
"""

import argparse
import tempfile
from pathlib import Path

from common import measure_minimum, run_jaxsel, run_python

COMMANDS = [
    "--help",
    "init",
    "mock mocks --out mock.csv",
    "fit mocks --data mock.csv --out fit.h5",
    "check mocks --data mock.csv",
    "sample mocks --data mock.csv",
    "batch mocks --out batch.h5",
    "show batch.h5",
    "plot batch.h5",
]


def time_command(arguments, directory, repeat_count=1):
    """Return the seconds of a run with an empty cache, and of the fastest of `repeat_count` further runs."""
    with tempfile.TemporaryDirectory() as cache_directory:
        options = {"working_directory": directory, "cache_directory": cache_directory}
        cold = run_jaxsel(*arguments, **options)
        return cold.seconds, measure_minimum(repeat_count, run_jaxsel, *arguments, **options).seconds


def time_commands(directory):
    print("| Command | First run | Second run |")
    for command in COMMANDS:
        cold, warm = time_command(command.split(), directory)
        print(f"| `jaxsel {command}` | {cold:.1f} s | {warm:.1f} s |", flush=True)


def time_fits(plain_config, small_configs, directory):
    plain_cold, plain_warm = time_command(["fit", plain_config], directory, 5)
    import_seconds = measure_minimum(5, run_python, "-c", "import jax, optax, astropy.table").seconds
    print(
        f"plain fit: {plain_cold:.1f} s, then {plain_warm:.2f} s; "
        f"imports {import_seconds:.2f} s; {plain_warm / import_seconds:.2f}×",
        flush=True,
    )
    for config in small_configs:
        cold, warm = time_command(["fit", config], directory, 3)
        print(
            f"{config}: {cold:.1f} s, {cold / plain_cold:.1f}× the plain fit (target 3× at most); "
            f"then {warm:.1f} s, {warm / plain_warm:.1f}× (target 2× at most)",
            flush=True,
        )


def time_large_tables(directory, row_counts=(100_000, 1_000_000)):
    options = {"working_directory": directory, "cache_directory": Path(directory) / "cache"}
    print("| Rows | Drawing and writing | Reading and fitting | Memory |")
    for row_count in row_counts:
        mock = run_jaxsel("mock", "mocks", "--out", "large.csv", overrides=[f"mock.size={row_count}"], **options)
        fit = run_jaxsel("fit", "mocks", "--data", "large.csv", overrides=["fit.cross_check=false"], **options)
        print(
            f"| {row_count:,} | {mock.seconds:.1f} s | {fit.seconds:.1f} s | {fit.peak_megabytes:.0f} MB |", flush=True
        )


def resolve_config(name):
    """Return the absolute path of a config file, since commands run in another directory, or a bundled name."""
    return Path(name).absolute() if Path(name).is_file() else name


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("plain_config", nargs="?", type=resolve_config)
    parser.add_argument("small_configs", nargs="*", type=resolve_config)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        time_commands(directory)
        if arguments.plain_config:
            time_fits(arguments.plain_config, arguments.small_configs, directory)
        time_large_tables(directory)


if __name__ == "__main__":
    main()
