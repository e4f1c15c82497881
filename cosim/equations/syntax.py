"""Parses the compiler's flattened Modelica: expressions, statements and functions."""

import re
from collections.abc import Iterable
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

from cosim.equations.refusal import RefusalError

if TYPE_CHECKING:  # It is slow to import, and a run from a cached `System` never parses.
    from lark import Lark, Tree

Syntax: TypeAlias = "Tree[Any]"

_EXPRESSIONS = r"""
?expression: either | either (":" either)+ -> span
    | "if" expression "then" expression "else" expression -> select
?either: both ("or" both)*
?both: denial ("and" denial)*
?denial: relation | "not" relation -> denial
?relation: sum (RELATION sum)?
?sum: signed ((PLUS | MINUS) signed)*
?signed: product | MINUS signed | PLUS signed
?product: power ((TIMES | OVER) power)*
?power: atom (RAISED atom)?
?atom: NUMBER -> number | STRING -> text | reference | indexable | indexable subscripts -> element
?indexable: reference "(" _items ")" -> call | "{" _items "}" -> array | "(" expression ")"
_items: (expression ("," expression)*)? | comprehension
comprehension: expression "for" NAME "in" expression
reference: "."? NAME subscripts? ("." NAME subscripts?)*
subscripts: "[" subscript ("," subscript)* "]"
?subscript: expression | ":" -> everything
RELATION: "<=" | ">=" | "==" | "<>" | "<" | ">"
PLUS: "+" | ".+"
MINUS: "-" | ".-"
TIMES: "*" | ".*"
OVER: "/" | "./"
RAISED: "^" | ".^"
NUMBER: /\d+\.?\d*([eE][+-]?\d+)?/
NAME: /[$A-Za-z_][$\w]*|'[^']*'/
STRING: /"([^"\\]|\\.)*"/s
COMMENT.2: /\/\*.*?\*\//
%ignore /\s+/
%ignore COMMENT
"""
# Apart, because the built-in models have none and the parser takes time to make.
_STATEMENTS = r"""
block: (statement ";")*
?statement: reference ":=" expression -> assign
    | "(" [reference] ("," [reference])+ ")" ":=" expression -> assign_several
    | reference "(" _items ")" -> call
    | "if" _branch ("elseif" _branch)* ("else" block)? "end" "if" -> branches
    | "when" _branch ("elsewhen" _branch)* "end" "when" -> when
    | "for" NAME "in" expression "loop" block "end" "for" -> for_loop
    | "while" expression "loop" block "end" "while" -> while_loop
    | "break" -> leave_loop
    | "return" -> leave_function
_branch: expression "then" block
function: declarations ("algorithm" block | external)?
declarations: declaration*
declaration: prefixes kind [subscripts] NAME [attributes] ["=" expression] [STRING] ";"
!prefixes: ("input" | "output" | "protected" | "final" | "constant" | "parameter")*
kind: NAME ("." NAME)* | "enumeration" "(" NAME ("," NAME)* ")"
attributes: "(" NAME "=" expression ("," NAME "=" expression)* ")"
external: "external" STRING [reference "="] NAME "(" _items ")" ";"
"""


@cache
def _parser(has_statements: bool) -> "Lark":
    from lark import Lark

    if has_statements:
        return Lark(_EXPRESSIONS + _STATEMENTS, parser="lalr", start=["block", "function"])
    return Lark(_EXPRESSIONS, parser="lalr", start="expression")


@lru_cache(maxsize=4096)
def read(text: str, kind: Literal["expression", "block", "function"] = "expression") -> Syntax:
    from lark import LarkError

    try:
        return _parser(kind != "expression").parse(text, start=kind)
    except LarkError as error:
        place = max((getattr(error, "pos_in_stream", 0) or 0) - 30, 0)
        raise RefusalError(f"it holds `{' '.join(text[place : place + 80].split())}`") from None


def message_of(strings: Iterable[str]) -> str:
    """Return an assert's message from the insides of its strings. Values in it are left out."""
    return re.sub(r"""\\(["'?\\])""", r"\1", "…".join(strings))


def label_of(reference: Any) -> str:
    """Return a reference's name as far as its subscripts are plain numbers."""
    label = ""
    for part in reference.children:
        if isinstance(part, str):
            label += f".{part}"
        elif all(subscript.data == "number" for subscript in part.children):
            label += f"[{','.join(subscript.children[0] for subscript in part.children)}]"
        else:
            break
    return label[1:]
