"""The limits on a table's size, which apply after decompression."""

from jaxsel.errors import InputError

MAX_ROWS = 10_000_000
MAX_HEADER_LINES = 1000  # allowed beyond MAX_ROWS when lines are counted before parsing
MAX_TEXT_BYTES = 2 * 10**9
MAX_BINARY_BYTES = 8 * 10**9  # the SDSS DR16 quasar catalogue has 3 GB


def check_row_count(row_count: int) -> None:
    if row_count > MAX_ROWS:
        raise InputError(f"the table exceeds the limit of {MAX_ROWS:,} rows. Save only the rows to fit.")


def check_line_count(line_count: int) -> None:
    check_row_count(line_count - MAX_HEADER_LINES)


def check_byte_count(byte_count: int, *, is_text: bool) -> None:
    if byte_count > (limit := MAX_TEXT_BYTES if is_text else MAX_BINARY_BYTES):
        raise InputError(
            f"its uncompressed size exceeds the limit of {limit / 1e9:g} GB. Save only the columns and rows to fit."
        )
