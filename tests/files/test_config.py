import numpy as np
import pytest
from cases import build_linear_config, simulate_linear_data

import jaxsel
from jaxsel.errors import InputError, UnknownNameError

SCHECHTER = {"kind": "schechter", "log_knee": 11.0, "slope": -1.3}
ACTIVE = {"kind": "gaussian", "mean": -1.1, "width": 0.4}
DATA = simulate_linear_data() | {"log_lbol": np.full(40, 45.5)}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": "relaton"}, "model: unknown model 'relaton'. Did you mean 'relation'"),
        ({"survy": {}}, "survy: unknown key. Did you mean 'survey'"),
        ({"method": "forwards"}, "method: unknown method 'forwards'. Did you mean 'forward'"),
        ({"relation": {"alpah": 8}}, "relation.alpah: unknown key. Did you mean 'alpha'"),
        ({"relation": {"alpha": {"strat": 8}}}, "relation.alpha.strat: unknown key. Did you mean 'start'"),
        ({"relation": {"pivot": "eleven"}}, "relation.pivot: .*number"),
        ({"relation": {"pivot": True}}, "relation.pivot: .*number"),
        ({"relation": {"pivot": float("nan")}}, "relation.pivot: .*finite"),
        ({"relation": {"pivot": {"start": 11}}}, "relation.pivot: is degenerate with relation.alpha"),
        ({"relation": {"sigma": 0}}, "relation.sigma: it must be above 0"),
        ({"relation": {"sigma": {"bounds": [0, 1]}}}, "relation.sigma: the low bound must be above 0"),
        ({"relation": {"beta": {"bounds": [2, 3]}}}, "relation.beta: start 1 is outside the bounds"),
        ({"relation": {"beta": {"bounds": [3, 0]}}}, r"relation.beta: bounds must be \[low, high\]"),
        ({"relation": {"beta": {"normal": [1, 0]}}}, "relation.beta: normal must be"),
        ({"relation": 3}, "relation: must be a table"),
        ({"mass_error": {"scatter": -0.1}}, "mass_error.scatter: it must be at least 0"),
        ({"hosts": {"kind": "schecter"}}, "hosts.kind: unknown kind 'schecter'. Did you mean 'schechter'"),
        ({"hosts": {"log_knee": 11}}, "hosts.log_knee: unknown key for kind = 'gaussian'"),
        ({"survey": {"log_mbh_range": [9, 7]}}, r"survey.log_mbh_range: must be \[low, high\]"),
        ({"survey": {"log_mbh_range": [1, 2]}}, "none of the 40 rows is left"),
        ({"data": {"where": {"log_mbh": [7.5, 8.6]}}}, "survey.log_mbh_range"),
        ({"data": {"where": {"log_lbol": [45, 46]}}}, "survey.log_lbol_min"),
        ({"method": "joint", "hosts": SCHECHTER}, "diverges.*log_host_range"),
        ({"method": "forward", "eddington": ACTIVE}, "survey: method 'forward' needs the flux limit"),
        ({"mock": {"size": 0}}, "mock.size"),
        ({"sampler": {"chians": 2}}, "sampler.chians: unknown key. Did you mean 'chains'"),
    ],
)
def test_invalid_key_is_reported(changes, message):
    with pytest.raises(InputError, match=message):
        jaxsel.load(build_linear_config(**changes), DATA).fit()


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("mass_error", "mass_error.scatter: is required.*virial"),
        ("relation", "relation.alpha: is required"),
        ("model", "model"),
    ],
)
def test_missing_table_is_reported(table, message):
    with pytest.raises(InputError, match=message):
        jaxsel.load({key: value for key, value in build_linear_config().items() if key != table})


def test_nested_error_keeps_its_type_and_full_key():
    with pytest.raises(UnknownNameError) as raised:
        jaxsel.load(build_linear_config(relation={"alpha": {"strat": 8}}))
    assert raised.value.key == "relation.alpha.strat"


def test_host_function_is_required_only_if_it_does_not_cancel():
    config = build_linear_config(method="forward", eddington=ACTIVE, survey={"log_lbol_min": 45.0})
    del config["hosts"]
    data = DATA | {"log_mbh": np.clip(DATA["log_mbh"], 7.5, 9)}
    assert jaxsel.load(config, data).samples.likelihood
    with pytest.raises(InputError, match="hosts: method 'forward' needs the host function"):
        jaxsel.load(config, data | {"log_host_err": np.full(40, 0.1)}).fit()


def test_biased_methods_add_a_note_for_masses_with_errors():
    def join_notes(**changes):
        return " ".join(
            jaxsel.load(
                build_linear_config(eddington=ACTIVE, survey={"log_lbol_min": 45.0}, **changes), DATA
            ).samples.list_notes()
        )

    assert "biases alpha by" in join_notes(method="forward", mass_error={"scatter": 0.3})
    assert "biases alpha by" in join_notes(method="inverse_approx", mass_error={"scatter": 0.3})
    assert "biases" not in join_notes(method="forward") + join_notes(method="joint", mass_error={"scatter": 0.3})


def test_exact_mass_outside_model_support_is_reported():
    data = DATA | {"log_mbh": np.where(np.arange(40) == 4, 10.5, 8.3)}
    with pytest.raises(InputError, match=r"row 5 .* outside eddington\.range"):
        jaxsel.load(build_linear_config(method="joint", eddington=ACTIVE | {"range": [-2, 0]}), data).fit()
