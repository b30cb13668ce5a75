"""The black-hole mass of a galaxy that was not fitted, given its measured host."""

import dataclasses
from collections.abc import Callable, Collection
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri

from jaxsel.quantities import DEVIATE, Axis, Points, Quantity, TracedPoints
from jaxsel.relation.measurements import get_errors, group_by_kind
from jaxsel.relation.parts import RelationParts
from jaxsel.relation.predictions import axes, integrals
from jaxsel.relation.validation import check_convergence
from jaxsel.relation.variants import LikelihoodVariant

MAX_STEP_COUNT = 15  # of the search for a quantile
DEVIATE_TOLERANCE = 1e-6
MAX_DEVIATE = 5.5  # beyond which the cumulative probability is no more precise than the quadrature


class NewGalaxyMass(Quantity[RelationParts]):
    """A quantile of p(μ | s_obs) ∝ ∫ Φ K g ds. The galaxy is not selected by its nucleus."""

    description = "The true log_mbh of each galaxy, with its errors, the intrinsic scatter and the fit's uncertainty"
    part_names = ("relation", "imf", "hosts", "covariates", "method")
    max_pair_count = 50_000
    is_random = True

    variant: LikelihoodVariant | None = eqx.field(static=True, default=None)  # set by `adapt_to`
    units: dict[str, float] = eqx.field(default_factory=dict)  # of a plain regression's axes, by column

    @classmethod
    def select_data_columns(cls, model: RelationParts, names: Collection[str]) -> list[str]:
        return [
            name for name in names if "host" in name.split("_") or name.removesuffix("_err") in ("z", *model.covariates)
        ]

    def list_axes(self, model: RelationParts, rows: Points, given_names: Collection[str]) -> dict[str, Axis]:
        return {"log_host": axes.build_host_axis(model, rows), "z": axes.build_redshift_axis(model, rows)}

    def adapt_to(self, model: RelationParts, rows: Points, points: Points) -> Self:
        (kind,) = group_by_kind(points | {"weight": np.ones_like(points["z"])}, "log_host", False, merge=True)
        variant = integrals.build_unselected_variant(
            kind, model.method_definition.uses_hosts and model.hosts is not None
        )
        check_convergence(model, variant, points["z"], is_flux_limited=False)
        spreads = {name: axes.get_measured_values(rows, name).std() for name in ("log_host", "log_mbh")}
        units = {f"{name}_unit": float(spread or 1.0) for name, spread in spreads.items() if model.is_scale_free}
        return dataclasses.replace(self, variant=variant, units=units)

    def list_notes(self, model: RelationParts, rows: Points, points: Points) -> list[str]:
        assert self.variant is not None
        hosts = model.hosts if self.variant.uses_hosts else None
        return hosts.check_redshifts(points["z"], "hosts", "the prediction")[1:] if hosts else []

    def __call__(self, model: RelationParts, points: TracedPoints) -> jax.Array:
        variant, ones = self.variant, jnp.ones_like(points["z"])
        assert variant is not None
        constants = {"weight": 1.0} | self.units | {f"{name}_err": 0.0 for name in model.covariates}
        rows = {name: value * ones for name, value in constants.items()} | points
        line = model.relation.build_conditional(
            rows["log_host"] - model.get_imf_offset(model.relation), jnp.log10(1 + rows["z"])
        )
        centre = line.offset + sum(
            part.coefficient * (rows[name] - part.pivot) for name, part in model.covariates.items()
        )
        scale = jnp.hypot(line.scatter, line.gain * jnp.maximum(*get_errors(rows, "log_host")))
        log_total = integrals.compute_log_cumulative(
            model, variant, rows | {"log_mbh": jnp.asarray(centre)}, is_bounded=False
        )

        def compute_deviate(log_mbh: jax.Array) -> jax.Array:
            log_below = integrals.compute_log_cumulative(model, variant, rows | {"log_mbh": log_mbh}, is_bounded=True)
            return ndtri(jnp.exp(jnp.minimum(log_below - log_total, 0))).clip(-MAX_DEVIATE, MAX_DEVIATE)

        target = points[DEVIATE].clip(-MAX_DEVIATE + 0.5, MAX_DEVIATE - 0.5)
        return _invert_increasing(compute_deviate, target, centre + scale * target, scale)


def _invert_increasing(
    function: Callable[[jax.Array], jax.Array], target: jax.Array, start: jax.Array, scale: jax.Array
) -> jax.Array:
    """Solve function(x) = `target` by secants inside a bracket, for a function whose slope is about 1 / `scale`."""

    def take_step(state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        index, x, previous_x, previous_residual, low, high = state
        residual = function(x) - target
        low, high = jnp.where(residual < 0, x, low), jnp.where(residual < 0, high, x)
        slope = jnp.where(index == 0, 1 / scale, (residual - previous_residual) / (x - previous_x))
        max_step = scale * 3.0 ** (index + 1)
        secant = x - (residual / jnp.where(slope > 0, slope, 1e-300)).clip(-max_step, max_step)
        proposal = jnp.where((low <= secant) & (secant <= high), secant, (low + high) / 2)
        return index + 1, jnp.where(abs(residual) < DEVIATE_TOLERANCE, x, proposal), x, residual, low, high

    def is_unfinished(state: tuple[jax.Array, ...]) -> jax.Array:
        return (state[0] < MAX_STEP_COUNT) & (abs(state[3]) >= DEVIATE_TOLERANCE).any()

    infinity = jnp.full_like(start, jnp.inf)
    state: tuple[jax.Array, ...] = jnp.array(0), start, start, infinity, -infinity, infinity
    return jax.lax.while_loop(is_unfinished, take_step, state)[1]
