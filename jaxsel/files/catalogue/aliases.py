"""The names that published tables give to jaxsel's columns."""

import re

from jaxsel.files.catalogue.cells import normalise_name

LUMINOSITY_PATTERN = r"lbol|lhalpha|l\d{4}|lx$|m1450|muv$|mi(z2)?$|imag0?$"
# Prefixes of the result of `simplify_name`.
ALIAS_PATTERNS = {
    "log_mbh": r"mbh|bhmass|bh($|hb|mg|civ|[hmc][mvs]$)",
    "log_host": r"mstar|mstel|stellarmass|mbul|mdyn|mhost|hostmass",
    "log_edd": r"(l|f|lambda)?edd",
    "log_lbol": LUMINOSITY_PATTERN,
    "log_l2500": LUMINOSITY_PATTERN,
    "z": r"redshift|z(sys|spec|hw)?$",
}


def simplify_name(name: str) -> str:
    """Return `name` in lower case, without punctuation or a leading "log". M* becomes "mstar"."""
    return normalise_name(re.sub("[*∗⋆]", "star", name)).replace("_", "").removeprefix("log10").removeprefix("log")
