"""The options, the step and the episode's end: what both kinds of environment share."""

import logging
from collections.abc import Mapping
from copy import deepcopy
from typing import Any, ClassVar, cast

import numpy as np
from gymnasium import Space
from numpy.typing import NDArray
from pydantic import Field, model_validator

from cosim.arrays import Floats, Integers, Mask, PerPatient, Singles
from cosim.clock import DAY_MIN
from cosim.errors import InputError, suggest
from cosim.files.keys import as_list
from cosim.files.settings import validate
from cosim.gym.averages import Rate
from cosim.gym.draws import Draw
from cosim.gym.injections import RELATIVE_BOLUS
from cosim.gym.interface import Interface, InterfaceSettings
from cosim.gym.rendering import Renderer
from cosim.gym.rewards import Reward, RewardChoice, RewardFunction, Scale, Step
from cosim.gym.true_state import TrueState
from cosim.kernels.binding import bound
from cosim.kernels.compiling import in_place
from cosim.master.driven import controller_inputs
from cosim.master.master import Master
from cosim.master.setup import Setup, World
from cosim.master.signals import DOSE_PORTS, Dose
from cosim.outcomes.ranges import LOW
from cosim.snapshots import Snapshot, Stateful, state_of

MOST_SLOTS = 1_000_000
_MOST_PATIENT_DAYS = 20_000_000  # Each slot's whole episode is drawn ahead.


class EnvSettings(Setup, InterfaceSettings):
    step_min: int | None = Field(5, ge=1, le=DAY_MIN)
    reward: RewardChoice = Field(default_factory=Scale)
    cost_below_mg_dl: float = Field(LOW, ge=20, le=150)  # A step that ends below this costs 1,
    cost: RewardFunction | None = None  # unless this says otherwise.
    true_state: bool = False  # Put it in `info`.
    draw: Draw | None = None
    twins: int = Field(1, ge=1)  # Neighbouring slots that share a patient, meals and noise.

    @model_validator(mode="before")
    @classmethod
    def _first_scenario_sets_the_days(cls, data: Any) -> Any:
        draw = data.get("draw") if isinstance(data, dict) else None
        listed = as_list(draw.get("scenario", [])) if isinstance(draw, dict) else None
        return (
            {"scenario": listed[0]} | data if isinstance(listed, list | tuple) and listed else data
        )


def resolve(options: Mapping[str, Any], slots: int) -> tuple[EnvSettings, World]:
    if "frameskip" in options:  # TorchRL offers it, and skips frames itself on this very error.
        raise TypeError("unexpected keyword argument 'frameskip'. Use step_min.")
    if "rotate" in options:
        raise InputError(
            "'rotate' is for a single environment: in a vector, each slot keeps its patient. "
            'Raise num_envs to the cohort\'s size, or pass draw={"patient": True}.'
        )
    settings = validate(EnvSettings, options, "Glucose-v0")
    world = settings.resolve()
    for sentence in world.lost_basal():
        logging.getLogger("glucofmu").warning(sentence)
    if not 1 <= slots <= MOST_SLOTS or slots * world.days > _MOST_PATIENT_DAYS:
        raise InputError(
            f"Glucose-v0 takes 1 to {MOST_SLOTS:,} environments, and {_MOST_PATIENT_DAYS:,} "
            f"patient-days at a time. Lower num_envs ({slots:,}) or days ({world.days:g})."
        )
    if slots % settings.twins:
        raise InputError(f"num_envs ({slots:,}) must be a multiple of twins ({settings.twins}).")
    actions = settings.action_names
    if settings.therapy == "pens" and {"basal_u_h", "rate"} & {*actions}:
        raise InputError('Pens give no basal rate. Pass actions=["bolus_u", "long_acting_u"].')
    if averages := settings.averages:
        knowing = averages.knowing(world.cohort.profile.weight_kg)
        terms = tuple(knowing if term is averages else term for term in settings.observations)
        settings = settings.model_copy(update={"observations": terms})
    elif getattr(settings.reward, "kind", None) == "lopez-palau":
        raise InputError("The reward 'lopez-palau' needs the observations of that name. Add them.")
    if settings.view:
        if settings.therapy != "pens" or settings.long_acting_days > 1:
            raise InputError(
                f'The action {RELATIVE_BOLUS} needs therapy="pens" and a daily long-acting insulin.'
            )
        actions = ("long_acting_u",)
    known = [*Dose._fields, *controller_inputs(world.model)]
    for action in () if isinstance(settings.actions, Rate) else actions:
        if action not in known:
            raise InputError(
                f"Glucose-v0: 'actions': there is no '{action}'. {suggest(action, known)}"
            )
        if (port := DOSE_PORTS.get(action)) and port not in world.model.ports:
            raise InputError(f"{world.model.name} has no '{port}' input. Drop the action {action}.")
    return settings, world


def reset_option(options: Mapping[str, Any] | None, name: str) -> Any:
    """Return the one option that an environment's `reset` takes, and refuse any other."""
    for other in (options or {}).keys() - {name}:
        raise InputError(f"reset has no option {other!r} here. Its only option is '{name}'.")
    return (options or {}).get(name)


class Task(Stateful):
    """One master, and an agent's interface to it."""

    def __init__(self, settings: EnvSettings, master: Master) -> None:
        self._settings, self.master, world = settings, master, master.world
        limits = {name: (0.0, most) for name, most in master.dose_limits._asdict().items()}
        inputs = controller_inputs(world.model)
        self._limits = limits | {name: (v.minimum, v.maximum) for name, v in inputs.items()}
        self._names, self._reward = settings.action_names, settings.reward
        self._is_plain, self._cost = settings.has_plain_actions, settings.cost
        self._cost_below_mg_dl = settings.cost_below_mg_dl
        self._score = settings.reward.__call__ if isinstance(settings.reward, Reward) else None
        self._has_own = bool(self._cost or not self._score)
        self._inputs = {name: i for i, name in enumerate(self._names) if name not in Dose._fields}
        self._true_state = TrueState(len(master.names)) if settings.true_state else None
        self.ends = 0  # How many episodes the last step found at their end.
        self._shape = (len(master.names), len(self._names))
        self._step_min, self._end_minute = world.step_min, world.n_steps * world.step_min
        self._take_views()

    def spaces(self) -> tuple[Space[Any], Space[Any]]:
        settings, spaces = self._settings, self.interface.spaces()
        note = {"step_min": self._step_min, **settings.note()}
        note |= {"therapy": "pens"} if settings.therapy == "pens" else {}
        names = self._limits.keys() & {"basal_u_h", "long_acting_u", *self._names}
        note["limits"] = {name: self._limits[name] for name in sorted(names)}
        for space in spaces:
            # Stable-Baselines3 saves a space's attributes with a model, where a trial reads them.
            vars(space)["glucofmu"] = note
        return spaces

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"interface": self.interface.snapshot(), "_find_ends": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._take_views()
        self.interface.restore(state["interface"])

    def _take_views(self) -> None:
        master, has_pump = self.master, self._settings.therapy != "pens"
        self.interface = Interface(
            self._settings, master.profile, self._step_min, self._limits, has_pump
        )
        self._rows = [
            (column, master.request[Dose._fields.index(name)])
            for column, name in enumerate(self._names)
            if name in Dose._fields
        ]
        self.plasma_mg_dl, slots = master.engine.glucose_mg_dl[0], len(master.names)
        self._found = np.empty(slots, bool), np.empty(slots, bool), np.empty(slots)
        self._find_ends = bound(
            _find_ends,
            master.failed,
            master.minute,
            self.plasma_mg_dl,
            self._end_minute,
            self._step_min,
            self._cost_below_mg_dl,
            *self._found,
        )

    def restart(self, which: Mask, seeds: Integers, episodes: Integers) -> None:
        self.master.restart(which, seeds, episodes)
        self.interface.restart(which, self.master.view)

    def act(self, actions: Any) -> tuple[Mask | None, Any]:
        """Step the active slots. Return what `judge` needs to know of the step."""
        master, interface, values = self.master, self.interface, self._checked(actions)
        decided, stepped = None, master.active.copy() if self._has_own else None
        if self._is_plain:
            for column, row in self._rows:
                row[:] = values[:, column]
            if self._inputs:
                master.set_inputs({name: values[:, at] for name, at in self._inputs.items()})
            master.advance()
        else:
            if injections := interface.guards.injections:
                rows = np.flatnonzero(injections.decides)
                decided = rows, injections.view.is_meal(rows)
            master.advance(interface.dose(values))
            interface.advance(master.view)
        return stepped, decided

    def judge(
        self, stepped: Mask | None, decided: Any
    ) -> tuple[Singles, PerPatient, Mask, Mask, PerPatient]:
        """Return the step's observations, rewards, both kinds of end, and costs."""
        master, interface, found = self.master, self.interface, self._found
        observation, self.ends = interface.observe(master.view), self._find_ends()
        terminated, truncated, cost = found[0].copy(), found[1].copy(), found[2].copy()
        if self._cost:
            cost = self._own("cost", self._cost, stepped)
        if self._score:
            failed = terminated if self.ends else None
            reward = self._score(Step(self.plasma_mg_dl, master, interface, failed, decided))
        else:
            reward = self._own("reward", cast(RewardFunction, self._reward), stepped)
        return observation, reward, terminated, truncated, cost

    def _own(self, kind: str, function: RewardFunction, stepped: Mask | None) -> PerPatient:
        """Return a user's reward or cost. Only the slots that have `stepped` count."""
        answer = function(self.plasma_mg_dl.copy(), self.master.observe())
        values = np.array(answer, dtype=float).ravel()
        if len(values) != len(self.plasma_mg_dl):
            raise InputError(
                f"The {kind} function must return a number for each of the "
                f"{len(self.plasma_mg_dl)} patients, but returned {answer!r:.80}."
            )
        if not np.isfinite(values[stepped]).all():
            raise InputError(
                f"The {kind} function returned NaN or infinity. Mend it: a reading is NaN if it "
                "was missed, and on the step in which a patient fails."
            )
        return values

    def observe(self) -> Singles:
        return self.interface.observe(self.master.view)

    def info(self, cost: PerPatient | None) -> dict[str, NDArray[Any]]:
        """Return new arrays, with a row for each slot. Without a `cost`, it is that of a start."""
        master = self.master
        cost = np.zeros(len(master.names)) if cost is None else cost
        info: dict[str, Any] = {"plasma_glucose_mg_dl": self.plasma_mg_dl.copy(), "cost": cost}
        if master.units:
            info.update(zip(master.units, master.recorded.copy(), strict=True))
        if self._true_state:
            info["true_state"] = self._true_state.read(master)
        if injections := self.interface.guards.injections:
            info["decides"] = injections.decides & master.active
        return info

    def _checked(self, actions: Any) -> NDArray[Any]:
        try:
            values = np.asarray(actions)
            if values.dtype.kind in "fiu":
                if values.shape == self._shape:
                    return values
                if values.ndim < 2 and 1 in self._shape:
                    return values.reshape(self._shape)
        except (TypeError, ValueError):
            pass
        raise InputError(
            f"Each of the {self._shape[0]} environments needs {self._shape[1]} numbers as its "
            f"action ({', '.join(self._names)}), but the actions are {actions!r:.80}."
        )


class Branching:
    """`snapshot` and `restore`, for both kinds of environment."""

    _EPISODE_STATE: ClassVar[tuple[str, ...]]  # The environment's own attributes that change.
    settings: EnvSettings
    world: World
    _task: Task
    _key: Any  # Says which patients the task holds.
    _renderers: list[Renderer]

    def snapshot(self) -> Snapshot:
        """Return the present state, to branch from. The engine must be able to save its own.

        A wrapper's own state is not in it. `copy.deepcopy` of the wrapped environment keeps that.
        """
        names = (*self._EPISODE_STATE, "_key", "_np_random", "_np_random_seed")
        state = {
            "task": self._task.snapshot(),
            "renderers": [renderer.snapshot() for renderer in self._renderers],
            "own": deepcopy({name: getattr(self, name) for name in names}),
        }
        return Snapshot(self._origin(), state)

    def restore(self, snapshot: Snapshot) -> None:
        """Go back to a snapshot of this environment, or of one made with the same options."""
        state = state_of(snapshot, self._origin())
        key = state["own"]["_key"]
        task = self._task if key == self._key else self._open(key)
        task.restore(state["task"])
        self._task = task
        for renderer, saved in zip(self._renderers, state["renderers"], strict=True):
            renderer.restore(saved)
        vars(self).update(deepcopy(state["own"]))

    def _open(self, key: Any) -> Task:
        raise NotImplementedError

    def _take(self, key: Any) -> None:
        if key != self._key:
            self._task.master.close()
            self._key, self._task = key, self._open(key)

    def _origin(self) -> str:
        """The master checks the rest: patients, scenario and devices."""
        settings, size = self.settings, len(self.world.cohort)
        kind = (self._EPISODE_STATE, len(self._renderers), size)
        return repr((kind, settings.note(), settings.true_state, settings.draw))


@in_place
def _find_ends(
    failed: NDArray[np.int8],
    minute: Integers,
    plasma_mg_dl: Floats,
    end_minute: int,
    step_min: int,
    cost_below_mg_dl: float,
    terminated: Mask,
    truncated: Mask,
    cost: Floats,
) -> int:
    """A failure costs 1 for each step left, so that it never lowers an episode's cost."""
    ends = failures = 0
    for slot in range(len(failed)):
        terminated[slot] = failed[slot] != 0
        truncated[slot] = (minute[slot] >= end_minute) & (failed[slot] == 0)
        ends += terminated[slot] | truncated[slot]
        failures += terminated[slot]
    for slot in range(len(failed)):
        cost[slot] = plasma_mg_dl[slot] < cost_below_mg_dl
    for slot in range(len(failed) if failures else 0):
        if terminated[slot]:
            cost[slot] = 1 + (end_minute - minute[slot]) // step_min
    return ends
