"""Stable-Baselines3's `VecEnv`, over the native vector environment."""

import time
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices, VecEnvStepReturn

from cosim.errors import InputError


class Sb3VecEnv(VecEnv):
    """`envs` is the vector environment. Like `Monitor`, it reports each finished episode."""

    def __init__(self, env_id: str, num_envs: int, **options: Any) -> None:
        if "autoreset_mode" in options:
            raise InputError("Stable-Baselines3 resets in the same step. Remove 'autoreset_mode'.")
        self.envs: Any = gymnasium.make_vec(
            env_id, num_envs, autoreset_mode=AutoresetMode.SAME_STEP, **options
        )
        super().__init__(
            num_envs, self.envs.single_observation_space, self.envs.single_action_space
        )
        self._returns, self._lengths = np.zeros(num_envs), np.zeros(num_envs, dtype=np.int64)
        self._began_s = time.monotonic()

    def reset(self) -> np.ndarray:
        if any(self._options):
            raise InputError("This environment's reset has no options. Use 'cohort' or 'draw'.")
        # One seed serves all slots, whose streams are keyed by their patients, as in a trial.
        observations, info = self.envs.reset(seed=self._seeds[0])
        self._reset_seeds()
        self._returns[:] = self._lengths[:] = 0
        self.reset_infos = _by_slot(info)
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, terminated, truncated, info = self.envs.step(self._actions)
        self._returns += rewards
        self._lengths += 1
        dones, infos = terminated | truncated, _by_slot(info.get("final_info", info))
        starts = _by_slot(info) if dones.any() else []
        for slot in np.flatnonzero(dones).tolist():
            self.reset_infos[slot] = starts[slot]
            infos[slot]["terminal_observation"] = info["final_obs"][slot]
            infos[slot]["TimeLimit.truncated"] = bool(truncated[slot])
            infos[slot]["episode"] = {
                "r": float(self._returns[slot]),
                "l": int(self._lengths[slot]),
                "t": time.monotonic() - self._began_s,
            }
        self._returns[dones] = self._lengths[dones] = 0
        return observations, rewards.astype(np.float32), dones, infos

    def close(self) -> None:
        self.envs.close()

    def get_images(self) -> list[Any]:
        return list(self.envs.render() or ())

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        slots = self._get_indices(indices)
        if attr_name == "patient_name":
            return [self.envs.patient_names[slot] for slot in slots]
        return [getattr(self.envs, attr_name) for _ in slots]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        setattr(self._whole(indices), attr_name, value)

    def env_method(
        self, method_name: str, *arguments: Any, indices: VecEnvIndices = None, **keywords: Any
    ) -> list[Any]:
        return [getattr(self._whole(indices), method_name)(*arguments, **keywords)] * self.num_envs

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        return [wrapper_class is Monitor for _ in self._get_indices(indices)]

    def _whole(self, indices: VecEnvIndices) -> Any:
        if len(set(self._get_indices(indices))) < self.num_envs:
            raise InputError("All slots are one environment, so leave 'indices' out.")
        return self.envs


def _by_slot(info: dict[str, Any]) -> list[dict[str, Any]]:
    infos: list[dict[str, Any]] = [{} for _ in info["cost"]]
    for name, values in info.items():
        if f"_{name}" in info and name not in ("units", "final_obs", "final_info"):
            for own, value in zip(
                infos, values.tolist() if values.ndim == 1 else values, strict=True
            ):
                own[name] = value
    return infos
