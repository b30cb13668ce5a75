"""The inputs that differ between fits of one objective."""

from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Array, Bool, Float, Int
from numpy.typing import ArrayLike


class FitTasks(NamedTuple):
    """An array of fits to run. Several may fit the same sample, from other starts or with other penalties.

    Attributes:
        sample_index: The index of each fit's sample in its `Problem`.
        angles: The start of each fit.
        whitening: A root of the approximate covariance of the angles. If it is NaN, it is measured at the start.
        penalty_centre: The centre of a Gaussian penalty on each parameter, which constrains it.
        penalty_precision: The inverse variance of that penalty, or 0 for none.
        trusts_whitening: Whether a fit that ends within a few steps takes `whitening` as its own. It then has no
            covariance, and its integration error is not checked, so it must start at a fit that has both.
    """

    sample_index: Int[np.ndarray, "*fit"]
    angles: Float[np.ndarray, "*fit parameter"]
    whitening: Float[np.ndarray, "*fit parameter parameter"]
    penalty_centre: Float[np.ndarray, "*fit parameter"]
    penalty_precision: Float[np.ndarray, "*fit parameter"]
    trusts_whitening: Bool[np.ndarray, "*fit"]

    @classmethod
    def build(
        cls,
        sample_index: ArrayLike,
        angles: np.ndarray,
        whitening: np.ndarray | None = None,
        penalty_centre: ArrayLike = 0.0,
        penalty_precision: ArrayLike = 0.0,
        trusts_whitening: bool = False,
    ) -> Self:
        """Return a task for each `sample_index`. The other arguments are broadcast to them."""
        sample_index = np.asarray(sample_index, np.int32)
        shape = len(sample_index), angles.shape[-1]
        starts, centres, precisions = (np.full(shape, v, float) for v in (angles, penalty_centre, penalty_precision))
        matrices = np.full((*shape, shape[1]), np.nan if whitening is None else whitening)
        return cls(sample_index, starts, matrices, centres, precisions, np.full(shape[0], trusts_whitening))

    @classmethod
    def concatenate(cls, parts: list[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def select(self, index: np.ndarray) -> Self:
        return type(self)(*(array[index] for array in self))

    def compute_penalty[T: (np.ndarray, Array)](self, theta: T) -> T:
        """Return what the penalties add to −ln L, for θ along the last axis."""
        return 0.5 * ((theta - self.penalty_centre) ** 2 * self.penalty_precision).sum(-1)
