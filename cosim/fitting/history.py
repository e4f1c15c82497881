"""The days of a record that a fit uses, with their meals and insulin, on one clock of minutes."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from cosim.arrays import Floats, Integers, Mask
from cosim.clock import DAY_MIN
from cosim.errors import InputError
from cosim.records.record import Record, Timed
from cosim.records.times import seconds_of
from cosim.scenarios.scenario import Scenario

_LEAST_BASAL_U_H = 0.045  # A mean below this is a rate in U/min under the wrong name.
_MOST_UNKNOWN_SHARE = 0.25  # Of the readings. Beyond it the known rates say little of the rest.
_GUESSED_BASAL_U_H = (0.2, 3.0)
_LARGEST_DOSE_U = 300
_TOTALS_PER_HOUR, _TOTAL_HOURS_SHARE = 2, 0.8  # Doses more frequent than either are a total.
_LEVEL_MIN = 65  # The span over which the basal level under a bolus is judged.
_SMALLEST_BOLUS_U = 0.25  # Above twice that level.
_BOLUS_RATE_FACTOR, _BOLUS_RATE_U_H = 6, 3.0  # A rate so far above the usual one is a bolus.
_SPLIT_DOSE_MIN = 240
_DEPOT_LEFT = 0.4  # Of a daily dose of glargine, under the skin when the next is due.


@dataclass(frozen=True)
class Insulin:
    """Each array has one entry a minute."""

    basal_u_h: Floats
    is_basal_guessed: bool  # The record has none, so the fit scales a guess from the boluses.
    bolus_u: Floats
    long_acting_u: Floats  # Minute 0 also holds what earlier doses have left under the skin.
    long_acting_u_day: float

    @property
    def is_recorded(self) -> bool:
        basal = not self.is_basal_guessed and self.basal_u_h.any()
        return bool(basal or self.bolus_u.any() or self.long_acting_u.any())


def insulin_of(
    minutes: int,
    rates_u_h: "pd.Series[float]",
    boluses_u: "pd.Series[float]",
    long_acting_u: "pd.Series[float]",
    reading_minute: Integers,
    *,
    needs_basal: bool = True,
) -> tuple[Insulin, list[str]]:
    """Return the insulin, and notes on what was assumed. The series are indexed by minute."""
    notes: list[str] = []
    bolus_u, depot_u = (
        np.bincount(doses.index.to_numpy(), doses.to_numpy(), minutes).astype(float)
        for doses in (boluses_u, long_acting_u)
    )
    if (largest_u := max(bolus_u.max(), depot_u.max())) > _LARGEST_DOSE_U:
        raise InputError(
            f"The record has a dose of {largest_u:,.0f} U, and the limit is {_LARGEST_DOSE_U} U. "
            "Correct it, and give insulin in units."
        )
    in_force = np.searchsorted(rates_u_h.index.to_numpy(), np.arange(minutes), "right")
    basal_u_h = np.append(np.nan, rates_u_h.to_numpy())[in_force]
    hours = np.unique(reading_minute // 60)
    dosed_share = np.isin(hours, np.flatnonzero(bolus_u) // 60).mean()
    is_total = dosed_share > _TOTAL_HOURS_SHARE or len(boluses_u) > _TOTALS_PER_HOUR * len(hours)
    if is_total and not (basal_u_h > 0).any() and np.count_nonzero(bolus_u) > 1:
        basal_u_h, bolus_u = _parted(bolus_u, reading_minute)
        notes.append("The insulin column is taken as all that was delivered, basal and bolus.")

    daily_u = _complete_long_acting(depot_u, notes) if depot_u.any() else 0.0
    has_pump = (basal_u_h > 0).any()
    is_guessed = bool(needs_basal and not has_pump and not daily_u)
    if has_pump:
        usual_u_h = np.nanmedian(basal_u_h)
        is_bolus = basal_u_h > _BOLUS_RATE_FACTOR * usual_u_h + _BOLUS_RATE_U_H
        bolus_u[is_bolus] += (basal_u_h[is_bolus] - usual_u_h) / 60
        basal_u_h[is_bolus] = usual_u_h
        _complete_rates(basal_u_h, reading_minute, notes)
        if not daily_u and basal_u_h.mean() < _LEAST_BASAL_U_H:
            raise InputError(
                f"The mean basal rate is {basal_u_h.mean():.2g} U/h, too little to be right. If "
                "the column is in U/min, name it basal_u_min; if in U per row, basal_u."
            )
    else:  # People take about as much insulin in basal form as in boluses.
        guess_u_h = np.clip(bolus_u.sum() / len(hours), *_GUESSED_BASAL_U_H)
        basal_u_h = np.full(minutes, guess_u_h if is_guessed else 0.0)
    return Insulin(basal_u_h, is_guessed, bolus_u, depot_u, daily_u), notes


def _complete_rates(basal_u_h: Floats, reading_minute: Integers, notes: list[str]) -> None:
    unknown = np.isnan(basal_u_h)
    if (share := unknown[reading_minute].mean()) > _MOST_UNKNOWN_SHARE:
        raise InputError(
            f"The record has no basal rate for {share:.0%} of the readings. Give the usual rate "
            "with --basal, or for Nightscout put profile.json beside the entries."
        )
    basal_u_h[unknown] = basal_u_h[~unknown].mean()
    if unknown.sum() >= 60:
        notes.append(f"The mean basal rate fills {unknown.sum() / 60:.0f} h without a record.")


def _complete_long_acting(depot_u: Floats, notes: list[str]) -> float:
    """Add the doses that the log lacks, and return the daily total.

    People forget to log this insulin far more often than to take it.
    """
    given = np.flatnonzero(depot_u)
    # Doses within hours of each other are one that was split.
    firsts = given[np.diff(given, prepend=-DAY_MIN) > _SPLIT_DOSE_MIN]
    doses_u = np.add.reduceat(depot_u, firsts)
    per_day = max(1, round(DAY_MIN / np.median(np.diff(firsts)))) if len(firsts) > 1 else 1
    daily_u = float(np.median(np.convolve(doses_u, np.ones(per_day), "valid")))

    period_min = DAY_MIN // per_day
    before = np.arange(firsts[0] - period_min, -1, -period_min)
    grace_min = period_min // 2  # The time of injection varies.
    after = (
        np.arange(dose + period_min, following - grace_min, period_min)
        for dose, following in pairwise([*firsts, len(depot_u) + grace_min])
    )
    missing = np.concatenate([before, *after])
    depot_u[missing] += daily_u / per_day
    depot_u[0] += daily_u * (_DEPOT_LEFT + min(np.flatnonzero(depot_u)[0] / DAY_MIN, 1))
    notes.append(f"Long-acting insulin is taken as glargine, {daily_u:.3g} U a day before too.")
    if len(missing):
        notes.append(f"Long-acting doses that the log lacks, taken as given: {len(missing)}.")
    return daily_u


def _parted(total_u: Floats, reading_minute: Integers) -> tuple[Floats, Floats]:
    """Return the basal rate and the boluses in a total. Without any row, the rate is NaN."""
    given = np.flatnonzero(total_u)
    period_min = int(np.median(np.diff(given)))
    # A reading far from any dose marks a row on which nothing was delivered.
    after = np.searchsorted(given, reading_minute)
    padded = np.concatenate(([-DAY_MIN], given, [len(total_u) + DAY_MIN]))
    apart = np.minimum(reading_minute - padded[after], padded[after + 1] - reading_minute)
    rows = np.union1d(given, reading_minute[apart >= period_min])
    amounts_u = total_u[rows]
    window = max(3, _LEVEL_MIN // period_min)
    level_u = pd.Series(amounts_u).rolling(window, center=True, min_periods=1).median().to_numpy()
    basal_u = np.where(amounts_u > 2 * level_u + _SMALLEST_BOLUS_U, level_u, amounts_u)

    bolus_u, basal_u_h = np.zeros(len(total_u)), np.full(len(total_u), np.nan)
    bolus_u[rows] = amounts_u - basal_u
    steps = np.diff(rows, append=rows[-1] + period_min)
    spans = np.where(steps < 2 * period_min, steps, period_min)
    for row, span, amount_u in zip(rows, spans, basal_u, strict=True):
        basal_u_h[row : row + span] = amount_u * 60 / span
    return basal_u_h, bolus_u


USUAL_DAYS, MOST_DAYS = 14, 28
FEWEST_HOURS = 12

EATING_G_MIN = Scenario.model_fields["eating_g_min"].default
_SAME_MEAL_MIN = 5  # A table may spread one meal over consecutive rows.
LARGEST_MEAL_G = 1000
_ACTION_MIN = 360  # How long a meal or a bolus matters most.
_UNLOGGED_MIN = DAY_MIN  # So long without an entry is taken as a lapse in the log.
_UNLOGGED_MEALS_MIN = 3 * DAY_MIN  # Between two meals, since a fit infers the ones that it lacks.


@dataclass(frozen=True)
class Meals:
    minute: Integers
    carbs_g: Floats
    duration_min: Integers

    def __len__(self) -> int:
        return len(self.minute)


@dataclass(frozen=True, kw_only=True)
class History:
    start: pd.Timestamp  # Minute 0, on the person's clock.
    minutes: int
    reading_minute: Integers  # Sorted.
    reading_mg_dl: Floats
    meals: Meals
    insulin: Insulin
    notes: tuple[str, ...]

    @property
    def days(self) -> float:
        return self.minutes / DAY_MIN

    @property
    def start_minute_of_day(self) -> int:
        return self.start.hour * 60 + self.start.minute

    @property
    def logged_days(self) -> float:
        """The days without the lapses, in which neither readings nor entries count."""
        entries = (self.reading_minute, self.meals.minute, np.flatnonzero(self.insulin.bolus_u))
        gaps_min = np.diff(np.unique(np.concatenate(entries)))
        return self.days - float(gaps_min[gaps_min > _UNLOGGED_MIN].sum()) / DAY_MIN

    def daily_u(self, basal_factor: float = 1.0) -> float:
        """Return all the insulin of a day. `basal_factor` is that of a guessed rate."""
        insulin = self.insulin
        basal_u = 24 * basal_factor * insulin.basal_u_h.mean() + insulin.long_acting_u_day
        return float(basal_u + insulin.bolus_u.sum() / self.logged_days)


def history_of(record: Record, days: int = USUAL_DAYS, *, needs_insulin: bool = True) -> History:
    """Return the last `days` days on which readings, meals and insulin were all recorded."""
    if not 1 <= days <= MOST_DAYS:
        raise InputError(f"A fit uses 1 to {MOST_DAYS} days, not {days}.")
    logged = _logged_readings(record, needs_insulin)
    start, end = _window(record, logged, days)
    minutes = (end - start) // pd.Timedelta(minutes=1) + 1

    def on_clock(series: Timed) -> "pd.Series[float]":
        elapsed = (pd.DatetimeIndex(series.index) - start).total_seconds().to_numpy()
        return pd.Series(series.to_numpy(), np.round(elapsed / 60).astype(np.int64)).sort_index()

    def inside(series: Timed) -> "pd.Series[float]":
        return on_clock(series).loc[0 : minutes - 1]

    readings, meals = inside(logged), _meals(inside(record.carbs_g))
    reading_minute = readings.index.to_numpy()
    insulin, notes = insulin_of(
        minutes,
        on_clock(record.basal_u_h),
        inside(record.bolus_u),
        inside(record.long_acting_u),
        reading_minute,
        needs_basal=needs_insulin,
    )
    if not len(meals) or (needs_insulin and not insulin.is_recorded):
        raise InputError(
            "The record has no meals, or no insulin, on its last days with readings. "
            "Export a period in which all three were recorded."
        )
    if n_unlogged := len(inside(record.glucose_mg_dl)) - len(readings):
        notes.append(f"Readings left out, as the log of meals or doses has a gap: {n_unlogged:,}.")
    if (hours := len(np.unique(reading_minute // 60))) < FEWEST_HOURS:
        raise InputError(
            f"A fit needs readings in at least {FEWEST_HOURS} hours for which meals and insulin "
            f"were recorded, and this record has {hours}. Export a longer period."
        )
    if len(readings) + n_unlogged < len(record.glucose_mg_dl):
        notes.insert(
            0,
            f"The fit uses {start:%Y-%m-%d %H:%M} to {end:%Y-%m-%d %H:%M}: the last days with "
            f"meals and insulin, {days} at most.",
        )
    return History(
        start=start,
        minutes=minutes,
        reading_minute=reading_minute,
        reading_mg_dl=np.asarray(readings, np.float64),
        meals=meals,
        insulin=insulin,
        notes=tuple(notes),
    )


def _logged_readings(record: Record, needs_insulin: bool) -> Timed:
    if record.unread:
        raise InputError(f"A fit needs all of the meals and insulin. {' '.join(record.unread)}")
    doses = pd.DatetimeIndex(record.bolus_u.index.append(record.long_acting_u.index))
    has_basal = bool((record.basal_u_h > 0).any())
    has_insulin = has_basal or not doses.empty
    lacks = {"meals": record.carbs_g.empty, "insulin": needs_insulin and not has_insulin}
    unsized = " Entries without grams or units do not count." if len(record.unsized) else ""
    if missing := [name for name, is_missing in lacks.items() if is_missing]:
        raise InputError(
            f"The record has no {' and no '.join(missing)}, so it cannot be fitted: glucose alone "
            "does not tell what food did from what insulin did. Use an export with both, or a "
            "table with the columns time, glucose, carbs, bolus and basal." + unsized
        )
    readings = pd.DatetimeIndex(record.glucose_mg_dl.index)
    is_logged = _is_logged(readings, pd.DatetimeIndex(record.carbs_g.index), _UNLOGGED_MEALS_MIN)
    if needs_insulin and not has_basal:
        is_logged &= _is_logged(readings, doses, _UNLOGGED_MIN)
    is_logged &= _minutes_between(readings, record.unsized)[0] >= _ACTION_MIN
    if not is_logged.any():
        raise InputError(
            "The record's readings, meals and insulin are not from the same days. "
            "Export a period in which all three were recorded." + unsized
        )
    return record.glucose_mg_dl[is_logged]


def _window(record: Record, logged: Timed, days: int) -> tuple[pd.Timestamp, pd.Timestamp]:
    """Return the last days, from the first reading or from a meal or bolus that still acts then."""
    earliest = logged.index.max() - pd.Timedelta(days=days)
    first = logged.index[logged.index >= earliest].min()
    events = record.carbs_g.index.append(record.bolus_u.index)
    lead_in = events[events >= max(earliest, first - pd.Timedelta(minutes=_ACTION_MIN))]
    return min([first, *lead_in.sort_values()[:1]]).floor("min"), logged.index.max().ceil("min")


def _meals(entries_g: "pd.Series[float]") -> Meals:
    minute, grams = entries_g.index.to_numpy(), entries_g.to_numpy()
    firsts = np.flatnonzero(np.diff(minute, prepend=-DAY_MIN) > _SAME_MEAL_MIN)
    totals_g = np.add.reduceat(grams, firsts)
    if (totals_g > LARGEST_MEAL_G).any():
        raise InputError(
            f"The record has a meal of {totals_g.max():,.0f} g of carbohydrate, and the limit is "
            f"{LARGEST_MEAL_G:,} g. Correct it, and give carbohydrate in grams."
        )
    ends = np.maximum.reduceat(minute + grams / EATING_G_MIN, firsts)
    duration_min = np.maximum(ends - minute[firsts], totals_g / EATING_G_MIN)
    return Meals(minute[firsts], totals_g, np.ceil(duration_min - 1e-9).astype(np.int64).clip(1))


def _is_logged(readings: pd.DatetimeIndex, entries: pd.DatetimeIndex, lapse_min: int) -> Mask:
    """Return the readings that fall in no lapse of the log, nor long before or after it."""
    since_min, until_min = _minutes_between(readings, entries)
    gap_min = np.nan_to_num(since_min, posinf=0) + np.nan_to_num(until_min, posinf=0)
    is_bridged = since_min + until_min <= lapse_min
    return is_bridged | (gap_min <= _UNLOGGED_MIN) | (since_min < _ACTION_MIN)


def _minutes_between(
    readings: pd.DatetimeIndex, entries: pd.DatetimeIndex
) -> tuple[Floats, Floats]:
    """Return each reading's time since the last entry, and until the next."""
    at, logged = seconds_of(readings) / 60, np.sort(seconds_of(entries)) / 60
    place = np.searchsorted(logged, at, "right")
    return at - np.append(-np.inf, logged)[place], np.append(logged, np.inf)[place] - at
