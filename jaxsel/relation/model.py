"""The relation model, for one sample or several."""

import dataclasses
from collections.abc import Mapping
from typing import Self

from jaxsel.errors import InputError, UnknownNameError, prefix_error_keys, suggest_name
from jaxsel.model import Model
from jaxsel.parts.base import ConfigTable, Part, option, setting
from jaxsel.parts.eddington import Eddington
from jaxsel.parts.hosts import Hosts
from jaxsel.parts.mass_error import SCATTER_HINT, MassError
from jaxsel.parts.published import Imf
from jaxsel.parts.relation import ActiveFraction
from jaxsel.parts.survey import Survey
from jaxsel.quantities import Quantity
from jaxsel.relation.fitting import RelationFitting
from jaxsel.relation.methods import METHODS
from jaxsel.relation.mock import RelationMock
from jaxsel.relation.parts import DEFAULT_EDDINGTON, RelationParts
from jaxsel.relation.predictions.quantities import QUANTITIES
from jaxsel.relation.sample_relation import SampleRelation
from jaxsel.relation.schema import RelationSchema
from jaxsel.relation.simulation import RelationSimulation
from jaxsel.relation.validation import check_parts


class Sample(Part):
    """The parts that one of several samples overrides. It shares all others."""

    method: str | None = option(None, description="This sample's form of the likelihood.")
    imf: Imf | None = option(None, description="The initial mass function of this sample's stellar masses.")
    relation: SampleRelation | None = setting(None, description="This sample's own parameters of the relation.")
    hosts: Hosts | None = setting(None, description="This sample's host function.")
    eddington: Eddington | None = setting(None, description="This sample's distribution of Eddington ratios.")
    active_fraction: ActiveFraction | None = setting(None, description="This sample's active fraction.")
    mass_error: MassError | None = setting(None, description="The error common to this sample's measured masses.")
    survey: Survey | None = setting(None, description="The limits that select this sample.")


class RelationModel(RelationParts, Model):
    """The relation between black-hole mass and host, with the selection of a flux-limited sample.

    Its constructor takes the top-level keys of a config with `model = "relation"`.

    Raises:
        InputError: If `method` is unknown, `mass_error` is missing, or the parts are incompatible.
    """

    kind = "relation"
    mock_settings = RelationMock

    samples: dict[str, Sample] = setting(
        default_factory=dict, description="Several samples to fit together, each with the parts that it overrides."
    )

    @classmethod
    def expand(cls, keys: ConfigTable) -> ConfigTable:
        """Give each sample that has no `eddington` table a copy of the shared one, if that sets `per_sample`."""
        keys = super().expand(keys)
        shared, samples = keys.get("eddington", DEFAULT_EDDINGTON), keys.get("samples")
        per_sample = shared.get("per_sample") if isinstance(shared, Mapping) else getattr(shared, "per_sample", False)
        if not (per_sample and samples and isinstance(samples, Mapping)):
            return keys
        return keys | {"samples": {name: {"eddington": shared} | table for name, table in samples.items()}}

    def __check_init__(self) -> None:
        if self.method not in METHODS:
            raise UnknownNameError(f"unknown method {self.method!r}. {suggest_name(self.method, METHODS)}", "method")
        if self.samples:
            self.split_by_sample()  # each sample's model validates itself
        elif self.mass_error is None:
            raise InputError(f"is required. {SCATTER_HINT}", "mass_error.scatter")
        else:
            check_parts(self)

    @property
    def schema(self) -> RelationSchema:
        return RelationSchema(self)

    @property
    def fitting(self) -> RelationFitting:
        return RelationFitting(self)

    @property
    def simulation(self) -> RelationSimulation:
        return RelationSimulation(self)

    def list_quantities(self) -> Mapping[str, type[Quantity]]:
        return QUANTITIES

    def split_by_sample(self) -> Mapping[str, Self]:
        models = {}
        for name, sample in self.samples.items():
            overrides = {key: part for key, part in vars(sample).items() if part is not None}
            try:
                if sample.relation is not None:
                    own = {key: value for key, value in vars(sample.relation).items() if value is not None}
                    with prefix_error_keys("relation"):
                        overrides["relation"] = dataclasses.replace(self.relation, **own)
                models[name] = dataclasses.replace(self, samples={}, **overrides)
            except InputError as error:
                raise error.prefix_key(f"samples.{name}") from None
        return models or super().split_by_sample()
