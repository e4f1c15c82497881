"""The names that a study can give for its scenario, devices and engine."""

from cosim.devices.catalog import Pen, Pump, Sensor
from cosim.engines.choice import ENGINES
from cosim.scenarios.catalog import load_scenario, scenario_names


def choices() -> dict[str, dict[str, str]]:
    """Return, for each kind, its names and a line on each."""
    devices = {
        f"{kind.__name__.lower()}s": {n: about["description"] for n, about in kind.BUILT_IN.items()}
        for kind in (Sensor, Pump, Pen)
    }
    scenarios = {name: load_scenario(name).description for name in scenario_names()}
    return {"scenarios": scenarios, **devices, "engines": ENGINES}
