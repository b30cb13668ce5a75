"""Time the population's ln L and gradient inside a compiled loop, against the NumPy baseline's value alone.

    python benchmarks/population.py

Both run on one core, where the system allows that.
"""

import os

os.environ["OPENBLAS_NUM_THREADS"] = "1"
if hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

import time
from pathlib import Path

import jax
import numpy as np
from baseline import compute_population_sum

from jaxsel.files.config import build_part
from jaxsel.numerics.xla_workarounds import COMPILER_OPTIONS
from jaxsel.parts.free import Free
from jaxsel.parts.tree import assign_starts, assign_values, get_free_parameters
from jaxsel.population.likelihood import PopulationLikelihood
from jaxsel.population.mocks import PopulationMocks
from jaxsel.population.model import PopulationModel

POINT_COUNT = 1000
MODEL = {
    "efficiency": {"log_norm": Free(-1.0), "slope": Free(0.5)},
    "black_holes": {
        "log_norm": Free(-4.3),
        "log_knee": Free(7.5),
        "slope": Free(-1.3),
        "cutoff": Free(0.5),
        "evolution": Free(0.0),
    },
    "eddington": {"kind": "schechter", "slope": Free(-1.5), "log_knee": Free(-1.0), "mass_slope": Free(0.2)},
    "mass_error": {"scatter": Free(0.3)},
}
SURVEY = {"z": [0.5, 0.7], "i_mag": [15.0, 21.0], "area_deg2": 366}
# The code was tuned on MODEL and SURVEY, and not on these.
OTHER_MODEL = {
    "efficiency": {"log_norm": Free(-0.8), "slope": Free(-0.3)},
    "black_holes": {
        "kind": "double_power_law",
        "log_norm": Free(-5.0),
        "log_knee": Free(8.3),
        "slope": Free(-1.2),
        "high_slope": Free(-3.0),
    },
    "eddington": {"kind": "gaussian", "mean": Free(-1.2), "width": Free(0.4), "mass_slope": Free(0.1)},
    "mass_error": {"scatter": Free(0.35), "bias": Free(0.1), "luminosity_slope": Free(0.1)},
    "host_light": {"kind": "shen2011"},
}
OTHER_SURVEY = {"z": [0.7, 0.9], "i_mag": [15.0, 19.1], "area_deg2": 4000}
EVOLVING_MODEL = {
    "disc": {"kind": "bolometric"},
    "black_holes": MODEL["black_holes"] | {"log_knee_z": Free(1.5)},
    "eddington": MODEL["eddington"] | {"log_knee_z": Free(1.0)},
    "mass_error": {
        "scatter": Free(0.3),
        "lines": {"hbeta": {"z": [0, 0.7]}, "mgii": {"z": [0.7, 2], "bias": Free(0.1)}},
    },
}
EVOLVING_SURVEY = OTHER_SURVEY | {"z": [0.35, 0.9]}


def time_compiled(function):
    """Return the seconds of the fastest of seven calls, after one that compiles."""
    times = []
    for _ in range(8):
        start = time.perf_counter()
        jax.block_until_ready(function())
        times.append(time.perf_counter() - start)
    return min(times[1:])


@jax.jit(compiler_options=COMPILER_OPTIONS)
def evaluate_points(likelihood, model, data, points):
    return jax.lax.map(jax.value_and_grad(lambda point: likelihood(assign_values(model, point), data)), points)


def time_gradient(config, survey, object_count):
    """Return the seconds for one value and gradient, and the mock that they were timed on."""
    model = build_part(PopulationModel, config | {"survey": survey}, Path())
    truth = assign_starts(model)
    expected_count = jax.jit(PopulationLikelihood.compute_expected_count)(model.fitting.build_counter(), truth)
    log_excess = np.log10(expected_count / object_count)
    log_norm = float(truth.black_holes.log_norm - log_excess)
    truth = assign_values(truth, {"black_holes.log_norm": log_norm})
    rows = jax.device_get(
        jax.jit(lambda draw: draw(jax.random.key(0)))(truth.simulation.build_simulator(PopulationMocks(), {}))
    )
    rows = {name: column[rows["weight"] > 0] for name, column in rows.items()}
    likelihood = model.fitting.build_likelihood(rows).refine_to_tolerance(truth, rows)
    data = jax.jit(lambda likelihood, *arguments: likelihood.prepare(*arguments))(likelihood, truth, rows)
    error, tolerance = jax.jit(lambda likelihood, *arguments: likelihood.estimate_error(*arguments))(
        likelihood, truth, data
    )

    rng = np.random.default_rng(0)
    points = {name: rng.normal(free.start, 0.02, POINT_COUNT) for name, free in get_free_parameters(model).items()}
    points["black_holes.log_norm"] -= log_excess
    seconds = time_compiled(lambda: evaluate_points(likelihood, truth, data, points)) / POINT_COUNT
    print(f"{len(rows['z']):>7,} objects: {seconds * 1e6:.0f} µs; error of ln L {error:.3f}, tolerated {tolerance:.3f}")
    return seconds, rows


def main():
    with jax.enable_x64(True):
        small_seconds, rows = time_gradient(MODEL, SURVEY, 4_000)
        baseline_seconds = time_compiled(
            lambda: compute_population_sum(np.resize(rows["log_mbh"], 4000), np.resize(rows["log_l2500"], 4000))
        )
        large_seconds, _ = time_gradient(MODEL, SURVEY, 400_000)
        other_seconds, _ = time_gradient(OTHER_MODEL, OTHER_SURVEY, 4_000)
        evolving_seconds = [time_gradient(EVOLVING_MODEL, EVOLVING_SURVEY, count)[0] for count in (4_000, 400_000)]
    print(f"baseline, value alone: {baseline_seconds * 1e3:.1f} ms")
    print(f"4,000 objects: {baseline_seconds / small_seconds:.0f}× the baseline's speed (target 150×)")
    print(f"4,000 objects of another model and survey: {baseline_seconds / other_seconds:.0f}×")
    print(f"400,000 objects: {large_seconds / small_seconds:.2f}× the cost of 4,000")
    small_ratio, large_ratio = np.array(evolving_seconds) / small_seconds
    print(
        f"evolving knees and two lines: {small_ratio:.1f}× that cost for 4,000 objects, {large_ratio:.1f}× for 400,000"
    )


if __name__ == "__main__":
    main()
