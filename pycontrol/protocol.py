"""What a controller is."""

from typing import Protocol, TypeVar

from cosim.arrays import PerPatient
from cosim.cohorts.cohort import Profile
from cosim.master.signals import Dose, Observation

State = TypeVar("State")


class Controller(Protocol[State]):
    """Doses a whole cohort with one call per step.

    The constructor takes options as keywords. Memory lives in `State`, never in the controller,
    so nothing carries over from one run to the next.
    """

    def start(self, profile: Profile, step_min: int) -> State:
        """Return the memory for a new run of these patients."""

    def step(self, state: State, observation: Observation) -> tuple[State, Dose | PerPatient]:
        """Return the next state and the dose. A bare array is a rate in U/h."""
