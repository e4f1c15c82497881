"""Turns a table's columns into a log of events, once a reader has said which column is which."""

import re
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self, TypeAlias

import numpy as np
import pandas as pd

from cosim.arrays import Floats
from cosim.errors import InputError
from cosim.files.columns import column_key, glucose_unit
from cosim.files.grid import Grid, parse_numbers
from cosim.outcomes.ranges import HIGH, MG_DL_PER_MMOL_L, TIGHT, VERY_HIGH, VERY_LOW
from cosim.records.events import FIELDS, Form, Log
from cosim.records.needs import Need, lacking
from cosim.records.record import Clock, DateOrder
from cosim.records.times import parse_times

Column: TypeAlias = tuple[str, "pd.Series[str]"]  # Its name in the header, and its cells.

UNIT = "mgdl|mmoll"
CARBS = "carb|^cho|kohlenhydrat|glucid|hidrat|koolhydra|kolhydra|karbo|kulhydra|węglow"
LONG_ACTING = "long|lang|lång|lent|depot|glargin|degludec|detemir"
# Columns of times: the field that each gives, and the seconds in its unit. "h:mm:ss" needs none.
UNITS_S = {
    "duration": ("duration_s", 60),
    "duration_min": ("duration_s", 60),
    "duration_ms": ("duration_s", 0.001),
    "offset_min": ("offset_s", 60),
    "offset_h": ("offset_s", 3600),
}

_TREATMENT = f"{CARBS}|insul|bol[uo]|basa+l|dos[ei]|meal|food|^kh"
_NO_TREATMENT = (
    "ratio$|ratio[gu]|verhältnis|factor|faktor|onboard|activ|aktiv|sensi|type?$|time$|id$|dur|dauer"
    "|label|plasma|cholest|announced|mgdl|mmoll"
)
# Sensors write a word beyond 40 and 400 mg/dL.
_OUT_OF_RANGE_MG_DL = {
    "lo|low|niedrig|bas|basse|bajo|baja|basso|laag|låg|lågt|lav|baixo|niski|matala": 39.0,
    "hi|high|hoch|haut|haute|élevée?|alto|alta|hoog|hög|högt|høj|høy|wysoki|korkea": 401.0,
}
_AMOUNT_UNITS = {
    "carbs_g": r" ?g(/min)?$",
    "bolus_u": r" ?[uU](/min)?$",
    "long_acting_u": r" ?[uU](/min)?$",
    "basal_u_h": r" ?[uU](/hr?|/min)?$",
}
LARGEST_NUMBER = 1e12  # As a duration in ms, it is longer than any record.
_PLAUSIBLE_MG_DL = (10, 1000)
_MMOL_L_BELOW = 35  # No record has a median between 35 mmol/L and 35 mg/dL.
_G_L_BELOW = 3  # Nor one this low in mmol/L, while in g/L it is usual.
_MG_DL_PER_UNIT = {"mg/dL": 1.0, "mmol/L": MG_DL_PER_MMOL_L, "g/L": 100.0}
_UNIT_IN_CELL = r" ?(mg/dl|mmol/l|g/l)$"

_STORED_MG_DL_PER_MMOL_L = 18.01559  # Tidepool divides whole mg/dL by this.


class Amount(NamedTuple):
    name: str
    cells: "pd.Series[str]"
    form: Form | None = None


@dataclass(frozen=True, kw_only=True)
class Layout:
    """Cells are empty in the rows that do not count. `amounts` has a log's fields as keys."""

    source: str
    time: Column
    glucose: Column | None
    amounts: Mapping[str, Amount] = field(default_factory=dict)
    end: Column | None = None
    people: "pd.Series[str] | None" = None
    is_typed: bool = True  # Otherwise a device wrote it, without thousands marks.
    finish: Callable[[pd.DataFrame], None] | None = None  # Changes the events in place.
    date_hint: str = ""
    date_order: DateOrder | None = None  # Unless the user or the dates say otherwise.
    lowest_mg_dl: float = _PLAUSIBLE_MG_DL[0]  # Below it lie status codes.
    notes: tuple[str, ...] = ()
    unread: tuple[str, ...] = ()

    def needing(
        self, needs: Mapping[str, Need], found: Container[str], columns: Iterable[Column]
    ) -> Self:
        """Return it with the `needs` that were not `found` as unread. `columns` hold the signs."""
        values = ((name, cell) for name, cells in columns for cell in cells.unique())
        notes = lacking(needs, found, values, f"a table from {self.source}")
        return replace(self, unread=(*self.unread, *notes))


def find_column(header: Sequence[str], pattern: str, unless: str = "(?!)") -> int | None:
    """Return the first column whose `column_key` has `pattern` in it."""
    keys = map(column_key, header)
    found = (
        i for i, key in enumerate(keys) if re.search(pattern, key) and not re.search(unless, key)
    )
    return next(found, None)


def has_numbers(cells: "pd.Series[str]") -> bool:
    return any(each.str.match(r"[-+.,]?\d").any() for each in (cells.head(100), cells))


def treatment_columns(header: Sequence[str], body: pd.DataFrame) -> dict[int, str]:
    """Return the columns that seem to hold amounts of food or insulin, by place."""
    return {
        i: name
        for i, name in enumerate(header)
        if find_column([name], _TREATMENT, _NO_TREATMENT) == 0
        and body[i].str.fullmatch(r"[0.,]*[1-9][\d.,]* ?\w{0,5}").any()
    }


def read_log(grid: Grid, layout: Layout, clock: Clock) -> tuple[Log, DateOrder | None]:
    """Return the table's events, and the order of day and month if it had to be settled."""
    time_name, stamps = layout.time
    events, unit, notes = _numbers(grid, layout)
    events = events[events.loc[:, "glucose":].notna().any(axis=1)].copy()
    forms = {key: amount.form for key, amount in layout.amounts.items() if amount.form}
    log = Log(
        source=layout.source,
        events=events,
        unit=unit,
        forms=forms,
        notes=(*layout.notes, *notes),
        unread=layout.unread,
    )
    if events.empty:
        return log, None

    how = (replace(clock, timezone=None), layout.date_hint, layout.date_order)
    times = parse_times(grid, stamps[events.index], time_name, *how)
    if times.is_utc:
        own_s = times.offset_s if times.offset_s.any() else np.nan
        events["s"], events["is_utc"] = times.local_s - times.offset_s, 1.0
        events["offset_s"] = (
            events["offset_s"].clip(-86400, 86400).where(events["offset_s"].notna(), own_s)
        )
    else:
        events["s"] = times.local_s
    if layout.end:
        ends = layout.end[1][events.index].mask(lambda ends: ends == "", stamps)
        events["duration_s"] = parse_times(grid, ends, layout.end[0], *how).local_s - times.local_s
    if layout.finish:
        layout.finish(events)
    if layout.people is not None:
        events["person"] = people = layout.people[events.index].str.replace(
            "[\\s\xa0]+", " ", regex=True
        )
        if (people == "").any() and (people != "").any():
            raise InputError(
                f"{grid.path}, line {(people == '').idxmax()}: the person is missing. Fill it in."
            )
    return log, times.order


def _numbers(grid: Grid, layout: Layout) -> tuple[pd.DataFrame, str | None, list[str]]:
    """Return a row of `FIELDS` for each of the table's, the unit of glucose, and notes."""
    stamps = layout.time[1]
    glucose_name, cells = layout.glucose or ("", stamps.str.slice(0, 0))
    cells = cells.str.lower()
    spellings = pd.Series(cells.unique()).str.extract(_UNIT_IN_CELL)[0].dropna().unique()
    stated = sorted({unit for text in (glucose_name, *spellings) if (unit := glucose_unit(text))})
    if len(stated) > 1 or not _MG_DL_PER_UNIT.keys() >= set(stated):
        raise InputError(
            f"{grid.path}, column '{glucose_name}': glucose is in {' and '.join(stated)}. "
            f"Give it all in one of {', '.join(_MG_DL_PER_UNIT)}."
        )
    side = np.select([cells.str.startswith(signs) for signs in (("<", "≤"), (">", "≥"))], [-1, 1])
    cells = cells.str.replace(f"^[<>≤≥]=? ?|{_UNIT_IN_CELL}", "", regex=True)
    beyond_range = np.full(len(cells), np.nan)
    for words, value_mg_dl in _OUT_OF_RANGE_MG_DL.items():
        beyond_range[cells.str.fullmatch(f"(?:{words})\\.?").to_numpy(dtype=bool)] = value_mg_dl

    columns = {"glucose": cells.where(np.isnan(beyond_range), "").rename(glucose_name)}
    for key, (name, amounts, _) in layout.amounts.items():
        if key in UNITS_S and (is_clock := amounts.str.fullmatch(r"\d+:\d\d(:\d\d)?")).any():
            parts = amounts[is_clock].str.split(":").map(_clock_s) / UNITS_S[key][1]
            amounts = amounts.mask(is_clock, parts.map("{:.6f}".format))
        columns[key] = amounts.str.replace(_AMOUNT_UNITS.get(key, "^$"), "", regex=True).rename(
            name
        )
    if not layout.is_typed:
        grid = replace(grid, separator=None)
        for key in columns.keys() - UNITS_S.keys():
            columns[key] = columns[key].str.replace(",", ".")
    numbers = parse_numbers(grid, pd.concat(columns.values(), axis=1))
    values = dict(zip(columns, numbers.to_numpy().T, strict=True))
    for key, (name, *_) in layout.amounts.items():
        may_be_negative = key.startswith("offset") or (key, layout.source) == (
            "carbs_g",
            "Nightscout",
        )
        if (negative := values[key] < 0).any() and not may_be_negative:
            raise grid.error(cells.index[negative][0], name, "it is negative. Correct it.")
        if (vast := np.abs(values[key]) > LARGEST_NUMBER).any():
            raise grid.error(cells.index[vast][0], name, "it is far too large. Correct it.")
        if key in UNITS_S:
            target, unit_s = UNITS_S[key]
            values[target] = np.fmax(values.get(target, np.nan), values[key] * unit_s)

    unit, glucose = to_mg_dl(values["glucose"], stated[0] if stated else None, grid.path)
    # "<40" is a sensor's Low. "<100" could lie in any range, so it cannot be scored.
    if (
        vague := (side != 0) & ~np.where(side < 0, glucose <= VERY_LOW, glucose >= VERY_HIGH)
    ).any():
        problem = "this limit does not tell the reading's range. Give a value, or empty the cell."
        raise grid.error(cells.index[vague][0], glucose_name, problem)
    beyond_range = np.where(side != 0, np.round(glucose) + side, beyond_range)
    glucose = np.where(side != 0, np.nan, glucose)
    values["glucose"], notes = drop_implausible(glucose, layout.lowest_mg_dl, beyond_range)
    events = pd.DataFrame(values, cells.index).reindex(columns=FIELDS)
    return events, unit if events["glucose"].notna().any() else None, notes


def _clock_s(parts: list[str]) -> float:
    return sum(float(part) * unit_s for part, unit_s in zip(parts, (3600, 60, 1), strict=False))


def to_mg_dl(values: Floats, stated: str | None, source: object) -> tuple[str, Floats]:
    """Return the unit in which to show `values`, and them in mg/dL. Their size tells their unit."""
    if not (values > 0).any():
        return "mmol/L" if stated == "mmol/L" else "mg/dL", values
    median = np.median(values[values > 0])
    if stated == "g/L" and median < 2 * _G_L_BELOW:
        return "mg/dL", np.round(values * _MG_DL_PER_UNIT["g/L"], 6)  # 1.8 is exactly 180.
    if stated is None and median < _G_L_BELOW:
        raise InputError(
            f"{source}: the median glucose of {median:g} could be in g/L or in mmol/L. "
            "Put the unit in the column's name, as in 'glucose (g/L)'."
        )
    unit = "mmol/L" if median < _MMOL_L_BELOW else "mg/dL"
    if stated not in (None, unit):
        raise InputError(
            f"{source}: the median glucose of {median:g} can only be {unit}, but the file names "
            f"{stated}. Correct the column's name."
        )
    if unit == "mg/dL":
        return unit, values
    whole = np.round(values * _STORED_MG_DL_PER_MMOL_L)
    is_whole = (np.abs(values * _STORED_MG_DL_PER_MMOL_L - whole) < 2e-4) & (
        values.round(2) != values
    )
    glucose = np.where(is_whole, whole, values * MG_DL_PER_MMOL_L)
    for limit in (TIGHT, HIGH, VERY_HIGH):  # 10.0 mmol/L is in range, though it is 180.2 mg/dL.
        glucose[values == round(limit / MG_DL_PER_MMOL_L, 1)] = limit
    return unit, glucose


def drop_implausible(
    glucose_mg_dl: Floats, lowest_mg_dl: float, beyond_range: Floats | None = None
) -> tuple[Floats, list[str]]:
    """Make status codes NaN, fill in the readings that were `beyond_range`, and note both."""
    notes = []
    impossible = (glucose_mg_dl < lowest_mg_dl) | (glucose_mg_dl > _PLAUSIBLE_MG_DL[1])
    glucose_mg_dl = np.where(impossible, np.nan, glucose_mg_dl)
    if impossible.any():
        notes.append(
            f"Values outside {lowest_mg_dl:g}–{_PLAUSIBLE_MG_DL[1]} mg/dL, taken as status codes "
            f"and left out: {impossible.sum():,}."
        )
    if beyond_range is not None and (n_beyond := np.isfinite(beyond_range).sum()):
        glucose_mg_dl = np.fmax(glucose_mg_dl, beyond_range)
        counted = " or ".join(f"{x:g}" for x in sorted({39, 401, *beyond_range[beyond_range > 0]}))
        notes.append(f"Readings of Low or High, counted as {counted} mg/dL: {n_beyond:,}.")
    return glucose_mg_dl, notes
