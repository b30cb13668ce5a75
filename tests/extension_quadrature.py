"""The relation's extensions by brute force on a grid of host and mass. It shares no code with jaxsel.

`compute_log_likelihood(config, columns)` takes the same arguments as `quadrature.log_likelihood`, for the methods
`joint`, `full`, `forward` and `inverse`, with errors of at least 0.05. The relation's `kind` may be "quadratic".
"""

import numpy as np
import quadrature
from quadrature import LN10, log_normal
from scipy import special, stats

HOST_EDGES, MASS_EDGES = np.arange(3.0, 14.1, 0.2), np.arange(2.0, 15.1, 0.2)


def compute_log_likelihood(config, columns, values=None):
    config = quadrature.assign_values(config, values or {})
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*np.broadcast_arrays(*columns.values()), strict=True)]
    with np.errstate(divide="ignore", over="ignore", under="ignore"):
        return sum(compute_object_term(config, row) for row in rows)


def compute_object_term(config, row):
    method, survey = config.get("method", "joint"), config.get("survey", {})
    numerator_selection, denominator_selection, mass_edges = build_selections(config, row, method)
    host_edges = [config["relation"].get("log_break", 3.0), config["hosts"].get("log_min", 3.0)]
    (s, host_weights), (mu, mass_weights) = (
        quadrature.build_panel_rule(np.unique([*edges, *np.clip(extra, edges[0], edges[-1])]))
        for edges, extra in ((HOST_EDGES, host_edges), (MASS_EDGES, mass_edges))
    )
    host_weights = np.exp(host_weights + evaluate_host_function(config["hosts"], s, row["z"]))
    mass_weights = np.exp(mass_weights + LN10 * config.get("active_fraction", {}).get("slope", 0) * (mu - 8))

    ranges = [survey.get(f"log_{axis}_range", (-np.inf, np.inf)) for axis in ("host", "mbh")]
    measured = [get_measured_range(row, axis, ends) for axis, ends in zip(("host", "mbh"), ranges, strict=True)]
    accepted = [measured[0] if method == "forward" else ranges[0], measured[1] if method == "inverse" else ranges[1]]
    integrals = [
        host_weights
        @ (evaluate_relation(config, row, s, mu, is_numerator) * evaluate_measurements(config, row, s, mu, *ends))
        @ (mass_weights * selection(mu))
        for is_numerator, ends, selection in (
            (True, measured, numerator_selection),
            (False, accepted, denominator_selection),
        )
    ]
    return np.log(integrals[0] / integrals[1])


def evaluate_host_function(keys, s, z):
    if keys.get("kind") == "gaussian_mixture":
        terms = [LN10 * c.get("log_weight", 0) + log_normal(s, c["mean"], c["width"]) for c in keys["components"]]
        log_density = special.logsumexp(terms, axis=0)
    else:
        log_density = quadrature.build_host_function(keys, z).log(s)
    return np.where(s > keys.get("log_min", -np.inf), log_density, -np.inf)


def evaluate_relation(config, row, s, mu, observes_covariates):
    """Return the density of μ, and of the measured covariates if they are observed, given s."""
    keys, covariates = config["relation"], config.get("covariates", {})
    distance = s - keys["pivot"]
    mean = keys["alpha"] + keys["beta"] * distance + keys.get("gamma", 0) * np.log10(1 + row["z"])
    mean += keys.get("curvature", 0) * distance**2
    if "log_break" in keys:
        mean += (keys["beta_high"] - keys["beta"]) * np.maximum(s - keys["log_break"], 0)
    exponent = keys.get("sigma_host", 0) * distance
    sigma = keys["sigma"] * 10 ** (exponent / (1 + (2 * exponent) ** 4) ** 0.25)

    parts, names = list(covariates.values()), list(covariates)
    coefficients, widths = (np.array([part[key] for part in parts]) for key in ("coefficient", "width"))
    correlations = np.eye(len(names))
    for i, part in enumerate(parts):
        for other, pair in part.get("pairs", {}).items():
            correlations[i, names.index(other)] = correlations[names.index(other), i] = pair["correlation"]
    covariance = correlations * np.outer(widths, widths)
    means = np.array([part["mean"] + part["slope"] * distance for part in parts]).reshape(len(parts), len(s))
    density = np.ones_like(s)
    if names and observes_covariates:
        total = covariance + np.diag([row[f"{name}_err"] ** 2 for name in names])
        residuals = np.array([row[name] for name in names])[:, None] - means
        density, gain = stats.multivariate_normal(cov=total).pdf(residuals.T), covariance @ np.linalg.inv(total)
        means, covariance = means + gain @ residuals, covariance - gain @ covariance
    mean += coefficients @ (means - np.array([part["pivot"] for part in parts]).reshape(-1, 1))

    fraction, variance = keys.get("outlier_fraction", 0), coefficients @ covariance @ coefficients
    mixture = ((1 - fraction, sigma), (fraction, keys.get("outlier_sigma", 1) + 0 * s))
    return density[:, None] * sum(
        weight * np.exp(log_normal(mu, mean[:, None], np.sqrt(width**2 + variance)[:, None]))
        for weight, width in mixture
    )


def get_measured_range(row, axis, kept_range):
    """Return the range that a limit stands for, or a detection's value twice."""
    value, (low, high) = row[f"log_{axis}"], kept_range
    return (low if row.get(f"{axis}_is_limit") else value, high if row.get(f"{axis}_is_lower_limit") else value)


def evaluate_measurements(config, row, s, mu, host_range, mass_range):
    """Return the probability of the two ranges, which is a density in one of zero length."""
    host_error, mass_error = row["log_host_err"], np.hypot(row["log_mbh_err"], config["mass_error"]["scatter"])
    rho = row.get("error_correlation", 0) * row["log_mbh_err"] / mass_error
    a = [(end - s[:, None]) / host_error for end in host_range]
    b = [(end - mu - config["mass_error"].get("bias", 0)) / mass_error for end in mass_range]
    root = np.sqrt(1 - rho**2)

    def evaluate_given(deviate, ends, error, is_detection):
        low, high = ((end - rho * deviate) / root for end in ends)
        if is_detection:
            return stats.norm.pdf(low) / (root * error)
        return np.where(low > 0, special.ndtr(-low) - special.ndtr(-high), special.ndtr(high) - special.ndtr(low))

    is_host_detection, is_mass_detection = host_range[0] == host_range[1], mass_range[0] == mass_range[1]
    if is_host_detection:
        return stats.norm.pdf(a[0]) / host_error * evaluate_given(a[0], b, mass_error, is_mass_detection)
    if is_mass_detection:
        return stats.norm.pdf(b[0]) / mass_error * evaluate_given(b[0], a, host_error, False)
    # Both errors are a common deviate, of either sign, plus independent ones.
    share, deviates = np.sqrt(abs(rho)), np.linspace(-8, 8, 321)

    def evaluate_range(ends, sign):
        low, high = (np.ravel(end)[:, None] - sign * share * deviates for end in ends)
        return special.ndtr(high / np.sqrt(1 - share**2)) - special.ndtr(low / np.sqrt(1 - share**2))

    return evaluate_range(a, 1) * stats.norm.pdf(deviates) * 0.05 @ evaluate_range(b, np.sign(rho)).T


def build_selections(config, row, method):
    """Return the functions of μ that select the numerator and the denominator, and the masses where they step."""
    keys, error = config.get("eddington", {}), row.get("log_lbol_err", 0)
    if keys.get("kind") == "none":
        return np.ones_like, np.ones_like, []
    limit, (low, high) = config["survey"]["log_lbol_min"], keys.get("range", (-12, 5))
    if method in ("forward", "inverse"):
        edge = limit - row["log_lbol"] + row["log_mbh"]
        return *[lambda mu: mu > edge] * 2, [edge]

    def integrate_ratios(mu, kernel, first):
        """Return ∫ p(log λ | μ) kernel(log L_bol) dlog λ, from `first` up."""
        first = np.clip(first, low, high)[:, None]
        edges = first + (high - first) * np.linspace(0, 1, 121)
        log_edd, log_weights = quadrature.build_panel_rule(edges)
        density = np.exp(log_weights + quadrature.log_eddington(keys, log_edd, mu[:, None]))
        return np.sum(density * kernel(log_edd + mu[:, None] + 38.1), axis=1)

    def evaluate_luminosity_density(mu):
        if error:
            return integrate_ratios(mu, stats.norm(row["log_lbol"], error).pdf, low + 0 * mu)
        log_edd = row["log_lbol"] - 38.1 - mu
        return np.exp(quadrature.log_eddington(keys, log_edd, mu)) * (low < log_edd) * (log_edd < high)

    def evaluate_detection_probability(mu):
        if error:
            return integrate_ratios(mu, stats.norm(limit, error).cdf, low + 0 * mu)
        return integrate_ratios(mu, np.ones_like, limit - 38.1 - mu)

    edges = [log_lbol - 38.1 - end for log_lbol in (row["log_lbol"], limit) for end in (low, high)]
    denominator = evaluate_detection_probability if method == "full" else evaluate_luminosity_density
    return evaluate_luminosity_density, denominator, edges
