"""The outcome of a fit. This module does not import JAX."""

import enum
from typing import Self

import numpy as np
import numpy.typing as npt


@enum.unique
class Status(enum.Enum):
    """The outcome of a fit. Members are unordered.

    Attributes:
        value: The index that arrays of fits and result files store.
        remedy: What went wrong, and what to change. It is empty if the fit converged.
    """

    remedy: str

    CONVERGED = 0, ""
    AT_BOUND = 1, "A parameter ended on its bound, and has no standard error. Widen its bounds, or use its interval."
    NOT_CONVERGED = 2, "The fit did not converge. Try other starts, narrower bounds, or fewer free parameters."
    FAILED = 3, "ln L is not finite at the start: an integral diverges, or an object is impossible. Move the starts."

    def __new__(cls, index: int, remedy: str = "") -> Self:
        member = object.__new__(cls)
        member._value_, member.remedy = index, remedy
        return member

    @property
    def label(self) -> str:
        """The name in summaries and result files."""
        return self.name.lower()

    def matches(self, status_index: npt.NDArray[np.int8]) -> npt.NDArray[np.bool_]:
        """Return whether each stored index is that of this status."""
        return status_index == self.value


def is_successful(status_index: npt.NDArray[np.int8]) -> npt.NDArray[np.bool_]:
    """Return whether each fit reached a maximum, inside its bounds or on one."""
    return Status.CONVERGED.matches(status_index) | Status.AT_BOUND.matches(status_index)
