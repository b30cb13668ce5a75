"""Replaces a sample's limits with measurements drawn beyond them, so that it has the form of its replicas."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from jaxsel.model import Rows, TracedRows, get_limit_flag_name, get_lower_limit_flag_name, impute_error, is_any_limit
from jaxsel.numerics.blocks import map_in_blocks
from jaxsel.numerics.quadrature import CompositeGaussRule
from jaxsel.numerics.xla_workarounds import COMPILER_OPTIONS
from jaxsel.parts.tree import convert_to_float64
from jaxsel.programs import compile_program
from jaxsel.relation.draws.observation import Bounds, draw_measurements
from jaxsel.relation.draws.quantile_tables import draw_once
from jaxsel.relation.factors.columns import add_derived_columns
from jaxsel.relation.factors.terms import Terms
from jaxsel.relation.flux_limit import FluxLimit
from jaxsel.relation.parts import RelationParts
from jaxsel.relation.variants import LikelihoodVariant, group_by_variant, uses_flux_limit

RULE = CompositeGaussRule(2)
BLOCK_SIZE = 64


def impute_limits(model: RelationParts, rows: Rows, generator: np.random.Generator) -> Rows:
    """Return `rows` with their derived columns, and a draw from the model in place of each limit that it predicts."""
    measured, bounds = replace_limits(model, rows)
    is_redrawn = ~np.isnan([low for low, _ in bounds.values()]).all(axis=0)
    masks = {variant: mask for variant, mask in group_by_variant(model, rows).items() if np.any(mask & is_redrawn)}
    derived, drawn = _draw_beyond_limits(
        convert_to_float64(model),
        FluxLimit.build(model) if uses_flux_limit(model, rows) else None,
        rows,
        measured,
        bounds,
        generator.standard_normal((len(rows["weight"]), 5)),
        tuple(masks),
        next(iter(group_by_variant(model, measured))),
    )
    imputed = {name: measured[name] if name in measured else np.asarray(column) for name, column in derived.items()}
    for mask, columns in zip(masks.values(), drawn, strict=True):
        for column, (low, high) in bounds.items():
            imputed[column] = np.where(mask & ~np.isnan(low), np.clip(columns[column], low, high), imputed[column])
    return imputed


def replace_limits(model: RelationParts, rows: Rows) -> tuple[Rows, Rows]:
    """Return the rows with a measurement in place of each limit that the method predicts, and the limits' ranges.

    A limit keeps its error. An unmeasured row has none, and takes the median error of the detections. The range of a
    detection is NaN.
    """
    rows, bounds, method = dict(rows), {}, model.method_definition
    for column in np.compress([method.predicts_host, method.predicts_mass], ["log_host", "log_mbh"]).tolist():
        limit_mask, value, open_end = is_any_limit(rows, column), rows[column], np.full(len(rows[column]), np.inf)
        is_lower = rows.get(get_lower_limit_flag_name(column), 0) != 0
        bounds[column] = np.where(limit_mask, np.where(is_lower, [value, open_end], [-open_end, value]), np.nan)
        if limit_mask.any():
            for name in (name for name in rows if name.startswith(f"{column}_err") and not limit_mask.all()):
                rows[name] = impute_error(rows, column, name, np.isinf(value))
            rows[column] = np.where(np.isfinite(value), value, np.min(value))
            for name in {get_limit_flag_name(column), get_lower_limit_flag_name(column)} & rows.keys():
                rows[name] = np.zeros(len(limit_mask))
    return rows, bounds


@functools.partial(compile_program, static_argnames=("variants", "measured_variant"), compiler_options=COMPILER_OPTIONS)
def _draw_beyond_limits(
    model: RelationParts,
    flux_limit: FluxLimit | None,
    rows: TracedRows,
    measured: TracedRows,
    bounds: Bounds,
    deviates: jax.Array,
    variants: tuple[LikelihoodVariant, ...],
    measured_variant: LikelihoodVariant,
) -> tuple[TracedRows, list[TracedRows]]:
    """Return the rows with derived columns, and measurements for all of them under each of `variants`."""

    def draw_block(variant: LikelihoodVariant, block: tuple[TracedRows, TracedRows, Bounds, jax.Array]) -> TracedRows:
        rows, measured, bounds, deviates = block[0], block[1], jax.tree.map(jnp.transpose, block[2]), block[3].T
        terms = Terms(model, variant, rows, flux_limit, RULE)
        terms = terms.split_shared_error() if variant.has_error_correlation else terms
        components, true = draw_once(terms, terms.build_numerator(), deviates[:3])
        true["log_mbh"] += model.mass_error.bias
        terms = Terms(model, measured_variant, rows | measured | true, flux_limit, RULE)
        return draw_measurements(terms, components, deviates[3:], bounds)

    rows = add_derived_columns(model, rows, flux_limit)
    columns = rows, measured, jax.tree.map(jnp.transpose, bounds), deviates
    return rows, [map_in_blocks(functools.partial(draw_block, variant), columns, BLOCK_SIZE) for variant in variants]
