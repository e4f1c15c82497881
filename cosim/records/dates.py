"""Calendar dates in any common spelling. The order of day and month is never guessed."""

import datetime
import re
from collections.abc import Sequence
from typing import get_args

import numpy as np
from dateutil import parser
from numpy.typing import NDArray

from cosim.arrays import Floats
from cosim.records.record import DateOrder

Days = NDArray[np.datetime64]

_NUMERIC = re.compile(r"(\d{1,4})(?:[-/. 年]) ?(\d{1,2})[-/. 月] ?(\d{1,4})[.日]?")
_FIELDS = {"day-first": (2, 1, 0), "month-first": (2, 0, 1), "year-first": (0, 1, 2)}
SPREADSHEET_EPOCH_DAYS = 25569  # From 30 December 1899 to 1970.
_NIGHT_GAP_S = 6 * 3600


def readings_of(spellings: Sequence[str]) -> dict[DateOrder, Days]:
    """Return the dates under each order, with NaT where one is impossible."""
    return {
        order: np.array([_date(text, order) for text in spellings], dtype="datetime64[D]")
        for order in get_args(DateOrder)
    }


def possible_orders(
    readings: dict[DateOrder, Days], first_s: Floats, last_s: Floats, hint: str
) -> list[DateOrder]:
    """Return the orders that the file's evidence leaves, counting those that agree as one.

    `first_s` and `last_s` are the earliest and latest time of day on each date. `hint` is another
    date in the same spelling, such as that of the export.
    """
    orders = [order for order, days in readings.items() if not np.isnat(days).any()]
    nights = {order: _nights_through(readings[order], first_s, last_s) for order in orders}
    orders = [order for order in orders if nights[order] == max(nights.values())]
    orders = [order for order in orders if _date(hint, order)] or orders
    # A two-digit year goes first only where nothing else fits.
    orders = [order for order in orders if order != "year-first"] or orders
    agree = len(orders) == 2 and (readings[orders[0]] == readings[orders[1]]).all()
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
                float(text) - SPREADSHEET_EPOCH_DAYS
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
