"""Scripted readings, which probes and sweeps feed to a controller, and their file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from pydantic import Field, PositiveFloat

from cosim.arrays import Floats, Integers, Mask
from cosim.clock import DAY_MIN
from cosim.devices.catalog import Pump
from cosim.files.settings import Versioned

_MOST_DAYS = 400
Minute = Annotated[int, Field(ge=0, le=_MOST_DAYS * DAY_MIN)]
Amount = Annotated[float, Field(ge=0)]
Span = tuple[Minute, Minute]  # From and until.
PUMP = Pump.BUILT_IN["omnipod"]


class Person(NamedTuple):
    """A made-up patient, who has a profile and no body."""

    name: str
    weight_kg: PositiveFloat
    basal_u_h: PositiveFloat
    carb_ratio_g_u: PositiveFloat
    correction_mg_dl_u: PositiveFloat
    daily_dose_u: PositiveFloat


SMALL_CHILD = Person("probe-small-child", 16.0, 0.2, 35.0, 150.0, 10.0)
CHILD = Person("probe-child", 30.0, 0.35, 25.0, 70.0, 17.0)
ADULT = Person("probe-adult", 75.0, 1.0, 10.0, 30.0, 45.0)
LARGE_ADULT = Person("probe-large-adult", 110.0, 2.0, 5.0, 15.0, 95.0)
RESISTANT = Person("probe-resistant", 140.0, 3.6, 2.5, 9.0, 190.0)
EXTREME_PEOPLE = (ADULT, SMALL_CHILD, RESISTANT)
PEOPLE = (*EXTREME_PEOPLE, CHILD, LARGE_ADULT)


@dataclass(frozen=True)
class Script:
    """Readings that do not answer to insulin. The pump reports what it could give of each dose."""

    # Minute and mg/dL, joined by straight lines.
    knots: Annotated[Sequence[tuple[Amount, Amount]], Field(min_length=1)]
    person: Person = ADULT
    meals: Sequence[tuple[Minute, Amount]] = ()  # Announced grams.
    boluses: Sequence[tuple[Minute, Amount]] = ()  # Units, taken by hand.
    gaps: Sequence[Span] = ()  # Readings are missed.
    stuck: Sequence[Span] = ()  # The first reading is repeated.
    exercise: Sequence[Span] = ()  # It is announced.
    exercise_intensity: Annotated[float, Field(gt=0, le=1)] = 0.5
    empty: Sequence[Span] = ()  # The pump reports that it gave nothing.
    scale: Annotated[float, Field(gt=0, le=1000)] = 1.0  # Of the readings, for another unit.
    start_minute_of_day: Minute = 0
    # From which minute the time of day is off, and how far.
    clock_change: tuple[Minute, Annotated[int, Field(ge=-DAY_MIN, le=DAY_MIN)]] = (0, 0)
    days: Annotated[int, Field(ge=1, le=_MOST_DAYS)] = 1  # If more, the first day is repeated.

    def __post_init__(self) -> None:
        if (minutes := [minute for minute, _ in self.knots]) != sorted(minutes):
            raise ValueError("the knots are not in the order of their minutes. Sort them")
        for first, end in (*self.gaps, *self.stuck, *self.exercise, *self.empty):
            if end <= first:
                raise ValueError(
                    f"the span [{first}, {end}] does not end after it begins. "
                    "Give the minute at which it ends, and not its length"
                )

    def for_person(self, person: Person) -> Self:
        """Return it with meals and boluses that move their glucose just as far."""
        times = self.person.correction_mg_dl_u / person.correction_mg_dl_u
        ratio = person.carb_ratio_g_u / self.person.carb_ratio_g_u
        meals = [(minute, round(grams * times * ratio, 1)) for minute, grams in self.meals]
        boluses = [(minute, round(units * times, 2)) for minute, units in self.boluses]
        return replace(self, person=person, meals=meals, boluses=boluses)

    def readings_mg_dl(self, minutes: Integers) -> Floats:
        read_at = self._in_first_day(minutes)
        for first, end in self.stuck:
            read_at = np.where((read_at >= first) & (read_at < end), first, read_at)
        # A little ripple, or a controller might take the sensor to be stuck.
        true = np.interp(read_at, *np.transpose(self.knots)) + 1.2 * np.sin(read_at / 7)
        readings = self.scale * np.clip(true.round(), 40, 400)
        return np.where(self.during(self.gaps, minutes), np.nan, readings)

    def minutes_of_day(self, minutes: Integers) -> Integers:
        changed_at, change_min = self.clock_change
        return (self.start_minute_of_day + minutes + (minutes >= changed_at) * change_min) % DAY_MIN

    def during(self, spans: Sequence[Span], minutes: Integers) -> Mask:
        minutes, inside = self._in_first_day(minutes), np.zeros(minutes.shape, bool)
        for first, end in spans:
            inside |= (minutes >= first) & (minutes < end)
        return inside

    def amounts(self, events: Sequence[tuple[int, float]], steps: int, step_min: int) -> Floats:
        """Return the total of `events` in each step."""
        amounts = np.zeros(steps + 1)
        for minute, amount in events:
            at = (minute + DAY_MIN * np.arange(self.days)) // step_min
            np.add.at(amounts, np.minimum(at, steps), amount)
        return amounts[:-1]

    def _in_first_day(self, minutes: Integers) -> Integers:
        return minutes % DAY_MIN if self.days > 1 else minutes


@dataclass(frozen=True)
class Probe:
    """A script for each slot."""

    scripts: Sequence[Script]
    minutes: int

    def __len__(self) -> int:
        return len(self.scripts)

    def take(self, slots: Sequence[int]) -> Self:
        return replace(self, scripts=[self.scripts[slot] for slot in slots])


class SavedScripts(Versioned):
    """A file of scripts, which `glucofmu replay` plays together, as one cohort."""

    controller: str | dict[str, Any]
    minutes: int = Field(ge=1, le=_MOST_DAYS * DAY_MIN)
    scripts: Sequence[Script] = Field(min_length=1, max_length=1024)


def scripts_document(probe: Probe, controller: Mapping[str, Any]) -> dict[str, Any]:
    """Return the content of that file, without the keys that a script leaves alone."""
    scripts = [
        {
            key.name: value
            for key in fields(Script)
            if (value := getattr(script, key.name)) not in (key.default, [])
        }
        | {"person": script.person._asdict()}
        for script in probe.scripts
    ]
    return {"version": 1, "minutes": probe.minutes, "controller": controller, "scripts": scripts}
