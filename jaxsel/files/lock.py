"""Mutual exclusion between runs that have the same output path."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import filelock

from jaxsel.errors import OutputError
from jaxsel.files.atomic import resolve_path, translate_write_errors


@contextlib.contextmanager
def lock_output(path: str | Path) -> Iterator[None]:
    """Hold an exclusive lock on an output path and its checkpoints. Raise OutputError if another run holds it."""
    target = resolve_path(path)
    lock_path = target.with_name(f".{target.name}.jaxsel-lock")
    lock = filelock.FileLock(lock_path, blocking=False)
    with translate_write_errors(path):
        try:
            lock.acquire()
        except filelock.Timeout:
            raise OutputError(
                f"Cannot write {path}: it is locked by another jaxsel run. Wait for that run, or choose another --out."
            ) from None
    try:
        yield
    finally:
        # Unlinking before the release is safe: filelock rejects a lock on an unlinked inode.
        with contextlib.suppress(OSError):
            lock_path.unlink()
        lock.release()
