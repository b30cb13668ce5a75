"""Seeded random configs and samples that use any set of the relation's extensions."""

import numpy as np

from jaxsel.parts.base import Number, parameter
from jaxsel.parts.relation import Relation


class QuadraticRelation(Relation):
    kind = "quadratic"

    curvature: Number = parameter(bounds=(-2, 2))

    def compute_mean(self, s, log10_1pz):
        return super().compute_mean(s, log10_1pz) + self.curvature * (s - self.pivot) ** 2


BASE_CONFIG = {
    "model": "relation",
    "relation": {"alpha": 8.4, "beta": 1.1, "sigma": 0.35, "pivot": 11.0, "gamma": 0.3},
    "hosts": {"kind": "schechter", "log_knee": 10.9, "slope": -1.2},
    "eddington": {"kind": "gaussian", "mean": -1.0, "width": 0.4},
    "mass_error": {"scatter": 0.2},
    "survey": {"log_lbol_min": 45.0},
}
REGRESSION = {
    "hosts": {"kind": "gaussian", "mean": 10.7, "width": 0.45},
    "eddington": {"kind": "none"},
    "mass_error": {"scatter": 0.0},
}
SIZE = 8


def draw_covariate(rng, **keys):
    ranges = {
        "coefficient": (-0.8, 0.8),
        "pivot": (0, 1),
        "mean": (0.3, 0.7),
        "slope": (-0.3, 0.4),
        "width": (0.2, 0.4),
    }
    return {key: rng.uniform(*ends) for key, ends in ranges.items()} | keys


# Each returns the keys of the config's tables, and the columns, that the option adds.
OPTIONS = {
    "regression": lambda r: (REGRESSION, {}),
    "full": lambda r: ({"method": "full", "active_fraction": {"slope": r.uniform(-0.3, 0.3)}}, {}),
    "forward": lambda r: ({"method": "forward"}, {}),
    "inverse": lambda r: ({"method": "inverse"}, {}),
    "correlation": lambda r: ({}, {"error_correlation": r.uniform(-0.9, 0.9, SIZE)}),
    "limits": lambda r: (
        {},
        {
            "host_is_limit": np.array([1, 0, 0, 0, 1, 0, 0, 0]),
            "host_is_lower_limit": np.array([0, 1, 0, 0, 0, 0, 0, 0]),
            "mbh_is_limit": np.array([0, 1, 0, 0, 0, 0, 0, 0]),
            "mbh_is_lower_limit": np.array([0, 0, 1, 0, 1, 0, 0, 0]),
        },
    ),
    "cuts": lambda r: ({"survey": {"log_host_range": [10.1, 11.6], "log_mbh_range": [7.5, np.inf]}}, {}),
    "luminosity errors": lambda r: ({}, {"log_lbol_err": r.uniform(0.1, 0.9, SIZE)}),
    "covariates": lambda r: (
        {
            "covariates": {
                "size": draw_covariate(r),
                "colour": draw_covariate(r, pairs={"size": {"correlation": r.uniform(-0.8, 0.8)}}),
            }
        },
        {
            "size": r.normal(0.5, 0.3, SIZE),
            "size_err": r.uniform(0.05, 0.3, SIZE),
            "colour": r.normal(0.5, 0.3, SIZE),
            "colour_err": np.zeros(SIZE),
        },
    ),
    "break": lambda r: ({"relation": {"log_break": r.uniform(10.4, 11.1), "beta_high": r.uniform(0.3, 2.2)}}, {}),
    "scatter slope": lambda r: ({"relation": {"sigma_host": r.uniform(-0.1, 0.3)}}, {}),
    "own mean": lambda r: ({"relation": {"kind": "quadratic", "curvature": r.uniform(-0.2, -0.05)}}, {}),
    "outliers": lambda r: ({"relation": {"outlier_fraction": r.uniform(0.05, 0.3), "outlier_sigma": 0.8}}, {}),
    "mixture": lambda r: (
        {
            "hosts": {
                "kind": "gaussian_mixture",
                "components": [
                    {"mean": r.uniform(9.8, 10.4), "width": 0.4},
                    {"mean": r.uniform(10.8, 11.2), "width": 0.2, "log_weight": r.uniform(-1, 0)},
                ],
            }
        },
        {},
    ),
    "lowest host": lambda r: ({"hosts": {"log_min": r.uniform(9.5, 10.1)}}, {}),
    "Schechter ratios": lambda r: (
        {"eddington": {"kind": "schechter", "log_knee": -1.0, "slope": -0.4, "range": [-2.5, 0.3]}},
        {},
    ),
}


def build_case(names, seed):
    """Return a config and a sample with the options of these names."""
    rng = np.random.default_rng(seed)
    log_host = rng.uniform(10.2, 11.4, SIZE)
    config, columns = (
        dict(BASE_CONFIG),
        {
            "z": rng.uniform(0.5, 2.0, SIZE),
            "log_host": log_host,
            "log_host_err": rng.uniform(0.1, 0.35, SIZE),
            "log_mbh": log_host - 2.3 + rng.uniform(-0.35, 0.5, SIZE),
            "log_mbh_err": rng.uniform(0.1, 0.3, SIZE),
            "log_lbol": rng.uniform(45.1, 46.2, SIZE),
        },
    )
    for name in names:
        tables, new_columns = OPTIONS[name](rng)
        columns |= new_columns
        for key, table in tables.items():
            is_replaced = not isinstance(table, dict) or (key != "relation" and "kind" in table)
            config[key] = table if is_replaced else config.get(key, {}) | table
    if "regression" in names:
        del columns["log_lbol"]
        config["survey"] = {key: value for key, value in config["survey"].items() if key != "log_lbol_min"}
    return config, columns
