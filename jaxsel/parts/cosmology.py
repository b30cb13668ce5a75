"""Distances and volumes, computed with NumPy."""

import functools
import math
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from jaxsel.parts.base import Part, setting

if TYPE_CHECKING:
    from astropy.cosmology import FlatLambdaCDM


class Cosmology(Part):
    """A flat universe with no radiation."""

    hubble: float = setting(70.0, ge=10, le=200, description="Hubble constant H₀.", unit="km/s/Mpc")
    omega_matter: float = setting(0.3, gt=0, le=1, description="Matter density Ω_m. Dark energy makes up the rest.")

    def distance_modulus(self, z: ArrayLike) -> np.ndarray:
        """Return m − M at redshift `z`."""
        return _build_astropy_cosmology(float(self.hubble), float(self.omega_matter)).distmod(z).value

    def volume(self, z: ArrayLike) -> np.ndarray:
        """Return dV/dz of the whole sky, in Mpc³."""
        cosmology = _build_astropy_cosmology(float(self.hubble), float(self.omega_matter))
        return 4 * math.pi * cosmology.differential_comoving_volume(z).value


@functools.lru_cache  # each takes 20 ms
def _build_astropy_cosmology(hubble: float, omega_matter: float) -> "FlatLambdaCDM":
    from astropy.cosmology import FlatLambdaCDM  # slow to import, and most relation fits do not need it

    return FlatLambdaCDM(H0=hubble, Om0=omega_matter, Tcmb0=0)
