"""The `predict` command."""

import math
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from jaxsel.cli.options import (
    DeviceOption,
    JsonOption,
    OverridesOption,
    OverwriteOption,
    ResultArgument,
    parse_override,
)
from jaxsel.cli.printing import print_output
from jaxsel.cli.runtime import enter_device
from jaxsel.errors import InputError
from jaxsel.streams import write_line

if TYPE_CHECKING:
    import numpy as np

QUANTITY_HELP = (
    "relation, objects, mass_function, active_mass_function, eddington_distribution, luminosity_function, efficiency "
    "or counts. For a population's 1/Vmax estimates, whose grids are bin edges: vmax_mass_function, "
    "vmax_eddington_distribution or vmax_luminosity_function."
)
VALUES_HELP = "VALUES is a number, a list such as 8,9,10, or START:STOP:COUNT"


def write_prediction(
    path: ResultArgument,
    quantity: Annotated[str, typer.Argument(help=QUANTITY_HELP)],
    out: Annotated[Path | None, typer.Option("--out", help="The table to write. [default: print it]")] = None,
    z: Annotated[
        str | None, typer.Option("--z", metavar="VALUES", help="The redshifts. [default: the sample's median]")
    ] = None,
    grid: Annotated[
        list[str] | None,
        typer.Option("--grid", metavar="[COLUMN=]VALUES", help=f"The values of a grid column. {VALUES_HELP}."),
    ] = None,
    data: Annotated[Path | None, typer.Option("--data", help="The new galaxies, for the quantity objects.")] = None,
    sample: Annotated[str | None, typer.Option(help="One of several samples. [default: all]")] = None,
    overrides: OverridesOption = None,
    as_json: JsonOption = False,
    overwrite: OverwriteOption = False,
    device: DeviceOption = "auto",
) -> None:
    """Tabulate what a saved fit or posterior implies, with 68% and 95% bands."""
    from jaxsel.files.outputs import check_output, find_referenced_files
    from jaxsel.files.tables import check_table_output, write_table
    from jaxsel.results import Estimate, read
    from jaxsel.results.tables import Table, export_table, format_text

    result, changes = read(path), list(map(parse_override, overrides or []))
    if not isinstance(result, Estimate):
        raise InputError(f"{path} contains a {result.kind}. Give the result of `fit` or `sample`.")
    input_paths = [*result.list_input_paths(), *find_referenced_files(changes, Path.cwd()), *filter(None, [data])]
    is_latex = out is not None and out.suffix.lower() == ".tex"
    if out:
        (check_output if is_latex else check_table_output)(out, "export", input_paths, overwrite)
    axes = {
        name.strip(): _parse_values(text, "--grid") for name, _, text in (item.rpartition("=") for item in grid or [])
    }
    redshifts = None if z is None else _parse_values(z, "--z")
    with enter_device(device):
        table = result.predict(quantity, z=redshifts, grid=axes or None, data=data, changes=changes, sample=sample)
    summary = {**table.meta, "n": len(table)}
    if out and is_latex:
        names = [name for name in table.colnames if not name.endswith("_95")]
        rows = [dict(zip(names, map(_convert_to_cell, row), strict=True)) for row in table[names].as_array().tolist()]
        printed = Table(table.meta["description"], rows, tuple(table.meta["notes"]))
        export_table(printed, out, input_paths, overwrite, result.config)
    elif out:
        write_table(out, table.columns, "export")
    if out:
        summary["path"] = str(out)
    if as_json:
        summary["columns"] = {name: list(map(_convert_to_json, table[name].tolist())) for name in table.colnames}
    for column in table.itercols():
        column.format = ".5g" if column.dtype.kind == "f" else None
    lines = [f"Wrote {out}"] if out else [table.meta["description"], *table.pformat(max_lines=-1, max_width=-1)]
    print_output(summary, "\n".join(lines), as_json)
    if table.meta["notes"]:
        write_line(format_text([], table.meta["notes"]), sys.stderr)
    raise typer.Exit(0 if result.ok else 1)


def _convert_to_cell(value: str | float) -> str | float | None:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _parse_values(text: str, option: str) -> "np.ndarray":
    import numpy as np

    from jaxsel.quantities import MAX_POINT_COUNT

    try:
        if ":" not in text:
            return np.array(text.strip("[] ").split(","), float)
        start, stop, count = text.split(":")
        if 1 <= int(count) <= MAX_POINT_COUNT:
            return np.linspace(float(start), float(stop), int(count)).round(12)
    except ValueError:
        pass
    raise InputError(f"{text!r} is invalid: {VALUES_HELP}, with COUNT from 1 to {MAX_POINT_COUNT:,}.", option)


def _convert_to_json(value: object) -> object:
    return None if isinstance(value, float) and not math.isfinite(value) else value
