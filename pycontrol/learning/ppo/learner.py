"""Joins the PPO agent to the patients of a recipe."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cosim.arrays import Floats, Mask, PerPatient, Singles
from cosim.clock import DAY_MIN
from cosim.gym import true_state
from cosim.gym.features import described
from cosim.gym.interface import InterfaceSettings
from cosim.master.setup import World
from pycontrol.learning.environments import open_env
from pycontrol.learning.evaluation import training_seed
from pycontrol.learning.policy import Arrays, Policy
from pycontrol.learning.ppo.agent import Agent, Shape
from pycontrol.learning.ppo.avoidable import UsualCare, avoidable_mg_dl
from pycontrol.learning.ppo.controller import SUBJECTS
from pycontrol.learning.ppo.recipe import PpoRecipe
from pycontrol.learning.torch_state import Part, arrays_of, load_arrays
from pycontrol.plugins.observing import load_function

_EPISODES_PER_DRAW = 2  # Then other patients take the slots, which costs a new master.


class Rollouts:
    """One world's environment. It is reset only between rollouts, and twins are reset together."""

    def __init__(
        self, recipe: PpoRecipe, interface: InterfaceSettings, world: World, slots: int, seed: int
    ) -> None:
        learning = recipe.learning
        self._rollouts = -(-world.n_steps // learning.n_steps)  # In an episode.
        episodes: dict[str, Any] = {
            "days": self._rollouts * learning.n_steps * world.step_min / DAY_MIN,
            "draw": {
                "patient": True,
                "start_spread_min": recipe.start_spread_min,
                # Errors make the policy wary of a profile, and keep it from recognising a patient.
                "profile_error": recipe.profile_error,
            },
        }
        self._env = open_env(
            world,
            slots,
            **dict(interface),
            reward=recipe.reward,
            true_state=recipe.informed_critic,
            twins=learning.twins,
            **episodes,
        )
        self._avoidable = recipe.avoidable or 0.0
        self.usual = (
            UsualCare(world, slots // learning.twins, learning.n_steps, **episodes)
            if recipe.avoidable
            else None
        )
        self._rng, self._seed, self._twins = np.random.default_rng(seed), seed, learning.twins
        self._count, self._terminated = 0, np.zeros(slots, dtype=bool)
        self._left = np.zeros(slots // learning.twins, dtype=np.int64)

    def begin(self, inputs: Singles) -> Mask:
        is_new = (self._left == 0) | self._terminated.reshape(-1, self._twins).any(axis=1)
        self._left[is_new] = self._rollouts
        if self._count % (_EPISODES_PER_DRAW * self._rollouts) == 0:
            is_new[:] = True
            # Unequal first episodes spread the slots over an episode's course.
            self._left = self._rng.integers(1, self._rollouts + 1, len(is_new))
        seed, which = None if self._count else self._seed, is_new.repeat(self._twins)
        self._left, self._count = self._left - 1, self._count + 1
        _write(inputs, *self._env.reset(seed=seed, options={"reset_mask": which}))
        if self.usual:
            self._usual_mg_dl = iter(self.usual.lowest_mg_dl(seed, is_new).repeat(self._twins, 1))
            self._tell_critic(inputs)
        return which

    def step(self, choice: NDArray[Any], inputs: Singles) -> tuple[Floats, Mask]:
        observations, rewards, self._terminated, _, info = self._env.step(choice[:, None])
        _write(inputs, observations, info)
        if self.usual:
            below_mg_dl = avoidable_mg_dl(info["plasma_glucose_mg_dl"], self._tell_critic(inputs))
            rewards -= self._avoidable / 10 * below_mg_dl * ~self._terminated
        return rewards, ~self._terminated

    def close(self) -> None:
        self._env.close()
        if self.usual:
            self.usual.env.close()

    def _tell_critic(self, inputs: Singles) -> PerPatient:
        usual_mg_dl = next(self._usual_mg_dl)
        inputs[:, -1] = (np.minimum(usual_mg_dl, 120) - 85) / 20
        return usual_mg_dl


def _write(inputs: Singles, observations: Singles, info: Mapping[str, Any]) -> None:
    seen = observations.shape[1]
    inputs[:, :seen] = observations
    if "true_state" in info:
        inputs[:, seen : seen + true_state.WIDTH] = info["true_state"]


class Patients:
    """The environments of all worlds side by side, as one `Task`."""

    def __init__(
        self, recipe: PpoRecipe, interface: InterfaceSettings, worlds: Sequence[World], seed: int
    ) -> None:
        learning, caution = recipe.learning, recipe.by_world("caution")
        shares = recipe.by_world("shares") if len(worlds) > 1 else (1.0,)  # As after `--cohort`.
        spare = learning.num_envs // learning.twins - len(worlds)  # Each gets a group at least.
        ends = np.round(np.cumsum([0, *shares]) / sum(shares) * spare) + np.arange(len(worlds) + 1)
        self._parts = []
        for world, factor, (first, end) in zip(
            worlds, caution, pairwise(int(end) * learning.twins for end in ends), strict=True
        ):
            own = recipe.model_copy(update={"reward": recipe.reward.with_caution(factor)})
            rollouts = Rollouts(own, interface, world, end - first, seed + first)
            self._parts.append((slice(first, end), rollouts))

    def begin(self, inputs: Singles) -> Mask:
        return np.concatenate([rollouts.begin(inputs[own]) for own, rollouts in self._parts])

    def step(self, choice: NDArray[Any], inputs: Singles) -> tuple[Floats, Mask]:
        results = [rollouts.step(choice[own], inputs[own]) for own, rollouts in self._parts]
        rewards, alive = zip(*results, strict=True)
        return np.concatenate(rewards), np.concatenate(alive)

    def close(self) -> None:
        for _, rollouts in self._parts:
            rollouts.close()


class PpoLearner:
    def __init__(self, recipe: PpoRecipe, worlds: Sequence[World]) -> None:
        self._recipe, self._worlds, self.steps = recipe, worlds, 0
        self._function = load_function(recipe.observe) if recipe.observe else None
        weights_kg = np.concatenate([world.cohort.profile.weight_kg for world in worlds])
        self._interface, self._names = recipe.interface(weights_kg, self._function)
        inputs, truths = len(self._names), true_state.WIDTH * recipe.informed_critic
        shape = Shape(inputs, inputs + truths + bool(recipe.avoidable), recipe.actions.levels)
        self._agent = agent = Agent(recipe.network, recipe.critic, recipe.learning, shape)
        self._parts: dict[str, Part] = {
            "actor": agent.actor,
            "critic": agent.critic,
            "optimiser": agent.optimiser,
        }
        self._open()

    def advance(self) -> Mapping[str, float]:
        figures = self._agent.learn(self._patients, self.steps / self._recipe.steps, self._rng)
        self.steps += self._recipe.learning.num_envs * self._recipe.learning.n_steps
        return figures

    def policy(self) -> Policy:
        weights = {name: array.copy() for name, array in self._agent.weights.items()}
        if (averages := self._interface.averages) and averages.subjects_kg:
            weights[SUBJECTS] = np.array(averages.subjects_kg)
        actions = self._recipe.actions.model_dump(mode="json", exclude={"boluses"})
        policy = Policy.trained(self._recipe, self._worlds, weights, self._names, actions)
        function = self._function and described(self._function)
        about = policy.description.model_copy(update={"function": function})
        return replace(policy, description=about, observe=self._function)

    def start_from(self, policy: Policy) -> None:
        for name, array in self._agent.weights.items():
            array[:] = policy.weights[name]

    def state(self) -> Arrays:
        return arrays_of(self._parts)

    def restore(self, state: Arrays) -> None:
        load_arrays(self._parts, state)
        self.close()
        self._open()

    def close(self) -> None:
        self._patients.close()

    def _open(self) -> None:
        seed = training_seed(self._recipe.seed, self.steps)
        self._patients = Patients(self._recipe, self._interface, self._worlds, seed)
        self._rng = np.random.default_rng([seed, 1])
