"""The default bolometric correction of each sample, which depends on its catalogue."""

import dataclasses
from collections.abc import Mapping

from jaxsel.files.catalogue import Data
from jaxsel.model import Model
from jaxsel.parts.base import ConfigTable
from jaxsel.parts.photometry import DEFAULT_CORRECTION, SDSS_CORRECTION
from jaxsel.parts.survey import Survey


def resolve_corrections(model: Model, shared_data: Data, data: Mapping[str, Data]) -> Model:
    """Set `bolometric_correction` in each survey that leaves it unset.

    Args:
        model: Any model. One without a survey is returned unchanged.
        shared_data: The top-level `data` table.
        data: The `data` table of each sample.

    Returns:
        The model. A sample gets its own copy of the shared survey if their defaults differ.
    """
    parts = vars(model)
    if not isinstance(parts.get("survey"), Survey):
        return model
    shared_survey, samples = _resolve_correction(parts["survey"], shared_data), {}
    for name, sample in parts.get("samples", {}).items():
        survey = _resolve_correction(sample.survey or parts["survey"], data.get(name, shared_data))
        is_shared = not sample.survey and survey.bolometric_correction == shared_survey.bolometric_correction
        samples[name] = sample if is_shared else dataclasses.replace(sample, survey=survey)
    changes: ConfigTable = {"survey": shared_survey}
    if samples:
        changes["samples"] = samples
    return dataclasses.replace(model, **changes)


def _resolve_correction(survey: Survey, data: Data) -> Survey:
    default = SDSS_CORRECTION if data.catalogue else DEFAULT_CORRECTION
    return survey if survey.bolometric_correction else dataclasses.replace(survey, bolometric_correction=default)
