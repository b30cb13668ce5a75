"""Writing a table in the format of its file extension."""

import csv
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from jaxsel.errors import OutputError
from jaxsel.files.atomic import write_atomically
from jaxsel.files.outputs import TableKind, check_output, record_table_checksum

DELIMITER_BY_SUFFIX = {".csv": ",", ".tsv": "\t", ".txt": " ", ".dat": " "}
ASTROPY_FORMAT_BY_SUFFIX = {
    ".ecsv": "ascii.ecsv",
    ".fits": "fits",
    ".vot": "votable",
    ".xml": "votable",
    ".h5": "hdf5",
    ".hdf5": "hdf5",
}
# A spreadsheet interprets a cell that starts with one of these, unless an apostrophe precedes it.
FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r", "'")
ROWS_PER_BLOCK = 2**16


def check_table_output(path: str | Path, kind: TableKind, input_paths: Iterable[Path], overwrite: bool) -> None:
    """As `check_output`, and also validate the extension."""
    check_output(path, kind, input_paths, overwrite)
    _get_table_suffix(path)


def write_table(
    path: str | Path, columns: Mapping[str, ArrayLike | Sequence[str | float | None]], kind: TableKind | None = None
) -> None:
    """Write columns in the format of the path's extension. Every float reads back exactly.

    With `kind`, the file is recorded as jaxsel's output, which a later output of that kind may replace.
    """
    suffix = _get_table_suffix(path)
    arrays = {name: np.asarray(column) for name, column in columns.items()}
    arrays = {name: array.astype(str) if array.dtype.kind in "OT" else array for name, array in arrays.items()}
    with write_atomically(path) as temporary_path:
        if suffix in DELIMITER_BY_SUFFIX:
            _write_delimited(temporary_path, arrays, DELIMITER_BY_SUFFIX[suffix])
        else:
            _write_with_astropy(temporary_path, arrays, ASTROPY_FORMAT_BY_SUFFIX[suffix])
    if kind:
        record_table_checksum(path, kind)


def unescape_formulas(cells: np.ndarray) -> np.ndarray:
    """Return strings without the apostrophes that `write_table` adds to prevent a spreadsheet from evaluating them."""
    cells = cells.copy()
    for index in np.flatnonzero(np.strings.startswith(cells, "'")):
        if cells[index][1:].startswith(FORMULA_PREFIXES):
            cells[index] = cells[index][1:]
    return cells


def _escape_formula(text: str) -> str:
    return "'" + text if text.startswith(FORMULA_PREFIXES) else text


def _get_table_suffix(path: str | Path) -> str:
    suffix, known_suffixes = Path(path).suffix.lower(), DELIMITER_BY_SUFFIX | ASTROPY_FORMAT_BY_SUFFIX
    if suffix not in known_suffixes:
        raise OutputError(f"Cannot write {path}: its extension must be one of {', '.join(known_suffixes)}.")
    return suffix


def _write_delimited(path: Path, arrays: dict[str, np.ndarray], delimiter: str) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=delimiter, lineterminator="\n").writerow(map(_escape_formula, arrays))
        # Quoted text cannot be parsed as a comment.
        writer = csv.writer(file, delimiter=delimiter, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
        for start in range(0, max(map(len, arrays.values()), default=0), ROWS_PER_BLOCK):
            block = [array[start : start + ROWS_PER_BLOCK] for array in arrays.values()]
            columns = [
                map(_escape_formula, array.tolist()) if array.dtype.kind == "U" else array.tolist() for array in block
            ]
            writer.writerows(zip(*columns, strict=True))


def _write_with_astropy(path: Path, arrays: dict[str, np.ndarray], file_format: str) -> None:
    from astropy.table import Table

    def has_comment_prefix(name: str) -> bool:
        return arrays[name].dtype.kind == "U" and bool(np.strings.startswith(arrays[name], "#").any())

    # An ECSV reader skips a row whose first cell starts with #, so such columns go last.
    table = Table({name: arrays[name] for name in sorted(arrays, key=has_comment_prefix)})
    if file_format in ("fits", "hdf5"):
        table.convert_unicode_to_bytestring()
    options = {"hdf5": {"path": "data"}, "votable": {"tabledata_format": "binary2"}}.get(file_format, {})
    with warnings.catch_warnings(action="ignore"):  # about column names that violate the format's conventions
        table.write(path, format=file_format, overwrite=True, **options)
