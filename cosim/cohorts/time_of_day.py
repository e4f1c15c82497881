"""Basal rates and ratios that change with the time of day, as on every pump."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from cosim.arrays import Floats, Integers, PerPatient
from cosim.clock import DAY_MIN
from cosim.cohorts.cohort import Cohort, Profile, Schedule
from cosim.files.columns import column_key
from cosim.files.settings import minute_of_day
from cosim.snapshots import Stateful

SCHEDULED = ("basal_u_h", "carb_ratio_g_u", "correction_mg_dl_u")
_COLUMN = re.compile(r"(\D+?)[\W_]+(?:(?:at|from)[\W_]+)?(\d[^)]*)\)?", re.IGNORECASE)


def setting_of(column: str) -> tuple[str, int] | None:
    """Return the field and the minute of the day that a header like "basal_u_h 06:00" names."""
    match = _COLUMN.fullmatch(column.strip())
    field = match and {column_key(name): name for name in SCHEDULED}.get(column_key(match[1]))
    return (field, minute_of_day(match[2]) % DAY_MIN) if match and field else None


def in_force(schedule: Schedule, field: str, minute: int, flat: PerPatient) -> PerPatient:
    """Return each patient's last value up to `minute`, going back past midnight if need be."""
    starts = (start for name, start in schedule if name == field)
    for start in sorted(starts, key=lambda start: (start <= minute, start)):
        flat = np.where(np.isnan(schedule[field, start]), flat, schedule[field, start])
    return flat


def daily_mean(schedule: Schedule, field: str, flat: PerPatient) -> PerPatient:
    starts = sorted({0, *(start for name, start in schedule if name == field)})
    values = np.array([in_force(schedule, field, start, flat) for start in starts])
    shares = np.diff([*starts, DAY_MIN])[:, None] / DAY_MIN
    return values[0] + (shares * (values - values[0])).sum(axis=0)  # Exact for a flat row.


def scaled_by_time(cohort: Cohort, field: str, factors: Mapping[int, float]) -> Cohort:
    """Return the cohort with a setting multiplied by the factor that holds from each minute on."""
    flat, ones = getattr(cohort.profile, field), np.ones(len(cohort))
    steps = {(field, minute % DAY_MIN): factor * ones for minute, factor in factors.items()}
    schedule = dict(cohort.schedule) | {
        key: in_force(cohort.schedule, *key, flat) * in_force(steps, *key, ones)
        for key in sorted({*steps, *cohort.schedule})
        if key[0] == field
    }
    profile = replace(cohort.profile, **{field: daily_mean(schedule, field, flat)})
    return replace(cohort, profile=profile, schedule=schedule)


def _through_the_day(cohort: Cohort, field: str, starts: Sequence[int]) -> Floats:
    """A profile that was changed since, as by a trial of wrong settings, scales its schedule."""
    flat = getattr(cohort.profile, field)
    mean = daily_mean(cohort.schedule, field, flat)
    scale = np.divide(flat, mean, out=np.ones(len(flat)), where=mean > 0)
    return scale * np.array([in_force(cohort.schedule, field, start, flat) for start in starts])


class ScheduledProfile(Profile):
    """A profile whose arrays are overwritten with the values in force."""

    is_scheduled = True
    means: Profile

    @contextmanager
    def daily_means(self) -> Iterator[None]:
        present = {name: getattr(self, name).copy() for name in SCHEDULED}
        for name in SCHEDULED:
            getattr(self, name)[:] = getattr(self.means, name)
        try:
            yield
        finally:
            for name, values in present.items():
                getattr(self, name)[:] = values


class ProfileClock(Stateful):
    """Keeps `profile` at the settings of each slot's time of day."""

    def __init__(self, cohort: Cohort) -> None:
        flat = cohort.profile
        starts = sorted({0, *(start for _, start in cohort.schedule)})
        self._table = np.stack([_through_the_day(cohort, n, starts) for n in SCHEDULED], axis=1)
        self._segment_at = np.searchsorted(starts, np.arange(DAY_MIN), side="right") - 1
        self._segments = np.full(len(cohort), -1)
        self._values = np.array([getattr(flat, name) for name in SCHEDULED])
        self.profile = ScheduledProfile(
            **vars(flat) | dict(zip(SCHEDULED, self._values, strict=True))
        )
        self.profile.means = flat

    def move_to(self, minute_of_day: Integers) -> bool:
        """Take the slots' clocks, and say whether any setting may have changed."""
        segments = self._segment_at[minute_of_day]
        if (segments == self._segments).all():
            return False
        self._segments[:] = segments
        self._values[:] = self._table[segments, :, np.arange(len(segments))].T
        return True
