"""All that lies between a device and an agent: observations, actions and the guards around them.

An environment and a trained policy's controller both use it, so a policy runs as it was trained.
"""

from collections.abc import Callable, Mapping
from itertools import accumulate
from typing import Annotated, Any, Self

import numpy as np
from gymnasium.spaces import Box, Discrete
from numpy.typing import NDArray
from pydantic import (
    BeforeValidator,
    Field,
    PlainValidator,
    SerializeAsAny,
    field_validator,
    model_validator,
)

from cosim.arrays import Floats, Integers, Mask, PerPatient, Singles
from cosim.cohorts.cohort import Profile
from cosim.errors import InputError, suggest
from cosim.files.settings import Settings
from cosim.gym.averages import AGE_MIN, Averages, Averaging, Rate
from cosim.gym.features import FEATURES, Features, ObservationFunction, described, split_history
from cosim.gym.injections import (
    RELATIVE_BOLUS,
    VIEWS,
    BolusRange,
    Injections,
    LongActing,
    check_bolus_range,
)
from cosim.master import readings
from cosim.master.driven import CARBS_G
from cosim.master.headroom import Headroom, HeadroomFactor
from cosim.master.safety import Safety, SafetyLimits
from cosim.master.signals import Dose, Observation
from cosim.snapshots import Stateful

Limits = Mapping[str, tuple[float, float]]  # The lowest and the highest of each named action.
_AVERAGES = ("averages", "lopez-palau")
_MOST_BASAL_RATES = 10.0  # At the normalised action 1. At 0 it is the basal rate.
_MOST_DAILY_DOSES = {"bolus_u": 0.25, "long_acting_u": 1.0}
_MOST_AMOUNTS = {"glucagon_ug": 300.0, CARBS_G: 30.0}


def _term(term: Any) -> Any:
    if isinstance(term, Mapping) or (isinstance(term, str) and term in _AVERAGES):
        return Averages.model_validate({"kind": term} if isinstance(term, str) else term)
    if isinstance(term, Averages) or callable(term):
        return term
    name, steps = split_history(str(term))
    if name not in (known := [*FEATURES] if steps else [*FEATURES, *_AVERAGES, *VIEWS]):
        raise ValueError(f"there is no '{name}'. {suggest(name, known)}")
    return term


def _actions(actions: Any) -> Any:
    if isinstance(actions, Mapping | Rate) or (isinstance(actions, str) and actions == "rate"):
        return Rate.model_validate({} if actions == "rate" else actions)
    if not (names := _each_once(actions)) or not all(isinstance(name, str) for name in names):
        raise ValueError('give one or more names, such as ["basal_u_h"], or the table of a rate')
    return names


def _each_once(value: Any) -> tuple[Any, ...]:
    items = tuple(value) if isinstance(value, list | tuple) else (value,)
    for item in (item for item in items if items.count(item) > 1):
        raise ValueError(f"'{item}' is named twice. Remove one")
    return items


Term = Annotated[SerializeAsAny[str | Averages | ObservationFunction], PlainValidator(_term)]


def _on_or_off(value: Any) -> Any:
    return {} if value is True else None if value is False else value


SafetyChoice = Annotated[Safety | None, BeforeValidator(_on_or_off)]


class InterfaceSettings(Settings):
    observations: tuple[Term, ...] = Field(
        ("cgm_mg_dl", "cgm_trend_mg_dl_min", "announced_carbs_g", "insulin_u", "minute_of_day"),
        min_length=1,
    )
    actions: Annotated[tuple[str, ...] | Rate, PlainValidator(_actions)] = ("basal_u_h",)
    normalize: bool = False
    guard: bool = False  # A stuck reading counts as missed, and earns no extra insulin.
    safety: SafetyChoice = None  # The limits of the controller `safe:`.
    headroom: HeadroomFactor | None = None  # The limit of `hybrid`, with this many times its room.
    # With a relative bolus. It is called with the profile and the step.
    long_acting: Callable[[Profile, int], LongActing] | None = None
    bolus_range: BolusRange | None = None  # The largest bolus, as a share of the long-acting dose.

    _as_tuple = field_validator("observations", mode="before")(_each_once)

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        for kind, count in (
            ("set of averages", sum(isinstance(term, Averages) for term in self.observations)),
            ("function", sum(map(callable, self.observations))),
        ):
            if count > 1:
                raise ValueError(f"'observations' takes one {kind}. Join them in one")
        check_bolus_range(self.view, self.bolus_range)
        is_relative = not isinstance(self.actions, Rate) and RELATIVE_BOLUS in self.actions
        if (self.view or is_relative or self.long_acting) and not (
            self.view and len(self.observations) == 1 and self.actions == (RELATIVE_BOLUS,)
        ):
            raise ValueError(
                f"the observations {' or '.join(map(repr, VIEWS))}, the action '{RELATIVE_BOLUS}' "
                "and 'long_acting' go together. Give one such observation and that action alone"
            )
        return self

    def note(self) -> dict[str, Any]:
        """Return what a stored policy must remember, as JSON. A function is only described."""

        def plain(value: Any) -> Any:
            if isinstance(value, tuple):
                return [plain(each) for each in value]
            if isinstance(value, Settings):
                return value.model_dump(mode="json")
            return described(value) if callable(value) else value

        keys = [key for key in InterfaceSettings.model_fields if key != "long_acting"]
        note = {key: plain(getattr(self, key)) for key in keys if getattr(self, key)}
        return note | {"long_acting": True} if self.long_acting else note

    @property
    def view(self) -> str | None:
        return next((t for t in self.observations if isinstance(t, str) and t in VIEWS), None)

    @property
    def averages(self) -> Averages | None:
        return next((term for term in self.observations if isinstance(term, Averages)), None)

    @property
    def hears_meals(self) -> bool:
        """Only then may the guards, or an agent without announcements would gain from them."""
        if not isinstance(self.actions, Rate) or self.actions.meal_bolus:
            return True
        return any(
            term.carbs_min if isinstance(term, Averages) else callable(term) or "carbs" in term
            for term in self.observations
        )

    @property
    def action_names(self) -> tuple[str, ...]:
        return ("rate",) if isinstance(self.actions, Rate) else self.actions

    @property
    def has_guards(self) -> bool:
        return bool(self.guard or self.safety or self.headroom or self.view)

    @property
    def has_plain_actions(self) -> bool:
        """Each action is a dose or an input, as it stands."""
        changed = self.normalize or self.has_guards
        return not (changed or isinstance(self.actions, Rate) or CARBS_G in self.actions)


class _Guards(Stateful):
    """The parts that must see each step exactly once, and cannot restart a slot by themselves."""

    def __init__(
        self, settings: InterfaceSettings, profile: Profile, step_min: int, has_pump: bool
    ) -> None:
        self._step_min, self.any_stuck = step_min, False
        self.history = (
            readings.sensor_history(profile, has_pump=has_pump) if settings.guard else None
        )
        self.limits = settings.safety and SafetyLimits(settings.safety, profile, step_min, has_pump)
        if settings.headroom and not has_pump:
            raise InputError("'headroom' limits a pump. Leave it out, or use 'safety' for pens.")
        self.headroom = (
            Headroom(profile, step_min, settings.headroom) if settings.headroom else None
        )
        self._hears_meals, view = settings.hears_meals, settings.view
        self.injections = (
            Injections(view, profile, step_min, settings.long_acting, settings.bolus_range)
            if view
            else None
        )

    def advance(self, seen: Observation) -> None:
        if not self._hears_meals:
            seen = seen._replace(announced_carbs_g=np.zeros_like(seen.announced_carbs_g))
        if self.history is not None:
            self.any_stuck = readings.notice_stuck(self.history, float(self._step_min), *seen[:4])
        if self.limits:
            self.limits.see(seen)
        if self.headroom:
            self.headroom.see(seen)
        if self.injections:
            self.injections.advance(self.screened(seen), seen)

    def screened(self, seen: Observation) -> Observation:
        if not self.any_stuck or self.history is None:
            return seen
        return readings.screened(self.history, seen)

    def capped_u_h(self, rate_u_h: PerPatient, usual_u_h: PerPatient) -> PerPatient:
        if not self.any_stuck or self.history is None:
            return rate_u_h
        most_u_h = np.where(readings.owes_insulin(self.history), 0.0, usual_u_h)
        return np.where(readings.is_stuck(self.history), np.minimum(rate_u_h, most_u_h), rate_u_h)

    def take_over(self, rows: Integers, fresh: Self) -> None:
        if self.history is not None and fresh.history is not None:
            readings.take_over(self.history, rows, fresh.history)
        if self.limits and fresh.limits:
            self.limits.take_over(rows, fresh.limits)
        if self.headroom and fresh.headroom:
            self.headroom.take_over(rows, fresh.headroom)
        if self.injections and fresh.injections:
            self.injections.take_over(rows, fresh.injections)


class Interface(Stateful):
    """Each step, call `advance`, then `observe`, then `dose`."""

    def __init__(
        self,
        settings: InterfaceSettings,
        profile: Profile,
        step_min: int,
        limits: Limits,
        has_pump: bool = True,
    ) -> None:
        self._settings, self._profile, self._step_min = settings, profile, step_min
        self._limits, self._has_pump = limits, has_pump
        self.has_guards = settings.has_guards
        self.guards = _Guards(settings, profile, step_min, has_pump)
        self._announced_g = np.zeros(len(profile))
        self._rate = settings.actions if isinstance(settings.actions, Rate) else None
        self.averaging = self._features = None
        if (averages := settings.averages) or self._rate:
            # A rate needs the last reading and its age, even if the agent is not shown them.
            unseen = Averages(glucose_min=(), insulin_min=(), patient="none")
            self.averaging = Averaging(averages or unseen, self._rate or Rate(), profile, step_min)
        terms = [term for term in settings.observations if not isinstance(term, Averages)]
        if settings.view:
            bounds = [VIEWS[settings.view].bounds]
        elif terms:
            self._features = Features(
                terms,
                profile,
                step_min,
                normalize=settings.normalize,
                has_pump=has_pump,
                long_acting_limit_u=limits.get("long_acting_u", (0, 0))[1],
            )
            bounds = self._features.bounds.copy()
        else:
            bounds = []
        self._averages_at = None  # Their first column.
        if averages:
            place = settings.observations.index(averages)
            self._averages_at = [*accumulate(map(len, bounds), initial=0)][place]
            bounds.insert(place, averages.bounds)
        self.bounds = np.vstack(bounds)

    def spaces(self) -> tuple[Box, Box | Discrete[np.int64]]:
        """Return the spaces of one patient's observations and actions."""
        settings = self._settings
        observations = Box(*self.bounds.T.astype(np.float32))
        if self._rate and self._rate.levels:
            return observations, Discrete(self._rate.levels)
        if (settings.normalize and not self._rate) or settings.view:
            return observations, Box(-1, 1, (len(settings.action_names),))
        ends = [self._rate.ends] if self._rate else [self._limits[a] for a in settings.action_names]
        return observations, Box(*np.array(ends, dtype=np.float32).T)

    def advance(self, seen: Observation) -> None:
        self.guards.advance(seen)

    def restart(self, which: Mask, seen: Observation) -> None:
        """In place of `advance`, for the slots whose run has just begun."""
        rows, is_whole = np.flatnonzero(which), which.all()
        if not (self.has_guards and len(rows)):
            return
        with self._profile.daily_means():  # As a controller's `start` sees them.
            profile = self._profile if is_whole else self._profile.take(rows)
            fresh = _Guards(self._settings, profile, self._step_min, self._has_pump)
        fresh.advance(Observation._make([np.take(part, rows, axis=-1) for part in seen]))
        if is_whole:
            self.guards = fresh
        else:
            self.guards.take_over(rows, fresh)

    def observe(self, seen: Observation) -> Singles:
        """Return a new array of the shape (slot, column)."""
        if self.has_guards:
            if self.guards.injections:
                return self.guards.injections.values.copy()
            seen = self.guards.screened(seen)
        if self.has_guards or self._rate:
            self._announced_g[:] = seen.announced_carbs_g
        if not self.averaging:
            assert self._features
            return self._features.observe(seen)
        averages = self.averaging.observe(seen)
        if not self._features:
            return averages.copy()
        named, at = self._features.observe(seen), self._averages_at
        return named if at is None else np.hstack([named[:, :at], averages, named[:, at:]])

    def dose(self, actions: NDArray[Any]) -> Dose:
        """Take actions of the shape (slot, action)."""
        guards = self.guards
        if guards.injections:
            dose = guards.injections.dose(actions[:, 0])
        elif self._rate:
            dose = self._rate_dose(self._rate, actions[:, 0])
        else:
            dose = self._named_dose(actions)
        if guards.headroom:
            dose = guards.headroom.limit(dose)
        return guards.limits.limit(dose) if guards.limits else dose

    def modes(self) -> NDArray[Any]:
        """Return the signal `mode` of a policy that sets a rate."""
        assert self.averaging
        age_min, history = self.averaging.memory[:, AGE_MIN], self.guards.history
        history = readings.sensor_history(self._profile) if history is None else history
        return readings.modes(history, age_min > 0, self.averaging.is_suspended(age_min))

    def _rate_dose(self, rate: Rate, choice: NDArray[Any]) -> Dose:
        assert self.averaging
        usual_u_h = self.averaging.basal_u_h
        wanted_u_h = self.guards.capped_u_h(self.averaging.rate_u_h(choice), usual_u_h)
        meal_u = rate.meal_share(choice) * self._meal_u() if rate.meal_bolus else 0.0
        if not rate.boluses:
            return Dose(wanted_u_h, meal_u)
        # A pump that loses its commands holds its last rate, but never repeats a bolus.
        wanted_u_h = np.minimum(wanted_u_h, self._limits["basal_u_h"][1])
        basal_u_h = np.minimum(wanted_u_h, usual_u_h)
        return Dose(basal_u_h, (wanted_u_h - basal_u_h) * (self._step_min / 60) + meal_u)

    def _named_dose(self, actions: NDArray[Any]) -> Dose:
        named = dict(zip(self._settings.action_names, actions.T, strict=True))
        if self._settings.normalize:
            named = {name: self._scaled(name, np.clip(x, -1, 1)) for name, x in named.items()}
        if self.guards.any_stuck and (history := self.guards.history) is not None:
            if "basal_u_h" in named:
                usual_u_h = self._profile.basal_u_h
                named["basal_u_h"] = self.guards.capped_u_h(named["basal_u_h"], usual_u_h)
            most_u = np.where(readings.is_stuck(history), self._meal_u(), np.inf)
            named["bolus_u"] = np.minimum(named.get("bolus_u", 0.0), most_u)
        if CARBS_G in named:
            named[CARBS_G] = np.minimum(named[CARBS_G], self._limits[CARBS_G][1])
            if self._features:
                self._features.note_eaten(np.fmax(named[CARBS_G], 0.0))
        return Dose(*(named.pop(field, 0.0) for field in Dose._fields)).with_inputs(**named)

    def _meal_u(self) -> PerPatient:
        return self._announced_g / self._profile.carb_ratio_g_u

    def _scaled(self, name: str, action: Floats) -> PerPatient:
        """Return the dose that an action from -1 to 1 means for each patient."""
        if name == "basal_u_h":
            base = _MOST_BASAL_RATES - 1
            return self._profile.basal_u_h * np.maximum(base ** (action + 1) - 1, 0) / (base - 1)
        if name in _MOST_DAILY_DOSES:
            return np.maximum(action, 0) ** 2 * _MOST_DAILY_DOSES[name] * self._profile.daily_dose_u
        if name in _MOST_AMOUNTS:
            return np.maximum(action, 0) ** 2 * _MOST_AMOUNTS[name]
        low, high = self._limits[name]
        if not np.isfinite(high - low):
            raise InputError(f"'{name}' has no bounds to normalise by. Give it a min and a max.")
        return low + (high - low) * (action + 1) / 2
