"""`compile_program`: `jax.jit`, with each executable stored under a key that needs no tracing."""

import contextlib
import copyreg
import dataclasses
import functools
import inspect
import os
import pickle
import secrets
import threading
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence

import jax
import numpy as np
from jax.experimental import serialize_executable
from jax.experimental.layout import Layout
from jaxtyping import PyTree

from jaxsel.programs import keys, store

# For work on jaxsel's source: every edit changes all keys, whereas JAX's own cache keeps the unchanged programs.
ALWAYS_TRACE = bool(os.environ.get("JAXSEL_ALWAYS_TRACE"))

_programs: weakref.WeakSet["Program"] = weakref.WeakSet()

# JAX compares this singleton by identity. With an unpickled copy, a loaded program's outputs would have other types.
copyreg.pickle(type(Layout.AUTO), lambda _: (getattr, (Layout, "AUTO")))


@dataclasses.dataclass(frozen=True)
class _Executable:
    """A compiled function from the leaves of the arguments to the leaves of the output."""

    compiled: jax.stages.Compiled
    output_structure: jax.tree_util.PyTreeDef
    temporary_bytes: int

    def serialise(self) -> bytes:
        # An unpickled PyTreeDef would hold copies of Equinox's sentinels, so a tree of that structure is stored.
        output_template = self.output_structure.unflatten([0] * self.output_structure.num_leaves)
        device_ids = [device.id for device in self.compiled.runtime_executable().local_devices()]  # type: ignore[union-attr]
        return pickle.dumps(
            (serialize_executable.serialize(self.compiled), device_ids, output_template, self.temporary_bytes)
        )

    @classmethod
    def load(cls, contents: bytes, device: jax.Device) -> "_Executable":
        serialised, device_ids, output_template, temporary_bytes = pickle.loads(contents)
        if b"lapack_" in contents:
            _initialise_lapack()
        devices_by_id = {other.id: other for other in device.client.local_devices()}
        devices = [devices_by_id[device_id] for device_id in device_ids]
        compiled = serialize_executable.deserialize_and_load(*serialised, device.client, devices)  # type: ignore[call-arg, misc]
        return cls(compiled, jax.tree.structure(output_template), temporary_bytes)


class Program:
    """A function that `compile_program` returns.

    Attributes:
        jitted: The plain `jax.jit` of the function, for `lower` and `trace`.
    """

    def __init__(
        self,
        function: Callable[..., PyTree],
        key: object,
        static_argnames: Sequence[str],
        compiler_options: Mapping[str, object] | None,
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function, self._identity = function, function if key is None else key
        self._compiler_options = None if compiler_options is None else dict(compiler_options)
        self._static_names = tuple(static_argnames)
        self._parameter_names = tuple(inspect.signature(function).parameters) if static_argnames else ()
        self.jitted = jax.jit(function, static_argnames=self._static_names, compiler_options=self._compiler_options)
        self._executables: dict[Hashable, _Executable | None] = {}  # None if the program has no key
        self._locks: dict[Hashable, threading.Lock] = {}
        _programs.add(self)

    def __call__(self, *args: PyTree, **kwargs: PyTree) -> PyTree:
        executable, leaves = self._get_executable(args, kwargs)
        if executable is None:
            return self.jitted(*args, **kwargs)
        return executable.output_structure.unflatten(executable.compiled(*leaves))

    def measure_temporary_bytes(self, *args: PyTree, **kwargs: PyTree) -> int:
        """Load or compile the program for these arguments without running it, and return its scratch memory."""
        executable, _ = self._get_executable(args, kwargs)
        if executable is None:
            return _get_temporary_bytes(self.jitted.lower(*args, **kwargs).compile())
        return executable.temporary_bytes

    def clear_executables(self) -> None:
        self._executables, self._locks = {}, {}

    def _get_executable(
        self, args: tuple[PyTree, ...], kwargs: dict[str, PyTree]
    ) -> tuple[_Executable | None, list[jax.typing.ArrayLike]]:
        """Return the executable, or None if the call is left to `jax.jit`, and the leaves to call it with."""
        if ALWAYS_TRACE or not store.is_cache_enabled() or jax.config.jax_disable_jit or jax.config.jax_debug_nans:
            return None, []
        dynamic_arguments: tuple[tuple[PyTree, ...], dict[str, PyTree]] = args, kwargs
        static_arguments: tuple[tuple[str, object], ...] = ()
        if self._static_names:
            named = dict(zip(self._parameter_names[: len(args)], args, strict=True), **kwargs)
            static_arguments = tuple((name, named.pop(name)) for name in self._static_names if name in named)
            dynamic_arguments = (), named
        leaves, structure = jax.tree.flatten(dynamic_arguments)
        leaf_types = tuple(map(_get_leaf_type, leaves))
        if None in leaf_types:
            return None, []
        signature = structure, static_arguments, leaf_types
        settings = jax.enable_x64.value, jax.default_device.value, jax.config.jax_threefry_partitionable
        index = signature, settings, *(type(value) for _, value in static_arguments)  # since 1 == 1.0 == True
        try:
            executable = self._executables[index]
        except KeyError:
            with self._locks.setdefault(index, threading.Lock()):
                executable = self._executables.get(index) or self._load_or_compile(signature, leaves)
                self._executables[index] = executable
        return executable, leaves

    def _load_or_compile(
        self,
        signature: tuple[jax.tree_util.PyTreeDef, tuple[tuple[str, object], ...], Hashable],
        leaves: list[jax.typing.ArrayLike],
    ) -> _Executable | None:
        device = jax.default_device.value
        if not isinstance(device, jax.Device):  # None, or the name of a platform
            device = jax.local_devices(backend=device)[0]
        try:
            key = keys.compute_key((self._identity, self._compiler_options, signature), device)
        except keys.UnkeyableError:
            store.evict_entries()  # JAX's cache is about to store this program
            return None
        if contents := store.read_entry(key):
            with contextlib.suppress(Exception):  # whatever the damage, the entry is replaced below
                return _Executable.load(contents, device)
        executable = self._compile(signature[0], dict(signature[1]), leaves)
        with contextlib.suppress(Exception):  # a host callback or a static output may not be serialisable
            # After an edit of the source, this process may have imported a mixture of old and new modules.
            if keys.hash_source() == keys.IMPORTED_SOURCE_HASH:
                store.write_entry(key, executable.serialise())
        return executable

    def _compile(
        self,
        structure: jax.tree_util.PyTreeDef,
        static_arguments: dict[str, object],
        leaves: list[jax.typing.ArrayLike],
    ) -> _Executable:
        output_structures = []

        def run_on_leaves(*leaves: jax.Array) -> list[jax.Array]:
            args, kwargs = structure.unflatten(leaves)
            outputs, output_structure = jax.tree.flatten(self._function(*args, **kwargs, **static_arguments))
            output_structures.append(output_structure)
            return outputs

        # An executable from JAX's own cache loses its CPU kernels when serialised again. A unique name never hits it.
        name = run_on_leaves.__name__ = f"{getattr(self._function, '__name__', 'program')}_{secrets.token_hex(8)}"
        compiled = jax.jit(run_on_leaves, compiler_options=self._compiler_options).lower(*leaves).compile()
        store.delete_jax_entries(f"jit_*{name[-16:]}")
        return _Executable(compiled, output_structures[0], _get_temporary_bytes(compiled))


def compile_program(
    function: Callable[..., PyTree],
    *,
    key: object = None,
    static_argnames: Sequence[str] = (),
    compiler_options: Mapping[str, object] | None = None,
) -> Program:
    """Return `function` jitted, so that after `enable_cache` a later process loads it without tracing.

    A call is left to plain `jax.jit` if an argument is a tracer, or if it involves a closure, a lambda, or a class or
    function from outside jaxsel and its libraries.

    Args:
        function: A pure function, which reads no mutable global variable.
        key: For a closure, the static values that identify it: the function that builds it, and all its arguments.
        static_argnames: As for `jax.jit`.
        compiler_options: As for `jax.jit`.
    """
    return Program(function, key, static_argnames, compiler_options)


def clear_programs() -> None:
    """Release all compiled programs from memory, including JAX's. Stored programs remain on disk."""
    for program in list(_programs):
        program.clear_executables()
    jax.clear_caches()


def _get_temporary_bytes(compiled: jax.stages.Compiled) -> int:
    return getattr(compiled.memory_analysis(), "temp_size_in_bytes", 0)  # a backend may give no analysis


def _get_leaf_type(leaf: object) -> Hashable:
    """Return what a program is specialised to, or None for a tracer or a value that is not an array."""
    if type(leaf) is np.ndarray or isinstance(leaf, np.generic):  # a shortcut for most leaves
        return leaf.shape, leaf.dtype, False, None
    if isinstance(leaf, jax.core.Tracer) or not isinstance(leaf, jax.Array | np.ndarray | int | float | complex):
        return None
    abstract_value = jax.typeof(leaf)  # JAX's own subclasses of float and ndarray carry a dtype and a weak type
    # The dtype of a random key is not NumPy's.
    dtype = abstract_value.dtype if isinstance(abstract_value.dtype, np.dtype) else abstract_value.dtype.name
    sharding = leaf.sharding if isinstance(leaf, jax.Array) and leaf.committed else None
    return abstract_value.shape, dtype, abstract_value.weak_type, sharding


@functools.cache
def _initialise_lapack() -> None:
    """Lower one LAPACK call. JAX 0.11 binds LAPACK only then, and a loaded program that calls it would crash."""
    jax.jit(jax.lax.linalg.cholesky).lower(np.eye(2, dtype=np.float32))
