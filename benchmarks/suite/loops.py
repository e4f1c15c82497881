"""Rows that step patients, through Gymnasium or as a trial in Python."""

from functools import partial
from typing import Any

from cosim.master.setup import Setup
from pycontrol.plugins.registry import load_controller
from pycontrol.trials.evaluate import evaluate
from suite.days import single_day, vector_day
from suite.row import Call, Row, Work


def vector_row(
    group: str,
    slots: int,
    model: str = "uva-padova",
    engine: str = "lockstep",
    runs: int = 1,
    *,
    staggered: bool = False,
) -> Row:
    """A day of steps, with the default cohort, meals and devices."""
    work = Call(partial(vector_day, slots, staggered=staggered, model=model, engine=engine))
    name = f"make_vec, {model}, {engine}, {slots:,}" + ", episodes end at every step" * staggered
    return Row(group, name, work, slots, solver=(model, engine), least_runs=runs)


def people_row(group: str, slots: int) -> Row:
    work = Call(partial(vector_day, slots, cohort=f"people:{slots}", scenario="free-living"))
    return Row(group, f"make_vec, free-living, {slots:,}", work, slots, least_runs=5)


def single_row(group: str) -> Row:
    return Row(group, "make, uva-padova", Call(single_day), 1, solver=("uva-padova", "lockstep"))


def trial_row(
    group: str, name: str, runs: int, controller: str = "pid", days: float = 1, **choices: Any
) -> Row:
    """`evaluate`, with its outcomes: of one patient, or a multiple of the public 30."""

    def prepare() -> Work:
        world = Setup(cohort="all" if runs > 1 else "adult#001", days=days, **choices).resolve()
        loaded = load_controller(controller)
        return lambda: evaluate(world, loaded, name=name, repeats=runs // len(world.cohort))

    return Row(group, f"{name}, {runs:,}" + f" × {days} d" * (days != 1), Call(prepare), runs, days)
