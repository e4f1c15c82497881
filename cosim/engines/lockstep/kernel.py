"""Writes and compiles the kernel for one reduced system."""

import hashlib
import importlib.util
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock
from jinja2 import Environment, StrictUndefined, Template

from cosim import vector_math
from cosim.arrays import Floats, Mask
from cosim.engines.lockstep import pointers
from cosim.engines.lockstep.reduction import Hoister
from cosim.equations.expression import Node, in_order
from cosim.files.atomic import write_text
from cosim.paths import cache_dir

LANES = 16
MOST_SUBSTEPS = 4096
TOLERANCE = 1e-3  # For each state's error estimate, relative to its size plus its nominal value.
FAULTS, DIVERGED, FIRST_CHECK = 1 << 16, 1, 2

_FORMATS = {
    "add": "{} + {}",
    "subtract": "{} - {}",
    "multiply": "{} * {}",
    "divide": "{} / {}",
    "negative": "-{}",
    "less": "select({} < {}, 1.0, 0.0)",
    "less_equal": "select({} <= {}, 1.0, 0.0)",
    "equal": "select({} == {}, 1.0, 0.0)",
    "and": "select(({} != 0) & ({} != 0), 1.0, 0.0)",
    "or": "select(({} != 0) | ({} != 0), 1.0, 0.0)",
    "not": "select({} == 0, 1.0, 0.0)",
    "if": "select({} != 0, {}, {})",
    "min": "select({0} < {1}, {0}, {1})",
    "max": "select({0} > {1}, {0}, {1})",
    "abs": "abs({})",
    "power": "power({}, {})",
    "log10": "log({}) / math.log(10.0)",
    "mod": "{} % {}",
    "atan2": "math.atan2({}, {})",
    **{f: f + "({})" for f in ("exp", "log", "tanh")},
    **{f: f"np.{f}({{}})" for f in ("sign", "floor", "ceil")},
    **{
        f: f"math.{f}({{}})"
        for f in ("sqrt", "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh")
    },
}


@dataclass(frozen=True)
class Kernel:
    """A block of its memory has a row for each state, each coefficient, and the least substeps."""

    states: tuple[str, ...]
    coefficients: tuple[Node, ...]
    advance: Callable[[Floats, Floats, Mask, Floats], int]


class _Code(NamedTuple):
    rows: set[int]
    lines: list[str]
    results: list[str]


def make_kernel(
    *,
    slopes_per_min: Mapping[str, Node],
    nominals: Sequence[float],
    updates: Mapping[str, Node],
    outputs: Sequence[Node],
    inputs: Mapping[str, int],
) -> Kernel:
    """`outputs` are the two glucose values, then conditions that must hold.

    `inputs` gives each input's place in the first axis of the engine's `inputs`.
    """
    states = tuple(dict.fromkeys([*slopes_per_min, *updates]))
    hoister = Hoister([*states, *inputs])
    parts = {"slopes": slopes_per_min.values(), "updates": updates.values(), "outputs": outputs}
    trees = {part: [hoister.rewrite(node) for node in nodes] for part, nodes in parts.items()}
    rows = {name: row for row, name in enumerate([*states, *hoister.coefficients])}
    source = _template().render(
        **{part: _code(nodes, rows, inputs) for part, nodes in trees.items()},
        updated_rows=[rows[state] for state in updates],
        inputs=sorted((port, variable) for variable, port in inputs.items()),
        least_row=len(rows),
        nominals=nominals,
        lanes=LANES,
        tolerance=TOLERANCE,
        most_substeps=MOST_SUBSTEPS,
        faults=FAULTS,
        diverged=DIVERGED,
        first_check=FIRST_CHECK,
        support_digest=_digest(Path(m.__file__ or "").read_text("utf-8") for m in _SUPPORT),
    )
    return Kernel(states, tuple(hoister.coefficients.values()), _compile(source))


_SUPPORT = (vector_math, pointers)  # numba's cache does not notice a change in these.


def _code(roots: Sequence[Node], rows: Mapping[str, int], inputs: Mapping[str, int]) -> _Code:
    # No text from the model reaches the source: only numbers, row numbers and known operations.
    code = _Code(set(), [], [])
    words: dict[Node, str] = {}
    for node in in_order(roots):
        if node.name in inputs:
            words[node] = f"u{inputs[node.name]}"
        elif node.name:
            code.rows.add(rows[node.name])
            words[node] = f"r{rows[node.name]}"
        elif not node.arguments:
            words[node] = f"({node.value!r})".replace("inf", "math.inf").replace("nan", "math.nan")
        else:
            words[node] = f"v{len(code.lines)}"
            value = _FORMATS[node.operation].format(*(words[a] for a in node.arguments))
            code.lines.append(f"{words[node]} = {value}")
    code.results.extend(words[root] for root in roots)
    return code


@cache
def _template() -> Template:
    text = Path(__file__).with_name("kernel.py.jinja").read_text("utf-8")
    return Environment(trim_blocks=True, undefined=StrictUndefined).from_string(text)


def _digest(texts: Iterable[str]) -> str:
    return hashlib.sha256("".join(texts).encode()).hexdigest()[:24]


@cache
def _compile(source: str) -> Callable[[Floats, Floats, Mask, Floats], int]:
    path = cache_dir() / "kernels" / f"kernel_{_digest([source])}.py"
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):  # Of several workers, only the first compiles.
        if not path.exists():
            write_text(path, source)
        spec = importlib.util.spec_from_file_location(path.stem, path)
        assert spec is not None
        assert spec.loader is not None
        module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module.advance.compile("i8(f8[:, :, ::1], f8[:, :, ::1], b1[::1], f8[:, ::1])")
