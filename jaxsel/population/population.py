"""The parts that describe a population of quasars and the survey that selects it."""

import dataclasses
from typing import NamedTuple, Self

import equinox as eqx
import jax
import numpy as np

from jaxsel.errors import InputError
from jaxsel.numerics.arrays import FloatLike
from jaxsel.numerics.special import LN10
from jaxsel.parts.base import Part, Range, setting
from jaxsel.parts.black_holes import BlackHoles
from jaxsel.parts.cosmology import Cosmology
from jaxsel.parts.discs import BolometricDisc, Disc, ThermalDisc
from jaxsel.parts.eddington import LOG_EDDINGTON, Eddington
from jaxsel.parts.efficiency import Efficiency
from jaxsel.parts.free import ResolvedFree
from jaxsel.parts.host_light import HostLight, NoHostLight
from jaxsel.parts.selection import Selection
from jaxsel.parts.survey import FULL_SKY_DEG2, Survey
from jaxsel.parts.tree import is_fixed_at_zero, iter_parameters
from jaxsel.population.mass_error import VirialMassError

LUMINOSITY_COLUMN = "log_l2500"
DEFAULT_EDDINGTON_RANGE = (-2.0, 0.0)
CORRECTION_TOLERANCE = 0.002  # dex between the bolometric corrections of the disc and of the survey


class LuminosityScan(NamedTuple):
    """The luminosities of a population, with its free parameters anywhere inside given ranges."""

    log_l_range: Range
    is_non_monotonic: bool  # whether, on the efficiency's relation, luminosity at fixed λ can decrease with mass


class Population(Part):
    """The base class of `PopulationModel`, on which the rest of the package depends."""

    efficiency: Efficiency | None = setting(
        None, kw_only=True, description="The radiative efficiency as a function of mass. A bolometric disc has none."
    )
    black_holes: BlackHoles = setting(description="The mass function of active black holes.")
    eddington: Eddington = setting(description="The distribution of Eddington ratios.")
    mass_error: VirialMassError = setting(description="The scatter and bias of the measured masses.")
    disc: Disc = setting(description="The accretion disc, which gives the luminosity at 2500 Å.")
    survey: Survey = setting(description="The redshift bin, area and flux limits of the sample.")
    host_light: HostLight = setting(
        default_factory=NoHostLight, description="The host galaxy's contribution to the luminosity. By default, none."
    )
    cosmology: Cosmology = setting(default_factory=Cosmology, description="The cosmology of distances and volumes.")

    @property
    def eddington_range(self) -> Range:
        return self.eddington.range or DEFAULT_EDDINGTON_RANGE

    @property
    def z_range(self) -> Range:
        assert self.survey.z
        return self.survey.z

    @property
    def sky_fraction(self) -> float:
        assert self.survey.area_deg2
        return self.survey.area_deg2 / FULL_SKY_DEG2

    @property
    def evolves(self) -> bool:
        """Whether the shape of n depends on redshift. Call it on the host, where a fixed 0 is a Python number."""
        return self.black_holes.evolves or self.eddington.evolves

    @property
    def has_efficiency_scatter(self) -> bool:
        return self.efficiency is not None and not is_fixed_at_zero(self.efficiency.scatter)

    def evolve_to(self, ln_1pz: jax.Array) -> Self:
        """Return the population with the shapes that it has at ln(1 + z). `log_evolution` is a separate factor."""
        parts = self.black_holes.evolve_to(ln_1pz / LN10), self.eddington.evolve_to(ln_1pz / LN10)
        return eqx.tree_at(lambda model: (model.black_holes, model.eddington), self, parts)

    def compute_log_efficiency[Values: (np.ndarray, jax.Array)](
        self, log_mbh: Values, offset: FloatLike = 0.0
    ) -> Values:
        """Return log ε at `offset` dex above its relation, or zeros if the disc does not depend on it."""
        return 0 * log_mbh if self.efficiency is None else self.efficiency(log_mbh, offset)

    def log_density(self, log_mbh: FloatLike, log_edd: FloatLike) -> jax.Array:
        """Return ln n at z = 0.6, inside the ranges of mass and Eddington ratio."""
        return self.black_holes.log_density(log_mbh) + self.eddington.log_density(log_edd, log_mbh)  # type: ignore[arg-type]

    def build_selection(self) -> Selection:
        """Return the survey's selection on the total log νL_ν at 2500 Å."""
        if self.survey.log_lbol_min is not None:
            self.check_bolometric_correction("survey.log_lbol_min")
        return self.survey.build_selection(self.cosmology, LUMINOSITY_COLUMN)

    def check_bolometric_correction(self, source: str) -> None:
        """Raise InputError unless a bolometric disc inverts the survey's conversion of `source` to 2500 Å."""
        if not isinstance(self.disc, BolometricDisc):
            return
        photometry = self.survey.build_photometry(self.cosmology)
        expected = photometry.convert(45.0, LUMINOSITY_COLUMN, "log_lbol") - 45.0
        if (
            np.abs(np.log10(self.get_search_range("disc.bolometric_correction")) - expected).max()
            > CORRECTION_TOLERANCE
        ):
            raise InputError(
                f"must be {10**expected:.2f}, since {source} is converted to log_l2500 with that ratio "
                f"(survey.bolometric_correction = {photometry.bolometric_correction!r}). The fit then uses the "
                "bolometric luminosities as they are given.",
                "disc.bolometric_correction",
            )

    def check_published_redshifts(self) -> list[str]:
        """Raise InputError if a published part is not valid over `survey.z`. Return notes on any extrapolation."""
        return self.eddington.check_redshifts(self.survey.z, "eddington")

    def get_search_range(self, name: str) -> Range:
        """Return the lowest and highest value that the parameter `name` can take in a fit."""
        value = dict(iter_parameters(self))[name]
        return value.search_range if isinstance(value, ResolvedFree) else (value, value)

    def get_prior_range(self, name: str) -> Range:
        """Return the given or the default bounds of the parameter `name`. A fit searches beyond default bounds."""
        value = dict(iter_parameters(self))[name]
        return value.prior_range if isinstance(value, ResolvedFree) else (value, value)

    def scan_luminosities(self, inside_priors: bool = False) -> LuminosityScan:
        """Evaluate the luminosity on the host, on a grid over the parameters' search ranges or prior ranges."""
        get_range = self.get_prior_range if inside_priors else self.get_search_range
        if not isinstance(self.disc, ThermalDisc):
            log_lbol = np.add(self.black_holes.range, self.eddington_range) + LOG_EDDINGTON
            faint, bright = log_lbol - np.log10(get_range("disc.bolometric_correction"))[::-1]
            return LuminosityScan((faint, bright), is_non_monotonic=False)
        lowest, highest = get_range("efficiency.log_norm")
        spread = 4 * get_range("efficiency.scatter")[1]
        log_norms = np.unique(np.linspace(lowest, highest, 7))
        log_mbh, log_edd, log_norm, slope, colour = np.ix_(
            np.linspace(*self.black_holes.range, 41),
            np.array(self.eddington_range),
            np.r_[log_norms, np.linspace(lowest - spread, highest + spread, 15 if spread else 0)],
            np.unique(np.linspace(*get_range("efficiency.slope"), 13)),
            np.unique(get_range("disc.colour_correction")),
        )
        log_efficiency = Efficiency(log_norm=log_norm, slope=slope)(log_mbh)
        face_on = dataclasses.replace(self.disc, colour_correction=colour, cos_i=1.0)
        log_l = face_on.log_luminosity(log_edd, log_mbh, log_efficiency)
        faint, bright = np.log10(get_range("disc.cos_i"))
        min_slope = (np.diff(log_l, axis=0) / np.diff(log_mbh, axis=0))[:, :, : len(log_norms)].min()
        # The margin covers what lies between the grid's points.
        return LuminosityScan((log_l.min() + faint - 0.02, log_l.max() + bright + 0.02), bool(min_slope < 0.15))
