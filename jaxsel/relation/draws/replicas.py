"""Replicas of one sample. Each object keeps its errors and what the method is conditional on; the rest is redrawn."""

import functools
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from jaxsel.errors import InputError
from jaxsel.model import (
    Rows,
    Simulator,
    TracedRows,
)
from jaxsel.numerics.blocks import map_in_blocks
from jaxsel.numerics.xla_workarounds import COMPILER_OPTIONS
from jaxsel.parts.eddington import LOG_EDDINGTON
from jaxsel.parts.tree import convert_to_float64
from jaxsel.programs import compile_program
from jaxsel.relation.draws.imputation import RULE, replace_limits
from jaxsel.relation.draws.observation import (
    count_covariate_deviates,
    draw_covariates,
    draw_measurements,
    split_if_needed,
)
from jaxsel.relation.draws.quantile_tables import QuantileTables, draw_deviates
from jaxsel.relation.factors.columns import add_derived_columns
from jaxsel.relation.factors.terms import Terms
from jaxsel.relation.flux_limit import FluxLimit
from jaxsel.relation.parts import RelationParts
from jaxsel.relation.variants import LikelihoodVariant, group_by_variant, uses_flux_limit

MAX_OBJECT_COUNT = 100_000  # each takes 9 kB of tables


def list_predicted_columns(model: RelationParts) -> list[str]:
    """Return the columns that the method's likelihood is a density of."""
    method = model.method_definition
    is_predicted = {
        "log_host": method.predicts_host,
        "log_mbh": method.predicts_mass,
        "log_lbol": method.conditioned_on == "nothing",
    }
    return [name for name in is_predicted if is_predicted[name]] + list(model.covariates)


class Replicator(Simulator):
    """Replicas have a measurement where the sample has a limit, since the other objects' limits are not known."""

    model: RelationParts
    flux_limit: FluxLimit | None
    rows: TracedRows
    tables: QuantileTables  # with a row for each object
    variant: LikelihoodVariant = eqx.field(static=True)

    @classmethod
    def build(cls, model: RelationParts, rows: Rows) -> Self:
        if (size := int(rows["weight"].sum())) > MAX_OBJECT_COUNT:
            raise InputError(f"Mocks of a sample are limited to {MAX_OBJECT_COUNT:,} objects, and it has {size:,}.")
        flux_limit = FluxLimit.build(model) if uses_flux_limit(model, rows) else None
        measured, _ = replace_limits(model, rows)
        masks = group_by_variant(model, measured)
        tables, derived = _build_tables(convert_to_float64(model), flux_limit, measured, [*masks.values()], (*masks,))
        return cls(model, flux_limit, derived, tables, next(iter(masks)))

    def __call__(self, key: PRNGKeyArray) -> TracedRows:
        size, has_components = len(self.rows["weight"]), bool(self.tables.component_shape)
        deviates = draw_deviates(key, 5 + count_covariate_deviates(len(self.model.covariates)) + has_components, size)
        components = self.tables.choose_components(jnp.arange(size), deviates[-1])
        true = self.tables.draw(jnp.arange(size), components, deviates)
        centres = {"log_host": true["log_host"], "log_mbh": true["log_mbh"] + self.model.mass_error.bias}
        terms = Terms(self.model, self.variant, self.rows | centres, self.flux_limit, RULE)
        drawn = draw_measurements(terms, components, deviates[3:5]) | draw_covariates(terms, components, deviates[5:])
        if "log_edd" in true:
            drawn["log_lbol"] = true["log_mbh"] + true["log_edd"] + LOG_EDDINGTON
        return self.rows | {name: drawn[name] for name in list_predicted_columns(self.model)}


@functools.partial(compile_program, static_argnames=("variants",), compiler_options=COMPILER_OPTIONS)
def _build_tables(
    model: RelationParts,
    flux_limit: FluxLimit | None,
    rows: TracedRows,
    masks: list[jax.Array],
    variants: tuple[LikelihoodVariant, ...],
) -> tuple[QuantileTables, TracedRows]:
    """Return each object's quantiles under the variant whose mask selects it, and the rows with derived columns."""

    def build_block(variant: LikelihoodVariant, rows: TracedRows) -> QuantileTables:
        terms = split_if_needed(Terms(model, variant, rows, flux_limit, RULE))
        ratios = terms.build_activity().build_selected_ratios if variant.method.conditioned_on == "nothing" else None
        return QuantileTables.build_from_hosts(terms, terms.build_denominator(), ratios)

    rows = add_derived_columns(model, rows, flux_limit)
    tables = [map_in_blocks(functools.partial(build_block, variant), rows, 16) for variant in variants]
    index = jnp.argmax(jnp.stack(masks), axis=0), jnp.arange(len(masks[0]))
    return tables[0] if len(variants) == 1 else jax.tree.map(lambda *leaves: jnp.stack(leaves)[index], *tables), rows
