"""Programs that are stored on disk, and loaded without tracing."""

import functools
import os
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxsel
from jaxsel.numerics.interpolation import evaluate_polynomial
from jaxsel.parts.efficiency import Efficiency
from jaxsel.parts.tree import assign_starts
from jaxsel.programs import clear_programs, compile_program, keys, program, store


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "_directory", None)
    monkeypatch.setattr(program, "ALWAYS_TRACE", False)
    jaxsel.enable_cache(tmp_path)
    return tmp_path / store.SUBDIRECTORY_NAME


def build_counting_program(traces, key="scale", **options):
    def scale(x, factor=2):
        traces.append(x)
        return {"scaled": factor * x, "absent": None}

    return compile_program(scale, key=key, **options)


def test_stored_program_is_not_traced_again(cache_directory):
    traces = []
    for _ in range(2):
        output = build_counting_program(traces)(np.float32([1, 2]))
        assert output["scaled"].tolist() == [2, 4] and output["absent"] is None
    assert len(traces) == 1
    assert stat.S_IMODE(cache_directory.stat().st_mode) == 0o700


def test_each_signature_has_its_own_entry(cache_directory):
    def run_all(traces):
        scale = build_counting_program(traces, static_argnames=["factor"])
        outputs = [scale(x) for x in (1.0, 1, np.float32(1), np.ones(2), np.ones(3), jnp.arange(1.0))]
        outputs += [scale(1.0, 3), scale(1.0, factor=4), build_counting_program(traces, key="other")(1.0)]
        with jax.enable_x64(True):
            outputs.append(scale(np.ones(2)))
        return [(jax.typeof(output["scaled"]), output["scaled"].tolist()) for output in outputs]

    traces = []
    compiled = run_all(traces)
    assert run_all(traces) == compiled
    assert len(traces) == len(list(cache_directory.iterdir())) == len(compiled)
    assert [value for _, value in compiled[6:8]] == [3, 4] and compiled[-1][0].dtype == np.float64


def test_parts_are_stored_as_arguments_and_outputs(cache_directory):
    part = Efficiency(log_norm=-1.0)
    compile_program(assign_starts)(part)
    with jax.no_tracing(True):
        output = compile_program(assign_starts)(part)
    assert jax.tree.structure(output) == jax.tree.structure(part) and output.log_norm == -1


def test_random_keys_are_stored_as_arguments_and_outputs(cache_directory):
    key = jax.random.key(1)
    expected = jax.random.uniform(jax.random.split(key)[0])
    for _ in range(2):
        subkey = compile_program(lambda key: jax.random.split(key)[0], key="split")(key)
        assert compile_program(jax.random.uniform)(subkey) == jax.random.uniform(subkey) == expected
    assert len(list(cache_directory.iterdir())) == 2


def test_decorated_builder_is_a_valid_key_and_memory_use_is_stored(cache_directory):
    def sum_second_smallest(x):
        return jnp.sort(x)[:, 1].sum()

    x, key = np.ones((64, 64), np.float32), program._initialise_lapack  # a function under functools.cache
    expected = jax.jit(sum_second_smallest).lower(x).compile().memory_analysis().temp_size_in_bytes
    assert compile_program(sum_second_smallest, key=key).measure_temporary_bytes(x) == expected > 0
    with jax.no_tracing(True):
        assert compile_program(sum_second_smallest, key=key).measure_temporary_bytes(x) == expected


class UserPart(eqx.Module):
    value: float


def test_user_code_and_tracers_are_not_stored(cache_directory):
    for factor in (2, 3):
        assert compile_program(lambda x, factor=factor: factor * x)(1.0) == factor
    assert compile_program(assign_starts)(UserPart(1.0)).value == 1
    assert compile_program(jax.grad(evaluate_polynomial, 1))([3.0, 1.0], 2.0) == 3  # it copies the function's name
    assert jax.grad(functools.partial(compile_program(evaluate_polynomial), [3.0, 1.0]))(2.0) == 3
    assert not list(cache_directory.iterdir())


def test_changed_source_is_neither_loaded_nor_stored(cache_directory, monkeypatch):
    traces = []
    build_counting_program(traces)(1.0)
    monkeypatch.setattr(keys, "IMPORTED_SOURCE_HASH", "other")
    monkeypatch.setattr(keys, "_describe_environment", keys._describe_environment.__wrapped__)
    build_counting_program(traces)(1.0)
    assert len(traces) == 2 and len(list(cache_directory.iterdir())) == 1


def test_damaged_entry_is_replaced(cache_directory):
    traces = []
    build_counting_program(traces)(1.0)
    os.truncate(next(cache_directory.iterdir()), 100)
    assert [build_counting_program(traces)(1.0)["scaled"] for _ in range(2)] == [2, 2]
    assert len(traces) == 2


def test_unwritable_cache_does_not_stop_a_run(cache_directory, tmp_path):
    cache_directory.rmdir()
    assert build_counting_program([])(1.0)["scaled"] == 2
    (tmp_path / "file").touch()
    jaxsel.enable_cache(tmp_path / "file")
    assert build_counting_program([])(1.0)["scaled"] == 2


@pytest.mark.skipif(os.name != "posix", reason="requires user IDs")
def test_directory_of_another_user_is_not_used(cache_directory, monkeypatch):
    monkeypatch.setattr(os, "getuid", lambda: cache_directory.stat().st_uid + 1)
    jaxsel.enable_cache(cache_directory.parent)
    assert build_counting_program([])(1.0)["scaled"] == 2
    assert not list(cache_directory.iterdir())


def test_least_recently_used_entry_is_evicted(cache_directory, monkeypatch):
    monkeypatch.setattr(store, "MAX_CACHE_BYTES", 2500)
    contents = np.random.default_rng(0).bytes(1000)
    for age, key in enumerate(["newer", "older"]):
        store.write_entry(key, contents)
        os.utime(cache_directory / key, (0, 100 - age))
    assert store.read_entry("older") == contents
    store.write_entry("newest", contents)
    assert {path.name for path in cache_directory.iterdir()} == {"older", "newest"}


def test_threads_compile_once_and_clearing_releases_the_program(cache_directory, monkeypatch):
    traces = []
    scale = build_counting_program(traces)
    with ThreadPoolExecutor(4) as executor:
        assert [output["scaled"] for output in executor.map(scale, [1.0, 2.0, 3.0, 4.0])] == [2, 4, 6, 8]
    assert len(traces) == 1
    next(cache_directory.iterdir()).unlink()
    monkeypatch.setattr(jax, "clear_caches", lambda: None)  # other tests share JAX's programs
    monkeypatch.setattr(program, "_programs", [scale])
    clear_programs()
    scale(1.0)
    assert len(traces) == 2


def test_new_process_loads_lapack_and_multi_device_programs(tmp_path):
    code = """
import sys, jax, jaxsel, numpy as np
from jaxsel.programs import compile_program
assert not jax.config.jax_compilation_cache_dir
jaxsel.enable_cache(sys.argv[1])
def factorise(x):
    print("traced")
    return jax.numpy.linalg.cholesky(x)
mesh = jax.sharding.Mesh(np.array(jax.local_devices()), "i")
sharded = compile_program(jax.shard_map(factorise, mesh=mesh, in_specs=jax.P("i"), out_specs=jax.P("i")), key=1)
x = np.float32([[[16]], [[81]]])
assert np.ravel(np.asarray(sharded(sharded(x)))).tolist() == [2, 3]
assert np.ravel(np.asarray(compile_program(factorise, key=2)(x))).tolist() == [4, 9]
"""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("JAX")}
    environment |= {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    first, second = (subprocess.check_output([sys.executable, "-c", code, tmp_path], env=environment) for _ in range(2))
    assert b"traced" in first and not second
