"""The expected number of objects in a survey, and the keys that absolute numbers need."""

import dataclasses
from typing import Self, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxsel.errors import InputError
from jaxsel.model import Rows, Scalar
from jaxsel.numerics.chebyshev import gauss_legendre
from jaxsel.numerics.special import LN10
from jaxsel.parts.survey import FULL_SKY_DEG2
from jaxsel.parts.tree import assign_starts, is_fixed_at_zero
from jaxsel.relation.flux_limit import FluxLimit
from jaxsel.relation.measurements import get_errors
from jaxsel.relation.parts import RelationParts
from jaxsel.relation.predictions import integrals
from jaxsel.relation.validation import HOSTS_HINT, check_convergence

PANEL_COUNT, PANEL_NODE_COUNT = 8, 4  # of the integral over ln(1 + z)
DUTY_CYCLE_KEY = "active_fraction.log_norm"


class RelationCounter(eqx.Module):
    """Computes (area / whole sky) ∫ dV/dz · I[ΦK°, A D B°] dz."""

    z: Float[np.ndarray, "node"]
    volumes: Float[np.ndarray, "node"]  # the quadrature weights, in Mpc³
    flux_limit: FluxLimit
    errors: dict[str, float]  # of a typical object, by column; only cuts on measured values depend on them
    has_mass_slope: bool = eqx.field(static=True)

    @classmethod
    def build(cls, model: RelationParts) -> Self:
        """Return the counter of the model's survey. Raise InputError for the first key that it lacks."""
        survey = model.survey
        check_host_normalisation(model)
        if model.is_active:
            check_duty_cycle(model)
        if survey.z is None:
            raise InputError("is required for a count. Give it, such as [0.5, 0.7].", "survey.z")
        if survey.area_deg2 is None:
            raise InputError("is required for a count. Give the area in deg².", "survey.area_deg2")
        if model.is_active and not survey.has_flux_limit:
            raise InputError(
                "or another flux limit, such as survey.i_mag, is required for a count.", "survey.log_lbol_min"
            )
        if survey.fwhm_min is not None and not (survey.virial and model.is_active and survey.log_mbh_range is None):
            raise InputError(
                "is required for a count with survey.fwhm_min, as are Eddington ratios and no survey.log_mbh_range. "
                "Give the masses' calibration, or set survey.fwhm_min = false.",
                "survey.virial",
            )
        (near, far), (nodes, weights) = np.log1p(survey.z), gauss_legendre(PANEL_NODE_COUNT)
        width = (far - near) / PANEL_COUNT
        z = np.expm1(near + width * (np.arange(PANEL_COUNT)[:, None] + nodes)).ravel()
        if model.is_active:
            check_ratio_normalisation(model)
        check_convergence(model, integrals.DETECTED, z, survey.has_flux_limit)
        for key, part in (("hosts", model.hosts), ("eddington", model.eddington)):
            if part:
                part.check_redshifts(survey.z, key)
        shells = width * np.tile(weights, PANEL_COUNT) * (1 + z) * model.cosmology.volume(z)
        errors = {"log_host_err": 0.0, "log_mbh_err": 0.0}
        has_mass_slope = not is_fixed_at_zero(model.eddington.mass_slope)
        return cls(z, shells * survey.area_deg2 / FULL_SKY_DEG2, FluxLimit.build(model), errors, has_mass_slope)

    def adopt_errors(self, rows: Rows) -> Self:
        """Return the counter of objects that have the median errors of `rows`."""
        rows = rows | {"weight": np.ones(len(next(iter(rows.values()), [1])))}
        errors = {name: np.mean(get_errors(rows, name.removesuffix("_err")), axis=0) for name in self.errors}
        return dataclasses.replace(self, errors={name: float(np.median(errors[name])) for name in errors})

    def compute_expected_count(self, model: RelationParts) -> Scalar:
        rows = {"z": jnp.asarray(self.z)} | {name: jnp.full(len(self.z), error) for name, error in self.errors.items()}
        log_density = integrals.compute_log_detected_density(model, rows, self.flux_limit, self.has_mass_slope)
        return jnp.sum(self.volumes * jnp.exp(log_density))


def check_host_normalisation(model: RelationParts) -> None:
    """Raise InputError unless the host function is in absolute units."""
    if model.hosts is None:
        raise InputError(f"is required for absolute numbers, with hosts.log_norm. {HOSTS_HINT}", "hosts")
    if model.hosts.log_norm is None:
        cause = f" jaxsel has none for {source.citation}." if (source := model.hosts.source) else ""
        raise InputError(f"is required for absolute numbers.{cause} Give log φ*, in Mpc⁻³.", "hosts.log_norm")


def check_duty_cycle(model: RelationParts) -> None:
    """Raise InputError unless the active fraction is in absolute units."""
    if getattr(model.active_fraction, "log_norm", None) is None:
        raise InputError("is required for numbers of active galaxies. Give the log of the duty cycle.", DUTY_CYCLE_KEY)


def check_ratio_normalisation(model: RelationParts) -> None:
    """Raise InputError unless the model has Eddington ratios whose distribution can be normalised."""
    eddington = assign_starts(model.eddington)
    if not model.is_active:
        raise InputError("is 'none', so the model has no Eddington ratios or luminosities.", "eddington.kind")
    if getattr(eddington, "slope", 0.0) <= -1 and not (eddington.range and np.isfinite(eddington.range[0])):
        raise InputError("needs a low end, since a slope of −1 or less cannot be normalised.", "eddington.range")


def describe_excess_duty_cycle(model: RelationParts, log_mbh: Float[np.ndarray, "mass"]) -> list[str]:
    """Return a note if the duty cycle of a model without free parameters exceeds 1 at any of these masses."""
    if getattr(fraction := model.active_fraction, "log_norm", None) is None or not len(log_mbh):
        return []
    assert fraction is not None
    with jax.enable_x64(True):
        log_duty_cycle = np.asarray(fraction.build_factor()(cast(jax.Array, log_mbh))) / LN10
    if log_duty_cycle[index := log_duty_cycle.argmax()] <= 1e-12:
        return []
    return [
        f"The duty cycle is {10 ** log_duty_cycle[index]:.3g} at log_mbh = {log_mbh[index]:.2f}, but it cannot exceed "
        f"1, so the model is wrong there. Lower {DUTY_CYCLE_KEY}, or change the slope."
    ]
