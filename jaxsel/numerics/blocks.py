"""Evaluation of many objects a block at a time, so that the working set fits the cache and memory stays bounded."""

import functools
from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from jaxsel.numerics.arrays import AnyArray
from jaxsel.numerics.xla_workarounds import target_gpu

type _Leaves = dict[int, jax.Array]  # by their index in a flattened tree

MAX_UNSPLIT_BLOCKS = 3  # up to this many blocks are evaluated as one
GPU_BLOCK_FACTOR = 32  # a GPU has no small cache to fit, and launches each block separately


def map_in_blocks[Input, Output](function: Callable[[Input], Output], columns: Input, block_size: int) -> Output:
    """Return function(columns), for a function that treats rows independently. Its gradient is also blocked."""
    row_count = len(jax.tree.leaves(columns)[0])
    block_size *= GPU_BLOCK_FACTOR if target_gpu.value else 1
    if row_count <= MAX_UNSPLIT_BLOCKS * block_size:
        return function(columns)
    results = jax.lax.map(jax.checkpoint(function), _split_into_blocks(columns, block_size))
    return jax.tree.map(lambda array: array.reshape(-1, *array.shape[2:])[:row_count], results)


def sum_in_blocks[Shared, Rows: Mapping[str, AnyArray]](
    function: Callable[[Shared, Rows], jax.Array], shared: Shared, rows: Rows, block_size: int
) -> jax.Array:
    """Return Σ weight · function(shared, rows). Each block yields its gradient with its value, in one pass.

    A block whose weights are all zero is skipped.
    """
    block_size *= GPU_BLOCK_FACTOR if target_gpu.value else 1
    is_unsplit = len(rows["weight"]) <= MAX_UNSPLIT_BLOCKS * block_size
    if is_unsplit and not target_gpu.value:
        return jnp.sum(rows["weight"] * function(shared, rows))
    leaves, structure = jax.tree.flatten(shared)

    def compute_terms(leaves: list[jax.Array], perturbed: _Leaves, rows: Rows) -> jax.Array:
        merged = [perturbed.get(i, leaf) for i, leaf in enumerate(leaves)]
        return function(jax.tree.unflatten(structure, merged), rows) * rows["weight"]

    def evaluate(leaves: list[jax.Array], perturbed: _Leaves, rows: Rows) -> tuple[jax.Array, _Leaves]:
        terms = functools.partial(compute_terms, leaves)
        if is_unsplit and all(leaf.ndim == 0 for leaf in perturbed.values()):
            return _sum_in_one_kernel(lambda perturbed: terms(perturbed, rows), perturbed)
        blocks = _split_into_blocks(rows, block_size)
        blocks["weight"] = jnp.pad(rows["weight"], (0, -len(rows["weight"]) % block_size)).reshape(-1, block_size)  # type: ignore[index]
        sum_block = jax.value_and_grad(lambda perturbed, rows: terms(perturbed, rows).sum())
        zeros = jax.tree.map(jnp.zeros_like, (0.0, perturbed))
        sums = jax.lax.map(
            lambda rows: jax.lax.cond(rows["weight"].any(), sum_block, lambda *_: zeros, perturbed, rows), blocks
        )
        return jax.tree.map(lambda by_block: by_block.sum(0), sums)

    @jax.custom_jvp
    def sum_rows(leaves: list[jax.Array], rows: Rows) -> jax.Array:
        return evaluate(leaves, {}, rows)[0]

    def compute_jvp(
        primals: tuple[list[jax.Array], Rows], tangents: tuple[list[jax.Array], Rows]
    ) -> tuple[jax.Array, jax.Array]:
        (leaves, rows), leaf_tangents = primals, tangents[0]
        perturbed = {i: leaves[i] for i, tangent in enumerate(leaf_tangents) if type(tangent) is not SymbolicZero}
        value, gradients = evaluate(leaves, perturbed, rows)
        return value, sum((jnp.sum(gradients[i] * leaf_tangents[i]) for i in perturbed), jnp.zeros(()))

    sum_rows.defjvp(compute_jvp, symbolic_zeros=True)
    return sum_rows(leaves, jax.lax.stop_gradient(rows))


def _sum_in_one_kernel(compute_terms: Callable[[_Leaves], jax.Array], scalars: _Leaves) -> tuple[jax.Array, _Leaves]:
    """Return the sum of the terms and its gradient, in forward mode, for which a GPU stores no intermediate value."""
    terms, apply_jvp = jax.linearize(compute_terms, scalars)
    gradients = {i: apply_jvp({j: jnp.full((), float(i == j)) for j in scalars}) for i in scalars}
    zeros = jax.tree.map(lambda _: jnp.zeros(()), (terms, gradients))
    # Without the barrier, XLA moves part of the work into the reduction, and stores that part's many inputs.
    summands = jax.lax.optimization_barrier((terms, gradients))
    return jax.lax.reduce(summands, zeros, functools.partial(jax.tree.map, jnp.add), (0,))


def _split_into_blocks[Tree](columns: Tree, size: int) -> Tree:
    def split(column: jax.Array) -> jax.Array:
        widths = [(0, -len(column) % size), *[(0, 0)] * (column.ndim - 1)]
        return jnp.pad(column, widths, "edge").reshape(-1, size, *column.shape[1:])

    return jax.tree.map(split, columns)
