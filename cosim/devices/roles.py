"""The ports of an FMU that is a sensor, a pump or a meal source."""

from pathlib import Path

from cosim.devices.catalog import FromFmu, MealSource, Pump, Sensor
from cosim.fmu.foreign import PATIENT_SOCKETS
from cosim.fmu.port_map import Socket
from cosim.fmu.units import GLUCOSE, INSULIN
from cosim.systems.role import Casting, Role, cast

GLUCOSE_IN = Socket(True, "mg/dL", GLUCOSE, " or mmol/L")
BASAL_IN = Socket(True, "U/h", INSULIN, ", U/min or mU/min")
INSULIN_IN = PATIENT_SOCKETS["insulin"]
# Parameters that any role may have.
CONTEXT = {
    "weight": Socket(True, "kg"),
    "startTimeOfDay": Socket(True, "min", None, " or h"),
}
_SHARED = CONTEXT | {"seed": Socket(True, "1")}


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


def cast_device(device: FromFmu, fmu: Path | None = None) -> Casting:
    """Return the device's FMU, or else `fmu`, in the device's role."""
    path = device.fmu or fmu
    assert path
    return cast(ROLES[type(device)], path, device.ports, device.parameters)
