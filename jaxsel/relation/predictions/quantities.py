"""The quantities that a fitted relation predicts."""

from collections.abc import Collection
from typing import Self, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxsel.counts import Counts, SurveyModel
from jaxsel.numerics.arrays import FloatLike
from jaxsel.numerics.conditionals import LinearGaussianConditional
from jaxsel.parts.eddington import LOG_EDDINGTON, Eddington
from jaxsel.parts.tree import convert_to_float64, is_fixed_at_zero
from jaxsel.programs import compile_program
from jaxsel.quantities import Axis, Density, Points, Quantity, TracedPoints
from jaxsel.relation.parts import RelationParts
from jaxsel.relation.predictions import axes, counter, integrals
from jaxsel.relation.predictions.new_galaxies import NewGalaxyMass

ULTRAVIOLET_COLUMN = "log_l2500"
MASS_FUNCTION_PARTS: tuple[str, ...] = ("relation", "imf", "hosts", "covariates")
ACTIVE_PARTS = (*MASS_FUNCTION_PARTS, "active_fraction")


def build_conditional(model: RelationParts, log_host: FloatLike, z: FloatLike) -> LinearGaussianConditional:
    """Return the mean and the scatter of the true log mass, at true hosts on the sample's IMF. It is traceable."""
    log10_1pz = jnp.log10(1 + z) if isinstance(z, jax.Array) else np.log10(1 + z)
    return model.relation.build_conditional(log_host - model.get_imf_offset(model.relation), log10_1pz)


class MeanRelation(Quantity[RelationParts]):
    description = "The mean true log_mbh at each true log_host, with any covariates at their pivots"
    part_names = ("relation", "imf")
    max_pair_count = 2_000_000

    def list_axes(self, model: RelationParts, rows: Points, given_names: Collection[str]) -> dict[str, Axis]:
        return {"log_host": axes.build_host_axis(model, rows), "z": axes.build_redshift_axis(model, rows)}

    def __call__(self, model: RelationParts, points: TracedPoints) -> jax.Array:
        return jnp.asarray(build_conditional(model, points["log_host"], points["z"]).offset)

    def compute_columns(self, model: RelationParts, points: TracedPoints) -> TracedPoints:
        return {"scatter": build_conditional(model, points["log_host"], points["z"]).scatter + 0 * points["z"]}


class RelationOffset(MeanRelation):
    description = "The mean true log_mbh at z, less that at z = 0, in dex"

    def list_axes(self, model: RelationParts, rows: Points, given_names: Collection[str]) -> dict[str, Axis]:
        z, log_host = axes.build_redshift_axis(model, rows), np.median(axes.get_measured_values(rows, "log_host"))
        return {
            "z": z._replace(
                default=Axis.build_grid((0, rows.get("z", z.default).max()), z.valid_range, margin=0).default
            ),
            "log_host": axes.build_host_axis(model, rows)._replace(default=log_host[None]),
        }

    def __call__(self, model: RelationParts, points: TracedPoints) -> jax.Array:
        return super().__call__(model, points) - super().__call__(model, points | {"z": 0 * points["z"]})


class MassFunction(Density[RelationParts]):
    description = "The number of black holes, active or not, per Mpc³ and dex"
    part_names = MASS_FUNCTION_PARTS

    @classmethod
    def build(cls, model: RelationParts) -> Self:
        counter.check_host_normalisation(model)
        return cls()

    def list_axes(self, model: RelationParts, rows: Points, given_names: Collection[str]) -> dict[str, Axis]:
        return {"log_mbh": axes.build_mass_axis(model, rows), "z": axes.build_redshift_axis(model, rows)}

    def __call__(self, model: RelationParts, points: TracedPoints) -> jax.Array:
        return integrals.compute_log_mass_function(model, points["log_mbh"], points["z"])

    def list_notes(self, model: RelationParts, rows: Points, points: Points) -> list[str]:
        return _check_redshifts(model, points["z"], "hosts")


class ActiveMassFunction(MassFunction):
    description = "The number of active black holes per Mpc³ and dex"
    part_names = ACTIVE_PARTS

    @classmethod
    def build(cls, model: RelationParts) -> Self:
        quantity = super().build(model)
        counter.check_duty_cycle(model)
        return quantity

    def __call__(self, model: RelationParts, points: TracedPoints) -> jax.Array:
        assert model.active_fraction is not None
        return super().__call__(model, points) + model.active_fraction.build_factor()(points["log_mbh"])

    def list_notes(self, model: RelationParts, rows: Points, points: Points) -> list[str]:
        return super().list_notes(model, rows, points) + _check_duty_cycle(model, rows, points["log_mbh"])


class EddingtonDistribution(Density[RelationParts]):
    description = "The probability of an active black hole's log_edd, per dex"
    part_names = ("eddington",)

    @classmethod
    def build(cls, model: RelationParts) -> Self:
        counter.check_ratio_normalisation(model)
        return cls()

    def list_axes(self, model: RelationParts, rows: Points, given_names: Collection[str]) -> dict[str, Axis]:
        log_mbh = np.median(axes.get_measured_values(rows, "log_mbh")) - model.mass_error.bias
        return {
            "log_edd": axes.build_ratio_axis(model, rows),
            "log_mbh": axes.build_mass_axis(model, rows)._replace(default=np.atleast_1d(log_mbh)),
            "z": axes.build_redshift_axis(model, rows),
        }

    def __call__(self, model: RelationParts, points: TracedPoints) -> jax.Array:
        eddington, log_mbh = model.eddington.evolve_to(jnp.log10(1 + points["z"])), points["log_mbh"]
        return eddington.log_density(points["log_edd"], log_mbh) - integrals.compute_log_ratio_integral(
            eddington, log_mbh
        )

    def list_notes(self, model: RelationParts, rows: Points, points: Points) -> list[str]:
        counter.check_ratio_normalisation(model)  # at the fitted slope
        return _check_redshifts(model, points["z"], "eddington")


class LuminosityFunction(Density[RelationParts]):
    description = "The number of active black holes per Mpc³ and dex of luminosity"
    part_names = (*ACTIVE_PARTS, "eddington")

    log_correction: float  # log L_bol − log L_2500
    has_mass_slope: bool = eqx.field(static=True)

    @classmethod
    def build(cls, model: RelationParts) -> Self:
        counter.check_ratio_normalisation(model)
        counter.check_host_normalisation(model)
        counter.check_duty_cycle(model)
        log_correction = model.survey.build_photometry(model.cosmology).convert(0.0, ULTRAVIOLET_COLUMN, "log_lbol")
        return cls(float(log_correction), not is_fixed_at_zero(model.eddington.mass_slope))

    def list_axes(self, model: RelationParts, rows: Points, given_names: Collection[str]) -> dict[str, Axis]:
        name, offset = (
            (ULTRAVIOLET_COLUMN, self.log_correction) if ULTRAVIOLET_COLUMN in given_names else ("log_lbol", 0)
        )
        return {name: axes.build_luminosity_axis(rows, offset), "z": axes.build_redshift_axis(model, rows)}

    def __call__(self, model: RelationParts, points: TracedPoints) -> jax.Array:
        log_lbol = points["log_lbol"] if "log_lbol" in points else points[ULTRAVIOLET_COLUMN] + self.log_correction
        return integrals.compute_log_luminosity_function(model, log_lbol, points["z"], self.has_mass_slope)

    def list_notes(self, model: RelationParts, rows: Points, points: Points) -> list[str]:
        counter.check_ratio_normalisation(model)
        log_lbol = points["log_lbol"] if "log_lbol" in points else points[ULTRAVIOLET_COLUMN] + self.log_correction
        notes = _check_redshifts(model, points["z"], "hosts", "eddington")
        return notes + _check_duty_cycle(model, rows, _estimate_masses(model, log_lbol))


class RelationCounts(Counts):
    luminosity_column = "log_lbol"

    def list_notes(self, model: SurveyModel, rows: Points, points: Points) -> list[str]:
        parts, own = cast(RelationParts, model), cast(counter.RelationCounter, self.counter)
        notes = _check_redshifts(parts, np.array(model.survey.z), "hosts", "eddington")
        if not parts.is_active:
            return notes
        counter.check_ratio_normalisation(parts)
        faint_limits = np.atleast_1d(own.flux_limit.selection.get_limits(own.z)[0])
        return notes + _check_duty_cycle(parts, rows, _estimate_masses(parts, faint_limits))


def _check_redshifts(model: RelationParts, z: np.ndarray, *keys: str) -> list[str]:
    """Raise InputError if a published part does not hold at `z`. Return the notes of those that are extrapolated."""
    return [note for key in keys for note in getattr(model, key).check_redshifts(z, key, "the prediction")[1:]]


def _estimate_masses(model: RelationParts, log_lbol: np.ndarray) -> np.ndarray:
    """Return the log masses that have these luminosities at a typical Eddington ratio."""
    return log_lbol - LOG_EDDINGTON - float(_estimate_log_ratio(convert_to_float64(model.eddington)))


@compile_program  # eagerly, each of its operations would be a program to load
def _estimate_log_ratio(eddington: Eddington) -> jax.Array:
    return eddington.build_factor().build_hints().guess.centre


def _check_duty_cycle(model: RelationParts, rows: Points, log_mbh: np.ndarray) -> list[str]:
    """Return a note if the duty cycle exceeds 1 in the fitted sample, or else at `log_mbh`."""
    return counter.describe_excess_duty_cycle(
        model, axes.get_measured_values(rows, "log_mbh")
    ) or counter.describe_excess_duty_cycle(model, log_mbh)


QUANTITIES: dict[str, type[Quantity]] = {
    "relation": MeanRelation,
    "offset": RelationOffset,
    "objects": NewGalaxyMass,
    "mass_function": MassFunction,
    "active_mass_function": ActiveMassFunction,
    "eddington_distribution": EddingtonDistribution,
    "luminosity_function": LuminosityFunction,
    "counts": RelationCounts,
}
