"""The results that hold many fits or posteriors: a batch and a study."""

import copy

import numpy as np
from jaxtyping import Float

from jaxsel.inference.status import is_successful
from jaxsel.results import summary_tables
from jaxsel.results.base import Result
from jaxsel.results.schema import CONVERGED_STATUSES, BatchSummary, RunArrays, RunSummary, StudySummary
from jaxsel.results.tables import Table


class Batch(Result):
    """Fits or posteriors of many mocks at each point of a sweep, which `Analysis.batch` returns."""

    kind = "batch"
    _summary: BatchSummary
    arrays: dict[str, RunArrays]

    def summary(self) -> BatchSummary:
        return copy.deepcopy(self._summary)

    def build_tables(self) -> list[Table]:
        return summary_tables.build_batch_tables(self._summary["runs"])

    @property
    def ok(self) -> bool:
        """Whether at least half of the realisations converged at every point of the sweep."""
        return all(
            2 * sum(run["status"].get(status, 0) for status in CONVERGED_STATUSES) >= run["realisations"]
            for run in self._summary["runs"]
        )

    @property
    def runs(self) -> list[RunSummary]:
        """The summary of each point of the sweep."""
        return self.summary()["runs"]

    def fits(self, run: int = 0) -> RunArrays:
        """Return every fit or posterior at one point of the sweep.

        Args:
            run: The index of the point in `runs`.

        Returns:
            Arrays with one element per realisation: `status`, and `value` and `error` by parameter. Fits also have
            `log_likelihood`. Posteriors have `lower` and `upper` by parameter, `ess`, `pareto_k` and `sampler`.
        """
        return self.arrays[str(run)]

    def get_converged_values(self, run: int = 0) -> dict[str, Float[np.ndarray, "fit"]]:
        """Return the values of the fits that converged, inside the bounds or on one.

        Args:
            run: The index of the point in `runs`.

        Returns:
            The fitted values or the posterior medians, by parameter.
        """
        fits = self.fits(run)
        converged_mask = is_successful(fits["status"])
        return {name: values[converged_mask] for name, values in fits["value"].items()}


class Study(Result):
    """The results of a config with `study.variants`. `members` has one for each variant that could be run."""

    kind = "study"
    _summary: StudySummary

    def summary(self) -> StudySummary:
        return copy.deepcopy(self._summary)

    def build_tables(self) -> list[Table]:
        return summary_tables.build_study_tables(self._summary)

    @property
    def ok(self) -> bool:
        """Whether every member converged."""
        return all(member.ok for member in self.members)
