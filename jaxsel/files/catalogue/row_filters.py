"""The filters of `data.where`. A filter is rejected if the likelihood would have to model its selection."""

import re
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from jaxsel.errors import InputError
from jaxsel.files.catalogue.aliases import ALIAS_PATTERNS, simplify_name
from jaxsel.files.catalogue.cells import RowMask
from jaxsel.files.catalogue.column_mapping import ColumnReader, list_measurements
from jaxsel.files.catalogue.source import is_number, is_range
from jaxsel.model import Column, get_limit_flag_name

# Two columns are equivalent if their first rows have enough distinct values, and these have the same rank order.
RANK_SAMPLE_ROWS = 1000
MIN_DISTINCT_VALUES = 10
MIN_RANK_CORRELATION = 0.999


def iter_exclusions(conditions: Mapping[str, object], reader: ColumnReader) -> Iterator[tuple[str, RowMask]]:
    """Yield each exclusion reason of `data.where`, with a mask of its rows."""
    table, declarations = reader.table, reader.declarations
    for name, condition in conditions.items():
        _check_filter_allowed(name, [reader.input_names.get(name, "")], declarations)
        mismatch_reason, blank_reason = format_exclusion_reasons(name, condition)
        bounds = (condition, condition) if is_number(condition) else condition
        if name in reader.rows and is_range(bounds):
            values = reader.rows[name]
            # An invalid cell must raise an error, not exclude its row.
            yield mismatch_reason, ((values < bounds[0]) | (values > bounds[1])) & ~reader.get_invalid_mask(name)
            continue
        index = table.require_index(name, f"where.{name}")
        targets = [target for form, target in reader.input_names.items() if table.find_index(form) == index]
        _check_filter_allowed(name, targets, declarations)
        _check_filter_allowed(name, _find_equivalent_columns(reader, index, condition), declarations)
        if is_range(condition):
            cells = table.read_column_at(index, name).cells
            yield blank_reason, cells.is_blank
            yield mismatch_reason, (cells.values < condition[0]) | (cells.values > condition[1])
        else:
            yield mismatch_reason, ~table.match_rows(index, condition)


def format_exclusion_reasons(name: str, condition: object) -> tuple[str, str]:
    """Return the reasons for a row that fails `condition`, and for a blank one. Result files store this text."""
    if is_range(condition):
        mismatch = f"outside [{condition[0]:g}, {condition[1]:g}]"
    else:
        values = condition if isinstance(condition, list | tuple) else [condition]
        mismatch = f"is not {' or '.join(map(repr, values))}"
    return f"{name} {mismatch} (data.where)", f"no value of {name} (data.where)"


def _check_filter_allowed(name: str, model_columns: Iterable[str], declarations: Mapping[str, Column]) -> None:
    for model_column in model_columns:
        if model_column in declarations and (explanation := declarations[model_column].filter_error):
            qualifier = "" if model_column == name else f", which is a form of {model_column}"
            raise InputError(f"cannot select on {name}{qualifier}: {explanation}", f"where.{name}")


def _find_equivalent_columns(reader: ColumnReader, index: int, condition: object) -> list[str]:
    """Return the model's columns that the table's column `index` is equivalent to, by name or by rank order."""
    name = simplify_name(reader.table.raw.names[index])
    if re.search(r"(upper|up|lower|low?|is)lim", name):
        return sorted(map(get_limit_flag_name, list_measurements(reader.declarations)))
    if not is_range(condition) or "err" in name:
        return []
    equivalents = [model_column for model_column, pattern in ALIAS_PATTERNS.items() if re.match(pattern, name)]
    values = reader.table.parse_cells(index).values[:RANK_SAMPLE_ROWS]
    for model_column, model_values in reader.rows.items():
        pair = np.stack([values, model_values[:RANK_SAMPLE_ROWS]])
        ranks = [np.unique(side, return_inverse=True)[1] for side in pair[:, np.isfinite(pair).all(axis=0)]]
        distinct_count = min(rank.max(initial=0) for rank in ranks) + 1
        if distinct_count >= MIN_DISTINCT_VALUES and np.abs(np.corrcoef(ranks)).min() > MIN_RANK_CORRELATION:
            equivalents.append(model_column)
    return equivalents
