"""Runs a controller on a seed that training never uses."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cosim.arrays import Integers
from cosim.master.master import Master
from cosim.master.setup import World
from cosim.outcomes.table import score
from cosim.randomness import generator
from pycontrol.learning.recipe import Evaluation
from pycontrol.plugins.arm import Arm, run_to_end
from pycontrol.protocol import Controller

FIGURES = ("tir", "tbr70", "tar180", "mean_mg_dl", "failed")
# The seeds of the benchmark's people. No trial would draw them by chance.
BENCHMARK_SEEDS = {
    "training": 3_000_000_000_000_000_001,
    "validation": 3_100_000_000_000_000_001,
    "test": 3_200_000_000_000_000_001,
}


def training_seed(seed: int, steps: int = 0) -> int:
    """Return a seed for episodes that start after `steps`. No seed that people type is as large."""
    return int(generator(seed, str(steps), "training").integers(2**61, 2**62))


def evaluation_seed(seed: int) -> int:
    return int(generator(seed, "", "evaluation").integers(2**62, 2**63))


def _spread_over(world: World, runs: int) -> tuple[Integers, Integers]:
    """Return the patient and the repeat of each run, with patients as even as can be."""
    size = len(world.cohort)
    slots = np.arange(runs)
    return (slots * size // runs, slots * 0) if runs < size else (slots % size, slots // size)


def held_out_outcomes(
    controller: Controller[Any], worlds: Sequence[World], settings: Evaluation, seed: int
) -> dict[str, float]:
    """Return the mean `FIGURES` over all worlds. All but the mean glucose are in percent."""
    scoring = settings.scoring
    means = np.zeros(len(FIGURES))
    for world in worlds:
        with Master(world, *_spread_over(world, settings.runs)) as master:
            arm = Arm(world, controller, "policy")
            traces = run_to_end(arm, master, evaluation_seed(seed), [scoring.signal])
        table = score(traces, scoring)
        table["failed"] *= 100
        means += table[list(FIGURES)].mean().to_numpy() / len(worlds)
    return dict(zip(FIGURES, means.tolist(), strict=True))
