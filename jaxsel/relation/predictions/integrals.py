"""The integrals of the relation's predictions. They come from `Terms`, so they hold for every option of the model."""

import dataclasses

import jax
import jax.numpy as jnp

from jaxsel.model import TracedRows
from jaxsel.numerics.factors import Factor
from jaxsel.numerics.quadrature import SplitGaussRule
from jaxsel.parts.eddington import PIVOT_MASS, Eddington, GaussianEddington
from jaxsel.parts.mass_error import MassError
from jaxsel.parts.survey import Survey
from jaxsel.relation.factors.broad_lines import build_broad_line_selection
from jaxsel.relation.factors.columns import add_derived_columns
from jaxsel.relation.factors.terms import Terms
from jaxsel.relation.flux_limit import FluxLimit
from jaxsel.relation.measurements import EXACT, NORMAL, MeasurementKind
from jaxsel.relation.methods import METHODS, Method
from jaxsel.relation.parts import RelationParts
from jaxsel.relation.variants import LikelihoodVariant

RULE = SplitGaussRule(16)
NORMALISED_MASS_RANGE = (3.0, 12.0)

# The denominators of these variants are I[Φ, δ], I[Φ, A E] and I[Φ K°, A D B°].
AT_MASS = LikelihoodVariant(METHODS["inverse_approx"], EXACT, EXACT, has_luminosity=False, has_mass_slope=True)
AT_LUMINOSITY = LikelihoodVariant(METHODS["joint"], EXACT, EXACT, has_luminosity=True, has_mass_slope=True)
DETECTED = LikelihoodVariant(METHODS["joint"], NORMAL, NORMAL, has_luminosity=False, has_mass_slope=True)


def compute_log_mass_function(model: RelationParts, log_mbh: jax.Array, z: jax.Array) -> jax.Array:
    """Return ln ∫ Φ g ds, in Mpc⁻³ dex⁻¹."""
    terms = _build_terms(_remove_measurement(model), AT_MASS, {"z": z, "log_mbh": log_mbh})
    return _integrate_density(terms, Factor())


def compute_log_luminosity_function(
    model: RelationParts, log_lbol: jax.Array, z: jax.Array, has_mass_slope: bool
) -> jax.Array:
    """Return ln I[Φ, A E], in Mpc⁻³ dex⁻¹."""
    terms = _build_terms(_remove_measurement(model), AT_LUMINOSITY, {"z": z, "log_lbol": log_lbol})
    return _integrate_density(terms, _build_ratio_normalisation(terms, has_mass_slope))


def compute_log_detected_density(
    model: RelationParts, rows: TracedRows, flux_limit: FluxLimit, has_mass_slope: bool
) -> jax.Array:
    """Return ln I[Φ K°, A D B°], in Mpc⁻³, for the redshifts and errors in `rows`."""
    terms = _build_terms(model, DETECTED, rows, flux_limit)
    return _integrate_density(terms, _build_ratio_normalisation(terms, has_mass_slope))


def compute_log_ratio_integral(eddington: Eddington, log_mbh: jax.Array) -> jax.Array:
    """Return ln ∫ p(log λ | μ) dlog λ over `eddington.range`."""
    if isinstance(eddington, GaussianEddington) and eddington.range is None:
        return 0 * log_mbh
    low, high = eddington.range or (None, None)
    density = eddington.build_factor().compose_affine(-eddington.mass_slope * (log_mbh - PIVOT_MASS), 1.0)
    return (density * Factor(low=low, high=high)).log_inner_integral(RULE)


def build_unselected_variant(host_kind: MeasurementKind, uses_hosts: bool) -> LikelihoodVariant:
    """Return the variant whose numerator is I[Φ K, δ]."""
    method = Method(predicts_host=False, predicts_mass=True, uses_hosts=uses_hosts, uses_selection=False)
    return LikelihoodVariant(method, host_kind, EXACT, False, False)


def compute_log_cumulative(
    model: RelationParts, variant: LikelihoodVariant, rows: TracedRows, is_bounded: bool
) -> jax.Array:
    """Return ln ∬ Φ K g at the measured host and covariates, over μ < `log_mbh` if `is_bounded`, or over all μ."""
    model = _remove_measurement(model, Survey(log_host_range=model.survey.log_host_range))
    integrand = _build_terms(model, variant, rows).build_numerator()
    return integrand._replace(mass=Factor(high=0.0) if is_bounded else Factor()).log_integral(RULE)


def _remove_measurement(model: RelationParts, survey: Survey | None = None) -> RelationParts:
    return dataclasses.replace(model, mass_error=MassError(scatter=0.0), survey=survey or Survey())


def _build_terms(
    model: RelationParts, variant: LikelihoodVariant, rows: TracedRows, flux_limit: FluxLimit | None = None
) -> Terms:
    ones = jnp.ones_like(rows["z"])
    rows = {"weight": ones, "log_host": model.relation.pivot * ones, "log_mbh": PIVOT_MASS * ones} | rows
    if model.is_scale_free:  # with these units, its densities are per dex too
        rows = {"log_host_unit": ones, "log_mbh_unit": ones} | rows
    return Terms(model, variant, add_derived_columns(model, rows, flux_limit), flux_limit, RULE)


def _integrate_density(terms: Terms, mass_factor: Factor) -> jax.Array:
    assert terms.model.hosts is not None
    integrand = terms.build_denominator()
    if terms.model.survey.fwhm_min is not None:
        integrand = integrand._replace(mass=build_broad_line_selection(terms))
    log_integral = integrand.multiply(mass=mass_factor).log_integral(RULE)
    return log_integral + terms.model.hosts.compute_log_scale(terms.rows["z"])


def _build_ratio_normalisation(terms: Terms, has_mass_slope: bool) -> Factor:
    """Return the factor of μ that normalises p(log λ | μ) to 1, which the likelihood does not do."""
    if not terms.model.is_active:
        return Factor()
    eddington = terms.build_activity().eddington
    if eddington.range is None or not has_mass_slope:
        return Factor(-compute_log_ratio_integral(eddington, PIVOT_MASS + 0 * terms.mass.origin))

    def invert_integral(eddington: Eddington, origin: jax.Array, y: jax.Array) -> jax.Array:
        # Far outside the physical masses the integral underflows, and its inverse would create a false peak.
        return -compute_log_ratio_integral(eddington, (origin + y).clip(*NORMALISED_MASS_RANGE))

    return Factor.from_log_function(invert_integral, eddington, terms.mass.origin)
