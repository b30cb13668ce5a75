"""The quantity `counts`, for any model that has a survey and an expected count."""

import dataclasses
from collections.abc import Collection
from typing import ClassVar, Protocol, Self, runtime_checkable

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxsel.model import Fitting, ObjectCounter
from jaxsel.parts.cosmology import Cosmology
from jaxsel.parts.survey import Survey
from jaxsel.quantities import Axis, Density, Points, TracedPoints

LUMINOSITY_MARGIN = 0.1  # dex; a sample's faintest object lies a little above its flux limit


class SurveyModel(Protocol):
    @property
    def survey(self) -> Survey: ...
    @property
    def cosmology(self) -> Cosmology: ...
    @property
    def fitting(self) -> Fitting: ...


@runtime_checkable
class _ErrorDependent(Protocol):
    def adopt_errors(self, rows: Points) -> Self: ...


def adopt_errors[M](counter: ObjectCounter[M], rows: Points) -> ObjectCounter[M]:
    """Return the counter of objects with the median errors of `rows`, which matter if it cuts on measured values."""
    return counter.adopt_errors(rows) if isinstance(counter, _ErrorDependent) else counter


class Counts(Density[SurveyModel]):
    """The count of `Fitting.build_counter`. A model's subclass sets `luminosity_column`."""

    description = "The expected number of objects that the survey finds"
    part_names = None
    max_pair_count = 800
    block_size = 4
    luminosity_column: ClassVar[str]

    counter: ObjectCounter[SurveyModel]

    @classmethod
    def build(cls, model: SurveyModel) -> Self:
        return cls(model.fitting.build_counter())

    def list_axes(self, model: SurveyModel, rows: Points, given_names: Collection[str]) -> dict[str, Axis]:
        return {}

    def adapt_to(self, model: SurveyModel, rows: Points, points: Points) -> Self:
        return dataclasses.replace(self, counter=adopt_errors(self.counter, rows))

    def __call__(self, model: SurveyModel, points: TracedPoints) -> Float[Array, "1"]:
        return jnp.log(self.counter.compute_expected_count(model))[None]

    def find_constrained(self, model: SurveyModel, fitted: SurveyModel, rows: Points, points: Points) -> bool:
        """Return whether the survey is no deeper than the fitted one, and has no other redshifts."""
        assert model.survey.z is not None
        if "z" not in rows:
            return False
        (near, far), (fitted_near, fitted_far) = (
            model.survey.z,
            fitted.survey.z or Axis.build_redshift(rows["z"]).data_range,
        )
        if near < fitted_near or far > fitted_far:
            return False

        def get_faint_limit(survey: Survey) -> np.ndarray:
            selection = dataclasses.replace(survey, z=(near, far)).build_selection(
                model.cosmology, self.luminosity_column
            )
            return np.asarray(selection.get_limits(np.linspace(near, far, 9))[0])

        if fitted.survey.has_flux_limit or self.luminosity_column not in rows:
            return bool(np.all(get_faint_limit(model.survey) >= get_faint_limit(fitted.survey)))
        return bool(get_faint_limit(model.survey).min() >= rows[self.luminosity_column].min() - LUMINOSITY_MARGIN)
