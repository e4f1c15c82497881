"""Checks the lockstep engine against the real FMU, on the same meals and doses."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cosim.arrays import Integers
from cosim.master.master import Master
from cosim.master.setup import World
from cosim.master.signals import Dose
from cosim.traces import CARBS


def replay_gap_mg_dl(
    world: World, patients: Integers, repeats: Integers, seed: int, doses: Sequence[Dose]
) -> float | None:
    """Return the largest difference in glucose, or None if the FMU is not built.

    `doses` holds, for each step, what was asked for these patients.
    """
    if world.model.binary.existing() is None:
        return None
    gap_mg_dl = 0.0
    with (
        Master(replace(world, engine="lockstep"), patients, repeats) as fast,
        Master(replace(world, engine="fmpy"), patients, repeats) as real,
    ):
        fast.reset(seed)
        real.reset(seed)
        for dose in doses:
            fast.advance(dose)
            real.advance(dose)
            # A rescue snack that one side just misses would measure the scenario, not the engine.
            differs = (fast.samples[:, CARBS] != real.samples[:, CARBS]).any(axis=0)
            fast.active[:] = real.active[:] = fast.active & real.active & ~differs
            gaps = np.abs(fast.engine.glucose_mg_dl - real.engine.glucose_mg_dl)
            gap_mg_dl = gaps.max(initial=gap_mg_dl, where=fast.active)
    return float(gap_mg_dl)
