"""Turns steps into transitions from one of a patient's decisions to the next."""

import math
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper

from cosim.arrays import Singles
from cosim.errors import InputError


class Transitions(NamedTuple):
    """A row each. Decisions come unevenly, so each has its own discount, which is 0 at an end."""

    observations: Singles
    actions: Singles
    rewards: Singles
    discounts: Singles
    next_observations: Singles


class Decisions(VectorWrapper[Any, Any, Any]):
    """Collects transitions for an agent that acts only where `info["decides"]` is true.

    A transition holds the discounted reward of all the steps up to that patient's next decision.
    A reward `horizon_h` ahead counts 1/e. One that is cut off by the episode's end is dropped.

    Examples:
        >>> import gymnasium
        >>> pens = {"therapy": "pens", "observations": "meals", "actions": "relative_bolus"}
        >>> envs = glucofmu.Decisions(gymnasium.make_vec("cosim:Glucose-v0", 8, **pens), 12)
        >>> observations, info = envs.reset(seed=0)
        >>> envs.take() is None
        True
    """

    def __init__(self, env: VectorEnv[Any, Any, Any], horizon_h: float) -> None:
        super().__init__(env)
        if env.metadata["autoreset_mode"] is AutoresetMode.SAME_STEP or not horizon_h > 0:
            raise InputError("Decisions needs a horizon_h above 0, and no autoreset of SameStep.")
        core: Any = env.unwrapped
        self._fading = math.exp(-core.world.step_min / 60 / horizon_h)
        # Each patient's open transition. A discount of 0 means that there is none.
        self._seen = np.zeros(env.observation_space.shape or (), np.float32)
        self._actions, self._rewards, self._discounts = np.zeros((3, env.num_envs))
        self._closed: list[tuple[np.ndarray, ...]] = []

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        self._discounts[(options or {}).get("reset_mask", slice(None))] = 0.0
        observations, info = self.env.reset(seed=seed, options=options)
        if "decides" not in info:
            raise InputError('Decisions needs an environment with actions="relative_bolus".')
        self._observations, self._rows = observations, np.flatnonzero(info["decides"])
        return observations, info

    def step(self, actions: Any) -> Any:
        observations, rewards, terminated, truncated, info = result = self.env.step(actions)
        rows, discounts = self._rows, self._discounts
        self._seen[rows], self._actions[rows] = self._observations[rows], np.ravel(actions)[rows]
        self._rewards[rows], discounts[rows] = 0.0, 1.0
        self._rewards += discounts * rewards
        discounts *= self._fading
        self._observations, self._rows = observations, np.flatnonzero(info["decides"])
        closing = info["decides"] | terminated
        if len(rows := np.flatnonzero(closing & (discounts > 0))):
            left = discounts[rows] * ~terminated[rows]
            begun = self._seen[rows], self._actions[rows], self._rewards[rows]
            self._closed.append((*begun, left, observations[rows]))
        discounts[closing | truncated] = 0.0
        self._rows = self._rows[~truncated[self._rows]]
        return result

    def take(self) -> Transitions | None:
        """Return the transitions that have closed since the last call, if any."""
        closed, self._closed = self._closed, []
        parts = [np.concatenate(part, dtype=np.float32) for part in zip(*closed, strict=True)]
        return Transitions(*parts) if closed else None
