"""Joins FMUs and systems by the ports of their roles, and writes them as an SSP 1.0 package."""

import re
import zipfile
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path, PureWindowsPath
from typing import Any, TypeAlias

from jinja2 import StrictUndefined, Template

from cosim.errors import InputError
from cosim.files.output import atomic_path
from cosim.fmu.units import conversion
from cosim.systems.documents import MAIN, PATIENTS
from cosim.systems.ports import BoundRole
from cosim.systems.structure import Component, Connector, Link, Pin, Stage, System, transformed

_TEMPLATE = Path(__file__).with_name(f"{MAIN}.jinja")
_INDEX = """<!doctype html><meta charset="utf-8"><title>{{ name }}</title>
{% for note in notes %}<p>{{ note }}</p>{% endfor %}
"""
_SET = """<?xml version="1.0" encoding="UTF-8"?>
<ssv:ParameterSet version="1.0" name="{{ name }}" generationTool="glucofmu"
    xmlns:ssv="http://ssp-standard.org/SSP1/SystemStructureParameterValues">
  <ssv:Parameters>
    {% for variable, type, value in bound %}
    <ssv:Parameter name="{{ variable }}"><ssv:{{ type }} value="{{ value }}"/></ssv:Parameter>
    {% endfor %}
  </ssv:Parameters>
</ssv:ParameterSet>
"""
_IMPLEMENTATIONS = {"co-simulation": "CoSimulation", "model-exchange": "ModelExchange"}

# A patient's name, and the values of each component.
PatientValues: TypeAlias = tuple[str, Mapping[str, Mapping[str, float | str]]]


class Assembly:
    def __init__(self) -> None:
        self._parts: dict[str, BoundRole] = {}
        self._components: dict[str, Component] = {}
        self._links: list[Link] = []
        self._connectors: dict[str, Connector] = {}

    def add(self, part: str, bound: BoundRole, ports: Mapping[str, float] = {}) -> None:
        """Add a part, with those of `ports` that it has held at these values."""
        self._parts[part] = bound
        values = {
            pin: float(transformed(ports[port], way))
            for port, inlet in bound.wiring.inlets.items()
            for pin, way in inlet.targets
            if port in ports
        }
        for name, component in bound.system.components.items():
            own = {p.variable: v for p, v in (values | {**bound.fixed}).items() if p[0] == name}
            placed = self._placed(part, Pin(name, "")).component
            self._components[placed] = replace(component, values={**component.values, **own})
        self._links += (
            Link(self._placed(part, source), self._placed(part, target), transform)
            for source, target, transform in bound.system.links
        )

    def has(self, part: str, port: str) -> bool:
        return part in self._parts and self._parts[part].has(port)

    def join(self, source: str, outlet: str, target: str, inlet: str | None = None) -> bool:
        """Connect two ports if both exist, and return whether they do."""
        given = source in self._parts and self._parts[source].wiring.outlets.get(outlet)
        taken = target in self._parts and self._parts[target].wiring.inlets.get(inlet or outlet)
        if not (given and taken and isinstance(given.source, Pin)):
            return False
        scale = (Stage(conversion(given.unit, taken.unit)),)
        for pin, way in taken.targets:
            ends = self._placed(source, given.source), self._placed(target, pin)
            self._links.append(Link(*ends, given.transform + scale + way))
        return True

    def show(self, part: str, outlet: str) -> None:
        """Declare a connector for an output that nothing may be connected to."""
        if isinstance(pin := self._parts[part].wiring.outlets[outlet].source, Pin):
            self._connectors[f"{part}.{outlet}"] = Connector(self._placed(part, pin))

    def system(self, path: Path, step_s: float, stop_s: float) -> System:
        return System(
            path=path,
            components=self._components,
            links=tuple(self._links),
            connectors=self._connectors,
            step_s=step_s,
            stop_s=stop_s,
        )

    def _placed(self, part: str, pin: Pin) -> Pin:
        is_alone = len(self._parts[part].system.components) == 1
        return Pin(part if is_alone else f"{part}_{pin.component}", pin.variable)


def write_package(
    system: System, out: Path, notes: Iterable[str], patients: Iterable[PatientValues] = ()
) -> None:
    """Write the components, their values and the links, replacing any file at `out`.

    Each of the `patients` gets a parameter set, and a variant of the system with those values
    inline, since not every tool follows a binding to a file.
    """
    with (
        atomic_path(out) as partial,
        zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED) as archive,
    ):
        archive.writestr(MAIN, _structure(system, out.stem))
        for name, component in system.components.items():
            archive.write(component.fmu.path, f"resources/{name}.fmu", zipfile.ZIP_STORED)
        for stem, patient, variant in write_parameter_sets(archive, system, patients):
            archive.writestr(f"{stem}.ssd", _structure(variant, patient))
        archive.writestr("documentation/index.html", _render(_INDEX, name=out.stem, notes=notes))


def write_parameter_sets(
    archive: zipfile.ZipFile, system: System, patients: Iterable[PatientValues]
) -> list[tuple[str, str, System]]:
    """Add an .ssv for each patient. Return each one's file stem, name and system.

    With several components, a parameter is named `component.variable`.
    """
    taken, written = {Path(MAIN).stem.lower()}, list[tuple[str, str, System]]()
    for patient, values in patients:
        stem = re.sub(r"[^\w-]", "_", patient, flags=re.ASCII)[:60]
        while stem.lower() in taken or PureWindowsPath(stem).is_reserved():
            stem += f"_{len(written) + 1}"
        taken.add(stem.lower())
        components = {n: replace(c, values=values[n]) for n, c in system.components.items()}
        bound = [
            (f"{name}.{variable}" if len(components) > 1 else variable, *typed)
            for name, component in components.items()
            for variable, *typed in _bindings(system, name, component)
        ]
        archive.writestr(f"{PATIENTS}/{stem}.ssv", _render(_SET, name=patient, bound=bound))
        written.append((stem, patient, replace(system, components=components)))
    return written


def _structure(system: System, name: str) -> str:
    shown = {pin: None for link in system.links for pin in link[:2]}
    shown |= {c.source: None for c in system.connectors.values() if isinstance(c.source, Pin)}
    components = [
        {
            "name": label,
            "implementation": _IMPLEMENTATIONS.get(each.interface or "", "any"),
            "connectors": [
                (pin.variable, system.variable(pin).causality, _type(system, pin))
                for pin in shown
                if pin.component == label
            ],
            "bound": _bindings(system, label, each),
            "step_s": each.step_s,
            "time_unit": {60.0: "min", 3600.0: "h", 86400.0: "d", 1e-3: "ms"}.get(each.time_unit_s),
        }
        for label, each in system.components.items()
    ]
    links = [_connection(system, link) for link in system.links]
    text = _TEMPLATE.read_text(encoding="utf-8")
    return _render(text, system=system, name=name, components=components, links=links)


@cache
def _compiled(text: str) -> Template:
    return Template(
        text, autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )


def _render(text: str, /, **values: object) -> str:
    return _compiled(text).render(**values)


def _bindings(system: System, name: str, component: Component) -> list[tuple[str, str, object]]:
    return [_bound(system, Pin(name, key), value) for key, value in component.values.items()]


def _type(system: System, pin: Pin) -> str:
    variable = system.variable(pin)
    return "Real" if variable.is_real else "Boolean" if variable.type == "Boolean" else "Integer"


def _bound(system: System, pin: Pin, value: float | str) -> tuple[str, str, object]:
    if isinstance(value, str):
        return pin.variable, "String", value
    kind = _type(system, pin)
    if kind == "Real":
        return pin.variable, kind, repr(float(value)).replace("inf", "INF")
    return pin.variable, kind, round(value) if kind == "Integer" else str(bool(value)).lower()


def _connection(system: System, link: Link) -> dict[str, Any]:
    """A change of unit is spelt out as a factor, since few importers convert units."""
    if any(stage.table for stage in link.transform):
        raise InputError(f"The mapping on the way to {link.target} cannot be exported.")
    slopes = tuple(stage._replace(offset=0.0) for stage in link.transform)
    factor, offset = transformed(1.0, slopes), transformed(0.0, link.transform)
    is_one_unit = system.variable(link.source).unit == system.variable(link.target).unit
    line = None if (factor, offset) == (1, 0) else (float(factor), float(offset))
    return {"source": link.source, "target": link.target, "line": line, "as_is": not is_one_unit}
