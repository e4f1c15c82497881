"""Whether a twin is fit to replay its record under another therapy."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cosim.arrays import Floats, PerPatient
from cosim.fitting.candidates import BASAL_FACTOR, STEP_MIN, Simulator
from cosim.fitting.history import History
from cosim.fitting.logbook import DAY_TICKS, Logbook
from cosim.models.model import Model
from cosim.scenarios import replay
from cosim.scenarios.days import TICK_MIN

SENSOR_RANGE_MG_DL = (39, 401)
_TEST_DOSE_SHARE = 0.02  # Of the daily dose, once a day.


class Criterion(NamedTuple):
    label: str
    value: float
    low: float
    high: float
    unit: str
    cause: str  # What is likely wrong if it fails.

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
) -> Check:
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
    basal_u_h = log.basal_u_h.mean() * np.median(parameters.get(BASAL_FACTOR, 1.0))
    daily_u = 24 * basal_u_h + history.insulin.long_acting_u_day + log.bolus_u.sum() / history.days
    extra_u = _TEST_DOSE_SHARE * daily_u * (np.arange(len(log)) % DAY_TICKS == 0)
    dosed = Simulator(model, replace(log, bolus_u=log.bolus_u + extra_u)).run(parameters, days)
    per_step = STEP_MIN // TICK_MIN
    falls = glucose_mg_dl[::per_step] - dosed[:-1]
    n_steps = min(DAY_TICKS // per_step, len(falls))
    by_day = falls[: len(falls) // n_steps * n_steps].reshape(-1, n_steps, falls.shape[1])
    return by_day.mean(axis=0).max(axis=0)
