"""The choice of one of a file's tables, by the key `table`."""

import itertools
from collections.abc import Mapping

from jaxsel.errors import InputError
from jaxsel.files.catalogue.cells import format_excerpt

MAX_LISTED_TABLES = 30


def select_table[Id: (int, str, int | str)](descriptions: Mapping[Id, str], requested_id: int | str | None) -> Id:
    """Return the ID that equals `requested_id`, or else the only one. The error lists each ID with its description."""
    if not descriptions:
        raise InputError("it contains no table.")
    matches = [table_id for table_id in descriptions if requested_id is None or str(table_id) == str(requested_id)]
    if len(matches) == 1:
        return matches[0]
    choices = "; ".join(
        f"{table_id!r} ({format_excerpt(description, 80)})"
        for table_id, description in itertools.islice(descriptions.items(), MAX_LISTED_TABLES)
    )
    cause = f"it contains {len(descriptions)} tables" if matches else f"it has no table {requested_id!r}"
    raise InputError(f"{cause}. Set `table` to one of: {choices}.", "table")
