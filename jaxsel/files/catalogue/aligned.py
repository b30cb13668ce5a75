"""Splitting space-aligned lines whose cells contain spaces or are empty."""

import re
from collections.abc import Sequence

import numpy as np

from jaxsel.files.catalogue.size_limits import check_byte_count

ADJACENT_NUMBERS_PATTERN = r"\d\.\d+ +[-+<]?\.?\d"


def split_aligned_lines(lines: Sequence[str], has_header: bool) -> list[np.ndarray] | None:
    """Split at the character positions that are blank in every line. Return None if the lines are not aligned."""
    lines = [line.expandtabs() for line in lines]
    if not any("  " in line for line in lines):
        return None
    check_byte_count(len(lines) * max(map(len, lines)), is_text=True)
    texts = np.array(lines)
    is_filled = (texts.view(np.uint32).reshape(len(lines), -1) > ord(" ")).any(axis=0)
    spans: list[tuple[int, int]] = []
    for start, end in np.flatnonzero(np.diff(is_filled, prepend=False, append=False)).reshape(-1, 2).tolist():
        gap = start - spans[-1][1] if spans else 0
        # Text without a name is a word of the adjacent column, or else the first column, of row names.
        if has_header and gap and not lines[0][start:end].strip():
            if gap > 1:
                return None
            start = spans.pop()[0]
        elif (
            has_header
            and gap == 1
            and not lines[0][:start].strip()
            and lines[-1][:start].strip().isalpha()
            and "." not in lines[-1][start:end]
        ):
            start = spans.pop()[0]
        spans.append((start, end))
    columns = [np.array([line[start:end].strip() for line in lines]) for start, end in spans]
    has_merged_columns = any(re.search(ADJACENT_NUMBERS_PATTERN, "\n".join(column.tolist())) for column in columns)
    return None if has_merged_columns or len(columns) < 2 else columns
