"""The key of a stored program: a description of everything that tracing and compilation depend on."""

import dataclasses
import enum
import functools
import hashlib
import importlib.metadata
import os
import platform
import re
import sys
import types
from pathlib import Path

import jax
import numpy as np

PACKAGE_DIRECTORY = Path(__file__).parents[1]
CPU_INFO_PATH = Path("/proc/cpuinfo")
TRACED_LIBRARIES = ("jax", "jaxlib", "equinox", "optax", "numpyro", "numpy", "scipy", "astropy")
VERSIONED_PACKAGES = ("jaxsel", "builtins", *TRACED_LIBRARIES)
IRRELEVANT_JAX_OPTIONS = re.compile("cache|jax_log|platform|default_device|no_tracing")


class UnkeyableError(Exception):
    """A value has no description that identifies it in another process."""


def hash_source() -> str:
    """Return a hash of the package's source files."""
    digest = hashlib.sha256()
    for path in sorted(PACKAGE_DIRECTORY.rglob("[!.]*.py")):
        digest.update(f"\0{path.relative_to(PACKAGE_DIRECTORY)}\0".encode() + path.read_bytes())
    return digest.hexdigest()


IMPORTED_SOURCE_HASH = hash_source()


def compute_key(description: object, device: jax.Device) -> str:
    """Return the key of the program that `description` specifies, on `device`, or raise UnkeyableError."""
    options = {name: str(value) for name, value in jax.config.values.items() if not IRRELEVANT_JAX_OPTIONS.search(name)}
    hardware = device.client.platform_version, device.device_kind, device.id, device.client.device_count()
    parts = describe_value(description), sorted(options.items()), hardware, _describe_environment()
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def describe_value(value: object) -> object:
    """Return nested tuples and strings that identify a static value, or raise UnkeyableError."""
    if value is None or type(value) in (bool, int, float, str, bytes) or isinstance(value, np.generic | np.dtype):
        return repr(value)
    if isinstance(value, type | types.FunctionType) or (callable(value) and hasattr(value, "__wrapped__")):
        return _describe_definition(value)
    contents: object
    if isinstance(value, jax.tree_util.PyTreeDef):
        return describe_value(value.node_data()), *map(describe_value, value.children())
    if isinstance(value, enum.Enum):
        contents = value.name
    elif isinstance(value, tuple | list):
        contents = tuple(map(describe_value, value))
    elif isinstance(value, dict):
        contents = tuple(map(describe_value, value.items()))
    elif isinstance(value, frozenset):
        contents = sorted(repr(describe_value(item)) for item in value)
    elif isinstance(value, functools.partial):
        contents = describe_value((value.func, value.args, value.keywords))
    elif isinstance(value, jax.sharding.Sharding):
        contents = repr(value), sorted(map(repr, value.device_set))
    elif dataclasses.is_dataclass(value):
        contents = tuple(describe_value(getattr(value, field.name)) for field in dataclasses.fields(value))
    elif type(value).__module__.startswith("equinox.") and not jax.tree.leaves(value):
        contents = describe_value(jax.tree.structure(value))  # Equinox's placeholder for an absent attribute
    else:
        raise UnkeyableError(type(value))
    return _describe_definition(type(value)), contents


def _describe_definition(definition: object) -> tuple[str, str, int]:
    """Return the import path of a class or function, and the number of decorators between that path and it."""
    module_name, name = getattr(definition, "__module__", ""), getattr(definition, "__qualname__", "")
    if module_name.partition(".")[0] not in VERSIONED_PACKAGES:
        raise UnkeyableError(definition)
    if definition is types.NoneType:
        return module_name, name, 0
    found: object = sys.modules.get(module_name)
    for attribute in name.split("."):
        found = getattr(found, attribute, None)
    depth = 0
    while found is not definition:
        if found is None:  # a closure, a lambda, or a wrapper that has copied another function's name
            raise UnkeyableError(definition)
        found, depth = getattr(found, "__wrapped__", None), depth + 1
    return module_name, name, depth


@functools.cache
def _describe_environment() -> tuple[object, ...]:
    versions = [importlib.metadata.version(name) for name in TRACED_LIBRARIES]
    # Machine code is specific to an instruction set, and the nodes of a cluster may share one home directory.
    cpu_info = CPU_INFO_PATH.read_text() if CPU_INFO_PATH.exists() else ""
    cpu_features = re.findall(r"^(?:flags|Features)\s*:.*", cpu_info, re.MULTILINE)[:1] or platform.node()
    return IMPORTED_SOURCE_HASH, sys.version, versions, cpu_features, os.environ.get("XLA_FLAGS")
