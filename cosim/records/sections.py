"""Cuts an export into tables: the sections of a text or a sheet, or the groups of JSON or XML."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pandas as pd

from cosim.errors import InputError
from cosim.files.columns import column_key
from cosim.files.grid import LIMIT_CELLS, Grid
from cosim.files.settings import parse_document
from cosim.files.tables import TOTALS

DATED_COLUMNS = 8  # A row of data has a number or a date this far in, and a header has none.
_MOST_SECTIONS = 2000
_A_UNIT = r"|-|%|[gsuh]|min|ms|\w{1,4}/\w{1,3}"  # A row of these is no header.
_DATE_RANGE = r".+:.*,.+: ?[\d./-]{8,10} - [\d./-]{8,10}"


@dataclass(frozen=True)
class Section:
    grid: Grid
    title: str  # What the file calls it, in the letters of `column_key`.
    header: list[str]
    body: pd.DataFrame

    @cached_property
    def signature(self) -> str:
        """Return "title:first cell:column,column,", by which a maker's layout is told."""
        first = column_key(self.body.iloc[0].iloc[0])
        return f"{self.title}:{first}:" + "".join(f"{column_key(name)}," for name in self.header)


def sections_of(grid: Grid, title: str) -> Iterator[Section]:
    """Yield each run of data with the header above it."""
    cells, is_data = grid.cells, np.zeros(len(grid.cells), dtype=bool)
    for i in cells.columns[:DATED_COLUMNS]:
        is_data |= cells[i].str.contains(r"^-?\d[\d.,/ -]*$|\d:\d\d").to_numpy(dtype=bool)
    words = cells[~is_data].head(_MOST_SECTIONS)
    is_header = (
        words.apply(lambda column: ~column.str.fullmatch(_A_UNIT, case=False)).sum(axis=1) > 1
    )
    lines = words.index[is_header]
    is_data &= ~cells[0].str.fullmatch(TOTALS, case=False).to_numpy(dtype=bool)
    is_glooko = any(re.match(_DATE_RANGE, ",".join(row)) for _, row in grid.head()[:5])
    data = cells[is_data]
    for line, end in zip(lines, [*lines[1:], cells.index[-1]], strict=False):
        if len(body := data.loc[line:end]):
            header = cells.loc[line].tolist()
            width = max(i for i, name in enumerate(header) if name) + 1
            yield Section(grid, "glooko" * is_glooko + column_key(title), header[:width], body)


def section_of(path: Path, title: str, documents: Mapping[int, Mapping[str, Any]]) -> Section:
    """Return a table with a row for each of the numbered `documents`. Nested values stay JSON."""
    keys = list(dict.fromkeys(key for document in documents.values() for key in document))
    if len(keys) * len(documents) > LIMIT_CELLS:
        raise InputError(f"{path} has more than {LIMIT_CELLS:,} values. Split or shorten it.")
    columns = {
        i: [_text(each.get(key)) for each in documents.values()] for i, key in enumerate(keys)
    }
    body = pd.DataFrame(columns or {0: [""] * len(documents)}, list(documents), dtype=str)
    return Section(Grid(path, body, None, ("entry", "field")), column_key(title), keys, body)


def _text(value: Any) -> str:
    if isinstance(value, dict | list):
        return json.dumps(value)
    return "" if value is None else str(value).strip()


def parse_json(text: str, path: Path) -> Any:
    """Read JSON, or a database's dump: a document on each line, with wrapped numbers and dates."""
    if text.lstrip().startswith("{") and re.search(r"\}\s*\n\s*\{", text):
        text = "[" + re.sub(r"\}(?=\s*\n\s*\{)", "},", text) + "]"
    content = parse_document(text, path, is_json=True)
    if '"$' in text and isinstance(content, list):
        for document in (each for each in content if isinstance(each, dict)):
            for key, value in document.items():
                while isinstance(value, dict) and len(value) == 1 and min(value).startswith("$"):
                    document[key] = value = value[min(value)]
    return content


def tidepool_sections(documents: Iterable[Any], path: Path) -> Iterator[Section]:
    groups: dict[tuple[str, str], dict[int, Any]] = {}
    for place, document in enumerate(documents, 1):
        if not isinstance(document, dict):
            raise InputError(f"{path}, entry {place}: this is not Tidepool's. Export it again.")
        if document.get("deletedTime") or document.get("archivedTime"):
            continue
        parts = document.values() if document.get("type") == "wizard" else ()
        boluses = (part for part in parts if isinstance(part, dict) and part.get("type") == "bolus")
        for each in (document, *boluses):
            kind = (str(each.get("type")), str(each.get("units")))
            groups.setdefault(kind, {})[place] = each
    return (section_of(path, f"tidepool {kind}", group) for (kind, _), group in groups.items())


def ohio_sections(text: str, path: Path) -> Iterator[Section]:
    if "<!ENTITY" in text:
        raise InputError(f"{path} declares XML entities, which are unsafe. Remove its DOCTYPE.")
    try:
        root = ElementTree.fromstring(text.lstrip())
    except (ElementTree.ParseError, ValueError) as error:
        raise InputError(f"{path} is not well-formed XML: {error}. Mend that line.") from None
    for group in (group for group in root if len(group)):
        events = {i: {"patient": root.get("id"), **e.attrib} for i, e in enumerate(group, 1)}
        yield section_of(path, f"ohio {group.tag}", events)
