"""The result of a maximisation."""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int8

from jaxsel.inference.status import Status, is_successful

type FitIndex = int | np.integer | slice | np.ndarray | tuple[int | np.integer | np.ndarray, ...]

MIN_MODE_SEPARATION = 0.02  # in ln L; maxima that differ by less count as one
MAX_COINCIDENT_DISTANCE = 0.05  # in standard errors


class OptimisationResult(NamedTuple):
    """One fit, or an array of fits.

    Attributes:
        theta: The best-fitting parameters, or NaN if the fit failed.
        covariance: The inverse Hessian in θ. The row and column of a parameter on its bound are NaN.
        log_likelihood: ln L at `theta`, without the priors.
        status_index: The value of each fit's `Status`.
        on_bound: Whether each parameter is on one of its bounds.
        angles: The optimiser's variables at the maximum.
        angle_covariance_root: R such that R Rᵀ is the covariance of `angles`.
        integration_error: The estimated quadrature error of ln L, or NaN if it was not checked.
        is_precise: Whether `integration_error` is within tolerance.
    """

    theta: Float[np.ndarray, "*fit parameter"]
    covariance: Float[np.ndarray, "*fit parameter parameter"]
    log_likelihood: Float[np.ndarray, "*fit"]
    status_index: Int8[np.ndarray, "*fit"]
    on_bound: Bool[np.ndarray, "*fit parameter"]
    angles: Float[np.ndarray, "*fit parameter"]
    angle_covariance_root: Float[np.ndarray, "*fit parameter parameter"]
    integration_error: Float[np.ndarray, "*fit"]
    is_precise: Bool[np.ndarray, "*fit"]

    @classmethod
    def allocate(cls, fit_shape: int | tuple[int, ...], parameter_count: int) -> Self:
        """Return failed fits, to be overwritten by `update`."""
        vector_shape = (*np.atleast_1d(fit_shape), parameter_count)
        matrix_shape = (*vector_shape, parameter_count)
        return cls(
            theta=np.full(vector_shape, np.nan),
            covariance=np.full(matrix_shape, np.nan),
            log_likelihood=np.full(fit_shape, np.nan),
            status_index=np.full(fit_shape, Status.FAILED.value, np.int8),
            on_bound=np.zeros(vector_shape, bool),
            angles=np.full(vector_shape, np.nan),
            angle_covariance_root=np.full(matrix_shape, np.nan),
            integration_error=np.full(fit_shape, np.nan),
            is_precise=np.zeros(fit_shape, bool),
        )

    @property
    def status(self) -> Status:
        """The status of a single fit."""
        return Status(self.status_index.item())

    @property
    def is_successful(self) -> Bool[np.ndarray, "*fit"]:
        """Whether each fit reached a maximum, inside its bounds or on one."""
        return is_successful(self.status_index)

    @property
    def standard_errors(self) -> Float[np.ndarray, "*fit parameter"]:
        return self.covariance.diagonal(axis1=-2, axis2=-1) ** 0.5

    def coincides_with(self, other: "OptimisationResult") -> Bool[np.ndarray, "*fit"]:
        """Return whether each fit reached the same maximum as `other`, which broadcasts against it."""
        is_close = np.abs(self.theta - other.theta) <= MAX_COINCIDENT_DISTANCE * np.nan_to_num(other.standard_errors)
        is_level = np.abs(self.log_likelihood - other.log_likelihood) < MIN_MODE_SEPARATION
        return is_close.all(axis=-1) & is_level & self.is_successful & other.is_successful

    def select(self, index: FitIndex) -> Self:
        """Return the fits at `index`."""
        return type(self)(*(array[index] for array in self))

    def update(self, index: FitIndex, fits: "OptimisationResult") -> None:
        """Overwrite the fits at `index`."""
        for array, values in zip(self, fits, strict=True):
            array[index] = values
