"""Dates and times in any common spelling. The order of day and month is never guessed."""

import datetime
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, get_args
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from dateutil import parser
from numpy.typing import NDArray

from cosim.arrays import Floats
from cosim.errors import InputError
from cosim.files.grid import Grid, parse_numbers
from cosim.records.record import Clock, DateOrder

_STAMP = (
    r"(?i)^(?P<date>.*?)(?:(?:T|,?[\s\x{a0}_]+(?:at )?)"
    r"(?P<hour>\d\d?)[:.](?P<minute>\d\d)(?:[:.](?P<second>\d\d(?:\.\d+)?))?[\s\x{a0}\x{202f}]*"
    r"(?:(?P<half>[ap])\.?[\s\x{a0}]?m\.?)? ?"
    r"(?P<zone>Z|UTC|GMT|(?:UTC|GMT)?[+-]\d\d?(?::?\d\d)?)?)?$"
)
UNDATED_START_S = 946_684_800  # A table without dates starts in 2000.
LATEST_S = 7.3e9  # The year 2200.
IN_UTC = "Times are in UTC. Give --timezone for the local time of day."

Days = NDArray[np.datetime64]

_SAS_DATE = r"^(\d\d[A-Za-z]{3}\d{2,4}):"  # As in 19AUG25:00:05:00.
_NUMERIC = re.compile(r"(\d{1,4})(?:[-/. 年]) ?(\d{1,2})[-/. 月] ?(\d{1,4})[.日]?")
_FIELDS = {"day-first": (2, 1, 0), "month-first": (2, 0, 1), "year-first": (0, 1, 2)}
_SPREADSHEET_EPOCH_DAYS = 25569  # From 30 December 1899 to 1970.
_NIGHT_GAP_S = 6 * 3600


class Times(NamedTuple):
    local_s: Floats  # Seconds from 1970 by the clock on the wall.
    offset_s: Floats  # How far that clock is ahead of UTC; 0 where the file does not say.
    notes: tuple[str, ...] = ()
    is_utc: bool = False  # The file gave instants, so its times never go back.
    order: DateOrder | None = None  # Of day and month, where it mattered.


def as_index(seconds: Floats) -> pd.DatetimeIndex:
    return pd.DatetimeIndex(np.round(seconds).astype(np.int64).astype("datetime64[s]"))


def seconds_of(index: "pd.Index[Any]") -> Floats:
    return index.to_numpy(dtype="datetime64[s]").astype(np.float64)


def in_zone(utc_s: Floats, offset_s: Floats, timezone: str | None) -> Times:
    """Return the times in `timezone`, or else at their own offsets."""
    if timezone is None:
        return Times(utc_s + offset_s, offset_s, () if offset_s.any() else (IN_UTC,), True)
    local = as_index(utc_s).tz_localize("UTC").tz_convert(find_zone(timezone)).tz_localize(None)
    return Times(seconds_of(local), seconds_of(local) - np.round(utc_s), is_utc=True)


def steady_offsets(utc_s: Floats, offset_s: Floats) -> Floats:
    """Return one clock's offsets, where uploaders leave them out as NaN or disagree."""
    order = np.argsort(utc_s, kind="stable")
    offsets, days = pd.Series(offset_s[order]), utc_s[order] // 86400
    # A traveller's clock changes once or twice in a day. Of those that flip, 0 is the default.
    flips = (offsets.dropna().diff().abs() > 0).reindex(offsets.index, fill_value=False)
    if (is_mixed := flips.groupby(days).transform("sum") > 2).any():
        stated = offsets[is_mixed & (offsets != 0)].dropna()
        usual = stated.groupby(days[stated.index]).agg(lambda day: day.mode()[0])
        offsets = offsets.mask(is_mixed, usual.reindex(days).set_axis(offsets.index))
        offsets = offsets.mask(offsets == 0)
    steady = np.empty(len(order))
    steady[order] = offsets.ffill().bfill().fillna(0)
    return steady


def find_zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise InputError(f"'{name}' is not a time zone. Give one like Europe/Berlin.") from None


def parse_times(
    grid: Grid,
    cells: "pd.Series[str]",
    column: str,
    clock: Clock,
    hint: str = "",
    usual: DateOrder | None = None,
) -> Times:
    """Read `cells` of `grid`.

    `hint` is any other date in the file that is spelt the same way, and `usual` is the order that
    the rest of the export has.
    """

    def refuse(wrong: np.ndarray, problem: str) -> None:
        if wrong.any():
            row = int(wrong.argmax())
            raise grid.error(cells.index[row], column, f"{cells.iloc[row]!r:.40} {problem}")

    not_a_time = "is not a date and time. Write it like 2024-03-04 07:30."
    if _is_numeric(cells):
        numbers = parse_numbers(grid, cells.to_frame(column))[column].to_numpy()
        zeros = np.zeros(len(cells))
        if not (numbers < 1e5).any():
            refuse(
                cells.str.fullmatch(r"\d([.,]\d{1,6})?[eE]\+?\d+").to_numpy() & cells.duplicated(),
                "was rounded, as spreadsheets do. Use the file as it was exported.",
            )
            refuse(~((epoch_s(numbers) > 3e8) & (epoch_s(numbers) < LATEST_S)), not_a_time)
            return in_zone(epoch_s(numbers), zeros, clock.timezone)
        refuse(~((numbers > 1e4) & (numbers < 1e5)) | (numbers % 1 == 0).all(), not_a_time)
        return Times(((numbers - _SPREADSHEET_EPOCH_DAYS) * 86400).round(), zeros)

    if cells.head(1).str.match(_SAS_DATE).any():
        cells = cells.str.replace(_SAS_DATE, r"\1 ", regex=True)
    fields = pc.extract_regex(pa.array(cells, pa.large_string()), _STAMP)
    parts = {
        name: pc.struct_field(fields, name).to_pandas().fillna("")
        for name in ("date", "hour", "minute", "second", "half", "zone")
    }
    hour, minute, second = (_each(parts[n], float, 0) for n in ("hour", "minute", "second"))
    half = _each(parts["half"], lambda letter: 12.0 * (letter in "pP"), np.nan)
    # Spreadsheets leave out midnight, but a column of bare dates has no times at all.
    bare = (parts["hour"] == "").to_numpy()
    wrong_half = (hour > 12) & (half == 0)
    refuse(
        (bare & bare.all()) | (hour > 24) | (minute > 59) | (second > 60) | wrong_half, not_a_time
    )
    day_s = np.where(np.isnan(half), hour, hour % 12 + half) * 3600 + minute * 60 + second

    codes, spellings = pd.factorize(parts["date"])
    dates = _dates_by_order(list(spellings))
    if usual and np.isnat(dates[usual]).any():
        usual = None
    if order := clock.date_order or usual:
        days = dates[order]
        refuse(np.isnat(days)[codes], f"is not a {order} date. Check --date-order.")
    else:
        by_date = pd.Series(day_s).groupby(codes)
        orders = _possible_orders(dates, by_date.min().to_numpy(), by_date.max().to_numpy(), hint)
        likeliest: Days = min(dates.values(), key=lambda days: np.isnat(days).sum())
        days = dates[orders[0]] if orders else likeliest
        refuse(np.isnat(days)[codes], not_a_time)
        refuse(
            (days != dates[orders[-1]])[codes],
            "could have the day or the month first, and nothing in the file settles it. "
            "Give --date-order day-first or --date-order month-first.",
        )
        order = orders[0] if (dates["day-first"] != dates["month-first"]).any() else None

    local_s = (days.astype(np.int64)[codes] * 86400 + day_s).round()
    offset_s = _each(parts["zone"], _offset_s, np.nan)
    if np.isnan(offset_s).all():
        return Times(local_s, np.zeros(len(cells)), order=order)
    refuse(np.isnan(offset_s), "has no time zone, though other rows do. Add it.")
    return in_zone(local_s - offset_s, offset_s, clock.timezone)._replace(order=order)


def _is_numeric(cells: "pd.Series[str]") -> bool:
    """Tell Unix times and a spreadsheet's day numbers from written dates."""
    return bool(cells.head(20).str.fullmatch(r"\d+([.,]\d*)?([eE]\+?\d+)?").any())


def epoch_s(numbers: Floats) -> Floats:
    """Return Unix times in seconds, whether they came in seconds or in milliseconds."""
    return np.where(np.abs(numbers) > 1e10, numbers / 1000, numbers)


def _each(texts: "pd.Series[str]", read: Callable[[str], float], if_empty: float) -> Floats:
    codes, spellings = pd.factorize(texts)
    return np.array([read(text) if text else if_empty for text in spellings], dtype=float)[codes]


def _offset_s(zone: str) -> float:
    digits = "".join(filter(str.isdigit, zone))
    digits = ("0" * (len(digits) % 2) + digits).ljust(4, "0")
    return (-1 if "-" in zone else 1) * (int(digits[:2]) * 3600 + int(digits[2:]) * 60)


def _dates_by_order(spellings: Sequence[str]) -> dict[DateOrder, Days]:
    """Return the dates under each order, with NaT where one is impossible."""
    return {
        order: np.array([_date(text, order) for text in spellings], dtype="datetime64[D]")
        for order in get_args(DateOrder)
    }


def _possible_orders(
    dates: dict[DateOrder, Days], first_s: Floats, last_s: Floats, hint: str
) -> list[DateOrder]:
    """Return the orders that the file's evidence leaves, counting those that agree as one.

    `first_s` and `last_s` are the earliest and latest time of day on each date. `hint` is another
    date in the same spelling, such as that of the export.
    """
    orders = [order for order, days in dates.items() if not np.isnat(days).any()]
    nights = {order: _nights_through(dates[order], first_s, last_s) for order in orders}
    orders = [order for order in orders if nights[order] == max(nights.values())]
    orders = [order for order in orders if _date(hint, order)] or orders
    # A two-digit year goes first only where nothing else fits.
    orders = [order for order in orders if order != "year-first"] or orders
    agree = len(orders) == 2 and (dates[orders[0]] == dates[orders[1]]).all()
    return orders[:1] if agree else orders


def _nights_through(days: Days, first_s: Floats, last_s: Floats) -> int:
    """Count the midnights that readings run across. Under the wrong order they jump a month."""
    order = np.argsort(days)
    midnight_s = days.astype(np.float64) * 86400
    gap_s = (midnight_s + first_s)[order[1:]] - (midnight_s + last_s)[order[:-1]]
    return int((gap_s <= _NIGHT_GAP_S).sum())


def _date(text: str, order: DateOrder) -> datetime.date | None:
    try:
        if re.fullmatch(r"\d{5}(\.0*)?", text):
            return datetime.date(1970, 1, 1) + datetime.timedelta(
                float(text) - _SPREADSHEET_EPOCH_DAYS
            )
        if not (match := _NUMERIC.fullmatch(text)):
            return _worded_date(text)
        parts = match.groups()
        year, month, day = (
            parts[i] for i in _FIELDS["year-first" if len(parts[0]) == 4 else order]
        )
        if len(year) not in (2, 4):
            return None
        century = 0 if len(year) == 4 else 2000 if int(year) < 69 else 1900
        return datetime.date(century + int(year), int(month), int(day))
    except (ValueError, OverflowError):
        return None


def _worded_date(text: str) -> datetime.date | None:
    """Read "4 Mar 2024" or "20240304". Two defaults show whether the parser made up a part."""
    if not re.search(r"[A-Za-z]{3}|^\d{8}$", text):
        return None
    first, second = (
        parser.parse(text, default=datetime.datetime(2000 + i, i, i), ignoretz=True) for i in (1, 3)
    )
    return first.date() if first == second else None
