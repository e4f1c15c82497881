"""What a model makes of patients' parameters at time zero."""

from collections.abc import Sequence
from contextlib import closing, suppress

import numpy as np

from cosim.arrays import Mask, PerPatient
from cosim.engines.choice import choose_engine, open_engine
from cosim.engines.protocol import Engine, Patients
from cosim.equations.expression import evaluator
from cosim.errors import InputError


def start_values(patients: Patients, variables: Sequence[str]) -> dict[str, PerPatient]:
    """Return those of the variables that the model has.

    Raises `InputError`, naming the patient, if the model refuses someone.
    """
    with closing(open_engine("auto", patients)) as engine:
        engine.reset(np.ones(len(patients.names), dtype=bool))
        values = {}
        for variable in variables:
            with suppress(InputError):
                values[variable] = engine.read(variable)
        return values


def can_start(patients: Patients) -> Mask:
    """Return who passes the model's own checks, such as having a steady state."""
    if choose_engine("auto", patients.model)[0] != "lockstep":
        with closing(open_engine("auto", patients)) as engine:
            slots = np.arange(len(patients.names))
            return np.array([_resets(engine, slots == slot) for slot in slots])

    from cosim.engines.lockstep.plan import equations_of

    equations = equations_of(patients.model)
    system = equations.system
    values = {**system.defaults, **equations.inputs_at_rest(), **patients.parameters}
    starts = evaluator(system.starts.values())(values)
    conditions = evaluator(condition for condition, _ in (*system.initial_checks, *system.checks))
    passes = np.ones(len(patients.names), dtype=bool)
    for holds in conditions(values | dict(zip(system.starts, starts, strict=True))):
        passes &= holds != 0
    for start in starts:
        passes &= np.isfinite(start)
    return passes


def _resets(engine: Engine, slot: Mask) -> bool:
    try:
        engine.reset(slot)
    except InputError:
        return False
    return True
