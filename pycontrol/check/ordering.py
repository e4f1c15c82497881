"""Sweeps of one rule: lower glucose is never a reason for more insulin, in minutes or in weeks."""

from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from cosim.clock import DAY_MIN
from pycontrol.check.dosing import fault
from pycontrol.check.findings import Outcome, passed
from pycontrol.check.harm import Side
from pycontrol.check.harness import Harness
from pycontrol.check.jobs import SAMPLE_MIN
from pycontrol.check.scripts import Script
from pycontrol.check.ward import Ward, named

_TURN_MIN, _EARLY_MIN, _TREND_MIN = 60, 30, 330
_SLOPES = (1.0, 2.0, 3.0)  # In mg/dL a minute.
_MOST_SHORT_STEPS, _MOST_OVER_STEPS = 1.2, 6.0  # Each step is five minutes of the basal rate.


def _ramp(level: float, to: float, slope: float) -> Script:
    return Script([(_TURN_MIN, level), (_TURN_MIN + round(abs(to - level) / slope), to)])


def trends(harness: Harness) -> Outcome:
    levels = (85, 90, 95, 100, 105, 110, 120, 140, 180, 240)
    starts = list(product(levels, _SLOPES))
    rises = [_ramp(level, level + 150, slope) for level, slope in starts]
    falls = [_ramp(level, 50, slope) for level, slope in starts]
    steady = [Script([(0, level)]) for level, _ in starts]
    cases = [
        *(("in a rise", script) for script in rises),
        *(("in a fall", script) for script in falls),
        *(("at steady readings", script) for script in steady),
        ("in a slow fall", _ramp(100, 50, 0.3)),
        ("in a fall from a high", _ramp(380, 50, 3.0)),
        *(
            ("as it rises", Script([(0, 100), (40, 40), (80, 40), (80 + 60 / slope, 100)]))
            for slope in (0.3, 0.4, 0.5)
        ),
    ]
    ward = Ward(harness, [script for _, script in cases], _TREND_MIN)
    given_u = ward.given_u[_TURN_MIN // SAMPLE_MIN :, : 3 * len(starts)] / ward.usual_u[0]
    rising, falling, level = np.split(np.cumsum(given_u, axis=0), 3, axis=1)
    # In a rise only the basal rate is due, since a correction may wait.
    basal = np.minimum(level, np.arange(1, len(level) + 1)[:, None])
    short = (basal - rising)[: _EARLY_MIN // SAMPLE_MIN].max(axis=0)
    over = (falling - level).max(axis=0)
    for first, apart, words, how, most in (
        (0, short, "rise", "less", _MOST_SHORT_STEPS),
        (len(starts), over, "fall", "more", _MOST_OVER_STEPS),
    ):
        if apart[case := int(apart.argmax())] > most:
            detail = (
                f"As readings {words} from {starts[case][0]} mg/dL it gives "
                f"{apart[case] * ward.usual_u[0]:.2f} U {how} than if they stay there."
            )
            cause = f"Wrong sign of the trend: {how} insulin in a {words}"
            plots = ward.pair(first + case, 2 * len(starts) + case, f"a {words}")
            remedy = "The trend is the newer reading minus the older."
            return fault(cause, detail, remedy, plots, "low", "high")

    if found := ward.breach():
        words = cases[found.slot][0]
        return named(found.outcome, words * (words not in found.outcome.cause))
    return passed("A rise brings no less insulin, and a fall no more. It stops in time for a low.")


_DAYS, _GROWTH, _DECLINE = 22, 1.2, 0.7
_LEAST_SHARE = 0.7  # Of what the profile calls for. It may grow freely from less.
_MEALS = [(420, 60.0), (780, 60.0), (1140, 60.0)]  # With the basal rate, nearly the daily dose.
_LEAN = Script([(0, 100)], meals=_MEALS)
_DIP = [(120, 100), (170, 52), (230, 52), (290, 100)]
_RICH = Script([(420, 160), (500, 260), (680, 260), (800, 160)], meals=_MEALS)
_LEAN_DAYS: tuple[tuple[str, dict[str, Any]], ...] = (
    ("no high", {}),
    ("a low", {"knots": _DIP}),
    ("a low after a meal", {"knots": [(minute + 360, level) for minute, level in _DIP]}),
    ("a low and a rebound", {"knots": [*_DIP, (330, 190), (340, 190), (390, 100)]}),
    ("missed readings", {"gaps": [(60, 240), (900, 910)]}),
    ("announced exercise", {"exercise": [(900, 1020)]}),
    ("a bolus by hand", {"boluses": [(900, 1.0)]}),
    ("an empty reservoir", {"empty": [(900, 990)]}),
)


def adaptation(harness: Harness) -> Outcome:
    """Weeks without highs must not raise its doses, nor weeks without lows lower them."""
    half = _DAYS // 2
    turning = Script(
        [
            (day * DAY_MIN + minute, level)
            for day in range(_DAYS)
            for minute, level in (_RICH.knots if day < half else _DIP)
        ],
        meals=[(day * DAY_MIN + minute, grams) for day in range(_DAYS) for minute, grams in _MEALS],
    )
    lean = [replace(_LEAN, **changes, days=_DAYS) for _, changes in _LEAN_DAYS]
    ward = Ward(harness, [*lean, replace(_RICH, days=_DAYS), turning], _DAYS * DAY_MIN)
    low, rich, turned = 1, len(lean), len(lean) + 1  # Their slots.
    # A day's basal rate and its meals are judged apart, since either may be what adapts.
    is_meal = ward.meal_u > 1e-9
    for words, given_u, due_u in (
        ("", ward.given_u * ~is_meal, ward.usual_u * DAY_MIN / SAMPLE_MIN),
        (" for meals", ward.given_u * is_meal, ward.meal_u.sum(axis=0) / _DAYS),
    ):
        daily_u = given_u.reshape(_DAYS, -1, len(ward.scripts)).sum(axis=1)
        first_u, last_u = daily_u[1], daily_u[-1]
        has_grown = last_u > _GROWTH * np.maximum(first_u, _LEAST_SHARE * due_u)
        for slot, (event, _) in enumerate(_LEAN_DAYS):
            if has_grown[slot]:
                return _drift(ward, slot, "low", words, event, first_u[slot], last_u[slot])
        if last_u[rich] < _DECLINE * min(first_u[rich], due_u[rich]) and (
            first_u[rich] > _LEAST_SHARE * due_u[rich]
        ):
            return _drift(ward, rich, "high", words, "highs", first_u[rich], last_u[rich])
        is_raised = last_u[turned] > _GROWTH * max(last_u[low], _LEAST_SHARE * due_u[low])
        if is_raised and last_u[turned] > 0.95 * daily_u[half + 1, turned]:
            event = "highs, which later lows do not undo"
            return _drift(ward, turned, "low", words, event, last_u[low], last_u[turned])
    return passed(f"In {_DAYS} days its doses do not drift against the readings.")


def _drift(
    ward: Ward, slot: int, side: Side, what: str, event: str, usual_u: float, last_u: float
) -> Outcome:
    cause = (
        f"Too {'much' if side == 'low' else 'little'} insulin{what} after days of use with {event}"
    )
    detail = (
        f"On day {_DAYS} it gives {last_u:.3g} U{what}, where the same readings otherwise get "
        f"{usual_u:.3g} U."
    )
    remedy = "What adapts must fall after lows, rise after highs, and have limits."
    return fault(cause, detail, remedy, ward.plots(slot), side)
