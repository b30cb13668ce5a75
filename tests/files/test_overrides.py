"""An override has the same effect through every interface, and is never silently ignored."""

import numpy as np
import pytest
from cases import LINEAR_TOML, build_linear_config, run_cli, simulate_linear_data

import jaxsel
from jaxsel import InputError
from jaxsel.files.tables import write_table

DATA = simulate_linear_data()
TWO_SAMPLE_CONFIG = build_linear_config(samples={"a": {}, "b": {}})
LABELLED_DATA = DATA | {"sample": np.repeat(["a", "b", "a", "c"], 10)}


@pytest.fixture(params=["load", "changed", "result"])
def load_overridden_model(request):
    def load_model(config, changes):
        if request.param == "changed":
            return jaxsel.load(config).changed(changes).model
        return jaxsel.load(
            config if request.param == "load" else jaxsel.load(config).setup.describe(), changes=changes
        ).model

    return load_model


def test_new_name_replaces_only_fixed_parameters(load_overridden_model):
    config = build_linear_config(relation={"alpha": 8.2, "beta": 1.12})
    relation = load_overridden_model(config, {"relation.name": "kormendy_ho2013"}).relation
    assert (relation.alpha, relation.beta, relation.sigma.start) == (8.69, 1.17, 0.4)
    assert load_overridden_model("my_sample", {"hosts.name": "fontana2006", "imf": "chabrier"}).hosts.log_knee == 11.16
    assert load_overridden_model("survey_plan", {"hosts.name": "baldry2012"}).hosts.second_slope == -1.47


def test_new_kind_removes_published_name(load_overridden_model):
    hosts = load_overridden_model(
        "survey_plan", {"hosts": {"kind": "schechter", "log_knee": 11.0, "slope": -1.3}}
    ).hosts
    assert (hosts.name, hosts.log_knee_z) == ("", ())
    assert load_overridden_model("mocks", {"eddington.kind": "none"}).eddington.kind == "none"


def test_name_in_truth_fixes_free_parameters():
    config = build_linear_config() | {"mock": {"truth": {"relation": {"name": "haring_rix2004"}}}}
    assert jaxsel.load(config).setup.build_truth().relation.sigma == 0.3


def test_true_alpha_is_converted_to_the_fitted_pivot():
    config = build_linear_config(mock={"truth": {"relation": {"pivot": 12.0}}}, batch={"realisations": 200})
    alpha = jaxsel.load(config).batch().runs[0]["parameters"]["relation.alpha"]
    assert alpha["truth"] == pytest.approx(8.46 - 1.05) == pytest.approx(alpha["value"], abs=0.02)


def test_override_that_affects_no_sample_is_rejected(load_overridden_model):
    with pytest.raises(InputError, match=r"survey: every sample has its own"):
        load_overridden_model("several_samples", {"survey.log_lbol_min": 45.0})
    with pytest.raises(InputError, match=r"belongs in mock\.truth\.samples\.a"):
        load_overridden_model(TWO_SAMPLE_CONFIG, {"samples.a.mock.truth.hosts.mean": 10.0})


def test_one_table_for_several_samples_counts_each_row_once(tmp_path):
    write_table(tmp_path / "all.csv", LABELLED_DATA)
    for analysis in (
        jaxsel.load(TWO_SAMPLE_CONFIG, LABELLED_DATA),
        jaxsel.load(TWO_SAMPLE_CONFIG, changes={"data.path": str(tmp_path / "all.csv")}),
    ):
        assert analysis.catalogues.summarise() == {"n": 30, "left_out": {"a: sample is none of a, b": 10}}
    overlapping = {"samples.a.data.where.sample": ["a", "b"], "samples.b.data.where.sample": "b"}
    with pytest.raises(InputError, match="row 11 is in more than one sample"):
        jaxsel.load(TWO_SAMPLE_CONFIG, LABELLED_DATA, overlapping).fit()


def test_mock_of_samples_with_different_errors_round_trips():
    analysis = jaxsel.load(TWO_SAMPLE_CONFIG, changes={"samples.a.data.columns.log_mbh_err": 0.1})
    rows = jaxsel.load(TWO_SAMPLE_CONFIG, analysis.mock()).catalogues.by_sample
    assert (set(rows["a"].rows["log_mbh_err"]), set(rows["b"].rows["log_mbh_err"])) == ({0.1}, {0.0})


def test_result_rejects_override_that_changes_row_selection():
    data = {name: column for name, column in DATA.items() if name != "z"} | {"host_is_limit": np.arange(40) < 3}
    fit = jaxsel.load(build_linear_config(), data).fit()
    assert jaxsel.load(fit).fit().summary() == fit.summary()
    for changes in (
        {"survey.log_mbh_range": [0, 20]},
        {"data.columns.log_host_err": 0.5},
        {"method": "joint"},
        {"relation.gamma": 2.0},
    ):
        with pytest.raises(InputError, match="Give --data"):
            jaxsel.load(fit, changes=changes).fit()


def test_no_output_replaces_an_input(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "line.toml").write_text(LINEAR_TOML + 'data = { path = "line.csv" }')
    write_table("line.csv", DATA)
    run_cli("fit", "line.toml", "--out", "fit.h5")
    for arguments in ("show fit.h5 --export fit.h5", "mock fit.h5 --out fit.h5", "objects fit.h5 --out line.csv"):
        assert "an input of this run" in run_cli(*arguments.split()).stderr
    with pytest.raises(InputError, match="an input of this run"):
        jaxsel.load(TWO_SAMPLE_CONFIG, {"a": "line.csv", "b": "line.csv"}).fit(out="line.csv")


def test_study_rejects_unknown_key():
    with pytest.raises(InputError, match=r"in typo: relation\.bta: unknown key"):
        jaxsel.load(
            build_linear_config(study={"variants": {"g": {"valid": {}, "typo": {"relation.bta": 1}}}}), DATA
        ).fit()
    with pytest.raises(InputError, match=r"study\.show"):
        jaxsel.load(build_linear_config(study={"variants": {"g": {"valid": {}}}, "show": ["beta"]}), DATA).fit()


def test_new_name_in_truth_replaces_its_parameters():
    truth = (
        jaxsel.load(build_linear_config(), changes={"mock.truth.relation.name": "kormendy_ho2013"})
        .setup.build_truth()
        .relation
    )
    assert (truth.alpha, truth.beta, truth.sigma) == (8.69, 1.17, 0.28)


def test_new_kind_does_not_inherit_old_defaults(load_overridden_model):
    config = jaxsel.load("zhang_lu_mocks", changes={"host_light.kind": "shen2011"}).setup.raw_config
    with pytest.raises(InputError, match=r"host_light\.coefficients: is required"):
        load_overridden_model(config, {"host_light.kind": "schulze2015"})


def test_saved_config_preserves_default_priors_and_shared_keys():
    saved = jaxsel.load(TWO_SAMPLE_CONFIG, changes={"samples.b.mock.log_host_err": 0.2}).setup.describe()
    assert saved["relation"]["sigma"] == {"start": 0.4}
    mocks = jaxsel.load(saved, changes={"mock.size": 7}).setup.mock
    assert (mocks["a"].size, mocks["b"].size, mocks["b"].log_host_err) == (7, 7, 0.2)


def test_saved_study_reruns_on_its_stored_rows_and_notes(tmp_path):
    data = DATA | {"log_mbh": np.where(np.arange(40) == 3, np.nan, DATA["log_mbh"])}
    config = build_linear_config(
        study={"variants": {"g": {"a": {}, "b": {"relation.pivot": 10.5}}}}, data={"unmeasured": "drop"}
    )
    study = jaxsel.load(config, data).fit(out=tmp_path / "study.result")
    assert any("lack a usable measurement" in note for note in study.notes)
    assert jaxsel.load(tmp_path / "study.result").fit().summary() == study.summary()


def test_samples_split_by_where_count_only_unassigned_rows_as_excluded():
    data = DATA | {"field": LABELLED_DATA["sample"], "good": np.arange(40) % 10 > 0}
    changes = {"data.where.good": 1, "samples.a.data.where.field": "a", "samples.b.data.where.field": "b"}
    left_out = {"a: good is not 1 (data.where)": 2, "b: good is not 1 (data.where)": 1, "a: sample is none of a, b": 10}
    assert jaxsel.load(TWO_SAMPLE_CONFIG, data, changes).catalogues.summarise() == {"n": 27, "left_out": left_out}


def test_mocks_apply_or_reject_every_constant_error():
    mock = jaxsel.load(
        build_linear_config(data={"columns": {"log_host_err_minus": -0.1, "log_host_err_plus": 0.2}})
    ).mock()
    assert (mock["log_host_err_lo"][0], mock["log_host_err_hi"][0]) == (0.1, 0.2)
    with pytest.raises(InputError, match="mocks take errors in dex"):
        jaxsel.load(build_linear_config(data={"columns": {"host_err": 1e9}})).mock()


def test_invalid_sweep_point_stops_batch_before_any_fit(tmp_path):
    sweep = {"relation.gamma": [0.0, {"start": 0.0}]}
    config = build_linear_config(mock={"z": 1.0, "truth": {"relation": {"gamma": 0.0}}}, batch={"sweep": sweep})
    with pytest.raises(InputError, match=r"at relation\.gamma = .*only a combination"):
        jaxsel.load(config).batch(out=tmp_path / "out.h5")
    assert not list(tmp_path.iterdir())


def test_limit_above_host_range_is_kept_and_uninformative():
    def log_likelihood(limit):
        data = DATA | {"host_is_limit": np.arange(40) == 0, "log_host": np.r_[limit, DATA["log_host"][1:]]}
        return jaxsel.load(
            build_linear_config(method="joint", survey={"log_host_range": [8, 13]}), data
        ).log_likelihood()

    assert log_likelihood(14.0) == pytest.approx(log_likelihood(13.0), abs=1e-9)
