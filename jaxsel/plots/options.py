"""The options of a relation's figures, and the labels of its two axes."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Self, TypedDict, cast

from jaxsel.analysis.prediction import RelationPrediction
from jaxsel.parts.published import DISPERSION, RELATIONS
from jaxsel.plots import canvas
from jaxsel.results.labels import Labels, list_sample_tables

HOST_MASS_LABEL, DISPERSION_LABEL = r"log $M_\mathrm{host}$ [$M_\odot$]", r"log $\sigma_*$ [km s$^{-1}$]"


class PlotOptions(TypedDict, total=False):
    """Options for the figures of a relation."""

    overlay: Sequence[str]
    """The published relations to draw, by name. By default, the config's `relation.name`."""
    reference: str
    """The published relation from which offsets are measured. By default, the config's `relation.name`."""
    combine_samples: bool
    """Whether all samples share one panel."""
    x_label: str
    """The label of log_host, in which $…$ is mathematics."""
    y_label: str
    """The label of log_mbh."""


@dataclasses.dataclass(frozen=True)
class RelationStyle:
    """Validated `PlotOptions`, with each default resolved for one result."""

    overlay: Sequence[str]
    reference: str  # "" for the fitted relation at z = 0
    combine_samples: bool
    x_label: str
    y_label: str
    is_plain_regression: bool

    @classmethod
    def resolve(cls, prediction: RelationPrediction, options: PlotOptions) -> Self:
        config, name = prediction.result.config, prediction.model.relation.name
        is_plain = Labels.from_config(config).is_plain_regression
        host_label = DISPERSION_LABEL if prediction.host_quantity == DISPERSION else HOST_MASS_LABEL
        default = cls(
            overlay=[name] if name else [],
            reference=name,
            combine_samples=False,
            x_label=_find_label(config, "host", "x", None if is_plain else host_label),
            y_label=_find_label(config, "mbh", "y", None if is_plain else canvas.AXIS_LABELS["log_mbh"]),
            is_plain_regression=is_plain,
        )
        if isinstance(overlay := options.get("overlay"), str):
            options = options | PlotOptions(overlay=[overlay])
        style = dataclasses.replace(default, **options)
        for key, names in (("overlay", style.overlay), ("reference", filter(None, [style.reference]))):
            for name in names:
                prediction.check_published_relation(name, key)
        canvas.check_markup(style.x_label, "x_label")
        canvas.check_markup(style.y_label, "y_label")
        return style


def describe_published_relation(prediction: RelationPrediction, name: str) -> str:
    """Return the citation, with the paper's IMF if a sample has no `imf` to convert it to."""
    source, models = RELATIONS[name], prediction.model.split_by_sample().values()
    is_converted = not source.imf or all(model.imf for model in models)
    return source.citation if is_converted else f"{source.citation} ({str(source.imf).title()} IMF)"


def _find_label(config: Mapping[str, object], axis: str, alias: str, astronomical_label: str | None) -> str:
    """Return the label in `data.labels`, or else `astronomical_label`, or else the name of the user's column."""
    data = cast(Mapping[str, Mapping[str, object]], list_sample_tables(config)[0]["data"])
    if label := data.get("labels", {}).get(alias) or astronomical_label:
        return str(label)
    for key, prefix in ((f"log_{axis}", ""), (alias, ""), (axis, "log ")):
        if isinstance(column := data.get("columns", {}).get(key), str):
            return prefix + canvas.escape_text(column)
    return alias
