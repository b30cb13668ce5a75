"""A table's cells, and their rounding."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import NamedTuple

from jaxsel.results.numbers import MIN_FIGURE_COUNT, Precision, choose_standalone_precision, list_errors

type Cell = str | float | None
type TableRow = dict[str, Cell]

NOT_FOUND_COLUMN = "not_found"  # lists the columns of its row that are displayed blank


class EstimateColumns(NamedTuple):
    """The names of the columns of one estimate. A table may lack any but the first."""

    value: str
    lower: str
    upper: str
    error: str

    @property
    def uncertainties(self) -> tuple[str, ...]:
        return self[1:]

    def get_numbers(self, row: Mapping[str, Cell]) -> list[float | None]:
        return [cell if isinstance(cell := row.get(name), int | float) else None for name in self]


@dataclasses.dataclass(frozen=True)
class Table:
    """A title, and rows that map column names to cells. A row may omit columns."""

    title: str
    rows: list[TableRow]
    footnotes: tuple[str, ...] = ()  # what a LaTeX export, which shows no title, must still say

    @functools.cached_property
    def header(self) -> list[str]:
        """The column names, in order of first occurrence."""
        return list(dict.fromkeys(name for row in self.rows for name in row))

    @functools.cached_property
    def estimates(self) -> list[EstimateColumns]:
        """`NAME lower` and `NAME upper` belong to NAME. Without a name, to `value`, or else the preceding column."""
        header = self.header
        estimates = [EstimateColumns(name, f"{name} lower", f"{name} upper", f"{name} error") for name in header]
        estimates = [estimate for estimate in estimates if set(estimate.uncertainties) & set(header)]
        if "value" in header or "lower" in header:
            value = "value" if "value" in header else header[header.index("lower") - 1]
            estimates.append(EstimateColumns(value, "lower", "upper", "error"))
        return [estimate for estimate in estimates if not self.is_text_column(estimate.value)]

    def is_text_column(self, name: str) -> bool:
        return any(isinstance(row.get(name), str) for row in self.rows)

    def format_rows(self) -> list[list[str]]:
        """Return the cells as text. The numbers of one estimate, and its truth, have the same last digit."""
        return [self._format_row(row) for row in self.rows]

    def _format_row(self, row: TableRow) -> list[str]:
        precisions: dict[str, Precision] = {}
        for estimate in self.estimates:
            value, lower, upper, error = estimate.get_numbers(row)
            if value is not None:
                values = [number for number in (value, lower, upper) if number is not None]
                figure_count = MIN_FIGURE_COUNT + (max(map(abs, values)) >= 1)  # three decimals from 0.1 to 10
                precision = Precision.choose(values, list_errors(value, lower, upper, error), figure_count)
                precisions |= dict.fromkeys([*estimate, *["truth"] * (estimate.value == "value")], precision)
        blank_columns = str(row.get(NOT_FOUND_COLUMN, "")).split()
        return [
            "" if name not in row or name in blank_columns else format_cell(row[name], name, precisions.get(name))
            for name in self.header
        ]


def format_cell(value: Cell, column: str = "", precision: Precision | None = None) -> str:
    if value is None:
        return "open" if column.endswith(("lower", "upper")) else "–"
    if not isinstance(value, float):
        return str(value)
    return f"{value:.0f}" if column == "ess" else (precision or choose_standalone_precision(value)).format_text(value)
