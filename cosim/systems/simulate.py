"""Runs a system by itself, and finds the patients in its signals."""

import math
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pydantic import PositiveFloat

from cosim.arrays import Floats
from cosim.clock import DAY_MIN
from cosim.errors import InputError
from cosim.files.settings import validate
from cosim.fmu.instance import proposed_step_s
from cosim.fmu.port_map import PATIENT_SOCKETS
from cosim.fmu.units import conversion
from cosim.systems.copies import CopiesSpec, HostedCopies
from cosim.systems.plan import Stepping, make_plan
from cosim.systems.ssd import read_system
from cosim.systems.structure import Plan, System
from cosim.traces import HIGHEST_MG_DL, LOWEST_MG_DL, Traces

DAY_S = 86400.0
LIMIT_STEPS = 200_000_000  # Of all components together.
LIMIT_VALUES = 50_000_000
_ROUND_STEPS_S = (60, 30, 10, *(size / 10**power for power in range(10) for size in (5, 2, 1)))
_LEAST_STEPS = 1000
_TICKS_A_CALL = 2000

Progress = Callable[[float, float], None]  # Hears the steps done, and their total.


_SAMPLE_MIN = 5
_MOST_GAP_MIN = 15  # Between rows. A straight line across a longer gap would hide highs and lows.
_LEVELS = {
    "plasmaGlucose": "plasma_glucose_mg_dl",
    "interstitialGlucose": "interstitial_glucose_mg_dl",
}
# A patient cannot tell a bolus from basal insulin, so all of it counts as basal.
_RATES = {
    "insulin": "basal_u",
    "carbs": "carbs_g",
    "longActing": "long_acting_u",
    "glucagon": "glucagon_ug",
}


class Experiment(Stepping):
    days: PositiveFloat | None = None  # By default, the file's own experiment, or else one day.
    seconds: PositiveFloat | None = None
    record_s: PositiveFloat | None = None  # The time between rows. By default, one tick.
    patient: str | None = None  # Of an exported cohort. By default, its first.

    def duration_s(self, system: System) -> float:
        if self.days and self.seconds:
            raise InputError("Give the length in days or in seconds, but not both.")
        own_s = 0 if system.stop_s is None else max(system.stop_s - system.start_s, 0)
        return self.seconds or (self.days or 0) * DAY_S or own_s or DAY_S


@dataclass(frozen=True)
class Simulation:
    plan: Plan
    signals: pd.DataFrame  # `time_s`, then each connector, in its own unit.


def simulate_system(
    system: System | Path | str, progress: Progress = lambda done, total: None, **settings: Any
) -> Simulation:
    """Run an .ssp, .ssd or .fmu. `settings` are the fields of `Experiment`; None leaves one out.

    Each row holds the values at its own time, from the consistent start to the first
    communication point at or past the end. If an FMU ends the simulation sooner, so do the rows,
    and `plan.system.notes` says why.
    """
    given = {key: value for key, value in settings.items() if value is not None}
    experiment = validate(Experiment, given, "The options")
    system = system if isinstance(system, System) else read_system(system, experiment.patient)
    duration_s = experiment.duration_s(system)
    plan = make_plan(system, experiment, default_step_s(system, duration_s))
    every, n_rows = _rows(plan, duration_s, experiment.record_s)

    table = np.empty((n_rows + 1, len(system.connectors)))
    connectors, rows_a_call = list(system.connectors.values()), max(_TICKS_A_CALL // every, 1)
    with closing(HostedCopies(CopiesSpec(plan, (), connectors, [str(system.path)]))) as copies:
        table[0] = copies.call("start", np.ones(1, dtype=bool), {})[:, 0]
        for done in range(0, n_rows, rows_a_call):
            progress(done * every, n_rows * every)
            count = min(rows_a_call, n_rows - done)
            rows, reason = copies.call("record", count, every)
            table[1 + done : 1 + done + len(rows)] = rows
            if reason:
                table = table[: 1 + done + len(rows)]
                notes = (*system.notes, f"The run ended early. {reason}")
                plan = replace(plan, system=replace(system, notes=notes))
                break
    signals = pd.DataFrame(table, columns=list(system.connectors), copy=False)
    times_s = np.round(system.start_s + np.arange(len(table)) * (every * plan.tick_s), 9)
    signals.insert(0, "time_s", times_s, allow_duplicates=True)
    return Simulation(plan, signals)


def default_step_s(system: System, duration_s: float) -> float:
    """A minute for a patient. Otherwise a round step that suits the run, and each FMU's wish."""
    if system.pins_named("plasmaGlucose", "output"):
        return min(60.0, duration_s)
    fitting = (step for step in _ROUND_STEPS_S if step * _LEAST_STEPS <= duration_s * (1 + 1e-9))
    wished = (proposed_step_s(each.fmu, each.time_unit_s) for each in system.components.values())
    return min([next(fitting, _ROUND_STEPS_S[-1]), *wished])


def _rows(plan: Plan, duration_s: float, record_s: float | None) -> tuple[int, int]:
    """Return the ticks from one row to the next, and the number of rows after the first."""
    path, tick_s = plan.system.path, plan.tick_s
    if max(duration_s, record_s or 0) / tick_s * len(plan.ticks) > LIMIT_STEPS:
        raise InputError(
            f"{path} would take more than {LIMIT_STEPS:,} steps of {tick_s:g} s. "
            "Shorten the run, or give a longer --step."
        )
    every = round((record_s or tick_s) / tick_s)
    if record_s and not math.isclose(every * tick_s, record_s):
        raise InputError(f"--record is {record_s:g} s. Give a multiple of the step, {tick_s:g} s.")
    n_rows = max(math.ceil(duration_s / (every * tick_s) * (1 - 1e-12)), 1)
    if n_rows * (len(plan.system.connectors) + 1) > LIMIT_VALUES:
        raise InputError(
            f"{path} would give a table of more than {LIMIT_VALUES:,} values. Shorten the run, "
            f"or keep fewer rows with a --record of more than {every * tick_s:g} s."
        )
    return every, n_rows


def patient_traces(simulation: Simulation) -> dict[str, Traces]:
    """Return the traces of each component with a `plasmaGlucose`, or else of the system's own."""
    system = simulation.plan.system
    names = [pin.component for pin in system.pins_named("plasmaGlucose", "output")]
    prefixes = {name: f"{name}." for name in names} or {system.path.stem: ""}
    found = {name: _traces(simulation, prefix) for name, prefix in prefixes.items()}
    return {name: traces for name, traces in found.items() if traces}


def _traces(simulation: Simulation, prefix: str) -> Traces | None:
    minutes = (simulation.signals.iloc[:, 0].to_numpy() - simulation.plan.system.start_s) / 60
    plasma = _in_port_unit(simulation, prefix, "plasmaGlucose")
    edges = np.arange(math.floor(minutes[-1] / _SAMPLE_MIN + 1e-9) + 1) * _SAMPLE_MIN
    if plasma is None or len(edges) < 2 or minutes[1] > _MOST_GAP_MIN + 1e-9:
        return None
    signals = {}
    for port, signal in _LEVELS.items():
        level = _in_port_unit(simulation, prefix, port)
        signals[signal] = np.interp(edges[:-1], minutes, plasma if level is None else level)
    is_every_tick = math.isclose(minutes[1] * 60, simulation.plan.tick_s)
    for port, signal in _RATES.items():
        if is_every_tick and (rate := _in_port_unit(simulation, prefix, port)) is not None:
            held = rate[1:] if _sees_end_of_step(simulation, prefix + port) else rate[:-1]
            total = np.append(0, np.cumsum(held * np.diff(minutes)))
            signals[signal] = np.diff(np.interp(edges, minutes, total))
    if "basal_u" in signals:
        signals["bolus_u"] = np.zeros(len(edges) - 1)

    sides = (plasma > HIGHEST_MG_DL).astype(np.int8) - (plasma < LOWEST_MG_DL)
    first = np.abs(sides).argmax()
    for signal, values in signals.items() if sides[first] else ():
        values[edges[:-1] >= max(minutes[first], 1)] = np.nan if signal in _LEVELS.values() else 0
    return Traces(
        interval_min=_SAMPLE_MIN,
        start_minute_of_day=round(simulation.plan.system.start_s / 60) % DAY_MIN,
        signals={signal: values[:, None] for signal, values in signals.items()},
        failed=sides[first : first + 1],
    )


def _sees_end_of_step(simulation: Simulation, connector: str) -> bool:
    plan, order = simulation.plan, list(simulation.plan.ticks)
    return plan.method == "gauss-seidel" and any(
        order.index(source.component) < order.index(target.component)
        for source, target, _ in plan.system.links
        if str(target) == connector
    )


def _in_port_unit(simulation: Simulation, prefix: str, port: str) -> Floats | None:
    socket, connector = PATIENT_SOCKETS[port], simulation.plan.system.connectors.get(prefix + port)
    if connector is None:
        return None
    try:
        scale = conversion(connector.unit or socket.unit, socket.unit, socket.substance)
    except InputError:
        return None
    values = scale * simulation.signals[prefix + port].to_numpy()
    return values if np.isfinite(values).all() else None
