"""The settings of a scenario, as a TOML file spells them."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from cosim.clock import DAY_MIN
from cosim.cohorts.habits import Habits
from cosim.errors import suggest
from cosim.files.keys import as_list, is_unset
from cosim.files.settings import ClockTime, Settings, Versioned, validate

MOST_DAYS = 3660
MOST_EVENTS = 100_000
EVENT_KINDS = ("meals", "boluses", "exercise", "illness", "stress", "faults", "inputs")
REPLAY_PORTS = ("fastCarbs", "sensitivity", "liverOutput", "mealSpeed")  # Where the model has them.


def _ordered(pair: tuple[float, float]) -> tuple[float, float]:
    if pair[0] > pair[1]:
        raise ValueError("give the smaller end of the range first")
    return pair


Share = Annotated[float, Field(ge=0, le=1)]
Minutes = Annotated[float, Field(ge=0, le=DAY_MIN)]
Duration = Annotated[int, Field(ge=1, le=MOST_DAYS * DAY_MIN)]
Grams = Annotated[float, Field(ge=0, le=1000)]
GramRange = Annotated[tuple[Grams, Grams], AfterValidator(_ordered)]
Factor = Annotated[float, Field(ge=0.05, le=5)]
Day = Annotated[int, Field(ge=1, le=MOST_DAYS)]  # Day 1 is the run's first 24 hours.
Delay = Annotated[int, Field(ge=-240, le=720)]
DelayRange = Annotated[tuple[Delay, Delay], AfterValidator(_ordered)]


class Timed(Settings):
    """Happens every day `at` a time; or once, on a `day` or at a `minute` since the start.

    `every_days` repeats it from its `day` or `minute` on, and `on_days` lists its days.
    """

    at: ClockTime | None = None
    day: Day | None = None
    every_days: Day | None = Field(None, exclude_if=is_unset)
    on_days: Annotated[tuple[Day, ...], BeforeValidator(as_list)] = Field((), exclude_if=is_unset)
    minute: int | None = Field(None, ge=0, le=MOST_DAYS * DAY_MIN)
    probability: Share = 1.0
    time_sd_min: Minutes = 0.0
    time_limit_min: Annotated[float, Field(gt=0)] | None = None  # Cuts off the normal spread.
    window_min: Minutes = 0.0  # A further delay, drawn evenly from 0 to this.
    patient: str | None = Field(None, exclude_if=is_unset)  # Only for the patient of this name.

    @model_validator(mode="after")
    def _has_one_time(self) -> Self:
        if self.minute is None and self.at is None:
            raise ValueError("say when: give 'at', such as \"07:30\", or 'minute'")
        if self.minute is not None and (self.at is not None or self.day is not None):
            raise ValueError("give either 'minute', or 'at' and 'day', but not both")
        if "on_days" in self.model_fields_set:
            if self.day or self.every_days or self.at is None:
                raise ValueError("'on_days' goes with 'at' alone. Remove the other times")
            if not 0 < len(set(self.on_days)) == len(self.on_days):
                raise ValueError("'on_days' should list one or more days, each once")
        return self


class Counting(Settings):
    """What the controller is told of a meal."""

    announced: Share = 1.0  # True, false, or the chance. An unannounced meal is a missed bolus.
    # Negative: ahead of the meal. A pair is a range to draw evenly from.
    announce_delay_min: Delay | DelayRange = 0
    count_factor: float = Field(1.0, ge=0, le=10)
    count_sd: Share = 0.0  # As a share of the count.


class Meal(Timed, Counting):
    carbs_g: Grams | GramRange | None = None  # A pair is a range to draw evenly from.
    carbs_g_kg: float | None = Field(None, ge=0, le=10)
    size_sd: Share = 0.0  # As a share of the size.
    announced_g: Grams | None = None  # A fixed count, whatever is eaten.
    eaten: bool = True
    fast_carbs_g: Grams = 0.0  # Juice or tablets. They are for lows, so they are not counted.
    fat_g: Grams = 0.0
    protein_g: Grams = 0.0
    speed: Factor = 1.0  # Of the stomach's emptying, until the next meal.

    @model_validator(mode="after")
    def _has_one_size(self) -> Self:
        sizes = (self.carbs_g is not None) + (self.carbs_g_kg is not None)
        if sizes > 1 or not (sizes or self.fast_carbs_g or self.fat_g or self.protein_g):
            raise ValueError("give the meal's size as either 'carbs_g' or 'carbs_g_kg'")
        return self


class Bolus(Timed):
    """Rapid insulin that the patient takes by hand. The controller sees it as delivered."""

    bolus_u: float = Field(ge=0, le=300)


class Exercise(Timed):
    duration_min: Duration = 45
    intensity: Share = 0.5  # Of maximal oxygen uptake, as a mean over the bout.
    kind: Literal["aerobic", "interval", "resistance"] = "aerobic"
    # If given, the controller knows of the bout from this long before it until its end.
    announce_ahead_min: int | None = Field(None, ge=0, le=720, exclude_if=is_unset)

    @field_validator("kind", mode="before")
    @classmethod
    def _in_any_case(cls, kind: Any) -> Any:
        return kind.strip().lower() if isinstance(kind, str) else kind


class Illness(Timed):
    duration_min: Duration = 2 * DAY_MIN
    sensitivity: Factor = 0.6
    liver_output: Factor = 1.0
    ramp_min: int = Field(240, ge=0, le=DAY_MIN)  # To set in, and again to wear off.


class Stress(Illness):
    """A short spell in which hormones drive the liver."""

    duration_min: Duration = 120
    sensitivity: Factor = 1.0
    liver_output: Factor = 1.3
    ramp_min: int = Field(20, ge=0, le=DAY_MIN)


class InputEvent(Timed):
    """Holds one of the model's inputs at a value, in that input's unit."""

    name: str
    value: float = Field(allow_inf_nan=False)
    duration_min: Duration


class Dawn(Settings):
    at: ClockTime = 3 * 60
    duration_min: int = Field(300, ge=1, le=720)
    sensitivity: Factor = 0.75
    liver_output: Factor = 1.0
    ramp_min: int = Field(120, ge=0, le=720)
    probability: Share = 1.0


class Drift(Settings):
    """Insulin sensitivity and liver output that differ from day to day."""

    sd: Share = 0.15  # Of the logarithm of sensitivity.
    liver_sd: Share = 0.0
    memory_days: int = Field(default=1, ge=1, le=30)


class Rescue(Settings):
    """Carbohydrate that the patient eats on feeling low."""

    below_mg_dl: float = Field(60.0, ge=20, le=150)
    carbs_g: Grams = 15.0
    wait_min: int = Field(20, ge=1, le=DAY_MIN)
    announced: bool = False
    fast: bool = True  # On a model that has the input for it.


# Each kind's usual duration in minutes and size: mg/dL for bias and drift, else a share.
FAULTS = {
    "dropout": (30, 1.0),
    "warm-up": (120, 1.0),
    "stuck": (60, 1.0),
    "bias": (360, 30.0),
    "drift": (720, 40.0),
    "compression": (45, 0.4),
    "occlusion": (180, 1.0),
    "empty-reservoir": (120, 1.0),
    "over-delivery": (240, 0.3),
    "under-delivery": (240, 0.3),
    "lost-command": (30, 1.0),
}


class Fault(Timed):
    kind: str
    duration_min: Duration | None = None
    size: float | None = Field(None, ge=-300, le=300)

    @field_validator("kind")
    @classmethod
    def _is_known(cls, kind: str) -> str:
        if (known := kind.strip().lower().replace("_", "-").replace(" ", "-")) not in FAULTS:
            raise ValueError(f"there is no fault '{kind}'. {suggest(kind, FAULTS)}")
        return known

    @model_validator(mode="after")
    def _size_fits_kind(self) -> Self:
        if self.size is None or self.kind in ("bias", "drift"):
            return self
        if self.kind not in ("compression", "over-delivery", "under-delivery"):
            raise ValueError(f"a fault of the kind '{self.kind}' has no size. Remove 'size'")
        if not 0 <= self.size <= (3 if self.kind == "over-delivery" else 1):
            raise ValueError(f"the size of '{self.kind}' is a share, such as 0.3 for 30 %")
        return self


class Scenario(Versioned):
    NEWEST = 3  # Each only adds keys, so an older file means what it did.

    name: str = "custom"
    description: str = ""
    cite_as: str = ""  # Where `base` was given, its name, so that its paper is still cited.
    start: ClockTime = 0
    days: float | None = Field(None, gt=0, le=MOST_DAYS)  # Unless the study says otherwise.
    score_from_day: int = Field(1, ge=1, le=MOST_DAYS)  # Likewise.
    parameters: dict[str, float] = {}  # Set on every patient, leaving their profiles as they are.
    eating_g_min: float = Field(5.0, gt=0, le=1000)
    meals: tuple[Meal, ...] = Field((), max_length=MOST_EVENTS)
    all_meals: Counting | None = Field(None, exclude=True)  # Its keys are set on every meal.
    boluses: tuple[Bolus, ...] = Field((), max_length=MOST_EVENTS)
    exercise: tuple[Exercise, ...] = Field((), max_length=MOST_EVENTS)
    illness: tuple[Illness, ...] = Field((), max_length=MOST_EVENTS)
    stress: tuple[Stress, ...] = Field((), max_length=MOST_EVENTS)
    faults: tuple[Fault, ...] = Field((), max_length=MOST_EVENTS)
    inputs: tuple[InputEvent, ...] = Field((), max_length=MOST_EVENTS, exclude_if=is_unset)
    dawn: Dawn | None = None
    drift: Drift | None = None
    rescue: Rescue | None = None
    habits: Habits | None = None  # If present, even empty, people live by their habits.
    # The days that a fit inferred. People live those in place of drawn ones.
    replay: Path | None = Field(None, exclude_if=is_unset)

    @model_validator(mode="after")
    def _replay_has_people(self) -> Self:
        if self.replay and self.habits is None:
            vars(self)["habits"] = Habits.model_validate({})
        return self

    @model_validator(mode="before")
    @classmethod
    def _tell_every_meal(cls, data: Any) -> Any:
        # Settled here, so that a saved scenario does not need to remember which keys were typed.
        if not isinstance(data, dict) or not isinstance(data.get("all_meals"), dict | Counting):
            return data
        shared = validate(Counting, data["all_meals"], "all_meals").model_dump(exclude_unset=True)
        habits = data.get("habits")
        if shared and habits is not None and validate(Habits, habits, "habits").meal_g != 0:
            raise ValueError(
                "all_meals does not reach the meals that people choose. Set missed_share, count_sd "
                "or late_min under [habits]; missed_share = 1 announces no meal"
            )
        meals = data.get("meals", ())
        if not isinstance(meals, list | tuple):
            return data
        plain = [m.model_dump(exclude_unset=True) if isinstance(m, Meal) else m for m in meals]
        told = [meal | shared if isinstance(meal, dict) else meal for meal in plain]
        return {key: value for key, value in data.items() if key != "all_meals"} | {"meals": told}

    @property
    def usual_days(self) -> float:
        """`days`, or else enough whole days for every single event and for the scoring."""
        events = (event for kind in EVENT_KINDS for event in getattr(self, kind))
        last = (max(e.on_days, default=e.day or (e.minute or 0) // DAY_MIN + 1) for e in events)
        return self.days or float(min(max([self.score_from_day, *last]), MOST_DAYS))

    @property
    def patients(self) -> list[str | None]:
        """Whom the events are for. None stands for everyone."""
        return list(dict.fromkeys(e.patient for kind in EVENT_KINDS for e in getattr(self, kind)))

    def for_patients(self, names: Sequence[str]) -> list[Self]:
        """Return one scenario for each name, with the shared events and then that patient's own."""
        own = defaultdict(list)
        for kind in EVENT_KINDS:
            for event in getattr(self, kind):
                own[kind, event.patient.lower() if event.patient else None].append(event)
        return [
            self.model_copy(update={k: (*own[k, None], *own[k, name.lower()]) for k in EVENT_KINDS})
            for name in names
        ]

    @property
    def ports(self) -> tuple[str, ...]:
        """The model's optional inputs that this scenario drives."""
        spells: list[Illness | Dawn] = [*self.illness, *self.stress, *filter(None, [self.dawn])]
        drift = self.drift or Drift(sd=0)
        used = {
            "exercise": self.exercise,
            "sensitivity": drift.sd or any(spell.sensitivity != 1 for spell in spells),
            "fastCarbs": any(meal.fast_carbs_g for meal in self.meals),
            "fat": any(meal.fat_g for meal in self.meals),
            "protein": any(meal.protein_g for meal in self.meals),
            "mealSpeed": any(meal.speed != 1 for meal in self.meals),
            "anaerobic": any(bout.kind != "aerobic" for bout in self.exercise),
            "liverOutput": drift.liver_sd or any(spell.liver_output != 1 for spell in spells),
        }
        lived = self.habits.ports if self.habits and not self.replay else {}
        return tuple(port for port, is_used in used.items() if is_used or port in lived)
