"""The syntax of one cell, as papers print it."""

import math
import re
from typing import NamedTuple

UNSIGNED_PATTERN = r"(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?"
NUMBER_PATTERN = rf"[-+]?{UNSIGNED_PATTERN}"
BLANK_MARKERS = {"", "nan", "na", "n/a", "#n/a", "<na>", "null", "none", "-", "--", "---", "—", "...", "…", "⋯"}
BLANK_MARKERS |= {r"\nodata", r"\ldots", r"\dots", r"\cdots"}
# The patterns below apply after `_normalise_cell`.
POWER_PATTERN = r"\s*(?:×|x|\*|·|⋅|\\times|\\cdot|(?<=\)))\s*10\s*\^\s*([-+]?\d+)(?![\d.])"
NOTE_MARK_PATTERN = r"\^\s*(?:[a-z](?:,\s*[a-z])*(?![a-z\d])|[*∗⋆†‡§]+)|[*∗⋆†‡§]+$"
UNSIGNED_ERRORS_PATTERN = rf"^({NUMBER_PATTERN})\s*\^\+?({UNSIGNED_PATTERN})_-?({UNSIGNED_PATTERN})$"
CELL_PATTERN = re.compile(
    r"(?:(?P<upper_limit><=?|[≤≲⩽]|\\leq?|\\lesssim)|(?P<lower_limit>>=?|[≥≳⩾]|\\geq?|\\gtrsim))?\s*"
    rf"(?P<value>{NUMBER_PATTERN}|[-+]?inf)\s*"
    rf"(?:(?:±|\\pm|\+/?-)\s*(?P<both>{NUMBER_PATTERN})"
    rf"|(?:(?:\^\s*)?\+\s*(?P<high>{UNSIGNED_PATTERN})[\s/]*|(?:_\s*)?-\s*(?P<low>{UNSIGNED_PATTERN})[\s/]*){{2}}"
    rf"|\(\s*(?P<lower_bound>{NUMBER_PATTERN})\s*-+\s*(?P<upper_bound>{NUMBER_PATTERN})\s*\))?"
)
# Wider than CELL_PATTERN, so that a row of unsupported notation, such as 7.41(5), is not taken for a header.
VALUE_PATTERN = re.compile(
    r"[^\w#]*(?:\d(?:(?:\\[a-z]+|[ex])(?=\W*\d)|[\W\d_](?<!%))*+(?<!:)"  # digits and symbols
    r"|\d+\.\d+(?:\^?[a-z:]|\\.*)"  # a number with a note mark
    r"|\\[a-z]+\W*\d[\W\d]*)"  # a number after a macro
)
TYPESETTING_TRANSLATION = str.maketrans(dict.fromkeys("${}") | dict.fromkeys("~∼≈", " ") | dict.fromkeys("−–", "-"))
SEPARATOR_SWAP = str.maketrans(",.", ".,")


class Cell(NamedTuple):
    """One row of the fields of `Cells`."""

    value: float = math.nan
    lower_error: float = math.nan
    upper_error: float = math.nan
    is_upper_limit: bool = False
    is_lower_limit: bool = False
    is_unparsable: bool = False


def is_blank(text: str) -> bool:
    return _normalise_cell(text) in BLANK_MARKERS


def is_value(text: str) -> bool:
    """Return whether `text` is a number in any notation, and so is not a column's name."""
    return bool(VALUE_PATTERN.fullmatch(_normalise_cell(text)))


def parse_cell(text: str, decimal: str) -> Cell:
    """Parse forms such as <9.5, >9.5, 8.1 ± 0.2, 8.1^{+0.2}_{-0.1}, 2.5(2.0-3.2) and (2.5 ± 0.3)×10^7."""
    text = _normalise_cell(text)
    if text in BLANK_MARKERS:
        return Cell()
    # With decimal commas, a point may be a thousands separator. The swap makes it a comma, which no number matches.
    text, exponent = _split_exponent(text.translate(SEPARATOR_SWAP) if decimal == "," else text)
    text = re.sub(UNSIGNED_ERRORS_PATTERN, _add_error_signs, text) if "_" in text else text
    if not (match := CELL_PATTERN.fullmatch(text)) or bool(match["low"]) != bool(match["high"]):
        return Cell(is_unparsable=True)
    value, both, high, low, lower_bound, upper_bound = (
        float(number + exponent) if number else math.nan for number in match.groups()[2:]
    )
    if match["both"]:
        low = high = both
    elif match["lower_bound"]:
        low, high = value - lower_bound, upper_bound - value
        if min(low, high) < 0:
            return Cell(is_unparsable=True)
    return Cell(value, low, high, bool(match["upper_limit"]), bool(match["lower_limit"]))


def _add_error_signs(match: re.Match[str]) -> str:
    """Rewrite 8.1^0.2_0.1 as 8.1^+0.2_-0.1, unless its numbers may be bounds, as in 8.1^8.3_8.0."""
    value, upper, lower = match.groups()
    return match[0] if float(lower) <= float(value) <= float(upper) else f"{value}^+{upper}_-{lower}"


def _normalise_cell(text: str) -> str:
    return re.sub(NOTE_MARK_PATTERN, "", text.translate(TYPESETTING_TRANSLATION).strip().casefold()).strip()


def _split_exponent(text: str) -> tuple[str, str]:
    """Return a cell without its powers of ten, and the suffix, such as "e7", that applies to all of its numbers."""
    if "^" not in text:
        return text, ""
    text = re.sub(r"^(\W*)(?=10\s*\^\s*-?\d+$)", r"\g<1>1×", text)
    mantissa, *rest = re.split(POWER_PATTERN, text)
    if len(rest) == 2 and not rest[1] and not re.search(r"\de|\.e|inf", mantissa):
        return re.sub(r"^([^\w(]*)\((.*)\)$", r"\1\2", mantissa.strip()).strip(), f"e{rest[0]}"
    return re.sub(POWER_PATTERN, r"e\1", text), ""
