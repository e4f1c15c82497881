"""Runs controllers one after another in the same patients, for run-ins and cross-overs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from cosim.arrays import PerPatient
from pycontrol.plugins.registry import unwrapped
from pycontrol.plugins.signals import signals_of
from pycontrol.protocol import Dose, Needs, Observation, Profile, needs_of


@dataclass
class State:
    profile: Profile
    step_min: int
    phase: int = -1
    began_minute: int = 0
    own: Any = None  # That of the controller in charge.
    is_open: bool = False


@dataclass(frozen=True)
class InTurn:
    """Each of `phases` starts afresh at its minute, which is then minute 0 to it.

    One that `follows_run_clock` sees the run's own minutes.
    """

    phases: tuple[Any, ...]
    begin_minutes: tuple[int, ...]

    @property
    def needs(self) -> Needs:
        named = (name for each in self.phases for name in needs_of(each).patients)
        return Needs(patients=tuple(dict.fromkeys(named)))

    @property
    def cost_us(self) -> float:
        return max(getattr(each, "cost_us", 0.02) for each in self.phases)

    def for_patients(self, names: Sequence[str]) -> "InTurn":
        own = (c.for_patients(names) if needs_of(c).patients else c for c in self.phases)
        return replace(self, phases=tuple(own))

    def start(self, profile: Profile, step_min: int) -> State:
        return State(profile, step_min)

    def step(self, state: State, observation: Observation) -> tuple[State, Dose | PerPatient]:
        minute, upcoming = int(observation.minute[0]), state.phase + 1
        if upcoming < len(self.phases) and minute >= self.begin_minutes[upcoming]:
            self.finish(state)
            follows_run = getattr(unwrapped(self.phases[upcoming]), "follows_run_clock", False)
            state.phase, state.began_minute = upcoming, 0 if follows_run else minute
            with state.profile.daily_means():
                state.own = self.phases[upcoming].start(state.profile, state.step_min)
            state.is_open = True
        seen = observation._replace(minute=observation.minute - state.began_minute)
        state.own, dose = self.phases[state.phase].step(state.own, seen)
        return state, dose

    def signals(self, state: State) -> Mapping[str, Any]:
        return signals_of(self.phases[state.phase], state.own)

    def finish(self, state: State) -> None:
        was_open, state.is_open = state.is_open, False
        if was_open and (finish := getattr(self.phases[state.phase], "finish", None)):
            finish(state.own)
