"""A table as a LaTeX tabular that needs no package."""

import re
import unicodedata
from collections.abc import Mapping

from jaxsel.errors import InputError, replace_control_characters
from jaxsel.results.labels import Labels
from jaxsel.results.numbers import choose_standalone_precision, format_estimate, format_symmetric_estimate
from jaxsel.results.table_content import NOT_FOUND_COLUMN, Cell, EstimateColumns, Table, format_cell

WORD_HEADINGS = ["parameter", "value", "truth", "error", "coverage", "status", "model", "sample", "offset", "without"]
WORD_HEADINGS += ["level", "simple", "general", "test", "statistic"]
HEADINGS = {name: name.title() for name in WORD_HEADINGS} | {
    "n": "$N$",
    "z": "$z$",
    "ess": "ESS",
    "r_hat": r"$\hat{R}$",
    "parameters": "$k$",
    "log_likelihood": r"$\ln L$",
    "aic": "AIC",
    "delta_aic": r"$\Delta$AIC",
    "bic": "BIC",
    "delta_bic": r"$\Delta$BIC",
    "log_evidence": r"$\ln Z$",
    "delta_log_evidence": r"$\Delta \ln Z$",
    "elpd_loo": r"elpd$_\mathrm{LOO}$",
    "delta_elpd_loo": r"$\Delta$elpd$_\mathrm{LOO}$",
    "degrees": "d.o.f.",
    "p_value": "$p$",
    "significance": r"Significance [$\sigma$]",
}
OPEN_END_NOTE = r"$\cdots$ marks an end of the interval that is open, or was not found."
# In LaTeX's default font encoding, these characters have other glyphs.
ESCAPES = {"<": "$<$", ">": "$>$", "|": "$|$", "−": "$-$", "☉": r"$\odot$"}
# pylatexenc's commands for other characters need a package or another font encoding.
PORTABLE_CHARACTER = re.compile("(?![«»ÐÞðþĄąĐđĘęĮįŉŊŋŲų])[ -~°-·¼-žΑ-ΡΣ-Ωα-ω–—‘’“”…≤≥≈∼∞⊙]")


def escape_text(text: str) -> str:
    """Return LaTeX that displays `text`. A character that it lacks loses its accent, or becomes its code point."""
    from pylatexenc.latexencode import unicode_to_latex

    def escape_character(character: str) -> str:
        if character in ESCAPES:
            return ESCAPES[character]
        if PORTABLE_CHARACTER.fullmatch(character) and (command := unicode_to_latex(character)).isascii():
            return command
        base = unicodedata.normalize("NFKD", character).encode("ascii", "ignore").decode()
        return escape_text(base) if base else f"(U+{ord(character):04X})"

    escaped = "".join(map(escape_character, unicodedata.normalize("NFC", replace_control_characters(text))))
    # After \\, LaTeX would parse a leading [ or * as an argument of the line break.
    return re.sub(r"^\s*([\[*])", r"{\1}", escaped)


def format_latex(table: Table, labels: Labels) -> str:
    """Return a tabular in which each estimate and its interval are one cell, followed by the table's footnotes."""
    if not table.rows:
        raise InputError("This result has no free parameters to tabulate.")
    estimates = {estimate.value: estimate for estimate in table.estimates}
    merged = {name for estimate in table.estimates for name in estimate.uncertainties}
    header = [name for name in table.header if name not in {*merged, NOT_FOUND_COLUMN}]

    def format_entry(row: Mapping[str, Cell], name: str) -> str:
        if (value := row.get(name)) is None:
            return "--" if name in row else ""
        if isinstance(value, str):
            if name == "parameter":
                return labels.format_parameter(value, escape_text)
            return escape_text(value.replace("_", " ") if name == "status" else value)
        return _format_estimate_cell(row, estimates[name]) if name in estimates else _format_number(value, name)

    def format_line(cells: list[str]) -> str:
        return " & ".join(cells) + r" \\"

    headings = [HEADINGS.get(name) or labels.format_parameter(name, escape_text, is_short=True) for name in header]
    body = [format_line([format_entry(row, name) for name in header]) for row in table.rows]
    footnotes = [escape_text(note) for note in table.footnotes]
    footnotes += [OPEN_END_NOTE] * any(r"{\cdots}" in line for line in body)
    alignment = "".join("l" if table.is_text_column(name) else "c" for name in header)
    lines = [
        f"% {escape_text(table.title)}",
        r"{\renewcommand{\arraystretch}{1.3}%",  # so that the errors of adjacent rows do not touch
        rf"\begin{{tabular}}{{{alignment}}}",
        *(r"\hline", format_line(headings), r"\hline", *body, r"\hline"),
        *(format_line([rf"\multicolumn{{{len(header)}}}{{l}}{{\footnotesize {note}}}"]) for note in footnotes),
        r"\end{tabular}}",
    ]
    return "\n".join([*lines, ""])


def _format_estimate_cell(row: Mapping[str, Cell], estimate: EstimateColumns) -> str:
    value, lower, upper, error = estimate.get_numbers(row)
    assert value is not None
    if estimate.lower in row or estimate.upper in row:
        return format_estimate(value, lower, upper)
    return format_symmetric_estimate(value, error) if error else _format_number(value, estimate.value)


def _format_number(value: float, column: str) -> str:
    if isinstance(value, int) or column == "ess":
        return f"${format_cell(value, column)}$"
    precision = choose_standalone_precision(value)
    return precision.format_math(precision.format_mantissa(value))
