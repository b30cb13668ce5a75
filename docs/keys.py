"""Generate docs/keys.md from the declarations of the parts: python docs/keys.py"""

import dataclasses
import inspect
import json
import re
import types
import typing
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import jaxsel
from jaxsel.analysis.setup import SETTINGS
from jaxsel.files.catalogue import Data
from jaxsel.files.config import PartField, get_part_class, list_kinds, serialise_config
from jaxsel.parts.base import Part
from jaxsel.parts.free import Free
from jaxsel.parts.limits import format_number

PAGE_PATH = Path(__file__).with_suffix(".md")
INTRODUCTION = """# Keys

Every key of a config. The same names are the arguments of the Python classes. A key with default bounds is a number
that [can be fitted](config.md#fixed-and-free-numbers). A value outside a key's limits is an error.

Logarithms are base 10. μ is the true log black-hole mass, s the log of the host property, λ the Eddington ratio, and ε
the radiative efficiency. In an x–y regression, s and μ have the units of x and y.

`python docs/keys.py` generates this page from the fields of the classes."""
TYPE_NAMES = {
    float: "number",
    int: "integer",
    bool: "boolean",
    str: "string",
    Path: "path",
    tuple: "list",
    list: "list",
    Sequence: "list",
    dict: "table",
    Mapping: "table",
}


def describe_type(annotation: object) -> list[str]:
    """Return the TOML types or literal values that `annotation` accepts."""
    if isinstance(annotation, typing.TypeAliasType):
        return describe_type(annotation.__value__)
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        return describe_type(arguments[0])
    if origin in (typing.Union, types.UnionType):
        choices = (choice for choice in arguments if choice is not types.NoneType)
        return list(dict.fromkeys(name for choice in choices for name in describe_type(choice)))
    if origin is typing.Literal:
        return [f"`{json.dumps(choice)}`" for choice in arguments]
    if origin is tuple and ... not in arguments:
        return ["two numbers"]
    return [TYPE_NAMES[origin or annotation]]


def describe_values(field: PartField) -> str:
    """Return the type of a field's values, and their limits."""
    if columns := field.metadata.get("columns"):
        return "file or lists, with columns " + ", ".join(f"`{name}`" for name in columns)
    names = "number" if "domain" in field.metadata else " or ".join(describe_type(field.type))
    limits = constraint.describe() if (constraint := field.metadata.get("constraint")) else ""
    return f"{names}, {limits}" if limits else names


def describe_default(field: PartField) -> str:
    default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
    if default is dataclasses.MISSING:
        return "required"
    return "" if default is None else f"`{json.dumps(serialise_config(default))}`"


def describe_field(field: PartField) -> dict[str, str]:
    """Return the cells of a field's row, by column."""
    domain = field.metadata.get("domain")
    return {
        "Key": f"`{field.name}`",
        "Meaning": field.metadata.get("description", ""),
        "Unit": field.metadata.get("unit", ""),
        "Default": describe_default(field),
        "Type and limits": describe_values(field),
        "Default bounds": " to ".join(map(format_number, domain.bounds)) if domain else "",
    }


def format_table(rows: list[dict[str, str]]) -> str:
    """Return a Markdown table, without the columns that are empty in every row."""

    def format_row(cells: Iterable[str]) -> str:
        return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"

    columns = [column for column in rows[0] if any(row[column] for row in rows)]
    body = (format_row(row[column] for column in columns) for row in rows)
    return "\n".join([format_row(columns), "|" + "---|" * len(columns), *body])


def format_free_keys() -> str:
    """Return the table of the keys of a free number, whose meanings are the Args of `Free`."""
    meanings = dict(re.findall(r"^    (\w+): (.*)$", inspect.getdoc(Free), re.MULTILINE))
    fields = dataclasses.fields(Free)
    return format_table([describe_field(field) | {"Meaning": meanings[field.name]} for field in fields])


def iter_tables(key: str, family: type[Part], seen: set[type[Part]]) -> Iterator[tuple[str, type[Part]]]:
    """Yield the heading and class of each built-in kind of the table `key`, and of the tables nested in it."""
    if family in seen:
        return
    seen.add(family)
    for kind, member in (list_kinds(family) if family.default_kind else {"": family}).items():
        if not member.__module__.startswith("jaxsel."):
            continue
        label = f', `kind = "{kind}"`{" (default)" * (kind == family.default_kind)}' if kind else ""
        yield (f"`{key}`" if key else "Top level") + label, member
        for field in dataclasses.fields(member):
            if part_class := get_part_class(field.type):
                yield from iter_tables(f"{key}.{field.name}".lstrip("."), part_class, seen)


def list_chapters() -> dict[str, list[tuple[str, type[Part]]]]:
    """Return the tables under each top-level heading. A class that both models use is listed once."""
    chapters, seen = {}, set[type[Part]]()
    for model in (jaxsel.RelationModel, jaxsel.PopulationModel):
        note = "\n\n`eddington`, `survey` and `cosmology` are as above." if seen else ""
        tables = [*iter_tables("", model, seen), *iter_tables("mock", model.mock_settings, seen)]
        chapters[f'`model = "{model.kind}"`{note}'] = tables
    shared = {"data": Data} | SETTINGS
    chapters["Both models"] = [entry for key, family in shared.items() for entry in iter_tables(key, family, seen)]
    return chapters


def list_keys(part_class: type[Part]) -> list[PartField]:
    """Return the fields that are not nested tables."""
    return [field for field in dataclasses.fields(part_class) if not get_part_class(field.type)]


def get_summary(part_class: type[Part]) -> str:
    """Return the class's own docstring, up to its first Google-style section."""
    docstring = vars(part_class)["__doc__"] or ""
    if docstring.startswith(f"{part_class.__name__}("):  # the signature that dataclasses generates
        return ""
    return re.split(r"\n\n(?:Args|Attributes|Raises):\n", inspect.cleandoc(docstring))[0]


def render_page() -> str:
    blocks = [INTRODUCTION, "## A free number"]
    blocks += ["`jaxsel.Free`. Give a table of these keys in place of a number to fit it.", format_free_keys()]
    for chapter, tables in list_chapters().items():
        blocks.append(f"## {chapter}")
        for heading, part_class in tables:
            class_path = f"{part_class.__module__}.{part_class.__name__}"
            blocks += [f"### {heading}", f"`{class_path}`. {get_summary(part_class)}".strip()]
            if fields := list_keys(part_class):
                blocks.append(format_table([describe_field(field) for field in fields]))
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE_PATH.write_text(render_page(), encoding="utf-8")
