"""Decompression and format detection: the one path from any file, or a table in memory, to raw columns."""

import bz2
import contextlib
import gzip
import io
import lzma
import re
import tempfile
import warnings
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path

from jaxsel.errors import InputError
from jaxsel.files.catalogue import array_files, binary_formats, text_formats
from jaxsel.files.catalogue.cells import RawTable, format_excerpt
from jaxsel.files.catalogue.delimited import read_delimited
from jaxsel.files.catalogue.layout import Layout
from jaxsel.files.catalogue.memory import MemoryTable, convert_table
from jaxsel.files.catalogue.size_limits import check_byte_count, check_line_count, check_row_count

type TableInput = str | Path | MemoryTable

SIGNATURE_SEARCH_BYTES = 2**20  # a paper's first table may be far from its start
CHUNK_BYTES = 2**22
MAX_CONTROL_BYTE_FRACTION = 0.01  # in a text file

DECOMPRESSORS: dict[bytes, Callable[..., io.BufferedIOBase]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\x00": lzma.open,
}
# Formats are detected from the start of the content, because extensions such as .txt and .dat are ambiguous.
BINARY_SIGNATURES = {
    "fits": rb"SIMPLE  =",
    "hdf5": rb"\x89HDF",
    "parquet": rb"PAR1\x15",
    "numpy": rb"\x93NUMPY|(?s:PK\x03\x04.{26})[^\x00]{0,255}\.npy",
    "excel": rb"PK\x03\x04|\xd0\xcf\x11\xe0",
}
TEXT_SIGNATURES = {
    "ecsv": r"\A\W*# %ECSV",
    "votable": r"<VOTABLE",
    "cds": r"(?m)^[ \t]*Byte-by-byte Description",
    "json": r'\A\s*(\[\s*)?\{\s*"',
    "latex": r"(?m)\\begin\s*\{(\w*tabular|\w*deluxetable|longtable|document)|\\startdata|"
    r"^[^#&\n]*&.*\\\\[^,;&\n]*$",
    "ipac": r"\A(\\.*\n|[ \t]*\n)*+(\|.*\|[ \t]*\n){1,4}[^|\n]*\w[^|\n]*+(\n|\Z)",
}
BINARY_READERS = {
    "fits": binary_formats.read_fits,
    "parquet": binary_formats.read_parquet,
    "excel": binary_formats.read_workbook,
    "hdf5": array_files.read_hdf5,
    "numpy": array_files.read_numpy,
}


def read_raw_table(layout: Layout, table_input: TableInput | None) -> RawTable:
    """Read a path or a table in memory. Raise InputError if it is not a table with rows."""
    if table_input is None:
        raise InputError("is required. Give the table's path here, or with --data.", "path")
    if isinstance(table_input, str | Path):
        table = _read_file(Path(table_input).expanduser(), layout)
    else:
        table = convert_table(table_input)
    check_row_count(len(table))
    if not len(table):
        raise InputError("the table has no rows.")
    return table


def _read_file(path: Path, layout: Layout) -> RawTable:
    if re.search(r"\b(https?|ftps?|s3|gs):/", path.as_posix()):
        raise InputError("only local files are read. Download the table, and give its path.", "path")
    try:
        if not path.is_file():
            raise InputError("it is not a file." if path.exists() else "there is no such file.")
        path = path.absolute()
        with warnings.catch_warnings(action="ignore"):  # astropy warns about units and keywords of unused columns
            return _parse_file(path, layout)
    except InputError as error:
        raise InputError(f"cannot read {path}: {error.message}", error.key) from None
    except Exception as error:  # a reader can raise any exception for a corrupt file
        cause = format_excerpt(getattr(error, "strerror", None) or error, 300).rstrip(". ")
        raise InputError(f"cannot read {path}: {cause}. Check the file, or set `format`.") from None


def _parse_file(path: Path, layout: Layout) -> RawTable:
    check_byte_count(path.stat().st_size, is_text=False)
    with _open_decompressed(path) as file:
        file_format = layout.format or _detect_format(file.read(SIGNATURE_SEARCH_BYTES), layout.encoding)
        file.seek(0)
        if file_format in BINARY_READERS:
            with _get_plain_path(file, path) as plain_path:
                if zipfile.is_zipfile(plain_path) and file_format in ("excel", "numpy"):
                    _check_archive_size(plain_path, is_text=file_format == "excel")
                table = BINARY_READERS[file_format](plain_path, layout)
        else:
            table = _parse_text(_read_text(file, path, file_format, layout.encoding), path, file_format, layout)
    table.file_format = file_format
    return table


def _open_decompressed(path: Path) -> io.BufferedIOBase:
    with path.open("rb") as file:
        start = file.read(6)
    return next((opener for magic, opener in DECOMPRESSORS.items() if start.startswith(magic)), open)(path, "rb")


def _detect_format(start: bytes, encoding: str) -> str:
    for name, signature in BINARY_SIGNATURES.items():
        if re.match(signature, start):
            return name
    is_wide_text = (
        start.startswith((b"\xff\xfe", b"\xfe\xff")) or len("ab".encode(encoding)) > len("a".encode(encoding)) + 1
    )
    control_count = len(re.findall(rb"[\x01-\x08\x0e-\x19\x1c-\x1f]|\x00{4}", start))
    if start.startswith(b"%PDF") or (control_count > MAX_CONTROL_BYTE_FRACTION * len(start) and not is_wide_text):
        raise InputError("it is a binary file of an unsupported format. Save the table as CSV or FITS.")
    text = re.sub(r"\r\n?", "\n", start.decode(encoding, "replace"))
    return next((name for name, signature in TEXT_SIGNATURES.items() if re.search(signature, text)), "text")


def _iter_chunks(file: io.BufferedIOBase, is_text: bool) -> Iterator[bytes]:
    """Read up to the size limit, because the content may be far larger than a compressed file."""
    byte_count = 0
    while chunk := file.read(CHUNK_BYTES):
        byte_count += len(chunk)
        check_byte_count(byte_count, is_text=is_text)
        yield chunk


@contextlib.contextmanager
def _get_plain_path(file: io.BufferedIOBase, path: Path) -> Iterator[Path]:
    """Yield the path of the uncompressed content. The binary readers need random access to it."""
    if isinstance(file, io.BufferedReader):
        yield path
        return
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        with (plain_path := Path(directory, path.stem)).open("wb") as copy:
            copy.writelines(_iter_chunks(file, is_text=False))
        yield plain_path


def _check_archive_size(path: Path, is_text: bool) -> None:
    with zipfile.ZipFile(path) as archive:
        check_byte_count(sum(member.file_size for member in archive.infolist()), is_text=is_text)


def _read_text(file: io.BufferedIOBase, path: Path, file_format: str, encoding: str) -> str:
    check_byte_count(path.stat().st_size, is_text=True)
    content, line_count = io.BytesIO(), 0
    for chunk in _iter_chunks(file, is_text=True):
        if file_format in ("text", "ecsv", "cds", "ipac"):  # which have one line for each row
            line_count += max(chunk.count(b"\n"), chunk.count(b"\r"))
            check_line_count(line_count)
        content.write(chunk)
    content.seek(0)
    try:
        return io.TextIOWrapper(content, encoding).read()
    except UnicodeError:
        raise InputError(
            f"it is not {encoding.removesuffix('-sig')} text. Save it in UTF-8, or name its encoding, such as "
            '"utf-16" or "cp1252".',
            "encoding",
        ) from None


def _parse_text(text: str, path: Path, file_format: str, layout: Layout) -> RawTable:
    match file_format:
        case "text":
            return read_delimited(text, layout)
        case "latex" | "aastex":
            from jaxsel.files.catalogue.latex import read_latex  # which imports pylatexenc

            return read_latex(text, layout)
        case "json":
            return text_formats.read_json(text, layout)
        case "votable":
            return text_formats.read_votable(text, path, layout)
        case _:
            return text_formats.read_described_text(text, path, file_format)
