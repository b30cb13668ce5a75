"""Checks that the relation model's parts, rows and mocks define finite integrals and identifiable parameters."""

from collections.abc import Container

import numpy as np

from jaxsel.errors import InputError
from jaxsel.model import Rows
from jaxsel.notes import describe_imf_shift
from jaxsel.parts.covariates import MAX_COVARIATE_COUNT
from jaxsel.parts.free import Free
from jaxsel.parts.hosts import check_break_limits
from jaxsel.parts.tree import assign_starts, get_free_parameters, is_fixed_at_zero
from jaxsel.relation.collinearity import check_collinearity
from jaxsel.relation.defaults.scales import check_logarithmic_limits
from jaxsel.relation.measurements import get_errors
from jaxsel.relation.parts import RelationParts
from jaxsel.relation.variants import LikelihoodVariant, group_by_variant, list_unused_parts, uses_flux_limit

HOSTS_HINT = "Add a [hosts] table, such as kind = 'schechter' with log_knee and slope, or a published name."


def has_flux_limit(model: RelationParts, column_names: Container[str]) -> bool:
    """Return whether the survey or a column gives a flux limit."""
    return model.survey.has_flux_limit or "log_lbol_min" in column_names


def check_parts(model: RelationParts) -> None:
    """Raise InputError if the parts are incompatible."""
    hosts, relation = model.hosts and model.hosts.source, model.relation.source
    if hosts and relation and hosts.quantity != relation.quantity:
        raise InputError(f"is a function of {hosts.quantity}, but the relation is one of {relation.quantity}.", "hosts")
    for key, source in (("hosts", hosts), ("relation", relation)):
        if source and source.imf and not model.imf:
            raise InputError(
                f"{key} ({source.citation}) is for {source.imf.title()} stellar masses. Say which IMF yours use, "
                "with imf = 'chabrier', 'kroupa' or 'salpeter' at the top of the config, and it will be converted.",
                "imf",
            )
    check_logarithmic_limits(model)
    if model.is_active:
        check_break_limits(model.hosts)
    if len(model.covariates) > MAX_COVARIATE_COUNT:
        raise InputError(f"must be at most {MAX_COVARIATE_COUNT}, not {len(model.covariates)}.", "covariates")
    for name, covariate in model.covariates.items():
        for other in covariate.pairs:
            if other == name or other not in model.covariates:
                raise InputError("must be the name of another covariate.", f"covariates.{name}.pairs.{other}")
            if name in model.covariates[other].pairs:
                raise InputError(f"repeats covariates.{other}.pairs.{name}.", f"covariates.{name}.pairs.{other}")
        if isinstance(covariate.pivot, Free) and isinstance(model.relation.alpha, Free):
            raise InputError("is degenerate with relation.alpha. Set it to a constant.", f"covariates.{name}.pivot")
    if isinstance(model.relation.pivot, Free) and isinstance(model.relation.alpha, Free):
        raise InputError("is degenerate with relation.alpha, which is free. Set it to a constant.", "relation.pivot")


def check_rows(model: RelationParts, rows: Rows) -> None:
    """Raise InputError if the method lacks an input that it needs for `rows`, or if its integrals diverge."""
    name, variants, has_luminosity = model.method, group_by_variant(model, rows), "log_lbol" in rows
    predicts_luminosity = model.method_definition.conditioned_on == "nothing"
    if predicts_luminosity and not model.is_active:
        other = "joint" if model.method_definition.predicts_host else "forward"
        raise InputError(f"{name!r} is for active nuclei. With eddington.kind = 'none', use {other!r}.", "method")
    if model.hosts is None and any(variant.uses_hosts for variant in variants):
        raise InputError(f"method {name!r} needs the host function for these data. {HOSTS_HINT}", "hosts")
    if uses_flux_limit(model, rows) and not has_flux_limit(model, rows):
        subject = f"method {name!r} needs" if has_luminosity else "the table has no luminosities, so the fit needs"
        raise InputError(
            f"{subject} the flux limit. Give one, such as survey.log_lbol_min or survey.i_mag, or name a luminosity "
            "column and use 'joint'. For galaxies not selected by their nuclei, set eddington.kind = 'none'.",
            "survey",
        )
    if uses_flux_limit(model, rows) and not has_luminosity:
        if name != "joint":
            raise InputError(f"method {name!r} needs luminosities or Eddington ratios. Use 'joint'.", "data.columns")
        if any(isinstance(value, Free) and not value.normal for value in vars(model.eddington).values()):
            raise InputError(
                "without luminosities the Eddington ratios are not identifiable. Give their distribution with "
                "constants, normal priors or a published name.",
                "eddington",
            )
    if model.survey.fwhm_min is not None and (predicts_luminosity or not model.is_active or not has_luminosity):
        raise InputError(
            "cuts on mass at a given luminosity, so it needs luminosities, and a method other than 'full' and "
            "'joint_forward'.",
            "survey.fwhm_min",
        )
    for variant in variants:
        check_convergence(model, variant, rows.get("z", np.zeros(1)), has_flux_limit(model, rows))
    check_combinations(model, rows)
    check_collinearity(rows, [name for name, part in model.covariates.items() if get_free_parameters(part)])
    check_published_parts(model, rows)
    if model.hosts and (log_min := model.hosts.log_min) is not None:
        is_exact = (sum(get_errors(rows, "log_host")) == 0) & (rows.get("host_is_lower_limit", 0) == 0)
        if (lowest := np.min(rows["log_host"], where=is_exact, initial=np.inf)) < log_min:
            raise InputError(f"is above a host that has no error, at {lowest:g}. Lower it.", "hosts.log_min")


def check_combinations(model: RelationParts, rows: Rows) -> None:
    """Raise InputError for options that the likelihood cannot combine."""
    if np.any(rows.get("error_correlation", 0)):
        is_split = any(np.any(np.subtract(*get_errors(rows, column))) for column in ("log_host", "log_mbh"))
        if is_split or "limit_confidence" in rows:
            other = "unequal lower and upper errors" if is_split else "data.limit_confidence"
            raise InputError(f"needs normal errors, so it cannot be combined with {other}.", "error_correlation")
    if "limit_confidence" in rows and np.any(rows.get("host_is_lower_limit", 0)):
        raise InputError("is defined for upper limits only, and some hosts are lower limits.", "data.limit_confidence")
    eddington = model.eddington
    if np.any(rows.get("log_lbol_err", 0)) and eddington.range and not is_fixed_at_zero(eddington.mass_slope):
        raise InputError("cannot be combined with both eddington.range and eddington.mass_slope.", "log_lbol_err")


def check_published_parts(model: RelationParts, rows: Rows) -> list[str]:
    """Raise InputError if a published part is used outside its redshifts. Return notes on those that are used."""
    notes, unused = [], list_unused_parts(model, rows)
    for key, part in (("eddington", model.eddington), ("hosts", model.hosts), ("relation", model.relation)):
        if part and key not in unused:
            notes += part.check_redshifts(rows.get("z"), key)
            if part.source and (offset := model.get_imf_offset(part)):
                notes.append(describe_imf_shift(key, offset, part.source.imf, model.imf))
    return notes


def check_convergence(model: RelationParts, variant: LikelihoodVariant, z: np.ndarray, is_flux_limited: bool) -> None:
    """Raise InputError if the denominator diverges towards faint hosts and low black-hole masses."""
    method, survey, start = variant.method, model.survey, assign_starts(model)
    if variant.host_kind.limit == "confidence" and not method.uses_hosts and not method.predicts_host:
        raise InputError(f"diverges under {model.method!r}, which has no host function.", "data.limit_confidence")
    is_host_given = not method.predicts_host and not variant.host_kind.limit
    is_mass_given = not method.predicts_mass and not variant.mass_kind.limit
    has_lower_bound = any(ends and np.isfinite(ends[0]) for ends in (survey.log_host_range, survey.log_mbh_range))
    has_lower_bound |= bool(model.hosts and method.uses_hosts and model.hosts.log_min is not None)
    is_selected = variant.uses_selection and model.is_active and (variant.has_luminosity or is_flux_limited)
    if is_host_given or is_mass_given or has_lower_bound or is_selected:
        return
    slope = model.compute_faint_slope(z) if model.hosts and method.uses_hosts else -1
    active_slope = getattr(start.active_fraction, "slope", 0.0) * start.relation.beta if variant.uses_selection else 0.0
    if slope + active_slope <= -1:
        cause = f"a faint slope of {slope:g}" if method.uses_hosts else f"upper limits under {model.method!r}"
        raise InputError(
            f"with {cause}, and nothing that selects against faint hosts, the integral over hosts diverges. "
            "Give the lowest host value that the sample could hold, as survey.log_host_range = [low, inf].",
            "survey.log_host_range",
        )
