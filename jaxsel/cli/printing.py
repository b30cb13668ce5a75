"""Print results on standard output, and notes on standard error."""

import json
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import typer

from jaxsel.errors import replace_control_characters
from jaxsel.streams import write_line

if TYPE_CHECKING:
    from jaxsel.results import Result


def print_output(summary: dict[str, object], text: str, as_json: bool) -> None:
    write_line(json.dumps(summary) if as_json else text, sys.stdout)


def print_result(result: "Result", as_json: bool, extra_notes: Sequence[str] = ()) -> None:
    from jaxsel.results.tables import format_text

    write_line(json.dumps(result.summary()) if as_json else format_text(result.build_tables(), []), sys.stdout)
    blocks = [
        format_text([], [*result.notes, *extra_notes]),
        result.device and f"Ran on {replace_control_characters(result.device)}.",
    ]
    write_line("".join(f"\n{block}\n" for block in filter(None, blocks)).rstrip(), sys.stderr)


def print_and_exit(result: "Result", as_json: bool) -> None:
    print_result(result, as_json)
    raise typer.Exit(0 if result.ok else 1)
