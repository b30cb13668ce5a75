"""The parametric bootstrap of a fit, which calibrated intervals and hypothesis tests share."""

import dataclasses
import functools
from collections.abc import Collection, Iterator

import numpy as np
from jaxtyping import Float

from jaxsel.analysis.mocks import build_replicator, draw_mock
from jaxsel.analysis.samples import Samples
from jaxsel.inference.batch import bootstrap, runner
from jaxsel.inference.devices import MIN_PROBLEM_COUNT, DeviceLayout
from jaxsel.inference.optimise import mle
from jaxsel.inference.optimise.multistart import Multistart
from jaxsel.inference.optimise.profile import Profile
from jaxsel.inference.optimise.result import OptimisationResult
from jaxsel.parts.tree import free_parameters

REPLICA_INTEGRATION_TOLERANCE = 0.05  # an error in a replica's ln L that is below the noise of their percentiles


@dataclasses.dataclass(frozen=True)
class ReplicaFits:
    """Draws replicas of `samples` at or near `solution`, and fits them."""

    samples: Samples
    solution: mle.Solution
    profiles: list[Profile]  # the lower and the upper of each parameter in turn; empty without `fit.intervals`
    replica_count: int
    multistart: Multistart

    @property
    def seed(self) -> int:
        return self.multistart.seed

    @functools.cached_property
    def parameter_scales(self) -> Float[np.ndarray, "parameter"]:
        """A typical error of each parameter, also of one that is on a bound or has an open interval."""
        best, objective = self.solution.best, self.solution.problem.objective
        scales = np.fmin(best.standard_errors, 0.05 * np.diff(objective.start_range, axis=0)[0])
        for profile in self.profiles:
            distance = abs(profile.find_interval_end() - best.theta[profile.index])
            scales[profile.index] = np.fmin(scales[profile.index], distance)
        return scales

    def get_values(self, fit: OptimisationResult) -> dict[str, float]:
        return dict(zip(self.solution.problem.objective.names, fit.theta, strict=True))

    def build_job(self, fit: OptimisationResult, freed_names: Collection[str] = ()) -> runner.BatchJob:
        """Return the job that draws replicas at `fit`. In its objective, `freed_names` are free as well."""
        simulator = build_replicator(self.samples.fix_parameters(self.get_values(fit)))
        row_count, objective = runner.count_rows(simulator), self.solution.problem.objective
        is_small = row_count <= mle.MAX_SMALL_ROW_COUNT and not objective.likelihood.normalisation
        count = MIN_PROBLEM_COUNT if is_small else self.replica_count
        if freed_names or not is_small:  # otherwise the sample's own programs fit its replicas
            first_replica = draw_mock(simulator, self.seed, DeviceLayout.for_rows(row_count, problem_count=count))
            objective = Samples(free_parameters(self.samples.model, freed_names), first_replica).build_objective()
        best = self.solution.best
        maxima = [best, *self.solution.modes]
        gaps = best.log_likelihood - np.array([maximum.log_likelihood for maximum in maxima])
        return runner.BatchJob(
            simulator,
            objective,
            self.seed,
            row_count,
            stream=runner.REPLICA_STREAM,
            tolerance=bootstrap.TOLERANCE,
            integration_tolerance=REPLICA_INTEGRATION_TOLERANCE,
            multistart=self.multistart.focus_on_maxima(np.array([maximum.angles for maximum in maxima]), gaps),
            whitening=None if freed_names or best.on_bound.any() else best.angle_covariance_root,
            is_multimodal=self.solution.is_multimodal,
            realisation_count=count,
        )

    def simulate_likelihood_ratios(self, null_fit: OptimisationResult, indices: list[int]) -> Iterator[np.ndarray]:
        """Yield −2Δln L for fixing the parameters `indices` at `null_fit`, for groups of replicas drawn there."""
        job = self.build_job(null_fit)
        return bootstrap.simulate_likelihood_ratios(job, self.replica_count, null_fit, self.parameter_scales, indices)
