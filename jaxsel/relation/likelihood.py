"""The relation's likelihood: a sum over groups of objects, each with the integrals that its variant needs."""

import dataclasses
import functools
from collections.abc import Callable, Collection
from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxsel.model import Likelihood, Rows, Scalar, StartValues, TracedRows
from jaxsel.numerics.blocks import map_in_blocks, sum_in_blocks
from jaxsel.numerics.buckets import pad_columns, round_up_to_bucket
from jaxsel.numerics.quadrature import AdaptiveGaussRule, CompositeGaussRule, QuadratureRule, SplitGaussRule
from jaxsel.numerics.special import replace_non_finite
from jaxsel.numerics.xla_workarounds import prevent_recomputation
from jaxsel.parts.eddington import GaussianEddington
from jaxsel.relation.defaults.starts import estimate_starts
from jaxsel.relation.factors.columns import add_derived_columns
from jaxsel.relation.factors.denominator_grid import DenominatorGrid
from jaxsel.relation.factors.terms import Terms
from jaxsel.relation.flux_limit import FluxLimit
from jaxsel.relation.parts import RelationParts
from jaxsel.relation.variants import LikelihoodVariant, group_by_variant, uses_flux_limit

type GroupedRows = tuple[TracedRows, ...]  # for each variant

RULES: tuple[QuadratureRule, ...] = (
    AdaptiveGaussRule(7, series=True),
    SplitGaussRule(12),
    CompositeGaussRule(4),
    CompositeGaussRule(12),
)
TOLERANCE_PER_OBJECT = 5e-5  # of ln L
# With a completeness table, whose derivative is discontinuous at each row, and which is itself no more precise.
TABLE_TOLERANCE_PER_OBJECT = 1e-3
GROUP_SIZE_COUNT = 16
BLOCK_SIZE = 520  # objects; not a power of two, whose strides would map to a few cache lines


class PreparedRows(NamedTuple):
    groups: GroupedRows
    nodes: TracedRows | None  # of the `DenominatorGrid`


class RelationLikelihood(Likelihood[RelationParts, PreparedRows]):
    variants: tuple[LikelihoodVariant, ...] = eqx.field(static=True)
    groups: tuple[Rows, ...] | None  # the `index` and `weight` of each variant's rows; None for one variant
    flux_limit: FluxLimit | None
    grid: DenominatorGrid | None = eqx.field(static=True)  # only the fast rule uses it
    level: int = eqx.field(static=True, default=0)  # an index into RULES

    @classmethod
    def build(cls, model: RelationParts, rows: Rows) -> Self:
        masks = group_by_variant(model, rows)
        indices = (np.flatnonzero(mask & (rows["weight"] > 0)) for mask in masks.values())
        # A group is padded to a few fractions of the sample, so that similar samples share a compiled program.
        step = round_up_to_bucket(len(rows["weight"]) // GROUP_SIZE_COUNT + 1)
        groups = tuple(pad_columns({"index": index}, step * -(-len(index) // step)) for index in indices)
        flux_limit = FluxLimit.build(model) if uses_flux_limit(model, rows) else None
        return cls(tuple(masks), groups if len(masks) > 1 else None, flux_limit, DenominatorGrid.build(model, rows))

    @property
    def noise(self) -> float:
        return 1e-2

    def prepare(self, model: RelationParts, rows: TracedRows) -> PreparedRows:
        nodes = add_derived_columns(model, self.grid.build_rows(rows), self.flux_limit) if self.grid else None
        return PreparedRows(self._group_rows(model, rows), nodes)

    def __call__(self, model: RelationParts, data: PreparedRows) -> Scalar:
        def sum_rows(function: Callable[[Terms], jax.Array], variant: LikelihoodVariant, rows: TracedRows) -> Scalar:
            def evaluate_block(shared: tuple[RelationParts, FluxLimit | None], rows: TracedRows) -> jax.Array:
                return function(Terms(shared[0], variant, rows, shared[1], RULES[self.level]))

            return sum_in_blocks(evaluate_block, (model, self.flux_limit), rows, self._block_size)

        groups = zip(self.variants, data.groups, strict=True)
        if (nodes := self._build_node_terms(model, data)) is None:
            return replace_non_finite(sum(sum_rows(Terms.log_likelihood, *group) for group in groups))
        total = sum(sum_rows(Terms.log_numerator, *group) for group in groups)
        total -= sum_rows(Terms.log_denominator, nodes.variant, nodes.rows)
        is_failed = total > nodes.compute_max_log_likelihood()[0] * nodes.rows["weight"].sum()
        return replace_non_finite(total + jnp.where(is_failed, -jnp.inf, 0.0))

    def estimate_error(self, model: RelationParts, data: PreparedRows) -> tuple[Scalar, Scalar]:
        rule, nodes = RULES[self.level], self._build_node_terms(model, data)

        def list_signed_terms(variant: LikelihoodVariant, rows: TracedRows) -> list[jax.Array]:
            """Return the terms of ln L less that of a finer rule. With a grid, its denominators are left out."""
            terms, finer = (Terms(model, variant, rows, self.flux_limit, own) for own in (rule, rule.refine()))
            if not nodes and terms.has_closed_form:
                return [0 * rows["weight"]] * 4
            values = terms.log_numerator(), -finer.log_numerator(), finer.log_denominator()
            # Each is summed on its own, so XLA stores it. One kernel for all four would be too long to vectorise.
            return [
                prevent_recomputation(rows["weight"] * v) for v in (*values, 0 if nodes else -terms.log_denominator())
            ]

        by_term = [*map(jnp.concatenate, zip(*self._map_groups(list_signed_terms, data.groups), strict=True))]
        total = sum(map(jnp.sum, by_term)) - (nodes.rows["weight"] @ nodes.log_denominator() if nodes else 0)
        # Errors of opposite sign cancel in ln L. Only small ones may: large ones could cancel by chance.
        error = jnp.maximum(jnp.abs(total), jnp.abs(sum(by_term[: 2 if nodes else 4])).sum() / 4)
        object_count = jnp.concatenate([rows["weight"] for rows in data.groups]).sum()
        return error, (TABLE_TOLERANCE_PER_OBJECT if self._has_table else TOLERANCE_PER_OBJECT) * object_count

    def refine(self) -> Self | None:
        return dataclasses.replace(self, level=self.level + 1) if self.level + 1 < len(RULES) else None

    def generalise(self, model: RelationParts) -> Self:
        # The finer rule would multiply the cost of a double quadrature.
        is_gaussian = not model.is_active or (
            isinstance(model.eddington, GaussianEddington) and not model.eddington.range
        )
        return dataclasses.replace(self, level=1) if is_gaussian and not self._has_table else self

    def refine_to_tolerance(self, model: RelationParts, rows: Rows) -> Self:
        return dataclasses.replace(self, level=RULES.index(CompositeGaussRule(12 if self._has_table else 4)))

    def estimate_starts(self, model: RelationParts, rows: Rows, free_names: Collection[str]) -> list[StartValues]:
        return estimate_starts(model, rows, free_names)

    def evaluate_objects(self, model: RelationParts, rows: TracedRows) -> jax.Array:
        return self._map_objects(Terms.log_likelihood, model, rows)

    def compute_true_values(self, model: RelationParts, rows: TracedRows) -> TracedRows:
        return self._map_objects(Terms.compute_true_values, model, rows)

    @property
    def _has_table(self) -> bool:
        """Whether the integrands include a tabulated completeness."""
        return self.flux_limit is not None and self.flux_limit.selection.has_completeness

    @property
    def _block_size(self) -> int:
        return BLOCK_SIZE if self.level == 0 else BLOCK_SIZE // 2

    def _group_rows(self, model: RelationParts, rows: TracedRows) -> GroupedRows:
        rows = add_derived_columns(model, rows, self.flux_limit)
        if self.groups is None:
            return (rows,)

        def select_rows(index: jax.Array, weight: jax.Array) -> TracedRows:
            return {name: column[index] for name, column in rows.items()} | {"weight": weight * rows["weight"][index]}

        return tuple(select_rows(**group) for group in jax.tree.map(jnp.asarray, self.groups))

    def _build_node_terms(self, model: RelationParts, data: PreparedRows) -> Terms | None:
        """Return the terms of the grid's nodes, or None if each object has its own denominator."""
        if self.level or not (self.grid and data.nodes):
            return None
        return Terms(model, self.grid.variant, data.nodes, self.flux_limit, RULES[0])

    def _map_objects[T](self, function: Callable[[Terms], T], model: RelationParts, rows: TracedRows) -> T:
        """Apply `function` to the terms of each group, and return its columns in the order of `rows`."""
        by_group = self._map_groups(
            lambda variant, rows: function(Terms(model, variant, rows, self.flux_limit, RULES[self.level])),
            self._group_rows(model, rows),
        )
        if self.groups is None:
            return by_group[0]
        index = jnp.concatenate([group["index"] for group in self.groups])
        return jax.tree.map(lambda *columns: (0 * rows["weight"]).at[index].set(jnp.concatenate(columns)), *by_group)

    def _map_groups[T](self, function: Callable[[LikelihoodVariant, TracedRows], T], data: GroupedRows) -> list[T]:
        """Apply `function` to the rows of each variant, one block at a time."""
        groups = zip(self.variants, data, strict=True)
        return [map_in_blocks(functools.partial(function, variant), rows, self._block_size) for variant, rows in groups]
