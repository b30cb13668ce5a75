"""Overwrite protection: an output path may replace only jaxsel's earlier output of the same kind."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal

from jaxsel.errors import OutputError
from jaxsel.files import hdf5
from jaxsel.files.atomic import resolve_path, translate_write_errors, write_atomically

type TableKind = Literal["mock", "objects", "export"]
type OutputKind = Literal["result", "figure"] | TableKind

FIGURE_CREATOR = "jaxsel figure"
FIGURE_METADATA = {".png": {"Software": FIGURE_CREATOR}, ".pdf": {"Creator": FIGURE_CREATOR}}
# Each is anchored to matplotlib's file header, so a document that embeds a figure's metadata does not match.
FIGURE_SIGNATURES = (
    rb"\x89PNG.{33}tEXtSoftware\x00" + FIGURE_CREATOR.encode(),
    rb"%PDF-1\.\d\n%\xac\xdc \xab\xba\n.*/Creator \(" + FIGURE_CREATOR.encode(),
)


def check_output(path: str | Path, kind: OutputKind, input_paths: Iterable[Path] = (), overwrite: bool = False) -> None:
    """Validate an output path. Call it before any work is done.

    Args:
        path: The file to write.
        kind: The kind of output. An existing file of this kind, or an empty file, may be replaced.
        input_paths: Files that must not be replaced, even if jaxsel wrote them.
        overwrite: Whether any existing file may be replaced.

    Raises:
        OutputError: If `path` is not writable, or is protected and `overwrite` is false.
    """
    with translate_write_errors(path):
        target = resolve_path(path)
        is_replaceable = not target.exists() or (target.is_file() and os.access(target, os.W_OK))
        if not (is_replaceable and target.parent.is_dir() and os.access(target.parent, os.W_OK)):
            raise OutputError(f"Cannot write {path}: give a file in a writable directory that exists.")
        if overwrite or not target.exists():
            return
        remedy = "Choose another path, or replace it with --overwrite (in Python, overwrite=True)."
        if any(source.exists() and target.samefile(source) for source in input_paths):
            raise OutputError(f"Cannot write {path}: it is an input of this run. {remedy}")
        if target.stat().st_size and not _is_own_output(target, kind):
            raise OutputError(f"Cannot write {path}: it exists, and is not an unmodified jaxsel {kind} file. {remedy}")


def record_table_checksum(path: str | Path, kind: TableKind) -> None:
    """Mark a table as jaxsel's output, in a sidecar file: text formats have no metadata that all readers skip."""
    target = resolve_path(path)
    with write_atomically(_get_sidecar_path(target)) as temporary_path:
        temporary_path.write_bytes(_compute_table_signature(target, kind))


def find_referenced_files(config: object, base_directory: Path) -> Iterator[Path]:
    """Yield each existing file that a config names, including in its study variants, sweeps and `mock.truth`."""
    import jax  # here, so that `jaxsel show` starts without it

    for value in jax.tree.leaves(config):
        if isinstance(value, str | Path) and Path(value).suffix:
            # Unlike pathlib, os.path does not raise on a string that is not a valid path.
            path = base_directory / os.path.expanduser(value)  # noqa: PTH111
            if os.path.isfile(path):  # noqa: PTH113
                yield path


def _is_own_output(path: Path, kind: OutputKind) -> bool:
    if kind == "result":
        return hdf5.is_result_file(path)
    if kind == "figure":
        content = path.read_bytes()
        return any(re.match(signature, content, re.DOTALL) for signature in FIGURE_SIGNATURES)
    sidecar = _get_sidecar_path(path)
    return sidecar.is_file() and sidecar.read_bytes() == _compute_table_signature(path, kind)


def _get_sidecar_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.jaxsel")


def _compute_table_signature(path: Path, kind: TableKind) -> bytes:
    with path.open("rb") as file:
        return f"{kind} sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}\n".encode()
