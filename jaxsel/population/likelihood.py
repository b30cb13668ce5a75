"""The extended likelihood of Marshall et al. 1983: ln L = Σ ln n_obs − expected."""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxsel.model import ExtendedTerms, Likelihood, Scalar, TracedRows
from jaxsel.numerics.blocks import map_in_blocks
from jaxsel.numerics.special import differentiate_twice
from jaxsel.population.grid import Grid, compress_to_grid
from jaxsel.population.masses import (
    MassRule,
    build_mass_nodes,
    is_possible,
    log_luminosity_function,
    log_observed_density,
)
from jaxsel.population.population import LUMINOSITY_COLUMN, Population
from jaxsel.population.volume import Volume
from jaxsel.programs import compile_program

MIN_GRID_OBJECT_COUNT = 64  # for fewer objects a grid saves nothing
LARGE_OBJECT_COUNT = 30_000  # for more objects the grid needs more nodes
LN_1PZ_PER_NODE = 0.3  # a grid whose shape evolves has one more redshift for each such step of the survey's range


class PrecisionLevel(NamedTuple):
    """The numbers of nodes at one level of precision."""

    luminosity_count: int  # of the grid; 0 for the direct sum over objects
    measured_mass_count: int  # of the grid
    true_mass_count: int  # `MassRule.mass_count`
    offset_count: int  # `MassRule.offset_count`
    redshift_count: int  # if the shape evolves; a wide range of redshift adds more


LEVELS = (
    PrecisionLevel(40, 16, 12, 4, 3),
    PrecisionLevel(80, 24, 16, 5, 5),
    PrecisionLevel(168, 40, 28, 6, 8),
    PrecisionLevel(0, 0, 32, 8, 10),
    PrecisionLevel(0, 0, 96, 12, 16),
)
MAX_DIRECT_CHECK_ROW_COUNT = 1024  # above this, a direct sum costs more than a whole fit
FIRST_DIRECT_LEVEL = next(index for index, level in enumerate(LEVELS) if not level.luminosity_count)


class PreparedData(NamedTuple):
    rows: TracedRows
    grid: Grid | None  # None at the levels that sum over objects


class PopulationLikelihood(Likelihood[Population, PreparedData]):
    """ln n_obs is smooth, so its sum over the objects is a fixed weighted sum over a small grid.

    The expected count interpolates the same nodes. So where the model fits, the errors of the two terms cancel.
    """

    volume: Volume
    has_scatter: bool = eqx.field(static=True)  # of the efficiency
    is_non_monotonic: bool = eqx.field(static=True)  # as in `LuminosityScan`, inside the search ranges
    is_non_monotonic_in_priors: bool = eqx.field(static=True)
    is_large: bool = eqx.field(static=True)
    extra_redshift_count: int = eqx.field(static=True)  # added to a level's; 0 unless the shape evolves
    level: int = eqx.field(static=True)  # an index into LEVELS

    @classmethod
    def build(cls, model: Population, object_count: float) -> Self:
        model.check_published_redshifts()
        scan = model.scan_luminosities()
        return cls(
            Volume.build(model, scan.log_l_range),
            has_scatter=model.has_efficiency_scatter,
            is_non_monotonic=scan.is_non_monotonic,
            is_non_monotonic_in_priors=model.scan_luminosities(inside_priors=True).is_non_monotonic,
            is_large=object_count > LARGE_OBJECT_COUNT,
            extra_redshift_count=model.evolves * math.ceil(np.ptp(np.log1p(model.z_range)) / LN_1PZ_PER_NODE),
            level=FIRST_DIRECT_LEVEL if object_count < MIN_GRID_OBJECT_COUNT else 0,
        )

    @property
    def normalisation(self) -> str:
        return "black_holes.log_norm"

    def refine(self) -> Self | None:
        return dataclasses.replace(self, level=self.level + 1) if self.level + 1 < len(LEVELS) else None

    def prepare(self, model: Population, rows: TracedRows) -> PreparedData:
        return PreparedData(rows, self._compress(model, rows, self.level) if self.level < FIRST_DIRECT_LEVEL else None)

    def drop_error_data(self, data: PreparedData) -> PreparedData:
        return data if data.grid is None else data._replace(rows={})

    def __call__(self, model: Population, data: PreparedData) -> Scalar:
        terms = self.compute_extended_terms(model, data)
        return terms.log_density_sum - terms.expected_count

    def compute_extended_terms(self, model: Population, data: PreparedData) -> ExtendedTerms:
        if data.grid is None:
            return self._sum_over_objects(model, data.rows, self._build_rule(), self.level)
        return self._sum_over_grid(model, data.grid, self._build_rule())

    def estimate_error(self, model: Population, data: PreparedData) -> tuple[Scalar, Scalar]:
        """Compare with a finer rule, on the objects themselves or, if they are many, on the finest grid."""
        total, count, expected = self.compute_extended_terms(model, data)
        rule = self._build_rule(finer=True)
        if self.level == 0 and len(data.rows["weight"]) > MAX_DIRECT_CHECK_ROW_COUNT:
            grid = self._compress(model, data.rows, FIRST_DIRECT_LEVEL - 1)
            true_total, _, true_expected = self._sum_over_grid(model, grid, rule)
        else:
            true_total, _, true_expected = self._sum_over_objects(model, data.rows, rule, len(LEVELS) - 1)
        error = jnp.where(jnp.isinf(total) & jnp.isinf(true_total), 0.0, total - true_total - expected + true_expected)
        # Only the variation of the error over the posterior matters, and the posterior narrows as 1 / √count.
        tolerance = jnp.minimum(1e-4 * jnp.maximum(count, 10), 0.03 * jnp.sqrt(jnp.maximum(count / 4000, 1)))
        return jnp.abs(error), tolerance + 1e-4 * jnp.abs(true_expected - count)

    def compute_log_densities(self, model: Population, rows: TracedRows) -> Float[Array, "object"]:
        """Return ln n_obs of each row, which is −∞ if the model cannot produce it."""
        log_n = self._integrate_objects(model, rows, self._build_rule(finer=True))
        return jnp.where(is_possible(log_n), log_n, -jnp.inf)

    def compute_true_values(self, model: Population, rows: TracedRows) -> TracedRows:
        """Use Tweedie's formula: with normal errors, the density of measured masses gives the posterior moments."""
        measured, error = jnp.asarray(rows["log_mbh"]), model.mass_error.select_rows(rows)
        slope, curvature = differentiate_twice(
            lambda mass: self.compute_log_densities(model, rows | {"log_mbh": mass}), measured
        )
        log_l = model.host_light.subtract(jnp.asarray(rows[LUMINOSITY_COLUMN]))
        return {
            "true_log_mbh": measured - error.compute_bias(log_l) + error.scatter**2 * slope,
            "true_log_mbh_err": error.scatter * jnp.sqrt(1 + error.scatter**2 * curvature),
        }

    def compute_expected_count(self, model: Population) -> Scalar:
        """Return the expected number of objects, to a relative error of 10⁻⁴. It does not depend on the catalogue."""
        rule = MassRule(32, 8 * self.has_scatter, self.is_non_monotonic or self.has_scatter)
        return self._integrate_count(model, rule, len(LEVELS) - 1)

    def _build_rule(self, finer: bool = False) -> MassRule:
        level = LEVELS[self.level]
        mass_count, offset_count = level.true_mass_count, level.offset_count
        if finer:
            mass_count, offset_count = mass_count * 3 // 2, offset_count + 2
        # A slope beyond its default bounds, or the tails of the scatter, can make luminosity non-monotonic inside a
        # segment. That seldom matters, so coarse levels ignore it, and `estimate_error` detects where it does.
        is_non_monotonic = (
            self.is_non_monotonic_in_priors
            or (self.is_non_monotonic and (finer or self.level > 0))
            or (self.has_scatter and (finer or self.level > 1))
        )
        return MassRule(mass_count, offset_count * self.has_scatter, is_non_monotonic)

    def _compress(self, model: Population, rows: TracedRows, level_index: int) -> Grid:
        level = LEVELS[level_index]
        shape = level.measured_mass_count + 4 * self.is_large, level.luminosity_count + 16 * self.is_large
        return compress_to_grid(model, rows, self.volume, shape, self._count_redshifts(level_index))

    def _count_redshifts(self, level_index: int) -> int:
        return self.extra_redshift_count and self.extra_redshift_count + LEVELS[level_index].redshift_count

    def _map_redshifts[T](self, function: Callable[[Population], T], model: Population, redshift_count: int) -> T:
        """Return `function` of the model at each redshift node, or of `model` itself if its shape does not evolve.

        The nodes in mass do not depend on redshift, so `vmap` computes them once.
        """
        if not self.extra_redshift_count:
            return function(model)
        nodes = self.volume.build_redshift_nodes(redshift_count)
        return jax.vmap(lambda ln_1pz: function(model.evolve_to(ln_1pz)))(nodes)

    def _sum_over_grid(self, model: Population, grid: Grid, rule: MassRule) -> ExtendedTerms:
        size, count, error = grid.weights.shape[-1], grid.object_count, model.mass_error

        def evaluate_grid(model: Population) -> tuple[jax.Array, jax.Array, jax.Array]:
            nodes = build_mass_nodes(model, grid.log_l, rule)
            arguments = nodes.take_luminosities(size), grid.log_l[:size], grid.measured_mass
            if error.lines:
                log_n = jnp.stack([log_observed_density(error.select_line(w), *arguments) for w in error.wavelengths])
            else:
                log_n = log_observed_density(error, *arguments)
            log_phi = log_luminosity_function(nodes)
            # The grid's ends are the faintest and brightest object, so it is possible exactly when all objects are.
            possible = is_possible(log_phi[:size]).all()
            return log_n, jnp.concatenate([grid.interpolation @ log_phi[:size], log_phi[size:]]), possible

        log_n, log_phi, possible = self._map_redshifts(evaluate_grid, model, len(grid.weights))
        total = (grid.weights * log_n).sum() + count * model.black_holes.log_evolution(grid.mean_ln_1pz)
        expected, possible = self.volume.count_objects(model.black_holes, grid.volumes, log_phi), possible.all()
        return ExtendedTerms(jnp.where(possible, total, -jnp.inf), count, jnp.where(possible, expected, count))

    def _sum_over_objects(self, model: Population, rows: TracedRows, rule: MassRule, level_index: int) -> ExtendedTerms:
        log_n, weight = self._integrate_objects(model, rows, rule), rows["weight"]
        total = jnp.where((is_possible(log_n) | (weight == 0)).all(), (weight * log_n).sum(), -jnp.inf)
        return ExtendedTerms(total, weight.sum(), self._integrate_count(model, rule, level_index))

    def _integrate_objects(self, model: Population, rows: TracedRows, rule: MassRule) -> Float[Array, "object"]:
        def integrate_block(block: TracedRows) -> jax.Array:
            evolved = model.evolve_to(jnp.log1p(block["z"])) if self.extra_redshift_count else model
            log_l, error = block[LUMINOSITY_COLUMN], model.mass_error.select_rows(block)
            return log_observed_density(error, build_mass_nodes(evolved, log_l, rule), log_l, block["log_mbh"][None])[0]

        log_l = jnp.asarray(model.host_light.subtract(jnp.asarray(rows[LUMINOSITY_COLUMN])))
        log_n = _map_columns(integrate_block, rule, rows | {LUMINOSITY_COLUMN: log_l})
        return log_n + model.black_holes.log_evolution(jnp.log1p(rows["z"]))

    def _integrate_count(self, model: Population, rule: MassRule, level_index: int) -> Scalar:
        def integrate_block(log_l: jax.Array) -> jax.Array:
            return self._map_redshifts(
                lambda model: log_luminosity_function(build_mass_nodes(model, log_l, rule)),
                model,
                self._count_redshifts(level_index),
            ).T

        log_l, volumes = self.volume.build_uniform_rule(170)
        return self.volume.count_objects(model.black_holes, volumes, _map_columns(integrate_block, rule, log_l).T)


compute_log_densities = compile_program(PopulationLikelihood.compute_log_densities)


def _map_columns[Columns](function: Callable[[Columns], jax.Array], rule: MassRule, columns: Columns) -> jax.Array:
    """Apply `function` to `columns` in blocks, which are smaller if `rule` has more nodes for each row."""
    return map_in_blocks(function, columns, 8 if rule.offset_count else 64)
