"""The tables of each kind of summary. Each builder returns the main table first."""

import json
from collections.abc import Mapping
from typing import cast

from jaxsel.results.schema import (
    CONVERGED_STATUSES,
    FitSummary,
    HypothesisTest,
    JsonValue,
    ParameterEntry,
    PosteriorSummary,
    RunSummary,
    ShiftResponse,
    StudySummary,
    VariantSummary,
    describe_estimates,
    get_reported_entry,
)
from jaxsel.results.tables import NOT_FOUND_COLUMN, Cell, Table, TableRow, format_cell

type LabelledRow = tuple[dict[str, str], TableRow]  # a variant's name in each study group, and its other cells

STATUS_TITLE = "Status of the realisations"
FIT_FOOTNOTES = {
    "at_bound": ("A parameter ended on its bound.",),
    "not_converged": ("The fit did not converge.",),
    "failed": ("The fit failed: it did not converge.",),
}


def build_fit_tables(summary: FitSummary) -> list[Table]:
    parameters = summary["parameters"]
    statistics = {"ln L": summary["log_likelihood"], "AIC": summary["aic"], "BIC": summary["bic"]}
    statistics_text = ", ".join(f"{label} = {format_cell(value)}" for label, value in statistics.items())
    title = f"Fit of {summary['n']:,} objects: {summary['status']}. {statistics_text}"
    footnotes = FIT_FOOTNOTES.get(summary["status"], ())
    tables = [Table(title, build_rows(parameters), footnotes)]
    if calibrated := summary.get("calibrated"):
        title = "Intervals to quote: calibrated on mocks, since −2Δln L = 1 under-covers in small samples"
        rows = build_rows({name: {"value": parameters[name]["value"], **ends} for name, ends in calibrated.items()})
        tables.insert(0, Table(title, rows, footnotes))
    if sensitivity := summary.get("host_knee"):
        title = f"Change in each value when the hosts' break mass shifts by {sensitivity['step']:g} dex"
        tables.append(Table(title, build_rows(sensitivity["parameters"])))
    if check := summary.get("cross_check"):
        title = f"Cross-check with {check['method']}: {check['status']}. A wrong host function makes the two disagree"
        tables.append(Table(title, build_rows(check["parameters"])))
    if tests := summary.get("tests"):
        tables.append(Table("Tests against mocks", build_rows(tests, "test")))
    return tables


def build_posterior_tables(summary: PosteriorSummary) -> list[Table]:
    counts = f"{summary['draws']:,} draws, {summary['divergences']:,} divergences"
    title = f"Posterior of {summary['n']:,} objects: {summary['status']}. {counts}"
    footnotes = () if summary["status"] in CONVERGED_STATUSES else ("The chains did not converge.",)
    return [Table(title, build_rows(summary["parameters"]), footnotes)]


def build_batch_tables(runs: list[RunSummary]) -> list[Table]:
    value_rows: list[TableRow] = []
    status_rows: list[TableRow] = []
    for run in runs:
        point = {key: _convert_to_cell(value) for key, value in run["sweep"].items()}
        value_rows += [point | row for row in build_rows(run["parameters"])]
        status_counts = {str(status): count for status, count in run["status"].items()}
        sampler_counts = {str(sampler): count for sampler, count in run.get("samplers", {}).items()}
        status_rows.append({**point, "realisations": run["realisations"], **status_counts, **sampler_counts})
    title = f"Median and 68% range of the {describe_estimates(runs)} that converged"
    return [Table(title, value_rows, _describe_unconverged_realisations(runs)), Table(STATUS_TITLE, status_rows)]


def build_study_tables(summary: StudySummary) -> list[Table]:
    value_rows: list[LabelledRow] = []
    status_rows: list[LabelledRow] = []
    for variant in summary["variants"]:
        labels = variant["variant"]
        if "runs" in variant:
            values, statuses = build_batch_tables(variant["runs"])
            value_rows += [(labels, row) for row in values.rows if row["parameter"] in summary["show"]]
            status_rows += [(labels, row) for row in statuses.rows]
        else:
            value_rows.append((labels, _build_variant_row(variant, summary["show"])))

    # A group whose name is also that of another column is renamed to variant.GROUP.
    reserved = {NOT_FOUND_COLUMN, *(name for _, row in value_rows + status_rows for name in row)}

    def build_table(title: str, labelled_rows: list[LabelledRow], footnotes: tuple[str, ...] = ()) -> Table:
        return Table(
            title,
            [
                {f"variant.{group}" if group in reserved else group: label for group, label in labels.items()} | row
                for labels, row in labelled_rows
            ],
            footnotes,
        )

    variants = summary["variants"]
    footnotes = _describe_unconverged_realisations([run for variant in variants for run in variant.get("runs", [])])
    if failure_count := sum(variant.get("status") in ("not_converged", "failed") for variant in variants):
        footnotes += (f"{failure_count} of {len(variants)} variants did not converge.",)
    main_table = build_table("Variants", value_rows, footnotes)
    return [main_table, build_table(STATUS_TITLE, status_rows)] if status_rows else [main_table]


def _describe_unconverged_realisations(runs: list[RunSummary]) -> tuple[str, ...]:
    total_count = sum(run["realisations"] for run in runs)
    failure_count = total_count - sum(run["status"].get(status, 0) for run in runs for status in CONVERGED_STATUSES)
    footnote = f"{failure_count:,} of {total_count:,} realisations did not converge, and are excluded."
    return (footnote,) if failure_count else ()


def _build_variant_row(variant: VariantSummary, parameter_names: list[str]) -> TableRow:
    row: TableRow = {key: variant[key] for key in ("status", "n") if key in variant}
    for name in parameter_names:
        if entry := get_reported_entry(variant, name):
            row[name] = entry["value"]
            for end in ("lower", "upper"):
                if end in entry and end not in entry.get("not_found", ""):
                    row[f"{name} {end}"] = entry[end]
    return row


def build_rows(
    entries: Mapping[str, ParameterEntry | ShiftResponse | HypothesisTest], name_column: str = "parameter"
) -> list[TableRow]:
    # Every value of these TypedDicts is a Cell, which mypy cannot infer.
    return [{name_column: name} | cast(TableRow, entry) for name, entry in entries.items()]


def _convert_to_cell(value: JsonValue) -> Cell:
    return value if isinstance(value, str | int | float) and not isinstance(value, bool) else json.dumps(value)
