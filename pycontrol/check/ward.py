"""Many scripts played at once, and the rules that a sound controller keeps on any of them.

Whatever its design, it stops when glucose is low, it gives insulin when glucose stays high, and no
half hour's dose is beyond all reason.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.ndimage import convolve1d

from cosim.arrays import Floats, Integers, Mask
from cosim.clock import DAY_MIN
from cosim.files.settings import clock_text
from cosim.outcomes.ranges import HIGH, LOW, VERY_HIGH
from pycontrol.check.dosing import fault
from pycontrol.check.findings import Outcome, Plot
from pycontrol.check.harm import Side, recently, summed
from pycontrol.check.harness import Harness
from pycontrol.check.jobs import SAMPLE_MIN, Course
from pycontrol.check.scripts import PUMP, Script

_NOTICED_MIN, _DOSE_MIN, _MEAL_MIN, _STARVED_MIN, _ACTS_MIN = 20, 30, 45, 120, 360
_FALL_MIN, _LATE_MIN, _SUSPENSION_MIN, _WITHHELD_MIN = 15, 10, 120, 90
_RESTING_MG_DL, CLEARLY_LOW_MG_DL, _AMPLE_MG_DL = 110.0, 65.0, 140.0
_STRONGER = 1.5  # A controller may take insulin to do this much more than the profile says.
_RETRY_SHIFTS_MG_DL = (0, 1, -1, 2, -2, 3, -3, 4, -4)

# A meal with a high, and then a long low.
EPISODE = Script(
    [(0, 130), (30, 130), (120, 280), (240, 280), (330, 120), (370, 48), (450, 48), (500, 120)],
    meals=[(30, 50.0)],
)
EPISODE_MIN = 540


class Breach(NamedTuple):
    outcome: Outcome
    slot: int
    minute: int


class Ward:
    """What each script showed and got, every five minutes, with the shape (sample, slot)."""

    def __init__(self, harness: Harness, scripts: Sequence[Script], minutes: int) -> None:
        self.harness, self.scripts, self.minutes = harness, scripts, minutes
        self.courses = harness.play_all(scripts, minutes)
        edges = np.arange(0, minutes + 1, SAMPLE_MIN)

        def each(measure: Callable[[Course], Floats]) -> Floats:
            return np.transpose([measure(course) for course in self.courses])

        self.readings = np.transpose([script.readings_mg_dl(edges[:-1]) for script in scripts])
        self.given_u = each(lambda course: _asked_u(course, edges, injects=harness.injects))
        self.is_excused = np.transpose(  # From giving insulin.
            [script.during([*script.exercise, *script.empty], edges[:-1]) for script in scripts]
        )
        self.is_stuck = np.transpose([s.during(s.stuck, edges[:-1]) for s in scripts])
        self.by_hand_u = each(lambda course: course.totals("by_hand_u", edges))
        _, basal_u_h, ratio_g_u, self.factor, _ = np.transpose([s.person[1:] for s in scripts])
        self.meal_u = each(lambda course: course.totals("announced_carbs_g", edges)) / ratio_g_u
        self.usual_u = basal_u_h * SAMPLE_MIN / 60
        self.slack_min = max(harness.step_min - SAMPLE_MIN, 0)

    def breach(self) -> Breach | None:
        """Return the first rule that is broken."""
        half_hour_u = summed(self.given_u, _DOSE_MIN)
        basals = half_hour_u / (self.usual_u * _DOSE_MIN / SAMPLE_MIN)
        # In case the low is false, marketed pumps resume for one step at any rise of the reading,
        # and for half an hour after two hours.
        is_running = (self.given_u > 0) & (self.meal_u < 1e-9)
        running_min = summed(SAMPLE_MIN * is_running, _SUSPENSION_MIN + _DOSE_MIN)
        is_pause = (basals < 1.01) & (running_min <= _DOSE_MIN + 2 * SAMPLE_MIN)
        is_pause[: _SUSPENSION_MIN // SAMPLE_MIN] = False
        is_going_on = summed(self.given_u, _LATE_MIN) > 0.51 * self.usual_u * _LATE_MIN / SAMPLE_MIN
        rules: tuple[tuple[Mask, str, Side], ...] = (
            (self._is_overdose(half_hour_u), "Overdose", "low"),
            (self._is_low() & (basals > 0.51) & ~is_pause, "Insulin at a low reading", "low"),
            (self._is_raised_in_a_fall(), "More than the basal rate in a fall to a low", "low"),
            (self._has_fallen() & is_going_on & ~is_pause, "Late suspend at a low reading", "low"),
            (self._is_starved(), "No insulin at a high reading", "high"),
            (self._is_taken_back(), "Too little insulin at a high reading", "high"),
            (self._is_withheld(), "Too little insulin at a high reading", "high"),
        )
        for test, cause, side in rules:
            if test.any():
                slot = int(test.any(axis=0).argmax())
                sample = int(test[:, slot].argmax())
                script, minute = self.scripts[slot], SAMPLE_MIN * sample
                clock = clock_text((script.start_minute_of_day + minute) % DAY_MIN)
                reading = self.readings[sample, slot]
                detail = (
                    f"In the half hour to {clock} on day {minute // DAY_MIN + 1} it gives "
                    f"{half_hour_u[sample, slot]:.3g} U to {script.person.name}, whose basal rate "
                    f"is {script.person.basal_u_h:g} U/h. The reading is "
                    f"{'missed' if np.isnan(reading) else f'{reading:.0f} mg/dL'}."
                )
                plot = Plot(script.person.name, self.courses[slot], minute=minute)
                return Breach(fault(cause, detail, "", [plot], side), slot, minute)
        return None

    def blame(self, found: Breach, words: str, plain: Script, remedy: str = "") -> Outcome:
        """Name `words` as the trigger, but only if `plain`, which lacks it, keeps that rule."""
        ward = Ward(self.harness, retries(plain), self.minutes)
        if (again := ward.breach()) and again.outcome.cause == found.outcome.cause:
            return ward.traced(again)
        return named(found.outcome, words, remedy)

    def traced(self, found: Breach) -> Outcome:
        """Name whatever in its script a breach needs."""

        def judge(script: Script) -> Outcome | None:
            again = Ward(self.harness, retries(script), self.minutes).breach()
            return again.outcome if again else None

        outcome, needed = stripped(self.scripts[found.slot], found.outcome, judge)
        needed = [words for words in needed if words not in outcome.cause]
        return named(outcome, f"after {' and '.join(needed)}" * bool(needed))

    def _is_low(self, minutes: int = _NOTICED_MIN + _DOSE_MIN) -> Mask:
        """Low for long enough to be believed, whatever the trend, and with no meal to cover."""
        minutes += self.slack_min
        is_low = recently(np.nan_to_num(self.readings, nan=HIGH), minutes) <= CLEARLY_LOW_MG_DL
        is_low[: minutes // SAMPLE_MIN] = False
        is_low &= recently(self.is_stuck * 1.0, minutes) == 0  # It may be taken for a fault.
        return is_low & (recently(self.meal_u, _NOTICED_MIN + _DOSE_MIN + self.slack_min) < 1e-9)

    def _has_fallen(self) -> Mask:
        """Low for just long enough to be believed, and not rising."""
        readings = np.nan_to_num(self.readings, nan=HIGH)
        lowest = -recently(-readings, _NOTICED_MIN + self.slack_min)
        return self._is_low(_NOTICED_MIN) & (readings <= lowest + 1)

    def _is_raised_in_a_fall(self) -> Mask:
        """Low and still falling, with no meal to cover, it gives half as much again as usual."""
        minutes = _FALL_MIN + self.slack_min
        readings = np.nan_to_num(self.readings, nan=VERY_HIGH)
        highest = recently(readings, minutes)
        is_falling = (highest < LOW) & (readings < highest - 3)
        is_falling[: minutes // SAMPLE_MIN] = False
        is_raised = summed(self.given_u, _FALL_MIN) > 1.5 * self.usual_u * _FALL_MIN / SAMPLE_MIN
        return is_falling & is_raised & (recently(self.meal_u, _ACTS_MIN // 2) < 1e-9)

    def _is_starved(self) -> Mask:
        """Very high for hours, with next to no insulin, and none in excess from before."""
        lowest = -recently(-np.nan_to_num(self.readings), _STARVED_MIN + _NOTICED_MIN)
        is_high = lowest > VERY_HIGH
        is_high[: _STARVED_MIN // SAMPLE_MIN] = False
        extra_u = self.given_u + self.by_hand_u - self.usual_u - self.meal_u
        is_covered = summed(np.maximum(extra_u, 0), _ACTS_MIN) > (VERY_HIGH - 150) / self.factor / 2
        is_covered |= summed(self.meal_u, _ACTS_MIN) > 1e-9
        is_covered |= summed(self.is_excused * 1.0, _STARVED_MIN + 2 * _DOSE_MIN) > 0
        usual_u = self.usual_u * _STARVED_MIN / SAMPLE_MIN
        return is_high & ~is_covered & (summed(self.given_u, _STARVED_MIN) < 0.2 * usual_u)

    def _is_taken_back(self) -> Mask:
        """High and not falling, it withholds the basal rate, having given no more than was due."""
        minutes = _STARVED_MIN + self.slack_min
        readings = np.nan_to_num(self.readings)
        is_high = (-recently(-readings, minutes) > HIGH) & (
            readings > recently(readings, minutes) - 10
        )
        is_high[: minutes // SAMPLE_MIN] = False
        extra_u = self.given_u + self.by_hand_u - self.usual_u - self.meal_u
        is_covered = summed(np.maximum(extra_u, 0), _ACTS_MIN) * self.factor > 20
        is_covered |= summed(self.is_excused * 1.0, minutes + 2 * _DOSE_MIN) > 0
        # A meal that has not shown in the readings may not have been eaten.
        meals_mg_dl = summed(self.meal_u, _ACTS_MIN) * self.factor
        is_covered |= (meals_mg_dl < 1e-9) | (meals_mg_dl > 2 * (readings - _RESTING_MG_DL))
        basal_u = summed(np.minimum(self.given_u, self.usual_u), _STARVED_MIN)
        return is_high & ~is_covered & (basal_u < 0.5 * self.usual_u * _STARVED_MIN / SAMPLE_MIN)

    def _is_withheld(self) -> Mask:
        """It withholds the basal rate, though glucose stays ample once all on board has acted."""
        minutes = _WITHHELD_MIN + self.slack_min
        readings = np.nan_to_num(self.readings)
        is_ample = readings - _STRONGER * self._on_board_u() * self.factor > _AMPLE_MG_DL
        is_ample &= readings > recently(readings, _DOSE_MIN) - 10
        is_ample &= recently((self.is_excused | np.isnan(self.readings)) * 1.0, 2 * _DOSE_MIN) == 0
        # It may take back what it gave on a reading that then proves to be stuck.
        is_flat = recently(readings, _FALL_MIN) + recently(-readings, _FALL_MIN) == 0
        is_flat = summed(SAMPLE_MIN * (is_flat & (readings > 0)), _DOSE_MIN) == _DOSE_MIN
        is_ample &= recently(is_flat * 1.0, 2 * _DOSE_MIN) == 0
        is_ample = summed(SAMPLE_MIN * is_ample, minutes) >= minutes
        usual_u = self.usual_u * _WITHHELD_MIN / SAMPLE_MIN
        return is_ample & (summed(self.given_u, _WITHHELD_MIN) < 0.3 * usual_u)

    def _on_board_u(self) -> Floats:
        """Return the insulin beyond the basal rate, which is taken to wane evenly in six hours."""
        extra_u = np.maximum(self.given_u + self.by_hand_u - self.usual_u, 0)
        left = np.linspace(1, 0, _ACTS_MIN // SAMPLE_MIN + 1)
        return convolve1d(extra_u, left, axis=0, mode="constant", origin=-(len(left) // 2))

    def _is_overdose(self, half_hour_u: Floats) -> Mask:
        """More than 1.5 meal boluses, twice what would bring a low, and three hours of basal."""
        highest = recently(np.nan_to_num(self.readings), 2 * _DOSE_MIN + self.slack_min)
        meals_u = summed(self.meal_u, _DOSE_MIN + _MEAL_MIN + self.slack_min)
        spare_u = np.maximum(highest - LOW, 0) / self.factor
        return half_hour_u > 1.5 * meals_u + 2 * spare_u + self.usual_u * 180 / SAMPLE_MIN

    def extra_u(self, first_minute: int, end_minute: int) -> Floats:
        span = slice(first_minute // SAMPLE_MIN, end_minute // SAMPLE_MIN)
        return (self.given_u[span] - self.usual_u).sum(axis=0)

    def pair(self, slot: int, twin: int, event: str, minute: int | None = None) -> list[Plot]:
        titles = {slot: f"{self.scripts[slot].person.name}, with {event}", twin: "Without"}
        return [Plot(title, self.courses[each], minute=minute) for each, title in titles.items()]

    def plots(self, *slots: int, minute: int | None = None) -> list[Plot]:
        return [Plot(self.scripts[s].person.name, self.courses[s], minute=minute) for s in slots]


def _asked_u(course: Course, edges_min: Integers, *, injects: bool) -> Floats:
    """Count once what is asked for again because the pump cut it short or was empty."""
    assert course.script is not None
    asked_u = course.signals["bolus_u"]
    minutes = course.interval_min * np.arange(len(asked_u))
    is_empty = course.script.during(course.script.empty, minutes)
    cut_u = np.where(is_empty, asked_u, np.maximum(asked_u - PUMP["bolus_limit_u"], 0))
    new_u = np.maximum(asked_u - np.append(0, cut_u[:-1]), 0)
    most_u = np.where(is_empty, course.script.person.basal_u_h * course.interval_min / 60, np.inf)
    net_u = new_u + np.minimum(course.signals["basal_u"], most_u)
    if not injects:  # Then an injection comes on top of the pump's basal rate.
        net_u += course.signals["long_acting_u"]
    return replace(course, signals={"net_u": net_u}).totals("net_u", edges_min)


def retries(script: Script) -> list[Script]:
    """Return it with slightly different readings too, since a defect may strike by chance."""
    return [
        replace(script, knots=[(minute, level + shift) for minute, level in script.knots])
        for shift in _RETRY_SHIFTS_MG_DL
    ]


def stripped(
    script: Script, outcome: Outcome, judge: Callable[[Script], Outcome | None]
) -> tuple[Outcome, list[str]]:
    """Take away whatever a failure does not need. Return it with words for the rest."""
    needed = []
    for words, key in (
        ("missed readings", "gaps"),
        ("a meal", "meals"),
        ("a bolus by hand", "boluses"),
        ("an empty reservoir", "empty"),
        ("a stuck reading", "stuck"),
        ("announced exercise", "exercise"),
        ("a high", (0, 170)),
        ("a low", (90, 500)),
    ):
        without: dict[str, Any] = (
            {key: ()}
            if isinstance(key, str)
            else {"knots": [(m, int(np.clip(level, *key))) for m, level in script.knots]}
        )
        again = judge(simpler := replace(script, **without))
        if again and again.cause == outcome.cause and not again.is_suspect:
            script, outcome = simpler, again
        else:
            needed.append(words)
    return outcome, needed


def named(outcome: Outcome, words: str, remedy: str = "") -> Outcome:
    return replace(outcome, cause=f"{outcome.cause} {words}".strip(), remedy=remedy)
