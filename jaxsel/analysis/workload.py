"""Estimates of a command's computing time on this machine's CPU, from which `device="auto"` chooses.

They exclude compilation, and use the cheapest method of each model. Too low an estimate only keeps a run on the CPU.
"""

from jaxsel.analysis.context import AnalysisContext
from jaxsel.analysis.setup import Setup
from jaxsel.inference.devices import count_cores

# The time of one fit from one start on one core, rounded down from docs/speed.md.
SECONDS_PER_FITTED_ROW = 1e-6
SECONDS_PER_POPULATION_FIT = 0.02  # its likelihood is a sum over a grid, whatever the number of rows
FITS_PER_PROFILED_PARAMETER = 8
FITS_PER_POSTERIOR = 30  # in a batch
FITS_PER_DRAW = 0.25  # the ratio of their gradient evaluations


def estimate_fit_seconds(context: AnalysisContext) -> float:
    settings, samples = context.setup.fit, context.samples
    fit_count = context.setup.multistart.start_count + settings.check * settings.mocks
    fit_count += settings.intervals * FITS_PER_PROFILED_PARAMETER * len(samples.free_parameters)
    return _estimate_seconds(context.setup, samples.size, fit_count)


def estimate_sample_seconds(context: AnalysisContext) -> float:
    settings = context.setup.sampler.apply_defaults(on_gpu=False)
    chain_count = settings.chains
    fit_count = chain_count * settings.draws * FITS_PER_DRAW
    return _estimate_seconds(context.setup, context.samples.size, fit_count, max_thread_count=chain_count)


def estimate_batch_seconds(context: AnalysisContext) -> float:
    """Return the mean time of a point of the sweep, since each point may need its own programs."""
    setup = context.setup
    row_count = sum(getattr(settings, "size", 0) for settings in setup.mock.values())
    points = setup.batch.list_points()
    total_seconds = 0.0
    for point in points:
        size, count = point.get("mock.size", row_count), point.get("batch.realisations", setup.batch.realisations)
        is_posterior = point.get("batch.estimator", setup.batch.estimator) == "posterior"
        if isinstance(size, int) and isinstance(count, int):  # the batch reports any invalid point
            total_seconds += _estimate_seconds(setup, size, count * (FITS_PER_POSTERIOR if is_posterior else 1))
    return total_seconds / len(points)


def _estimate_seconds(setup: Setup, row_count: int, fit_count: float, max_thread_count: int | None = None) -> float:
    is_population = setup.model.kind == "population"
    fit_seconds = SECONDS_PER_POPULATION_FIT if is_population else SECONDS_PER_FITTED_ROW * row_count
    return fit_count * fit_seconds / min(count_cores(), max_thread_count or count_cores())
