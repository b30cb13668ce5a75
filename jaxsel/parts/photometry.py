"""Conversions between luminosities, magnitudes and fluxes, computed with NumPy."""

import dataclasses
import math

import numpy as np
from numpy.typing import ArrayLike

from jaxsel.errors import InputError
from jaxsel.numerics.arrays import Columns
from jaxsel.parts.base import Range
from jaxsel.parts.cosmology import Cosmology

# The luminosity columns, with their plausible ranges. The first that a table has is used.
LUMINOSITY_COLUMNS: tuple[tuple[str, Range], ...] = (
    ("log_lbol", (36.0, 50.0)),
    ("log_l2500", (35.0, 49.5)),
    ("log_l3000", (35.0, 49.5)),
    ("log_l5100", (35.0, 49.5)),
    ("log_l1450", (35.0, 49.5)),
    ("abs_i_mag", (-35.0, -5.0)),
    ("abs_1450_mag", (-35.0, -5.0)),
    ("i_mag", (8.0, 35.0)),
    ("log_lx_hard", (35.0, 49.0)),
    ("log_lx_soft", (35.0, 49.0)),
    ("log_lhalpha", (34.0, 48.0)),
)

# L_bol / λL_λ, from Richards et al. 2006, Runnoe et al. 2012, and Shen et al. 2011, which Wu & Shen 2022 follow.
BOLOMETRIC_CORRECTIONS = {
    "richards2006": {"log_l3000": 5.62, "log_l5100": 10.33},
    "runnoe2012": {"log_l1450": 4.2, "log_l3000": 5.2, "log_l5100": 8.1},
    "shen2011": {"log_l3000": 5.15, "log_l5100": 9.26},
}
DEFAULT_CORRECTION, SDSS_CORRECTION = "richards2006", "shen2011"
HALPHA_CORRECTION = 130.0  # L_bol / L(broad Hα), from Stern & Laor 2012

# Shen et al. 2020: L_bol / L_band = c₁ x^k₁ + c₂ x^k₂, with x = L_bol / 10¹⁰ L_sun. Bands of 0.5–2 and 2–10 keV.
X_RAY_CORRECTIONS = {"log_lx_soft": (5.712, -0.0255, 17.67, 0.2775), "log_lx_hard": (4.073, -0.0255, 12.60, 0.2775)}

LOG_SOLAR_LUMINOSITY = math.log10(3.828e33)  # erg/s
LOG_10_PC_SPHERE_AREA = math.log10(4 * math.pi * 3.0856775814913674e19**2)  # cm²
M1450_MINUS_MI = 1.486


def _convert_ab_magnitude(ab_magnitude: float, angstroms: float) -> float:
    return -0.4 * (ab_magnitude + 48.60) + LOG_10_PC_SPHERE_AREA + math.log10(2.99792458e18 / angstroms)


# The ultraviolet columns are linear in M_i(z=2): (the value at M_i = 0, the slope).
ULTRAVIOLET_CONVERSIONS = {
    "abs_i_mag": (0.0, 1.0),
    "abs_1450_mag": (M1450_MINUS_MI, 1.0),
    "log_l1450": (_convert_ab_magnitude(M1450_MINUS_MI, 1450), -0.4),
    "log_l2500": (_convert_ab_magnitude(2.5 * math.log10(3), 2500), -0.4),
    "log_l3000": (35.20, -0.4),
}

# A broken line with free knots, fitted by least squares to Table 4 of Richards et al. 2006. It is within 0.012 mag.
# fmt: off
K_CORRECTION = {
    "z": np.array([
        0.0, 0.025, 0.044, 0.06, 0.07, 0.084, 0.121, 0.148, 0.162, 0.173, 0.216, 0.236, 0.258, 0.273, 0.296, 0.372,
        0.45, 0.635, 0.706, 0.753, 0.912, 1.162, 1.418, 1.513, 1.846, 2.163, 2.532, 2.753, 3.405, 3.555, 4.199, 4.42,
        4.515, 4.743, 4.84, 5.0,
    ]),
    "k_correction": np.array([
        0.598, 0.564, 0.434, 0.268, 0.201, 0.158, 0.154, 0.173, 0.251, 0.189, 0.202, 0.234, 0.4, 0.458, 0.47, 0.405,
        0.258, 0.19, 0.247, 0.241, 0.143, -0.089, -0.184, -0.262, -0.285, -0.216, -0.2, -0.308, -0.337, -0.414, -0.385,
        -0.316, -0.354, -0.571, -0.576, -0.51,
    ]),
}
# fmt: on


@dataclasses.dataclass(frozen=True)
class Photometry:
    """The assumptions that relate the luminosity columns to each other.

    Args:
        cosmology: Gives the distance modulus.
        bolometric_correction: "richards2006", "runnoe2012" or "shen2011".
        k_table: Arrays `z` and `k_correction` that replace the built-in i-band K-correction.
        halpha_correction: L_bol / L(broad Hα).
    """

    cosmology: Cosmology = dataclasses.field(default_factory=Cosmology)
    bolometric_correction: str = DEFAULT_CORRECTION
    k_table: Columns | None = None
    halpha_correction: float = HALPHA_CORRECTION

    def convert(self, values: ArrayLike, source: str, target: str, z: ArrayLike | None = None) -> np.ndarray:
        """Convert between two luminosity columns.

        Args:
            values: The values of the column `source`.
            source: A luminosity column, such as "i_mag", "log_l2500" or "log_lbol".
            target: The luminosity column to convert to.
            z: The redshifts. Only "i_mag" needs them.

        Returns:
            The values of the column `target`.

        Raises:
            InputError: If "i_mag" is converted and `z` is missing, not positive, or has no K-correction.
        """
        values = np.asarray(values, float)
        if source == target:
            return values
        if source == "i_mag":
            return self.convert(values - self._compute_magnitude_offset(z), "abs_i_mag", target)
        if target == "i_mag":
            return self.convert(values, source, "abs_i_mag") + self._compute_magnitude_offset(z)
        if source in ULTRAVIOLET_CONVERSIONS and target in ULTRAVIOLET_CONVERSIONS:
            (zero, slope), (new_zero, new_slope) = ULTRAVIOLET_CONVERSIONS[source], ULTRAVIOLET_CONVERSIONS[target]
            return new_zero + new_slope * (values - zero) / slope
        if source in X_RAY_CORRECTIONS:
            # The correction has no closed inverse, but is so smooth that a table inverts it to 10⁻⁶ dex.
            grid = np.linspace(25, 60, 3501)
            return self.convert(np.interp(values, _convert_to_x_ray(grid, source), grid), "log_lbol", target)
        if source != "log_lbol":
            band, log_factor = self._find_corrected_band(source)
            return self.convert(self.convert(values, source, band) + log_factor, "log_lbol", target)
        if target in X_RAY_CORRECTIONS:
            return _convert_to_x_ray(values, target)
        band, log_factor = self._find_corrected_band(target)
        return self.convert(values - log_factor, band, target)

    def x_ray_luminosity(self, flux: float, z: np.ndarray, photon_index: float) -> np.ndarray:
        """Return log L in the rest-frame band, of a power law with this flux in the observed band, in erg/cm²/s."""
        return self.compute_line_luminosity(flux, z) + (photon_index - 2) * np.log10(1 + z)

    def compute_line_luminosity(self, flux: float, z: np.ndarray) -> np.ndarray:
        """Return log L of an emission line with this flux, in erg/cm²/s."""
        return math.log10(flux) + LOG_10_PC_SPHERE_AREA + 0.4 * self.cosmology.distance_modulus(z)

    @property
    def k_range(self) -> Range:
        """The redshifts that have a K-correction."""
        z = (self.k_table or K_CORRECTION)["z"]
        return float(np.min(z)), float(np.max(z))

    def k_correction(self, z: ArrayLike) -> np.ndarray:
        """Return K(z) in M_i(z=2) = i − DM(z) − K(z)."""
        z, (low, high) = np.asarray(z, float), self.k_range
        if (outside := z[(z < low) | (z > high)]).size:
            raise InputError(
                f"the i-band K-correction covers z = {low:g} to {high:g}, not {outside.max():g}. Narrow survey.z, "
                "give a table of z and k_correction that goes further, or use absolute magnitudes.",
                "survey.k_correction",
            )
        table = self.k_table or K_CORRECTION
        order = np.argsort(table["z"])
        return np.interp(z, np.take(table["z"], order), np.take(table["k_correction"], order))

    def _compute_magnitude_offset(self, z: ArrayLike | None) -> np.ndarray:
        if z is None or np.any(np.asarray(z) <= 0):
            raise InputError("an apparent magnitude needs a redshift above 0 for every object.", "data.columns.z")
        return self.k_correction(z) + self.cosmology.distance_modulus(z)

    def _find_corrected_band(self, column: str) -> tuple[str, float]:
        """Return the band through which `column` is converted to L_bol, and the log of its correction."""
        factors = BOLOMETRIC_CORRECTIONS[self.bolometric_correction] | {"log_lhalpha": self.halpha_correction}
        band = "log_l1450" if column == "abs_1450_mag" else column
        if band not in factors and column in ULTRAVIOLET_CONVERSIONS:
            band = "log_l3000"
        return band, math.log10(factors[band])


def _convert_to_x_ray(log_lbol: np.ndarray, band: str) -> np.ndarray:
    c1, k1, c2, k2 = X_RAY_CORRECTIONS[band]
    x = 10 ** (log_lbol - 10 - LOG_SOLAR_LUMINOSITY)
    return log_lbol - np.log10(c1 * x**k1 + c2 * x**k2)
