"""Sizes rounded up to a few values, so that samples of similar size share a compiled program."""

import numpy as np


def round_up_to_bucket(size: int, bits: int = 3) -> int:
    """Return the next multiple of 8 that has at most `bits` significant bits. Three bits add under 25%."""
    step = max(8, 1 << max(size.bit_length() - bits, 0))
    return -(-size // step) * step


def pad_columns(columns: dict[str, np.ndarray], size: int) -> dict[str, np.ndarray]:
    """Return the columns with their last row repeated up to `size`, and a `weight` that is 0 for the padding."""
    row_count = len(next(iter(columns.values())))
    padded = {name: np.pad(column, (0, size - row_count), "edge") for name, column in columns.items()}
    return padded | {"weight": np.pad(np.ones(row_count), (0, size - row_count))}


def pad_to_bucket(columns: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return the columns padded to fill a bucket."""
    return pad_columns(columns, round_up_to_bucket(len(next(iter(columns.values())))))
