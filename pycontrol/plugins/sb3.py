"""A model that Stable-Baselines3 trained on "cosim:Glucose-v0", as a controller.

Nothing is unpickled. The archive's `data` is JSON, which holds each pickled object's attributes
beside it as text. The weights are read by torch's loader that accepts only tensors.
"""

import base64
import io
import json
import pickletools
import re
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from pydantic import Field

from cosim.arrays import Floats
from cosim.clock import DAY_MIN
from cosim.devices.delivery import Delivery
from cosim.errors import InputError
from cosim.files.settings import validate
from cosim.gym.features import FEATURES
from cosim.gym.interface import Interface
from cosim.gym.task import EnvSettings
from cosim.master.setup import Setup
from cosim.master.signals import DOSE_PORTS
from pycontrol.plugins.observing import FunctionChoice, matching_function
from pycontrol.plugins.registry import PolicyFile
from pycontrol.protocol import Conditions, Devices, Dose, Needs, Observation, Profile

LIMIT_MB = 200  # For each member, unpacked.

ACTIVATIONS: dict[str, Callable[[Floats], Floats]] = {
    "Tanh": np.tanh,
    "ReLU": lambda x: np.maximum(x, 0),
    "LeakyReLU": lambda x: np.maximum(x, 0.01 * x),
    "ELU": lambda x: np.maximum(x, 0) + np.expm1(np.minimum(x, 0)),
    "SiLU": lambda x: x * (1 + np.tanh(x / 2)) / 2,
    "Sigmoid": lambda x: (1 + np.tanh(x / 2)) / 2,
}


class Family(NamedTuple):
    layers: tuple[str, ...]  # Where the actor's linear layers are, in order.
    unused: tuple[str, ...]  # The weights that serve only training.
    activation: str
    squashes: bool


_ACTOR_CRITIC = Family(
    ("mlp_extractor.policy_net", "action_net"),
    ("mlp_extractor.value_net", "value_net", "log_std"),
    "Tanh",
    False,
)
_SAC = Family(("actor.latent_pi", "actor.mu"), ("actor.log_std", "critic"), "ReLU", True)
_FAMILIES = {  # By the module of the policy's class.
    "stable_baselines3.common.policies": _ACTOR_CRITIC,  # PPO, A2C and TRPO.
    "stable_baselines3.sac.policies": _SAC,
    "sb3_contrib.tqc.policies": _SAC,
    "stable_baselines3.td3.policies": Family(
        ("actor.mu",), ("actor_target", "critic"), "ReLU", True
    ),
    "stable_baselines3.dqn.policies": Family(("q_net",), ("q_net_target",), "ReLU", False),
}


@dataclass(frozen=True, kw_only=True)
class Actor:
    """The deterministic policy, as `predict(observation, deterministic=True)` gives it."""

    layers: tuple[tuple[Floats, Floats], ...]  # Weights, shape (inputs, outputs), and biases.
    activation: str
    mean_limit: float
    squashes: bool
    observation_bounds: Floats  # Shape (2, inputs).
    action_bounds: Floats  # Shape (2, actions).
    is_discrete: bool  # The one action is the number of the largest output.
    last_observations: Floats | None  # As the policy saw them. Shape (environments, inputs).
    trained_with: dict[str, Any]  # What the environment noted on a space that no wrapper replaced.
    has_own_observations: bool  # The observation space has that note.
    has_own_actions: bool
    had_vec_normalize: bool  # Of SAC and its like, known only with several environments.

    def act(self, observations: Floats) -> Floats:
        values, (low, high) = observations, self.action_bounds
        for weights, biases in self.layers[:-1]:
            values = ACTIVATIONS[self.activation](values @ weights + biases)
        weights, biases = self.layers[-1]
        values = np.clip(values @ weights + biases, -self.mean_limit, self.mean_limit)
        if self.is_discrete:
            return values.argmax(axis=1, keepdims=True).astype(float)
        if self.squashes:
            values = low + (np.tanh(values) + 1) / 2 * (high - low)
        return np.clip(values, low, high)


def read_actor(path: Path) -> Actor:
    try:
        with zipfile.ZipFile(path) as archive:
            data = json.loads(_member(archive, "data"))
            return _actor(data, _tensors(_member(archive, "policy.pth")))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except Exception as error:  # A damaged archive can fail anywhere in zipfile or torch.
        raise InputError(
            f"{path} is not a model as Stable-Baselines3's `save` writes it "
            f"({type(error).__name__}: {error!s:.100}). Save it again."
        ) from None


def _member(archive: zipfile.ZipFile, name: str) -> bytes:
    _refuse_large(archive.getinfo(name).file_size)
    return archive.read(name)


def _refuse_large(size: int) -> None:
    if size > LIMIT_MB * 1e6:
        raise InputError(f"it unpacks to more than {LIMIT_MB} MB. Use a smaller network.")


def _tensors(content: bytes) -> dict[str, Floats]:
    from pickle import UnpicklingError

    try:
        import torch
    except ImportError:
        raise InputError("its weights need torch: pip install 'glucofmu[rl]'.") from None
    with zipfile.ZipFile(io.BytesIO(content)) as inner:
        _refuse_large(sum(member.file_size for member in inner.infolist()))
    try:
        tensors = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except UnpicklingError:
        raise InputError("its weights hold code, which is never run. Save it again.") from None
    return {name: tensor.double().numpy() for name, tensor in tensors.items()}


def _actor(data: Mapping[str, Any], tensors: dict[str, Floats]) -> Actor:
    settings = data["policy_kwargs"]
    family = _FAMILIES.get(data["policy_class"]["__module__"])
    extractor = settings.get("features_extractor_class", "FlattenExtractor")
    if not family or "FlattenExtractor" not in extractor:
        raise _unsupported("its policy is not a plain MlpPolicy of PPO, A2C, SAC, TD3, DDPG or DQN")
    activation = re.sub(
        r"<class 'torch\.nn\.modules\.activation\.(\w+)'>",
        r"\1",
        settings.get("activation_fn", family.activation),
    )
    if activation not in ACTIVATIONS:
        raise _unsupported(f"its activation {activation} is none of {', '.join(ACTIVATIONS)}")
    observation_bounds, actions = _bounds(data["observation_space"]), data["action_space"]
    # Without the environment's note, nothing says what a wrapper's choices stood for.
    is_discrete = "spaces.discrete.Discrete" in actions[":type:"] and "glucofmu" in actions
    action_bounds = np.array([[0.0], [int(actions["n"]) - 1]]) if is_discrete else _bounds(actions)

    # A state dictionary lists the layers of a module in their order.
    names = [
        name.removesuffix(".weight")
        for part in family.layers
        for name in tensors
        if name.startswith(f"{part}.") and name.endswith(".weight")
    ]
    layers = tuple((tensors.pop(f"{name}.weight").T, tensors.pop(f"{name}.bias")) for name in names)
    if unknown := [name for name in tensors if not name.startswith(family.unused)]:
        raise _unsupported(f"it has weights that an MlpPolicy has not, such as '{unknown[0]}'")
    if not all(np.isfinite(part).all() for layer in layers for part in layer):
        raise InputError("its weights are not finite, so its training diverged. Train it again.")

    # With state-dependent noise, SAC limits the mean before it squashes.
    has_limit = family is _SAC and settings.get("use_sde")
    notes = [data[space].get("glucofmu") for space in ("observation_space", "action_space")]
    last, raw = (
        _values(data.get(key), observation_bounds.shape[1])
        for key in ("_last_obs", "_last_original_obs")
    )
    actor = Actor(
        layers=layers,
        activation=activation,
        mean_limit=(has_limit and settings.get("clip_mean", 2.0)) or np.inf,
        squashes=family.squashes or bool(settings.get("squash_output")),
        observation_bounds=observation_bounds,
        action_bounds=action_bounds,
        is_discrete=is_discrete,
        last_observations=last,
        trained_with=dict(notes[0] or notes[1] or {}),
        has_own_observations=bool(notes[0]),
        has_own_actions=bool(notes[1]),
        had_vec_normalize=raw is not None and (family is _ACTOR_CRITIC or _is_rescaled(raw, last)),
    )
    actor.act(np.zeros_like(observation_bounds))  # Layers that do not fit fail here.
    return actor


def _is_rescaled(raw: Floats, last: Floats | None) -> bool:
    """Off-policy, `raw` is `last` before VecNormalize, or without that the step before."""
    if last is None or np.array_equal(raw, last):
        return False
    is_shown = False
    for before, after in zip(raw.T, last.T, strict=True):
        is_free = np.abs(after) < np.abs(after).max()  # The largest may have been clipped.
        if len(np.unique(before[is_free])) > 2:
            slope, offset = np.polyfit(before[is_free], after[is_free], 1)
            if not np.allclose(slope * before[is_free] + offset, after[is_free], atol=1e-4):
                return False
            is_shown |= abs(slope - 1) > 0.2  # A slow signal may merely have decayed.
    return is_shown


def _opcode_arguments(entry: Mapping[str, Any]) -> list[Any]:
    """Listing a pickle's opcodes runs none of them."""
    return [arg for _, arg, _ in pickletools.genops(base64.b64decode(entry[":serialized:"]))]


def _values(array: Mapping[str, Any] | None, columns: int) -> Floats | None:
    """An array's values are its longest bytes."""
    if not array:
        return None
    parts = _opcode_arguments(array)
    values = max(
        (part for part in parts if isinstance(part, bytes | bytearray)), key=len, default=b""
    )
    kind = np.float64 if "f8" in parts else np.float32
    return np.frombuffer(values, kind).astype(float).reshape(-1, columns)


def _bounds(space: Mapping[str, Any]) -> Floats:
    if "spaces.box.Box" not in space[":type:"] or len(space["_shape"]) != 1:
        raise _unsupported("its observations or actions are not a flat Box")
    # The text beside the pickle is numpy's print, which rounds, and leaves out most of a long row.
    parts, kind = _opcode_arguments(space), np.dtype(space["dtype"])
    size = kind.itemsize * space["_shape"][0]
    ends = (
        next(
            p
            for p in parts[parts.index(end) :]
            if isinstance(p, bytes | bytearray) and len(p) == size
        )
        for end in ("low", "high")
    )
    return np.array([np.frombuffer(end, kind) for end in ends], dtype=float)


def _unsupported(reason: str) -> InputError:
    return InputError(f"{reason}. Write a small controller class that loads the model itself.")


Names = tuple[str, ...] | str
Numbers = tuple[float, ...] | float
_NORMALIZE_EPSILON, _NORMALIZE_CLIP = 1e-8, 10.0  # VecNormalize's defaults.
_LEAST_MG_DL = 10.0  # Below it, a patient has failed.


class Sb3Policy:
    """`observations`, `actions` and `step_min` are as they were passed to the environment.

    They are read from the archive, unless an older release's environment or wrappers made its
    spaces. It does not hold what wrappers did: `action_high` undoes `RescaleAction`, and
    `observation_mean` with `observation_variance` repeats `VecNormalize` or `NormalizeObservation`.
    `observe` is the observation function that the environment got, if any.
    """

    cost_us = 2.0

    def __init__(
        self,
        path: Path,
        /,
        *,
        observations: Names | None = None,
        actions: Names | None = None,
        step_min: Annotated[int, Field(ge=1, le=DAY_MIN)] | None = None,
        action_high: Numbers | None = None,
        observation_mean: Numbers | None = None,
        observation_variance: Numbers | None = None,
        observation_clip: Annotated[float, Field(gt=0)] | None = None,
        observe: FunctionChoice | None = None,
        folder: Path = Path(),
    ) -> None:
        self.actor = actor = read_actor(path)
        self.policy, self._path = PolicyFile.of(path, path.read_bytes()), path
        given = {"observations": observations, "actions": actions, "step_min": step_min}
        chosen = {key: value for key, value in given.items() if value}
        noted = dict(actor.trained_with)
        self._action_limits = noted.pop("limits", {})
        if "long_acting" in noted:
            raise _unsupported(f"{path} was trained beside a 'long_acting' class that it lacks")
        terms = noted.get("observations", [])
        own = next((t for t in terms if isinstance(t, dict) and "function" in t), None)
        if function := matching_function(own, observe, folder, path):
            noted["observations"] = [function if term is own else term for term in terms]
        self._settings = settings = validate(EnvSettings, noted | chosen, path)
        trained = validate(EnvSettings, noted, path)
        for key, value in noted.items():
            if getattr(settings, key) != getattr(trained, key):
                raise InputError(f"{path} was trained with {key} = {value}. Leave the option out.")
        self.actions = settings.action_names
        nobody = Profile(**{field.name: np.ones(0) for field in fields(Profile)})
        self._own_bounds = self.start(nobody, settings.step_min or 1).bounds.T
        width = self._own_bounds.shape[1]
        is_named = all(term in FEATURES for term in settings.observations if isinstance(term, str))
        is_named &= width == len(settings.observations) and not settings.normalize
        self.observations = tuple(
            term if isinstance(term, str) else f"value {column + 1}"
            for column, term in enumerate(settings.observations if is_named else range(width))
        )
        for option, names, bounds in (
            ("observations", self.observations, actor.observation_bounds),
            ("actions", self.actions, actor.action_bounds),
        ):
            if len(names) != bounds.shape[1]:
                raise InputError(
                    f"{path} was trained with {bounds.shape[1]} {option}, not {len(names)} "
                    f"({', '.join(names)}). Give the option '{option}' as the environment got it."
                )

        self.mean = _spread(observation_mean, self.observations, "observation_mean")
        variance = _spread(observation_variance, self.observations, "observation_variance")
        if (self.mean is None) != (variance is None):
            raise InputError(f"{path}: give both observation_mean and observation_variance.")
        self.sd = None if variance is None else np.sqrt(np.abs(variance) + _NORMALIZE_EPSILON)
        # NormalizeObservation has no bounds and does not clip. VecNormalize keeps the bounds.
        is_unbounded = bool(np.isinf(actor.observation_bounds).all())
        has_own_space = actor.has_own_observations
        self.clip = observation_clip or (
            np.inf if is_unbounded and not has_own_space else _NORMALIZE_CLIP
        )
        self._check_observations(is_unbounded)

        self.action_high = _spread(action_high, self.actions, "action_high")
        low, high = actor.action_bounds
        is_wrapped = actor.trained_with or low.any() or (high == 1).any()
        if self.action_high is None and not actor.has_own_actions and is_wrapped:
            raise self._rescaled()
        doses = ("long_acting_u",) if settings.view else self.actions
        self.needs = Needs(
            step_min=settings.step_min,
            long_acting_days=1 if settings.view else None,
            therapy="pump" if {"basal_u_h", "rate"} & {*doses} else settings.therapy,
            ports=tuple(
                DOSE_PORTS.get(a, a) for a in doses if a not in ("basal_u_h", "bolus_u", "rate")
            ),
        )

    def suited_to(self, conditions: Conditions) -> Self:
        """Actions of unknown origin are doses only if they end at a device's limits."""
        if self.action_high is None and not self.actor.has_own_actions:
            high = self.actor.action_bounds[1]
            usual, own = (self._limits(setup) for setup in (Setup(), conditions.setup))
            if not (np.isclose(high, usual) | np.isclose(high, own)).all():
                raise self._rescaled()
        return self

    def start(self, profile: Profile, step_min: int) -> Interface:
        has_pump = self._settings.therapy != "pens"
        return Interface(self._settings, profile, step_min, self._action_limits, has_pump)

    def step(self, state: Interface, observation: Observation) -> tuple[Interface, Dose]:
        state.advance(observation)
        inputs = state.observe(observation).astype(float)
        if self.mean is not None:
            inputs = np.clip((inputs - self.mean) / self.sd, -self.clip, self.clip)
        doses = self.actor.act(inputs)
        if self.action_high is not None:
            low, high = self.actor.action_bounds
            doses = (doses - low) / (high - low) * self.action_high
        return state, state.dose(doses)

    def _limits(self, setup: Devices | Setup) -> list[float]:
        pump = None if setup.therapy == "pens" else setup.pump
        limits = Dose(*Delivery(pump, setup.pen, setup.long_acting_pen, 0).limits)
        return [getattr(limits, action, np.nan) for action in self.actions]

    def _rescaled(self) -> InputError:
        low, high = self.actor.action_bounds.tolist()
        return InputError(
            f"{self._path} was trained on actions from {low} to {high}, which a wrapper seems to "
            "have rescaled. Give action_high, the dose that the largest action stood for. With the "
            "default pump, that is 30. If the wrapper was not linear, write a controller class."
        )

    def _check_observations(self, is_unbounded: bool) -> None:
        """The bounds, and the last observations of training, are the only traces of a wrapper."""
        path, actor = self._path, self.actor
        low, high = expected = self._own_bounds
        remedy = "give observation_mean and observation_variance, from its `obs_rms`"
        is_normalized = self.mean is not None
        if not (
            np.allclose(actor.observation_bounds, expected) or (is_normalized and is_unbounded)
        ):
            raise InputError(
                f"{path} was not trained on the observations {', '.join(self.observations)}: their "
                "bounds differ. Give the option 'observations' as the environment got it. If a "
                f"wrapper normalised them, {remedy}. After any other, write a controller class."
            )
        if actor.had_vec_normalize and not is_normalized and np.isinf(expected).any():
            raise InputError(
                f"{path} was trained under VecNormalize, so {remedy}. If it had norm_obs=False, "
                "give observation_mean=0 and observation_variance=1."
            )
        if (seen := actor.last_observations) is None:
            return
        if is_normalized:
            if (np.abs(seen) > self.clip).any():
                raise InputError(
                    f"{path} saw observations beyond ±{self.clip:g}. Give observation_clip, the "
                    "`clip_obs` of VecNormalize. If it had norm_obs=False, give no mean."
                )
            return
        columns = dict(zip(self.observations, seen.T, strict=True))
        counts = [columns[name] for name in ("minute_of_day", "cgm_missed") if name in columns]
        if (
            ((seen < low) | (seen > high)).any()
            or np.any(columns.get("cgm_mg_dl", np.inf) < _LEAST_MG_DL)
            or np.any(np.mod(counts, 1))
        ):
            raise InputError(
                f"{path} last saw {seen[0].round(2).tolist()}, which the environment cannot give. "
                f"If it was trained under VecNormalize, {remedy}. After any other wrapper of "
                "observations, write a controller class."
            )


def _spread(values: Numbers | None, names: tuple[str, ...], option: str) -> Floats | None:
    if values is None:
        return None
    if np.size(values) not in (1, len(names)):
        raise InputError(f"Give {option} one number for each of {', '.join(names)}.")
    return np.full(len(names), values, dtype=float)
