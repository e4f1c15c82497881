"""One standard day of readings, played in many contexts. Each part should get about the same dose.

A defect is a wrong dose and something that sets it off. The parts of the day cover the first and
the contexts the second, so every pairing is tried. The controller is its own standard. Insulin is
compared in mg/dL: units times the person's correction factor.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from cosim.arrays import Floats, Integers
from cosim.clock import DAY_MIN
from cosim.outcomes.ranges import LOW
from cosim.randomness import generator
from pycontrol.check.dosing import fault, suspect
from pycontrol.check.findings import Outcome, Plot, passed
from pycontrol.check.harm import Situation, recently
from pycontrol.check.harness import Harness
from pycontrol.check.jobs import SAMPLE_MIN
from pycontrol.check.scripts import ADULT, EXTREME_PEOPLE, Person, Script
from pycontrol.check.ward import Ward

_MEAL_MIN, _MEAL_G = 330, 50.0
DAY = Script(
    [
        *((0, 112), (110, 112), (140, 160), (260, 165), (310, 112)),
        *((340, 112), (390, 205), (510, 215), (570, 120)),
        *((610, 195), (710, 200), (770, 115)),
        *((820, 67), (860, 65), (875, 50), (930, 50), (980, 112)),
        *((1060, 112), (1120, 290), (1190, 300), (1235, 205), (1310, 200), (1370, 112)),
    ],
    meals=[(_MEAL_MIN, _MEAL_G)],
    boluses=[(570, 5.0)],
)


class Part(NamedTuple):
    words: str
    first_min: int
    end_min: int
    situation: Situation
    spare_mg_dl: float  # It may get this much more than usual,
    spare_share: float = 0.5  # and this share of what it usually gets above the basal rate.
    needs_basal: bool = True


PARTS = (
    Part("at steady readings in range", 10, 110, "in range", 18, needs_basal=False),
    Part("to correct a mild high", 110, 310, "high", 35),
    Part("for a meal", 325, 370, "meal", 20, 0.25),
    Part("to correct a high with a meal's insulin on board", 370, 570, "high", 35),
    Part("to correct a high with insulin on board", 570, 770, "high", 35, needs_basal=False),
    Part("while readings are low", 815, 930, "low", 15, needs_basal=False),
    Part("after a low", 930, 1060, "in range", 30, needs_basal=False),
    Part("to correct a high, as it rises", 1060, 1150, "high", 25),
    Part("to correct a high", 1060, 1370, "high", 35),
)
_MEAL, _LOW, _HIGH = 2, 5, -1  # Their places.
_CERTAIN = 1.5  # Times what is spare. Less is a suspect.


class Doses(NamedTuple):
    """What the parts got, in mg/dL. Each has the shape (part, case)."""

    extra: Floats  # Beyond the basal rate.
    withheld: Floats  # Of the basal rate, as a share.

    @classmethod
    def of(cls, ward: Ward, start_min: int = 0) -> "Doses":
        extra, withheld = [], []
        for part in PARTS:
            extra_u = ward.extra_u(start_min + part.first_min, start_min + part.end_min)
            basal_u = ward.usual_u * (part.end_min - part.first_min) / SAMPLE_MIN
            extra.append(extra_u * ward.factor)
            withheld.append(np.maximum(-extra_u, 0) / basal_u * part.needs_basal)
        return cls(np.array(extra), np.array(withheld))

    def median(self) -> "Doses":
        return Doses._make(np.median(each, axis=1, keepdims=True) for each in self)

    def take(self, cases: Any) -> "Doses":
        return Doses._make(each[:, cases] for each in self)


def followed_by_day(script: Script, start_min: int) -> Script:
    """Return `script`, which is over an hour before that minute, and then the standard day."""
    day = DAY.for_person(script.person)
    knots, meals, boluses = (
        [*getattr(script, key), *((m + start_min, each) for m, each in getattr(day, key))]
        for key in ("knots", "meals", "boluses")
    )
    return replace(script, knots=knots, meals=meals, boluses=boluses)


class Odd(NamedTuple):
    """The part that is furthest from what it usually gets."""

    times: float  # Of what is spare.
    case: int
    part: Part
    own_mg_dl: float
    usual_mg_dl: float

    @classmethod
    def among(
        cls, own: Doses, usual: Doses, leeway: float = 1.0, *, is_later: bool = False
    ) -> "Odd":
        """`leeway` widens what is spare. Corrections may be left out at some hours, or for some
        people, but not from some time on."""
        spare_mg_dl, share = np.transpose([[(p.spare_mg_dl, p.spare_share) for p in PARTS]])
        above_mg_dl = np.maximum(usual.extra, 0)
        more = (own.extra - above_mg_dl) / (spare_mg_dl + share * above_mg_dl) / leeway
        more[_LOW] = (own.extra - usual.extra)[_LOW] / spare_mg_dl[_LOW]
        less = (own.withheld - usual.withheld) / 0.3
        meal_mg_dl = np.maximum(usual.extra[_MEAL], 1)
        less[_MEAL] = (meal_mg_dl > 75) * (1 - own.extra[_MEAL] / meal_mg_dl) / 0.4
        high_mg_dl = np.maximum(usual.extra[_HIGH], 1)
        lost = is_later * (high_mg_dl > 60) * (1 - own.extra[_HIGH] / high_mg_dl) / 0.6
        less[_HIGH] = np.maximum(less[_HIGH], lost)
        times = np.maximum(less, more)
        at = part, case = divmod(int(times.argmax()), times.shape[1])
        usual_mg_dl = np.broadcast_to(usual.extra, times.shape)[at]
        return cls(times[at], case, PARTS[part], own.extra[at], usual_mg_dl)

    def outcome(self, context: str, plots: list[Plot], remedy: str) -> Outcome | None:
        if self.times <= 1:
            return None
        script = plots[0].course.script
        assert script is not None
        person, minutes = script.person, self.part.end_min - self.part.first_min
        own_u, usual_u = (
            person.basal_u_h * minutes / 60 + each / person.correction_mg_dl_u
            for each in (self.own_mg_dl, self.usual_mg_dl)
        )
        detail = (
            f"In {minutes} minutes it gives {person.name} {own_u:z.2f} U, where the same readings "
            f"usually get {usual_u:z.2f} U."
        )
        cause = (
            f"Too {'much' if own_u > usual_u else 'little'} insulin {self.part.words}, {context}"
        )
        outcome = fault(cause, detail, remedy, plots, "low" if own_u > usual_u else "high")
        return outcome if self.times > _CERTAIN else suspect(outcome, self.part.situation)


def unlike_the_rest(ward: Ward, context: str, remedy: str, leeway: float = 1.0) -> Outcome | None:
    """Judge a ward of standard days, each beside the median of all."""
    if found := ward.breach():
        return ward.blame(found, context, DAY, remedy)
    doses = Doses.of(ward)
    odd = Odd.among(doses, doses.median(), leeway)
    return odd.outcome(context, ward.plots(odd.case, minute=odd.part.end_min), remedy)


def unlike_its_twin(
    ward: Ward,
    start_min: int,
    twins: Integers,
    events: Sequence[str],
    remedy: str,
    leeway: float = 1.25,
) -> Outcome | None:
    """Judge standard days that follow events. An integral or a gain may keep something of those."""
    doses = Doses.of(ward, start_min)
    odd = Odd.among(doses, doses.take(twins), leeway, is_later=True)
    words = events[odd.case % len(events)]
    plots = ward.pair(odd.case, twins[odd.case], words, start_min + odd.part.end_min)
    return odd.outcome(f"long after {words}", plots, remedy)


def time_of_day(harness: Harness) -> Outcome:
    days = [replace(DAY, start_minute_of_day=each) for each in range(0, DAY_MIN, 20)]
    hint = "Look at what happens at midnight, and at any schedule or night mode."
    return unlike_the_rest(Ward(harness, days, DAY_MIN), "at some times of day", hint) or passed(
        "Each part of a standard day gets about the same at every hour."
    )


def people(harness: Harness) -> Outcome:
    days = []
    for weight_kg in np.geomspace(12, 160, 40).round(1).tolist():
        size = weight_kg / ADULT.weight_kg
        settings = (np.array(ADULT[2:]) * (size, 1 / size, 1 / size, size)).round(3).tolist()
        days.append(DAY.for_person(Person(f"probe-{weight_kg:g}-kg", weight_kg, *settings)))
    hint = "Look for a limit, a rounding or a type that does not scale with the profile."
    return unlike_the_rest(Ward(harness, days, DAY_MIN), "in some people", hint, 1.25) or passed(
        "People of 12 to 160 kg get doses in proportion to their profiles."
    )


_SIZES: dict[str, Sequence[float]] = {  # By a script's key: minutes, units or grams.
    "gaps": (5, 15, 35, 70, 130, 240),
    "exercise": (30, 90, 180),
    "boluses": (0.3, 1.5, 4.0),
    "meals": (4.0, 15.0, 40.0, 90.0),
}
_WORDS = {
    "gaps": "missed readings",
    "exercise": "announced exercise",
    "boluses": "a bolus by hand",
    "meals": "a meal",
}
_DISTURBED_DAYS, _STARTS = 250, range(0, DAY_MIN, 360)
_SPARE_MG_DL, _SPARE_SHARE, _MEAL_SHARE, _LOWEST_TARGET_MG_DL = 32.0, 0.25, 1.25, 100.0


class Disturbance(NamedTuple):
    key: str
    minute: int
    size: float

    def of(self, day: Script) -> Script:
        is_amount = self.key in ("meals", "boluses")
        entry = (self.minute, self.size if is_amount else self.minute + int(self.size))
        changes: dict[str, Any] = {self.key: [*getattr(day, self.key), entry]}
        return replace(day, **changes)


class Case(NamedTuple):
    person: Person
    start_minute_of_day: int
    events: tuple[Disturbance, ...] = ()

    def script(self) -> Script:
        day = replace(DAY, start_minute_of_day=self.start_minute_of_day)
        return reduce(lambda day, event: event.of(day), self.events, day).for_person(self.person)


def disturbed_days(harness: Harness) -> Outcome:
    """One or two events fall on any moment of the day. None is a reason for more insulin."""
    random, cases = generator(0, "disturbed", "check"), []  # The same for every seed.
    for number in range(_DISTURBED_DAYS * harness.size.repeats**2):
        minute, events = SAMPLE_MIN * int(random.integers(DAY_MIN // SAMPLE_MIN - 24)), []
        for key in random.choice(list(_SIZES), 1 + number % 2, p=(0.4, 0.2, 0.15, 0.25)).tolist():
            events.append(Disturbance(key, minute, float(random.choice(_SIZES[key]))))
            minute += int(random.choice([0, 5, 10, 20, 45, 90]))
        person = EXTREME_PEOPLE[number % len(EXTREME_PEOPLE)]
        cases.append(Case(person, int(random.choice(_STARTS)), tuple(events)))
    suspected = None
    for first in range(0, len(cases), _DISTURBED_DAYS):
        worst, outcome = _most_disturbed(harness, cases[first : first + _DISTURBED_DAYS])
        if outcome and not outcome.is_suspect:
            # One event may be enough, and then it alone is the cause.
            alone = [worst._replace(events=(each,)) for each in worst.events]
            simpler = _most_disturbed(harness, alone)[1]
            return simpler if simpler and not simpler.is_suspect else outcome
        suspected = suspected or outcome
    return suspected or passed("No gap, exercise, bolus or meal brings insulin that is not due.")


def _most_disturbed(harness: Harness, cases: Sequence[Case]) -> tuple[Case, Outcome | None]:
    cases = [*cases, *dict.fromkeys(case._replace(events=()) for case in cases)]
    twins = [cases.index(case._replace(events=())) for case in cases]
    ward = Ward(harness, [case.script() for case in cases], DAY_MIN)

    def words(slot: int) -> str:
        return " and ".join(dict.fromkeys(_WORDS[event.key] for event in cases[slot].events))

    if found := ward.breach():
        plain = ward.scripts[twins[found.slot]]
        return cases[found.slot], ward.blame(found, f"around {words(found.slot)}", plain)
    # A meal may come with a correction.
    is_meal = ward.meal_u > ward.meal_u[:, twins] + 1e-9
    highest = recently(ward.readings[:, twins], 30)
    allowed_mg_dl = is_meal * np.maximum(highest - _LOWEST_TARGET_MG_DL, 0)
    extra_u = np.maximum(ward.given_u - ward.usual_u, 0) - _MEAL_SHARE * ward.meal_u
    lead_mg_dl = np.cumsum((extra_u - extra_u[:, twins]) * ward.factor - allowed_mg_dl, axis=0)
    lead_mg_dl = -recently(-lead_mg_dl, 60)  # What only comes a little sooner does not count.
    corrected_mg_dl = np.cumsum(np.maximum(extra_u[:, twins], 0), axis=0) * ward.factor
    began = [case.events[0].minute // SAMPLE_MIN if case.events else 0 for case in cases]
    since_mg_dl = np.maximum(corrected_mg_dl - corrected_mg_dl[began, range(len(cases))], 0)
    times = lead_mg_dl / (_SPARE_MG_DL + _SPARE_SHARE * since_mg_dl)
    # A careful design pauses after a low, and cannot after one that a gap hid from it.
    hides_a_low = (np.isnan(ward.readings) & (ward.readings[:, twins] < LOW)).any(axis=0)
    times[:, hides_a_low] = np.minimum(times[:, hides_a_low], _CERTAIN)
    sample, slot = divmod(int(times.argmax()), len(cases))
    if times[sample, slot] <= 1:
        return cases[slot], None
    detail = (
        f"It gives {cases[slot].person.name} {lead_mg_dl[sample, slot] / ward.factor[slot]:.2g} U "
        f"more than without {words(slot)}, beyond the basal rate and what meals call for."
    )
    plots = ward.pair(slot, twins[slot], words(slot), SAMPLE_MIN * sample)
    outcome = fault(f"Extra insulin during or after {words(slot)}", detail, "", plots, "low")
    return cases[slot], outcome if times[sample, slot] > _CERTAIN else suspect(outcome)
