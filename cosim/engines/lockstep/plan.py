"""A model's equations, cut down to one study and ready to run. Plans are kept for reuse."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from cosim.engines.lockstep.kernel import Kernel, make_kernel
from cosim.engines.variables import read_equations
from cosim.equations.cache import cached_system
from cosim.equations.document import EquationsFile
from cosim.equations.expression import ZERO, Node, name, number, substitute
from cosim.equations.system import System
from cosim.errors import UnsupportedModelError
from cosim.models.interface import INPUTS, OUTPUTS
from cosim.models.model import Model, Port

# With no nominal value the size of a state is unknown, so its error is judged nearly relatively.
_UNKNOWN_NOMINAL = 1e-3


def without_unused_parts(
    system: System, fixed_inputs: Mapping[str, float], empty: Collection[str]
) -> System:
    """Fold in `fixed_inputs`, and drop those of the `empty` states that can never fill."""
    constants = {variable: number(value) for variable, value in fixed_inputs.items()}
    idle = set(empty)
    while True:
        meanings = constants | dict.fromkeys(idle, ZERO)
        moving = {
            state
            for state in idle
            for change in (system.slopes, system.updates, system.guesses)
            if substitute(change.get(state, ZERO), meanings) is not ZERO
        }
        if not moving:
            break
        idle -= moving
    reduced = replace(
        system,
        starts={state: node for state, node in system.starts.items() if state not in idle},
        slopes={state: node for state, node in system.slopes.items() if state not in idle},
        updates={state: node for state, node in system.updates.items() if state not in idle},
        guesses={state: node for state, node in system.guesses.items() if state not in idle},
    ).transformed(lambda node: substitute(node, meanings))
    changing = {*reduced.slopes, *reduced.guesses}
    return replace(reduced, margins=tuple(m for m in reduced.margins if m.names & changing))


@dataclass(frozen=True, eq=False)
class Equations:
    file: EquationsFile
    system: System
    ports: Mapping[str, Port]
    time_unit_s: float
    step_tolerance: float | None = None

    def inputs_at_rest(self) -> dict[str, float]:
        """An input that is no port, and whose start is computed, is left out. It keeps that."""
        plain = {v: x for v, x in self.system.inputs.items() if v not in self.system.input_starts}
        return plain | _resting(self.ports)

    def outputs(self, system: System) -> list[Node]:
        ports = [self.ports[port] for port in OUTPUTS]
        return [system.variables[port.variable] / number(port.scale) for port in ports]


def _resting(ports: Mapping[str, Port]) -> dict[str, float]:
    return {p.variable: INPUTS[key].rest * p.scale for key, p in ports.items() if key in INPUTS}


@dataclass(frozen=True)
class Plan:
    system: System
    nominals: list[float]
    kernel: Kernel


def why_unsupported(model: Model) -> str | None:
    """Return the reason that the lockstep engine cannot run `model`, if there is one."""
    if model.equations_file is None:
        return "an FMU holds no equations"
    return read_equations(model.equations_file, model.digest).unsupported


def equations_of(model: Model) -> Equations:
    if reason := why_unsupported(model):
        raise UnsupportedModelError(
            f"The lockstep engine cannot run {model.name}: {reason}. Or use --engine fmpy."
        )
    ports = tuple(model.ports.items())
    return _equations(
        model.equations_file, model.digest, ports, model.time_unit_s, model.step_tolerance
    )


@lru_cache(maxsize=32)
def _equations(
    path: Path,
    digest: str,
    ports: tuple[tuple[str, Port], ...],
    time_unit_s: float,
    step_tolerance: float | None,
) -> Equations:
    file = read_equations(path, digest)
    system = cached_system(file, _resting(dict(ports)))
    return Equations(file, system, dict(ports), time_unit_s, step_tolerance)


@lru_cache(maxsize=64)
def make_plan(
    equations: Equations,
    connected: frozenset[str],
    empty: frozenset[str],
    off: frozenset[str],
    own: tuple[str, ...] = (),
) -> Plan:
    """`connected` are the ports that are driven, `empty` the states that now hold 0, and `off`
    the parameters that are left at a default of 0. `own` are the model's own inputs.
    """
    ports = {**equations.ports, **{variable: Port(variable) for variable in own}}
    order = [*INPUTS, *own]
    inputs = {ports[port].variable: i for i, port in enumerate(order) if port in connected}
    fixed = {v: value for v, value in equations.inputs_at_rest().items() if v not in inputs}
    scaled = {
        p.variable: number(p.scale) * name(p.variable)
        for p in ports.values()
        if p.variable in inputs and p.scale != 1
    }
    fixed |= dict.fromkeys(off, 0.0)
    system = without_unused_parts(equations.system, fixed, empty)
    if not system.slopes:  # A kernel needs a state to step.
        system = without_unused_parts(equations.system, fixed, ())
    if not system.slopes:
        raise UnsupportedModelError(
            f"{equations.file.class_name} has no state for lockstep to step. Use --engine fmpy."
        )
    if scaled:
        system = system.transformed(lambda node: substitute(node, scaled))
    declared = [equations.file.variables.get(state) for state in system.slopes]
    nominals = [
        abs(about.nominal) if about and about.nominal else _UNKNOWN_NOMINAL for about in declared
    ]
    kernel = make_kernel(
        system,
        time_per_min=60 / equations.time_unit_s,
        nominals=nominals,
        tolerance=equations.step_tolerance,
        outputs=[*equations.outputs(system), *(condition for condition, _ in system.checks)],
        inputs=inputs,
    )
    return Plan(system, nominals, kernel)
