"""Writes System Structure Descriptions as a person would, from few words."""

import zipfile
from functools import cache
from pathlib import Path

from cosim.toolchain.build import build_class

_SPACES = " ".join(
    f'xmlns:{prefix}="http://ssp-standard.org/SSP1/SystemStructure{name}"'
    for prefix, name in (
        ("ssd", "Description"),
        ("ssc", "Common"),
        ("ssv", "ParameterValues"),
        ("ssm", "ParameterMapping"),
    )
)
_TYPES = {float: "Real", int: "Integer", bool: "Boolean", str: "String"}


@cache
def block(name):
    return build_class(f"Blocks.{name}", Path(__file__).with_name("Blocks.mo"))


@cache
def device(name):
    return build_class(f"GlucoFMU.Devices.{name}")


def parameter_set(values, units=""):
    """A value may be a pair of a number and its unit."""
    rows = []
    for name, given in values.items():
        value, unit = given if isinstance(given, tuple) else (given, "")
        text = str(value).lower() if isinstance(value, bool) else value
        typed = f'<ssv:{_TYPES[type(value)]} value="{text}" {unit and f"unit={unit!r}"}/>'
        rows.append(f'<ssv:Parameter name="{name}">{typed}</ssv:Parameter>')
    listed = f"<ssv:Parameters>{''.join(rows)}</ssv:Parameters>{units}"
    return f'<ssv:ParameterSet {_SPACES} version="1.0" name="set">{listed}</ssv:ParameterSet>'


def inline(values):
    content = f"<ssd:ParameterValues>{parameter_set(values)}</ssd:ParameterValues>"
    return f"<ssd:ParameterBinding>{content}</ssd:ParameterBinding>"


def bindings(*each):
    return f"<ssd:ParameterBindings>{''.join(each)}</ssd:ParameterBindings>"


def connectors(**kinds):
    """Each value is a kind, or a kind and a unit with a space between."""
    rows = []
    for name, text in kinds.items():
        kind, _, unit = text.partition(" ")
        real = f"<ssc:Real {unit and f'unit={unit!r}'}/>"
        rows.append(f'<ssd:Connector name="{name}" kind="{kind}">{real}</ssd:Connector>')
    return f"<ssd:Connectors>{''.join(rows)}</ssd:Connectors>"


def component(name, source, inner="", attributes="", **values):
    bound = bindings(inline(values)) if values else ""
    opening = f'<ssd:Component name="{name}" source="{source}" {attributes}>'
    return f"{opening}{inner}{bound}</ssd:Component>"


def step_hint(seconds):
    hint = f'<osp:StepSizeHint xmlns:osp="urn:osp" value="{seconds}"/>'
    return f'<ssd:Annotations><ssc:Annotation type="osp">{hint}</ssc:Annotation></ssd:Annotations>'


def connection(start, end, inner="", attributes=""):
    for side, text in (("start", start), ("end", end)):
        element, _, connector = text.rpartition(".")
        attributes += f' {side}Connector="{connector}"' + (
            element and f' {side}Element="{element}"'
        )
    return f"<ssd:Connection {attributes}>{inner}</ssd:Connection>"


def system(elements, connections=(), inner="", name="top"):
    wires = "".join(connection(*each) if isinstance(each, tuple) else each for each in connections)
    return (
        f'<ssd:System name="{name}">{inner}<ssd:Elements>{"".join(elements)}</ssd:Elements>'
        f"<ssd:Connections>{wires}</ssd:Connections></ssd:System>"
    )


def write_ssd(folder, elements, connections=(), inner="", after="", name="SystemStructure.ssd"):
    root = f'ssd:SystemStructureDescription {_SPACES} version="1.0" name="test"'
    body = system(elements, connections, inner) + after
    (folder / name).write_text(f"<{root}>{body}</ssd:SystemStructureDescription>")
    return folder / name


def pack(folder, out):
    with zipfile.ZipFile(out, "w") as archive:
        for path in folder.rglob("*"):
            archive.write(path, path.relative_to(folder))
    return out
