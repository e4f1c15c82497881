"""Runs a controller on a world in this process, a chunk of runs at a time, and scores it."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from cosim.arrays import Integers
from cosim.errors import InputError
from cosim.files.paths import restores_working_folder
from cosim.master.conditions import condition_signals
from cosim.master.master import Master
from cosim.master.recorder import TRIAL_SIGNALS, Recorder
from cosim.master.setup import World
from cosim.outcomes.scoring import Scoring
from cosim.outcomes.table import score
from cosim.reports.trace_summary import TraceSummary, merge, summarise_traces
from cosim.traces import PERSON_SIGNALS, SIGNALS, Traces
from pycontrol.plugins.arm import Arm, closed_loop, make_arm
from pycontrol.plugins.faults import catchable_exit

# Rough costs on one core. They size chunks and estimates, and never change a result.
LOCKSTEP_US_PER_MIN, FMU_US_PER_MIN = 0.03, 4.0  # For one run.
_STEP_OVERHEAD_US = 30.0  # For a chunk, however many runs it has.
_DEFAULT_DECISION_US = 0.02

_WIDEST = 1280  # Wider chunks gain little, and leave fewer to share out.
_VECTOR_BLOCK = 64  # Wide chunks are multiples of this, so that no vector runs half empty.
_WORK_PER_OVERHEAD = 6
_SHORTEST_US = 3e5
_MOST_SAMPLES, _MOST_TRACED_SAMPLES = 2**27, 2**25  # These bound a chunk's temporary files.


def minute_cost_us(world: World) -> float:
    """Return the rough cost of one minute of one run, without the controller."""
    per_min = LOCKSTEP_US_PER_MIN if world.engine == "lockstep" else FMU_US_PER_MIN
    return per_min + FMU_US_PER_MIN * len(world.setup.fmu_devices)


def step_cost_us(arm: Arm) -> float:
    """Return the rough cost of one step of one run."""
    decision_us: float = getattr(arm.controller, "cost_us", _DEFAULT_DECISION_US)
    return minute_cost_us(arm.world) * arm.world.step_min + decision_us


def chunk_cost_s(arm: Arm, n_runs: int) -> float:
    return arm.world.n_steps * (_STEP_OVERHEAD_US + n_runs * step_cost_us(arm)) / 1e6


def split_runs(arm: Arm, n_runs: int, *, with_traces: bool) -> list[range]:
    """Return the narrowest chunks that waste little time, so that many workers can help.

    The cut depends on neither the number of workers nor any timing.
    """
    least_us = max(_WORK_PER_OVERHEAD * _STEP_OVERHEAD_US, _SHORTEST_US / arm.world.n_steps)
    most_samples = _MOST_TRACED_SAMPLES if with_traces else _MOST_SAMPLES
    width = math.ceil(least_us / step_cost_us(arm))
    if width > _VECTOR_BLOCK:
        width = _whole_blocks(width)
    width = max(1, min(width, _WIDEST, most_samples // arm.n_samples))
    even = math.ceil(n_runs / math.ceil(n_runs / width))
    width = min(width, _whole_blocks(even)) if even > _VECTOR_BLOCK else even
    return [range(first, min(first + width, n_runs)) for first in range(0, n_runs, width)]


def patients_and_repeats(runs: range, repeats: int) -> tuple[Integers, Integers]:
    """Runs are numbered by patient, then by repeat."""
    return np.divmod(np.arange(runs.start, runs.stop, dtype=np.int64), repeats)


def _whole_blocks(width: int) -> int:
    return math.ceil(width / _VECTOR_BLOCK) * _VECTOR_BLOCK


@dataclass(frozen=True)
class Runs:
    outcomes: pd.DataFrame  # A row for each run, as in `outcomes.csv`.
    trace_summary: TraceSummary  # What `cosim.reports` needs beyond the outcomes.
    traces: Traces | None  # Its runs are in the order of those rows.


@restores_working_folder
@catchable_exit()
def evaluate(
    world: World,
    controller: object,
    *,
    seed: int | None = None,
    repeats: int = 1,
    name: str | None = None,
    scoring: Scoring | None = None,
    keep_traces: bool = False,
) -> Runs:
    """Run every patient `repeats` times. The outcomes are those that `glucofmu run` gives.

    `controller` is whatever `load_controller` takes. `seed` sets meals and noise, and is by
    default the world's own.
    """
    if repeats < 1:
        raise InputError(f"repeats must be 1 or more, not {repeats}.")
    arm = make_arm(world, controller, name, scoring)
    parts = []
    for runs in split_runs(arm, len(world.cohort) * repeats, with_traces=keep_traces):
        slots = patients_and_repeats(runs, repeats)
        for part in scored_runs(arm, *slots, seed=seed, all_signals=keep_traces):
            parts.append(replace(part, traces=deepcopy(part.traces) if keep_traces else None))
    return Runs(
        pd.concat([part.outcomes for part in parts], ignore_index=True),
        merge(part.trace_summary for part in parts),
        _side_by_side([part.traces for part in parts if part.traces]) if keep_traces else None,
    )


def scored_runs(
    arm: Arm,
    patients: Integers,
    repeats: Integers,
    *,
    seed: int | None = None,
    all_signals: bool = False,
    published: bool = True,
    tick: Callable[[float], None] = lambda share: None,
) -> Iterator[Runs]:
    """Run these slots of a `Master` together, then yield them a few at a time, in order.

    Each group's traces hold only until the next is asked for. `tick` hears, after each step,
    the share that is done. With `all_signals` come the controller's own, unless not `published`.
    """
    world, n_steps = arm.world, arm.world.n_steps
    signals = TRIAL_SIGNALS if all_signals else arm.scoring.signals
    if world.scenario.habits:
        signals = (*signals, *PERSON_SIGNALS)
    if all_signals and published:
        signals = (*signals, *condition_signals(world.scenario))
    with Master(world, patients, repeats) as master:
        recorder = Recorder(master, signals)
        seed = world.setup.seed if seed is None else seed
        publish_to = recorder if all_signals and published else None
        with closing(closed_loop(arm, master, seed, publish_to)) as loop:
            for step, _ in enumerate(loop, start=1):
                recorder.record()
                tick(step / n_steps)

    arm_names = {"model": world.model.name, "controller": arm.name}
    covariates = world.cohort.covariates
    for runs, traces in recorder.groups():
        who = pd.DataFrame(arm_names | {"patient": master.names[runs], "repeat": repeats[runs]})
        about = pd.DataFrame({name: each[patients[runs]] for name, each in covariates.items()})
        outcomes = pd.concat([who, score(traces, arm.scoring), about], axis=1)
        yield Runs(
            outcomes, summarise_traces(traces, outcomes, **arm_names, scoring=arm.scoring), traces
        )


def _side_by_side(parts: Sequence[Traces]) -> Traces:
    signals = {name: np.hstack([part.signals[name] for part in parts]) for name in parts[0].signals}
    failed = np.concatenate([part.failed for part in parts])
    blanks = [np.full_like(part.signals[SIGNALS[0]], np.nan) for part in parts]
    published = {
        name: np.hstack([p.published.get(name, nan) for p, nan in zip(parts, blanks, strict=True)])
        for name in sorted({name for part in parts for name in part.published})
    }
    return replace(parts[0], signals=signals, failed=failed, published=published)
