"""Atomic file replacement: a file is either completely written or unchanged."""

import contextlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path

from jaxsel.errors import OutputError

TEMPORARY_FILE_GLOB = ".jaxsel-" + "[0-9a-f]" * 12 + "*"  # matches the temporary files of `write_atomically`


def resolve_path(path: str | Path) -> Path:
    """Return the absolute path with `~` and symbolic links resolved."""
    return Path(os.path.realpath(Path(path).expanduser()))


@contextlib.contextmanager
def translate_write_errors(path: str | Path) -> Iterator[None]:
    """Convert an OSError to a OutputError that names `path`."""
    try:
        yield
    except OSError as error:
        raise OutputError(f"Cannot write {path}: {error.strerror or error}. Choose another path.") from None


@contextlib.contextmanager
def write_atomically(path: str | Path) -> Iterator[Path]:
    """Yield an empty temporary file with the extension of `path`, which replaces `path` if the block succeeds."""
    target = resolve_path(path)  # replace the target of a symbolic link, not the link
    temporary_path = target.parent / f".jaxsel-{secrets.token_hex(6)}{target.suffix}"
    with translate_write_errors(path):
        if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
            raise OutputError(f"Cannot write {path}: it is not a writable file. Choose another path.")
        temporary_path.touch(exist_ok=False)
        try:
            yield temporary_path
            with temporary_path.open("r+b") as file:
                os.fsync(file.fileno())
            if target.exists():
                temporary_path.chmod(target.stat().st_mode)
            temporary_path.replace(target)
        finally:
            temporary_path.unlink(missing_ok=True)
