"""Free parameters: their start values, bounds and priors."""

import dataclasses
import math
from typing import Literal, NamedTuple

from jaxsel.errors import InputError
from jaxsel.parts.limits import Constraint

type PriorName = Literal["flat", "log_uniform", "half_normal", "half_cauchy", "student_t"]

SEARCH_MARGIN = 10.0  # how far a fit searches beyond each default bound, in widths of the default range


@dataclasses.dataclass(frozen=True)
class Free:
    """A number to be fitted.

    With none of `bounds`, `normal` and `prior`, `sample` uses the model's default prior, and `fit` none.

    Args:
        start: One of the values that a fit starts from.
        bounds: The lowest and highest value. The prior is flat between them, unless `prior` or `normal` is given.
        normal: The mean and width of a normal prior. `fit` treats it as a penalty.
        prior: The name of a prior for `sample`. `fit` ignores it.
        scale: The scale of a "half_normal", "half_cauchy" or "student_t" prior; 1 by default.
        degrees: The degrees of freedom of a "student_t" prior; 2 by default.
    """

    start: float
    bounds: tuple[float, float] | None = None
    normal: tuple[float, float] | None = None
    prior: PriorName | None = None
    scale: float | None = None
    degrees: float | None = None


class Prior(NamedTuple):
    """A named prior. Only a normal one can have a mean other than zero.

    `excludes_zero` means that the likelihood is negligible at zero, so that chains do not change sign.
    """

    kind: PriorName | Literal["normal"]
    scale: float = 1.0
    degrees: float = 2.0
    mean: float = 0.0
    excludes_zero: bool = False

    def describe(self) -> dict[str, str | float]:
        """Return the fields that this kind uses."""
        used_fields = {"flat": (), "log_uniform": (), "student_t": ("scale", "degrees"), "normal": ("mean", "scale")}
        return {key: getattr(self, key) for key in ("kind", *used_fields.get(self.kind, ("scale",)))}


@dataclasses.dataclass(frozen=True, kw_only=True)
class ResolvedFree(Free):
    """A validated `Free`. `bounds` is None unless it was given, and then both ranges equal it."""

    prior_range: tuple[float, float]  # the support of a flat prior, and the range of random starts
    search_range: tuple[float, float]  # the range in which a fit looks for the maximum

    @property
    def has_default_prior(self) -> bool:
        return not (self.bounds or self.normal or self.prior)


class DataRange(NamedTuple):
    """Default bounds and a start that come from the data, and replace the declared and the configured ones."""

    low: float
    high: float
    is_search_range: bool = False  # whether a fit stays inside the bounds too
    start: float = math.nan


@dataclasses.dataclass(frozen=True)
class Domain:
    """The default bounds of a parameter, and the constraint on any value that it takes."""

    bounds: tuple[float, float]
    constraint: Constraint
    search_min: float = -math.inf  # a fit with default bounds does not search below this

    def resolve(self, free: Free, key: str) -> ResolvedFree:
        """Validate `free`, and add its ranges unless it has them."""
        if isinstance(free, ResolvedFree):
            return free
        check_free_limits(free, self.constraint.drop_unit_limits(), key)
        if free.bounds:
            low, high = prior_range = search_range = free.bounds
            if low >= high:
                raise InputError(f"bounds must be [low, high], not [{low:g}, {high:g}]. A plain number fixes it.", key)
            if not low <= free.start <= high:
                raise InputError(f"start {free.start:g} is outside the bounds [{low:g}, {high:g}].", key)
        else:
            prior_range = min(self.bounds[0], free.start), max(self.bounds[1], free.start)
            search_range = self._extend_range(*prior_range)
        _check_prior(free, prior_range, key)
        given = free.start, free.bounds, free.normal, free.prior, free.scale, free.degrees
        return ResolvedFree(*given, prior_range=prior_range, search_range=search_range)

    def resolve_for_data(self, free: Free, data_range: DataRange, key: str) -> ResolvedFree:
        """As `resolve`, with `data_range` in place of the declared bounds. Given `bounds` take precedence."""
        if free.bounds:
            return self.resolve(free, key)
        values = data_range.low, data_range.high, *(free.normal or ())[:1]
        domain = Domain((min(values), max(values)), self.constraint.drop_unit_limits())
        resolved = domain.resolve(Free(data_range.start, None, free.normal, free.prior, free.scale, free.degrees), key)
        is_limited = data_range.is_search_range and not free.normal
        return dataclasses.replace(resolved, search_range=resolved.prior_range) if is_limited else resolved

    def _extend_range(self, low: float, high: float) -> tuple[float, float]:
        """Return a range far wider than the default bounds, so that they do not constrain a fit."""
        margin, limits = SEARCH_MARGIN * (high - low), self.constraint
        lowest = max(low - margin, -math.inf if limits.ge is None else limits.ge)
        highest = min(high + margin, math.inf if limits.le is None else limits.le)
        if limits.gt is not None:
            lowest = limits.gt + 0.1 * (low - limits.gt)
        if limits.lt is not None:
            highest = limits.lt - 0.1 * (limits.lt - high)
        return min(max(lowest, self.search_min), low), max(highest, high)


def check_free_limits(free: Free, constraint: Constraint, key: str) -> None:
    """Raise InputError for `key` if the start or a bound of `free` violates `constraint`."""
    constraint.check_number(free.start, key, "start")
    for bound, subject in zip(free.bounds or (), ("the low bound", "the high bound"), strict=False):
        constraint.check_number(bound, key, subject)


def _check_prior(free: Free, prior_range: tuple[float, float], key: str) -> None:
    if free.normal and not (math.isfinite(free.normal[0]) and free.normal[1] > 0):
        raise InputError("normal must be [mean, width], with a width above 0.", key)
    if free.normal and free.prior:
        raise InputError(f"has both normal and prior = {free.prior!r}. Remove one.", key)
    if free.scale is not None and (free.prior in (None, "flat", "log_uniform") or not 0 < free.scale < math.inf):
        raise InputError("scale must be above 0, with prior = 'half_normal', 'half_cauchy' or 'student_t'.", key)
    if free.degrees is not None and (free.prior != "student_t" or not 0 < free.degrees < math.inf):
        raise InputError("degrees must be above 0, with prior = 'student_t'.", key)
    low = prior_range[0]
    if (free.prior == "log_uniform" and low <= 0) or (free.prior in ("half_normal", "half_cauchy") and low < 0):
        raise InputError(f"prior = {free.prior!r} needs positive bounds, but the low bound is {low:g}.", key)
