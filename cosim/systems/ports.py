"""A system or a lone FMU seen from outside: its ports, as a patient or in a role beside one."""

import hashlib
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from cosim.arrays import Floats, Mask, PerPatient
from cosim.errors import InputError, suggest
from cosim.files.paths import SYSTEMS
from cosim.fmu.description import Fmu, Variable, read_fmu
from cosim.fmu.instance import EULER_SPLITS, steps_by_euler
from cosim.fmu.library import Runner
from cosim.fmu.port_map import (
    PATIENT_SOCKETS,
    REQUIRED_PORTS,
    Socket,
    check_internal_step,
    connect,
    parameters_of,
    read_port_map,
)
from cosim.models.model import Model, Parameter, Port
from cosim.systems.copies import CopiesSpec, HostedCopies
from cosim.systems.plan import Stepping, make_plan
from cosim.systems.ssd import read_system, value_fault
from cosim.systems.structure import (
    Component,
    Connector,
    Inlet,
    Pin,
    Plan,
    Stage,
    System,
    transformed,
)

MINUTE_S = 60.0


def open_system(path: Path, ports: Path | None) -> System:
    """Return the system in an SSP file, or an FMU as its port map has it run."""
    port_map = read_port_map(ports)
    if port_map.start != "model" or port_map.basal_u_h is not None:
        raise InputError(
            f"{ports}: `start` and `basal_u_h` are for a patient that is one model. Remove them."
        )
    if path.suffix.lower() in SYSTEMS:
        return read_system(path)
    fmu = read_fmu(path)
    is_euler = steps_by_euler(fmu) and (
        port_map.interface == "co-simulation" or "model-exchange" not in fmu.offers
    )
    component = Component(
        fmu=fmu,
        interface=port_map.interface,
        step_s=60 / EULER_SPLITS if is_euler else None,
        time_unit_s=port_map.time_unit_s(fmu),
    )
    return System(path=path, components={path.stem: component})


@dataclass(frozen=True, kw_only=True)
class Wiring:
    """The ports that a system has, each in its socket's unit."""

    inlets: Mapping[str, Inlet]
    outlets: Mapping[str, Connector]


class SystemPorts:
    """A variable goes by `component.variable`, and by its bare name where that is clear."""

    def __init__(self, system: System) -> None:
        self.system = system
        driven = {link.target for link in system.links}
        driven |= {pin for inlet in system.inlets.values() for pin, _ in inlet.targets}
        pins = [
            pin
            for name, component in system.components.items()
            for variable in component.fmu.variables
            if (pin := Pin(name, variable)) not in driven
        ]
        counts = Counter(pin.variable for pin in pins)
        patients = {pin.component for pin in system.pins_named("plasmaGlucose", "output")}
        self.patient = patients.pop() if len(patients) == 1 else None
        bare = {pin.variable: pin for pin in pins if counts[pin.variable] == 1}
        bare |= {pin.variable: pin for pin in pins if pin.component == self.patient}
        self.pins = (
            bare if system.path.suffix.lower() == ".fmu" else bare | {str(p): p for p in pins}
        )

    def with_causality(self, *causalities: str) -> dict[str, Pin]:
        variable = self.system.variable
        return {n: pin for n, pin in self.pins.items() if variable(pin).causality in causalities}

    def inlets(self, *causalities: str) -> dict[str, Inlet]:
        loose = {
            name: Inlet(((pin, ()),), self.system.variable(pin).unit)
            for name, pin in self.with_causality(*causalities).items()
        }
        return loose | dict(self.system.inlets)

    @cached_property
    def outlets(self) -> dict[str, Connector]:
        loose = {
            name: Connector(pin, (), self.system.variable(pin).unit)
            for name, pin in self.with_causality("output", "local").items()
        }
        return loose | {name: self.system.connectors[name] for name in self.system.outlets}

    def wire(
        self,
        ports: Path | None,
        sockets: Mapping[str, Socket],
        *,
        with_parameters: bool = False,
    ) -> Wiring:
        """Find the ports by the map or by their standard names. Parameters may serve as inputs."""
        inlets = self.inlets("input", *["parameter"] * with_parameters)
        inlets_out, outlets_out = {}, {}
        for port, found in connect(self._as_fmu(inlets), ports, sockets, ()).items():
            if sockets[port].is_input:
                inward = (Stage(found.scale),) * (found.scale != 1)
                targets = tuple((pin, inward + way) for pin, way in inlets[found.variable].targets)
                inlets_out[port] = Inlet(targets, sockets[port].unit)
            else:
                source, way, _ = self.outlets[found.variable]
                outward = (Stage(1 / found.scale),) * (found.scale != 1)
                outlets_out[port] = Connector(source, way + outward, sockets[port].unit)
        return Wiring(inlets=inlets_out, outlets=outlets_out)

    def _as_fmu(self, inlets: Mapping[str, Inlet]) -> Fmu:
        local = self.with_causality("local").keys() - self.system.outlets
        kinds = {name: ("local" if name in local else "output") for name in self.outlets}
        kinds |= dict.fromkeys(inlets, "input")
        units = {name: each.unit for ends in (self.outlets, inlets) for name, each in ends.items()}
        variables = {
            name: Variable(name=name, reference=i, type="Real", causality=kind, unit=units[name])
            for i, (name, kind) in enumerate(kinds.items())
        }
        any_fmu = next(iter(self.system.components.values())).fmu
        return replace(any_fmu, path=self.system.path, variables=variables)

    def setting(self, parameters: Mapping[str, float]) -> dict[Pin, float]:
        """Return the pin of each named parameter, having checked its value."""
        known, name_of_file = self.with_causality("parameter"), self.system.path.name
        for name, value in parameters.items():
            if name not in known:
                remedy = suggest(name, known) if known else "It has none."
                raise InputError(f"{name_of_file} has no parameter '{name}'. {remedy}")
            if fault := value_fault(self.system.variable(known[name]), value):
                raise InputError(f"{name_of_file}: '{name}' {fault}")
        return {known[name]: value for name, value in parameters.items()}


@dataclass(frozen=True)
class WiredSystem:
    """Stands where another model has its FMU."""

    system: System
    wiring: Wiring
    pins: Mapping[str, Pin]
    file: Path  # Absolute, since a controller may change the working directory.

    def existing(self) -> Path:
        return self.file

    def ensure(self) -> Path:
        return self.file

    def plan(self, runner: Runner) -> Plan:
        return make_plan(self.system, Stepping(engine=runner), MINUTE_S, MINUTE_S)


def load_system_model(path: Path, ports: Path | None = None) -> Model:
    """Return the system as a patient. `ports` maps connectors that lack the standard names."""
    outer = SystemPorts(system := open_system(path, ports))
    wiring = outer.wire(ports, PATIENT_SOCKETS)
    for port in REQUIRED_PORTS:
        if port not in wiring.inlets and port not in wiring.outlets:
            kind = "unconnected input" if PATIENT_SOCKETS[port].is_input else "output"
            raise InputError(
                f"{path} is no patient: it has no {kind} '{port}', or several. Give the system a "
                "connector of that name, or name one in a port map. A closed loop runs with "
                f"`glucofmu system {path.name}`."
            )
    outlets = {"interstitialGlucose": wiring.outlets["plasmaGlucose"], **wiring.outlets}
    wired = WiredSystem(
        system, replace(wiring, outlets=outlets), outer.pins, system.path.absolute()
    )
    _check_doses_arrive(wired.plan("fmpy"), wired.wiring)

    parts = [
        (name, each.fmu.digest, each.values, each.interface, each.step_s, each.time_unit_s)
        for name, each in system.components.items()
    ]
    meaning = (parts, system.links, system.start_s, system.step_s, system.interface, wired.wiring)
    return Model(
        name=str(path),
        digest=hashlib.sha256(repr(meaning).encode()).hexdigest()[:16],
        ports={port: Port(port) for port in (*wiring.inlets, *outlets)},
        parameters=parameters_of_system(outer),
        binary=wired,
        trusted=False,
    )


def parameters_of_system(outer: SystemPorts) -> dict[str, Parameter]:
    """A value that the system binds is the default."""
    system = outer.system
    declared = {name: parameters_of(each.fmu) for name, each in system.components.items()}
    parameters = {}
    for name, (component, variable) in outer.with_causality("parameter").items():
        about, bound = declared[component][variable], system.components[component].values
        parameters[name] = replace(about, default=float(bound.get(variable, about.default)))
    return parameters


def _check_doses_arrive(plan: Plan, wiring: Wiring) -> None:
    """A bolus is a rate that lasts a minute. A longer step would miss it, or multiply it."""
    sources = [outlet.source for outlet in wiring.outlets.values()]
    ends = {source.component for source in sources if isinstance(source, Pin)}
    reached = list({pin.component for inlet in wiring.inlets.values() for pin, _ in inlet.targets})
    for name in reached:
        step_s = plan.ticks[name] * plan.tick_s
        if round(MINUTE_S / plan.tick_s) % plan.ticks[name]:
            raise InputError(
                f"{plan.system.path}: doses pass through '{name}' minute by minute, but its step "
                f"is {step_s:g} s. Give it a step that divides 60 s."
            )
        part = plan.system.components[name]
        check_internal_step(part.fmu, plan.interfaces[name], part.time_unit_s)
        if name not in ends:
            fed = {k.target.component for k in plan.system.links if k.source.component == name}
            reached += fed - set(reached)


@dataclass(frozen=True)
class Role:
    """The ports of a role. An FMU needs at least one port from each group in `required`."""

    name: str
    sockets: Mapping[str, Socket]
    required: Collection[Sequence[str]]


@dataclass(frozen=True, kw_only=True)
class BoundRole:
    """An FMU that is known to fit a role. None of its code has run yet."""

    system: System
    wiring: Wiring
    fixed: Mapping[Pin, float]  # The user's parameters. They win over those of the role.

    def has(self, port: str) -> bool:
        return port in self.wiring.inlets or port in self.wiring.outlets


def bind_role(
    role: Role, path: Path, ports: Path | None, parameters: Mapping[str, float]
) -> BoundRole:
    """Return the FMU or system at `path` in the role, or raise `InputError` with what it lacks."""
    if path.suffix.lower() == ".ssd":  # Workers are sent one file, and would lack its FMUs.
        raise InputError(f"A {role.name} must be one file. Zip {path} and its FMUs as an .ssp.")
    outer = SystemPorts(open_system(path, ports))
    wiring = outer.wire(ports, role.sockets, with_parameters=True)
    bound = BoundRole(system=outer.system, wiring=wiring, fixed=outer.setting(parameters))
    for group in role.required:
        if not any(map(bound.has, group)):
            kind = "input" if role.sockets[group[0]].is_input else "output"
            offered = ", ".join(list(outer.with_causality(kind))[:12]) or "none"
            raise InputError(
                f"{path} is no {role.name}: it has no {kind} {' or '.join(map(repr, group))}. "
                f"Its {kind}s are {offered}. Name the right one in a port map, given by `ports`."
            )
    make_plan(outer.system, Stepping(), 60.0)  # Refuses a loop or a missing binary before the run.
    return bound


class RoleInstances:
    """Values go in and come out by port, in the role's units. Ports that the FMU lacks are skipped.

    Each period of `period_s` seconds is one step, with the inputs held.
    """

    def __init__(self, bound: BoundRole, period_s: float, labels: Sequence[str]) -> None:
        self._bound, self._slots = bound, len(labels)
        system, wiring = bound.system, bound.wiring
        self._inputs = [
            port
            for port, inlet in wiring.inlets.items()
            if system.variable(inlet.targets[0][0]).causality == "input"
        ]
        plan = make_plan(system, Stepping(), period_s, period_s)
        self._ticks = round(period_s / plan.tick_s)
        inlets = [wiring.inlets[port] for port in self._inputs]
        self._held = np.zeros((len(inlets), self._slots))
        self._copies = HostedCopies(CopiesSpec(plan, inlets, list(wiring.outlets.values()), labels))

    def has(self, port: str) -> bool:
        return self._bound.has(port)

    def start(self, which: Mask, values: Mapping[str, Any]) -> dict[str, PerPatient]:
        """Initialise the chosen slots. An input keeps its value here until `advance` gives one."""
        bound = self._bound
        pins: dict[Pin, PerPatient] = {}
        for port in values.keys() & bound.wiring.inlets.keys():
            column = np.broadcast_to(np.asarray(values[port], dtype=float), self._slots)
            pins |= {p: transformed(column, way) for p, way in bound.wiring.inlets[port].targets}
            if port in self._inputs:
                self._held[self._inputs.index(port), which] = column[which]
        pins |= {pin: np.full(self._slots, value) for pin, value in bound.fixed.items()}
        outputs = self._copies.call("start", which, pins)
        return dict(zip(bound.wiring.outlets, outputs, strict=True))

    def advance(self, periods: int, values: Mapping[str, Any], active: Mask) -> dict[str, Floats]:
        """Return each output after each period. Arrays have the shape (period, slot)."""
        inputs = np.empty((periods, *self._held.shape))
        for row, port in enumerate(self._inputs):
            inputs[:, row] = values.get(port, self._held[row])
        outputs = self._copies.call("advance", inputs, self._ticks, active)
        return dict(zip(self._bound.wiring.outlets, outputs.swapaxes(0, 1), strict=True))

    def read_all(self, pins: Sequence[Pin]) -> list[list[Any]]:
        return self._copies.call("read_all", pins)

    def close(self) -> None:
        self._copies.close()
