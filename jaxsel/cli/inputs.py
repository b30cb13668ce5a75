"""Commands that prepare a run: `init` and `inspect`."""

from pathlib import Path
from typing import Annotated

import typer

from jaxsel import bundled
from jaxsel.cli.options import JsonOption, parse_override
from jaxsel.cli.printing import print_output
from jaxsel.errors import OutputError


def copy_config(
    name: Annotated[str | None, typer.Argument(help="The config to copy.")] = None, as_json: JsonOption = False
) -> None:
    """List the bundled configs, or copy one into the current directory."""
    if name is None:
        descriptions = {
            stem: path.read_text("utf-8").partition("\n")[0].lstrip("# ")
            for stem, path in bundled.list_configs().items()
        }
        width = max(map(len, descriptions))
        lines = (f"{stem:{width}}  {description}" for stem, description in descriptions.items())
        print_output({"configs": descriptions}, "\n".join(lines), as_json)
        return
    source = bundled.find_config(name)
    try:
        with Path(source.name).open("xb") as copy:
            copy.write(source.read_bytes())
    except OSError as error:
        raise OutputError(f"Cannot write {source.name}: {error.strerror}. Move it, or use another directory.") from None
    print_output({"path": source.name}, f"Wrote {source.name}", as_json)


def inspect_table(
    path: Annotated[Path, typer.Argument(metavar="FILE", help="A table, in any format.")],
    overrides: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Set a layout key, such as table or header.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Show how a table is read, and a [data] table to start from."""
    from jaxsel.files.catalogue.inspection import Inspection

    keys = {key: value for override in overrides or [] for key, value in parse_override(override).items()}
    inspection = Inspection.read(path, keys)
    print_output(inspection.summarise(), inspection.format_text(), as_json)
