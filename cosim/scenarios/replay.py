"""A person who lives recorded days again, and answers their lows and highs as these now come.

What they did on those days is kept wherever the readings are as they were. Where the readings
differ, so does the answer, by the rules of `cosim.scenarios.person`.
"""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from cosim import traces
from cosim.arrays import Floats, Integers, Mask
from cosim.clock import DAY_MIN
from cosim.cohorts.cohort import Cohort
from cosim.errors import InputError
from cosim.files.settings import clock_text, refuse_newer
from cosim.kernels.binding import Call, bound
from cosim.kernels.compiling import compiled, inlined
from cosim.randomness import Keys
from cosim.scenarios import events
from cosim.scenarios.days import TICK_MIN
from cosim.scenarios.person import (
    ALARMS,
    INTERVAL_MIN,
    ON_BOARD_MIN,
    ON_BOARD_TRUST,
    TREATMENT_CHANNEL,
    TREATMENT_G,
    TREATMENT_WAIT_MIN,
    Person,
    close_sample,
    correction_u,
    heading_mg_dl,
    noticed_high_mg_dl,
    treatment_g,
)

VERSION = 1
# For each member and tick: what they met, their glucose at the sensor's site, and then the record.
COLUMNS = (
    *("carbs_g", "fast_carbs_g", "treatment_g", "sensitivity", "liver_output", "meal_speed"),
    *("glucose_mg_dl", "reading_mg_dl", "announced_g", "basal_u", "bolus_u", "correction_u"),
    "awake",
)
CARBS, FAST_CARBS, TREATMENT, SENSITIVITY, LIVER_OUTPUT, MEAL_SPEED = range(6)
_GLUCOSE, _READING, _ANNOUNCED, _BASAL, _BOLUS, _CORRECTION, _AWAKE = range(6, len(COLUMNS))

_SAME_MG_DL = 3.0  # A reading this near the recorded one gets the recorded answer.
_RELIEVED_MG_DL = 10.0  # An inferred treatment's time is unsure, and so is the low that it met.
_USUAL_MIN = 720.0  # Basal insulin counts as on board beyond its mean over about so long.
_NOW, _THEN = range(2)  # The person in this run, and on the recorded days.
_LAST_MG_DL, _SLOPE, _ON_BOARD_U, _USUAL_U_MIN = range(4)
_NEXT_TICK, _NEW_TREATMENT, _TREATED_THEN, _DOSED_THEN = range(4)


def write_days(path: Path, cohort: Cohort, start: int, columns: Mapping[str, Floats]) -> None:
    """Write `columns` of the shape (tick, member), or (tick, 1) where the members share one.

    `start` is the first tick's minute of the day.
    """
    n_ticks, names = len(columns[COLUMNS[0]]), cohort.names
    table = {
        "patient": pa.DictionaryArray.from_arrays(np.arange(len(names)).repeat(n_ticks), names),
        "minute": np.tile(TICK_MIN * np.arange(n_ticks), len(names)),
    }
    for name in COLUMNS:
        table[name] = np.broadcast_to(columns[name], (n_ticks, len(names))).T.ravel().astype("f4")
    bodies = {name: values.tolist() for name, values in cohort.parameters.items()}
    about = {"version": str(VERSION), "start": str(start), "bodies": json.dumps(bodies)}
    pq.write_table(pa.table(table, metadata=about), path, compression="zstd")


def read_days(path: Path, cohort: Cohort, start: Integers | int) -> tuple[Floats, Integers]:
    """Return days of the shape (member, tick, column), and the member that each patient is."""
    remedy = "It is written by `glucofmu fit`: name that file, or fit again."
    try:
        table = pq.read_table(pa.BufferReader(path.read_bytes()))
        about = table.schema.metadata
        refuse_newer(int(about[b"version"]), VERSION, path)
        own_start, bodies = int(about[b"start"]), json.loads(about[b"bodies"])
        members = table["patient"].to_pandas().unique().tolist()
        days = np.column_stack([table[name] for name in COLUMNS])
        days = days.reshape(len(members), -1, len(COLUMNS))
    except OSError as error:
        raise InputError(f"The replay {path} cannot be read: {error.strerror}. {remedy}") from None
    except (pa.ArrowException, KeyError, TypeError, ValueError):
        raise InputError(f"{path} holds no recorded days. {remedy}") from None
    places = {name: place for place, name in enumerate(members)}
    remedy = "Use the cohort that was fitted with it, or another scenario."
    if strangers := [name for name in cohort.names if name not in places]:
        raise InputError(f"{path} has no days for the patient '{strangers[0]}'. {remedy}")
    used, own = np.unique([places[name] for name in cohort.names], return_inverse=True)
    # Every fit names its members alike. A study may change a few of their parameters.
    changed = sum(
        not np.allclose(cohort.parameters.get(name, np.nan), np.array(values)[used[own]], 1e-3, 0)
        for name, values in bodies.items()
    )
    if changed > max(len(bodies) / 2, 1):
        raise InputError(f"{path} was fitted with other patients of the same names. {remedy}")
    if np.any(start % DAY_MIN != own_start):
        clock = clock_text(own_start)
        raise InputError(
            f"The days in {path} begin at {clock}. Set the scenario's 'start' to that."
        )
    return days[used], own


class Replay(Person):
    def __init__(
        self, path: Path, cohort: Cohort, days: float, *person: Any, **settings: Any
    ) -> None:
        super().__init__(*person, **settings)
        self._days, self._members = read_days(path, cohort, settings["start_minute"])
        if round(days * DAY_MIN) > (minutes := self._days.shape[1] * TICK_MIN):
            raise InputError(
                f"{path} holds {math.floor(100 * minutes / DAY_MIN) / 100:g} days, so a run of "
                f"{days:g} cannot replay it. Lower 'days'."
            )
        self._days.flags.writeable = False  # So that no snapshot copies it.
        self._states_then = self._states.copy()
        self._trends = np.zeros((len(cohort), 2, 4))
        self._marks = np.zeros((len(cohort), 4), dtype=np.int64)
        self._held = np.zeros((events.CHANNELS, len(cohort)))

    def _begin(self, which: Mask, keys: Keys) -> None:
        super()._begin(which, keys)
        self._states_then[which], self._trends[which] = self._states[which], (np.nan, 0, 0, np.nan)
        self._marks[which], self._held[:, which] = (0, -DAY_MIN, -DAY_MIN, -DAY_MIN), 0

    def actor(
        self,
        minute: Integers,
        active: Mask,
        glucose_mg_dl: Floats,
        reading_mg_dl: Floats,
        levels: Floats,
        sample: Floats,
    ) -> Call:
        return bound(
            _act,
            self._days,
            self._members,
            self._people,
            self._states,
            self._states_then,
            self._trends,
            self._marks,
            self._held,
            self._rows,
            self._settings,
            minute,
            active,
            glucose_mg_dl,
            reading_mg_dl,
            levels,
            sample,
        )


@inlined
def _hold(levels: Floats, held: Floats, slot: int, channel: int, value: float) -> None:
    """Set the replay's part of a level, to which scripted events add theirs."""
    levels[channel, slot] += value - held[channel, slot]
    held[channel, slot] = value


@inlined
def _follow(trend: Floats, cgm: float) -> None:
    change = (cgm - trend[_LAST_MG_DL]) / TICK_MIN
    trend[_SLOPE] += 0.5 * ((change if change == change else 0.0) - trend[_SLOPE])
    trend[_LAST_MG_DL] = cgm


@inlined
def _count_dose(trend: Floats, basal_u: float, bolus_u: float, minutes: int) -> None:
    if math.isnan(trend[_USUAL_U_MIN]):
        trend[_USUAL_U_MIN] = basal_u / minutes
    extra_u = basal_u - minutes * trend[_USUAL_U_MIN]
    trend[_ON_BOARD_U] += bolus_u + extra_u
    trend[_USUAL_U_MIN] += extra_u / _USUAL_MIN


@inlined
def _treatment_g(
    person: Any,
    state: Any,
    then: Any,
    trends: Floats,
    marks: Integers,
    day: Any,
    now: int,
    plasma: float,
    rise: float,
) -> float:
    """A recorded treatment needs its low. A new one needs a low that then was not noticed."""
    hours, cgm, cgm_then = TICK_MIN / 60, trends[_NOW, _LAST_MG_DL], trends[_THEN, _LAST_MG_DL]
    slope, slope_then, awake = trends[_NOW, _SLOPE], trends[_THEN, _SLOPE], day[_AWAKE] > 0
    treated = state.treated
    # Both draw the same numbers. If they would have led to a treatment then, the record holds.
    new_g = treatment_g(person, state, now, hours, awake, cgm, slope, plasma)
    old_g = treatment_g(person, then, now, hours, awake, cgm_then, slope_then, plasma - rise)
    # But an untreated low is no reason to bear a far deeper one.
    is_new = new_g > 0 and rise < -_SAME_MG_DL and (old_g == 0 or plasma < person.symptoms_mg_dl)
    if day[TREATMENT] > 0:
        marks[_TREATED_THEN] = now
    state.treated, then.treated = treated, marks[_TREATED_THEN]
    is_low = rise < _RELIEVED_MG_DL or heading_mg_dl(cgm, slope) < person.low_mg_dl
    if (
        day[TREATMENT] * person.treatment_g > 0
        and is_low
        and now >= marks[_NEW_TREATMENT] + TREATMENT_WAIT_MIN
    ):
        state.treated = now
        return float(day[TREATMENT])
    if is_new:
        state.treated = marks[_NEW_TREATMENT] = now
    return new_g * is_new


@inlined
def _correction_u(
    person: Any,
    state: Any,
    then: Any,
    trends: Floats,
    marks: Integers,
    day: Any,
    now: int,
    plasma: float,
    rise: float,
) -> float:
    """A recorded correction follows its high and the insulin on board. A new high may get one."""
    hours, cgm, cgm_then = TICK_MIN / 60, trends[_NOW, _LAST_MG_DL], trends[_THEN, _LAST_MG_DL]
    on_board_u, on_board_then_u = trends[_NOW, _ON_BOARD_U], trends[_THEN, _ON_BOARD_U]
    awake, dosed, new_u, old_u = day[_AWAKE] > 0, state.dosed, 0.0, 0.0
    high = noticed_high_mg_dl(person, state, now, hours, awake, cgm, plasma)
    high_then = noticed_high_mg_dl(person, then, now, hours, awake, cgm_then, plasma - rise)
    if high > 0:
        new_u = correction_u(person, state, now, high, trends[_NOW, _SLOPE], on_board_u)
    if high_then > 0:
        old_u = correction_u(person, then, now, high_then, trends[_THEN, _SLOPE], on_board_then_u)
    dose_u = new_u * (old_u == 0 and rise > _SAME_MG_DL)
    if day[_CORRECTION] > 0:
        marks[_DOSED_THEN] = now
        more_u = rise / person.correction_mg_dl_u
        more_u -= ON_BOARD_TRUST * (on_board_u - on_board_then_u)
        is_high = rise > -_SAME_MG_DL or cgm > person.high_mg_dl
        dose_u = max(day[_CORRECTION] + person.correction_size * more_u, 0.0) * is_high
        dose_u *= person.correction_size > 0
    state.dosed, then.dosed = now if dose_u > 0 else dosed, marks[_DOSED_THEN]
    return dose_u


@compiled
def _act(
    days: Any,
    members: Integers,
    people: Any,
    states: Any,
    states_then: Any,
    trends: Floats,
    marks: Integers,
    held: Floats,
    rows: Floats,
    settings: Integers,
    minute: Integers,
    active: Mask,
    glucose_mg_dl: Floats,
    reading_mg_dl: Floats,
    levels: Floats,
    sample: Floats,
) -> None:
    if len(sample):
        close_sample(rows, settings[INTERVAL_MIN], levels, sample)
    kept, last = math.exp(-TICK_MIN / ON_BOARD_MIN), days.shape[1] - 1
    for index in np.flatnonzero(active):
        slot = int(index)
        person, state, then = people[slot], states[slot], states_then[slot]
        own, trend, mark, now = days[members[slot]], trends[slot], marks[slot], minute[slot]
        if len(sample):
            given = sample[traces.KNOWN_BASAL, slot], sample[traces.KNOWN_BOLUS, slot]
            _count_dose(trend[_NOW], given[0], given[1], settings[INTERVAL_MIN])
        while mark[_NEXT_TICK] <= min(now // TICK_MIN, last):
            day = own[mark[_NEXT_TICK]]
            mark[_NEXT_TICK] += 1
            levels[events.STOMACH, slot] += day[CARBS]
            _hold(levels, held, slot, events.LOG_SENSITIVITY, math.log(day[SENSITIVITY]))
            _hold(levels, held, slot, events.LOG_LIVER, math.log(day[LIVER_OUTPUT]))
            levels[events.LOG_MEAL_SPEED, slot] = math.log(day[MEAL_SPEED])
            levels[events.AWAKE, slot] = day[_AWAKE]
            levels[events.ANNOUNCED, slot] += day[_ANNOUNCED]
            if day[_ANNOUNCED] > 0:
                state.dosed = then.dosed = mark[_DOSED_THEN] = now

            plasma, rise = glucose_mg_dl[0, slot], glucose_mg_dl[1, slot] - day[_GLUCOSE]
            _follow(trend[_NOW], reading_mg_dl[slot])
            _follow(trend[_THEN], day[_READING])
            trend[:, _ON_BOARD_U] *= kept
            eaten_g = _treatment_g(person, state, then, trend, mark, day, now, plasma, rise)
            levels[settings[TREATMENT_CHANNEL], slot] += eaten_g + day[FAST_CARBS]
            dose_u = _correction_u(person, state, then, trend, mark, day, now, plasma, rise)
            levels[events.CORRECTION, slot] += dose_u
            _count_dose(trend[_THEN], day[_BASAL], day[_BOLUS], TICK_MIN)
            rows[TREATMENT_G, slot] += eaten_g
            rows[ALARMS, slot] += state.alarms
            state.alarms = 0.0

        # The next reading has the error that the recorded one had, and the same gaps.
        day = own[min((now + settings[INTERVAL_MIN] + TICK_MIN // 2) // TICK_MIN, last)]
        error = day[_READING] - day[_GLUCOSE]
        _hold(levels, held, slot, events.DROPOUT, 1.0 * math.isnan(error))
        _hold(levels, held, slot, events.BIAS, 0.0 if math.isnan(error) else float(error))
