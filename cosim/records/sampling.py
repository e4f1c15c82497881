"""A record on an even grid, so that it is scored by the code that scores simulations."""

from typing import NamedTuple

import numpy as np

from cosim.arrays import Floats
from cosim.records.readings import periods_min
from cosim.records.record import AMOUNTS, Record
from cosim.records.times import seconds_of
from cosim.traces import Traces


class Sampled(NamedTuple):
    traces: Traces  # One run: `cgm_mg_dl`, and those amounts that the record has.
    clock_s: Floats  # Each sample's local time, in seconds from 1970.


def sample(record: Record) -> Sampled:
    """Give each reading a sample of its own, and each gap NaN. Nothing is interpolated.

    If the sensor changes, the grid is that of the faster one, and slower readings repeat.
    """
    seconds = seconds_of(record.glucose_mg_dl.index)
    period_min = periods_min(seconds)
    interval_min = int(np.gcd.reduce(period_min))
    held = period_min // interval_min
    # Counting whole periods from reading to reading keeps jitter from merging or parting them.
    widths = np.append(np.maximum(1, np.round(np.diff(seconds) / 60 / period_min[:-1])), 1)
    widths = widths.astype(np.int64) * held
    reading = np.repeat(np.arange(len(seconds)), widths)
    since = np.arange(len(reading)) - (np.cumsum(widths) - widths)[reading]
    clock_s = seconds[reading] + since * interval_min * 60
    signals = {
        "cgm_mg_dl": np.where(
            since < held[reading], record.glucose_mg_dl.to_numpy()[reading], np.nan
        )
    }

    edges_s = np.maximum.accumulate(np.append(clock_s, clock_s[-1] + interval_min * 60))
    for name in AMOUNTS:
        if len(amounts := getattr(record, name)):
            place = np.searchsorted(edges_s, seconds_of(amounts.index), "right")
            signals[name] = np.bincount(place, amounts, len(edges_s) + 1)[1:-1]
    if len(record.basal_u_h):
        signals["basal_u"] = _delivered_u(record, edges_s)
    traces = Traces(
        interval_min=interval_min,
        start_minute_of_day=int(seconds[0] % 86400 // 60),
        signals={name: values[:, None] for name, values in signals.items()},
        failed=np.zeros(1, np.int8),
    )
    return Sampled(traces, clock_s)


def _delivered_u(record: Record, edges_s: Floats) -> Floats:
    """Integrate the basal rate between edges. Where it is unknown for over half, give NaN."""
    from_s, rates = seconds_of(record.basal_u_h.index), record.basal_u_h.to_numpy()
    knots_s = np.append(from_s, max(from_s[-1], edges_s[-1]) + 1)

    def integral(values: Floats) -> Floats:
        total = np.append(0, np.cumsum(values * np.diff(knots_s)))
        return np.diff(np.interp(edges_s, knots_s, total))

    known = integral(np.isfinite(rates).astype(float)) >= np.diff(edges_s) / 2
    return np.where(known, integral(np.nan_to_num(rates)) / 3600, np.nan)
