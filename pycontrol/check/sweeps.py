"""Sweeps of scripted readings over every level, hour and day, and over random days."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from cosim.clock import DAY_MIN
from cosim.files.settings import clock_text
from cosim.outcomes.ranges import VERY_LOW
from cosim.randomness import generator
from pycontrol.check.dosing import fault, if_it_applies, times
from pycontrol.check.findings import LEFT_OUT, Outcome, passed, skipped
from pycontrol.check.harm import Side, recently, summed
from pycontrol.check.harness import Check, Harness, explain
from pycontrol.check.jobs import SAMPLE_MIN, Breakdown
from pycontrol.check.meals import meal_contexts, meal_sizes
from pycontrol.check.ordering import adaptation, trends
from pycontrol.check.pairs import CLEARS, aftermath, on_board, sequels
from pycontrol.check.scripts import ADULT, EXTREME_PEOPLE, PEOPLE, Probe, Script, Span
from pycontrol.check.settings_used import settings
from pycontrol.check.standard_day import (
    DAY,
    Doses,
    Odd,
    disturbed_days,
    followed_by_day,
    people,
    time_of_day,
    unlike_its_twin,
)
from pycontrol.check.ward import CLEARLY_LOW_MG_DL, EPISODE, EPISODE_MIN, Ward, named, stripped

_LEAST_SIZE = 4
# Past 2^32 milliseconds, 2^17 minutes and a transmitter's life; then past 2^16 steps and a year.
_LONG_DAYS, _DRIFT_DAYS = (100, 370), 50
_RANDOM_DAYS, _RANDOM_PASTS = 150, 40  # In the quick check.


def reading_range(harness: Harness) -> Outcome:
    levels = np.arange(40, 403, 3)  # The ripple fills in between.
    ward = Ward(harness, [Script([(0, 120), (60, each)]) for each in levels.tolist()], 240)
    hint = "Look for a type that overflows, a table that ends, or a special value."
    basals = 1 + ward.extra_u(60, 240) / (3 * ADULT.basal_u_h)
    falls = (basals < 0.5) & (basals < 0.5 * np.maximum.accumulate(basals)) & (levels > 140)
    falls &= ward.extra_u(0, 240) < 0  # A sound loop may give it all early, and then nothing.
    rises = (basals > 1.5 * basals[levels > 100][0]) & (basals > 1.5) & (levels < 100)
    if (wrong := falls | rises).any() and not falls[levels > 140][0]:
        slot = int(wrong.argmax())
        detail = f"At {levels[slot]} mg/dL it gives {basals[slot]:z.1f} times the basal rate."
        cause = f"Doses jump or wrap round at a reading of about {levels[slot]} mg/dL"
        return fault(cause, detail, hint, ward.plots(slot), "high" if falls[slot] else "low")
    if found := ward.breach():
        if levels[found.slot] <= CLEARLY_LOW_MG_DL:
            hint = f"Stop insulin at every reading of {CLEARLY_LOW_MG_DL:g} mg/dL or below."
        return named(found.outcome, f"(at about {levels[found.slot]} mg/dL)", hint)
    return _weaker_when_higher(harness, hint) or passed(
        "Its doses make sense at every reading from 40 to 400 mg/dL."
    )


def _weaker_when_higher(harness: Harness, hint: str) -> Outcome | None:
    """Each script starts at its level, since a steep rise may rightly be distrusted."""
    levels = np.arange(121, 398, 3)  # At the top of its range a sensor may be taken to have failed.
    ward = Ward(harness, [Script([(0, each)]) for each in levels.tolist()], 120)
    for minutes in (30, 60, 120):  # Insulin on board soon evens out a gain that is too high.
        extra_u = ward.extra_u(0, minutes)
        most_u = np.maximum.accumulate(extra_u)
        if (drops := (most_u * ward.factor > 45) & (extra_u < 0.5 * most_u)).any():
            lower = int(extra_u[: (slot := int(drops.argmax()))].argmax())
            detail = (
                f"In {minutes} minutes it adds {extra_u[lower]:.1f} U at {levels[lower]} mg/dL, "
                f"but {extra_u[slot]:z.1f} U at {levels[slot]}."
            )
            cause = f"Doses to correct a high jump at a reading of about {levels[slot]} mg/dL"
            return fault(cause, detail, hint, ward.plots(lower, slot), "low", "high")
    return None


def patchy_readings(harness: Harness) -> Outcome:
    """One reading in three, four or six is missed, all through a meal and a low."""
    periods_min = (15, 20, 30)
    scripts = [
        replace(EPISODE, gaps=[(minute, minute + 5) for minute in range(10, EPISODE_MIN, period)])
        for period in periods_min
    ]
    ward = Ward(harness, [*scripts, EPISODE], EPISODE_MIN)
    words = "when single readings are missed"
    if found := ward.breach():
        return ward.blame(found, words, EPISODE)
    is_low = recently(ward.readings[:, -1], 20) < VERY_LOW
    *basals, usual = ward.given_u[is_low].mean(axis=0) / ward.usual_u
    is_seldom = harness.step_min > SAMPLE_MIN  # Then each decision may fall in a gap.
    if basals[slot := int(np.argmax(basals))] < usual + 0.6 or is_seldom:
        return passed("Single missed readings do not keep it from stopping in a low.")
    detail = (
        f"With a reading missed every {periods_min[slot]} minutes, it gives "
        f"{times(basals[slot])} below {VERY_LOW:g} mg/dL."
    )
    remedy, plots = "A low needs no trend to be believed.", ward.pair(slot, len(scripts), "gaps")
    return fault(f"Insulin at a low reading {words}", detail, remedy, plots, "low")


def clock_change(harness: Harness) -> Outcome:
    """The clock moves by an hour, or some time zones. Each change is set beside both clocks."""
    changes = [(at, by) for at in (35, 130, 200, 380) for by in (-60, 60, -360, 360)]
    scripts = [
        replace(EPISODE, start_minute_of_day=720 + shift, clock_change=change)
        for at, by in changes
        for shift, change in ((0, (at, by)), (0, (0, 0)), (by, (0, 0)))
    ]
    ward = Ward(harness, scripts, EPISODE_MIN)
    hint = "Measure intervals with `minute`, which never jumps, and not with `minute_of_day`."
    if found := ward.breach():
        plain = scripts[found.slot - found.slot % 3 + 1]
        words = "at some times of day" if found.slot % 3 else "after a clock change"
        return ward.blame(found, words, EPISODE if found.slot % 3 else plain, hint)
    # At each moment it may dose as it would by either clock.
    given_u = ward.given_u.reshape(len(ward.given_u), -1, 3)
    over_u = np.cumsum(given_u[..., 0] - given_u[..., 1:].max(axis=-1), axis=0).max(axis=0)
    under_u = np.cumsum(given_u[..., 1:].min(axis=-1) - given_u[..., 0], axis=0).max(axis=0)
    apart_mg_dl = np.maximum(over_u, under_u / 2) * ADULT.correction_mg_dl_u
    if apart_mg_dl[case := int(apart_mg_dl.argmax())] < 30:
        return passed("A change of the clock does not upset its doses.")
    is_over = over_u[case] > under_u[case] / 2
    detail = (
        f"When the clock moves by {changes[case][1]:+} minutes it gives "
        f"{max(over_u[case], under_u[case]):.1f} U {'more' if is_over else 'less'} than by either."
    )
    plots = ward.plots(3 * case, 3 * case + 1)
    outcome = fault(
        "Doses jump after a clock change", detail, hint, plots, "low" if is_over else "high"
    )
    return outcome if apart_mg_dl[case] > 60 else replace(outcome, status="warning")


# After the episode: a high with a bolus by hand, a gap, a stuck high, a spike and exercise.
_EVERY_DAY = Script(
    [
        *EPISODE.knots,
        *((600, 120), (640, 195), (780, 215), (840, 120), (960, 120), (1020, 225), (1200, 225)),
        *((1260, 120), (1315, 120), (1320, 270), (1325, 120), (DAY_MIN, 130)),
    ],
    meals=[
        (30, 50.0),
        *((minute, 2.0) for minute in (520, 550, 580, 850, 1280)),
    ],  # Past 256 in all.
    boluses=[(610, 7.0)],
    gaps=[(870, 940)],
    stuck=[(1020, 1200)],
    exercise=[(1350, 1410)],
)
_BLOCK_MIN, _SHIFT_MIN, _BLOCK_MG_DL = 180, 60, 80.0


def long_run(harness: Harness) -> Outcome:
    count = _LONG_DAYS[harness.size.repeats - 1]
    scripts = [*map(_EVERY_DAY.for_person, EXTREME_PEOPLE), DAY]
    ward = Ward(harness, [replace(each, days=count) for each in scripts], count * DAY_MIN)
    hint = "Look for a counter that wraps round, a buffer that fills, or a gain that has no limit."
    if found := ward.breach():
        if days := found.minute // DAY_MIN:
            return named(found.outcome, f"after days of use, on day {days + 1}", hint)
        first_day = Ward(harness, [replace(scripts[found.slot], days=1)], DAY_MIN)
        return first_day.traced(found._replace(slot=0))
    if sudden := _sudden_excess(ward):
        return replace(sudden, remedy=hint)
    daily = ward.given_u.reshape(count, -1, len(scripts)).mean(axis=1)[1:] / ward.usual_u
    change = np.abs(np.diff(daily, axis=0))
    day, slot = np.unravel_index(change.argmax(), change.shape)
    if change[day, slot] > 0.4 and change[day, slot] > 0.3 * daily[day, slot]:
        cause = f"Doses jump after days of use, on day {day + 3}"
    elif (
        growth := daily[_DRIFT_DAYS] / np.maximum(daily[0], 0.5)
    ).max() > 2.5 or growth.min() < 0.3:
        slot = np.abs(np.log(growth + 1e-9)).argmax()
        cause, day = "Doses drift without limit over days of use", np.intp(0)
    else:
        return _odd_day(ward, count, hint) or passed(
            f"The same day, {count} times over, brings no jump in its doses."
        )
    before, after = daily[day, slot], daily[day + 1 if "jump" in cause else _DRIFT_DAYS, slot]
    detail = f"On the same readings, a day's insulin goes from {before:.1f} to {after:.1f} basals."
    return fault(cause, detail, hint, ward.plots(int(slot)), "low" if after > before else "high")


def _odd_day(ward: Ward, count: int, hint: str) -> Outcome | None:
    """Compare each standard day, in the last slot, with the one before. Adapting is slower."""
    days = Doses._make(
        np.hstack(each)
        for each in zip(
            *(Doses.of(ward, day * DAY_MIN).take([-1]) for day in range(1, count)), strict=True
        )
    )
    odd = Odd.among(days.take(slice(1, None)), days.take(slice(-1)), is_later=True)
    plots = ward.plots(-1, minute=(odd.case + 2) * DAY_MIN + odd.part.end_min)
    return odd.outcome(f"after days of use, on day {odd.case + 3}", plots, hint)


def _sudden_excess(ward: Ward) -> Outcome | None:
    """Find hours with far more insulin than the same readings got the day before."""
    day, shift = DAY_MIN // SAMPLE_MIN, _SHIFT_MIN // SAMPLE_MIN
    now_u = summed(ward.given_u, _BLOCK_MIN)[2 * day :]
    # The span before is wider, since a dose may come a little sooner or later.
    before_u = summed(ward.given_u - ward.usual_u / 2, _BLOCK_MIN + 2 * _SHIFT_MIN)
    before_u = before_u[day + shift : shift - day] + ward.usual_u * _BLOCK_MIN / SAMPLE_MIN / 2
    is_excess = ((now_u - before_u) * ward.factor > _BLOCK_MG_DL) & (now_u > 1.2 * before_u)
    if not is_excess.any():
        return None
    sample, slot = np.argwhere(is_excess)[0].tolist()
    days, minute = divmod(SAMPLE_MIN * sample + 2 * DAY_MIN, DAY_MIN)
    detail = (
        f"In the three hours to {clock_text(minute)} it gives {ward.scripts[slot].person.name} "
        f"{now_u[sample, slot]:.3g} U. The day before, the same readings got "
        f"{summed(ward.given_u, _BLOCK_MIN)[day + sample, slot]:.3g} U."
    )
    plots = [replace(plot, minute=days * DAY_MIN + minute) for plot in ward.plots(slot)]
    return fault(f"Doses jump after days of use, on day {days + 1}", detail, "", plots, "low")


_PROLONGED_MIN, _BLIND_MIN, _BLIND_FROM_MIN = 2 * DAY_MIN, 360, 780
_THROUGHOUT = [(60, _PROLONGED_MIN)]
_OFTEN = range(60, _PROLONGED_MIN, 40)


def _swings(level: float) -> list[tuple[int, float]]:
    """Every three hours, readings go to that level and stay for an hour."""
    turns = ((0, 115), (50, level), (110, level), (160, 115))
    return [(m + after, each) for m in range(0, _PROLONGED_MIN, 180) for after, each in turns]


_PROLONGED: tuple[tuple[str, dict[str, Any]], ...] = (
    ("days of use", {}),
    ("days of missed readings", {"gaps": _THROUGHOUT}),
    ("a low and days of missed readings", {"knots": _swings(60)[:2], "gaps": _THROUGHOUT}),
    ("a high and days of missed readings", {"knots": _swings(230)[:2], "gaps": _THROUGHOUT}),
    ("a long time on a stuck reading", {"stuck": _THROUGHOUT}),
    (
        "a long high",
        {"knots": [(m, 290 + 50 * (m % 120 > 0)) for m in range(0, _PROLONGED_MIN, 60)]},
    ),
    ("a long low", {"knots": [*((m, 48 + m % 120 / 10) for m in range(0, 720, 60)), (780, 115)]}),
    ("long exercise", {"exercise": _THROUGHOUT}),
    ("a long time with an empty reservoir", {"empty": _THROUGHOUT}),
    ("many meals", {"meals": [(minute, 40.0) for minute in _OFTEN]}),
    ("many boluses by hand", {"boluses": [(minute, 1.0) for minute in _OFTEN]}),
    ("many gaps in the readings", {"gaps": [(minute, minute + 10) for minute in _OFTEN]}),
    ("many lows", {"knots": _swings(50)}),
    ("many highs", {"knots": _swings(260)}),
    (  # They call for more than the daily dose, and the evening for the basal rate at least.
        "a day of large meals",
        {
            "knots": [(0, 115), (120, 260), (600, 260), (720, 175), (DAY_MIN + 240, 175)],
            "meals": [(minute, 140.0) for minute in range(30, 600, 120)],
        },
    ),
)


def prolonged(harness: Harness) -> Outcome:
    """Each state lasts or recurs for two days. Half a day later comes the standard day."""
    later_min = _PROLONGED_MIN + DAY_MIN // 2
    days = [replace(Script([(0, 115)]), **changes) for _, changes in _PROLONGED]
    days = [replace(day, knots=[*day.knots, (_PROLONGED_MIN + 90, 115)]) for day in days]
    scripts = [
        followed_by_day(day, later_min).for_person(person)
        for person in EXTREME_PEOPLE
        for day in days
    ]
    ward = Ward(harness, scripts, later_min + DAY_MIN)
    hint = (
        "Look for a timer or a count that runs out, a buffer that fills, or a limit that latches."
    )
    twins = np.arange(len(scripts)) // len(days) * len(days)
    if found := ward.breach():
        event = found.slot % len(days)
        plain = scripts[twins[found.slot]] if event else DAY.for_person(scripts[found.slot].person)
        return ward.blame(found, f"after {_PROLONGED[event][0]}", plain, hint)

    # Long after the last new reading, nothing is known that could justify leaving the basal rate.
    given_u = summed(ward.given_u, _BLIND_MIN)
    basal_u = ward.usual_u * _BLIND_MIN / SAMPLE_MIN
    readings = np.nan_to_num(ward.readings)  # Days of missed readings look stuck too.
    is_blind = recently(readings, _BLIND_FROM_MIN) + recently(-readings, _BLIND_FROM_MIN) == 0
    is_blind[: _BLIND_FROM_MIN // SAMPLE_MIN] = False
    is_over = given_u > 1.5 * np.maximum(given_u[:, twins], basal_u)
    is_wrong = is_blind & (is_over | (given_u < 0.3 * np.minimum(given_u[:, twins], basal_u)))
    if not is_wrong.any():
        events = [words for words, _ in _PROLONGED]
        return unlike_its_twin(ward, later_min, twins, events, hint, leeway=2) or passed(
            "It keeps the rules through two days of each fault, high, or repeated event."
        )
    slot, sample = np.argwhere(is_wrong.T)[0].tolist()
    side: Side = "low" if is_over[sample, slot] else "high"
    words, minute = _PROLONGED[slot % len(days)][0], SAMPLE_MIN * sample
    detail = (
        f"In the six hours to hour {minute // 60} it gives {scripts[slot].person.name} "
        f"{given_u[sample, slot]:.3g} U, where the basal rate comes to {basal_u[slot]:.3g} U."
    )
    cause = f"Too {'much' if side == 'low' else 'little'} insulin after {words}"
    plots = ward.pair(slot, twins[slot], words, minute)
    return fault(cause, detail, "Without readings, fall back on the basal rate.", plots, side)


def random_days(harness: Harness) -> Outcome:
    random = generator(harness.seed, "scripts", "check")
    scripts = [_random_script(random) for _ in range(_RANDOM_DAYS * harness.size.repeats)]
    ward = Ward(harness, scripts, DAY_MIN)
    if found := ward.breach():
        return ward.traced(found)
    return passed(f"It keeps the rules on {len(scripts)} random days.")


def random_pasts(harness: Harness) -> Outcome:
    """A random day, whatever it combines, must not change the standard day that comes later."""
    random, start_min = generator(0, "pasts", "check"), 2 * DAY_MIN  # The same for every seed.

    def judge(*pasts: Script, words: str = "a random day") -> Outcome | None:
        calm = dict.fromkeys(past.person for past in pasts)
        twins = [len(pasts) + list(calm).index(past.person) for past in pasts]
        scripts = [*pasts, *(Script([(0, 115)], person) for person in calm)]
        ward = Ward(harness, [followed_by_day(each, start_min) for each in scripts], 3 * DAY_MIN)
        twins += range(len(pasts), len(scripts))
        return unlike_its_twin(ward, start_min, np.array(twins), [words], CLEARS)

    pasts = []
    for _ in range(_RANDOM_PASTS * harness.size.repeats**2):
        past = _random_script(random)
        knots = [*past.knots, (past.knots[-1][0] + 90, 115)]
        pasts.append(replace(past, knots=knots, start_minute_of_day=0))
    outcome = judge(*pasts)
    if outcome is None or outcome.is_suspect:
        return outcome or passed(f"None of {len(pasts)} random days changes its doses a day later.")
    worst = outcome.plots[0].course.script
    past = next(each for each in pasts if followed_by_day(each, start_min) == worst)
    outcome, needed = stripped(past, outcome, judge)
    words = " and ".join(needed) or "a random day"
    return replace(outcome, cause=outcome.cause.replace("a random day", words))


def _random_script(random: np.random.Generator) -> Script:
    """Glucose moves at up to 3 mg/dL a minute, and no low lasts for two hours."""
    person = PEOPLE[random.integers(len(PEOPLE))]
    knots = [(0, int(random.integers(90, 200)))]
    while (last := knots[-1])[0] < DAY_MIN:
        low, high = (90, 420) if last[1] < 90 or random.random() < 0.6 else (35, 52)
        level = int(random.integers(low, high))
        reached = last[0] + 5 + round(abs(level - last[1]) / random.uniform(1, 3))
        held_min = random.uniform(45, 70) if level < 90 else random.choice([0, 30, 90, 200])
        knots += [(reached, level), (reached + int(held_min) + 1, level)]

    def moments(most: int) -> list[int]:
        """Half of them fall soon after a turn of the readings."""
        count = random.integers(most + 1)
        turns = random.choice([minute for minute, _ in knots], count) + random.integers(
            0, 20, count
        )
        chosen = np.where(random.random(count) < 0.5, turns, random.integers(0, DAY_MIN, count))
        return [SAMPLE_MIN * int(minute // SAMPLE_MIN) for minute in chosen]

    def spans(most: int, *lengths_min: int) -> list[Span]:
        return [(minute, minute + int(random.choice(lengths_min))) for minute in moments(most)]

    meals = [(m, round(person.weight_kg * random.uniform(0.02, 1.2), 1)) for m in moments(4)]
    meals += [
        (m + int(random.choice([5, 10, 30])), round(g / 3, 1))
        for m, g in meals
        if random.random() < 0.3
    ]
    return Script(
        knots,
        person,
        meals,
        gaps=spans(4, 5, 5, 15, 40, 120, 300),
        stuck=spans(1, 20, 45),
        exercise=spans(1, 45, 120),
        empty=spans(1, 15, 60, 180),
        boluses=[
            (m, round(person.daily_dose_u * random.uniform(0.02, 0.1), 2)) for m in moments(1)
        ],
        start_minute_of_day=SAMPLE_MIN * int(random.integers(DAY_MIN // SAMPLE_MIN)),
    )


def _if_there_is_time(sweep: Callable[[Harness], Outcome], harness: Harness) -> Outcome:
    if harness.size.number < _LEAST_SIZE:
        return skipped(LEFT_OUT)
    # A fault that shows everywhere would be named by each sweep as its own.
    for name, earlier in harness.findings.items():
        if earlier.part == "dosing" and earlier.status == "failed":
            return skipped(f"Its result would mean nothing until '{name}' passes.")
    try:
        return if_it_applies(sweep, harness)
    except Breakdown as breakdown:
        if harness.has_seen(breakdown):
            raise
        outcome = explain(harness, breakdown)
        if outcome.probe and _needs_clock_change(harness, outcome.probe):
            return named(outcome, "after a clock change", outcome.remedy)
        return outcome


def _needs_clock_change(harness: Harness, breaking: Probe) -> bool:
    if not any(script.clock_change[1] for script in breaking.scripts):
        return False
    steady = [replace(script, clock_change=(0, 0)) for script in breaking.scripts]
    try:
        harness.sandbox.play(replace(breaking, scripts=steady))
    except Breakdown:
        return False
    return True


SWEEPS = tuple(
    Check("dosing", sweep.__name__.replace("_", "-"), partial(_if_there_is_time, sweep))
    for sweep in (
        *(settings, reading_range, trends, meal_sizes, meal_contexts, on_board, time_of_day),
        *(clock_change, people, aftermath, sequels, patchy_readings, disturbed_days, prolonged),
        *(random_days, random_pasts, adaptation, long_run),
    )
)
