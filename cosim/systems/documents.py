"""The XML files of SSP: references between them, units, transformations and parameter bindings."""

import hashlib
import math
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from cosim.errors import InputError
from cosim.fmu.description import BaseUnit, unpack
from cosim.fmu.port_map import PATIENT_SOCKETS
from cosim.fmu.units import GLUCOSE, Substance, conversion
from cosim.systems.structure import Stage, Transform

LIMIT_MB = 50
MAIN = "SystemStructure.ssd"
PATIENTS = "resources/patients"  # In a package or an FMU, the folder with a set for each patient.
_NEWEST_VERSION = 2
_TRUTHS = {"true": 1.0, "false": 0.0}
Units = Mapping[str, BaseUnit]
_TEXTS = ("String", "Enumeration")


def kind_of(element: Element) -> str:
    return element.tag.rpartition("}")[2]


def children(element: Element, path: str) -> list[Element]:
    """Return the elements at `path`, in whichever namespace their tool put them."""
    return element.findall(
        "/".join(f"{{*}}{part}" if part != "*" else part for part in path.split("/"))
    )


@dataclass(frozen=True, eq=False)
class Document:
    root: Element
    label: str  # Its name in messages.
    folder: Path
    package: Path | None  # The folder of the unpacked archive that holds it, if one does.

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.label}: {problem}")

    def text(self, element: Element, attribute: str) -> str:
        if not (text := element.get(attribute)):
            raise self.error(f"a <{kind_of(element)}> has no '{attribute}'. Add it.")
        return text

    def number(
        self,
        element: Element,
        attribute: str,
        default: float | None = None,
        *,
        may_be_infinite: bool = False,
    ) -> float:
        if default is not None and attribute not in element.attrib:
            return default
        text = self.text(element, attribute).strip()
        try:
            number = _TRUTHS[text.lower()] if text.lower() in _TRUTHS else float(text)
        except ValueError:
            number = math.nan
        if math.isnan(number) or (math.isinf(number) and not may_be_infinite):
            raise self.error(
                f"<{kind_of(element)}> has {attribute}={text!r:.60}. "
                "Write a finite number, with a decimal point."
            )
        return number

    @cached_property
    def units(self) -> dict[str, BaseUnit]:
        return {
            self.text(unit, "name"): BaseUnit(
                tuple(self.number(base, name, 0) for name in BaseUnit.DIMENSIONS),
                self.number(base, "factor", 1),
                self.number(base, "offset", 0),
            )
            for unit in children(self.root, "Units/Unit")
            for base in children(unit, "BaseUnit")
        }

    def locate(self, source: str, user: str) -> Path:
        """Return the file behind a URI, which `user` names. Nothing is ever downloaded."""
        text = unquote(re.sub(r"^file:(//(?=/))?(/(?=\w:))?", "", source)).replace("\\", "/")
        if re.match(r"\w\w+:|//", text):
            raise self.error(f"{user} names {source!r}. Copy that file here, and give its path.")
        path = self.folder / text
        if self.package and not path.resolve().is_relative_to(self.package.resolve()):
            raise self.error(f"{user} names {source!r}, outside the package. Put it in resources/.")
        if not path.is_file():
            place = "in the package" if self.package else f"at {path}"
            raise self.error(
                f"{user} needs '{source}', but there is no such file {place}. "
                "Add it, or correct the source."
            )
        return path

    def follow(self, source: str, user: str) -> "Document":
        source, _, variant = source.partition("#")
        path, label = self.locate(source, user), f"{self.label} ({source})"
        if path.suffix.lower() == ".ssp":
            return read_packed(path, variant or MAIN, label)
        return read_xml(path, label, self.package)

    def embedded(self, root: Element) -> "Document":
        return Document(root, self.label, self.folder, self.package)


def unpacked(archive: Path) -> Path:
    try:
        with archive.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"Cannot open {archive}: {error.strerror}.") from None
    return unpack(archive, f"{digest[:24]}-0")


def read_packed(archive: Path, entry: str, label: str) -> Document:
    folder = unpacked(archive)
    # Zipping a folder, not its contents, puts everything one level down.
    wrapped = (
        list(folder.glob(f"*/{MAIN}")) if entry == MAIN and not (folder / MAIN).exists() else []
    )
    top = Document(Element(""), label, wrapped[0].parent if len(wrapped) == 1 else folder, folder)
    return read_xml(top.locate(entry, "the package"), label, folder)


def read_xml(path: Path, label: str, package: Path | None = None) -> Document:
    try:
        if path.stat().st_size > LIMIT_MB * 1e6:
            raise InputError(f"{label} is larger than the limit of {LIMIT_MB} MB.")
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot open {label}: {error.strerror}.") from None
    if b"<!ENTITY" in content.replace(b"\0", b""):
        raise InputError(f"{label} declares XML entities, which are unsafe. Remove its DOCTYPE.")
    try:
        root = ElementTree.fromstring(content.lstrip())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise InputError(f"{label} is not well-formed XML: {error}. Mend that line.") from None
    major = re.match(r"\d{1,9}", root.get("version", ""))
    if major and int(major[0]) > _NEWEST_VERSION:
        raise InputError(f"{label} is SSP {root.get('version')}. Export it as SSP 1.0.")
    return Document(root, label, path.parent, package)


def substance_of(*names: str) -> Substance | None:
    """Return what flows between these variables, if their names tell and agree."""
    found = {PATIENT_SOCKETS[name].substance for name in names if name in PATIENT_SOCKETS}
    found |= {GLUCOSE for name in names if re.search("glucose|cgm", name, re.IGNORECASE)}
    return found.pop() if len(found) == 1 else None


def unit_change(
    source: str, target: str, stated: Units, exported: Units, substance: Substance | None
) -> Transform | None:
    """Return the way from one unit to the other, or None if there is none.

    The definitions `stated` in the SSP files come first, then those that the FMUs have `exported`,
    and last the units' names. SI has no unit of activity, so tools write an empty or partial
    definition for a unit with U in it, and there the name comes before the FMU's word.
    """
    if not source or not target or source.strip("[] ") == target.strip("[] "):
        return ()
    known = {**exported, **stated}
    trusted = stated if re.search(r"U|\bunits?\b", f"{source} {target}") else known
    ends = [trusted.get(source), trusted.get(target)]
    if all(end and not end.is_blank for end in ends) and (way := _by_definition(*ends)):
        return way
    # Insulin has a mass too, but a wire from U/min to g/min is a mistake.
    has_moles = re.search("mol|mM", f"{source} {target}")
    with suppress(InputError):
        return (Stage(conversion(source, target, substance if has_moles else None)),)
    return _by_definition(known.get(source), known.get(target))


def _by_definition(source: BaseUnit | None, target: BaseUnit | None) -> Transform | None:
    if not (source and target and target.factor) or source.powers != target.powers:
        return None
    if source.is_blank and target.is_blank:
        return None
    return (Stage(source.factor / target.factor, (source.offset - target.offset) / target.factor),)


def converts_units(document: Document, element: Element) -> bool:
    return not document.number(element, "suppressUnitConversion", 0)


def transformation(document: Document, element: Element) -> Transform:
    """Return the transformation of a connection or a mapping entry."""
    if children(element, "EnumerationMappingTransformation"):
        raise document.error(
            "an <EnumerationMappingTransformation> cannot be applied. "
            "Map the items' numbers with an <IntegerMappingTransformation>."
        )
    linear = [
        Stage(document.number(line, "factor", 1), document.number(line, "offset", 0))
        for line in children(element, "LinearTransformation")
    ]
    table = tuple(
        (document.number(entry, "source"), document.number(entry, "target"))
        for kind in ("Boolean", "Integer")
        for entry in children(element, f"{kind}MappingTransformation/MapEntry")
    )
    return (*linear, Stage(table=table)) if table else tuple(linear)


class Binding(NamedTuple):
    name: str  # Dotted, from the top of the system.
    component: str | None  # Set if the binding is an FMU's own, and so reaches no other.
    value: float | str
    unit: str
    units: Units
    transform: Transform
    document: Document


Opener = Callable[[str], Document]  # Opens a source that is relative to a component's own file.


def bindings_of(
    document: Document, element: Element, owner: str, inside: Opener | None = None, *, is_fmu: bool
) -> Iterator[Binding]:
    """Yield the bindings of the element whose dotted name is `owner`, weakest first."""
    prefix, component = f"{owner}." if owner else "", owner if is_fmu else None
    for binding in children(element, "ParameterBindings/ParameterBinding"):
        values = _content(document, binding, "ParameterValues/ParameterSet", inside)
        given = {
            binding.get("prefix", "") + values.text(parameter, "name"): parameter
            for parameter in children(values.root, "Parameters/Parameter")
        }
        units = {**document.units, **values.units}
        mappings = children(binding, "ParameterMapping")
        if not mappings:
            for name, parameter in given.items():
                value, unit = _value(values, parameter)
                yield Binding(prefix + name, component, value, unit, units, (), values)
        for mapping in mappings:
            entries = _content(document, mapping, "ParameterMapping", inside)
            for entry in children(entries.root, "MappingEntry"):
                if (source := entry.get("source", "")) in given:  # Templates leave it empty.
                    value, unit = _value(values, given[source])
                    unit = unit if converts_units(entries, entry) else ""
                    name, transform = entries.text(entry, "target"), transformation(entries, entry)
                    yield Binding(prefix + name, component, value, unit, units, transform, values)


def _content(document: Document, holder: Element, path: str, inside: Opener | None) -> Document:
    wanted = path.rpartition("/")[2]
    if not (source := holder.get("source")):
        if not (inline := children(holder, path)):
            raise document.error(f"a <{kind_of(holder)}> needs a source, or a <{wanted}> inline.")
        return document.embedded(inline[0])
    if inside and holder.get("sourceBase") == "component":
        content = inside(source)
    else:
        content = document.follow(source, "a parameter binding")
    if kind_of(content.root) != wanted:
        raise content.error(f"it should hold a <{wanted}>, not a <{kind_of(content.root)}>.")
    return content


def _value(document: Document, parameter: Element) -> tuple[float | str, str]:
    name = parameter.get("name")
    if children(parameter, "Dimension") or children(parameter, "Binary"):
        raise document.error(
            f"the parameter '{name}' is an array or binary, which cannot be set. Take it out."
        )
    typed = next((child for child in parameter if kind_of(child) != "Annotations"), None)
    if typed is not None and kind_of(typed) not in _TEXTS:
        return document.number(typed, "value", may_be_infinite=True), typed.get("unit", "")
    # SSP 2.0 lets a text stand in a child.
    for holder in () if typed is None else (typed, *children(typed, "Value")):
        if (text := holder.get("value")) is not None:
            return text, ""
    raise document.error(
        f"the parameter '{name}' has no value. Add one, such as <ssv:Real value=\"1\"/>."
    )
