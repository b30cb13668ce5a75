"""Draws the measurements of objects whose true host and mass have been drawn. Mocks and replicas share it."""

import dataclasses
import math
from collections.abc import Mapping

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxsel.model import TracedRows
from jaxsel.numerics.arrays import JaxFloat
from jaxsel.relation.draws.quantile_tables import Components
from jaxsel.relation.factors.terms import Terms
from jaxsel.relation.measurements import UNMEASURED_LIMIT, Measurement

type Bounds = Mapping[str, Float[Array, "end object"]]  # by column, the range in which each measurement is drawn


def split_if_needed(terms: Terms) -> Terms:
    """Return the terms to tabulate. Correlated errors are drawn in turn, unless they bear on the true values."""
    method = terms.variant.method
    is_free = method.predicts_host and method.predicts_mass and not (terms.host.has_range and terms.mass.has_range)
    return terms.split_shared_error() if terms.variant.has_error_correlation and not is_free else terms


def draw_measurements(
    terms: Terms, components: Components, deviates: Float[Array, "2 object"], bounds: Bounds | None = None
) -> TracedRows:
    """Return the measured host and mass. The rows of `terms` hold their values without any error."""
    axes = {"log_host": terms.host, "log_mbh": terms.mass}
    for column, (low, high) in (bounds or {}).items():
        axes[column] = _narrow_range(axes[column], low - terms.rows[column], high - terms.rows[column])
    errors: TracedRows = {}
    shared_deviate, deviate_by_column = components.get_shared_deviate(), dict(zip(axes, deviates, strict=True))
    # An axis with a range goes first, since the other's error then depends on its own and on nothing else.
    for column in ("log_mbh", "log_host") if terms.mass.has_range else axes:
        axis, mean = axes[column], None
        if shared_deviate is not None:
            mean, width = axis.shared_error * shared_deviate, axis.fix_shared_error(shared_deviate).error
        elif terms.is_correlated and errors:
            ((other, other_error),) = errors.items()
            gain, width = axis.regress_on(axes[other])
            mean = gain * other_error
        deviate = deviate_by_column[column]
        errors[column] = axis.draw(deviate) if mean is None else mean + _recentre(axis, mean, width).draw(deviate)
    return {column: terms.rows[column] + axes[column].unit * errors[column] for column in axes}


def count_covariate_deviates(covariate_count: int) -> int:
    """Return the number of rows of deviates that `draw_covariates` takes."""
    return covariate_count and 2 * covariate_count + 1


def draw_covariates(terms: Terms, components: Components, deviates: Float[Array, "variable object"]) -> TracedRows:
    """Return the measured covariates, given the true host and mass at the origins of `terms`."""
    if not (count := len(terms.model.covariates)):
        return {}
    offset, _, scatter = (terms.mass.unit * components.select(value) for value in terms.build_conditional()[1][:3])
    true = terms.build_covariates().draw(-offset, scatter**2, deviates[count:])
    return {name: true[name] + terms.rows[f"{name}_err"] * deviates[i] for i, name in enumerate(true)}


def _narrow_range(axis: Measurement, low: jax.Array, high: jax.Array) -> Measurement:
    low, high = (jnp.clip(end / axis.unit, -UNMEASURED_LIMIT, UNMEASURED_LIMIT) for end in (low, high))
    return dataclasses.replace(
        axis,
        low=jnp.maximum(low, -math.inf if axis.low is None else axis.low),
        high=jnp.minimum(high, math.inf if axis.high is None else axis.high),
    )


def _recentre(axis: Measurement, mean: JaxFloat, width: jax.Array) -> Measurement:
    """Return the measurement of the rest of the error, which is normal about `mean`."""
    low, high = (None if end is None else end - mean for end in (axis.low, axis.high))
    return dataclasses.replace(axis, lower_error=width, upper_error=width, low=low, high=high)
