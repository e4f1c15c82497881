"""From an equations file to explicit functions of the states."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from cosim.equations.document import EquationsFile
from cosim.equations.expression import (
    EVENT,
    JUMP,
    ONE,
    TIME,
    ZERO,
    Node,
    apply,
    derivative,
    in_order,
    name,
    previous,
    replace_nodes,
    without_events,
)
from cosim.equations.interpreter import Interpreter
from cosim.equations.loops import Residuals
from cosim.equations.refusal import RefusalError, refusing_misfits
from cosim.equations.scopes import AtEvent, AtStart, Running, Scope

MOST_OPERATIONS = 10_000  # Far above the built-in models. Beyond it, compiling takes minutes.


@dataclass(frozen=True, kw_only=True)
class System:
    """The only names in these trees are free parameters, `start_values`, states and inputs.

    To run it, integrate `slopes` while every one of `margins` is positive. After each step the
    `guesses` take their new values, and a step after which `is_solved` fails was too long. When a
    margin reaches 0 or an input changes, apply all `updates` at once, until they change nothing.
    """

    defaults: Mapping[str, float]  # Of the free parameters.
    inputs: Mapping[str, float]  # Their start values, unless `input_starts` has them.
    input_starts: Mapping[str, Node]  # Those that follow from parameters.
    start_loops: tuple[tuple[Residuals, list[Node]], ...]  # In order, each with its first guess.
    starts: Mapping[str, Node]  # Of every state, continuous or discrete.
    slopes: Mapping[str, Node]  # Of the continuous states, per unit of model time.
    updates: Mapping[str, Node]  # What states become at an event.
    margins: tuple[Node, ...]  # How far each comparison or `floor` is from changing.
    guesses: Mapping[str, Node]  # States from which one Newton step solves a nonlinear loop.
    is_solved: Node
    variables: Mapping[str, Node]
    initial_checks: tuple[tuple[Node, str], ...]
    checks: tuple[tuple[Node, str], ...]

    def transformed(self, change: Callable[[Node], Node]) -> "System":
        """Return the system with `change` applied to each tree that is used after the start."""
        return replace(
            self,
            slopes={state: change(node) for state, node in self.slopes.items()},
            updates={state: change(node) for state, node in self.updates.items()},
            margins=tuple(map(change, self.margins)),
            guesses={state: change(node) for state, node in self.guesses.items()},
            is_solved=change(self.is_solved),
            variables={variable: change(node) for variable, node in self.variables.items()},
            checks=tuple((change(node), message) for node, message in self.checks),
        )

    def start_values(self, parameters: Mapping[str, Any], slots: int) -> dict[str, Any]:
        """Return the solution of the start's nonlinear equations; NaN for a patient with none."""
        solved: dict[str, Any] = {}
        for residuals, guess in self.start_loops:
            solved |= residuals.solve(guess, {**parameters, **solved}, slots)
        return solved

    @property
    def needs_iteration(self) -> bool:
        """Whether it takes more than one round of `updates` whenever the inputs change."""
        return bool(self.margins or self.guesses) or any(
            state.startswith("$") and not new.names.isdisjoint(self.updates)
            for state, new in self.updates.items()
        )


def build_system(file: EquationsFile, resting: Mapping[str, float] = {}) -> System:
    """Raise `RefusalError`, with the reason, unless the system is exactly the model.

    `resting` are the values of inputs that have no start of their own.
    """
    start = AtStart(file, resting)
    running = Running(file, start)
    for variable in file.regular:  # They are sorted, so this keeps the recursion shallow.
        running.value(variable)
    slopes = {state: running.value(derivative(state)) for state in running.continuous}
    variables = {variable: running.value(variable) for variable in file.variables}
    _check(running, file.checks, at_start=False)

    event = AtEvent(running)
    with refusing_misfits():
        updates = {e.target: event.value(e.target) for e in file.events}
        updates |= {state: event.update(state) for state in updates if state in slopes}
    starts = {v: start.value(v) for v in [*slopes, *sorted(running.held - {*slopes})]}
    for variable in running.remembered:  # The list grows as it is walked.
        updates[previous(variable)] = event.value(variable)
        starts[previous(variable)] = start.value(variable)
    for state, (first, update) in event.extra.items():
        starts[state], updates[state] = first, update

    guesses, is_solved = _follow_loops(running, event, starts, updates)
    checks = running.checks | event.failures
    trees = [*slopes.values(), *variables.values(), *updates.values(), *checks]
    if any(TIME in node.names for node in trees):
        slopes[TIME], starts[TIME] = ONE, ZERO

    modes = _Modes(slopes, [*slopes.values(), *updates.values()])
    updates |= modes.updates
    input_starts = {variable: start.value(variable) for variable in file.input_starts}
    _check(start, file.initial_checks, at_start=True)
    system = System(
        defaults=start.defaults,
        inputs=start.inputs,
        input_starts={variable: without_events(node) for variable, node in input_starts.items()},
        start_loops=tuple(start.loops),
        # The first event sets the modes right, before any step.
        starts={v: without_events(node) for v, node in starts.items()}
        | dict.fromkeys(modes.updates, ZERO),
        slopes={state: modes.holding(node) for state, node in slopes.items()},
        updates=updates,
        margins=tuple(modes.margins),
        guesses={state: modes.holding(node) for state, node in guesses.items()},
        is_solved=modes.holding(is_solved),
        variables=variables,
        initial_checks=tuple((without_events(node), text) for node, text in start.checks.items()),
        checks=tuple(checks.items()),
    ).transformed(without_events)
    trees = [*system.slopes.values(), *system.updates.values(), *system.margins]
    if len(in_order([*trees, *system.guesses.values()])) > MOST_OPERATIONS:
        raise RefusalError(
            f"it comes to over {MOST_OPERATIONS:,} operations", "Shorten its tables and loops"
        )
    return system


def _check(scope: Scope, checks: Mapping[str, str], *, at_start: bool) -> None:
    for text, message in checks.items():
        scope.checks[scope.expand(text)] = message
    for algorithm in scope.file.algorithms:
        if algorithm.at_start == at_start and not algorithm.outputs:
            with refusing_misfits():
                Interpreter(scope).run(algorithm.text)


def _follow_loops(
    running: Running, event: AtEvent, starts: dict[str, Node], updates: dict[str, Node]
) -> tuple[dict[str, Node], Node]:
    """Add the states that follow each loop's solution. Return their next values and the test."""
    guesses: dict[str, Node] = {}
    searches: dict[str, Node] = {}
    is_solved = is_found = ONE
    for loop, residuals in running.loops.items():
        event.value(loop.unknowns[0])
        refined, is_close = residuals.refined()
        guesses |= zip(residuals.unknowns, refined, strict=True)
        is_solved = apply("and", is_solved, is_close)
        starts |= zip(residuals.unknowns, map(running.start.value, loop.unknowns), strict=True)
    for residuals in event.loops.values():  # An event may move the solution far.
        is_close = residuals.refined()[1]
        for guess, better in zip(residuals.unknowns, residuals.damped(), strict=True):
            searches[guess] = apply(
                "if", apply("or", is_close, apply("not", is_found)), name(guess), better
            )
        is_found = apply("and", is_found, is_close)
    updates |= {state: apply("if", is_found, new, name(state)) for state, new in updates.items()}
    updates |= searches
    return guesses, is_solved


class _Modes:
    """Gives a state to each comparison and `floor` that can change between events."""

    def __init__(self, continuous: Collection[str], roots: Iterable[Node]) -> None:
        self.updates: dict[str, Node] = {}
        self.margins: list[Node] = []
        self._states: dict[Node, Node] = {}
        held: dict[Node, Node] = {}
        for node in in_order(roots):
            arguments = [held[argument] for argument in node.arguments]
            held[node] = apply(node.operation, *arguments) if arguments else node
            if node.operation in (EVENT, JUMP) and _can_change(arguments[0], continuous):
                state = name(f"$MODE.{len(self.updates)}")
                held[node] = self._states[node] = state
                self.updates[state.name] = node
                self.margins += _margins(arguments[0], state)

    def holding(self, root: Node) -> Node:
        """Return `root` as it is between events. A `JUMP` may guard a domain, so it stays live."""
        return replace_nodes(root, {n: s for n, s in self._states.items() if n.operation == EVENT})


def _can_change(node: Node, continuous: Collection[str]) -> bool:
    return not node.names.isdisjoint(continuous) or any("$GUESS." in n for n in node.names)


def _margins(node: Node, state: Node) -> list[Node]:
    left, right = node.arguments[0], node.arguments[-1]
    if node.operation == "floor":
        return [left - state, state + ONE - left]
    return [(right - left) * (state + state - ONE)]


def computed_input_starts(file: EquationsFile) -> tuple[dict[str, Node], dict[str, float]]:
    """Return the inputs' starts that follow from parameters, and those parameters' defaults.

    It works for a model that lockstep refuses, too.
    """
    start = AtStart(file, {})
    trees = {variable: without_events(start.value(variable)) for variable in file.input_starts}
    return trees, start.defaults
