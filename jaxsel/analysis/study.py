"""Studies: one command, run on every variant of a config."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence

from jaxsel.analysis.context import AnalysisContext
from jaxsel.analysis.dataset import DataSource
from jaxsel.analysis.setup import MAX_COMBINATION_COUNT, StudySettings
from jaxsel.errors import InputError, OutputError, UnknownNameError, suggest_name
from jaxsel.files.checkpoint import Journal
from jaxsel.parts.tree import iter_parameters
from jaxsel.progress import ProgressCallback
from jaxsel.results import Batch, Estimate, Result, Study

type Command[R: Result] = Callable[[AnalysisContext, ProgressCallback, Journal | None], R]


@dataclasses.dataclass(frozen=True)
class Variant[C: AnalysisContext]:
    """One combination of a study's changes. It has either an `analysis`, or the `error` that prevents one."""

    names: dict[str, str]  # by group
    analysis: C | None
    error: InputError | None = None

    @property
    def label(self) -> str:
        return ", ".join(self.names.values())

    def require_analysis(self) -> C:
        """Return `analysis`, or raise `error`."""
        if self.analysis is None:
            raise self.error or AssertionError
        return self.analysis


def build_variants[C: AnalysisContext](analysis: C, reads_data: bool) -> list[Variant[C]]:
    """Return every combination, or none without a study. One that lacks an input does not stop the others.

    Raises:
        InputError: If a variant has an unknown name in it, or no variant can be run.
    """
    settings = analysis.setup.study
    variants = [_build_variant(analysis, names, reads_data) for names in _list_combinations(settings)]
    if not variants:
        return []
    if not (models := [variant.analysis.model for variant in variants if variant.analysis]):
        variants[0].require_analysis()
    parameters = {name for model in models for name, _ in iter_parameters(model)}
    for name in set(settings.show) - parameters:
        raise UnknownNameError(f"unknown parameter {name!r}. {suggest_name(name, parameters)}", "study.show")
    return variants


def run_study[C: AnalysisContext](
    analysis: C,
    variants: Sequence[Variant[C]],
    command: Command[Result],
    report: ProgressCallback,
    journal: Journal | None,
) -> Study:
    """Run `command` on each variant. A variant with invalid input is recorded as not run."""
    summaries, members, labels_by_note = [], list[Result](), dict[str, list[str]]()
    for index, variant in enumerate(variants):
        report_variant = functools.partial(
            _report_with_prefix, report, f"{variant.label} ({index + 1} of {len(variants)}): "
        )
        summary: Mapping[str, object]
        try:
            context = variant.require_analysis()
            report_variant("", 0, None)
            variant_journal = journal.create_child(str(index), variant.label) if journal else None
            members.append(command(context, report_variant, variant_journal))
        except InputError as error:
            # A run that could not write must be resumed, and a study with no result at all is invalid input.
            if isinstance(error, OutputError) or (not members and variant is variants[-1]):
                raise
            notes = [f"Not run. {error}"]
            summary = {"status": "not run", "notes": notes}
        else:
            summary, notes = members[-1].summary(), members[-1].notes
        summaries.append({"variant": variant.names, **summary})
        for note in notes:
            labels_by_note.setdefault(note, []).append(variant.label)

    shown = analysis.setup.study.show or dict.fromkeys(itertools.chain(*map(_list_parameter_names, members)))
    notes = [
        note if len(labels) == len(variants) else f"{'; '.join(labels)}: {note}"
        for note, labels in labels_by_note.items()
    ]
    summary = {"variants": summaries, "show": list(shown), "notes": notes}
    return analysis.identify_run(reads_data=False).create_result(Study, summary, {}, members[0].device, members)


def _list_combinations(settings: StudySettings) -> list[dict[str, str]]:
    """Return each selected combination, as the name of one variant in each group."""
    known = [name for group in settings.variants.values() for name in group]
    for name in set(settings.only) - set(known):
        raise InputError(f"there is no variant {name!r}. {suggest_name(name, known)}", "study.only")
    groups = {
        key: [name for name in group if name in settings.only] or list(group)
        for key, group in settings.variants.items()
    }
    if (count := math.prod(map(len, groups.values()))) > MAX_COMBINATION_COUNT:
        raise InputError(f"{count:,} combinations exceed the maximum of {MAX_COMBINATION_COUNT:,}.", "study.variants")
    return [dict(zip(groups, names, strict=True)) for names in itertools.product(*groups.values()) if names]


def _build_variant[C: AnalysisContext](analysis: C, names: dict[str, str], reads_data: bool) -> Variant[C]:
    try:
        changed = analysis.changed({"study": StudySettings()})
        for group, name in names.items():
            changed = changed.changed(analysis.setup.study.variants[group][name])
        changed.source = _get_variant_source(analysis.source, names)
        if reads_data:
            _ = changed.samples.likelihood  # building it validates the rows
    except UnknownNameError as error:  # an error in the config, rather than a missing input
        raise InputError(f"in {', '.join(names.values())}: {error}", "study.variants") from None
    except InputError as error:
        return Variant(names, None, error)
    return Variant(names, changed)


def _get_variant_source(source: DataSource, names: dict[str, str]) -> DataSource:
    """Return the data of a variant. A saved study holds the rows of each variant that it ran."""
    if not isinstance(source, Study):
        return source
    completed = [summary["variant"] for summary in source.summary()["variants"] if summary.get("status") != "not run"]
    return source.members[completed.index(names)] if names in completed else None


def _list_parameter_names(result: Result) -> list[str]:
    if isinstance(result, Batch):
        return [name for run in result.runs for name in run["parameters"]]
    return list(result.parameters) if isinstance(result, Estimate) else []


def _report_with_prefix(report: ProgressCallback, prefix: str, stage: str, done: int, total: int | None) -> None:
    report(prefix + stage, done, total)
