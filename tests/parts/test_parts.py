"""The published values of the parts, and the limits on their numbers."""

import math

import numpy as np
import pytest
from cases import POPULATION_CONFIG, RELATION_CONFIG

import jaxsel
from jaxsel.errors import InputError
from jaxsel.parts.tree import iter_parameters

LOG_RATIOS = np.linspace(-20, 2, 22001)
BINNED = {"z": [1, 2], "log_knee": [11, 11], "slope": [-1, -1]}
DOUBLE_SCHECHTER = {"kind": "double_schechter", "log_knee": 11, "slope": -1, "second_slope": -1.5, "log_ratio": 0}


def compute_moments(name, **keys):
    eddington = jaxsel.load(RELATION_CONFIG | {"eddington": {"name": name, **keys}}).model.eddington
    weights = np.exp(eddington.log_shape(LOG_RATIOS))
    mean = np.average(LOG_RATIOS, weights=weights)
    return mean, math.sqrt(np.average((LOG_RATIOS - mean) ** 2, weights=weights))


def test_schulze_presets_have_their_documented_moments(x64):
    assert compute_moments("schulze2015") == pytest.approx((-1.71, 0.72), abs=0.01)
    assert compute_moments("schulze2015", slope=0.71) == pytest.approx(
        compute_moments("schulze2015_gaussian"), abs=0.01
    )


@pytest.mark.parametrize(("imf", "offset"), [("chabrier", -0.04), ("kroupa", 0), ("salpeter", 0.2)])
def test_weibel_masses_are_converted_from_kroupa(imf, offset):
    model = jaxsel.load(RELATION_CONFIG | {"imf": imf, "hosts": {"name": "weibel2024"}}).model
    assert model.get_imf_offset(model.hosts) == pytest.approx(offset)


@pytest.mark.parametrize(
    "config",
    [
        RELATION_CONFIG | {"eddington": POPULATION_CONFIG["eddington"], "active_fraction": {"slope": 0}},
        RELATION_CONFIG | {"eddington": POPULATION_CONFIG["eddington"], "hosts": DOUBLE_SCHECHTER},
        POPULATION_CONFIG,
        POPULATION_CONFIG
        | {"black_holes": POPULATION_CONFIG["black_holes"] | {"kind": "double_power_law", "high_slope": -3}},
    ],
)
@pytest.mark.parametrize("value", [1e11, -1e11, {"start": 1e11, "bounds": [1e10, 1e12]}])
def test_every_parameter_has_limits(config, value):
    # The relation's own numbers serve x–y regression, which has no physical scale.
    for name in (name for name, _ in iter_parameters(jaxsel.load(config).model) if not name.startswith("relation.")):
        with pytest.raises(InputError, match=r"must be (at|above).*, not -?1e\+11") as error:
            jaxsel.load(config, changes={name: value})
        assert error.value.key == name


@pytest.mark.parametrize(
    ("config", "changes", "message"),
    [
        (RELATION_CONFIG, {"hosts.log_knee": 1e11}, r"hosts.log_knee: .* not 1e\+11.*give its logarithm, 11\."),
        (RELATION_CONFIG, {"hosts.log_knee": 44.0}, "hosts.log_knee: it must be at most 16, not 44"),
        (RELATION_CONFIG, {"hosts.log_knee": -11.0}, r"hosts.log_knee: it must be at least 0, not -11\.$"),
        (RELATION_CONFIG, {"hosts.slope": 100.0}, r"hosts.slope: it must be at most 20, not 100\.$"),
        (RELATION_CONFIG, {"hosts.log_knee_z": [math.nan]}, "hosts.log_knee_z: .*finite"),
        (
            RELATION_CONFIG,
            {"hosts": {"kind": "binned_schechter", "table": BINNED | {"log_knee": [11, 1e11]}}},
            "table.log_knee.*logarithm",
        ),
        (
            RELATION_CONFIG,
            {"hosts": {"kind": "binned_schechter", "table": BINNED | {"log_knee": [11, 44]}}},
            "table.log_knee.*at most 16",
        ),
        (RELATION_CONFIG, {"hosts": {"kind": "binned_schechter", "table": BINNED | {"z": [-1, 2]}}}, "hosts.table.z"),
        (
            RELATION_CONFIG,
            {"hosts": {"kind": "table", "table": {"log_host": [1e9, 1e11], "log_density": [0, -1]}}},
            "log_host.*logarithm",
        ),
        (
            RELATION_CONFIG,
            {"active_fraction": {"kind": "table", "table": {"log_mbh": [1e6, 1e9], "log_fraction": [0, -1]}}},
            "log_mbh.*logarithm",
        ),
        (RELATION_CONFIG, {"survey.log_mbh_range": [1e7, math.inf]}, "survey.log_mbh_range.*logarithm, 7"),
        (RELATION_CONFIG, {"survey.log_host_range": [9, 1e12]}, "survey.log_host_range.*logarithm, 12"),
        (RELATION_CONFIG, {"survey.log_lbol_min": 1e45}, "survey.log_lbol_min.*at most 50.*logarithm, 45"),
        (
            RELATION_CONFIG,
            {"survey.k_correction": {"z": [0, 1], "k_correction": [0, -99]}},
            "k_correction.*at least -50",
        ),
        (
            RELATION_CONFIG,
            {"survey.completeness": {"kind": "fields", "magnitude": "i_mag", "limits": [191], "areas": [1]}},
            "limits.*at most 50",
        ),
        (RELATION_CONFIG, {"eddington.range": [1, 100]}, "eddington.range.*logarithm, 2"),
        (POPULATION_CONFIG, {"efficiency.log_norm": 0.1}, "efficiency.log_norm.*at most 0.*logarithm, -1"),
    ],
)
def test_impossible_value_is_refused_with_its_limit(config, changes, message):
    with pytest.raises(InputError, match=message):
        jaxsel.load(config, changes=changes)


def test_regression_accepts_a_knee_beyond_galaxy_masses():
    model = jaxsel.load(RELATION_CONFIG | {"eddington": {"kind": "none"}}, changes={"hosts.log_knee": 44.0}).model
    assert model.hosts.log_knee == 44
