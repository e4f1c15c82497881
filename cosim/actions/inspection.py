"""What a model, an FMU or a system offers: its ports and parameters, and a draft port map."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import isfinite
from pathlib import Path
from typing import NamedTuple

from cosim.actions.trial_run import trial_run
from cosim.equations.document import EquationsFile
from cosim.errors import InputError
from cosim.files.paths import SBML, SYSTEMS
from cosim.fmu.description import Fmu, read_fmu
from cosim.fmu.library import choose_interface
from cosim.fmu.port_map import (
    PATIENT_SOCKETS,
    REQUIRED_PORTS,
    connect,
    draft_port_map,
    load_foreign_model,
    parameters_of,
)
from cosim.models.catalog import BUILT_IN, find_modelica, load_model, load_sbml
from cosim.models.interface import INPUTS, OUTPUTS
from cosim.models.mapped import as_fmu
from cosim.models.model import Model, Parameter
from cosim.sbml.document import Document
from cosim.sbml.modelica import modelica_source
from cosim.sbml.port_map import Link, SbmlMap, draft_sbml_map, guess, guess_time_unit, read_sbml_map
from cosim.systems.ports import SystemPorts, load_system_model, parameters_of_system
from cosim.systems.ssd import read_system
from cosim.toolchain.translate import cached_equations


class Signal(NamedTuple):
    direction: str  # "input" or "output".
    name: str
    unit: str
    description: str


@dataclass(frozen=True, kw_only=True)
class Inspection:
    facts: Mapping[str, str]
    signals: Sequence[Signal]
    parameters: Mapping[str, Parameter]
    draft_port_map: str | None = None  # TOML.
    needs_port_map: bool = False
    trial_run: Sequence[Sequence[str]] = ()  # The rows of a table.

    def __str__(self) -> str:
        rows = [
            (name, f"{about.default:g}", about.unit, _range(about), about.description)
            for name, about in self.parameters.items()
            if about.is_listed
        ]
        sections = [
            _table(list(self.facts.items())),
            _table([("Port", "Name", "Unit", "Description"), *self.signals]),
            _table([("Parameter", "Default", "Unit", "Range", "Description"), *rows]),
        ]
        if self.trial_run:
            sections.append(_table(self.trial_run))
        if self.needs_port_map:
            sections.append(f"# A draft port map; --out saves it.\n{self.draft_port_map}".rstrip())
        return "\n\n".join(sections)


def inspect_model(name_or_path: str | Path, ports: Path | None = None) -> Inspection:
    """Describe a built-in model, Modelica, SBML, any FMU or a system. No foreign code is run.

    With `ports`, raise `InputError` unless that port map makes a patient of the FMU.
    """
    text = str(name_or_path).strip()
    if text.lower().endswith(".fmu"):
        return _inspect_fmu(Path(text).expanduser(), ports)
    if text.lower().endswith(SYSTEMS):
        return _inspect_system(Path(text).expanduser(), ports)
    if text.lower().endswith(SBML):
        return _inspect_sbml(text, ports)
    if ports is None and (source := find_modelica(text).source).file:
        fmu = as_fmu(text, EquationsFile.read(cached_equations(source)))
        try:
            connect(fmu, None, PATIENT_SOCKETS, REQUIRED_PORTS)
        except InputError as error:
            return _inspect_unmapped(fmu, error)
    return _inspect_modelica(load_model(text, ports))


def _inspect_unmapped(fmu: Fmu, error: InputError) -> Inspection:
    return Inspection(
        facts={"Model": str(fmu.path), "Patient": f"not yet. {error}"},
        signals=[
            Signal(each.causality, name, each.unit, each.description)
            for name, each in fmu.with_causality("input", "output").items()
        ],
        parameters={},
        draft_port_map=draft_port_map(fmu),
        needs_port_map=True,
    )


def _inspect_modelica(model: Model) -> Inspection:
    from cosim.engines.choice import choose_engine

    assert model.equations_file
    variables = EquationsFile.read(model.equations_file).variables
    engine, reason = choose_engine("auto", model)
    about = BUILT_IN.get(model.name)
    connected = {port.variable for port in model.ports.values()}
    return Inspection(
        facts={
            "Model": f"{model.name} ({about.description})" if about else model.name,
            "States": str(sum(variable.role == "state" for variable in variables.values())),
            "Engine": f"{engine} ({reason})" if reason else engine,
            "FMU": str(model.binary.existing() or "not built yet"),
        },
        signals=[
            Signal(direction, port, spec.unit, variables[model.ports[port].variable].description)
            for direction, specs in (("input", INPUTS), ("output", OUTPUTS))
            for port, spec in specs.items()
            if port in model.ports
        ]
        + [
            Signal("output" if each.is_output else "input", name, each.unit, each.description)
            for name, each in variables.items()
            if (each.is_output or each.role == "input") and name not in connected
        ],
        parameters=model.parameters,
    )


def _inspect_sbml(name: str, ports: Path | None) -> Inspection:
    document = Document(Path(name).expanduser())
    if ports:
        port_map = read_sbml_map(ports, document)
        model = load_sbml(name, document, port_map)
        found = _inspect_modelica(model)
        return replace(
            found,
            facts={**found.facts, "Modelica": str(modelica_source(document, port_map).file)},
            trial_run=trial_run(model, "Glucose in mg/dL, at minute", with_doses=True),
        )
    facts = {"Model": name, "Patient": "not yet. Complete the port map, and give it with --ports."}
    parameters: Mapping[str, Parameter] = {}
    rows: Sequence[Sequence[str]] = ()
    if glucose := guess(document, "plasmaGlucose"):
        unit, unconverted = guess_time_unit(document), Link(name=glucose, unit="mg/dL")
        undosed = SbmlMap(time_unit=unit, ports={"plasmaGlucose": unconverted})
        try:
            model = load_sbml(name, document, undosed)
        except InputError as error:  # The map may yet mend it, as with a missing value.
            facts["Trial run"] = f"none. {error}"
        else:
            parameters = model.parameters
            rows = trial_run(model, f"{glucose}, if time is in {unit}, at minute", with_doses=False)
    return Inspection(
        facts=facts,
        signals=[
            Signal(kind, key, "", document.quantities[key].getName())
            for kind, keys in (("state", document.states), ("rule", document.assigned))
            for key in keys
        ],
        parameters=parameters,
        draft_port_map=draft_sbml_map(document),
        needs_port_map=True,
        trial_run=rows,
    )


def _inspect_fmu(path: Path, ports: Path | None) -> Inspection:
    fmu = read_fmu(path)
    facts = {
        "FMU": str(path),
        "FMI": f"{fmu.version}: {', '.join(fmu.offers)}",
        "Made by": fmu.tool or "not stated",
        "Platforms": ", ".join(fmu.platforms) or "none",
        "States": str(fmu.n_states),
    }
    if fmu.unsupported:
        facts["Warning"] = fmu.unsupported_text
    try:
        model = load_foreign_model(path, ports)
    except InputError as error:
        if ports:
            raise
        facts["Patient"], is_ready = f"not yet. {error}", False
    else:
        interface = getattr(model.binary, "interface", None) or choose_interface(fmu)
        facts["Patient"] = f"ready, as {interface}, with a time unit of {model.time_unit_s:g} s"
        is_ready = True
        for port, spec in (INPUTS | OUTPUTS).items():
            if found := model.ports.get(port):
                factor = f"{found.scale:g} x " * (found.scale != 1)
                unit = f" in {spec.unit}" * (spec.unit != "1")
                facts[f"  {port}"] = f"{found.variable} = {factor}{port}{unit}"
    return Inspection(
        facts=facts,
        signals=[
            Signal(direction, variable.name, variable.unit, variable.description)
            for direction in ("input", "output")
            for variable in fmu.with_causality(direction).values()
        ],
        parameters=parameters_of(fmu),
        draft_port_map=draft_port_map(fmu),
        needs_port_map=not is_ready,
    )


def _range(parameter: Parameter) -> str:
    low, high = parameter.minimum, parameter.maximum
    if isfinite(low) and isfinite(high):
        return f"{low:g} to {high:g}"
    return f"from {low:g}" if isfinite(low) else f"up to {high:g}" if isfinite(high) else ""


def _table(rows: Sequence[Sequence[str]]) -> str:
    cells = [[c if c.isprintable() else " " for c in cell] for row in rows for cell in row]
    texts, columns = ["".join(cell) for cell in cells], len(rows[0])
    widths = [max(map(len, texts[column::columns])) for column in range(columns)]
    return "\n".join(
        "  ".join(map(str.ljust, texts[start : start + columns], widths)).rstrip()
        for start in range(0, len(texts), columns)
    )


def _inspect_system(path: Path, ports: Path | None = None) -> Inspection:
    """With `ports`, raise `InputError` unless that port map makes a patient of the system."""
    outer = SystemPorts(system := read_system(path))
    facts = {"System": str(path)}
    for name, component in system.components.items():
        fmu = component.fmu
        facts[f"  {name}"] = f"{fmu.path.name}, FMI {fmu.version}: {', '.join(fmu.offers)}"
        if fmu.unsupported:
            facts[f"  {name}, warning"] = fmu.unsupported_text
    facts |= {f"  {link.target}": f"from {link.source}" for link in system.links}
    facts |= {f"Warning {number}": note for number, note in enumerate(system.notes, 1)}
    try:
        facts["Patient"] = f"ready, with {', '.join(load_system_model(path, ports).ports)}"
    except InputError as error:
        if ports:
            raise
        facts["Patient"] = f"no. {error}"
    signals = [Signal("input", name, inlet.unit, "") for name, inlet in system.inlets.items()]
    signals += (Signal("output", name, system.connectors[name].unit, "") for name in system.outlets)
    for direction in ("input", "output"):
        for pin in dict.fromkeys(outer.with_causality(direction).values()):
            about = system.variable(pin)
            signals.append(Signal(direction, str(pin), about.unit, about.description))
    parameters = {n: p for n, p in parameters_of_system(outer).items() if n == str(outer.pins[n])}
    return Inspection(facts=facts, signals=signals, parameters=parameters)
