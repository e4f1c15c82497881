"""A day through Gymnasium. It uses only the public interface, so it can time another checkout.

As a script it takes a model and a number of patients, and prints the median of three days.
"""

import json
import sys
import time
from collections.abc import Callable
from statistics import median
from typing import Any

import gymnasium
import numpy as np

_STEPS = 288


def vector_day(slots: int, *, staggered: bool = False, **options: Any) -> Callable[[], None]:
    """With `staggered`, episodes run on from day to day, and some end at every step."""
    env: Any = gymnasium.make_vec("cosim:Glucose-v0", slots, **options)
    doses = _changing_doses(env, env.unwrapped.profile.basal_u_h[:, None])
    if staggered:
        env.reset(seed=0)
        for step, dose in enumerate(doses):
            env.step(dose)
            env.reset(options={"reset_mask": np.arange(slots) % _STEPS == step})
    return _day(env, doses, resets=not staggered)


def single_day() -> Callable[[], None]:
    env = gymnasium.make("cosim:Glucose-v0", cohort="adult#001")
    return _day(env, _changing_doses(env, np.ones(1)), resets=True)


def _changing_doses(env: Any, basal_u_h: np.ndarray) -> list[np.ndarray]:
    factors = np.random.default_rng(0).uniform(0.5, 1.5, (16, *basal_u_h.shape))
    return list((basal_u_h * factors).astype(env.action_space.dtype)) * (_STEPS // len(factors))


def _day(env: Any, doses: list[np.ndarray], *, resets: bool) -> Callable[[], None]:
    def day() -> None:
        if resets:
            env.reset(seed=0)
        for dose in doses:
            env.step(dose)

    return day


if __name__ == "__main__":
    work, clocks = vector_day(int(sys.argv[2]), model=sys.argv[1]), []
    for _ in range(4):
        work()
        clocks.append((time.process_time(), time.perf_counter()))
    cpu_s, wall_s = map(median, np.diff(clocks, axis=0).T)
    print(json.dumps({"cpu_s": cpu_s, "wall_s": wall_s}))
