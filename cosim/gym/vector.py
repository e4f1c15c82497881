"""A native vector environment: one master steps every slot."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from cosim.arrays import Mask, PerPatient
from cosim.clock import DAY_MIN
from cosim.cohorts.cohort import Profile
from cosim.errors import InputError
from cosim.gym.draws import Lottery
from cosim.gym.rendering import RENDER_MODES, Renderer
from cosim.gym.task import Branching, Task, reset_option, resolve
from cosim.master.master import Master

Observations = NDArray[np.float32]
_MOST_RENDERED = 16


class GlucoseVectorEnv(Branching, VectorEnv[Observations, Any, Any]):
    """Slot i is patient i mod the cohort's size, as repeat i div that size.

    The keywords are those of `cosim.gym.task.EnvSettings`. After `reset(seed=s)`, each slot's first
    episode has the meals and sensor noise of a trial with the seed s. With `wait_for_reset`, a slot
    whose episode has ended stands still, and earns nothing, until it is reset.
    """

    metadata = {
        "render_modes": RENDER_MODES,
        "render_fps": 12,
        "autoreset_mode": AutoresetMode.NEXT_STEP,
    }
    _EPISODE_STATE = ("_seeds", "_episodes", "_ended", "_started", "_steps_left")

    def __init__(
        self,
        num_envs: int = 1,
        *,
        autoreset_mode: str | AutoresetMode = AutoresetMode.NEXT_STEP,
        wait_for_reset: bool = False,
        max_episode_steps: int | None = None,
        render_mode: str | None = None,
        **options: Any,
    ) -> None:
        self.closed = True  # Until there is something to close.
        self.settings, self.world = resolve(options, num_envs)
        if max_episode_steps and 0 < max_episode_steps < self.world.n_steps:  # As `TimeLimit`.
            self.world = self.world.using(days=max_episode_steps * self.world.step_min / DAY_MIN)
        self.autoreset_mode = AutoresetMode(autoreset_mode)
        if wait_for_reset and self.autoreset_mode is not AutoresetMode.DISABLED:
            raise InputError('wait_for_reset needs autoreset_mode="Disabled". Pass that too.')
        self._may_wait = wait_for_reset or self.autoreset_mode is not AutoresetMode.DISABLED
        self.metadata = {**self.metadata, "autoreset_mode": self.autoreset_mode}
        self.num_envs, self.render_mode = num_envs, render_mode
        shown = min(num_envs, _MOST_RENDERED)
        self._renderers = [Renderer(render_mode) for _ in range(shown)] if render_mode else []

        draw, twins = self.settings.draw, self.settings.twins
        self._lottery = draw and Lottery(draw, self.world, twins)
        self._key = (0, -1)  # The seed and the number of the draw.
        self._task, self.closed = self._open(self._key), False
        self.single_observation_space, self.single_action_space = self._task.spaces()
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

        self._seeds = np.zeros(num_envs, dtype=np.int64)
        self._episodes = np.full(num_envs, -1)
        self._everyone = np.ones(num_envs, dtype=bool)
        self._ended: Mask | None = None
        self._started = False
        # Slots that restart alone never end together again, so all are cut short for a new draw.
        self._steps_per_draw = -1 if wait_for_reset else self.world.n_steps
        self._steps_left = -1

    @property
    def master(self) -> Master:
        return self._task.master

    @property
    def patient_names(self) -> tuple[str, ...]:
        return self.master.names

    @property
    def profile(self) -> Profile:
        return self.master.profile

    def reset(
        self,
        *,
        seed: int | Sequence[int | None] | None = None,
        options: dict[str, Any] | None = None,
    ) -> tuple[Observations, dict[str, Any]]:
        """Start new episodes: in all slots, or in those of `options["reset_mask"]`."""
        mask = reset_option(options, "reset_mask")
        which = np.array(self._everyone if mask is None else mask)
        if which.shape != (self.num_envs,) or which.dtype != bool:
            raise InputError(f"reset_mask must be a boolean array of {self.num_envs} values.")
        if not (self._started or which.all()):
            raise ResetNeeded("Reset every environment once before you pass a reset_mask.")
        if isinstance(seed, int | np.integer):
            super().reset(seed=int(seed))
            self._seeds[which], self._episodes[which] = int(seed) % 2**63, -1
        elif not self._started:
            self._seeds[:] = self.np_random.integers(2**63)
        if isinstance(seed, Sequence | np.ndarray):
            if len(seed) != self.num_envs:
                raise InputError(f"Give one seed, or a list of {self.num_envs}.")
            for slot, own in enumerate(seed):
                if own is not None and which[slot]:
                    self._seeds[slot], self._episodes[slot] = int(own) % 2**63, -1
        self._restart(which, is_reseeded=seed is not None)
        self._started = True
        observation, info = self._task.observe(), self._info(None)
        if units := self.master.units:
            texts = {name: np.full(self.num_envs, unit, object) for name, unit in units.items()}
            masks = {f"_{name}": self._everyone.copy() for name in units}
            info |= {"units": texts | masks, "_units": self._everyone.copy()}
        return observation, info

    def step(self, actions: Any) -> tuple[Observations, PerPatient, Mask, Mask, dict[str, Any]]:
        waiting = self._ended
        if not self._started or not (waiting is None or self._may_wait):
            raise ResetNeeded("Reset an environment before its first step, and after its episode.")
        acted = self._task.act(actions)
        self._steps_left -= 1
        if waiting is not None and self.autoreset_mode is AutoresetMode.NEXT_STEP:
            self._restart(waiting)
        observation, reward, terminated, truncated, cost = self._task.judge(*acted)
        if waiting is not None:
            slots = waiting.nonzero()
            reward[slots] = cost[slots] = 0.0
        if is_cut := self._steps_left == 0:
            truncated = ~terminated
        info = self._info(cost)

        if (self._task.ends or is_cut) and (ended := terminated | truncated).any():
            self._ended = ended
            self.master.active &= ~ended
            if self.autoreset_mode is AutoresetMode.SAME_STEP:
                final = np.full(self.num_envs, None, dtype=object)
                for slot in np.flatnonzero(ended):
                    final[slot] = observation[slot]
                masks = {name: ended for name in info if name.startswith("_")}
                last = {"final_obs": final, "final_info": info | masks}
                self._restart(ended)
                # Like the reward, the cost is that of the step, even where an episode has ended.
                observation, info = self._task.observe(), self._info(cost.copy())
                info |= last | {"_final_obs": ended.copy(), "_final_info": ended.copy()}
        return observation, reward, terminated, truncated, info

    def render(self) -> tuple[Any, ...] | None:
        """Return a frame for each of the first 16 slots."""
        return tuple(renderer.render() for renderer in self._renderers) or None

    def close_extras(self, **_: Any) -> None:
        self.master.close()
        for renderer in self._renderers:
            renderer.close()

    def _open(self, key: tuple[int, int]) -> Task:
        twins = self.settings.twins
        repeats, patients = np.divmod(np.arange(self.num_envs // twins), len(self.world.cohort))
        if self._lottery:
            return Task(self.settings, self._lottery.open(patients, key[0], key[1] + 1))
        master = Master(self.world, patients.repeat(twins), repeats.repeat(twins))
        return Task(self.settings, master)

    def _restart(self, which: Mask, *, is_reseeded: bool = False) -> None:
        """A master keeps its patients, so there is a new draw only when all slots start."""
        self._episodes[which.nonzero()] += 1
        if self._lottery and which.all():
            self._take((int(self._seeds[0]), 0 if is_reseeded else self._key[1] + 1))
            self._episodes[:] = self._episodes.max()  # Twins meet again.
            self._steps_left = self._steps_per_draw
        self._task.restart(which, self._seeds, self._episodes)
        if self._ended is not None:
            waiting = self._ended & ~which
            self._ended = waiting if waiting.any() else None

    def _info(self, cost: PerPatient | None) -> dict[str, Any]:
        if self._renderers:
            for slot, renderer in enumerate(self._renderers):
                renderer.note(self.master, slot)
        info = self._task.info(cost)
        for name in tuple(info):
            info["_" + name] = self._everyone.copy()
        return info
