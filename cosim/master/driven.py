"""Drives a model's inputs by name, from a scenario's `inputs` and from a controller."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cosim import traces
from cosim.arrays import Floats, Integers, Mask
from cosim.engines.protocol import Engine, Patients
from cosim.engines.variables import Declared, own_inputs, own_rests
from cosim.errors import InputError, suggest
from cosim.models.interface import INPUTS
from cosim.models.model import Model
from cosim.randomness import Keys
from cosim.scenarios.inputs import InputSchedule
from cosim.scenarios.scenario import Scenario
from cosim.snapshots import Stateful

# Outcomes count these inputs, and devices limit them, so each has its own way in.
_SCENARIO_KEYS = {"insulin": "boluses", "carbs": "meals", "fastCarbs": "meals"}
_COUNTED = {"longActing": traces.LONG_ACTING, "glucagon": traces.GLUCAGON}
CARBS_G = "carbs_g"  # No input of a model: what a controller has the patient eat at once.
MOST_CARBS_G = 100.0
_SHARES = ("exercise", "anaerobic")
_ROUNDING = 1e-6  # An action is a float32, which may lie just past a limit.


def scenario_inputs(model: Model) -> dict[str, Declared]:
    """Return the inputs that a scenario's `inputs` may name."""
    standard = {
        port: Declared(spec.unit, True, spec.rest, 0.0, 1.0 if port in _SHARES else math.inf)
        for port, spec in INPUTS.items()
        if port in model.ports and port not in _SCENARIO_KEYS
    }
    return standard | own_inputs(model)


def controller_inputs(model: Model) -> dict[str, Declared]:
    """Return the inputs that a controller or an action may set."""
    inputs = {name: each for name, each in scenario_inputs(model).items() if name not in _COUNTED}
    return {CARBS_G: Declared("g", True, 0.0, 0.0, MOST_CARBS_G)} | inputs


def check_inputs(model: Model, scenario: Scenario) -> None:
    known = scenario_inputs(model) if scenario.inputs else {}
    for event in scenario.inputs:
        start = f"The scenario '{scenario.name}' sets the input '{event.name}'"
        if key := _SCENARIO_KEYS.get(event.name):
            raise InputError(f"{start}. Give that under '{key}'.")
        if (about := known.get(event.name)) is None:
            raise InputError(f"{start}, which {model.name} lacks. {_choices(event.name, known)}")
        if not about.minimum <= event.value <= about.maximum:
            raise InputError(f"{start} to {event.value:g}. Give {about.allowed}.")


def _choices(name: str, known: Mapping[str, Declared]) -> str:
    return suggest(name, known) if known else "Choose another model."


class DrivenInputs(Stateful):
    """What drives an input at one time adds up. While nothing does, the input is at rest."""

    def __init__(self, patients: Patients, scenarios: Sequence[Scenario], minutes: int) -> None:
        self._model, self._patients = patients.model, patients.names
        self._known, self._settable = scenario_inputs(self._model), controller_inputs(self._model)
        self._names, slots = (*self._known, CARBS_G), len(patients.names)
        fastest = "fastCarbs" if "fastCarbs" in self._model.ports else "carbs"
        self._ports = (*self._known, fastest)
        rows = [*INPUTS, *own_inputs(self._model)]
        self._rows = tuple(map(rows.index, self._ports))
        standard = np.array([[spec.rest] for spec in INPUTS.values()]).repeat(slots, axis=1)
        self.rests = np.vstack([standard, own_rests(patients)])  # For each of the engine's rows.
        self.rests.flags.writeable = False  # So snapshots leave it out.
        self._asked = np.full((len(self._names), slots), np.nan)  # NaN where nothing was.
        self._scripted = tuple(dict.fromkeys(e.name for each in scenarios for e in each.inputs))
        self._schedule = (
            InputSchedule(scenarios, self._scripted, slots, minutes) if self._scripted else None
        )
        self._is_used = np.array([name in self._scripted for name in self._names], dtype=bool)
        self.has_any = bool(self._scripted)

    def connect(self, engine: Engine) -> None:
        for index in np.flatnonzero(self._is_used):
            engine.connect(self._ports[index])

    def reset(self, which: Mask, keys: Keys) -> None:
        if self._schedule:
            self._schedule.reset(which, keys)

    def ask(self, values: Mapping[str, Any], active: Mask, engine: Engine) -> None:
        """Hold these values until the next call. A masked entry leaves that patient's undriven."""
        asked = np.full_like(self._asked, np.nan)
        for name, given in values.items():
            checked = self._checked(name, given, active)
            asked[self._names.index(name)] = checked
        self._asked[:] = asked
        for index in map(self._names.index, values):
            self._is_used[index] = self.has_any = True
            engine.connect(self._ports[index])

    def _checked(self, name: str, given: Any, active: Mask) -> Floats:
        if (about := self._settable.get(name)) is None:
            raise InputError(
                f"{self._model.name} has no input '{name}' that a controller can set. "
                + _choices(str(name), self._settable)
            )
        try:
            values = np.broadcast_to(np.asarray(given, dtype=float), active.shape)
        except (TypeError, ValueError):
            raise InputError(
                f"The input '{name}' needs a number, or {len(active)} of them, not {given!r:.60}."
            ) from None
        is_given = active & ~np.ma.getmask(given)
        within = np.where(is_given, values.clip(about.minimum, about.maximum), np.nan)
        with np.errstate(invalid="ignore"):
            is_bad = is_given & ~(abs(values - within) <= _ROUNDING * abs(within))
        if is_bad.any():
            slot = is_bad.argmax()
            raise InputError(
                f"The input '{name}' of patient '{self._patients[slot]}' is {values[slot]:g}. "
                f"Give {about.allowed}."
            )
        return within

    def clear(self, inputs: Floats) -> None:
        """Take the last sample's values out, before the devices and the scenario write theirs."""
        for index in np.flatnonzero(self._is_used):
            inputs[self._rows[index]] = self.rests[self._rows[index]]

    def add(self, minute: Integers, active: Mask, inputs: Floats, sample: Floats) -> None:
        for index in np.flatnonzero(self._is_used):
            name, row = self._names[index], self._rows[index]
            if name == CARBS_G:
                eaten_g = np.nan_to_num(self._asked[index]) * active
                inputs[row, 0] += eaten_g
                sample[traces.CARBS] += eaten_g
                self._asked[index] = np.nan
                continue
            total = np.tile(self._asked[index], (inputs.shape[1], 1))
            if self._schedule and name in self._scripted:
                self._schedule.add(self._scripted.index(name), minute, active, total)
            if name in _COUNTED:
                sample[_COUNTED[name]] += np.nansum(total, axis=0)
            about, total = self._known[name], total + (inputs[row] - self.rests[row])
            np.copyto(inputs[row], total.clip(about.minimum, about.maximum), where=total == total)
