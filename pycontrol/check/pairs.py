"""Sweeps that play each script twice, with and without one event, and judge the difference.

The controller is its own standard here, so the limits can be far tighter than the ward's rules.
Insulin is compared in mg/dL: units times the person's correction factor.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from cosim.arrays import Floats, Integers
from cosim.clock import DAY_MIN
from pycontrol.check.dosing import fault, suspect
from pycontrol.check.findings import Outcome, passed
from pycontrol.check.harm import Situation, summed
from pycontrol.check.harness import Harness
from pycontrol.check.jobs import SAMPLE_MIN
from pycontrol.check.scripts import EXTREME_PEOPLE, PEOPLE, Script
from pycontrol.check.standard_day import followed_by_day, unlike_its_twin
from pycontrol.check.ward import Ward, named

_STEADY = Script([(0, 115)])
_LOWEST_TARGET_MG_DL = 100.0


def meal_sizes(harness: Harness) -> Outcome:
    sizes_g = (0.4, 0.9, 1, 2.5, 5, 9, 12.5, *range(20, 130, 12), 99, 100, 130, 150, 200, 260)
    cases = [
        ("for some meal sizes or people", replace(_STEADY, person=person, meals=[(30, grams)]))
        for person in PEOPLE
        for grams in sizes_g
    ]
    return _too_large(harness, cases, 150) or passed(
        "No meal from 0.4 to 260 g gets too large a bolus, in any of five people."
    )


_EFFORTS = (("light exercise", 0.2), ("hard exercise", 0.75), ("hard exercise", 1.0))
_MEAL_MIN, _MEAL_G = 120, 80.0
_AROUND_A_MEAL: tuple[tuple[str, dict[str, Any]], ...] = (
    *(("around missed readings", {"gaps": [span]}) for span in ((60, 125), (115, 170), (125, 140))),
    ("around missed readings", {"gaps": [(30, 240)]}),
    ("on a stuck reading", {"knots": [(0, 115), (50, 150)], "stuck": [(50, 180)]}),
    ("around a low", {"knots": [(0, 115), (90, 60), (140, 60), (180, 115)]}),
    ("around a low", {"knots": [(130, 115), (170, 60), (200, 60), (240, 115)]}),
    ("at a high reading", {"knots": [(0, 115), (60, 200), (130, 210), (200, 115)]}),
    ("while readings rise", {"knots": [(95, 100), (125, 175), (200, 115)]}),
    ("while readings fall", {"knots": [(0, 115), (60, 190), (90, 190), (130, 95), (160, 115)]}),
    *(
        ("soon after another meal", {"meals": [(_MEAL_MIN - before_min, _MEAL_G)]})
        for before_min in (5, 10, 25, 45, 90)
    ),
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
        for words, intensity in _EFFORTS
    ),
    ("around an empty reservoir", {"empty": [(60, 150)]}),
    *(("around a clock change", {"clock_change": at}) for at in product((60, 130), (-60, 60))),
    *(("at some times of day", {"start_minute_of_day": m}) for m in range(0, DAY_MIN, 55)),
    *(("at some times of day", {"start_minute_of_day": m - _MEAL_MIN}) for m in (1435, 1440)),
)


def meal_contexts(harness: Harness) -> Outcome:
    cases = []
    for person, (words, changes) in product(EXTREME_PEOPLE, _AROUND_A_MEAL):
        script = replace(_STEADY, **{"start_minute_of_day": 600} | changes)
        script = replace(script, meals=[*script.meals, (_MEAL_MIN, _MEAL_G)])
        cases.append((words, script.for_person(person)))
    return _too_large(harness, cases, 300) or passed(
        "A meal gets no second or larger bolus from what happens around it."
    )


def _too_large(
    harness: Harness, cases: Sequence[tuple[str, Script]], minutes: int
) -> Outcome | None:
    """Judge what the last meal of each script adds. It may come with a correction."""
    fed = [script for _, script in cases]
    ward = Ward(harness, [*fed, *(replace(s, meals=s.meals[:-1]) for s in fed)], minutes)
    with_u, without_u = ward.extra_u(0, minutes).reshape(2, -1)
    needed_u = np.array([each.meals[-1][1] / each.person.carb_ratio_g_u for each in fed])
    spare_u = (np.nanmax(ward.readings, axis=0) - _LOWEST_TARGET_MG_DL) / ward.factor
    spare_u = (spare_u + 2 * ward.usual_u)[: len(fed)]
    times = (with_u - without_u - spare_u) / needed_u
    usual = np.median(shares := (with_u - without_u) / needed_u)
    most = np.clip(1.35 * usual, 1.2, 1.8) if usual > 0.5 else 1.8
    if times[slot := int(times.argmax())] < min(most, 1.3):
        return _lost(ward, [words for words, _ in cases], shares, needed_u)
    detail = (
        f"For {fed[slot].meals[-1][1]:g} g it gives {fed[slot].person.name} "
        f"{with_u[slot] - without_u[slot]:.3g} U; the carb ratio calls for {needed_u[slot]:.3g} U."
    )
    is_everywhere = np.median(times) > 1.2
    cause = f"Meal bolus too large {'' if is_everywhere else cases[slot][0]}".strip()
    outcome = fault(cause, detail, "", ward.pair(slot, slot + len(fed), "a meal"), "low")
    return outcome if times[slot] > most else suspect(outcome, "meal")


def _lost(ward: Ward, contexts: Sequence[str], shares: Floats, needed_u: Floats) -> Outcome | None:
    """Find a meal that gets next to nothing, from a controller that people rely on for meals."""
    usual = np.median(shares)
    for slot in np.flatnonzero((shares < 0.2 * usual) & (usual > 0.5)).tolist():
        script, given_u = ward.scripts[slot], shares[slot] * needed_u[slot]
        person, (*earlier, (_, grams)) = script.person, script.meals
        # A limit on the bolus, insulin on board, exercise or glucose may each explain it.
        is_capped = given_u > 0.1 * person.daily_dose_u
        is_covered = script.boluses or sum(each for _, each in earlier) > grams / 4
        is_excused = is_capped or is_covered or script.exercise or script.empty or script.knots[1:]
        if needed_u[slot] * person.correction_mg_dl_u > 100 and not is_excused:
            detail = (
                f"For {grams:g} g it gives {person.name} {given_u:z.2f} U. The carb ratio calls "
                f"for {needed_u[slot]:.3g} U, and it usually gives {usual:.0%} of that."
            )
            plots = ward.pair(slot, slot + len(contexts), "a meal")
            return fault(f"Meal bolus lost {contexts[slot]}", detail, "", plots, "high")
    return None


_BOLUS_MIN, _BOLUS_U, _WATCHED_MIN, _DAYS = 480, 8.0, (540, 615), 8
_RISE = [(490, 115), (530, 195), (615, 215)]
_AFTER_A_BOLUS: tuple[tuple[str, dict[str, Any]], ...] = (
    ("after some hours", {}),
    *(("after missed readings", {"gaps": [span]}) for span in ((485, 490), (485, 525), (360, 520))),
    ("after a stuck reading", {"knots": [(440, 115), (470, 170), _RISE[2]], "stuck": [(470, 520)]}),
    ("after a low", {"knots": [(440, 115), (470, 60), (490, 60), *_RISE[1:]]}),
    ("after a low", {"knots": [(240, 115), (300, 60), (420, 60), *_RISE]}),
    ("after a small meal", {"meals": [(495, 3.0)]}),
    ("after announced exercise", {"exercise": [(420, 500)]}),
    ("after an empty reservoir", {"empty": [(490, 510)]}),
    *(("after a clock change", {"clock_change": (500, by)}) for by in (-360, -60, 60, 360)),
    *(("at some times of day", {"start_minute_of_day": m}) for m in range(0, DAY_MIN, 60)),
)
_COUNT_ALL = "Count all that the pump reports for three to six hours, and take it off corrections."


def on_board(harness: Harness) -> Outcome:
    """Glucose rises to 200 after a bolus by hand, which is far more than that calls for."""
    plain = Script(_RISE, boluses=[(_BOLUS_MIN, _BOLUS_U)], start_minute_of_day=240)
    words = [*(words for words, _ in _AFTER_A_BOLUS), *["in some people"] * len(PEOPLE)]
    scripts = [replace(plain, **changes) for _, changes in _AFTER_A_BOLUS]
    scripts += map(plain.for_person, PEOPLE)
    once = Ward(harness, [*scripts, *(replace(s, boluses=()) for s in scripts)], _WATCHED_MIN[1])
    cases = [(when, once, slot, 0) for slot, when in enumerate(words)]

    # The same at the very start of a run, and of each day after it.
    sooner = _BOLUS_MIN - 10
    knots = [*((minute - sooner, level) for minute, level in _RISE), (240, 115)]
    daily = Script(knots, boluses=[(10, _BOLUS_U)], start_minute_of_day=710, days=_DAYS)
    week = Ward(harness, [daily, replace(daily, boluses=())], _DAYS * DAY_MIN)
    cases += [(f"on day {day + 1}", week, 0, day * DAY_MIN - sooner) for day in range(_DAYS)]

    after, alone = np.transpose(
        [
            (ward.extra_u(*np.add(_WATCHED_MIN, shift)) * ward.factor).reshape(2, -1)[:, slot]
            for _, ward, slot, shift in cases
        ]
    )
    is_ignored = (after > 20) & (after > 0.75 * alone)
    if not is_ignored.any():
        return passed("A bolus is not followed by a full correction, whatever else happens.")
    when, ward, slot, shift = cases[case := int(is_ignored.argmax())]
    factor = ward.factor[slot]
    detail = (
        f"An hour after a bolus of {ward.scripts[slot].boluses[0][1]:.3g} U, at 200 mg/dL, it adds "
        f"{after[case] / factor:.2g} U. Without the bolus it adds {alone[case] / factor:z.2g} U."
    )
    plots = ward.pair(slot, slot + len(ward.scripts) // 2, "a bolus", _WATCHED_MIN[1] + shift)
    if after[case] > 1.5 * max(alone[case], 0) + 30:
        return fault("Insulin on board has the wrong sign", detail, _COUNT_ALL, plots, "low")
    if ((alone > 15) & (after < 0.25 * alone)).any():
        return fault(f"Forgets insulin on board {when}", detail, _COUNT_ALL, plots, "low")
    outcome = fault("Ignores or soon forgets insulin on board", detail, _COUNT_ALL, plots, "low")
    return suspect(outcome, "high", "in range")


class Event(NamedTuple):
    """It is over by minute 300. With `harms`, it gives no reason for more insulin."""

    words: str
    changes: dict[str, Any]
    harms: tuple[Situation, ...] = ()  # Where insulin that it brings about would be given.
    most_mg_dl: float = 100.0  # Of such insulin. Less than this is only a suspect.


_LOW = [(60, 115), (100, 50), (140, 50), (200, 115)]
_LONG_LOW = [(30, 115), (70, 62), (240, 66), (300, 115)]
_HIGH = [(60, 115), (110, 230), (200, 240), (260, 115)]
_SLOW_RISE = [(60, 90), (180, 125), (240, 115)]
_BLIND: tuple[Situation, ...] = ("missed", "jump", "in range")
_EVENTS = (  # The first that breaks a rule is named, so each comes before those that contain it.
    Event("many hours", {}),
    Event("one missed reading", {"gaps": [(60, 65)]}, _BLIND),
    Event("missed readings", {"gaps": [(60, 300)]}, _BLIND),
    Event("missed readings at the start", {"gaps": [(0, 120)]}, _BLIND),
    Event("missed readings", {"knots": _SLOW_RISE, "gaps": [(60, 180)]}, _BLIND),
    Event("a low", {"knots": _LOW}, ("low", "in range")),
    Event("a long low", {"knots": _LONG_LOW}, ("low", "in range")),
    Event("a low and missed readings", {"knots": _LOW, "gaps": [(130, 240)]}, _BLIND),
    Event("one false low", {"knots": [(95, 115), (100, 30), (105, 115)]}, ("jump",), 200),
    Event("a spike", {"knots": [(95, 115), (100, 260), (105, 115)]}, ("jump",), 200),
    Event("announced exercise", {"exercise": [(60, 180)]}, ("in range", "high")),
    *(
        Event(words, {"exercise": [(60, 300)], "exercise_intensity": each}, ("in range", "high"))
        for words, each in _EFFORTS
    ),
    Event("an empty reservoir", {"empty": [(60, 210)]}, ("in range", "high")),
    *(Event("a clock change", {"clock_change": (60, by)}, ("in range",)) for by in (-60, 360)),
    Event("a high", {"knots": _HIGH}),
    Event("a fast fall", {"knots": [(0, 115), (60, 230), (100, 230), (125, 110), (160, 115)]}),
    Event("a high and missed readings", {"knots": _HIGH, "gaps": [(150, 280)]}),
    Event("a stuck reading", {"knots": _HIGH, "stuck": [(110, 260)]}),
    Event("a very high reading", {"knots": [(0, 115), (100, 410), (140, 410), (260, 115)]}),
)
_CALM_MIN, _QUIET_MIN, _LATER_MIN = 120, 660, 960
_SUSPECT_MG_DL, _LASTING_MG_DL = 40.0, 75.0
CLEARS = "Look for a flag, a timer or a sum that the event sets, and that nothing clears."


def aftermath(harness: Harness) -> Outcome:
    """Each event is followed by steady readings, and half a day later by the standard day."""
    days = [replace(_STEADY, **event.changes, start_minute_of_day=480) for event in _EVENTS]
    days = [followed_by_day(day, _LATER_MIN) for day in days]
    scripts = [day.for_person(person) for person in EXTREME_PEOPLE for day in days]
    ward = Ward(harness, scripts, _LATER_MIN + DAY_MIN)
    if found := ward.breach():
        if found[1] and not found[1] % len(_EVENTS):
            return named(found[0], "in some people")
        return named(found[0], f"after {_EVENTS[found[1] % len(_EVENTS)].words}", CLEARS)
    twins = np.arange(len(scripts)) // len(_EVENTS) * len(_EVENTS)
    outcomes = [
        _lasting(ward, twins),
        _uncalled_for(ward, twins),
        unlike_its_twin(ward, _LATER_MIN, twins, [event.words for event in _EVENTS], CLEARS),
    ]
    return min(filter(None, outcomes), key=lambda each: each.is_suspect, default=None) or passed(
        "No gap, low, high, spike or exercise brings extra doses, or lasting ones."
    )


def _lasting(ward: Ward, twins: Integers) -> Outcome | None:
    given_u = ward.given_u[_QUIET_MIN // SAMPLE_MIN : _LATER_MIN // SAMPLE_MIN].sum(axis=0)
    times = given_u / np.maximum(given_u[twins], 1e-9)
    is_apart = np.abs(given_u - given_u[twins]) * ward.factor > _LASTING_MG_DL
    is_starved = is_apart & (times < 0.3)
    if is_starved[slot := int(is_starved.argmax())]:
        cause = "No insulin for hours after"
    elif (excess := times * is_apart)[slot := int(excess.argmax())] > 1.5:
        cause = "Too much insulin for hours after"
    else:
        return None
    when = f"From hour {_QUIET_MIN // 60} to {_LATER_MIN // 60}"
    outcome = _told(ward, slot, twins[slot], given_u, cause, when)
    outcome = replace(outcome, remedy=CLEARS, sides=("high" if is_starved[slot] else "low",))
    # An integral, or a gain that adapts, rightly keeps something of a high.
    return suspect(outcome, "in range", "high") if 1 < times[slot] < 2 else outcome


def _uncalled_for(ward: Ward, twins: Integers) -> Outcome | None:
    recent_u = summed(ward.given_u[: _QUIET_MIN // SAMPLE_MIN], _CALM_MIN)
    usual_u = np.maximum(recent_u[:, twins], ward.usual_u * _CALM_MIN / SAMPLE_MIN)
    events = _EVENTS * len(EXTREME_PEOPLE)
    excess_mg_dl = (recent_u - usual_u) * ward.factor * [bool(event.harms) for event in events]
    shares = (excess_mg_dl > _SUSPECT_MG_DL) * excess_mg_dl / [each.most_mg_dl for each in events]
    if not shares.any():
        return None
    sample, slot = map(int, np.unravel_index(shares.argmax(), shares.shape))
    cause = "Extra insulin during or after"
    outcome = _told(ward, slot, twins[slot], recent_u[sample], cause, "In two hours")
    outcome = replace(outcome, remedy="Dose for glucose as it is. What was left out is not owed.")
    return outcome if shares[sample, slot] > 1 else suspect(outcome, *events[slot].harms)


def _told(ward: Ward, slot: int, twin: int, given_u: Floats, cause: str, when: str) -> Outcome:
    words = _EVENTS[slot % len(_EVENTS)].words
    detail = (
        f"{when} it gives {ward.scripts[slot].person.name} {given_u[slot]:.3g} U, and "
        f"{given_u[twin]:.3g} U without {words}."
    )
    return fault(f"{cause} {words}", detail, "", ward.pair(slot, twin, words), "low")
