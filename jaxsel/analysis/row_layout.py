"""Conversions from rows by sample, which the package uses internally, to the layouts that users see."""

from typing import cast

import numpy as np

from jaxsel.model import UNNAMED_SAMPLE, Model, Rows, RowsBySample


def pack_result_rows(rows_by_sample: RowsBySample) -> Rows | RowsBySample:
    """Return the layout of `Result.rows`, in which the columns of an unnamed sample are not nested."""
    return rows_by_sample.get(UNNAMED_SAMPLE, rows_by_sample)


def unpack_result_rows(model: Model, rows: Rows | RowsBySample) -> RowsBySample:
    """Return the rows of a result of `model` by sample. This is the inverse of `pack_result_rows`."""
    return cast(RowsBySample, {UNNAMED_SAMPLE: rows} if UNNAMED_SAMPLE in model.split_by_sample() else rows)


def remove_padding(rows: Rows) -> Rows:
    """Return the rows that have a positive `weight`, without that column."""
    valid_mask = np.asarray(rows["weight"]) > 0
    return {name: np.asarray(column)[valid_mask] for name, column in rows.items() if name != "weight"}


def concatenate_samples(samples: RowsBySample) -> Rows:
    """Return all samples as one table. Named samples are identified by the column `sample`."""
    if UNNAMED_SAMPLE in samples:
        return samples[UNNAMED_SAMPLE]
    for column in {name.partition("_err")[0] for rows in samples.values() for name in rows if "_err" in name}:
        is_asymmetric = any(f"{column}_err_lo" in rows for rows in samples.values())
        samples = {sample: _conform_error(rows, f"{column}_err", is_asymmetric) for sample, rows in samples.items()}
    sizes = {sample: _count_rows(rows) for sample, rows in samples.items()}
    fill_values = {name: "" if name == "name" else np.nan for rows in samples.values() for name in rows}
    columns = {
        name: np.concatenate([rows.get(name, np.full(sizes[sample], fill_value)) for sample, rows in samples.items()])
        for name, fill_value in fill_values.items()
    }
    return {"sample": np.repeat(list(sizes), list(sizes.values()))} | columns


def _count_rows(rows: Rows) -> int:
    return len(next(iter(rows.values())))


def _conform_error(rows: Rows, name: str, is_asymmetric: bool) -> Rows:
    """Return `rows` with the error `name` as one column, or as `_lo` and `_hi` columns. A missing error is zero."""
    symmetric = rows.get(name, np.zeros(_count_rows(rows)))
    errors = {key: rows.get(key, symmetric) for key in ((f"{name}_lo", f"{name}_hi") if is_asymmetric else (name,))}
    return {key: column for key, column in rows.items() if key != name} | errors
