"""Conversion of the accepted forms of values, errors and limits to the columns that a model declares."""

import re
from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np

from jaxsel.errors import InputError
from jaxsel.files.catalogue.cells import RowMask, RowValues, format_excerpt, normalise_name
from jaxsel.files.catalogue.limit_flags import list_flag_names, read_limit_flags
from jaxsel.files.catalogue.mapped_table import MappedColumn, MappedTable
from jaxsel.files.catalogue.placeholders import find_placeholders
from jaxsel.model import Column

# In order of precedence. Two-sided forms come first, so that an averaged error is not used when they are present.
ERROR_ALIASES = {"_err_minus": "_err_lo", "_err_plus": "_err_hi"}
ERROR_SUFFIXES = (tuple(ERROR_ALIASES.values()), tuple(ERROR_ALIASES), ("_lower", "_upper"), ("_err",))
MIN_RELATIVE_LINEAR_ERROR = 1e-5  # a smaller one is probably in dex


class ErrorSide(NamedTuple):
    """The stated errors on one side of a measurement."""

    column: MappedColumn  # the error's column, or the value's if the errors are written in its cells
    stated: RowValues  # the numbers as written, without unit conversion
    sign: int  # −1 below the value, +1 above it or for a symmetric error


def normalise_error_constants(constants: Mapping[str, float]) -> dict[str, float]:
    """Return constant columns with unequal errors named `_err_lo` and `_err_hi`, and the lower one positive."""
    normalised = {}
    for name, value in constants.items():
        for alias, suffix in ERROR_ALIASES.items():
            name = name.replace(alias, suffix)
        normalised[name] = abs(value) if name.endswith("_lo") else value
    return normalised


def list_name_forms(name: str) -> list[str]:
    """Return `name`, followed by its linear form if it is a logarithm."""
    return list(dict.fromkeys([name, name.removeprefix("log_")]))


def list_measurements(declarations: Mapping[str, Column]) -> list[str]:
    return [name for name, declaration in declarations.items() if declaration.is_measurement]


def map_input_names(declarations: Mapping[str, Column]) -> dict[str, str]:
    """Return each accepted input column name, with the model's column that it supplies."""
    targets = {form: name for name in declarations for form in list_name_forms(name)}
    for name, declaration in declarations.items():
        for form in list_name_forms(name) if declaration.is_measurement or f"{name}_err" in declarations else ():
            targets |= {form + suffix: f"{name}_err" for suffixes in ERROR_SUFFIXES for suffix in suffixes}
            targets |= {form + suffix: name for suffix in ("_lower", "_upper")}
        if declaration.is_measurement:
            targets |= {f"{form}_limit": name for form in list_name_forms(name)}
            targets |= {flag_name: flag_name for flag_name in list_flag_names(name)}
    return targets


def map_alias_names(name: str, alias: str) -> dict[str, str]:
    """Return each input column name of the measurement `name`, by its name under `alias`."""
    suffixes = ["", "_limit", *(suffix for suffixes in ERROR_SUFFIXES for suffix in suffixes)]
    flag_names = zip(list_flag_names(alias), list_flag_names(name), strict=True)
    return {alias + suffix: name + suffix for suffix in suffixes} | dict(flag_names)


class ColumnReader:
    """Reads the columns that a model declares. Invalid cells are recorded in `table`, and raise only in kept rows."""

    def __init__(
        self, table: MappedTable, declarations: Mapping[str, Column], unmeasured: Literal["drop", "keep"] | None
    ) -> None:
        self.table, self.declarations, self.unmeasured_policy = table, declarations, unmeasured
        self.input_names = map_input_names(declarations)
        self.rows: dict[str, RowValues] = {}
        self.unmeasured_masks: dict[str, RowMask] = {}  # by measurement: the rows with neither a value nor a limit
        self.blank_limit_error_masks: dict[str, RowMask] = {}  # by error column: the limits that state no error
        self.value_columns: dict[str, MappedColumn] = {}  # by column that the model uses
        companion_names = {
            companion
            for name in list_measurements(declarations)
            for companion in (f"{name}_err", f"{name}_err_lo", f"{name}_err_hi", *list_flag_names(name))
        }
        with np.errstate(all="ignore"):  # non-finite results are marked as invalid
            for name, declaration in declarations.items():
                if not declaration.is_used or name in companion_names or name in self.rows:
                    continue
                # The error of another column is read with it. The primary luminosity's also applies if it is derived.
                subject = declarations.get(name.removesuffix("_err")) if name.endswith("_err") else None
                if subject and not (subject.is_primary_luminosity and self.table.has_column(name)):
                    continue
                if self.rows.keys() & declaration.superseded_by:
                    if declaration.keep_if_valid:
                        self._read_if_valid(name)
                elif declaration.categories:
                    self._read_categories(name, declaration.categories)
                elif column := self._find_value_column(name):
                    self.value_columns[name] = column
                    (self._read_measurement if declaration.is_measurement else self._read_value)(name, column)
        for name, declaration in declarations.items():
            if declaration.is_used and declaration.missing_hint and not {name, f"{name}_lo"} & self.rows.keys():
                suggestion = table.raw.suggest_column_name(name, list(map(table.find_index, self.rows)))
                raise InputError(f"the table has no {name}. {declaration.missing_hint} {suggestion}", "columns")

    def get_invalid_mask(self, name: str) -> RowMask:
        """Return a mask of the cells of `rows[name]` that are NaN or invalid."""
        target = name.removesuffix("_lo").removesuffix("_hi")
        masks = [cells.mask for cells in self.table.invalid_cells if self.input_names.get(cells.column.name) == target]
        return np.any([np.isnan(self.rows[name]), *masks], axis=0)

    def _is_used(self, name: str) -> bool:
        return name in self.declarations and self.declarations[name].is_used

    def _select_columns(self, alternatives: list[tuple[str, ...]]) -> list[MappedColumn]:
        """Read the alternative that the config's `columns` names, or else the first that the table has."""
        configured = [names for names in alternatives if any(map(self.table.is_configured, names))]
        if len(configured) > 1:
            first, second = (next(filter(self.table.is_configured, names)) for names in configured[:2])
            raise InputError(f"{first} and {second} specify the same quantity. Keep one.", "columns")
        for names in configured or alternatives:
            if present := list(filter(self.table.has_column, names)):
                if len(present) < len(names):
                    raise InputError(
                        f"{' and '.join(names)} are required together, but only {present[0]} is present. Give both, or "
                        f"set {present[0]} = false to ignore it.",
                        "columns",
                    )
                return list(map(self.table.read_column, names))
        return []

    def _find_value_column(self, name: str) -> MappedColumn | None:
        return next(iter(self._select_columns([(form,) for form in list_name_forms(name)])), None)

    def _find_error_columns(self, name: str) -> list[MappedColumn]:
        forms = list_name_forms(name)
        return self._select_columns(
            [tuple(form + suffix for suffix in suffixes) for form in forms for suffixes in ERROR_SUFFIXES]
        )

    def _convert_values(self, name: str, column: MappedColumn, is_exempt: RowMask | bool = False) -> RowValues:
        """Convert `column` to the model's column `name`, and mark values outside its valid range as invalid."""
        stated, (low, high) = column.values, self.declarations[name].valid_range
        excludes_ends = self.declarations[name].excludes_ends
        is_linear = name.startswith("log_") and not column.is_log
        values = column.convert_values(to_log=name.startswith("log_"))

        def explain_out_of_range(row: int) -> str:
            cell, quantity = column.cells.values[row], column.name.removeprefix("log_")
            advice = "Check its unit, or list it in `missing` if it marks a missing value."
            if is_linear and low <= cell <= high and cell != 0:
                advice = f"It looks like a logarithm: if so, name the column log_{quantity} in `columns`."
            elif column.is_log and cell > 0 and low <= np.log10(cell) <= high and set(f"{cell:g}") != {"9"}:
                advice = f"It looks linear: if so, name the column {quantity} in `columns`."
            qualifier = ", read as linear," if is_linear else ""
            interval = f"above {low:g} and below {high:g}" if excludes_ends else f"from {low:g} to {high:g}"
            return f"{cell:g}{qualifier} is out of range: {name} must be {interval}. {advice}"

        is_in_range = np.isfinite(values) & (values >= low) & (values <= high)
        if excludes_ends:
            is_in_range &= (values != low) & (values != high)
        self.table.mark_invalid(~(is_in_range | np.isnan(stated) | is_exempt), column, explain_out_of_range)
        if column.index is not None and not self.table.accepts_placeholders(column.index):
            # A redshift of 0 is the usual value for local galaxies.
            is_candidate = is_in_range & ((stated != 0) | (name != "z"))
            self.table.mark_invalid(
                find_placeholders(column.cells.values, values, is_candidate),
                column,
                lambda row: (
                    f"{column.cells.values[row]:g} is far outside the rest of its column, like a placeholder. "
                    f"List it in `missing`, or set missing = {{ col{(column.index or 0) + 1} = [] }} if it is measured."
                ),
            )
        return values

    def _read_value(self, name: str, column: MappedColumn) -> None:
        """Read a column that can have no limits or blank cells, with its symmetric error if the model takes one."""
        self.rows[name] = self._convert_values(name, column)
        is_required = self.declarations[name].missing_hint
        advice = "" if is_required else f", or ignore the column with columns.{column.name} = false"
        self.table.mark_invalid(
            column.cells.is_blank, column, f"there is no value. Fill it in, remove the row{advice}."
        )
        self.table.mark_invalid(column.cells.is_limit, column, f"it is a limit, and {name} must be a value.")
        error_name = f"{name}_err"
        if not self._is_used(error_name) or self.table.source.columns.get(error_name) is False:
            return
        error_columns = self._find_error_columns(name)
        self._check_companion_columns(name, column, error_columns)
        sides = [
            self._convert_errors(name, column, self.rows[name], side, is_optional=column.cells.is_blank)
            for side in _list_error_sides(column, error_columns)
        ]
        if sides:
            self.rows[error_name] = np.mean(sides, axis=0)
            if not np.array_equal(sides[0], sides[-1], equal_nan=True):
                self.table.raw.notes.append(f"{name} has unequal errors. The fit uses their mean as {error_name}.")

    def _read_categories(self, name: str, codes: Mapping[str, float]) -> None:
        """Read a column of names, if the table has it, as their `codes`. Case, spaces and punctuation are ignored."""
        table = self.table
        if not table.has_column(name):
            return
        if (index := table.find_index(name)) is None:
            raise InputError(f"must be a column that holds {', '.join(codes)}, not a constant.", f"columns.{name}")
        column = MappedColumn(name, index, table.parse_cells(index), is_log=False)
        labels, label_indices = np.unique(table.raw.get_text(index), return_inverse=True)
        named = np.array([codes.get(re.sub(r"[\W_]", "", label.lower()), np.nan) for label in labels])[label_indices]
        self.rows[name] = np.where(np.isin(column.values, list(codes.values())), column.values, named)
        table.mark_invalid(
            np.isnan(self.rows[name]),
            column,
            lambda row: f"{format_excerpt(labels[label_indices[row]])!r} is not one of {', '.join(codes)}.",
        )

    def _read_if_valid(self, name: str) -> None:
        previous_count = len(self.table.invalid_cells)
        if column := self._find_value_column(name):
            self._read_value(name, column)
            if self.table.invalid_cells[previous_count:]:
                del self.table.invalid_cells[previous_count:], self.rows[name]

    def _read_measurement(self, name: str, column: MappedColumn) -> None:
        """Read a column with its limits and errors."""
        (flag_name, lower_flag_name), mark_invalid = list_flag_names(name), self.table.mark_invalid
        accepts_limits, accepts_errors = self._is_used(flag_name), self._is_used(f"{name}_err")
        has_flags, has_lower_flags = map(self.table.has_column, (flag_name, lower_flag_name))
        is_upper, is_lower = read_limit_flags(self.table, name)
        is_upper, is_lower = is_upper | column.cells.is_upper_limit, is_lower | column.cells.is_lower_limit
        is_unconstrained = is_upper & (column.cells.values == np.inf)  # the form in which unmeasured rows are saved
        values, is_blank = self._convert_values(name, column, is_exempt=is_unconstrained), column.cells.is_blank
        error_columns = self._find_error_columns(name) if accepts_errors else []
        self._check_companion_columns(name, column, error_columns)

        if limit_column := self._find_value_column(f"{name}_limit"):
            if limit_column.index is not None and limit_column.index in [error.index for error in error_columns]:
                # One column holds both the errors of the detections and the limits of the other rows.
                limit_column.cells.values[~is_blank] = np.nan
                for error_column in error_columns:
                    error_column.cells.values[is_blank] = np.nan
            limits, has_limit = self._convert_values(name, limit_column), ~limit_column.cells.is_blank
            is_conflicting = has_limit & ~is_blank & (limits != values)
            if not (has_flags or has_lower_flags):
                message = f"the row has both a value and a limit. Empty one, or add a column {flag_name}."
                mark_invalid(is_conflicting, limit_column, message)
            uses_limit = has_limit & (is_upper | is_lower | ~is_conflicting)
            values = np.where(uses_limit, limits, values)
            is_lower |= uses_limit & limit_column.cells.is_lower_limit
            is_upper |= uses_limit & (limit_column.cells.is_upper_limit | ~is_lower)
            is_blank = is_blank & ~uses_limit

        is_lower &= ~is_blank
        mark_invalid(is_upper & is_lower, column, "the row is both an upper and a lower limit. Mark it as one of them.")
        for side_name, mask in (("an upper", is_upper), ("a lower", is_lower)) if not accepts_limits else ():
            mark_invalid(mask & ~is_blank, column, f"it is {side_name} limit, which this model cannot fit.")
        if self.unmeasured_policy == "keep" and accepts_limits:
            values = np.where(is_blank, np.inf, values)
            is_upper, is_unconstrained = is_upper | is_blank, is_unconstrained | is_blank
        elif self.unmeasured_policy != "drop":
            keep_option = '"keep" to fit such rows as carrying no information on it, or ' if accepts_limits else ""
            advice = f'Excluding rows can bias the fit, so set data.unmeasured explicitly, to {keep_option}"drop".'
            mark_invalid(is_blank, column, f"there is no measurement. {advice}")
        self.rows[name], self.unmeasured_masks[name] = values, is_blank
        if accepts_limits and (has_flags or is_upper.any()):
            self.rows[flag_name] = is_upper.astype(float)
        if accepts_limits and is_lower.any():
            self.rows[lower_flag_name] = is_lower.astype(float)
        if accepts_errors:
            is_limit = is_upper | is_lower
            sides = _list_error_sides(column, error_columns)
            for side, suffix in zip(sides, ("_err",) if len(sides) == 1 else ("_err_lo", "_err_hi"), strict=False):
                errors = self._convert_errors(name, column, values, side, is_optional=is_limit | is_blank)
                self.rows[name + suffix] = np.where(is_unconstrained | np.isnan(errors), 0, errors)
                self.blank_limit_error_masks[name + suffix] = is_limit & ~is_unconstrained & np.isnan(errors)

    def _check_companion_columns(self, name: str, column: MappedColumn, error_columns: list[MappedColumn]) -> None:
        """Reject errors that may belong to another column, and add a note for unused error or limit columns."""
        table, raw_table = self.table, self.table.raw
        if column.index is None:
            return
        is_error_implicit = error_columns and not table.is_configured(error_columns[0].name)
        if is_error_implicit and raw_table.find_column(column.name) not in (None, column.index):
            raise InputError(
                f"{error_columns[0].name} may belong to the table's own {column.name}. Name the error of "
                f"{table.describe_column(column)} too.",
                "columns",
            )
        stem = re.escape(normalise_name(raw_table.names[column.index]))
        has_limit_column = any(table.has_column(other) for other in self.input_names if other.endswith("_limit"))
        flag_name, lower_flag_name = list_flag_names(name)
        for companion_name, pattern, is_found in [
            (f"{name}_err", f"(e|d|err)_?{stem}|{stem}_?(e|err.*)", bool(error_columns)),
            (flag_name, f"l_{stem}|.*(upper|up)_?lim.*", has_limit_column),
            (lower_flag_name, ".*(lower|low|lo)_?lim.*", has_limit_column),
        ]:
            candidates = [other for other in raw_table.names if re.fullmatch(pattern, normalise_name(other))]
            if (
                candidates
                and not is_found
                and self._is_used(companion_name)
                and companion_name not in table.source.columns
            ):
                raw_table.notes.append(
                    f"The column {format_excerpt(candidates[0])!r} is not used. "
                    f"If it is {companion_name}, name it in data.columns."
                )

    def _convert_errors(
        self, name: str, value_column: MappedColumn, values: RowValues, side: ErrorSide, is_optional: RowMask
    ) -> RowValues:
        """Return the errors of `values` on one side, in dex. They are NaN where the cell is blank."""
        column, stated, sign = side
        mark_invalid, max_error = self.table.mark_invalid, self.declarations[f"{name}_err"].valid_range[1]
        is_linear = name.startswith("log_") and not column.is_log
        dex_advice = f"If it is in dex, name it log_{column.name} in `columns`."
        if column.name.endswith(("_lower", "_upper")):
            if column.is_log == value_column.is_log:
                column.unit_scale = column.unit_scale or value_column.unit_scale
            errors = sign * ((np.log10(column.values) if is_linear else column.values) - values)
            message = f"it is on the wrong side of the value. Bounds enclose it; errors are {name}_err_lo and _hi."
            mark_invalid(errors < 0, column, message)
        else:
            if sign < 0 and column.name.endswith(("_lo", "_minus")) and not (stated > 0).any():
                stated = np.abs(stated)  # lower errors that are all written with a minus sign
            message = "an error cannot be negative. If it marks a missing value, list it in `missing`."
            mark_invalid(stated < 0, column, message)
            errors = stated
            if is_linear and value_column.is_log and column.unit_scale is None:
                raise InputError(f"{column.name} is linear but {value_column.name} is not. {dex_advice}", "columns")
            if column.is_log and column.has_linear_unit and not value_column.is_log:
                linear_name = column.name.removeprefix("log_")
                raise InputError(
                    f"{column.name} is in dex, but its column has a linear unit. Name it {linear_name}.", "columns"
                )
            if is_linear:
                relative_errors = stated * (column.unit_scale or value_column.unit_scale or 1) / 10**values
                is_too_small = (relative_errors > 0) & (relative_errors < MIN_RELATIVE_LINEAR_ERROR)
                mark_invalid(is_too_small, column, f"it is too small for a linear error. {dex_advice}")
                errors = sign * np.log10(1 + sign * relative_errors)
        is_missing = np.isnan(stated)
        if is_linear:
            message = "the error reaches zero, so it is infinite in dex. Give the row as an upper limit."
            mark_invalid(~(is_missing | np.isfinite(errors)) & np.isfinite(values), column, message)
        message = "the error is missing. Fill it in (0 is allowed), or give one constant."
        mark_invalid(is_missing & ~is_optional, column, message)
        mark_invalid(
            np.isfinite(values) & ((errors > max_error) | np.isinf(errors)),
            column,
            lambda row: f"an error of {errors[row]:g} dex exceeds the maximum of {max_error:g} dex. Correct the row.",
        )
        return np.where(is_missing, np.nan, errors)


def _list_error_sides(value_column: MappedColumn, error_columns: list[MappedColumn]) -> list[ErrorSide]:
    """Return the lower and upper sides; only the upper if they are equal in dex; or none if no error is stated."""
    if error_columns:
        first, last = error_columns[0], error_columns[-1]
        lower, upper = ErrorSide(first, first.cells.values, -1), ErrorSide(last, last.cells.values, 1)
        return [upper] if len(error_columns) == 1 and first.is_log else [lower, upper]
    cells = value_column.cells
    lower, upper = ErrorSide(value_column, cells.lower_errors, -1), ErrorSide(value_column, cells.upper_errors, 1)
    if np.isnan(lower.stated).all() and np.isnan(upper.stated).all():
        return []
    is_symmetric = value_column.is_log and np.array_equal(lower.stated, upper.stated, equal_nan=True)
    return [upper] if is_symmetric else [lower, upper]
