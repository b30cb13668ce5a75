"""Start JAX and load an analysis, for the commands that compute."""

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING

from jaxsel.cli.options import parse_override

if TYPE_CHECKING:
    from jaxsel.analysis import Analysis
    from jaxsel.hardware import DeviceName


def prepare_jax(device: "DeviceName") -> None:
    """Set the process's global JAX options. It must precede the first computation."""
    from jaxsel.hardware import configure_process
    from jaxsel.programs import store

    configure_process(device)
    store.enable_cache()
    store.install_damaged_entry_handler()


def enter_device(device: "DeviceName") -> contextlib.AbstractContextManager[object]:
    """Return the device context of a command whose work is always short."""
    from jaxsel.hardware import use_device

    prepare_jax(device)
    return use_device(device)


def load_analysis(config: str, data: Path | None, seed: int | None, overrides: list[str] | None) -> "Analysis":
    from jaxsel.analysis import load

    return load(config, data, [*map(parse_override, overrides or []), {} if seed is None else {"seed": seed}])
