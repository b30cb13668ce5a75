"""The default priors of the relation model, scaled to the sample."""

import math

import numpy as np

from jaxsel.model import Rows
from jaxsel.parts.eddington import LOG_EDDINGTON, GaussianEddington
from jaxsel.parts.free import Prior
from jaxsel.parts.tree import assign_starts
from jaxsel.relation.defaults.mixture_hosts import build_component_priors
from jaxsel.relation.defaults.moments import compute_log10_1pz
from jaxsel.relation.defaults.scales import SampleScales
from jaxsel.relation.parts import RelationParts


@np.errstate(all="ignore")
def build_default_priors(model: RelationParts, rows: Rows) -> dict[str, Prior]:
    """Return weak priors, scaled to the sample, that bound the directions in which ln L is asymptotically flat.

    With flat priors most of a small sample's posterior lies where beta and sigma grow together, or where the
    zero-point or the mean Eddington ratio falls as its scatter grows. The constants were tuned for coverage in mocks.
    """
    scales = SampleScales(model, rows)
    moments, mass_spread, slope_scales = scales.moments, scales.mass_spread, scales.list_slope_scales()
    # The line passes near the centroid. With a free slope, the zero-point is the less certain the further the pivot is.
    alpha, slope_term = scales.locate_zero_point(
        {name: (-3 * scale, 3 * scale) for name, scale in slope_scales.items()}
    )
    offset_scale, offset = math.hypot(5 * mass_spread, slope_term), alpha - assign_starts(model.relation).alpha
    gamma_scale = np.hypot(offset_scale, offset) / np.fmax(moments.compute_mean(compute_log10_1pz(rows)), 0.1)
    priors = {name: Prior("student_t", scale, degrees=3) for name, scale in slope_scales.items()}
    priors |= {
        "relation.alpha": Prior("normal", offset_scale, mean=alpha),
        "relation.beta": priors["relation.beta"]._replace(excludes_zero=_vanishes_at_zero_slope(model, rows)),
        "relation.gamma": Prior("normal", float(2 * gamma_scale)),
        # Given the luminosities, the spread of the masses barely constrains the scatter.
        "relation.sigma": Prior("student_t", 0.65 if model.is_active else 2 * mass_spread, degrees=4),
        "relation.sigma_host": Prior("normal", 0.25 / scales.host_spread),
        "relation.log_break": Prior("normal", scales.host_spread, mean=scales.host_mean),
        "relation.outlier_fraction": Prior("half_normal", 0.2),
        "relation.outlier_sigma": Prior("student_t", 4 * scales.scatter, degrees=4),
    }
    if isinstance(model.eddington, GaussianEddington):
        priors["eddington.width"] = Prior("half_normal", 0.5)
        if "log_lbol" in rows and not model.eddington.evolves:
            log_edd = rows["log_lbol"] - LOG_EDDINGTON - rows["log_mbh"]
            mean, spread = float(moments.compute_mean(log_edd)), scales.compute_spread(log_edd, 0.3)
            priors["eddington.mean"] = Prior("normal", 2 * spread, mean=np.nan_to_num(mean, nan=-1.0))
    return priors | build_component_priors(model, rows)


def _vanishes_at_zero_slope(model: RelationParts, rows: Rows) -> bool:
    """Return whether only a non-zero beta keeps a power-law tail of faint hosts out of the sample."""
    method, host_range = model.method_definition, model.survey.log_host_range
    if not (model.hosts and method.uses_hosts and method.predicts_host) or (host_range and np.isfinite(host_range[0])):
        return False
    faint_slope = model.compute_faint_slope(rows.get("z", np.zeros(1)))
    return faint_slope <= -1 or (model.is_active and faint_slope < math.inf)
