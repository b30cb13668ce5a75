"""Inference from flux-limited samples of quasars.

The public names are imported lazily, so that `jaxsel --help` does not import JAX.
"""

import importlib
from typing import TYPE_CHECKING

from jaxsel.errors import InputError

if TYPE_CHECKING:
    from jaxsel.analysis import Analysis, load
    from jaxsel.analysis.regression import regress
    from jaxsel.parts.free import Free
    from jaxsel.population.model import PopulationModel
    from jaxsel.programs import enable_cache
    from jaxsel.relation.model import RelationModel
    from jaxsel.results import compare, read

__all__ = [
    "Analysis",
    "Free",
    "InputError",
    "PopulationModel",
    "RelationModel",
    "compare",
    "enable_cache",
    "load",
    "read",
    "regress",
]
_MODULE_BY_NAME = {
    "Analysis": "analysis",
    "load": "analysis",
    "enable_cache": "programs",
    "Free": "parts.free",
    "PopulationModel": "population.model",
    "RelationModel": "relation.model",
    "compare": "results",
    "read": "results",
    "regress": "analysis.regression",
}


def __getattr__(name: str) -> object:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'jaxsel' has no attribute {name!r}")
    return getattr(importlib.import_module(f"jaxsel.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return __all__
