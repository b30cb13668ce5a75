"""Drawing mocks: of a survey from `mock.truth`, and replicas of a sample from its fit."""

from collections.abc import Iterable

import jax
import numpy as np

from jaxsel.analysis.combined import CombinedSimulator, map_samples
from jaxsel.analysis.row_layout import concatenate_samples, remove_padding
from jaxsel.analysis.samples import Samples
from jaxsel.analysis.setup import Setup
from jaxsel.files.catalogue.column_mapping import normalise_error_constants
from jaxsel.inference.batch import runner
from jaxsel.inference.devices import MIN_PROBLEM_COUNT, DeviceLayout
from jaxsel.model import Model, Rows, RowsBySample, Simulator
from jaxsel.parts.tree import convert_to_float64


def build_simulator(setup: Setup, truth: Model) -> CombinedSimulator:
    """Return the simulator of the survey that `setup` describes."""

    def build_sample(name: str, model: Model) -> Simulator:
        return model.simulation.build_simulator(setup.mock[name], normalise_error_constants(setup.data[name].constants))

    return convert_to_float64(CombinedSimulator(map_samples(truth, build_sample)))


def build_replicator(fitted: Samples) -> CombinedSimulator:
    """Return the simulator of replicas of `fitted`, whose model has no free parameters."""
    return convert_to_float64(
        CombinedSimulator(fitted.map(lambda model, rows: model.simulation.build_replicator(rows)))
    )


def choose_replica_layout(row_count: int) -> DeviceLayout:
    """Return the layout in which all of a sample's replicas share their compiled programs."""
    return DeviceLayout.for_rows(row_count, problem_count=MIN_PROBLEM_COUNT)


@jax.enable_x64(True)
def impute_samples(fitted: Samples, seed: int) -> RowsBySample:
    """Return the rows of each sample in the form of its replicas, with limits imputed from the model."""
    generator = np.random.default_rng([seed, runner.IMPUTATION_STREAM])
    return fitted.map(lambda model, rows: model.simulation.impute_rows(rows, generator))


def draw_mock(
    simulator: CombinedSimulator,
    seed: int,
    layout: DeviceLayout,
    stream: int = runner.REALISATION_STREAM,
    index: int = 0,
) -> RowsBySample:
    """Return the padded rows of realisation `index`. Passing the `layout` of a batch reuses its compiled program."""
    chunk = runner.draw_mocks(simulator, seed, np.array([index]), layout, stream)
    return jax.tree.map(lambda column: np.asarray(column)[0], chunk)


def draw_tables(simulator: CombinedSimulator, seed: int, stream: int, indices: Iterable[int]) -> list[Rows]:
    """Return each of the realisations `indices` as one table without padding."""
    mocks = (draw_mock(simulator, seed, DeviceLayout(), stream, index) for index in indices)
    return [concatenate_samples({name: remove_padding(rows) for name, rows in mock.items()}) for mock in mocks]
