"""Measure how often intervals cover the truth, and how often the checks reject.

    python benchmarks/calibration.py maxima|intervals|posterior|ranks|goodness [--count N] [--regimes NAME ...]

Every sample is a mock that is passed to `fit` or `sample` as a table.
"""

import argparse
import itertools

import numpy as np
from scipy import stats

import jaxsel
from jaxsel.parts.tree import get_free_parameters

SAMPLE_SIZES = (6, 10, 30, 100)
RELATION = {"relation.alpha": 8.46, "relation.beta": 1.05, "relation.sigma": 0.34}
TRUTH = RELATION | {"eddington.mean": -1.1, "eddington.width": 0.4}
NO_DIAGNOSTICS = {"fit.cross_check": False, "fit.screen": False}
SHORT_CHAINS = {"sampler": {"chains": 1, "warmup": 150, "draws": 600, "max_draws": 600}}

M_SIGMA = {"relation.pivot": 2.30103, "mock.truth.relation": {"alpha": 8.32, "beta": 5.64, "sigma": 0.38}}
# Changes to the bundled config `mocks`.
REGIMES = {
    "ordinary": {},
    "sigma 0.9": {"mock.truth.relation.sigma": 0.9},
    "overmassive": {
        "mock": {"z": 5.0, "truth": {"relation": {"alpha": 9.6, "beta": 1.0, "sigma": 0.5}}},
        "hosts": {"log_knee": 10.8, "slope": -2.0},
        "survey.log_lbol_min": 44.0,
    },
    "z = 6": {
        "mock.truth": {"relation": {"alpha": 8.7, "beta": 1.17}, "eddington": {"mean": -0.5, "width": 0.3}},
        "mock.z": 6.0,
        "hosts": {"log_knee": 10.0, "slope": -1.95},
        "survey.log_lbol_min": 46.5,
    },
    "M–σ, active": M_SIGMA | {"hosts": {"log_knee": 2.056, "slope": -0.06, "cutoff": 1.85}, "mock.log_host_err": 0.06},
    "M–σ, inactive": M_SIGMA
    | {
        "hosts": {"kind": "gaussian", "mean": {"start": 2.3}, "width": {"start": 0.2}},
        "eddington.kind": "none",
        "mass_error.scatter": 0.2,
        "mock.log_host_err": 0.025,
        "mock.truth.hosts": {"mean": 2.3, "width": 0.17},
        "mock.truth.eddington.kind": "none",
    },
}

POPULATION = {
    "model": "population",
    "survey": {"z": [0.5, 0.7], "i_mag": [15.0, 21.0], "area_deg2": 1000},
    "efficiency": {"log_norm": -1.0, "slope": 0.5},
    "black_holes": {"log_norm": -5.0, "log_knee": 7.5, "slope": -1.3, "cutoff": 0.5, "evolution": 0.0},
    "eddington": {"kind": "schechter", "slope": -1.5, "log_knee": -1.0, "mass_slope": 0.2},
    "mass_error": {"scatter": 0.3},
}
PRIOR_BOUNDS = {
    "relation": {
        "relation.alpha": (8.2, 8.7),
        "relation.beta": (0.8, 1.3),
        "relation.sigma": (0.15, 0.5),
        "eddington.mean": (-1.3, -0.9),
        "eddington.width": (0.25, 0.55),
    },
    "population": {
        "efficiency.log_norm": (-1.1, -0.9),
        "efficiency.slope": (0.2, 0.6),
        "black_holes.log_norm": (-5.2, -4.8),
        "black_holes.evolution": (-2, 2),
        "mass_error.scatter": (0.25, 0.35),
    },
}


def analyse_mock(analysis, seed):
    return jaxsel.Analysis(analysis.setup, analysis.mock(seed=seed))


def check_coverage(parameters, truth=TRUTH):
    """Return whether each interval covers the truth. An unbounded end does, and one that was not found does not."""

    def contains_value(p, value):
        lower, upper = (value if p[side] is None else p[side] for side in ("lower", "upper"))
        return "not_found" not in p and lower <= value <= upper

    return [contains_value(p, truth[name]) for name, p in parameters.items()]


def print_coverage(label, coverage_flags):
    fractions = np.mean(coverage_flags, axis=0)
    columns = " ".join(f"{fraction:.2f}" for fraction in fractions)
    print(f"{label:28} {columns}  mean {fractions.mean():.3f} of {len(coverage_flags)}", flush=True)


def measure_interval_coverage(mock_count, sizes=SAMPLE_SIZES):
    print("Coverage of", ", ".join(TRUTH))
    for size in sizes:
        analysis = jaxsel.load("mocks", changes=NO_DIAGNOSTICS | {"mock.size": size, "fit.mocks": 100})
        fits = [fit.summary() for seed in range(mock_count) if (fit := analyse_mock(analysis, seed).fit(seed=seed)).ok]
        print_coverage(f"N = {size}, −2Δln L = 1", [check_coverage(fit["parameters"]) for fit in fits])
        if "calibrated" in fits[0]:
            print_coverage(f"N = {size}, calibrated", [check_coverage(fit["calibrated"]) for fit in fits])


def load_regime(name, size, changes):
    """Return the analysis of a regime, and its true parameters."""
    analysis = jaxsel.load("mocks", changes=[REGIMES[name], {"mock.size": size}, changes])
    true_values = analysis.model.simulation.express_truth(analysis.setup.build_truth())
    return analysis, {name: true_values[name] for name in get_free_parameters(analysis.model)}


def count_missed_maxima(mock_count, regimes):
    """Count the default fits that end below a fit that also starts at the truth."""
    for name, size in itertools.product(regimes, SAMPLE_SIZES[1:]):
        analysis, truth = load_regime(name, size, NO_DIAGNOSTICS | {"fit.intervals": False})
        at_truth = analysis.changed({f"{name}.start": value for name, value in truth.items()})
        deficits = np.array(
            [
                analyse_mock(at_truth, seed).fit().log_likelihood - analyse_mock(analysis, seed).fit().log_likelihood
                for seed in range(mock_count)
            ]
        )
        missed_count, worst = np.sum(deficits > 0.05), deficits.max()
        print(f"{name}, N = {size}: {missed_count} of {mock_count} over 0.05 lower; worst {worst:.3f}", flush=True)


def measure_posterior_coverage(mock_count, regimes):
    print("Coverage of alpha, beta, sigma and the other two parameters")
    for name, size in itertools.product(regimes, SAMPLE_SIZES[1:]):
        analysis, truth = load_regime(name, size, SHORT_CHAINS | {"sampler.flow_rounds": 0})
        posteriors = (analyse_mock(analysis, seed).sample(seed=seed) for seed in range(mock_count))
        print_coverage(f"{name}, N = {size}", [check_coverage(posterior.parameters, truth) for posterior in posteriors])


def measure_rank_uniformity(mock_count):
    """Simulation-based calibration: a truth drawn from the prior has a uniform rank among the posterior's draws."""
    for model, config in (("relation", "mocks"), ("population", POPULATION)):
        priors, rng, ranks = PRIOR_BOUNDS[model], np.random.default_rng(0), []
        free = {name: {"start": sum(bounds) / 2, "bounds": bounds} for name, bounds in priors.items()}
        analysis = jaxsel.load(config, changes=SHORT_CHAINS | free | {"fit.starts": 1})
        for seed in range(mock_count):
            truth = {name: rng.uniform(*bounds) for name, bounds in priors.items()}
            mock = analysis.changed({f"mock.truth.{name}": value for name, value in truth.items()})
            draws = analyse_mock(mock, seed).sample(seed=seed).draws
            ranks.append([np.mean(draws[name] < value) for name, value in truth.items()])
        for name, values in zip(priors, np.transpose(ranks), strict=True):
            coverage, p = np.mean(abs(values - 0.5) < 0.3413), stats.kstest(values, "uniform").pvalue
            print(f"{model:10} {name:22} central 68%: {coverage:.2f}; p of uniform ranks: {p:.2f}", flush=True)


def measure_rejection_rates(mock_count):
    schechter = {"kind": "schechter", "log_knee": -1.19, "slope": -0.29, "range": [-2.5, 0.5]}
    cases = {
        "knee 0.5 dex too high": {"hosts.log_knee": 11.5, "mock.truth.hosts.log_knee": 11.0},
        "knee 0.5 dex too low": {"hosts.log_knee": 10.5, "mock.truth.hosts.log_knee": 11.0},
        "mass error 0.5 for 0.3": {"mass_error.scatter": 0.5, "mock.truth.mass_error.scatter": 0.3},
        "Gaussian for Schechter λ": {"mock.truth.eddington": schechter},
        "correct model": {},
    }
    common_changes = NO_DIAGNOSTICS | {"mock.size": 2000, "fit.check": True, "fit.intervals": False, "fit.mocks": 199}
    for label, changes in cases.items():
        analysis = jaxsel.load("mocks", changes=common_changes | changes)
        fits = (
            analyse_mock(analysis, seed).fit(seed=seed)
            for seed in range(mock_count if not changes else mock_count // 10)
        )
        p = np.array([fit.summary()["tests"]["goodness_of_fit"]["p_value"] for fit in fits if fit.ok])
        print(f"{label:26} rejected at 5%: {np.mean(p <= 0.05):.3f} of {len(p)}", flush=True)


def main():
    measurements = {
        "maxima": lambda mock_count: count_missed_maxima(mock_count, arguments.regimes),
        "intervals": measure_interval_coverage,
        "posterior": lambda mock_count: measure_posterior_coverage(mock_count, arguments.regimes),
        "ranks": measure_rank_uniformity,
        "goodness": measure_rejection_rates,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measurement", choices=measurements)
    parser.add_argument("--count", type=int, default=400, help="the number of mocks")
    parser.add_argument("--regimes", nargs="+", choices=REGIMES, default=REGIMES, help="for maxima and posterior")
    arguments = parser.parse_args()
    measurements[arguments.measurement](arguments.count)


if __name__ == "__main__":
    main()
