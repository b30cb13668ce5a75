"""What the figures of a population show."""

import math
from typing import TYPE_CHECKING

import numpy as np

from jaxsel.analysis.prediction.base import ParameterDraws, Prediction, evaluate_curves
from jaxsel.analysis.prediction.tables import predict
from jaxsel.inference.bands import Bands, Curve, compute_percentile_bands
from jaxsel.population.model import PopulationModel
from jaxsel.population.vmax import get_redshift_span

if TYPE_CHECKING:
    from astropy.table import Table

GRID_POINT_COUNT = 201
MAX_REDSHIFT_BIN_COUNT = 4
REDSHIFT_BIN_WIDTH = 0.13  # in ln(1 + z), at most, as far as the numbers of bins and of objects allow
MIN_BIN_OBJECT_COUNT = 200


class PopulationPrediction(Prediction[PopulationModel]):
    """The predictions of a population of quasars."""

    @property
    def log_mbh_grid(self) -> Curve:
        return build_log_mbh_grid(self.model)

    @property
    def redshift_edges(self) -> Curve:
        """The edges of the redshift bins in which the model is compared with 1/Vmax."""
        near, far = get_redshift_span(self.model.split_by_sample().values())
        max_count = np.clip(self.result.summary()["n"] // MIN_BIN_OBJECT_COUNT, 1, MAX_REDSHIFT_BIN_COUNT)
        count = min(math.ceil(math.log((1 + far) / (1 + near)) / REDSHIFT_BIN_WIDTH), max_count)
        return np.r_[near, (np.geomspace(1 + near, 1 + far, count + 1)[1:-1] - 1).round(2), far]

    def tabulate_efficiency(self) -> "Table":
        return predict(self.result, "efficiency", grid=self.log_mbh_grid)

    def tabulate_function(self, quantity: str) -> tuple["Table", "Table"]:
        """Return a quantity at the centres of the redshift bins, and its 1/Vmax estimate in them."""
        binned = predict(self.result, f"vmax_{quantity}", z=self.redshift_edges)
        return predict(self.result, quantity, z=np.unique(binned["z"])), binned


def build_log_mbh_grid(model: PopulationModel) -> Curve:
    return np.linspace(*model.black_holes.range, GRID_POINT_COUNT)


def compute_efficiency_bands(model: PopulationModel, draws: ParameterDraws) -> Bands:
    """Return the percentiles of log ε over `draws`, on `build_log_mbh_grid(model)`."""
    log_mbh = build_log_mbh_grid(model)
    return compute_percentile_bands(evaluate_curves(model, lambda model: model.compute_log_efficiency(log_mbh), draws))
