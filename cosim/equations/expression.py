"""Expression trees over a closed set of operations. Equal trees are one object."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cache, partial, reduce
from typing import Any

import numpy as np

OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "power": np.power,
    "negative": np.negative,
    "less": np.less,
    "less_equal": np.less_equal,
    "equal": np.equal,
    "and": np.logical_and,
    "or": np.logical_or,
    "not": np.logical_not,
    "if": np.where,
    "min": np.minimum,
    "max": np.maximum,
    "abs": np.abs,
    "sign": np.sign,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "log": np.log,
    "log10": np.log10,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "atan2": np.arctan2,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "tanh": np.tanh,
    "floor": np.floor,
    "ceil": np.ceil,
}
# These wrap a comparison or a `floor` while a model is read. No finished `System` holds one.
EVENT = "event"  # Its value is held between events, as Modelica prescribes.
JUMP = "jump"  # It makes no event, as in `noEvent` or a function, but a step should end there.
TIME = "time"


@dataclass(frozen=True, eq=False)
class Node:
    operation: str  # One of `OPERATIONS`, "number" or "name".
    arguments: tuple["Node", ...] = ()
    value: float = 0.0
    name: str = ""
    names: frozenset[str] = frozenset()  # Every name below this node.

    def __add__(self, other: "Node") -> "Node":
        return apply("add", self, other)

    def __sub__(self, other: "Node") -> "Node":
        return apply("subtract", self, other)

    def __mul__(self, other: "Node") -> "Node":
        return apply("multiply", self, other)

    def __truediv__(self, other: "Node") -> "Node":
        return apply("divide", self, other)

    def __neg__(self) -> "Node":
        return apply("negative", self)

    def __repr__(self) -> str:  # Shared branches would make a full print grow exponentially.
        return f"<{self.name or (self.operation if self.arguments else self.value)}>"


@cache
def number(value: float) -> Node:
    return Node("number", value=float(value))


@cache
def name(text: str) -> Node:
    return Node("name", name=text, names=frozenset([text]))


ZERO, ONE = number(0.0), number(1.0)


@cache
def apply(operation: str, *arguments: Node) -> Node:
    """Return the operation on these arguments, with constants, zeros and ones folded."""
    if all(argument.operation == "number" for argument in arguments):
        if operation in (EVENT, JUMP):
            return arguments[0]
        return number(float(_compute(operation, [argument.value for argument in arguments])))
    first, last = arguments[0], arguments[-1]
    match operation:
        case "multiply" if ZERO in arguments:
            return ZERO
        case "divide" if first is ZERO:
            return ZERO
        case "multiply" if first is ONE:
            return last
        case "multiply" | "divide" | "power" if last is ONE:
            return first
        case "add" | "subtract" if last is ZERO:
            return first
        case "add" if first is ZERO:
            return last
        case "subtract" if first is ZERO:
            return apply("negative", last)
        case "subtract" if first is last:
            return ZERO
        case "negative" if first.operation == "negative":
            return first.arguments[0]
        case "and" if ZERO in arguments:
            return ZERO
        case "or" if ONE in arguments:
            return ONE
        case "and" | "or" if first.operation == "number":  # Their arguments are only ever 0 or 1.
            return last
        case "and" | "or" if last.operation == "number":
            return first
        case "if" if first.operation == "number" or arguments[1] is last:
            return arguments[1] if first.value else last
    return Node(operation, arguments, names=frozenset().union(*(a.names for a in arguments)))


def in_order(roots: Iterable[Node], is_leaf: Callable[[Node], bool] | None = None) -> list[Node]:
    """Return every distinct node below `roots`, each after its arguments."""
    ordered: dict[Node, None] = {}
    pending = [(root, False) for root in roots][::-1]
    while pending:
        node, opened = pending.pop()
        if opened or not node.arguments or (is_leaf and is_leaf(node)):
            ordered.setdefault(node)
        elif node not in ordered:
            pending.append((node, True))
            pending.extend((argument, False) for argument in reversed(node.arguments))
    return list(ordered)


def substitute(root: Node, meanings: Mapping[str, Node]) -> Node:
    """Return `root` with names replaced by what they mean."""
    new: dict[Node, Node] = {}
    for node in in_order([root], is_leaf=lambda node: node.names.isdisjoint(meanings)):
        if node.arguments and not node.names.isdisjoint(meanings):
            new[node] = apply(node.operation, *(new[argument] for argument in node.arguments))
        else:
            new[node] = meanings.get(node.name, node)
    return new[root]


def replace_nodes(root: Node, others: Mapping[Node, Node]) -> Node:
    """Return `root` with whole branches replaced."""
    new = dict(others)
    for node in in_order([root], others.__contains__):
        if node not in new:
            arguments = [new[argument] for argument in node.arguments]
            new[node] = apply(node.operation, *arguments) if arguments else node
    return new[root]


def evaluator(roots: Iterable[Node]) -> Callable[[Mapping[str, Any]], list[Any]]:
    """Return a function that gives each root's value. Names may stand for numbers or arrays."""
    roots = list(roots)
    nodes = in_order(roots)

    def evaluate(values: Mapping[str, Any]) -> list[Any]:
        known: dict[Node, Any] = {}
        with np.errstate(all="ignore"):  # Both branches of an `if` are computed.
            for node in nodes:
                if node.arguments:
                    result = OPERATIONS[node.operation](*[known[a] for a in node.arguments])
                    known[node] = np.asarray(result, dtype=float)
                else:
                    known[node] = values[node.name] if node.name else node.value
        return [known[root] for root in roots]

    return evaluate


def _compute(operation: str, values: list[float]) -> Any:
    with np.errstate(all="ignore"):
        return OPERATIONS[operation](*values)


def derivative(state: str) -> str:
    return f"$DER.{state}"


def previous(variable: str) -> str:
    return f"$PRE.{variable}"


def fold(operation: str, nodes: Iterable[Node], empty: Node) -> Node:
    """Return the sum, product, conjunction or the like of `nodes`."""
    return reduce(partial(apply, operation), list(nodes) or [empty])


def without_events(root: Node, of: Collection[str] | None = None) -> Node:
    """Return `root` with no `EVENT` or `JUMP`, or with none that depends on the names `of`."""
    new: dict[Node, Node] = {}
    for node in in_order([root]):
        arguments = [new[argument] for argument in node.arguments]
        if node.operation in (EVENT, JUMP) and (of is None or not node.names.isdisjoint(of)):
            new[node] = arguments[0]
        else:
            new[node] = apply(node.operation, *arguments) if arguments else node
    return new[root]
