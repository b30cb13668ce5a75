"""Commands that read a saved result: `show`, `objects` and `plot`."""

from pathlib import Path
from typing import Annotated, cast

import typer

from jaxsel.cli.options import DeviceOption, JsonOption, OverwriteOption, ResultArgument
from jaxsel.cli.printing import print_output, print_result
from jaxsel.cli.runtime import enter_device
from jaxsel.errors import InputError


def show_result(
    path: ResultArgument,
    as_json: JsonOption = False,
    overwrite: OverwriteOption = False,
    export: Annotated[Path | None, typer.Option(help="Also write a table, as .csv or .tex.")] = None,
    table: Annotated[str, typer.Option(metavar="TEXT", help="Export the first table whose title holds this.")] = "",
) -> None:
    """Print a saved result, or the provisional values of an unfinished run."""
    from jaxsel.files.checkpoint import get_journal_directory, is_journal_directory
    from jaxsel.results import read
    from jaxsel.results.unfinished import read_unfinished

    path, notes = path.expanduser(), []
    directory = path if path.is_dir() else get_journal_directory(path)
    if is_journal_directory(directory) and path.is_file():
        notes.append(f"An unfinished run will replace this result. `jaxsel show {directory}` prints its progress.")
    result = read_unfinished(directory) if is_journal_directory(directory) and not notes else read(path)
    if export:
        result.export(export, table=table, overwrite=overwrite)
    print_result(result, as_json, notes)


def write_true_values(
    path: ResultArgument,
    out: Annotated[Path, typer.Option("--out", help="The table to write.")],
    as_json: JsonOption = False,
    overwrite: OverwriteOption = False,
    device: DeviceOption = "auto",
) -> None:
    """Write each object's true mass and host mass, given a saved fit or posterior."""
    from jaxsel.analysis import load
    from jaxsel.files.tables import check_table_output, write_table
    from jaxsel.results import Estimate, read

    result = read(path)
    if not isinstance(result, Estimate):
        raise InputError(f"{path} contains a {result.kind}. Give the result of `fit` or `sample`.")
    check_table_output(out, "objects", result.list_input_paths(), overwrite)
    with enter_device(device):
        write_table(out, load(result).true_values(result.best), "objects")
    print_output({"path": str(out)}, f"Wrote {out}", as_json)


def plot_result(
    path: ResultArgument,
    out: Annotated[Path | None, typer.Option("--out", help="A .png or .pdf. [default: RESULT's name, .png]")] = None,
    kind: Annotated[str | None, typer.Option(help="The figure to draw. [default: all for this result]")] = None,
    overlay: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Draw this published relation. Repeatable. [default: relation.name]"),
    ] = None,
    reference: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Measure offsets from this published relation. [default: relation.name]"),
    ] = None,
    combine_samples: Annotated[bool, typer.Option("--combine-samples", help="Draw all samples in one panel.")] = False,
    x_label: Annotated[str | None, typer.Option(help="The label of the host's axis. $…$ is mathematics.")] = None,
    y_label: Annotated[str | None, typer.Option(help="The label of the mass's axis.")] = None,
    as_json: JsonOption = False,
    overwrite: OverwriteOption = False,
    device: DeviceOption = "auto",
) -> None:
    """Plot a saved result."""
    from jaxsel.plots import PlotOptions, save_all
    from jaxsel.results import read

    given = {"overlay": overlay, "reference": reference, "combine_samples": combine_samples}
    given |= {"x_label": x_label, "y_label": y_label}
    options = cast(PlotOptions, {key: value for key, value in given.items() if value})
    with enter_device(device):
        figure_paths = save_all(read(path), out or path.with_suffix(".png"), kind, overwrite=overwrite, **options)
    paths = list(map(str, figure_paths))
    print_output({"paths": paths}, "\n".join(f"Wrote {figure_path}" for figure_path in paths), as_json)
