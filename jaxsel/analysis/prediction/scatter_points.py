"""A sample's objects as points with errors and limits: mass against host, or offset against redshift."""

import dataclasses
from collections.abc import Callable
from typing import Self

import numpy as np
from jaxtyping import Float, Int

from jaxsel.analysis.prediction.base import ObjectMask, ObjectValues
from jaxsel.model import Rows, get_limit_flag_name, get_lower_limit_flag_name
from jaxsel.relation.measurements import get_errors
from jaxsel.relation.model import RelationModel

type MeanFunction = Callable[[ObjectValues], ObjectValues]  # log_mbh at each log_host

SLOPE_STEP = 1e-3  # of a central difference, as a fraction of the largest |log_host|


@dataclasses.dataclass(frozen=True)
class Coordinate:
    """One coordinate of each object."""

    values: ObjectValues  # not finite where it is unmeasured
    errors: Float[np.ndarray, "2 object"]  # lower and upper
    limit_signs: Int[np.ndarray, "object"]  # −1 for an upper limit, +1 for a lower limit, and 0 for a detection

    @classmethod
    def from_rows(cls, rows: Rows, column: str) -> Self:
        zeros = np.zeros(len(rows[column]))
        is_lower, is_upper = (
            rows.get(get_name(column), zeros) != 0 for get_name in (get_lower_limit_flag_name, get_limit_flag_name)
        )
        return cls(rows[column], np.array(get_errors(rows | {"weight": zeros}, column)), 1 * is_lower - is_upper)


@dataclasses.dataclass(frozen=True)
class ScatterPoints:
    """The objects of one sample."""

    x: Coordinate
    y: Coordinate
    covariance: ObjectValues  # of the errors of x and y

    @classmethod
    def from_rows(cls, model: RelationModel, rows: Rows) -> Self:
        """Return log_mbh, less the covariates' terms, against log_host. Its errors include `mass_error.scatter`."""
        host, mass = Coordinate.from_rows(rows, "log_host"), Coordinate.from_rows(rows, "log_mbh")
        covariance = rows.get("error_correlation", 0) * host.errors.mean(0) * mass.errors.mean(0)
        values, errors = mass.values, np.hypot(mass.errors, model.mass_error.scatter)
        for name, covariate in model.covariates.items():
            values = values - covariate.coefficient * (rows[name] - covariate.pivot)
            errors = np.hypot(errors, covariate.coefficient * rows[f"{name}_err"])
        return cls(host, Coordinate(values, errors, mass.limit_signs), covariance)

    @property
    def finite_mask(self) -> ObjectMask:
        """The objects that have both coordinates."""
        return np.isfinite(self.x.values) & np.isfinite(self.y.values)

    @property
    def detection_mask(self) -> ObjectMask:
        return self.finite_mask & (self.x.limit_signs == 0) & (self.y.limit_signs == 0)

    def convert_to_offsets(self, reference: MeanFunction, z: ObjectValues) -> Self:
        """Return y − reference(x) against `z`. It is NaN if a value is missing, or two limits bound opposite sides."""
        x = np.where(self.finite_mask, self.x.values, 0)
        step = SLOPE_STEP * (np.abs(x).max() or 1)
        slope = (reference(x + step) - reference(x - step)) / (2 * step)
        # With a positive slope, the upper error of x is the offset's lower error.
        x_errors = np.where(slope > 0, self.x.errors[::-1], self.x.errors)
        errors = np.sqrt((self.y.errors**2 + (slope * x_errors) ** 2 - 2 * slope * self.covariance).clip(0))
        x_signs = -np.sign(slope).astype(int) * self.x.limit_signs
        is_defined = self.finite_mask & (x_signs * self.y.limit_signs >= 0)
        offsets = np.where(is_defined, self.y.values - reference(x), np.nan)
        signs = np.sign(x_signs + self.y.limit_signs)
        return type(self)(Coordinate(z, 0 * errors, 0 * signs), Coordinate(offsets, errors, signs), np.zeros(len(z)))
