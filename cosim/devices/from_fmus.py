"""A sensor, a pump and a meal source that are FMUs: their ports, and how the master steps them.

Each FMU takes a step a minute. The scenario's faults still act: on a sensor's reading, on what a
pump is asked for, and on what gets from the pump to the patient.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from cosim import traces
from cosim.arrays import Floats, Mask
from cosim.cohorts.cohort import Cohort
from cosim.devices.catalog import FromFmu, MealSource, Pump, Sensor
from cosim.errors import SimulationError
from cosim.fmu.port_map import PATIENT_SOCKETS, Socket
from cosim.fmu.units import GLUCOSE, INSULIN
from cosim.models import interface
from cosim.randomness import Keys, text_keys
from cosim.scenarios.events import ANNOUNCED, BLOCKED, FLOW
from cosim.systems.ports import BoundRole, Role, RoleInstances, bind_role

GLUCOSE_IN = Socket(True, "mg/dL", GLUCOSE, " or mmol/L")
BASAL_IN = Socket(True, "U/h", INSULIN, ", U/min or mU/min")
INSULIN_IN = PATIENT_SOCKETS["insulin"]
# Parameters that any role may have.
CONTEXT = {
    "weight": Socket(True, "kg"),
    "startTimeOfDay": Socket(True, "min", None, " or h"),
}
_SHARED = CONTEXT | {"seed": Socket(True, "1")}


_ROUNDING = 1e-9  # A solver may undershoot zero by this much.
_SEEDS = 2**31 - 2


def as_output(socket: Socket) -> Socket:
    return socket._replace(is_input=False)


ROLES: dict[type[FromFmu], Role] = {
    Sensor: Role(
        "sensor",
        {
            "interstitialGlucose": GLUCOSE_IN,
            "plasmaGlucose": GLUCOSE_IN,
            "cgm": as_output(GLUCOSE_IN),
            **_SHARED,
        },
        required=[("interstitialGlucose", "plasmaGlucose"), ("cgm",)],
    ),
    Pump: Role(
        "pump",
        {
            "basal": BASAL_IN,
            "bolusRate": INSULIN_IN,
            "insulin": as_output(INSULIN_IN),
            "deliveredBasal": as_output(BASAL_IN),
            **_SHARED,
        },
        required=[("basal",), ("insulin",)],
    ),
    MealSource: Role(
        "meal source",
        {
            "plasmaGlucose": GLUCOSE_IN,
            "carbs": as_output(PATIENT_SOCKETS["carbs"]),
            "announcedRate": as_output(PATIENT_SOCKETS["carbs"]),
            **_SHARED,
        },
        required=[("carbs",)],
    ),
}


def bind_device(device: FromFmu, fmu: Path | None = None) -> BoundRole:
    """Return the device's FMU, or else `fmu`, in the device's role."""
    path = device.fmu or fmu
    assert path
    return bind_role(ROLES[type(device)], path, device.ports, device.parameters)


def seeds_for(keys: Keys, role: str) -> Floats:
    """Return whole numbers that fit any FMU's integer, and differ from role to role."""
    return ((keys ^ text_keys([role])) % np.uint64(_SEEDS)).astype(float)


class _Device:
    ROLE: str

    def __init__(self, settings: FromFmu, cohort: Cohort, start_minute: int) -> None:
        self._bound, self._profile = bind_device(settings), cohort.profile
        self._context = {"weight": cohort.profile.weight_kg, "startTimeOfDay": start_minute}
        file = self._bound.system.path.name
        self._labels = [f"The {self.ROLE} {file}, patient '{name}'" for name in cohort.names]
        self._fmus = RoleInstances(self._bound, 60.0, self._labels)

    def _start(self, which: Mask, keys: Keys, inputs: Mapping[str, Any]) -> dict[str, Floats]:
        seeds = seeds_for(keys, self.ROLE)
        return self._fmus.start(which, {**self._context, **inputs, "seed": seeds})

    def _rates(self, port: str, rates: Floats, active: Mask) -> Floats:
        if (is_negative := (rates < -_ROUNDING).any(axis=0) & active).any():
            slot = int(is_negative.argmax())
            raise SimulationError(
                f"{self._labels[slot]}: '{port}' is {rates[:, slot].min():g}, "
                "but a rate cannot be negative."
            )
        return np.maximum(rates, 0) * active

    def close(self) -> None:
        self._fmus.close()


class _Sensor(_Device):
    """`sensed_mg_dl` has the shape of an engine's glucose, and stands in for it."""

    ROLE = "sensor"

    def __init__(self, settings: FromFmu, cohort: Cohort, start_minute: int) -> None:
        super().__init__(settings, cohort, start_minute)
        self.sensed_mg_dl, self._last_mg_dl = np.zeros((2, 2, len(cohort)))

    def reset(self, which: Mask, keys: Keys, glucose_mg_dl: Floats) -> None:
        self._last_mg_dl[:, which] = glucose_mg_dl[:, which]
        inputs = dict(zip(interface.OUTPUTS, glucose_mg_dl, strict=True))
        self._show(self._start(which, keys, inputs)["cgm"], which)

    def sense(self, glucose_mg_dl: Floats, minutes: int, active: Mask) -> None:
        """Engines give glucose only at samples, so it is taken as a straight line between two."""
        shares = np.arange(1, minutes + 1)[:, None] / minutes
        ramps = self._last_mg_dl[:, None] * (1 - shares) + glucose_mg_dl[:, None] * shares
        self._last_mg_dl[:] = glucose_mg_dl
        inputs = dict(zip(interface.OUTPUTS, ramps, strict=True))
        self._show(self._fmus.advance(minutes, inputs, active)["cgm"][-1], active)

    def _show(self, cgm_mg_dl: Floats, which: Mask) -> None:
        self.sensed_mg_dl[:, which] = np.where(cgm_mg_dl > 0, cgm_mg_dl, np.nan)[which]


class _Pump(_Device):
    ROLE = "pump"

    def reset(self, which: Mask, keys: Keys, glucose_mg_dl: Floats) -> None:
        self._start(which, keys, {"basal": self._profile.basal_u_h, "bolusRate": 0.0})

    def deliver(self, active: Mask, faults: Floats | None, inputs: Floats, sample: Floats) -> None:
        """Take what `sample` holds as the command, and put the FMU's delivery in its place."""
        minutes = inputs.shape[1]
        asked_basal_u, asked_bolus_u = sample[traces.KNOWN_BASAL], sample[traces.KNOWN_BOLUS]
        bolus_u_min = np.eye(minutes, 1) * asked_bolus_u
        basal_u_h = asked_basal_u * (60 / minutes)
        if not self._bound.has("bolusRate"):
            basal_u_h = basal_u_h + 60 * bolus_u_min
        command = {"basal": basal_u_h, "bolusRate": bolus_u_min}
        outputs = self._fmus.advance(minutes, command, active)

        insulin_u_min = self._rates("insulin", outputs["insulin"], active)
        total_u = insulin_u_min.sum(axis=0)
        if "deliveredBasal" in outputs and self._bound.has("bolusRate"):
            bolus_u = total_u - outputs["deliveredBasal"].sum(axis=0) / 60
        else:
            bolus_u = (total_u - asked_basal_u) * (asked_bolus_u > 0)
        bolus_u = np.where(bolus_u > _ROUNDING, np.minimum(bolus_u, total_u), 0.0)
        flow = 1.0 if faults is None else (faults[BLOCKED] <= 0) * np.maximum(1 + faults[FLOW], 0)
        sample[traces.KNOWN_BASAL], sample[traces.KNOWN_BOLUS] = total_u - bolus_u, bolus_u
        sample[traces.BASAL], sample[traces.BOLUS] = flow * (total_u - bolus_u), flow * bolus_u
        inputs[interface.INSULIN] = flow * insulin_u_min


class _Meals(_Device):
    ROLE = "meal source"

    def __init__(self, settings: FromFmu, cohort: Cohort, start_minute: int) -> None:
        super().__init__(settings, cohort, start_minute)
        self._now = {port: np.zeros(len(cohort)) for port in self._bound.wiring.outlets}
        self._announces = isinstance(settings, MealSource) and settings.announced

    def reset(self, which: Mask, keys: Keys, glucose_mg_dl: Floats) -> None:
        for port, values in self._start(which, keys, {"plasmaGlucose": glucose_mg_dl[0]}).items():
            self._now[port][which] = values[which]

    def serve(self, active: Mask, inputs: Floats, sample: Floats, levels: Floats) -> None:
        """Add to the scenario's meals. The rate at the start of a minute holds for that minute."""
        felt = {"plasmaGlucose": sample[traces.PLASMA]}
        rates = {}
        for port, after in self._fmus.advance(inputs.shape[1], felt, active).items():
            rates[port] = self._rates(port, np.vstack([self._now[port], after[:-1]]), active)
            self._now[port] = after[-1]
        inputs[interface.CARBS] += rates["carbs"]
        sample[traces.CARBS] += rates["carbs"].sum(axis=0)
        if self._announces:
            levels[ANNOUNCED] += rates.get("announcedRate", rates["carbs"]).sum(axis=0)


class FmuDevices:
    """Each method passes over a part that is no FMU."""

    def __init__(self, parts: Mapping[str, FromFmu], cohort: Cohort, start_minute: int) -> None:
        sensor, pump, meals = (parts.get(key) for key in ("sensor", "pump", "meals"))
        self._sensor = _Sensor(sensor, cohort, start_minute) if sensor else None
        self._pump = _Pump(pump, cohort, start_minute) if pump else None
        self._meals = _Meals(meals, cohort, start_minute) if meals else None
        self._all = [part for part in (self._sensor, self._pump, self._meals) if part]

    def reset(self, which: Mask, keys: Keys, glucose_mg_dl: Floats) -> None:
        for part in self._all:
            part.reset(which, keys, glucose_mg_dl)

    def sensed(self, glucose_mg_dl: Floats) -> Floats:
        """Return the array that the readings are to be taken from."""
        return self._sensor.sensed_mg_dl if self._sensor else glucose_mg_dl

    def deliver(self, active: Mask, faults: Floats | None, inputs: Floats, sample: Floats) -> None:
        if self._pump:
            self._pump.deliver(active, faults, inputs, sample)

    def serve(self, active: Mask, inputs: Floats, sample: Floats, levels: Floats) -> None:
        if self._meals:
            self._meals.serve(active, inputs, sample, levels)

    def sense(self, glucose_mg_dl: Floats, minutes: int, active: Mask) -> None:
        if self._sensor:
            self._sensor.sense(glucose_mg_dl, minutes, active)

    def close(self) -> None:
        for part in self._all:
            part.close()
