"""Compiles or loads a trial's kernels before its chunks run."""

import gc
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial
from types import SimpleNamespace

import numpy as np

from cosim.engines.protocol import inputs_at_rest
from cosim.errors import GlucoFmuError
from cosim.kernels.compiling import is_on_disk
from cosim.master.master import Master
from cosim.master.recorder import Recorder
from cosim.outcomes.table import measure, score
from cosim.processes import Remote, can_fork
from cosim.reports.trace_summary import summarise_traces
from cosim.traces import PLASMA, SIGNALS, Traces
from pycontrol.plugins.arm import Arm
from pycontrol.plugins.driver import Driver
from pycontrol.protocol import Dose
from pycontrol.trials.workers import Workers

_COMPILING_S = 10.0


def load_kernels(arms: Sequence[Arm]) -> None:
    """Do it once, rather than in every worker."""
    for arm in {arm.world.model.name: arm for arm in arms}.values():
        if arm.world.engine == "lockstep":
            with _one_patient(arm) as master:
                master.reset(0)
                master.step(Dose())
                Recorder(master).record()


def compile_on_two_cores(arms: Sequence[Arm], harmless: Sequence[Arm], workers: Workers) -> None:
    """On a first run, compile the devices here while a child compiles the rest onto the disk.

    The child calls only the controllers of the `harmless` arms.
    """
    if workers.scheduler or arms[0].world.engine != "lockstep" or is_on_disk(measure):
        return
    if not (can_fork() and workers.for_job(2, _COMPILING_S)):
        return
    work = SimpleNamespace(run=partial(_compile_rest, arms[0], harmless))
    with ExitStack() as stack:
        if gc.isenabled():  # Collecting would take a tenth of the time.
            gc.disable()
            stack.callback(gc.enable)
        child = Remote("The process that compiles", lambda: work, fork=True)
        stack.callback(child.kill)
        with suppress(GlucoFmuError):  # The run does without, or meets it and says whose it is.
            child.call("run", if_slow=partial(load_kernels, arms[:1]))


def _compile_rest(first: Arm, harmless: Sequence[Arm]) -> None:
    with suppress(Exception):  # The run itself will meet it, and say whose it is.
        with _one_patient(first) as master:
            everyone = np.ones(1, dtype=bool)
            master.engine.reset(everyone)
            master.engine.advance(inputs_at_rest(1, 1), everyone)
        signals = {SIGNALS[PLASMA]: np.ones((1, 1))}
        traces = Traces(
            interval_min=5, start_minute_of_day=0, signals=signals, failed=np.zeros(1, np.int8)
        )
        outcomes = score(traces).assign(patient="", repeat=0)
        summarise_traces(traces, outcomes, model="", controller="")
        for arm in harmless:
            with (
                _one_patient(arm) as master,
                Driver(
                    arm.controller, arm.name, master.names, master.profile, arm.world.step_min
                ) as driver,
            ):
                driver.ask(master.observe())


def _one_patient(arm: Arm) -> Master:
    first = np.zeros(1, dtype=np.int64)
    return Master(arm.world, first, first)
