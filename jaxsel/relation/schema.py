"""The columns that the relation model reads, and the rows that it keeps."""

import math
import re

import numpy as np

from jaxsel.errors import InputError
from jaxsel.model import Column, RowMask, Rows, Schema, get_limit_flag_name, get_lower_limit_flag_name, is_any_limit
from jaxsel.parts.base import Range
from jaxsel.parts.eddington import LOG_EDDINGTON
from jaxsel.parts.photometry import LUMINOSITY_COLUMNS
from jaxsel.parts.published import DISPERSION
from jaxsel.parts.tree import assign_starts, is_fixed_at_zero
from jaxsel.relation.measurements import EXACT, get_errors
from jaxsel.relation.parts import RelationParts
from jaxsel.relation.validation import check_published_parts
from jaxsel.relation.variants import group_by_variant, uses_flux_limit

# The bias of alpha with catalogue Eddington ratios and 0.3 dex errors; see docs/papers.md.
ALPHA_BIASES = {"forward": "−0.10 to −0.31", "forward_approx": "−0.26 to −0.75", "inverse_approx": "−0.14 to −0.35"}
UNMODELLED_CUT = "the likelihood does not model this cut, which biases the fit."
FWHM_HINT = "survey.fwhm_min needs it, in km/s, or else the masses' calibration as survey.virial."
ROUNDING_TOLERANCE = 0.02  # dex, of the values in a published table
MAX_LUMINOSITY_ERROR = 5.0  # dex or magnitudes
ANY_NUMBER = (-math.inf, math.inf)
RESERVED_NAMES = ("name", "row", "sample", "weight", "x", "y", "log_lbol_offset", "log_mbh_min", "limit_confidence")


class RelationSchema(Schema[RelationParts]):
    def list_columns(self) -> dict[str, Column]:
        model, method = self.model, self.model.method_definition
        columns = {"z": Column((0, 30), missing_hint="Name its column, or give a number." if model.needs_z else "")}
        max_error = math.inf if model.is_scale_free else 1e4
        for axis, alias, valid_range in (("host", "x", self._host_range), ("mbh", "y", self._mass_range)):
            columns[f"log_{axis}"] = Column(
                valid_range,
                missing_hint=f"Name its column in data.columns{'' if model.is_active else f', or call it {alias}'}.",
                filter_error=f"{UNMODELLED_CUT} Use survey.log_{axis}_range.",
                is_measurement=True,
                alias="" if model.is_active else alias,
            )
            columns[f"log_{axis}_err"] = Column((0, max_error))
            flag_error = f"{UNMODELLED_CUT} Keep the limits, or state the cut in survey.log_{axis}_range."
            for flag_name in (get_limit_flag_name(axis), get_lower_limit_flag_name(axis)):
                columns[flag_name] = Column((0, 1), filter_error=flag_error)
        columns["log_host_err"] = Column(
            (0, max_error),
            missing_hint="Name its column in data.columns, or give a number there: 0 if the hosts are exact."
            + ("" if model.is_active else " With the column x, it is x_err."),
        )
        columns["error_correlation"] = Column((-1, 1), excludes_ends=True)
        uses_luminosity = model.is_active and (method.uses_selection or model.survey.has_flux_limit)
        flux_error = (
            f"{UNMODELLED_CUT} Give the flux limit under [survey], such as survey.log_lbol_min or survey.i_mag."
        )
        for name, valid_range, preferred in model.survey.rank_luminosity_columns("log_lbol"):
            columns[name] = Column(
                valid_range,
                uses_luminosity,
                filter_error="" if model.method == "joint" else flux_error,
                superseded_by=preferred,
                is_primary_luminosity=name == "log_lbol",
            )
            columns[f"{name}_err"] = Column((0, MAX_LUMINOSITY_ERROR), uses_luminosity)
        columns["log_lbol_min"] = Column((30, 50), uses_luminosity)
        columns["log_edd"] = Column(
            (-8, 4),
            uses_luminosity,
            filter_error=f"{UNMODELLED_CUT} Use survey.log_mbh_range and a flux limit.",
            superseded_by=() if method.conditioned_on == "eddington" else tuple(dict(LUMINOSITY_COLUMNS)),
            keep_if_valid=True,  # a result may be refitted with a method that uses it
        )
        uses_fwhm = model.survey.fwhm_min is not None
        columns["fwhm"] = Column(
            (10, 1e5),
            uses_fwhm,
            missing_hint=FWHM_HINT if uses_fwhm and not model.survey.virial else "",
            filter_error=f"{UNMODELLED_CUT} Use survey.fwhm_min.",
        )
        for name in model.covariates:
            if {name, f"log_{name}", f"{name}_err"} & {*columns, *RESERVED_NAMES}:
                raise InputError(
                    "is the name of another of jaxsel's columns. Rename the covariate, and name its column in "
                    "data.columns.",
                    f"covariates.{name}",
                )
            if not re.fullmatch(r"[\w-]+", name):
                raise InputError(f"{name!r} cannot name a covariate. Use letters, digits, _ and -.", "covariates")
            columns[name] = Column(
                missing_hint=f"covariates.{name} needs it. Name its column in data.columns.",
                filter_error=f"{UNMODELLED_CUT} Keep every value of a covariate.",
            )
            columns[f"{name}_err"] = Column((0, math.inf))
        return columns

    def select_rows(self, rows: Rows) -> tuple[Rows, dict[str, RowMask]]:
        survey, cosmology = self.model.survey, self.model.cosmology
        if "log_edd" in rows and not any(name in rows for name, _ in LUMINOSITY_COLUMNS):
            rows = rows | {"log_lbol": rows["log_mbh"] + rows["log_edd"] + LOG_EDDINGTON}
        rows, excluded = survey.select_rows(rows, cosmology, "log_lbol")
        if (offset := survey.compute_luminosity_offset(rows, cosmology, "log_lbol")) is not None:
            rows["log_lbol_offset"] = offset
        if (error := survey.convert_luminosity_error(rows, cosmology, "log_lbol")) is not None:
            rows["log_lbol_err"] = error
        for name in self.model.covariates:
            rows.setdefault(f"{name}_err", np.zeros_like(rows[name]))
        for axis, bounds in (("host", survey.log_host_range), ("mbh", survey.log_mbh_range)):
            if bounds:
                excluded[f"outside survey.log_{axis}_range"] = _find_outside(rows, axis, *bounds)
        if survey.fwhm_min is not None and "fwhm" in rows:
            excluded["fwhm below survey.fwhm_min"] = rows["fwhm"] < survey.fwhm_min
        elif survey.fwhm_min is not None and "log_lbol" in rows:
            rows["log_mbh_min"] = survey.compute_min_virial_mass(rows["log_lbol"])
            excluded["mass implies a line below survey.fwhm_min"] = _find_outside(
                rows, "mbh", rows["log_mbh_min"], np.inf
            )
        for flag_name, kind in (("host_is_limit", "an upper"), ("host_is_lower_limit", "a lower")):
            if self.model.method == "simple" and flag_name in rows:
                excluded[f"host is {kind} limit, which 'simple' cannot use"] = rows[flag_name] != 0
        return rows, excluded

    def find_impossible_rows(self, rows: Rows) -> dict[str, RowMask]:
        """Return the objects whose exact mass puts them where the model's density is zero."""
        model, method = self.model, self.model.method_definition
        if "log_lbol" not in rows or not (method.uses_selection and is_fixed_at_zero(model.mass_error.scatter)):
            return {}
        is_exact = (
            (rows.get("log_lbol_err", 0) == 0)
            & (sum(get_errors(rows, "log_mbh")) == 0)
            & ~is_any_limit(rows, "log_mbh")
        )
        log_mbh = rows["log_mbh"] - assign_starts(model.mass_error).bias
        if method.conditioned_on != "eddington" and (bounds := model.eddington.range):
            log_edd = rows["log_lbol"] - LOG_EDDINGTON - log_mbh
            is_outside = (log_edd < bounds[0] - ROUNDING_TOLERANCE) | (log_edd > bounds[1] + ROUNDING_TOLERANCE)
            reason = (
                "has no mass error, and an Eddington ratio outside eddington.range. Widen the range, or give errors"
            )
            return {reason: is_exact & is_outside}
        if "log_edd" in rows and uses_flux_limit(model, rows):
            faint_limit, _ = model.survey.build_selection(model.cosmology, "log_lbol").get_limits(
                rows.get("z", 0 * log_mbh)
            )
            limit = np.maximum(faint_limit, rows.get("log_lbol_min", 0))
            log_lbol = log_mbh + rows["log_edd"] + LOG_EDDINGTON - rows.get("log_lbol_offset", 0)
            reason = "has no mass error, and its mass and log_edd put it below the flux limit. Check those columns"
            return {reason: is_exact & (log_lbol < limit - ROUNDING_TOLERANCE)}
        return {}

    def list_notes(self, rows: Rows) -> list[str]:
        model, notes = self.model, check_published_parts(self.model, rows)
        has_mass_errors = any(variant.mass_kind != EXACT for variant in group_by_variant(model, rows))
        if has_mass_errors and model.method in ALPHA_BIASES and model.is_active:
            notes.append(
                f"With Eddington ratios from masses that have errors, {model.method!r} biases alpha by "
                f"{ALPHA_BIASES[model.method]} dex in mocks. 'joint' does not."
            )
        return notes

    @property
    def _host_range(self) -> Range:
        """The valid values of `log_host`, which are narrower if a published part identifies the quantity."""
        model = self.model
        if sources := [part.source for part in (model.hosts, model.relation) if part and part.source]:
            return (0.7, 3.3) if sources[0].quantity == DISPERSION else (4, 14.5)
        return (0.5, 14.5) if model.is_active else self._mass_range

    @property
    def _mass_range(self) -> Range:
        return (1, 12.5) if self.model.is_active else ANY_NUMBER if self.model.is_scale_free else (-60, 60)


def _find_outside(rows: Rows, axis: str, low: np.ndarray | float, high: float) -> RowMask:
    """Return a mask of the detections outside a range, and of the limits that leave no part of it."""
    value = rows[f"log_{axis}"]
    is_upper, is_lower = rows.get(get_limit_flag_name(axis), 0) != 0, rows.get(get_lower_limit_flag_name(axis), 0) != 0
    return np.where(is_upper, value <= low, np.where(is_lower, value >= high, (value < low) | (value > high)))
