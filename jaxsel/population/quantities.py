"""The functions that a fitted population predicts. They are intrinsic: free of selection and of mass errors."""

from collections.abc import Callable, Collection
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxsel.counts import Counts
from jaxsel.errors import InputError
from jaxsel.numerics.arrays import JaxFloat
from jaxsel.numerics.chebyshev import gauss_legendre
from jaxsel.numerics.special import log_sum_exp
from jaxsel.parts.eddington import LOG_EDDINGTON
from jaxsel.parts.efficiency import LOG_EFFICIENCY_RANGE
from jaxsel.population.masses import MassRule, build_mass_nodes, is_possible, log_luminosity_function
from jaxsel.population.objects import derive_columns
from jaxsel.population.population import LUMINOSITY_COLUMN, Population
from jaxsel.quantities import Axis, Density, Points, Quantity, TracedPoints

NODE_COUNT = 96  # across a whole range of mass or of Eddington ratio
CONSTRAINED_QUANTILES = (0.01, 0.99)  # of a column that mass errors broaden
MIN_GROUP_SIZE, MAX_GROUP_COUNT = 200, 8  # of the groups in redshift that set `in_data_range`
LOG_UNDERFLOW = -800.0  # a finite ln 0, so that bands stay defined where no quasar has a luminosity


def build_axis(model: Population, rows: Points, name: str) -> Axis:
    """Return the axis of a true mass, Eddington ratio or luminosity, with the range that `rows` constrain."""
    log_lbol_range = np.add(model.black_holes.range, model.eddington_range) + LOG_EDDINGTON
    luminosity_key = "the luminosities that black_holes.range and eddington.range allow"
    (low, high), range_key = {
        "log_mbh": (model.black_holes.range, "black_holes.range"),
        "log_edd": (model.eddington_range, "eddington.range"),
        "log_lbol": (log_lbol_range, luminosity_key),
        LUMINOSITY_COLUMN: (model.scan_luminosities().log_l_range, luminosity_key),
    }[name]
    first, last = _find_data_range(model, rows, name).clip(low, high)
    return Axis.build_grid((first, last), (low, high), range_key)


def _find_data_range(model: Population, rows: Points, name: str) -> Float[np.ndarray, "2"]:
    bias = model.mass_error.select_rows(rows).compute_bias(model.host_light.subtract(rows[LUMINOSITY_COLUMN]))
    values = derive_columns(model, rows | {"log_mbh": rows["log_mbh"] - np.asarray(bias)})[name]
    return np.quantile(values, CONSTRAINED_QUANTILES if name in ("log_mbh", "log_edd") else (0, 1))


def choose_luminosity_column(given_names: Collection[str]) -> str:
    return "log_lbol" if "log_lbol" in given_names else LUMINOSITY_COLUMN


class _SpaceDensity(Density[Population]):
    """A projection of n(μ, log λ, z)."""

    part_names = ("black_holes", "eddington")
    is_linearised = True

    evolves: bool = eqx.field(static=True)

    @classmethod
    def build(cls, model: Population) -> Self:
        return cls(model.evolves)

    def find_constrained(
        self, model: Population, fitted: Population, rows: Points, points: Points
    ) -> Bool[np.ndarray, "point"]:
        """Compare each point with the lowest values at a similar redshift, since a flux limit moves with redshift."""
        order = np.argsort(rows["z"])
        groups = np.array_split(order, np.clip(len(order) // MIN_GROUP_SIZE, 1, MAX_GROUP_COUNT))
        tables = [{name: column[group] for name, column in rows.items()} for group in groups]
        indices = np.searchsorted([table["z"][0] for table in tables[1:]], points["z"])
        mask = np.ones(len(indices), bool)
        for name in points.keys() - {"z"}:
            mask &= points[name] >= np.array([_find_data_range(fitted, table, name)[0] for table in tables])[indices]
        return mask

    def list_notes(self, model: Population, rows: Points, points: Points) -> list[str]:
        return model.eddington.check_redshifts(points["z"], "eddington")

    def _evolve(self, model: Population, points: TracedPoints) -> tuple[Population, jax.Array]:
        """Return the population with its shape at each point's redshift, and ln of its density evolution."""
        ln_1pz = jnp.log1p(points["z"])
        return model.evolve_to(ln_1pz) if self.evolves else model, model.black_holes.log_evolution(ln_1pz)


class MassFunction(_SpaceDensity):
    description = "Active black holes per Mpc³ and dex of true mass, over all of eddington.range"

    def list_axes(self, model: Population, rows: Points, given_names: Collection[str]) -> dict[str, Axis]:
        return {"log_mbh": build_axis(model, rows, "log_mbh"), "z": Axis.build_redshift(rows["z"])}

    def __call__(self, model: Population, points: TracedPoints) -> Float[Array, "point"]:
        model, log_evolution = self._evolve(model, points)
        return log_evolution + _integrate_over_eddington(model, points["log_mbh"])


class EddingtonDistribution(_SpaceDensity):
    description = (
        "Active black holes per Mpc³ and dex of true Eddington ratio, over all of black_holes.range; or, at a given "
        "log_mbh, their fraction per dex"
    )

    def list_axes(self, model: Population, rows: Points, given_names: Collection[str]) -> dict[str, Axis]:
        names = ("log_edd", "log_mbh") if "log_mbh" in given_names else ("log_edd",)
        return {name: build_axis(model, rows, name) for name in names} | {"z": Axis.build_redshift(rows["z"])}

    def __call__(self, model: Population, points: TracedPoints) -> Float[Array, "point"]:
        (model, log_evolution), log_edd = self._evolve(model, points), points["log_edd"]
        if "log_mbh" in points:
            return model.log_density(points["log_mbh"], log_edd) - _integrate_over_eddington(model, points["log_mbh"])
        return log_evolution + _integrate(lambda log_mbh: model.log_density(log_mbh, log_edd), *model.black_holes.range)


class LuminosityFunction(_SpaceDensity):
    description = "Quasars per Mpc³ and dex of luminosity, without host light"

    rule: MassRule = eqx.field(static=True)

    @classmethod
    def build(cls, model: Population) -> Self:
        has_scatter = model.has_efficiency_scatter
        return cls(
            model.evolves, MassRule(20, 6 * has_scatter, model.scan_luminosities().is_non_monotonic or has_scatter)
        )

    def list_axes(self, model: Population, rows: Points, given_names: Collection[str]) -> dict[str, Axis]:
        name = choose_luminosity_column(given_names)
        return {name: build_axis(model, rows, name), "z": Axis.build_redshift(rows["z"])}

    def __call__(self, model: Population, points: TracedPoints) -> Float[Array, "point"]:
        model, log_evolution = self._evolve(model, points)
        if LUMINOSITY_COLUMN in points:
            log_phi = log_luminosity_function(build_mass_nodes(model, points[LUMINOSITY_COLUMN], self.rule))
            return jnp.where(is_possible(log_phi), log_evolution + log_phi, LOG_UNDERFLOW)
        log_eddington_mass = points["log_lbol"] - LOG_EDDINGTON  # the mass that has this luminosity at λ = 1
        high, low = ((log_eddington_mass - end).clip(*model.black_holes.range) for end in model.eddington_range)
        log_phi = _integrate(lambda log_mbh: model.log_density(log_mbh, log_eddington_mass - log_mbh), low, high)
        return jnp.maximum(log_evolution + log_phi, LOG_UNDERFLOW)


class RadiativeEfficiency(Quantity[Population]):
    description = "The median radiative efficiency ε at each true mass"
    part_names = ("efficiency",)

    @classmethod
    def build(cls, model: Population) -> Self:
        if model.efficiency is None:
            raise InputError(f"a disc of kind {model.disc.kind!r} has no efficiency. Fit a thermal disc.", "disc.kind")
        return cls()

    def list_axes(self, model: Population, rows: Points, given_names: Collection[str]) -> dict[str, Axis]:
        return {"log_mbh": build_axis(model, rows, "log_mbh")}

    def __call__(self, model: Population, points: TracedPoints) -> Float[Array, "point"]:
        assert model.efficiency is not None
        return model.efficiency.compute_unclipped(points["log_mbh"])  # so that a fit's band is not empty at a clip

    def transform(self, values: np.ndarray) -> np.ndarray:
        return 10 ** values.clip(*LOG_EFFICIENCY_RANGE)

    def compute_columns(self, model: Population, points: TracedPoints) -> TracedPoints:
        assert model.efficiency is not None
        return {"scatter": jnp.full_like(points["log_mbh"], model.efficiency.scatter)}


class PopulationCounts(Counts):
    luminosity_column = LUMINOSITY_COLUMN
    is_linearised = True


def _integrate_over_eddington(model: Population, log_mbh: jax.Array) -> jax.Array:
    """Return ln ∫ n dlog λ. The Eddington ratios are not normalised, so neither factor of n has a meaning alone."""
    return _integrate(lambda log_edd: model.log_density(log_mbh, log_edd), *model.eddington_range)


def _integrate(log_integrand: Callable[[jax.Array], jax.Array], low: JaxFloat, high: JaxFloat) -> jax.Array:
    """Return ln of the integral from `low` to `high`, at each point."""
    unit_nodes, weights = (values[:, None] for values in gauss_legendre(NODE_COUNT))
    width = jnp.subtract(high, low)
    return log_sum_exp(log_integrand(jnp.add(low, width * unit_nodes)), weights) + jnp.log(width)
