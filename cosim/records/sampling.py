"""Puts readings in order and on an even grid, so that they are scored as simulations are."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from cosim.arrays import Floats, Integers, Mask
from cosim.clock import DAY_MIN
from cosim.records.record import AMOUNTS, Record, Timed
from cosim.records.times import Times, as_index, seconds_of
from cosim.traces import Traces

_SENSOR_PERIODS_MIN = np.array([1, 5, 15])
_LONGEST_PERIOD_MIN = 60  # Beyond it a reading cannot stand for the time until the next.
_LONGEST_CLOCK_CHANGE_H = 24
_SENSOR_STEPS, _OTHER_STEPS = 3, 6  # So many equal steps make a stretch at another interval.
_UNEVEN_SHARE = 0.01  # With more steps off the beat, the grid has every minute.
_SENSORS_AGREE = 0.2  # Two sensors differ by less than this share, at the median.
_LEAST_KNOWN_SHARE = 0.75  # Of the basal rate, for a daily amount.


class Sampled(NamedTuple):
    traces: Traces  # One run: `cgm_mg_dl`, and those amounts that the record has.
    clock_s: Floats  # Each sample's local time, in seconds from 1970.


def sample(record: Record) -> Sampled:
    """Let each reading stand for the time until the next, but put NaN in gaps.

    Nothing is interpolated. If the interval changes, the grid is that of the fastest stretch, and
    slower readings repeat.
    """
    seconds = seconds_of(record.glucose_mg_dl.index)
    period_min = _periods_min(seconds)
    steps_min = np.diff(seconds, append=-np.inf) / 60
    steps_min = np.where(steps_min >= 0, steps_min, period_min)  # The clock went back, or it ends.
    beats = steps_min / period_min
    if np.mean((np.abs(beats - 1) > 0.25) & (beats < 1.5)) > _UNEVEN_SHARE:
        interval_min = 1
        widths = np.diff(np.round(np.cumsum(steps_min)), prepend=0).astype(np.int64)
        held = np.where(beats < 1.5, widths, period_min)
    else:  # Counting whole periods keeps jitter from merging readings or parting them.
        interval_min = int(np.gcd.reduce(period_min))
        held = period_min // interval_min
        widths = np.round(beats).astype(np.int64) * held
    reading = np.repeat(np.arange(len(seconds)), widths)
    since = np.arange(len(reading)) - (np.cumsum(widths) - widths)[reading]
    clock_s = seconds[reading] + since * interval_min * 60
    signals = {
        "cgm_mg_dl": np.where(
            since < held[reading], record.glucose_mg_dl.to_numpy()[reading], np.nan
        )
    }

    edges_s = _edges_s(clock_s, interval_min)
    for name in AMOUNTS:
        if len(amounts := getattr(record, name)):
            signals[name] = _per_sample(amounts, edges_s)
    if len(record.basal_u_h):
        signals["basal_u"] = _delivered_u(record, clock_s, interval_min)
    traces = Traces(
        interval_min=interval_min,
        start_minute_of_day=int(seconds[0] % 86400 // 60),
        signals={name: values[:, None] for name, values in signals.items()},
        failed=np.zeros(1, np.int8),
    )
    return Sampled(traces, clock_s)


def daily_amounts(record: Record, sampled: Sampled) -> tuple[dict[str, float], float]:
    """Return each amount per day, over the days that the log covers, and the number of those.

    A log may start days after the readings or end days before them, as Nightscout's often does.
    """
    signals, per_day = sampled.traces.signals, DAY_MIN / sampled.traces.interval_min
    totals = {name: signals[name][:, 0] for name in AMOUNTS if name in signals}
    covered = slice(0, n_samples := len(sampled.clock_s))
    if len(logged := np.flatnonzero(sum(totals.values()))):
        before, after = logged[0], n_samples - 1 - logged[-1]
        covered = slice(before - before % per_day, n_samples - (after - after % per_day))
    days = (covered.stop - covered.start) / per_day
    amounts = {name: values.sum() / days for name, values in totals.items()}
    if len(record.basal_u_h) and len(known := np.flatnonzero(np.isfinite(signals["basal_u"]))):
        least = max(_LEAST_KNOWN_SHARE * (np.ptp(known) + 1), min(per_day, n_samples) / 2)
        is_enough = len(known) >= least
        amounts["basal_u"] = signals["basal_u"][known].mean() * per_day if is_enough else np.nan
    if insulins := [amount for name, amount in amounts.items() if name.endswith("_u")]:
        amounts["insulin_u"] = sum(insulins)
    if "bolus_u" in totals:
        starts = record.bolus_u.drop(record.later_pieces, errors="ignore")
        edges_s = _edges_s(sampled.clock_s, sampled.traces.interval_min)
        amounts["boluses"] = np.count_nonzero(_per_sample(starts, edges_s)) / days
    return {f"{name}_day": amount for name, amount in amounts.items()}, days


def _edges_s(clock_s: Floats, interval_min: float) -> Floats:
    return np.maximum.accumulate(np.append(clock_s, clock_s[-1] + interval_min * 60))


def _per_sample(amounts: Timed, edges_s: Floats) -> Floats:
    place = np.searchsorted(edges_s, seconds_of(amounts.index), "right")
    return np.bincount(place, amounts, len(edges_s) + 1)[1:-1].astype(float)


def _delivered_u(record: Record, clock_s: Floats, interval_min: float) -> Floats:
    """Integrate the basal rate over each sample. Where it is unknown for over half, give NaN."""
    ends_s = np.append(clock_s[1:], -np.inf)
    ends_s = np.where(ends_s >= clock_s, ends_s, clock_s + interval_min * 60)
    from_s, rates = seconds_of(record.basal_u_h.index), record.basal_u_h.to_numpy()
    knots_s = np.append(from_s, max(from_s[-1], ends_s.max()) + 1)

    def integral(values: Floats) -> Floats:
        total = np.append(0, np.cumsum(values * np.diff(knots_s)))
        return np.interp(ends_s, knots_s, total) - np.interp(clock_s, knots_s, total)

    known = integral(np.isfinite(rates).astype(float)) >= (ends_s - clock_s) / 2
    return np.where(known, integral(np.nan_to_num(rates)) / 3600, np.nan)


def repeated_spans_s(readings: Timed) -> Floats:
    """Return a row with the start and the end of each stretch that the clock passed twice."""
    seconds = seconds_of(readings.index)
    last = np.flatnonzero(np.diff(seconds) < 0)
    return np.column_stack([seconds[last + 1], seconds[last] + 60 * _periods_min(seconds)[last]])


def _periods_min(seconds: Floats) -> Integers:
    """Return the sensor's interval at each reading: between steady stretches, the slower one's."""
    steps = np.diff(seconds) / 60
    steps = steps[moving := np.flatnonzero(steps >= 0.5)]
    if not len(steps):
        return np.full(len(seconds), 5)
    misfit = np.abs(steps[:, None] - _SENSOR_PERIODS_MIN) - 0.3 - 0.1 * _SENSOR_PERIODS_MIN
    is_sensors = misfit.min(axis=1) < 0
    whole = np.where(
        is_sensors, _SENSOR_PERIODS_MIN[misfit.argmin(axis=1)], np.round(steps).clip(1)
    )
    whole = np.minimum(whole, _LONGEST_PERIOD_MIN).astype(np.int64)
    # Two sensors at once give a short and a long step in turn, or steps of no whole minutes.
    run = np.cumsum(
        (np.diff(whole, prepend=0) != 0) | ~(is_sensors | (np.abs(steps - whole) < 0.3))
    )
    is_steady = np.bincount(run)[run] >= np.where(is_sensors, _SENSOR_STEPS, _OTHER_STEPS)
    usual = int(np.bincount(whole[is_steady] if is_steady.any() else whole).argmax())
    pairs = steps[1:] + steps[:-1]
    if not is_steady.any() and len(pairs) > _OTHER_STEPS:
        usual = next((p for p in (5, 15) if np.mean(np.abs(pairs - p) < 0.6) > 0.5), usual)
    is_steady &= whole <= max(usual, _SENSOR_PERIODS_MIN[-1])
    periods = np.full(len(seconds), np.nan)
    periods[moving[is_steady]] = whole[is_steady]
    around = np.fmax(pd.Series(periods).ffill(), pd.Series(periods).bfill())
    return np.nan_to_num(around, nan=usual).astype(np.int64)


def tidy_readings(times: Times, glucose_mg_dl: Floats) -> tuple[Timed, tuple[str, ...]]:
    """Return the readings that are not NaN, in the order they were taken, and notes on them."""
    rows = np.flatnonzero(~np.isnan(glucose_mg_dl))
    instants = times.local_s - times.offset_s
    if np.sign(np.diff(instants[rows])).sum() < 0:
        rows = rows[::-1]
    place = np.argsort(instants[rows], kind="stable")  # In the file, read oldest first.
    rows = rows[place]
    seconds, values = instants[rows], glucose_mg_dl[rows]

    period_min = _periods_min(seconds)
    by_value = np.lexsort((seconds, values))
    is_repeat = np.zeros(len(rows), dtype=bool)  # As from a second uploader.
    is_repeat[by_value[1:]] = (np.diff(values[by_value]) == 0) & (
        np.diff(seconds[by_value]) < 30 * period_min[by_value[1:]]
    )
    keep, order, notes = ~is_repeat, np.arange(len(rows)), list(times.notes)
    for stretch in _doubled_stretches(seconds, np.where(is_repeat, 0, period_min)):
        own = stretch.start + np.flatnonzero(keep[stretch])
        if not _is_interleaved(seconds[own], period_min[own]):
            continue
        if times.is_utc or not _is_clock_change(
            seconds[own], values[own], period_min[own], place[own]
        ):
            keep[stretch] &= _one_per_period(seconds[stretch], period_min[stretch], keep[stretch])
            notes.append("Where two sensors overlap, one reading per interval is kept.")
            continue
        if is_repeat[stretch].mean() < 0.4:  # Both passes can read the same by chance.
            keep[stretch] = True
        order[stretch] = stretch.start + _order_of_passes(place[stretch], keep[stretch])
        notes.append("The clock went back; the readings of both passes count.")
    if n_dropped := int((~keep).sum()):
        notes.append(f"Repeated readings left out: {n_dropped:,}.")
    rows = rows[order[keep[order]]]
    return pd.Series(glucose_mg_dl[rows], as_index(times.local_s[rows])), tuple(
        dict.fromkeys(notes)
    )


def _doubled_stretches(seconds: Floats, period_min: Integers) -> list[slice]:
    """Return the spans of clock hours that hold far more than an hour of readings."""
    hours, index = np.unique(seconds // 3600, return_inverse=True)
    doubled = hours[np.bincount(index, period_min) > 75 + period_min.max(initial=0)]
    spans = np.split(doubled, np.flatnonzero(np.diff(doubled) > 1) + 1) if len(doubled) else []
    return [
        slice(*np.searchsorted(seconds, (span[0] * 3600, (span[-1] + 1) * 3600))) for span in spans
    ]


def _is_interleaved(seconds: Floats, period_min: Integers) -> bool:
    """Tell two regular series of readings from one with scans in between."""
    is_regular = np.abs((seconds[2:] - seconds[:-2]) / 60 / period_min[2:] - 1) < 0.15
    return bool(np.bincount(np.cumsum(~is_regular)[is_regular]).max(initial=0) >= _OTHER_STEPS)


def _is_clock_change(
    seconds: Floats, values: Floats, period_min: Integers, place: Integers
) -> bool:
    """Tell two passes of the clock from two sensors, which follow each other closely."""
    span_min = np.ptp(seconds) / 60
    is_one_hour = period_min.sum() - span_min <= 60 + 2 * period_min.max()
    if is_one_hour and (seconds[0] % 86400 < 4 * 3600 or (np.diff(place) < 0).any()):
        return True
    differ = np.median(np.abs(np.diff(values)) / values[1:]) > _SENSORS_AGREE
    return bool(differ and span_min <= 60 * _LONGEST_CLOCK_CHANGE_H)


def _one_per_period(seconds: Floats, period_min: Integers, usable: Mask) -> Mask:
    """Stay with the sensor that was there first, for as long as it reads."""
    keep, due_s = np.zeros_like(usable), -np.inf
    for i in np.flatnonzero(usable):
        if seconds[i] >= due_s:
            keep[i], due_s = True, seconds[i] + 0.9 * 60 * period_min[i]
    return keep


def _order_of_passes(place: Integers, keep: Mask) -> Integers:
    """Order two passes over one stretch of the clock: as in the file, unless that is sorted."""
    if (np.diff(place) < 0).any():
        return np.argsort(place)
    return np.argsort(np.cumsum(keep) % 2 == 0, kind="stable")
