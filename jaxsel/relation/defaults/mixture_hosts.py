"""The components of a Gaussian mixture of hosts: their number, their starts and their priors."""

import numpy as np

from jaxsel.model import Rows
from jaxsel.parts.base import ConfigTable
from jaxsel.parts.free import Free, Prior
from jaxsel.parts.host_mixture import GaussianMixtureHosts
from jaxsel.parts.tree import assign_starts
from jaxsel.relation.defaults.deconvolution import HostSample, Mixture
from jaxsel.relation.measurements import EXACT
from jaxsel.relation.parts import RelationParts
from jaxsel.relation.variants import group_by_variant

LOG_WEIGHT_PRIOR_WIDTH = 0.5  # dex

type NormalPriors = dict[str, tuple[float, float]]  # the mean and the width, by key


def count_components(model: RelationParts) -> int | None:
    """Return the number of components that the config lists, or None if the hosts are not a mixture."""
    return len(model.hosts.components) if isinstance(model.hosts, GaussianMixtureHosts) else None


def choose_hosts(model: RelationParts, rows: Rows) -> ConfigTable:
    """Return the `hosts` table of the mixture that the rows need. A single component is `kind = "gaussian"`."""
    sample = HostSample(rows, model.survey.log_host_range)
    # With exact hosts and nothing that selects on mass, the shape of their distribution does not affect the relation.
    is_exact = all(variant.host_kind == EXACT for variant in group_by_variant(model, rows))
    is_irrelevant = is_exact and not (model.is_active or model.survey.log_mbh_range)
    if is_irrelevant or len((mixture := sample.choose_mixture()).means) == 1:
        return {"kind": "gaussian", "mean": Free(float(sample.centre)), "width": Free(float(sample.scale))}
    heaviest = int(mixture.weights.argmax())
    components: list[ConfigTable] = [
        {key: Free(prior[0], normal=prior) for key, prior in priors.items()}
        for priors in _build_normal_priors(mixture, heaviest, 0.0)
    ]
    components[heaviest]["log_weight"] = 0.0
    return {"kind": "gaussian_mixture", "components": components}


def build_component_priors(model: RelationParts, rows: Rows) -> dict[str, Prior]:
    """Return the default priors of the listed components, which take the fitted ones in the order of their starts."""
    components = model.hosts.components if isinstance(model.hosts, GaussianMixtureHosts) else ()
    values = [value for component in components for value in vars(component).values()]
    if not any(isinstance(value, Free) and not value.normal for value in values):
        return {}
    sample, starts = HostSample(rows, model.survey.log_host_range), assign_starts(components)
    if sample.count < len(components):
        return {}
    order = np.argsort([float(component.mean) for component in starts], kind="stable")
    reference = int(np.argmin([isinstance(components[index].log_weight, Free) for index in order]))
    by_rank = _build_normal_priors(
        sample.fit_mixture(len(components)), reference, float(starts[order[reference]].log_weight)
    )
    return {
        f"hosts.components.{index}.{key}": Prior("normal", width, mean=mean)
        for index, priors in zip(order, by_rank, strict=True)
        for key, (mean, width) in priors.items()
    }


def _build_normal_priors(mixture: Mixture, reference: int, reference_log_weight: float) -> list[NormalPriors]:
    """Return weak priors about each component of `mixture`. Weights are relative to that of the index `reference`.

    They differ between the components, so two cannot exchange their labels. ln L is flat in a width near zero and in
    the weight of an empty component, so they also keep a component from collapsing or vanishing.
    """
    log_weights = reference_log_weight + np.log10(mixture.weights / mixture.weights[reference])
    return [
        {
            "mean": (float(mean), float(measured_width)),
            "width": (float(width), 0.5 * float(measured_width)),
            "log_weight": (float(log_weight), LOG_WEIGHT_PRIOR_WIDTH),
        }
        for mean, width, measured_width, log_weight in zip(*mixture[:3], log_weights, strict=True)
    ]
