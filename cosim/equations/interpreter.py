"""Runs expressions, statements and functions on trees in place of numbers.

Loops are unrolled, functions are inlined, and both sides of an `if` are run and then joined.
"""

from collections import ChainMap
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from cosim.equations import tables
from cosim.equations.expression import (
    EVENT,
    JUMP,
    ONE,
    ZERO,
    Node,
    apply,
    derivative,
    fold,
    name,
    number,
    previous,
    without_events,
)
from cosim.equations.refusal import RefusalError, refuse_call, refusing_misfits
from cosim.equations.syntax import Syntax, label_of, message_of, read
from cosim.equations.values import (
    Value,
    array,
    call_built_in,
    choose,
    compare,
    each,
    gather,
    known,
    parts_of,
    pick,
    scalars,
)

_ARITHMETIC = {"+": "add", "-": "subtract", "*": "multiply", "/": "divide", "^": "power"}
_BROKE, _RETURNED = "$broke", "$returned"  # Kept like variables, so that branches join them too.
_MOST_STATEMENTS, _MOST_ROUNDS, _DEEPEST_CALL = 20_000, 64, 16
_BOUND_IT = "Give the loop a fixed number of rounds, or write what it solves as an equation"


class Surroundings:
    """What an interpreter asks of the model. Here every name stands for itself."""

    names: Collection[str] = ()
    functions: Mapping[str, str] = {}
    no_event_marker: str | None = None

    def value(self, variable: str) -> Value:
        return name(variable)

    def require(self, condition: Node, message: str, *, at_event: bool) -> None:
        """Take note of an `assert`."""

    def fires(self, trigger: Node, label: str) -> Node:
        """Return whether a `when` on the variable `label`, whose value is `trigger`, acts now."""
        return ZERO

    def is_initial(self) -> Node:
        return ZERO

    def sample(self, start: Node, interval: Node) -> Node:
        return ZERO


class Interpreter:
    def __init__(self, around: Surroundings, *, at_event: bool = False, path: Node = ONE) -> None:
        self._around = around
        self._at_event = at_event  # In the body of a `when`.
        self._path = path  # The condition under which the present code runs.
        self._marker = None if at_event else EVENT
        self._depth = 0  # Of function calls.
        self._locals: dict[str, Value] = {}
        self._declared: Collection[str] = ()  # By the present function.
        self._owner = "it"  # That function, for messages.
        self._count = 0

    def evaluate(self, text: str) -> Value:
        return self._value(read(text))

    def run(self, text: str) -> dict[str, Value]:
        """Return what the statements assign."""
        self._block(read(text, "block").children)
        return self._locals

    @contextmanager
    def _with(self, **changes: Any) -> Iterator[None]:
        before = {key: getattr(self, key) for key in changes}
        vars(self).update(changes)
        yield
        vars(self).update(before)

    def _mark(self, node: Node) -> Node:
        return apply(self._marker, node) if self._marker else node

    def _require(self, condition: Node, message: str) -> None:
        holds = without_events(apply("or", apply("not", self._path), condition))
        if holds is not ONE:
            self._around.require(holds, message, at_event=self._at_event)

    def _value(self, tree: Syntax) -> Value:
        parts: list[Any] = tree.children
        match tree.data:
            case "number":
                return number(float(parts[0]))
            case "text":
                return parts[0][1:-1]
            case "everything":
                return None
            case "reference":
                return self._reference(parts)
            case "element":
                subscripts = self._values(parts[1].children)
                is_call = parts[0].data == "call"
                found = self._call(*parts[0].children) if is_call else [self._value(parts[0])]
                if len(found) > 1:  # The compiler writes the first of several outputs as f(x)[1].
                    return found[known(subscripts[0], "an output") - 1]
                return self._pick(found[0], subscripts)
            case "call":
                return self._call(*parts)[0]
            case "array":
                is_whole = parts and parts[0].data == "comprehension"
                return self._value(parts[0]) if is_whole else array(self._values(parts))
            case "comprehension":
                return array([self._value(parts[0]) for _ in self._rounds(*parts[1:])])
            case "span":
                first, *step, last = self._values(parts)
                stride = step[0] if step else ONE
                count = known(apply("floor", (last - first) / stride + number(1e-9)), "a range") + 1
                self._spend(max(count, 0))
                return array([first + number(i) * stride for i in range(count)])
            case "select":
                return self._select(self._value(parts[0]), *parts[1:])
            case "either" | "both":
                return self._logic("or" if tree.data == "either" else "and", parts)
            case "denial":
                return each(partial(apply, "not"), self._value(parts[0]))
            case "relation":
                left, right = self._values(parts[::2])
                if isinstance(left, str):
                    return number((left == right) == (parts[1] == "=="))
                return compare(parts[1], self._mark, left, right)
            case "signed":
                return -self._value(parts[1]) if "-" in parts[0] else self._value(parts[1])
        total = self._value(parts[0])
        for sign, right in zip(parts[1::2], self._values(parts[2::2]), strict=True):
            if sign == "*" and np.ndim(total) and np.ndim(right):
                total = np.dot(total, right)
            elif sign == "^" and np.ndim(total):
                raise RefusalError("it raises a matrix to a power", "Multiply the matrices")
            else:
                total = each(partial(apply, _ARITHMETIC[sign[-1]]), total, right)
        return total

    def _values(self, trees: Sequence[Any]) -> list[Value]:
        return [self._value(tree) for tree in trees]

    def _logic(self, operation: str, trees: Sequence[Syntax]) -> Value:
        """As in the FMU, a later part counts only where the earlier ones leave the answer open."""
        total = self._value(trees[0])
        for tree in trees[1:]:
            is_open = ONE
            if isinstance(total, Node):
                is_open = total if operation == "and" else apply("not", total)
            with self._with(_path=apply("and", self._path, is_open)):
                total = each(partial(apply, operation), total, self._value(tree))
        return total

    def _select(self, condition: Node, yes: Syntax, no: Syntax) -> Value:
        if condition.operation == "number":
            return self._value(yes if condition.value else no)
        sides = []
        for holds, side in ((condition, yes), (apply("not", condition), no)):
            with self._with(_path=apply("and", self._path, holds)):
                sides.append(self._value(side))
        return choose(condition, *sides)

    def _flatten(self, parts: Sequence[Any]) -> tuple[str, list[Any]]:
        """Return the flattened name as far as its subscripts are known, and the other parts."""
        label = ""
        for place, part in enumerate(parts):
            if isinstance(part, str):
                label += f".{part}" if label else part
                continue
            subscripts = self._values(part.children)
            if not all(isinstance(s, Node) and s.operation == "number" for s in subscripts):
                return label, list(parts[place:])
            longer = f"{label}[{','.join(str(int(s.value)) for s in subscripts)}]"
            names = self._names(label)
            if names and longer not in names and not parts_of(longer, names):
                return label, list(parts[place:])  # A row of a matrix, or out of range.
            label = longer
        return label, []

    def _names(self, label: str) -> Collection[str]:
        if self._depth and (label in self._locals or parts_of(label, self._locals)):
            return self._locals
        if label.startswith(("$PRE.", "$START.")):
            prefix, _, variable = label.partition(".")
            return [f"{prefix}.{part}" for part in parts_of(variable, self._around.names)]
        return self._around.names

    def _whole(self, label: str) -> Value:
        if label in self._locals:
            return self._locals[label]
        return gather(label, self._names(label), self._scalar)

    def _scalar(self, label: str) -> Value:
        if label in self._locals:
            return self._locals[label]
        if label.replace("[", ".").partition(".")[0] in self._declared:
            raise RefusalError(f"a function reads {label} before it is set", "Assign it first")
        return self._around.value(label)

    def _reference(self, parts: Sequence[Any]) -> Value:
        if parts[0] in ("true", "false"):
            return number(parts[0] == "true")
        label, rest = self._flatten(parts)
        value = self._whole(label)
        for part in rest:
            if isinstance(part, str):
                value = np.frompyfunc(lambda record, field=part: record[field], 1, 1)(value)
            else:
                value = self._pick(value, self._values(part.children))
        return value

    def _pick(self, whole: Value, subscripts: Sequence[Value]) -> Value:
        for size, subscript in zip(whole.shape, subscripts, strict=False):
            for index in () if subscript is None else np.ravel(subscript):
                bounds = apply("less", ZERO, index), apply("less_equal", index, number(size))
                self._require(apply("and", *bounds), "A subscript is outside its array")
        return pick(whole, subscripts)

    def _call(self, reference: Any, *trees: Any) -> list[Value]:
        """Return every output."""
        around, function = self._around, label_of(reference)
        if function in around.functions:
            return self._inline(function, self._values(trees))
        match function, trees:
            case "noEvent" | "smooth", [*_, inner]:
                with self._with(_marker=self._marker and around.no_event_marker):
                    return [self._value(inner)]
            case "der" | "pre" | "edge" | "change", [inner] if inner.data == "reference":
                label, rest = self._flatten(inner.children)
                prefixed = derivative if function == "der" else previous
                value = gather(label, around.names, lambda part: around.value(prefixed(part)))
                if rest:
                    raise refuse_call(function)
                if function in ("edge", "change"):
                    order = "less" if function == "edge" else "equal"
                    holds = each(partial(apply, order), value, self._value(inner))
                    value = holds if function == "edge" else each(partial(apply, "not"), holds)
                return [value]
            case "initial", []:
                return [around.is_initial()]
            case "terminal", []:
                return [ZERO]
            case "sample", [*_, start, interval]:
                return [around.sample(self._value(start), self._value(interval))]
            case "assert", [condition, message, *level]:
                strings = message.scan_values(lambda token: token.type == "STRING")
                text = message_of(string[1:-1] for string in strings)
                if not text.startswith("Variable violating") and "warning" not in str(level):
                    self._require(self._value(condition), text)
                return [ZERO]
            case "print" | "Modelica.Utilities.Streams.print", _:
                return [ZERO]
        return [call_built_in(function, self._values(trees), self._mark)]

    def _inline(self, function: str, arguments: list[Value]) -> list[Value]:
        if self._depth == _DEEPEST_CALL:
            raise RefusalError(f"{function}() keeps calling itself", _BOUND_IT)
        declarations, *body = read(self._around.functions[function], "function").children
        outputs, inputs, given = [], [], iter(arguments)
        declared: list[Any] = [each.children for each in declarations.children]
        with self._with(
            _locals={},
            _owner=f"{function}()",
            _declared={parts[3] for parts in declared},
            _marker=self._marker and JUMP,
            _depth=self._depth + 1,
        ):
            others = []
            for prefixes, _, sizes, label, _, default, _ in declared:
                outputs += [label] * ("output" in prefixes.children)
                inputs += [label] * ("input" in prefixes.children)
                if label in inputs and (value := next(given, None)) is not None:
                    self._set(label, value)
                else:
                    others.append((label, sizes, default))
            for label, sizes, default in others:
                shape = [size or ZERO for size in self._values(sizes.children)] if sizes else []
                empty = call_built_in("zeros", shape, self._mark)
                self._set(label, self._value(default) if default else empty)
            if not body:  # A record's constructor.
                return [{str(field): self._whole(field) for field in inputs}]
            if body[0].data == "external":
                return [self._external(function, *body[0].children)]
            self._block(body[0].children)
            return [self._whole(label) for label in outputs] or [ZERO]

    def _external(self, function: str, language: str, _: Any, symbol: str, *trees: Any) -> Value:
        if symbol.startswith(tables.PREFIX):
            action = symbol.removeprefix(tables.PREFIX)
            return tables.call_table(action, self._values(trees), self._require)
        if language == '"builtin"':
            return call_built_in(symbol, self._values(trees), self._mark)
        raise RefusalError(f"it calls {function}(), which is external", "Write it in Modelica")

    def _set(self, label: str, value: Value) -> None:
        for stale in (label, *parts_of(label, self._locals)):
            self._locals.pop(stale, None)
        self._locals.update(scalars(label, value))

    def _assign(self, target: Syntax, value: Value) -> None:
        label, rest = self._flatten(target.children)
        if rest:
            (subscripts,) = rest
            whole = self._whole(label)
            places = array([number(i) for i in range(whole.size)]).reshape(whole.shape)
            chosen = self._pick(places, self._values(subscripts.children))
            for place, new in zip(np.ravel(chosen), np.ravel(value), strict=True):
                for i, old in enumerate(whole.flat):
                    whole.flat[i] = choose(apply("equal", place, number(i)), new, old)
            value = whole
        elif self._depth and "." in label:  # A record's first field replaces its placeholder.
            self._locals.pop(label.rpartition(".")[0], None)
        self._set(label, value)

    def _spend(self, statements: int) -> None:
        self._count += statements
        if self._count > _MOST_STATEMENTS:
            raise RefusalError(f"it runs over {_MOST_STATEMENTS:,} statements", "Shorten its loops")

    def _rounds(self, index: str, values: Syntax) -> Iterator[None]:
        shadowed = {index: self._locals[index]} if index in self._locals else {}
        for value in self._value(values):
            self._locals[index] = value
            yield
        self._locals.pop(index, None)
        self._locals |= shadowed

    def _has_left(self) -> Node:
        return apply("or", self._locals.get(_BROKE, ZERO), self._locals.get(_RETURNED, ZERO))

    def _unless_left(self, action: Callable[[], None]) -> None:
        def go_on() -> None:
            self._locals |= {_BROKE: ZERO, _RETURNED: ZERO}
            action()

        self._fork(self._has_left(), lambda: None, go_on)

    def _fork(self, condition: Node, yes: Callable[[], None], no: Callable[[], None]) -> None:
        if condition.operation == "number":
            (yes if condition.value else no)()
            return
        sides = []
        for holds, action in ((condition, yes), (apply("not", condition), no)):
            start = {_BROKE: ZERO, _RETURNED: ZERO} | self._locals
            with self._with(_path=apply("and", self._path, holds), _locals=start):
                action()
                sides.append(self._locals)
        first, second = ChainMap(*sides), ChainMap(*sides[::-1])
        self._locals = {key: choose(condition, first[key], second[key]) for key in first}

    def _block(self, statements: Sequence[Any]) -> None:
        for place, statement in enumerate(statements):
            if self._has_left() is not ZERO:
                self._unless_left(partial(self._block, statements[place:]))
                return
            self._statement(statement)

    def _statement(self, tree: Syntax) -> None:
        self._spend(1)
        parts: list[Any] = tree.children
        match tree.data:
            case "assign":
                self._assign(parts[0], self._value(parts[1]))
            case "assign_several":
                outputs = self._call(*parts[-1].children)
                for target, value in zip(parts[:-1], outputs, strict=False):
                    if target and label_of(target) != "_":
                        self._assign(target, value)
            case "call":
                self._value(tree)
            case "branches" | "when":
                self._branches(parts, is_when=tree.data == "when")
            case "for_loop":
                for _ in self._rounds(*parts[:2]):
                    self._block(parts[2].children)
                self._locals[_BROKE] = ZERO
            case "while_loop":
                self._while(parts[0], parts[1], 0)
                self._locals[_BROKE] = ZERO
            case _:
                self._locals[_BROKE if tree.data == "leave_loop" else _RETURNED] = ONE

    def _branches(self, parts: Sequence[Any], *, is_when: bool) -> None:
        if len(parts) < 2:
            self._block(parts[0].children if parts else [])
            return

        def body() -> None:
            with self._with(**({"_at_event": True, "_marker": None} if is_when else {})):
                self._block(parts[1].children)

        condition = self._fires(parts[0]) if is_when else self._value(parts[0])
        self._fork(condition, body, partial(self._branches, parts[2:], is_when=is_when))

    def _fires(self, trigger: Any) -> Node:
        if trigger.data == "array":
            return fold("or", map(self._fires, trigger.children), ZERO)
        value: Node = self._value(trigger)
        label, rest = self._flatten(trigger.children) if trigger.data == "reference" else ("", [0])
        if value.operation == "number" and label in ("", "true", "false"):
            return value
        if rest:
            raise RefusalError("it has a `when` on an expression", "Make it a Boolean variable")
        return self._around.fires(value, label)

    def _while(self, condition: Syntax, body: Syntax, rounds: int) -> None:
        """Only rounds that may or may not take place count in `rounds`."""
        while (holds := self._value(condition)) is ONE and self._has_left() is ZERO:
            self._spend(1)
            self._block(body.children)

        def once_more() -> None:
            if self._has_searched_all(condition, rounds):
                self._require(ZERO, "A while loop outran its array. Use --engine fmpy")
                return
            if rounds == _MOST_ROUNDS:
                raise RefusalError(f"{self._owner} has a while loop with no fixed bound", _BOUND_IT)
            self._block(body.children)
            self._unless_left(partial(self._while, condition, body, rounds + 1))

        self._unless_left(partial(self._fork, holds, once_more, lambda: None))

    def _has_searched_all(self, condition: Syntax, rounds: int) -> bool:
        """A search that starts from an unknown place still ends with its array."""
        cut = [self._flatten(r.children) for r in condition.find_data("reference")]
        sizes = [len(self._whole(label)) for label, rest in cut if rest]
        return bool(sizes) and rounds > max(sizes)


def parse(text: str) -> Node:
    """Return the tree of one expression, or raise `UnsupportedModelError`."""
    with refusing_misfits():
        tree = Interpreter(Surroundings()).evaluate(text)
    if not isinstance(tree, Node):
        raise RefusalError(f"`{text[:80]}` is not a number")
    return without_events(tree)
