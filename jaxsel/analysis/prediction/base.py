"""The replicas of a fit or posterior of any model."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Self, cast

import jax
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Bool, Float

from jaxsel.analysis.api import Analysis, load
from jaxsel.analysis.row_layout import pack_result_rows, unpack_result_rows
from jaxsel.model import Model, Rows
from jaxsel.parts.tree import assign_starts, assign_values, convert_to_float64
from jaxsel.results import Fit, Posterior

type ObjectValues = Float[np.ndarray, "object"]
type ObjectMask = Bool[np.ndarray, "object"]
type ParameterDraws = Mapping[str, Float[np.ndarray, "draw"]]

MAX_ROW_COUNT = 5000  # per sample, for the uncorrected fit, the replicas and the true values
REPLICA_OBJECT_COUNT = 100_000  # in all replicas together, as far as REPLICA_COUNT_RANGE allows
REPLICA_COUNT_RANGE = (20, 300)


def evaluate_curves[M: Model](
    model: M, function: Callable[[M], ArrayLike], draws: ParameterDraws
) -> Float[np.ndarray, "draw point"]:
    """Return `function(model)` at each draw of the parameters. `function` must be traceable."""
    vectorised = jax.vmap(lambda model, values: function(assign_values(model, values)), (None, 0))
    arrays = {name: np.asarray(values, float) for name, values in draws.items()}
    return np.asarray(jax.jit(vectorised)(convert_to_float64(model), arrays))


@dataclasses.dataclass
class Prediction[M: Model]:
    """The predictions that any model supports. `model` is that of `result`, with its parameters still free."""

    result: Fit | Posterior
    model: M

    @classmethod
    def from_result(cls, result: Fit | Posterior) -> Self:
        """Return the prediction of a result whose model is known to be an `M`. Otherwise use `build_prediction`."""
        return cls(result, cast(M, load(result).model))

    @functools.cached_property
    def rows(self) -> Mapping[str, Rows]:
        """The fitted rows, by sample."""
        return unpack_result_rows(self.model, self.result.rows)

    @property
    def first_sample(self) -> str:
        return next(iter(self.rows))

    @functools.cached_property
    def thinned_analysis(self) -> Analysis:
        """The analysis of at most MAX_ROW_COUNT random rows of each sample."""

        def thin_rows(rows: Rows) -> Rows:
            indices = np.sort(np.random.default_rng(0).permutation(len(rows["row"]))[:MAX_ROW_COUNT])
            return {name: column[indices] for name, column in rows.items()}

        thinned_rows = {sample: thin_rows(rows) for sample, rows in self.rows.items()}
        return load(dataclasses.replace(self.result, rows=pack_result_rows(thinned_rows)))

    @functools.cached_property
    def replicas(self) -> dict[str, list[Rows]]:
        """Mocks of each sample, drawn at `result.best`."""
        count = np.clip(REPLICA_OBJECT_COUNT // self.thinned_analysis.samples.size, *REPLICA_COUNT_RANGE)
        tables = self.thinned_analysis.replicas(self.result.best, int(count))

        def select_sample(table: Rows, sample: str) -> Rows:
            if "sample" not in table:
                return table
            return {name: table[name][table["sample"] == sample] for name in table if name in self.rows[sample]}

        return {sample: [select_sample(table, sample) for table in tables] for sample in self.rows}

    def pool_replicas(self, sample: str) -> Rows:
        replicas = self.replicas[sample]
        return {name: np.concatenate([replica[name] for replica in replicas]) for name in replicas[0]}

    def get_replicated_rows(self, sample: str) -> Rows:
        """Return the rows that the replicas imitate. A model that predicts the count replicates the whole sample."""
        if self.thinned_analysis.samples.likelihood.normalisation:
            return self.rows[sample]
        return self.thinned_analysis.catalogues.build_labelled_rows()[sample]

    def build_sample_model(self, sample: str, values: Mapping[str, float] | None = None) -> M:
        """Return the model of one sample with its parameters fixed at `values`; by default, at `result.best`."""
        values = self.result.best if values is None else values
        return assign_values(assign_starts(self.model), values).split_by_sample()[sample]

    def list_observables(self, sample: str) -> list[str]:
        """Return the columns whose histograms can be compared with those of the replicas."""
        return self.build_sample_model(sample).simulation.list_observables(self.rows[sample])[0]
