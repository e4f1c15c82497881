"""A patient's equations as CasADi functions, for gradients and nonlinear MPC."""

import operator
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from math import ceil
from typing import Any, Self

import numpy as np

from cosim.design.plant import (
    DEFAULT_INPUTS,
    DEFAULT_OUTPUTS,
    Names,
    checked_names,
    checked_signals,
    is_number,
    leaf_of,
    make_plant,
    with_clock_stopped,
)
from cosim.design.steady_state import steady_state
from cosim.engines.lockstep.plan import equations_of
from cosim.engines.protocol import Patients
from cosim.equations.expression import OPERATIONS, ZERO, Node, in_order, name
from cosim.errors import InputError

try:
    import casadi
except ImportError:
    raise InputError("This needs CasADi: pip install 'glucofmu[casadi]'.") from None

_OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": operator.eq,
    "and": casadi.logic_and,
    "or": casadi.logic_or,
    "not": casadi.logic_not,
    "if": casadi.if_else,
    "min": casadi.fmin,
    "max": casadi.fmax,
    "abs": casadi.fabs,
}
_OPERATIONS |= {same: getattr(casadi, same) for same in OPERATIONS.keys() - _OPERATIONS.keys()}
_TRUTH_ARGUMENTS = {"and": 2, "or": 2, "not": 1, "if": 1}
_STABLE_RATE = 2.0  # Per substep. Runge-Kutta's method is stable up to 2.78.
_SUBSTEPS_PER_MIN_AT_JUMPS = 4
_ROUNDS_OF_NEWTON = 12  # After an input jumps, for a nonlinear algebraic loop.
_MOST_SUBSTEPS = 10_000


class CasadiModel(casadi.Function):
    """The function `(x, u) -> (xdot, y)`, with time in minutes. `free` parameters add a `p`.

    `states`, `inputs`, `outputs` and `parameters` name the vectors' entries; `state_units` and so
    on give their units. `x0` is the patient's start, `u0` the inputs at rest with basal insulin,
    and `p0` the patient's values. `start` is the function `p -> x0`.

    The states in `discrete` have no slope. `events` is the function `(x, u) -> x` that sets them,
    and must be applied whenever `u` changes. `step` does so itself.
    """

    def __init__(
        self,
        patients: Patients,
        *,
        inputs: Names = DEFAULT_INPUTS,
        outputs: Names = DEFAULT_OUTPUTS,
        free: Names = (),
        at: Mapping[str, float] = {},
    ) -> None:
        model = patients.model
        self._remake = partial(
            CasadiModel, patients, inputs=inputs, outputs=outputs, free=free, at=at
        )
        self.inputs, self.outputs = checked_signals(model, inputs, outputs)
        self.parameters = checked_names(free, model.parameters, "parameter", model)
        if free and (model.starts_at_rest or equations_of(model).system.start_loops):
            raise InputError(
                f"{model.name} finds its start by iteration, so the start would not follow a free "
                "parameter. Leave `free` out, or give the model explicit initial equations."
            )
        plant = make_plant(patients, self.inputs, self.outputs, at=at, free=self.parameters)
        if not plant.knows_basal:
            at = {**at, "insulin": _holding_u_min(patients, at)}
            plant = make_plant(patients, self.inputs, self.outputs, at=at, free=self.parameters)
        self._plant, system = plant, plant.system
        self.states = tuple(system.starts)
        self.discrete = tuple(state for state in self.states if state not in system.slopes)
        self.state_units = tuple(map(plant.unit, self.states))
        self.input_units = plant.port_units(self.inputs)
        self.output_units = plant.port_units(self.outputs)
        self.parameter_units = tuple(map(plant.unit, self.parameters))
        self.x0 = np.array([plant.start[state] for state in self.states])
        self.u0 = np.array([plant.rests[port] for port in self.inputs])
        self.p0 = np.array([plant.start[parameter] for parameter in self.parameters])

        vectors = {"x": self.states, "u": [*map(leaf_of, self.inputs)], "p": self.parameters}
        self._symbols = {key: casadi.SX.sym(key, len(each)) for key, each in vectors.items()}
        self._leaves = {
            leaf: self._symbols[key][row]
            for key, leaves in vectors.items()
            for row, leaf in enumerate(leaves)
        }
        self.start = casadi.Function(
            "start", [self._symbols["p"]], [self._vector(system.starts.values())], ["p"], ["x0"]
        )
        if not self.parameters:
            del self._symbols["p"]
        super().__init__(
            self._function(
                "patient",
                xdot=self._vector(system.slopes.get(state, ZERO) for state in self.states),
                y=self._vector(system.variables[output] for output in self.outputs),
            )
        )
        self.events = self._events()

    def __reduce__(self) -> tuple[Any, ...]:  # A controller that holds one may go to a worker.
        return self._remake, ()

    def __deepcopy__(self, memo: object = None) -> Self:  # CasADi's own would drop the names.
        return self

    def step(self, minutes: float = 5, substeps: int | None = None) -> Any:
        """Return the function `(x, u) -> (x_next, y)`, over which `u` is held. `y` is at the end.

        It takes `substeps` of the classical Runge-Kutta method: by default one a minute, or more
        if this patient's fastest mode or the model's events need them.
        """
        if not (is_number(minutes) and minutes > 0):
            raise InputError(f"A step's `minutes` must be a positive number, not {minutes!r}.")
        count = ceil(minutes * self._substeps_per_min()) if substeps is None else substeps
        if not (isinstance(count, int | np.integer) and 0 < count <= _MOST_SUBSTEPS):
            raise InputError(
                f"A step takes 1 to {_MOST_SUBSTEPS:,} substeps, not {count!r}. Shorten it, or "
                "give the function itself to `casadi.integrator`."
            )
        system, (x, *held) = self._plant.system, self._symbols.values()
        follow = self._assignment("guesses", system.guesses)
        is_solved = self._function("solved", holds=self._vector([system.is_solved]))
        h, x, holds = minutes / count, self.events(x, *held), 1
        for _ in range(count):
            k1 = self(x, *held)[0]
            k2 = self(x + h / 2 * k1, *held)[0]
            k3 = self(x + h / 2 * k2, *held)[0]
            k4 = self(x + h * k3, *held)[0]
            x = x + h / 6 * (k1 + 2 * (k2 + k3) + k4)
            if system.guesses:
                holds = casadi.logic_and(holds, is_solved(x := follow(x, *held), *held))
            if system.needs_iteration:
                x = self.events(x, *held)
        x = x + casadi.if_else(holds, 0, np.nan)
        return self._function("step", x_next=x, y=self(x, *held)[1])

    def _substeps_per_min(self) -> float:
        x, *held = self._symbols.values()
        jacobian = self._function("jacobian", a=casadi.jacobian(self(x, *held)[0], x))
        at_start = np.array(jacobian(*(self.x0, self.u0, self.p0)[: len(self._symbols)]))
        fastest = np.abs(np.linalg.eigvals(np.nan_to_num(at_start, posinf=0, neginf=0))).max()
        least = _SUBSTEPS_PER_MIN_AT_JUMPS if self._plant.system.needs_iteration else 1
        return max(least, float(fastest) / _STABLE_RATE)

    def _events(self) -> Any:
        system, (x, *held) = self._plant.system, self._symbols.values()
        once = self._assignment("round", system.updates)
        # One event may set off the next, but no chain is longer than the list of updates.
        rounds = len(system.updates) + _ROUNDS_OF_NEWTON * bool(system.guesses)
        for _ in range(rounds if system.needs_iteration else 1):
            x = once(x, *held)
        return self._function("events", x_next=x)

    def _assignment(self, label: str, new: Mapping[str, Node]) -> Any:
        return self._function(label, x_next=self._vector(new.get(s, name(s)) for s in self.states))

    def _function(self, label: str, **results: Any) -> Any:
        symbols = self._symbols
        # CasADi would take an argument that is left out of a call by keywords for 0.
        options: dict[str, Any] = {"default_in": [np.nan] * len(symbols), "cse": True}
        return casadi.Function(
            label, [*symbols.values()], [*results.values()], [*symbols], [*results], options
        )

    def _vector(self, trees: Iterable[Node]) -> Any:
        trees, known = list(trees), dict[Node, Any]()
        for node in in_order(trees):
            if node.arguments:
                values = [known[argument] for argument in node.arguments]
                # An optimiser holds a state at 0 or 1 only to within its tolerance.
                for place in range(_TRUTH_ARGUMENTS.get(node.operation, 0)):
                    if node.arguments[place].name:
                        values[place] = values[place] > 0.5
                known[node] = _OPERATIONS[node.operation](*values)
            else:
                known[node] = self._leaves[node.name] if node.name else casadi.SX(node.value)
        return casadi.vertcat(casadi.SX(0, 1), *(known[tree] for tree in trees))


def _holding_u_min(patients: Patients, at: Mapping[str, float]) -> float:
    """Return the insulin that holds the starting glucose of a model with no `basalRate`."""
    plant = with_clock_stopped(make_plant(patients, ["insulin"], (), at=at), 0)
    try:
        return steady_state(plant)[leaf_of("insulin")]
    except InputError:
        raise InputError(
            f"{patients.model.name} has no `basalRate`, and no insulin holds its starting glucose. "
            "Give the rate in U/min, as in at={'insulin': 0.02}."
        ) from None
