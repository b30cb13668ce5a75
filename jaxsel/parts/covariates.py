"""Further predictors of the black-hole mass, beside the host."""

import itertools
from collections.abc import Mapping
from typing import Any

from jaxsel.parts import limits
from jaxsel.parts.base import Number, Part, parameter, setting
from jaxsel.parts.free import Free

MAX_COVARIATE_COUNT = 6


class CovariatePair(Part):
    """The dependence between two covariates."""

    correlation: Number = parameter(
        bounds=(-0.99, 0.99), gt=-1, lt=1, description="Correlation of the two true values at fixed s."
    )


class Covariate(Part):
    """A predictor x, read from the columns NAME and NAME_err. Its true value is normal, about a line in s."""

    coefficient: Number = parameter(
        Free(0.0), bounds=(-15, 15), description="The mean of μ gains coefficient (x − pivot).", **limits.COEFFICIENT
    )
    pivot: Number = parameter(
        0.0, bounds=(-20, 20), description="Value of x at which `relation.alpha` is defined.", **limits.POSITION
    )
    mean: Number = parameter(
        Free(0.0), bounds=(-50, 50), description="Mean of the true x at s = `relation.pivot`.", **limits.POSITION
    )
    slope: Number = parameter(
        Free(0.0), bounds=(-15, 15), description="Slope of the mean of x against s.", **limits.COEFFICIENT
    )
    width: Number = parameter(
        Free(1.0), bounds=(0.01, 20), description="Standard deviation of the true x at fixed s.", **limits.WIDTH
    )
    pairs: dict[str, CovariatePair] = setting(
        default_factory=dict,
        kw_only=True,
        description="By the name of another covariate, its dependence on this one. A pair that neither covariate "
        "lists has a free correlation if both widths are free, and otherwise none.",
    )


def add_default_pairs(tables: object) -> object:
    """Return the config's `covariates` with a free correlation for each unlisted pair whose widths are free."""
    if not isinstance(tables, Mapping):
        return tables
    free: dict[str, dict[str, Any]] = {
        name: {"pairs": {}} | dict(table)
        for name, table in tables.items()
        if isinstance(table, Mapping)
        and isinstance(table.get("width", {}), Mapping | Free)
        and isinstance(table.get("pairs", {}), Mapping)
    }
    for first, second in itertools.combinations(free, 2):
        if first not in free[second]["pairs"] and second not in free[first]["pairs"]:
            free[second]["pairs"] = {**free[second]["pairs"], first: {"correlation": {"start": 0.0}}}
    return {**tables, **free}
