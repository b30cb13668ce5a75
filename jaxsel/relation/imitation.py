"""The keys that make mocks resemble a fitted sample, where its config does not give them."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from jaxsel.model import Rows
from jaxsel.relation.measurements import get_errors
from jaxsel.relation.mock import RelationMock
from jaxsel.relation.parts import RelationParts
from jaxsel.relation.validation import has_flux_limit


def imitate_sample(
    model: RelationParts, rows: Rows, settings: RelationMock, constants: Mapping[str, float]
) -> dict[str, object]:
    """Return, by dotted key, the range of redshift, the median errors and the faintest luminosity of `rows`."""
    changes: dict[str, object] = {}
    if "z" in rows and settings.z is None and model.survey.z is None and "z" not in constants:
        low, high = rows["z"].min(), rows["z"].max()
        changes["mock.z"] = [low, high] if low < high else low
    for column in ("log_host", "log_mbh"):
        error = np.median(np.mean(get_errors(rows | {"weight": np.ones(len(rows[column]))}, column), axis=0))
        if error and not any(name.startswith(f"{column}_err") for name in constants):
            changes[f"data.columns.{column}_err"] = error
    if model.is_active and "log_lbol" in rows and not (has_flux_limit(model, constants) or settings.log_lbol_min):
        changes["survey"] = dataclasses.replace(model.survey, log_lbol_min=float(rows["log_lbol"].min()))
    return changes
