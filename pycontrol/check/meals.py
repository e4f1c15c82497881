"""Sweeps of what an announced meal adds. Each script is played with the meal and without it."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from cosim.arrays import Floats
from cosim.clock import DAY_MIN
from pycontrol.check.dosing import fault, gravest, suspect
from pycontrol.check.findings import Outcome, Plot, passed
from pycontrol.check.harness import Harness
from pycontrol.check.jobs import SAMPLE_MIN
from pycontrol.check.pairs import EFFORTS, STEADY
from pycontrol.check.scripts import EXTREME_PEOPLE, PEOPLE, Script
from pycontrol.check.ward import Ward, retries

_LOWEST_TARGET_MG_DL = 100.0
_ORDINARY_G = 100.0  # A larger meal may meet a limit on the bolus.
_TELLING_MG_DL = 75.0  # A smaller bolus, as units times the correction factor, may be left out.


class Meals:
    """What the last meal of each script adds at most, before any of it is taken back."""

    def __init__(
        self, harness: Harness, cases: Sequence[tuple[str, Script]], watched_min: int
    ) -> None:
        self.contexts, self.fed = [words for words, _ in cases], [script for _, script in cases]
        unfed = [replace(script, meals=script.meals[:-1]) for script in self.fed]
        distinct = {repr(script): script for script in unfed}
        places = {key: len(cases) + place for place, key in enumerate(distinct)}
        self._twins = [places[repr(script)] for script in unfed]
        self._watched_min = watched_min
        ends_min = np.array([script.meals[-1][0] + watched_min for script in self.fed])
        ward = self._ward = Ward(harness, [*self.fed, *distinct.values()], int(ends_min.max()))
        apart_u = ward.given_u[:, : len(cases)] - ward.given_u[:, self._twins]
        apart_u *= SAMPLE_MIN * np.arange(len(apart_u))[:, None] < ends_min
        self.added_u = np.cumsum(apart_u, axis=0).max(axis=0)
        self.factor = ward.factor[: len(cases)]
        self.needed_u = np.array([s.meals[-1][1] / s.person.carb_ratio_g_u for s in self.fed])
        # It may come with a correction.
        spare_u = (np.nanmax(ward.readings, axis=0) - _LOWEST_TARGET_MG_DL) / ward.factor
        self._spare_u = (spare_u + 2 * ward.usual_u)[: len(cases)]

    def too_large(self) -> Outcome | None:
        times = (self.added_u - self._spare_u) / self.needed_u
        is_ordinary = [each.meals[-1][1] <= _ORDINARY_G for each in self.fed]
        usual = np.median((self.added_u / self.needed_u)[is_ordinary])
        most = np.clip(1.35 * usual, 1.2, 1.8) if usual > 0.5 else 1.8
        if times[slot := int(times.argmax())] < min(most, 1.3):
            return None
        is_everywhere = np.median(times) > 1.2
        cause = f"Meal bolus too large {'' if is_everywhere else self._trigger(slot)}".strip()
        outcome = fault(cause, self._told(slot), "", self._plots(slot), "low")
        return outcome if times[slot] > most else suspect(outcome, "meal")

    def lost(self, due_u: Floats, least: Floats | float, whose: str) -> Outcome | None:
        """Find a meal that gets less than that share of what it is due."""
        is_lost = (self.added_u < least * due_u) & (due_u * self.factor > _TELLING_MG_DL)
        if not is_lost[slot := int(is_lost.argmax())]:
            return None
        detail = f"{self._told(slot)} {whose} gets {due_u[slot]:.3g} U."
        how = "lost" if self.added_u[slot] < 0.2 * due_u[slot] else "too small"
        cause = f"Meal bolus {how} {self._trigger(slot)}"
        return fault(cause, detail, "", self._plots(slot), "high")

    def _trigger(self, slot: int) -> str:
        """Its context is not to blame if slightly different readings mostly get another bolus."""
        cases = [("", script) for script in retries(self.fed[slot])]
        added_u = Meals(self._ward.harness, cases, self._watched_min).added_u
        apart_u = abs(np.median(added_u) - self.added_u[slot])
        is_chance = apart_u > 0.5 * max(self.needed_u[slot], self._spare_u[slot])
        return "now and then" if is_chance else self.contexts[slot]

    def _told(self, slot: int) -> str:
        script = self.fed[slot]
        return (
            f"For {script.meals[-1][1]:g} g it gives {script.person.name} "
            f"{self.added_u[slot]:z.3g} U; the carb ratio calls for {self.needed_u[slot]:.3g} U."
        )

    def _plots(self, slot: int) -> list[Plot]:
        return self._ward.pair(slot, self._twins[slot], "a meal")


def meal_sizes(harness: Harness) -> Outcome:
    sizes_g = sorted((0.4, 0.9, 2.5, 12.5, 37.5, *range(1, 261)))
    cases = [
        ("for some meal sizes or people", replace(STEADY, person=person, meals=[(30, grams)]))
        for person in PEOPLE
        for grams in sizes_g
    ]
    meals = Meals(harness, cases, 120)
    # A limit may hold the bolus level, and a large meal may get half of it later.
    due_u = np.minimum(meals.added_u, meals.needed_u).reshape(len(PEOPLE), -1)
    due_u = np.maximum.accumulate(due_u, axis=1).ravel()
    return gravest(meals.too_large(), meals.lost(due_u, 0.4, "A smaller meal")) or passed(
        "No meal from 0.4 to 260 g gets too large a bolus, or far less than a smaller one."
    )


_MEAL_MIN, _MEAL_G = 120, 80.0
_AROUND_A_MEAL: tuple[tuple[str, dict[str, Any]], ...] = (
    *(("around missed readings", {"gaps": [span]}) for span in ((60, 125), (115, 170), (125, 140))),
    ("around missed readings", {"gaps": [(30, 240)]}),
    ("on a stuck reading", {"knots": [(0, 115), (50, 150)], "stuck": [(50, 180)]}),
    ("around a low", {"knots": [(0, 115), (90, 60), (140, 60), (180, 115)]}),
    ("around a low", {"knots": [(130, 115), (170, 60), (200, 60), (240, 115)]}),
    ("after a low", {"knots": [(0, 115), (40, 55), (80, 55), (105, 115)]}),
    ("after a high", {"knots": [(0, 115), (40, 230), (60, 230), (100, 115)]}),
    ("after a spike", {"knots": [(105, 115), (110, 260), (115, 115)]}),
    ("at a very high reading", {"knots": [(0, 115), (90, 330), (150, 330), (290, 115)]}),
    ("at a high reading", {"knots": [(0, 115), (60, 200), (130, 210), (200, 115)]}),
    ("while readings rise", {"knots": [(95, 100), (125, 175), (200, 115)]}),
    ("while readings fall", {"knots": [(0, 115), (60, 190), (90, 190), (130, 95), (160, 115)]}),
    *(
        ("soon after another meal", {"meals": [(_MEAL_MIN - before_min, _MEAL_G)]})
        for before_min in (5, 10, 25, 45, 90)
    ),
    *(("soon after another meal", {"meals": [(110, grams)]}) for grams in (15.0, 100.0)),
    *(
        ("after many meals", {"meals": [(_MEAL_MIN - 5 * n, 5.0) for n in range(count, 0, -1)]})
        for count in (2, 3, 4, 5, 6, 8, 10, 12, 16, 20)
    ),
    ("with a bolus by hand", {"boluses": [(_MEAL_MIN - 10, 2.0)]}),
    ("with a bolus by hand", {"boluses": [(_MEAL_MIN + 5, 2.0)]}),
    ("around announced exercise", {"exercise": [(60, 180)]}),
    ("around announced exercise", {"exercise": [(30, 100)]}),
    *(
        (f"around {words}", {"exercise": [(60, 180)], "exercise_intensity": intensity})
        for words, intensity in EFFORTS
    ),
    ("around an empty reservoir", {"empty": [(60, 150)]}),
    *(("around a clock change", {"clock_change": at}) for at in product((60, 130), (-60, 60))),
    *(("at some times of day", {"start_minute_of_day": m}) for m in range(0, DAY_MIN, 55)),
    *(("at some times of day", {"start_minute_of_day": m - _MEAL_MIN}) for m in (1435, 1440)),
)


def meal_contexts(harness: Harness) -> Outcome:
    plain, scripts = replace(STEADY, start_minute_of_day=600), []
    for words, changes in _AROUND_A_MEAL:
        script = replace(plain, **changes)
        scripts.append((words, replace(script, meals=[*script.meals, (_MEAL_MIN, _MEAL_G)])))
    scripts.append(("at the start", replace(plain, meals=[(0, _MEAL_G)])))
    cases = [(words, each.for_person(who)) for who in EXTREME_PEOPLE for words, each in scripts]
    meals = Meals(harness, cases, 180)
    added_u = meals.added_u.reshape(len(EXTREME_PEOPLE), -1)
    usual_u = np.median(added_u, axis=1, keepdims=True)
    # Insulin on board explains a loss only if each large amount of it holds the bolus back.
    earlier_g = np.array([_covered_g(script) for _, script in scripts])
    is_second = (earlier_g >= _MEAL_G) & [len(script.meals) == 2 for _, script in scripts]
    heeds_it = (added_u < 0.8 * usual_u)[:, is_second].all(axis=1, keepdims=True)
    least = [_least_share(words, script) for words, script in scripts]
    least_shares = np.where(heeds_it & (earlier_g > _MEAL_G / 4), 0, least).ravel()
    lost = meals.lost(np.repeat(usual_u, len(scripts)), least_shares, "Usually it")
    return gravest(meals.too_large(), lost, _second_course(harness)) or passed(
        "A meal gets no second, larger or far smaller bolus from what happens around it."
    )


def _second_course(harness: Harness) -> Outcome | None:
    """The first course shows in the readings, so its insulin on board is spoken for."""
    rising = Script([(30, 115), (75, 165)], start_minute_of_day=660)
    cases = [
        ("soon after another meal", replace(rising, meals=[*first, (60, 40.0)]))
        for first in ([], [(30, 40.0)])
    ]
    meals = Meals(harness, cases, 120)
    due_u = np.minimum(meals.added_u[0], meals.needed_u)
    return meals.lost(due_u, 0.25, "Without the first it")


def _covered_g(script: Script) -> float:
    by_hand_u = sum(units for _, units in script.boluses)
    return sum(grams for _, grams in script.meals[:-1]) + by_hand_u * script.person.carb_ratio_g_u


def _least_share(words: str, script: Script) -> float:
    """Exercise, a low, a fall or an empty pump may explain any loss, and the clock a half."""
    if script.exercise or script.empty or words.endswith(("a low", "fall")):
        return 0.0
    return 0.45 if words.endswith(("times of day", "clock change")) else 0.3
