"""One person's readings, meals and insulin. It holds no name, birth date or serial number."""

from dataclasses import dataclass, field, replace
from typing import Literal, Self, TypeAlias

import numpy as np
import pandas as pd

Timed: TypeAlias = "pd.Series[float]"  # Indexed by local clock time, without a zone.
DateOrder: TypeAlias = Literal["day-first", "month-first", "year-first"]
AMOUNTS = ("carbs_g", "bolus_u", "long_acting_u")


def nothing() -> Timed:
    return pd.Series(np.empty(0), pd.DatetimeIndex([], dtype="datetime64[s]"))


@dataclass(frozen=True, kw_only=True)
class Clock:
    """How to read a file's times, where the file does not settle it."""

    date_order: DateOrder | None = None
    timezone: str | None = None  # For times in UTC or with an offset, such as "Europe/Berlin".


@dataclass(frozen=True, kw_only=True, eq=False)
class Record:
    """Readings are in the order in which they were taken: when the clock goes back, so do they.

    `cosim.records.sampling.sample` puts all of it on an even grid.
    """

    source: str  # The kind of export.
    unit: str  # The one that the export used. Glucose here is always in mg/dL.
    glucose_mg_dl: Timed
    carbs_g: Timed = field(default_factory=nothing)
    bolus_u: Timed = field(default_factory=nothing)
    long_acting_u: Timed = field(default_factory=nothing)
    basal_u_h: Timed = field(default_factory=nothing)  # Holds until the next; NaN is unknown.
    # When `bolus_u` only goes on with an extended bolus.
    later_pieces: pd.DatetimeIndex = field(default_factory=lambda: pd.DatetimeIndex([]))
    # When a meal or a dose was logged without grams or units.
    unsized: pd.DatetimeIndex = field(default_factory=lambda: pd.DatetimeIndex([]))
    notes: tuple[str, ...] = ()  # What the import left out or had to assume.
    unread: tuple[str, ...] = ()  # The notes on columns of meals or insulin that were ambiguous.

    def last_days(self, days: int) -> Self:
        """Return the last `days` calendar days."""
        start = self.glucose_mg_dl.index.max().normalize() - pd.Timedelta(days=days - 1)
        series = {name: getattr(self, name) for name in ("glucose_mg_dl", *AMOUNTS)}
        in_force = max(0, int((self.basal_u_h.index <= start).sum()) - 1)
        return replace(
            self,
            basal_u_h=self.basal_u_h.iloc[in_force:],
            **{name: values[values.index >= start] for name, values in series.items()},
        )
