"""The quick tests that every fit gets: a gross misfit to its replicas, and tension with a normal prior."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from jaxsel.analysis.mocks import build_replicator, choose_replica_layout, impute_samples
from jaxsel.analysis.row_layout import remove_padding
from jaxsel.analysis.samples import Samples
from jaxsel.inference.batch import runner
from jaxsel.inference.devices import split_into_chunks
from jaxsel.model import UNNAMED_SAMPLE, Observables, Rows
from jaxsel.numerics.buckets import pad_to_bucket

MAX_OBJECT_COUNT = 1000  # of each sample, where replicas are drawn object by object
MIN_REPLICA_COUNT, MAX_REPLICA_COUNT = 24, 128
MAX_REPLICA_ROW_COUNT = 1_000_000  # in all replicas together, as far as MIN_REPLICA_COUNT allows
MIN_SIGNIFICANCE = 4.0  # in standard deviations of the replicas
MIN_EFFECT_SIZE = 0.1  # so that a large sample's slight departures do not count as gross
MAX_PRIOR_PULL = 3.0  # in widths of the prior


class Misfit(NamedTuple):
    """A statistic of one sample, beside its mean and standard deviation in replicas."""

    sample: str
    statistic: str  # its description
    observed: float
    expected: float  # the mean over the replicas
    deviation: float  # their standard deviation
    significance: float  # in standard deviations

    def __str__(self) -> str:
        subject = "the data" if self.sample == UNNAMED_SAMPLE else f"sample {self.sample}"
        digit_count = int(np.clip(2 + np.log10(max(abs(self.observed), abs(self.expected)) / self.deviation), 2, 12))
        return (
            f"The model does not describe {subject}: {self.statistic} is "
            f"{self.observed:#.{digit_count}g}, against {self.expected:#.{digit_count}g} ± {self.deviation:#.2g} in "
            "replicas of the fit. The fitted values may be biased. "
            "Check the assumed distributions, errors and selection."
        )


class _Statistic(NamedTuple):
    value: Float[np.ndarray, "*mock"]
    transformed: Float[np.ndarray, "*mock"]  # to a nearly normal distribution
    effect_unit: Float[np.ndarray, "*mock"] | float = 1.0  # of the effect size of `transformed`


@jax.enable_x64(True)
def find_misfits(samples: Samples, values: Mapping[str, float], seed: int) -> list[Misfit]:
    """Return the most significant gross misfit of each sample that has one, for the fit with these `values`."""
    if not samples.likelihood.normalisation:
        samples = dataclasses.replace(samples, rows={name: _thin_rows(rows) for name, rows in samples.rows.items()})
    fitted = samples.fix_parameters(values)
    simulator, observed = build_replicator(fitted), impute_samples(fitted, seed)
    row_count = runner.count_rows(simulator)
    layout = choose_replica_layout(row_count)
    count = np.clip(MAX_REPLICA_ROW_COUNT // row_count, MIN_REPLICA_COUNT, MAX_REPLICA_COUNT)
    chunks = [
        runner.draw_mocks(simulator, seed, indices, layout, runner.REPLICA_STREAM)
        for indices in split_into_chunks(np.arange(count), layout.chunk_size)
    ]
    replicas = jax.tree.map(lambda *columns: np.concatenate(columns)[:count], *chunks)
    misfits = (
        list(_compare_statistics(name, observed[name], replicas[name], observables.drop_indicators(observed[name])))
        for name, observables in fitted.list_observables().items()
    )
    return [max(found, key=lambda misfit: misfit.significance) for found in misfits if found]


def describe_prior_tension(samples: Samples, values: Mapping[str, float]) -> list[str]:
    """Return a note for each parameter that the data pull far from its normal prior."""
    notes = []
    for name, free in samples.free_parameters.items():
        if free.normal and (pull := abs(values[name] - free.normal[0]) / free.normal[1]) > MAX_PRIOR_PULL:
            notes.append(
                f"The data pull {name} to {values[name]:.3g}, which is {pull:.1f}σ from its prior, "
                f"{free.normal[0]:g} ± {free.normal[1]:g}. The prior or the rest of the model is wrong for these data."
            )
    return notes


def _thin_rows(rows: Rows) -> Rows:
    """Return a reproducible random subset of at most MAX_OBJECT_COUNT rows."""
    if (size := int(rows["weight"].sum())) <= MAX_OBJECT_COUNT:
        return rows
    index = np.sort(np.random.default_rng(0).choice(size, MAX_OBJECT_COUNT, replace=False))
    return pad_to_bucket({name: column[index] for name, column in remove_padding(rows).items()})


def _compute_precision_weights(rows: Rows, predicted: list[str]) -> np.ndarray | float:
    """Return a weight for each object, so that a few with very large errors do not dominate a sample's moments."""
    weights: np.ndarray | float = 1.0
    for column in predicted:
        if errors := [rows[name] for name in rows if name.startswith(f"{column}_err")]:
            spread = np.std(rows[column][rows["weight"] > 0]) or 1.0
            weights = weights / (1 + (np.mean(errors, axis=0) / spread) ** 2) ** 1.5
    return weights


def _compare_statistics(sample: str, rows: Rows, replicas: Rows, observables: Observables) -> Iterator[Misfit]:
    weights = _compute_precision_weights(rows, observables.predicted)
    rows, replicas = (table | {"weight": table["weight"] * weights} for table in (rows, replicas))
    with np.errstate(all="ignore"):  # a constant column has no correlations, and NaN is never significant
        replica_statistics = _compute_statistics(replicas, *observables)
        for label, observed in _compute_statistics(rows, *observables).items():
            expected = replica_statistics[label]
            difference = abs(observed.transformed - expected.transformed.mean())
            significance = difference / expected.transformed.std()
            if significance > MIN_SIGNIFICANCE and difference > MIN_EFFECT_SIZE * observed.effect_unit:
                values = observed.value, expected.value.mean(), expected.value.std(), significance
                yield Misfit(sample, label, *map(float, values))


def _compute_statistics(rows: Rows, predicted: list[str], conditioned: list[str]) -> dict[str, _Statistic]:
    """Return the means, deviations and correlations of one table, or of each of a stack of replicas, by label."""
    weight = rows["weight"] / rows["weight"].sum(-1, keepdims=True)

    def standardise(column: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        mean = (weight * column).sum(-1)
        deviation = np.sqrt((weight * (column - mean[..., None]) ** 2).sum(-1))
        is_varied = deviation > 1e-13 * abs(mean)  # by more than rounding
        return mean, deviation, (column - mean[..., None]) / np.where(is_varied, deviation, np.nan)[..., None]

    moments = {name: standardise(rows[name]) for name in (*predicted, *conditioned)}
    statistics: dict[str, _Statistic] = {}
    for name in predicted:
        mean, deviation, _ = moments[name]
        statistics[f"the mean of {name}"] = _Statistic(mean, mean, deviation)
        statistics[f"the standard deviation of {name}"] = _Statistic(deviation, np.log(deviation))
    for name, other in itertools.product(predicted, moments):
        if name != other:
            square = standardise(moments[other][2] ** 2)[2]
            for label, column in ((other, moments[other][2]), (f"the square of {other}", square)):
                correlation = (weight * moments[name][2] * column).sum(-1)
                statistics[f"the correlation of {name} with {label}"] = _Statistic(
                    correlation, np.arctanh(0.99 * correlation)
                )
    return statistics
