"""The population model by brute force, from the tables of a config. It shares no code with jaxsel."""

import functools

import numpy as np
from astropy import constants
from astropy.cosmology import FlatLambdaCDM
from scipy.integrate import simpson
from scipy.interpolate import CubicSpline, RectBivariateSpline, RegularGridInterpolator
from scipy.stats import norm

C, H, K, SIGMA = (x.cgs.value for x in (constants.c, constants.h, constants.k_B, constants.sigma_sb))
MIN_LOG_EFFICIENCY, MAX_LOG_EFFICIENCY = np.log10([0.038, 0.42])
LOG_NU_AREA = np.log10(C / 2500e-8 * 4 * np.pi * (10 * constants.pc.cgs.value) ** 2)


def thin_disc(mu, log_edd, efficiency, f=1.7, cos_i=0.8):
    """Return log νL_ν at 2500 Å, for arrays of log λ."""
    r_g, nu = constants.GM_sun.cgs.value * 10**mu / C**2, C / 2500e-8
    rate = 10 ** (np.asarray(log_edd)[..., None] + 38.1 + mu) / (efficiency * C**2)
    r_in = 2 / (3 * (1 - (1 - efficiency) ** 2))
    a = np.sqrt(r_in) * (4 - np.sqrt(3 * r_in - 2)) / 3
    r = r_in + np.geomspace(1e-4, 1e8, 301)
    x, x0, roots = np.sqrt(r), np.sqrt(r_in), np.roots([1, 0, -3, 2 * a]).real
    q = x - x0 - 1.5 * a * np.log(x / x0)
    for i in range(3):
        xi, xj, xk = np.roll(roots, i)
        q -= 3 * (xi - a) ** 2 / (xi * (xi - xj) * (xi - xk)) * np.log((x - xi) / (x0 - xi))
    temperature = (3 * rate * C**2 * q / (8 * np.pi * r_g**2 * x**4 * (x**3 - 3 * x + 2 * a)) / SIGMA) ** 0.25
    planck = 2 * H * nu**3 / C**2 / np.expm1(np.minimum(H * nu / (K * f * temperature), 600))
    return np.log10(8 * np.pi**2 * cos_i * nu / f**4 * r_g**2 * simpson(planck * r * (r - r_in), x=np.log(r - r_in)))


@functools.cache
def _build_splines(f):
    """Return splines of l − 2μ against log ε and log λ − μ, and its inverse."""
    e, y, h = (
        np.linspace(MIN_LOG_EFFICIENCY, MAX_LOG_EFFICIENCY, 60),
        np.linspace(-15, -1, 100),
        np.linspace(21, 32, 150),
    )
    table = np.array([thin_disc(0, y, 10**log_efficiency, f, 1) for log_efficiency in e])
    inverse = [CubicSpline(row, y)(h.clip(row[0], row[-1])) for row in table]
    return RectBivariateSpline(e, y, table), RectBivariateSpline(e, h, inverse)


def _build_cells(low, high, count):
    edges = np.linspace(low, high, count + 1)
    return edges, (edges[1:] + edges[:-1]) / 2, edges[1] - edges[0]


class Oracle:
    def __init__(self, config):
        self.config = config
        disc = config.get("disc", {})
        self.is_thin_disc = disc.get("kind", "novikov_thorne") == "novikov_thorne"
        self.correction = disc.get("bolometric_correction")
        self.f, self.cos_i = disc.get("colour_correction", 1.7), disc.get("cos_i", 0.8)

    def list_offsets(self, count):
        """Return the efficiency's offsets and their weights, from `count` panels."""
        scatter = self.config.get("efficiency", {}).get("scatter", 0)
        if not scatter:
            return [(0, 1)]
        (_, midpoints, step), (nodes, weights) = _build_cells(-7, 7, count), np.polynomial.legendre.leggauss(3)
        normal = midpoints[:, None] + nodes * step / 2
        return zip(scatter * normal.ravel(), (norm.pdf(normal) * weights * step / 2).ravel(), strict=True)

    def log_efficiency(self, mu, offset):
        p = self.config.get("efficiency", {"log_norm": -1, "slope": 0})
        return np.clip(p["log_norm"] + p["slope"] * (mu - 8) + offset, MIN_LOG_EFFICIENCY, MAX_LOG_EFFICIENCY)

    def compute_luminosity(self, mu, log_edd, e):
        if self.correction:
            return np.log10(10 ** (mu + log_edd + 38.1) / self.correction)
        if self.is_thin_disc:
            return _build_splines(self.f)[0].ev(e, log_edd - mu) + 2 * mu + np.log10(self.cos_i)
        scale = np.log10(self.cos_i / 0.8) - 4 / 3 * np.log10(self.f / 1.7)
        return 44.67 + 4 / 3 * (mu - 8) + 2 / 3 * (log_edd + 0.5) - 2 / 3 * (e + 1) + scale

    def compute_eddington(self, mu, log_l, e):
        if self.correction:
            return log_l - self.compute_luminosity(mu, 0, e), 1
        if self.is_thin_disc:
            inverse, h = _build_splines(self.f)[1], log_l - 2 * mu - np.log10(self.cos_i)
            return inverse.ev(e, h) + mu, inverse.ev(e, h, dy=1)
        return 1.5 * (log_l - self.compute_luminosity(mu, 0, e)), 1.5

    def compute_density(self, mu, log_edd, z=0.6):
        """Return n without the density evolution."""
        p, q, t = self.config["black_holes"], self.config["eddington"], np.log10((1 + z) / 1.6)
        m, x = 10 ** (mu - p["log_knee"] - p.get("log_knee_z", 0) * t), log_edd - q["mass_slope"] * (mu - 8)
        cutoff = (
            (1 + m**2) ** ((p["high_slope"] - p["slope"]) / 2) if "high_slope" in p else np.exp(-(m ** p["cutoff"]))
        )
        if "mean" in q:
            ratios = norm.pdf(x, q["mean"] + q.get("mean_z", 0) * t, q["width"] * 10 ** (q.get("width_z", 0) * t))
        else:
            ratio = 10 ** (x - q["log_knee"] - q.get("log_knee_z", 0) * t)
            ratios = np.log(10) * ratio ** (q["slope"] + 1) * np.exp(-ratio)
        return np.log(10) * 10 ** p["log_norm"] * m ** (p["slope"] + 1) * cutoff * ratios

    def compute_evolution(self, z):
        return ((1 + z) / 1.6) ** self.config["black_holes"].get("evolution", 0)

    def subtract_host(self, total):
        if "host_light" not in self.config:
            return total
        x = np.maximum(total - 44, 0)
        return total - np.log10(1 + np.where(x < 1.053, 0.8052 - 1.5502 * x + 0.9121 * x**2 - 0.1577 * x**3, 0))

    def get_mass_error(self, z):
        """Return the keys of `mass_error`, overridden by those of the line at redshift `z`."""
        p = self.config["mass_error"]
        return p | next((line for line in p.get("lines", {}).values() if line["z"][0] <= z < line["z"][1]), {})

    def compute_bias(self, log_l, z=0.6):
        p = self.get_mass_error(z)
        return p.get("bias", 0) + p.get("luminosity_slope", 0) * (log_l - 44.67)

    def log_observed(self, z, log_mbh, log_l2500):
        """Return ln n_obs of one object."""
        log_l, scatter = self.subtract_host(log_l2500), self.get_mass_error(z)["scatter"]
        return np.log(
            self.integrate_over_mass(z, log_l, lambda mu: norm.pdf(log_mbh, mu + self.compute_bias(log_l, z), scatter))
        )

    def integrate_over_mass(self, z, log_l, kernel=np.ones_like):
        """Return ∫ n |∂ log λ / ∂l| kernel dμ. Each mass cell is weighted by its fraction with λ inside the range."""
        (edges, mu, step), total = _build_cells(6.5, 10.5, 3000), 0
        measured = kernel(mu)
        for offset, fraction in self.list_offsets(168):
            ends = self.compute_eddington(edges, log_l, self.log_efficiency(edges, offset))[0]
            inside = np.diff(ends.clip(-2, 0)) / np.diff(ends)
            log_edd, jacobian = self.compute_eddington(mu, log_l, self.log_efficiency(mu, offset))
            total += fraction * step * (inside * self.compute_density(mu, log_edd, z) * jacobian * measured).sum()
        return total * self.compute_evolution(z)

    def build_volume_function(self, z_power=0):
        """Return the survey volume, times the evolution and a power of z, against the quasar's luminosity."""
        survey, cosmology = self.config["survey"], FlatLambdaCDM(70, 0.3)
        (_, z, dz), (edges, total, step) = _build_cells(*survey["z"], 400), _build_cells(40, 49, 4500)
        shells = cosmology.differential_comoving_volume(z).value * dz * survey["area_deg2"] * (np.pi / 180) ** 2
        k = np.interp(z, survey["k_correction"]["z"], survey["k_correction"]["k_correction"])
        i_mag = -2.5 * (edges[:, None] - LOG_NU_AREA) - 48.60 - 2.5 * np.log10(3) + cosmology.distmod(z).value + k
        completeness = np.diff(i_mag.clip(*survey["i_mag"]), axis=0) / (-2.5 * step)
        if "completeness" in survey:
            table = survey["completeness"]["table"]
            axes = np.unique(table["z"]), np.unique(table["magnitude"])
            interpolator = RegularGridInterpolator(
                axes, np.reshape(table["completeness"], [len(axis) for axis in axes])
            )
            rows, columns = np.nonzero(completeness)
            completeness[rows, columns] *= interpolator(
                (z[columns], (i_mag[rows, columns] - 1.25 * step).clip(*axes[1][[0, -1]]))
            )
        volume = completeness @ (shells * self.compute_evolution(z) * z**z_power)
        return lambda log_l: np.interp(log_l, self.subtract_host(total), volume)

    def iter_population_cells(self, masses=800, ratios=400, offsets=14):
        """Yield cells of the parent population: μ, l, and quasars per Mpc³."""
        (_, mu, d_mu), (_, log_edd, d_edd) = _build_cells(6.5, 10.5, masses), _build_cells(-2, 0, ratios)
        mu = mu[:, None]
        density = self.compute_density(mu, log_edd) * d_mu * d_edd
        for offset, fraction in self.list_offsets(offsets):
            yield (
                mu,
                self.compute_luminosity(mu, log_edd, self.log_efficiency(mu, offset) + 0 * log_edd),
                fraction * density,
            )

    def compute_expected_count(self):
        volume = self.build_volume_function()
        return sum((density * volume(log_l)).sum() for _, log_l, density in self.iter_population_cells())

    def compute_moments(self, panel_count):
        """Return the expected sums of 1, z, l − 44, μ_obs − 8 and products of them, for a limit on log_l2500 or i."""
        survey, cosmology, moments = self.config["survey"], FlatLambdaCDM(70, 0.3), 0
        (_, mu, d_mu), (edges, log_edd, d_edd) = _build_cells(6.5, 10.5, 300), _build_cells(-2, 0, 150)
        mu, (_, midpoints, dz) = mu[:, None], _build_cells(*survey["z"], panel_count)
        log_l, ends = (self.compute_luminosity(mu, x, self.log_efficiency(mu, 0) + 0 * x) for x in (log_edd, edges))
        nodes, weights = np.polynomial.legendre.leggauss(4)
        for z, weight in zip((midpoints[:, None] + nodes * dz / 2).flat, np.tile(weights, panel_count), strict=True):
            volume = cosmology.differential_comoving_volume(z).value * survey["area_deg2"] * (np.pi / 180) ** 2
            detected = np.diff(ends.clip(self.compute_faint_limit(z), None)) / np.diff(ends)
            counts = detected * self.compute_density(mu, log_edd, z) * self.compute_evolution(z) * d_mu * d_edd
            x, y = log_l - 44, mu + self.compute_bias(log_l, z) - 8
            y2 = y**2 + self.get_mass_error(z)["scatter"] ** 2
            terms = [(counts * term).sum() for term in (1, z, x, x * z, y, y * z, y2, y2 * z, x * y)]
            moments += np.array(terms) * volume * weight * dz / 2
        return moments

    def compute_faint_limit(self, z):
        survey = self.config["survey"]
        if "i_mag" not in survey:
            return survey["log_l2500_min"]
        k = np.interp(z, survey["k_correction"]["z"], survey["k_correction"]["k_correction"])
        magnitude = survey["i_mag"][1] - FlatLambdaCDM(70, 0.3).distmod(z).value - k
        return LOG_NU_AREA - 0.4 * (magnitude + 48.60 + 2.5 * np.log10(3))
