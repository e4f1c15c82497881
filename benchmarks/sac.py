"""Trains `sac-ilc` on several seeds, and races our SAC against Stable-Baselines3's.

    python benchmarks/sac.py seeds OUT [SEED ...]
    python benchmarks/sac.py race [TIR]

In the race both learn from the same stream of patients, with the same features and reward, on one
thread. Stable-Baselines3 has one discount for all transitions, so its buffer here hands it each
transition's own. Evaluation is not timed.
"""

import sys
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import numpy as np
import torch
from gymnasium import Env
from gymnasium.spaces import Box
from stable_baselines3 import SAC
from stable_baselines3.common.logger import Logger

from cosim.master.setup import Setup
from pycontrol.learning.evaluation import training_seed
from pycontrol.learning.policy import Policy
from pycontrol.learning.recipe import load_recipe
from pycontrol.learning.sac.learner import SacLearner, experience
from pycontrol.learning.training import train
from pycontrol.trials.evaluate import evaluate

TEST_SEED = 2024
FIGURES = ["tir", "tbr70", "boluses_day"]
CHECK_EVERY_S = 4.0
PATIENCE = 3  # Stable-Baselines3 is stopped at this many times our time.


def seeds(out: Path, chosen: list[int]) -> None:
    cases = [("mdi-adults", f"mdi-{letter}", 20) for letter in "abc"]
    cases.append(("sample:200:adults", "mdi-miscounted", 1))
    for seed in chosen:
        path = out / f"sac-ilc-{seed}.safetensors"
        if not path.exists():
            train(load_recipe("sac-ilc", {"seed": seed}), path)
        policy = Policy.read(path)
        print(f"seed {seed}: {policy.description.training['cpu_s']:.0f} CPU-s")
        for cohort, scenario, repeats in cases:
            world = Setup(cohort=cohort, scenario=scenario, seed=TEST_SEED).resolve()
            means = evaluate(world, policy.controller(), repeats=repeats).outcomes[FIGURES].mean()
            print(f"  {scenario:15}", *(f"{name} {means[name]:.2f}" for name in FIGURES))


class Peer:
    """Stable-Baselines3's SAC, fed from our episodes."""

    def __init__(self, recipe, worlds, settings: dict, decisions_per_update: float) -> None:
        self._decisions_per_update, self._warm_up = decisions_per_update, recipe.learning_starts
        self._controller = SacLearner(recipe, worlds).policy().controller()
        spaces = Env()
        n_features = len(self._controller._layers[0][0])
        spaces.observation_space = Box(-5, 5, (n_features,))
        spaces.action_space = Box(-1, 1, (1,))
        self._model = SAC("MlpPolicy", spaces, gamma=1.0, seed=0, device="cpu", **settings)
        self._model.set_logger(Logger(None, []))
        self._stream = experience(recipe, worlds, training_seed(0), self._act)

    def _act(self, features, deterministic=False):
        return self._model.predict(features, deterministic=deterministic)[0][:, 0]

    def advance(self) -> None:
        new, buffer = next(self._stream), self._model.replay_buffer
        rows = (buffer.pos + np.arange(len(new.actions))) % buffer.buffer_size
        buffer.observations[rows, 0] = new.observations
        buffer.next_observations[rows, 0] = new.next_observations
        buffer.actions[rows, 0, 0], buffer.rewards[rows, 0] = new.actions, new.rewards
        buffer.dones[rows, 0] = 1 - new.discounts  # Its target has (1 - done) x gamma.
        buffer.full |= buffer.pos + len(rows) >= buffer.buffer_size
        buffer.pos = (buffer.pos + len(rows)) % buffer.buffer_size
        if buffer.size() >= self._warm_up and (n := int(len(rows) / self._decisions_per_update)):
            self._model.train(n, self._model.batch_size)

    def controller(self):
        self._controller.act = lambda features: self._act(features, True).astype(float)
        return self._controller


def time_to(tir: float, advance: Callable, controller: Callable, limit_s: float) -> float:
    """Return the CPU time until scenario B is `tir` in range with under 1% low, or infinity."""
    world = Setup(cohort="mdi-adults", scenario="mdi-b", seed=TEST_SEED).resolve()
    spent_s = checked_s = 0.0
    while spent_s < limit_s:
        began = time.process_time()
        advance()
        spent_s += time.process_time() - began
        if spent_s - checked_s >= max(CHECK_EVERY_S, spent_s / 10):
            means = evaluate(world, controller(), repeats=6).outcomes[FIGURES].mean()
            print(f"  {spent_s:4.0f} s: tir {means['tir']:.1f}, tbr70 {means['tbr70']:.2f}")
            if means["tir"] >= tir and means["tbr70"] < 1:
                return spent_s
            checked_s = spent_s
    return np.inf


def race(tir: float) -> None:
    recipe = load_recipe("sac-ilc")
    worlds = [setup.resolve() for setup in recipe.worlds]
    torch.set_num_threads(1)
    with closing(SacLearner(recipe, worlds)) as warming:
        warming.advance()  # Compiles the kernels, for both.
    torch.manual_seed(0)
    ours = SacLearner(recipe, worlds)
    ours_s = time_to(tir, ours.advance, lambda: ours.policy().controller(), 300)
    print(f"glucofmu: {ours_s:.0f} s")

    matched = {
        "learning_rate": recipe.learning_rate,
        "batch_size": recipe.batch_size,
        "tau": recipe.tau,
        "ent_coef": f"auto_{recipe.ent_coef_init}",
        "target_entropy": recipe.target_entropy,
        "policy_kwargs": {"net_arch": list(recipe.hidden)},
    }
    for name, settings in (("its defaults", {}), ("our settings", matched)):
        peer = Peer(recipe, worlds, settings, recipe.decisions_per_update)
        limit_s = PATIENCE * min(ours_s, 300)
        peer_s = time_to(tir, peer.advance, peer.controller, limit_s)
        result = f"{peer_s:.0f} s" if peer_s < np.inf else f"not reached in {limit_s:.0f} s"
        print(f"Stable-Baselines3 with {name}: {result}")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["seeds", out, *chosen]:
            seeds(Path(out), [int(seed) for seed in chosen] or [0, 1, 2])
        case ["race", *tir]:
            race(float(tir[0]) if tir else 96.0)
        case _:
            sys.exit(__doc__)
