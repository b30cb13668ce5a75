"""The likelihood of a measurement. Factors here are functions of the true value minus the measured one."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Literal, NamedTuple, Self, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri

from jaxsel.model import RowMask, Rows, TracedRows, get_limit_flag_name, get_lower_limit_flag_name, is_any_limit
from jaxsel.numerics.arrays import FloatLike, JaxFloat
from jaxsel.numerics.branches import HOST_SIDE_AXIS, MASS_SIDE_AXIS
from jaxsel.numerics.factors import Factor, Window
from jaxsel.numerics.quadrature import INFINITE_BOUND
from jaxsel.numerics.special import LOG_SQRT_2PI, TINY, log_ndtr
from jaxsel.numerics.xla_workarounds import log
from jaxsel.parts.base import Range
from jaxsel.parts.eddington import PIVOT_MASS
from jaxsel.relation.parts import RelationParts

type DetectionForm = Literal["exact", "normal", "split"]
# "limit" is a limit with an error, "step" one without, and "confidence" follows Appendix A.
type LimitForm = Literal["limit", "step", "confidence"]
MIN_ERROR = 1e-7  # replaces a zero in a column whose other errors are positive
LIMIT_MARGIN = 10 * MIN_ERROR  # keeps an exact measurement that lies on a limit wholly inside it
UNMEASURED_LIMIT = 100.0  # from the origin; replaces an infinite limit or end of a range


class MeasurementKind(NamedTuple):
    """The form of a group's detections on one axis, and that of its limits. None means that it has none."""

    detection: DetectionForm | None
    limit: LimitForm | None = None
    has_lower_limits: bool = False


EXACT, NORMAL = MeasurementKind("exact"), MeasurementKind("normal")


def get_errors[A: (np.ndarray, jax.Array)](rows: Mapping[str, A], column: str) -> tuple[A, A]:
    """Return the lower and upper errors of `column`."""
    symmetric = rows.get(f"{column}_err", 0 * rows["weight"])
    return rows.get(f"{column}_err_lo", symmetric), rows.get(f"{column}_err_hi", symmetric)


def group_by_kind(
    rows: Rows, column: str, has_scatter: bool, has_confidence: bool = False, merge: bool = False
) -> dict[MeasurementKind, RowMask]:
    """Return a mask of the rows of each kind of measurement that `column` has. With `merge`, one kind has all rows."""
    (lower, upper), limit = get_errors(rows, column), is_any_limit(rows, column)
    has_lower_limits = bool(np.any(rows.get(get_lower_limit_flag_name(column), 0)))
    exact = (lower + upper == 0) & (not has_scatter)
    limit_form: LimitForm = "confidence" if has_confidence else "limit"
    if merge and limit.any():
        kind = MeasurementKind("normal" if (lower == upper).all() else "split", limit_form, has_lower_limits)
        return {kind: np.ones_like(limit)}
    form: DetectionForm = "exact" if exact[~limit].all() else "normal" if (lower == upper)[~limit].all() else "split"
    is_step = limit & exact & (not has_confidence)
    masks = {
        MeasurementKind(form): ~limit,
        MeasurementKind(None, limit_form, has_lower_limits): limit & ~is_step,
        MeasurementKind(None, "step", has_lower_limits): is_step,
    }
    return {kind: mask for kind, mask in masks.items() if mask.any()}


@dataclasses.dataclass(frozen=True)
class Measurement:
    """One axis of a group of objects. All but the first three fields are in its coordinate, (value − origin) / unit."""

    kind: MeasurementKind
    origin: jax.Array  # the true value that would give the measurement without any error
    unit: JaxFloat
    lower_error: jax.Array
    upper_error: jax.Array
    low: jax.Array | None  # the range in which the survey keeps measurements
    high: jax.Array | None
    shared_error: JaxFloat  # the part of the error that is one normal deviate common to both axes
    limit: jax.Array
    limit_mask: jax.Array | bool  # which objects are limits
    lower_limit_mask: jax.Array | None
    confidence: jax.Array | None  # the probability that an upper limit holds
    branch_axis: int  # the axis of the two branches of a piecewise factor

    @property
    def error(self) -> jax.Array:
        """The mean of the two errors."""
        return 0.5 * (self.lower_error + self.upper_error)

    @property
    def has_range(self) -> bool:
        return self.low is not None or self.high is not None

    @property
    def log_jacobian(self) -> JaxFloat:
        """Converts a log density in the coordinate to one in the measured value."""
        return 0.0 if isinstance(self.unit, float) else -log(self.unit)

    def to_value(self, coordinate: JaxFloat) -> jax.Array:
        return self.origin + self.unit * coordinate

    def fix_shared_error(self, deviate: jax.Array) -> Self:
        """Return the measurement given that the shared error is `deviate` standard deviations."""
        error = jnp.sqrt(self.error**2 - self.shared_error**2)
        origin = self.to_value(-self.shared_error * deviate)
        return dataclasses.replace(self, origin=origin, lower_error=error, upper_error=error)

    def regress_on(self, other: Self) -> tuple[jax.Array, jax.Array]:
        """Return the slope of this axis's error against that of `other`, and its width about that line."""
        covariance = self.shared_error * other.shared_error
        gain = covariance / other.error**2
        return gain, jnp.sqrt(self.error**2 - gain * covariance)

    def build_likelihood(self, as_window: bool = False) -> Factor:
        """Return K or B, the probability of the measurement given the true value.

        A piecewise factor has its two branches along a leading axis. With `as_window`, the edge between them is part
        of the factor's only window, and not a hard limit. That is faster to integrate analytically.
        """
        (detection, limit, _), mask, select = self.kind, self.limit_mask, self._select
        if detection == "exact":
            return Factor(self.log_jacobian, has_delta=True)
        factor, has_branches = Factor(), detection == "split" or limit == "confidence"
        if detection:
            width = self._stack_branches(self.lower_error, self.upper_error) if detection == "split" else self.error
            log_norm = -log(self.error * self.unit) - LOG_SQRT_2PI
            factor = Factor(select(0.0, log_norm), precision=select(0.0, 1 / width**2))
        if limit == "confidence":
            assert self.confidence is not None
            factor *= Factor(select(log(self._stack_branches(self.confidence, 1 - self.confidence + TINY)), 0.0))
        edge, censoring = select(self.limit, 0.0), Factor()
        if limit in ("limit", "step"):
            low, high = self._get_limit_range()
            censoring = self._build_window(
                None if low is None else select(low, -INFINITE_BOUND), select(high, INFINITE_BOUND)
            )
        if not has_branches:
            return factor * censoring
        sign = self._stack_branches(1.0, -1.0)
        if not as_window:
            return factor * censoring * Factor.split_at(edge, sign)
        branch = Window(None, sign * edge, MIN_ERROR, sign)
        if not censoring.windows:
            return factor * Factor(windows=(branch,))
        # A limit has the same window in both branches, so each takes half of it.
        (limit_window,) = censoring.windows
        window = Window(limit_window.low, *map(select, limit_window[1:], branch[1:]))
        return factor * Factor(jnp.where(mask, -math.log(2), 0.0), windows=(window,))

    def build_acceptance(self) -> Factor:
        """Return K° or B°, the probability that the measurement lies in the survey's range, given the true value."""
        return self._build_window(self.low, self.high)

    def draw(self, deviate: jax.Array) -> jax.Array:
        """Transform a standard normal `deviate` into a measurement inside the range, relative to the true value."""
        lower, upper = self.lower_error, self.upper_error
        if self.kind == EXACT:
            return 0 * deviate
        if self.kind == NORMAL and self.low is None and self.high is None:
            return lower * deviate
        # A measurement below the true value is separated from it by its upper error.
        below = upper / (lower + upper)

        def cdf(x: jax.Array) -> jax.Array:
            tail = 2 * jnp.exp(log_ndtr(jnp.where(x < 0, x / upper, -x / lower)))
            return jnp.where(x < 0, below * tail, 1 - (1 - below) * tail)

        first, last = 0 if self.low is None else cdf(self.low), 1 if self.high is None else cdf(self.high)
        level = jnp.clip(first + (last - first) * jnp.exp(log_ndtr(deviate)), TINY, 1 - 1e-16)
        tail = ndtri(0.5 * jnp.where(level < below, level / below, (1 - level) / (1 - below)))
        return jnp.clip(tail * jnp.where(level < below, upper, -lower), self.low, self.high)

    def _get_limit_range(self) -> tuple[jax.Array | None, jax.Array]:
        """Return the range of measurements that a limit stands for."""
        low, high = None, self.limit
        if (mask := self.lower_limit_mask) is not None:
            low, high = jnp.where(mask, self.limit, -INFINITE_BOUND), jnp.where(mask, INFINITE_BOUND, self.limit)
        if self.low is not None:
            low = self.low if low is None else jnp.maximum(low, self.low)
        return low, high if self.high is None else jnp.minimum(high, self.high)

    def _build_window(self, low: JaxFloat | None, high: JaxFloat | None) -> Factor:
        if low is None and high is None:
            return Factor()
        if self.kind == EXACT or self.kind.limit == "step":
            return Factor(low=low, high=high)
        return Factor(windows=(Window(low, high, self.error),))

    def _select(self, for_limit: JaxFloat | None, for_detection: JaxFloat | None) -> JaxFloat:
        if isinstance(self.limit_mask, bool):
            return cast(JaxFloat, for_limit if self.limit_mask else for_detection)
        return jnp.where(self.limit_mask, cast(JaxFloat, for_limit), cast(JaxFloat, for_detection))

    def _stack_branches(self, below: FloatLike, above: FloatLike) -> jax.Array:
        return jnp.where(np.array([True, False]).reshape(2, *[1] * (-1 - self.branch_axis)), below, above)


def build_measurements(
    model: RelationParts, rows: TracedRows, host_kind: MeasurementKind, mass_kind: MeasurementKind
) -> tuple[Measurement, Measurement]:
    """Return the host's axis and the mass's."""
    survey, error, correlation = model.survey, model.mass_error, rows.get("error_correlation")
    shares = (
        (None, None) if correlation is None else ((root := jnp.sqrt(abs(correlation))), jnp.sign(correlation) * root)
    )

    def build_axis(
        column: str, kind: MeasurementKind, scatter: JaxFloat, bounds: Range | None, centre: JaxFloat, branch_axis: int
    ) -> Measurement:
        value = origin = rows[column]
        unit, errors = rows.get(f"{column}_unit", 1.0), get_errors(rows, column)
        if kind.limit:
            origin = jnp.where(jnp.isfinite(value), value, rows.get(f"{column}_centre", centre))

        def convert(end: JaxFloat) -> jax.Array:
            # Clipping first keeps an infinite end out of the gradient.
            fixed_origin, reach = jax.lax.stop_gradient(origin), UNMEASURED_LIMIT * unit
            return (jnp.clip(end, fixed_origin - reach, fixed_origin + reach) - origin) / unit

        low, high = (None, None) if bounds is None else map(convert, bounds)
        if (object_min := rows.get(f"{column}_min")) is not None:
            low = convert(object_min) if low is None else jnp.maximum(low, convert(object_min))
        lower_limit_mask = rows[get_lower_limit_flag_name(column)] != 0 if kind.has_lower_limits else None
        limit_mask: jax.Array | bool = bool(kind.limit)
        if kind.detection and kind.limit:
            limit_mask = rows.get(get_limit_flag_name(column), 0.0) != 0
            limit_mask = limit_mask if lower_limit_mask is None else limit_mask | lower_limit_mask
        lower_error, upper_error = (jnp.sqrt((side**2 + scatter**2) / unit**2 + MIN_ERROR**2) for side in errors)
        share = shares[branch_axis == MASS_SIDE_AXIS]
        return Measurement(
            kind,
            origin,
            unit,
            lower_error,
            upper_error,
            low,
            high,
            0.0 if share is None else share * errors[0] / unit,
            convert(value) if kind.limit else value,
            limit_mask,
            lower_limit_mask,
            rows.get("limit_confidence"),
            branch_axis,
        )

    host = build_axis("log_host", host_kind, 0.0, survey.log_host_range, model.relation.pivot, HOST_SIDE_AXIS)
    mass = build_axis("log_mbh", mass_kind, error.scatter, survey.log_mbh_range, PIVOT_MASS, MASS_SIDE_AXIS)
    return host, dataclasses.replace(mass, origin=mass.origin - error.bias)
