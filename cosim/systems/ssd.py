"""Reads an SSP package or a bare .ssd file as a flat `System`. Nothing here runs an FMU's code."""

import math
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote
from xml.etree.ElementTree import Element, SubElement

from cosim.errors import InputError, suggest
from cosim.fmu.description import BaseUnit, Variable, read_fmu
from cosim.fmu.port_map import PortMap
from cosim.systems.documents import (
    MAIN,
    PATIENTS,
    Binding,
    Document,
    Units,
    children,
    converts_units,
    read_packed,
    read_xml,
    substance_of,
    transformation,
    unit_change,
    unpacked,
)
from cosim.systems.hierarchy import Hierarchy, Node, annotated
from cosim.systems.structure import Connector, Inlet, Link, Pin, System, Transform, transformed

_ALWAYS_RECORDED = ("plasmaGlucose", "interstitialGlucose")
_VARYING = ("input", "output", "local")
_NAMED_IN_A_NOTE = 5


class Flattener:
    def __init__(self, hierarchy: Hierarchy) -> None:
        self._hierarchy, self._components = hierarchy, hierarchy.components
        self._exported: dict[str, BaseUnit] = {}
        for component in self._components.values():
            self._exported |= component.fmu.units
        self._values: dict[str, dict[str, float | str]] = {name: {} for name in self._components}
        self._bound: dict[Node, float] = {}  # Connectors of systems.
        self._routes: dict[Node, tuple[Node, Transform, str]] = {}

    def system(self, path: Path, own: dict[str, Node]) -> System:
        notes = self._bind()
        links, connectors = [], {}
        fed: defaultdict[Node, list[tuple[Pin, Transform]]] = defaultdict(list)
        for node in self._hierarchy.nodes:
            root, transform, unit = self._route(node)
            source = root.pin or self._bound.get(root)
            if node.pin and node.feed:
                own_unit = self._variable(node.pin).unit
                inward = transform + self._change(unit, own_unit, node, node, node.document.units)
                if root.kind in _VARYING and node.kind != "input":
                    raise node.document.error(
                        f"the {root.kind} {root.name} is connected to {node.name}, a parameter, "
                        "which cannot follow it. Connect it to an input, or correct its kind."
                    )
                if root.pin:
                    links.append(Link(root.pin, node.pin, inward))
                else:
                    fed[root].append((node.pin, inward))
                    if source is not None:
                        self._assign(node.pin, float(transformed(source, inward)), node.document)
            if source is None and node.pin:  # It keeps its default.
                source, transform, unit = node.pin, (), self._variable(node.pin).unit
            connectors[node.name] = Connector(
                math.nan if source is None else source, transform, unit
            )
        for name, component in self._components.items():
            for variable in _ALWAYS_RECORDED:
                if about := component.fmu.with_causality("output").get(variable):
                    pin = Pin(name, variable)
                    connectors.setdefault(str(pin), Connector(pin, (), about.unit))
        return System(
            path=path,
            components={n: replace(c, values=self._values[n]) for n, c in self._components.items()},
            links=tuple(links),
            connectors=connectors,
            inlets={
                name: Inlet(tuple(fed[node]), node.unit)
                for name, node in own.items()
                if node.kind == "input" and fed[node]
            },
            outlets=tuple(name for name, node in own.items() if node.kind == "output"),
            notes=notes,
        )

    def _variable(self, pin: Pin) -> Variable:
        return self._components[pin.component].fmu.variables[pin.variable]

    def _route(self, node: Node) -> tuple[Node, Transform, str]:
        """Return where a connector's value comes from, what befalls it on the way, and its unit."""
        chain = {node: None}
        while (root := next(reversed(chain))).feed and root not in self._routes:
            if root.feed.source in chain:
                raise node.document.error(f"{node.name} is wired to itself. Remove a connection.")
            chain[root.feed.source] = None
        if root not in self._routes:
            own_unit = self._variable(root.pin).unit if root.pin else ""
            outward = self._change(own_unit, root.unit, root, root, root.document.units)
            self._routes[root] = root, outward, root.unit
        root, transform, unit = self._routes[root]
        for each in list(chain)[-2::-1]:
            assert each.feed
            source, connection, document = each.feed
            if converts_units(document, connection):
                if source.rival_units and not unit:
                    raise document.error(
                        f"{source.name} has no unit, but feeds connectors in "
                        f"{' and '.join(source.rival_units)}. Give it a unit."
                    )
                stated = {**source.document.units, **each.document.units}
                transform += self._change(unit, each.unit, root, each, stated)
            else:
                unit = ""
            transform += transformation(document, connection)
            unit = each.unit or unit
            self._routes[each] = root, transform, unit
        return root, transform, unit

    def _change(self, old: str, new: str, source: Node, target: Node, stated: Units) -> Transform:
        substance = substance_of(*(each.name.rpartition(".")[2] for each in (source, target)))
        if (way := unit_change(old, new, stated, self._exported, substance)) is not None:
            return way
        if source is target:
            raise target.document.error(
                f"the connector {target.name} and its FMU have incompatible units, '{old}' and "
                f"'{new}'. Correct the connector's unit, or leave it out."
            )
        raise target.document.error(
            f"{source.name} is in '{old}' and {target.name} in '{new}': the units are "
            "incompatible. Correct the connection, or define both under <Units>, or set "
            'suppressUnitConversion="true" and add a <LinearTransformation>.'
        )

    def _bind(self) -> tuple[str, ...]:
        """Apply the bindings, and return a note on those that name nothing."""
        nodes = {node.pin or node.name: node for node in self._hierarchy.nodes}
        strongest: dict[Pin | str, Binding] = {}  # By variable, or by a system's connector.
        strays = []
        for binding in self._hierarchy.bindings:
            targets: list[Pin | str] = [*self._pins_called(binding)]
            if binding.name in nodes and not (binding.component or isinstance(binding.value, str)):
                targets.append(binding.name)
            strongest |= dict.fromkeys(targets, binding)
            if not targets:
                strays.append(binding.name)
        for target, binding in strongest.items():
            if isinstance(target, Pin):
                declared = nodes[target].unit if target in nodes else ""
                self._assign(target, self._value_for(target, declared, binding), binding.document)
            else:
                node = nodes[target]
                node.unit = node.unit or ("" if binding.transform else binding.unit)
                self._bound[node] = self._converted(binding, node.unit)
        if not strays:
            return ()
        known = [
            f"{name}.{variable}"
            for name, component in self._components.items()
            for variable in component.fmu.with_causality("parameter")
        ]
        listed = ", ".join(strays[:_NAMED_IN_A_NOTE]) + ", ..." * (len(strays) > _NAMED_IN_A_NOTE)
        hint = f" {suggest(strays[0], known)}" if known else ""
        return (f"Bound but not found, and so not set: {listed}.{hint}",)

    def _pins_called(self, binding: Binding) -> list[Pin]:
        """Dots may lie within names, so that one name can mean several variables."""
        name = binding.name
        splits = (Pin(name[:i], name[i + 1 :]) for i, letter in enumerate(name) if letter == ".")
        return [
            pin
            for pin in splits
            if binding.component in (None, pin.component)
            and (component := self._components.get(pin.component))
            and (pin.variable in component.fmu.variables or pin.variable in component.fmu.texts)
        ]

    def _value_for(self, pin: Pin, declared: str, binding: Binding) -> float | str:
        """`declared` is the unit of the variable's connector. It serves if the FMU gives none."""
        if pin.variable in self._components[pin.component].fmu.texts:
            return str(binding.value)
        variable = self._variable(pin)
        if not isinstance(binding.value, str):
            return self._converted(binding, variable.unit or declared)
        items = dict(variable.items)
        if binding.value not in items:
            remedy = suggest(binding.value, items) if items else "Give a number."
            raise binding.document.error(f"{pin} cannot be {binding.value!r:.60}. {remedy}")
        return float(transformed(items[binding.value], binding.transform))

    def _converted(self, binding: Binding, unit: str) -> float:
        substance = substance_of(binding.name.rpartition(".")[2])
        way = unit_change(binding.unit, unit, binding.units, self._exported, substance)
        if way is None:
            raise binding.document.error(
                f"{binding.name} is given in '{binding.unit}' but declared in '{unit}': the units "
                f"are incompatible. Give it in '{unit}'."
            )
        return float(transformed(binding.value, way + binding.transform))

    def _assign(self, pin: Pin, value: float | str, document: Document) -> None:
        if not isinstance(value, str):
            variable = self._variable(pin)
            if variable.causality == "structuralParameter":  # Only a mode of its own may set one.
                if value == variable.start:
                    return
                raise document.error(f"{pin} is structural. Export its FMU with that value.")
            if fault := value_fault(variable, value):
                raise document.error(f"{pin} {fault}")
        self._values[pin.component][pin.variable] = value


def value_fault(variable: Variable, value: float) -> str | None:
    """Say why the variable cannot start at this value. FMUs seldom check."""
    if variable.start is None and variable.causality not in ("input", "parameter"):
        return "is calculated by its FMU, and cannot be set. Set what it is calculated from."
    if not variable.is_real and value % 1:
        return f"is set to {value:g}, but must be a whole number."
    if not variable.minimum <= value <= variable.maximum:
        return (
            f"is set to {value:g}, but must be from {variable.minimum:g} to {variable.maximum:g}."
        )
    return None


def read_system(path: Path | str, patient: str | None = None) -> System:
    """Return the system in an .ssp, an .ssd, an unpacked package or an FMU, or raise `InputError`.

    `patient` chooses one of those that an exported cohort holds.
    """
    path = Path(path).expanduser()
    if path.is_dir():
        path /= MAIN
    match path.suffix.lower():
        case ".fmu":
            document = _around_fmu(path)
        case ".ssp":
            document = read_packed(path, MAIN, str(path))
        case ".ssd":
            document = read_xml(path, str(path))
        case _:
            raise InputError(f"{path} is not a system. Give an .ssp package, an .ssd or an .fmu.")
    if patient is not None:
        document = _for_patient(path, document, patient)
    hierarchy = Hierarchy()
    own = hierarchy.add_document(document)
    if not hierarchy.components:
        raise document.error("the system has no components. Add a <Component> for each FMU.")
    system = Flattener(hierarchy).system(path, own)
    return _with_experiment(system, document)


def _around_fmu(path: Path) -> Document:
    """Return a system of this FMU alone, with the experiment that it proposes."""
    fmu, root = read_fmu(path), Element("SystemStructureDescription")
    elements = SubElement(SubElement(root, "System"), "Elements")
    SubElement(elements, "Component", name=path.stem, source=f"./{quote(path.name)}")
    (start, stop), unit_s = fmu.span, PortMap().time_unit_s(fmu)
    experiment = SubElement(root, "DefaultExperiment", startTime=repr(start * unit_s))
    # Modelica's default of one second is no run for a patient.
    if stop and (stop > 1 or "plasmaGlucose" not in fmu.variables):
        experiment.set("stopTime", repr(stop * unit_s))
    return Document(root, str(path), path.parent, None)


def _for_patient(path: Path, document: Document, patient: str) -> Document:
    """Return that patient's variant of a package, or an FMU's system with that set bound."""
    is_fmu = path.suffix.lower() == ".fmu"
    folder = unpacked(path) if is_fmu else document.folder
    sets = {
        read_xml(file, f"{path} ({file.name})").root.get("name", ""): file
        for file in sorted(folder.glob(f"{PATIENTS}/*.ssv"))
    }
    by_any_case = {name.lower(): file for name, file in sets.items()}
    if not (file := sets.get(patient.strip()) or by_any_case.get(patient.strip().lower())):
        remedy = suggest(patient, sets) if sets else "It holds no cohort, so leave out --patient."
        raise InputError(f"{path} has no patient '{patient}'. {remedy}")
    if not is_fmu:
        return document.follow(f"{file.stem}.ssd", f"the patient '{patient}'")
    (component,) = children(document.root, "System/Elements/Component")
    binding = {"source": f"{PATIENTS}/{quote(file.name)}", "sourceBase": "component"}
    SubElement(SubElement(component, "ParameterBindings"), "ParameterBinding", binding)
    return document


def _with_experiment(system: System, document: Document) -> System:
    found: dict[str, Any] = {}
    for element in (
        *children(document.root, "System"),
        *children(document.root, "DefaultExperiment"),
    ):
        found["start_s"] = document.number(element, "startTime", 0)
        if "stopTime" in element.attrib:
            found["stop_s"] = document.number(element, "stopTime")
        # SSP leaves the step to annotations: OMSimulator's, and the Open Simulation Platform's.
        if (master := annotated(element, "FixedStepMaster")) is not None:
            found["step_s"] = document.number(master, "stepSize")
        if (master := annotated(element, "FixedStepAlgorithm")) is not None:
            found["step_s"] = document.number(master, "baseStepSize")
            found["interface"] = "co-simulation"  # That platform knows no other.
    return replace(system, **found)
