"""The results with one value for each parameter: a fit and a posterior."""

import copy
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, cast

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from jaxsel.errors import InputError
from jaxsel.results import detail_tables, summary_tables
from jaxsel.results.base import Result
from jaxsel.results.schema import (
    CONVERGED_STATUSES,
    EstimateSummary,
    FitArrays,
    FitSummary,
    ParameterEntry,
    PosteriorArrays,
    PosteriorSummary,
    StatusName,
)
from jaxsel.results.tables import Table

if TYPE_CHECKING:
    import astropy.table
    from xarray import DataTree

    from jaxsel.files.catalogue.formats import TableInput

MAX_DEFAULT_TERM_COUNT = 2**28  # draws × objects in `to_arviz`


class Estimate(Result):
    """A result with one value for each free parameter: a `Fit` or a `Posterior`."""

    _summary: EstimateSummary

    def summary(self) -> EstimateSummary:
        return copy.deepcopy(self._summary)

    @property
    def status(self) -> StatusName:
        """One of "converged", "at_bound", "not_converged" and "failed"."""
        return self._summary["status"]

    @property
    def ok(self) -> bool:
        """Whether `status` is "converged" or "at_bound"."""
        return self.status in CONVERGED_STATUSES

    @property
    def parameters(self) -> dict[str, ParameterEntry]:
        """The value, 68% interval and diagnostics of each free parameter, by name."""
        return copy.deepcopy(self._summary["parameters"])

    @property
    def values(self) -> dict[str, float]:
        """The maximum-likelihood values of a fit, or the medians of a posterior. Those of a failed fit are None."""
        return {name: cast(float, entry["value"]) for name, entry in self._summary["parameters"].items()}

    @property
    def best(self) -> dict[str, float]:
        """The values of the best fit."""
        return self.values

    def predict(
        self,
        quantity: str,
        z: ArrayLike | None = None,
        grid: ArrayLike | Mapping[str, ArrayLike] | None = None,
        data: "TableInput | None" = None,
        changes: Mapping[str, object] | Sequence[Mapping[str, object]] | None = None,
        sample: str | None = None,
    ) -> "astropy.table.Table":
        """Tabulate a quantity that the result implies, with its bands.

        Args:
            quantity: "relation", "objects", "mass_function", "active_mass_function", "eddington_distribution",
                "luminosity_function", "efficiency" or "counts". Each model has some of them.
            z: One or more redshifts; by default, the sample's median.
            grid: The values of the quantity's grid column, or a dict of values by column, such as
                `{"log_l2500": [45, 46]}`. By default, a grid that spans the sample.
            data: For "objects", the new galaxies: a path, a table or a dict of arrays.
            changes: Other values for some config keys, such as `{"survey.area_deg2": 10}`. Nothing is refitted.
            sample: The name of one of several samples. By default, all; if they differ in the quantity, the column
                `sample` labels their rows.

        Returns:
            The grid columns, `value`, the bands `lower`, `upper`, `lower_95` and `upper_95`, and `in_data_range`.
            Its `meta` holds a `description` of `value`, and any `notes`.

        Raises:
            InputError: If the fit failed, the model lacks the quantity or a key that it needs, or the grid is invalid.
        """
        from jaxsel.analysis.prediction import predict  # from a higher layer, as in `plot`

        estimate = cast("Fit | Posterior", self)
        return predict(estimate, quantity, z=z, grid=grid, data=data, changes=changes or (), sample=sample)


class Fit(Estimate):
    """A maximum-likelihood fit, which `Analysis.fit` returns."""

    kind = "fit"
    _summary: FitSummary
    arrays: FitArrays

    def summary(self) -> FitSummary:
        return copy.deepcopy(self._summary)

    def build_tables(self) -> list[Table]:
        return [*summary_tables.build_fit_tables(self._summary), *detail_tables.build_fit_details(self._summary)]

    @property
    def log_likelihood(self) -> float | None:
        """ln L at the maximum, or None if the fit failed."""
        return self._summary["log_likelihood"]

    @property
    def covariance(self) -> Float[np.ndarray, "parameter parameter"]:
        """The covariance matrix, in the order of `parameters`."""
        return self.arrays["covariance"]


class Posterior(Estimate):
    """Draws from a posterior, which `Analysis.sample` returns."""

    kind = "posterior"
    _summary: PosteriorSummary
    arrays: PosteriorArrays

    def summary(self) -> PosteriorSummary:
        return copy.deepcopy(self._summary)

    def build_tables(self) -> list[Table]:
        return [*summary_tables.build_posterior_tables(self._summary), *detail_tables.build_scores(self._summary)]

    @property
    def draws(self) -> dict[str, Float[np.ndarray, "chain draw"]]:
        """The draws after warm-up, by parameter."""
        return self.arrays["draws"]

    @property
    def best(self) -> dict[str, float]:
        """The most probable draw. The marginal medians of a curved posterior may jointly fit badly."""
        index = np.argmax(self.arrays["sample_stats"]["lp"])
        return {name: float(draws.flat[index]) for name, draws in self.draws.items()}

    def to_arviz(self, log_likelihood: bool | None = None) -> "DataTree":
        """Convert the draws for ArviZ.

        Args:
            log_likelihood: Whether to compute ln L of each object at each draw, which `arviz.loo` needs. By default it
                is computed if it takes at most 2 GB. The population model has no such terms.

        Returns:
            A tree with the groups `posterior` and `sample_stats`, and for the relation model `log_likelihood`.

        Raises:
            InputError: If ArviZ is not installed.
        """
        try:
            import arviz
        except ImportError:
            raise InputError("to_arviz needs ArviZ. Install jaxsel with its `arviz` extra.") from None
        groups: dict[str, object] = {"posterior": self.draws, "sample_stats": self.arrays["sample_stats"]}
        is_small = self._summary["draws"] * self._summary["n"] <= MAX_DEFAULT_TERM_COUNT
        if is_small if log_likelihood is None else log_likelihood:
            from jaxsel.analysis.scores import evaluate_draws  # from a higher layer, as in `plot`

            if (terms := evaluate_draws(self)) is not None:
                groups["log_likelihood"] = {"objects": terms}
        return arviz.from_dict(groups, dims={"objects": ["object"]})
