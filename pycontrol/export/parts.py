"""A study's patient and devices as FMUs. A built-in device becomes its Modelica counterpart."""

from cosim.cohorts.cohort import Cohort
from cosim.devices.catalog import Sensor
from cosim.devices.roles import cast_device
from cosim.fmu.description import read_fmu
from cosim.master.setup import Setup
from cosim.models.interface import INPUTS, OUTPUTS
from cosim.models.model import Model
from cosim.systems.model import WiredSystem
from cosim.systems.ports import Wiring
from cosim.systems.role import Casting
from cosim.systems.structure import Component, Connector, Inlet, Pin, Stage, System
from cosim.toolchain.build import build_class


def cast_patient(model: Model, one: Cohort) -> Casting:
    values = {name: float(column[0]) for name, column in one.parameters.items()}
    if isinstance(wired := model.binary, WiredSystem):
        fixed = {wired.pins[name]: value for name, value in values.items()}
        return Casting(system=wired.system, wiring=wired.wiring, fixed=fixed)
    component = Component(
        fmu=read_fmu(model.binary.ensure()),
        values=values,
        interface=getattr(model.binary, "interface", None),
        time_unit_s=model.time_unit_s,
    )
    inlets, outlets = {}, {}
    for name, port in model.ports.items():
        pin = Pin("patient", port.variable)
        if name in INPUTS:
            inlets[name] = Inlet(((pin, (Stage(port.scale),)),), INPUTS[name].unit)
        else:
            outlets[name] = Connector(pin, (Stage(1 / port.scale),), OUTPUTS[name].unit)
    system = System(path=component.fmu.path, components={"patient": component})
    return Casting(system=system, wiring=Wiring(inlets=inlets, outlets=outlets), fixed={})


def cast_sensor(sensor: Sensor, notes: list[str]) -> Casting:
    if sensor.fmu:
        return cast_device(sensor)
    parameters = {
        **dict(zip(("gain", "gainPerDay", "gainPerSquareDay"), sensor.gain, strict=True)),
        **dict(zip(("firstMemory", "secondMemory"), sensor.noise_memory, strict=True)),
        **dict(zip(("lowest", "highest"), sensor.range_mg_dl, strict=True)),
        "lifeDays": sensor.life_days,
        "offset": sensor.offset_mg_dl,
        "noiseSize": sensor.noise_mg_dl,
        "noisePeriod": sensor.noise_period_min or sensor.interval_min,
        "resolution": sensor.resolution_mg_dl,
    }
    differences = {
        "draws other noise than a trial does": sensor.noise_mg_dl,
        "is the average sensor, not a random one": sensor.varies,
        "lacks the skewed or relative noise": sensor.skewed or sensor.relative_noise,
    }
    if listed := [text for text, applies in differences.items() if applies]:
        notes.append(f"The FMU that stands for the sensor {sensor.name} {', and '.join(listed)}.")
    stand_in = sensor.model_copy(update={"parameters": parameters})
    return cast_device(stand_in, build_class("GlucoFMU.Devices.Cgm"))


def cast_pump(setup: Setup, notes: list[str]) -> Casting:
    pump, has_pens = setup.pump, setup.therapy == "pens"
    if pump.fmu and not has_pens:
        return cast_device(pump)
    parameters = {
        "basalStep": pump.basal_step_u_h,
        "basalLimit": 0.0 if has_pens else pump.basal_limit_u_h,
        "bolusStep": setup.pen.step_u if has_pens else pump.bolus_step_u,
        "bolusLimit": setup.pen.limit_u if has_pens else pump.bolus_limit_u,
    }
    if has_pens:
        notes.append("The pump stands for the pen. Long-acting doses are not rounded or limited.")
    elif pump.pulse_u or pump.reservoir_u:
        notes.append(f"The FMU that stands for the pump {pump.name} has no pulses or reservoir.")
    stand_in = pump.model_copy(update={"parameters": parameters, "fmu": None, "ports": None})
    return cast_device(stand_in, build_class("GlucoFMU.Devices.Pump"))
