"""The `reproduce` command."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer

from jaxsel.cli.options import DeviceOption, JsonOption, OverwriteOption
from jaxsel.cli.runtime import prepare_jax
from jaxsel.errors import replace_control_characters
from jaxsel.streams import write_line

MAX_PRINTED_ROWS = 49  # longer tables are only saved


def reproduce_paper(
    paper: Annotated[str, typer.Argument(help="schulze_wisotzki or zhang_lu.")],
    quick: Annotated[bool, typer.Option("--quick", help="Run few mocks, as a quick test.")] = False,
    data: Annotated[
        Path | None, typer.Option("--data", help="A directory of tables, or for zhang_lu the SDSS catalogue.")
    ] = None,
    out: Annotated[Path | None, typer.Option("--out", help="The output directory. [default: PAPER]")] = None,
    as_json: JsonOption = False,
    overwrite: OverwriteOption = False,
    device: DeviceOption = "auto",
) -> None:
    """Run a paper's simulations and draw its figures. An interrupted run resumes."""
    from jaxsel import papers
    from jaxsel.results.tables import format_text

    # Its runs are concurrent, so JAX cannot be restarted with a GPU when one of them chooses that.
    prepare_jax("cpu" if device == "cpu" or (device == "auto" and quick) else "gpu")
    output = papers.reproduce(paper, out, data, quick, progress=True, overwrite=overwrite, device=device)
    short_tables = [table for table in output.tables.values() if len(table.rows) <= MAX_PRINTED_ROWS]
    write_line(json.dumps(output.summary()) if as_json else format_text(short_tables, []), sys.stdout)
    write_line("\n".join(map(replace_control_characters, output.list_messages())), sys.stderr)
    raise typer.Exit(0 if output.ok else 1)
