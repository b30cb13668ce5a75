"""The types of a result's summary and arrays. At run time they are plain dicts.

A summary is strict JSON, so a number that is undefined or infinite is None.
"""

from collections.abc import Iterable
from typing import Literal, NotRequired, TypedDict

import numpy as np
from jaxtyping import Bool, Float, Int

type JsonValue = bool | int | float | str | list[JsonValue] | dict[str, JsonValue] | None
type StatusName = Literal["converged", "at_bound", "not_converged", "failed"]
type VariantStatusName = StatusName | Literal["not run"]

CONVERGED_STATUSES: tuple[StatusName, ...] = ("converged", "at_bound")


class IntervalEnds(TypedDict):
    """The ends of an interval. An end is None if it is open or was not found."""

    lower: float | None
    upper: float | None
    not_found: NotRequired[str]
    """The ends at which a profile fit did not converge: "lower", "upper" or "lower upper"."""


class ParameterEntry(TypedDict):
    """The estimate of one parameter. Which keys it has depends on the kind of result."""

    value: float | None
    """The maximum-likelihood value of a fit, or the median of a posterior or a batch. None if the fit failed."""
    error: NotRequired[float | None]
    """The standard error of a fit, which is None on a bound, or a batch's median error."""
    lower: NotRequired[float | None]
    """The lower end of the 68% interval. None if it is open, and absent if `fit.intervals` is false."""
    upper: NotRequired[float | None]
    """The upper end of that interval."""
    not_found: NotRequired[str]
    """Fit only: the ends at which a profile fit did not converge."""
    ess: NotRequired[float | None]
    """Posterior only: the effective sample size."""
    r_hat: NotRequired[float | None]
    """Posterior only: the convergence statistic R-hat."""
    truth: NotRequired[float | None]
    """Batch only: the simulated value. None if the simulated model lacks this parameter."""
    coverage: NotRequired[float | None]
    """Batch only: the fraction of intervals that hold the truth: ±1 standard error, or a posterior's central 68%."""


class ShiftResponse(TypedDict):
    """The change in a fitted value when the hosts' break mass is shifted. None if the refit did not converge."""

    down: float | None
    up: float | None


class BreakMassSensitivity(TypedDict):
    """The response of each parameter to a shift of ±`step` dex in the hosts' break mass."""

    step: float
    parameters: dict[str, ShiftResponse]


class CrossCheck(TypedDict):
    """A fit of the same rows with another method."""

    method: str
    status: StatusName
    parameters: dict[str, ParameterEntry]


class HypothesisTest(TypedDict):
    """The observed statistic, its p-value, and the number of mocks in its null distribution."""

    statistic: float
    p_value: float
    mocks: int


class MisfitEntry(TypedDict):
    """A statistic of one sample that disagrees with replicas of the fit."""

    sample: str
    statistic: str
    observed: float
    expected: float
    """The mean over the replicas."""
    deviation: float
    """The standard deviation over the replicas."""
    significance: float
    """In standard deviations."""


class PriorEntry(TypedDict):
    """The prior of one parameter, with the keys that its `kind` uses."""

    kind: str
    bounds: list[float | None]
    mean: NotRequired[float]
    scale: NotRequired[float]
    degrees: NotRequired[float]


class ObservablesEntry(TypedDict):
    """The likelihood of a sample is a density of the columns `predicted`, given the columns `conditioned`."""

    predicted: list[str]
    conditioned: list[str]


class LevelEntry(TypedDict):
    """The profile intervals at one of `fit.levels`, by parameter."""

    level: float
    delta_deviance: float
    """−2Δln L at the ends: the quantile `level` of χ² with one degree of freedom."""
    parameters: dict[str, IntervalEnds]
    calibrated: NotRequired[dict[str, IntervalEnds]]


class ContourEntry(TypedDict):
    """The joint confidence region of two parameters at one level."""

    parameters: list[str]
    level: float
    delta_deviance: float
    is_closed: bool
    """False if the region reaches a bound, or a fit on its edge did not converge."""


class SubsetFit(TypedDict):
    """The shared parameters in a fit that omits one sample."""

    status: StatusName
    parameters: dict[str, ParameterEntry]


class SampleEntry(TypedDict):
    """The contribution of one of several samples to their fit."""

    n: int
    log_likelihood: float | None
    offset: ParameterEntry
    """The shift of the fitted relation in log mass that this sample alone prefers, with its 68% interval."""
    without: SubsetFit


class CrossValidationSummary(TypedDict):
    """Pareto-smoothed leave-one-out cross-validation."""

    elpd: float | None
    """The sum over objects of ln of each one's predictive density, given the others."""
    error: float | None
    effective_parameters: float | None
    unreliable_objects: int
    """The number whose Pareto k exceeds 0.7."""


class Summary(TypedDict):
    """The keys of every summary."""

    notes: list[str]
    device: str


class EstimateSummary(Summary):
    """The keys that the summaries of a fit and of a posterior share."""

    status: StatusName
    n: int
    """The number of objects fitted."""
    left_out: dict[str, int]
    """The number of excluded rows, by reason."""
    table_notes: NotRequired[dict[str, list[str]]]
    """The notes from reading each sample's table."""
    parameters: dict[str, ParameterEntry]
    integration_error: float | None
    """The estimated quadrature error of ln L."""
    observables: NotRequired[dict[str, ObservablesEntry]]
    """By sample. Absent from files that jaxsel 0.1 wrote."""


class FitSummary(EstimateSummary):
    """The summary of a maximum-likelihood fit."""

    log_likelihood: float | None
    aic: float | None
    bic: float | None
    calibrated: NotRequired[dict[str, IntervalEnds]]
    """The intervals calibrated on mocks, by parameter."""
    levels: NotRequired[list[LevelEntry]]
    contours: NotRequired[list[ContourEntry]]
    samples: NotRequired[dict[str, SampleEntry]]
    host_knee: NotRequired[BreakMassSensitivity]
    cross_check: NotRequired[CrossCheck]
    tests: NotRequired[dict[str, HypothesisTest]]
    misfits: NotRequired[list[MisfitEntry]]


class PosteriorSummary(EstimateSummary):
    """The summary of a posterior. Counts are totals over all chains."""

    draws: int
    divergences: int
    gradient_evaluations: int
    """After warm-up."""
    warmup_gradient_evaluations: int
    priors: NotRequired[dict[str, PriorEntry]]
    """Absent from files that jaxsel 0.1 wrote, as are the following."""
    log_evidence: NotRequired[float | None]
    """ln Z, for `priors` normalised to 1 between their bounds."""
    log_evidence_error: NotRequired[float | None]
    loo: NotRequired[CrossValidationSummary]
    """Only if ln L is a sum over objects."""


class RunSummary(TypedDict):
    """The summary of the fits or the posteriors at one point of a sweep."""

    sweep: dict[str, JsonValue]
    """The value of each swept config key."""
    realisations: int
    status: dict[StatusName, int]
    """The number of fits with each status that occurred."""
    samplers: NotRequired[dict[Literal["importance", "nuts"], int]]
    """Posteriors only: the number that each sampler gave."""
    parameters: dict[str, ParameterEntry]


class BatchSummary(Summary):
    """The summary of a batch."""

    runs: list[RunSummary]


class VariantSummary(TypedDict):
    """One variant of a study. If it was run, it also has every key of its result's summary."""

    variant: dict[str, str]
    """Its name in each group of `study.variants`."""
    notes: list[str]
    status: NotRequired[VariantStatusName]
    """Absent for a batch, which has `runs`."""
    n: NotRequired[int]
    parameters: NotRequired[dict[str, ParameterEntry]]
    calibrated: NotRequired[dict[str, IntervalEnds]]
    runs: NotRequired[list[RunSummary]]


class StudySummary(Summary):
    """The summary of a study."""

    variants: list[VariantSummary]
    show: list[str]
    """The parameters to tabulate and draw."""


class FitRank(TypedDict):
    """One fit of a comparison. Each difference is from the lowest value."""

    model: str
    status: StatusName
    parameters: int
    log_likelihood: float
    aic: float
    delta_aic: float
    bic: float
    delta_bic: float


class PosteriorRank(TypedDict):
    """One posterior of a comparison. Each difference is from the highest value."""

    model: str
    status: StatusName
    parameters: int
    log_evidence: float | None
    log_evidence_error: float | None
    delta_log_evidence: float | None
    elpd_loo: NotRequired[float | None]
    elpd_loo_error: NotRequired[float | None]
    delta_elpd_loo: NotRequired[float | None]
    delta_elpd_loo_error: NotRequired[float | None]
    """From the differences of the objects' terms, so it is usually far below `elpd_loo_error`."""


class RatioTest(TypedDict):
    """The likelihood-ratio test of the fit `simple` against the fit `general`, which contains it."""

    simple: str
    general: str
    statistic: float
    """−2Δln L, including any normal priors."""
    degrees: int
    p_value: float
    significance: float | None
    """The number of standard deviations with that two-sided p-value."""


class ComparisonSummary(Summary):
    """The summary of a comparison."""

    n: int
    models: list[FitRank] | list[PosteriorRank]
    """The best comes first."""
    tests: list[RatioTest]


class FitArrays(TypedDict):
    """The arrays of a fit."""

    covariance: Float[np.ndarray, "parameter parameter"]
    profiles: dict[str, Float[np.ndarray, "point 2"]]
    """By parameter: pairs of a value and its −2Δln L."""
    tests: NotRequired[dict[str, Float[np.ndarray, "mock"]]]
    """By test: the statistic of each mock."""
    contours: NotRequired[dict[str, Float[np.ndarray, "vertex 2"]]]
    """By index in the summary's `contours`: a polygon, whose last vertex repeats the first."""


class SamplerStatistics(TypedDict):
    """The sampler's statistics of each draw, named as in ArviZ."""

    lp: Float[np.ndarray, "chain draw"]
    """The log posterior density."""
    diverging: Bool[np.ndarray, "chain draw"]
    n_steps: Int[np.ndarray, "chain draw"]
    """The number of leapfrog steps."""


class PosteriorArrays(TypedDict):
    """The arrays of a posterior."""

    draws: dict[str, Float[np.ndarray, "chain draw"]]
    sample_stats: SamplerStatistics
    loo: NotRequired[dict[str, Float[np.ndarray, "object"]]]
    """`elpd` and `pareto_k` of each object, in the order of the rows."""


class RunArrays(TypedDict):
    """Every fit or posterior at one point of a sweep. The dicts are by parameter."""

    value: dict[str, Float[np.ndarray, "realisation"]]
    """The maximum-likelihood value, or the posterior median."""
    error: dict[str, Float[np.ndarray, "realisation"]]
    """The standard error, or half the width of the posterior's 68% interval."""
    status: Int[np.ndarray, "realisation"]
    """An index into the names of `StatusName`."""
    log_likelihood: NotRequired[Float[np.ndarray, "realisation"]]
    """Fits only."""
    lower: NotRequired[dict[str, Float[np.ndarray, "realisation"]]]
    """Posteriors only, as are the following: the lower end of the central 68% interval."""
    upper: NotRequired[dict[str, Float[np.ndarray, "realisation"]]]
    ess: NotRequired[Float[np.ndarray, "realisation"]]
    """The effective sample size: of the importance weights, or under NUTS the smallest of any parameter."""
    pareto_k: NotRequired[Float[np.ndarray, "realisation"]]
    """Of the last attempt at importance sampling, or NaN if there was none."""
    sampler: NotRequired[Int[np.ndarray, "realisation"]]
    """0 for importance sampling, and 1 for NUTS."""


def describe_estimates(runs: Iterable[RunSummary]) -> str:
    """Return the plural noun for the values that these runs of a batch summarise."""
    return " and ".join(sorted({"posterior medians" if "samplers" in run else "fits" for run in runs}))


def get_reported_entry(summary: EstimateSummary | RunSummary | VariantSummary, name: str) -> ParameterEntry | None:
    """Return the entry of parameter `name`, with its calibrated interval if it has one, or None if it is not free."""
    if name not in (parameters := summary.get("parameters", {})):
        return None
    calibrated: dict[str, IntervalEnds] = summary.get("calibrated", {})  # type: ignore[assignment]
    return {**parameters[name], **calibrated[name]} if name in calibrated else parameters[name].copy()
