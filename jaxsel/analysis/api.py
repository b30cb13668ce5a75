"""The public entry points: `load` and `Analysis`."""

import contextlib
import dataclasses
import functools
import statistics
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Self

import h5py
import jax
from jax.typing import ArrayLike

from jaxsel import bundled
from jaxsel.analysis import workload
from jaxsel.analysis.batch import run_batch
from jaxsel.analysis.combined import SummedLikelihood
from jaxsel.analysis.context import AnalysisContext
from jaxsel.analysis.dataset import DataSource
from jaxsel.analysis.fit import run_fit
from jaxsel.analysis.forecast import Forecast
from jaxsel.analysis.functions import LikelihoodFunctions
from jaxsel.analysis.mocks import build_replicator, build_simulator, draw_tables
from jaxsel.analysis.posterior import run_sampler
from jaxsel.analysis.row_layout import concatenate_samples, remove_padding
from jaxsel.analysis.setup import Setup
from jaxsel.analysis.study import Command, build_variants, run_study
from jaxsel.errors import InputError
from jaxsel.files.checkpoint import Journal
from jaxsel.files.config import read_toml
from jaxsel.files.lock import lock_output
from jaxsel.files.outputs import check_output
from jaxsel.hardware import DeviceName, use_device
from jaxsel.inference.batch import cluster
from jaxsel.inference.batch.runner import REALISATION_STREAM, REPLICA_STREAM
from jaxsel.model import Model, Rows, Scalar
from jaxsel.parts.tree import convert_to_float64
from jaxsel.programs import compile_program
from jaxsel.progress import ProgressCallback, report_progress
from jaxsel.results import Batch, Estimate, Fit, Posterior, Result, Study, read

if TYPE_CHECKING:
    from dask.distributed import Client

MAX_REPLICA_COUNT = 1_000_000

_compute_true_values = compile_program(SummedLikelihood.compute_true_values)


class Analysis(AnalysisContext):
    """A model and its data. Create one with `load`, or from a model: `Analysis(model, data, mock={"size": 200})`.

    Args:
        model: A model built from parts, or the `setup` of another analysis.
        data: A path, an astropy table, a pandas frame or a dict of arrays. For several samples, it may be a dict of
            those by name. By default, the config's `data.path`. It is read on first use.
        **tables: With a model, the other top-level keys of a config, such as `fit` or `seed`. The config's `data`
            table is called `table` here.

    Raises:
        InputError: If a table is invalid.
    """

    def __init__(self, model: Model | Setup, data: DataSource = None, **tables: object) -> None:
        if "table" in tables:
            tables["data"] = tables.pop("table")
        setup = model if isinstance(model, Setup) else Setup.parse({"model": model, **tables}, Path.cwd())
        super().__init__(setup, data)
        self._forecast: Forecast | None = None

    def changed(self, changes: Mapping[str, object]) -> Self:
        changed = super().changed(changes)
        changed._forecast = self._forecast and self._forecast.add_changes(changes)
        return changed

    def log_likelihood(self, values: Mapping[str, ArrayLike] | None = None) -> Scalar:
        """Evaluate the likelihood. The call works under `jax.jit`, `jax.grad` and `jax.vmap`.

        Args:
            values: Parameter values by dotted name, such as `{"relation.alpha": 8.4}`. The other parameters take
                their fixed or start values.

        Returns:
            ln L in float64, without any priors.

        Raises:
            InputError: If a name is unknown, or the data are invalid.
        """
        return self._functions.log_likelihood(values or {})

    def expected_count(self, values: Mapping[str, ArrayLike] | None = None) -> Scalar:
        """Compute how many objects the survey finds. The call can be traced, and needs no data.

        Args:
            values: Parameter values by dotted name, as for `log_likelihood`.

        Returns:
            The expected number of objects inside the survey's limits, summed over the samples.

        Raises:
            InputError: If a name is unknown, or a relation lacks a key that absolute numbers need.
        """
        return self._functions.compute_expected_count(values or {})

    @jax.enable_x64(True)
    def mock(self, seed: int | None = None, realisation: int = 0, run: int | None = None) -> Rows:
        """Draw one mock catalogue from the model, overridden by `mock.truth`.

        Args:
            seed: The seed of all random numbers; by default, the config's.
            realisation: The index of the mock. `batch` fits the same mock at that index.
            run: The index of a point of `batch.sweep`; by default, the config without its sweep.

        Returns:
            The columns by name, which `load` accepts as `data`. Several samples are labelled by the column `sample`.

        Raises:
            InputError: If a free parameter has no true value, or the survey selects no objects.
        """
        setup = self._with_fitted_truth()._with_seed(seed).setup
        if run is not None:
            setup = setup.changed(setup.batch.list_points()[run])
        if not 0 <= realisation < 2**32:
            raise InputError(f"must be from 0 to 2^32 − 1, not {realisation}.", "realisation")
        return draw_tables(build_simulator(setup, setup.build_truth()), setup.seed, REALISATION_STREAM, [realisation])[
            0
        ]

    def fit(
        self,
        seed: int | None = None,
        *,
        out: str | Path | None = None,
        overwrite: bool = False,
        progress: bool | ProgressCallback = False,
        device: DeviceName = "auto",
    ) -> Fit | Study:
        """Maximise the likelihood, and compute profile-likelihood intervals.

        Args:
            seed: The seed of all random numbers; by default, the config's.
            out: The HDF5 file to save the result in.
            overwrite: Whether `out` may replace a file that is an input, or is not a jaxsel result.
            progress: Whether to report progress on standard error, or a callback.
            device: "cpu", "gpu", or "auto", which uses a GPU only for work that repays its start-up.

        Returns:
            A `Fit`, or a `Study` if the config has variants. If the fit does not converge, its `status` says so.

        Raises:
            InputError: If the data, `device` or `out` are invalid, or a free parameter is not identifiable.
        """
        return self._run(
            run_fit, workload.estimate_fit_seconds, seed, out, overwrite, progress, device, can_resume=False
        )

    def sample(
        self,
        seed: int | None = None,
        *,
        out: str | Path | None = None,
        overwrite: bool = False,
        progress: bool | ProgressCallback = False,
        device: DeviceName = "auto",
    ) -> Posterior | Study:
        """Sample the posterior with NUTS.

        Args:
            seed: The seed of all random numbers; by default, the config's.
            out: The HDF5 file to save the result in. An interrupted run resumes from a checkpoint beside it.
            overwrite: Whether `out` may replace a file that is an input, or is not a jaxsel result.
            progress: Whether to report progress on standard error, or a callback.
            device: "cpu", "gpu", or "auto", which uses a GPU only for work that repays its start-up.

        Returns:
            A `Posterior`, or a `Study` if the config has variants. If the chains do not converge, its `status` says so.

        Raises:
            InputError: If the data, `device` or `out` are invalid, a free parameter is not identifiable, or ln L is
                not finite at the start values.
        """
        return self._run(run_sampler, workload.estimate_sample_seconds, seed, out, overwrite, progress, device)

    def batch(
        self,
        seed: int | None = None,
        *,
        out: str | Path | None = None,
        overwrite: bool = False,
        progress: bool | ProgressCallback = False,
        device: DeviceName = "auto",
        client: "Client | None" = None,
    ) -> Batch | Study:
        """Draw and fit `batch.realisations` mocks at each point of `batch.sweep`.

        Args:
            seed: The seed of all random numbers; by default, the config's.
            out: The HDF5 file to save the result in. An interrupted run resumes from a checkpoint beside it.
            overwrite: Whether `out` may replace a file that is an input, or is not a jaxsel result.
            progress: Whether to report progress on standard error, or a callback.
            device: "cpu", "gpu", or "auto", which uses a GPU only for work that repays its start-up.
            client: A dask.distributed client whose workers run the fits; by default, they run locally. `device` then
                applies to the workers, where "auto" is each one's best device, and this process uses only its CPU.

        Returns:
            A `Batch`, or a `Study` if the config has variants.

        Raises:
            InputError: If `device`, `out` or any point of the sweep is invalid. All are checked before any point runs.
        """
        command, local_device = functools.partial(run_batch, client=client), device if client is None else "cpu"
        with cluster.use_worker_device(device):
            return self._with_fitted_truth()._run(
                command, workload.estimate_batch_seconds, seed, out, overwrite, progress, local_device, reads_data=False
            )

    @jax.enable_x64(True)
    def true_values(self, values: Mapping[str, float]) -> Rows:
        """Infer the true mass of each fitted object, and for the relation its true host.

        Args:
            values: Parameter values by dotted name, such as `fit.values`.

        Returns:
            The fitted rows, with the posterior mean `true_X` and its error `true_X_err` for each such column X.

        Raises:
            InputError: If a name is unknown, or `values` are those of a failed fit.
        """
        fitted = self.samples.fix_parameters(values)
        model = convert_to_float64(fitted.model)
        likelihood = convert_to_float64(fitted.likelihood).refine_to_tolerance(model, fitted.rows)
        inferred = _compute_true_values(likelihood, model, fitted.rows)
        return concatenate_samples(
            {
                name: rows | remove_padding(inferred[name] | {"weight": fitted.rows[name]["weight"]})
                for name, rows in self.catalogues.build_labelled_rows().items()
            }
        )

    @jax.enable_x64(True)
    def replicas(self, values: Mapping[str, float], count: int = 100, seed: int | None = None) -> list[Rows]:
        """Draw mocks of the fitted sample. Under the relation, each object keeps its errors and its redshift.

        Args:
            values: The parameter values to draw at, by dotted name, such as `fit.values`.
            count: The number of replicas.
            seed: The seed of all random numbers; by default, the config's.

        Returns:
            The columns of each replica.

        Raises:
            InputError: If a name is unknown, `count` is out of range, or the sample is too large to replicate.
        """
        if not 0 <= count <= MAX_REPLICA_COUNT:
            raise InputError(f"must be from 0 to {MAX_REPLICA_COUNT:,}, not {count:,}.", "count")
        seed = self._with_seed(seed).setup.seed
        return draw_tables(build_replicator(self.samples.fix_parameters(values)), seed, REPLICA_STREAM, range(count))

    @functools.cached_property
    def _functions(self) -> LikelihoodFunctions:
        return LikelihoodFunctions(self.setup, lambda: self.samples)

    def _with_fitted_truth(self) -> Self:
        """Return the analysis that draws mocks, which differs only if this one was loaded from a fit or a posterior."""
        if self._forecast is None:
            return self
        analysis = type(self)(self._forecast.build_setup(self.setup.base_directory))
        analysis.config_paths = self.list_input_paths()
        return analysis

    def _with_seed(self, seed: int | None) -> Self:
        return self if seed is None else self.changed({"seed": seed})

    def _run[R: Result](
        self,
        command: Command[R],
        estimate_seconds: Callable[[AnalysisContext], float],
        seed: int | None,
        out: str | Path | None,
        overwrite: bool,
        progress: bool | ProgressCallback,
        device: DeviceName,
        can_resume: bool = True,
        reads_data: bool = True,
    ) -> R | Study:
        """Run `command`, on each variant if the config has a study, and save the result if `out` is given."""
        analysis, journal = self._with_seed(seed), None
        input_paths = tuple(self.list_input_paths())
        if out is not None:
            check_output(out, "result", input_paths, overwrite)
        with jax.enable_x64(True), contextlib.ExitStack() as stack:
            if out is not None:
                stack.enter_context(lock_output(out))
            with use_device(device):  # under "auto", the CPU reads and validates the data
                variants = build_variants(analysis, reads_data)
            runs = [variant.analysis for variant in variants if variant.analysis] or [analysis]
            # Each variant may need its own programs, so the mean has to repay their compilation.
            stack.enter_context(use_device(device, lambda: statistics.fmean(map(estimate_seconds, runs))))
            if out is not None and can_resume:
                fingerprint = "".join(run.identify_run(reads_data).compute_fingerprint() for run in runs)
                journal = Journal.open_for_result(out, fingerprint)
            result: R | Study
            try:
                with report_progress(progress) as report:
                    if variants:
                        result = run_study(analysis, variants, command, report, journal)
                    else:
                        result = command(analysis, report, journal)
            except InputError:
                if journal:
                    journal.remove_if_empty()
                raise
            result = dataclasses.replace(result, input_paths=input_paths)
            if out is not None:
                result.save(out, overwrite=overwrite)
            if journal:
                journal.remove()
        return result


def load(
    config: str | Path | Mapping[str, object] | Result,
    data: DataSource = None,
    changes: Mapping[str, object] | Sequence[Mapping[str, object]] = (),
) -> Analysis:
    """Create an analysis from a config.

    Args:
        config: The path of a TOML file or a result file, the name of a bundled config, a dict, or a result. A fit
            or a posterior is also the truth of `mock` and `batch`.
        data: A path, an astropy table, a pandas frame or a dict of arrays. For several samples, it may be a dict of
            those by name. By default, the rows of a result, or else the config's `data.path`.
        changes: Other values for some config keys, which may be dotted: `{"hosts.log_knee": 11.1}`. A list of such
            dicts is applied in order.

    Returns:
        The analysis. Its data are read on first use.

    Raises:
        InputError: If the config cannot be read or is invalid.
    """
    base_directory, config_paths = Path.cwd(), []
    if isinstance(config, str | Path):
        path = Path(config).expanduser()
        if path.is_file() or path.suffix or len(path.parts) > 1:
            base_directory = path.absolute().parent
        else:
            path = bundled.find_config(str(config))
        config_paths.append(path.absolute())
        config = read(path) if path.suffix in (".h5", ".hdf5") or h5py.is_hdf5(path) else read_toml(path)
    change_list = (changes,) if isinstance(changes, Mapping) else tuple(changes or ())
    forecast = Forecast(config, change_list) if isinstance(config, Estimate) else None
    if isinstance(config, Result):
        data = config if data is None else data
        config_paths += config.input_paths
        config = config.config
    setup = Setup.parse(config, base_directory, *change_list)
    analysis = Analysis(setup, data)
    analysis.config_paths, analysis._forecast = config_paths, forecast
    return analysis
