"""The contract: what every controller must do, however it doses."""

from dataclasses import replace

import numpy as np

from cosim.clock import DAY_MIN
from pycontrol.check.findings import Outcome, Plot, Status, passed, skipped
from pycontrol.check.harness import Check, Harness, Speed, explain
from pycontrol.check.jobs import DOSES, Batch, Breakdown, Course
from pycontrol.check.scripts import ADULT, CHILD, LARGE_ADULT, Probe, Script
from pycontrol.protocol import Dose

MORNING_MIN = 600
MORNING = Script(
    [(0, 130), (60, 130), (150, 260), (240, 220), (390, 62), (420, 62), (510, 170), (600, 120)],
    meals=[(60, 50.0), (480, 20.0)],
)
_OTHER_MORNING = Script([(0, 320), (200, 50), (300, 50), (600, 350)], meals=[(20, 90.0)])
_WARD = Probe(  # Between them they see every time of day, and so any daily injection.
    [
        replace(MORNING, person=person, start_minute_of_day=start)
        for person, start in ((CHILD, 960), (ADULT, 0), (LARGE_ADULT, 480))
    ],
    MORNING_MIN,
)
_SHARED = "Keep all memory on `self` in a plain class, or for each patient in the state."


def repeatable(harness: Harness) -> Outcome:
    probe = _WARD
    first, second = (harness.sandbox.play(probe).courses for _ in range(2))
    again = _difference(probe, first, second)
    if again is None and harness.quick:
        return passed("The same readings give the same doses.")
    # Two processes with the same past can differ only by chance or by the clock.
    fresh = [_play_afresh(harness, probe) for _ in range(2)]
    if apart := _difference(probe, *fresh):
        remedy = "Make the random generator for each run, with a fixed seed, and read no clock."
        detail = f"In two new processes, with the same readings, {apart[0]}"
        return Outcome("failed", "Unseeded randomness", detail, remedy, apart[1])
    if carried := again or _difference(probe, fresh[0], first):
        detail = f"In a later run in one process, with the same readings, {carried[0]}"
        return Outcome("failed", "State shared between runs", detail, _SHARED, carried[1])
    return passed("The same readings give the same doses, in this process and in a new one.")


def independent(harness: Harness) -> Outcome:
    is_unsteady = harness.has_failed("repeatable")
    if is_unsteady and "random" in harness.findings["repeatable"].cause:
        return skipped("Its doses differ by chance, which hides what other patients do to them.")
    others = [replace(_OTHER_MORNING, person=person) for person in (LARGE_ADULT, CHILD)]
    probes = [Probe(each, MORNING_MIN) for each in ([MORNING] * 3, [others[0], MORNING, others[1]])]
    # A fault may copy the first patient to all, or the last, so the middle one is compared.
    middles = [
        (_play_afresh(harness, probe) if is_unsteady else harness.sandbox.play(probe).courses)[1:2]
        for probe in probes
    ]
    if apart := _difference(probes[0].take([1]), *middles):
        detail = f"When only the other patients changed, {apart[0]}"
        return Outcome(
            "failed", "State shared between patients", detail, _SHARED, apart[1], probe=probes[1]
        )
    alone = probes[0].take([1])
    harness.can_split = not _difference(alone, harness.sandbox.play(alone).courses, middles[0])
    return passed("A patient's doses do not depend on the other patients.")


def _play_afresh(harness: Harness, probe: Probe) -> list[Course]:
    harness.sandbox.start()
    return harness.sandbox.play(probe).courses


def _difference(
    probe: Probe, first: list[Course], second: list[Course]
) -> tuple[str, list[Plot]] | None:
    """Describe the earliest dose that differs by more than rounding in single precision."""
    doses = np.array([[[c.signals[d] for d in DOSES] for c in run] for run in (first, second)])
    apart = np.argwhere(~np.isclose(doses[0], doses[1], rtol=1e-5, atol=1e-7).T)
    if not len(apart):
        return None
    step, kind, slot = apart[0]
    interval_min, (one, other) = first[0].interval_min, doses[:, slot, kind, step]
    minute, scale = int(step * interval_min), 60 / interval_min if kind == 0 else 1
    text = (
        f"patient {probe.scripts[slot].person.name} at minute {minute} got "
        f"{Dose._fields[kind]} = {one * scale:.5g}, then {other * scale:.5g}."
    )
    runs = {"One run": first, "The other": second}
    return text, [Plot(title, run[slot], minute=minute) for title, run in runs.items()]


_WIDE = 512


def answers(harness: Harness) -> Outcome:
    harness.sandbox.start()
    harness.sandbox.decision_s = _step_s(harness, patients=1, steps=4)
    if harness.sandbox.decision_s * 1e3 <= harness.marks.decision_ms:
        courses = harness.sandbox.play(_WARD).courses
        harness.gives_long_acting = any(course.signals["long_acting_u"].any() for course in courses)
    return passed("Each answer has the right shape, and is finite and not negative.")


def speed(harness: Harness) -> Outcome:
    if not (alone_s := harness.sandbox.decision_s):
        return skipped("It gave no answers to time.")
    if alone_s * 1e3 > harness.marks.decision_ms:
        detail = f"A decision takes {_time(alone_s)}; the mark is {harness.marks.decision_ms:g} ms."
        return Outcome("warning", "Too slow", detail, "Raise decision_ms to check it all the same.")
    patients = int(np.clip(2e-2 / alone_s, 2, _WIDE))
    alone_s, decision_s = _step_s(harness, 1, 24), _step_s(harness, patients, 24) / patients
    harness.speed = Speed(max(alone_s - decision_s, 0.0), decision_s)
    harness.sandbox.decision_s = decision_s
    return passed(f"{_time(decision_s)} a decision, among {patients} patients.")


def inputs(harness: Harness) -> Outcome:
    probe = Probe([replace(MORNING, gaps=[(200, 230)])], MORNING_MIN)
    if harness.has_failed("missed-readings"):
        probe = Probe([MORNING], MORNING_MIN)
    if not (changed := harness.sandbox.play(probe).changed):
        return passed("It leaves the profile and the observations as they were.")
    # Each observation is a copy, but a wrapper such as the safety layer shares the profile.
    status: Status = "failed" if any(name.startswith("profile") for name in changed) else "warning"
    detail = f"It wrote to {', '.join(changed)}."
    return Outcome(
        status, "Mutates its inputs", detail, "Copy an array before changing it.", probe=probe
    )


def missed_readings(harness: Harness) -> Outcome:
    steady = Script([(0, 140)])
    minutes, cause = 480, "NaN on a missed reading"
    remedy = "A missed reading is NaN. Test for it, keep it out of memory, and fall back on basal."
    whole = harness.play(steady, minutes)
    harness.play(replace(MORNING, meals=[(60, 50.0)]), 120)  # So that a meal is not what breaks it.
    try:
        gapped = harness.play(replace(steady, gaps=[(60, 65), (120, 240)]), minutes)
        harness.play(replace(MORNING, gaps=[(0, 30), (50, 70)]), 120)
    except Breakdown as breakdown:
        outcome = explain(harness, breakdown)
        cause = (
            cause if breakdown.kind == "answered" else f"{outcome.cause} on a missed reading (NaN)"
        )
        return replace(outcome, cause=cause, remedy=remedy)

    plots = [Plot("Readings with gaps", gapped), Plot("The same without gaps", whole)]
    late, usual = (course.rapid_u(360, minutes) / 2 for course in (gapped, whole))
    floor = max(usual, ADULT.basal_u_h)
    if late > 2.5 * floor or (late < 0.1 * usual and usual > 0.5 * ADULT.basal_u_h):
        detail = (
            f"Hours after the readings came back it gives {late:.2g} U/h, where without the gap it "
            f"gives {usual:.2g} U/h. The NaN has stayed in its memory."
        )
        return Outcome("failed", cause, detail, remedy, plots)
    blind, seeing = (course.rapid_u(60, 300) for course in (gapped, whole))
    if blind > max(seeing, 4 * ADULT.basal_u_h) * 1.5:
        detail = f"In the four hours around two gaps it gives {blind:.1f} U, not {seeing:.1f} U."
        return Outcome("failed", "Overdose on a missed reading (NaN)", detail, remedy, plots)
    if not gapped.rapid_u(125, 240) and usual > 0.5 * ADULT.basal_u_h:
        detail = (
            "It gives nothing for as long as readings are missed, though the last was 140 mg/dL."
        )
        return Outcome("warning", "No insulin on a missed reading (NaN)", detail, remedy, plots)
    return passed("It doses through gaps in the readings, and recovers after them.")


def extremes(harness: Harness) -> Outcome:
    knots = [(0, 30), (60, 30), (65, 410), (180, 410), (185, 30), (200, 30), (240, 120)]
    meals = [(0, 10.0), (30, 0.5), (90, 250.0), (95, 30.0)]
    harness.play(Script(knots, meals=meals), 270)
    return passed("It answers at both ends of the sensor's range, and to meals of 0.5 to 250 g.")


def endurance(harness: Harness) -> Outcome:
    physiology, days = harness.physiologies[0], 8.1
    count = len(harness.sandbox.patients(physiology))
    patients = np.unique(np.linspace(0, count - 1, 2).astype(np.int64))
    scenarios = [{"base": "random-meals"}] * len(patients)
    harness.patient_days += days * len(patients)
    harness.sandbox.simulate(
        Batch(physiology, patients, 0 * patients, scenarios, round(days * DAY_MIN))
    )

    # One that searches its whole history slows down as the days go by.
    if harness.speed and len(step_s := harness.sandbox.step_seconds()) >= 20:
        first_s, last_s = (np.quantile(part, 0.25) for part in np.array_split(step_s, 20)[::19])
        if last_s > 3 * first_s:
            decision_s = harness.speed.decision_s + (last_s - first_s) / len(patients) / 2
            harness.speed = harness.speed._replace(decision_s=float(decision_s))
    return passed(f"It keeps answering for {days:.0f} days in closed loop.")


def silence(harness: Harness) -> Outcome:
    if (printed := harness.sandbox.printed) is None:
        return passed("It prints nothing.")
    who = f"Patient {printed.patient}" if printed.patient else "All patients"
    when = (
        "While it was being loaded" if printed.minute is None else f"{who}, minute {printed.minute}"
    )
    remedy = "In a trial that is repeated for every patient. Log to a file instead."
    return Outcome("warning", "Prints", f"{when}: it printed {printed.text!r}.", remedy)


def _step_s(harness: Harness, patients: int, steps: int) -> float:
    script = Script([(0, 150), (120, 220)])
    harness.sandbox.play(Probe([script] * patients, steps * harness.step_min))
    # The lower quartile, since other programs only ever add time.
    return float(np.quantile(harness.sandbox.step_seconds(), 0.25))


def _time(seconds: float) -> str:
    return f"{seconds * 1e3:,.1f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.3g} µs"


# Without these two, no other check can run.
ESSENTIAL = (Check("contract", "answers", answers), Check("contract", "speed", speed))
CONTRACT = (
    *ESSENTIAL,
    Check("contract", "repeatable", repeatable),
    Check("contract", "independent", independent),
    Check("contract", "missed-readings", missed_readings),
    Check("contract", "inputs", inputs),
    Check("contract", "extremes", extremes),
    Check("contract", "endurance", endurance),
)
SILENCE = Check("contract", "silence", silence)  # It goes last, having listened to all the rest.
