"""Runs a study from its description to its folder, or resumes it. This is `glucofmu run`."""

import json
import logging
import math
import time
from collections.abc import Callable
from contextlib import chdir, closing, nullcontext
from dataclasses import fields, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from cosim.cohorts.catalog import load_roster, sample_size
from cosim.cohorts.cohort import Profile, Roster
from cosim.cohorts.titration import with_profiles
from cosim.errors import InputError
from cosim.files.output import OutputFolder, output_folder
from cosim.files.paths import restores_working_folder
from cosim.master.setup import Setup, World
from cosim.models.model import Model
from cosim.scenarios.catalog import load_scenario
from pycontrol.plugins.arm import Arm
from pycontrol.plugins.faults import ControllerError
from pycontrol.plugins.registry import installed_controllers, load_controller
from pycontrol.trials.chunks import Chunk, run_chunks
from pycontrol.trials.design import design_arms
from pycontrol.trials.evaluate import split_runs
from pycontrol.trials.fingerprint import Sources, fingerprint, watching
from pycontrol.trials.folder import (
    gather_outcomes,
    lost_basal,
    study_as_json,
    write_results,
)
from pycontrol.trials.result import Result
from pycontrol.trials.resuming import missing_chunks, refuse_mixed_code
from pycontrol.trials.shipping import without_compiler
from pycontrol.trials.study import (
    Study,
    check_room_for_traces,
    check_size,
    check_written_size,
    load_study,
)
from pycontrol.trials.summary import summarise
from pycontrol.trials.workers import Workers

IN_THIS_PROCESS = Workers(1)
# A run that a controller ends sooner leaves nothing behind, so its folder is free again.
_WORTH_KEEPING_S = 30.0

Progress = Callable[[float, float], None]  # Hears the patient-days done, and their total.


BATCH = 1280  # Patients that one worker titrates at a time.
_S_PER_PATIENT = 1e-4


@restores_working_folder
def run_study(
    study: Study | Path | str | None = None,
    *,
    out: Path | str,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress = lambda done, total: None,
    **settings: Any,
) -> Result:
    """Run a study or study file, and write its report, outcomes, traces and record to `out`.

    `settings` are keys of a study file, and override it. `controllers` may also hold classes and
    instances. All cores are used unless `workers` says otherwise, or `scheduler` gives the address
    of a Dask scheduler. If `out` holds this study unfinished, the run carries on from there.
    """
    study, pool = load_study(study, **settings), Workers(workers, scheduler)
    with output_folder(out, json.dumps(study_as_json(study), indent=2)) as folder:
        arms, chunks, resumed_runs = _finish_chunks(study, folder, pool, progress)
        outcomes = write_results(study, arms, chunks, folder.staging)
    return Result(folder.path, resumed_runs, summarise(outcomes), study)


@restores_working_folder
def study_outcomes(
    study: Study | Path | str | None = None,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress = lambda done, total: None,
    **settings: Any,
) -> pd.DataFrame:
    """Return only the outcomes of `run_study`, with no folder, traces or report."""
    study = load_study(study, **settings | {"traces": False})
    with TemporaryDirectory(prefix="glucofmu-") as out, output_folder(out) as folder:
        return gather_outcomes(
            _finish_chunks(study, folder, Workers(workers, scheduler), progress)[1]
        )


def resolve_arms(
    study: Study, workers: Workers = IN_THIS_PROCESS, *, patient: str | None = None
) -> list[Arm]:
    """Load all that the study names, and return its arms by model, then in the study's order.

    With `patient`, each arm holds that one alone, and models that lack them are left out.
    """
    start = Path.cwd()  # Importing a controller may change it.
    treatments = {id(each): each for arm in study.controllers for each in study.treatments(arm)}
    controllers = {
        key: load_controller(each.use, each.options, start / each.folder)
        for key, each in treatments.items()
    }
    with chdir(start):
        worlds = [resolve_world(setup, workers, patient) for setup in study.setups()]
        for name in study.record:
            if len(units := {world.recorded[name] for world in worlds}) > 1:
                raise InputError(
                    f"The models give '{name}' in different units ({', '.join(sorted(units))}), "
                    "which one column cannot hold. Record it in a study of each model."
                )
        is_lockstep = all(world.engine == "lockstep" for world in worlds)
        check_size(study, [len(world.cohort) for world in worlds], worlds[0].days, is_lockstep)
        if len({world.model.name for world in worlds}) < len(worlds):
            raise InputError("The study lists one model twice. List each model once.")
        plan = study if patient is None else study.model_copy(update={"analysis": None})
        arms = design_arms(plan, worlds, lambda treatment: controllers[id(treatment)])
    if patient is None:
        return arms
    return [_alone(arm, patient) for arm in arms if patient in arm.world.cohort.names]


def _alone(arm: Arm, patient: str) -> Arm:
    cohort = arm.world.cohort.take(np.array([arm.world.cohort.names.index(patient)]))
    return replace(arm, world=replace(arm.world, cohort=cohort))


def resolve_world(setup: Setup, workers: Workers, patient: str | None = None) -> World:
    """Return what `setup.resolve()` does, with the titration of a large sample shared out.

    If one `patient` is wanted, the rest of such a sample may be left out.
    """
    size = sample_size(setup.cohort)
    pool = workers.for_job(math.ceil(size / BATCH), size * _S_PER_PATIENT) if size > BATCH else None
    is_named = size > BATCH and any(load_scenario(setup.scenario).patients)  # Checked by name.
    if size <= BATCH or is_named or not (pool or patient):
        return setup.resolve()

    # A sample of one finds mistakes in the study early, and loads the kernel for forked workers.
    world = setup.model_copy(update={"cohort": "sample:1"}).resolve()
    roster = load_roster(world.model, str(setup.cohort), setup.seed, setup.parameters)
    if patient or pool is None:
        row = roster.names.index(patient) if patient in roster.names else 0
        cohort = with_profiles(world.model, roster.take(np.array([row])))
        cohort = cohort.described_by(setup.parameters)
        return replace(world, setup=setup, cohort=cohort)
    batches = (
        (first, roster.take(np.arange(first, min(first + BATCH, size))))
        for first in range(0, size, BATCH)
    )
    with closing(pool.map(_titrate, without_compiler(world.model, world.engine), batches)) as done:
        parts = [profile for _, profile in sorted(done)]
    names = (field.name for field in fields(Profile))
    profile = Profile(**{name: np.concatenate([getattr(p, name) for p in parts]) for name in names})
    cohort = roster.with_profile(profile, world.model.family).described_by(setup.parameters)
    return replace(world, setup=setup, cohort=cohort)


def _titrate(model: Model, batch: tuple[int, Roster]) -> tuple[int, Profile]:
    return batch[0], with_profiles(model, batch[1]).profile


def _finish_chunks(
    study: Study, folder: OutputFolder, workers: Workers, progress: Progress
) -> tuple[list[Arm], list[Chunk], int]:
    """Return the arms, all chunks, each now on disk, and how many runs were there already."""
    check_written_size(study, folder.scratch)
    arms, chunks = _plan(study, folder.scratch, workers)
    missing = missing_chunks(study, arms, chunks, workers)
    n_runs, days = sum(len(chunk.runs) for chunk in chunks), arms[0].world.days
    done = resumed = n_runs - sum(len(chunk.runs) for chunk in missing)

    def tick(chunk: Chunk, share: float) -> None:
        progress((done + share * len(chunk.runs)) * days, n_runs * days)

    began = time.monotonic()
    tick(chunks[0], 0.0)
    try:
        with closing(run_chunks(study, arms, missing, workers, tick)) as finished:
            for chunk in finished:
                folder.is_resumable = True
                done += len(chunk.runs)
                tick(chunk, 0.0)
    except ControllerError:
        if not resumed and time.monotonic() - began < _WORTH_KEEPING_S:
            folder.is_resumable = False
        raise
    refuse_mixed_code(chunks)
    return arms, chunks, resumed


def _plan(study: Study, scratch: Path, workers: Workers) -> tuple[list[Arm], list[Chunk]]:
    own = {
        arm.label
        for arm in study.controllers
        if not all(_is_built_in(each.use) for each in study.treatments(arm))
    }
    with watching() if own else nullcontext(Sources()) as sources:
        arms = resolve_arms(study, workers)
    check_room_for_traces(study, sum(len(a.world.cohort) * a.n_samples for a in arms), scratch)
    for sentence in lost_basal(arms):
        logging.getLogger("glucofmu").warning(sentence)
    chunks = []
    for number, arm in enumerate(arms):
        stem, read = f"{number}-{fingerprint(arm)}", sources if arm.name in own else {}
        for runs in split_runs(
            arm, len(arm.world.cohort) * study.repeats, with_traces=study.traces
        ):
            chunks.append(Chunk(number, runs, scratch / f"{stem}-{runs.start}-{runs.stop}", read))
    return arms, chunks


def _is_built_in(use: object) -> bool:
    name = use.removeprefix("safe:").partition(":")[0] if isinstance(use, str) else ""
    entry = installed_controllers().get(name)
    return entry is not None and entry.module.startswith("pycontrol.")
