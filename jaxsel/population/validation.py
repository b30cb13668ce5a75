"""The checks of a population that involve several of its parts."""

import math

from jaxsel.errors import InputError
from jaxsel.parts.discs import ThermalDisc
from jaxsel.population.population import Population


def check_observation(model: Population) -> None:
    """Raise InputError if the parts that describe one sample are incomplete, or have a key of the relation model."""
    survey = model.survey
    for key, value, example in [("z", survey.z, "[0.5, 0.7]"), ("area_deg2", survey.area_deg2, "6248")]:
        if value is None:
            raise InputError(f"is required for the expected count. Give it, such as {example}.", f"survey.{key}")
    for key in ("log_mbh_range", "log_host_range", "fwhm_min"):
        if vars(survey)[key] is not None:
            raise InputError("the population model selects on luminosity and z only. Remove it.", f"survey.{key}")
    model.mass_error.check_scatter()


def check_population(model: Population) -> None:
    """Raise InputError if the ranges, the disc and the efficiency, which all samples share, are incompatible."""
    for key, (low, high), (minimum, maximum) in [
        ("black_holes.range", model.black_holes.range, (3, 12)),
        ("eddington.range", model.eddington_range, (-6, 3)),
    ]:
        if low < minimum or high > maximum:
            raise InputError(f"must be logarithms between {minimum} and {maximum}, not [{low:g}, {high:g}].", key)
    if not isinstance(model.disc, ThermalDisc):
        if model.efficiency is not None:
            raise InputError(f"a disc of kind {model.disc.kind!r} does not depend on it. Remove it.", "efficiency")
        return
    if model.efficiency is None:
        raise InputError(
            'is required. It is log ε at 10⁸ solar masses, such as -1. Or set disc.kind = "bolometric".',
            "efficiency.log_norm",
        )
    hardening = 4 * math.log10(model.get_search_range("disc.colour_correction")[0])
    if (excess := model.disc.min_log_t4 - (model.eddington_range[0] - model.black_holes.range[1] + hardening)) > 0:
        raise InputError(
            "at the highest mass and lowest Eddington ratio the disc is too cold to emit at 2500 Å. Lower its "
            f"upper bound, or raise the lower bound of eddington.range, by {excess + 0.05:.1f} dex.",
            "black_holes.range",
        )
