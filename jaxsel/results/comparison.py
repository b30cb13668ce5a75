"""The `compare` command: it ranks saved fits or posteriors of the same rows, and compiles nothing."""

import dataclasses
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import cast

import numpy as np

from jaxsel.errors import InputError
from jaxsel.results.base import Result
from jaxsel.results.batches import Study
from jaxsel.results.estimates import Estimate, Fit, Posterior
from jaxsel.results.fitted_model import FittedModel
from jaxsel.results.ranking import Comparison
from jaxsel.results.reading import read
from jaxsel.results.schema import FitRank, PosteriorRank, RatioTest

type ResultSource = Result | str | Path

MAX_DEVIANCE_DEFICIT = 0.1  # of a model against one that it contains; more than the optimiser's and quadrature's errors


def compare(*results: ResultSource | Mapping[str, ResultSource]) -> Comparison:
    """Rank models of the same rows.

    Args:
        *results: Fits, or posteriors, or the paths of their files. A study stands for its variants. A dict gives them
            labels, which are otherwise the names of their files, or "1", "2" and so on.

    Returns:
        For fits, AIC, BIC and a likelihood-ratio test of each nested pair. For posteriors, the evidence, and for the
        relation model leave-one-out cross-validation.

    Raises:
        InputError: If there are fewer than two results, fits are mixed with posteriors, a fit failed, or the results'
            rows or conditioning differ.
    """
    sources = dict(_label_results(results))
    models = [model for label, result in sources.items() for model in _iter_models(label, result, len(sources) > 1)]
    _check_comparable(models)
    notes = [
        f"{model.label} did not converge, so its numbers are unreliable." for model in models if not model.result.ok
    ]
    rank_models = _rank_fits if isinstance(models[0].result, Fit) else _rank_posteriors
    summary = rank_models(models, notes) | {"n": models[0].result.summary()["n"], "notes": notes}
    comparison = Comparison.create(summary, {}, config={}, seed=0, rows={}, device="cpu")
    input_paths = tuple(path for result in sources.values() for path in result.input_paths)
    return dataclasses.replace(comparison, input_paths=input_paths)


def _label_results(arguments: Sequence[ResultSource | Mapping[str, ResultSource]]) -> Iterator[tuple[str, Result]]:
    """Yield each result with a unique label."""
    paths = [Path(argument) for argument in arguments if isinstance(argument, str | Path)]
    has_unique_stems, labels = len({path.stem for path in paths}) == len(paths), set()
    for number, argument in enumerate(arguments, 1):
        if isinstance(argument, str | Path):
            argument = {Path(argument).stem if has_unique_stems else str(argument): argument}
        for label, source in (argument if isinstance(argument, Mapping) else {str(number): argument}).items():
            if label in labels:
                raise InputError(f"{label} is given twice. Give each result once.")
            if not isinstance(source, Result | str | Path):
                raise InputError(
                    f"compare takes results or paths as separate arguments, not a {type(source).__name__}."
                )
            labels.add(label)
            yield label, source if isinstance(source, Result) else read(source)


def _iter_models(label: str, result: Result, keeps_label: bool) -> Iterator[FittedModel]:
    """Yield a fit or a posterior, or each one of a study."""
    if isinstance(result, Study):
        variants = (variant for variant in result.summary()["variants"] if variant.get("status") != "not run")
        for variant, member in zip(variants, result.members, strict=True):
            yield from _iter_models(", ".join([label] * keeps_label + [*variant["variant"].values()]), member, True)
    elif isinstance(result, Estimate):
        yield FittedModel(label, result)
    else:
        raise InputError(f"{label} is a {result.kind}. Give results of `fit`, or results of `sample`.")


def _check_comparable(models: list[FittedModel]) -> None:
    if len(models) < 2:
        raise InputError("compare needs two or more results, or a study with two or more variants.")
    first = models[0]
    for model in models:
        if model.result.kind != first.result.kind:
            raise InputError(
                f"{first.label} is a {first.result.kind}, and {model.label} is a {model.result.kind}. Give results of "
                "`fit`, or results of `sample`."
            )
    for model in models:
        if "observables" not in model.result.summary():
            command = "fit" if isinstance(model.result, Fit) else "sample"
            raise InputError(
                f"{model.label} is from an earlier jaxsel, which did not save its conditioning or its evidence. Repeat "
                f"it with `jaxsel {command} OLD.h5 --out NEW.h5`."
            )
        if model.result.status == "failed":
            raise InputError(f"The fit {model.label} failed, so it has no ln L to compare.")
    for one, other in itertools.combinations(models, 2):
        if difference := one.find_difference(other):
            raise InputError(f"{one.label} and {other.label} cannot be compared, since {difference}.")


def _rank_fits(models: list[FittedModel], notes: list[str]) -> dict[str, object]:
    """Return the fits in order of AIC, and the tests of nested pairs. Append any warnings to `notes`."""
    summaries = {model.label: cast(Fit, model.result).summary() for model in models}
    aic, bic = ({label: cast(float, summaries[label][key]) for label in summaries} for key in ("aic", "bic"))
    ranks = [
        FitRank(
            model=label,
            status=summaries[label]["status"],
            parameters=len(summaries[label]["parameters"]),
            log_likelihood=cast(float, summaries[label]["log_likelihood"]),
            aic=aic[label],
            delta_aic=aic[label] - min(aic.values()),
            bic=bic[label],
            delta_bic=bic[label] - min(bic.values()),
        )
        for label in sorted(aic, key=aic.__getitem__)
    ]
    pairs = (pair for pair in itertools.permutations(models, 2) if pair[0].is_nested_in(pair[1]))
    return {"models": ranks, "tests": [_test_likelihood_ratio(simple, general, notes) for simple, general in pairs]}


def _test_likelihood_ratio(simple: FittedModel, general: FittedModel, notes: list[str]) -> RatioTest:
    from scipy import special  # its import takes longer than the rest of `show`

    def compute_deviance(model: FittedModel) -> float:
        return -2 * cast(float, cast(Fit, model.result).log_likelihood) + sum(pull**2 for pull in model.pulls)

    if -(difference := compute_deviance(simple) - compute_deviance(general)) > MAX_DEVIANCE_DEFICIT:
        notes.append(
            f"{general.label} contains {simple.label} but fits worse, so it missed its maximum or its bounds exclude "
            "it. Repeat it with more fit.starts or wider bounds."
        )
    statistic = max(difference, 0.0)
    degrees = len(general.result.parameters) - len(simple.result.parameters)
    p_value = float(special.chdtrc(degrees, statistic))
    return RatioTest(
        simple=simple.label,
        general=general.label,
        statistic=statistic,
        degrees=degrees,
        p_value=p_value,
        significance=abs(float(special.ndtri(p_value / 2))),
    )


def _rank_posteriors(models: list[FittedModel], notes: list[str]) -> dict[str, object]:
    """Return the posteriors in order of evidence. Append any warnings to `notes`."""
    summaries = {model.label: cast(Posterior, model.result).summary() for model in models}
    evidences = {label: summary["log_evidence"] for label, summary in summaries.items()}
    finite = {label: -math.inf if value is None else value for label, value in evidences.items()}
    ranks = {
        label: PosteriorRank(
            model=label,
            status=summaries[label]["status"],
            parameters=len(summaries[label]["parameters"]),
            log_evidence=evidences[label],
            log_evidence_error=summaries[label]["log_evidence_error"],
            delta_log_evidence=finite[label] - max(finite.values()),
        )
        for label in sorted(finite, key=finite.__getitem__, reverse=True)
    }
    notes += _describe_default_priors(models)
    if all("loo" in summary for summary in summaries.values()):
        terms = {model.label: _sort_predictive_densities(model, models) for model in models}
        best = max(terms.values(), key=np.sum)
        for label, rank in ranks.items():
            scores, differences = summaries[label]["loo"], terms[label] - best
            rank["elpd_loo"], rank["elpd_loo_error"] = scores["elpd"], scores["error"]
            rank["delta_elpd_loo"] = differences.sum()
            rank["delta_elpd_loo_error"] = math.sqrt(len(differences)) * differences.std()
            if count := scores["unreliable_objects"]:
                notes.append(f"{label}: Pareto k exceeds 0.7 for {count:,} of the objects, so elpd_loo is optimistic.")
    return {"models": list(ranks.values()), "tests": []}


def _sort_predictive_densities(model: FittedModel, models: list[FittedModel]) -> np.ndarray:
    """Return each object's leave-one-out ln density, in an order that all `models` share."""
    elpd, by_sample = cast(Posterior, model.result).arrays["loo"]["elpd"], {}
    for sample in model.rows:
        order = model.sort_objects(sample, sorted(set.intersection(*(set(other.rows[sample]) for other in models))))
        by_sample[sample], elpd = elpd[order], elpd[len(order) :]
    return np.concatenate([by_sample[sample] for sample in sorted(by_sample)])


def _describe_default_priors(models: list[FittedModel]) -> list[str]:
    """Return a note if a default prior sets the Occam factor of a parameter that only some of the models have."""
    common = set.intersection(*(set(model.result.parameters) for model in models))
    names = {free.name for model in models for free in model.free_parameters if free.has_default_prior} - common
    if not names:
        return []
    return [
        f"The evidence depends on the wide default priors of {', '.join(sorted(names))}: halving a width adds up to "
        "0.7 to ln Z. Give each the bounds or the normal prior that you would defend."
    ]
