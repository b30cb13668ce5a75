"""The arguments and options that commands share."""

import tomllib
from pathlib import Path
from typing import Annotated, Literal

import typer

from jaxsel.errors import InputError

ConfigArgument = Annotated[str, typer.Argument(help="A TOML file, a bundled config's name, or a result to repeat.")]
ResultArgument = Annotated[Path, typer.Argument(metavar="RESULT", help="A file saved with --out.")]
DataOption = Annotated[Path | None, typer.Option("--data", help="The catalogue, instead of data.path.")]
OutputOption = Annotated[Path | None, typer.Option("--out", help="Save the result in this HDF5 file.")]
SeedOption = Annotated[int | None, typer.Option("--seed", help="The seed of all random numbers. [default: 0]")]
OverridesOption = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a config key.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
OverwriteOption = Annotated[
    bool, typer.Option("--overwrite", help="Replace a file that is an input, or not jaxsel's own.")
]
DeviceOption = Annotated[
    Literal["auto", "cpu", "gpu"],
    typer.Option("--device", help="Where to compute. auto uses a GPU only for long work."),
]


def parse_override(text: str) -> dict[str, object]:
    key, equals, value = (part.strip() for part in text.partition("="))
    if not (key and equals):
        raise InputError(f"--set takes KEY=VALUE, such as relation.beta=1.1, not {text!r}.")
    try:
        return {key: tomllib.loads(f"value = {value}")["value"]}
    except tomllib.TOMLDecodeError as error:
        if value.startswith(("[", "{")):
            raise InputError(f"{value} is not a TOML value: {error}.", key) from None
        return {key: value}  # a string whose quotes the shell has removed
