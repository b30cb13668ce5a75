"""The `survey` table: a sample's limits in redshift, luminosity and mass."""

import math

import jax
import numpy as np

from jaxsel.errors import InputError, UnknownNameError, suggest_name
from jaxsel.numerics.arrays import Columns, get_namespace
from jaxsel.parts import limits
from jaxsel.parts.base import Part, Range, option, setting, table
from jaxsel.parts.cosmology import Cosmology
from jaxsel.parts.photometry import (
    BOLOMETRIC_CORRECTIONS,
    DEFAULT_CORRECTION,
    HALPHA_CORRECTION,
    LUMINOSITY_COLUMNS,
    Photometry,
)
from jaxsel.parts.selection import Completeness, RedshiftCurve, Selection

FULL_SKY_DEG2 = 41252.96  # deg²
TABULATED_REDSHIFTS = (1e-4, 30.0)  # over which a flux limit is tabulated, unless the survey is narrower

# Each key that limits luminosity, and the column that it is a limit on.
LIMIT_COLUMNS = {
    "log_lbol_min": "log_lbol",
    "log_l2500_min": "log_l2500",
    "i_mag": "i_mag",
    "abs_i_mag": "abs_i_mag",
    "abs_1450_mag": "abs_1450_mag",
    "soft_flux_min": "log_lx_soft",
    "hard_flux_min": "log_lx_hard",
    "log_lhalpha_min": "log_lhalpha",
    "halpha_flux_min": "log_lhalpha",
}
REDSHIFT_DEPENDENT_LIMITS = ("i_mag", "soft_flux_min", "hard_flux_min", "halpha_flux_min", "completeness")

FAINT_MAGNITUDE_LIMITS = {
    "i_mag": limits.Limits(ge=8, le=40),
    "abs_i_mag": limits.Limits(ge=-35, le=0),
    "abs_1450_mag": limits.Limits(ge=-35, le=0),
}


class Survey(Part):
    """An object must pass every limit that is given. Limits are inclusive, except the high end of `z`."""

    z: Range | None = setting(
        None, description="Redshift range [low, high). The population model requires it.", **limits.REDSHIFT
    )
    area_deg2: float | None = setting(
        None, ge=1e-6, le=FULL_SKY_DEG2 + 1, description="Area of sky. The population model requires it.", unit="deg²"
    )
    log_lbol_min: float | None = setting(
        None, ge=30, le=50, description="Minimum bolometric luminosity.", unit="log erg/s"
    )
    log_l2500_min: float | None = setting(None, ge=30, le=50, description="Minimum νL_ν at 2500 Å.", unit="log erg/s")
    i_mag: Range | None = setting(
        None,
        description="Range of apparent, dereddened SDSS i, as [bright, faint]. Write `-inf` for no bright limit. The "
        "faint limit must be from 8 to 40.",
        unit="mag",
    )
    abs_i_mag: Range | None = setting(
        None,
        description="Range of M_i(z=2), as [bright, faint]. Write `-inf` for no bright limit. The faint limit must be"
        " from −35 to 0.",
        unit="mag",
    )
    abs_1450_mag: Range | None = setting(
        None,
        description="Range of M_1450, as [bright, faint]. Write `-inf` for no bright limit. The faint limit must be "
        "from −35 to 0.",
        unit="mag",
    )
    soft_flux_min: float | None = setting(
        None, ge=1e-21, le=1e-6, description="Minimum X-ray flux at 0.5–2 keV.", unit="erg/cm²/s"
    )
    hard_flux_min: float | None = setting(
        None, ge=1e-21, le=1e-6, description="Minimum X-ray flux at 2–10 keV.", unit="erg/cm²/s"
    )
    completeness: Completeness | None = setting(
        None, description="Completeness as a function of magnitude and redshift."
    )
    log_mbh_range: Range | None = setting(
        None,
        allow_infinite=True,
        description="Cut on the measured black-hole mass, for the relation model.",
        unit="log M☉",
        **limits.POSITION,
    )
    log_host_range: Range | None = setting(
        None,
        allow_infinite=True,
        description="Cut on the measured host property, for the relation model.",
        unit="log M☉ or log km/s",
        **limits.POSITION,
    )
    fwhm_min: float | None = setting(
        None, ge=10, le=30_000, description="Minimum FWHM of the broad line, for the relation model.", unit="km/s"
    )
    photon_index: float = setting(
        2.0,
        ge=0,
        le=4,
        description="Photon index Γ of the unabsorbed power law that converts X-ray flux to luminosity.",
    )
    bolometric_correction: str | None = option(
        None,
        description='`"richards2006"`, `"runnoe2012"` or `"shen2011"`. The default is `"shen2011"` with '
        '`data.catalogue`, and otherwise `"richards2006"`.',
    )
    k_correction: Columns | None = table(
        "z",
        "k_correction",
        default=None,
        description="i-band K-correction, interpolated linearly. By default, that of Richards et al. 2006, up to z = "
        "5.",
        unit="mag",
    )
    log_lhalpha_min: float | None = setting(
        None, ge=30, le=50, description="Minimum luminosity of the broad Hα line.", unit="log erg/s"
    )
    halpha_flux_min: float | None = setting(
        None, ge=1e-23, le=1e-8, description="Minimum flux of the broad Hα line.", unit="erg/cm²/s"
    )
    halpha_correction: float = setting(
        HALPHA_CORRECTION, ge=1, le=1e5, description="L_bol / L(broad Hα). The default is from Stern & Laor 2012."
    )
    virial: tuple[float, ...] = setting(
        (),
        ge=-20,
        le=20,
        description="The masses' calibration, as [a, b] in log M = a + b (log L_bol − 44) + 2 log(FWHM / 1000 km/s). "
        "With `fwhm_min`, mocks need it, and so does a table without a `fwhm` column.",
    )

    def __check_init__(self) -> None:
        if self.virial and len(self.virial) != 2:
            raise InputError(f"must be two numbers, [a, b], not {list(self.virial)}.", "virial")
        for key, faint_limits in FAINT_MAGNITUDE_LIMITS.items():
            if magnitudes := getattr(self, key):
                limits.check_values(magnitudes[1], key, faint_limits, "the faint end")
        if self.z:
            limits.check_values(self.z[1], "z", limits.Limits(gt=TABULATED_REDSHIFTS[0]), "the high end")
        if (name := self.bolometric_correction) is not None and name not in BOLOMETRIC_CORRECTIONS:
            raise UnknownNameError(
                f"unknown name {name!r}. {suggest_name(name, BOLOMETRIC_CORRECTIONS)}", "bolometric_correction"
            )
        if (k_table := self.k_correction) and not (
            len(set(k_table["z"])) == len(k_table["z"]) > 1
            and np.isfinite(np.array([k_table["z"], k_table["k_correction"]])).all()
        ):
            raise InputError("needs finite numbers at two or more redshifts, none of them twice.", "k_correction")
        for column, allowed in (("z", limits.REDSHIFT), ("k_correction", limits.MAGNITUDE)):
            limits.check_values(k_table[column] if k_table else (), f"k_correction.{column}", allowed)
        if self.completeness and self.z:
            low, high = self.completeness.get_z_range()
            if self.z[0] < low or self.z[1] > high:
                raise InputError(f"must lie inside the completeness table's redshifts, {low:g} to {high:g}.", "z")

    @property
    def has_flux_limit(self) -> bool:
        return bool(self._limit_keys)

    @property
    def needs_z(self) -> bool:
        """Whether the limit on luminosity depends on redshift."""
        return any(key in REDSHIFT_DEPENDENT_LIMITS for key in self._limit_keys)

    def build_photometry(self, cosmology: Cosmology) -> Photometry:
        correction = self.bolometric_correction or DEFAULT_CORRECTION
        return Photometry(cosmology, correction, self.k_correction, self.halpha_correction)

    def compute_min_virial_mass[A: (np.ndarray, jax.Array)](self, log_lbol: A) -> A:
        """Return the measured log mass of a line of width `fwhm_min`, under the calibration `virial`."""
        zero_point, slope = self.virial
        xp = get_namespace(log_lbol, self.fwhm_min)
        return zero_point + slope * (log_lbol - 44) + 2 * xp.log10(xp.asarray(self.fwhm_min) / 1000)

    def check_redshifts(self, z: np.ndarray | Range | float | None, key: str) -> None:
        """Raise InputError for `key` if the flux limit is not known at the redshifts `z`, such as a mock's."""
        low, high = self._z_range
        if self.needs_z and (z is None or np.min(z) < low or np.max(z) > high):
            raise InputError(f"the survey's flux limit needs redshifts from {low:g} to {high:g}.", key)

    def build_selection(self, cosmology: Cosmology, band: str) -> Selection:
        """Return the selection on log L in `band`. Its array shapes depend on which keys are set, not their values."""
        photometry, z_range = self.build_photometry(cosmology), self._z_range
        z = RedshiftCurve.compute_nodes(z_range) if self.z or self.needs_z else None
        ends = [self._compute_limit_range(key, band, photometry, z) for key in self._limit_keys]
        low = np.max(np.broadcast_arrays(-np.inf, *(end[0] for end in ends)), axis=0)
        high = np.min(np.broadcast_arrays(np.inf, *(end[1] for end in ends)), axis=0)
        if np.all(low >= high):
            raise InputError(
                f"no luminosity passes all of {', '.join(self._limit_keys)}. Widen or remove one.", "survey"
            )

        def build_curve(values: np.ndarray) -> np.ndarray | RedshiftCurve:
            if np.ndim(values) and np.isfinite(values).all():
                return RedshiftCurve(np.array(z_range), values)
            return np.asarray(np.max(values))

        volume = (
            RedshiftCurve(np.array(z_range), cosmology.volume(z) / np.square(z)) if self.z and z is not None else None
        )
        if not self.completeness:
            return Selection(build_curve(low), build_curve(high), volume)
        zero_point = photometry.convert(0.0, band, self.completeness.magnitude, z) + np.zeros(np.shape(np.asarray(z)))
        return Selection(
            build_curve(low),
            build_curve(high),
            volume,
            self.completeness.prepare(),
            RedshiftCurve(np.array(z_range), zero_point),
        )

    def rank_luminosity_columns(self, band: str) -> list[tuple[str, Range, tuple[str, ...]]]:
        """Return each luminosity column's name, plausible range, and the columns that take precedence over it.

        `band` comes first. A column that one of the limits cuts on is always used.
        """
        plausible = dict(LUMINOSITY_COLUMNS)
        names, limited = list(dict.fromkeys([band, *plausible])), set(map(self._get_limit_column, self._limit_keys))
        return [(name, plausible[name], () if name in limited else tuple(names[:i])) for i, name in enumerate(names)]

    def select_rows(self, rows: Columns, cosmology: Cosmology, band: str) -> tuple[Columns, dict[str, np.ndarray]]:
        """Return the rows, with `band` derived if it is missing, and a mask of excluded rows for each reason."""
        rows, photometry, z = dict(rows), self.build_photometry(cosmology), rows.get("z")
        exclusions = {}
        if z is None and (self.z or self.needs_z):
            raise InputError("the survey's limits need redshifts. Name a column, or give a number.", "data.columns.z")
        if z is not None and (bounds := self.z or (self.completeness and self.completeness.get_z_range())):
            reason = "z outside survey.z" if self.z else "z outside survey.completeness"
            exclusions[reason] = (z < bounds[0]) | (z >= bounds[1] if self.z else z > bounds[1])
            # Excluded rows get a redshift that has a K-correction.
            z = np.where(exclusions[reason], np.mean(self._z_range), z)
        if z is not None and self.needs_z and np.any(z <= 0):
            raise InputError("a flux limit needs a redshift above 0 for every object.", "data.columns.z")

        source = next((name for name, _ in LUMINOSITY_COLUMNS if name in rows), None)
        if source and band not in rows:
            rows[band] = photometry.convert(rows[source], source, band, z)
        for key in self._limit_keys if source else ():
            # A cut on the limit's own column does not depend on any conversion.
            column = limit_column if (limit_column := self._get_limit_column(key)) in rows else band
            low, high = self._compute_limit_range(key, column, photometry, z)
            outside = (rows[column] < low) | (rows[column] > high)
            if key == "completeness" and self.completeness and z is not None:
                outside |= self.completeness(photometry.convert(rows[column], column, limit_column, z), z) <= 0
            exclusions[f"outside survey.{key}"] = outside
        if source and f"{band}_min" in rows:
            exclusions[f"{band} below {band}_min"] = rows[band] < rows[f"{band}_min"]
        return rows, exclusions

    def compute_luminosity_offset(self, rows: Columns, cosmology: Cosmology, band: str) -> np.ndarray | None:
        """Return each object's `band` minus the value that its selection column implies, or None if they are one."""
        limit_column = next(
            (self._get_limit_column(key) for key in self._limit_keys if self._get_limit_column(key) in rows), band
        )
        if limit_column == band:
            return None
        z = None if "z" not in rows else np.clip(rows["z"], *self._z_range)
        return rows[band] - self.build_photometry(cosmology).convert(rows[limit_column], limit_column, band, z)

    def convert_luminosity_error(self, rows: Columns, cosmology: Cosmology, band: str) -> np.ndarray | None:
        """Return the error of `band`: its own, or else that of the first luminosity column that has one, converted."""
        source = next((name for name in (band, *dict(LUMINOSITY_COLUMNS)) if f"{name}_err" in rows), None)
        if source in (None, band):
            return rows.get(f"{band}_err")
        # An apparent and an absolute magnitude have the same error, so no redshift is needed.
        column, values = ("abs_i_mag", 0.0) if source == "i_mag" else (source, rows[source])
        photometry, error = self.build_photometry(cosmology), rows[f"{source}_err"]
        low, high = (photometry.convert(values + sign * error, column, band) for sign in (-1, 1))
        return 0.5 * np.abs(high - low)

    @property
    def _limit_keys(self) -> list[str]:
        return [key for key in (*LIMIT_COLUMNS, "completeness") if getattr(self, key) is not None]

    @property
    def _z_range(self) -> Range:
        """`z`, or else every redshift at which the limits are known."""
        ranges = [TABULATED_REDSHIFTS, self.z or TABULATED_REDSHIFTS]
        if self.completeness:
            ranges.append(self.completeness.get_z_range())
        if not self.z and "i_mag" in map(self._get_limit_column, self._limit_keys):
            ranges.append(Photometry(k_table=self.k_correction).k_range)
        return max(low for low, _ in ranges), min(high for _, high in ranges)

    def _get_limit_column(self, key: str) -> str:
        return self.completeness.magnitude if self.completeness and key == "completeness" else LIMIT_COLUMNS[key]

    def _compute_limit_range(
        self, key: str, column: str, photometry: Photometry, z: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the lowest and highest value of `column` that passes the limit `key`."""
        value, limit_column = getattr(self, key), self._get_limit_column(key)
        if key == "completeness":
            bright, faint = -math.inf, value.faint_limit(z)
        elif key == "halpha_flux_min":
            bright, faint = math.inf, photometry.compute_line_luminosity(value, np.asarray(z))
        elif key.endswith("flux_min"):
            bright, faint = math.inf, photometry.x_ray_luminosity(value, np.asarray(z), self.photon_index)
        else:
            bright, faint = value if key.endswith("mag") else (math.inf, value)
        faint = photometry.convert(faint, limit_column, column, z)
        unlimited = np.array(-math.inf if column.endswith("mag") else math.inf)
        bright_end = unlimited if math.isinf(bright) else photometry.convert(bright, limit_column, column, z)
        return (bright_end, faint) if column.endswith("mag") else (faint, bright_end)
