"""The `batch` command: many mocks, drawn and fitted or sampled at each point of a sweep."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import jax
import numpy as np

from jaxsel.analysis import posterior_batch
from jaxsel.analysis.context import AnalysisContext
from jaxsel.analysis.data_defaults import complete_parts, scale_to_data
from jaxsel.analysis.mocks import build_simulator, draw_mock
from jaxsel.analysis.row_layout import remove_padding
from jaxsel.analysis.samples import Samples
from jaxsel.analysis.setup import MAX_REALISATIONS, Setup
from jaxsel.errors import InputError
from jaxsel.files.checkpoint import Journal
from jaxsel.files.config import serialise_config
from jaxsel.inference.batch import cluster, runner
from jaxsel.inference.devices import DeviceLayout
from jaxsel.inference.status import is_successful
from jaxsel.inference.summaries import BatchSummary, compute_half_widths, summarise_fits, summarise_posteriors
from jaxsel.model import Model, Rows
from jaxsel.numerics.xla_workarounds import clear_caches_near_mmap_limit
from jaxsel.parts.base import ConfigTable
from jaxsel.parts.free import Free
from jaxsel.parts.tree import assign_values
from jaxsel.progress import ProgressCallback
from jaxsel.results import Batch
from jaxsel.results.schema import RunArrays
from jaxsel.results.unfinished import record_sweep_point

if TYPE_CHECKING:
    from dask.distributed import Client

MAX_RETAINED_BYTES = 2**28  # of the jobs that wait to be run; the later jobs of a large sweep are rebuilt in their turn
MAX_EXCLUDED_FRACTION = 1e-3  # of a mock's objects, by the fitted model's survey


class _Estimator(NamedTuple):
    """What differs between the values of `batch.estimator`, apart from the job."""

    stage: str
    noun: str
    build_record_dtype: Callable[[int], np.dtype]
    summarise: Callable[[np.ndarray, Sequence[str], Mapping[str, float]], BatchSummary]


ESTIMATORS = {
    "fit": _Estimator("Fitting mocks", "fits", runner.build_record_dtype, summarise_fits),
    "posterior": _Estimator("Sampling mocks", "posteriors", posterior_batch.build_record_dtype, summarise_posteriors),
}


class _SweepPoint(NamedTuple):
    changes: ConfigTable
    setup: Setup
    true_values: dict[str, float]
    notes: list[str]
    job: runner.BatchJob | None  # None if it was discarded to bound memory


def run_batch(
    context: AnalysisContext, report: ProgressCallback, journal: Journal | None, client: "Client | None" = None
) -> Batch:
    points = list(_prepare_points(context.setup))
    total_count, done_count = sum(point.setup.batch.realisations for point in points), 0
    if total_count > MAX_REALISATIONS:
        message = f"{total_count:,} realisations in total exceed the maximum of {MAX_REALISATIONS:,}."
        raise InputError(message, "batch.sweep")
    report(ESTIMATORS[points[0].setup.batch.estimator].stage, done_count, total_count)
    device = None if client is None else cluster.describe_workers(client)

    runs, arrays, notes = [], dict[str, RunArrays](), list[str]()
    for index, point in enumerate(points):
        job, key = point.job or _build_job(point.setup)[0], str(index)
        names, count = job.objective.names, point.setup.batch.realisations
        estimator = ESTIMATORS[point.setup.batch.estimator]
        records, pending_mask = np.zeros(count, estimator.build_record_dtype(len(names))), np.ones(count, bool)
        if journal:
            saved = journal.read_records(key, records.dtype)
            sweep = serialise_config(point.changes)
            record_sweep_point(journal, key, sweep, names, point.true_values, records.dtype, total_count)
            records[saved["index"]], pending_mask[saved["index"]] = saved, False
            done_count += count - int(pending_mask.sum())
            del saved
        if len(pending := np.flatnonzero(pending_mask)):
            chunks = (
                runner.run_locally(job, pending) if client is None else cluster.run_on_cluster(client, job, pending)
            )
            for chunk in chunks:
                if journal:
                    journal.append_records(key, chunk)
                records[chunk["index"]], done_count = chunk, done_count + len(chunk)
                report(estimator.stage, done_count, total_count)
        run_summary = estimator.summarise(records, names, point.true_values)
        runs.append({"sweep": serialise_config(point.changes), **run_summary})
        arrays[key] = _build_arrays(records, names)
        notes += point.notes
        if imprecise_count := np.sum(~records["precise"] & is_successful(records["status"])):
            subject = f"{imprecise_count:,} {estimator.noun}"
            notes.append(f"The integrals of {subject} miss their tolerance, even with the finest rule.")
    summary = {"runs": runs, "notes": list(dict.fromkeys(notes))}
    return context.identify_run(reads_data=False).create_result(Batch, summary, arrays, device)


def _build_arrays(records: np.ndarray, names: Sequence[str]) -> RunArrays:
    def split_by_name(vectors: np.ndarray) -> dict[str, np.ndarray]:
        return dict(zip(names, vectors.T, strict=True))

    value, status = split_by_name(records["value"]), records["status"]
    if "sampler" not in (records.dtype.names or ()):
        error = split_by_name(records["error"])
        return RunArrays(value=value, error=error, log_likelihood=records["log_likelihood"], status=status)
    return RunArrays(
        value=value,
        error=split_by_name(compute_half_widths(records)),
        lower=split_by_name(records["lower"]),
        upper=split_by_name(records["upper"]),
        ess=records["ess"],
        pareto_k=records["pareto_k"],
        sampler=records["sampler"],
        status=status,
    )


def _prepare_points(setup: Setup) -> Iterator[_SweepPoint]:
    """Validate every point before any is run, since a corrected config could not resume their checkpoint."""
    retained_bytes = 0
    for changes in setup.batch.list_points():
        try:
            point_setup = setup.changed(changes)
            job, true_values, notes = _build_job(point_setup)
            job.check_identifiability()
        except InputError as error:
            if not changes:
                raise
            location = ", ".join(f"{key} = {value!r}" for key, value in changes.items())
            raise InputError(f"at {location}: {error}", "batch.sweep") from None
        yield _SweepPoint(
            changes, point_setup, true_values, notes, job if retained_bytes < MAX_RETAINED_BYTES else None
        )
        retained_bytes += sum(getattr(leaf, "nbytes", 0) for leaf in jax.tree.leaves((job.simulator, job.objective)))


def _build_job(setup: Setup) -> tuple[runner.BatchJob, dict[str, float], list[str]]:
    """Return the job, the true parameter values and the notes. The likelihood is built for the first mock's rows."""
    clear_caches_near_mmap_limit()
    truth, settings = setup.build_truth(), setup.batch
    simulator = build_simulator(setup, truth)
    row_count = runner.count_rows(simulator)
    layout = DeviceLayout.for_rows(row_count, settings.width, settings.chunk, problem_count=settings.realisations)
    rows = draw_mock(simulator, setup.seed, layout)
    setup = complete_parts(setup, rows)
    samples = Samples(setup.model, rows)
    samples.map(lambda model, rows: _check_mock_is_selected(model, remove_padding(rows)))
    # Every fit of a batch has the same parameters, so the truth decides which optional terms they include.
    true_values = setup.model.simulation.express_truth(truth)
    terms = {name: Free(0.0) for name in samples.list_optional_terms() if true_values.get(name)}
    samples = scale_to_data(Samples(assign_values(setup.model, terms), samples.rows))
    objective = samples.build_objective()
    build_job: Callable[..., runner.BatchJob] = runner.BatchJob
    if settings.estimator == "posterior":
        build_job = functools.partial(posterior_batch.PosteriorJob, model=samples.model, sampler=setup.sampler)
    job = build_job(
        simulator,
        objective,
        setup.seed,
        row_count,
        settings.width,
        settings.chunk,
        multistart=setup.multistart,
        realisation_count=settings.realisations,
    )
    return job, true_values, samples.list_notes() + Samples(truth, samples.rows).list_fit_notes({})


def _check_mock_is_selected(model: Model, rows: Rows) -> None:
    if not len(rows["z"]):
        raise InputError("the mocks are empty. Give a larger area, or a deeper limit.", "survey")
    for reason, mask in model.schema.select_rows(rows)[1].items():
        if mask.mean() > MAX_EXCLUDED_FRACTION:
            raise InputError(f"the mocks hold objects that the fit would leave out: {reason}.", "mock.truth.survey")
