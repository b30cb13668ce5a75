"""A large sample's denominators, summed on a grid."""

import jax
import numpy as np
import pytest
from extension_cases import BASE_CONFIG

import jaxsel
from jaxsel.parts.tree import convert_to_float64


def test_grid_matches_the_sum_over_objects(x64):
    rng, size = np.random.default_rng(0), 3000
    log_host = rng.normal(10.6, 0.4, size)
    columns = {
        "z": rng.uniform(0.1, 6, size),
        "log_host": log_host,
        "log_host_err": rng.uniform(0.05, 0.3, size),
        "log_mbh": rng.normal(log_host - 2.3, 0.4),
        "log_lbol": 45 + rng.exponential(0.3, size),
        "log_lbol_err": rng.uniform(0, 0.9, size),
    }
    hosts = BASE_CONFIG["hosts"] | {"log_knee_z": [-0.1], "slope_z": [-0.1]}
    samples = jaxsel.load(BASE_CONFIG | {"hosts": hosts}, data=columns).samples
    (likelihood,), (rows,) = samples.likelihood.by_sample.values(), samples.rows.values()
    assert likelihood.grid.varying_names == ("log_lbol", "log_lbol_err", "z")

    @jax.jit
    def evaluate_both(model, rows):
        return likelihood(model, likelihood.prepare(model, rows)), likelihood.evaluate_objects(model, rows)

    total, by_object = evaluate_both(convert_to_float64(samples.model), rows)
    assert float(total) == pytest.approx(float(rows["weight"] @ by_object), abs=1e-5 * size)
