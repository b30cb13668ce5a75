"""Numbers rounded to significant figures, at any scale."""

import math
from collections.abc import Iterable
from typing import NamedTuple, Self

FIXED_POINT_EXPONENTS = range(-4, 6)  # numbers of other orders of magnitude are written with a power of ten
MIN_FIGURE_COUNT, ERROR_FIGURE_COUNT = 3, 2
MAX_FIGURE_COUNT = 15  # of a float64


class Precision(NamedTuple):
    """The rounding that an estimate shares with its errors."""

    last_digit: int  # the power of ten of the last significant digit
    exponent: int  # the power of ten that is factored out

    @classmethod
    def choose(cls, values: Iterable[float], errors: Iterable[float] = (), figure_count: int = 1) -> Self:
        """Keep `figure_count` figures of the largest of `values`, and two of the smallest of `errors`."""
        error_orders = _list_orders(errors, ERROR_FIGURE_COUNT)
        order = max([*_list_orders(values, figure_count), *error_orders], default=0)
        if not error_orders:
            figure_count = max(figure_count, MIN_FIGURE_COUNT)
        last_digit = min([order + 1 - figure_count, *(error + 1 - ERROR_FIGURE_COUNT for error in error_orders)])
        return cls(max(last_digit, order + 1 - MAX_FIGURE_COUNT), 0 if order in FIXED_POINT_EXPONENTS else order)

    def format_mantissa(self, value: float, sign: str = "-") -> str:
        """Return `value` without the factored power of ten. `sign` is that of a format specification."""
        decimal_count = self.exponent - self.last_digit
        return f"{round(value / 10.0**self.exponent, decimal_count):{sign}z.{max(decimal_count, 0)}f}"

    def format_text(self, value: float) -> str:
        if not math.isfinite(value):
            return str(value)
        return self.format_mantissa(value) + (f"e{self.exponent:+03d}" if self.exponent else "")

    def format_math(self, mantissa: str, is_compound: bool = False) -> str:
        """Return `mantissa` times the factored power of ten, for LaTeX or matplotlib."""
        if not self.exponent:
            return f"${mantissa}$"
        return rf"${f'({mantissa})' if is_compound else mantissa} \times 10^{{{self.exponent}}}$"


def choose_standalone_precision(value: float) -> Precision:
    """Round a number that has no error: to three figures, or three decimals from 1, as differences of ln L need."""
    precision = Precision.choose([value])
    return precision._replace(last_digit=precision.exponent - 3) if abs(value) >= 1 or not value else precision


def list_errors(value: float, lower: float | None, upper: float | None, error: float | None = None) -> list[float]:
    """Return the errors that set an estimate's precision. On a bound, one end is within rounding error of `value`."""
    errors = [abs(end - value) for end in (lower, upper) if end is not None] + [error or 0.0]
    return [error for error in errors if error > 0.01 * max(errors)]


def format_estimate(value: float, lower: float | None, upper: float | None) -> str:
    """Return $x^{+a}_{-b}$, with two significant figures in the smaller error. An end that is None is an ellipsis."""
    offsets = [None if end is None else end - value for end in (upper, lower)]
    precision = Precision.choose([value], list_errors(value, lower, upper))
    above, below = (r"\cdots" if offset is None else precision.format_mantissa(offset, "+") for offset in offsets)
    if below.startswith("+") and not float(below):
        below = f"-{below[1:]}"
    return precision.format_math(f"{precision.format_mantissa(value)}^{{{above}}}_{{{below}}}", is_compound=True)


def format_symmetric_estimate(value: float, error: float) -> str:
    r"""Return $x \pm e$, with two significant figures in `error`."""
    precision = Precision.choose([value], [error])
    mantissa = rf"{precision.format_mantissa(value)} \pm {precision.format_mantissa(error)}"
    return precision.format_math(mantissa, is_compound=True)


def _list_orders(values: Iterable[float], figure_count: int) -> list[int]:
    """Return the power of ten of each finite, non-zero value, after rounding to at least two figures."""
    spec = f".{max(figure_count, ERROR_FIGURE_COUNT) - 1}e"
    return [int(format(value, spec).partition("e")[2]) for value in values if value and math.isfinite(value)]
