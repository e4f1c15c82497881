"""An environment with one patient: a cohort of one."""

from typing import Any

import numpy as np
from gymnasium import Env
from gymnasium.error import ResetNeeded
from numpy.typing import NDArray

from cosim.cohorts.cohort import Profile
from cosim.errors import InputError, suggest
from cosim.gym.picture import RENDER_MODES, Picture
from cosim.gym.task import Task, resolve

_EVERYONE = np.ones(1, dtype=bool)


class GlucoseEnv(Env[NDArray[np.float32], Any]):
    """Runs the cohort's first patient, or the one named in `reset(options={"patient": ...})`.

    With `rotate=True`, each episode takes the next patient. The other keywords are those of
    `cosim.gym.task.EnvSettings`.
    """

    metadata = {"render_modes": RENDER_MODES, "render_fps": 12}

    def __init__(
        self, *, rotate: bool = False, render_mode: str | None = None, **options: Any
    ) -> None:
        self._settings, self.world = resolve(options, slots=1)
        self.render_mode, self._rotate = render_mode, rotate
        self._picture = Picture(render_mode) if render_mode else None
        self._row, self._task = 0, self._open(0)
        self.observation_space = self._task.features.space
        self.action_space = self._task.action_space
        self._seed: int | None = None
        self._episode, self._running = -1, False

    @property
    def patient_name(self) -> str:
        return self.world.cohort.names[self._row]

    @property
    def profile(self) -> Profile:
        return self._task.master.profile

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[NDArray[np.float32], dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None or self._seed is None:
            self._seed = int(self.np_random.integers(2**63)) if seed is None else seed % 2**63
            self._episode = -1
        self._episode += 1
        names = self.world.cohort.names
        row = self._episode % len(names) if self._rotate else self._row
        if (name := (options or {}).get("patient")) is not None:
            if name not in names:
                raise InputError(f"The cohort has no patient '{name}'. {suggest(name, names)}")
            row = names.index(name)
        if row != self._row:
            self._task.master.close()
            self._row, self._task = row, self._open(row)
        self._task.master.restart(_EVERYONE, np.array([self._seed]), np.array([self._episode]))
        self._running = True
        return self._observe()

    def step(self, action: Any) -> tuple[NDArray[np.float32], float, bool, bool, dict[str, Any]]:
        if not self._running:
            raise ResetNeeded("Call reset() before the first step, and after an episode ends.")
        reward, terminated, truncated = (part.item() for part in self._task.act(action))
        self._running = not (terminated or truncated)
        observation, info = self._observe()
        return observation, reward, bool(terminated), bool(truncated), info

    def render(self) -> Any:
        return self._picture.render() if self._picture else None

    def close(self) -> None:
        self._task.master.close()
        if self._picture:
            self._picture.close()

    def _open(self, row: int) -> Task:
        return Task(self._settings, self.world, np.array([row]), np.array([0]))

    def _observe(self) -> tuple[NDArray[np.float32], dict[str, Any]]:
        if self._picture:
            self._picture.note(self._task.master)
        info = {"plasma_glucose_mg_dl": self._task.plasma_mg_dl.item()}
        return self._task.observe()[0], info
