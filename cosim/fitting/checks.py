"""Whether a twin is fit to replay its record under another therapy."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import fft

from cosim.arrays import Floats, PerPatient
from cosim.cohorts.cohort import Profile
from cosim.fitting.candidates import BASAL_FACTOR, STEP_MIN, Simulator
from cosim.fitting.history import History
from cosim.fitting.logbook import DAY_TICKS, HOUR_TICKS, Logbook, around
from cosim.models.model import Model
from cosim.scenarios import replay
from cosim.scenarios.days import TICK_MIN

SENSOR_RANGE_MG_DL = (39, 401)
_TEST_DOSE_SHARE = 0.02  # Of the daily dose, once a day.
_RISE_TICKS = 15  # A meal raises the readings for about so long.
_ON_TIME_TICKS = 18  # People log a meal up to so long before or after it.
_UNRELATED_TICKS = 36  # A log that is shifted by so much no longer goes with the readings.
# Unrelated records reach the most in one case of twenty. A short record cannot show as much.
_MOST_AGREEMENT_SD, _AGREEMENT_SD_DAY, _SILENT_DAYS = 2.7, 0.4, 2


class Criterion(NamedTuple):
    label: str
    value: float
    low: float
    high: float
    unit: str
    cause: str  # What is likely wrong if it fails.
    decimals: int = 0

    @property
    def holds(self) -> bool:
        return bool(self.low <= self.value <= self.high)


@dataclass(frozen=True)
class Check:
    rmse_mg_dl: float  # The best fit's, against the readings, so their own noise is in it.
    criteria: tuple[Criterion, ...]

    @property
    def passes(self) -> bool:
        return all(each.holds for each in self.criteria)


def check_twin(
    model: Model,
    history: History,
    log: Logbook,
    parameters: Mapping[str, PerPatient],
    days: Floats,
    glucose_mg_dl: Floats,
    profile: Profile | None,
) -> Check:
    """`profile` is the members', unless the model makes its own insulin."""
    is_read = ~np.isnan(log.reading_mg_dl)
    shown = glucose_mg_dl[is_read].clip(*SENSOR_RANGE_MG_DL)
    read = log.reading_mg_dl[is_read, None].clip(*SENSOR_RANGE_MG_DL)
    rmse_mg_dl = np.sqrt(np.mean((shown - read) ** 2, axis=0))
    unlogged_g = days[replay.FAST_CARBS][is_read].sum(axis=0)
    drifts = days[[replay.SENSITIVITY, replay.LIVER_OUTPUT]][:, is_read]
    criteria = [
        Criterion(
            "RMSE of the median member",
            np.median(rmse_mg_dl),
            0,
            25,
            "mg/dL",
            "The model cannot follow these readings. Check the clock of the meals and doses.",
        ),
        Criterion(
            "Share of the food that was not logged",
            100 * np.median(unlogged_g / (unlogged_g + days[replay.CARBS].sum(axis=0))),
            0,
            75,
            "%",
            "Too many meals are missing from the record, or its doses are too large.",
        ),
        Criterion(
            "Lasting shift of sensitivity or liver output",
            100 * np.abs(np.median(drifts.mean(axis=1), axis=1) - 1).max(),
            0,
            50,
            "%",
            "No such body balances these meals and doses. Check their units, and the weight.",
        ),
        Criterion(
            "How much better the meals match the rises on another clock",
            clock_error_sd(log),
            0,
            3,
            " SD",
            "The meals seem to be logged hours away from the readings. Check their time zones.",
            decimals=1,
        ),
        agreement_criterion(history, log),
        *(amount_criteria(history, log, profile) if profile is not None else ()),
    ]
    if history.insulin.is_recorded:
        falls_mg_dl = _falls_mg_dl(model, history, log, parameters, days, glucose_mg_dl)
        cause = "The record does not show what insulin does. Check that it has all of the doses."
        label = f"Fall after {_TEST_DOSE_SHARE:.0%} of the daily insulin"
        criteria += [
            Criterion(f"{label}, least of the members", falls_mg_dl.min(), 1, 150, "mg/dL", cause),
            Criterion(f"{label}, median", np.median(falls_mg_dl), 5, 100, "mg/dL", cause),
        ]
    return Check(float(rmse_mg_dl[0]), tuple(criteria))


def clock_error_sd(log: Logbook) -> float:
    """Return by how much the meals' best shift of up to 12 hours beats the best small one.

    A shift scores the rises after the meals, scaled so that by chance its SD is 1.
    """
    rises = _standardised(np.roll(log.reading_mg_dl, -_RISE_TICKS) - log.reading_mg_dl)
    if not (weights := np.sqrt(log.meal_g[~log.is_treatment])).any():
        return 0.0
    shifts = np.arange(-12 * HOUR_TICKS, 12 * HOUR_TICKS)
    ticks = np.add.outer(shifts, log.meal_tick[~log.is_treatment]) % len(log)
    scores = rises[ticks] @ weights / np.linalg.norm(weights)
    return float(scores.max() - scores[np.abs(shifts) <= _ON_TIME_TICKS].max())


def agreement_criterion(history: History, log: Logbook) -> Criterion:
    """Unlogged food and drift explain anyone's readings, so this asks the record and not the fit.

    Meals come before rises, boluses alone at highs, food alone at lows, and a loop's rate follows
    the readings. Few people show all four, so each adds to the evidence and none takes from it.
    """
    now = log.reading_mg_dl

    def after(minutes: int) -> Floats:
        return np.roll(now, -minutes // TICK_MIN)

    meals = np.bincount(log.meal_tick, np.sqrt(log.meal_g), len(log)).astype(float)
    sharper = after(60) - 2 * after(5) + after(-50)  # How much more it rises than before.
    signs_sd = (
        max(_meal_match_sd(meals, rise) for rise in (after(60) - now, sharper)),
        _match_sd(np.sqrt(log.bolus_u) * (around(meals) == 0), 2 * now - after(-30)),
        _match_sd(np.sign(meals) * (around(log.bolus_u) == 0), -np.log(now)),
        _match_sd(log.basal_u_h, 3 * now - 2 * after(-15)),
    )
    least_sd = _AGREEMENT_SD_DAY * (history.logged_days - _SILENT_DAYS)
    return Criterion(
        "How much better the log matches the readings than by chance",
        float(np.linalg.norm(np.maximum(signs_sd, 0))),
        float(np.clip(least_sd, 0, _MOST_AGREEMENT_SD)),
        np.inf,
        " SD",
        "Nothing shows that these readings go with these meals and doses. Check that they are "
        "one person's, from the same days.",
        decimals=1,
    )


def _standardised(signal: Floats) -> Floats:
    """Gaps become 0, and so does a signal that never changes."""
    known = signal[~np.isnan(signal)]
    if not (len(known) and np.ptp(known) > 1e-9):
        return np.zeros(len(signal))
    return np.nan_to_num((signal - known.mean()) / known.std())


def _meal_match_sd(meals: Floats, signal: Floats) -> float:
    """Meals count as independent, since shifts would take a fixed routine's match for chance."""
    return float(meals @ _standardised(signal) / np.linalg.norm(meals))


def _match_sd(entries: Floats, signal: Floats) -> float:
    """Return the covariance, in SDs of those with the entries shifted to all other times."""
    own, other = (fft.rfft(_standardised(each)) for each in (entries, signal))
    by_shift = fft.irfft(own.conj() * other, len(entries))
    chance = by_shift[_UNRELATED_TICKS:-_UNRELATED_TICKS].std()
    return float(by_shift[0] / chance) if chance else 0.0


def amount_criteria(history: History, log: Logbook, profile: Profile) -> list[Criterion]:
    """A larger or more resistant body explains amounts in a wrong unit, so the fit does not."""
    daily_u = float(np.median(profile.daily_dose_u))
    bolus_u = log.bolus_u.sum() / history.logged_days
    criteria = [
        Criterion(
            "Insulin a day",
            daily_u / np.median(profile.weight_kg),
            0.15,
            4,
            " U/kg",
            "Check that insulin is in units, and give the weight.",
            decimals=2,
        ),
        Criterion(
            "Share of the insulin that is basal",
            100 * (1 - bolus_u / daily_u),
            12,
            100,
            "%",
            "Check that the basal rate is in U/h, and boluses in units.",
        ),
    ]
    if bolus_u:
        ratio_g_u = log.carb_ratio_g_u or log.meal_g.sum() / log.bolus_u.sum()
        cause = "It is usually near 500 g. Check that meals are in grams, and boluses in units."
        label = "The carb ratio times the daily insulin"
        criteria.append(Criterion(label, ratio_g_u * daily_u, 60, 2000, " g", cause))
    return criteria


def _falls_mg_dl(
    model: Model,
    history: History,
    log: Logbook,
    parameters: Mapping[str, PerPatient],
    days: Floats,
    glucose_mg_dl: Floats,
) -> PerPatient:
    """Return each member's greatest fall after an extra bolus, as the mean over the days.

    By the rule of 1,800 for correction factors it would be 36 mg/dL.
    """
    daily_u = history.daily_u(float(np.median(parameters.get(BASAL_FACTOR, 1.0))))
    extra_u = _TEST_DOSE_SHARE * daily_u * (np.arange(len(log)) % DAY_TICKS == 0)
    dosed = Simulator(model, replace(log, bolus_u=log.bolus_u + extra_u)).run(parameters, days)
    per_step = STEP_MIN // TICK_MIN
    falls = glucose_mg_dl[::per_step] - dosed[:-1]
    n_steps = min(DAY_TICKS // per_step, len(falls))
    by_day = falls[: len(falls) // n_steps * n_steps].reshape(-1, n_steps, falls.shape[1])
    return by_day.mean(axis=0).max(axis=0)
