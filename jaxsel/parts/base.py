"""The declaration of a part. Its fields are its config keys, its parameter names and its reference page."""

import dataclasses
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Unpack

import equinox as eqx
import jax
import numpy as np

from jaxsel.errors import InputError
from jaxsel.numerics.arrays import Columns, FloatLike
from jaxsel.parts.free import Domain, Free
from jaxsel.parts.limits import Constraint, Limits, check_values

type Range = tuple[float, float]
type ConfigTable = dict[str, object]  # a table of a config before validation, so its values can have any type

if TYPE_CHECKING:

    class Number:
        """The type of a `parameter`: it is set to a float or a Free, and a part's methods see a float or an array."""

        def __get__(self, instance: object, owner: type) -> float | jax.Array: ...

        def __set__(self, instance: object, value: FloatLike | Free | None) -> None: ...
else:
    type Number = FloatLike | Free


def parameter(
    default: object = dataclasses.MISSING,
    *,
    bounds: Range,
    description: str = "",
    unit: str = "",
    hint: str = "",
    search_min: float = -math.inf,
    **limits: Unpack[Limits],
) -> Any:
    """Declare a number that a config can fix, free or sweep.

    Args:
        default: The default value. Without one the key is required. With None, the term is omitted by default.
        bounds: The default bounds: the support of the default prior, and the range of random starts.
        description: The meaning of the key, for the reference page.
        unit: Its unit, or "" if it is dimensionless.
        hint: Text for the error message if a required key is missing.
        search_min: The lowest value that a fit with default bounds searches.
        **limits: `gt`, `ge`, `lt` and `le`, as for `pydantic.Field`. They apply to values, starts and bounds.

    Returns:
        A keyword-only dataclass field. Annotate it as `Number`.
    """
    constraint = Constraint(unit=unit, **limits)
    metadata = {"description": description, "unit": unit, "hint": hint, "constraint": constraint}
    domain = Domain(bounds, constraint, search_min)
    return eqx.field(default=default, kw_only=True, metadata=metadata | {"domain": domain})


def setting(
    default: object = dataclasses.MISSING,
    *,
    default_factory: Callable[[], object] | None = None,
    description: str = "",
    unit: str = "",
    hint: str = "",
    kw_only: bool = False,
    allow_infinite: bool = False,
    **limits: Unpack[Limits],
) -> Any:
    """Declare a key that cannot be fitted, or a nested part. Its value is an argument of the compiled program.

    Args:
        default: The default value. Without it or `default_factory`, the key is required.
        default_factory: A function that returns the default value.
        description: The meaning of the key, for the reference page.
        unit: Its unit, or "" if it is dimensionless.
        hint: Text for the error message if a required key is missing.
        kw_only: Whether the constructor takes it by keyword only.
        allow_infinite: Whether a number may be infinite within `limits`, and a `Range` may have infinite ends.
        **limits: `gt`, `ge`, `lt` and `le`, as for `pydantic.Field`. They apply to a number, or each number of a list.

    Returns:
        A dataclass field.
    """
    constraint = Constraint(allow_infinite=allow_infinite, unit=unit, **limits) if limits else None
    metadata = {"description": description, "unit": unit, "hint": hint, "constraint": constraint}
    factory = default_factory or dataclasses.MISSING
    return eqx.field(default=default, default_factory=factory, kw_only=kw_only, metadata=metadata)


def option(
    default: object = dataclasses.MISSING, *, description: str = "", unit: str = "", **limits: Unpack[Limits]
) -> Any:
    """Declare a choice or a size that changes the compiled program. Each value compiles separately.

    Args:
        default: The default value. Without one the key is required.
        description: The meaning of the key, for the reference page.
        unit: Its unit, or "" if it is dimensionless.
        **limits: `gt`, `ge`, `lt` and `le`, as for `pydantic.Field`. They apply to a number, or each number of a list.

    Returns:
        A static, keyword-only dataclass field.
    """
    constraint = Constraint(unit=unit, **limits) if limits else None
    metadata = {"description": description, "unit": unit, "constraint": constraint}
    return eqx.field(default=default, kw_only=True, static=True, metadata=metadata)


def table(*columns: str, default: object = dataclasses.MISSING, description: str = "", unit: str = "") -> Any:
    """Declare a table of numbers. A config gives it as one list per column, or as the path of a file.

    Args:
        *columns: The names of the columns.
        default: The default value. Without one the key is required.
        description: The meaning of the key, for the reference page.
        unit: The units of the columns.

    Returns:
        A keyword-only dataclass field, whose value is a dict of NumPy arrays.
    """
    metadata = {"description": description, "unit": unit, "columns": columns}
    return eqx.field(default=default, kw_only=True, metadata=metadata)


class Part(eqx.Module):
    """One table of a config. Declare its fields with `parameter`, `setting`, `option` and `table`.

    A family, such as the host functions, is a subclass that sets `default_kind`, and its members set `kind`.
    Checks that involve several fields belong in `__check_init__`, which runs after the fields' own limits are checked.

    Raises:
        InputError: On construction, if a field violates its limits.
    """

    kind: ClassVar[str] = ""
    default_kind: ClassVar[str] = ""

    @classmethod
    def expand(cls, keys: ConfigTable) -> ConfigTable:
        """Return a config table with any shorthand, such as a published name, replaced by the keys it stands for."""
        return keys

    @classmethod
    def find_outdated_keys(cls, keys: ConfigTable, change: ConfigTable) -> set[str]:
        """Return the keys of a config table that no longer apply after the override `change`."""
        return set()

    def __post_init__(self) -> None:
        # Equinox calls a subclass's __check_init__ before its parents', so the limits cannot be checked there.
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if isinstance(value, Free) and (domain := field.metadata.get("domain")):
                domain.resolve(value, field.name)
            elif constraint := field.metadata.get("constraint"):
                constraint.drop_unit_limits().check_field(value, field.name)
            if field.type in (Range, Range | None) and value is not None and not value[0] < value[1]:
                raise InputError(f"must be [low, high], not {list(value)}.", field.name)


def check_curve(columns: Columns, along: str, **limits: Limits) -> None:
    """Raise InputError unless a `table` can be interpolated along one column, and its columns are within `limits`."""
    x = np.asarray(columns[along])
    if len(x) < 2 or not np.isfinite(np.array(list(columns.values()))).all() or np.any(np.diff(x) <= 0):
        raise InputError(f"needs two or more rows of finite numbers, in order of rising {along}.", "table")
    for name, column_limits in limits.items():
        check_values(columns[name], f"table.{name}", column_limits)
