"""The `compare` command."""

from pathlib import Path
from typing import Annotated

import typer

from jaxsel.cli.options import JsonOption, OutputOption, OverwriteOption
from jaxsel.cli.printing import print_and_exit


def compare_results(
    paths: Annotated[list[Path], typer.Argument(metavar="RESULT...", help="Fits, or posteriors, saved with --out.")],
    out: OutputOption = None,
    export: Annotated[Path | None, typer.Option(help="Also write the ranking, as .csv or .tex.")] = None,
    as_json: JsonOption = False,
    overwrite: OverwriteOption = False,
) -> None:
    """Rank models of the same rows: fits by AIC, BIC and likelihood ratio, and posteriors by evidence and PSIS-LOO."""
    from jaxsel.results import compare

    comparison = compare(*paths)
    if out:
        comparison.save(out, overwrite=overwrite)
    if export:
        comparison.export(export, overwrite=overwrite)
    print_and_exit(comparison, as_json)
