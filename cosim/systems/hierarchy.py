"""Walks a System Structure Description, and gathers its components, connectors and connections."""

from dataclasses import dataclass, field
from typing import NamedTuple, cast
from xml.etree.ElementTree import Element

from cosim.errors import InputError, suggest
from cosim.fmu.description import Fmu, Interface, read_fmu
from cosim.fmu.port_map import PortMap
from cosim.systems.bindings import Binding, bindings_of
from cosim.systems.documents import Document, children, kind_of
from cosim.systems.structure import Component, Pin

LIMIT_ELEMENTS = 2000
LIMIT_DEPTH = 32
_INTERFACES = {"any": None, "CoSimulation": "co-simulation", "ModelExchange": "model-exchange"}
_PACKED = ("application/x-ssp-definition", "application/x-ssp-package")
_RECEIVING = ("input", "parameter", "structuralParameter")


@dataclass(eq=False)
class Node:
    """A connector of a component or of a system, or an entry of a signal dictionary."""

    name: str
    kind: str
    unit: str
    document: Document
    pin: Pin | None = None  # Set for a component's.
    feed: "Feed | None" = None


class Feed(NamedTuple):
    source: Node
    connection: Element
    document: Document


class _Member(NamedTuple):
    """An element, as the connections of the system around it see it."""

    name: str
    nodes: dict[str, Node]
    fmu: Fmu | None = None


_Dictionaries = dict[str, _Member]


@dataclass
class Hierarchy:
    components: dict[str, Component] = field(default_factory=dict)
    nodes: list[Node] = field(default_factory=list)
    bindings: list[Binding] = field(default_factory=list)  # Weakest first.
    _n_elements: int = 0

    def add_document(self, document: Document, name: str = "", depth: int = 0) -> dict[str, Node]:
        """Add the document's system, and return that system's own connectors."""
        if not (systems := children(document.root, "System")):
            raise document.error("it has no <System>, so it is no System Structure Description.")
        return self._add_system(document, systems[0], name, {}, depth).nodes

    def _add_system(
        self, document: Document, system: Element, name: str, outer: _Dictionaries, depth: int
    ) -> _Member:
        prefix = f"{name}." if name else ""
        own = _Member(name, self._declare(document, system, prefix))
        dictionaries = outer | {
            document.text(each, "name"): _Member(prefix + document.text(each, "name"), {})
            for each in children(system, "SignalDictionaries/SignalDictionary")
        }
        members: dict[str, _Member] = {}
        for element in children(system, "Elements/*"):
            self._n_elements += 1
            if self._n_elements > LIMIT_ELEMENTS or depth > LIMIT_DEPTH:
                raise InputError(
                    f"{document.label.partition(' (')[0]} has more than {LIMIT_ELEMENTS:,} "
                    f"elements or {LIMIT_DEPTH} levels. Check that no system contains itself."
                )
            short = document.text(element, "name")
            if short in members or prefix + short in self.components:
                raise document.error(f"two elements are named '{prefix}{short}'. Rename one.")
            members[short] = self._add_element(
                document, element, prefix + short, dictionaries, depth + 1
            )
        for connection in children(system, "Connections/Connection"):
            self._connect(document, connection, own, members)
        self.bindings += bindings_of(document, system, prefix)
        return own

    def _add_element(
        self, document: Document, element: Element, name: str, outer: _Dictionaries, depth: int
    ) -> _Member:
        if kind_of(element) == "System":
            return self._add_system(document, element, name, outer, depth)
        if kind_of(element) == "SignalDictionaryReference":
            return self._add_reference(document, element, name, outer)
        if not (source := element.get("source")):
            raise document.error(f"component '{name}' has no source. Give the path of its FMU.")
        user = f"component '{name}'"
        if element.get("type") in _PACKED or source.lower().endswith((".ssd", ".ssp")):
            nodes = self.add_document(document.follow(source, user), name, depth)
            self.bindings += bindings_of(document, element, f"{name}.")
            return _Member(name, nodes)

        path = document.locate(source, user)
        try:
            component = self.components[name] = _component(document, element, read_fmu(path))
        except InputError as error:
            raise document.error(f"{user}: {str(error).replace(str(path), source)}") from None
        member = _Member(name, {}, component.fmu)
        for connector in children(element, "Connectors/Connector"):
            variable = document.text(connector, "name")
            if variable not in component.fmu.texts and not children(connector, "Binary"):
                self._node(document, member, variable, user).unit = _unit(connector)
        if not member.nodes:
            for variable in component.fmu.with_causality("input", "output"):
                self._node(document, member, variable, user)
        self.bindings += bindings_of(document, element, f"{name}.", path)
        return member

    def _add_reference(
        self, document: Document, element: Element, name: str, dictionaries: _Dictionaries
    ) -> _Member:
        if (wanted := document.text(element, "dictionary")) not in dictionaries:
            raise document.error(f"'{name}' refers to '{wanted}', which is no signal dictionary.")
        owner, entries, _ = dictionaries[wanted]
        for connector in children(element, "Connectors/Connector"):
            if (entry := document.text(connector, "name")) not in entries:
                entries[entry] = Node(f"{owner}.{entry}", "inout", _unit(connector), document)
                self.nodes.append(entries[entry])
        return _Member(name, entries)

    def _declare(self, document: Document, system: Element, prefix: str) -> dict[str, Node]:
        nodes = {}
        for connector in children(system, "Connectors/Connector"):
            name, kind = document.text(connector, "name"), document.text(connector, "kind")
            nodes[name] = Node(prefix + name, kind, _unit(connector), document)
        self.nodes += nodes.values()
        return nodes

    def _node(self, document: Document, member: _Member, name: str, user: str) -> Node:
        """Return a member's connector. Any variable of an FMU serves as one, declared or not."""
        if name in member.nodes:
            return member.nodes[name]
        if member.fmu and name in member.fmu.texts:
            raise document.error(f"{user} carries a string, but only numbers can be connected.")
        if not member.fmu or name not in member.fmu.variables:
            known = member.fmu.with_causality("input", "output") if member.fmu else member.nodes
            owner = f"'{member.name}'" if member.name else "the system"
            remedy = suggest(name, known) if known else "It has none."
            raise document.error(f"{user}: {owner} has no connector '{name}'. {remedy}")
        pin, kind = Pin(member.name, name), member.fmu.variables[name].causality
        member.nodes[name] = Node(str(pin), kind, "", document, pin)
        self.nodes.append(member.nodes[name])
        return member.nodes[name]

    def _connect(
        self, document: Document, connection: Element, own: _Member, members: dict[str, _Member]
    ) -> None:
        ends = [
            (connection.get(f"{end}Element", ""), document.text(connection, f"{end}Connector"))
            for end in ("start", "end")
        ]
        user = "the connection from " + " to ".join(".".join(filter(None, end)) for end in ends)
        nodes, leanings = [], []  # 1 for an end that gives, -1 for one that takes, 0 for either.
        for element, connector in ends:
            if element and element not in members:
                remedy = suggest(element, members)
                raise document.error(f"{user}: there is no element '{element}'. {remedy}")
            nodes.append(
                self._node(document, members[element] if element else own, connector, user)
            )
            gives = (nodes[-1].kind in _RECEIVING) != bool(element)
            leanings.append(0 if nodes[-1].kind == "inout" else 1 if gives else -1)
        if leanings[0] == leanings[1] != 0:
            both = "outputs" if leanings[0] > 0 else "inputs"
            raise document.error(f"{user} joins two {both}. Join an output to an input.")
        # "Start" and "end" do not give the direction: the connectors' kinds do.
        source, target = nodes if leanings[0] >= leanings[1] else nodes[::-1]
        if target.feed:
            raise document.error(
                f"{target.name} is driven by both {target.feed.source.name} and {source.name}. "
                "Remove one connection."
            )
        target.feed = Feed(source, connection, document)


def _unit(connector: Element) -> str:
    return next((child.get("unit", "") for child in connector if "unit" in child.attrib), "")


def annotated(element: Element, tag: str) -> Element | None:
    return element.find(f"{{*}}Annotations//{{*}}{tag}")


def _component(document: Document, element: Element, fmu: Fmu) -> Component:
    if (implementation := element.get("implementation", "any")) not in _INTERFACES:
        raise InputError(f"unknown implementation. {suggest(implementation, _INTERFACES)}")
    hint, clock = annotated(element, "StepSizeHint"), annotated(element, "Clock")
    time_unit = None if clock is None else clock.get("unit")
    return Component(
        fmu=fmu,
        interface=cast(Interface | None, _INTERFACES[implementation]),
        step_s=None if hint is None else document.number(hint, "value"),
        time_unit_s=PortMap.model_construct(time_unit=time_unit).time_unit_s(fmu),
    )
