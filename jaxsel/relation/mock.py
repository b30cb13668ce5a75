"""Mock surveys under the relation model."""

import dataclasses
import functools
import re
from collections.abc import Mapping
from typing import Self, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from jaxsel.errors import InputError
from jaxsel.model import Simulator, TracedRows
from jaxsel.numerics.arrays import FloatLike
from jaxsel.numerics.interpolation import interpolate_multilinear
from jaxsel.numerics.quadrature import CompositeGaussRule
from jaxsel.numerics.quantiles import locate_deviate, tabulate_grid_quantiles
from jaxsel.parts import limits
from jaxsel.parts.base import Range, option, setting
from jaxsel.parts.eddington import LOG_EDDINGTON, PIVOT_MASS
from jaxsel.parts.mock import MockSettings
from jaxsel.programs import compile_program
from jaxsel.relation.draws.observation import (
    count_covariate_deviates,
    draw_covariates,
    draw_measurements,
    split_if_needed,
)
from jaxsel.relation.draws.quantile_tables import QuantileTables, RatioDensity, draw_deviates
from jaxsel.relation.factors.broad_lines import build_broad_line_ratios, build_broad_line_selection
from jaxsel.relation.factors.columns import add_derived_columns
from jaxsel.relation.factors.terms import Terms
from jaxsel.relation.flux_limit import FluxLimit
from jaxsel.relation.measurements import NORMAL
from jaxsel.relation.methods import METHODS
from jaxsel.relation.parts import RelationParts
from jaxsel.relation.validation import HOSTS_HINT, check_combinations, check_convergence, has_flux_limit
from jaxsel.relation.variants import LikelihoodVariant, group_by_variant

MAX_SIZE = 10_000_000
MAX_DEPTH_COUNT = 16
REDSHIFT_NODE_COUNT = 129
AXIS_COLUMNS = ("log_host", "log_mbh")
ERROR_COLUMNS = [f"{column}_err{side}" for column in AXIS_COLUMNS for side in ("", "_lo", "_hi")]


class RelationMock(MockSettings):
    """The `mock` table of the relation model."""

    size: int = option(100, ge=1, le=MAX_SIZE, description="The number of objects in each mock.")
    z: float | Range | None = setting(
        None,
        description="One redshift, or [low, high] to draw them by volume. By default, data.columns.z or survey.z.",
        **limits.REDSHIFT,
    )
    log_host_err: float | None = setting(
        None, ge=0, unit="dex", description="The error of each host. By default, data.columns.log_host_err, or 0."
    )
    stated_host_err: float | None = setting(
        None, ge=0, unit="dex", description="The host error written in the mock's table, if it is not the true one."
    )
    true_eddington: bool = option(False, description="Whether the mock includes the true log_edd.")
    luminosities: bool = option(True, description="Whether the mock includes log_lbol.")
    virial: tuple[float, ...] = setting(
        (),
        description="Replaces survey.virial in the mocks.",
        ge=-20,
        le=20,
    )
    log_lbol_min: tuple[float, ...] = setting(
        (),
        ge=30,
        le=50,
        unit="log erg/s",
        description=f"The depths of up to {MAX_DEPTH_COUNT} fields. Objects take them in turn, as their own limits.",
    )

    def __check_init__(self) -> None:
        if self.z is not None and not np.all(np.diff([self.z]) > 0):
            raise InputError(f"must be a redshift, or [low, high], not {self.z}.", "z")
        if self.virial and len(self.virial) != 2:
            raise InputError(f"must be two numbers, [a, b], not {list(self.virial)}.", "virial")
        if (count := len(self.log_lbol_min)) > MAX_DEPTH_COUNT:
            raise InputError(f"must be at most {MAX_DEPTH_COUNT} numbers, not {count}.", "log_lbol_min")


class SurveySimulator(Simulator):
    """Draws the objects that a survey detects. `tables` has a row for each depth and each node in redshift."""

    model: RelationParts
    settings: RelationMock
    constants: dict[str, float]  # the errors, and any flux limit, that all objects have
    flux_limit: FluxLimit
    variant: LikelihoodVariant = eqx.field(static=True)
    z_nodes: Float[np.ndarray, "node"]
    tables: QuantileTables | None = None  # set by `build`
    z_quantiles: Float[Array, "depth deviate"] | None = None  # None for a single redshift

    @classmethod
    def build(cls, model: RelationParts, settings: RelationMock, constants: Mapping[str, float]) -> Self:
        z = next((z for z in (settings.z, constants.get("z"), model.survey.z) if z is not None), None)
        constants = _select_constants(model, settings, constants)
        if settings.virial:
            model = dataclasses.replace(model, survey=dataclasses.replace(model.survey, virial=settings.virial))
        _check_mock(model, settings, z, has_flux_limit(model, constants))
        z_nodes = np.atleast_1d(z or 0.0).astype(float)
        if len(z_nodes) > 1:
            model = dataclasses.replace(model, survey=dataclasses.replace(model.survey, z=cast(Range, z)))
            z_nodes = np.linspace(z_nodes[0], z_nodes[1], REDSHIFT_NODE_COUNT)
        model = dataclasses.replace(model, method="joint")
        one_row = {name: np.full(1, value) for name, value in (constants | {"weight": 1.0}).items()}
        one_row |= {"log_host": np.zeros(1), "log_mbh": np.zeros(1)}
        check_combinations(model, one_row)
        (variant,) = group_by_variant(model, one_row)
        settings = dataclasses.replace(settings, truth={}, z=None)  # so that they do not change the compiled program
        simulator = _add_tables(cls(model, settings, constants, FluxLimit.build(model), variant, z_nodes))
        if not np.isfinite(simulator.tables.marginal).all() or np.asarray(simulator.tables.log_norms).max() < -300:
            raise InputError("no object of the true model passes the survey's limits. Widen them.", "mock")
        return simulator

    def __call__(self, key: PRNGKeyArray) -> TracedRows:
        assert self.tables is not None
        settings, size, is_exact = self.settings, self.settings.size, self.variant.is_exact
        extra_count = count_covariate_deviates(len(self.model.covariates)) + bool(self.tables.component_shape)
        count = 6 + extra_count if self.z_quantiles is not None or extra_count else 3 if is_exact else 5
        deviates = draw_deviates(key, count, size)
        depth = jnp.arange(size) % len(settings.log_lbol_min) if settings.log_lbol_min else jnp.zeros((), jnp.int32)
        if self.z_quantiles is None:
            z, table_row = jnp.full(size, self.z_nodes[0]), depth
        else:
            z = interpolate_multilinear(
                self.z_quantiles, depth, locate_deviate(deviates[5], self.z_quantiles.shape[-1])
            )
            table_row = depth * REDSHIFT_NODE_COUNT + (z - self.z_nodes[0]) / (self.z_nodes[1] - self.z_nodes[0])
        components = self.tables.choose_components(table_row, deviates[-1])
        true = self.tables.draw(table_row, components, deviates)
        columns, rows = self._build_rows(z, depth, true)
        if "log_edd" in true:
            log_lbol = true["log_mbh"] + true["log_edd"] + LOG_EDDINGTON
            if "log_lbol_min" in rows:  # interpolation in redshift can put an object just outside a limit
                log_lbol_max = rows.get("log_lbol_max", jnp.inf)
                log_lbol = jnp.clip(log_lbol, rows["log_lbol_min"] + 1e-5, log_lbol_max - 1e-5)
            columns |= {"log_lbol": log_lbol} if settings.luminosities else {}
            columns |= {"log_edd": log_lbol - LOG_EDDINGTON - true["log_mbh"]} if settings.true_eddington else {}
        if self.model.survey.fwhm_min is not None:
            rows["log_mbh_min"] = self.model.survey.compute_min_virial_mass(log_lbol)
        rows["log_mbh"] += self.model.mass_error.bias
        terms = self._build_terms(rows)
        columns |= (
            {name: rows[name] for name in AXIS_COLUMNS}
            if is_exact
            else draw_measurements(terms, components, deviates[3:5])
        )
        columns |= draw_covariates(terms, components, deviates[6:])
        if self.model.survey.fwhm_min is not None:
            columns["fwhm"] = self.model.survey.fwhm_min * 10 ** (0.5 * (columns["log_mbh"] - rows["log_mbh_min"]))
        if settings.stated_host_err is not None:
            columns |= {n: jnp.full(size, settings.stated_host_err) for n in columns if n.startswith("log_host_err")}
        return columns

    def _build_rows(
        self, z: jax.Array, depth: jax.Array, values: Mapping[str, FloatLike]
    ) -> tuple[TracedRows, TracedRows]:
        """Return the columns that are not drawn, and all the columns that `Terms` needs."""
        columns = {"z": z} | {name: jnp.full_like(z, value) for name, value in self.constants.items()}
        columns["weight"] = jnp.ones_like(z)
        if self.settings.log_lbol_min:
            columns["log_lbol_min"] = jnp.array(self.settings.log_lbol_min)[depth]
        true = {name: jnp.broadcast_to(value, z.shape) for name, value in values.items()}
        return columns, add_derived_columns(self.model, columns | true, self.flux_limit)

    def _build_terms(self, rows: TracedRows) -> Terms:
        return Terms(self.model, self.variant, rows, self.flux_limit, CompositeGaussRule(4))


def _select_constants(model: RelationParts, settings: RelationMock, constants: Mapping[str, float]) -> dict[str, float]:
    """Return the errors and the flux limit of the mock's objects. `settings` overrides `constants`."""
    covariate_errors = {f"{name}_err": 0.0 for name in model.covariates}
    known_names = {*ERROR_COLUMNS, *covariate_errors, "error_correlation", "log_lbol_err", "log_lbol_min"}
    for name in constants.keys() - known_names:
        if re.search("_(err|lower|upper)", name):
            raise InputError("mocks take errors in dex, such as log_host_err.", f"data.columns.{name}")
    selected = covariate_errors | {name: value for name, value in constants.items() if name in known_names}
    if not abs(correlation := selected.get("error_correlation", 0)) < 1:
        raise InputError(f"must be between −1 and 1, not {correlation:g}.", "data.columns.error_correlation")
    if settings.true_eddington and selected.get("log_lbol_err"):
        raise InputError("is not built for luminosities with errors. Remove one of the two.", "mock.true_eddington")
    if settings.log_host_err is not None:
        selected = {name: value for name, value in selected.items() if not name.startswith("log_host_err")}
        selected["log_host_err"] = settings.log_host_err
    if settings.log_lbol_min:
        selected["log_lbol_min"] = min(settings.log_lbol_min)
    if not any(name.startswith("log_host_err") for name in selected):
        selected["log_host_err"] = 0.0
    return selected


def _check_mock(model: RelationParts, settings: RelationMock, z: float | Range | None, is_flux_limited: bool) -> None:
    """Raise InputError unless the model and the settings define a normalisable population at redshift `z`."""
    survey = model.survey
    if model.hosts is None:
        raise InputError(f"mocks are drawn from the host function. {HOSTS_HINT}", "hosts")
    if not model.hosts.list_components():
        raise InputError("is required for mocks, which have no data to choose them from.", "hosts.components")
    if z is None and model.needs_z:
        raise InputError("is required: a redshift, or [low, high].", "mock.z")
    if z is not None and survey.z and not (survey.z[0] <= np.min(z) < survey.z[1] and np.max(z) <= survey.z[1]):
        raise InputError(f"must lie inside survey.z, {list(survey.z)}.", "mock.z")
    survey.check_redshifts(z, "mock.z")
    model.hosts.check_redshifts(z, "hosts")
    model.eddington.check_redshifts(z, "eddington")
    if survey.fwhm_min is not None and not (survey.virial and model.is_active and survey.log_mbh_range is None):
        raise InputError(
            "a mock with survey.fwhm_min needs [a, b] of log M = a + b (log L_bol − 44) + 2 log(FWHM / 1000 km/s), "
            "Eddington ratios, and no survey.log_mbh_range.",
            "survey.virial",
        )
    variant = LikelihoodVariant(METHODS["joint"], NORMAL, NORMAL, has_luminosity=False, has_mass_slope=False)
    check_convergence(model, variant, np.atleast_1d(z or 0.0), is_flux_limited)
    if getattr(model.eddington, "slope", 0.0) <= -1 and model.eddington.range is None and not is_flux_limited:
        raise InputError("with a slope of −1 or less and no flux limit, mocks need a lower bound.", "eddington.range")


def _choose_origins(model: RelationParts) -> dict[str, FloatLike]:
    """Return a typical host and mass, and in a plain regression the spread of each, as the columns of one object."""
    relation = model.relation
    if not (model.is_scale_free and model.hosts):
        return {"log_host": relation.pivot, "log_mbh": PIVOT_MASS}
    normals = model.hosts.list_components()
    means, widths = (jnp.array([getattr(part, name) for part in normals]) for name in ("mean", "width"))
    host, host_unit = means.mean() + model.hosts.shift, jnp.hypot(widths.max(), means.std())
    mass, slope, scatter = relation.build_conditional(host, 0.0)
    for part in model.covariates.values():
        mass += part.coefficient * (part.mean + part.slope * (host - relation.pivot) - part.pivot)
        scatter = jnp.hypot(scatter, part.coefficient * part.width)
    mass_unit = jnp.hypot(scatter, slope * host_unit)
    return {"log_host": host, "log_mbh": mass, "log_host_unit": host_unit, "log_mbh_unit": mass_unit}


@compile_program
def _add_tables(simulator: SurveySimulator) -> SurveySimulator:
    model, z = simulator.model, simulator.z_nodes
    depths = jnp.arange(len(simulator.settings.log_lbol_min) or 1)
    nodes = jnp.tile(z, len(depths)), jnp.repeat(depths, len(z))
    _, rows = simulator._build_rows(*nodes, _choose_origins(model))
    terms = split_if_needed(simulator._build_terms(rows))
    integrand = terms.build_denominator()
    ratios: RatioDensity | None = terms.build_activity().build_selected_ratios if model.is_active else None
    if model.survey.fwhm_min is not None:
        ratios = functools.partial(build_broad_line_ratios, terms)
        integrand = integrand._replace(mass=build_broad_line_selection(terms))
    tables = QuantileTables.build(terms, integrand, ratios)
    simulator = dataclasses.replace(simulator, tables=tables)
    if len(z) == 1:
        return simulator
    log_norm = jax.nn.logsumexp(tables.log_norms, 1).reshape(-1, len(z))
    # Where a faint and a bright limit cross, part of the cell beside the last empty node is empty too.
    is_empty = jnp.pad(log_norm < log_norm.max(1, keepdims=True) - 200, ((0, 0), (1, 1)))
    log_norm = jnp.where(is_empty[:, :-2] | is_empty[:, 2:], -jnp.inf, log_norm)
    log_counts = log_norm + jnp.log(simulator.flux_limit.selection.volume(z) + 1e-300)
    log_counts += model.hosts.compute_log_scale(jnp.asarray(z))  # type: ignore[union-attr]
    return dataclasses.replace(
        simulator, z_quantiles=tabulate_grid_quantiles(jnp.asarray(z)[:, None], log_counts.T)[0].T
    )
