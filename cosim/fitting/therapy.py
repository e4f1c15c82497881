"""The members of a fit as a cohort, with the settings that the person used."""

import numpy as np

from cosim.arrays import Floats, PerPatient
from cosim.cohorts.cohort import Cohort, Roster, Schedule, member_names
from cosim.cohorts.people import TITRATED_AT_MG_DL
from cosim.cohorts.prior import six_digits
from cosim.cohorts.start import can_start, fasting_at, start_values
from cosim.cohorts.titration import with_profiles
from cosim.fitting.candidates import BASAL_FACTOR, FASTING, unnamed
from cosim.fitting.history import History
from cosim.fitting.logbook import Logbook, trends
from cosim.models.model import Model

_LEVELS_MG_DL = np.arange(70.0, 301.0, 2.0)
_SETTING_LOG_SD = 0.2
_STEADY_MG_DL, _STEADY_MG_DL_MIN = (115, 155), 0.5


def as_cohort(
    model: Model,
    parameters: dict[str, PerPatient],
    history: History,
    log: Logbook,
    weight_kg: float | None,
    rng: np.random.Generator,
) -> tuple[Cohort, dict[str, str]]:
    """Return the members, and for each setting whether it is "recorded", "fitted" or "titrated".

    A ratio that the record does not show is as uncertain as a clinic's, so members differ in it.
    """
    count = len(next(iter(parameters.values())))
    names, parameters, insulin = member_names(count), parameters.copy(), history.insulin
    factors = parameters.pop(BASAL_FACTOR, np.ones(count))
    therapy, schedule = {}, _basal_schedule(history, log, count)
    if usual_u_h := insulin.basal_u_h.mean() + insulin.long_acting_u_day / 24:
        usual_u_h = np.mean(list(schedule.values())) if schedule else usual_u_h
        daily_u = 24 * usual_u_h * factors + insulin.bolus_u.sum() / history.logged_days
        if log.is_loop and not insulin.long_acting_u_day:
            usual_u_h = usual_loop_u_h(log)
        therapy["basal_u_h"] = np.round(usual_u_h * factors, 3)
        therapy["daily_dose_u"] = daily_u.round(1)
        if FASTING in parameters:
            parameters[FASTING] = _resting_mg_dl(model, parameters, therapy["basal_u_h"])
    for name, value in (("weight_kg", weight_kg), ("carb_ratio_g_u", log.carb_ratio_g_u)):
        if value is not None:
            therapy[name] = np.full(count, value, float)
    sources = {
        name: "recorded" if name in therapy else "titrated"
        for name in ("basal_u_h", "carb_ratio_g_u", "correction_mg_dl_u")
    } | ({"basal_u_h": "fitted"} if insulin.is_basal_guessed else {})
    trial = Roster(names, parameters, {k: v for k, v in therapy.items() if k != "basal_u_h"})
    if usual_u_h and FASTING in parameters:  # The recorded rate may hold them too low for a test.
        trial = fasting_at(model, trial, TITRATED_AT_MG_DL)
    titrated = with_profiles(model, trial).profile
    errors = np.exp(_SETTING_LOG_SD * np.append(0, rng.standard_normal(count - 1)))
    for name in sources.keys() - therapy.keys():
        therapy[name] = six_digits(getattr(titrated, name) * errors ** (name != "basal_u_h"))
    return with_profiles(model, Roster(names, parameters, therapy, schedule=schedule)), sources


def usual_loop_u_h(log: Logbook) -> float:
    """A loop keeps to the programmed rate while glucose is steady in range."""
    (low, high), mean_u_h = _STEADY_MG_DL, log.basal_u_h.mean()
    is_steady = np.abs(trends(log.reading_mg_dl)) < _STEADY_MG_DL_MIN
    rates_u_h = log.basal_u_h[is_steady & (low < log.reading_mg_dl) & (log.reading_mg_dl < high)]
    steady_u_h = np.median(rates_u_h) if len(rates_u_h) else mean_u_h
    return float(np.clip(steady_u_h, 0.75 * mean_u_h, 1.25 * mean_u_h))


def _basal_schedule(history: History, log: Logbook, count: int) -> Schedule:
    """Return the median rate of each hour, if the person's pump follows a schedule."""
    hour = (history.start_minute_of_day + np.arange(history.minutes)) // 60 % 24
    if log.is_loop or history.days < 1 or history.insulin.long_acting_u_day:
        return {}
    rates_u_h = [np.median(history.insulin.basal_u_h[hour == each]).round(3) for each in range(24)]
    if len(set(rates_u_h)) == 1:
        return {}
    return {("basal_u_h", 60 * each): np.full(count, rate) for each, rate in enumerate(rates_u_h)}


def _resting_mg_dl(
    model: Model, parameters: dict[str, PerPatient], basal_u_h: PerPatient
) -> PerPatient:
    """Return the glucose at which `basal_u_h` holds each member, or the nearest that it can."""
    began_mg_dl = parameters[FASTING]
    about = model.parameters[FASTING]
    levels = np.tile(np.clip(_LEVELS_MG_DL, about.minimum, about.maximum), (len(began_mg_dl), 1))
    levels = np.sort(np.column_stack([levels, began_mg_dl]), axis=1)
    grid = {name: np.repeat(values, levels.shape[1]) for name, values in parameters.items()}
    grid[FASTING] = levels.ravel()
    possible = can_start(unnamed(model, grid, np.arange(levels.size)))
    rates_u_h: Floats = np.full(levels.size, np.nan)
    starters = unnamed(model, grid, np.flatnonzero(possible))
    rates_u_h[possible] = start_values(starters, ["basalRate"]).get("basalRate", np.nan)
    rates_u_h, possible = rates_u_h.reshape(levels.shape), possible.reshape(levels.shape)

    if not np.nanmax(np.ptp(np.nan_to_num(rates_u_h), axis=1)) > 0:  # No pump holds this model.
        return began_mg_dl
    held = zip(basal_u_h, rates_u_h[:, ::-1], levels[:, ::-1], possible[:, ::-1], strict=True)
    return np.array([np.interp(own, u[ok], mg_dl[ok]) for own, u, mg_dl, ok in held])
