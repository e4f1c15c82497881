"""Reads an export of any known kind, whose content decides what it is."""

import glob
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import get_args

import pandas as pd

from cosim.errors import InputError, suggest
from cosim.files.archive import Member, read_members
from cosim.files.grid import LIMIT_MB, Grid, parse_grids
from cosim.files.tables import rows_below
from cosim.files.text import decode
from cosim.records import androidaps
from cosim.records.events import Log, record_of
from cosim.records.layout import Layout, read_log, treatment_columns
from cosim.records.makers import find_maker, maker_layout
from cosim.records.nightscout import Documents, nightscout_log
from cosim.records.plain import plain_layout
from cosim.records.record import Clock, DateOrder, Record
from cosim.records.sections import (
    Section,
    ohio_sections,
    parse_json,
    sections_of,
    tidepool_sections,
)
from cosim.records.sensor_makers import sensor_layout
from cosim.records.times import find_zone

LONGEST_YEARS = 30

# In an archive, these are large and hold neither readings nor treatments.
_SKIPPED = r"(?i:devicestatus|APS(Data|Results)|readme|\.(pdf|png|jpe?g|docx?|rtf|gpx|html?|md)$)"
_SKIPPED += rf"|export_cda\.xml|(?:{androidaps.OTHER_TABLES})\.json"
# How other kinds of file begin.
_NOT_READ = {
    rb"(?s).{0,9000}(<HealthData|DOCTYPE HealthData)": "an export from Apple Health",
    rb"\xd0\xcf\x11\xe0": "a workbook in Excel's old format, as Diasend wrote them",
    rb"%PDF": "a PDF report",
    rb"SQLite format": "an app's database",
    rb"PAR1": "a Parquet file",
    rb"HEADER RECORD\*": "a SAS transport file",
    rb"(?s).{4}\x07_id\x00": "a database's dump in BSON",
    rb"7z\xbc\xaf|Rar!|BZh\d1AY|\xfd7zXZ|(?s:.{257})ustar": "an archive other than zip or gzip",
    rb"(?i)\W*<(!doctype )?html": "a web page",
    rb'(?s)\W*\{.{0,200}"resourceType"': "a FHIR bundle",
    rb"[^\n]*Blood Sugar Measurement[^\n]*Basal Injection": "mySugr's log of finger sticks",
}
# For each source, a pattern for the name of its file of readings, and the files that go with it.
_BESIDE = {
    "Nightscout": (r"(.*)entries(.*)", ("{}treatments{}", "{}profile{}", "{}profiles{}")),
    "AndroidAPS": (r"(?:GlucoseValues|BgReadings)(\..*)", [f"{t}{{}}" for t in androidaps.TABLES]),
    "Glooko": (r"cgm_data_\d+\.csv", ("*_data_*.csv", "*/*_data_*.csv")),
    "Tandem": (r"(.*)CGM(\..*)", ("{}Bolus{}", "{}Basal-doses{}")),
    "Jaeb": (
        r"(.*?)_?CGM.*(\.txt.*)",
        ("{}*Bolus*{}", "{}*Basal*{}", "{}*BASAL*{}", "{}*Wizard*{}", "{}*Food*{}"),
    ),
}
_PUMP_TABLE = r"(?i)(bolus|basal|carbs|food|insulin)(_data_\d+|-doses)?\.csv$"
# By its first cell, Jaeb's name for it, or OhioT1DM's.
_PUMP_SECTION = r"(?:[^:]*:|[^:]*(?=[a-z]+txt))(bolus|basal|wizard)|ohio([^:]*)"
_IN_PARTS = r"(cgm_data|entries)[\d_-]*(to)?[\d_-]*\..*"  # One person's readings in several files.


@dataclass
class _Contents:
    """What the files of an export hold."""

    tables: list[tuple[Grid, Layout]] = field(default_factory=list)
    documents: list[Documents] = field(default_factory=list)
    others: list[Section] = field(default_factory=list)  # In no known layout.
    sources: dict[Path, str] = field(default_factory=dict)  # Of the files and sheets with readings.


def read_record(
    path: Path | str,
    *,
    person: str | None = None,
    date_order: str | None = None,
    timezone: str | None = None,
) -> Record:
    """Read one person's export or table, which may be in a zip or gzip archive.

    `person` picks one from a table of many. `date_order` is "day-first", "month-first" or
    "year-first", for a file that does not show it. `timezone` turns times in UTC, or with an
    offset, into that zone's.
    """
    records = read_records(path, person=person, date_order=date_order, timezone=timezone)
    if len(records) > 1:
        raise InputError(
            f"{path} holds {len(records):,} people. Pick one with --person, such as "
            f"'{next(iter(records))}'."
        )
    return next(iter(records.values()))


def read_records(
    path: Path | str,
    *,
    person: str | None = None,
    date_order: str | None = None,
    timezone: str | None = None,
) -> dict[str, Record]:
    """Return the record of each person in the file, under a label that is not their name."""
    path = Path(path)
    orders = {order: order for order in get_args(DateOrder)}
    if date_order is not None and date_order not in orders:
        raise InputError(f"'{date_order}' is not a date order. {suggest(date_order, orders)}")
    clock = Clock(date_order=orders.get(date_order), timezone=timezone and find_zone(timezone).key)

    log = _joined_log(_contents(path), path, clock)
    records = {
        label: record_of(replace(log, events=events), clock.timezone)
        for label, events in _people(log.events, person, path).items()
    }
    for record in records.values():
        first, last = record.glucose_mg_dl.index.min(), record.glucose_mg_dl.index.max()
        if (last - first).days > 365.25 * LONGEST_YEARS:
            raise InputError(
                f"{path} runs from {first:%Y-%m-%d} to {last:%Y-%m-%d}, more than the limit of "
                f"{LONGEST_YEARS} years. Remove readings with a wrong date, or split it."
            )
    return records


def _contents(path: Path) -> _Contents:
    contents, members = _Contents(), read_members(path, LIMIT_MB, _SKIPPED)
    for member in members:
        _add(contents, member, is_alone=len(members) == 1)
    # Once its columns are edited, Glooko's file of readings is known only by its name.
    for source in {*contents.sources.values(), "Glooko"} & _BESIDE.keys():
        pattern, others = _BESIDE[source]
        if named := re.fullmatch(pattern, path.name):
            names = (other.format(*map(glob.escape, named.groups())) for other in others)
            for other in sorted(
                {each for name in names for each in path.parent.glob(name)} - {path}
            ):
                for member in read_members(other, LIMIT_MB):
                    _add(contents, member, is_alone=False)
    return contents


def _add(contents: _Contents, member: Member, *, is_alone: bool) -> None:
    path, start = member.path, member.content[:10_000]
    for pattern, kind in _NOT_READ.items():
        if re.match(pattern, start):
            raise InputError(
                f"{path} seems to be {kind}, which is not read. Export the sensor's readings as "
                "CSV or xlsx, with the columns 'time' and 'glucose'."
            )
    start = start.replace(b"\0", b"")
    if re.match(rb"\W*<[?\w]", start):
        if b"<patient" not in start:
            raise InputError(f"{path} seems to be XML, but not OhioT1DM's. Export it as CSV.")
        _add_sections(contents, list(ohio_sections(decode(member.content, path), path)))
    elif path.suffix.lower() == ".json" or re.match(rb'\W*[\[{]\s*[{"\]]', start[:100]):
        content = parse_json(decode(member.content, path), path)
        if isinstance(content, list) and any(map(_is_tidepool, content)):
            _add_sections(contents, list(tidepool_sections(content, path)))
            return
        documents = Documents.of(content, path)
        converted = androidaps.as_nightscout(documents, path.name)
        contents.documents.append(converted or documents)
        if (converted or documents).has_readings():
            contents.sources[path] = "AndroidAPS" if converted else "Nightscout"
    elif is_alone or member.content.strip():
        for sheet, grid in parse_grids(member.content, path).items():
            _add_grid(contents, grid, sheet, is_alone=is_alone)


def _is_tidepool(document: object) -> bool:
    kinds = ("cbg", "smbg", "basal", "bolus", "wizard")
    return isinstance(document, dict) and document.get("type") in kinds and "time" in document


def _add_grid(contents: _Contents, grid: Grid, sheet: str, *, is_alone: bool) -> None:
    title = sheet or grid.path.name
    top = list(sections_of(replace(grid, cells=grid.cells.head(200)), title))
    # An archive may have tables without rows, and a pump's other tables have columns of glucose.
    if not is_alone and not top and len(grid.cells) < 3:
        return
    layout = sensor_layout(grid)
    if (
        not layout
        and not any(map(find_maker, top))
        and (is_alone or not re.search(_PUMP_TABLE, title))
    ):
        layout = plain_layout(grid)
    if not layout:
        _add_sections(contents, list(sections_of(grid, title)), sheet)
        return
    contents.tables.append((grid, layout))
    contents.sources[grid.path / sheet] = layout.source


def _add_sections(contents: _Contents, sections: Sequence[Section], sheet: str = "") -> None:
    for section in sections:
        if not (maker := find_maker(section)):
            contents.others.append(section)
        elif layout := maker_layout(section, maker):
            if section.grid.separator == "," and len(section.body.columns) > len(section.header):
                rows_below(replace(section.grid, cells=section.body), -1, section.header)
            contents.tables.append((section.grid, layout))
            if layout.glucose:
                contents.sources[section.grid.path / sheet] = layout.source


def _joined_log(contents: _Contents, path: Path, clock: Clock) -> Log:
    _refuse_unless_one_export(contents, path)
    source = next(iter(contents.sources.values()), "Nightscout")
    logs = list(_logs(contents, source, path, clock))
    events = pd.concat([log.events for log in logs], ignore_index=True)
    if "glucose" not in events or events["glucose"].isna().all():
        raise _no_readings(path)

    unread = [note for log in logs for note in log.unread]
    unread += [
        f"A table from {layout.source}, beside readings from elsewhere, was not read."
        for _, layout in contents.tables
        if layout.source != source
    ]
    if source not in ("Nightscout", "AndroidAPS") and any(
        each.treatments().items for each in contents.documents
    ):
        unread.append("Treatments in JSON, beside readings from elsewhere, were not read.")
    notes = [note for log in logs for note in log.notes]
    for section in contents.others:
        if names := treatment_columns(section.header, section.body).values():
            listed = ", ".join(f"'{name}'" for name in names)
            unread.append(f"A table in an unknown layout was not read. It has {listed}.")
        elif kind := re.search(_PUMP_TABLE, section.grid.path.name) or re.match(
            _PUMP_SECTION, section.signature
        ):
            name = kind[1].lower() if kind[1] else kind[2]
            unread.append(f"The table of {name} was not read: its layout is unknown.")
        elif section.grid.separator and len(section.body) > 3:
            notes.append(f"Rows under an unknown header, left out: {len(section.body):,}.")
    unit = next(log.unit for log in logs if log.unit)
    return replace(logs[0], source=source, events=events, unit=unit, notes=notes, unread=unread)


def _logs(contents: _Contents, source: str, path: Path, clock: Clock) -> Iterator[Log]:
    if contents.documents and source in ("Nightscout", "AndroidAPS"):
        documents = Documents.joined(contents.documents)
        if not contents.tables or documents.has_readings():
            yield nightscout_log(documents, path, clock.timezone)
        elif documents.treatments().items:
            note = "Treatments in JSON, beside readings in a table, were not read."
            yield Log(source=source, events=pd.DataFrame(), unread=[note])
    # The longest table has the best evidence of how dates are written.
    order = None
    for grid, layout in sorted(contents.tables, key=lambda table: -len(table[1].time[1])):
        if layout.source == source:
            log, found = read_log(
                grid, replace(layout, date_order=layout.date_order or order), clock
            )
            order = order or found
            yield log


def _refuse_unless_one_export(contents: _Contents, path: Path) -> None:
    files = list(contents.sources)
    if not files and contents.tables:
        raise _no_readings(path)
    if not files and not contents.documents:
        raise InputError(
            f"{path} is not a known kind of export, and has no columns of time and glucose. "
            "Name them 'time' and 'glucose'."
        )
    is_in_parts = len({file.parent for file in files}) == 1 and all(
        re.fullmatch(_IN_PARTS, file.name) for file in files
    )
    kinds = set(contents.sources.values())
    is_one = kinds in ({"Jaeb"}, {"OhioT1DM"}) or (
        is_in_parts and kinds in ({"Glooko"}, {"Nightscout"})
    )
    if len(files) > 1 and not is_one:
        raise InputError(
            f"{path} has readings in several files or sheets, which may be several people's: "
            f"{', '.join(file.name for file in files[:5])}. Give one of them alone."
        )


def _no_readings(path: Path) -> InputError:
    return InputError(f"{path} holds no sensor readings of glucose. Export a period that has some.")


def _people(events: pd.DataFrame, person: str | None, path: Path) -> dict[str, pd.DataFrame]:
    """Return the events of each person who has readings, or of the one who was asked for."""
    if "person" not in events:
        if person is not None:
            raise InputError(f"{path} has no column of people. Leave out --person.")
        return {"record": events}
    groups = {
        str(name): rows
        for name, rows in events.groupby("person", sort=False)
        if rows["glucose"].notna().any()
    }
    # Codes such as "S01" and "S02" differ in their digits alone. Anything else may be a name.
    are_codes = len({re.sub(r"\d+", "0", name) for name in groups}) == 1 and len(groups) > 1
    labels = {name: name if are_codes else f"person {i}" for i, name in enumerate(groups, 1)}
    if person is None:
        return {labels[name]: rows for name, rows in groups.items()}
    known = {text.lower(): name for name, label in labels.items() for text in (label, name)}
    if (name := known.get(str(person).strip().lower())) is None:
        raise InputError(
            f"{path} has no readings of '{person}'. {suggest(str(person), labels.values())}"
        )
    return {labels[name]: groups[name]}
