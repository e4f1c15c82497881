"""Takes out of a system what a study does not use, and what does not change during a run."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cache

from cosim.equations.expression import ONE, ZERO, Node, apply, in_order, name, number, substitute
from cosim.equations.system import System


def without_unused_parts(
    system: System, fixed_inputs: Mapping[str, float], empty: Collection[str]
) -> System:
    """Fold in `fixed_inputs`, and drop those of the `empty` states that can never fill."""
    constants = {variable: number(value) for variable, value in fixed_inputs.items()}
    idle = set(empty)
    while True:
        meanings = constants | dict.fromkeys(idle, ZERO)
        moving = {
            state
            for state in idle
            for change in (system.slopes, system.updates)
            if substitute(change.get(state, ZERO), meanings) is not ZERO
        }
        if not moving:
            break
        idle -= moving
    return replace(
        system,
        starts={state: node for state, node in system.starts.items() if state not in idle},
        slopes={state: node for state, node in system.slopes.items() if state not in idle},
        updates={state: node for state, node in system.updates.items() if state not in idle},
    ).transformed(lambda node: substitute(node, meanings))


class Hoister:
    """Rewrites trees so that all arithmetic on parameters alone is done once, before the run."""

    def __init__(self, changing: Collection[str]) -> None:
        self._changing = frozenset(changing)
        self._split = cache(self._factor)
        self.coefficients: dict[str, Node] = {}
        self._names: dict[Node, Node] = {}

    def rewrite(self, root: Node) -> Node:
        """Return an equal tree whose leaves are numbers, changing names and `coefficients`."""
        for node in in_order([root], self._is_fixed):  # Keeps the recursion shallow.
            self._split(node)
        new: dict[Node, Node] = {}
        joined = self._join(root)
        for node in in_order([joined], self._is_fixed):
            if self._is_fixed(node):
                new[node] = self._coefficient(node)
            elif node.arguments:
                new[node] = apply(node.operation, *(new[argument] for argument in node.arguments))
            else:
                new[node] = node
        return new[joined]

    def _is_fixed(self, node: Node) -> bool:
        return self._changing.isdisjoint(node.names)

    def _coefficient(self, node: Node) -> Node:
        if node.operation == "number":
            return node
        if node not in self._names:
            self._names[node] = name(f"$coefficient{len(self._names)}")
            self.coefficients[self._names[node].name] = node
        return self._names[node]

    def _join(self, node: Node) -> Node:
        return apply("multiply", *self._split(node))

    def _factor(self, node: Node) -> tuple[Node, Node]:
        """Return a fixed factor and a changing one, whose product is `node`."""
        if self._is_fixed(node):
            return node, ONE
        parts = [self._split(argument) for argument in node.arguments]
        match node.operation, parts:
            case "name", _:
                return ONE, node
            case "multiply" | "divide", [(fixed, changing), (other_fixed, other_changing)]:
                return (
                    apply(node.operation, fixed, other_fixed),
                    apply(node.operation, changing, other_changing),
                )
            case "negative", [(fixed, changing)]:
                return apply("negative", fixed), changing
            case "add" | "subtract", [(fixed, changing), (other, rest)] if fixed is other:
                return fixed, apply(node.operation, changing, rest)
            case "power", [_, (exponent, one)] if one is ONE and exponent.value in (2, 3, 4):
                base = node.arguments[0]
                lower = apply("power", base, number(exponent.value - 1))
                return self._split(apply("multiply", base, lower))
            case "power", [_, (exponent, one)] if one is ONE and exponent.value % 1:
                logarithm = apply("log", self._join(node.arguments[0]))  # Powers can share it.
                return ONE, apply("exp", apply("multiply", exponent, logarithm))
        return ONE, apply(node.operation, *(self._join(a) for a in node.arguments))
