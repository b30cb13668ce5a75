"""Reading catalogues. `Data` is the `data` table of a config, and `reader.read_catalogue` reads its rows.

`Data` is imported lazily, so that `jaxsel inspect` does not import JAX.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jaxsel.files.catalogue.settings import Data

__all__ = ["Data"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.settings"), name)
