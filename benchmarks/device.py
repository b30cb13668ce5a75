"""Check the reference likelihoods on a device, and then time it.

    python benchmarks/device.py [--device cpu|gpu] [references joint plain_jax population posteriors sampling auto]

By default all measurements run. `plain_jax` is the comparison for `joint`: jit(vmap(optax.lbfgs)) on a fixed grid.
The population likelihood is discontinuous on a fixed grid, so it has no such comparison. `auto` compares whole commands
under `--device auto` and `--device cpu`, each with an empty compilation cache.
"""

import argparse
import functools
import json
import os
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
from baseline import HOST_DENSITY, LOG_HOST, LOG_MBH
from common import run_jaxsel, time_call
from sampling import time_mock_bin

import jaxsel
from jaxsel.hardware import get_platform, use_device
from jaxsel.inference.devices import describe_devices

REFERENCE_DIRECTORY = Path(__file__).parents[1] / "tests" / "reference"
JOINT = {"batch.sweep.method": ["joint"]}
AUTO_COMMANDS = [
    "fit mocks --data mock.csv",
    "sample mocks --data mock.csv",
    'batch mocks --set batch.sweep.method=["joint"] --set batch.realisations=6000000',
]

print_now = functools.partial(print, flush=True)


def check_references():
    cases = [case for path in sorted(REFERENCE_DIRECTORY.glob("*.json")) for case in json.loads(path.read_text())]
    for model, tolerance in (("relation", 1e-4), ("population", 2e-4)):
        errors = [
            abs(float(jaxsel.load(case["config"], data=case["data"]).log_likelihood()) - case["log_likelihood"])
            / len(case["data"]["z"])
            for case in cases
            if case["config"]["model"] == model
        ]
        max_error = np.max(errors)
        print_now(
            f"{model}: {len(errors)} reference cases, within {max_error:.1e} per object (at most {tolerance:.0e})"
        )
        if not max_error <= tolerance:
            raise SystemExit(f"The {model} likelihood exceeds its tolerance on this device.")


def time_batch(label, config, changes, counts):
    """Print the time of a compiled batch, with its result written. `counts` are for a CPU and for a GPU."""
    count = counts[get_platform() != "cpu"]
    run = jaxsel.load(config, changes=changes | {"batch.realisations": count}).batch
    with tempfile.TemporaryDirectory() as directory:
        run = functools.partial(run, out=Path(directory) / "batch.h5", device=get_platform())
        (_, first_seconds), (batch, seconds) = time_call(run), time_call(run)
    print_now(
        f"{label}: {count:,} in {seconds:.2f} s, or {count / seconds:,.0f} a second "
        f"(first run {first_seconds:.0f} s); {batch.runs[0]['status']}"
    )


def time_joint():
    time_batch("joint fits (goal for an H100: 10⁶ a second)", "mocks", JOINT, (200_000, 4_000_000))


def time_posteriors():
    changes = JOINT | {"batch.estimator": "posterior"}
    time_batch("joint posteriors (goal for an H100: 1,000 in 5 s)", "mocks", changes, (1000, 1000))


@jax.jit
@jax.vmap
def fit_with_plain_jax(mock):
    def gaussian(x, mean, width):
        return jnp.exp(-0.5 * ((x - mean) / width) ** 2) / width + 1e-100

    host = HOST_DENSITY * gaussian(mock["log_host"][:, None], LOG_HOST, 0.3)
    mass = gaussian(mock["log_mbh"][:, None], LOG_MBH, 0.3)

    def compute_cost(p):
        relation = gaussian(LOG_MBH, (p[0] + p[1] * (LOG_HOST - 11))[:, None], jnp.exp(p[2]))
        eddington = gaussian(mock["log_lbol"][:, None] - 38.1 - LOG_MBH, p[3], jnp.exp(p[4]))
        normalisation = eddington @ (HOST_DENSITY @ relation)
        return (jnp.log(normalisation) - jnp.log((host @ relation * eddington * mass).sum(1))).sum()

    def take_step(carry):
        p, state = carry
        value, gradient = optax.value_and_grad_from_state(compute_cost)(p, state=state)
        updates, state = solver.update(gradient, state, p, value=value, grad=gradient, value_fn=compute_cost)
        return p + updates, state

    def should_continue(carry):
        step_count, gradient = (optax.tree.get(carry[1], name) for name in ("count", "grad"))
        return (step_count == 0) | ((step_count < 100) & (jnp.linalg.norm(gradient) > 0.1))

    solver, start = optax.lbfgs(), jnp.array([8.3, 1, np.log(0.4), -1, np.log(0.5)])
    return jax.lax.while_loop(should_continue, take_step, (start, solver.init(start)))[0]


def time_plain_jax():
    mock_count, analysis = 64 if get_platform() == "cpu" else 4096, jaxsel.load("mocks")
    mocks = [analysis.mock(realisation=k) for k in range(64)] * (mock_count // 64)
    mocks = jax.tree.map(lambda *columns: np.stack(columns), *mocks)
    with jax.enable_x64(True):
        fit_with_plain_jax(mocks).block_until_ready()  # compiles
        _, seconds = time_call(lambda: fit_with_plain_jax(mocks).block_until_ready())
    print_now(f"joint in plain JAX: {mock_count / seconds:,.0f} fits a second")


def time_population():
    """Time one start per fit. With the default setting, shallow mocks are searched from several."""
    analysis = jaxsel.load("zhang_lu_mocks")
    area = analysis.model.survey.area_deg2 * 4000 / len(analysis.mock()["z"])
    config = analysis.config
    config["batch"]["sweep"] = {}
    label = "population fits of 4,000 quasars (goal for an H100: 1,000 in 2 s)"
    time_batch(label, config, {"survey.area_deg2": area, "fit.starts": 1}, (1000, 1000))


def time_auto():
    with tempfile.TemporaryDirectory() as directory:
        run_jaxsel("mock", "mocks", "--out", "mock.csv", "--device", "cpu", working_directory=directory)
        for index, command in enumerate(AUTO_COMMANDS):
            auto, cpu = (
                run_jaxsel(
                    *command.split(),
                    f"--device={device}",
                    working_directory=directory,
                    cache_directory=Path(directory) / f"{device}{index}",
                ).seconds
                for device in ("auto", "cpu")
            )
            print_now(f"jaxsel {command}: auto {auto:.1f} s, cpu {cpu:.1f} s (goal: at most 1.2× the CPU)")


def main():
    measurements = {
        "references": check_references,
        "joint": time_joint,
        "plain_jax": time_plain_jax,
        "population": time_population,
        "posteriors": time_posteriors,
        "sampling": time_mock_bin,
        "auto": time_auto,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measurements", nargs="*", choices=measurements, help="the measurements to run, in order")
    parser.add_argument("--device", choices=["cpu", "gpu"], help="by default, the GPU if there is one")
    arguments = parser.parse_args()
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # the commands of `auto` need memory too
    with use_device(arguments.device or get_platform()):
        print_now("Device:", describe_devices())
        for name in arguments.measurements or measurements:
            measurements[name]()


if __name__ == "__main__":
    main()
