"""Detection of numbers that stand for a missing value, such as a log mass of 0."""

import numpy as np

from jaxsel.files.catalogue.cells import RowMask, RowValues

NINES = (9.99, 9.999, 9.9999, 99, 99.9, 99.99, 99.999, 999, 999.9, 999.99, 9999, 99999)
PLACEHOLDERS = (0, -1, -9, -9.9, -10, -100, -1000, *NINES, *(-value for value in NINES))
# A placeholder is separated from the range of the other values by more than both of these.
MIN_GAP = 1.0  # in dex, magnitudes or redshift
MIN_GAP_IN_STANDARD_DEVIATIONS = 2.0
MIN_OTHER_VALUE_COUNT = 3


def find_placeholders(stated: RowValues, converted: RowValues, is_valid: RowMask) -> RowMask:
    """Return a mask of the valid cells whose `stated` value is a usual placeholder, and far from the other values."""
    is_candidate = is_valid & np.isin(stated, PLACEHOLDERS)
    if len(others := converted[is_valid & ~is_candidate]) < MIN_OTHER_VALUE_COUNT:
        return np.zeros_like(is_candidate)
    if np.ptp(others) == 0:  # an indicator, such as ±1
        is_candidate &= np.abs(stated) > 1
    gap = max(MIN_GAP, MIN_GAP_IN_STANDARD_DEVIATIONS * others.std())
    for _ in range(2):  # a candidate near the other values is one of them: 0 connects −1 to 0.4
        is_candidate &= (converted < others.min() - gap) | (converted > others.max() + gap)
        others = converted[is_valid & ~is_candidate]
    return is_candidate
