"""The further tables of a fit or a posterior: other levels, the contribution of each sample, and the evidence."""

from typing import cast

from jaxsel.results.schema import FitSummary, PosteriorSummary, SampleEntry
from jaxsel.results.summary_tables import build_rows
from jaxsel.results.tables import Table, TableRow


def build_fit_details(summary: FitSummary) -> list[Table]:
    tables = []
    if levels := summary.get("levels"):
        rows: list[TableRow] = [
            {"parameter": name, "level": f"{100 * level['level']:.6g}%", "value": entry["value"]}
            | cast(TableRow, level.get("calibrated", level["parameters"])[name])
            for name, entry in summary["parameters"].items()
            for level in levels
        ]
        tables.append(Table("Profile intervals" + ", calibrated on mocks" * ("calibrated" in levels[0]), rows))
    if samples := summary.get("samples"):
        tables += _build_sample_tables(samples)
    return tables


def build_scores(summary: PosteriorSummary) -> list[Table]:
    if "log_evidence" not in summary:
        return []
    rows: list[TableRow] = [{"score": "ln Z", "value": summary["log_evidence"], "error": summary["log_evidence_error"]}]
    if scores := summary.get("loo"):
        rows.append({"score": "elpd_loo", "value": scores["elpd"], "error": scores["error"]})
    return [Table("Scores for `compare`", rows)]


def _build_sample_tables(samples: dict[str, SampleEntry]) -> list[Table]:
    rows: list[TableRow] = []
    subset_rows: list[TableRow] = []
    for name, entry in samples.items():
        offset = {"offset" if key == "value" else key: cell for key, cell in cast(TableRow, entry["offset"]).items()}
        rows.append({"sample": name, "n": entry["n"], "log_likelihood": entry["log_likelihood"], **offset})
        subset: TableRow = {"without": name, "status": entry["without"]["status"]}
        subset_rows += [subset | row for row in build_rows(entry["without"]["parameters"])] or [subset]
    return [
        Table("Each sample's ln L, and its offset in log mass from the fitted relation", rows),
        Table("The shared parameters without each sample", subset_rows),
    ]
