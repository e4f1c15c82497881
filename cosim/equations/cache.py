"""Keeps each `System` on disk as JSON, since parsing its equations would slow every start."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields
from typing import Any

from cosim.equations.document import EquationsFile, reader_sources
from cosim.equations.expression import Node, apply, in_order, name, number
from cosim.equations.loops import Residuals
from cosim.equations.system import System, build_system
from cosim.files.output import write_text
from cosim.paths import kernel_dir

_RECORDS = {kind.__name__: kind for kind in (System, Residuals)}


def cached_system(file: EquationsFile, resting: Mapping[str, float]) -> System:
    """Return what `build_system` does, with the very same trees."""
    key = hashlib.sha256(b"\0".join([file.to_bytes(), repr(resting).encode(), *reader_sources()]))
    path = kernel_dir() / f"system_{key.hexdigest()[:24]}.json"
    with suppress(OSError, ValueError, LookupError, TypeError):  # Missing, or damaged.
        return _from_json(path.read_bytes())
    system = build_system(file, resting)
    write_text(path, _to_json(system))
    return system


def _to_json(system: System) -> str:
    places: dict[Node, int] = {}

    def pack(value: Any) -> Any:
        if isinstance(value, Node):
            for node in in_order([value], places.__contains__):
                places.setdefault(node, len(places))
            return ["node", places[value]]
        if isinstance(value, System | Residuals):
            parts = {field.name: getattr(value, field.name) for field in fields(value)}
            return [type(value).__name__, pack(parts)]
        if isinstance(value, Mapping):
            return {key: pack(part) for key, part in value.items()}
        if isinstance(value, tuple | list):
            return [type(value).__name__, *map(pack, value)]
        return value

    packed = pack(system)
    rows = [
        [node.operation, *map(places.get, node.arguments)]
        if node.arguments
        else node.name or node.value
        for node in places
    ]
    return json.dumps([rows, packed])


def _from_json(text: bytes) -> System:
    rows, packed = json.loads(text)
    nodes: list[Node] = []
    for row in rows:
        if isinstance(row, list):
            nodes.append(apply(row[0], *(nodes[place] for place in row[1:])))
        else:
            nodes.append(name(row) if isinstance(row, str) else number(row))

    def unpack(value: Any) -> Any:
        match value:
            case ["node", place]:
                return nodes[place]
            case ["tuple" | "list" as kind, *parts]:
                return (tuple if kind == "tuple" else list)(map(unpack, parts))
            case [kind, parts]:
                return _RECORDS[kind](**unpack(parts))
            case dict():
                return {key: unpack(part) for key, part in value.items()}
        return value

    return unpack(packed)
