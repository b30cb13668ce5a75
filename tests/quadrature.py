"""The relation model's likelihood by brute force, in NumPy and SciPy. It shares no code with jaxsel.

    log_likelihood(config, columns)                             # at the fixed and start values
    log_likelihood(config, columns, {"relation.alpha": 8.4})    # with some of them replaced
    compute_object_terms(config, columns)                       # the terms of that sum, each accurate to 1e-5

`config` is a config as a dict, with every number written out: no published `name`, no `samples`, and tables as dicts
of lists. `survey.i_mag` needs `survey.k_correction`. `columns` is a dict of arrays or numbers under jaxsel's names,
and holds only rows that pass the survey's cuts. An unmeasured value is an upper limit at infinity.
"""

import copy
import functools
from typing import NamedTuple

import numpy as np
from scipy import integrate, interpolate, optimize, special

LN10 = np.log(10)
NODES, WEIGHTS = np.polynomial.legendre.leggauss(8)
EDGE_OFFSETS = np.array([-7, -3.5, -1.5, 0, 1.5, 3.5, 7])  # panel edges about a feature, in its widths
MAX_RANGE = (-300.0, 300.0)

# Of each method: the factors that it sets to 1, and the measurements that its denominator integrates out.
METHODS = {
    "joint": ("", "KB"),
    "joint_forward": ("", "B"),
    "forward": ("", "B"),
    "inverse": ("", "K"),
    "forward_approx": ("Φ", "B"),
    "inverse_approx": ("AΩ", "K"),
    "simple": ("ΦAΩ", "B"),
    "simple_inverse": ("ΦAΩ", "K"),
}


def log_likelihood(config, columns, values=None):
    return compute_object_terms(config, columns, values).sum()


def compute_object_terms(config, columns, values=None):
    config = assign_values(config, values or {})
    table = np.broadcast_arrays(*(np.atleast_1d(np.asarray(column, float)) for column in columns.values()))
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*table, strict=True)]
    with np.errstate(divide="ignore", over="ignore", under="ignore"):
        return np.array([compute_object_term(config, row) for row in rows])


def assign_values(config, values):
    """Return a copy of the config with `values` in it, by dotted key, and other free parameters at their start."""

    def replace_starts(item):
        if not isinstance(item, dict):
            return copy.copy(item)
        return item["start"] if "start" in item else {key: replace_starts(value) for key, value in item.items()}

    config = replace_starts(config)
    for name, value in values.items():
        *path, key = name.split(".")
        functools.reduce(lambda table, step: table.setdefault(step, {}), path, config)[key] = value
    return config


def compute_object_term(config, row):
    method, survey, z = config.get("method", "joint"), config.get("survey", {}), row.get("z", 0.0)
    omitted, integrated_out = METHODS[method]
    if method == "simple" and row.get("host_is_limit"):
        return 0.0
    if "log_lbol" not in row and "log_edd" in row:
        row = row | {"log_lbol": row["log_mbh"] + row["log_edd"] + 38.1}

    error, (min_mass, max_mass) = config["mass_error"], survey.get("log_mbh_range", (-np.inf, np.inf))
    if "fwhm_min" in survey:
        min_mass = max(min_mass, row["log_mbh"] - 2 * np.log10(row["fwhm"] / survey["fwhm_min"]))
    k, k_acceptance = build_measurement(row, "host", survey.get("log_host_range", (-np.inf, np.inf)))
    b, b_acceptance = build_measurement(row, "mbh", (min_mass, max_mass), error["scatter"], error.get("bias", 0.0))
    if row.get("host_is_limit") and (confidence := config.get("data", {}).get("limit_confidence")):
        k = LogFunction(
            lambda s: np.log(np.where(s < row["log_host"], confidence, 1 - confidence)), edges=(row["log_host"],)
        )

    phi = ONE if "Φ" in omitted or "hosts" not in config else build_host_function(config["hosts"], z)
    numerator = denominator = ONE if "A" in omitted else build_active_fraction(config.get("active_fraction", {}))
    eddington, log_completeness = config.get("eddington", {}), 0.0
    if "mean_z" in eddington:
        eddington = eddington | {"mean": eddington["mean"] + eddington["mean_z"] * np.log10((1 + z) / 1.6)}
    if "log_lbol_err" in row:  # only for Gaussian ratios without a range; extension_quadrature has the rest
        eddington = eddington | {"width": np.hypot(eddington["width"], row["log_lbol_err"])}
    if "Ω" not in omitted and eddington.get("kind") != "none":
        completeness = build_completeness(survey, row) if method != "joint" or "log_lbol" not in row else None
        if method == "joint_forward":
            numerator, denominator = (
                numerator * build_luminosity_density(eddington, row),
                denominator * build_detection_probability(eddington, completeness),
            )
            log_completeness = completeness.log(np.array([row["log_lbol"]]))[0]
        elif method == "joint":
            numerator = denominator = numerator * (
                build_detection_probability(eddington, completeness)
                if completeness
                else build_luminosity_density(eddington, row)
            )
        else:
            numerator = denominator = numerator * build_completeness_at_ratio(eddington, completeness, row)

    line = evaluate_relation(config["relation"], z)
    host, mass = k_acceptance if "K" in integrated_out else k, b_acceptance if "B" in integrated_out else b
    return (
        log_completeness
        + log_integral(phi * k, line, numerator * b)
        - log_integral(phi * host, line, denominator * mass)
    )


class LogFunction(NamedTuple):
    """A function by its logarithm. It is zero outside `low` and `high`, and a delta function if they are equal."""

    log: object
    low: float = -np.inf
    high: float = np.inf
    edges: tuple = ()  # where it is not smooth, or changes quickly

    def __mul__(self, other):
        low, high = max(self.low, other.low), min(self.high, other.high)
        return LogFunction(lambda x: self.log(x) + other.log(x), low, high, (*self.edges, *other.edges))


ONE = LogFunction(np.zeros_like)


def log_normal(x, mean, width):
    return -0.5 * ((x - mean) / width) ** 2 - np.log(width * np.sqrt(2 * np.pi))


def log_schechter(x, log_knee, slope, cutoff=1.0):
    return LN10 * (slope + 1) * (x - log_knee) - 10.0 ** np.minimum(cutoff * (x - log_knee), 200)


def interpolate_table(x, log_y):
    """Return the cubic Hermite interpolant with finite-difference slopes, extrapolated linearly."""
    slopes = np.gradient(log_y, x)
    spline = interpolate.CubicHermiteSpline(x, log_y, slopes)

    def log(points):
        inside = np.clip(points, x[0], x[-1])
        return LN10 * (spline(inside) + (points - inside) * np.where(points < x[0], slopes[0], slopes[-1]))

    return LogFunction(log, edges=tuple(x))


def evaluate_relation(keys, z):
    """Return the intercept at s = 0, the slope and the scatter."""
    beta = keys["beta"] + keys.get("beta_z", 0) * np.log10(1 + z)
    intercept = keys["alpha"] - beta * keys["pivot"] + keys.get("gamma", 0) * np.log10(1 + z)
    return intercept, beta, keys["sigma"] * (1 + z) ** keys.get("sigma_z", 0)


def build_host_function(keys, z):
    """Return the host function Φ(s)."""
    kind, shift = keys.get("kind", "schechter"), keys.get("shift", 0.0)
    if kind == "gaussian":
        mean, width = keys["mean"] + shift, keys["width"]
        return LogFunction(lambda s: log_normal(s, mean, width), edges=tuple(mean + width * EDGE_OFFSETS))
    if kind == "table":
        return interpolate_table(np.add(keys["table"]["log_host"], shift), keys["table"]["log_density"])
    if kind == "binned_schechter":
        knee, slope = (np.interp(z, keys["table"]["z"], keys["table"][key]) for key in ("log_knee", "slope"))
    else:
        knee, slope = (np.polyval([*keys.get(f"{key}_z", ())[::-1], keys[key]], z) for key in ("log_knee", "slope"))
    knee, cutoff = knee + shift, keys.get("cutoff", 1.0)

    def log(s):
        first = log_schechter(s, knee, slope, cutoff)
        if kind != "double_schechter":
            return first
        return np.logaddexp(first, LN10 * keys["log_ratio"] + log_schechter(s, knee, keys["second_slope"]))

    return LogFunction(log, edges=tuple(knee + np.array([-2, -1, 0, 0.5, 1, 1.5]) / cutoff))


def build_active_fraction(keys):
    """Return the active fraction A(μ)."""
    if keys.get("kind") == "table":
        return interpolate_table(np.array(keys["table"]["log_mbh"]), keys["table"]["log_fraction"])
    return LogFunction(lambda mu: LN10 * keys.get("slope", 0.0) * (mu - 8))


def build_measurement(row, axis, kept_range, scatter=0.0, bias=0.0):
    """Return the likelihood and the acceptance of one axis: K and K°, or B and B°."""
    value, (low, high) = row[f"log_{axis}"] - bias, np.subtract(kept_range, bias)
    symmetric_error = row.get(f"log_{axis}_err", 0.0)
    lower, upper = (np.hypot(row.get(f"log_{axis}_err_{side}", symmetric_error), scatter) for side in ("lo", "hi"))
    mean = (lower + upper) / 2
    if row.get(f"{axis}_is_limit"):
        return build_window(low, value, mean), build_window(low, high, mean)
    if mean == 0:
        return LogFunction(np.zeros_like, value, value), build_window(low, high, mean)

    def log(x):
        width = np.maximum(np.where(x < value, lower, upper), 1e-30)
        return -0.5 * ((x - value) / width) ** 2 + np.log(2 / (np.sqrt(2 * np.pi) * (lower + upper)))

    return LogFunction(log, edges=tuple(value + EDGE_OFFSETS * np.where(EDGE_OFFSETS < 0, lower, upper))), build_window(
        low, high, mean
    )


def build_window(low, high, error):
    """Return the probability that a measurement falls between `low` and `high`."""
    if error == 0 or (np.isinf(low) and np.isinf(high)):
        return LogFunction(np.zeros_like, low, high)

    def log(x):
        a, b = (low - x) / error, (high - x) / error
        a, b = np.where(a + b > 0, -b, a), np.where(a + b > 0, -a, b)  # work in the lower tail
        return special.log_ndtr(b) + np.log(-np.expm1(special.log_ndtr(a) - special.log_ndtr(b)))

    return LogFunction(log, edges=(*(low + error * EDGE_OFFSETS), *(high + error * EDGE_OFFSETS)))


def log_eddington(keys, log_edd, mu):
    """ln p(log λ | μ), inside its range."""
    x = log_edd - keys.get("mass_slope", 0.0) * (mu - 8)
    if keys.get("kind", "gaussian") == "gaussian":
        return log_normal(x, keys["mean"], keys["width"])
    return np.log(LN10) + log_schechter(x, keys["log_knee"], keys["slope"], keys.get("cutoff", 1.0))


def list_eddington_edges(keys):
    if keys.get("kind", "gaussian") == "gaussian":
        return keys["mean"] + keys["width"] * np.arange(-9, 10, 1.5)
    return keys["log_knee"] + np.array([-40, -20, -10, -5, -3, -2, -1, -0.5, 0, 0.5, 1, 1.5, 2]) / keys.get("cutoff", 1)


def build_luminosity_density(keys, row):
    """Return E(μ), the density of the Eddington ratio that gives the object's luminosity."""
    total, (low, high) = row["log_lbol"] - 38.1, keys.get("range", (-np.inf, np.inf))
    edges = 8 + (total - 8 - list_eddington_edges(keys)) / (1 + keys.get("mass_slope", 0.0))
    return LogFunction(lambda mu: log_eddington(keys, total - mu, mu), total - high, total - low, tuple(edges))


def build_completeness_at_ratio(keys, completeness, row):
    """Return Ω(μ), the completeness at the object's Eddington ratio."""
    log_edd = row.get("log_edd", row["log_lbol"] - 38.1 - row["log_mbh"])
    offset = log_edd + 38.1
    edges = tuple(edge - offset for edge in completeness.edges)
    omega = LogFunction(
        lambda mu: completeness.log(mu + offset), completeness.low - offset, completeness.high - offset, edges
    )
    return omega * LogFunction(lambda mu: log_eddington(keys, log_edd, mu)) if keys.get("mass_slope") else omega


def build_detection_probability(keys, completeness):
    """Return the detection probability D(μ) = ∫ completeness · p(log λ | μ) dlog λ."""
    (low, high), mass_slope, shape = (
        keys.get("range", (-np.inf, np.inf)),
        keys.get("mass_slope", 0.0),
        list_eddington_edges(keys),
    )

    def log(mu):
        mu = mu[:, None]
        first, last = np.maximum(low, completeness.low - 38.1 - mu), np.minimum(high, completeness.high - 38.1 - mu)
        first, last = np.maximum(first, -60), np.minimum(last, 600)
        tails = np.geomspace(1e-3, 3, 9)  # a limit far out in a tail holds all the weight next to it
        edges = [
            first,
            last,
            first + tails,
            last - tails,
            shape + mass_slope * (mu - 8),
            np.array(completeness.edges) - 38.1 - mu,
        ]
        log_edd, log_weights = build_panel_rule(np.sort(np.clip(np.hstack(edges), first, np.maximum(first, last))))
        return log_sum_exp(
            log_weights + log_eddington(keys, log_edd, mu) + completeness.log(log_edd + mu + 38.1), axis=1
        )

    ends = [end - 38.1 for end in (completeness.low, completeness.high) if np.isfinite(end)]
    edges = [8 + (end - 8 - x) / (1 + mass_slope) for end in ends for x in shape]
    edges += [end - ratio for end in ends for ratio in (low, high)]
    return LogFunction(log, completeness.low - 38.1 - high, completeness.high - 38.1 - low, tuple(edges))


@functools.cache
def luminosity_distance(z):
    """Return the luminosity distance in cm."""
    path = integrate.quad(lambda x: (0.3 * (1 + x) ** 3 + 0.7) ** -0.5, 0, z)[0]
    return (1 + z) * path * 299792.458 / 70 * 3.0856775814913674e24


def convert_magnitude_to_log_lbol(magnitude, band, z=None, survey=None):
    """Return log L_bol, with the bolometric correction of Richards et al. 2006."""
    if band == "i_mag":
        k = np.interp(z, survey["k_correction"]["z"], survey["k_correction"]["k_correction"])
        magnitude = magnitude - 5 * np.log10(luminosity_distance(z) / 3.0856775814913674e19) - k
    return 35.20 - 0.4 * (magnitude - 1.486 * (band == "abs_1450_mag")) + np.log10(5.62)


def convert_flux_to_log_lbol(flux, band, z, photon_index=2.0):
    c1, c2 = {"soft": (5.712, 17.67), "hard": (4.073, 12.60)}[band]
    l_band = 4 * np.pi * luminosity_distance(z) ** 2 * flux * (1 + z) ** (photon_index - 2)

    def compute_residual(log_lbol):
        x = 10**log_lbol / 3.828e43
        return log_lbol - np.log10(l_band * (c1 * x**-0.0255 + c2 * x**0.2775))

    return optimize.brentq(compute_residual, 35, 55)


def build_completeness(survey, row):
    """Return the completeness against log L_bol. A table is bilinear, and must not drop abruptly to zero."""
    z = row.get("z")
    completeness = LogFunction(
        np.zeros_like, max(survey.get("log_lbol_min", -np.inf), row.get("log_lbol_min", -np.inf))
    )
    for band in {"i_mag", "abs_i_mag", "abs_1450_mag"} & survey.keys():
        completeness *= LogFunction(
            np.zeros_like, *(convert_magnitude_to_log_lbol(end, band, z, survey) for end in survey[band][::-1])
        )
    for band in ("soft", "hard"):
        if flux := survey.get(f"{band}_flux_min"):
            completeness *= LogFunction(
                np.zeros_like, convert_flux_to_log_lbol(flux, band, z, survey.get("photon_index", 2.0))
            )
    if completeness_config := survey.get("completeness"):
        redshifts, magnitudes, fractions = (
            np.array(completeness_config["table"][key]) for key in ("z", "magnitude", "completeness")
        )
        steps, order = np.unique(magnitudes)[::-1], np.argsort(redshifts)
        at_z = [np.interp(z, *(c[order][magnitudes[order] == step] for c in (redshifts, fractions))) for step in steps]
        knots = convert_magnitude_to_log_lbol(steps, completeness_config["magnitude"], z, survey)
        completeness *= LogFunction(
            lambda log_lbol: np.log(np.interp(log_lbol, knots, at_z)), knots[0], edges=tuple(knots)
        )
    return completeness


def log_integral(a, line, b):
    """ln I[a, b], by a product of Gauss–Legendre rules over the box that holds the integrand."""
    intercept, beta, sigma = line
    if a.low > a.high or b.low > b.high:
        return -np.inf
    box = [tuple(np.clip([f.low, f.high], *MAX_RANGE)) for f in (a, b)]
    while True:
        s, mu = (list_panel_edges(f, *ends, 40) for f, ends in zip((a, b), box, strict=True))
        log_a, log_b, distance = a.log(s), b.log(mu), np.abs(mu - intercept - beta * s[:, None])
        best = np.max(log_a[:, None] + log_b - 0.5 * (distance / sigma) ** 2)
        # Keep a point if the integrand could be significant anywhere between its neighbours.
        nearest = np.maximum(distance - (abs(beta) * np.ptp(s) + np.ptp(mu)) / 40, 0)
        active_mask = (
            compute_neighbour_maximum(log_a)[:, None] + compute_neighbour_maximum(log_b) - 0.5 * (nearest / sigma) ** 2
            >= best - 20
        )
        previous_box, box = (
            box,
            [(x[mask][0], x[mask][-1]) for x, mask in ((s, active_mask.any(1)), (mu, active_mask.any(0)))],
        )
        if np.all(np.diff(box) >= 0.7 * np.diff(previous_box)):
            break
    assert np.max(np.abs(box)) < MAX_RANGE[1], "the integral diverges"

    def build_rule(f, low, high, gain):
        if low == high:
            return np.array([low]), f.log(np.array([low]))
        x, log_weights = build_panel_rule(
            list_panel_edges(f, low, high, int(max(8, (high - low) * gain / (2 * sigma))))
        )
        return x, log_weights + f.log(x)

    (s, log_a), (mu, log_b) = build_rule(a, *box[0], abs(beta)), build_rule(b, *box[1], 1)
    blocks = np.array_split(np.arange(len(s)), 1 + len(s) * len(mu) // 50_000)
    return log_sum_exp(
        np.array(
            [log_sum_exp(log_a[i, None] + log_b + log_normal(mu, intercept + beta * s[i, None], sigma)) for i in blocks]
        )
    )


def list_panel_edges(f, low, high, count):
    return np.unique(np.clip([*np.linspace(low, high, count + 1), *f.edges], low, high))


def compute_neighbour_maximum(values):
    padded = np.concatenate([values[:1], values, values[-1:]])
    return np.maximum(values, np.maximum(padded[:-2], padded[2:]))


def build_panel_rule(edges):
    """Return the nodes and the logarithms of their weights, along the last axis."""
    half, shape = np.diff(edges)[..., None] / 2, (*edges.shape[:-1], -1)
    return (edges[..., :-1, None] + half * (NODES + 1)).reshape(shape), np.log(half * WEIGHTS).reshape(shape)


def log_sum_exp(terms, axis=None):
    maximum = np.maximum(terms.max(axis, keepdims=True), -1e300)
    return np.squeeze(maximum, axis) + np.log(np.exp(terms - maximum).sum(axis))
