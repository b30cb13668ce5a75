"""The configs that ship with jaxsel."""

from pathlib import Path

from jaxsel.errors import InputError, suggest_name

_PACKAGE_DIRECTORY = Path(__file__).parent
# A wheel has the configs inside the package, and a source checkout has them beside it.
CONFIG_DIRECTORY = _PACKAGE_DIRECTORY / "configs"
if not CONFIG_DIRECTORY.is_dir():
    CONFIG_DIRECTORY = _PACKAGE_DIRECTORY.parent / "configs"


def list_configs() -> dict[str, Path]:
    """Return the path of each bundled config, by name."""
    return {path.stem: path for path in sorted(CONFIG_DIRECTORY.glob("*.toml"))}


def find_config(name: str) -> Path:
    """Return the path of a bundled config, or raise InputError. `name` may end in ".toml"."""
    configs = list_configs()
    if (stem := name.removesuffix(".toml")) not in configs:
        raise InputError(f"{name} is neither a file nor a bundled config. {suggest_name(stem, configs)}")
    return configs[stem]
