"""The selection of a survey that keeps only lines wider than `survey.fwhm_min`, under its virial calibration."""

import jax

from jaxsel.numerics.factors import Factor, Window
from jaxsel.parts.eddington import LOG_EDDINGTON
from jaxsel.relation.factors.terms import Terms


def build_broad_line_ratios(terms: Terms, y: jax.Array) -> Factor:
    """Return `Activity.build_selected_ratios`, times the probability that the line exceeds the minimum FWHM."""
    model, log_mbh = terms.model, terms.mass.to_value(y)
    margin = log_mbh + model.mass_error.bias - model.survey.compute_min_virial_mass(log_mbh + LOG_EDDINGTON)
    window = Window(None, margin, terms.mass.error, model.survey.virial[1])
    return terms.build_activity().build_selected_ratios(y) * Factor(windows=(window,))


def build_broad_line_selection(terms: Terms) -> Factor:
    """Return the mass factor A(μ) D(μ), where D includes the cut on line width."""
    detection = Factor.from_log_function(lambda y: build_broad_line_ratios(terms, y).log_inner_integral(terms.rule))
    return terms.build_active_fraction() * detection
