"""An environment with one patient: a cohort of one."""

from typing import Any

import numpy as np
from gymnasium import Env
from gymnasium.error import ResetNeeded
from numpy.typing import NDArray

from cosim.arrays import PerPatient
from cosim.cohorts.cohort import Profile
from cosim.errors import InputError, suggest
from cosim.gym.draws import Lottery
from cosim.gym.rendering import RENDER_MODES, Renderer
from cosim.gym.task import Branching, Task, reset_option, resolve
from cosim.master.master import Master

_EVERYONE = np.ones(1, dtype=bool)


def _first_row(seed: int, size: int) -> int:
    """Seeds in a row take patients in a row. The hundreds shift them, for round seeds."""
    return seed if seed < size else seed + sum(map(int, str(seed // 100)))


class GlucoseEnv(Branching, Env[NDArray[np.float32], Any]):
    """Runs one patient of the cohort at a time.

    `reset(seed=s)` takes patient s, and larger seeds go round the cohort. Vector wrappers seed
    their copies with s, s + 1, ..., and so spread over it. `reset(options={"patient": name})`
    chooses one, who then stays. With `rotate=True`, each later episode takes the next patient. The
    other keywords are those of `cosim.gym.task.EnvSettings`.
    """

    metadata = {"render_modes": RENDER_MODES, "render_fps": 12}
    _EPISODE_STATE = ("_is_chosen", "_seed", "_episode", "_running")

    def __init__(
        self, *, rotate: bool = False, render_mode: str | None = None, **options: Any
    ) -> None:
        self.settings, self.world = resolve(options, slots=1)
        self.render_mode, self._rotate = render_mode, rotate
        self._renderers = [Renderer(render_mode)] if render_mode else []
        draw = self.settings.draw
        self._lottery = draw and Lottery(draw, self.world, twins=1)
        self._key = (0, 0, 0)  # The patient's row; with a lottery, also the seed and the episode.
        self._task = self._open(self._key)
        self.observation_space, self.action_space = self._task.spaces()
        self._seed: int | None = None
        self._episode, self._running, self._is_chosen = -1, False, False

    @property
    def patient_name(self) -> str:
        return self._task.master.names[0]

    @property
    def profile(self) -> Profile:
        return self._task.master.profile

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[NDArray[np.float32], dict[str, Any]]:
        name, names = reset_option(options, "patient"), self.world.cohort.names
        if name is not None and name not in names:
            raise InputError(f"The cohort has no patient '{name}'. {suggest(str(name), names)}")
        if name is not None and self.settings.draw and self.settings.draw.patient:
            raise InputError("Each episode draws its patient. Take 'patient' out of 'draw'.")
        super().reset(seed=seed)
        if seed is not None or self._seed is None:
            self._seed = int(self.np_random.integers(2**63)) if seed is None else seed % 2**63
            self._episode = -1
        self._episode += 1
        if name is not None:
            row, self._is_chosen = names.index(name), not self._rotate
        elif self._is_chosen:
            row = self._key[0]
        else:
            row = (_first_row(self._seed, len(names)) + self._episode * self._rotate) % len(names)
        self._take((row, self._seed, self._episode) if self._lottery else (row, 0, 0))
        self._task.restart(_EVERYONE, np.array([self._seed]), np.array([self._episode]))
        self._running = True
        observation, info = self._task.observe()[0], self._info(None)
        return observation, info | {"units": self.world.recorded} if self.settings.record else info

    def step(self, action: Any) -> tuple[NDArray[np.float32], float, bool, bool, dict[str, Any]]:
        if not self._running:
            raise ResetNeeded("Call reset() before the first step, and after an episode ends.")
        observation, reward, failed, is_over, cost = self._task.judge(*self._task.act(action))
        terminated, truncated = bool(failed[0]), bool(is_over[0])
        self._running = not (terminated or truncated)
        return observation[0], reward.item(), terminated, truncated, self._info(cost)

    def render(self) -> Any:
        return self._renderers[0].render() if self._renderers else None

    def close(self) -> None:
        self._task.master.close()
        for renderer in self._renderers:
            renderer.close()

    def _open(self, key: tuple[int, int, int]) -> Task:
        patients = np.array(key[:1])
        if self._lottery:
            return Task(self.settings, self._lottery.open(patients, *key[1:]))
        return Task(self.settings, Master(self.world, patients, np.array([0])))

    def _info(self, cost: PerPatient | None) -> dict[str, Any]:
        for renderer in self._renderers:
            renderer.note(self._task.master)
        info = self._task.info(cost)
        return {name: each.item() if each.ndim == 1 else each[0] for name, each in info.items()}
