"""The notes of a run: the sources of its published values, and warnings. A result stores both as plain sentences."""

import re
from collections.abc import Iterable
from typing import NamedTuple

# Matches `describe_source` and `describe_imf_shift`, after any names of samples or variants.
_SOURCE_PATTERN = re.compile(r"(?:(.*): )?((?:hosts|relation|eddington) is (?:from|shifted by) .*)", re.DOTALL)


class GroupedNotes(NamedTuple):
    sources: list[str]
    warnings: list[str]


def describe_source(key: str, citation: str, caveat: str) -> str:
    return f"{key} is from {citation}. {caveat}".strip()


def describe_imf_shift(key: str, offset: float, published_imf: str | None, imf: str | None) -> str:
    return f"{key} is shifted by {offset:+g} dex, from {published_imf} to {imf} stellar masses."


def group_notes(notes: Iterable[str]) -> GroupedNotes:
    """Separate the sources from the warnings. A source that several samples or variants share is listed once."""
    users_by_source: dict[str, list[str]] = {}
    warnings = []
    for note in dict.fromkeys(notes):
        if match := _SOURCE_PATTERN.fullmatch(note):
            users_by_source.setdefault(match[2], []).extend(filter(None, [match[1]]))
        else:
            warnings.append(note)
    sources = [f"{', '.join(users)}: {source}" if users else source for source, users in users_by_source.items()]
    return GroupedNotes(sources, warnings)
