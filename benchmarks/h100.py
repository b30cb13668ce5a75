"""Compile a program for an H100 on a machine without one, and count its kernels. It needs `jax[cuda13]`."""

import functools
import math
import re
from typing import NamedTuple

import jax
import numpy as np
from jax.experimental import topologies

DEVICE_PROPERTIES = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "device_memory_size": 84_929_347_584,
    "memory_bandwidth": 3_352_320_000_000,
    "l2_cache_size": 50 * 2**20,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "shared_memory_per_block": 48 * 1024,
    "shared_memory_per_block_optin": 227 * 1024,
    "shared_memory_per_core": 228 * 1024,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
}


class Cost(NamedTuple):
    """One pass through a program or a loop's body. Traffic charges a kernel for the whole of each array it touches."""

    launch_count: int
    byte_count: int
    loops: list[tuple[int | None, "Cost"]]  # each inner loop's trip count, or None if that depends on the data

    def sum_bytes(self, trip_count):
        """Return the traffic with the inner loops, of which those that depend on the data run `trip_count` times."""
        return self.byte_count + sum((count or trip_count) * body.sum_bytes(trip_count) for count, body in self.loops)


@functools.cache
def get_sharding():
    jax.devices()  # loads the CUDA plugin
    properties = " ".join(f"{name}: {value}" for name, value in DEVICE_PROPERTIES.items())
    target = (
        'platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3" runtime_version { major: 13 } '
        f"dnn_version_info {{ major: 9 }} gpu_device_info {{ cuda_compute_capability {{ major: 9 }} {properties} }}"
    )
    devices = topologies.get_topology_desc(platform="cuda", target_config=target, topology="1x1x1").devices
    return jax.NamedSharding(jax.sharding.Mesh(np.array(devices), "device"), jax.P())


def compile_call(program, args, kwargs):
    """Return the optimised HLO of a call of a `jaxsel.programs.Program`."""

    def describe_array(leaf):
        if not isinstance(leaf, np.ndarray | np.generic | jax.Array):
            return leaf
        return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=get_sharding())

    arrays, names = jax.tree.map(describe_array, (args, kwargs))
    return program.jitted.lower(*arrays, **names).compile().as_text()


def count_cost(hlo, computation="ENTRY"):
    body = re.search(rf"^{re.escape(computation)} [^\n]*\n(.*?)^}}", hlo, re.DOTALL | re.MULTILINE)[1]
    sizes, launch_count, byte_count, loops = {}, 0, 0, []
    for name, types, opcode, operands, options in re.findall(r"(%\S+) = (.+?) ([a-z-]+)\((.*?)\)(.*)", body):
        arrays = re.findall(r"[a-z]+(\d*)\[([\d,]*)\]", types)
        sizes[name] = sum(
            int(bits or 8) // 8 * math.prod(map(int, re.findall(r"\d+", shape))) for bits, shape in arrays
        )
        if opcode in ("fusion", "custom-call", "copy", "sort"):
            launch_count += 1
            byte_count += sum(sizes[array] for array in {name, *re.findall(r"%[\w.-]+", operands)})
        elif opcode == "while":
            trip_count = re.search(r'known_trip_count":\{"n":"(\d+)', options)
            loops.append((trip_count and int(trip_count[1]), count_cost(hlo, re.search(r"body=([^,]+)", options)[1])))
    return Cost(launch_count, byte_count, loops)
