"""Runs the master with a plain function as the controller."""

import numpy as np

from cosim.master.master import Master
from cosim.master.recorder import Recorder
from cosim.master.setup import Setup
from cosim.master.signals import Dose


def on_basal(profile, observation):
    return Dose(profile.basal_u_h)


def with_boluses(profile, observation):
    return Dose(profile.basal_u_h, observation.announced_carbs_g / profile.carb_ratio_g_u)


def run(dosing=on_basal, *, repeats=1, rows=None, **settings):
    """Return the traces, and every observation from the first to the last."""
    world = Setup(**{"cohort": "adult#001"} | settings).resolve()
    rows = np.arange(len(world.cohort)) if rows is None else np.array(rows)
    with Master(world, np.tile(rows, repeats), np.arange(repeats).repeat(len(rows))) as master:
        seen, recorder = [master.reset(world.setup.seed)], Recorder(master)
        for _ in range(world.n_steps):
            seen.append(master.step(dosing(master.profile, seen[-1])))
            recorder.record()
        return recorder.take(), seen


def signals(dosing=on_basal, **settings):
    return run(dosing, **settings)[0].signals
