"""Config overrides. `--set`, sweeps, studies, per-sample tables and `mock.truth` all use `apply_overrides`."""

import dataclasses
import typing
from collections.abc import Mapping

from jaxsel.errors import InputError
from jaxsel.files.config import PartField, get_part_class, list_kinds, serialise_config
from jaxsel.model import Model
from jaxsel.parts.base import ConfigTable, Part
from jaxsel.parts.free import Free


def expand_dotted_keys(overrides: Mapping[str, object]) -> ConfigTable:
    """Return `overrides` with each dotted key, such as "relation.beta", converted to nested tables."""
    table: ConfigTable = {}
    for key, value in overrides.items():
        head, _, tail = key.partition(".")
        table = apply_overrides(table, {head: expand_dotted_keys({tail: value}) if tail else value})
    return table


def apply_overrides(
    base: object,
    overrides: Mapping[str, object],
    part_class: type[Part] | None = None,
    *,
    keep_free: bool = True,
) -> ConfigTable:
    """Merge `overrides` into `base` recursively, by the rules of docs/config.md. Neither is modified.

    Any value but a table replaces the old one. Invalid values are left for `build_part` to report.

    Args:
        base: A config table, or the object built from one.
        overrides: The keys to change, as nested tables.
        part_class: The part that `base` describes, which decides the keys that a new `kind` or `name` makes obsolete.
            Without it, a table with a new `kind` replaces the old table.
        keep_free: Whether free parameters stay free under a new published `name`.
    """
    changes = dict(overrides)
    if not isinstance(base, Mapping | Part | Free):
        return changes
    table: ConfigTable = dict(base) if isinstance(base, Mapping) else serialise_config(base)
    if part_class is None:
        fields: dict[str, PartField] = {}
        if changes.get("kind", table.get("kind")) != table.get("kind") and ("kind" in table or len(changes) > 1):
            return changes
    else:
        table, fields = _drop_obsolete_keys(part_class, table, changes, keep_free)
    for key, value in changes.items():
        old = table.get(key)
        if key in fields and _is_removal(fields[key], value):
            table.pop(key, None)
        elif not isinstance(value, Mapping):
            table[key] = value
        elif key == "mock" and part_class and issubclass(part_class, Model):
            table[key] = _override_mock(old, value, part_class)
        elif key not in fields or not (child_class := get_part_class(fields[key].type)):
            table[key] = apply_overrides(old, value)
        elif typing.get_origin(fields[key].type) is dict:
            children = old if isinstance(old, dict) else {}
            table[key] = children | {
                name: apply_overrides(children.get(name), child, child_class, keep_free=keep_free)
                if isinstance(child, Mapping)
                else child
                for name, child in value.items()
            }
        elif typing.get_origin(fields[key].type) is tuple:
            items = list(old) if isinstance(old, list | tuple) else []
            for index, child in value.items():
                if not (index.isdecimal() and int(index) < len(items)):
                    raise InputError(f"is not an index, from 0, of the {len(items)} entries.", f"{key}.{index}")
                is_table = isinstance(child, Mapping)
                items[int(index)] = apply_overrides(items[int(index)], child, child_class) if is_table else child
            table[key] = items
        else:
            if key not in table and callable(create_default := fields[key].default_factory):
                old = create_default()
            table[key] = apply_overrides(old, value, child_class, keep_free=keep_free)
    return table


def _is_removal(field: PartField, value: object) -> bool:
    """Return whether `value` unsets an optional key. TOML has no null, so `false` stands for it."""
    return field.default is None and (value is None or (value is False and bool not in typing.get_args(field.type)))


def _override_mock(base: object, overrides: Mapping[str, object], model_class: type[Model]) -> ConfigTable:
    """Override the `mock` table. Its `truth` holds overrides of the model's parts, which change as parts do."""
    mock = apply_overrides(base, overrides)
    if not isinstance(overrides.get("truth"), Mapping):  # such as a result, which replaces the old truth
        return mock
    old, new = (
        table.get("truth") if isinstance(table, dict) else None for table in map(serialise_config, (base, overrides))
    )
    if not (old and new and isinstance(old, Mapping) and isinstance(new, Mapping)):
        return mock
    old, new = expand_dotted_keys(old), expand_dotted_keys(new)
    # A part that the old truth lacks must not be merged into its default, which would override the model's part.
    common = {key: value for key, value in new.items() if key in old}
    return mock | {"truth": new | apply_overrides(old, common, model_class, keep_free=False)}


def _drop_obsolete_keys(
    part_class: type[Part], table: ConfigTable, overrides: ConfigTable, keep_free: bool
) -> tuple[ConfigTable, dict[str, PartField]]:
    """Return `table` without the keys that `overrides` makes obsolete, and the fields of the resulting kind."""

    def is_free(value: object) -> bool:
        return isinstance(value, Free) or (isinstance(value, Mapping) and "start" in value)

    old_class, obsolete = (
        _resolve_kind(part_class, serialise_config(table)),
        part_class.find_outdated_keys(table, overrides),
    )
    table = {key: value for key, value in table.items() if key not in obsolete or (keep_free and is_free(value))}
    new_class = _resolve_kind(part_class, table | overrides)
    fields = {field.name: field for field in dataclasses.fields(new_class)}
    if new_class is not old_class or "kind" in overrides:
        old_fields = dataclasses.fields(old_class) if new_class is not old_class else ()
        old_defaults = {field.name: serialise_config(field.default) for field in old_fields}
        table = {
            key: value
            for key, value in table.items()
            if key in fields and serialise_config(value) != old_defaults.get(key)
        }
    return table, fields


def _resolve_kind(part_class: type[Part], table: ConfigTable) -> type[Part]:
    """Return the subclass that `table` names, or `part_class` if the table is invalid."""
    if not part_class.default_kind:
        return part_class
    try:
        kind = str(part_class.expand(table).get("kind", part_class.default_kind))
    except InputError:
        return part_class
    return list_kinds(part_class).get(kind, part_class)
