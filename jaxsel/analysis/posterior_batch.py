"""The posterior of each mock of a batch, under the priors that `sample` would give it."""

import dataclasses
from collections.abc import Sequence
from typing import Self

import jax
import numpy as np
from jaxtyping import Bool, Int

from jaxsel.analysis.best_fit import POSTERIOR_LOG_LIKELIHOOD_TOLERANCE
from jaxsel.analysis.chains import estimate_covariance, run_chains
from jaxsel.analysis.prior_bounds import compute_prior_bounds, restrict_to_priors
from jaxsel.analysis.samples import Samples
from jaxsel.errors import InputError
from jaxsel.inference.batch import runner
from jaxsel.inference.batch.importance import PosteriorStart, sample_chunk
from jaxsel.inference.batch.mock_priors import attach_priors
from jaxsel.inference.batch.proposal import COMPONENT_COUNT
from jaxsel.inference.devices import DeviceLayout
from jaxsel.inference.nuts import SamplerSettings
from jaxsel.inference.objective import Objective
from jaxsel.inference.optimise import mle
from jaxsel.inference.optimise.multistart import COMPETING_LOG_LIKELIHOOD_GAP
from jaxsel.inference.optimise.problem import Problem
from jaxsel.inference.optimise.result import MIN_MODE_SEPARATION, OptimisationResult
from jaxsel.inference.status import Status
from jaxsel.inference.summaries import Sampler, compute_percentiles
from jaxsel.model import Model, RowsBySample
from jaxsel.parts.free import Prior

MAX_SEQUENTIAL_CHUNK_SIZE = 64  # posteriors, which take a few seconds between checkpoints


def build_record_dtype(parameter_count: int) -> np.dtype:
    """Return the structured type of one posterior's record. `status` and `sampler` are values of their enumerations."""
    vectors = [(name, "<f8", (parameter_count,)) for name in ("lower", "value", "upper")]
    diagnostics = [("ess", "<f8"), ("pareto_k", "<f8"), ("sampler", "i1"), ("status", "i1"), ("precise", "?")]
    return np.dtype([("index", "<i8"), *vectors, *diagnostics])


@dataclasses.dataclass(kw_only=True)
class PosteriorJob(runner.BatchJob):
    """Samples realisations by importance sampling, and by NUTS where that is unreliable.

    Attributes:
        model: The model with its free parameters, which gives each mock its priors.
        sampler: The settings of NUTS. Its `min_ess` also applies to importance sampling.
    """

    model: Model
    sampler: SamplerSettings

    @property
    def uses_importance_sampling(self) -> bool:
        """False for an extended likelihood, whose posterior is too curved for the proposal."""
        return not self.objective.likelihood.normalisation

    @property
    def layout(self) -> DeviceLayout:
        if not self.uses_importance_sampling:
            return DeviceLayout()
        layout = super().layout
        if self.chunk_size or layout.is_vectorised:
            return layout
        chunk_size = min(layout.chunk_size, MAX_SEQUENTIAL_CHUNK_SIZE)
        return dataclasses.replace(layout, chunk_size=chunk_size)

    @property
    def task_size(self) -> int:
        return self.layout.chunk_size

    def check_identifiability(self) -> None:
        problem = next(self.draw_problems(np.arange(1)))
        # With priors attached, the check shares the compiled program of the search for the maxima.
        mle.check_identifiability(
            attach_priors(problem, [self.objective]) if self.uses_importance_sampling else problem
        )

    def fit_pilots(self) -> Self:
        """Return the job unchanged, since each mock gets the whole search of `sample`."""
        return self

    def compute_records(self, indices: np.ndarray) -> np.ndarray:
        """Draw and sample the realisations `indices`, and return their records."""
        records = np.zeros(len(indices), build_record_dtype(len(self.objective.names)))
        for name in ("lower", "value", "upper", "ess", "pareto_k"):
            records[name] = np.nan
        records["index"], records["status"] = indices, Status.FAILED.value
        if self.uses_importance_sampling:
            pending = records
            for problem in self.draw_problems(indices):
                chunk, pending = np.split(pending, [problem.valid_mask.sum()])  # views of `records`
                self._run_importance_sampling(problem, chunk)
        for position in np.flatnonzero(Status.FAILED.matches(records["status"])):
            self._run_nuts(records[position])
        return records

    def _run_importance_sampling(self, problem: Problem, records: np.ndarray) -> None:
        """Fill in `records`, which are those of the valid samples of `problem`. Unreliable ones remain failed."""
        problem = dataclasses.replace(problem, integration_tolerance=POSTERIOR_LOG_LIKELIHOOD_TOLERANCE)
        count, indices = len(records), np.resize(records["index"], len(problem.valid_mask))
        rows = jax.device_get(problem.rows)
        priors = [Samples(self.model, _select_mock(rows, i)).build_priors() for i in range(count)]
        starts, active_mask = self._find_starts(problem, priors, indices)
        problem = attach_priors(problem, [self.objective.with_priors(own) for own in priors])
        result = sample_chunk(problem, starts, indices, active_mask, self.seed, self.sampler.min_ess)
        records["pareto_k"], reliable = result.pareto_k[:count], np.flatnonzero(result.is_reliable)
        for name, values in zip(("lower", "value", "upper"), result.percentiles.swapaxes(0, 1), strict=True):
            records[name][reliable] = values[reliable]
        records["ess"][reliable], records["precise"][reliable] = result.ess[reliable], result.is_precise[reliable]
        records["sampler"][reliable], records["status"][reliable] = Sampler.IMPORTANCE, Status.CONVERGED.value

    def _run_nuts(self, record: np.void) -> None:
        """Fill in `record`. It remains failed if the posterior is not finite at its start."""
        record["sampler"], index = Sampler.NUTS, int(record["index"])
        priors, solution = self._solve_single_mock(index)
        if solution.best.status is Status.FAILED:
            return
        seed = int(np.random.default_rng([self.seed, index]).integers(2**63))
        try:
            checked = run_chains(solution, priors, self.multistart, self.sampler, seed)
            chains, draws, record["precise"] = checked.chains, checked.draws, checked.is_precise
        except InputError:  # no finite gradient near the maximum
            return
        record["lower"], record["value"], record["upper"] = compute_percentiles(np.concatenate(draws))
        record["ess"], record["status"] = chains.ess.min(), chains.status.value

    def _find_starts(
        self, problem: Problem, priors: Sequence[dict[str, Prior]], indices: Int[np.ndarray, "sample"]
    ) -> tuple[PosteriorStart, Bool[np.ndarray, "sample"]]:
        """Return the bounds and the maxima of each posterior, and a mask of those that have a maximum."""
        (count,), size = indices.shape, len(self.objective.names)
        shapes = (COMPONENT_COUNT, size), (COMPONENT_COUNT, size, size), (size,), (size,)
        starts, found_mask = PosteriorStart(*(np.zeros((count, *shape)) for shape in shapes)), np.zeros(count, bool)
        problem = attach_priors(problem, [self.objective.with_priors(own, log_scales=True) for own in priors])
        bests, maxima = self.multistart.search(problem, mle.TOLERANCE, problem.valid_mask)
        for i, own_priors in enumerate(priors):
            objective, best = self.objective, bests.select(i)
            lower, upper = compute_prior_bounds(objective, own_priors, best)
            if best.is_successful and _is_inside(best, lower, upper):
                own_maxima = OptimisationResult(*(array[:, i] for array in maxima))
                deficits = best.log_likelihood - own_maxima.log_likelihood  # these include the attached prior
            else:  # it needs the refits of `restrict_to_priors`, which also choose the sign
                _, solution = self._solve_single_mock(int(indices[i]))
                if not solution.best.is_successful:
                    continue
                own_maxima = OptimisationResult(*map(np.stack, zip(solution.best, *solution.modes, strict=True)))
                objective, heights = solution.problem.objective, solution.problem.compute_log_posterior(own_maxima)
                lower, upper, deficits = objective.lower, objective.upper, heights[0] - heights
            found_mask[i] = True
            for array, values in zip(starts, _build_start(objective, own_maxima, deficits, lower, upper), strict=True):
                array[i] = values
        return starts, found_mask

    def _solve_single_mock(self, index: int) -> tuple[dict[str, Prior], mle.Solution]:
        """Return the priors of one realisation, and its maxima inside their bounds, as `sample` finds them."""
        # The mock is drawn alone, since chains would amplify the rounding errors that depend on the layout.
        chunk = runner.draw_mocks(self.simulator, self.seed, np.array([index]), DeviceLayout(), self.stream)
        rows = _select_mock(chunk, 0)
        priors = Samples(self.model, rows).build_priors()
        problem = mle.build_single_problem(self.objective.with_priors(priors, log_scales=True), rows)
        problem = dataclasses.replace(problem, integration_tolerance=POSTERIOR_LOG_LIKELIHOOD_TOLERANCE)
        solution = mle.find_maximum(problem, self.multistart)
        if solution.best.status is Status.FAILED:
            return priors, solution
        return priors, restrict_to_priors(solution, priors, self.multistart)


def _select_mock(chunk: RowsBySample, position: int) -> RowsBySample:
    return jax.tree.map(lambda column: np.asarray(column)[position], chunk)


def _is_inside(fits: OptimisationResult, lower: np.ndarray, upper: np.ndarray) -> Bool[np.ndarray, "*fit"]:
    return ((lower <= fits.theta) & (fits.theta <= upper)).all(-1)


def _build_start(
    objective: Objective, maxima: OptimisationResult, deficits: np.ndarray, lower: np.ndarray, upper: np.ndarray
) -> PosteriorStart:
    """Return the highest distinct `maxima` inside the bounds. `deficits` are their log posteriors below the best's."""
    is_competing = (deficits >= 0) & (deficits < COMPETING_LOG_LIKELIHOOD_GAP)
    candidates = np.flatnonzero(is_competing & maxima.is_successful & _is_inside(maxima, lower, upper))
    candidates = candidates[np.argsort(deficits[candidates])]
    is_distinct = np.diff(deficits[candidates], prepend=-np.inf) > MIN_MODE_SEPARATION
    chosen = maxima.select(np.resize(candidates[is_distinct], COMPONENT_COUNT))
    return PosteriorStart(chosen.theta, estimate_covariance(objective, chosen), lower, upper)
