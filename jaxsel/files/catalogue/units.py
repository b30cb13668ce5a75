"""Units as tables write them. astropy parses them, once their spelling is normalised."""

import re
import unicodedata
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from astropy.units import UnitBase

SPELLINGS = {
    r"[${}\\]|^\s*[×x](?=\s*10)": "",
    r"[−–]": "-",
    r"(?i:m[_ ]*(?:sun|solar|sol|odot|[☉⊙]))(?![a-zA-Z])": " Msun",
    r"(?i:l[_ ]*(?:sun|solar|sol|odot|[☉⊙]))(?![a-zA-Z])": " Lsun",
    r"(?i)^(none|null|n/?a|unitless|dimensionless)$": "",
    r"(?i)solar mass(es)?": "Msun",
    r"\bergs\b": "erg",
    r"\bsec\b": "s",
    r"\bkms\b(?!\^?-)": "km/s",
    r"\b(km|erg)s(?=\^?-)": r"\1 s",
    r"^(AB ?mag|mag ?\(?AB\)?|AB|mags|magnitudes?)$": "mag",
    r"^10([-+]\d+)\.?": r"1e\1 ",  # CDS notation
    r"\s*([./(])\s+": r"\1",
}
LOGARITHM_PATTERN = r"(?:dex|log_?(?:10(?!\^))?)\s*(?P<argument>.*)"
# The start of a unit of one of jaxsel's columns. Free text in a header is a unit only if it matches.
UNIT_START_PATTERN = re.compile(
    r"[\W_]*(?:log_?(?:10)?\W*)?"
    r"(?:x?10(?:\^|\*\*|[-+]\d|[⁰¹²³⁴⁵⁶⁷⁸⁹⁻])|1e[-+]?\d|h\W*-\d|%"
    r"|(?:(?i:[ml][\W_]*(?:sun|solar|sol|odot|[☉⊙]))|sol(?:Mass|Lum)|ergs?|kms?|kg|W|dex|mag)(?![^\W_]))"
)


class ParsedUnit(NamedTuple):
    physical_unit: "UnitBase"
    is_log: bool  # whether the values are base-10 logarithms of quantities in `physical_unit`


def parse_unit(text: str) -> ParsedUnit | None:
    """Return the unit that `text` names, or None if it is unknown. As in CDS tables, "[W]" means log(W)."""
    from astropy import units

    text = unicodedata.normalize("NFKC", re.sub(r"[⁰¹²³⁴-⁹⁻]+", r"^\g<0>", text.strip()))
    is_log = text.startswith("[") and is_enclosed(text)
    text = strip_enclosure(text)
    if logarithm := re.fullmatch(LOGARITHM_PATTERN, text.removeprefix("\\")):
        is_log, text = True, strip_enclosure(logarithm["argument"])
    for pattern, replacement in SPELLINGS.items():
        text = re.sub(pattern, replacement, text).strip()
    unit = units.Unit(text if text.strip("-") else "", parse_strict="silent")
    is_known = isinstance(unit, units.UnitBase) and not isinstance(unit, units.UnrecognizedUnit)
    return ParsedUnit(unit, is_log) if is_known else None


def is_enclosed(text: str) -> bool:
    return bool(re.fullmatch(r"\((?:[^()]|\([^()]*\))*\)|\[[^\[\]]*\]", text))


def strip_enclosure(text: str) -> str:
    """Return `text` without the parentheses or brackets around it."""
    return strip_enclosure(text[1:-1].strip()) if is_enclosed(text) else text


def is_unit_cell(text: str) -> bool:
    """Return whether a cell below a column's name is its unit."""
    return is_enclosed(text) or bool(UNIT_START_PATTERN.match(text))


def find_unit_in_name(name: str) -> str:
    """Return the unit in a column name such as "M (10^8 Msun)" or "log(L/W)", or "" if it has none."""
    for separator in re.finditer(r"[(\[/]|(?:^|[\s×,_])(?=10\^|1e\d)", name):
        if UNIT_START_PATTERN.match(unit := name[separator.end() :].strip()):
            depth = 0
            for index, character in enumerate(unit):
                depth += (character in "([") - (character in ")]")
                if depth < 0:
                    return strip_enclosure(unit[:index].strip())
            return strip_enclosure(unit)
    return ""
