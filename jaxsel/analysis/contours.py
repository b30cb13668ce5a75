"""The joint confidence regions that `fit.contours` asks for."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from jaxsel.analysis.replica_fits import ReplicaFits
from jaxsel.analysis.setup import FitSettings
from jaxsel.errors import InputError, UnknownNameError
from jaxsel.inference.batch.bootstrap import CONSTRAINT_WIDTH
from jaxsel.inference.optimise.contour import trace_contour
from jaxsel.inference.optimise.profile import limit_scales
from jaxsel.model import Model
from jaxsel.parts.tree import check_parameter_names
from jaxsel.results.schema import ContourEntry

DEFAULT_LEVELS = (0.68, 0.95)


def check_contour_pairs(model: Model, pairs: Iterable[Sequence[str]]) -> None:
    """Raise InputError unless each pair names two parameters of `model`."""
    for first, second in pairs:
        if first == second:
            raise InputError(f"names {first} twice in one pair. Give two different parameters.", "fit.contours")
        try:
            check_parameter_names(model, (first, second))
        except UnknownNameError as error:
            raise UnknownNameError(str(error), "fit.contours") from None


def trace_contours(
    replicas: ReplicaFits, settings: FitSettings
) -> tuple[list[ContourEntry], dict[str, np.ndarray], list[str]]:
    """Return an entry for each pair and level, their polygons by index, and a note for each pair that is not free."""
    names = replicas.solution.problem.objective.names
    entries, polygons, notes = list[ContourEntry](), dict[str, np.ndarray](), []
    for pair in settings.contours:
        if fixed_names := [name for name in pair if name not in names]:
            notes.append(f"There is no contour of {' and '.join(pair)}, since {fixed_names[0]} is not fitted.")
            continue
        first, second = map(names.index, pair)
        profiles = replicas.profiles[2 * first : 2 * first + 2]
        width = (
            CONSTRAINT_WIDTH * limit_scales(replicas.parameter_scales, replicas.solution.best, (first, second))[first]
        )
        for level in sorted({*settings.levels} or DEFAULT_LEVELS):
            threshold = -2 * math.log1p(-level)  # the quantile of χ² with 2 degrees of freedom
            polygons[str(len(entries))], is_closed = trace_contour(profiles, second, threshold, width)
            entries.append(ContourEntry(parameters=[*pair], level=level, delta_deviance=threshold, is_closed=is_closed))
    return entries, polygons, notes
