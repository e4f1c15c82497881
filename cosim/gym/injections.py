"""Injections: when a bolus agent decides, what it sees, and what its action means."""

import math
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Annotated, Any, Protocol, Self

import numpy as np
from pydantic import Field

from cosim.arrays import Integers, Mask, PerPatient, Singles
from cosim.clock import DAY_MIN
from cosim.cohorts.cohort import Profile
from cosim.errors import InputError
from cosim.kernels.compiling import compiled
from cosim.master.signals import Dose, Observation
from cosim.snapshots import Stateful

RELATIVE_BOLUS = "relative_bolus"
PERIOD_MIN = 15
N_PERIODS = 12
LARGEST_BOLUS = 0.25  # Of the daily dose, by default. The paper gives no range.
BolusRange = Annotated[float, Field(gt=0, le=5)]
_CGM, _CARBS, _BOLUS = range(3)


class PaperView(Stateful):
    """The view of Jaloli and Cescon (2023): every 15 minutes, the last 3 hours of everything.

    With `bolus_range`, the largest bolus is that share of the present long-acting dose.
    """

    names = tuple(
        f"{signal}_{PERIOD_MIN * back}_min_ago"
        for signal in ("cgm", "carbs", "bolus")
        for back in range(N_PERIODS)
    )
    bounds = np.tile((-np.inf, np.inf), (len(names), 1))
    actions = {"any": f"bolus = max(a, 0) x {LARGEST_BOLUS:g} x daily dose"}

    def __init__(self, profile: Profile, step_min: int, bolus_range: float | None = None) -> None:
        self._bolus_range, self._largest_u = bolus_range, LARGEST_BOLUS * profile.daily_dose_u
        self._history = np.zeros((3, N_PERIODS, len(profile)), dtype=np.float32)
        self._now = np.zeros((3, len(profile)))
        self._step_min, self._wait_min = step_min, np.zeros(len(profile))

    def observe(
        self, observation: Observation, long_acting_u: PerPatient
    ) -> tuple[Integers, Singles]:
        now, history, reading = self._now, self._history, observation.cgm_mg_dl
        np.copyto(now[_CGM], (reading - 125) / 50, where=~np.isnan(reading))
        now[_CARBS] += observation.announced_carbs_g / 50
        now[_BOLUS] += observation.delivered_bolus_u / self._largest_u
        if self._bolus_range:  # Some profiles have no basal rate.
            self._largest_u[:] = self._bolus_range * np.maximum(long_acting_u, 1.0)
        is_due = self._wait_min <= 0
        self._wait_min += PERIOD_MIN * is_due - self._step_min
        if len(rows := np.flatnonzero(is_due)):
            due = slice(None) if len(rows) == len(is_due) else rows
            history[:, 1:, due], history[:, 0, due] = history[:, :-1, due], now[:, due]
            now[_CARBS:, due] = 0
        return rows, history.reshape(len(self.names), -1).take(rows, axis=1).T

    def bolus_u(self, rows: Integers, actions: PerPatient) -> PerPatient:
        return np.maximum(actions, 0.0) * self._largest_u[rows]

    def is_meal(self, rows: Integers) -> Mask:
        return self._history[_CARBS, 0, rows] > 0


FIRST_USUAL_MEAL_G_KG = 0.85  # Amounts are counted in usual meals, and in boluses for one.
CORRECTION_EVERY_MIN = 45
CORRECTION_FROM_MG_DL = 145.0
LARGEST_CORRECTION = 0.75  # Of the bolus for a usual meal.
HABIT_LIMITS = (0.2, 5.0)
STALE_MIN = 30  # With no reading for so long, a meal gets no more than the habit.

_GLUCOSE_LAGS_MIN = (12.0, 40.0, 150.0, 1440.0)
_INSULIN_LAGS_MIN = (50.0, 60.0, 150.0)
_CARB_LAGS_MIN = (40.0, 60.0, 150.0)
_HABIT_MIN = 1440.0
_PHASE_ENDS_MIN = (30, 90, 150, 240, 360)  # After a meal.
_MEALS_REMEMBERED = 4.0
_INJECTIONS_REMEMBERED = 9  # No view may have a larger `most_injections`.

NAMES = (
    *("is_meal", "glucose", "rise_12_min", "rise_40_min", "rise_150_min", "mean_day"),
    *(f"insulin_stage_{stage}" for stage in (1, 2, 3)),
    *(f"carb_stage_{stage}" for stage in (1, 2, 3)),
    *(f"usual_glucose_to_{end}_min" for end in _PHASE_ENDS_MIN),
    *("usual_peak", "usual_nadir", "last_peak", "last_nadir", "lowest_lately", "since_meal"),
    *("habit", "habit_change", "long_acting", "long_acting_change", "bolus_to_long_acting"),
    *("bolus_effect", "bolus_size", "weight", "newness", "injections", "clock_sin", "clock_cos"),
)

_N_NAMES = len(NAMES)
_MEMORY = np.dtype(
    [
        *((name, "f8") for name in ("reading", "read_minute", "meal_minute", "offer_minute")),
        *((name, "f8") for name in ("peak", "nadir", "usual_peak", "usual_nadir", "lowest")),
        *((name, "f8") for name in ("given_u", "counted_u", "habit", "old_habit", "old_basal_u")),
        *((name, "f8") for name in ("carbs_g", "ratio_g_u", "fall_mg_dl_u", "basal_u", "weight")),
        ("usual_g", "f8"),
        ("most_injections", "i8"),
        ("glucose", "f8", len(_GLUCOSE_LAGS_MIN)),
        ("insulin_u", "f8", len(_INSULIN_LAGS_MIN)),
        ("eaten_g", "f8", len(_CARB_LAGS_MIN)),
        ("usual", "f8", len(_PHASE_ENDS_MIN)),
        ("injection_minutes", "f8", _INJECTIONS_REMEMBERED),  # Oldest first.
    ]
)


class MealView(Stateful):
    """The view of our agents: it decides at meals and on highs, knowing how earlier meals went.

    Doses are relative to the patient's habit: the boluses of the last day or so, as a multiple of
    what the profile's carb ratio would have given. So the agent learns how to correct a ratio, and
    one policy serves patients whose profiles are far off. It is not told a meal's size, or it
    would learn the sizes of its training scenario and doubt every other count.
    """

    names = NAMES
    bounds = np.tile((-5.0, 5.0), (len(names), 1))
    actions = {
        "meal": "bolus = (carbs + a x min(carbs, usual meal)) x habit / carb ratio",
        "between meals": f"bolus = max(a, 0) x {LARGEST_CORRECTION} usual meals x habit / ratio",
    }
    most_injections = 5  # No correction is offered after so many in 24 hours.

    def __init__(self, profile: Profile, step_min: int) -> None:
        self._step_min, self._profile = step_min, profile
        self._minute = np.zeros(len(profile), dtype=np.int64)
        self._memory = memory = np.zeros(len(profile), dtype=_MEMORY)
        memory["ratio_g_u"], memory["weight"] = profile.carb_ratio_g_u, profile.weight_kg
        memory["fall_mg_dl_u"] = profile.correction_mg_dl_u
        memory["basal_u"] = np.maximum(24 * profile.basal_u_h, 1.0)
        memory["most_injections"] = self.most_injections
        memory["habit"] = memory["old_habit"] = 1.0
        memory["usual_g"] = FIRST_USUAL_MEAL_G_KG * profile.weight_kg
        memory["given_u"] = memory["counted_u"] = memory["usual_g"] / profile.carb_ratio_g_u
        for name in ("read_minute", "meal_minute", "injection_minutes"):
            memory[name] = -np.inf
        for name in ("reading", "glucose", "usual", "peak", "nadir", "lowest"):
            memory[name] = 120.0
        memory["usual_peak"] = memory["usual_nadir"] = 120.0

    def observe(
        self, observation: Observation, long_acting_u: PerPatient
    ) -> tuple[Integers, Singles]:
        self._minute[:] = observation.minute
        if self._profile.is_scheduled:
            self._memory["ratio_g_u"] = self._profile.carb_ratio_g_u
            self._memory["fall_mg_dl_u"] = self._profile.correction_mg_dl_u
        return _observe(
            self._memory,
            float(self._step_min),
            observation.cgm_mg_dl,
            observation.announced_carbs_g,
            observation.delivered_bolus_u,
            long_acting_u,
            observation.minute,
            observation.minute_of_day,
        )

    def bolus_u(self, rows: Integers, actions: PerPatient) -> PerPatient:
        return _bolus_u(self._memory, self._minute, rows, actions)

    def is_meal(self, rows: Integers) -> Mask:
        return self._memory["carbs_g"][rows] > 0


class EverydayView(MealView):
    """In everyday life, meals and people's own corrections alone can take five injections."""

    most_injections = 9


VIEWS: dict[str, type[MealView | PaperView]] = {
    "meals": MealView,
    "everyday": EverydayView,
    "jaloli-cescon": PaperView,
}


def bolus_meaning(view: str, bolus_range: float | None) -> dict[str, str]:
    """Return what the action means, for a policy's description."""
    if bolus_range:
        return {"any": f"bolus = max(a, 0) x {bolus_range:g} x long-acting dose"}
    return VIEWS[view].actions


def check_bolus_range(view: str | None, bolus_range: float | None) -> None:
    if bolus_range and view != "jaloli-cescon":
        raise ValueError("'bolus_range' goes only with 'jaloli-cescon'. Remove it")


class LongActing(Protocol):
    """Doses long-acting insulin beside a bolus agent."""

    dose_u: PerPatient  # The present daily dose.

    def step(self, observation: Observation) -> PerPatient | float:
        """Return what is due now."""


class Injections(Stateful):
    """`values` holds the features of each patient's latest decision, and `decides` who has one.

    By default the profile's basal insulin is injected daily, from the start of the run.
    """

    def __init__(
        self,
        view: str,
        profile: Profile,
        step_min: int,
        long_acting: Callable[[Profile, int], LongActing] | None,
        bolus_range: float | None,
    ) -> None:
        kind = partial(PaperView, bolus_range=bolus_range) if bolus_range else VIEWS[view]
        self.view, self._step_min = kind(profile, step_min), step_min
        self._long_acting = long_acting and long_acting(profile, step_min)
        self.daily_u, self._due_u = 24 * profile.basal_u_h, np.zeros(len(profile))
        self.values = np.zeros((len(profile), len(self.view.names)), np.float32)
        self.decides = np.zeros(len(profile), dtype=bool)

    def advance(self, screened: Observation, seen: Observation) -> None:
        if self._long_acting:
            self._due_u[:] = self._long_acting.step(seen)
            self.daily_u[:] = self._long_acting.dose_u
        else:
            self._due_u[:] = self.daily_u * (seen.minute % DAY_MIN < self._step_min)
        rows, features = self.view.observe(screened, self.daily_u)
        self.decides[:] = False
        self.decides[rows], self.values[rows] = True, features

    def dose(self, actions: PerPatient) -> Dose:
        bolus_u = np.zeros(len(actions))
        if len(rows := np.flatnonzero(self.decides)):
            chosen = np.minimum(np.maximum(actions[rows], -1.0), 1.0, dtype=float)
            bolus_u[rows] = self.view.bolus_u(rows, chosen)
        return Dose(bolus_u=bolus_u, long_acting_u=self._due_u.copy())

    def take_over(self, rows: Integers, fresh: Self) -> None:
        if self._long_acting:
            raise InputError(
                "With 'long_acting', all episodes must start together. Pass "
                'autoreset_mode="Disabled" and wait_for_reset=True, and reset without a mask.'
            )
        self.view.take_over(rows, fresh.view)
        for name in ("daily_u", "_due_u", "values", "decides"):
            getattr(self, name)[rows] = getattr(fresh, name)

    def snapshot(self) -> Any:
        return super().snapshot() | {"_long_acting": deepcopy(self._long_acting)}

    def restore(self, snapshot: Any) -> None:
        super().restore(snapshot | {"_long_acting": deepcopy(snapshot["_long_acting"])})


@compiled
def _bolus_u(memory: Any, minute: Integers, rows: Integers, actions: PerPatient) -> PerPatient:
    bolus_u = np.empty(len(rows))
    for index, row in enumerate(rows):
        own, action = memory[row], actions[index]
        if minute[row] - own.read_minute > STALE_MIN:
            action = min(action, 0.0)
        covered_g = own.carbs_g + action * min(own.carbs_g, own.usual_g)
        if own.carbs_g == 0:
            covered_g = max(action, 0.0) * LARGEST_CORRECTION * own.usual_g
        bolus_u[index] = own.habit * covered_g / own.ratio_g_u
    return bolus_u


@compiled
def _observe(
    memory: Any,
    step_min: float,
    cgm_mg_dl: PerPatient,
    carbs_g: PerPatient,
    delivered_u: PerPatient,
    long_acting_u: PerPatient,
    minute: Integers,
    minute_of_day: Integers,
) -> tuple[Integers, Singles]:
    rows, count = np.empty(len(memory), dtype=np.int64), 0
    for row in range(len(memory)):
        own, now = memory[row], minute[row]
        _note_doses(own, step_min, now, delivered_u[row], long_acting_u[row])
        if not math.isnan(cgm_mg_dl[row]):
            _note_reading(own, step_min, now, cgm_mg_dl[row])
        own.carbs_g = carbs_g[row]
        if own.carbs_g > 0:
            _note_meal(own)
        if own.carbs_g > 0 or _offers_correction(own, now):
            own.offer_minute, rows[count] = now, row
            count += 1

    features = np.empty((count, _N_NAMES), dtype=np.float32)
    for index, row in enumerate(rows[:count]):
        own = memory[row]
        _describe(own, minute[row], minute_of_day[row], long_acting_u[row], features[index])
        if own.carbs_g > 0:
            own.meal_minute, own.peak, own.nadir = minute[row], own.reading, math.inf
    return rows[:count], features


@compiled
def _note_doses(own: Any, step_min: float, now: int, bolus_u: float, basal_u: float) -> None:
    """Take in the bolus and the meal of the step that has just ended."""
    for stages, amount, lags_min in (
        (own.insulin_u, bolus_u, _INSULIN_LAGS_MIN),
        (own.eaten_g, own.carbs_g, _CARB_LAGS_MIN),
    ):
        for stage in range(len(lags_min)):
            held = stages[stage] + amount
            amount = held * (step_min / (step_min + lags_min[stage]))
            stages[stage] = held - amount
    if bolus_u > 0:
        for index in range(_INJECTIONS_REMEMBERED - 1):
            own.injection_minutes[index] = own.injection_minutes[index + 1]
        own.injection_minutes[-1] = now - step_min

    fading = step_min / _HABIT_MIN
    # Corrections long after a meal say nothing of the carb ratio.
    for_meal_u = bolus_u if now - own.meal_minute <= _PHASE_ENDS_MIN[-1] else 0.0
    own.given_u = own.given_u * (1 - fading) + for_meal_u
    own.counted_u = own.counted_u * (1 - fading) + own.carbs_g / own.ratio_g_u
    own.habit = min(max(own.given_u / own.counted_u, HABIT_LIMITS[0]), HABIT_LIMITS[1])
    own.old_habit += fading * (own.habit - own.old_habit)
    own.old_basal_u += (1.0 if now == 0 else fading / 2) * (basal_u - own.old_basal_u)


@compiled
def _note_reading(own: Any, step_min: float, now: int, reading: float) -> None:
    gap_min = min(now - own.read_minute, 1e9)
    own.reading, own.read_minute = max(reading, 20.0), now
    for index in range(len(_GLUCOSE_LAGS_MIN)):
        blend = gap_min / (gap_min + _GLUCOSE_LAGS_MIN[index])
        own.glucose[index] += blend * (own.reading - own.glucose[index])
    smooth = own.glucose[0]
    own.lowest = min(smooth, own.lowest + step_min / DAY_MIN * (smooth - own.lowest))

    since_min, begin_min = now - own.meal_minute, 0
    for phase, end_min in enumerate(_PHASE_ENDS_MIN):
        if begin_min < since_min <= end_min:
            blend = min(step_min / (end_min - begin_min), 1.0) / _MEALS_REMEMBERED
            own.usual[phase] += blend * (own.reading - own.usual[phase])
        begin_min = end_min
    own.peak = max(own.peak, smooth)
    if since_min > _PHASE_ENDS_MIN[0]:
        own.nadir = min(own.nadir, smooth)


@compiled
def _note_meal(own: Any) -> None:
    """Take in the size of the meal that begins, and how the last one went."""
    snack_share = min(own.carbs_g / own.usual_g, 1.0)  # Snacks count for less.
    own.usual_g += snack_share * (own.carbs_g - own.usual_g) / (2 * _MEALS_REMEMBERED)
    own.usual_peak += (own.peak - own.usual_peak) / _MEALS_REMEMBERED
    own.usual_nadir += (min(own.nadir, own.glucose[0]) - own.usual_nadir) / _MEALS_REMEMBERED


@compiled
def _offers_correction(own: Any, now: int) -> bool:
    heading_mg_dl = own.reading + max(own.reading - own.glucose[0], 0.0)
    return bool(
        own.read_minute == now
        and now - own.offer_minute >= CORRECTION_EVERY_MIN
        and heading_mg_dl >= CORRECTION_FROM_MG_DL
        and now - own.injection_minutes[-own.most_injections] >= DAY_MIN
    )


@compiled
def _level(glucose_mg_dl: float) -> float:
    return 4 * math.log(glucose_mg_dl / 125)


@compiled
def _describe(own: Any, now: int, minute_of_day: int, basal_u: float, out: Any) -> None:
    """Write the features of `NAMES`, each scaled to spread by about 1."""
    meal_u, angle = own.habit * own.usual_g / own.ratio_g_u, 2 * math.pi * minute_of_day / DAY_MIN
    basal_u, old_basal_u = max(basal_u, 1.0), max(own.old_basal_u, 1.0)
    present = (
        1.0 if own.carbs_g > 0 else -1.0,
        _level(own.reading),
        (own.reading - own.glucose[0]) / 8,
        (own.glucose[0] - own.glucose[1]) / 12,
        (own.glucose[1] - own.glucose[2]) / 15,
        _level(own.glucose[3]),
        3 * own.insulin_u[0] / meal_u,
        3 * own.insulin_u[1] / meal_u,
        3 * own.insulin_u[2] / meal_u - 1,
        3 * own.eaten_g[0] / own.usual_g,
        3 * own.eaten_g[1] / own.usual_g,
        3 * own.eaten_g[2] / own.usual_g - 1,
    )
    past = (
        _level(own.usual[0]),
        _level(own.usual[1]),
        _level(own.usual[2]),
        _level(own.usual[3]),
        _level(own.usual[4]),
        _level(own.usual_peak) - 1,
        _level(own.usual_nadir) + 0.5,
        _level(own.peak) - 1,
        _level(min(own.nadir, own.glucose[0])),
        _level(own.lowest) + 1,
        min(now - own.meal_minute, 720) / 240 - 1,
        2 * math.log(own.habit),
        8 * math.log(own.habit / own.old_habit),
        2 * math.log(basal_u / own.basal_u),
        10 * math.log(basal_u / old_basal_u),
        1.5 * math.log(3 * meal_u / basal_u),
        1.5 * math.log(meal_u * own.fall_mg_dl_u / 130),
        math.log(meal_u / 6),
        2 * math.log(own.weight / 70),
        2 * math.exp(-now / (2 * DAY_MIN)),
        2.0 - np.sum(now - own.injection_minutes[-own.most_injections :] >= DAY_MIN),
        math.sin(angle),
        math.cos(angle),
    )
    for index, value in enumerate(present + past):
        out[index] = min(max(value, -5.0), 5.0)
