"""The controller `oref0`: its options, and the program that runs it."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from pydantic import Field
from pydantic.dataclasses import dataclass

from pycontrol.controllers.options import GlucoseMgDl
from pycontrol.controllers.oref0.install import find_tool, install_oref0
from pycontrol.plugins.program import Conversation, Program
from pycontrol.protocol import Dose, Needs, Observation, Profile

BRIDGE = Path(__file__).with_name("bridge.cjs")
_TIMEOUT_S = 120.0


@dataclass(frozen=True, kw_only=True)
class Oref0:
    """The OpenAPS algorithm itself, under Node, with a bolus at each announced meal.

    `preferences` changes any of oref0's own, by its names.
    """

    target_mg_dl: Annotated[GlucoseMgDl, Field(ge=80, le=200)] = 120.0
    meal_share: Annotated[float, Field(ge=0, le=2)] = 1.0
    micro_boluses: bool = True
    autosens: bool = True
    max_iob_share: Annotated[float, Field(ge=0, le=10)] = 0.3  # Of the daily dose.
    insulin_duration_h: Annotated[float, Field(ge=5, le=8)] = 6.0
    preferences: dict[str, bool | float | str] | None = None

    needs = Needs(step_min=5, therapy="pump")
    cost_us = 10_000.0

    def __post_init__(self) -> None:
        _command()  # Whatever is missing shows before the trial starts.

    def start(self, profile: Profile, step_min: int) -> Conversation:
        return Program(_command(), timeout_s=_TIMEOUT_S, **asdict(self)).start(profile, step_min)

    def step(self, state: Conversation, observation: Observation) -> tuple[Conversation, Dose]:
        return Program.step(state, observation)

    def finish(self, state: Conversation) -> None:
        Program.finish(state)


def _command() -> list[str]:
    return [find_tool("node"), str(BRIDGE), str(install_oref0())]
