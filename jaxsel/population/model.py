"""The population model, for one survey or several."""

import copy
from collections.abc import Mapping
from typing import Self

import numpy as np

from jaxsel.errors import InputError, prefix_error_keys
from jaxsel.model import Fitting, Model, Observables, RowMask, Rows, Simulation, Simulator
from jaxsel.parts.base import ConfigTable, Part, setting
from jaxsel.parts.discs import BolometricDisc
from jaxsel.parts.host_light import HostLight
from jaxsel.parts.survey import Survey
from jaxsel.parts.tree import convert_to_float64
from jaxsel.population import quantities, vmax
from jaxsel.population.likelihood import PopulationLikelihood, compute_log_densities
from jaxsel.population.mass_error import LINE_WAVELENGTHS, VirialMassError
from jaxsel.population.mocks import PopulationMocks, PopulationSimulator
from jaxsel.population.population import LUMINOSITY_COLUMN, Population
from jaxsel.population.schema import PopulationSchema
from jaxsel.population.validation import check_observation, check_population
from jaxsel.quantities import BinnedEstimator, Quantity

QUANTITIES: Mapping[str, type[Quantity | BinnedEstimator]] = {
    "mass_function": quantities.MassFunction,
    "active_mass_function": quantities.MassFunction,
    "eddington_distribution": quantities.EddingtonDistribution,
    "luminosity_function": quantities.LuminosityFunction,
    "efficiency": quantities.RadiativeEfficiency,
    "counts": quantities.PopulationCounts,
    "vmax_mass_function": vmax.VmaxMassFunction,
    "vmax_eddington_distribution": vmax.VmaxEddingtonDistribution,
    "vmax_luminosity_function": vmax.VmaxLuminosityFunction,
}


class PopulationFitting(Fitting[Population]):
    evolution_parameters = (
        "black_holes.evolution",
        "black_holes.log_knee_z",
        "eddington.log_knee_z",
        "eddington.mean_z",
        "eddington.width_z",
    )
    default_start_count = 24

    def build_likelihood(self, rows: Rows) -> PopulationLikelihood:
        if not len(rows["z"]):
            raise InputError("no object is left in this bin. Widen survey.z or the flux limits.", "survey")
        return PopulationLikelihood.build(self.model, float(np.sum(rows["weight"])))

    def build_counter(self) -> PopulationLikelihood:
        return PopulationLikelihood.build(self.model, object_count=0)

    def list_unused_names(self, rows: Rows) -> tuple[str, ...]:
        error = self.model.mass_error
        present = np.asarray(error.identify_lines(rows))
        absent_lines = [f"lines.{name}" for name in error.lines if LINE_WAVELENGTHS[name] not in present]
        return tuple(f"mass_error.{key}" for key in (*error.list_unused_keys(), *absent_lines))

    def find_impossible_at_start(self, rows: Rows) -> RowMask:
        likelihood, start = self.build_likelihood(rows), convert_to_float64(self.model)
        return np.isinf(compute_log_densities(likelihood, start, rows))


class PopulationSimulation(Simulation[Population, PopulationMocks]):
    def build_simulator(self, settings: PopulationMocks, constants: Mapping[str, float]) -> PopulationSimulator:
        return PopulationSimulator.build(self.model, settings)

    def build_replicator(self, rows: Rows) -> Simulator:
        return PopulationSimulator.build(self.model, PopulationMocks(), rows)

    def list_observables(self, rows: Rows) -> Observables:
        return Observables([LUMINOSITY_COLUMN, "log_mbh", "z"], [])


class PopulationSample(Part):
    """The parts that one of several surveys overrides. All observe the same population."""

    survey: Survey | None = setting(None, description="This sample's redshifts, area and flux limits.")
    mass_error: VirialMassError | None = setting(None, description="The scatter and bias of this sample's masses.")
    host_light: HostLight | None = setting(None, description="The host galaxies' contribution in this sample.")


class PopulationModel(Population, Model):
    """Quasars in luminosity, measured mass and redshift, from a mass function, Eddington ratios and a disc.

    Its constructor takes the top-level keys of a config with `model = "population"`.

    Raises:
        InputError: If the survey lacks `z` or `area_deg2`, a part has a key that only the relation model supports,
            the disc and `efficiency` do not match, or the ranges of mass and Eddington ratio are invalid.
    """

    kind = "population"
    mock_settings = PopulationMocks

    samples: dict[str, PopulationSample] = setting(
        default_factory=dict, description="Several surveys to fit together, each with the parts that it overrides."
    )

    @classmethod
    def find_outdated_keys(cls, keys: ConfigTable, change: ConfigTable) -> set[str]:
        """A change to a bolometric disc discards the `efficiency` table."""
        disc = change.get("disc")
        return {"efficiency"} if isinstance(disc, Mapping) and disc.get("kind") == BolometricDisc.kind else set()

    def __check_init__(self) -> None:
        check_population(self)
        if not self.samples:
            check_observation(self)
            return
        if self.eddington.per_sample:
            raise InputError("the samples of a population share one distribution. Remove it.", "eddington.per_sample")
        sharing = {name: sample for name, sample in self.samples.items() if sample.survey is None}
        if len(sharing) > 1 and any(sample.mass_error for sample in sharing.values()):
            raise InputError(
                f"{' and '.join(sharing)} share `survey`, so each is expected to hold all of its objects. Give each "
                "its own survey or, for the emission lines of one survey, use mass_error.lines.",
                "samples",
            )
        for name, model in self.split_by_sample().items():
            with prefix_error_keys(f"samples.{name}"):
                check_observation(model)

    @property
    def schema(self) -> PopulationSchema:
        return PopulationSchema(self)

    @property
    def fitting(self) -> PopulationFitting:
        return PopulationFitting(self)

    @property
    def simulation(self) -> PopulationSimulation:
        return PopulationSimulation(self)

    def list_quantities(self) -> Mapping[str, type[Quantity | BinnedEstimator]]:
        return QUANTITIES

    def split_by_sample(self) -> Mapping[str, Self]:
        return {name: self._apply_sample(sample) for name, sample in self.samples.items()} or super().split_by_sample()

    def _apply_sample(self, sample: PopulationSample) -> Self:
        """Return the model of one sample. This skips the constructor, whose checks cannot be traced."""
        model = copy.copy(self)
        vars(model).update({key: part for key, part in vars(sample).items() if part is not None}, samples={})
        return model
