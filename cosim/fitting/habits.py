"""Learns from a record how the person answers lows and highs, as habits of each member."""

import numpy as np
from scipy.ndimage import maximum_filter1d
from scipy.signal import lfilter

from cosim.arrays import Floats, Mask, PerPatient
from cosim.cohorts.cohort import Cohort, member_names
from cosim.cohorts.habits import TRAITS
from cosim.cohorts.people import Draws, habits_of
from cosim.fitting.logbook import HOUR_TICKS, Logbook, headings_mg_dl, trends
from cosim.scenarios import person
from cosim.scenarios.days import TICK_MIN

_PRIOR_EVENTS = 1.5  # What the population's habit counts for, beside the person's own events.
_CANDIDATES = 400
_NOTICING = (
    *("low_mg_dl", "low_checks_per_hour", "low_alarm_mg_dl"),
    *("alarm_response", "asleep_attention"),
)
_SNACKS_PER_HOUR = 0.15  # Some fall in a low by chance.
_TIMED_WITHIN_TICKS = 2  # An inferred treatment's time is no surer.


def learn_habits(
    log: Logbook, cohort: Cohort, treatment_g: Floats, rng: np.random.Generator
) -> dict[str, PerPatient]:
    """`treatment_g` is (tick, member). What a record does not show stays as in the population."""
    usual = habits_of(cohort)
    learnt = _lows(log, usual, treatment_g, rng) | _highs(log, cohort, usual, rng)
    return {name: values.clip(*TRAITS[name]).round(3) for name, values in learnt.items()}


def _lows(
    log: Logbook, usual: dict[str, PerPatient], treatment_g: Floats, rng: np.random.Generator
) -> dict[str, PerPatient]:
    """Each member takes after one of many people, by how likely they would have treated so."""
    people = Draws(member_names(_CANDIDATES), 0, np.full(_CANDIDATES, 40.0))
    habits, awake = {name: people[name] for name in _NOTICING}, log.is_awake[:, None]
    looks = habits["low_checks_per_hour"] * np.where(awake, 1.0, habits["asleep_attention"])
    heeds = habits["alarm_response"] * np.where(awake, 2.0, 1.0)  # It rings twice an hour.
    per_hour = (
        looks * (headings_mg_dl(log.reading_mg_dl)[:, None] < habits["low_mg_dl"])
        + heeds * (log.reading_mg_dl[:, None] < habits["low_alarm_mg_dl"])
        + _SNACKS_PER_HOUR
    )
    could_eat = _is_free(treatment_g > 0, person.TREATMENT_WAIT_MIN)
    eats = could_eat & (treatment_g > 0)
    nearby = maximum_filter1d(per_hour, 2 * _TIMED_WITHIN_TICKS + 1, axis=0)
    likelihood = eats.T @ np.log(nearby) - could_eat.T @ per_hour / HOUR_TICKS
    chosen = (likelihood + rng.gumbel(size=likelihood.shape)).argmax(axis=1)
    size_g = _blended(usual["treatment_g"], eats.sum(axis=0), treatment_g.sum(axis=0))
    return {name: values[chosen] for name, values in habits.items()} | {"treatment_g": size_g}


def _highs(
    log: Logbook, cohort: Cohort, usual: dict[str, PerPatient], rng: np.random.Generator
) -> dict[str, PerPatient]:
    """Count the corrections against the hours in which one was due."""
    reading, corrects, high_mg_dl = (
        log.reading_mg_dl[:, None],
        log.correction_u > 0,
        usual["high_mg_dl"],
    )
    if corrects.sum() > 2:
        high_mg_dl = np.full(len(cohort), np.quantile(reading[corrects], 0.05))
    kept = np.exp(-TICK_MIN / person.ON_BOARD_MIN)
    need_u = (reading - person.TARGET_MG_DL) / cohort.profile.correction_mg_dl_u
    need_u -= person.ON_BOARD_TRUST * lfilter([0, kept], [1, -kept], log.bolus_u)[:, None]
    could_dose = _is_free(corrects | (log.announced_g > 0), person.CORRECTION_WAIT_MIN)
    could_dose &= trends(log.reading_mg_dl) >= -1
    is_due = could_dose[:, None] & (reading > high_mg_dl)
    is_due &= need_u > person.LEAST_CORRECTION * cohort.profile.daily_dose_u
    attention = np.where(log.is_awake[:, None], 1.0, usual["asleep_attention"])
    hours = np.nansum(attention * is_due * (reading / high_mg_dl) ** 2, axis=0) / HOUR_TICKS
    answered = is_due & corrects[:, None]
    count, needed_u = answered.sum(axis=0), np.nansum(need_u * answered, axis=0)
    sizes = log.correction_u @ answered / needed_u.clip(1e-9)
    hours += _PRIOR_EVENTS / usual["high_checks_per_hour"]
    return {
        "high_mg_dl": high_mg_dl,
        "high_checks_per_hour": rng.gamma(_PRIOR_EVENTS + count) / hours,
        "high_alarm_mg_dl": np.zeros(len(cohort)),  # Those that were heeded count as looks.
        "correction_size": _blended(usual["correction_size"], count, count * sizes),
    }


def _blended(usual: PerPatient, count: PerPatient, total: PerPatient) -> PerPatient:
    return (_PRIOR_EVENTS * usual + total) / (_PRIOR_EVENTS + count)


def _is_free(events: Mask, wait_min: int) -> Mask:
    """Return the ticks at which the wait after the last event is over."""
    window = np.append(0, np.ones(wait_min // TICK_MIN - 1))
    return lfilter(window, [1], events.astype(float), axis=0) == 0
