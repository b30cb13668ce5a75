"""The moments of a sample, from which start values, default bounds and default priors are derived."""

from collections.abc import Sequence

import numpy as np

from jaxsel.model import Rows
from jaxsel.relation.parts import RelationParts

NORMAL_DEVIATIONS_PER_MAD = 1.4826


class Moments:
    """Moments along the last axis, over the objects that have a host and a mass. Limits count as measurements."""

    def __init__(self, rows: Rows) -> None:
        self.valid_mask = (rows["weight"] > 0) & np.isfinite(rows["log_host"]) & np.isfinite(rows["log_mbh"])

    def compute_mean(self, values: np.ndarray) -> np.ndarray:
        return np.sum(values, -1, where=self.valid_mask) / self.valid_mask.sum(-1)

    def compute_deviation(self, values: np.ndarray) -> np.ndarray:
        return np.sqrt(self.compute_mean(self.subtract_mean(values) ** 2))

    def compute_quantile(self, values: np.ndarray, level: float) -> np.ndarray:
        index = np.round(level * (self.valid_mask.sum(-1, keepdims=True) - 1)).astype(int)
        return np.take_along_axis(np.sort(np.where(self.valid_mask, values, np.nan)), index, -1)[..., 0]

    def compute_robust_deviation(self, values: np.ndarray) -> np.ndarray:
        """Return the standard deviation of a normal with the median absolute deviation of `values`."""
        deviations = np.abs(values - self.compute_quantile(values, 0.5)[..., None])
        return NORMAL_DEVIATIONS_PER_MAD * self.compute_quantile(deviations, 0.5)

    def subtract_mean(self, values: np.ndarray) -> np.ndarray:
        """Return `values` less their mean, and zero for the objects that do not count."""
        return np.where(self.valid_mask, values - self.compute_mean(values)[..., None], 0.0)

    def fit_slopes(self, values: np.ndarray, predictors: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Return the least-squares slopes, along the first axis, and the residuals. The fit has an intercept."""
        design, centred = np.stack(list(map(self.subtract_mean, predictors)), -2), self.subtract_mean(values)
        norms = np.linalg.norm(design, axis=-1, keepdims=True)
        norms[norms == 0] = 1
        design /= norms
        slopes = np.linalg.pinv(design @ design.mT, hermitian=True) @ design @ centred[..., None]
        return np.moveaxis((slopes / norms)[..., 0], -1, 0), centred - (slopes * design).sum(-2)


def compute_log10_1pz(rows: Rows) -> np.ndarray:
    return np.log10(1 + rows.get("z", 0 * rows["weight"]))


def compute_residuals(model: RelationParts, rows: Rows) -> np.ndarray:
    """Return each measured mass less the mean of `model`, which has no free parameter, at the measured predictors."""
    mean = np.asarray(model.relation.build_conditional(rows["log_host"], compute_log10_1pz(rows)).offset)
    terms = (part.coefficient * (rows[name] - part.pivot) for name, part in model.covariates.items())
    return rows["log_mbh"] - sum(terms, mean)
