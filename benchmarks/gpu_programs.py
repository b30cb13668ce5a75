"""Run the GPU's code paths on a CPU, and compile their programs for an H100. It gives counts, and no GPU timings.

    pip install "jax[cuda13]"
    JAX_PLATFORMS=cpu python benchmarks/gpu_programs.py [counts] [relation] [population]

`counts` gives the launches, memory traffic and host time of a batch's fits. Only `joint` was tuned.
The others compile every program that each command runs for that model.
"""

import argparse
import contextlib
import dataclasses
import types
from unittest import mock

import h100
import jax
import numpy as np
from common import time_call

import jaxsel
from jaxsel import hardware
from jaxsel.analysis.batch import _build_job
from jaxsel.inference import devices
from jaxsel.inference.batch import runner
from jaxsel.inference.batch.first_pass import run_first_pass
from jaxsel.inference.optimise.lbfgs import LbfgsRun
from jaxsel.programs import Program

BLOCK_SIZE = 4096
COUNTED_BATCHES = {"joint": {}, "forward with errors": {"method": "forward", "mock.true_eddington": True}}
SHORT_CHAINS = {"sampler": {"chains": 64, "warmup": 20, "draws": 10, "max_draws": 10, "flow_rounds": 1}}
POPULATION = {"batch.realisations": 2, "survey.area_deg2": 100, "fit": {"starts": 2, "intervals": False}}


@contextlib.contextmanager
def record_calls():
    """Take the GPU's code paths, and yield a list of each compiled call's program and arguments."""
    calls, call = [], Program.__call__

    def record(program, *args, **kwargs):
        calls.append((program, args, kwargs))
        return jax.block_until_ready(call(program, *args, **kwargs))

    gpus = [types.SimpleNamespace(platform="gpu")]
    with mock.patch.object(hardware, "list_devices", lambda: gpus), mock.patch.object(Program, "__call__", record):
        yield calls


class StepCounter(LbfgsRun):
    def finish(self, state):
        return state.search.evaluation_count + self.size


def count_blocks(step_counts):
    """Return how many blocks `DeviceLayout.iterate` runs for fits that take `step_counts` steps."""
    remaining, block_count = np.array(step_counts), 0
    while len(running := np.flatnonzero(remaining > 0)):
        remaining[running[:BLOCK_SIZE]] -= devices.STEPS_PER_COMPACTION
        block_count += 1
    return block_count


def time_host(job):
    """Return the host's seconds per fit in a GPU's task, by repeating it with the programs' outputs replayed."""
    indices, outputs, call = np.arange(runner.CHUNKS_PER_TASK * job.chunk_size), [], Program.__call__

    def record(*args, **kwargs):
        outputs.append(jax.block_until_ready(call(*args, **kwargs)))
        return outputs[-1]

    def time_task(replacement):
        with mock.patch.object(Program, "__call__", replacement):
            return time_call(job.run, indices)[1]

    time_task(record)
    return np.median([time_task(mock.Mock(side_effect=outputs)) for _ in range(5)]) / len(indices)


def count_batch(name, changes):
    config = jaxsel.load("mocks").config | {"batch": {"realisations": 10**6}}
    job = _build_job(jaxsel.load(config, changes=changes).setup)[0].fit_pilots()
    chunk_size = devices.BLOCKS_PER_CHUNK * BLOCK_SIZE
    # The host's work does not depend on the blocks, and a CPU runs wide ones slowly.
    host_seconds = time_host(dataclasses.replace(job, chunk_size=chunk_size))
    job = dataclasses.replace(job, block_size=BLOCK_SIZE, chunk_size=chunk_size)
    with record_calls() as first_pass, mock.patch.object(Program, "measure_temporary_bytes", lambda *_: 0):
        next(run_first_pass(job.draw_problems(np.arange(chunk_size)), job.start_angles, job.whitening, job.tolerance))
    byte_count = 0
    for program, args, kwargs in first_pass:
        cost, trip_count = h100.count_cost(h100.compile_call(program, args, kwargs)), devices.BLOCKS_PER_CHUNK
        if program.__name__ == "LbfgsRun":
            trip_count = count_blocks(devices.DeviceLayout(chunk_size).iterate(StepCounter, *args))
            launch_count = cost.loops[0][1].loops[0][1].launch_count
        byte_count += cost.sum_bytes(trip_count)
    print(
        f"{name}: {launch_count} launches an iteration (target 40); {byte_count / chunk_size / 1e6:.2f} MB a fit in "
        f"the first pass (1.5); {host_seconds * 1e6:.2f} µs a fit on the host, retries included (0.5)",
        flush=True,
    )


def print_counts():
    for name, changes in COUNTED_BATCHES.items():
        count_batch(name, changes)


def list_commands(mocks):
    analysis = jaxsel.Analysis(mocks.setup, mocks.mock())
    return {
        "mock": mocks.mock,
        "batch": mocks.batch,
        "fit": analysis.fit,
        "sample": analysis.changed(SHORT_CHAINS).sample,
        "check": analysis.changed({"fit.check": True, "fit.mocks": 100}).fit,
    }


def compile_relation():
    mocks = jaxsel.load("mocks", changes={"batch.realisations": 64, "mock.size": 24, "fit.mocks": 100})
    compile_commands(
        "relation", list_commands(mocks) | {"posterior batch": mocks.changed({"batch.estimator": "posterior"}).batch}
    )


def compile_population():
    config = jaxsel.load("zhang_lu_mocks").config | {"batch": {}}
    compile_commands("population", list_commands(jaxsel.load(config, changes=POPULATION)))


def compile_commands(model, commands):
    compiled = set()
    for name, command in commands.items():
        # A CPU runs wide blocks slowly, and their width changes only the shapes in a program.
        with record_calls() as calls, mock.patch.object(devices, "MAX_BLOCK_SIZE", 2):
            command()
        count = len(compiled)
        for program, args, kwargs in calls:
            leaves, structure = jax.tree.flatten((args, kwargs))
            if (signature := (program, structure, *map(np.shape, leaves))) not in compiled:
                h100.compile_call(program, args, kwargs)
                compiled.add(signature)
        print(f"{model}, {name}: compiled {len(compiled) - count} more programs for an H100", flush=True)


def main():
    measurements = {"counts": print_counts, "relation": compile_relation, "population": compile_population}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measurements", nargs="*", choices=measurements)
    jax.config.update("jax_enable_compilation_cache", False)  # it cannot load a program without its device
    with jax.enable_x64(True):
        for name in parser.parse_args().measurements or measurements:
            measurements[name]()


if __name__ == "__main__":
    main()
