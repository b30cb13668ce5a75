"""Binned 1/Vmax estimates (Schmidt 1968), and the values that a fitted population expects of them.

They correct for the volume in which each object's luminosity is detectable. They do not correct for mass errors, nor
for the objects of a mass or Eddington ratio that are too faint at every redshift, so only `expected` should match them.
"""

import abc
import itertools
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxsel.model import Rows
from jaxsel.parts.base import Range
from jaxsel.parts.tree import convert_to_float64
from jaxsel.population.likelihood import PopulationLikelihood, compute_log_densities
from jaxsel.population.mass_error import LINE_COLUMN
from jaxsel.population.mocks import LineSchedule
from jaxsel.population.objects import derive_columns
from jaxsel.population.population import LUMINOSITY_COLUMN, Population
from jaxsel.population.quantities import choose_luminosity_column
from jaxsel.population.volume import Volume
from jaxsel.quantities import Axis, BinnedEstimator, Points

# In dex. The edges of mass lie between the values of a catalogue that is rounded to 0.1 dex.
BIN_WIDTHS = {"log_mbh": 0.3, "log_edd": 0.2, "log_lbol": 0.2, LUMINOSITY_COLUMN: 0.2}
CUBATURE_LOG2_COUNT = 16  # of the quasi-random points of each sample and redshift bin
SCATTER_LOG2_COUNT = 13  # with a scatter in the efficiency, each point costs 60 times as much
CUBATURE_MARGIN = 1.0  # dex beyond the sample's masses and its highest luminosity
LIMIT_TOLERANCE = 0.005  # dex between a flux limit and the faintest of those points
TAIL_PROBABILITIES = {"": 0.158655, "_95": 0.025}  # by the suffix of an interval's columns


class _WeightedRows(NamedTuple):
    """Objects, or the points of a cubature of their density."""

    columns: Rows  # as from `derive_columns`
    selected_log_l: Float[np.ndarray, "row"]  # the quasar luminosity that sets Vmax
    weights: Float[np.ndarray, "row"]  # the number of objects that each row stands for


class _VmaxEstimator(BinnedEstimator[Population]):
    @abc.abstractmethod
    def choose_column(self, given_names: Collection[str]) -> str:
        """Return the name of the binned column."""

    def list_axes(
        self, models: Mapping[str, Population], rows: Mapping[str, Points], given_names: Collection[str]
    ) -> dict[str, Axis]:
        name = self.choose_column(given_names)
        values, width = np.concatenate([derive_columns(models[key], rows[key])[name] for key in rows]), BIN_WIDTHS[name]
        first, last = np.floor(np.array([values.min(), values.max()]) / width + 0.5)
        z_range = get_redshift_span(models.values())
        return {
            name: Axis(np.round(width * (np.arange(first, last + 2) - 0.5), 10)),
            "z": Axis(np.array(z_range), valid_range=z_range, range_key="survey.z"),
        }

    def tabulate(self, models: Mapping[str, Population], rows: Mapping[str, Points], edges: Points) -> Points:
        name = self.choose_column(edges)
        tables = [
            _tabulate_redshift_bin(models, rows, name, edges[name], z_bin) for z_bin in itertools.pairwise(edges["z"])
        ]
        return {key: np.concatenate([table[key] for table in tables]) for key in tables[0]}


class VmaxMassFunction(_VmaxEstimator):
    description = "The 1/Vmax estimate of quasars per Mpc³ and dex of measured mass"

    def choose_column(self, given_names: Collection[str]) -> str:
        return "log_mbh"


class VmaxEddingtonDistribution(_VmaxEstimator):
    description = "The 1/Vmax estimate of quasars per Mpc³ and dex of the Eddington ratio that the measured mass gives"

    def choose_column(self, given_names: Collection[str]) -> str:
        return "log_edd"


class VmaxLuminosityFunction(_VmaxEstimator):
    description = "The 1/Vmax estimate of quasars per Mpc³ and dex of luminosity, without host light"

    def choose_column(self, given_names: Collection[str]) -> str:
        return choose_luminosity_column(given_names)


def get_redshift_span(models: Collection[Population]) -> Range:
    """Return the lowest and highest redshift of any of the surveys."""
    return min(model.z_range[0] for model in models), max(model.z_range[1] for model in models)


def _tabulate_redshift_bin(
    models: Mapping[str, Population], rows: Mapping[str, Points], name: str, edges: np.ndarray, z_bin: Range
) -> Points:
    volumes, observed, modelled = [], [], []
    for sample, model in models.items():
        z_range = max(z_bin[0], model.z_range[0]), min(z_bin[1], model.z_range[1])
        if z_range[0] < z_range[1]:
            volumes.append(volume := Volume.build(model, model.scan_luminosities().log_l_range, z_range))
            observed.append(_select_objects(model, rows[sample], z_range, volume))
            modelled.append(_build_cubature(model, rows[sample], z_range, volume))

    def sum_in_bins(samples: list[_WeightedRows], power: int) -> np.ndarray:
        """Return Σ Vmax^−power. Vmax is that of all surveys together (Avni & Bahcall 1980)."""
        total = np.zeros(len(edges) - 1)
        for columns, selected_log_l, weights in samples:
            max_volume = sum(volume.compute_max_volume(selected_log_l) for volume in volumes)
            terms = weights / np.where(max_volume > 0, max_volume, np.inf) ** power
            total += np.histogram(columns[name], np.r_[edges, np.inf], weights=terms)[0][:-1]  # every bin is half-open
        return total

    counts, widths = sum_in_bins(observed, 0).round().astype(int), np.diff(edges)
    value, error = sum_in_bins(observed, 1) / widths, np.sqrt(sum_in_bins(observed, 2)) / widths
    is_complete = np.ones(len(widths), bool)
    if name in (LUMINOSITY_COLUMN, "log_lbol"):  # a bin that reaches below every flux limit is partly invisible
        limits = [points.columns[name].min(where=points.weights > 0, initial=np.inf) for points in modelled]
        is_complete = edges[:-1] >= min(limits, default=np.inf) - LIMIT_TOLERANCE
    return {
        name: np.round((edges[:-1] + edges[1:]) / 2, 10),
        "z": np.full(len(widths), np.mean(z_bin).round(10)),
        "value": value,
        **_compute_poisson_limits(value, error),
        "error": error,
        "count": counts,
        "expected": sum_in_bins(modelled, 1) / widths,
        f"{name}_low": edges[:-1],
        f"{name}_high": edges[1:],
        "z_low": np.full(len(widths), z_bin[0]),
        "z_high": np.full(len(widths), z_bin[1]),
        "in_data_range": (counts > 0) & is_complete,
    }


def _compute_poisson_limits(value: np.ndarray, error: np.ndarray) -> Points:
    """Return the exact Poisson limits (Gehrels 1986) of each bin's effective count. An empty bin has no upper one."""
    from scipy.special import gammaincinv

    with np.errstate(invalid="ignore"):
        effective_count, unit = (value / error) ** 2, error**2 / value
    limits = {}
    for suffix, probability in TAIL_PROBABILITIES.items():
        limits[f"lower{suffix}"] = np.nan_to_num(unit * gammaincinv(effective_count, probability))
        limits[f"upper{suffix}"] = unit * gammaincinv(effective_count + 1, 1 - probability)
    return limits


def _select_objects(model: Population, rows: Points, z_range: Range, volume: Volume) -> _WeightedRows:
    mask = (rows["z"] >= z_range[0]) & (rows["z"] < z_range[1])
    rows = {name: column[mask] for name, column in rows.items()}
    # An object that passed a cut on another column can lie just outside the limits in luminosity. It was detected.
    total = rows[LUMINOSITY_COLUMN].clip(*model.build_selection().get_limits(rows["z"]))
    selected_log_l = model.host_light.subtract(total).clip(*volume.log_l_range)
    return _WeightedRows(derive_columns(model, rows), selected_log_l, np.ones(len(total)))


def _build_cubature(model: Population, rows: Points, z_range: Range, volume: Volume) -> _WeightedRows:
    """Return quasi-random points in redshift, luminosity and measured mass, with the count expected at each."""
    from scipy.stats import qmc

    (faint, bright), selection = volume.log_l_range, model.build_selection()
    bright = min(bright, max(rows[LUMINOSITY_COLUMN].max(), faint) + CUBATURE_MARGIN)
    lowest_mass, mass_span = rows["log_mbh"].min() - CUBATURE_MARGIN, np.ptp(rows["log_mbh"]) + 2 * CUBATURE_MARGIN
    log2_count = SCATTER_LOG2_COUNT if model.has_efficiency_scatter else CUBATURE_LOG2_COUNT
    u_z, u_l, u_mass = qmc.Sobol(3, rng=0).random_base2(log2_count).T
    # The squares put more points where Vmax is small, and so where each has a large share of the sum.
    z, log_l = z_range[0] + np.ptp(z_range) * u_z**2, faint + (bright - faint) * u_l**2
    sizes = 4 * u_z * u_l * np.ptp(z_range) * (bright - faint) * mass_span / len(z)
    total = np.interp(log_l, *model.host_light.tabulate())
    points = {"z": z, LUMINOSITY_COLUMN: total, "log_mbh": lowest_mass + mass_span * u_mass}
    if model.mass_error.lines:
        points[LINE_COLUMN] = LineSchedule.from_rows(model, rows | {"weight": np.ones(len(rows["z"]))})(z)
    low, high = selection.get_limits(z)
    detected = selection.completeness(total, z) * (total >= low) * (total <= high)
    likelihood = PopulationLikelihood.build(model, len(z))
    density = np.exp(compute_log_densities(*convert_to_float64((likelihood, model)), points))
    counts = density * detected * model.sky_fraction * selection.volume(z) * sizes
    return _WeightedRows(derive_columns(model, points), log_l, counts)
