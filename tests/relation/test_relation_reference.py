import json
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxsel
from jaxsel.parts.tree import iter_parameters

CASES = [
    case
    for name in ("relation", "extensions")
    for case in json.loads((Path(__file__).parents[1] / "reference" / f"{name}.json").read_text())
    if case["config"]["model"] == "relation"
]
# Varying these from zero would replace the special program that a case is there to test.
STATIC_NAMES = (
    "mass_error.scatter",
    "eddington.mass_slope",
    *(f"relation.{name}" for name in ("sigma_host", "log_break", "beta_high", "outlier_fraction", "outlier_sigma")),
)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_likelihood_and_gradient_match_reference(case, x64):
    analysis = jaxsel.load(case["config"], data=case["data"])
    point = {name: value for name, value in iter_parameters(analysis.model) if value or name not in STATIC_NAMES}
    value_and_grad = jax.value_and_grad(analysis.log_likelihood)

    value, gradient = value_and_grad(point)
    assert value == pytest.approx(case["log_likelihood"], abs=1e-4 * len(case["data"]["z"]))
    for name, centre in point.items():
        above, below = (value_and_grad(point | {name: centre + step})[0] for step in (1e-4, -1e-4))
        assert np.isfinite(gradient[name])
        assert gradient[name] == pytest.approx(float(above - below) / 2e-4, rel=1e-3, abs=5e-3), name
