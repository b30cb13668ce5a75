"""What the figures of a relation show beside its predicted curves: offsets, published relations and replicas."""

import functools
from typing import NamedTuple, cast

import numpy as np
from jaxtyping import Float

from jaxsel.analysis.mocks import impute_samples
from jaxsel.analysis.prediction.base import ObjectMask, ObjectValues, Prediction
from jaxsel.analysis.prediction.scatter_points import MeanFunction, ScatterPoints
from jaxsel.analysis.row_layout import remove_padding
from jaxsel.errors import InputError, UnknownNameError, suggest_name
from jaxsel.inference.bands import Curve
from jaxsel.model import Rows, RowsBySample, is_any_limit
from jaxsel.parts.published import DISPERSION, MASS, RELATIONS
from jaxsel.parts.relation import Relation
from jaxsel.relation.model import RelationModel
from jaxsel.relation.predictions.quantities import build_conditional
from jaxsel.results import Fit

HOST_BIN_QUANTILES = np.array([0.04, 0.1, 0.2, 0.33, 0.5, 0.67, 0.8, 0.9, 0.96])
MIN_LOG_HOST_MASS = 4.0  # smaller values of log_host are velocity dispersions
MAX_MASS_LIMIT_FRACTION = 0.1  # with more, the detected masses are biased against replicas, which have no limits
MAX_HOST_ERROR_RATIO = 3.0  # to the typical error, in the objects that define the expected relation
MIN_OBJECTS_PER_BIN, MAX_BIN_COUNT = 15, 6
MIN_OUTLIER_PROBABILITY = 0.5


class BinnedOffsets(NamedTuple):
    """The mean offset of the detections, in bins of redshift with equal counts."""

    z: Curve
    mean: Curve
    error: Curve  # the standard error of the mean
    edges: Float[np.ndarray, "edge"]  # between adjacent bins


class RelationPrediction(Prediction[RelationModel]):
    """The predictions of a black hole–host relation."""

    @functools.cached_property
    def host_quantity(self) -> str:
        """MASS or DISPERSION."""
        hosts = np.concatenate([rows["log_host"] for rows in self.rows.values()])
        return DISPERSION if np.median(hosts[np.isfinite(hosts)]) < MIN_LOG_HOST_MASS else MASS

    def build_points(self, sample: str, rows: Rows | None = None) -> ScatterPoints:
        """Return `rows`, or else the sample's objects, at the parameter values in the result's table."""
        return ScatterPoints.from_rows(self._table_models[sample], self.rows[sample] if rows is None else rows)

    def build_offsets(self, sample: str, reference: MeanFunction, rows: Rows | None = None) -> ScatterPoints:
        z = get_redshifts(self.rows[sample] if rows is None else rows)
        return self.build_points(sample, rows).convert_to_offsets(reference, z)

    def build_reference(self, sample: str, name: str = "") -> MeanFunction:
        """Return a published relation on the sample's IMF, or without a `name`, the fitted relation at z = 0."""
        model = self._table_models[sample]
        if not name:
            return lambda log_host: compute_mean_log_mbh(model, log_host, 0.0)
        relation = Relation(name=name, **RELATIONS[name].keys)  # type: ignore[arg-type]
        offset = model.get_imf_offset(relation)
        return lambda log_host: np.asarray(relation.build_conditional(log_host - offset, 0.0).offset)

    def check_published_relation(self, name: str, key: str) -> None:
        """Raise InputError, for the option `key`, unless `name` is a published relation of these hosts' quantity."""
        if name not in RELATIONS:
            raise UnknownNameError(f"unknown relation {name!r}. {suggest_name(name, RELATIONS)}", key)
        if (quantity := RELATIONS[name].quantity) != self.host_quantity:
            raise InputError(f"{name} is a relation of {quantity}, and the values of log_host are not.", key)

    def has_selection(self, sample: str) -> bool:
        """Return whether the fit models a selection, so that the data need not follow the intrinsic relation."""
        model = self._table_models[sample]
        has_cuts = bool(model.survey.log_mbh_range or model.survey.log_host_range)
        return has_cuts or (model.is_active and model.method not in ("simple", "simple_inverse"))

    def compute_expected_relation(self, sample: str) -> tuple[Curve, Curve] | None:
        """Return the replicas' median log_host and log_mbh, in bins of log_host within the range of the detections."""
        if (mask := self._select_comparable_objects(sample)) is None:
            return None
        hosts = self.build_points(sample, self.get_replicated_rows(sample)).x
        # The tails of the measured hosts are otherwise objects with huge errors, whose masses revert to the mean.
        errors, detected_hosts = hosts.errors.max(0), hosts.values[mask]
        mask = mask & (errors <= MAX_HOST_ERROR_RATIO * max(np.median(errors[mask]), 0.1 * detected_hosts.std()))
        mocks, mask = self.build_points(sample, self.pool_replicas(sample)), np.tile(mask, len(self.replicas[sample]))
        x, y = mocks.x.values[mask], mocks.y.values[mask]
        masks = _split_into_bins(x, np.quantile(x, HOST_BIN_QUANTILES))
        x, y = (np.array([np.median(values[mask]) for mask in masks]) for values in (x, y))
        is_inside = (detected_hosts.min() <= x) & (x <= detected_hosts.max())
        return (x[is_inside], y[is_inside]) if is_inside.sum() > 1 else None

    def compute_expected_offsets(
        self, sample: str, reference: MeanFunction, edges: Float[np.ndarray, "edge"]
    ) -> tuple[Curve, Curve] | None:
        """Return the mean redshift and offset of the detections' replicas, in the bins between `edges`."""
        if (mask := self._select_comparable_objects(sample)) is None:
            return None
        mocks, mask = (
            self.build_offsets(sample, reference, self.pool_replicas(sample)),
            np.tile(mask, len(self.replicas[sample])),
        )
        z, offsets = mocks.x.values[mask], mocks.y.values[mask]
        masks = _split_into_bins(z, edges)
        return np.array([z[mask].mean() for mask in masks]), np.array([offsets[mask].mean() for mask in masks])

    def compute_uncorrected_relation(self, sample: str, log_host: Curve, z: float) -> Curve | None:
        """Return the mean relation that the method `simple` fits, or None if that fit is redundant or unavailable."""
        if not self.has_selection(sample) or self._uncorrected_values is None:
            return None
        return compute_mean_log_mbh(self.build_sample_model(sample, self._uncorrected_values), log_host, z)

    def find_outliers(self, sample: str) -> ScatterPoints | None:
        """Return the objects that probably belong to the outlier component, or None if the relation has none."""
        if self._table_models[sample].relation.outlier_fraction is None:
            return None
        probability = self._true_values["outlier_probability"]
        if "sample" in self._true_values:
            probability = probability[self._true_values["sample"] == sample]
        mask = probability > MIN_OUTLIER_PROBABILITY
        return self.build_points(sample, {name: column[mask] for name, column in self._thinned_rows[sample].items()})

    def get_replicated_rows(self, sample: str) -> Rows:
        return self._thinned_rows[sample]

    def impute_limits(self, sample: str) -> Rows:
        """Return the replicated rows in the form of their replicas: each limit is a measurement drawn from the fit."""
        rows = self._thinned_rows[sample]
        has_limits = any(is_any_limit(rows, name).any() for name in self.list_observables(sample))
        return remove_padding(self._imputed_rows[sample]) if has_limits else rows

    def _select_comparable_objects(self, sample: str) -> ObjectMask | None:
        """Return a mask of the replicated rows that are detections, or None if their replicas would mislead."""
        points = self.build_points(sample, self._thinned_rows[sample])
        has_few_limits = np.mean(points.y.limit_signs != 0) <= MAX_MASS_LIMIT_FRACTION
        is_comparable = self.has_selection(sample) and has_few_limits and points.detection_mask.any()
        return points.detection_mask if is_comparable else None

    @functools.cached_property
    def _table_models(self) -> dict[str, RelationModel]:
        return {sample: self.build_sample_model(sample, self.result.values) for sample in self.rows}

    @functools.cached_property
    def _thinned_rows(self) -> RowsBySample:
        return self.thinned_analysis.catalogues.build_labelled_rows()

    @functools.cached_property
    def _imputed_rows(self) -> RowsBySample:
        return impute_samples(self.thinned_analysis.samples.fix_parameters(self.result.best), self.result.seed)

    @functools.cached_property
    def _true_values(self) -> Rows:
        return self.thinned_analysis.true_values(self.result.best)

    @functools.cached_property
    def _uncorrected_values(self) -> dict[str, float] | None:
        if all(model.method == "simple" for model in self.model.split_by_sample().values()):
            return None
        methods = {f"samples.{sample}.method": "simple" for sample in self.model.samples} | {"method": "simple"}
        # Only the values are used, so the diagnostics of this fit are skipped.
        settings = {"fit": {"intervals": False, "check": False, "screen": False}}
        try:
            fit = cast(Fit, self.thinned_analysis.changed(methods | settings).fit())
        except InputError:
            return None
        return self.result.best | fit.values if fit.ok else None


def bin_offsets(offsets: ScatterPoints) -> BinnedOffsets:
    mask = offsets.detection_mask
    z, values, errors = offsets.x.values[mask], offsets.y.values[mask], offsets.y.errors.mean(0)[mask]
    bin_count = int(np.clip(len(z) // MIN_OBJECTS_PER_BIN, 1, MAX_BIN_COUNT))
    edges = np.quantile(z, np.arange(1, bin_count) / bin_count) if bin_count > 1 else np.zeros(0)

    def summarise_bin(mask: ObjectMask) -> tuple[float, float, float]:
        # The spread of a few objects can be smaller than their errors by chance.
        spread = max(values[mask].std(ddof=min(1, mask.sum() - 1)), np.median(errors[mask]))
        return z[mask].mean(), values[mask].mean(), spread / np.sqrt(mask.sum())

    bin_z, mean, error = np.reshape([summarise_bin(mask) for mask in _split_into_bins(z, edges)], (-1, 3)).T
    return BinnedOffsets(bin_z, mean, error, edges)


def compute_mean_log_mbh(model: RelationModel, log_host: Curve | float, z: Curve | float) -> Curve:
    """Return the mean true log mass at these true hosts and redshifts."""
    return np.asarray(build_conditional(model, log_host, z).offset)


def compute_offsets(model: RelationModel, rows: Rows) -> ObjectValues:
    """Return each object's offset in log_mbh from the relation at z = 0, or NaN if it is undefined."""
    points = ScatterPoints.from_rows(model, rows)
    return points.convert_to_offsets(lambda x: compute_mean_log_mbh(model, x, 0.0), get_redshifts(rows)).y.values


def get_redshifts(rows: Rows) -> ObjectValues:
    return rows.get("z", np.zeros(len(rows["log_mbh"])))


def get_detection_mask(rows: Rows) -> ObjectMask:
    """Return a mask of the rows in which neither log_host nor log_mbh is a limit."""
    return ~is_any_limit(rows, "log_host") & ~is_any_limit(rows, "log_mbh")


def _split_into_bins(x: ObjectValues, edges: Float[np.ndarray, "edge"]) -> list[ObjectMask]:
    """Return a mask for each bin that is not empty."""
    bin_indices = np.searchsorted(edges, x)
    return [bin_indices == index for index in np.unique(bin_indices)]
