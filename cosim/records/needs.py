"""Tells a field that an export has lost, or has under another name, from one that it may omit."""

import re
from collections.abc import Container, Iterable, Mapping
from typing import Any, NamedTuple

from cosim.files.columns import column_key

NONZERO = r"[0.,]*[1-9]"
_TYPED = ("note", "notes", "reason", "foodtype")  # People write anything in these.


class Need(NamedTuple):
    """A field that must be there: always, or if the other fields show a `sign` of it."""

    name: str  # As the export spells it.
    sign: str = ""  # A pattern for "field=value", with the field in the letters of `column_key`.


def lacking(
    needs: Mapping[str, Need],
    found: Container[str],
    values: Iterable[tuple[str, Any]],
    where: str,
) -> tuple[str, ...]:
    """Return a note for each need whose key was not `found`. Of keys joined by "|", one will do.

    `values` are the export's, each with its field's name. They are read only if a sign is sought.
    """
    absent = [
        need for keys, need in needs.items() if not any(key in found for key in keys.split("|"))
    ]
    lines = []
    if any(need.sign for need in absent):
        distinct = {(name, str(value)) for name, value in values}
        keys = {name: column_key(name) for name in {name for name, _ in distinct}}
        lines = [f"{keys[name]}={text}" for name, text in distinct if keys[name] not in _TYPED]
    return tuple(
        f"No '{need.name}' was found in {where}, and its meals and insulin cannot be read "
        "without it. If it has another name there, rename it."
        for need in absent
        if not need.sign or any(map(re.compile(need.sign, re.IGNORECASE).search, lines))
    )
