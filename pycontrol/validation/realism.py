"""Statistics of CGM that real and simulated people share, and the real people's values.

A person's readings are a row of 5-minute samples, in whole days from midnight. NaN is a gap.
"""

import json
import warnings
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cosim.arrays import Floats, Integers
from cosim.clock import DAY_MIN
from cosim.errors import InputError
from cosim.master.readings import SENSOR_RANGE_MG_DL
from cosim.outcomes.ranges import HIGH, LOW, VERY_HIGH, VERY_LOW
from cosim.outcomes.table import find_events

SAMPLE_MIN = 5
PER_HOUR, PER_DAY = 60 // SAMPLE_MIN, DAY_MIN // SAMPLE_MIN
_LONGEST_GAP_MIN = 20
_MOST_DAYS = 14  # Of one person, when days are compared.
N_SUMMARIES, FOLDS, SHUFFLES = 11, 5, 3
PERCENTILES = (5, 25, 50, 75, 95)
REAL_PEOPLE = Path(__file__).with_name("real_people.json")  # From tools/summarise_records.py.

# Three records of HUPA-UCM are mostly interpolation, or mix two sensors.
_UNUSABLE = {("hupa-ucm", "01"), ("hupa-ucm", "09"), ("hupa-ucm", "10")}
GROUPS = {
    "open-loop": (("t1d-uom", "hupa-ucm"), ("pump", "injections")),
    "closed-loop": (("azt1d",), ("closed loop",)),
}


class Moments(NamedTuple):
    """Of the summaries of some people's days."""

    days: int
    mean: Floats
    covariance: Floats


class Summary(NamedTuple):
    """All that is kept of a group of people. No reading or person can be had back from it."""

    people: int
    means: dict[str, float]  # Over people, of each of their `statistics`.
    sds: dict[str, float]
    bands: Floats  # The `PERCENTILES` of each half hour of the day.
    folds: list[list[Moments]]  # Of each of the `fold_numbers`.
    credit: str = ""


def fold_numbers(owners: Integers) -> Integers:
    """Return each day's fold in each of a few shuffles. A person's days stay together."""
    rng = np.random.default_rng(0)
    return np.array([rng.permutation(owners[-1] + 1)[owners] % FOLDS for _ in range(SHUFFLES)])


def fold_moments(summaries: Floats, owners: Integers) -> list[list[Moments]]:
    def moments(days: Floats) -> Moments:
        return Moments(len(days), days.mean(axis=0), np.cov(days.T, bias=True))

    return [
        [moments(summaries[own == fold]) for fold in range(FOLDS)] for own in fold_numbers(owners)
    ]


def summarise(people: Sequence[Floats]) -> Summary:
    table, (days, owners) = statistics(people), whole_days(people)
    summaries = day_shapes(days)[:, :N_SUMMARIES]
    by_half_hour = days.reshape(len(days), 48, -1)
    return Summary(
        len(people),
        {str(name): value for name, value in table.mean().items()},
        {str(name): value for name, value in table.std().items()},
        np.percentile(by_half_hour, PERCENTILES, axis=(0, 2)),
        fold_moments(summaries, owners),
    )


@cache
def real_people(group: str) -> Summary:
    """Return the stored summary of one of `GROUPS`."""
    kept: dict[str, Any] = json.loads(REAL_PEOPLE.read_bytes())[group]
    folds = [
        [Moments(n, np.array(mean), np.array(cov)) for n, mean, cov in each]
        for each in kept["folds"]
    ]
    return Summary(**kept)._replace(bands=np.array(kept["bands"]), folds=folds)


def read_people(folder: Path, group: str, column: str = "glucose_mg_dl") -> list[Floats]:
    """Return the readings, or the amounts in another column, of each person in one of `GROUPS`."""
    sets, therapies = GROUPS[group]
    try:
        listed = pd.read_csv(folder / "people.csv", dtype=str, usecols=["set", "person", "therapy"])
        chosen = listed[listed["set"].isin(sets) & listed["therapy"].isin(therapies)]
        names = sorted(set(zip(chosen["set"], chosen["person"], strict=True)) - _UNUSABLE)
        people = [_on_grid(folder / each / f"{person}.csv.gz", column) for each, person in names]
    except (OSError, ValueError, KeyError, EOFError) as error:
        raise InputError(
            f"Cannot read the records in {folder}: {error}. It must hold people.csv, with the "
            "columns set, person and therapy, and SET/PERSON.csv.gz with time and glucose_mg_dl."
        ) from None
    if len(people) < 5:
        raise InputError(f"{folder}/people.csv lists fewer than 5 people of {' and '.join(sets)}.")
    return people


def _on_grid(path: Path, column: str) -> Floats:
    rows = pd.read_csv(path)
    times = pd.to_datetime(rows["time"], format="ISO8601")
    is_reading = rows["glucose_mg_dl"].notna()
    all_minutes = (times - times[is_reading].min().normalize()) / pd.Timedelta(minutes=1)
    minutes = all_minutes[is_reading].to_numpy()
    grid = np.arange(0, (minutes.max() // DAY_MIN + 1) * DAY_MIN, SAMPLE_MIN)
    if column != "glucose_mg_dl":
        amounts = rows.reindex(columns=[column])[column].fillna(0)
        return np.histogram(all_minutes, np.append(grid, np.inf), weights=amounts)[0]
    readings = np.interp(grid, minutes, rows[column][is_reading], left=np.nan, right=np.nan)
    gaps_min = np.diff(minutes, prepend=minutes[0], append=minutes[-1])
    readings[gaps_min[np.searchsorted(minutes, grid)] > _LONGEST_GAP_MIN] = np.nan
    return readings.clip(*SENSOR_RANGE_MG_DL)


def statistics(people: Iterable[Floats]) -> pd.DataFrame:
    """Return a row for each person."""
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # Of empty days.
        return pd.DataFrame(map(_statistics, people))


def _statistics(readings: Floats) -> dict[str, float]:
    known, days = readings[~np.isnan(readings)], readings.reshape(-1, PER_DAY)
    lows = find_events(np.ascontiguousarray(readings, float), LOW, -1.0, SAMPLE_MIN)
    hours_after = readings[(lows[:, :1] + np.arange(3 * PER_HOUR)).clip(max=len(readings) - 1)]
    is_covered = np.isfinite(days).mean(axis=1) >= 0.7

    def lagged(samples: int) -> tuple[Floats, Floats]:
        both = ~np.isnan(readings[samples:] + readings[:-samples])
        return readings[samples:][both], readings[:-samples][both]

    def autocorrelation(hours: int) -> float:
        later, earlier = (each - each.mean() for each in lagged(hours * PER_HOUR))
        return float(later @ earlier / np.sqrt((later @ later) * (earlier @ earlier)))

    return {
        "mean": known.mean(),
        "cv": 100 * known.std() / known.mean(),
        "tir": 100 * np.mean((known >= LOW) & (known <= HIGH)),
        "tbr70": 100 * np.mean(known < LOW),
        "tbr54": 100 * np.mean(known < VERY_LOW),
        "tar250": 100 * np.mean(known > VERY_HIGH),
        "lows_week": len(lows) * 7 * PER_DAY / len(known),
        "low_min": SAMPLE_MIN * np.median(np.diff(lows)),
        "peak_after_low": np.median(np.fmax.reduce(hours_after, axis=1)),
        "rate_sd": np.subtract(*lagged(3)).std() / (3 * SAMPLE_MIN),
        "ac_1h": autocorrelation(1),
        "ac_4h": autocorrelation(4),
        "ac_24h": autocorrelation(24),
        "modd": np.abs(np.subtract(*lagged(PER_DAY))).mean(),
        "night_sd": np.nanstd(days[:, 3 * PER_HOUR : 6 * PER_HOUR]),
        "daily_mean_sd": np.nanmean(days[is_covered], axis=1).std(ddof=1),
    }


def whole_days(people: Iterable[Floats]) -> tuple[Floats, Integers]:
    """Return each person's first days without a gap, as (day, sample), and whose each is."""
    kept = []
    for readings in people:
        days = readings.reshape(-1, PER_DAY)
        days = days[~np.isnan(days).any(axis=1)][:_MOST_DAYS]
        kept.append(days[np.ptp(days, axis=1) > 0])
    return np.vstack(kept), np.repeat(np.arange(len(kept)), [len(days) for days in kept])


def day_shapes(days: Floats) -> Floats:
    """Return, for each day, `N_SUMMARIES` summaries of its half-hour means and then those means."""
    means = days.reshape(len(days), 48, -1).mean(axis=2, dtype=float)
    steps, level = np.diff(means), means.mean(axis=1)

    def standard(values: Floats) -> Floats:
        centred = values - values.mean(axis=1, keepdims=True)
        return centred / centred.std(axis=1, keepdims=True).clip(min=1e-9)

    sizes = [level, means.std(axis=1), means.min(axis=1), means.max(axis=1), steps.std(axis=1)]
    extremes = [steps[:, :11].std(axis=1), steps.max(axis=1), -steps.min(axis=1)]
    return np.column_stack(
        [
            *np.log(np.maximum(sizes, 1e-3)),
            *np.log1p(np.maximum(extremes, 0)),  # The night's changes, the steepest rise and fall.
            np.mean(standard(steps) ** 3, axis=1),
            np.mean(standard(steps[:, 1:]) * standard(steps[:, :-1]), axis=1),
            means[:, :12].mean(axis=1) / level,
            means,
        ]
    )
