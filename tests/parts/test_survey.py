import csv
import subprocess
import sys
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import quad

from jaxsel.errors import InputError
from jaxsel.files.config import build_part, serialise_config
from jaxsel.parts.cosmology import Cosmology
from jaxsel.parts.photometry import BOLOMETRIC_CORRECTIONS, LUMINOSITY_COLUMNS, Photometry
from jaxsel.parts.selection import Completeness, TableCompleteness
from jaxsel.parts.survey import Survey

COSMOLOGY = Cosmology()
RAMP = {
    "magnitude": "abs_1450_mag",
    "table": {"z": [1, 1, 1, 3, 3, 3], "magnitude": [-26, -25, -24] * 2, "completeness": [1, 0.8, 0.4, 0.6, 0.4, 0.2]},
}


def build_survey(**keys):
    return build_part(Survey, keys, Path())


def compute_comoving_mpc(z, hubble=70, omega=0.3):
    return 299792.458 / hubble * quad(lambda x: (omega * (1 + x) ** 3 + 1 - omega) ** -0.5, 0, z)[0]


def compute_kept_mask(exclusions):
    return ~np.any(list(exclusions.values()), axis=0)


@pytest.fixture(scope="module")
def dr5(shared_directory):
    with (shared_directory / "data/sdss/dr5_uniform.csv").open() as file:
        rows = list(csv.DictReader(file))
    return {name: np.array([float(row[name]) for row in rows]) for name in ("z", "i_mag", "mi_z2", "log_l2500")}


def test_k_correction_follows_the_published_table(shared_directory):
    z, k = np.loadtxt(shared_directory / "data/selection/richards06_kcorr.csv", delimiter=",", skiprows=1).T
    assert np.abs(Photometry().k_correction(z[z <= 5]) - k[z <= 5]).max() < 0.012


def test_i_magnitudes_give_the_catalogues_luminosities(dr5):
    convert = Photometry().convert
    assert np.abs(convert(dr5["mi_z2"], "abs_i_mag", "log_l2500") - dr5["log_l2500"]).max() < 1e-3
    assert np.abs(convert(dr5["i_mag"], "i_mag", "abs_i_mag", dr5["z"]) - dr5["mi_z2"]).max() < 0.02


@pytest.mark.parametrize("z, count", [((0.35, 0.5), 2180), ((0.5, 0.7), 2739), ((0.7, 0.9), 2506)])
def test_sdss_bins(dr5, z, count):
    _, exclusions = Survey(z=z, i_mag=(15, 19.1)).select_rows(dr5, COSMOLOGY, "log_l2500")
    assert compute_kept_mask(exclusions).sum() == count


def test_published_conversions():
    richards, runnoe = Photometry().convert, Photometry(bolometric_correction="runnoe2012").convert
    assert richards([20, 22, 24], "i_mag", "log_lbol", 1.5) == pytest.approx([45.92, 45.12, 44.32], abs=0.01)
    assert richards(44, "log_l5100", "log_lbol") == pytest.approx(44 + np.log10(10.33))
    shen = Photometry(bolometric_correction="shen2011").convert
    assert [shen(0, band, "log_lbol") for band in ("log_l3000", "log_l5100")] == pytest.approx(np.log10([5.15, 9.26]))
    assert runnoe(44, "log_l1450", "log_lbol") == pytest.approx(44 + np.log10(4.2))
    assert richards(-25, "abs_i_mag", "abs_1450_mag") == pytest.approx(-23.514)
    log_lbol = 10 + np.log10(3.828e33)
    assert richards(log_lbol, "log_lbol", "log_lx_hard") == pytest.approx(log_lbol - np.log10(4.073 + 12.60))


@pytest.mark.parametrize("name", BOLOMETRIC_CORRECTIONS)
def test_every_conversion_has_its_inverse(name):
    convert, log_lbol = Photometry(bolometric_correction=name).convert, np.array([42.0, 45.5, 48.0])
    for source, (low, high) in LUMINOSITY_COLUMNS:
        values = convert(log_lbol, "log_lbol", source, 1.0)
        assert np.all((low < values) & (values < high))
        for target, _ in LUMINOSITY_COLUMNS:
            back = convert(convert(values, source, target, 1.0), target, source, 1.0)
            assert back == pytest.approx(values, abs=1e-5)


def test_volume_and_x_ray_limit_against_quadrature():
    z, distance = 1.3, compute_comoving_mpc(1.3, 68, 0.31)
    selection = build_survey(z=[0, 2], soft_flux_min=1.7e-15, photon_index=1.8).build_selection(
        Cosmology(68, 0.31), "log_lbol"
    )
    slope = (compute_comoving_mpc(z + 1e-4, 68, 0.31) - compute_comoving_mpc(z - 1e-4, 68, 0.31)) / 2e-4
    assert selection.volume(z) == pytest.approx(4 * np.pi * distance**2 * slope, rel=2e-6)
    low, high = selection.get_limits(z)
    x = 10**low / 3.828e43
    in_band = 4 * np.pi * (distance * (1 + z) * 3.085678e24) ** 2 * 1.7e-15 * (1 + z) ** -0.2
    assert 10**low / (5.712 * x**-0.0255 + 17.67 * x**0.2775) == pytest.approx(in_band, rel=1e-5)
    assert high == np.inf


def test_limits_intersect_and_agree_with_select():
    both = build_survey(i_mag=[17, 22], log_lbol_min=44.5, abs_1450_mag=[-27, -18])
    rng = np.random.default_rng(0)
    rows = {"z": rng.uniform(0.1, 5, 2000), "log_lbol": rng.uniform(43, 48, 2000)}
    low, high = both.build_selection(COSMOLOGY, "log_lbol").get_limits(rows["z"])
    _, exclusions = both.select_rows(rows, COSMOLOGY, "log_lbol")
    assert np.array_equal(compute_kept_mask(exclusions), (low <= rows["log_lbol"]) & (rows["log_lbol"] <= high))
    assert len(exclusions) == 3 and all(mask.any() for mask in exclusions.values())


def test_select_cuts_on_the_magnitude_column_and_on_each_objects_limit():
    rows = {"z": np.array([1, 1, 1, 2, 7.0]), "i_mag": np.array([19.1, 19.2, 18, 18, 18])}
    rows |= {"log_l2500": np.full(5, 44.0), "log_l2500_min": np.array([44, 44, 44.1, 44, 44])}
    _, exclusions = build_survey(z=[1, 2], i_mag=[15, 19.1]).select_rows(rows, COSMOLOGY, "log_l2500")
    assert [list(np.flatnonzero(mask)) for mask in exclusions.values()] == [[3, 4], [1], [2]]


def test_select_derives_the_band_or_leaves_rows_without_luminosities():
    limited = build_survey(log_lbol_min=45)
    rows, exclusions = limited.select_rows({"log_l3000": np.array([44.0, 45.0])}, COSMOLOGY, "log_lbol")
    assert rows["log_lbol"] == pytest.approx(np.log10([5.62e44, 5.62e45]))
    assert list(compute_kept_mask(exclusions)) == [False, True]
    assert limited.select_rows({"log_mbh": np.ones(2)}, COSMOLOGY, "log_lbol")[1] == {}


def test_custom_k_correction_replaces_built_in():
    rows = {"z": np.array([6.0]), "i_mag": np.array([21.0])}
    with pytest.raises(InputError, match="covers z = 0 to 5"):
        Survey().select_rows(rows, COSMOLOGY, "log_lbol")
    with pytest.raises(InputError, match="covers z = 0 to 5"):
        build_survey(i_mag=[15, 22], z=[4, 6]).build_selection(COSMOLOGY, "log_lbol")
    with pytest.raises(InputError, match=r"mock\.z"):
        build_survey(i_mag=[15, 22]).check_redshifts(6.0, "mock.z")
    rows, _ = build_survey(k_correction={"z": [7, 5], "k_correction": [2, 0]}).select_rows(rows, COSMOLOGY, "abs_i_mag")
    assert rows["abs_i_mag"] == pytest.approx(21 - 5 * np.log10(7 * compute_comoving_mpc(6) * 1e5) - 1)


def test_completeness_inside_and_outside_its_table(x64):
    incomplete = build_survey(completeness=RAMP)
    selection = incomplete.build_selection(COSMOLOGY, "log_lbol")
    magnitude, z = np.array([-30, -25.5, -24, -23.9, -25]), np.array([1, 2, 3, 2, 3.5])
    log_l = Photometry().convert(magnitude, "abs_1450_mag", "log_lbol")
    for completeness in (selection.completeness, eqx.filter_jit(selection.completeness)):
        assert np.asarray(completeness(log_l[:4], z[:4])) == pytest.approx([1, 0.7, 0.2, 0])
    assert selection.has_completeness and selection.get_limits(2.0) == pytest.approx((log_l[2], np.inf))
    _, exclusions = incomplete.select_rows({"z": z, "abs_1450_mag": magnitude}, COSMOLOGY, "log_lbol")
    assert list(compute_kept_mask(exclusions)) == [True, True, True, False, False]
    assert build_survey(**serialise_config(incomplete)).build_selection(COSMOLOGY, "log_lbol").completeness(
        log_l[1], 2
    ) == pytest.approx(0.7)


def test_completeness_with_different_magnitudes_at_each_redshift(x64):
    rng = np.random.default_rng(0)
    curves = {
        z: (np.sort(rng.uniform(-28, -22, size)), rng.uniform(0.2, 1, size)) for z, size in [(1, 4), (2, 7), (4, 2)]
    }
    rows = rng.permutation([(z, *pair) for z, curve in curves.items() for pair in zip(*curve, strict=True)])
    table = TableCompleteness(
        magnitude="abs_1450_mag", table=dict(zip(("z", "magnitude", "completeness"), rows.T, strict=True))
    )
    magnitude, z = np.r_[rng.uniform(-35, -15, 200), rows[:, 1]], np.r_[rng.uniform(1, 4, 200), rows[:, 0]]
    at_nodes = np.transpose([np.interp(magnitude, *curve, right=0) for curve in curves.values()])
    expected = [np.interp(redshift, list(curves), values) for redshift, values in zip(z, at_nodes, strict=True)]
    for completeness in (table, eqx.filter_jit(table.prepare())):
        np.testing.assert_allclose(completeness(magnitude, z), expected, atol=1e-12)
    assert table.faint_limit(np.array([1.5])) == max(curves[1][0][-1], curves[2][0][-1])


def test_sdss_stays_complete_up_to_its_row_of_zeros(shared_directory):
    magnitude, z, completeness = np.loadtxt(shared_directory / "data/selection/richards06_selfunc.dat").T
    table = TableCompleteness(magnitude="i_mag", table={"z": z, "magnitude": magnitude, "completeness": completeness})
    selection = Survey(completeness=table).build_selection(COSMOLOGY, "log_l2500")
    log_l = Photometry().convert([19.09, 19.1, 19.11], "i_mag", "log_l2500", 2.0)
    assert selection.completeness(log_l[::2], 2.0) == pytest.approx([1, 0])
    assert table.faint_limit(np.array([1.52, 4.0])) == pytest.approx([19.1, 20.2])


def test_custom_completeness_subclass(x64):
    class Logistic(Completeness):
        def __call__(self, magnitude, z):
            return jax.nn.sigmoid(22 - magnitude)

        def faint_limit(self, z):
            return 30.0

    selection = Survey(completeness=Logistic(magnitude="i_mag")).build_selection(COSMOLOGY, "log_lbol")
    log_l = Photometry().convert(22, "i_mag", "log_lbol", 1.0)
    assert float(selection.completeness(log_l, 1.0)) == pytest.approx(0.5, abs=1e-5)


@pytest.mark.parametrize("key, values", [("log_lbol_min", [44, 45]), ("i_mag", [[15, 20], [16, 24]])])
def test_sweep_over_limits_compiles_once(x64, key, values):
    traces = []

    @jax.jit
    def compute_lowest(selection, z):
        traces.append(1)
        return selection.get_limits(z)[0] * selection.completeness(45.0, z)

    selections = [build_survey(**{key: value}).build_selection(COSMOLOGY, "log_lbol") for value in values]
    for selection in selections:
        assert np.asarray(compute_lowest(selection, jnp.ones(3))) == pytest.approx(selection.get_limits(np.ones(3))[0])
    assert len(traces) == 1


def test_luminosity_limit_does_not_import_astropy_cosmology():
    code = (
        "import sys; from jaxsel.parts.survey import *;"
        "Survey(log_lbol_min=45).build_selection(Cosmology(), 'log_lbol');"
        "sys.exit('astropy.cosmology' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    "keys, named",
    [
        ({"log_lbol_min": 1e45}, "log_lbol_min"),
        ({"soft_flux_min": -15}, "soft_flux_min"),
        ({"i_mag": [19.1, 15]}, "i_mag"),
        ({"abs_i_mag": [22, 25]}, "abs_i_mag"),
        ({"area_deg2": 0}, "area_deg2"),
        ({"z": [-1, 1]}, "z"),
        ({"bolometric_correction": "runnoe"}, "bolometric_correction"),
        ({"k_correction": {"z": [1, 1], "k_correction": [0, 1]}}, "k_correction"),
        ({"completeness": RAMP, "z": [0.5, 2]}, "z"),
        ({"completeness": RAMP | {"magnitude": "i_mag"}}, "completeness.magnitude"),
        ({"completeness": RAMP | {"table": RAMP["table"] | {"z": [1, 1, 2, 3, 3, 3]}}}, "completeness.table"),
        ({"completeness": RAMP | {"table": RAMP["table"] | {"completeness": [90] * 6}}}, "completeness.table"),
        ({"log_lbol_min": 47, "abs_i_mag": [-24, -22]}, "survey"),
    ],
)
def test_bad_input_names_its_key(keys, named):
    with pytest.raises(InputError) as error:
        build_survey(**keys).build_selection(COSMOLOGY, "log_lbol")
    assert error.value.key == named
