"""The error of virial masses, which can differ between the emission lines that they were measured from."""

import itertools
from collections.abc import Mapping
from typing import Self

import numpy as np

from jaxsel.errors import InputError, UnknownNameError, suggest_name
from jaxsel.numerics.arrays import AnyArray, FloatLike, get_namespace
from jaxsel.parts import limits
from jaxsel.parts.base import Number, Part, Range, parameter, setting
from jaxsel.parts.mass_error import MassError
from jaxsel.parts.tree import assign_values

PIVOT_LUMINOSITY = 44.67
LINE_COLUMN = "line"
# Rows are numeric, so they identify a line by its rest wavelength in Å.
LINE_WAVELENGTHS = {"civ": 1549, "mgii": 2799, "hbeta": 4861, "halpha": 6563, "pabeta": 12818, "paalpha": 18751}
ERROR_KEYS = ("scatter", "bias", "luminosity_slope")
SCATTER_HINT = "Virial masses typically have a scatter of 0.3–0.4 dex, and leaving it out biases the fit. Give it."


class LineMassError(Part):
    """The error of the masses from one emission line. An omitted key takes its value from `mass_error`."""

    scatter: Number = parameter(
        None, bounds=(0.1, 1), gt=0, le=limits.MAX_SCATTER, unit="dex", description="This line's `scatter`."
    )
    bias: Number = parameter(None, bounds=(-2, 2), unit="dex", description="This line's `bias`.", **limits.OFFSET)
    luminosity_slope: Number = parameter(
        None, bounds=(-1, 1), description="This line's `luminosity_slope`.", **limits.SLOPE
    )
    z: Range | None = setting(
        None,
        description="Redshifts [low, high) at which masses come from this line. Mocks need it, and so does a table "
        "without the column `line`.",
        **limits.REDSHIFT,
    )


class VirialMassError(MassError):
    """The error of virial masses, whose bias can depend on the quasar's luminosity."""

    scatter: Number = parameter(
        None,
        bounds=(0.1, 1),
        gt=0,
        le=limits.MAX_SCATTER,
        unit="dex",
        description="The standard deviation of the measured log mass at a given true mass and luminosity. It is "
        "required, unless each of `lines` has its own.",
    )
    luminosity_slope: Number = parameter(
        0.0,
        bounds=(-1, 1),
        description=f"The increase of the bias for each dex of the quasar's log_l2500 above {PIVOT_LUMINOSITY}.",
        **limits.SLOPE,
    )
    lines: dict[str, LineMassError] = setting(
        default_factory=dict,
        description=f"A separate error for each emission line in the sample: {', '.join(LINE_WAVELENGTHS)}.",
    )

    def __check_init__(self) -> None:
        for name in sorted(self.lines.keys() - LINE_WAVELENGTHS.keys()):
            raise UnknownNameError(f"unknown line. {suggest_name(name, LINE_WAVELENGTHS)}", f"lines.{name}")
        ranges = sorted((line.z, name) for name, line in self.lines.items() if line.z)
        for (first, first_name), (second, second_name) in itertools.pairwise(ranges):
            if second[0] < first[1]:
                raise InputError(f"overlaps that of {first_name}, {list(first)}.", f"lines.{second_name}.z")

    def check_scatter(self) -> None:
        """Raise InputError if the masses of any line have no scatter."""
        if vars(self)["scatter"] is None and "scatter" not in self.list_unused_keys():
            raise InputError(f"is required. {SCATTER_HINT}", "mass_error.scatter")

    def list_unused_keys(self) -> list[str]:
        """Return the keys that every line overrides."""
        tables = [vars(line) for line in self.lines.values()]
        return [key for key in ERROR_KEYS if tables and all(table[key] is not None for table in tables)]

    @property
    def wavelengths(self) -> np.ndarray:
        """The wavelengths of `lines`, in ascending order."""
        return np.sort([float(LINE_WAVELENGTHS[name]) for name in self.lines])

    def identify_lines(self, rows: Mapping[str, AnyArray]) -> AnyArray:
        """Return the wavelength of each row's line, from its column or else from its redshift; 0 if it has none."""
        if LINE_COLUMN in rows:
            return rows[LINE_COLUMN]
        z = rows["z"]
        wavelength = get_namespace(self, z).zeros_like(z)
        for name, line in self.lines.items():
            if line.z:
                wavelength = wavelength + LINE_WAVELENGTHS[name] * ((z >= line.z[0]) & (z < line.z[1]))
        return wavelength

    def select_line(self, wavelength: FloatLike) -> Self:
        """Return the error of the line with this `wavelength`. For an array, each of its numbers is an array."""
        xp = get_namespace(self, wavelength)
        values: dict[str, AnyArray] = {}
        for name, line in self.lines.items():
            for key in ERROR_KEYS:
                if (own := getattr(line, key)) is not None:
                    other = values.get(key, getattr(self, key))
                    values[key] = xp.where(wavelength == LINE_WAVELENGTHS[name], own, own if other is None else other)
        return assign_values(self, values)

    def select_rows(self, rows: Mapping[str, AnyArray]) -> Self:
        """Return the error of each row."""
        return self.select_line(self.identify_lines(rows)) if self.lines else self

    def compute_bias(self, log_l: FloatLike) -> FloatLike:
        """Return the mean of the measured minus the true log mass, at the quasar luminosity `log_l`."""
        return self.bias + self.luminosity_slope * (log_l - PIVOT_LUMINOSITY)
