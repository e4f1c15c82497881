"""A model of what a study's patients eat and do, for an FMU that needs no Python."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from cosim import traces
from cosim.arrays import Floats
from cosim.engines.protocol import inputs_at_rest
from cosim.errors import InputError
from cosim.master.setup import World
from cosim.models.interface import INPUTS
from cosim.randomness import Keys
from cosim.scenarios.events import ANNOUNCED
from cosim.scenarios.scenario import Scenario
from cosim.scenarios.schedule import DRIVERS, EventSchedule
from cosim.toolchain.source import Source

LIMIT_CHANGES = 5000
UNITS = {port: INPUTS[port].unit for port in ("carbs", *DRIVERS)} | {"announcedCarbs": "g"}

_RESTS = {port: INPUTS[port].rest if port in INPUTS else 0.0 for port in UNITS}
_EARLY_S = 1e-3  # So that a master that sums its steps cannot arrive just before a change.
_NEVER_S = 1e30


class Schedule(NamedTuple):
    source: Source  # It has an output for each of `UNITS` that the run uses.
    parameters: Mapping[str, Floats]  # The times and values in which the patients differ.


def drawn_schedule(
    world: World, patients: Sequence[str], weights_kg: Floats, keys: Keys
) -> Schedule | None:
    """Return one model for all these patients, unless nothing happens to any."""
    drawn = list(_changes(world, patients, weights_kg, keys))
    parameters: dict[str, Floats] = {}

    def word(label: str, column: Floats) -> str:
        if (column == column[0]).all():
            return repr(float(column[0]))
        parameters[label] = column
        return label

    outputs = []
    for port, unit in UNITS.items():
        changes = [each[port] for each in drawn]
        if all((values == _RESTS[port]).all() for _, values in changes):
            continue
        table = np.empty((2, max(each.shape[1] for each in changes), len(patients)))
        table[0], table[1] = _NEVER_S, _RESTS[port]
        for column, each in enumerate(changes):
            table[:, : each.shape[1], column] = each
        times = [word(f"{port}Time{place}", row) for place, row in enumerate(table[0])]
        values = [word(f"{port}Value{place}", row) for place, row in enumerate(table[1])]
        choice = _choice(times, values)
        outputs.append(f'  output Real {port}(unit="{unit}") =\n    noEvent({choice});\n')
    lines = [f"  parameter Real {name} = {float(row[0])!r};\n" for name, row in parameters.items()]
    body = "".join(lines + outputs)
    text = f'model Scenario "What one patient eats and does"\n{body}end Scenario;\n'
    return Schedule(Source("Scenario", variant=text), parameters) if outputs else None


def _changes(
    world: World, patients: Sequence[str], weights_kg: Floats, keys: Keys
) -> Iterator[dict[str, Floats]]:
    """Yield, for each patient and output, a row of times in seconds and a row of new values."""
    for row, scenario in enumerate(world.scenario.for_patients(patients)):
        unfit = ("faults", "rescue", "boluses", "habits", "inputs")
        if parts := [part for part in unfit if getattr(scenario, part)]:
            raise InputError(
                f"The scenario '{scenario.name}' has {' and '.join(parts)}, which an exported "
                "study cannot carry. Take them out, or export the patient and the controller alone."
            )
        by_minute = _played(world, scenario, weights_kg[row : row + 1], keys[row : row + 1])
        minutes = {p: np.flatnonzero(np.diff(v, prepend=np.nan)) for p, v in by_minute.items()}
        if sum(len(each) - 1 for each in minutes.values()) > LIMIT_CHANGES:
            raise InputError(
                f"The scenario changes more than {LIMIT_CHANGES:,} times in {world.days:g} days, "
                "which is too often to export. Export fewer days."
            )
        yield {p: np.array([60 * at - _EARLY_S, by_minute[p][at]]) for p, at in minutes.items()}


def _played(world: World, scenario: Scenario, weight_kg: Floats, keys: Keys) -> dict[str, Floats]:
    """Return each output for each minute. An announcement lasts from one decision to the next."""
    step_min, one = world.step_min, np.ones(1, dtype=bool)
    schedule = EventSchedule([scenario], weight_kg, world.n_steps * step_min)
    schedule.reset(one, keys)
    inputs, sample = inputs_at_rest(step_min, 1), np.zeros((traces.SAMPLE_ROWS, 1))
    minute, rows, announced_g = np.zeros(1, dtype=np.int64), [], []
    play = schedule.player(minute, one, inputs, sample)
    for _ in range(world.n_steps):
        announced_g.append(schedule.levels[ANNOUNCED, 0])
        play()
        minute += step_min
        rows.append(inputs[:, :, 0].copy())
    played = dict(zip(INPUTS, np.hstack(rows), strict=True))
    played["announcedCarbs"] = np.repeat(announced_g, step_min)
    return {port: np.append(played[port], rest) for port, rest in _RESTS.items()}


def _choice(times: list[str], values: list[str]) -> str:
    """Return a binary search on time, as nested Modelica conditions."""
    if len(times) == 1:
        return values[0]
    half = len(times) // 2
    before, after = _choice(times[:half], values[:half]), _choice(times[half:], values[half:])
    return f"(if time < {times[half]} then {before} else {after})"
