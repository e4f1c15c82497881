"""One controller in a world fitted to its needs, and the one loop that runs it to the end."""

from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from cosim.cohorts.named_rows import check_named
from cosim.errors import InputError
from cosim.master.driven import controller_inputs
from cosim.master.master import Master
from cosim.master.recorder import Recorder
from cosim.master.setup import World
from cosim.outcomes.scoring import WHOLE_RUN, Scoring
from cosim.traces import SIGNALS, Traces
from pycontrol.plugins.driver import Driver
from pycontrol.plugins.faults import ControllerError
from pycontrol.plugins.registry import controller_name, load_controller, suit
from pycontrol.protocol import Controller, Dose, needs_of

__all__ = ["Arm", "closed_loop", "make_arm"]


@dataclass(frozen=True)
class Arm:
    world: World  # With the step and therapy that the controller needs.
    controller: Controller[Any]
    name: str
    scoring: Scoring = WHOLE_RUN

    @property
    def n_samples(self) -> int:
        return self.world.n_steps * self.world.step_min // self.world.interval_min


def closed_loop(
    arm: Arm, master: Master, seed: int, publish_to: Recorder | None = None
) -> Generator[Dose, None, None]:
    """Run the master's patients from start to end, and yield after each step what was asked.

    The controller is asked for its signals only if there is a recorder to publish them to.
    """
    observation = master.reset(seed)
    with Driver(
        arm.controller, arm.name, master.names, master.profile, arm.world.step_min
    ) as driver:
        for step in range(arm.world.n_steps):
            dose = driver.ask(observation, master.failed)
            if publish_to and (published := driver.signals()):
                publish_to.publish(published)
            if step == 0:  # The master screens the values of each dose, but would stretch a shape.
                dose = driver.check(dose, observation, master.failed)
            try:
                observation = master.step(dose)
            except InputError as error:
                driver.check(dose, observation, master.failed)
                # The dose is valid, but the devices or the model cannot take its kind.
                minute = int(master.minute.max())
                raise ControllerError(arm.name, None, minute, str(error)) from None
            yield dose


def run_to_end(
    arm: Arm,
    master: Master,
    seed: int,
    signals: Sequence[str] = SIGNALS,
    *,
    published: bool = False,
) -> Traces:
    """Run the closed loop, and return its traces whole."""
    recorder = Recorder(master, signals)
    with closing(closed_loop(arm, master, seed, recorder if published else None)) as loop:
        for _ in loop:
            recorder.record()
    return recorder.take()


def make_arm(
    world: World, controller: object, name: str | None = None, scoring: Scoring | None = None
) -> Arm:
    """Fit `world` to what the controller needs, or refuse the pair with the reason.

    `controller` is whatever `load_controller` takes. Scoring starts where the scenario says,
    unless `scoring` sets `skip_days`.
    """
    name = name or controller_name(controller)
    loaded = suit(load_controller(controller), world, name)
    needs = needs_of(loaded)
    check_named(
        needs.patients, world.model, world.cohort.names, f"The table of controller '{name}'"
    )
    for port in needs.ports:
        if port not in world.model.ports and port not in controller_inputs(world.model):
            raise InputError(
                f"Controller '{name}' needs the input '{port}', which {world.model.name} does not "
                "have. Choose another model or controller."
            )
    if needs.long_acting_days not in (None, days := world.setup.long_acting_days):
        raise InputError(
            f"Controller '{name}' gives long-acting insulin every {needs.long_acting_days} d, but "
            f"{world.setup.long_acting_insulin} is given every {days} d. Choose another insulin, "
            "or the controller 'titration'."
        )
    for key, needed in (("step_min", needs.step_min), ("therapy", needs.therapy)):
        if needed is not None and (chosen := getattr(world.setup, key)) != needed:
            if chosen is not None:
                raise InputError(
                    f"Controller '{name}' needs {key} = {needed!r}, but the study sets {chosen!r}. "
                    f"Leave '{key}' out, and each controller gets its own."
                )
            world = world.using(**{key: needed})

    scoring = scoring or Scoring()
    from_day = world.scenario.score_from_day - 1.0
    end_day = min(world.days, scoring.to_day or world.days)
    if "from_day" not in scoring.model_fields_set and from_day < end_day:
        scoring = scoring.model_copy(update={"from_day": from_day})
    arm = Arm(world, loaded, name, scoring)
    scoring.window(arm.n_samples, world.interval_min)  # Refuses an empty window before the run.
    return arm
