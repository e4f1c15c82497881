"""The observations and the action of the PPO agents: averages of the past, and a relative rate."""

import math
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from cosim.arrays import Floats, Integers, Mask, PerPatient, Singles
from cosim.clock import day_waves
from cosim.cohorts.cohort import Profile
from cosim.errors import InputError
from cosim.files.keys import is_unset
from cosim.files.settings import Settings
from cosim.kernels.compiling import compiled
from cosim.kernels.vector_math import clip, log
from cosim.master.readings import suspends
from cosim.master.signals import BEFORE_ANY_READING_MG_DL, Observation
from cosim.snapshots import Stateful

TimeConstants = Annotated[tuple[Annotated[float, Field(ge=1, le=1e5)], ...], Field(max_length=32)]
MOST_SUBJECTS = 256
READING_MIN = 5  # A faster sensor's readings are thinned to this interval.
_LIMIT = 8.0  # Inputs are of order 1. A wild one must not drive the network far from its training.
_PAPER = ("slope", "mean_reading", "reading_minus_110", "gate")
_CLOCK = ("clock_sine", "clock_cosine")
_PROFILE = ("weight", "basal_share", "fall_per_basal_hour", "carbs_per_basal_hour", "basal_per_kg")
_WAVES = day_waves(1).astype(np.float32)

# Columns of the memory. The averages follow them.
READING, SLOPE, AGE_MIN, _MEAN, _RAW, _MINUTE, _AVERAGES = range(7)


BLIND_MIN = 15.0  # With no reading for longer than this, the basal rate is given.


class Averages(Settings):
    kind: Literal["averages", "lopez-palau"] = "averages"
    glucose_min: TimeConstants = (5, 10, 20, 40, 80, 160, 320, 1280)
    insulin_min: TimeConstants = (5, 10, 20, 40, 80, 160, 320, 1280)
    carbs_min: TimeConstants = Field(default=(), exclude_if=is_unset)  # Of announced meals.
    clock: bool | None = Field(default=None, exclude_if=is_unset)  # The time of day, as two waves.
    # For each, it also sees the glucose of that long ago.
    past_hours: int = Field(default=0, ge=0, le=48)
    patient: Literal["none", "profile", "identity"] = "profile"
    # Anyone heavier is shown with this weight, since few such people are met in training.
    heaviest_kg: float | None = Field(default=None, gt=0, exclude_if=is_unset)
    older_reading_share: float = Field(default=0, ge=0, le=1)  # Mixed into each reading.
    # Whom "identity" tells apart.
    subjects_kg: tuple[float, ...] = Field(
        default=(), max_length=MOST_SUBJECTS, exclude_if=is_unset
    )

    @model_validator(mode="after")
    def _clock_is_shown(self) -> Self:
        if self.clock and self.kind != "averages":
            raise ValueError(f"'{self.kind}' has no clock. Remove 'clock', or change 'kind'")
        return self

    @property
    def names(self) -> tuple[str, ...]:
        if self.kind != "averages":
            return _PAPER
        patient = {
            "none": (),
            "profile": _PROFILE,
            "identity": tuple(f"subject_of_{weight:g}_kg" for weight in self.subjects_kg),
        }
        return (
            *("reading", "log_reading", "minutes_without_reading"),
            *(f"glucose_change_{minutes:g}_min" for minutes in self.glucose_min),
            *(f"insulin_{minutes:g}_min" for minutes in self.insulin_min),
            *(f"glucose_{hour + 1}_h_ago" for hour in range(self.past_hours)),
            *(f"announced_carbs_{minutes:g}_min" for minutes in self.carbs_min),
            *(_CLOCK if self.clock else ()),
            *patient[self.patient],
        )

    @property
    def bounds(self) -> Floats:
        most = _LIMIT if self.kind == "averages" else np.inf
        return np.tile((-most, most), (len(self.names), 1))

    def knowing(self, weights_kg: Floats) -> "Averages":
        """Return the settings with these subjects, if they tell subjects apart and name none."""
        if self.patient != "identity" or self.subjects_kg:
            return self
        if len(weights_kg := np.unique(weights_kg)) > MOST_SUBJECTS:
            raise InputError(
                f"A policy can tell up to {MOST_SUBJECTS} subjects apart, not {len(weights_kg):,}. "
                'Set observations.patient = "profile".'
            )
        return self.model_copy(update={"subjects_kg": tuple(weights_kg.tolist())})


class Rate(Settings):
    """The rate is `base_u_h` plus up to `most` units. A unit is by default the basal rate."""

    levels: int | None = Field(default=None, ge=2, le=256)  # Evenly spaced; by default continuous.
    unit_u_h: float | None = Field(default=None, gt=0, le=100)
    base_u_h: float = Field(default=0, ge=0, le=100)
    most: float = Field(default=30, gt=0, le=1000)
    # Only the base is given at or below this,
    suspend_mg_dl: float = Field(default=70, ge=0, le=200)
    # or at or below this while falling.
    suspend_falling_mg_dl: float = Field(default=0, ge=0, le=200)
    # A suspension outlasts the readings by this long; by default two hours.
    suspend_hold_min: float | None = Field(default=None, ge=0, le=120, exclude_if=is_unset)
    boluses: bool = True  # What is above the basal rate is given as a bolus.
    # This share of the carb ratio's bolus is given for an announced meal,
    meal_bolus: float | None = Field(default=None, ge=0, le=2, exclude_if=is_unset)
    # times a factor from 1 - this to 1 + this, which the action sets.
    meal_range: float | None = Field(default=None, ge=0, le=1, exclude_if=is_unset)

    @property
    def ends(self) -> tuple[float, float]:
        """The actions beyond which the rate changes no more."""
        return (
            (0, self.levels - 1) if self.levels else (-1 / 3, (math.log1p(self.most) - 0.5) / 1.5)
        )

    def meal_share(self, choice: NDArray[Any]) -> PerPatient:
        change = (self.meal_range or 0) * np.interp(choice, self.ends, (-1, 1))
        return (self.meal_bolus or 0) * (1 + change)


class Averaging(Stateful):
    """Exponential averages of CGM and insulin, or the four-part state of López-Palau et al. 2025.

    A slot forgets everything at its minute 0. `memory` has a row for each slot.
    """

    def __init__(self, settings: Averages, actions: Rate, profile: Profile, step_min: int) -> None:
        self._settings, self._actions, self._step_min = settings, actions, step_min
        self._profile, self.basal_u_h = profile, _usual_u_h(profile)
        unit_u_h = actions.unit_u_h
        self.unit_u_h = np.full(len(profile), unit_u_h) if unit_u_h else self.basal_u_h
        self._glucose_min = np.array(settings.glucose_min, dtype=float)
        self._insulin_min = np.array(settings.insulin_min, dtype=float)
        averages = len(self._glucose_min) + len(self._insulin_min)
        self.memory = np.zeros((len(profile), _AVERAGES + averages))
        self.memory[:, _MINUTE] = -1
        self._carbs_min = np.array(settings.carbs_min, dtype=float)
        self._meals = np.zeros((len(profile), len(self._carbs_min)))
        self._first_meal = 3 + averages + settings.past_hours
        self._first_wave = self._first_meal + len(self._carbs_min)
        waves = len(_CLOCK) if settings.clock else 0
        self._values = np.zeros((len(profile), self._first_wave + waves), np.float32)
        self._lags = np.arange(1, settings.past_hours + 1) * 60 // step_min
        self._past = np.zeros((self._lags.max(initial=0) + 1, len(profile)), np.float32)
        if settings.kind == "averages" and settings.patient != "none":
            patient = (
                _identity(profile, np.array(settings.subjects_kg))
                if settings.patient == "identity"
                else _therapy(profile, self.unit_u_h, settings.heaviest_kg)
            )
            self._values = np.hstack([self._values, patient], dtype=np.float32)

    def is_suspended(self, age_min: PerPatient) -> Mask:
        limits = self._actions.suspend_mg_dl, self._actions.suspend_falling_mg_dl
        is_suspended, hold_min = (
            _is_suspended(self.memory, age_min, *limits),
            self._actions.suspend_hold_min,
        )
        return is_suspended if hold_min is None else is_suspended & (age_min <= hold_min)

    def observe(self, observation: Observation) -> Singles:
        """Return the shape (slot, feature), valid until the next call."""
        if self._profile.is_scheduled:
            self.basal_u_h[:] = _usual_u_h(self._profile)  # And so the unit, unless that is fixed.
            if self._settings.kind == "averages" and self._settings.patient == "profile":
                therapy = _therapy(self._profile, self.unit_u_h, self._settings.heaviest_kg)
                self._values[:, -therapy.shape[1] :] = therapy
        readings = observation.readings_mg_dl
        if (stride := READING_MIN * len(readings) // self._step_min) > 1:
            readings = np.ascontiguousarray(readings[(len(readings) - 1) % stride :: stride])
        if len(self._carbs_min):
            self._hear_meals(observation)
        _remember(
            self.memory,
            readings,
            observation.delivered_basal_u + observation.delivered_bolus_u,
            observation.minute,
            self.unit_u_h,
            self._step_min,
            self._settings.older_reading_share,
            self._glucose_min,
            self._insulin_min,
        )
        if self._settings.kind == "averages":
            _scale(self.memory, self._glucose_min, self._insulin_min, self._values)
            if len(self._lags):
                self._look_back(observation.minute)
            if self._settings.clock:
                waves = slice(self._first_wave, self._first_wave + len(_CLOCK))
                self._values[:, waves] = _WAVES[observation.minute_of_day]
            return self._values
        slope, mean, reading = self.memory[:, [SLOPE, _MEAN, READING]].T
        is_gated = self.is_suspended(np.zeros(len(reading)))  # However old the reading is.
        state = (slope, (mean - 140) / 50, (reading - 110) / 50, ~is_gated)
        return np.stack(state, axis=1, dtype=np.float32)

    def rate_u_h(self, choice: NDArray[Any]) -> PerPatient:
        """`choice` is a level's index, or a number on a scale that turns logarithmic."""
        actions, age_min = self._actions, self.memory[:, AGE_MIN]
        if actions.levels:
            units = np.minimum(choice, actions.levels - 1) * (actions.most / (actions.levels - 1))
        else:
            units = np.expm1(np.minimum(1.5 * choice + 0.5, 10.0))
            units = np.minimum(np.maximum(units, 0.0), actions.most)
        if age_min.max() > BLIND_MIN:
            usual = np.maximum((self.basal_u_h - actions.base_u_h) / self.unit_u_h, 0.0)
            units = np.where(age_min > BLIND_MIN, np.minimum(usual, actions.most), units)
        return actions.base_u_h + self.unit_u_h * units * ~self.is_suspended(age_min)

    def _hear_meals(self, seen: Observation) -> None:
        """A meal counts as the rate that would give its bolus in one step."""
        needed_u = seen.announced_carbs_g / self._profile.carb_ratio_g_u
        units = needed_u * (60 / self._step_min) / self.unit_u_h
        blend = -np.expm1(-self._step_min / self._carbs_min)
        meals, first = self._meals, self._first_meal
        _average_meals(self.memory, seen.minute, units, blend, meals)
        scale = np.sqrt(np.minimum(self._carbs_min, 320.0) / 200)
        self._values[:, first : first + len(scale)] = np.minimum(meals * scale, _LIMIT)

    def _look_back(self, minute: Integers) -> None:
        first = 3 + len(self._glucose_min) + len(self._insulin_min)
        steps = minute // self._step_min
        _look_back(self.memory, steps, self._lags, self._past, first, self._values)


def _usual_u_h(profile: Profile) -> PerPatient:
    """Some type 2 patients have no basal rate."""
    return np.maximum(profile.basal_u_h, np.maximum(profile.daily_dose_u / 100, 1e-3))


def _therapy(profile: Profile, unit_u_h: PerPatient, heaviest_kg: float | None) -> Floats:
    ratios = (
        np.minimum(profile.weight_kg, heaviest_kg or np.inf) / 60,
        unit_u_h * 48 / profile.daily_dose_u,
        unit_u_h * profile.correction_mg_dl_u / 30,
        unit_u_h * profile.carb_ratio_g_u / (0.2 * profile.weight_kg),
        unit_u_h / (0.016 * profile.weight_kg),
    )
    return 1.5 * np.log(np.clip(np.nan_to_num(np.stack(ratios, axis=1), nan=1), 0.1, 10))


def _identity(profile: Profile, subjects_kg: Floats) -> Floats:
    """A controller is told no names, so a subject is known by body weight."""
    is_subject = np.isclose(profile.weight_kg[:, None], subjects_kg, rtol=1e-6)
    if not (is_known := is_subject.any(axis=1)).all():
        raise InputError(
            f"This policy is for the {len(subjects_kg)} subjects that it was trained on, and none "
            f"of them weighs {profile.weight_kg[is_known.argmin()]:g} kg. Use 'ppo' for others."
        )
    return 2.0 * is_subject


@compiled
def _is_suspended(memory: Floats, age_min: PerPatient, low: float, falling: float) -> Mask:
    """A recipe's limits include the value itself."""
    low, falling = np.nextafter(low, np.inf), np.nextafter(max(low, falling), np.inf)
    is_suspended = np.empty(len(memory), np.bool_)
    for slot in range(len(memory)):
        limit = falling if memory[slot, SLOPE] < 0 else low
        is_suspended[slot] = suspends(memory[slot, READING], 0.0, age_min[slot], limit, 0.0)
    return is_suspended


@compiled
def _remember(
    memory: Floats,
    readings: Floats,
    insulin_u: PerPatient,
    minute: Integers,
    unit_u_h: PerPatient,
    step_min: int,
    older_share: float,
    glucose_min: Floats,
    insulin_min: Floats,
) -> None:
    interval_min, first_insulin = step_min / len(readings), _AVERAGES + len(glucose_min)
    glucose_blend = -np.expm1(-interval_min / glucose_min)
    insulin_blend = -np.expm1(-step_min / insulin_min)
    for slot in range(len(memory)):
        if minute[slot] == 0 or memory[slot, _MINUTE] < 0:
            for column in range(memory.shape[1]):
                memory[slot, column] = BEFORE_ANY_READING_MG_DL if column < first_insulin else 1.0
            memory[slot, SLOPE], memory[slot, AGE_MIN] = 0.0, math.inf
        elif minute[slot] == memory[slot, _MINUTE]:
            continue
        else:
            # Each average feeds the next, so that they cover the past and overlap little.
            source = insulin_u[slot] * 60 / (step_min * unit_u_h[slot])
            for k in range(len(insulin_min)):
                old = memory[slot, first_insulin + k]
                source = memory[slot, first_insulin + k] = old + insulin_blend[k] * (source - old)
        memory[slot, _MINUTE], total = minute[slot], 0.0

        for index in range(len(readings)):
            raw, age_min = readings[index, slot], memory[slot, AGE_MIN] + interval_min
            if not math.isnan(raw):
                if age_min == math.inf:
                    memory[slot, READING] = memory[slot, _RAW] = raw
                    for column in range(_AVERAGES, first_insulin):
                        memory[slot, column] = raw
                reading = raw + older_share * (memory[slot, _RAW] - raw)
                memory[slot, SLOPE] = (reading - memory[slot, READING]) / age_min
                memory[slot, READING], memory[slot, _RAW], age_min = reading, raw, 0.0
            memory[slot, AGE_MIN], reading = age_min, memory[slot, READING]
            total += reading
            for k in range(len(glucose_min)):
                old = memory[slot, _AVERAGES + k]
                memory[slot, _AVERAGES + k] = old + glucose_blend[k] * (reading - old)
        memory[slot, _MEAN] = total / len(readings)


@compiled
def _average_meals(
    memory: Floats, minute: Integers, units: PerPatient, blend: Floats, meals: Floats
) -> None:
    for slot in range(len(meals)):
        if minute[slot] == 0:
            meals[slot] = 0.0
        elif minute[slot] == memory[slot, _MINUTE]:
            continue
        source = units[slot]
        for k in range(len(blend)):
            source = meals[slot, k] = meals[slot, k] + blend[k] * (source - meals[slot, k])


@compiled
def _scale(memory: Floats, glucose_min: Floats, insulin_min: Floats, values: Singles) -> None:
    count = len(glucose_min)
    glucose_scale = 1 / np.minimum(0.7 * glucose_min**0.75, 15.0)
    insulin_scale = np.sqrt(np.minimum(insulin_min, 320.0) / 200)
    for slot in range(len(memory)):
        faster = memory[slot, READING]
        values[slot, 0] = clip((faster - 140) / 60, -_LIMIT, _LIMIT)
        values[slot, 1] = 3 * log(clip(faster, 20.0, 1000.0) / 140)
        values[slot, 2] = min(memory[slot, AGE_MIN] / 20, 3.0)
        for k in range(count):
            slower = memory[slot, _AVERAGES + k]
            values[slot, 3 + k] = clip((faster - slower) * glucose_scale[k], -_LIMIT, _LIMIT)
            faster = slower
        for k in range(len(insulin_min)):
            excess = memory[slot, _AVERAGES + count + k] - 1.5
            values[slot, 3 + count + k] = min(excess * insulin_scale[k], _LIMIT)


@compiled
def _look_back(
    memory: Floats, steps: Integers, lags: Integers, past: Singles, first: int, values: Singles
) -> None:
    """`past` is a ring. Before a run began, glucose is taken to have been unremarkable."""
    for slot in range(len(memory)):
        now = steps[slot] % len(past)
        past[now, slot] = 2 * log(clip(memory[slot, READING], 40.0, 600.0) / 140)
        for k in range(len(lags)):
            then = now - lags[k] + (len(past) if now < lags[k] else 0)
            values[slot, first + k] = past[then, slot] if steps[slot] >= lags[k] else 0.0
