"""Each directory of cases/tables holds a config, its table, and the expected result."""

import json
from pathlib import Path

import numpy as np
import pytest

import jaxsel
from jaxsel.errors import InputError

CASE_DIRECTORIES = sorted((Path(__file__).parents[2] / "tables").iterdir())
TWIN_PATH = Path(__file__).parents[2] / "tables" / "twin.csv"


def read_rows(config_path, table_path=None):
    return jaxsel.load(config_path, table_path).catalogues.by_sample[""].rows


@pytest.mark.parametrize("directory", [path for path in CASE_DIRECTORIES if path.is_dir()], ids=lambda path: path.name)
def test_case_gives_expected_rows(directory):
    expected = json.loads((directory / "expected.json").read_text())
    if "refused" in expected:
        with pytest.raises(InputError, match=expected["refused"]):
            read_rows(directory / "config.toml")
        return
    rows = read_rows(directory / "config.toml")
    assert len(rows["log_mbh"]) == expected.get("row_count", 12)
    twin = np.genfromtxt(TWIN_PATH, delimiter=",", names=True)
    np.testing.assert_allclose(rows["log_mbh"], twin["log_mbh"], atol=1e-5)
    np.testing.assert_array_equal(rows["log_host"], twin["log_host"])
    error_names = [name for name in rows if "_err" in name]
    assert len(error_names) >= (2 if "same_as" in expected else 1)
    for name in error_names:
        np.testing.assert_allclose(rows[name], 0.1, atol=1e-5)
