"""A history on the grid on which a person acts, with what each entry was for."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import convolve1d
from scipy.optimize import nnls
from scipy.signal import lfilter

from cosim.arrays import Floats, Integers, Mask
from cosim.clock import DAY_MIN
from cosim.cohorts.titration import CARB_RATIO_LIMITS_G_U
from cosim.fitting.history import EATING_G_MIN, History
from cosim.scenarios import person
from cosim.scenarios.days import TICK_MIN

DAY_TICKS, HOUR_TICKS = DAY_MIN // TICK_MIN, 60 // TICK_MIN

_LONGEST_BRIDGED_MIN = 20  # Readings further apart have a gap between them.
_AROUND_MEAL_TICKS = 6  # A bolus this near a meal is that meal's.
_SMALLEST_MEAL_G, _LARGEST_TREATMENT_G = 10, 45
_LOW_MG_DL, _HIGH_MG_DL = 80.0, 150.0  # Beyond these, carbs or a bolus alone answer the reading.
_MOST_CHANGES_PER_DAY, _MOST_UNREPEATED_SHARE = 24, 0.3  # More, and an algorithm sets the rate.
_MOST_LONE_PER_DAY = 10  # More boluses without a meal, and an algorithm gives them.
# Of the daily insulin. Nine in ten of Control-IQ's own boluses in AZT1D are smaller.
_LARGEST_AUTOMATIC_SHARE = 0.035
_ASLEEP_HOURS = 8
_FEWEST_MEALS = 12  # To learn from them how a bolus follows the reading.


@dataclass(frozen=True, kw_only=True)
class Logbook:
    """Arrays have an entry for each tick, but for those of meals."""

    reading_mg_dl: Floats  # NaN in gaps.
    basal_u_h: Floats
    bolus_u: Floats
    long_acting_u: Floats
    correction_u: Floats  # The part of `bolus_u` with which the person answered a high.
    u_per_mg_dl: Floats  # By how much a meal's bolus would have followed another reading.
    announced_g: Floats  # What a controller hears, at the time of the bolus that it replaces.
    is_low: Mask  # What is eaten now is a treatment.
    hints_at_meal: Mask  # Around a bolus that neither a logged meal nor a high explains.
    is_awake: Mask
    meal_tick: Integers
    meal_ticks: Integers  # How many it is spread over. Most are served at once.
    meal_g: Floats
    is_treatment: Mask
    carb_ratio_g_u: float | None  # The median, if most meals have a bolus.
    is_loop: bool

    def __len__(self) -> int:
        return len(self.reading_mg_dl)


def logbook_of(history: History) -> Logbook:
    n_ticks, insulin, meals = history.minutes // TICK_MIN + 1, history.insulin, history.meals

    def nearest(minute: Integers) -> Integers:
        return np.minimum((minute + TICK_MIN // 2) // TICK_MIN, n_ticks - 1)

    def by_tick(amounts: Floats) -> Floats:
        return np.bincount(nearest(np.arange(history.minutes)), amounts, n_ticks).astype(float)

    reading_mg_dl, bolus_u = _on_ticks(history, n_ticks), by_tick(insulin.bolus_u)
    rates_u_h = np.pad(insulin.basal_u_h, (0, n_ticks * TICK_MIN - history.minutes), "edge")
    basal_u_h = rates_u_h.reshape(n_ticks, -1).mean(axis=1)
    is_low = headings_mg_dl(reading_mg_dl) < _LOW_MG_DL

    tick = nearest(meals.minute)
    meal_u = around(bolus_u)[tick]
    is_covered = meal_u * CARB_RATIO_LIMITS_G_U[1] > meals.carbs_g
    was_low = around(is_low, 2)[tick] > 0
    is_treatment = was_low & ~is_covered & (meals.carbs_g <= _LARGEST_TREATMENT_G)
    is_meal = (meals.carbs_g >= _SMALLEST_MEAL_G) & ~is_treatment
    carb_ratio_g_u = None
    if (is_meal & is_covered).sum() >= max(2, is_meal.sum() / 2):
        ratios_g_u = meals.carbs_g[is_meal & is_covered] / meal_u[is_meal & is_covered]
        carb_ratio_g_u = round(float(np.median(ratios_g_u)), 3)

    # A meal without a bolus was not announced, unless this person's meals seldom have one.
    announced_g = np.zeros(n_ticks)
    for meal in np.flatnonzero(~is_treatment & ((meal_u > 0) | (carb_ratio_g_u is None))):
        near = np.arange(-_AROUND_MEAL_TICKS, _AROUND_MEAL_TICKS + 1) + tick[meal]
        near = near.clip(0, n_ticks - 1)
        is_own = bolus_u[tick[meal]] > 0 or meal_u[meal] == 0
        announced_g[tick[meal] if is_own else near[bolus_u[near].argmax()]] += meals.carbs_g[meal]

    eats = np.bincount(tick[~is_treatment], minlength=n_ticks)
    alone_u = bolus_u * (around(eats) == 0)
    is_high = reading_mg_dl >= _HIGH_MG_DL
    # Some loops log their basal insulin only as totals. An extended bolus counts once.
    n_alone = np.count_nonzero(alone_u * ~np.isclose(alone_u, np.roll(alone_u, 1), 0.05))
    is_loop = _is_loop(insulin.basal_u_h) or n_alone > _MOST_LONE_PER_DAY * history.logged_days
    largest_automatic_u = _LARGEST_AUTOMATIC_SHARE * history.daily_u() * is_loop
    correction_u = alone_u * is_high * (alone_u > largest_automatic_u)
    hinted_g = alone_u * ~is_high * (carb_ratio_g_u or 0.0)
    hinted_g[hinted_g < _SMALLEST_MEAL_G * (1 + is_loop)] = 0
    is_extended = meals.duration_min > meals.carbs_g / EATING_G_MIN + 2 * TICK_MIN
    return Logbook(
        reading_mg_dl=reading_mg_dl,
        basal_u_h=basal_u_h,
        bolus_u=bolus_u,
        long_acting_u=by_tick(insulin.long_acting_u),
        correction_u=correction_u,
        u_per_mg_dl=_dosing_slopes(announced_g, bolus_u, reading_mg_dl),
        announced_g=announced_g + hinted_g.round(),
        is_low=is_low,
        hints_at_meal=around(np.roll(hinted_g, HOUR_TICKS), HOUR_TICKS) > 0,
        is_awake=_is_awake(eats + (correction_u > 0)),
        meal_tick=tick,
        meal_ticks=np.where(is_extended, -(-meals.duration_min // TICK_MIN), 1),
        meal_g=meals.carbs_g,
        is_treatment=is_treatment,
        carb_ratio_g_u=carb_ratio_g_u,
        is_loop=bool(is_loop),
    )


def _on_ticks(history: History, n_ticks: int) -> Floats:
    read, minute = history.reading_minute, TICK_MIN * np.arange(n_ticks)
    padded = np.concatenate(([-DAY_MIN], read, [read[-1] + DAY_MIN]))
    after = np.searchsorted(read, minute)
    since_min, until_min = minute - padded[after], padded[after + 1] - minute
    is_near = np.minimum(since_min, until_min) <= TICK_MIN // 2
    is_known = is_near | (since_min + until_min <= _LONGEST_BRIDGED_MIN)
    return np.where(is_known, np.interp(minute, read, history.reading_mg_dl), np.nan)


def around(values: Floats | Integers | Mask, ticks: int = _AROUND_MEAL_TICKS) -> Floats:
    """Return the sum within `ticks` of each tick."""
    return convolve1d(values.astype(float), np.ones(2 * ticks + 1), mode="constant")


def trends(reading_mg_dl: Floats) -> Floats:
    """Return the trend in mg/dL/min, as a person follows it."""
    return (
        lfilter([0.5], [1, -0.5], np.nan_to_num(np.diff(reading_mg_dl, prepend=np.nan))) / TICK_MIN
    )


def headings_mg_dl(reading_mg_dl: Floats) -> Floats:
    return reading_mg_dl + 10 * np.minimum(trends(reading_mg_dl), 0)


def _dosing_slopes(announced_g: Floats, bolus_u: Floats, reading_mg_dl: Floats) -> Floats:
    """Regress the meals' boluses on their grams, and on readings below and above the target."""
    slopes, ticks = (
        np.zeros(len(bolus_u)),
        np.flatnonzero(announced_g * bolus_u * reading_mg_dl > 0),
    )
    if len(ticks) >= _FEWEST_MEALS:
        above = reading_mg_dl[ticks] - person.TARGET_MG_DL
        terms = np.column_stack([announced_g[ticks], above.clip(max=0), above.clip(min=0)])
        slopes[ticks] = nnls(terms, bolus_u[ticks])[0][1 + (above > 0)]
    return slopes


def _is_loop(rates_u_h: Floats) -> bool:
    """A schedule changes seldom, and is the same the next day."""
    notable_u_h = 0.02 * rates_u_h.mean()
    changes = (np.abs(np.diff(rates_u_h)) > notable_u_h).sum() * DAY_MIN / len(rates_u_h)
    differs = np.abs(rates_u_h[DAY_MIN:] - rates_u_h[:-DAY_MIN]) > notable_u_h
    is_unrepeated = differs.sum() > _MOST_UNREPEATED_SHARE * max(len(differs), DAY_MIN)
    return bool(changes > _MOST_CHANGES_PER_DAY or (changes > 8 and is_unrepeated))


def _is_awake(entries: Floats | Integers) -> Mask:
    """The person sleeps in the hours with the fewest entries, unless they have just made one."""
    clock = np.arange(len(entries)) % DAY_TICKS
    usual = np.bincount(clock, entries, DAY_TICKS)
    half = _ASLEEP_HOURS * HOUR_TICKS // 2
    middle = convolve1d(usual, np.hanning(4 * half + 1), mode="wrap").argmin()
    is_night = np.abs((clock - middle + DAY_TICKS // 2) % DAY_TICKS - DAY_TICKS // 2) < half
    return ~is_night | (around(entries) > 0)
