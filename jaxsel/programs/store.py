"""The cache directory. A failure to read or write it only costs a compilation."""

import contextlib
import os
import re
import tempfile
import warnings
import zlib
from pathlib import Path

import jax

MAX_CACHE_BYTES = 2**30
SUBDIRECTORY_NAME = "jaxsel-programs"
JAX_READ_WARNING = re.compile(r"Error reading persistent compilation cache entry for '(\w+)'")

_directory: Path | None = None


def enable_cache(directory: str | Path | None = None) -> None:
    """Keep compiled programs on disk, so that later processes neither trace nor compile them again.

    Call it before the first computation. It also turns on JAX's own persistent cache, unless that has a directory.
    If the directory cannot be written, or belongs to another user, nothing is cached.

    Args:
        directory: Where to keep them. The default is `JAX_COMPILATION_CACHE_DIR`, or else `jaxsel` in
            `XDG_CACHE_HOME`, or else `~/.cache/jaxsel`.
    """
    global _directory
    jax_directory = _get_jax_directory()
    if directory is None and jax_directory and jax_directory.name == SUBDIRECTORY_NAME:  # set by an earlier call
        directory = jax_directory.parent
    root = directory or jax_directory or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "jaxsel"
    _directory = Path(os.path.expanduser(root)).absolute() / SUBDIRECTORY_NAME  # noqa: PTH111 (it never raises)
    try:
        _directory.mkdir(0o700, parents=True, exist_ok=True)
        # Entries are executable code, so only this user may have written them.
        if os.name == "posix" and _directory.stat().st_uid != os.getuid():
            raise PermissionError(_directory)
        _directory.chmod(0o700)
    except OSError:
        _directory = None
        return
    # JAX's cache holds the programs that have no key, such as those of a user's own parts.
    if not jax.config.jax_compilation_cache_dir:
        jax.config.update("jax_compilation_cache_dir", str(_directory))
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def is_cache_enabled() -> bool:
    return _directory is not None and jax.config.jax_enable_compilation_cache


def read_entry(key: str) -> bytes | None:
    """Return the contents of an entry, or None if it is absent or fails its checksum."""
    if _directory is None:
        return None
    try:
        os.utime(_directory / key)  # eviction is by time of last use
        return zlib.decompress((_directory / key).read_bytes())
    except (OSError, zlib.error):
        return None


def write_entry(key: str, contents: bytes) -> None:
    """Write an entry atomically."""
    if _directory is None:
        return
    with contextlib.suppress(OSError), tempfile.NamedTemporaryFile(dir=_directory, delete_on_close=False) as file:
        file.write(zlib.compress(contents, 1))
        file.close()
        Path(file.name).replace(_directory / key)
    evict_entries()


def evict_entries() -> None:
    """Delete the least recently used files beyond MAX_CACHE_BYTES, including those that JAX's cache wrote there."""
    if _directory is None:
        return
    with contextlib.suppress(OSError):
        statuses = {path: path.stat() for path in _directory.iterdir()}
        total_bytes = 0
        for path in sorted(statuses, key=lambda path: -statuses[path].st_mtime_ns):
            total_bytes += statuses[path].st_size
            if total_bytes > MAX_CACHE_BYTES:
                path.unlink(missing_ok=True)


def delete_jax_entries(module_name: str) -> bool:
    """Delete the entries of one jitted function from JAX's own cache. Return whether there were any."""
    directory = _get_jax_directory()
    try:
        paths = list(directory.glob(f"{module_name}-*")) if directory else []
        for path in paths:
            path.unlink(missing_ok=True)
    except OSError:
        return False
    return bool(paths)


def install_damaged_entry_handler() -> None:
    """Delete a function's entries when JAX warns that it cannot read one, since JAX never replaces an entry."""
    show_warning = warnings.showwarning

    def handle_warning(message: Warning | str, *details: object) -> None:
        match = JAX_READ_WARNING.match(str(message))
        if not (match and delete_jax_entries(match[1])):
            show_warning(message, *details)  # type: ignore[arg-type]

    warnings.filterwarnings("always", JAX_READ_WARNING.pattern)
    warnings.showwarning = handle_warning  # type: ignore[assignment]


def _get_jax_directory() -> Path | None:
    """Return the directory of JAX's own cache, unless it has none or that is a URL."""
    location = jax.config.jax_compilation_cache_dir
    return Path(location) if location and "://" not in location else None
