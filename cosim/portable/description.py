"""The XML files of a portable FMU, for FMI 2 and FMI 3."""

import re
from collections.abc import Callable, Iterable
from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from cosim.fmu.description import OWN_TOLERANCE, OWN_TOOL
from cosim.fmu.units import in_si
from cosim.portable.layout import Entry, Layout
from cosim.toolchain.starts import is_patient

_DAY_S = 86400.0
_FMI_3_TYPES = {"Real": "Float64", "Integer": "Int32", "Boolean": "Boolean"}
_CASTS: dict[str, Callable[[float], object]] = {"Real": float, "Integer": round, "Boolean": bool}
_CAUSALITIES = {
    "time": "independent",
    "input": "input",
    "parameter": "parameter",
    "calculated": "calculatedParameter",
}
_PART = r"([A-Za-z_]\w*|'[\w $.]+')(\[\d+(,\d+)*\])?"
_STRUCTURED = re.compile(rf"(der\()?{_PART}(\.{_PART})*(?(1)\))", re.ASCII)
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def model_description(layout: Layout, fmi: int, identifier: str, token: str, about: str) -> bytes:
    is_structured = all(_STRUCTURED.fullmatch(entry.name) for entry in layout.entries)
    indicators = len(layout.of("indicator"))
    root = _element(
        None,
        "fmiModelDescription",
        fmiVersion=f"{fmi}.0",
        modelName=layout.file.class_name,
        **{"guid" if fmi == 2 else "instantiationToken": token},
        description=about,
        generationTool=OWN_TOOL,
        variableNamingConvention="structured" if is_structured else "flat",
        numberOfEventIndicators=indicators if fmi == 2 else None,
    )
    _add_interfaces(root, layout, fmi, identifier)
    _add_units(root, (entry.about.unit for entry in layout.entries))
    categories = _element(root, "LogCategories")
    for category in ("logStatusDiscard", "logStatusError"):
        _element(categories, "Category", name=category)
    stop = _DAY_S if is_patient(layout.file) else None
    _element(root, "DefaultExperiment", startTime=0.0, stopTime=stop, tolerance=OWN_TOLERANCE)
    variables = _element(root, "ModelVariables")
    first_derivative = len(layout.of("state", "time"))
    for reference, entry in enumerate(layout.entries):
        state = reference - first_derivative if entry.group == "derivative" else None
        jumps = entry.group == "state" and entry.tree.name in layout.system.updates
        _add_variable(variables, fmi, reference, entry, state, jumps=jumps)
    _add_structure(_element(root, "ModelStructure"), layout, fmi)
    return _to_bytes(root)


def build_description(identifier: str) -> bytes:
    root = _element(None, "fmiBuildDescription", fmiVersion="3.0")
    configuration = _element(root, "BuildConfiguration", modelIdentifier=identifier)
    _element(_element(configuration, "SourceFileSet", language="C99"), "SourceFile", name="fmi3.c")
    return _to_bytes(root)


def _add_interfaces(root: Element, layout: Layout, fmi: int, identifier: str) -> None:
    state = "FMUstate" if fmi == 2 else "FMUState"
    shared = {"modelIdentifier": identifier, f"canGetAndSet{state}": True}
    shared |= {
        f"canSerialize{state}": True,
        "providesDirectionalDerivative" + "s" * (fmi == 3): True,
    }
    watches_steps = bool(layout.system.checks or layout.system.updates)
    if fmi == 2:
        shared["canNotUseMemoryManagementFunctions"] = True
        exchange = {"completedIntegratorStepNotNeeded": not watches_steps}
    else:
        exchange = {"needsCompletedIntegratorStep": watches_steps}
    for interface in (
        _element(root, "ModelExchange", **shared, **exchange),
        _element(root, "CoSimulation", **shared, canHandleVariableCommunicationStepSize=True),
    ):
        if fmi == 2:
            _element(_element(interface, "SourceFiles"), "File", name="fmi2.c")


def _add_units(root: Element, units: Iterable[str]) -> None:
    definitions = _element(root, "UnitDefinitions")
    for unit in sorted({*units} - {""}):
        definition = _element(definitions, "Unit", name=unit)
        if base := in_si(unit):
            _element(definition, "BaseUnit", **base[1], factor=base[0])


def _add_variable(
    parent: Element, fmi: int, reference: int, entry: Entry, state: int | None, *, jumps: bool
) -> None:
    about, is_real = entry.about, entry.about.type == "Real"
    is_fixed = entry.group in ("parameter", "calculated")
    common = {
        "name": entry.name,
        "valueReference": reference,
        "description": about.description or None,
        "causality": _causality(entry),
        "variability": "fixed" if is_fixed else "continuous" if is_real else "discrete",
    }
    typed: dict[str, Any] = {"start": entry.start}
    if about.type != "Boolean":
        typed |= {"min": about.minimum, "max": about.maximum}
    typed = {key: _CASTS[about.type](value) for key, value in typed.items() if value is not None}
    if is_real:
        # FMI 2 counts variables from 1, where FMI 3 names their references.
        typed["derivative"] = None if state is None else state + (fmi == 2)
        typed |= {"unit": about.unit or None, "nominal": about.nominal, "reinit": jumps or None}
    if fmi == 2:
        _element(_element(parent, "ScalarVariable", **common), about.type, **typed)
    else:
        _element(parent, _FMI_3_TYPES[about.type], **common, **typed)


def _causality(entry: Entry) -> str:
    return "output" if entry.about.is_output else _CAUSALITIES.get(entry.group, "local")


def _add_structure(root: Element, layout: Layout, fmi: int) -> None:
    outputs = {at: e for at, e in enumerate(layout.entries) if _causality(e) == "output"}
    initial = dict(sorted((outputs | layout.of("state", "derivative", "calculated")).items()))
    lists = [
        ("Outputs", "Output", outputs, layout.dependencies),
        ("Derivatives", "ContinuousStateDerivative", layout.of("derivative"), layout.dependencies),
        ("InitialUnknowns", "InitialUnknown", initial, layout.initial_dependencies),
    ]
    if fmi == 3:
        lists.append(("", "EventIndicator", layout.of("indicator"), layout.dependencies))
    for list_tag, tag, entries, dependencies in lists:
        parent = _element(root, list_tag) if entries and fmi == 2 else root
        for reference, entry in entries.items():
            needs = " ".join(str(known + (fmi == 2)) for known in dependencies(entry))
            if fmi == 2:
                _element(parent, "Unknown", index=reference + 1, dependencies=needs)
            else:
                _element(parent, tag, valueReference=reference, dependencies=needs)


def _element(parent: Element | None, tag: str, /, **attributes: object) -> Element:
    texts = {key: _text(value) for key, value in attributes.items() if value is not None}
    return Element(tag, texts) if parent is None else SubElement(parent, tag, texts)


def _text(value: object) -> str:
    if isinstance(value, str):
        return _NOT_XML.sub(" ", value)
    return str(value).lower().replace("inf", "INF")


def _to_bytes(root: Element) -> bytes:
    indent(root)
    return tostring(root, encoding="UTF-8", xml_declaration=True) + b"\n"
