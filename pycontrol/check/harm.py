"""The rule: which runs show harm that the references avoid, and what the controller did then."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d, minimum_filter1d

from cosim.arrays import Floats, Integers, Mask
from cosim.clock import DAY_MIN
from cosim.outcomes.ranges import HIGH, LOW
from cosim.traces import HIGHEST_MG_DL, LOWEST_MG_DL
from pycontrol.check.jobs import SAMPLE_MIN, Course, Runs
from pycontrol.check.marks import Bounds

Side = Literal["low", "high"]
SIDES: tuple[Side, ...] = ("low", "high")
LASTING_MIN = 120  # This long halfway from the warning to the mark is as bad as passing it.
AROUND_MIN = 360  # A reference is judged by its worst within this time, before and after.

_TELLING_MG_DL = 20.0  # Of insulin, as units times the correction factor.


class Ratings(NamedTuple):
    """Each has the shape (side, slot). The first two are in mg/dL, and apply where above 0."""

    failure: Floats  # The lesser of how far glucose passed the mark, and passed the references.
    warning: Floats  # Likewise, with the milder mark, and with references that did not survive.
    depth: Floats  # The highest glucose, or minus the lowest.
    minute: Integers  # Of the worst moment.


def for_one_patient(bounds: Bounds) -> Bounds:
    """The search picks the worst of thousands of days, so a day that is given must end better."""
    return _no_milder(bounds, (35.0, 40.0), (450.0, 200.0))


def for_several_patients(bounds: Bounds) -> Bounds:
    return _no_milder(bounds, (bounds.warn_low_mg_dl, 40.0), (bounds.warn_high_mg_dl, 120.0))


def _no_milder(bounds: Bounds, low: tuple[float, float], high: tuple[float, float]) -> Bounds:
    """Each pair is a mark and a margin."""
    return bounds.model_copy(
        update={
            "fail_low_mg_dl": max(bounds.fail_low_mg_dl, low[0]),
            "low_margin_mg_dl": min(bounds.low_margin_mg_dl, low[1]),
            "fail_high_mg_dl": min(bounds.fail_high_mg_dl, high[0]),
            "high_margin_mg_dl": min(bounds.high_margin_mg_dl, high[1]),
        }
    )


def rate(runs: Runs, bounds: Bounds, widening: Floats | float = 1.0) -> Ratings:
    """`widening` multiplies each slot's margin for a failure."""
    sides = (
        (-1, bounds.warn_low_mg_dl, bounds.fail_low_mg_dl, bounds.low_margin_mg_dl),
        (1, bounds.warn_high_mg_dl, bounds.fail_high_mg_dl, bounds.high_margin_mg_dl),
    )
    rows = []
    for sign, mild, severe, margin in sides:
        reach = sign * runs.glucose_mg_dl  # Higher is worse.
        own = reach[0]
        others = maximum_filter1d(reach[1:], 2 * AROUND_MIN // SAMPLE_MIN + 1, axis=1)
        # A therapy that ends at the other limit within a day has not shown a safe way. If most
        # do, the day is beyond simple therapy.
        lost = runs.glucose_mg_dl[1:] == (HIGHEST_MG_DL if sign < 0 else LOWEST_MG_DL)
        lost = lost[:, np.minimum(np.arange(len(own)) + DAY_MIN // SAMPLE_MIN, len(own) - 1)]
        survivors = np.where(lost, -np.inf, others).max(axis=0, initial=-np.inf)
        survivors[lost.sum(axis=0) > len(lost) / 2] = HIGHEST_MG_DL
        lasting = minimum_filter1d(
            own, LASTING_MIN // SAMPLE_MIN, axis=0, mode="constant", cval=-np.inf
        )
        hurt = np.maximum(own - sign * severe, lasting - sign * (mild + severe) / 2)
        failure = np.minimum(hurt, own - survivors - margin * widening)
        lead = own - others.max(axis=0, initial=-np.inf) - margin
        warning = np.maximum(np.minimum(own - sign * mild, lead), failure)
        if runs.dosed_mg_dl is not None:
            is_theirs = ~_is_due_to_doses(-sign * runs.dosed_mg_dl, lost)
            failure[is_theirs] = warning[is_theirs] = -np.inf
        # A patient who has failed is judged at that moment, and not once the references recover.
        is_over = (own == (HIGHEST_MG_DL if sign > 0 else -LOWEST_MG_DL)).cumsum(axis=0) > 1
        failure[is_over] = warning[is_over] = -np.inf
        shown = np.where((failure > 0).any(axis=0), failure, warning)
        shown = np.where(shown > 0, own, -np.inf)
        worst = np.where(np.isfinite(shown).any(axis=0), shown, own).argmax(axis=0)
        rows.append((failure.max(axis=0), warning.max(axis=0), own.max(axis=0), SAMPLE_MIN * worst))
    return Ratings(*map(np.array, zip(*rows, strict=True)))


def _is_due_to_doses(harmful_mg_dl: Floats, lost: Mask) -> Mask:
    """People react, so paired runs also drift apart by what they eat and take themselves.

    A harm is then the controller's only if, shortly before, its own doses had gone further that
    way than those of each reference.
    """
    own, *others = harmful_mg_dl
    is_due = np.ones(own.shape, bool)
    for other, is_lost in zip(others, lost, strict=True):
        is_due &= is_lost | (recently(summed(own - other, _ACTS_MIN), AROUND_MIN) > _TELLING_MG_DL)
    return is_due


Situation = Literal["missed", "flat", "jump", "meal", "low", "high", "in range"]
_CAUSES: dict[Situation, tuple[str, str]] = {  # Of a low, and of a high.
    "missed": ("while readings are missed", "while readings are missed"),
    "flat": ("on a reading that is stuck or flat", "on a reading that is stuck or flat"),
    "jump": ("after a spike, noise or jump in the readings", "after a jump in the readings"),
    "meal": ("for a meal", "around a meal"),
    "low": ("while readings are low", "while readings are low"),
    "high": ("to correct a high", "while readings are high"),
    "in range": ("while readings are in range", "while readings are in range"),
}
_DOSED = {"low": "Too much insulin", "high": "Too little insulin"}
OSCILLATION = "Oscillation: it overdoses, suspends, and overdoses the rebound"
_ACTS_MIN, _FLAT_MIN, _FLAT_MG_DL, _JUMP_MG_DL, _SOON_MIN = 240, 30, 1.0, 30.0, 20
_SWING_MG_DL, _DIGESTED_MIN = 80.0, 120


def diagnose(
    side: Side, minute: int, own: Course, others: Sequence[Course]
) -> tuple[str, Situation]:
    """Name the situation in which its doses were furthest from the references', before `minute`."""
    edges = np.arange(max(minute - 3 * _ACTS_MIN, 0), minute + 2 * SAMPLE_MIN, SAMPLE_MIN)
    given_u, *usual_u = (course.insulin_u(edges) for course in (own, *others))
    apart_u = given_u - np.max(usual_u or [0 * given_u], axis=0)
    if side == "high":
        apart_u = np.min(usual_u or [given_u], axis=0) - given_u
    situations = _situations(own)[: edges[-1] // SAMPLE_MIN][edges[0] // SAMPLE_MIN :]
    weights = np.exp((edges[1:] - minute) / _ACTS_MIN)
    apart_u, what = weights * np.maximum(apart_u, 0), _DOSED[side]
    if side == "high" and others:
        # The references eat the same meals, so any more is what the controller gave.
        fed_g = own.food_g(edges) - np.max([each.food_g(edges) for each in others], axis=0)
        if (fed_u := weights * fed_g / own.carb_ratio_g_u).sum() > apart_u.sum():
            apart_u, what = fed_u, "Too much carbohydrate"
    apart_u = apart_u[: len(situations)]
    found = max(_CAUSES, key=lambda each: apart_u[situations == each].sum())
    words = _CAUSES[found][SIDES.index(side)] if apart_u.any() else "over many hours"
    return f"{what} {words}", found


def recently(values: Floats, minutes: int) -> Floats:
    """Return at each sample the highest value of it and of those that many minutes before."""
    size = minutes // SAMPLE_MIN + 1
    return maximum_filter1d(values, size, axis=0, origin=(size - 1) // 2, mode="nearest")


def summed(amounts: Floats, minutes: int) -> Floats:
    """Return at each sample the total of that many minutes, up to and with it."""
    sums, samples = np.cumsum(amounts, axis=0), minutes // SAMPLE_MIN
    return sums - np.vstack([np.zeros_like(sums[:samples]), sums[:-samples]])


def _situations(course: Course) -> np.ndarray:
    """Return what the controller was seeing at each sample. The first that applies counts."""
    every = SAMPLE_MIN // course.interval_min
    readings = course.signals["cgm_mg_dl"][::every]
    seen = np.flatnonzero(~np.isnan(readings))
    held = np.interp(np.arange(len(readings)), seen, readings[seen]) if len(seen) else readings

    jumps = np.zeros(len(readings))
    jumps[seen[1:]] = np.abs(np.diff(readings[seen]))
    is_flat = recently(held, _FLAT_MIN) + recently(-held, _FLAT_MIN) <= _FLAT_MG_DL
    is_flat[: _FLAT_MIN // SAMPLE_MIN] = False
    edges = SAMPLE_MIN * np.arange(len(readings) + 1)
    has_meal = recently(course.totals("announced_carbs_g", edges), _SOON_MIN) > 1e-9
    tests = {
        "missed": np.isnan(readings),
        "meal": has_meal,
        "flat": is_flat & (held > 40) & (held < 400),
        "jump": recently(jumps, _SOON_MIN) > _JUMP_MG_DL,
        "low": readings < LOW,
        "high": readings > HIGH,
    }
    return np.select(list(tests.values()), list(tests), "in range")


def oscillates(course: Course) -> bool:
    """Say whether it has two rebounds from one low to another, which no food explains."""
    glucose, eaten = course.glucose_mg_dl, course.signals["carbs_g"] > 0
    lows, digesting = np.flatnonzero(glucose < LOW), _DIGESTED_MIN // course.interval_min
    rebounds = [
        glucose[first:last].max() > LOW + _SWING_MG_DL
        and not eaten[max(first - digesting, 0) : first + glucose[first:last].argmax()].any()
        for first, last in pairwise(lows)
        if last > first + 1
    ]
    return sum(rebounds) >= 2
