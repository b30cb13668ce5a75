import os
from pathlib import Path

# Tests and the commands that they start share compiled programs. JAX reads this when it is imported.
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path(__file__).parents[1] / ".pytest_cache" / "jax"))

import jax
import pytest
from cases import LINEAR_TOML, simulate_linear_data
from hypothesis import settings

import jaxsel
from jaxsel.files.tables import write_table

jaxsel.enable_cache()
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

SHARED_DIRECTORY = Path(__file__).parents[2] / "shared"


@pytest.fixture(scope="session")
def shared_directory():
    """The directory of third-party catalogues, which is not part of the project."""
    if not (SHARED_DIRECTORY / "data").is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{SHARED_DIRECTORY / 'data'} is missing")
    return SHARED_DIRECTORY


@pytest.fixture
def x64():
    """Enable float64 for tests of internal functions. Only the public interface enables it itself."""
    with jax.enable_x64(True):
        yield


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    """Change to a temporary directory that holds the linear config and its data."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "line.toml").write_text(LINEAR_TOML)
    write_table("line.csv", simulate_linear_data())
    return tmp_path
