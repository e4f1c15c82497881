"""Makes an SSP package of a study's closed loop: a patient, devices, a controller, meals."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from cosim.cohorts.cohort import Cohort
from cosim.cohorts.named_rows import row_named
from cosim.devices.catalog import Sensor
from cosim.devices.from_fmus import bind_device, seeds_for
from cosim.equations.document import EquationsFile
from cosim.errors import InputError
from cosim.files.output import refuse_existing
from cosim.files.paths import absolute, restores_working_folder
from cosim.fmu.description import read_fmu
from cosim.fmu.port_map import Socket
from cosim.master.master import run_keys
from cosim.master.setup import Setup, World
from cosim.models.interface import INPUTS, OUTPUTS
from cosim.models.model import Model
from cosim.portable.build import build_portable
from cosim.randomness import text_keys
from cosim.systems.package import Assembly, write_package
from cosim.systems.plan import Stepping, make_plan
from cosim.systems.ports import BoundRole, Role, WiredSystem, Wiring, bind_role
from cosim.systems.structure import Component, Connector, Inlet, Pin, Stage, System
from cosim.toolchain.build import build_source
from cosim.toolchain.source import Source
from cosim.toolchain.translate import cached_equations
from pycontrol.export.controller import Export, clock_of, export_controller
from pycontrol.export.schedule import UNITS, drawn_schedule
from pycontrol.plugins.arm import Arm
from pycontrol.plugins.fmu import FmuController
from pycontrol.plugins.fmu_interface import PROFILE
from pycontrol.trials.arms import ArmChoice
from pycontrol.trials.run import resolve_arms
from pycontrol.trials.study import Study, load_study

STEP_S = 60.0

_SCENARIO = Role("scenario", {port: Socket(False, unit) for port, unit in UNITS.items()}, ())

Build = Callable[[Source], Path]


def bind_patient(model: Model, *, portable: bool) -> tuple[BoundRole, Mapping[str, Pin]]:
    """Return the model in its role, and the pin of each parameter."""
    if isinstance(wired := model.binary, WiredSystem):
        return BoundRole(system=wired.system, wiring=wired.wiring, fixed={}), wired.pins
    equations = model.equations_file if portable else None
    path = build_portable(EquationsFile.read(equations)) if equations else model.binary.ensure()
    component = Component(
        fmu=read_fmu(path),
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
    bound = BoundRole(system=system, wiring=Wiring(inlets=inlets, outlets=outlets), fixed={})
    return bound, {name: Pin("patient", name) for name in model.parameters}


def bind_sensor(sensor: Sensor, notes: list[str], build: Build) -> BoundRole:
    if sensor.fmu:
        return bind_device(sensor)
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
    return bind_device(stand_in, build(Source("GlucoFMU.Devices.Cgm")))


def bind_pump(setup: Setup, notes: list[str], build: Build) -> BoundRole:
    pump, has_pens = setup.pump, setup.therapy == "pens"
    if pump.fmu and not has_pens:
        return bind_device(pump)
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
    return bind_device(stand_in, build(Source("GlucoFMU.Devices.Pump")))


@restores_working_folder
def export_study(
    study: Study | Path | str | None,
    out: Path | str,
    *,
    patient: str | None = None,
    files: Iterable[Path] = (),
    portable: bool = False,
    **settings: Any,
) -> Export:
    """Write the loop of the study's first model and controller, as an .ssp.

    An .fmu gets that controller alone, set up as it is in this study. `settings` are keys of a
    study file, and override it. Without `patient`, it has a parameter set for each of the cohort.
    `files` are as in `export_controller`, and `portable` makes the Modelica parts portable FMUs.
    Nothing is overwritten.
    """
    study, out = load_study(study, **settings), absolute(out)
    files = [absolute(path) for path in files]
    if out.suffix.lower() not in (".ssp", ".fmu"):
        raise InputError(f"The output {out} must end in .ssp, or in .fmu for the controller alone.")
    is_alone = out.suffix.lower() == ".fmu"
    if is_alone and patient:
        raise InputError("--patient is for an .ssp. An FMU takes the profile as parameters.")
    if is_alone and portable:
        raise InputError(
            "--portable is for the Modelica parts of an .ssp. A controller's FMU runs Python."
        )
    refuse_existing(out)
    choice = study.controllers[0]
    if choice.changes or (study.run_in and not is_alone):
        raise InputError("An export holds one controller. Remove the run-in and the arm's changes.")
    first = {"controllers": (choice,), "models": study.models[:1], "run_in": None, "analysis": None}
    (arm,) = resolve_arms(study.model_copy(update=first))
    if is_alone:
        return _export_controller(arm, choice, files, out)
    world = arm.world
    if world.cohort.schedule:
        raise InputError("An export cannot follow settings by time of day. Give flat settings.")
    cohort = world.patients(np.arange(len(world.cohort)))
    if patient is not None:
        cohort = cohort.take(np.array([row_named(patient, cohort.names)]))
    notes = [f"Patient {cohort.names[0]} of {Path(world.model.name).name}, under {arm.name}."]
    if len(cohort) > 1:
        notes.append(
            f"Each of the {len(cohort):,} patients has a parameter set and a variant of the "
            "system. Choose one with `glucofmu system --patient`."
        )
    if world.model.starts_at_rest:
        notes.append("The patient starts as its model does, and is not first brought to rest.")

    with TemporaryDirectory(prefix="glucofmu-") as scratch:
        controller = _bind_controller(arm, choice, files, Path(scratch), notes)
        systems = [
            assembly.system(out, STEP_S, 60.0 * world.n_steps * world.step_min)
            for assembly in _assemblies(world, cohort, controller, notes, portable=portable)
        ]
        system = systems[0]
        plan = make_plan(system, Stepping(), STEP_S)
        components = {}
        for name, component in system.components.items():
            step_s = plan.ticks[name] * plan.tick_s
            components[name] = replace(
                component,
                interface=plan.interfaces[name],
                step_s=None if step_s == STEP_S else step_s,
            )
            if component.time_unit_s != 1:
                notes.append(
                    f"'{name}' does not count time in seconds, as other tools will assume."
                )
        patients = [
            (name, {label: component.values for label, component in each.components.items()})
            for name, each in zip(cohort.names, systems, strict=True)
        ]
        write_package(replace(system, components=components), out, notes, patients)
    return Export(out, tuple(notes))


def _bind_controller(
    arm: Arm, choice: ArmChoice, files: Iterable[Path], scratch: Path, notes: list[str]
) -> BoundRole:
    if isinstance(arm.controller, FmuController):
        bound = arm.controller.bound
        if not bound.has("decisionInterval") and 60 * arm.world.step_min != STEP_S:
            notes.append(
                f"The controller is stepped every minute. In a trial, it is stepped every "
                f"{arm.world.step_min}, and its dose is held in between."
            )
        return bound
    export = _export_controller(arm, choice, files, scratch / "controller.fmu")
    notes += export.notes
    return FmuController(export.path).bound


def _export_controller(arm: Arm, choice: ArmChoice, files: Iterable[Path], out: Path) -> Export:
    return export_controller(
        choice.use, out, options=choice.options, folder=choice.folder, files=files, arm=arm
    )


def _assemblies(
    world: World, cohort: Cohort, controller: BoundRole, notes: list[str], *, portable: bool
) -> Iterator[Assembly]:
    """Yield each patient's loop. They differ only in their values."""
    setup, first = world.setup, np.zeros(len(cohort), dtype=np.int64)
    keys = run_keys(text_keys(cohort.names), first, first + setup.seed, first)
    build = _portable_fmu if portable else build_source
    pump, sensor = bind_pump(setup, notes, build), bind_sensor(setup.sensor, notes, build)
    patient, pins = bind_patient(world.model, portable=portable)
    weights_kg = cohort.parameters.get("weight", cohort.profile.weight_kg)
    schedule = drawn_schedule(world, cohort.names, weights_kg, keys)
    scenario = schedule and bind_role(_SCENARIO, build(schedule.source), None, {})
    meals = setup.meals and bind_device(setup.meals)
    if meals and scenario and scenario.has("carbs"):
        raise InputError("An exported study takes meals from one source. Use an FMU or a scenario.")
    if setup.meals and setup.meals.announced and controller.has("announcedCarbs"):
        notes.append("The meals of the meal source are not announced to the controller.")
    # A trial's sensor holds each reading until the next, but the FMU of one is continuous.
    clock = clock_of(world) | {"sensorInterval": setup.sensor.interval_min}
    seeds = {role: seeds_for(keys, role) for role in ("pump", "sensor", "meal source")}

    for row in range(len(cohort)):
        context = {port: getattr(cohort.profile, field)[row] for port, field in PROFILE.items()}
        context["startTimeOfDay"] = world.scenario.start
        seeded = {role: context | {"seed": each[row]} for role, each in seeds.items()}
        own = {pins[name]: float(column[row]) for name, column in cohort.parameters.items()}
        # In this order, Gauss-Seidel stepping passes a reading round the loop within one step.
        assembly = Assembly()
        assembly.add("controller", controller, context | clock)
        assembly.add("pump", pump, seeded["pump"])
        assembly.add("patient", replace(patient, fixed=own))
        assembly.add("sensor", sensor, seeded["sensor"])
        if schedule and scenario:
            (part,) = scenario.system.components
            own = {Pin(part, name): float(each[row]) for name, each in schedule.parameters.items()}
            assembly.add("scenario", replace(scenario, fixed=own))
        if meals:
            assembly.add("meals", meals, seeded["meal source"])
        _wire(assembly, senses_plasma=not setup.sensor.fmu and setup.sensor.reads == "plasma")
        yield assembly


def _portable_fmu(source: Source) -> Path:
    return build_portable(EquationsFile.read(cached_equations(source)))


def _wire(assembly: Assembly, *, senses_plasma: bool) -> None:
    join, has = assembly.join, assembly.has
    sensed = "plasmaGlucose" if senses_plasma else "interstitialGlucose"
    join("patient", sensed, "sensor", "interstitialGlucose")
    join("patient", "plasmaGlucose", "sensor")
    join("patient", "plasmaGlucose", "meals")
    assembly.show("patient", "plasmaGlucose")
    join("sensor", "cgm", "controller")

    is_split = (
        has("controller", "basal") and has("controller", "bolusRate") and has("pump", "bolusRate")
    )
    is_whole = not is_split and join("controller", "insulin", "pump", "basal")
    joined = {"insulin": is_whole or join("controller", "basal", "pump")}
    joined["bolus"] = is_whole or join("controller", "bolusRate", "pump")
    joined["longActingDose"] = has("controller", "longActing")
    joined["glucagonDose"] = has("controller", "glucagon")
    for dose, is_joined in (joined | {"bolusRate": joined["bolus"]}).items():
        if has("controller", dose) and not is_joined:
            raise InputError(
                f"The controller's '{dose}' has nowhere to go. In a package, each dose must be "
                "a rate, with an input of the pump or the patient to take it."
            )
    if not is_whole:
        join("pump", "deliveredBasal", "controller")
        join("pump", "insulin", "controller", "pumpInsulin")
    join("pump", "insulin", "patient")
    for port in ("longActing", "glucagon"):
        join("controller", port, "patient")
    join("meals", "carbs", "patient")
    for port in UNITS:
        join("scenario", port, "controller" if port == "announcedCarbs" else "patient")
