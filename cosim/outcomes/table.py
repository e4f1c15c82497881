"""One row of outcomes for each run. Sums run in time order, so no run depends on the others."""

import numpy as np
import pandas as pd

from cosim.arrays import Floats, Integers, Mask
from cosim.clock import DAY_MIN
from cosim.errors import InputError
from cosim.kernels.compiling import called, compiled, inlined
from cosim.outcomes.periods import BY_PERIOD, samples_of
from cosim.outcomes.ranges import (
    HIGH,
    LOW,
    TIGHT,
    VERY_HIGH,
    VERY_LOW,
    cvga_zone,
    kovatchev_scale,
    uncapped_gri,
)
from cosim.outcomes.scoring import (
    AMOUNTS,
    TOTALLED,
    WHOLE_RUN,
    Scoring,
    limit_crossed_mg_dl,
    samples_lived,
)
from cosim.traces import PERSON_SIGNALS, Traces

MEASURES = (
    *("n", "tir", "titr", "tbr70", "tbr54", "tar180", "tar250"),
    *("mean_mg_dl", "sd_mg_dl", "lbgi", "hbgi", "mage_mg_dl"),
    *("low_events", "very_low_events", "high_events", "very_high_events"),
    *("extended_low_events", "longest_low_min"),
)

# A logarithm and a power for each sample would cost more than all other metrics together, so
# Kovatchev's scale is a table. A parabola through three entries is within 1e-7 above 20 mg/dL.
_PER_MG_DL, _TOP_MG_DL = 8, 2000
_TABULATED_MG_DL = np.maximum(1, np.arange(_TOP_MG_DL * _PER_MG_DL + 2) / _PER_MG_DL)
RISK_SCALE = kovatchev_scale(_TABULATED_MG_DL)

_PERCENTILES = {
    "min_mg_dl": 0.0,
    "p2_5_mg_dl": 2.5,
    "median_mg_dl": 50.0,
    "p97_5_mg_dl": 97.5,
    "max_mg_dl": 100.0,
}
_COUNTS = MEASURES[-6:]
COLUMNS = (
    *("tir", "tbr70", "tbr54", "tar180", "tar250", "mean_mg_dl", "cv", "failed"),
    *("titr", "sd_mg_dl", "gmi", "lbgi", "hbgi", "gri", "mage_mg_dl"),
    *_PERCENTILES,
    "cvga_zone",
    *_COUNTS,
    *("insulin_u_day", *(f"{name}_day" for name in AMOUNTS), "boluses_day"),
    *("days", "coverage", "failed_minute", "limited_doses_day"),
)
# What a person did, where the scenario has habits: each column counts or sums a signal.
_COUNTED = {"treatments_day": "treatment_g", "corrections_day": "correction_u"}
PERSON_COLUMNS = (*_COUNTED, *(f"{name}_day" for name in PERSON_SIGNALS))
_BLOCK_SAMPLES = 65_536  # Few enough to stay in the processor's cache through all passes.


_LASTING_MIN = 15  # Glucose must stay across a threshold this long to open or close an event.
_LONGEST_GAP_MIN = 30  # A shorter gap is stepped over; a longer one closes the event.
EXTENDED_MIN = 120


def score(traces: Traces, scoring: Scoring = WHOLE_RUN) -> pd.DataFrame:
    """Return the `COLUMNS` of each run in `traces`. Shares are in percent.

    A missing sample counts in no range. A failed run counts from its failure on as being at the
    limit that it crossed.
    """
    if scoring.signal not in traces.signals:
        raise InputError(f"These traces have no '{scoring.signal}'. Record it, or score another.")
    glucose = traces.signals[scoring.signal]
    window = scoring.window(len(glucose), traces.interval_min)
    lived, limit = samples_lived(traces, scoring.signal), limit_crossed_mg_dl(traces)
    n_scored = window.stop - window.start
    lived_in_window = np.clip(lived - window.start, 0, n_scored)

    table = _glucose_measures(glucose[window], lived_in_window, limit, traces.interval_min)
    table["cv"] = 100 * table["sd_mg_dl"] / table["mean_mg_dl"]
    for run in np.flatnonzero((traces.failed != 0) & (lived <= window.stop)):
        # A long stay at the limit would look steady, so the way there sets a floor.
        way_there = np.append(glucose[: lived[run], run], limit[run])
        way_there = way_there[~np.isnan(way_there)]
        sd = way_there.std(ddof=1) if len(way_there) > 1 else np.nan
        table["sd_mg_dl"][run] = np.maximum(table["sd_mg_dl"][run], sd)
        table["cv"][run] = np.maximum(table["cv"][run], 100 * sd / way_there.mean())

    gri = uncapped_gri(table["tbr54"], table["tbr70"], table["tar180"], table["tar250"])
    columns = {
        **table,
        **{name: table[name].astype(np.int64) for name in _COUNTS},
        **_daily_amounts(traces, window, lived_in_window),
        "gmi": 3.31 + 0.02392 * table["mean_mg_dl"],
        "gri": np.minimum(gri, 100.0),
        "cvga_zone": cvga_zone(table["p2_5_mg_dl"], table["p97_5_mg_dl"]),
        "days": np.full(len(lived), n_scored * traces.interval_min / DAY_MIN),
        "coverage": 100 * table["n"] / n_scored,
        "failed": (traces.failed != 0).astype(np.int64),
        "failed_minute": np.where(traces.failed, lived * traces.interval_min, np.nan),
    }
    return pd.DataFrame(
        {name: columns[name] for name in COLUMNS + PERSON_COLUMNS if name in columns}
        | _by_period(traces, scoring, lived, limit)
    )


def _by_period(
    traces: Traces, scoring: Scoring, lived: Integers, limit_mg_dl: Floats
) -> dict[str, Floats]:
    glucose, columns = traces.signals[scoring.signal], dict[str, Floats]()
    spans = scoring.spans(len(glucose), traces.interval_min)
    for period in scoring.periods:
        parts = {name: span for name, (own, span) in spans.items() if own is period}
        whole = slice(min(s.start for s in parts.values()), max(s.stop for s in parts.values()))
        runs = glucose[whole].T.astype(float, order="C")
        for run in np.flatnonzero(lived < whole.stop):
            runs[run, max(lived[run] - whole.start, 0) :] = limit_mg_dl[run]
        # Lows are found before the trace is cut up, or one would count in each piece.
        onsets = _low_onsets(runs, traces.interval_min)
        for is_within in samples_of(period, whole, traces, lived):
            np.copyto(runs, np.nan, where=~is_within.T)
            onsets &= is_within.T
        for name, span in parts.items():
            part = np.s_[:, span.start - whole.start : span.stop - whole.start]
            out = np.empty((len(runs), len(MEASURES)))
            measure(np.ascontiguousarray(runs[part]), traces.interval_min, RISK_SCALE, out)
            out[:, MEASURES.index("low_events")] = onsets[part].sum(axis=1)
            columns |= {f"{each}_{name}": out[:, MEASURES.index(each)] for each in BY_PERIOD}
    return columns


def _glucose_measures(
    glucose: Floats, lived: Integers, limit_mg_dl: Floats, interval_min: int
) -> dict[str, Floats]:
    n_samples, n_runs = glucose.shape
    out = np.empty((n_runs, len(MEASURES)))
    percentiles = np.empty((n_runs, len(_PERCENTILES)))
    shares = np.array(list(_PERCENTILES.values())) / 100
    width = max(8, _BLOCK_SAMPLES // n_samples)
    for first in range(0, n_runs, width):
        runs = slice(first, first + width)
        block = glucose[:, runs].T.astype(float, order="C")
        for row in np.flatnonzero(lived[runs] < n_samples):
            block[row, lived[first + row] :] = limit_mg_dl[first + row]
        measure(block, interval_min, RISK_SCALE, out[runs])
        percentiles[runs] = _quantiles(block, out[runs, MEASURES.index("n")], shares)
    return dict(zip((*MEASURES, *_PERCENTILES), (*out.T, *percentiles.T), strict=True))


def _quantiles(runs: Floats, n_known: Floats, shares: Floats) -> Floats:
    """As `np.nanquantile`, which would take each row in turn. It sorts `runs` in place."""
    runs.sort(axis=1)  # Gaps go last.
    ranks = np.maximum(n_known - 1, 0)[:, None] * shares
    below, above = (np.take_along_axis(runs, r.astype(int), 1) for r in (ranks, np.ceil(ranks)))
    return below + ranks % 1 * (above - below)


def _daily_amounts(traces: Traces, window: slice, lived: Integers) -> dict[str, Floats]:
    """Return totals per day lived, since a failed patient gets nothing more."""
    days = np.where(lived > 0, lived * traces.interval_min / DAY_MIN, np.nan)
    unknown = np.full(len(days), np.nan)
    totalled = TOTALLED + PERSON_SIGNALS
    given = {name: values[window].T for name, values in traces.signals.items() if name in totalled}
    # With each run's samples side by side, its sum does not depend on the other runs.
    sums = dict.fromkeys(TOTALLED, unknown) | {
        name: np.ascontiguousarray(runs).sum(axis=1) for name, runs in given.items()
    }
    insulins = [name for name in ("basal_u", "bolus_u", "long_acting_u") if name in given]
    boluses = np.count_nonzero(given["bolus_u"] > 0, axis=1) if "bolus_u" in given else unknown
    return {
        **{f"{name}_day": total / days for name, total in sums.items()},
        "insulin_u_day": sum(sums[name] for name in insulins) / days if insulins else unknown,
        "boluses_day": boluses / days,
        **{k: np.count_nonzero(given[v], axis=1) / days for k, v in _COUNTED.items() if v in given},
    }


@compiled
def find_events(glucose: Floats, threshold: float, side: float, interval_min: int) -> Integers:
    """Return each event's first and after-last sample (Battelino 2023). `side` is -1 for lows."""
    needed = -(-_LASTING_MIN // interval_min)
    events = np.empty((len(glucose) // needed + 1, 2), np.int64)
    count = streak = streak_start = last_beyond = missed = 0
    is_open = False
    for i in range(len(glucose)):
        if np.isnan(glucose[i]):
            missed += 1
            if missed * interval_min > _LONGEST_GAP_MIN:
                if is_open:
                    events[count - 1, 1] = last_beyond + 1
                is_open, streak = False, 0
            continue
        missed = 0
        beyond = side * (glucose[i] - threshold) > 0
        if beyond:
            last_beyond = i
        if beyond == is_open:
            streak = 0
            continue
        if streak == 0:
            streak_start = i
        streak += 1
        if streak == needed:
            if is_open:
                events[count - 1, 1] = last_beyond + 1
            else:
                events[count, 0] = streak_start
                count += 1
            is_open, streak = not is_open, 0
    if is_open:
        events[count - 1, 1] = last_beyond + 1
    return events[:count]


@compiled
def _low_onsets(runs: Floats, interval_min: int) -> Mask:
    """Mark the first sample of each low event in each row of `runs`."""
    onsets = np.zeros(runs.shape, dtype=np.bool_)
    for run in range(len(runs)):
        for first in find_events(runs[run], LOW, -1.0, interval_min)[:, 0]:
            onsets[run, first] = True
    return onsets


@compiled
def measure(runs: Floats, interval_min: int, risk_scale: Floats, out: Floats) -> None:
    """Fill a row of `out` with the `MEASURES` of each row of `runs`. NaN is a gap."""
    for run in range(len(runs)):
        glucose, row = runs[run], out[run]
        n = very_low = low = tight = high = very_high = 0
        for i in range(len(glucose)):
            g = glucose[i]
            n += g == g
            very_low += g < VERY_LOW
            low += g < LOW
            tight += g <= TIGHT
            high += g > HIGH
            very_high += g > VERY_HIGH
        row[0] = n
        for i, count in enumerate((n - low - high, tight - low, low, very_low, high, very_high)):
            row[1 + i] = 100.0 * count / n

        total = low_risk = high_risk = 0.0
        for g in glucose:
            if g == g:
                total += g
                f = _interpolate(risk_scale, min(max(g, 1.0), _TOP_MG_DL) * _PER_MG_DL)
                low_risk += min(f, 0.0) ** 2
                high_risk += max(f, 0.0) ** 2
        mean, squares = total / n, 0.0
        for g in glucose:
            if g == g:
                squares += (g - mean) ** 2
        sd = np.sqrt(squares / (n - 1)) if n > 1 else np.nan
        row[7], row[8], row[9], row[10] = mean, sd, 10 * low_risk / n, 10 * high_risk / n
        row[11] = _mage(glucose, sd)

        row[12:] = 0
        levels = ((LOW, low), (VERY_LOW, very_low), (HIGH, high), (VERY_HIGH, very_high))
        for i, (threshold, n_beyond) in enumerate(levels):
            if n_beyond:
                events = find_events(glucose, threshold, -1.0 if i < 2 else 1.0, interval_min)
                row[12 + i] = len(events)
                for event in range(len(events) if i == 0 else 0):
                    minutes = (events[event, 1] - events[event, 0]) * interval_min
                    row[16] += minutes > EXTENDED_MIN
                    row[17] = max(row[17], minutes)


@inlined
def _interpolate(table: Floats, position: float) -> float:
    nearest = np.uint32(position + 0.5)
    before, at, after = table[nearest - np.uint32(1)], table[nearest], table[nearest + np.uint32(1)]
    x = position - nearest
    return at + 0.5 * x * (after - before + x * (after - 2 * at + before))


@called
def _mage(glucose: Floats, sd: float) -> float:
    """Return the mean swing between turning points that lie more than `sd` apart."""
    lowest, highest = np.inf, -np.inf
    direction = swings = 0
    total = 0.0
    for g in glucose:
        if g < lowest:
            lowest = g
        if g > highest:
            highest = g
        if direction != 1 and g - lowest > sd:
            total += highest - lowest if direction else 0.0
            direction, highest, swings = 1, g, swings + 1
        elif direction != -1 and highest - g > sd:
            total += highest - lowest if direction else 0.0
            direction, lowest, swings = -1, g, swings + 1
    return (total + highest - lowest) / swings if swings else np.nan
