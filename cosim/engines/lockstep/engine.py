"""Holds the patients' states and runs the kernel on them."""

from collections.abc import Callable, Container, Iterable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from cosim.arrays import Floats, Mask, PerPatient, aligned_zeros
from cosim.engines.lockstep.kernel import (
    DIVERGED,
    FAULTS,
    FIRST_CHECK,
    LANES,
    MOST_ROUNDS,
    MOST_SUBSTEPS,
)
from cosim.engines.lockstep.plan import Plan, equations_of, make_plan
from cosim.engines.protocol import Patients
from cosim.engines.rest import RESTLESS, bring_to_rest
from cosim.engines.variables import own_inputs
from cosim.equations.expression import Node, evaluator
from cosim.errors import InputError, SimulationError, suggest
from cosim.models.interface import INPUTS, REQUIRED_INPUTS
from cosim.models.model import Port

_ROUNDS, _AVERAGED = 20, 6
_PERTURBATION = 1e-7


class LockstepEngine:
    """The kernel is chosen at the first step, once it is known which inputs are driven."""

    def __init__(self, patients: Patients) -> None:
        self._patients, self._model, self._names = patients, patients.model, patients.names
        self._equations = equations_of(patients.model)
        system = self._equations.system
        self._fixed: dict[str, Any] = {
            **system.defaults,
            **self._equations.inputs_at_rest(),
            **patients.checked_parameters(),
        }
        zeros = (name for name, default in system.defaults.items() if default == 0)
        self._off = frozenset(zeros).difference(patients.parameters)
        self._fixed |= system.start_values(self._fixed, len(self._names))
        computed = self._named_rows(system.input_starts)
        self._fixed = computed | self._fixed
        self._start_inputs = {**system.inputs, **computed}
        self._starts = self._settled(self._named_rows(system.starts))
        at_start = self._start_inputs | self._starts
        self._start_glucose = self._rows(self._equations.outputs(system), at_start)
        self._faults = self._start_faults()
        self._own = tuple(own_inputs(self._model))
        self._ports = {**self._model.ports, **{name: Port(name) for name in self._own}}
        self._connected = frozenset(REQUIRED_INPUTS)
        self._plan: Plan | None = None
        self._empty: frozenset[str] | None = None  # The states that were 0 when it was made.
        self._unloaded = dict(self._starts)  # The states, while no kernel holds them.
        self._memory = self._start_memory = np.empty((0, 0, LANES))
        self._inputs: Floats | None = None
        self._active: Mask | None = None
        self.glucose_mg_dl = aligned_zeros(*self._start_glucose.shape)
        self.glucose_mg_dl[:] = self._start_glucose
        if self._model.starts_at_rest:
            self._start_at_rest()

    def _start_at_rest(self) -> None:
        restless = bring_to_rest(self, self._model, ~self.refused)
        self._faults.append((restless, RESTLESS))
        self._starts, self._start_glucose = self._states(), self.glucose_mg_dl.copy()
        self._unloaded, self._plan, self._empty, self._inputs = dict(self._starts), None, None, None

    @property
    def refused(self) -> Mask:
        """The slots for which `reset` would raise."""
        nobody = np.zeros(len(self._names), dtype=bool)
        return np.any([nobody, *(fault for fault, _ in self._faults)], axis=0)

    def reset(self, which: Mask) -> None:
        for fault, message in self._faults:
            if (refused := fault & which).any():
                raise InputError(
                    f"{self._model.name} refuses the parameters of patient "
                    f"'{self._names[refused.argmax()]}': {message.rstrip('. ')}."
                )
        (slots,) = which.nonzero()
        self.glucose_mg_dl[:, slots] = self._start_glucose[:, slots]
        if self._plan is None:
            self._unloaded = {
                state: np.where(which, self._starts[state], value)
                for state, value in self._unloaded.items()
            }
        else:
            blocks, lanes = np.divmod(slots, LANES)
            states = slice(self._start_memory.shape[1])
            self._memory[blocks, states, lanes] = self._start_memory[blocks, :, lanes]
        if len(slots) == len(which):
            self._inputs = None

    def connect(self, port: str) -> None:
        if port not in self._connected and port in self._ports:
            self._unloaded, self._plan, self._empty = self._states(), None, None
            self._connected |= {port}
            self._active = None  # So that the next inputs' shape is checked.

    def advance(self, inputs: Floats, active: Mask) -> None:
        plan = self._plan or self._load_kernel()
        # The kernel follows bare pointers, so it must not see any other layout.
        if inputs is not self._inputs or active is not self._active:
            slots = len(self._names)
            rows = len(INPUTS) + len(self._own) * (not self._connected.isdisjoint(self._own))
            if len(inputs) < rows or inputs.shape[2:] != (slots,) or active.shape != (slots,):
                raise ValueError(f"inputs has the shape {inputs.shape}, not (port, minute, slot)")
            self._inputs = inputs = np.ascontiguousarray(inputs, dtype=np.float64)
            self._active = active = np.ascontiguousarray(active, dtype=np.bool_)
        if fault := plan.kernel.advance(self._memory, inputs, active, self.glucose_mg_dl):
            slot, code = divmod(fault, FAULTS)
            cause = (
                f"its equations cannot be solved with {MOST_SUBSTEPS} steps a minute. "
                "Check its parameters, or use --engine fmpy"
                if code == DIVERGED
                else plan.system.checks[code - FIRST_CHECK][1].rstrip(". ")
            )
            raise SimulationError(
                f"{self._model.name} stopped for patient '{self._names[slot]}': {cause}."
            )

    def read(self, variable: str) -> PerPatient:
        variables = self._equations.system.variables
        if variable not in variables:
            raise InputError(
                f"{self._model.name} has no variable '{variable}'. {suggest(variable, variables)}"
            )
        node = variables[variable]
        values = self._states(node.names)
        given = () if self._inputs is None else self._inputs
        for port, minutes in zip([*INPUTS, *self._own], given, strict=False):
            if port in self._connected and (behind := self._ports[port]).variable in node.names:
                values[behind.variable] = minutes[-1] * behind.scale
        (result,) = _reader(node)(self._fixed | values)
        return np.full(len(self._names), result, dtype=float)

    def values(self) -> dict[str, Any]:
        """Return what each name in the equations' trees stands for now, with the inputs at rest."""
        return self._fixed | self._states()

    def move_to(self, states: Mapping[str, float]) -> None:
        """Give these states new values in every slot."""
        moved = {state: np.full(len(self._names), value) for state, value in states.items()}
        self._unloaded, self._plan, self._empty = self._states() | moved, None, None

    def carry_on_from(self, other: "LockstepEngine") -> None:
        """Take over the state of the same patients, whose parameters differ."""
        self._unloaded, self._connected = other._states(), other._connected
        self._plan = self._empty = None
        self.glucose_mg_dl[:] = other.glucose_mg_dl

    def close(self) -> None:
        pass

    def snapshot(self) -> Any:
        inputs = None if self._inputs is None else self._inputs.copy()
        arrays = self._memory.copy(), self.glucose_mg_dl.copy(), inputs
        return self._connected, self._empty, self._unloaded, *arrays

    def restore(self, snapshot: Any) -> None:
        connected, empty, self._unloaded, memory, self.glucose_mg_dl[:], self._inputs = snapshot
        # Another kernel would round differently, so the snapshot's own is brought back.
        if (connected, empty) != (self._connected, self._empty):
            self._connected, self._empty, self._plan = connected, empty, None
        if empty is not None:
            if self._plan is None:
                self._load_kernel()
            self._memory[:] = memory

    __setstate__ = restore

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._patients,), self.snapshot()

    def _rows(self, nodes: Iterable[Node], changing: Mapping[str, Any] | None = None) -> Floats:
        results = evaluator(nodes)({**self._fixed, **(changing or {})})
        rows = np.empty((len(results), len(self._names)))
        for row, result in zip(rows, results, strict=True):
            row[:] = result
        return rows

    def _named_rows(
        self, nodes: Mapping[str, Node], changing: Mapping[str, Any] | None = None
    ) -> dict[str, Floats]:
        return dict(zip(nodes, self._rows(nodes.values(), changing), strict=True))

    def _settled(self, states: dict[str, Floats]) -> dict[str, Floats]:
        """Return the states after the events that are due as the run starts."""
        system = self._equations.system
        for _ in range(MOST_ROUNDS if system.needs_iteration else 0):
            new = self._named_rows(system.updates, self._start_inputs | states)
            if all(np.array_equal(new[state], states[state], equal_nan=True) for state in new):
                break
            states = states | new
        return states

    def _start_faults(self) -> list[tuple[Mask, str]]:
        system = self._equations.system
        faults = []
        for checks, states in (
            (system.initial_checks, {}),
            (system.checks, self._start_inputs | self._starts),
        ):
            holds = self._rows((condition for condition, _ in checks), states)
            faults += [(row == 0, message) for row, (_, message) in zip(holds, checks, strict=True)]
        finite = np.isfinite([*self._starts.values(), *self._start_glucose]).all(axis=0)
        faults.append((~finite, "they give no finite starting state"))
        for residuals, _ in system.start_loops:
            unknown = residuals.unknowns[0]
            label = unknown.removeprefix("$SOLVED.")
            message = (
                f"no value of {label} was found that solves its equation. Give it a nearer `start`"
            )
            faults.insert(0, (np.isnan(self._fixed[unknown]), message))
        return [(fault, message) for fault, message in faults if fault.any()]

    def _states(self, only: Container[str] | None = None) -> dict[str, Floats]:
        if self._plan is None:
            return dict(self._unloaded)
        held = {
            state: self._memory[:, row].flatten()[: len(self._names)]
            for row, state in enumerate(self._plan.kernel.states)
            if only is None or state in only
        }
        return self._unloaded | held

    def _load_kernel(self) -> Plan:
        if self._empty is None:
            self._empty = frozenset(
                state
                for state, value in self._unloaded.items()
                if not value.any() and not self._starts[state].any()
            )
        plan = make_plan(self._equations, self._connected, self._empty, self._off, self._own)
        kernel = plan.kernel
        starts = np.array([self._starts[state] for state in kernel.states])
        scales = np.abs(starts[: len(plan.nominals)]) + np.array(plan.nominals)[:, None]
        coefficients = self._rows(kernel.coefficients.values())
        values = (
            self._fixed | self._starts | dict(zip(kernel.coefficients, coefficients, strict=True))
        )
        pace = kernel.pace(_fastest_rate_per_min(kernel.slopes_per_min, values, scales))
        rows = [*(self._unloaded[state] for state in kernel.states), *coefficients, *pace]
        self._memory, self._start_memory = _in_blocks(np.array(rows)), _in_blocks(starts)
        self._plan = plan
        return plan


@lru_cache(maxsize=256)
def _reader(node: Node) -> Callable[[Mapping[str, Any]], list[Any]]:
    return evaluator([node])


def _fastest_rate_per_min(
    slopes_per_min: Mapping[str, Node], values: Mapping[str, Any], scales: Floats
) -> PerPatient:
    """Return the rate of each patient's fastest mode.

    Power iteration finds that mode at `values`. `scales` has the shape (state, patient).
    """
    evaluate = evaluator(slopes_per_min.values())

    def scaled_slopes(shift: Floats) -> Floats:
        shifted = zip(slopes_per_min, shift * scales, strict=True)
        slopes = evaluate({**values, **{state: values[state] + step for state, step in shifted}})
        return np.array(np.broadcast_arrays(*slopes, scales[0])[:-1]) / scales

    at_start = scaled_slopes(np.zeros_like(scales))
    direction = np.ones_like(scales) * np.cos(2.4 * np.arange(len(scales)))[:, None]
    growths = []
    with np.errstate(all="ignore"):
        for _ in range(_ROUNDS):
            direction = (scaled_slopes(_PERTURBATION * direction) - at_start) / _PERTURBATION
            growths.append(np.abs(direction).max(axis=0))
            direction /= growths[-1]
        rate_per_min = np.prod(growths[-_AVERAGED:], axis=0) ** (1 / _AVERAGED)
    # Where no rate is found, as at a kink, the error control finds the step by itself.
    return np.clip(np.nan_to_num(rate_per_min, posinf=0), 1e-3, 10_000)


def _in_blocks(rows: Floats) -> Floats:
    """Return (block, row, lane), starting on a cache line. Spare lanes repeat the last patient."""
    padded = np.pad(rows, ((0, 0), (0, -rows.shape[1] % LANES)), mode="edge")
    blocks = padded.reshape(len(rows), -1, LANES).swapaxes(0, 1)
    aligned = aligned_zeros(*blocks.shape)
    aligned[:] = blocks
    return aligned
