"""Mock catalogues, drawn exactly from the selected population.

Candidates are a Poisson process whose density is constant in small cells, lies just above the true one, and is zero
where the whole cell is below the flux limit. Accepting each with the ratio of the two gives the true Poisson process.
"""

import dataclasses
import math
from typing import NamedTuple, Self, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri
from jaxtyping import Float, Int, PRNGKeyArray

from jaxsel.errors import InputError
from jaxsel.model import Rows, Simulator, TracedRows
from jaxsel.numerics.arrays import AnyArray, FloatLike, get_namespace
from jaxsel.numerics.buckets import round_up_to_bucket
from jaxsel.parts.base import Range, setting
from jaxsel.parts.discs import Disc, ThermalDisc
from jaxsel.parts.host_light import NoHostLight
from jaxsel.parts.mock import MockSettings
from jaxsel.parts.selection import Selection
from jaxsel.population.mass_error import LINE_COLUMN
from jaxsel.population.population import LUMINOSITY_COLUMN, Population
from jaxsel.programs import compile_program

MASS_CELL_COUNT, RATIO_CELL_COUNT, SHELL_COUNT = 128, 64, 256  # in true mass, Eddington ratio and redshift
EVOLVING_SLAB_COUNT = 16  # groups of adjacent shells with their own cells, if the shape evolves; otherwise there is one
LINE_QUANTILE_COUNT = 1024  # of a sample's redshifts, at which its replicas take their emission lines
BLOCK_SIZE = 512  # candidates drawn at a time
TRIAL_SIZE = 16384  # candidates drawn to estimate the number of objects
MAX_OBJECT_COUNT, MAX_CANDIDATE_COUNT = 1e7, 1e9

type _LoopState = tuple[PRNGKeyArray, FloatLike, int | jax.Array, TracedRows]  # key, last arrival, row count, rows


class PopulationMocks(MockSettings):
    """The `mock` table of the population model."""

    cos_i_range: Range | None = setting(
        None, gt=0, le=1, description="[low, high]: draw each disc's cos i uniformly, in place of disc.cos_i."
    )


class Shells(NamedTuple):
    """Cells in redshift, in order of slab and then of limiting luminosity."""

    order: Int[np.ndarray, "shell"]  # the index of each in redshift
    upper_bound: Float[np.ndarray, "shell"]  # of dV/dz times the evolution
    cumulative: Float[np.ndarray, "shell"]  # of `upper_bound`
    slab_starts: Float[np.ndarray, "slab"]  # `cumulative` before each slab's first shell


class Cells(NamedTuple):
    """Cells in mass, Eddington ratio, the efficiency's offset and the slab of redshift."""

    quantiles: Float[np.ndarray, "offset+1"]  # the edges in offset
    log_upper_bound: Float[np.ndarray, "mass ratio slab"]  # of the density
    visible: Float[np.ndarray, "mass ratio offset slab"]  # the part of the slab that detects its brightest quasar
    cumulative: Float[np.ndarray, "cell"]  # the expected number of candidates


class LineSchedule(NamedTuple):
    """The emission line that the mass is measured from, as a step function of redshift."""

    edges: Float[np.ndarray, "step-1"]
    wavelengths: Float[np.ndarray, "step"]

    @classmethod
    def from_ranges(cls, model: Population) -> Self:
        """Return the schedule that the lines' `z` give. Raise InputError unless they cover the survey's redshifts."""
        error, (near, far) = model.mass_error, model.z_range
        starts = np.unique([near, *(end for line in error.lines.values() for end in line.z or () if near < end < far)])
        wavelengths = np.asarray(error.identify_lines({"z": starts}))
        for z in starts[wavelengths == 0]:
            raise InputError(
                f"a mock needs a line at every redshift of survey.z, and none has z = {z:g}. Give each line its range, "
                "such as z = [0.7, 1.9].",
                "mass_error.lines",
            )
        return cls(starts[1:], wavelengths)

    @classmethod
    def from_rows(cls, model: Population, rows: Rows) -> Self:
        """Return the schedule that takes the line of an object of nearly the same redshift."""
        indices = np.flatnonzero(rows["weight"])
        indices = indices[np.argsort(rows["z"][indices], kind="stable")]
        indices = indices[((np.arange(LINE_QUANTILE_COUNT) + 0.5) / LINE_QUANTILE_COUNT * len(indices)).astype(int)]
        z = rows["z"][indices]
        return cls((z[1:] + z[:-1]) / 2, np.asarray(model.mass_error.identify_lines(rows))[indices])

    def __call__[Values: (np.ndarray, jax.Array)](self, z: Values) -> Values:
        xp = get_namespace(z)
        return xp.asarray(self.wavelengths)[xp.searchsorted(self.edges, z, side="right")]


class CandidateSampler(eqx.Module):
    """Draws candidates from the piecewise constant density."""

    model: Population
    selection: Selection
    cos_i_range: Float[np.ndarray, "2"] | None
    lines: LineSchedule | None
    host_curve: tuple[np.ndarray, np.ndarray] | None  # the total luminosity against the quasar's
    shells: Shells
    cells: Cells

    def __call__(self, key: PRNGKeyArray, count: int) -> tuple[TracedRows, jax.Array]:
        """Return `count` candidates, and the probability of accepting each."""
        model, (shells, cells) = self.model, jax.tree.map(jnp.asarray, (self.shells, self.cells))
        u_cell, u_shell, *u_within, u_cos_i, u_error = jax.random.uniform(key, (8, count), minval=1e-16)
        cell = jnp.searchsorted(cells.cumulative, u_cell * cells.cumulative[-1])
        i, j, k, slab = jnp.unravel_index(cell, cells.visible.shape)
        shell = jnp.searchsorted(shells.cumulative, shells.slab_starts[slab] + u_shell * cells.visible[i, j, k, slab])
        log_mbh = _interpolate(model.black_holes.range, (i + u_within[0]) / MASS_CELL_COUNT)
        log_edd = _interpolate(model.eddington_range, (j + u_within[1]) / RATIO_CELL_COUNT)
        z = _interpolate(model.z_range, (shells.order[shell] + u_within[2]) / SHELL_COUNT)
        offset: float | jax.Array = 0.0
        if model.efficiency is not None and len(cells.quantiles) > 2:
            quantile = _interpolate((cells.quantiles[k], cells.quantiles[k + 1]), u_within[3])
            offset = model.efficiency.scatter * ndtri(quantile)

        log_l = model.disc.log_luminosity(log_edd, log_mbh, model.compute_log_efficiency(log_mbh, offset))
        if isinstance(model.disc, ThermalDisc) and self.cos_i_range is not None:
            log_l += jnp.log10(_interpolate(self.cos_i_range, u_cos_i) / model.disc.cos_i)
        rows = {"z": z} if self.lines is None else {"z": z, LINE_COLUMN: self.lines(z)}
        error = model.mass_error.select_rows(rows)
        measured = log_mbh + error.compute_bias(log_l) + error.scatter * ndtri(u_error)
        total = jnp.interp(log_l, *self.host_curve) if self.host_curve else log_l

        evolved = model.evolve_to(jnp.log1p(z)) if len(shells.slab_starts) > 1 else model
        log_ratio = evolved.log_density(log_mbh, log_edd) - cells.log_upper_bound[i, j, slab]
        probability = jnp.exp(log_ratio + model.black_holes.log_evolution(jnp.log1p(z)))
        probability *= self.selection.volume(z) / shells.upper_bound[shell] * self.selection.completeness(total, z)
        low, high = self.selection.get_limits(z)
        rows |= {"log_mbh": measured, LUMINOSITY_COLUMN: total}
        return rows, jnp.where((total >= low) & (total <= high), probability, 0.0)


class PopulationSimulator(Simulator):
    """Draws a Poisson number of quasars, by thinning the candidates."""

    candidates: CandidateSampler
    padding: Rows  # one valid row
    capacity: int = eqx.field(static=True)  # the length of the columns

    @classmethod
    def build(cls, model: Population, settings: PopulationMocks, sample_rows: Rows | None = None) -> Self:
        """Return the simulator of a survey or, with `sample_rows`, of replicas that have that sample's lines."""
        model.check_published_redshifts()
        selection, brightest_disc, cos_i, lines = model.build_selection(), model.disc, None, None
        if isinstance(model.disc, ThermalDisc):
            cos_i = np.array(settings.cos_i_range or (model.disc.cos_i,) * 2, float)
            brightest_disc = dataclasses.replace(model.disc, cos_i=cos_i[1])
        elif settings.cos_i_range:
            raise InputError(f"a disc of kind {model.disc.kind!r} has no inclination. Remove it.", "mock.cos_i_range")
        if model.mass_error.lines:
            lines = LineSchedule.from_rows(model, sample_rows) if sample_rows else LineSchedule.from_ranges(model)
        shells, faintest = _build_shells(model, selection)
        cells = _build_cells(model, brightest_disc, shells, faintest)
        host_curve = None if isinstance(model.host_light, NoHostLight) else model.host_light.tabulate()
        candidates = CandidateSampler(model, selection, cos_i, lines, host_curve, shells, cells)

        rows, probability = jax.device_get(_draw_trial(candidates))
        total = cells.cumulative[-1]
        expected = total * probability.mean()
        if not 0.1 <= expected <= MAX_OBJECT_COUNT or total > MAX_CANDIDATE_COUNT:
            raise InputError(
                f"a mock would hold about {expected:.2g} quasars, out of {total:.2g} candidates; jaxsel draws from "
                f"0.1 to {MAX_OBJECT_COUNT:.0e}, out of up to {MAX_CANDIDATE_COUNT:.0e}. "
                "Change black_holes.log_norm, survey.area_deg2 or the flux limits.",
                "mock.truth",
            )
        max_mean = expected + total * (5 * probability.std() / math.sqrt(TRIAL_SIZE) + 20 / TRIAL_SIZE)
        padding = {name: column[probability.argmax()] for name, column in rows.items()}
        max_count = max(64, math.ceil(max_mean + 8 * math.sqrt(max_mean) + 20))
        return cls(candidates, padding, round_up_to_bucket(max_count, bits=2))

    def __call__(self, key: PRNGKeyArray) -> TracedRows:
        end = self.candidates.cells.cumulative[-1]

        def add_block(state: _LoopState) -> _LoopState:
            key, last_arrival, count, rows = state
            key, draw_key, accept_key = jax.random.split(key, 3)
            new, probability = self.candidates(draw_key, BLOCK_SIZE)
            u_wait, u_accept = jax.random.uniform(accept_key, (2, BLOCK_SIZE))
            # Arrivals at unit rate before `end` are a Poisson number of candidates.
            arrivals = last_arrival - jnp.cumsum(jnp.log1p(-u_wait))
            is_accepted = (u_accept < probability) & (arrivals < end)
            index = jnp.where(is_accepted, count + jnp.cumsum(is_accepted) - 1, self.capacity)
            rows = {name: column.at[index].set(new[name], mode="drop") for name, column in rows.items()}
            return key, arrivals[-1], count + is_accepted.sum(), rows

        empty = {name: jnp.full(self.capacity, value) for name, value in self.padding.items()}
        start: _LoopState = key, 0.0, 0, empty
        _, _, count, rows = jax.lax.while_loop(lambda state: state[1] < end, add_block, start)
        # The capacity is 8 standard deviations above the mean. If it is exceeded, the mock must not look complete.
        rows = {name: jnp.where(count > self.capacity, jnp.nan, column) for name, column in rows.items()}
        return rows | {"weight": (jnp.arange(self.capacity) < count).astype(float)}


@compile_program
def _draw_trial(candidates: CandidateSampler) -> tuple[TracedRows, jax.Array]:
    return candidates(jax.random.key(0), TRIAL_SIZE)


def _interpolate[A: AnyArray](ends: tuple[FloatLike, FloatLike] | AnyArray, fraction: A) -> A:
    return cast(A, ends[0] + (ends[1] - ends[0]) * fraction)


def _build_shells(model: Population, selection: Selection) -> tuple[Shells, np.ndarray]:
    """Return the shells, and the faintest quasar luminosity that is detected in each, by slab."""
    z = _interpolate(model.z_range, (np.arange(SHELL_COUNT)[:, None] + np.linspace(0, 1, 9)) / SHELL_COUNT)
    upper_bound = 1.001 * (selection.volume(z) * np.exp(model.black_holes.log_evolution(np.log1p(z)))).max(1)  # type: ignore[arg-type]
    faintest = model.host_light.subtract(selection.get_limits(z)[0].min(1) - 0.002)
    slab_size = SHELL_COUNT // (EVOLVING_SLAB_COUNT if model.evolves else 1)
    order = np.lexsort([faintest, np.arange(SHELL_COUNT) // slab_size])
    cumulative = np.r_[0, np.cumsum(upper_bound[order])]
    shells = Shells(order, upper_bound[order], cumulative[1:], cumulative[:-1:slab_size])
    return shells, faintest[order].reshape(-1, slab_size)


def _build_cells(model: Population, disc: Disc, shells: Shells, faintest: np.ndarray) -> Cells:
    from scipy.special import ndtr

    has_scatter = model.has_efficiency_scatter
    normal = np.r_[-8, np.linspace(-4, 4, 9), 8] if has_scatter else np.zeros(1)
    quantiles = ndtr(normal) if has_scatter else np.array([0.0, 1.0])
    log_mbh, log_edd, offset = np.ix_(
        np.linspace(*model.black_holes.range, MASS_CELL_COUNT + 1),
        np.linspace(*model.eddington_range, RATIO_CELL_COUNT + 1),
        normal if model.efficiency is None else np.asarray(model.efficiency.scatter * normal),
    )
    brightest = _bound_cells(disc.log_luminosity(log_edd, log_mbh, model.compute_log_efficiency(log_mbh, offset)))
    slabs = zip(shells.upper_bound.reshape(faintest.shape), faintest, strict=True)
    visible = np.stack([np.r_[0, np.cumsum(bounds)][np.searchsorted(ends, brightest)] for bounds, ends in slabs], -1)
    ln_1pz = np.log1p(np.linspace(*model.z_range, len(faintest) + 1)) if model.evolves else None
    log_upper_bound = _bound_cells(np.asarray(_compute_log_density(model, log_mbh, log_edd, ln_1pz)))
    ranges = (model.black_holes.range, model.eddington_range, model.z_range)
    size = (
        model.sky_fraction
        * np.ptp(ranges, axis=1).prod()
        / (MASS_CELL_COUNT * RATIO_CELL_COUNT * SHELL_COUNT)
        * np.diff(quantiles)[:, None]
    )
    counts = np.exp(np.minimum(log_upper_bound, 300))[:, :, None] * visible * size
    return Cells(quantiles, log_upper_bound, visible, np.cumsum(counts))


@compile_program
def _compute_log_density(
    model: Population, log_mbh: np.ndarray, log_edd: np.ndarray, ln_1pz: np.ndarray | None
) -> jax.Array:
    return (model if ln_1pz is None else model.evolve_to(jnp.asarray(ln_1pz))).log_density(log_mbh, log_edd)


def _bound_cells(corners: np.ndarray) -> np.ndarray:
    """Return an upper bound on a function in each cell, from its corners, with a margin for an interior maximum."""
    for axis in np.flatnonzero(np.array(corners.shape) > 1):
        values = np.moveaxis(corners, axis, 0)
        curvature = np.abs(np.diff(values, 2, axis=0))
        values = values + np.concatenate([curvature[:1], curvature, curvature[-1:]]) / 2
        corners = np.moveaxis(np.maximum(values[:-1], values[1:]), 0, axis)
    return corners
