"""One patient's equations in minutes and in the ports' units, cut down to chosen signals."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import isfinite
from numbers import Real
from pathlib import Path
from typing import Any, TypeGuard

import numpy as np

from cosim.cohorts.catalog import load_roster
from cosim.cohorts.cohort import Cohort
from cosim.cohorts.named_rows import row_named
from cosim.engines.lockstep.engine import LockstepEngine
from cosim.engines.lockstep.plan import equations_of, why_unsupported, without_unused_parts
from cosim.engines.protocol import Patients
from cosim.engines.variables import Declared, own_inputs, variables_of
from cosim.equations.expression import TIME, ZERO, Node, name, number, substitute
from cosim.equations.refusal import FMU_COST
from cosim.equations.system import System
from cosim.errors import InputError, UnsupportedModelError, suggest
from cosim.models.catalog import load_model
from cosim.models.interface import INPUTS, OUTPUTS, REQUIRED_INPUTS
from cosim.models.model import Model, Port

Names = Sequence[str] | str
GLUCOSE = "plasmaGlucose"
DEFAULT_INPUTS, DEFAULT_OUTPUTS = REQUIRED_INPUTS, tuple(OUTPUTS)


def leaf_of(port: str) -> str:
    """Return an input's name in the trees. A model may use the port's own for something else."""
    return f"$INPUT.{port}"


def is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, Real) and isfinite(value)


@dataclass(frozen=True, kw_only=True)
class Plant:
    """The names in `system` are its states, the free parameters, and the `leaf_of` each input.

    Its slopes are per minute, its comparisons are live, and its `variables` include the ports.
    """

    patients: Patients  # Just the one.
    system: System
    start: Mapping[str, float]  # Of the states and the free parameters.
    rests: Mapping[str, float]  # Of every input. That of insulin is the basal rate, if known.
    knows_basal: bool

    def unit(self, variable: str) -> str:
        model = self.patients.model
        if variable == TIME:
            return "s" if model.time_unit_s == 1 else f"{model.time_unit_s:g} s"
        return variables_of(model).get(variable, Declared("")).unit

    def port_units(self, ports: Iterable[str]) -> tuple[str, ...]:
        standard = INPUTS | OUTPUTS
        return tuple(standard[p].unit if p in standard else self.unit(p) for p in ports)


def one_patient(
    model: str | Path = "uva-padova",
    patient: str | None = None,
    *,
    cohort: Any = None,
    ports: Path | None = None,
    seed: int = 0,
    parameters: Mapping[str, float] = {},
) -> Patients:
    """Return a built-in patient, one of `cohort`, or else the model as it is written."""
    loaded = load_model(model, ports)
    if reason := why_unsupported(loaded):
        raise UnsupportedModelError(
            f"The equations of {loaded.name} cannot be read: {reason.replace(FMU_COST, '')}."
        )
    if not isinstance(patient, str | None):
        raise InputError("`patient` is a name, such as 'adult#003'. Give a table as `cohort`.")
    if isinstance(cohort, Cohort):
        cohort.check_model(loaded)
        everyone: Any = cohort.setting(parameters)
    else:
        spec = (patient or "nominal") if cohort is None else cohort
        everyone = load_roster(loaded, spec, seed, parameters)
    if len(everyone.names) == 1 and (patient is None or cohort is None):
        row = 0
    elif patient is None:
        raise InputError(f"Name a `patient`. {suggest('', everyone.names)}")
    else:
        row = row_named(patient, everyone.names)
    one = everyone.take(np.array([row]))
    return Patients(loaded, one.names, one.parameters)


def checked_names(given: Names, known: Collection[str], kind: str, model: Model) -> tuple[str, ...]:
    names = (given,) if isinstance(given, str) else tuple(given)
    for place, each in enumerate(names):
        if each not in known:
            raise InputError(f"{model.name} has no {kind} '{each}'. {suggest(str(each), known)}")
        if each in names[:place]:
            raise InputError(f"The {kind} '{each}' is named twice. Name it once.")
    return names


def checked_signals(
    model: Model, inputs: Names, outputs: Names
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    signals = (
        checked_names(inputs, _input_ports(model), "input", model),
        checked_names(outputs, {**OUTPUTS, **variables_of(model)}, "variable", model),
    )
    if not all(signals):
        raise InputError("Name at least one input and one output.")
    return signals


def make_plant(
    patients: Patients,
    inputs: Collection[str],
    outputs: Collection[str],
    *,
    at: Mapping[str, float] = {},
    free: Collection[str] = (),
) -> Plant:
    """Other inputs keep their rest or their value in `at`, and other parameters the patient's."""
    model, equations = patients.model, equations_of(patients.model)
    whole, ports = equations.system, _input_ports(model)
    engine = LockstepEngine(patients)
    engine.reset(np.ones(1, dtype=bool))
    values = {key: float(np.ravel(value)[0]) for key, value in engine.values().items()}

    rests = {label: values[port.variable] / port.scale for label, port in ports.items()}
    basal_u_h = model.basal_u_h
    if basal_u_h is None and "basalRate" in whole.variables:
        basal_u_h = float(engine.read("basalRate")[0])
    rests["insulin"] = (basal_u_h or 0) / 60
    rests |= _checked_levels(model, at)

    fixed = {key: number(x) for key, x in values.items() if key not in {*whole.starts, *free}}
    meanings = dict(fixed)
    for label, port in ports.items():
        if label in inputs:
            meanings[port.variable] = number(port.scale) * name(leaf_of(label))
        elif label in INPUTS or label in at or label not in whole.input_starts:
            meanings[port.variable] = number(port.scale * rests[label])
        else:
            meanings[label] = substitute(whole.input_starts[label], fixed)
    modes = {state: new for state, new in whole.updates.items() if state.startswith("$MODE.")}
    per_minute = number(60 / model.time_unit_s)
    system = replace(
        whole,
        starts={
            state: substitute(start, fixed)
            if state in whole.slopes and not start.names.isdisjoint(free)
            else number(values[state])
            for state, start in whole.starts.items()
            if state not in modes
        },
        slopes={state: per_minute * slope for state, slope in whole.slopes.items()},
        updates={state: new for state, new in whole.updates.items() if state not in modes},
        variables={**whole.variables, **dict(zip(OUTPUTS, equations.outputs(whole), strict=True))},
    ).transformed(lambda node: substitute(substitute(node, modes), meanings))
    empty = [state for state, start in system.starts.items() if start is ZERO]
    system = _as_far_as_seen(without_unused_parts(system, {}, empty), [GLUCOSE, *outputs])
    return Plant(
        patients=patients,
        system=system,
        start={key: values[key] for key in [*system.starts, *free]},
        rests=rests,
        knows_basal=basal_u_h is not None or "insulin" in at,
    )


def with_clock_stopped(plant: Plant, minute: float | None) -> Plant:
    system, model = plant.system, plant.patients.model
    if TIME not in system.slopes:
        return plant
    if not is_number(minute):
        raise InputError(
            f"{model.name} depends on time, so it has no one steady state. Give the `minute` of "
            "the run at which to stop its clock."
        )
    now = float(minute) * 60 / model.time_unit_s
    stopped = replace(system, slopes={s: tree for s, tree in system.slopes.items() if s != TIME})
    return replace(
        plant,
        system=stopped.transformed(lambda tree: substitute(tree, {TIME: number(now)})),
        start={**plant.start, TIME: now},
    )


def _input_ports(model: Model) -> dict[str, Port]:
    standard = {label: port for label, port in model.ports.items() if label in INPUTS}
    return standard | {label: Port(label) for label in own_inputs(model)}


def _checked_levels(model: Model, at: Mapping[str, float]) -> dict[str, float]:
    for label in checked_names([*at], _input_ports(model), "input", model):
        about = own_inputs(model).get(label) or Declared(INPUTS[label].unit, minimum=0)
        level = at[label]
        if not (is_number(level) and about.minimum <= level <= about.maximum):
            raise InputError(f"`at` gives {label} the value {level!r}. Give {about.allowed}.")
    return {label: float(level) for label, level in at.items()}


def _as_far_as_seen(system: System, outputs: Iterable[str]) -> System:
    """Drop the states that the outputs do not depend on."""
    changes = (system.slopes, system.updates, system.guesses)
    trees = [system.is_solved, *(system.variables[output] for output in outputs)]
    seen: set[str] = set()
    for tree in trees:  # The list grows as it is walked.
        trees += [
            change[state] for state in tree.names - seen for change in changes if state in change
        ]
        seen |= tree.names

    def kept(by_state: Mapping[str, Node]) -> dict[str, Node]:
        return {state: tree for state, tree in by_state.items() if state in seen}

    return replace(
        system,
        starts=kept(system.starts),
        slopes=kept(system.slopes),
        updates=kept(system.updates),
        guesses=kept(system.guesses),
    )
