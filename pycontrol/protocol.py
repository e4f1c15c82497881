"""What a controller is."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, Protocol, TypeVar

from cosim.arrays import PerPatient
from cosim.cohorts.cohort import Profile
from cosim.devices.catalog import Pen, Pump, Sensor
from cosim.master.signals import Dose, Observation
from cosim.models.model import Model

__all__ = [
    "Conditions",
    "Controller",
    "Devices",
    "Dose",
    "Needs",
    "Observation",
    "Profile",
    "needs_of",
]

State = TypeVar("State")


class Controller(Protocol[State]):
    """Doses a whole cohort with one call per step.

    The constructor takes options as keywords. Memory lives in `State`, never in the controller,
    so nothing carries over from one run to the next. `step` may update the state in place.

    Five members are optional:

    - `needs`, a `Needs`.
    - `finish(state)`, called once after each run, however it ended, to release what `start` opened.
    - `suited_to(conditions)`, which returns the controller to use under those `Conditions`: one
      tuned on the model, say. A study calls it once, before the run.
    - `signals(state)`, called after each step if the run keeps signals. It returns a dict of
      numbers or texts, each for all patients or with one for each. They become the columns
      `signal_NAME` of the traces. A dict that `step` sets as `self.signals` serves too.
    - `cost_us`, the rough time of one decision for one patient, in microseconds. Trials split the
      patients of a slow controller more finely among workers.

    Examples:
        >>> class Basal:
        ...     def start(self, profile, step_min):
        ...         return profile.basal_u_h
        ...
        ...     def step(self, state, observation):
        ...         return state, state
        >>> len(glucofmu.run(controllers=[Basal], cohort="adults", days=1).outcomes)
        10
    """

    def start(self, profile: Profile, step_min: int) -> State:
        """Return the memory for a new run of these patients."""

    def step(self, state: State, observation: Observation) -> tuple[State, Dose | PerPatient]:
        """Return the next state and the dose. A bare array is a rate in U/h."""


@dataclass(frozen=True, kw_only=True)
class Needs:
    """What a controller cannot work without. A study supplies it, or is refused before the run.

    Attributes:
        step_min: The minutes between its decisions.
        therapy: Whether it doses through a pump or with pens.
        ports: The model's optional inputs that it uses, such as "glucagon", or its own.
        patients: Those whom a table of doses names, if the table is not for everyone.
        long_acting_days: The days between its long-acting doses.

    Examples:
        >>> glucofmu.Needs(step_min=15, therapy="pump").step_min
        15
    """

    step_min: int | None = None
    therapy: Literal["pump", "pens"] | None = None
    ports: tuple[str, ...] = ()
    patients: tuple[str, ...] = ()
    long_acting_days: int | None = None


@dataclass(frozen=True, kw_only=True)
class Devices:
    """The study's devices, under the keys that a study file has for them."""

    sensor: Sensor
    therapy: Literal["pump", "pens"] | None
    pump: Pump
    pen: Pen
    long_acting_pen: Pen
    insulin: str
    long_acting_insulin: str


@dataclass(frozen=True, kw_only=True)
class Conditions:
    """What `suited_to` is told of a study. It has no patient's parameters, scenario or seed."""

    model: Model  # With its default parameters.
    engine: str
    setup: Devices
    step_min: int  # Between decisions, unless the controller `needs` another step.
    interval_min: int  # Between the readings of a step.
    is_intravenous: bool  # Insulin goes into a vein, as on Sorensen's model with `directInsulin`.
    profile: Profile
    is_replay: bool = False  # The patients are twins, who live a record's days again.

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            raise AttributeError(
                f"`suited_to` is not told '{name}'. It has: {', '.join(self.__dataclass_fields__)}"
            )


def needs_of(controller: object) -> Needs:
    needs = getattr(controller, "needs", None)
    return needs if isinstance(needs, Needs) else Needs()
