"""A layer between any controller and the device: low suspend, and a cap on insulin on board."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from cosim.master.readings import modes
from cosim.master.safety import Safety, SafetyLimits
from pycontrol.plugins.options import GlucoseMgDl
from pycontrol.plugins.registry import load_controller
from pycontrol.protocol import Conditions, Dose, Needs, Observation, Profile, needs_of


@dataclass
class State:
    inner: Any
    limits: SafetyLimits


class Safe:
    """Wraps a controller, and only ever takes rapid insulin away from what it asks.

    `controller` is whatever `load_controller` takes. It gets the options without `safe_`.
    """

    def __init__(
        self,
        controller: object,
        /,
        *,
        safe_low_mg_dl: GlucoseMgDl = 80.0,
        safe_lookahead_min: Annotated[float, Field(ge=0, le=240)] = 30.0,
        safe_on_board_share: Annotated[float, Field(ge=0, le=10)] = 0.1,
        folder: Path = Path(),
        **options: Any,
    ) -> None:
        self.inner: Any = load_controller(controller, options, folder)
        self.safe_low_mg_dl, self.safe_lookahead_min = safe_low_mg_dl, safe_lookahead_min
        self.safe_on_board_share = safe_on_board_share
        self.cost_us = getattr(self.inner, "cost_us", 0.1) + 0.1

    @property
    def needs(self) -> Needs:
        return needs_of(self.inner)

    def suited_to(self, conditions: Conditions) -> "Safe":
        inner = self.inner
        return self._around(inner.suited_to(conditions)) if hasattr(inner, "suited_to") else self

    def for_patients(self, names: Sequence[str]) -> "Safe":
        return self._around(self.inner.for_patients(names))

    def _around(self, inner: object) -> "Safe":
        safe = copy(self)
        safe.inner = inner
        return safe

    def start(self, profile: Profile, step_min: int) -> State:
        settings = Safety(
            low_mg_dl=self.safe_low_mg_dl,
            lookahead_min=self.safe_lookahead_min,
            on_board_share=self.safe_on_board_share,
        )
        limits = SafetyLimits(settings, profile, step_min, self.needs.therapy != "pens")
        return State(self.inner.start(profile, step_min), limits)

    def step(self, state: State, observation: Observation) -> tuple[State, Dose]:
        state.limits.see(observation)  # First, since the wrapped controller may change it.
        state.inner, answer = self.inner.step(state.inner, observation)
        return state, state.limits.limit(answer if isinstance(answer, Dose) else Dose(answer))

    def signals(self, state: State) -> dict[str, Any]:
        limits = state.limits
        mode = modes(limits.history, limits.trend.age_min > 0, limits.is_low())
        return {"safe_room_u": limits.room_u, "safe_mode": mode}

    def finish(self, state: State) -> None:
        if finish := getattr(self.inner, "finish", None):
            finish(state.inner)
