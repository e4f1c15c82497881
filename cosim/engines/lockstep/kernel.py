"""Writes and compiles the kernel for one reduced system."""

import hashlib
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import numpy as np
from filelock import FileLock
from jinja2 import Environment, FileSystemLoader, StrictUndefined, Template

from cosim.arrays import Floats, Mask
from cosim.engines.lockstep.sums import collect_terms
from cosim.equations.expression import ONE, TIME, Node, apply, in_order, name, number
from cosim.equations.system import System
from cosim.files.output import write_text
from cosim.paths import kernel_dir

LANES = 8  # Two AVX2 registers. With fewer, latency shows; with more, registers run out.
MOST_SUBSTEPS = 32_768
GROUP_MIN = 5  # Up to this many minutes of steady inputs are taken in fewer, longer steps.
TOLERANCE = 2e-3  # For each state's error estimate, relative to its size plus its nominal value.
CROSSING_TOLERANCE = 2e-4  # Where a state sets off events, its errors also move them in time.
FAULTS, DIVERGED, FIRST_CHECK = 1 << 16, 1, 2
# How far past its crossing a step may end: for a state, for time, and in a burst of crossings.
SLACK_MIN, TIME_SLACK_MIN, CHATTER_SLACK_MIN = 1e-4, 1e-6, 1e-2
MOST_ROUNDS = 1000  # Of updates, in one event.

_SLOW = (
    "divide",
    "sqrt",
    "tanh",
    "exp",
    "log",
    "power",
    "log10",
    "sin",
    "cos",
    "atan",
    "sinh",
    "cosh",
)
_FORMATS = {
    "add": "{} + {}",
    "subtract": "{} - {}",
    "multiply": "{} * {}",
    "divide": "{} / {}",
    "negative": "-{}",
    "less": "select({} < {}, 1.0, 0.0)",
    "less_equal": "select({} <= {}, 1.0, 0.0)",
    "equal": "select({} == {}, 1.0, 0.0)",
    "and": "select({} == 0, 0.0, select({} == 0, 0.0, 1.0))",
    "or": "select({} == 0, select({} == 0, 0.0, 1.0), 1.0)",
    "not": "select({} == 0, 1.0, 0.0)",
    "if": "select({0} == 0, {2}, {1})",
    "min": "select({0} < {1}, {0}, {1})",
    "max": "select({0} > {1}, {0}, {1})",
    "abs": "abs({})",
    "power": "power({}, {})",
    "log10": "log({}) * (1 / math.log(10.0))",
    "atan2": "each_lane(math.atan2, ({}, {}))",
    "sign": "select({0} > 0, 1.0, select({0} < 0, -1.0, 0.0))",
    "ceil": "-floor(-{})",
    "tan": "sin({0}) / cos({0})",
    "asin": "atan({0} / sqrt(1.0 - {0} * {0}))",
    "acos": "math.pi / 2 - atan({0} / sqrt(1.0 - {0} * {0}))",
    **{f: f + "({})" for f in ("exp", "log", "sqrt", "floor", "sin", "cos", "atan")},
    **{f: f + "({})" for f in ("sinh", "cosh", "tanh")},
}


class Method(NamedTuple):
    """A third-order Runge-Kutta step of h from x, for the slope f:

    x += damping h f(x)
    a = early h f(x);  b = middle h f(x + a);  c = last h f(x + b)
    x += of_rest (a + c) + of_late b

    a + c - balance b vanishes to second order, and so measures the error.
    """

    damping: float
    early: float
    middle: float
    last: float
    of_rest: float
    of_late: float
    balance: float
    tolerance: float  # Of that measure, as a multiple of the one for the error.


RALSTON = Method(0.0, 1 / 2, 3 / 4, 1.0, 4 / 9, 4 / 9, 2.0, 9 / 4)
# It solves the same order conditions, and adds 0.0187 z⁴ to the stability polynomial. That nearly
# gives the longest stable range of four stages, and still damps each fast mode by a tenth.
STABILISED = Method(
    damping=0.18195491574245415,
    early=0.42925834086405407,
    middle=0.5450665088527813,
    last=1.5911029973230943,
    of_rest=0.2760649551387069,
    of_late=0.47754561661618555,
    balance=3.7066326867880153,
    tolerance=3 / 4,  # Stricter, since it barely damps what a jump in an input sets off.
)
# The longest step of each, in time constants of the fastest mode. They are stable to 2.51 and 5.91.
_LONGEST, _LONGEST_STABILISED = 2.4, 5.85


class Pace(NamedTuple):
    """How each patient is stepped, unless the error estimate asks for more."""

    steps_per_min: Floats
    steady_share: Floats  # Of those steps, in a group of minutes with steady inputs.
    is_stiff: Mask  # And so takes the stabilised method.


@dataclass(frozen=True)
class Kernel:
    """Its memory has a row for each state and coefficient, and then those of a `Pace`."""

    states: tuple[str, ...]
    coefficients: Mapping[str, Node]
    slopes_per_min: Mapping[str, Node]  # In terms of those coefficients.
    advance: Callable[[Floats, Floats, Mask, Floats], int]
    has_events: bool

    def pace(self, rate_per_min: Floats) -> Pace:
        """Return the fewest steps that keep modes of these rates stable."""
        is_stiff = (rate_per_min > _LONGEST) & (not self.has_events)
        needed = rate_per_min / np.where(is_stiff, _LONGEST_STABILISED, _LONGEST)
        share = np.where(is_stiff, 4 / GROUP_MIN, 3 / GROUP_MIN)
        return Pace(np.ceil(needed), np.where(needed <= share, share, 1.0), is_stiff)


def make_kernel(
    system: System,
    *,
    time_per_min: float,
    nominals: Sequence[float],
    outputs: Sequence[Node],
    inputs: Mapping[str, int],
    tolerance: float | None = None,
) -> Kernel:
    """`outputs` are the two glucose values, then conditions that must hold.

    `inputs` gives each input's place in the first axis of the engine's `inputs`.
    """
    slopes_per_min = {state: number(time_per_min) * node for state, node in system.slopes.items()}
    updates = system.updates
    states = tuple(dict.fromkeys([*slopes_per_min, *updates]))
    moving = {*slopes_per_min, *system.guesses}
    timed = [margin for margin in system.margins if margin.names & moving == {TIME}]
    margins = timed + [margin for margin in system.margins if margin not in timed]
    hoister = Hoister([*states, *inputs])
    slope_trees = list(slopes_per_min.values())
    if len(timed) == len(margins):  # Or rounding would move a state that rests on its threshold.
        late = [state for state, slope in slopes_per_min.items() if _is_slow(slope, moving)]
        slope_trees = collect_terms(slope_trees, {*states, *inputs}, late)
    parts = {"slopes": slope_trees, "updates": updates.values(), "outputs": outputs}
    parts["measures"] = [*margins, *system.guesses.values(), system.is_solved]
    trees = {part: [hoister.rewrite(node) for node in nodes] for part, nodes in parts.items()}
    rows = {name: row for row, name in enumerate([*states, *hoister.coefficients])}
    leaves = {name: f"load(block, {row})" for name, row in rows.items()}
    leaves |= {name: f"load(point, {rows[name]})" for name in slopes_per_min}
    leaves |= {name: f"load(given, {row})" for row, name in enumerate(inputs)}
    tolerance = tolerance or (TOLERANCE if len(timed) == len(margins) else CROSSING_TOLERANCE)
    source = _template().render(
        **{part: _code(nodes, leaves) for part, nodes in trees.items()},
        updated_rows=[rows[state] for state in updates],
        has_events=system.needs_iteration,
        margins=len(margins),
        timed_margins=len(timed),
        guess_rows=[rows[state] for state in system.guesses],
        time_row=rows.get(TIME),
        time_per_min=time_per_min,
        slack_min=SLACK_MIN,
        time_slack_min=TIME_SLACK_MIN,
        chatter_slack_min=CHATTER_SLACK_MIN,
        most_rounds=MOST_ROUNDS,
        most_attempts=4 * MOST_SUBSTEPS,
        ports=tuple(inputs.values()),
        least_row=len(rows),
        nominals=list(map(float, nominals)),
        lanes=LANES,
        most_substeps=MOST_SUBSTEPS,
        group_min=GROUP_MIN,
        usual=RALSTON._replace(tolerance=RALSTON.tolerance * tolerance),
        stiff=STABILISED._replace(tolerance=STABILISED.tolerance * tolerance),
        faults=FAULTS,
        diverged=DIVERGED,
        first_check=FIRST_CHECK,
    )
    slopes = dict(zip(slopes_per_min, trees["slopes"], strict=True))
    return Kernel(states, hoister.coefficients, slopes, _compile(source), system.needs_iteration)


def _is_slow(root: Node, moving: Collection[str]) -> bool:
    """A division by a parameter is done before the run, and does not count."""
    return any(
        node.operation in _SLOW
        and not node.arguments[-(node.operation == "divide")].names.isdisjoint(moving)
        for node in in_order([root])
    )


def _code(roots: Sequence[Node], leaves: Mapping[str, str]) -> list[tuple[list[str], str]]:
    """Return, for each root, the lines that it adds and the word that then holds its value."""
    # No text from the model reaches the source: only numbers, row numbers and known operations.
    words: dict[Node, str] = {}
    code = []
    # Slow operations start early, spread between the roots, so that other work hides their delay.
    slow = [node for node in in_order(roots) if node.operation in _SLOW]
    for place, root in enumerate(roots):
        lines = []
        due = slow[: -(-(place + 1) * len(slow) * 3 // (2 * len(roots)))]
        for node in in_order([*due, root], words.__contains__):
            if node.name:
                words[node] = leaves[node.name]
            elif not node.arguments:
                words[node] = f"({node.value!r})".replace("inf", "np.inf").replace("nan", "np.nan")
            elif node not in words:
                value = _FORMATS[node.operation].format(*(words[a] for a in node.arguments))
                words[node] = f"v{len(words)}"
                lines.append(f"{words[node]} = {value}")
        code.append((lines, words[root]))
    return code


@cache
def _template() -> Template:
    loader = FileSystemLoader(Path(__file__).parent)
    environment = Environment(loader=loader, trim_blocks=True, undefined=StrictUndefined)
    return environment.get_template("kernel.py.jinja")


@cache
def _compile(source: str) -> Callable[[Floats, Floats, Mask, Floats], int]:
    path = kernel_dir() / f"kernel_{hashlib.sha256(source.encode()).hexdigest()[:24]}.py"
    with FileLock(path.with_suffix(".lock")):  # Of several workers, only the first compiles.
        # numba caches only code that has a file. The text that runs never comes from that file.
        if not path.exists() or path.read_bytes() != source.encode():
            write_text(path, source)
        module = sys.modules[path.stem] = ModuleType(path.stem)
        exec(compile(source, path, "exec"), vars(module))
        return module.advance.compile("i8(f8[:, :, ::1], f8[:, :, ::1], b1[::1], f8[:, ::1])")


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
            case "power", [_, (exponent, one)] if one is ONE and exponent.value in (0.5, 1.5, 2.5):
                base = node.arguments[0]
                lower = apply("power", base, exponent - number(0.5)) if exponent.value > 1 else ONE
                return self._split(lower * apply("sqrt", base))
            case "power", [_, (exponent, one)] if one is ONE and exponent.value % 1:
                logarithm = apply("log", self._join(node.arguments[0]))  # Powers can share it.
                return ONE, apply("exp", apply("multiply", exponent, logarithm))
        return ONE, apply(node.operation, *(self._join(a) for a in node.arguments))
