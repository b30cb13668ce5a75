"""The checkpoints of an unfinished run, stored with checksums in a directory beside its result."""

import contextlib
import dataclasses
import hashlib
import io
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import numpy as np

from jaxsel.errors import InputError, OutputError
from jaxsel.files.atomic import TEMPORARY_FILE_GLOB, write_atomically

# The directory may also contain a user's files. Only these names, and temporary files, are ever modified.
FINGERPRINT_NAME = "jaxsel-fingerprint"
DATA_FILE_PREFIX = "jaxsel-work-"
MANIFEST_PREFIX = "jaxsel-manifest-"
DIRECTORY_SUFFIX = ".unfinished"
DIGEST_BYTES = hashlib.sha256().digest_size


@dataclasses.dataclass(frozen=True)
class Journal:
    """The files from which an interrupted run resumes: append-only records, and checkpoints."""

    directory: Path
    fingerprint: str  # the SHA-256, in hexadecimal, of everything that the result depends on
    prefix: str = DATA_FILE_PREFIX  # of the data files' names
    label: str = ""  # of the study's variant that it belongs to

    @classmethod
    def open_for_result(cls, result_path: str | Path, run_identity: str) -> Self:
        """Resume or start the journal of a result. The caller must hold `lock_output(result_path)`."""
        directory = get_journal_directory(result_path)
        journal = cls(directory, hashlib.sha256(run_identity.encode()).hexdigest())
        fingerprint_path = directory / FINGERPRINT_NAME
        with journal._translate_write_errors():
            directory.mkdir(exist_ok=True)
            stored = fingerprint_path.read_text("latin-1") if fingerprint_path.exists() else ""
            if stored == journal.fingerprint:
                return journal
            if re.fullmatch("[0-9a-f]{64}", stored) and journal._has_data():
                raise InputError(
                    f"{directory} holds an unfinished run with another config, seed, data or version. "
                    "Repeat that command to finish it, choose another --out, or delete that directory."
                )
            # Without a valid fingerprint, the origin of the data files is unknown.
            journal._delete_files()
        with write_atomically(fingerprint_path) as temporary_path:
            temporary_path.write_text(journal.fingerprint)
        return journal

    @classmethod
    def read_manifests(cls, directory: Path) -> Iterator[tuple[Self, dict[str, np.ndarray]]]:
        """Yield each valid manifest with the journal that wrote it, in the order of the run. No lock is needed."""
        fingerprint = (directory / FINGERPRINT_NAME).read_text("latin-1")
        paths = directory.glob(f"{MANIFEST_PREFIX}*")
        for path in sorted(paths, key=lambda path: list(map(int, re.findall("[0-9]+", path.name)))):
            if manifest := Checkpoint(path, fingerprint).load():
                yield cls(directory, fingerprint, manifest.pop("prefix").item(), manifest.pop("label").item()), manifest

    def write_manifest(self, name: str, manifest: dict[str, np.ndarray]) -> None:
        """Store what a reader without the config needs to interpret the data files."""
        path = self.directory / f"{MANIFEST_PREFIX}{self.prefix.removeprefix(DATA_FILE_PREFIX)}{name}"
        origin = {"prefix": np.asarray(self.prefix), "label": np.asarray(self.label)}
        Checkpoint(path, self.fingerprint).save(manifest | origin)

    def read_records(self, name: str, record_type: np.dtype) -> np.ndarray:
        """Return the appended records whose checksums are valid. A partial last record is truncated."""
        with self._translate_write_errors():
            with self._get_path(name, ".records").open("ab") as file:
                file.truncate(file.tell() - file.tell() % _build_entry_type(record_type).itemsize)
            return self.peek_records(name, record_type)

    def peek_records(self, name: str, record_type: np.dtype) -> np.ndarray:
        """Return the valid records without modifying their file, to which another process may be appending."""
        path, entry_type = self._get_path(name, ".records"), _build_entry_type(record_type)
        entries = np.fromfile(path, entry_type, path.stat().st_size // entry_type.itemsize)
        return entries["record"][entries["checksum"] == self._compute_checksums(path, entries["record"])]

    def append_records(self, name: str, records: np.ndarray) -> None:
        path, entries = self._get_path(name, ".records"), np.empty(len(records), _build_entry_type(records.dtype))
        entries["record"], entries["checksum"] = records, self._compute_checksums(path, records)
        with self._translate_write_errors(), path.open("ab") as file:
            file.write(entries.tobytes())

    def get_checkpoint(self, name: str) -> "Checkpoint":
        return Checkpoint(self._get_path(name, ".npz"), self.fingerprint)

    def create_child(self, name: str, label: str = "") -> Self:
        """Return a journal in the same directory whose file names do not collide with this one's."""
        return dataclasses.replace(self, prefix=f"{self.prefix}{name}-", label=label)

    def remove_if_empty(self) -> None:
        if not self._has_data():
            self.remove()

    def remove(self) -> None:
        """Delete the journal's own files, and the directory if nothing else is in it."""
        with self._translate_write_errors():
            self._delete_files()
        with contextlib.suppress(OSError):
            self.directory.rmdir()

    def _get_path(self, name: str, suffix: str) -> Path:
        return self.directory / f"{self.prefix}{name}{suffix}"

    def _compute_checksums(self, path: Path, records: np.ndarray) -> np.ndarray:
        """Return the CRC-32 of each record, seeded so that a record of another run or file is invalid."""
        seed = zlib.crc32(f"{self.fingerprint}{path.name}".encode())
        content, size = records.tobytes(), records.itemsize
        checksums = (zlib.crc32(content[offset : offset + size], seed) for offset in range(0, len(content), size))
        return np.fromiter(checksums, np.uint32, len(records))

    def _delete_files(self) -> None:
        for pattern in (f"{DATA_FILE_PREFIX}*", f"{MANIFEST_PREFIX}*", TEMPORARY_FILE_GLOB, FINGERPRINT_NAME):
            for path in self.directory.glob(pattern):
                path.unlink()

    def _has_data(self) -> bool:
        return any(path.stat().st_size for path in self.directory.glob(f"{DATA_FILE_PREFIX}*"))

    @contextlib.contextmanager
    def _translate_write_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise OutputError(
                f"Cannot write in {self.directory}: {error.strerror}. Fix that and repeat the command, which resumes."
            ) from None


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """Arrays that are replaced as a whole. The file is an .npz archive followed by its SHA-256."""

    path: Path
    fingerprint: str

    def load(self) -> dict[str, np.ndarray] | None:
        """Return the saved arrays, or None if the file is missing or its checksum is invalid."""
        content = self.path.read_bytes() if self.path.exists() else b""
        archive, digest = content[:-DIGEST_BYTES], content[-DIGEST_BYTES:]
        if digest != self._compute_digest(archive):
            return None
        with np.load(io.BytesIO(archive)) as saved:
            return dict(saved)

    def save(self, state: dict[str, np.ndarray]) -> None:
        np.savez(archive := io.BytesIO(), allow_pickle=False, **state)
        archive.write(self._compute_digest(archive.getvalue()))
        with write_atomically(self.path) as temporary_path:
            temporary_path.write_bytes(archive.getbuffer())

    def _compute_digest(self, archive: bytes) -> bytes:
        digest = hashlib.sha256(self.fingerprint.encode())
        digest.update(archive)
        return digest.digest()


def get_journal_directory(result_path: str | Path) -> Path:
    return Path(f"{Path(result_path).expanduser()}{DIRECTORY_SUFFIX}")


def is_journal_directory(path: Path) -> bool:
    return (path / FINGERPRINT_NAME).is_file()


def _build_entry_type(record_type: np.dtype) -> np.dtype:
    return np.dtype([("record", record_type), ("checksum", "<u4")])
