"""Scores the general PPO policy, trains on several seeds, and races Stable-Baselines3's PPO.

    python benchmarks/ppo.py general [POLICY]
    python benchmarks/ppo.py seeds RECIPE OUT [SEED ...]
    python benchmarks/ppo.py race [TIR]

In the race both learn from the same environment, with the same features, actions and reward, on
one thread. Stable-Baselines3 gets our network, batch sizes and discount. Evaluation is not timed.
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

import glucofmu
from cosim.master.setup import Setup
from pycontrol.learning.evaluation import held_out_outcomes
from pycontrol.learning.policy import Policy, load_policy
from pycontrol.learning.ppo.learner import PpoLearner
from pycontrol.learning.recipe import load_recipe
from pycontrol.learning.training import resolve_worlds, train
from pycontrol.trials.evaluate import evaluate

TEST_SEED = 2024
FIGURES = ["tir", "tbr70", "tbr54", "failed"]
RACE_WORLD = {"cohort": "sample:2000", "scenario": "random-meals"}
PATIENCE = 5  # Stable-Baselines3 is stopped at this many times our time.


def general(policy: str) -> None:
    controllers = {"pid": "pid", "ppo": load_policy(policy).controller()}
    for model, cohort, repeats in (
        ("uva-padova", "all", 10),
        ("hovorka", "sample:100", 1),
        ("bergman", "sample:100", 1),
    ):
        world = Setup(model=model, cohort=cohort, days=7, seed=TEST_SEED).resolve()
        for name, controller in controllers.items():
            runs = evaluate(world, controller, repeats=repeats).outcomes
            print(f"{model:17}{name}", *(f"{key} {runs[key].mean():.2f}" for key in FIGURES))


def seeds(recipe: str, out: Path, chosen: list[int]) -> None:
    for seed in chosen:
        path = out / f"{recipe}-{seed}.safetensors"
        if not path.exists():
            train(load_recipe(recipe, {"seed": seed}), path)
        last = Policy.read(path).description.training
        print(
            f"seed {seed}: tir {last['tir']:.2f}, tbr70 {last['tbr70']:.2f}, {last['cpu_s']:.0f} "
            f"CPU-s, {last['steps'] / last['cpu_s']:,.0f} steps per CPU-s"
        )


def peer_env(recipe, worlds) -> VecEnv:
    """Twins and the informed critic are of no use to Stable-Baselines3."""
    draw = {key: getattr(recipe, key) for key in ("start_spread_min", "profile_error")}
    options = worlds[0].setup.model_dump(exclude_unset=True) | dict(recipe.interface((), None)[0])
    options |= {"reward": recipe.reward, "draw": {"patient": True, **draw}}
    return glucofmu.sb3_env(recipe.learning.num_envs, options)


class Peer:
    def __init__(self, recipe, worlds, policy: Policy) -> None:
        learning, self._policy = recipe.learning, policy
        self._batch = learning.num_envs * learning.n_steps
        self._model = PPO(
            "MlpPolicy",
            VecNormalize(peer_env(recipe, worlds), norm_obs=False, gamma=learning.gamma),
            learning_rate=1e-3,
            n_steps=learning.n_steps,
            batch_size=self._batch // learning.num_minibatches,
            n_epochs=4,
            gamma=learning.gamma,
            policy_kwargs={
                "net_arch": {"pi": list(recipe.network.hidden), "vf": list(recipe.critic.hidden)},
                "activation_fn": torch.nn.ReLU,
                "log_std_init": float(np.log(learning.action_std[0])),
            },
            seed=0,
            device="cpu",
        )

    def advance(self) -> None:
        self._model.learn(self._batch, reset_num_timesteps=False)

    def policy(self) -> Policy:
        """The networks are alike, so its weights run in our controller."""
        own = self._model.policy
        for index, layer in enumerate([*own.mlp_extractor.policy_net[::2], own.action_net]):
            for name, tensor in layer.state_dict().items():
                self._policy.weights[f"dense.{index}.{name}"] = tensor.numpy()
        return self._policy


def seconds_until(is_good: Callable[[Policy, float], bool], learner, limit_s: float) -> float:
    total_s, next_check_s = 0.0, 3.0
    while total_s < limit_s:
        total_s -= time.process_time()
        learner.advance()
        total_s += time.process_time()
        if total_s >= min(next_check_s, limit_s):
            if is_good(learner.policy(), total_s):
                return total_s
            next_check_s = max(total_s + 2, 1.2 * total_s)
    return np.inf


def race(tir: float) -> None:
    recipe = load_recipe("ppo-general", {"evaluation": {"runs": 40, "days": 3}}, RACE_WORLD)
    worlds, trials = resolve_worlds(recipe)

    def is_good(policy: Policy, spent_s: float) -> bool:
        means = held_out_outcomes(policy.controller(), trials, recipe.evaluation, TEST_SEED)
        print(f"  {spent_s:4.0f} s: tir {means['tir']:.1f}, tbr70 {means['tbr70']:.2f}", flush=True)
        return means["tir"] >= tir and means["tbr70"] < 1

    torch.set_num_threads(1)
    PpoLearner(recipe, worlds).advance()  # Compiles the kernels, for both.
    torch.manual_seed(0)
    ours = PpoLearner(recipe, worlds)
    ours_s = seconds_until(is_good, ours, 300)
    print(f"glucofmu: {ours_s:.0f} CPU-s")
    limit_s = PATIENCE * min(ours_s, 300)
    peer_s = seconds_until(is_good, Peer(recipe, worlds, ours.policy()), limit_s)
    print(
        f"Stable-Baselines3: {'not within ' * (peer_s > limit_s)}{min(peer_s, limit_s):.0f} CPU-s"
    )


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["general", *policy]:
            general(policy[0] if policy else "ppo-everyday")
        case ["seeds", recipe, out, *chosen]:
            seeds(recipe, Path(out), [int(seed) for seed in chosen] or [0, 1, 2])
        case ["race", *tir]:
            race(float(tir[0]) if tir else 80.0)
        case _:
            sys.exit(__doc__)
