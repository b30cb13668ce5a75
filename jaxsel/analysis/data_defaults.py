"""What a config leaves to the data: the size of a part, and the starts and bounds of its parameters."""

import dataclasses

from jaxsel.analysis.combined import qualify_name
from jaxsel.analysis.samples import Samples
from jaxsel.analysis.setup import Setup
from jaxsel.files.config import serialise_config
from jaxsel.model import UNNAMED_SAMPLE, RowsBySample
from jaxsel.parts.free import DataRange
from jaxsel.parts.tree import apply_data_ranges


def has_incomplete_parts(setup: Setup) -> bool:
    """Return whether a part of the model is chosen from the data."""
    return any(model.fitting.list_incomplete_parts() for model in setup.model.split_by_sample().values())


def complete_parts(setup: Setup, rows: RowsBySample) -> Setup:
    """Return `setup` with each incomplete part chosen from `rows`. Each of several samples gets its own."""
    changes = {
        key if name == UNNAMED_SAMPLE else f"samples.{name}.{key}": model.fitting.complete_part(key, rows[name])
        for name, model in setup.model.split_by_sample().items()
        for key in model.fitting.list_incomplete_parts()
    }
    return setup.changed(serialise_config(changes)) if changes else setup


def scale_to_data(samples: Samples) -> Samples:
    """Return `samples` with the default bounds and the starts that their rows determine.

    They become part of the model, so that replicas of the samples keep them.
    """
    ranges: dict[str, DataRange] = {}
    for sample, own_ranges in samples.map(lambda model, rows: model.fitting.estimate_data_ranges(rows)).items():
        for name, own in own_ranges.items():
            # A shared parameter has the union of the samples' bounds, and the first sample's start.
            first = ranges.get(qualified := qualify_name(samples.model, sample, name), own)
            ranges[qualified] = first._replace(low=min(first.low, own.low), high=max(first.high, own.high))
    return dataclasses.replace(samples, model=apply_data_ranges(samples.model, ranges)) if ranges else samples
