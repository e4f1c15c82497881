"""Trains a bolus agent: half a day of experience, then the updates that it has earned."""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import count

import numpy as np

from cosim.arrays import Singles
from cosim.clock import DAY_MIN
from cosim.errors import InputError
from cosim.gym.decisions import Decisions, Transitions
from cosim.gym.injections import VIEWS, bolus_meaning
from cosim.gym.rewards import InjectionReward
from cosim.master.setup import World
from pycontrol.controllers.mdi import PENS
from pycontrol.learning.environments import open_env
from pycontrol.learning.evaluation import training_seed
from pycontrol.learning.policy import Arrays, Policy
from pycontrol.learning.sac.agent import Agent, ReplayBuffer
from pycontrol.learning.sac.controller import interface_of
from pycontrol.learning.sac.recipe import SacRecipe
from pycontrol.learning.torch_state import arrays_of, load_arrays

Act = Callable[[Singles], Singles]

# How wrong each setting is in training, as a share of the recipe's `profile_error`.
_ERROR_SHARES = {"carb_ratio_g_u": 1.0, "correction_mg_dl_u": 0.7, "basal_u_h": 0.5}
_STRETCH_MIN = DAY_MIN // 2


def experience(
    recipe: SacRecipe, worlds: Sequence[World], seed: int, act: Act
) -> Generator[Transitions, None, None]:
    """Yield half a day of transitions at a time, for ever. The worlds take turns."""
    errors = {name: recipe.profile_error * share for name, share in _ERROR_SHARES.items()}
    draw, caution = {"patient": True, "profile_error": errors}, recipe.by_world("caution")
    for episode in count(seed):
        world, factor = worlds[episode % len(worlds)], caution[episode % len(worlds)]
        reward = InjectionReward(
            kind=recipe.reward,
            low_weight=factor * recipe.low_weight,
            injection_cost_h=recipe.injection_cost_h,
            failure_h=recipe.horizon_h,  # So a failed patient stays at the limit for ever.
        )
        env = open_env(
            world, recipe.num_envs, reward=reward, draw=draw, **dict(interface_of(recipe))
        )
        with closing(Decisions(env, recipe.horizon_h)) as decisions:
            yield from _episode(decisions, episode, world.step_min, act)


def _episode(env: Decisions, seed: int, step_min: int, act: Act) -> Iterator[Transitions]:
    observations, info = env.reset(seed=seed)
    actions = np.zeros((env.num_envs, 1))
    for minute in count(step_min, step_min):
        if len(rows := np.flatnonzero(info["decides"])):
            actions[rows, 0] = act(observations[rows])
        observations, _, terminated, truncated, info = env.step(actions)
        is_over = (terminated | truncated).all()
        if (is_over or minute % _STRETCH_MIN < step_min) and (transitions := env.take()):
            yield transitions
        if is_over:
            return


class SacLearner:
    """A checkpoint leaves out the replay buffer, which fills again before updates go on."""

    def __init__(self, recipe: SacRecipe, worlds: Sequence[World]) -> None:
        for world in worlds:
            if "longActing" not in world.model.ports:
                raise InputError(
                    f"A bolus agent needs the input 'longActing', which {world.model.name} does "
                    "not have. Choose another model."
                )
        self.steps = 0
        self._recipe, self._worlds, self._view = recipe, worlds, VIEWS[recipe.view]
        self._agent = Agent(recipe, len(self._view.names))
        self._replay = ReplayBuffer(min(recipe.buffer_size, recipe.steps), len(self._view.names))
        # A short training must not end before its first update.
        self._warm_up, self._updates_owed = min(recipe.learning_starts, recipe.steps // 2), 0.0
        self._begin_episodes()

    def advance(self) -> Mapping[str, float]:
        recipe, transitions = self._recipe, next(self._experience)
        self._replay.add(transitions)
        self.steps += (n_new := len(transitions.actions))
        self._warm_up -= n_new
        if self._warm_up <= 0:
            n_updates, self._updates_owed = divmod(
                self._updates_owed + n_new / recipe.decisions_per_update, 1
            )
            self._agent.learn(self._replay, int(n_updates), self.steps / recipe.steps)
        figures = {name: float(value) for name, value in self._agent.figures.items()}
        return figures | {"reward": float(transitions.rewards.sum()) / max(n_new, 1)}

    def policy(self) -> Policy:
        recipe, weights = self._recipe, arrays_of({"actor": self._agent.actor})
        actions = bolus_meaning(recipe.view, recipe.bolus_range)
        return Policy.trained(recipe, self._worlds, weights, self._view.names, actions, PENS.ports)

    def start_from(self, policy: Policy) -> None:
        load_arrays({"actor": self._agent.actor}, policy.weights)

    def state(self) -> Arrays:
        return arrays_of(self._agent.parts)

    def restore(self, state: Arrays) -> None:
        load_arrays(self._agent.parts, state)
        self.close()
        self._begin_episodes()

    def close(self) -> None:
        self._experience.close()

    def _begin_episodes(self) -> None:
        seed = training_seed(self._recipe.seed, self.steps)
        self._experience = experience(self._recipe, self._worlds, seed, self._agent.explore)
