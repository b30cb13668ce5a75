"""The `data` table of a config."""

import dataclasses
from typing import Literal

from jaxsel.errors import InputError
from jaxsel.files.catalogue.source import TableSource, is_range
from jaxsel.parts.base import setting

AXIS_COLUMNS = {"x": "log_host", "y": "log_mbh"}
PRESET_KEYS = ("line", "uniform", "max_mass_error")  # valid only with `catalogue`


class Data(TableSource):
    """The catalogue to fit, and the selection of its rows.

    Raises:
        InputError: On construction, if a key is invalid, or applies only with `catalogue` and is set without it.
    """

    where: dict[str, object] = setting(
        default_factory=dict,
        description="The rows to fit: column = a value, [low, high], or a list of strings",
    )
    labels: dict[Literal["x", "y"], str] = setting(
        default_factory=dict,
        description="The axis labels of figures: `x` for log_host and `y` for log_mbh. $…$ is mathematics",
    )
    unmeasured: Literal["drop", "keep"] | None = setting(
        None,
        description="Whether to drop rows that lack a black-hole mass or a host, or keep them as carrying no "
        "information on it. By default they are an error",
    )
    limit_confidence: float | None = setting(
        None,
        gt=0.5,
        le=1,
        description="The probability that the true value is below an upper limit. By default limits are censored data",
    )
    catalogue: Literal["shen2011", "wu2022"] | None = setting(
        None, description="The published SDSS quasar catalogue that the table is, which sets its column names and nulls"
    )
    line: Literal["fiducial", "hbeta", "mgii", "civ"] = setting(
        "fiducial", description="With `catalogue`: the broad line of the virial mass, or the catalogue's adopted mass"
    )
    uniform: bool = setting(True, description="With `catalogue`: whether to keep only uniformly targeted quasars")
    max_mass_error: float = setting(
        0.5,
        gt=0,
        allow_infinite=True,
        unit="dex",
        description="With `catalogue`: rows with a larger black-hole mass error are excluded",
    )

    @property
    def constants(self) -> dict[str, float]:
        """The columns that are set to a single number. The errors of x and y have the names that mocks take."""
        renamed = {}
        for name, value in super().constants.items():
            axis, separator, side = name.partition("_err")
            renamed[AXIS_COLUMNS.get(axis, axis) + separator + side] = value
        return renamed

    def __check_init__(self) -> None:
        for name, condition in self.where.items():
            _check_condition(condition, f"where.{name}")
        for field in dataclasses.fields(self):
            if field.name in PRESET_KEYS and not self.catalogue and getattr(self, field.name) != field.default:
                raise InputError("applies only with `catalogue`. For another table, use `where`.", field.name)


def _check_condition(condition: object, key: str) -> None:
    if is_range(condition):
        is_valid = condition[0] <= condition[1]
    elif isinstance(condition, list | tuple):
        is_valid = len(condition) > 0 and all(isinstance(item, str) for item in condition)
    else:
        is_valid = isinstance(condition, str | int | float)
    if not is_valid:
        raise InputError(f"must be one value, [low, high], or a list of strings; got {condition!r}.", key)
