"""Reads a saved result."""

import dataclasses
from pathlib import Path
from typing import Any

from jaxsel.files import hdf5
from jaxsel.results.base import Result
from jaxsel.results.batches import Batch, Study
from jaxsel.results.estimates import Fit, Posterior
from jaxsel.results.ranking import Comparison

RESULT_CLASSES: dict[str, type[Result]] = {cls.kind: cls for cls in (Fit, Posterior, Batch, Study, Comparison)}


def read(path: str | Path) -> Result:
    """Read a saved result.

    Args:
        path: An HDF5 file that `Result.save` or `--out` wrote.

    Returns:
        A `Fit`, `Posterior`, `Batch`, `Study` or `Comparison`.

    Raises:
        InputError: If the file is missing, locked, damaged, or from a newer jaxsel.
    """
    path = Path(path).expanduser()
    return dataclasses.replace(_deserialise(hdf5.read_result(path)), input_paths=(path.absolute(),))


def _deserialise(content: dict[str, Any]) -> Result:
    if {"draws", "max_draws"} <= (sampler := content["config"].get("sampler", {})).keys():
        # A file of format 1 can have draws > max_draws, which is an invalid config. That run used max_draws.
        sampler["draws"] = min(sampler["draws"], sampler["max_draws"])
    result_class, summary = RESULT_CLASSES[content.pop("kind")], content.pop("summary")
    return result_class(summary, members=[_deserialise(member) for member in content.pop("members")], **content)
