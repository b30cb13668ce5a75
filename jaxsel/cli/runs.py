"""Commands that run a config: `fit`, `sample`, `check`, `mock` and `batch`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from jaxsel.cli.options import (
    ConfigArgument,
    DataOption,
    DeviceOption,
    JsonOption,
    OutputOption,
    OverridesOption,
    OverwriteOption,
    SeedOption,
)
from jaxsel.cli.printing import print_and_exit, print_output
from jaxsel.cli.runtime import enter_device, load_analysis, prepare_jax


def run_fit(
    config: ConfigArgument,
    data: DataOption = None,
    out: OutputOption = None,
    seed: SeedOption = None,
    overrides: OverridesOption = None,
    as_json: JsonOption = False,
    overwrite: OverwriteOption = False,
    device: DeviceOption = "auto",
) -> None:
    """Fit by maximum likelihood, with profile-likelihood intervals."""
    prepare_jax(device)
    analysis = load_analysis(config, data, seed, overrides)
    print_and_exit(analysis.fit(out=out, overwrite=overwrite, progress=True, device=device), as_json)


def run_sampler(
    config: ConfigArgument,
    data: DataOption = None,
    out: OutputOption = None,
    seed: SeedOption = None,
    overrides: OverridesOption = None,
    as_json: JsonOption = False,
    overwrite: OverwriteOption = False,
    device: DeviceOption = "auto",
) -> None:
    """Draw from the posterior by NUTS. With --out, an interrupted run resumes."""
    prepare_jax(device)
    analysis = load_analysis(config, data, seed, overrides)
    print_and_exit(analysis.sample(out=out, overwrite=overwrite, progress=True, device=device), as_json)


def run_checks(
    config: ConfigArgument,
    data: DataOption = None,
    out: OutputOption = None,
    seed: SeedOption = None,
    overrides: OverridesOption = None,
    as_json: JsonOption = False,
    overwrite: OverwriteOption = False,
    device: DeviceOption = "auto",
    against: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Also test against this published relation. Repeatable.")
    ] = None,
) -> None:
    """Fit, and test goodness of fit and the need for evolution against mocks."""
    overrides = [*(overrides or []), "fit.check=true", *([f"fit.against={json.dumps(against)}"] if against else [])]
    run_fit(config, data, out, seed, overrides, as_json, overwrite, device)


def write_mock(
    config: ConfigArgument,
    out: Annotated[Path, typer.Option("--out", help="The catalogue to write: .csv, .ecsv, .fits, .h5 and others.")],
    seed: SeedOption = None,
    overrides: OverridesOption = None,
    as_json: JsonOption = False,
    overwrite: OverwriteOption = False,
    device: DeviceOption = "auto",
) -> None:
    """Draw one mock catalogue."""
    from jaxsel.files.tables import check_table_output, write_table

    with enter_device(device):
        analysis = load_analysis(config, None, seed, overrides)
        check_table_output(out, "mock", analysis.list_input_paths(), overwrite)
        columns = analysis.mock()
    write_table(out, columns, "mock")
    row_count = len(columns["z"])
    print_output({"n": row_count, "path": str(out)}, f"Wrote {row_count:,} objects to {out}", as_json)


def run_batch(
    config: ConfigArgument,
    out: OutputOption = None,
    seed: SeedOption = None,
    overrides: OverridesOption = None,
    as_json: JsonOption = False,
    overwrite: OverwriteOption = False,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run on this dask cluster.")] = None,
    device: DeviceOption = "auto",
) -> None:
    """Draw and fit many mocks, for each point of a sweep. With --out, an interrupted run resumes."""
    from jaxsel.inference.batch.cluster import connect_client

    prepare_jax(device if scheduler is None else "cpu")  # a client must not open the GPU that its worker uses
    analysis = load_analysis(config, None, seed, overrides)
    with connect_client(scheduler) as client:
        result = analysis.batch(out=out, overwrite=overwrite, progress=True, device=device, client=client)
    print_and_exit(result, as_json)
