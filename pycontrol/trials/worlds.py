"""Resolves a study's worlds. Titrating a large sample is shared among the workers."""

import math
import re
from contextlib import closing
from dataclasses import fields, replace

import numpy as np

from cosim.cohorts.catalog import load_roster
from cosim.cohorts.cohort import Cohort, Profile
from cosim.cohorts.profiles import with_profiles
from cosim.cohorts.roster import Roster
from cosim.master.setup import Setup, World
from cosim.models.model import Model
from pycontrol.trials.shipping import without_compiler
from pycontrol.trials.workers import Workers

BATCH = 1280
_S_PER_PATIENT = 1e-4
_SAMPLE_SIZE = re.compile(r"\s*sample\s*:\s*(\d[\d_,]{0,99})", re.IGNORECASE | re.ASCII)


def sample_size(cohort: object) -> int:
    """Return N for `sample:N`, and 0 for any other cohort."""
    sample = _SAMPLE_SIZE.match(cohort) if isinstance(cohort, str) else None
    return int(re.sub("[_,]", "", sample[1])) if sample else 0


def resolve_world(setup: Setup, workers: Workers) -> World:
    """Return what `setup.resolve()` does."""
    size = sample_size(setup.cohort)
    pool = workers.for_job(math.ceil(size / BATCH), size * _S_PER_PATIENT) if size > BATCH else None
    if pool is None:
        return setup.resolve()

    # A sample of one finds every mistake in the study, and loads the kernel for forked workers.
    one = _SAMPLE_SIZE.sub("sample:1", str(setup.cohort), count=1)
    world = setup.model_copy(update={"cohort": one}).resolve()
    roster = load_roster(world.model, str(setup.cohort), setup.seed, setup.parameters)
    batches = (
        (first, roster.take(np.arange(first, min(first + BATCH, size))))
        for first in range(0, size, BATCH)
    )
    with closing(pool.map(_titrate, without_compiler(world.model, world.engine), batches)) as done:
        parts = [profile for _, profile in sorted(done)]
    names = (field.name for field in fields(Profile))
    profile = Profile(**{name: np.concatenate([getattr(p, name) for p in parts]) for name in names})
    cohort = Cohort(names=roster.names, parameters=roster.parameters, profile=profile)
    return replace(world, setup=setup, cohort=cohort)


def _titrate(model: Model, batch: tuple[int, Roster]) -> tuple[int, Profile]:
    return batch[0], with_profiles(model, batch[1]).profile
