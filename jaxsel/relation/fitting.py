"""The relation model's likelihood, and the defaults of its fits."""

import numpy as np
from jaxtyping import Float

from jaxsel.model import Fitting, Rows
from jaxsel.parts.base import ConfigTable
from jaxsel.parts.free import DataRange, Prior
from jaxsel.parts.tree import assign_starts
from jaxsel.relation.defaults.mixture_hosts import choose_hosts, count_components
from jaxsel.relation.defaults.priors import build_default_priors
from jaxsel.relation.defaults.starts import estimate_data_ranges
from jaxsel.relation.likelihood import RelationLikelihood
from jaxsel.relation.parts import RelationParts
from jaxsel.relation.predictions.axes import get_measured_values
from jaxsel.relation.predictions.counter import RelationCounter, describe_excess_duty_cycle
from jaxsel.relation.validation import check_rows, has_flux_limit
from jaxsel.relation.variants import list_unused_parts

BREAK_MASS_STEP = 0.1  # dex
CROSS_CHECK_METHODS = {"joint": "joint_forward", "full": "joint"}
NORMALISATIONS = ("hosts.log_norm", "hosts.log_norm_z", "active_fraction.log_norm")  # they cancel from ln L


class RelationFitting(Fitting[RelationParts]):
    evolution_parameters = ("relation.gamma", "relation.beta_z", "relation.sigma_z")

    def build_likelihood(self, rows: Rows) -> RelationLikelihood:
        check_rows(self.model, rows)
        return RelationLikelihood.build(self.model, rows)

    def build_counter(self) -> RelationCounter:
        return RelationCounter.build(self.model)

    def list_fit_notes(self, rows: Rows) -> list[str]:
        return describe_excess_duty_cycle(self.model, get_measured_values(rows, "log_mbh") - self.model.mass_error.bias)

    def list_unused_names(self, rows: Rows) -> tuple[str, ...]:
        return *list_unused_parts(self.model, rows), *NORMALISATIONS

    def list_incomplete_parts(self) -> tuple[str, ...]:
        return ("hosts",) if count_components(self.model) == 0 else ()

    def complete_part(self, name: str, rows: Rows) -> ConfigTable:
        return choose_hosts(self.model, rows)

    def estimate_data_ranges(self, rows: Rows) -> dict[str, DataRange]:
        return estimate_data_ranges(self.model, rows)

    def build_default_priors(self, rows: Rows) -> dict[str, Prior]:
        return build_default_priors(self.model, rows)

    def list_optional_terms(self, rows: Rows) -> dict[str, Float[np.ndarray, "object"]]:
        if "eddington" in self.list_unused_names(rows):
            return {}
        log10_1pz = np.log10(1 + rows["z"]) if {"z", "log_lbol"} <= rows.keys() else np.nan * rows["weight"]
        return {f"eddington.{name}": log10_1pz for name in self.model.eddington.list_optional_terms()}

    def get_cross_check_method(self, rows: Rows) -> str | None:
        model = self.model
        is_selection_known = has_flux_limit(model, rows) and "log_lbol" in rows
        return CROSS_CHECK_METHODS.get(model.method) if is_selection_known and model.is_active else None

    def get_sensitivity_steps(self, rows: Rows) -> dict[str, float]:
        if (hosts := self.model.hosts) is None or "hosts" in self.list_unused_names(rows):
            return {}
        z = np.zeros(1)
        # A power law at low mass implies a break, also in a table, which does not locate it.
        has_break = np.isfinite(self.model.compute_faint_slope(z)) or assign_starts(hosts).knee(z) is not None  # type: ignore[arg-type]
        return {"hosts.shift": BREAK_MASS_STEP} if has_break else {}
