"""The parts that describe one sample under the relation model."""

import numpy as np

from jaxsel.parts.base import ConfigTable, Part, option, setting
from jaxsel.parts.cosmology import Cosmology
from jaxsel.parts.covariates import Covariate, add_default_pairs
from jaxsel.parts.eddington import Eddington, GaussianEddington, Inactive
from jaxsel.parts.free import Free
from jaxsel.parts.host_mixture import GaussianMixtureHosts
from jaxsel.parts.hosts import GaussianHosts, Hosts
from jaxsel.parts.mass_error import MassError
from jaxsel.parts.published import IMF_OFFSETS, Imf, PublishedPart
from jaxsel.parts.relation import ActiveFraction, Relation
from jaxsel.parts.survey import Survey
from jaxsel.parts.tree import assign_starts, is_fixed_at_zero
from jaxsel.relation.methods import METHODS, Method

DEFAULT_EDDINGTON = GaussianEddington(mean=Free(-1.0), width=Free(0.4), per_sample=True)


class RelationParts(Part):
    """The base class of `RelationModel`, on which the rest of the package depends."""

    relation: Relation = setting(description="The intrinsic relation between black-hole mass and host.")
    mass_error: MassError = setting(
        None, description="The error common to all measured masses. Required, unless each sample has its own."
    )
    hosts: Hosts | None = setting(None, description="The host function Φ, such as a galaxy stellar mass function.")
    eddington: Eddington = setting(
        default_factory=lambda: DEFAULT_EDDINGTON,
        description="The distribution of Eddington ratios. By default, each sample fits its own Gaussian.",
    )
    active_fraction: ActiveFraction | None = setting(
        None, description="The fraction of black holes that are active, as a function of mass. By default, constant."
    )
    covariates: dict[str, Covariate] = setting(
        default_factory=dict, kw_only=True, description="Further predictors of the mass, by the name of their column."
    )
    survey: Survey = setting(default_factory=Survey, description="The limits that select the sample.")
    cosmology: Cosmology = setting(default_factory=Cosmology, description="The cosmology of distances and volumes.")
    method: str = option("joint", description=f"The form of the likelihood: {', '.join(METHODS)}.")
    imf: Imf | None = option(
        None, description="The initial mass function of the stellar masses. Published parts are converted to it."
    )

    @classmethod
    def expand(cls, keys: ConfigTable) -> ConfigTable:
        return keys | {"covariates": add_default_pairs(keys["covariates"])} if "covariates" in keys else keys

    @property
    def method_definition(self) -> Method:
        """The factors that `method` includes."""
        return METHODS[self.method]

    @property
    def is_active(self) -> bool:
        """Whether the objects are active nuclei, which have Eddington ratios."""
        return not isinstance(self.eddington, Inactive)

    @property
    def is_scale_free(self) -> bool:
        """Whether it is a plain regression, whose two axes may have any units."""
        return not self.is_active and isinstance(self.hosts, GaussianHosts | GaussianMixtureHosts | None)

    @property
    def needs_z(self) -> bool:
        """Whether any part depends on redshift."""
        relation = self.relation
        evolves = relation.beta_z is not None or relation.sigma_z is not None or not is_fixed_at_zero(relation.gamma)
        return evolves or self.eddington.evolves or self.survey.needs_z or bool(self.hosts and self.hosts.evolves)

    def compute_faint_slope(self, z: np.ndarray) -> float:
        """Return the steepest low-mass slope of the host function over the redshifts `z`, at the start values."""
        assert self.hosts is not None
        return float(np.min(assign_starts(self.hosts).faint_slope(z)))  # type: ignore[arg-type]

    def get_imf_offset(self, part: PublishedPart) -> float:
        """Return the offset in dex that converts the stellar masses of a published part to the sample's IMF."""
        source = part.source
        return IMF_OFFSETS[self.imf] - IMF_OFFSETS[source.imf] if self.imf and source and source.imf else 0.0
