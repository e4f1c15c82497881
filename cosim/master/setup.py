"""The choices that make up a simulated world, and the world that they resolve to."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import BeforeValidator, Field, InstanceOf, PlainSerializer, model_validator

from cosim.arrays import Integers
from cosim.clock import DAY_MIN
from cosim.cohorts import insulins
from cosim.cohorts.cohort import Cohort, CohortTable
from cosim.devices.catalog import FromFmu, MealSource, Pen, Pump, Sensor
from cosim.engines.choice import choose_engine
from cosim.engines.protocol import Patients
from cosim.engines.variables import recorded_units
from cosim.errors import InputError, suggest
from cosim.files.keys import as_list, is_unset
from cosim.files.settings import Settings, validate
from cosim.master.driven import check_inputs
from cosim.models.model import Model
from cosim.scenarios.catalog import load_scenario
from cosim.scenarios.scenario import MOST_DAYS, Scenario

DEFAULT_MODEL = "uva-padova"

Seed = Annotated[int, Field(ge=0, lt=2**63)]
_Table = Annotated[
    InstanceOf[Cohort] | InstanceOf[CohortTable], PlainSerializer(lambda c: ",".join(c.names))
]


def _path_as_text(value: Any) -> Any:
    return str(value) if isinstance(value, Path) else value


def _cohort(value: Any) -> Any:
    from cosim.cohorts.catalog import cohort_spec

    return cohort_spec(_path_as_text(value))


def _scenario(value: Any) -> Any:
    return load_scenario(value) if isinstance(value, dict) else _path_as_text(value)


CohortChoice = Annotated[str | _Table, BeforeValidator(_cohort)]
ScenarioChoice = Annotated[str | Scenario, BeforeValidator(_scenario)]


class Setup(Settings):
    """Model, cohort, scenario and devices, each by name, by file or spelt out."""

    model: Annotated[str, BeforeValidator(_path_as_text)] = DEFAULT_MODEL
    ports: Path | None = None
    # Folders of Modelica libraries.
    library: Annotated[tuple[Path, ...], BeforeValidator(as_list)] = Field(
        default=(), exclude_if=is_unset
    )
    cohort: CohortChoice | None = None  # By default, the model's own.
    parameters: dict[str, float] = {}  # Set on every patient.
    scenario: ScenarioChoice = "random-meals"
    meals: MealSource | None = None  # Eaten on top of the scenario, which is then "fasting".
    engine: str = "auto"
    sensor: Sensor = Field(default_factory=partial(Sensor.model_validate, "dexcom-g6"))
    therapy: Literal["pump", "pens"] | None = None  # By default a pump.
    pump: Pump = Field(default_factory=partial(Pump.model_validate, "omnipod"))
    pen: Pen = Field(default_factory=partial(Pen.model_validate, "half-unit"))
    insulin: insulins.RapidName = insulins.DEFAULT_RAPID
    long_acting_insulin: insulins.LongActingName = insulins.DEFAULT_LONG_ACTING
    long_acting_pen: Pen = Field(default_factory=partial(Pen.model_validate, "long-acting"))
    days: float | None = Field(default=None, gt=0, le=MOST_DAYS)  # By default the scenario's.
    # By default the sensor's interval.
    step_min: int | None = Field(default=None, ge=1, le=DAY_MIN)
    seed: Seed = 0
    # Variables of the model, to keep beside glucose.
    record: Annotated[tuple[str, ...], BeforeValidator(as_list)] = Field(
        default=(), exclude_if=is_unset
    )

    @model_validator(mode="before")
    @classmethod
    def _no_meals_twice(cls, data: Any) -> Any:
        has_source = isinstance(data, dict) and data.get("meals")
        return {"scenario": "fasting", **data} if has_source else data

    @model_validator(mode="after")
    def _pen_holds_a_week(self) -> Self:
        if self.long_acting_days == 1:
            return self
        pen, weekly = self.long_acting_pen, Pen.model_validate("weekly")
        if "long_acting_pen" not in self.model_fields_set:
            vars(self)["long_acting_pen"] = weekly  # It stays a default, which follows the insulin.
        elif pen.limit_u < weekly.limit_u:
            raise ValueError(
                f"the pen '{pen.name}' would cut a week's {self.long_acting_insulin} to "
                f"{pen.limit_u:g} U. Leave 'long_acting_pen' out, or give it a 'limit_u' of "
                f"{weekly.limit_u:g} or more"
            )
        return self

    @property
    def long_acting_days(self) -> int:
        """The time between doses of the long-acting insulin."""
        return insulins.LONG_ACTING[self.long_acting_insulin].days

    @property
    def fmu_devices(self) -> dict[str, FromFmu]:
        """The devices that are FMUs, by their keys here."""
        pump = None if self.therapy == "pens" else self.pump
        parts = {"sensor": self.sensor, "pump": pump, "meals": self.meals}
        return {key: part for key, part in parts.items() if part and part.fmu}

    def resolve(self) -> "World":
        """Load everything that is named, and refuse a combination that cannot run."""
        from cosim.cohorts.catalog import load_cohort
        from cosim.models.catalog import load_model

        scenario = load_scenario(self.scenario)
        model = load_model(self.model, self.ports, library=self.library)
        check_fit(model, scenario)
        recorded_units(model, self.record)
        for device in self.fmu_devices.values():
            from cosim.devices.from_fmus import bind_device

            bind_device(device)
        engine, why_not_lockstep = choose_engine(self.engine, model)
        if isinstance(self.cohort, Cohort):
            self.cohort.check_model(model)
            cohort = self.cohort.setting(self.parameters).described_by(self.parameters)
        else:
            cohort = load_cohort(model, self.cohort, self.seed, self.parameters)
        _check_patients(scenario, model, cohort)
        return World(self, model, cohort, scenario, engine, why_not_lockstep).checked()


class TherapyChange(NamedTuple):
    minute: int  # From which it holds.
    therapy: Literal["pump", "pens"]
    insulin: str


@dataclass(frozen=True)
class World:
    setup: Setup
    model: Model
    cohort: Cohort
    scenario: Scenario
    engine: str
    why_not_lockstep: str | None = None  # Set if `auto` had to pass over that engine.
    changes: tuple[TherapyChange, ...] = ()  # If any, the first is the setup's, at minute 0.

    @property
    def step_min(self) -> int:
        """The time between a controller's decisions."""
        return self.setup.step_min or self.setup.sensor.interval_min

    @property
    def interval_min(self) -> int:
        """The time between samples: every reading and every decision falls on one."""
        return math.gcd(self.step_min, self.setup.sensor.interval_min)

    @cached_property
    def days(self) -> float:
        return self.setup.days or self.scenario.usual_days

    @property
    def recorded(self) -> dict[str, str]:
        """The unit of each variable that is recorded."""
        return recorded_units(self.model, self.setup.record)

    @property
    def n_steps(self) -> int:
        return max(math.ceil(self.days * DAY_MIN / self.step_min - 1e-9), 1)

    @property
    def therapies(self) -> list[str]:
        return [change.therapy for change in self.changes] or [self.setup.therapy or "pump"]

    def lost_basal(self) -> list[str]:
        """Return a sentence for each device that would round a patient's basal insulin to 0."""
        pump, pen, basal_u_h = (
            self.setup.pump,
            self.setup.long_acting_pen,
            self.cohort.profile.basal_u_h,
        )
        steps_u_h = {
            "pump": (f"pump '{pump.name}'", pump.basal_step_u_h),
            "pens": (f"pen '{pen.name}'", pen.step_u / (24 * self.setup.long_acting_days)),
        }
        sentences = []
        for device, step_u_h in map(steps_u_h.__getitem__, dict.fromkeys(self.therapies)):
            if len(lost := np.flatnonzero((basal_u_h > 0) & (basal_u_h < step_u_h / 2))):
                names = ", ".join(self.cohort.names[row] for row in lost[:5])
                more = f" and {len(lost) - 5:,} more" * (len(lost) > 5)
                sentences.append(
                    f"The {device} rounds less than {step_u_h / 2:.2g} U/h to 0, so the profile's "
                    f"basal rate gives no insulin to {names}{more}. Check that basal_u_h is in "
                    "U/h, or choose a device with finer steps."
                )
        return sentences

    def using(self, **changes: Any) -> "World":
        """Return these patients with another scenario, devices, insulins, `days` or `step_min`."""
        if fixed := changes.keys() & {
            "model",
            "ports",
            "library",
            "cohort",
            "parameters",
            "engine",
        }:
            raise ValueError(f"Resolve a new Setup to change {', '.join(sorted(fixed))}.")
        given = {key: getattr(self.setup, key) for key in self.setup.model_fields_set}
        setup = validate(type(self.setup), given | changes, "the settings")
        scenario = load_scenario(setup.scenario) if "scenario" in changes else self.scenario
        check_fit(self.model, scenario)
        if "scenario" in changes:
            _check_patients(scenario, self.model, self.cohort)
        return replace(self, setup=setup, scenario=scenario).checked()

    def changing(self, changes: Sequence[TherapyChange]) -> "World":
        """Return the world with a therapy and an insulin that change during the run."""
        _, therapies, names = map(set, zip(*changes, strict=True))
        if len(therapies) > 1 and self.setup.pump.fmu:
            raise InputError("A pump that is an FMU cannot take turns with pens. Use another pump.")
        if len(names) > 1 and self.engine != "lockstep":
            raise InputError(
                f"The insulin cannot change during a run on the engine {self.engine}. Use "
                "lockstep, or keep one insulin in each arm, with no run-in."
            )
        return replace(self, changes=tuple(changes)) if len(therapies) + len(names) > 2 else self

    def checked(self) -> "World":
        """Return the world, or refuse insulins that its patients cannot take."""
        self._on_insulins(self.cohort)
        return self

    def patients(self, rows: Integers) -> Cohort:
        """Return these patients as they are run: with the scenario's parameters and insulins."""
        cohort = self.cohort.take(rows)
        patients = self._on_insulins(cohort)
        is_weekly = self.setup.therapy == "pens" and self.setup.long_acting_days > 1
        if is_weekly and insulins.START_DOSE not in patients.parameters:
            patients = insulins.with_full_depot(patients)  # An empty one takes a month to fill.
        return replace(cohort, parameters=patients.parameters)

    def _on_insulins(self, cohort: Cohort) -> Patients:
        own = Patients(
            self.model, cohort.names, cohort.setting(self.scenario.parameters).parameters
        )
        return insulins.on_insulins(own, self.setup.insulin, self.setup.long_acting_insulin)


def _check_patients(scenario: Scenario, model: Model, cohort: Cohort) -> None:
    if named := [name for name in scenario.patients if name]:
        from cosim.cohorts.named_rows import check_named

        whole = None not in scenario.patients
        check_named(named, model, cohort.names, f"The scenario '{scenario.name}'", whole=whole)


def check_fit(model: Model, scenario: Scenario) -> None:
    check_inputs(model, scenario)
    for port in scenario.ports:
        if port not in model.ports:
            needed = scenario.habits.ports if scenario.habits else {}
            habits = dict.fromkeys(
                h for p, hs in needed.items() if p not in model.ports for h in hs
            )
            remedy = "take that part out of the scenario"
            if port in needed:
                remedy = f"set these of the scenario's habits to 0: {', '.join(habits)}"
            raise InputError(
                f"The scenario '{scenario.name}' needs the input '{port}', which {model.name} "
                f"does not have. Choose another model, or {remedy}."
            )
    for name in scenario.parameters:
        if name not in model.parameters:
            raise InputError(
                f"The scenario '{scenario.name}' sets the parameter '{name}', which {model.name} "
                f"does not have. {suggest(name, model.parameters)}"
            )
