"""Plays scripts to a controller: in a check, and again from the file that a finding comes with."""

from collections.abc import Mapping
from dataclasses import fields, replace
from itertools import count
from math import gcd, inf
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cosim.arrays import Floats, Integers
from cosim.errors import InputError
from cosim.files.settings import read_keys, validate
from cosim.master.setup import Setup
from pycontrol.check.jobs import DOSES, Course, Played, course_of
from pycontrol.check.scripts import PUMP, Probe, SavedScripts
from pycontrol.plugins.driver import Driver
from pycontrol.plugins.registry import controller_name, load_controller, suit
from pycontrol.protocol import Controller, Observation, Profile, needs_of

_SENSOR_MIN = 5


def replay(
    file: Path | str, controller: object = None, options: Mapping[str, Any] | None = None
) -> pd.DataFrame:
    """Play a file of scripts in this process, where a debugger can stop the controller."""
    path = Path(file).expanduser()
    if "controllers" in (keys := read_keys(path)):
        raise InputError(f"{path} is a study, with a patient. Replay it with `glucofmu run`.")
    saved = validate(SavedScripts, keys, path)
    source, folder = (saved.controller, path.parent) if controller is None else (controller, Path())
    loaded, name = load_controller(source, options, folder), controller_name(source)
    if hasattr(loaded, "suited_to"):
        loaded = suit(loaded, Setup().resolve(), name)
    courses = play(loaded, Probe(saved.scripts, saved.minutes), name).courses
    return pd.concat(map(_table, count(1), courses), ignore_index=True)


def _table(number: int, course: Course) -> pd.DataFrame:
    assert course.script is not None
    minutes = np.arange(0, course.minutes, course.interval_min)
    table = pd.DataFrame(
        {
            "script": number,
            "patient": course.script.person.name,
            "minute": minutes,
            "minute_of_day": course.script.minutes_of_day(minutes),
            **course.signals,
        }
    )
    table["basal_u"] *= 60 / course.interval_min
    return table.rename(columns={"basal_u": "basal_u_h"})


def play(controller: Controller[Any], probe: Probe, name: str = "") -> Played:
    step_min = needs_of(controller).step_min or _SENSOR_MIN
    minutes = np.arange(0, probe.minutes, step_min)
    readings = _readings_mg_dl(probe, minutes, step_min)
    carbs_g, by_hand_u = (
        np.transpose([s.amounts(getattr(s, kind), len(minutes), step_min) for s in probe.scripts])
        for kind in ("meals", "boluses")
    )
    is_exercising, is_empty = (
        np.transpose([script.during(getattr(script, kind), minutes) for script in probe.scripts])
        for kind in ("exercise", "empty")
    )
    exercise = is_exercising * [script.exercise_intensity for script in probe.scripts]
    has_insulin = ~is_empty
    times = np.transpose([script.minutes_of_day(minutes) for script in probe.scripts])
    names, *columns = zip(*(script.person for script in probe.scripts), strict=True)
    entered = {field.name: c for field, c in zip(fields(Profile), columns, strict=True)}
    profile = Profile(**{name: np.array(column) for name, column in entered.items()})
    most = [[PUMP["basal_limit_u_h"] * step_min / 60], [PUMP["bolus_limit_u"]], [inf], [inf]]

    asked = np.zeros((len(DOSES), len(minutes), len(probe)))
    given, changed = np.zeros_like(asked[:, 0]), set()
    with Driver(controller, name, names, profile, step_min) as driver:
        for step, minute in enumerate(minutes):
            clock, newest = np.full(len(probe), minute), readings[step, -1]
            given[1] += by_hand_u[step]
            seen: list[Any] = [newest, carbs_g[step], *given, clock, times[step], readings[step]]
            seen.append(exercise[step])
            observation = Observation(*(values.copy() for values in seen))
            for row, amount in enumerate(driver.dose(observation)):
                asked[row, step] = amount
            asked[0, step] *= step_min / 60
            given = np.minimum(asked[:, step], most) * has_insulin[step]
            changed |= {
                f"observation.{key}"
                for key, now, before in zip(Observation._fields, observation, seen, strict=True)
                if np.asarray(now).tobytes() != before.tobytes()
            }
    changed |= {
        f"profile.{key}"
        for key, before in entered.items()
        if not np.array_equal(getattr(profile, key), before)
    }
    signals = {
        "cgm_mg_dl": readings[:, -1],
        "announced_carbs_g": carbs_g,
        "by_hand_u": by_hand_u,
        "announced_exercise": exercise,
        **dict(zip(DOSES, asked, strict=True)),
    }
    courses = [
        replace(course_of(step_min, script.start_minute_of_day, signals, slot), script=script)
        for slot, script in enumerate(probe.scripts)
    ]
    return Played(courses, sorted(changed))


def _readings_mg_dl(probe: Probe, minutes: Integers, step_min: int) -> Floats:
    """Return the shape (step, reading, slot). Between two readings the sensor holds the last."""
    interval_min = gcd(step_min, _SENSOR_MIN)
    read_at = np.maximum(minutes[:, None] + np.arange(interval_min - step_min, 1, interval_min), 0)
    read_at -= read_at % _SENSOR_MIN
    return np.stack([script.readings_mg_dl(read_at) for script in probe.scripts], axis=-1)
