"""The evidence of a posterior, by bridge sampling (Meng & Wong 1996) between its draws and a mixture of normals."""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float
from scipy import special

from jaxsel.inference.nuts import MIN_SHORT_CHAIN_COUNT
from jaxsel.inference.nuts.diagnostics import ess_bulk
from jaxsel.inference.nuts.transforms import Box
from jaxsel.inference.objective import Objective
from jaxsel.inference.pointwise import Points

MAX_POINT_COUNT = 4000  # of the draws that the mixture is fitted to, and of its own draws
MAX_DRAW_COUNT = 2**16  # longer chains are thinned
MAX_COMPONENT_COUNT = 12
EM_STEP_COUNT = 25
BRIDGE_STEP_COUNT = 100


class Evidence(NamedTuple):
    """The logarithm of an integral, and its standard error."""

    log_value: float
    error: float


class _NormalMixture(NamedTuple):
    fractions: Float[np.ndarray, "component"]
    means: Float[np.ndarray, "component parameter"]
    roots: Float[np.ndarray, "component parameter parameter"]  # Cholesky factors of the covariances

    @classmethod
    def fit_points(cls, points: Points, rng: np.random.Generator) -> Self:
        """Fit by expectation–maximisation. The previous covariance counts as further points, to regularise it."""
        point_count, size = points.shape
        count, prior_count = int(np.clip(point_count // (30 * size), 1, MAX_COMPONENT_COUNT)), size + 2
        covariance = np.cov(points, rowvar=False).reshape(size, size)
        covariance += np.diag(1e-10 * covariance.diagonal() + 1e-30)  # a chain that never moved has none
        roots = np.repeat(np.linalg.cholesky(covariance)[None], count, axis=0)
        mixture = cls(np.full(count, 1 / count), rng.choice(points, count, replace=False), roots)
        for _ in range(EM_STEP_COUNT):
            weights = special.softmax(mixture.compute_log_terms(points), axis=0)
            counts = weights.sum(1) + 1
            means = (weights @ points + mixture.means) / counts[:, None]
            offsets = points - means[:, None]
            scatters = (weights[..., None] * offsets).mT @ offsets + 1e-2 * covariance
            scatters += prior_count * mixture.roots @ mixture.roots.mT
            roots = np.linalg.cholesky(scatters / (counts + prior_count)[:, None, None])
            mixture = cls(counts / counts.sum(), means, roots)
        return mixture

    def compute_log_terms(self, points: Points) -> Float[np.ndarray, "component point"]:
        """Return the logarithm of each component's term of the density."""
        deviates = (points - self.means[:, None]) @ np.linalg.inv(self.roots).mT
        log_scales = np.log(math.sqrt(2 * math.pi) * self.roots.diagonal(axis1=1, axis2=2)).sum(1)
        return (np.log(self.fractions) - log_scales)[:, None] - 0.5 * np.einsum("cpi,cpi->cp", deviates, deviates)

    def draw_points(self, count: int, rng: np.random.Generator) -> Points:
        components = rng.choice(len(self.fractions), count, p=self.fractions)
        noise = rng.standard_normal((count, self.means.shape[1]))
        return self.means[components] + np.einsum("pij,pj->pi", self.roots[components], noise)


def integrate_density(
    evaluate_log_density: Callable[[Points], Float[np.ndarray, "point"]],
    box: Box,
    draws: Float[np.ndarray, "chain draw parameter"],
    log_density: Float[np.ndarray, "chain draw"],
    seed: int,
) -> Evidence:
    """Integrate an unnormalised density over `box`, given Markov chains from it and its logarithm at their draws.

    The mixture is fitted to half of the draws and bridged to the others, since reusing draws would bias the result.
    Its variables are the sampler's unbounded u, so that none of its own draws lies outside the bounds.
    """
    stride = -(-log_density.size // MAX_DRAW_COUNT)
    draws, log_density = draws[:, ::stride], log_density[:, ::stride]
    rng, u = np.random.default_rng(seed), box.invert(draws, 1e-15 * (box.upper - box.lower))
    # The halves of a short chain are correlated, so short chains are divided whole.
    half = draws.shape[1] // 2
    training, held_out = np.s_[::2, 1::2] if len(draws) >= MIN_SHORT_CHAIN_COUNT else (np.s_[:, :half], np.s_[:, half:])
    mixture = _NormalMixture.fit_points(rng.permutation(u[training].reshape(-1, u.shape[-1]))[:MAX_POINT_COUNT], rng)

    def compute_log_ratios(u: Points, log_density: np.ndarray) -> np.ndarray:
        log_jacobian = (np.log((box.upper - box.lower) / math.sqrt(2 * math.pi)) - 0.5 * u**2).sum(1)
        return log_density + log_jacobian - special.logsumexp(mixture.compute_log_terms(u), axis=0)

    proposals = mixture.draw_points(MAX_POINT_COUNT, rng)
    proposal_log_density = evaluate_log_density(box.lower + (box.upper - box.lower) * special.ndtr(proposals))
    at_proposals = compute_log_ratios(
        proposals, np.where(np.isnan(proposal_log_density), -np.inf, proposal_log_density)
    )
    at_draws = np.stack(list(map(compute_log_ratios, u[held_out], log_density[held_out])))
    return _solve_bridge(at_draws, at_proposals)


@np.errstate(all="ignore")  # chains that never moved have no overlap with the mixture, and give NaN
def _solve_bridge(at_draws: Float[np.ndarray, "chain draw"], at_proposals: Float[np.ndarray, "point"]) -> Evidence:
    """Iterate the optimal bridge, given ln(density / mixture). The error is that of Frühwirth-Schnatter 2004."""
    log_odds = math.log(max(ess_bulk(at_draws[..., None])[0], 1) / len(at_proposals))
    log_value = float(np.median(at_draws))
    for _ in range(BRIDGE_STEP_COUNT):
        proposal_terms = special.expit(at_proposals - log_value + log_odds)
        draw_terms = special.expit(log_value - log_odds - at_draws)
        log_value += np.log(proposal_terms.mean() / draw_terms.mean()) - log_odds
    draw_variance = draw_terms.var() / max(ess_bulk(draw_terms[..., None])[0], 1)
    if len(draw_terms) > 1:  # short chains understate their autocorrelation
        draw_variance = max(draw_variance, draw_terms.mean(1).var(ddof=1) / len(draw_terms))
    proposal_variance = proposal_terms.var() / len(proposal_terms)
    error = np.sqrt(draw_variance / draw_terms.mean() ** 2 + proposal_variance / proposal_terms.mean() ** 2)
    return Evidence(log_value, float(error))


def integrate_prior(objective: Objective) -> float:
    """Return the logarithm of the integral of exp(`objective.log_prior`) between the parameters' bounds."""
    columns = objective.lower, objective.upper, objective.prior_mean, objective.prior_precision, *objective.prior_shape
    return sum(_integrate_factor(*row) for row in zip(*columns, strict=True))


def _integrate_factor(
    low: float, high: float, mean: float, precision: float, power: float, tail: float, rate: float
) -> float:
    """Return ln ∫ of one parameter's prior, which is normal, Student's t, log-uniform or flat."""
    if not (precision or tail):
        return math.log(math.log(high / low) if power else high - low)
    # Both distributions are symmetric, and their distribution functions are precise in the lower tail.
    ends = np.array([low - mean, high - mean] if low + high < 2 * mean else [mean - high, mean - low])
    if precision:
        log_total, (log_below, log_up_to) = (
            0.5 * math.log(2 * math.pi / precision),
            special.log_ndtr(ends * precision**0.5),
        )
    else:
        degrees = 2 * tail - 1
        log_total = special.betaln(0.5, degrees / 2) - 0.5 * math.log(rate)
        with np.errstate(divide="ignore"):
            log_below, log_up_to = np.log(special.stdtr(degrees, ends * math.sqrt(rate * degrees)))
    return log_total + log_up_to + math.log(-math.expm1(log_below - log_up_to))
