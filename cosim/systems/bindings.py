"""Parameter bindings: values, inline or in .ssv files, and their mappings."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element

from cosim.systems.conversions import Units, converts_units, transformation
from cosim.systems.documents import Document, children, kind_of, read_packed
from cosim.systems.structure import Transform

_TEXTS = ("String", "Enumeration")
_NOT_VALUES = ("Annotations", "Dimension")


class Binding(NamedTuple):
    name: str  # Dotted, from the top of the system.
    value: float | str
    unit: str
    units: Units
    transform: Transform
    document: Document


def bindings_of(
    document: Document, element: Element, prefix: str, archive: Path | None = None
) -> Iterator[Binding]:
    """Yield the element's bindings, weakest first. `archive` is a component's own file."""
    for binding in children(element, "ParameterBindings/ParameterBinding"):
        values = _content(document, binding, "ParameterValues/ParameterSet", archive)
        given = {
            binding.get("prefix", "") + values.text(parameter, "name"): _value(values, parameter)
            for parameter in children(values.root, "Parameters/Parameter")
        }
        units = {**document.units, **values.units}
        mappings = children(binding, "ParameterMapping")
        if not mappings:
            for name, (value, unit) in given.items():
                yield Binding(prefix + name, value, unit, units, (), values)
        for mapping in mappings:
            entries = _content(document, mapping, "ParameterMapping", archive)
            for entry in children(entries.root, "MappingEntry"):
                if (source := entry.get("source")) in given:  # Tools leave it empty in templates.
                    value, unit = given[source]
                    unit = unit if converts_units(entries, entry) else ""
                    name, transform = entries.text(entry, "target"), transformation(entries, entry)
                    yield Binding(prefix + name, value, unit, units, transform, values)


def _content(document: Document, holder: Element, path: str, archive: Path | None) -> Document:
    wanted = path.rpartition("/")[2]
    if not (source := holder.get("source")):
        if not (inline := children(holder, path)):
            raise document.error(f"a <{kind_of(holder)}> needs a source, or a <{wanted}> inline.")
        return document.embedded(inline[0])
    if archive and holder.get("sourceBase") == "component":
        content = read_packed(archive, source, f"{document.label} ({archive.name}, {source})")
    else:
        content = document.follow(source, "a parameter binding")
    if kind_of(content.root) != wanted:
        raise content.error(f"it should hold a <{wanted}>, not a <{kind_of(content.root)}>.")
    return content


def _value(document: Document, parameter: Element) -> tuple[float | str, str]:
    typed = [child for child in parameter if kind_of(child) not in _NOT_VALUES]
    if not typed:
        raise document.error(
            f"the parameter '{parameter.get('name')}' has no value. "
            'Add one, such as <ssv:Real value="1"/>.'
        )
    if kind_of(typed[0]) in _TEXTS:
        return typed[0].get("value", ""), ""
    return document.number(typed[0], "value"), typed[0].get("unit", "")
