"""The choice of a device. A second CPU device stands in for a GPU."""

import os
import subprocess
import sys

import jax
import pytest
from cases import POPULATION_CONFIG, build_linear_config, run_cli, simulate_linear_data

import jaxsel
from jaxsel import hardware
from jaxsel.analysis import workload

pytestmark = pytest.mark.usefixtures("working_directory")


@pytest.mark.skipif(jax.default_backend() == "gpu", reason="requires a machine without a GPU")
@pytest.mark.parametrize(
    "arguments",
    [
        "fit line.toml --data line.csv --out out.h5",
        "check line.toml --data line.csv",
        "sample line.toml --data line.csv --out out.h5",
        "batch line.toml --out out.h5",
        "mock line.toml --out out.csv",
        "reproduce zhang_lu --quick",
    ],
)
def test_missing_gpu_exits_with_2(arguments, working_directory):
    process = run_cli(*arguments.split(), "--device", "gpu")
    assert (process.returncode, process.stdout) == (2, "")
    assert "no GPU" in process.stderr and "cuda13" in process.stderr and len(process.stderr.splitlines()) == 1
    assert {path.name for path in working_directory.iterdir()} == {"line.toml", "line.csv"}


def test_device_name_is_validated_and_recorded():
    analysis = jaxsel.load(build_linear_config(), simulate_linear_data())
    assert analysis.fit(device="cpu").device.startswith("cpu")
    with pytest.raises(jaxsel.InputError, match=r"device: unknown device 'gpus'. Did you mean 'gpu'"):
        analysis.fit(device="gpus")
    assert jax.default_device.value is None and not jax.config.jax_enable_x64


def test_auto_prefers_a_gpu_only_for_long_work(monkeypatch):
    def prefers_gpu(estimate_seconds, config, data=None, **changes):
        return estimate_seconds(jaxsel.load(config, data, changes)) >= hardware.MIN_CPU_SECONDS_FOR_GPU

    monkeypatch.setattr(workload, "count_cores", lambda: 4)
    config, data = build_linear_config(), simulate_linear_data()
    assert not prefers_gpu(workload.estimate_fit_seconds, config, data)
    assert not prefers_gpu(workload.estimate_sample_seconds, config, data)
    assert prefers_gpu(workload.estimate_sample_seconds, config, simulate_linear_data(100_000))
    assert not prefers_gpu(workload.estimate_batch_seconds, config, batch={"realisations": 100_000})
    assert prefers_gpu(workload.estimate_batch_seconds, config, batch={"realisations": 10_000_000})
    assert prefers_gpu(workload.estimate_batch_seconds, config, batch={"sweep": {"mock.size": [100, 1_000_000]}})
    assert prefers_gpu(workload.estimate_batch_seconds, config, batch={"realisations": 10**6, "estimator": "posterior"})
    assert prefers_gpu(workload.estimate_batch_seconds, POPULATION_CONFIG, batch={"realisations": 10_000})
    monkeypatch.setattr(workload, "count_cores", lambda: 64)
    assert not prefers_gpu(workload.estimate_batch_seconds, config, batch={"realisations": 10_000_000})


def test_plugin_starts_only_for_long_work_and_threads_inherit_the_device(working_directory):
    # The plugin's backend fails to start, as with a broken driver, so the long work must return to the CPU.
    (working_directory / "jax_plugins").mkdir()
    (working_directory / "jax_plugins" / "broken.py").write_text("""
from jax.extend.backend import register_backend_factory
def start():
    print("started")
    raise RuntimeError("no driver")
def initialize():
    register_backend_factory("broken", start, priority=500, fail_quietly=False)
""")
    code = """
import jax, jax.numpy as jnp
from jaxsel import hardware
hardware.configure_process("auto")
with hardware.use_device("auto", lambda: 1):
    earlier = jnp.ones(2)
    print("short", hardware.get_platform())
with hardware.use_device("auto", lambda: 1000):
    print("long", hardware.get_platform(), jax.jit(jnp.sum)(earlier))
with jax.default_device(jax.local_devices()[1]), hardware.use_device("auto"), hardware.DeviceThreadPool(1) as executor:
    array = executor.submit(jnp.ones, 2).result()
print("thread", array.device.id, array.dtype)
"""
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu,broken"}
    stdout = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert stdout.splitlines() == ["short cpu", "started", "long cpu 2.0", "thread 1 float64"]
