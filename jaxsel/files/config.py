"""Conversion between the tables of a config and the parts that they describe."""

import dataclasses
import functools
import inspect
import tomllib
import typing
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pydantic

from jaxsel.errors import InputError, UnknownNameError, join_keys, prefix_error_keys, suggest_name
from jaxsel.files.catalogue.numeric_table import read_numeric_table
from jaxsel.files.catalogue.source import TableSource
from jaxsel.parts.base import ConfigTable, Part
from jaxsel.parts.free import Free

type PartField = dataclasses.Field[object]


def read_toml(path: Path) -> ConfigTable:
    """Read a config file. Raise InputError if it is unreadable or is not TOML."""
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read the config {path}: {error.strerror}.") from None
    except ValueError as error:
        raise InputError(f"{path} is not a TOML file: {error}.") from None


def build_part[P: Part](part_class: type[P], table: object, base_directory: Path) -> P:
    """Validate a config table, and build the part that it describes.

    Args:
        part_class: The part's class, or the family in which the table's `kind` selects a class.
        table: The config table. An instance of `part_class` is returned unchanged.
        base_directory: The directory that relative paths start from.

    Raises:
        InputError: If a key is unknown, missing or invalid. Its `key` is relative to `table`.
    """
    if isinstance(table, part_class):
        return table
    if not isinstance(table, Mapping):
        raise InputError(f"must be a table of keys, not {table!r}.")
    entries = dict(part_class.expand(dict(table)))
    kind_class = part_class
    if part_class.default_kind:
        kind, kinds = str(entries.pop("kind", part_class.default_kind)), list_kinds(part_class)
        if kind not in kinds:
            raise UnknownNameError(f"unknown kind {kind!r}. {suggest_name(kind, kinds)}", "kind")
        kind_class = kinds[kind]
    fields = {field.name: field for field in dataclasses.fields(kind_class)}
    arguments = {}
    for key, value in entries.items():
        if key not in fields:
            qualifier = (
                f" for kind = {kind_class.kind!r}" if part_class.default_kind and kind_class is not part_class else ""
            )
            raise UnknownNameError(f"unknown key{qualifier}. {suggest_name(key, fields)}", key)
        with prefix_error_keys(key):
            arguments[key] = _parse_value(fields[key], value, base_directory)
    for key, field in fields.items():
        if key not in arguments and field.default is field.default_factory is dataclasses.MISSING:
            with prefix_error_keys(key):
                arguments[key] = _build_omitted_part(field, base_directory)
    return kind_class(**arguments)


def serialise_config(value: object) -> Any:
    """Invert `build_part`: return JSON-compatible tables and values, with every default written out."""
    if isinstance(value, Part | Free):
        table = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        if isinstance(value, Part) and value.default_kind:
            table = {"kind": _get_kind(type(value))} | table
        return serialise_config(table)
    if isinstance(value, Mapping):
        return {key: serialise_config(item) for key, item in value.items() if item is not None}
    if isinstance(value, list | tuple):
        return [serialise_config(item) for item in value]
    if hasattr(value, "tolist"):
        return value.tolist()
    return value if isinstance(value, str | int | float) else str(value)


def list_kinds[P: Part](family: type[P]) -> dict[str, type[P]]:
    """Return the concrete classes of `family`, by kind."""

    def iter_subclasses(parent: type[P]) -> Iterator[type[P]]:
        yield parent
        for child in parent.__subclasses__():
            yield from iter_subclasses(child)

    return {_get_kind(child): child for child in iter_subclasses(family) if not inspect.isabstract(child)}


def get_part_class(annotation: object) -> type[Part] | None:
    """Return the part class in a field's annotation, which may be optional, or a dict or tuple of parts."""
    types = (annotation, *typing.get_args(annotation))
    return next((candidate for candidate in types if isinstance(candidate, type) and issubclass(candidate, Part)), None)


def _get_kind(part_class: type[Part]) -> str:
    """Return the class's own `kind`, or its name for a user's part that sets none."""
    return vars(part_class).get("kind") or part_class.__name__


def _build_omitted_part(field: PartField, base_directory: Path) -> Part:
    """Build a required nested part from its defaults. Any other required key is an error."""
    if (part_class := get_part_class(field.type)) is None:
        raise InputError(f"is required. {field.metadata.get('hint') or 'Add it to the config.'}")
    return build_part(part_class, {}, base_directory)


def _parse_value(field: PartField, value: object, base_directory: Path) -> object:
    if part_class := get_part_class(field.type):
        if (container := typing.get_origin(field.type)) not in (dict, tuple):
            return build_part(part_class, value, base_directory)
        tables = _validate_type(list[object] if container is tuple else dict[str, object], value)
        parts = {}
        for name, table in enumerate(tables) if container is tuple else tables.items():
            with prefix_error_keys(str(name)):
                parts[name] = build_part(part_class, table, base_directory)
        return tuple(parts.values()) if container is tuple else parts
    if "domain" in field.metadata:
        return _parse_parameter(value)
    if "columns" in field.metadata:
        return _parse_numeric_table(field.metadata["columns"], value, base_directory)
    value = _validate_type(field.type, value)
    return (base_directory / value.expanduser()).absolute() if isinstance(value, Path) else value


def _parse_parameter(value: object) -> float | Free:
    if isinstance(value, Free):
        return value
    if not isinstance(value, Mapping):
        return _validate_type(pydantic.StrictFloat, value)
    known_keys = [field.name for field in dataclasses.fields(Free)]
    for key in set(value) - set(known_keys):
        raise UnknownNameError(f"unknown key. {suggest_name(key, known_keys)}", key)
    return _validate_type(Free, dict(value))


def _parse_numeric_table(column_names: tuple[str, ...], value: object, base_directory: Path) -> dict[str, np.ndarray]:
    """Return the columns given by a path, by the keys of a `TableSource`, or inline as lists."""
    if isinstance(value, str | Path):
        value = {"path": value}
    if isinstance(value, Mapping) and "path" in value:
        return read_numeric_table(build_part(TableSource, value, base_directory), column_names)
    columns = _validate_type(dict[str, list[float]], value)
    if set(columns) != set(column_names) or len({len(column) for column in columns.values()}) != 1:
        raise InputError(f"must be the path of a table, or lists of one length named {', '.join(column_names)}.")
    return {name: np.array(columns[name]) for name in column_names}


_get_type_adapter = functools.cache(pydantic.TypeAdapter)


def _validate_type(annotation: Any, value: object) -> Any:
    """Return `value` converted to the type `annotation` by pydantic, or raise InputError."""
    try:
        return _get_type_adapter(annotation).validate_python(value)
    except pydantic.ValidationError as error:
        first_error = error.errors()[0]
        location = first_error["loc"][:1] if isinstance(value, Mapping) else ()
        key = join_keys(*(step for step in location if isinstance(step, str)))
        raise InputError(f"{first_error['msg']}; got {value!r}.", key) from None
