"""The exceptions that invalid input raises, and helpers for their messages."""

import contextlib
import difflib
from collections.abc import Iterable, Iterator
from typing import Self


class InputError(ValueError):
    """Invalid input. The message states the cause and the remedy.

    Args:
        message: The cause and the remedy.
        key: The dotted config key at fault, or "" if there is none. `str(error)` starts with it.
    """

    def __init__(self, message: str, key: str = "") -> None:
        super().__init__(f"{key}: {message}" if key else message)
        self.message, self.key = message, key

    def prefix_key(self, table_key: str) -> Self:
        """Return an error of the same type whose key starts with `table_key`."""
        return type(self)(self.message, join_keys(table_key, self.key))


class UnknownNameError(InputError):
    """A config key, kind, parameter or published name does not exist."""


class OutputError(InputError):
    """An output cannot be written, or is protected against replacement."""


@contextlib.contextmanager
def prefix_error_keys(table_key: str) -> Iterator[None]:
    """Prepend `table_key` to the key of any InputError that the block raises."""
    try:
        yield
    except InputError as error:
        raise error.prefix_key(table_key) from None


def join_keys(*keys: str) -> str:
    """Join the non-empty keys with dots."""
    return ".".join(key for key in keys if key)


def find_closest_name(name: str, choices: Iterable[str]) -> str | None:
    """Return the choice most similar to `name`, ignoring letter case, or None if none is similar."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    matches = difflib.get_close_matches(name.lower(), by_lower_case, n=1)
    return by_lower_case[matches[0]] if matches else None


def suggest_name(name: str, choices: Iterable[str]) -> str:
    """Return a sentence with the choice most similar to `name`, or else with all choices."""
    choices = list(dict.fromkeys(choices))
    if (closest := find_closest_name(name, choices)) is not None:
        return f"Did you mean {closest!r}?"
    return f"Choose from: {', '.join(choices)}." if choices else "There are none to choose from."


def replace_control_characters(text: str) -> str:
    """Replace unprintable characters with spaces, so that `text` cannot contain terminal escape sequences."""
    return "".join(character if character.isprintable() else " " for character in text)
