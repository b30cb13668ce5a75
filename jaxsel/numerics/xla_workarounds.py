"""Workarounds for how XLA compiles for a CPU. Each gain was measured per gradient, on JAX 0.12."""

import gc
import math
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from jaxsel.numerics.arrays import JaxFloat
from jaxsel.numerics.interpolation import evaluate_polynomial
from jaxsel.programs import clear_programs

MEMORY_MAPS_PATH = Path("/proc/self/maps")
MAX_MEMORY_MAPS = 25_000  # Linux allows 65,530 by default, and a population's posterior takes 4,000 or more

# Other devices ignore these options.
COMPILER_OPTIONS: dict[str, int | str] = {
    # Without it, a relation with a mass range is 20% slower.
    "xla_cpu_prefer_vector_width": 512,
    # Disables YNNPACK fusions. Without it, the population is 20% slower.
    "xla_cpu_experimental_ynn_fusion_type": "",
    # Each core runs its own problem, and the kernels are too small to split among threads.
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
}

# Holds while a program is traced for a GPU, which needs few, long kernels where a CPU needs short loops.
target_gpu = jax.make_user_context(False)


def clear_caches_near_mmap_limit() -> None:
    """Drop compiled programs above MAX_MEMORY_MAPS. Each kernel takes memory maps, and XLA aborts when they run out."""
    if MEMORY_MAPS_PATH.exists() and MEMORY_MAPS_PATH.read_bytes().count(b"\n") > MAX_MEMORY_MAPS:
        clear_programs()
        gc.collect()


def prevent_recomputation(values: jax.Array) -> jax.Array:
    """Return finite `values` unchanged, and make XLA compute them, and their cotangent, only once on a CPU.

    There XLA copies a chain of sums and products, however long, into every kernel that reads it, and it drops
    `optimization_barrier` first. It never copies a division, so this divides by ones that it cannot constant-fold.
    Without it, the population is 3 times slower.
    """
    return values if target_gpu.value else _divide_by_one(values)


@jax.custom_jvp
def _divide_by_one(values: jax.Array) -> jax.Array:
    return values / (values * 0 + 1)


@_divide_by_one.defjvp
def _(primals: tuple[jax.Array], tangents: tuple[jax.Array]) -> tuple[jax.Array, jax.Array]:
    values = _divide_by_one(primals[0])
    return values, tangents[0] / (jax.lax.stop_gradient(values) * 0 + 1)


@jax.custom_jvp
@jax.jit
def log(x: JaxFloat) -> jax.Array:
    """Return ln x for a positive float64, to 10⁻¹³.

    jnp.log calls the C library, which prevents vectorisation: with it, gradients are 15–18% slower.
    """
    bits = jax.lax.bitcast_convert_type(x, jnp.int64)
    exponent = (bits - np.float64(math.sqrt(0.5)).view(np.int64)) >> 52
    mantissa = jax.lax.bitcast_convert_type(bits - (exponent << 52), jnp.float64)
    s = (mantissa - 1) / (mantissa + 1)
    series = evaluate_polynomial([2 / n for n in range(15, 0, -2)], s * s)
    return s * series + math.log(2) * exponent + (x - x)  # the last term propagates a NaN


log.defjvps(lambda dx, _, x: dx / x)
