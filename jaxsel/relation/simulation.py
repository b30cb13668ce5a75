"""The relation model's simulators."""

from collections.abc import Mapping

import numpy as np

from jaxsel.model import Observables, Rows, Simulation, Simulator
from jaxsel.parts.tree import assign_starts
from jaxsel.relation.draws.imputation import impute_limits
from jaxsel.relation.draws.replicas import Replicator, list_predicted_columns
from jaxsel.relation.imitation import imitate_sample
from jaxsel.relation.mock import RelationMock, SurveySimulator
from jaxsel.relation.parts import RelationParts


class RelationSimulation(Simulation[RelationParts, RelationMock]):
    def build_simulator(self, settings: RelationMock, constants: Mapping[str, float]) -> SurveySimulator:
        return SurveySimulator.build(self.model, settings, constants)

    def build_replicator(self, rows: Rows) -> Simulator:
        return Replicator.build(self.model, rows)

    def impute_rows(self, rows: Rows, generator: np.random.Generator) -> Rows:
        return impute_limits(self.model, rows, generator)

    def list_observables(self, rows: Rows) -> Observables:
        predicted = list_predicted_columns(self.model)
        available = [name for name in ("log_host", "log_mbh") if np.isfinite(rows[name]).all()]
        if self.model.is_active and "log_lbol" in rows:
            available.append("log_edd" if self.model.method_definition.conditioned_on == "eddington" else "log_lbol")
        return Observables(predicted, [name for name in (*available, "z") if name not in predicted])

    def imitate_sample(self, rows: Rows, settings: RelationMock, constants: Mapping[str, float]) -> dict[str, object]:
        return imitate_sample(self.model, rows, settings, constants)

    def express_truth(self, truth: RelationParts) -> dict[str, float]:
        """Convert the true `relation.alpha` to this model's pivot and IMF."""
        model, values = self.model, super().express_truth(truth)
        pivot = (
            assign_starts(model.relation).pivot
            - truth.get_imf_offset(truth.relation)
            + model.get_imf_offset(model.relation)
        )
        # An evolving break of the Eddington ratios shifts their mean by the same amount.
        mean_terms = {
            name.replace("log_knee_z", "mean_z"): value
            for name, value in values.items()
            if name.endswith("eddington.log_knee_z")
        }
        return values | mean_terms | {"relation.alpha": float(truth.relation.build_conditional(pivot, 0.0).offset)}
