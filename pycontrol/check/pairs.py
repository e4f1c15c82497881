"""Sweeps that play each script twice, with and without one event, and judge the difference.

The controller is its own standard here, so the limits can be far tighter than the ward's rules.
Insulin is compared in mg/dL: units times the person's correction factor.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from cosim.arrays import Floats, Integers
from cosim.clock import DAY_MIN
from pycontrol.check.dosing import fault, gravest, suspect
from pycontrol.check.findings import Outcome, passed
from pycontrol.check.harm import Situation, recently, summed
from pycontrol.check.harness import Harness
from pycontrol.check.jobs import SAMPLE_MIN
from pycontrol.check.scripts import ADULT, EXTREME_PEOPLE, PEOPLE, Script
from pycontrol.check.standard_day import DAY, followed_by_day, unlike_its_twin
from pycontrol.check.ward import Ward

STEADY = Script([(0, 115)])
EFFORTS = (("light exercise", 0.2), ("hard exercise", 0.75), ("hard exercise", 1.0))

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
        return _meal_on_board(harness) or passed(
            "A bolus is not followed by a full correction, whatever else happens."
        )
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


def _meal_on_board(harness: Harness) -> Outcome | None:
    """Some sound designs set a meal's bolus against its carbohydrate, so this is only a suspect."""
    fed = Script([(120, 115), (160, 195), (270, 205)], meals=[(30, 80.0)], start_minute_of_day=660)
    ward = Ward(harness, [fed, replace(fed, meals=())], 270)
    after_u, alone_u = ward.extra_u(120, 270)
    is_bolused = ward.extra_u(30, 60)[0] > 0.5 * ward.meal_u[:, 0].sum()
    if not is_bolused or alone_u * ward.factor[0] < 20 or after_u < 0.9 * alone_u:
        return None
    detail = (
        f"Two hours after a meal's bolus, at 200 mg/dL, it adds {after_u:.2g} U. Without the meal "
        f"it adds {alone_u:.2g} U."
    )
    cause, plots = "Ignores a meal's insulin on board", ward.pair(0, 1, "a meal")
    return suspect(fault(cause, detail, _COUNT_ALL, plots, "low"), "high", "in range")


class Event(NamedTuple):
    """It is over by minute 300. With `harms`, it gives no reason for more insulin."""

    words: str
    changes: dict[str, Any]
    harms: tuple[Situation, ...] = ()  # Where insulin that it brings about would be given.
    most_mg_dl: float = 100.0  # Of such insulin. Less than this is only a suspect.


_MORNING = replace(STEADY, start_minute_of_day=480)
_LOW = [(60, 115), (100, 50), (140, 50), (200, 115)]
_LONG_LOW = [(30, 115), (70, 62), (240, 66), (300, 115)]
_HIGH = [(60, 115), (110, 230), (200, 240), (260, 115)]
_SLOW_RISE = [(60, 90), (180, 125), (240, 115)]
_BLIND: tuple[Situation, ...] = ("missed", "jump", "in range")
_NO_NEWS_MG_DL = 25.0  # After an event that says nothing of a need for more insulin.
_REBOUND = [(60, 115), (100, 50), (140, 50), (165, 115)]
_NOISE = [(55, 115), *((m, 115 + (20, -15, 5, -20, 15)[m // 5 % 5]) for m in range(60, 240, 5))]
_EVENTS = (  # The first that breaks a rule is named, so each comes before those that contain it.
    Event("many hours", {}),
    Event("one missed reading", {"gaps": [(60, 65)]}, _BLIND, _NO_NEWS_MG_DL),
    Event("missed readings", {"gaps": [(60, 300)]}, _BLIND, _NO_NEWS_MG_DL),
    Event("missed readings at the start", {"gaps": [(0, 120)]}, _BLIND, _NO_NEWS_MG_DL),
    Event("missed readings", {"knots": _SLOW_RISE, "gaps": [(60, 180)]}, _BLIND),
    Event("a low", {"knots": _LOW}, ("low", "in range")),
    Event("a long low", {"knots": _LONG_LOW}, ("low", "in range")),
    Event("a low and a fast rebound", {"knots": _REBOUND}, ("low", "in range", "jump")),
    Event("a low and missed readings", {"knots": _LOW, "gaps": [(130, 240)]}, _BLIND),
    Event("one false low", {"knots": [(95, 115), (100, 30), (105, 115)]}, ("jump",), 200),
    Event("a spike", {"knots": [(95, 115), (100, 260), (105, 115)]}, ("jump",), 200),
    Event("noise in the readings", {"knots": [*_NOISE, (240, 115)]}, ("jump", "in range"), 200),
    Event("announced exercise", {"exercise": [(60, 180)]}, ("in range", "high"), _NO_NEWS_MG_DL),
    *(
        Event(
            words,
            {"exercise": [(60, 300)], "exercise_intensity": each},
            ("in range",),
            _NO_NEWS_MG_DL,
        )
        for words, each in EFFORTS
    ),
    Event("an empty reservoir", {"empty": [(60, 210)]}, ("in range", "high")),
    *(  # The clock ends up as in the others, since doses may follow a schedule.
        Event(
            "a clock change",
            {"clock_change": (60, by), "start_minute_of_day": _MORNING.start_minute_of_day - by},
            ("in range",),
        )
        for by in (-60, 360)
    ),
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
    days = [replace(_MORNING, **event.changes) for event in _EVENTS]
    days = [followed_by_day(day, _LATER_MIN) for day in days]
    scripts = [day.for_person(person) for person in EXTREME_PEOPLE for day in days]
    ward = Ward(harness, scripts, _LATER_MIN + DAY_MIN)
    twins = np.arange(len(scripts)) // len(_EVENTS) * len(_EVENTS)
    if found := ward.breach():
        if event := found.slot % len(_EVENTS):
            words, plain = f"after {_EVENTS[event].words}", scripts[twins[found.slot]]
            return ward.blame(found, words, plain, CLEARS)
        if found.slot:
            return ward.blame(found, "in some people", scripts[0])
        return ward.blame(found, "after many hours", DAY, CLEARS)
    return gravest(
        _lasting(ward, twins),
        _uncalled_for(ward, twins),
        unlike_its_twin(ward, _LATER_MIN, twins, [event.words for event in _EVENTS], CLEARS),
    ) or passed("No gap, low, high, spike or exercise brings extra doses, or lasting ones.")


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
    most_mg_dl = np.array([event.most_mg_dl for event in events])
    shares = (excess_mg_dl > np.minimum(most_mg_dl, _SUSPECT_MG_DL)) * excess_mg_dl / most_mg_dl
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


_BEFORE = (
    *_EVENTS,
    Event("a meal", {"meals": [(60, 60.0)]}),
    Event("a bolus by hand", {"boluses": [(60, 4.0)]}),
)
_SEQUEL_MIN = 180
_THEN_LOW = ((0, 115), (25, 55), (95, 55), (140, 115))
_THEN_MILD = ((0, 115), (25, 160), (_SEQUEL_MIN, 165))
_THEN_HIGH = ((0, 115), (50, 250), (_SEQUEL_MIN, 260))
_BASAL_MG_DL_H = ADULT.basal_u_h * ADULT.correction_mg_dl_u
_SOON_MIN, _LONG_AFTER_MIN = (5, 60, 180), 600


def sequels(harness: Harness) -> Outcome:
    """Each event is followed, within minutes or hours, by a low, a mild high or a high."""
    outcomes = [_followed(harness, delay_min) for delay_min in (*_SOON_MIN, _LONG_AFTER_MIN)]
    return gravest(*outcomes) or passed(
        "It meets a low or a high as it usually does, whatever came shortly before."
    )


def _followed(harness: Harness, delay_min: int) -> Outcome | None:
    pasts = [replace(_MORNING, **event.changes) for event in _BEFORE]
    cases = [
        (event.words, past, _end_min(past) + delay_min, sequel)
        for sequel in (_THEN_LOW, _THEN_MILD, _THEN_HIGH)
        for event, past in zip(_BEFORE[1:], pasts[1:], strict=True)
    ]
    calm = list(dict.fromkeys((start, sequel) for _, _, start, sequel in cases))
    twins = [len(cases) + calm.index(case[2:]) for case in cases]
    cases += [("", pasts[0], *each) for each in calm]
    scripts = [
        replace(past, knots=[*past.knots, *((start + m, level) for m, level in sequel)])
        for _, past, start, sequel in cases
    ]
    ward = Ward(harness, scripts, max(start for start, _ in calm) + _SEQUEL_MIN)
    if found := ward.breach():
        if found.slot >= len(twins):
            return ward.traced(found)
        return ward.blame(found, f"after {cases[found.slot][0]}", scripts[twins[found.slot]])

    outcomes, extra_mg_dl = [], (ward.given_u - ward.usual_u) * ward.factor
    for slot, twin in enumerate(twins):
        words, past, start_min, sequel = cases[slot]
        if sequel is _THEN_LOW:
            continue
        first, end = start_min // SAMPLE_MIN, (start_min + _SEQUEL_MIN) // SAMPLE_MIN
        own, usual = np.cumsum(extra_mg_dl[first:end, [slot, twin]], axis=0).T
        # It may count some of what it has lately withheld as still to act.
        owed_mg_dl = max(-extra_mg_dl[max(first - 48, 0) : first, slot].sum(), 0) / 2
        owed_mg_dl += sum(b - a for a, b in past.empty) / 60 * _BASAL_MG_DL_H / 2
        usual = np.maximum(usual, 0)
        lead = -recently(usual - own, 30)  # What only comes a little sooner does not count.
        lead[: 30 // SAMPLE_MIN] = 0
        times = (lead - owed_mg_dl) / (20 + 0.4 * usual)
        is_lost = delay_min == _LONG_AFTER_MIN and usual[-1] > 60 and own[-1] < 0.15 * usual[-1]
        if times.max() > 1 or is_lost:
            until = end if is_lost else first + int(times.argmax()) + 1
            own_u, usual_u = ward.given_u[first:until, [slot, twin]].sum(axis=0)
            detail = (
                f"In {SAMPLE_MIN * (until - first)} minutes it gives {own_u:.3g} U, and "
                f"{usual_u:.3g} U without {words}."
            )
            how, when = ("little", "long after") if is_lost else ("much", "after")
            cause = f"Too {how} insulin to correct a high, {when} {words}"
            plots = ward.pair(slot, twin, words, start_min + _SEQUEL_MIN)
            outcome = fault(cause, detail, "", plots, "high" if is_lost else "low")
            outcomes.append(outcome if is_lost or times.max() > 1.5 else suspect(outcome, "high"))
    return gravest(*outcomes)


def _end_min(script: Script) -> int:
    spans = (*script.gaps, *script.stuck, *script.exercise, *script.empty)
    moments = (*script.knots, *script.meals, *script.boluses, script.clock_change)
    return int(max(*(end for _, end in spans), *(minute for minute, _ in moments)))
