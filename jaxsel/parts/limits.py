"""Limits on config values. They reject impossible input, such as a value in the wrong unit, and are not priors."""

import dataclasses
import functools
import math
import numbers
from typing import Annotated, TypedDict

import numpy as np
import pydantic
from numpy.typing import ArrayLike

from jaxsel.errors import InputError

LIMIT_WORDS = {"gt": "above", "ge": "at least", "lt": "below", "le": "at most"}
LOGARITHMIC_KEYS = ("alpha", "mean", "pivot", "range")  # in addition to those that start with "log_"


class Limits(TypedDict, total=False):
    """The keyword arguments that constrain a field. The first four have the meanings of `pydantic.Field`'s."""

    gt: float
    ge: float
    lt: float
    le: float
    has_data_unit: bool  # the value scales with the data, so only its sign is limited unless they are logarithms


SLOPE = Limits(ge=-20, le=20)  # of a power law, or of one logarithm against another
OFFSET = Limits(ge=-10, le=10)  # in dex
REDSHIFT = Limits(ge=0, le=30)
MAGNITUDE = Limits(ge=-50, le=50)
LOG_MBH = Limits(ge=0, le=16)
LOG_EDDINGTON_RATIO = Limits(ge=-15, le=10)
LOG_HOST = Limits(ge=0, le=16)  # a galaxy's mass, luminosity in solar units, or velocity dispersion
LOG_QUANTITY = Limits(ge=-100, le=100)  # any logarithm
POSITION = Limits(ge=-100, le=100, has_data_unit=True)  # on an axis of a relation
WIDTH = Limits(gt=0, le=100, has_data_unit=True)  # along such an axis
COEFFICIENT = Limits(ge=-1000, le=1000, has_data_unit=True)  # of a relation between two axes
MAX_CUTOFF = 20.0
MAX_SCATTER = 10.0  # dex


@dataclasses.dataclass(frozen=True)
class Constraint:
    """The values that a field accepts. Every range check on a config value goes through `check_number`."""

    gt: float | None = None
    ge: float | None = None
    lt: float | None = None
    le: float | None = None
    allow_infinite: bool = False
    unit: str = ""
    has_data_unit: bool = False

    def drop_unit_limits(self) -> "Constraint":
        """Return the limits that hold in any unit of the data."""
        if not self.has_data_unit:
            return self
        sign_limits = {name: None for name in LIMIT_WORDS if vars(self)[name] != 0}
        return dataclasses.replace(self, unit="", **sign_limits)  # type: ignore[arg-type]

    def describe(self) -> str:
        """Return the limits in words, such as "from 1 to 1,024", or "" if there are none."""
        if self.ge is not None and self.le is not None:
            return f"from {format_number(self.ge)} to {format_number(self.le)}"
        limits = {words: vars(self)[name] for name, words in LIMIT_WORDS.items()}
        return " and ".join(f"{words} {format_number(limit)}" for words, limit in limits.items() if limit is not None)

    def check_field(self, value: object, key: str) -> None:
        """Check a number, or each number of a list. Arrays, which may be traced, and other values are skipped."""
        if isinstance(value, list | tuple):
            for item in value:
                if isinstance(item, numbers.Real) and not (self.allow_infinite and math.isinf(item)):
                    self.check_number(float(item), key, "each finite value" if self.allow_infinite else "each value")
        elif isinstance(value, numbers.Real):
            self.check_number(value if isinstance(value, int) else float(value), key)

    def check_number(self, value: float, key: str, subject: str = "it") -> None:
        """Raise InputError for `key` if `value` violates the constraint. `subject` starts the message."""
        if (expected := self._find_violation(value)) is None:
            return
        message = f"{subject} must be {expected}, not {format_number(value)}."
        name = key.rpartition(".")[2]
        is_logarithm = name.startswith("log_") or name in LOGARITHMIC_KEYS
        is_too_large = self.le is not None and value > max(self.le, 0)
        if is_logarithm and is_too_large and self._find_violation(math.log10(value)) is None:
            message += f" If it is linear, give its logarithm, {math.log10(value):.4g}."
        elif self.unit:
            message += f" Its unit is {self.unit}."
        raise InputError(message, key)

    def _find_violation(self, value: float) -> str | None:
        """Return the limit that `value` violates, in words."""
        try:
            _build_validator(self).validate_python(value)
        except pydantic.ValidationError as error:
            name = next(iter(error.errors()[0].get("ctx", ())), "")
            return f"{LIMIT_WORDS[name]} {format_number(vars(self)[name])}" if name else "a finite number"
        return None


@functools.cache
def _build_validator(constraint: Constraint) -> pydantic.TypeAdapter[float]:
    field = pydantic.Field(
        gt=constraint.gt, ge=constraint.ge, lt=constraint.lt, le=constraint.le, allow_inf_nan=constraint.allow_infinite
    )
    return pydantic.TypeAdapter(Annotated[float, field])


def format_number(value: float) -> str:
    """Return `value` for a message, with thousands separators if it is an integer."""
    return f"{value:,}" if isinstance(value, int) else f"{value:.8g}"


def check_values(values: ArrayLike, key: str, limits: Limits, subject: str = "each value") -> None:
    """Raise InputError for `key` if any element of a concrete array is not finite or is outside `limits`."""
    array = np.asarray(values, float)
    for value in (array.max(), array.min()) if array.size else ():
        Constraint(**limits).check_number(float(value), key, subject)
