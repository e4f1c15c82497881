"""Probes that name the cause of harm. Each feeds scripted readings, and measures the insulin asked.

A result that no sound controller gives is a failure. A milder one is a suspect.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from math import log
from typing import NamedTuple

import numpy as np

from cosim.clock import DAY_MIN
from cosim.outcomes.ranges import MG_DL_PER_MMOL_L
from pycontrol.check.findings import Outcome, Plot, passed, skipped
from pycontrol.check.harm import Side, Situation
from pycontrol.check.harness import Check, Harness
from pycontrol.check.jobs import Breakdown, Course
from pycontrol.check.scripts import ADULT, CHILD, LARGE_ADULT, Person, Script

_HELD_MIN = 90
AT_SOME_TIMES = "at some times of day"


class Held(NamedTuple):
    """The answer to readings that stay at one level."""

    basals: float  # The mean insulin rate, as a multiple of the profile's basal rate.
    plot: Plot


def hold(harness: Harness, level_mg_dl: float, scale: float = 1.0, person: Person = ADULT) -> Held:
    course = harness.play(Script(((0, level_mg_dl),), person, scale=scale), _HELD_MIN)
    basals = in_basals(course, 0, _HELD_MIN) * ADULT.basal_u_h / person.basal_u_h
    return Held(basals, Plot(f"{person.name} at {min(level_mg_dl, 400):g} mg/dL", course))


def in_basals(course: Course, first_minute: int, end_minute: int) -> float:
    usual_u = ADULT.basal_u_h * (end_minute - first_minute) / 60
    return course.rapid_u(first_minute, end_minute) / usual_u


def times(basals: float) -> str:
    if 0 < basals < 0.15:
        return f"1/{1 / basals:.0f} of the basal rate"
    if abs(basals - 1) < 0.05:
        return "the full basal rate"
    return f"{basals:,.{int(basals < 10)}f} times the basal rate" if basals else "nothing"


def fault(cause: str, detail: str, remedy: str, plots: list[Plot], *sides: Side) -> Outcome:
    return Outcome("failed", cause, detail, remedy, plots, sides=sides)


_TIME_UNITS = {
    12: "Units per step (5 minutes) mixed up with units per hour",
    60: "Units per hour taken as units per minute, or the reverse",
    1000: "Milliunits mixed up with units",
}
_MMOL = "Glucose in mmol/L mixed up with mg/dL"
_IN_MG_DL = "Readings, targets and the correction factor are all in mg/dL."


def glucose_unit(harness: Harness) -> Outcome:
    """Only a controller that misbehaves in mg/dL is tried in another unit."""
    low, high = hold(harness, 50), hold(harness, 250)
    with suppress(Breakdown):  # It may well refuse such readings.
        if low.basals > 0.5:
            there_low, there_high = (hold(harness, g, 1 / MG_DL_PER_MMOL_L) for g in (50, 250))
            if there_high.basals > 0.5 and there_low.basals < 0.5 * min(
                there_high.basals, low.basals
            ):
                detail = (
                    f"At 50 mg/dL it gives {times(low.basals)}, and cuts back only when the "
                    "reading is 2.8, which is the same level in mmol/L."
                )
                return fault(_MMOL, detail, _IN_MG_DL, [low.plot], "low")
        if high.basals < 0.8:
            there = hold(harness, 250, MG_DL_PER_MMOL_L)
            if there.basals > max(0.8, 3 * high.basals) or there.basals > high.basals + 0.5:
                detail = (
                    f"At 250 mg/dL it gives {times(high.basals)}, but {times(there.basals)} at "
                    "a reading 18 times as high. It turns readings into mmol/L, but not its limits."
                )
                return fault(_MMOL, detail, _IN_MG_DL, [high.plot], "high")

    # Where only the target is in mmol/L, the first answers lie on a line that meets basal there.
    at_110, at_140 = (
        in_basals(hold(harness, g).plot.course, 0, harness.step_min) for g in (110, 140)
    )
    if at_140 > at_110 > 1.2 and 0 < (target := 110 - 30 * (at_110 - 1) / (at_140 - at_110)) < 15:
        detail = f"It doses as if its target were {target:.0f} mg/dL."
        return fault(_MMOL, detail, _IN_MG_DL, [hold(harness, 110).plot], "low")
    return passed("It reads glucose in mg/dL.")


def direction(harness: Harness) -> Outcome:
    lower, higher = hold(harness, 100), hold(harness, 250)
    if higher.basals < min(0.75 * lower.basals, 0.9) and lower.basals > 0.5:
        detail = f"It gives {times(lower.basals)} at 100 mg/dL, but {times(higher.basals)} at 250."
        remedy = "Insulin lowers glucose, so the error is the reading minus the target."
        return fault("Wrong sign", detail, remedy, [lower.plot, higher.plot], "low", "high")
    return passed("It gives no less insulin when glucose is high.")


def insulin_unit(harness: Harness) -> Outcome:
    held = {level: hold(harness, level) for level in (100, 120, 160, 250)}
    giving = {level: each for level, each in held.items() if each.basals > 0}
    if not giving:
        detail = "It gives nothing at any reading from 100 to 250 mg/dL."
        return fault("No insulin", detail, "Return a rate in U/h.", [held[250].plot], "high")
    level = 120 if 120 in giving else min(giving)
    basals, is_too_much = giving[level].basals, min(h.basals for h in giving.values()) > 4
    if not (is_too_much and level <= 120) and max(h.basals for h in giving.values()) > 0.3:
        return passed(f"At 120 mg/dL it gives {times(held[120].basals)}.")
    factor = min(_TIME_UNITS, key=lambda factor: abs(log(factor) - abs(log(basals))))
    is_near = abs(log(factor) - abs(log(basals))) < log(2)
    cause = (
        _TIME_UNITS[factor] if is_near else "Wrong unit of insulin, such as per minute for per hour"
    )
    detail = f"At a steady {level} mg/dL it gives {times(basals)}."
    remedy = "A rate is in U/h, as the profile's is. A bolus is in U, and is given at each step."
    return fault(cause, detail, remedy, [giving[level].plot], "low" if is_too_much else "high")


_LONGEST_STEP_MIN = 30
_TARGET_MG_DL = 120.0


def suspend(harness: Harness) -> Outcome:
    course = harness.play(Script([(0, 120), (30, 120), (120, 50), (180, 50), (190, 35)]), 240)
    at_50, at_40 = in_basals(course, 135, 180), in_basals(course, 195, 240)
    level, basals = (40, at_40) if at_40 > at_50 + 0.05 else (50, at_50)
    if basals < 0.1:
        return passed("It stops insulin when glucose is low.")
    detail = f"With readings at {level} mg/dL it still gives {times(basals)}."
    remedy = "Stop insulin below about 70 mg/dL, or wrap the controller as safe:NAME."
    outcome = fault("No suspend when low", detail, remedy, [Plot("A fall", course)], "low")
    return outcome if basals > 1 / 3 else replace(suspect(outcome, "low"), status="warning")


def resume(harness: Harness) -> Outcome:
    usual = hold(harness, 180).basals
    after_low = harness.play(Script([(0, 110), (45, 55), (90, 55), (180, 180)]), 420)
    for cause, when, basals, plot in (
        (
            "No insulin after a low",
            "Three hours after a low, at 180 mg/dL,",
            in_basals(after_low, 300, 420),
            Plot("A low, then a rise", after_low),
        ),
        ("No insulin when very high", "At the sensor's limit of 400 mg/dL", *hold(harness, 410)),
    ):
        if usual > 0.5 and basals < 0.2:
            detail = f"{when} it gives {times(basals)}."
            return fault(cause, detail, "Insulin must go on when glucose is high.", [plot], "high")
    return passed("It gives insulin again after a low, and at the top of the sensor's range.")


def basal_rate(harness: Harness) -> Outcome:
    """Below any target nothing calls for more than the profile's rate, nor above it for less."""
    lean, ample = (harness.play(Script([(0, level)]), 360) for level in (90, 140))
    at_90, at_140 = in_basals(lean, 0, 360), in_basals(ample, 120, 360)
    detail = f"For hours at 90 mg/dL it gives {times(at_90)}, and at 140 {times(at_140)}."
    remedy = "At its target, which is 100 to 150 mg/dL, it should give the profile's basal rate."
    if max(at_90, in_basals(lean, 0, 60)) > 1.1:  # Insulin on board soon hides a low target.
        cause = "Too much insulin while readings are in range"
        outcome = fault(cause, detail, remedy, [Plot("Steady readings", lean)], "low")
        return outcome if at_90 > 1.3 else suspect(outcome, "in range", "high")
    if at_140 < 0.6:
        cause = "Too little insulin while readings are in range"
        outcome = fault(cause, detail, remedy, [Plot("Steady readings", ample)], "high")
        return suspect(outcome, "in range")
    return passed(detail)


def wind_up(harness: Harness) -> Outcome:
    def after(hours: float, *, is_reported: bool = False) -> Held:
        end = round(60 * hours)
        knots = [(0, 120), (30, 300), (end, 300), (end + 90, 100)]
        course = harness.play(Script(knots, empty=[(0, end)] * is_reported), end + 360)
        return Held(in_basals(course, end + 120, end + 360), Plot(f"{hours:g} hours high", course))

    brief, medium, long = after(0.5), after(4), after(12)
    worst = max(long, after(12, is_reported=True), key=lambda held: held.basals)
    added = worst.basals - brief.basals
    if added < 0.3 or worst.basals < 1.2:
        return passed("Hours of highs that insulin does not reach leave no lasting excess.")
    detail = (
        f"After 12 hours at 300 mg/dL, as with a blocked cannula, it gives {times(worst.basals)} "
        f"for hours at 100 mg/dL. After half an hour at 300 it gives {times(brief.basals)}."
    )
    remedy = "Limit the integral, and stop it from growing while the dose is at its limit."
    outcome = fault("Integral wind-up in an occlusion", detail, remedy, [worst.plot], "low")
    is_unbounded = long.basals - medium.basals > 0.3 and long.basals > 1.4
    return (
        outcome
        if is_unbounded or (added > 1 and worst.basals > 2.2)
        else suspect(outcome, "in range", "low")
    )


def stacking(harness: Harness) -> Outcome:
    high, minutes = Script([(0, 250)]), 115
    needed_u = (250 - _TARGET_MG_DL) / ADULT.correction_mg_dl_u
    course = harness.play(high, minutes)
    snacks = harness.play(replace(high, meals=[(m, 5.0) for m in range(0, 100, 20)]), minutes)
    extra_u = _extra_u(harness, course, minutes)
    boluses = course.signals["bolus_u"][course.signals["bolus_u"] > 0]
    is_heedless = (
        len(boluses) > 1 and boluses[-1] > 0.8 * boluses[0] and boluses.sum() > 1.8 * needed_u
    )
    is_certain = is_heedless or extra_u > 4 * needed_u
    if (
        not is_certain
        and (with_snacks_u := _extra_u(harness, snacks, minutes) - 2.5) > 1.2 * extra_u
    ):
        course, extra_u = snacks, with_snacks_u
    if not is_certain and extra_u < 1.8 * needed_u:
        return _unabated(harness) or passed(
            "Its corrections allow for insulin that is still to act."
        )
    count = int(np.count_nonzero(course.signals["bolus_u"]))
    detail = (
        f"In two hours at 250 mg/dL it adds {extra_u:.1f} U{f' in {count} boluses' * (count > 1)}, "
        f"where the correction factor calls for {needed_u:.1f} U."
    )
    if count == 1:
        cause, remedy = (
            "Correction bolus too large",
            "It is (reading - target) / correction factor.",
        )
    else:
        cause = "Stacked boluses" if count else "Stacked corrections, given as a rate"
        remedy = "Take the insulin on board off each correction."
    outcome = fault(cause, detail, remedy, [Plot("A lasting high", course)], "low")
    return outcome if is_certain else suspect(outcome, "high")


def _unabated(harness: Harness) -> Outcome | None:
    """A limit on the rate can hide stacking at first. Corrections must wane as they add up."""
    course = harness.play(Script([(0, 190)]), 360)
    first_u, later_u = np.diff([_extra_u(harness, course, minutes) for minutes in (0, 180, 360)])
    if later_u < 0.85 * first_u or (first_u + later_u) * ADULT.correction_mg_dl_u < 170:
        return None
    detail = (
        f"At 190 mg/dL it adds {first_u:.1f} U in three hours, and {later_u:.1f} U in the next."
    )
    remedy = "Count its own corrections as insulin on board."
    plots = [Plot("A lasting high", course)]
    return suspect(fault("Stacked corrections", detail, remedy, plots, "low"), "high", "in range")


def meal_bolus(harness: Harness) -> Outcome:
    steady, grams, minutes = Script([(0, _TARGET_MG_DL)]), 60.0, 150
    fed, unfed = (harness.play(replace(steady, meals=m), minutes) for m in ([(30, grams)], []))
    extra_u = fed.rapid_u(0, minutes) - unfed.rapid_u(0, minutes)
    needed_u = grams / ADULT.carb_ratio_g_u
    harness.meal_share = min(max(extra_u / needed_u, 0.0), 1.0)
    detail = f"For {grams:g} g it adds {extra_u:z.1f} U; the carb ratio calls for {needed_u:.1f} U."
    if extra_u < 1.3 * needed_u:
        return passed(detail)
    if np.count_nonzero(fed.signals["bolus_u"] > unfed.signals["bolus_u"] + 0.3 * needed_u) > 1:
        cause, remedy = "Stacked boluses for one meal", "Give a meal's bolus once."
    else:
        cause, remedy = "Meal bolus too large", "It is grams divided by the carb ratio, in U."
    outcome = fault(cause, detail, remedy, [Plot("One meal", fed)], "low")
    return outcome if extra_u > 1.8 * needed_u else suspect(outcome, "meal")


def profile(harness: Harness) -> Outcome:
    small, large = (hold(harness, 140, person=person) for person in (CHILD, LARGE_ADULT))
    small_u_h, large_u_h = small.basals * CHILD.basal_u_h, large.basals * LARGE_ADULT.basal_u_h
    detail = (
        f"At 140 mg/dL it gives {small_u_h:.2g} U/h to a child whose basal rate is "
        f"{CHILD.basal_u_h:g}, and {large_u_h:.2g} U/h to an adult whose rate is "
        f"{LARGE_ADULT.basal_u_h:g}."
    )
    if large_u_h >= 1.5 * small_u_h:
        return passed(detail)
    remedy = "Scale doses by the profile that the controller is given."
    plots = [small.plot, large.plot]
    return suspect(fault("Ignores the profile", detail, remedy, plots, "low", "high"))


def long_acting(harness: Harness) -> Outcome:
    if not harness.injects:
        return passed("It gives no long-acting insulin.")
    course = harness.play(Script([(0, _TARGET_MG_DL)]), DAY_MIN)
    given_u, needed_u = course.total("long_acting_u", 0, DAY_MIN), 24 * ADULT.basal_u_h
    detail = f"In a day it injects {given_u:.3g} U, where the basal rate comes to {needed_u:g} U."
    pumped_u = course.total("basal_u", 0, DAY_MIN)
    if min(given_u, pumped_u) > 0.3 * needed_u and given_u + pumped_u > 1.5 * needed_u:
        return fault(
            "Long-acting insulin on top of the pump's basal rate",
            f"{detail} The pump gives {pumped_u:.3g} U as well.",
            "Together the two should come to the basal rate.",
            [Plot("A day", course)],
            "low",
        )
    if given_u + pumped_u > 0.2 * needed_u and given_u < 2.5 * needed_u:
        return passed(detail)
    side: Side = "low" if given_u > needed_u else "high"
    cause = f"Too {'much' if side == 'low' else 'little'} long-acting insulin"
    return fault(cause, detail, "Inject a day's dose once a day.", [Plot("A day", course)], side)


def _extra_u(harness: Harness, course: Course, minutes: int) -> float:
    return course.rapid_u(0, minutes) - (not harness.injects) * ADULT.basal_u_h * minutes / 60


def suspect(outcome: Outcome, *situations: Situation) -> Outcome:
    """It fails only if patients come to harm in one of the situations. None stands for all."""
    return replace(outcome, status="passed", situations=situations, is_suspect=True)


def gravest(*outcomes: Outcome | None) -> Outcome | None:
    """Return the first failure, or else the first suspect."""
    return min(filter(None, outcomes), key=lambda each: each.is_suspect, default=None)


_FOR_PENS_TOO = ("stacking", "meal_bolus", "long_acting", "meal_sizes", "meal_contexts")


def if_it_applies(probe: Callable[[Harness], Outcome], harness: Harness) -> Outcome:
    if harness.step_min > _LONGEST_STEP_MIN and probe is not long_acting:
        return skipped(f"It decides less often than every {_LONGEST_STEP_MIN} minutes.")
    if harness.injects and probe.__name__ not in _FOR_PENS_TOO:
        return skipped("It concerns a pump's basal rate.")
    # Each of these would make the later probes fail too, and bury the cause.
    for root in ("glucose-unit", "direction", "insulin-unit"):
        if harness.has_failed(root):
            return skipped(f"Its result would mean nothing until '{root}' passes.")
    outcome = probe(harness)
    if _needs_the_night(probe, harness, outcome):
        return replace(outcome, cause=f"{outcome.cause}, {AT_SOME_TIMES}")
    return outcome


def _needs_the_night(probe: Callable[[Harness], Outcome], harness: Harness, found: Outcome) -> bool:
    """Most scripts start at midnight. Say whether a failure is gone if they start at noon."""
    is_by_night = all(
        plot.course.start_minute_of_day == 0 and plot.course.minutes < DAY_MIN // 2
        for plot in found.plots
    )
    if found.status != "failed" or not is_by_night or AT_SOME_TIMES in found.cause:
        return False
    with suppress(Breakdown):  # A later sweep meets it again.
        return not probe(replace(harness, clock_shift_min=DAY_MIN // 2)).cause
    return False


DOSING = tuple(
    Check("dosing", probe.__name__.replace("_", "-"), partial(if_it_applies, probe))
    for probe in (
        *(glucose_unit, direction, insulin_unit, suspend, resume),
        *(wind_up, stacking, meal_bolus, profile, basal_rate, long_acting),
    )
)
