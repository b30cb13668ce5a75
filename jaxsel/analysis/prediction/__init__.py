"""What a fit or posterior predicts: tables with bands, replicas, and true values.

Everything is computed from the result alone, on first use. Except for `predict`, the caller must have enabled float64.
"""

from jaxsel.analysis.api import load
from jaxsel.analysis.prediction.base import ObjectMask, ObjectValues, Prediction
from jaxsel.analysis.prediction.population import PopulationPrediction, build_log_mbh_grid, compute_efficiency_bands
from jaxsel.analysis.prediction.relation import (
    RelationPrediction,
    bin_offsets,
    compute_mean_log_mbh,
    compute_offsets,
    get_detection_mask,
    get_redshifts,
)
from jaxsel.analysis.prediction.scatter_points import ScatterPoints
from jaxsel.analysis.prediction.tables import predict
from jaxsel.inference.bands import Band, Bands, Curve, compute_percentile_bands
from jaxsel.model import Model
from jaxsel.population.model import PopulationModel
from jaxsel.relation.model import RelationModel
from jaxsel.results import Fit, Posterior

__all__ = [
    "Band",
    "Bands",
    "Curve",
    "ObjectMask",
    "ObjectValues",
    "PopulationPrediction",
    "Prediction",
    "RelationPrediction",
    "ResultPrediction",
    "ScatterPoints",
    "bin_offsets",
    "build_log_mbh_grid",
    "build_prediction",
    "compute_efficiency_bands",
    "compute_mean_log_mbh",
    "compute_offsets",
    "compute_percentile_bands",
    "get_detection_mask",
    "get_redshifts",
    "predict",
]

type ResultPrediction = RelationPrediction | PopulationPrediction | Prediction[Model]


def build_prediction(result: Fit | Posterior) -> ResultPrediction:
    """Return the most specific prediction for the model of `result`."""
    model = load(result).model
    if isinstance(model, RelationModel):
        return RelationPrediction(result, model)
    if isinstance(model, PopulationModel):
        return PopulationPrediction(result, model)
    return Prediction(result, model)
