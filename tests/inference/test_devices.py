"""The code paths of a GPU, forced on a CPU."""

import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from cases import build_linear_config

import jaxsel
from jaxsel import hardware
from jaxsel.inference import devices
from jaxsel.inference.batch import runner
from jaxsel.inference.devices import DeviceLayout


@pytest.fixture
def force_gpu_paths(monkeypatch):
    return lambda: monkeypatch.setattr(hardware, "list_devices", lambda: [types.SimpleNamespace(platform="gpu")])


def stack_fits(batch):
    fits = batch.fits()
    return np.column_stack([*fits["value"].values(), *fits["error"].values(), fits["log_likelihood"], fits["status"]])


class Collatz:
    def __init__(self, end, number):
        self.end, self.number = end, number

    def start(self):
        return self.number, 0 * self.number

    def is_running(self, state):
        return state[0] != self.end

    def step(self, state):
        return jnp.where(state[0] % 2, 3 * state[0] + 1, state[0] // 2), state[1] + 1

    def finish(self, state):
        return state[1]


@pytest.mark.parametrize("block_size", [1, 4, 12])
def test_iteration_ends_each_problem_at_its_own_step(block_size):
    numbers = np.array([27, 1, 2, 3, 6, 7, 9, 97, 16, 5, 0, 0], np.int32)  # zero never ends, so it must not run
    step_counts = DeviceLayout(12, block_size).iterate(Collatz, np.int32(1), numbers, 10)
    assert step_counts[:10].tolist() == [111, 0, 1, 7, 8, 16, 19, 118, 4, 5]


def test_chunk_is_no_wider_than_the_batch(force_gpu_paths):
    force_gpu_paths()
    assert DeviceLayout.for_rows(100, problem_count=1000) == DeviceLayout(1024, 1024)
    assert DeviceLayout.for_rows(100, problem_count=10**6).chunk_size > 10_000
    assert DeviceLayout.for_rows(10**7, problem_count=1000) == DeviceLayout(1, 1)


def test_block_narrows_until_the_compiled_program_fits_in_memory(monkeypatch):
    def sum_sorted_products(scale, x):
        return jnp.sort(scale * x * jnp.arange(10_000.0)).sum()

    built, build = [], devices._build_program
    monkeypatch.setattr(devices, "_build_program", lambda *arguments: built.append(arguments[2]) or build(*arguments))
    monkeypatch.setattr(devices, "_get_memory_budget", lambda: 200_000)
    x = np.linspace(0, 1, 64, dtype=np.float32)
    sums = DeviceLayout(64, 32).map(sum_sorted_products, np.float32(2), x, np.ones(64, bool))
    np.testing.assert_allclose(sums, x * 9999 * 10_000, rtol=1e-4)
    assert built[0] == 32 and 1 < built[-1] <= 4


def test_out_of_memory_halves_the_chunk_and_continues(monkeypatch):
    analysis = jaxsel.load(build_linear_config(batch={"realisations": 100, "chunk": 64}))
    expected, draw_mocks, chunk_sizes = stack_fits(analysis.batch()), runner.draw_mocks, []

    def draw_with_little_memory(simulator, seed, indices, layout, stream):
        chunk_sizes.append(layout.chunk_size)
        if layout.chunk_size > 32 and stream == runner.REALISATION_STREAM and len(indices) > 1:
            jax.numpy.zeros(2**45).block_until_ready()
        return draw_mocks(simulator, seed, indices, layout, stream)

    monkeypatch.setattr(runner, "draw_mocks", draw_with_little_memory)
    np.testing.assert_allclose(stack_fits(analysis.batch()), expected, atol=1e-6)
    assert chunk_sizes[-1] == 32


@pytest.mark.extended
def test_vectorised_batch_matches_the_default():
    analysis = jaxsel.load("mocks", changes={"batch.realisations": 100, "batch.sweep.method": ["joint"]})
    vectorised = analysis.changed({"batch.width": 16, "batch.chunk": 64})
    np.testing.assert_allclose(stack_fits(vectorised.batch()), stack_fits(analysis.batch()), atol=1e-5)


@pytest.mark.extended
def test_vectorised_starts_profiles_and_calibration_match_the_default(force_gpu_paths):
    mocks = jaxsel.load(build_linear_config(mock={"size": 12, "log_host_err": 0.2}))
    analysis = jaxsel.Analysis(mocks.setup, mocks.mock()).changed(
        {"fit": {"starts": 3, "screen": False, "calibrate": True}}
    )
    expected = analysis.fit().summary()
    force_gpu_paths()
    actual = analysis.fit().summary()
    for key in ("parameters", "calibrated"):
        for name, entry in expected[key].items():
            assert actual[key][name] == pytest.approx(entry, abs=1e-3)
