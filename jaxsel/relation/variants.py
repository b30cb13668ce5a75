"""Groups of objects that were measured in the same way, and so share one form of the likelihood."""

import dataclasses

import numpy as np

from jaxsel.model import RowMask, Rows
from jaxsel.parts.tree import is_fixed_at_zero
from jaxsel.relation.measurements import EXACT, MeasurementKind, group_by_kind
from jaxsel.relation.methods import Method
from jaxsel.relation.parts import RelationParts

# Up to this size, detections and limits share one integrand, which is slower to run but is compiled only once.
MAX_MERGED_ROW_COUNT = 256


@dataclasses.dataclass(frozen=True)
class LikelihoodVariant:
    """The static choices that determine the compiled program for a group of objects."""

    method: Method
    host_kind: MeasurementKind
    mass_kind: MeasurementKind
    has_luminosity: bool
    has_mass_slope: bool  # the Eddington ratios depend on mass
    has_error_correlation: bool = False

    @property
    def is_exact(self) -> bool:
        """Whether neither axis has errors or limits."""
        return self.host_kind == self.mass_kind == EXACT

    @property
    def is_correlated(self) -> bool:
        """Whether the errors of the two axes can be correlated."""
        return self.has_error_correlation and EXACT not in (self.host_kind, self.mass_kind)

    @property
    def uses_hosts(self) -> bool:
        return self.method.uses_hosts and (self.method.predicts_host or self.host_kind != EXACT)

    @property
    def uses_selection(self) -> bool:
        return self.method.uses_selection and (self.method.predicts_mass or self.mass_kind != EXACT)


def group_by_variant(model: RelationParts, rows: Rows) -> dict[LikelihoodVariant, RowMask]:
    """Return a mask of the rows of each variant that occurs."""
    is_correlated = bool(np.any(rows.get("error_correlation", 0)))
    merge = len(rows["weight"]) <= MAX_MERGED_ROW_COUNT and not is_correlated  # which makes limits far slower
    host_masks = group_by_kind(rows, "log_host", False, has_confidence="limit_confidence" in rows, merge=merge)
    mass_masks = group_by_kind(rows, "log_mbh", not is_fixed_at_zero(model.mass_error.scatter), merge=merge)
    options = "log_lbol" in rows, not is_fixed_at_zero(model.eddington.mass_slope), is_correlated
    return {
        LikelihoodVariant(model.method_definition, host_kind, mass_kind, *options): mask
        for host_kind, host_mask in host_masks.items()
        for mass_kind, mass_mask in mass_masks.items()
        if (mask := host_mask & mass_mask).any()
    }


def uses_flux_limit(model: RelationParts, rows: Rows) -> bool:
    """Return whether the likelihood depends on the flux limit, which cancels if it is conditional on luminosity."""
    is_conditioned = model.method_definition.conditioned_on == "luminosity" and "log_lbol" in rows
    is_selected = model.is_active and any(variant.uses_selection for variant in group_by_variant(model, rows))
    return is_selected and not is_conditioned


def list_unused_parts(model: RelationParts, rows: Rows) -> tuple[str, ...]:
    """Return the names of the parts that cancel from the likelihood of `rows`."""
    variants = group_by_variant(model, rows)
    uses_selection = any(variant.uses_selection for variant in variants)
    is_conditioned = model.method_definition.conditioned_on == "eddington"
    is_used = {
        "hosts": any(variant.uses_hosts for variant in variants),
        "active_fraction": uses_selection,
        "eddington": uses_selection and not (is_conditioned and is_fixed_at_zero(model.eddington.mass_slope)),
    }
    return tuple(name for name in is_used if not is_used[name])
