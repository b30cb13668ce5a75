"""Access to the parameters of nested parts by dotted name, such as "relation.alpha" or "hosts.components.0.mean"."""

import dataclasses
from collections.abc import Collection, Iterator, Mapping

import jax
import numpy as np

from jaxsel.errors import UnknownNameError, join_keys, suggest_name
from jaxsel.numerics.arrays import FloatLike
from jaxsel.parts.base import Part
from jaxsel.parts.free import DataRange, Domain, Free, ResolvedFree, check_free_limits


def _iter_fields(node: object, path: str = "") -> Iterator[tuple[str, float | Free | None, Domain]]:
    if isinstance(node, Mapping):
        for key, child in node.items():
            yield from _iter_fields(child, join_keys(path, key))
    elif isinstance(node, tuple):
        for index, child in enumerate(node):
            yield from _iter_fields(child, join_keys(path, str(index)))
    elif isinstance(node, Part):
        for field in dataclasses.fields(node):
            name, value = join_keys(path, field.name), getattr(node, field.name)
            if "domain" not in field.metadata:
                yield from _iter_fields(value, name)
            elif value is not None or not field.metadata.get("is_inherited"):  # a sample omits what it shares
                yield name, value, field.metadata["domain"]


def iter_parameters(part: Part) -> Iterator[tuple[str, float | ResolvedFree]]:
    """Yield the dotted name and value of every parameter. A Free is resolved, and an omitted term is zero."""
    for name, value, domain in _iter_fields(part):
        yield name, domain.resolve(value, name) if isinstance(value, Free) else 0.0 if value is None else value


def get_parameter_values(part: Part) -> dict[str, float]:
    """Return the value of every parameter by dotted name, with each Free at its start."""
    return {name: value.start if isinstance(value, Free) else value for name, value in iter_parameters(part)}


def get_free_parameters(part: Part) -> dict[str, ResolvedFree]:
    return {name: value for name, value in iter_parameters(part) if isinstance(value, ResolvedFree)}


def check_parameter_names(part: Part, names: Collection[str]) -> None:
    """Raise InputError if any of `names` is not a parameter of `part`."""
    known = [name for name, *_ in _iter_fields(part)]
    for name in set(names) - set(known):
        raise UnknownNameError(f"unknown parameter. {suggest_name(name, known)}", name)


def check_unit_limits(part: Part, path: str) -> None:
    """Raise InputError if a parameter of `part`, whose key is `path`, violates a limit that holds for logarithms."""
    for name, value, domain in _iter_fields(part, path):
        if domain.constraint.has_data_unit and isinstance(value, Free):
            check_free_limits(value, domain.constraint, name)
        elif domain.constraint.has_data_unit:
            domain.constraint.check_field(value, name)


def apply_data_ranges[Tree: Part](part: Tree, ranges: Mapping[str, DataRange]) -> Tree:
    """Return `part` with each free parameter in `ranges` resolved for its range."""
    fields = ((name, value, domain) for name, value, domain in _iter_fields(part) if name in ranges)
    resolved = {
        name: domain.resolve_for_data(value, ranges[name], name)
        for name, value, domain in fields
        if isinstance(value, Free)
    }
    return assign_values(part, resolved)


def free_parameters[Tree: Part](part: Tree, names: Collection[str]) -> Tree:
    """Return `part` with the fixed parameters in `names` made free, with unit normal priors at their values."""
    fixed = {name: value for name, value in iter_parameters(part) if name in names and not isinstance(value, Free)}
    return assign_values(part, {name: Free(value, normal=(value, 1.0)) for name, value in fixed.items()})


def assign_values[Tree](tree: Tree, values: Mapping[str, FloatLike | Free]) -> Tree:
    """Return `tree` with the leaves of these dotted names replaced. The values may be traced."""
    return jax.tree.map_with_path(
        lambda path, leaf: values.get(jax.tree_util.keystr(path, simple=True, separator="."), leaf),
        tree,
        is_leaf=lambda leaf: leaf is None,  # an omitted term
    )


def assign_starts[Tree](tree: Tree) -> Tree:
    """Return `tree` with each Free replaced by its start value."""
    return jax.tree.map(lambda leaf: leaf.start if isinstance(leaf, Free) else leaf, tree)


def convert_to_float64[Tree](tree: Tree) -> Tree:
    """Return `tree` with each Python number and each Free's start as a float64, so that all have one type under jit."""
    return jax.tree.map(lambda leaf: np.float64(leaf) if type(leaf) in (int, float) else leaf, assign_starts(tree))


def is_fixed_at_zero(value: FloatLike | Free | None) -> bool:
    """Return whether a parameter is the constant 0, so that a compiled program can omit its term."""
    return isinstance(value, int | float) and value == 0
