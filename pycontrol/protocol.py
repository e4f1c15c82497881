"""What a controller is."""

from dataclasses import dataclass
from typing import Literal, Protocol, TypeVar

from cosim.arrays import PerPatient
from cosim.cohorts.cohort import Profile
from cosim.master.signals import Dose, Observation

__all__ = ["Controller", "Dose", "Needs", "Observation", "Profile", "needs_of"]

State = TypeVar("State")


class Controller(Protocol[State]):
    """Doses a whole cohort with one call per step.

    The constructor takes options as keywords. Memory lives in `State`, never in the controller,
    so nothing carries over from one run to the next. `step` may update the state in place.

    Four members are optional:

    - `needs`, a `Needs`.
    - `finish(state)`, called once after each run, however it ended, to release what `start` opened.
    - `suited_to(world)`, which returns the controller to use in that world: one tuned on its model,
      say. A study calls it once, before the run.
    - `cost_us`, the rough time of one decision for one patient, in microseconds. Trials split the
      patients of a slow controller more finely among workers.
    """

    def start(self, profile: Profile, step_min: int) -> State:
        """Return the memory for a new run of these patients."""

    def step(self, state: State, observation: Observation) -> tuple[State, Dose | PerPatient]:
        """Return the next state and the dose. A bare array is a rate in U/h."""


@dataclass(frozen=True, kw_only=True)
class Needs:
    """What a controller cannot work without. A study supplies it, or is refused before the run."""

    step_min: int | None = None
    therapy: Literal["pump", "pens"] | None = None
    ports: tuple[str, ...] = ()  # The model's optional inputs, such as "glucagon" or "longActing".


def needs_of(controller: object) -> Needs:
    needs = getattr(controller, "needs", None)
    return needs if isinstance(needs, Needs) else Needs()
