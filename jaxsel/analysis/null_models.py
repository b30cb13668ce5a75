"""The published relations of `fit.against`, as values of a fit's own parameters."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from jaxsel.analysis.combined import qualify_name
from jaxsel.analysis.samples import Samples
from jaxsel.errors import InputError, UnknownNameError, suggest_name
from jaxsel.model import Model, Rows
from jaxsel.parts.published import RELATIONS
from jaxsel.parts.relation import Relation
from jaxsel.parts.tree import get_parameter_values

KEY = "fit.against"
MAX_PIVOT_DISTANCE = 6.0  # dex from the median host; masses and velocity dispersions are 9 dex apart
# A published relation says nothing of these, so they stay as the fit has them.
UNTESTED_KEYS = ("log_break", "outlier_fraction", "outlier_sigma")


def build_null_models(samples: Samples, against: str | Sequence[str]) -> dict[str, dict[str, float]]:
    """Return the parameter values that each test imposes: for each relation all of it, and then only its mean.

    Raises:
        InputError: If a relation is unknown, does not apply to these rows, or is outside the bounds of the fit.
    """
    null_models = {}
    for name in [against] if isinstance(against, str) else against:
        values = _express_in_samples(samples, name)
        mean_values = {key: value for key, value in values.items() if not key.rpartition(".")[2].startswith("sigma")}
        if not values:
            raise InputError(f"the relation is fixed at {name}, so there is nothing to test. Free relation.alpha.", KEY)
        null_models[f"against.{name}"] = values
        if mean_values and mean_values != values:
            null_models[f"against.{name}.mean"] = mean_values
    return null_models


def _express_in_samples(samples: Samples, name: str) -> dict[str, float]:
    """Return the values that give every sample this relation, but for fixed parameters that already have theirs."""
    if name not in RELATIONS:
        raise UnknownNameError(f"unknown relation {name!r}. {suggest_name(name, RELATIONS)}", KEY)
    values: dict[str, float] = {}
    for sample, own_values in samples.map(lambda model, rows: _express_relation(model, rows, name)).items():
        for own_name, value in own_values.items():
            if values.setdefault(qualify_name(samples.model, sample, own_name), value) != value:
                raise InputError(f"{name} needs another {own_name} for each sample's imf. Set relation.name.", KEY)
    starts, free = get_parameter_values(samples.model), samples.free_parameters
    for key in sorted(values.keys() & free.keys()):
        low, high = free[key].search_range
        if not low <= values[key] <= high:
            raise InputError(f"{name} has {key} = {values[key]:.4g}, outside its bounds [{low:g}, {high:g}].", KEY)
    return {key: value for key, value in values.items() if key in free or not math.isclose(value, starts[key])}


def _express_relation(model: Model, rows: Rows, name: str) -> dict[str, float]:
    """Return the published relation in the pivot, the IMF and the terms of one sample's model."""
    from jaxsel.relation.model import RelationModel  # a population's fit does not otherwise import it

    if not isinstance(model, RelationModel) or type(model.relation) is not Relation:
        raise InputError("needs model = 'relation', with its built-in mean function. Remove it.", KEY)
    published = Relation(**Relation.expand({"name": name}))  # type: ignore[arg-type]
    hosts = rows["log_host"][np.isfinite(rows["log_host"])]
    if hosts.size and abs(float(np.median(hosts) - published.pivot)) > MAX_PIVOT_DISTANCE:
        quantity = RELATIONS[name].quantity
        raise InputError(
            f"{name} is a relation with {quantity}, but the median log_host is {np.median(hosts):.3g}.", KEY
        )
    values = model.simulation.express_truth(dataclasses.replace(model, relation=published))
    values |= {
        "relation.pivot": get_parameter_values(model)["relation.pivot"],
        "relation.beta_high": values["relation.beta"],
    }
    keys = (
        f"relation.{key}"
        for key, value in vars(model.relation).items()
        if value is not None and key not in UNTESTED_KEYS
    )
    return {key: values[key] for key in keys if key in values}
