"""What a portable FMU shows of a model: its variables, their order and their dependencies."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

from cosim.equations.document import EquationsFile, Variable
from cosim.equations.expression import (
    ONE,
    TIME,
    ZERO,
    Node,
    apply,
    in_order,
    name,
    number,
    substitute,
)
from cosim.equations.system import System, build_system
from cosim.toolchain.starts import InputStarts

# In the order of their value references. Outputs that are states count as states.
Group = Literal[
    "state",
    "time",
    "derivative",
    "indicator",
    "input",
    "parameter",
    "output",
    "calculated",
    "local",
]
# With no nominal value the size of a state is unknown, so its error is judged nearly relatively.
_UNKNOWN_NOMINAL = 1e-3
_HYSTERESIS = number(1e-12)  # FMI forbids an indicator of 0 after an event.
_TIME_HYSTERESIS = number(1e-9)  # It clears the margin by which a `floor` of time rounds up.
_JUST_BEFORE = number(1e-4)


@dataclass(frozen=True)
class Entry:
    name: str
    group: Group
    tree: Node
    about: Variable
    start: float | None = None


class Layout:
    """An entry's place in `entries` is its value reference, and its place in the FMU's memory."""

    def __init__(self, file: EquationsFile, values: Mapping[str, float]) -> None:
        """`values` replace the defaults of parameters."""
        self.file = file
        variables = file.variables
        inputs = [v for v, about in variables.items() if about.role == "input"]
        # What time and the inputs were in initialisation mode.
        self.initial = {v: f"$INITIAL{place}" for place, v in enumerate([TIME, *inputs])}
        self.system = system = _starting_anywhere(file, self.initial)
        starts = InputStarts(file)
        numbers = {v: variables[v].start or 0.0 for v in inputs}
        self.input_starts = {v: number(value) for v, value in numbers.items()} | starts.trees
        numbers |= {v: float(value[0]) for v, value in starts.values(values).items()}

        free = {v: x for v, x in system.defaults.items() if v in variables}
        self.constants = {v: x for v, x in free.items() if not variables[v].settable}
        shown = {v: system.variables[v] for v in variables if not v.startswith("$")}
        states = [self._state(state, shown) for state in system.slopes]
        self.entries = [
            *states,
            Entry(TIME, "time", name(TIME), Variable(role="other", unit="s")),
            *(_derivative(state, system.slopes[state.tree.name]) for state in states),
            *(
                Entry(f"'indicator {place}'", "indicator", tree, Variable(role="other"))
                for place, tree in enumerate(self._indicators(inputs), 1)
            ),
            *(Entry(v, "input", name(v), variables[v], numbers[v]) for v in inputs),
            *(
                Entry(v, "parameter", name(v), variables[v], values.get(v, default))
                for v, default in free.items()
                if v not in self.constants
            ),
        ]
        taken = {entry.name for entry in self.entries}
        others = [
            Entry(v, _group(variables[v]), tree, variables[v])
            for v, tree in shown.items()
            if v not in taken
        ]
        order = ("output", "calculated", "local")
        self.entries += sorted(others, key=lambda entry: order.index(entry.group))

    def _state(self, state: str, shown: Mapping[str, Node]) -> Entry:
        """The compiler hides a state that is an output behind a name of its own."""
        variables = self.file.variables
        twins = [v for v, tree in shown.items() if tree is name(state)]
        twins.sort(key=lambda v: (v != state, not variables[v].is_output))
        label = twins[0] if twins else state
        about = variables[label]
        nominal = abs(variables[state].nominal or about.nominal or _UNKNOWN_NOMINAL)
        quoted = f"'{label}'" if label.startswith("$") else label
        return Entry(quoted, "state", name(state), about.model_copy(update={"nominal": nominal}))

    def _indicators(self, inputs: list[str]) -> list[Node]:
        """Return the margins, then the conditions on inputs, which an importer may vary freely."""
        moving = {TIME, *self.system.slopes}
        margins = self.system.margins
        return [m + (_TIME_HYSTERESIS if TIME in m.names else _HYSTERESIS) for m in margins] + [
            apply("if", node, ONE, -ONE)
            for node in in_order(self.system.updates.values())
            if node.operation in ("less", "less_equal")
            and not node.names.isdisjoint(inputs)
            and node.names.isdisjoint(moving)
            and node.names.isdisjoint(self.system.guesses)
        ]

    def of(self, *groups: Group) -> dict[int, Entry]:
        return {place: e for place, e in enumerate(self.entries) if e.group in groups}

    @cached_property
    def leaves(self) -> dict[str, int]:
        """The reference of each name in the trees that an importer can set."""
        return {e.tree.name: at for at, e in self.of("state", "time", "input", "parameter").items()}

    @cached_property
    def discrete(self) -> list[str]:
        """The other states: the loops' guesses, then the modes, then the rest."""
        system = self.system
        held = [state for state in system.starts if state not in system.slopes]
        return sorted(held, key=lambda v: (v not in system.guesses, not v.startswith("$MODE.")))

    def dependencies(self, entry: Entry) -> list[int]:
        """Return what it follows of states, time and inputs, at once or through an event."""
        updates = self.system.updates
        through = {state: updates[state].names for state in self.discrete if state in updates}
        return self._reached(entry.tree.names, through, "state", "time", "input")

    def initial_dependencies(self, entry: Entry) -> list[int]:
        """Return what it follows of parameters, time and inputs in initialisation mode."""
        system = self.system
        through = {v: tree.names for v, tree in {**system.starts, **self.input_starts}.items()}
        through |= {v: system.updates[v].names for v in self.discrete if v.startswith("$MODE.")}
        through |= {alias: frozenset([v]) for v, alias in self.initial.items()}
        for residuals, _ in system.start_loops:
            names = frozenset[str]().union(*(tree.names for tree in residuals.trees))
            through |= dict.fromkeys(residuals.unknowns, names)
        return self._reached(entry.tree.names, through, "parameter", "time", "input")

    def _reached(
        self, names: Iterable[str], through: Mapping[str, frozenset[str]], *groups: Group
    ) -> list[int]:
        found, pending = set(names), list(names)
        while pending:
            new = through.get(pending.pop(), frozenset()) - found
            found |= new
            pending += new
        places = (self.leaves[leaf] for leaf in found if leaf in self.leaves)
        return sorted(place for place in places if self.entries[place].group in groups)


def _group(about: Variable) -> Group:
    return "output" if about.is_output else "calculated" if about.role == "parameter" else "local"


def _derivative(state: Entry, slope: Node) -> Entry:
    return Entry(f"der({state.name})", "derivative", slope, Variable(role="other"))


def _starting_anywhere(file: EquationsFile, initial: Mapping[str, str]) -> System:
    """Return the system with time as no state, and a start that follows the `initial` names.

    Lockstep starts at time 0, with each input at its start. An importer chooses both.
    """
    aliases = dict.fromkeys(initial.values(), Variable(role="parameter"))
    changes = {
        "variables": file.variables | aliases,
        "parameters": file.parameters | {TIME: initial[TIME]},
        "input_starts": {v: alias for v, alias in initial.items() if v != TIME},
    }
    system = build_system(file.model_copy(update=changes))
    starts = {state: tree for state, tree in system.starts.items() if state != TIME}
    start_time = name(initial[TIME])
    before = starts | {v: name(alias) for v, alias in initial.items()}
    before[TIME] = start_time - _JUST_BEFORE
    for state in starts:
        if state.startswith("$SAMPLE."):  # The ticks before the start are past, not due.
            past = substitute(system.updates[state], before)
            starts[state] = apply("if", apply("less", ZERO, start_time), past, starts[state])
    slopes = {state: tree for state, tree in system.slopes.items() if state != TIME}
    return replace(system, starts=starts, slopes=slopes)
