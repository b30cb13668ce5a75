import json
import os
import signal
import socket

import jax
import numpy as np
import pytest
from cases import LINEAR_TOML, build_linear_config, run_cli

import jaxsel
from jaxsel.inference.batch import cluster

distributed = pytest.importorskip("distributed")
# Dask leaves the sockets of a killed worker to the garbage collector.
pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options, silence_logs=50) as local, distributed.Client(local) as local_client:
        local_client.run(jaxsel.enable_cache)
        yield local_client


def test_cli_cluster_batch_equals_local_batch(client, tmp_path):
    (tmp_path / "line.toml").write_text(LINEAR_TOML)
    process = run_cli("batch", tmp_path / "line.toml", "--scheduler", client.scheduler.address, "--json")
    assert json.loads(process.stdout)["runs"] == jaxsel.load(build_linear_config()).batch().runs
    assert json.loads(process.stdout)["device"].startswith("cluster: 2 × cpu")


def test_killed_worker_does_not_change_results(client):
    analysis = jaxsel.load(build_linear_config(batch={"realisations": 100_000}))
    pids_to_kill = list(client.run(os.getpid).values())[:1]

    def kill_worker_once(stage, done, total):
        if 0 < done < total / 2 and pids_to_kill:
            os.kill(pids_to_kill.pop(), signal.SIGKILL)

    cluster_batch = analysis.batch(client=client, progress=kill_worker_once)
    assert not pids_to_kill
    jax.tree.map(np.testing.assert_array_equal, cluster_batch.arrays, analysis.batch().arrays)


@pytest.mark.skipif(jax.default_backend() == "gpu", reason="requires a machine without a GPU")
def test_device_applies_to_the_workers(client):
    with pytest.raises(jaxsel.InputError, match="no GPU") as raised:
        jaxsel.load(build_linear_config()).batch(client=client, device="gpu")
    assert "describe_workers" in [entry.name for entry in raised.traceback]


def test_unreachable_scheduler_is_input_error(monkeypatch):
    monkeypatch.setattr(cluster, "SCHEDULER_TIMEOUT_SECONDS", 0.5)
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        process = run_cli("batch", "mocks", "--scheduler", f"tcp://127.0.0.1:{reserved.getsockname()[1]}")
    assert process.returncode == 2 and "Cannot reach a dask scheduler" in process.stderr
