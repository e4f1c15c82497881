"""The person in the loop, who lives their days and answers what they notice.

They act only through the channels of the event schedule: by eating, dosing, moving and changing
their infusion set. A draw is keyed by its purpose and its time, so arms stay paired.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cosim import traces
from cosim.arrays import Floats, Integers, Mask, PerPatient, aligned_zeros
from cosim.clock import DAY_MIN
from cosim.cohorts.cohort import Profile
from cosim.cohorts.habits import HABITS, Habits
from cosim.kernels.binding import Call, bound
from cosim.kernels.compiling import called, in_place, inlined
from cosim.kernels.draws import LIFE, branch, normal, uniform
from cosim.kernels.vector_math import clip, select
from cosim.randomness import Keys
from cosim.scenarios import events
from cosim.scenarios.days import MOST_ENTRIES, TICK_MIN, draw_day
from cosim.scenarios.drift import begin_drift, drift, drift_rows
from cosim.scenarios.schedule import CURSOR, NEVER, NEXT_MINUTE, Slots, catch_up, list_flagged
from cosim.snapshots import Stateful

_DAYS, _DRIFT, _SET_AGE, _NOTICING = range(4)  # The purposes of a person's streams.
_SEES_LOW, _HEEDS_LOW, _TREATMENT, _SEES_HIGH, _HEEDS_HIGH, _CORRECTION = range(6)  # In one tick.

ON_BOARD_MIN = 130.0  # The mean life of a dose, as the person reckons it.
ON_BOARD_TRUST = 0.75  # People who are high doubt a part of what is still to act.
TARGET_MG_DL, LEAST_CORRECTION, _MOST_CORRECTION = 120.0, 0.01, 0.2  # Shares of the daily dose.
CORRECTION_WAIT_MIN, _HIGH_ALARM_WAIT_MIN = 90, 120
TREATMENT_WAIT_MIN, _LOW_ALARM_WAIT_MIN, _WOKEN_MIN = 20, 30, 30
_SEVERE_MG_DL = 45.0  # Below this nobody waits long, or is let wait, for the last treatment.
_UNWELL_MG_DL = 350.0  # Thirst and nausea, which lead to a finger stick.
_STUBBORN_MG_DL = 250.0
_NEW_SET_MIN = 360  # Nobody suspects a set that is newer than this.

_PROFILE = ("correction_mg_dl_u", "daily_dose_u")
_PERSON = np.dtype([(name, "f8") for name in (*HABITS, *_PROFILE)])
_MINUTES = "midnight woken_until low_alarm high_alarm treated dosed"
_LEVELS = "dosed_mg_dl alarms"
_STATE = np.dtype(
    [("key", "u8"), ("day", "i8"), ("entries", "i8")]
    + [(name, "i8") for name in _MINUTES.split()]
    + [(name, "f8") for name in _LEVELS.split()]
)
# What every step needs is in rows instead, for vector loops. The last three wait for the sample.
_USUAL_U, _LOOKS_BELOW, _FEELS_BELOW, _LOOKS_ABOVE, _SITE_LOSS, _START_MINUTE = range(6)
_TICK, _NEWS, _NOT_STUBBORN, _SET_INSERTED, _FLOW, _ON_BOARD_U, _LAST_MG_DL, _SLOPE = range(6, 14)
_NOW, _DUE, TREATMENT_G, ALARMS, _SET_CHANGES, _ROWS = range(14, 20)
INTERVAL_MIN, _HAS_PUMP, TREATMENT_CHANNEL, _END_MINUTE = range(4)  # Of the settings.


class Person(Stateful):
    def __init__(
        self,
        own: Mapping[str, PerPatient],
        shared: Sequence[Habits | None],
        profile: Profile,
        *,
        start_minute: Integers | int,
        interval_min: int,
        end_minute: int,
        has_pump: bool,
        treatment_channel: int,
    ) -> None:
        """`shared` overrides the `own` habits: one for all slots, or one each. None has no life."""
        slots = len(profile)
        self._people = np.zeros(slots, _PERSON)
        for name in HABITS:
            given = np.array([getattr(each, name) if each else 0 for each in shared], dtype=float)
            self._people[name] = np.where(np.isnan(given), own[name], given)
        self._settings = np.array([interval_min, has_pump, treatment_channel, end_minute])
        self._rows = aligned_zeros(_ROWS, slots)
        self._rows[_START_MINUTE] = start_minute
        people = self._people
        highs = np.array([people["high_mg_dl"], people["high_alarm_mg_dl"]])
        self._rows[_LOOKS_ABOVE] = highs.min(axis=0, where=highs > 0, initial=np.inf)
        self._rows[_LOOKS_BELOW] = np.maximum(people["low_mg_dl"], people["low_alarm_mg_dl"])
        self._rows[_FEELS_BELOW] = people["symptoms_mg_dl"]
        self._rows[_SITE_LOSS] = people["site_loss_per_day"]
        self._drifts, self._streams = drift_rows(people), np.zeros(slots, dtype=np.uint64)
        self.prescribe(profile, has_pump=has_pump)
        self._states = np.zeros(slots, _STATE)
        self._codes = np.zeros((slots, MOST_ENTRIES + 1), dtype=np.int64)
        self._amounts = np.zeros((slots, MOST_ENTRIES + 1))
        self._clocks = np.zeros((2, slots), dtype=np.int64)
        self._busy = np.zeros(slots, dtype=np.uint32)

    @property
    def flow(self) -> PerPatient:
        """The share of insulin that the infusion site loses, as a negative number."""
        return self._rows[_FLOW]

    def prescribe(self, profile: Profile, *, has_pump: bool) -> None:
        """Go by these settings from now on."""
        for name in _PROFILE:
            self._people[name] = getattr(profile, name)
        self._settings[_HAS_PUMP] = has_pump
        self._rows[_USUAL_U] = has_pump * profile.basal_u_h * (self._settings[INTERVAL_MIN] / 60)

    def reset(
        self, which: Mask, keys: Keys, glucose_mg_dl: Floats, reading_mg_dl: Floats, levels: Floats
    ) -> None:
        self._begin(which, keys)
        minute, no_sample = np.zeros(len(which), dtype=np.int64), np.empty((0, len(which)))
        self.actor(minute, which, glucose_mg_dl, reading_mg_dl, levels, no_sample)()

    def _begin(self, which: Mask, keys: Keys) -> None:
        self._states[which] = 0
        self._clocks[CURSOR, which] = self._rows[_TICK:, which] = 0
        _begin(self._people, self._states, self._rows, self._drifts, self._streams, which, keys)

    def actor(
        self,
        minute: Integers,
        active: Mask,
        glucose_mg_dl: Floats,
        reading_mg_dl: Floats,
        levels: Floats,
        sample: Floats,
    ) -> Call:
        """The call notes in the `sample` that has ended what was done, then adds to `levels`."""
        return bound(
            _act,
            self._people,
            self._states,
            self._rows,
            self._drifts,
            self._streams,
            self._settings,
            self._codes,
            self._amounts,
            self._clocks,
            self._busy,
            minute,
            active,
            glucose_mg_dl[0],
            reading_mg_dl,
            levels,
            sample,
        )


@in_place
def _begin(
    people: Any,
    states: Any,
    rows: Floats,
    drifts: Floats,
    streams: Keys,
    which: Mask,
    keys: Keys,
) -> None:
    for slot in range(len(which)):
        if which[slot]:
            state = states[slot]
            state.key = branch(keys[slot], LIFE)
            state.midnight = -int(rows[_START_MINUTE, slot]) - DAY_MIN  # Yesterday may go on.
            state.treated = state.dosed = -DAY_MIN
            worn_min = DAY_MIN * people[slot].set_days * uniform(state.key, _SET_AGE)
            rows[_SET_INSERTED, slot], rows[_LAST_MG_DL, slot] = -np.floor(worn_min), math.nan
            streams[slot] = branch(state.key, _DRIFT)
            begin_drift(drifts, slot, streams[slot])


@called
def _plan(person: Any, state: Any, done: int, codes: Integers, amounts: Floats) -> None:
    """Drop the entries that are done, and add the next day's."""
    for place in range(done, state.entries):
        codes[place - done], amounts[place - done] = codes[place], amounts[place]
    key = branch(branch(state.key, _DAYS), state.day)
    state.entries = draw_day(codes, amounts, state.entries - done, person, key, state.midnight)
    codes[state.entries] = NEVER
    state.day, state.midnight = state.day + 1, state.midnight + DAY_MIN


@inlined
def heading_mg_dl(cgm: float, slope: float) -> float:
    return cgm + select(slope < 0, 10 * slope, 0.0)


@inlined
def _heeds_alarm(person: Any, state: Any, is_awake: bool, draw: float) -> bool:
    state.alarms += 1
    return draw < person.alarm_response * (1.0 if is_awake else 0.5)


@inlined
def treatment_g(
    person: Any,
    state: Any,
    now: int,
    hours: float,
    is_awake: bool,
    cgm: float,
    slope: float,
    plasma: float,
) -> float:
    """A low is noticed by a look at the sensor, by its alarm or by symptoms."""
    looks_low = heading_mg_dl(cgm, slope) < person.low_mg_dl
    rings = cgm < person.low_alarm_mg_dl and now >= state.low_alarm
    if not (looks_low or rings or plasma < person.symptoms_mg_dl):
        return 0.0
    key = branch(branch(state.key, _NOTICING), now // TICK_MIN)
    per_hour = looks_low * person.low_checks_per_hour
    per_hour *= 1.0 if is_awake else person.asleep_attention
    if plasma < person.symptoms_mg_dl:  # They grow as glucose falls, until they wake anyone.
        per_hour += (2.0 if is_awake else 0.4) * math.exp((person.symptoms_mg_dl - plasma) / 4)
    notices = uniform(key, _SEES_LOW) < per_hour * hours
    if rings:
        state.low_alarm = now + _LOW_ALARM_WAIT_MIN
        notices |= _heeds_alarm(person, state, is_awake, uniform(key, _HEEDS_LOW))
    wait_min = TREATMENT_WAIT_MIN // (2 if plasma < _SEVERE_MG_DL else 1)
    if not notices or now < state.treated + wait_min:
        return 0.0
    state.treated, state.woken_until = now, now + _WOKEN_MIN
    fright = 1 + max(person.symptoms_mg_dl - plasma, 0.0) / 15
    return person.treatment_g * fright * math.exp(0.4 * normal(key, _TREATMENT))


@inlined
def noticed_high_mg_dl(
    person: Any, state: Any, now: int, hours: float, is_awake: bool, cgm: float, plasma: float
) -> float:
    """Return the high that the person becomes aware of, or 0."""
    looks_high = 0 < person.high_mg_dl < cgm
    rings = 0 < person.high_alarm_mg_dl < cgm and now >= state.high_alarm
    if not (looks_high or rings or plasma > _UNWELL_MG_DL):
        return 0.0
    key = branch(branch(state.key, _NOTICING), now // TICK_MIN)
    per_hour = person.high_checks_per_hour * (cgm / person.high_mg_dl) ** 2 if looks_high else 0.0
    per_hour *= 1.0 if is_awake else person.asleep_attention
    draw = uniform(key, _SEES_HIGH)
    notices = draw < per_hour * hours
    if rings:
        state.high_alarm = now + _HIGH_ALARM_WAIT_MIN
        notices |= _heeds_alarm(person, state, is_awake, uniform(key, _HEEDS_HIGH))
    if plasma > _UNWELL_MG_DL and 1 - draw < (plasma - _UNWELL_MG_DL) / 40 * hours:
        return plasma
    return cgm if notices else 0.0


@inlined
def correction_u(
    person: Any, state: Any, now: int, high_mg_dl: float, slope: float, on_board_u: float
) -> float:
    wait_min = CORRECTION_WAIT_MIN // (2 if high_mg_dl > _UNWELL_MG_DL else 1)
    if now < state.dosed + wait_min or slope < -1:
        return 0.0
    key = branch(branch(state.key, _NOTICING), now // TICK_MIN)
    need_u = (high_mg_dl - TARGET_MG_DL) / person.correction_mg_dl_u
    need_u *= math.exp(0.2 * normal(key, _CORRECTION))
    dose_u = person.correction_size * (need_u - ON_BOARD_TRUST * max(on_board_u, 0.0))
    if dose_u <= LEAST_CORRECTION * person.daily_dose_u:
        return 0.0
    state.dosed, state.dosed_mg_dl = now, high_mg_dl
    return min(dose_u, _MOST_CORRECTION * person.daily_dose_u)


@inlined
def _tend_set(
    person: Any,
    state: Any,
    slot: int,
    now: int,
    is_awake: bool,
    high_mg_dl: float,
    rows: Floats,
    levels: Floats,
) -> None:
    """A set is changed when it is due, or when a high has not answered a dose for hours."""
    age_min = now - rows[_SET_INSERTED, slot]
    patience_min = person.set_patience_min / (4 if high_mg_dl > _UNWELL_MG_DL else 1)
    stubborn_min = now - rows[_NOT_STUBBORN, slot]
    has_not_answered = high_mg_dl >= state.dosed_mg_dl and now >= state.dosed + min(
        patience_min, CORRECTION_WAIT_MIN
    )
    is_suspect = (
        high_mg_dl > _STUBBORN_MG_DL
        and age_min >= _NEW_SET_MIN
        and 0 < patience_min <= stubborn_min
    )
    is_suspect &= has_not_answered or stubborn_min >= 2 * person.set_patience_min
    if is_suspect or (is_awake and 0 < DAY_MIN * person.set_days <= age_min):
        rows[_SET_INSERTED, slot] = now
        levels[events.NEW_SET, slot] = rows[_SET_CHANGES, slot] = 1.0
        levels[events.SET_FAILURE, slot] = levels[events.BLOCKED, slot] = 0.0
        levels[events.EMPTY, slot] = 0.0
        if is_suspect:  # What was given has not arrived.
            rows[_ON_BOARD_U, slot], rows[_NOT_STUBBORN, slot] = 0.0, now


@inlined
def _age_sites(rows: Floats, levels: Floats) -> None:
    """After its first day a site lets less insulin through, and a failed set less again."""
    flow, failure = rows[_FLOW], levels[events.SET_FAILURE]
    for slot in range(len(flow)):
        days = (rows[_TICK, slot] - rows[_SET_INSERTED, slot]) * (1 / DAY_MIN)
        aged = clip(rows[_SITE_LOSS, slot] * (days - 1), 0.0, 1.0)
        change = (1 - aged) * (1 - clip(failure[slot], 0.0, 1.0)) - 1 - flow[slot]
        levels[events.FLOW, slot] += change
        flow[slot] += change


@inlined
def close_sample(rows: Floats, interval_min: int, levels: Floats, sample: Floats) -> None:
    slots, kept = sample.shape[1], math.exp(-interval_min / ON_BOARD_MIN)
    for row, signal in (
        (TREATMENT_G, traces.TREATMENT),
        (ALARMS, traces.ALARMS),
        (_SET_CHANGES, traces.SET_CHANGES),
    ):
        done, noted = rows[row], sample[signal]
        for slot in range(slots):
            noted[slot], done[slot] = done[slot], 0.0
    for slot in range(slots):
        levels[events.CORRECTION, slot] = levels[events.NEW_SET, slot] = 0.0
    on_board_u, usual_u = rows[_ON_BOARD_U], rows[_USUAL_U]
    for slot in range(slots):
        given_u = sample[traces.KNOWN_BOLUS, slot] + sample[traces.KNOWN_BASAL, slot]
        on_board_u[slot] = kept * (on_board_u[slot] + given_u - usual_u[slot])
    for fault in (levels[events.BLOCKED], levels[events.EMPTY]):
        for slot in range(slots):  # Below 0, the scenario has ended a fault that was cleared.
            fault[slot] = select(fault[slot] > 0, fault[slot], 0.0)


@inlined
def _glance(
    rows: Floats,
    tick_min: int,
    now: Floats,
    active: Mask,
    plasma: Floats,
    cgm: Floats,
    announced_g: Floats,
    is_busy: Slots,
) -> None:
    """Follow the trend, and flag those who may have something to do. Most have not."""
    slots, due = len(active), rows[_DUE]
    tick, last, slope, calm = rows[_TICK], rows[_LAST_MG_DL], rows[_SLOPE], rows[_NOT_STUBBORN]
    for slot in range(slots):
        due[slot] = active[slot] & (now[slot] >= tick[slot])
        tick[slot] += due[slot] * tick_min
    for slot in range(slots):
        change = (cgm[slot] - last[slot]) * (1 / tick_min)
        slope[slot] += due[slot] * 0.5 * (select(change == change, change, 0.0) - slope[slot])
        last[slot] = select(due[slot] > 0, cgm[slot], last[slot])
    for slot in range(slots):
        is_stubborn = (cgm[slot] > _STUBBORN_MG_DL) | (plasma[slot] > _UNWELL_MG_DL)
        calm[slot] += select(is_stubborn, 0.0, due[slot]) * (now[slot] - calm[slot])
    for slot in range(slots):
        is_busy[slot] = (
            (heading_mg_dl(cgm[slot], slope[slot]) < rows[_LOOKS_BELOW, slot])
            | (cgm[slot] > rows[_LOOKS_ABOVE, slot])
            | (announced_g[slot] > 0)
        )
    for slot in range(slots):
        is_busy[slot] |= (plasma[slot] < rows[_FEELS_BELOW, slot]) | (plasma[slot] > _UNWELL_MG_DL)
        is_busy[slot] = (is_busy[slot] | (now[slot] >= rows[_NEWS, slot])) & (due[slot] > 0)


@in_place
def _act(
    people: Any,
    states: Any,
    rows: Floats,
    drifts: Floats,
    streams: Keys,
    settings: Integers,
    codes: Integers,
    amounts: Floats,
    clocks: Integers,
    busy: Slots,
    minute: Integers,
    active: Mask,
    plasma_mg_dl: Floats,
    reading_mg_dl: Floats,
    levels: Floats,
    sample: Floats,
) -> None:
    if len(sample):
        close_sample(rows, settings[INTERVAL_MIN], levels, sample)
    tick_min, announced_g = max(settings[INTERVAL_MIN], TICK_MIN), levels[events.ANNOUNCED]
    clock = rows[_NOW]
    for slot in range(len(clock)):
        clock[slot] = np.int32(minute[slot])
    drift(drifts, streams, clock, active, rows[_START_MINUTE], levels)
    _glance(rows, tick_min, clock, active, plasma_mg_dl, reading_mg_dl, announced_g, busy)
    for slot in busy[: list_flagged(busy)]:
        person, state, now = people[slot], states[slot], minute[slot]
        has_news = now >= rows[_NEWS, slot]
        if has_news:
            while now >= state.midnight and state.midnight < settings[_END_MINUTE]:
                _plan(person, state, clocks[CURSOR, slot], codes[slot], amounts[slot])
                clocks[CURSOR, slot] = 0
            catch_up(slot, now, codes, amounts, clocks, levels)
            set_due = rows[_SET_INSERTED, slot] + DAY_MIN * person.set_days
            next_event = min(clocks[NEXT_MINUTE, slot], state.midnight)
            rows[_NEWS, slot] = set_due if now < set_due < next_event else next_event

        cgm, slope, plasma = reading_mg_dl[slot], rows[_SLOPE, slot], plasma_mg_dl[slot]
        if announced_g[slot] > 0:
            state.dosed, state.dosed_mg_dl = now, cgm if cgm == cgm else 0.0
        is_awake, hours = levels[events.AWAKE, slot] > 0.5 or now < state.woken_until, tick_min / 60
        carbs_g = treatment_g(person, state, now, hours, is_awake, cgm, slope, plasma)
        if carbs_g > 0:
            levels[settings[TREATMENT_CHANNEL], slot] += carbs_g
            rows[TREATMENT_G, slot] = carbs_g
        high_mg_dl = noticed_high_mg_dl(person, state, now, hours, is_awake, cgm, plasma)
        if state.alarms > 0:
            rows[ALARMS, slot], state.alarms = state.alarms, 0.0
        if settings[_HAS_PUMP] and (has_news or high_mg_dl > 0):
            _tend_set(person, state, slot, now, is_awake, high_mg_dl, rows, levels)
        if high_mg_dl > 0:
            dose_u = correction_u(person, state, now, high_mg_dl, slope, rows[_ON_BOARD_U, slot])
            levels[events.CORRECTION, slot] = dose_u
    if settings[_HAS_PUMP]:
        _age_sites(rows, levels)
