"""Reads the compiler's notation into expression trees."""

from functools import cache
from typing import Any

from lark import Lark, LarkError, Token, Transformer, v_args

from cosim.equations.expression import ONE, ZERO, Node, apply, in_order, name, number
from cosim.errors import UnsupportedModelError

_GRAMMAR = r"""
?start: choice
?choice: either | "if" choice "then" choice "else" choice -> select
?either: both | either "or" both -> either
?both: denial | both "and" denial -> both
?denial: relation | "not" relation -> denial
?relation: sum | sum RELATION sum -> relation
?sum: signed | sum "+" signed -> add | sum "-" signed -> subtract
?signed: product | "-" signed -> negative | "+" signed
?product: power | product "*" power -> multiply | product "/" power -> divide
?power: atom | atom "^" atom -> power
?atom: NUMBER -> number | NAME -> name | NAME "(" choice ("," choice)* ")" -> call | "(" choice ")"
RELATION: "<=" | ">=" | "==" | "<>" | "<" | ">"
NUMBER: /\d+\.?\d*([eE][+-]?\d+)?/
NAME: /[$A-Za-z_][$\w]*(\[[\d, ]+\])?(\.[$A-Za-z_][$\w]*(\[[\d, ]+\])?)*/
%ignore /\s+/
"""
_JUMPS = ("floor", "ceil", "mod")
_ARGUMENT_COUNTS = {
    **dict.fromkeys(("abs", "sign", "sqrt", "exp", "log", "log10", "sinh", "cosh", "tanh"), 1),
    **dict.fromkeys(("sin", "cos", "tan", "asin", "acos", "atan"), 1),
    **dict.fromkeys(("min", "max", "atan2", "divide"), 2),
}
_SYNONYMS = {"integer": "floor", "DIVISION": "divide"}


def derivative(state: str) -> str:
    return f"$DER.{state}"


def previous(variable: str) -> str:
    return f"$PRE.{variable}"


def _operation(operation: str) -> Any:
    return lambda _, *arguments: apply(operation, *arguments)


def without_events(root: Node) -> Node:
    new: dict[Node, Node] = {}
    for node in in_order([root]):
        arguments = [new[argument] for argument in node.arguments]
        if node.operation == "event":
            new[node] = arguments[0]
        else:
            new[node] = apply(node.operation, *arguments) if arguments else node
    return new[root]


@v_args(inline=True)
class _Builder(Transformer[Token, Node]):
    add, subtract, negative = _operation("add"), _operation("subtract"), _operation("negative")
    multiply, divide, power = _operation("multiply"), _operation("divide"), _operation("power")
    select, either = _operation("if"), _operation("or")
    both, denial = _operation("and"), _operation("not")

    def number(self, token: Token) -> Node:
        return number(float(token))

    def name(self, token: Token) -> Node:
        return {"true": ONE, "false": ZERO}.get(token) or name(str(token))

    def relation(self, left: Node, sign: Token, right: Node) -> Node:
        if sign in ("==", "<>"):
            equal = apply("equal", left, right)
            return apply("event", equal if sign == "==" else apply("not", equal))
        ordered = (left, right) if sign.startswith("<") else (right, left)
        return apply("event", apply("less_equal" if sign.endswith("=") else "less", *ordered))

    def call(self, function: Token, *arguments: Node) -> Node:
        match _SYNONYMS.get(function, str(function)):
            case "noEvent" | "smooth":
                return without_events(arguments[-1])
            case "Real" | "homotopy":
                return arguments[0]
            case "der" if arguments[0].name:
                return name(derivative(arguments[0].name))
            case "pre" if arguments[0].name:
                return name(previous(arguments[0].name))
            case operation if operation in _JUMPS:  # The compiler appends an event's number.
                return apply("event", apply(operation, *arguments[: 1 + (operation == "mod")]))
            case operation if len(arguments) == _ARGUMENT_COUNTS.get(operation):
                return apply(operation, *arguments)
        raise UnsupportedModelError(f"it calls {function}()")


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr", transformer=_Builder())


def parse(text: str) -> Node:
    """Return the tree of one expression, or raise `UnsupportedModelError`."""
    try:
        tree = _parser().parse(text.replace("/*Real*/", ""))
    except LarkError:
        raise UnsupportedModelError(f"it holds the expression {text[:80]}") from None
    assert isinstance(tree, Node)
    return tree
