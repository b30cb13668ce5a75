"""Columns that depend on no free parameter, and so are computed once for each sample."""

import jax
import jax.numpy as jnp

from jaxsel.model import TracedRows
from jaxsel.numerics.special import LN10
from jaxsel.numerics.xla_workarounds import log
from jaxsel.parts.eddington import LOG_EDDINGTON
from jaxsel.relation.flux_limit import FluxLimit
from jaxsel.relation.measurements import get_errors
from jaxsel.relation.parts import RelationParts


def add_derived_columns(model: RelationParts, rows: TracedRows, flux_limit: FluxLimit | None) -> TracedRows:
    """Return `rows` with the columns that every evaluation would otherwise recompute."""
    z = rows.get("z", 0 * rows["weight"])
    rows = rows | {"z": z, "log10_1pz": log(1 + z) / LN10}
    if "log_lbol" in rows and "log_edd" not in rows:
        rows["log_edd"] = rows["log_lbol"] - LOG_EDDINGTON - rows["log_mbh"]
    if flux_limit is not None:
        rows |= flux_limit.compute_limit_columns(rows)
    if model.survey.fwhm_min is not None and "fwhm" in rows:
        rows["log_mbh_min"] = rows["log_mbh"] - 2 * jnp.log10(rows["fwhm"] / model.survey.fwhm_min)
    rows.pop("fwhm", None)  # a replica has `log_mbh_min` instead, which does not change with its mass
    for column in ("log_host", "log_mbh") if model.is_scale_free else ():
        if f"{column}_unit" not in rows:
            rows[f"{column}_centre"], rows[f"{column}_unit"] = _measure_axis(rows, column)
    return rows


def _measure_axis(rows: TracedRows, column: str) -> tuple[jax.Array, jax.Array]:
    """Return the centre and the spread of a column, for each row. The integrals' constants suit a spread near 1."""
    weight = jnp.where(jnp.isfinite(rows[column]), rows["weight"], 0.0)

    def compute_mean(values: jax.Array) -> jax.Array:
        return jnp.where(weight > 0, weight * values, 0.0).sum() / jnp.maximum(weight.sum(), 1)

    centre = compute_mean(rows[column])
    spread = jnp.sqrt(compute_mean((rows[column] - centre) ** 2))
    # The errors are a floor for a few nearly equal values.
    spread = jnp.maximum(spread, jnp.where(weight > 0, get_errors(rows, column)[0], jnp.inf).min())
    return jnp.full_like(weight, centre), jnp.full_like(weight, jnp.where(jnp.isfinite(1 / spread + spread), spread, 1))
