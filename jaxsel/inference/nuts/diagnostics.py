"""R-hat and effective sample sizes, of draws shaped (chain, draw, parameter).

Long chains follow Vehtari et al. 2021, and short chains the nested R-hat of Margossian et al.
A parameter that never moved has an infinite R-hat and no effective samples.
"""

from typing import NamedTuple

import numpy as np

TAIL_PROBABILITIES = (0.05, 0.95)
MIN_VARIANCE = 1e-20  # of a parameter that moved


class Diagnostics(NamedTuple):
    """The diagnostics of each parameter."""

    r_hat: np.ndarray
    ess_bulk: np.ndarray
    ess_tail: np.ndarray


def diagnose_long_chains(draws: np.ndarray) -> Diagnostics:
    return Diagnostics(r_hat(draws), ess_bulk(draws), ess_tail(draws))


def diagnose_superchains(draws: np.ndarray, superchain_count: int) -> Diagnostics:
    """Return the rank-normalised nested R-hat, and effective sample sizes that need no autocorrelations.

    Chain k belongs to superchain k mod `superchain_count`, and the chains of a superchain started at one point.
    """
    scores = _normalise_ranks(draws)
    folded_scores = _normalise_ranks(np.abs(draws - np.median(draws, axis=(0, 1))))
    tail_indicators = [draws <= quantile for quantile in np.quantile(draws, TAIL_PROBABILITIES, axis=(0, 1))]
    return Diagnostics(
        r_hat=np.max([_compute_nested_r_hat(values, superchain_count) for values in (scores, folded_scores)], axis=0),
        ess_bulk=_compute_ess_from_means(scores, superchain_count),
        ess_tail=np.min([_compute_ess_from_means(values, superchain_count) for values in tail_indicators], axis=0),
    )


def r_hat(draws: np.ndarray) -> np.ndarray:
    """Return the rank-normalised split R-hat: the larger of those for location and for scale."""
    halves = _split_chains(draws)
    folded = np.abs(halves - np.median(halves, axis=(0, 1)))
    return np.maximum(_compute_r_hat(_normalise_ranks(halves)), _compute_r_hat(_normalise_ranks(folded)))


def ess_bulk(draws: np.ndarray) -> np.ndarray:
    """Return the effective sample size of the rank-normalised draws."""
    return _compute_ess(_normalise_ranks(_split_chains(draws)))


def ess_tail(draws: np.ndarray) -> np.ndarray:
    """Return the smaller effective sample size of the 5% and 95% quantiles."""
    quantiles = np.quantile(draws, TAIL_PROBABILITIES, axis=(0, 1))
    low, high = (_compute_ess(_split_chains(draws <= quantile).astype(float)) for quantile in quantiles)
    return np.minimum(low, high)


def _split_chains(draws: np.ndarray) -> np.ndarray:
    half = draws.shape[1] // 2
    return np.concatenate([draws[:, :half], draws[:, -half:]])


def _normalise_ranks(draws: np.ndarray) -> np.ndarray:
    from scipy.special import ndtri

    scores = np.empty(draws.shape)
    for k in range(draws.shape[2]):
        _, inverse, ties = np.unique(draws[..., k], return_inverse=True, return_counts=True)
        ranks = np.cumsum(ties) - (ties - 1) / 2
        scores[..., k] = ndtri((ranks - 3 / 8) / (inverse.size + 1 / 4))[inverse]
    return scores


def _compute_variances(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the within-chain variance and the pooled variance."""
    within = draws.var(axis=1, ddof=1).mean(axis=0)
    return within, within * (1 - 1 / draws.shape[1]) + draws.mean(axis=1).var(axis=0, ddof=1)


def _compute_r_hat(draws: np.ndarray) -> np.ndarray:
    within, pooled = _compute_variances(draws)
    return np.sqrt(np.divide(pooled, within, out=np.full_like(within, np.inf), where=within > MIN_VARIANCE))


def _compute_ess(draws: np.ndarray) -> np.ndarray:
    chain_count, length, size = draws.shape
    within, pooled = _compute_variances(draws)
    spectrum = np.fft.rfft(draws - draws.mean(axis=1, keepdims=True), 2 * length, axis=1)
    covariance = np.fft.irfft((np.abs(spectrum) ** 2).mean(axis=0), axis=0)[:length] / length
    ess, total = np.zeros(size), chain_count * length
    for k in np.flatnonzero(within > MIN_VARIANCE):
        rho = np.append(1.0, 1 - (within[k] - covariance[1:, k]) / pooled[k])
        # Geyer's initial monotone sequence: sum pairs of lags while they are positive, capping each at the previous.
        pairs = rho[: (length - 1) // 2 * 2].reshape(-1, 2).sum(axis=1)
        last = np.argmax(np.append(pairs[:-1] <= 0, True))
        autocorrelation_time = 2 * np.minimum.accumulate(pairs[:last]).sum() - 1 + max(rho[2 * last], 0)
        ess[k] = total / max(autocorrelation_time, 1 / np.log10(total))
    return ess


def _group_superchains(values: np.ndarray, superchain_count: int) -> list[np.ndarray]:
    return [values[first::superchain_count] for first in range(superchain_count)]


def _compute_nested_r_hat(draws: np.ndarray, superchain_count: int) -> np.ndarray:
    groups = _group_superchains(draws.mean(axis=1), superchain_count)
    between = np.var([means.mean(axis=0) for means in groups], axis=0, ddof=1)
    within = np.mean([means.var(axis=0, ddof=1) for means in groups], axis=0) + draws.var(axis=1, ddof=1).mean(axis=0)
    return np.sqrt(1 + np.divide(between, within, out=np.full_like(within, np.inf), where=within > MIN_VARIANCE))


def _compute_ess_from_means(draws: np.ndarray, superchain_count: int) -> np.ndarray:
    """Return the variance of the draws over the squared standard error of their mean.

    The chains' means give that error precisely once the starts are forgotten. The superchains' means include the
    starts' effect but are noisy, so the larger error is taken.
    """
    chain_means, total = draws.mean(axis=1), draws[..., 0].size
    superchain_means = np.array([means.mean(axis=0) for means in _group_superchains(chain_means, superchain_count)])
    squared_error = np.max(
        [means.var(axis=0, ddof=1) / len(means) for means in (chain_means, superchain_means)], axis=0
    )
    ess = draws.var(axis=(0, 1)) / np.maximum(squared_error, MIN_VARIANCE)
    return np.where(draws.var(axis=1).mean(axis=0) > MIN_VARIANCE, np.minimum(ess, total * np.log10(total)), 0.0)
