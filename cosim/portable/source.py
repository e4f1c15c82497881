"""Writes a model's equations as C. No text of the model gets there, except in escaped strings."""

import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, get_args

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from cosim.engines.lockstep.kernel import Hoister
from cosim.equations.expression import TIME, ZERO, Node, in_order, name, substitute
from cosim.equations.loops import differentiate
from cosim.fmu.description import OWN_TOLERANCE
from cosim.portable.layout import Entry, Group, Layout

RUNTIME = Path(__file__).with_name("runtime")

_SEED, _NUDGE = "$SEED.", "$NUDGE"
_LONGEST_MESSAGE = 400
_FORMATS = {
    "add": "{} + {}",
    "subtract": "{} - {}",
    "multiply": "{} * {}",
    "divide": "{} / {}",
    "power": "pow({}, {})",
    "negative": "-{}",
    "less": "{} < {}",
    "less_equal": "{} <= {}",
    "equal": "{} == {}",
    "and": "{} != 0 && {} != 0",
    "or": "{} != 0 || {} != 0",
    "not": "{} == 0",
    "if": "{} != 0 ? {} : {}",
    "min": "{0} < {1} ? {0} : {1}",
    "max": "{0} > {1} ? {0} : {1}",
    "abs": "fabs({})",
    "sign": "({0} > 0) - ({0} < 0)",
    "atan2": "atan2({}, {})",
}
_ONE_ARGUMENT = "sqrt exp log log10 sin cos tan asin acos atan sinh cosh tanh floor ceil"
_FORMATS |= {function: function + "({})" for function in _ONE_ARGUMENT.split()}
MATH_FUNCTIONS = ("pow", "fabs", "atan2", *_ONE_ARGUMENT.split())


class _Loop(NamedTuple):
    first: int
    size: int
    message: str


def equations_header(layout: Layout) -> str:
    """Return equations.h, which is all that the runtime knows of the model."""
    system, printer = layout.system, _Printer(layout)

    def trees(*groups: Group) -> list[Node]:
        return [entry.tree for entry in layout.of(*groups).values()]

    # These run before the coefficients are known.
    functions = {"input_starts": printer.lines(layout.input_starts.values())}
    loops = []
    for place, (residuals, guess) in enumerate(system.start_loops):
        jacobian = [entry for row in residuals.jacobian for entry in row]
        functions[f"first_guess_{place}"] = printer.lines(guess)
        functions[f"residuals_{place}"] = printer.lines([*residuals.trees, *jacobian])
        label = residuals.unknowns[0].removeprefix("$SOLVED.")
        message = f"No value of {label} was found that solves its equation. Give it a nearer start."
        loops.append(_Loop(printer.slots[residuals.unknowns[0]], len(guess), message))

    running = {
        "start_states": [system.starts[state] for state in [*system.slopes, *layout.discrete]],
        "start_checks": [holds for holds, _ in system.initial_checks],
        "slopes": printer.simplified(system.slopes.values()),
        "margins": system.margins,
        "indicators": trees("indicator"),
        "updates": system.updates.values(),
        "guesses": [*(system.guesses[v] for v in layout.discrete if v in system.guesses)],
        "is_solved": [system.is_solved],
        "outputs": trees("output"),
        "other_variables": trees("calculated", "local"),
        "checks": [holds for holds, _ in system.checks],
        "tangents": _tangents(
            trees("derivative", "indicator", "output"), trees("state", "time", "input")
        ),
    }
    functions |= {key: printer.lines(roots, hoist=True) for key, roots in running.items()}
    first_coefficient = printer.size
    functions["coefficients"] = printer.lines(printer.coefficients)

    counts = {f"N_{group.upper()}S": len(layout.of(group)) for group in get_args(Group)}
    counts |= {
        "N_VARIABLES": len(layout.entries),
        "N_DISCRETE": len(layout.discrete),
        "N_GUESSES": len(system.guesses),
        "N_MODES": sum(state.startswith("$MODE.") for state in layout.discrete),
        "N_MARGINS": len(system.margins),
        "N_UPDATES": len(system.updates),
        "N_CHECKS": len(system.checks),
        "N_START_CHECKS": len(system.initial_checks),
        "N_START_LOOPS": len(loops),
        "LARGEST_LOOP": max([1, *(loop.size for loop in loops)]),
        "COEFFICIENTS": first_coefficient,
        "N_VALUES": first_coefficient + len(printer.coefficients),
        "SLOPES_FOLLOW_TIME": int(any(TIME in tree.names for tree in system.slopes.values())),
    }
    environment = Environment(
        loader=FileSystemLoader(RUNTIME), trim_blocks=True, undefined=StrictUndefined
    )
    environment.filters |= {"text": c_string, "number": c_number}
    return environment.get_template("equations.h.jinja").render(
        tolerance=OWN_TOLERANCE,
        counts=counts,
        variables=[(entry, *_limits(entry)) for entry in layout.entries],
        updated=[printer.slots[state] for state in system.updates],
        checks=[message for _, message in system.checks],
        start_checks=[message for _, message in system.initial_checks],
        functions=functions,
        loops=loops,
    )


def _limits(entry: Entry) -> tuple[float, float, str]:
    """Return the range in which an importer may set the variable, and that range in words."""
    about = entry.about
    is_bounded = entry.group == "parameter"
    lowest = about.minimum if is_bounded and about.minimum is not None else -math.inf
    highest = about.maximum if is_bounded and about.maximum is not None else math.inf
    if (lowest, highest) == (-math.inf, math.inf):
        return lowest, highest, ""
    return (
        lowest,
        highest,
        f"from {lowest:g} to {highest:g} {about.unit}".removesuffix(" 1").strip(),
    )


def _tangents(roots: Sequence[Node], knowns: Sequence[Node]) -> list[Node]:
    """Return each root's derivative along the seeds of the `knowns`."""
    moved = {known.name: known + name(_SEED + known.name) * name(_NUDGE) for known in knowns}
    slopes = differentiate([substitute(root, moved) for root in roots], _NUDGE)
    return [substitute(slope, {_NUDGE: ZERO}) for slope in slopes]


class _Printer:
    """In a function, `x` has the states and time, `v` the whole memory, and `out` the results."""

    def __init__(self, layout: Layout) -> None:
        system = layout.system
        solved = [unknown for loop, _ in system.start_loops for unknown in loop.unknowns]
        hidden = [*layout.discrete, *layout.initial.values(), *solved]
        first = len(layout.entries)
        self.size = first + len(hidden)
        self.slots = layout.leaves | {leaf: first + place for place, leaf in enumerate(hidden)}
        moving = [*system.slopes, TIME]
        self._words = {v: c_number(value) for v, value in layout.constants.items()}
        self._words |= {v: f"{'x' if v in moving else 'v'}[{at}]" for v, at in self.slots.items()}
        seeds = {_SEED + v: f"out[{at}]" for v, at in layout.leaves.items()}
        self._words |= seeds
        self._seeds = frozenset(seeds)
        self._changing = frozenset([*moving, *layout.input_starts, *layout.discrete, *seeds])
        self.coefficients: dict[Node, int] = {}  # Arithmetic on parameters, with its slot.

    def simplified(self, roots: Iterable[Node]) -> list[Node]:
        """Return trees that are quicker and round otherwise, which comparisons would not bear."""
        hoister = Hoister(self._changing)
        rewritten = [hoister.rewrite(root) for root in roots]
        return [substitute(root, hoister.coefficients) for root in rewritten]

    def lines(self, roots: Iterable[Node], *, hoist: bool = False) -> list[str]:
        def is_coefficient(node: Node) -> bool:
            return hoist and self._changing.isdisjoint(node.names)

        roots, words, lines = list(roots), dict[Node, str](), list[str]()
        for node in in_order(roots, is_coefficient):
            if node.name in self._seeds:  # A result may take a seed's place before it is read.
                words[node] = f"t{len(lines)}"
                lines.append(f"const double {words[node]} = {self._words[node.name]};")
            elif not node.arguments:
                words[node] = self._words[node.name] if node.name else c_number(node.value)
            elif is_coefficient(node):
                slot = self.coefficients.setdefault(node, self.size + len(self.coefficients))
                words[node] = f"v[{slot}]"
            else:
                words[node] = f"t{len(lines)}"
                lines.append(f"const double {words[node]} = {self._value(node, words)};")
        return lines + [f"out[{place}] = {words[root]};" for place, root in enumerate(roots)]

    def _value(self, node: Node, words: Mapping[Node, str]) -> str:
        value = _FORMATS[node.operation].format(*(words[a] for a in node.arguments))
        for argument in node.arguments if node.operation == "multiply" else ():
            if not self._seeds.isdisjoint(argument.names):
                # An infinite slope, as of a root at 0, must not spoil the other directions.
                return f"{words[argument]} == 0 ? 0 : {value}"
        return value


def c_number(value: float) -> str:
    text = repr(float(value)).replace("inf", "INFINITY").replace("nan", "NAN")
    return f"({text})" if text.startswith("-") else text


def c_string(text: str) -> str:
    """Octal escapes keep out quotes, trigraphs, line ends and the compiler's idea of encodings."""
    plain = b" .,:;_-+/()[]=<>'"
    letters = (
        chr(byte) if bytes([byte]).isalnum() or byte in plain else f"\\{byte:03o}"
        for byte in text[:_LONGEST_MESSAGE].encode(errors="replace")
    )
    return f'"{"".join(letters)}"'
