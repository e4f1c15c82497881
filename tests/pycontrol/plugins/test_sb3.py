import base64
import io
import json
import pickle
import zipfile
from hashlib import sha256
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.wrappers import (
    NormalizeObservation,
    RescaleAction,
    RescaleObservation,
    TransformObservation,
)
from numpy.testing import assert_allclose
from stable_baselines3 import A2C, PPO, SAC, TD3
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from cosim.errors import InputError
from pycontrol.plugins.registry import load_controller, policy_of
from pycontrol.trials.evaluate import evaluate

WORLD = {
    "cohort": "adult#001",
    "days": 0.15,
    "pump": {"basal_step_u_h": 0, "basal_limit_u_h": 4},
    "scenario": {
        "base": "three-meals",
        "start": "06:00",
        "faults": [{"kind": "dropout", "minute": 30}],
    },
}


def make_env(**options):
    return gymnasium.make("cosim:Glucose-v0", **WORLD, **options)


def saved(folder, algorithm, env, **policy):
    """Save a model whose small random weights keep its actions off their bounds."""
    extra = {} if algorithm in (PPO, A2C) else {"buffer_size": 100}
    model = algorithm("MlpPolicy", env, policy_kwargs={"net_arch": [8, 8]} | policy, **extra)
    torch.manual_seed(0)
    for name, values in model.policy.named_parameters():
        values.data = 0.3 + 0 * values if "bias" in name else 0.03 * torch.randn_like(values)
    model.save(folder / "model.zip")
    return model, folder / "model.zip"


def assert_same_doses(env, predict, path, **options):
    observation, _ = env.reset(seed=0)
    glucose = []
    for _ in range(env.unwrapped.world.n_steps):
        observation, *_, info = env.step(predict(observation, deterministic=True)[0])
        glucose.append(info["plasma_glucose_mg_dl"])
    runs = evaluate(env.unwrapped.world, load_controller(path, options), keep_traces=True)
    assert np.ptp(runs.traces.signals["basal_u"]) > 0
    # Stable-Baselines3 computes in single precision.
    assert_allclose(runs.traces.signals["plasma_glucose_mg_dl"][1:, 0], glucose[:-1], atol=1e-3)


@pytest.mark.parametrize(
    ("algorithm", "policy"),
    [
        (PPO, {}),
        (A2C, {"activation_fn": torch.nn.ELU}),
        (SAC, {}),
        (TD3, {"activation_fn": torch.nn.SiLU}),
    ],
)
def test_a_saved_model_doses_as_it_does_in_its_environment(tmp_path, algorithm, policy):
    model, path = saved(tmp_path, algorithm, make_env(), **policy)
    assert_same_doses(make_env(), model.predict, path)


def as_released(env):
    """The first release's environment left no note of its settings on its spaces."""
    for space in (env.action_space, env.observation_space):
        del space.glucofmu
    return env


def test_the_settings_of_the_environment_come_from_the_archive(tmp_path):
    env = make_env(observations=["cgm_missed", "cgm_mg_dl"], actions=["bolus_u", "basal_u_h"])
    model, path = saved(tmp_path, PPO, env)
    assert_same_doses(env, model.predict, path)
    saved(tmp_path, PPO, make_env(step_min=15))
    assert load_controller(path).needs.step_min == 15
    named = {"name": "model", "sha256": sha256(path.read_bytes()).hexdigest()}
    assert policy_of(load_controller(f"safe:{path}")) == named
    with pytest.raises(InputError, match="trained with step_min = 15"):
        load_controller(path, {"step_min": 5})


@pytest.mark.parametrize("high", [1, 2, 100])
@pytest.mark.parametrize("made", [as_released, lambda env: env], ids=["released", "noted"])
def test_rescaled_actions_are_refused_until_their_dose_is_given(tmp_path, made, high):
    env = RescaleAction(made(make_env()), np.float32(0), np.float32(high))
    model, path = saved(tmp_path, PPO, env)
    with pytest.raises(InputError, match="Give action_high"):
        evaluate(env.unwrapped.world, f"safe:{path}")
    assert_same_doses(env, model.predict, path, action_high=4)


def test_a_released_model_runs_on_the_pump_that_it_was_trained_on(tmp_path):
    model, path = saved(tmp_path, PPO, as_released(make_env()))
    assert_same_doses(make_env(), model.predict, path)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda env: TransformObservation(env, lambda seen: seen / 100, env.observation_space),
        lambda env: RescaleObservation(env, np.float32(0), np.float32(1)),
        lambda env: VecNormalize(DummyVecEnv([lambda: env]), clip_obs=100),
        lambda env: VecFrameStack(DummyVecEnv([lambda: env]), 2),
        NormalizeObservation,
    ],
)
def test_changed_observations_are_refused(tmp_path, wrap):
    model, path = saved(tmp_path, A2C, wrap(make_env()))
    model.learn(5).save(path)
    with pytest.raises(InputError, match="observations"):
        load_controller(path)


def test_normalize_observation_is_repeated_without_clipping(tmp_path):
    env = NormalizeObservation(make_env())
    env.update_running_mean = False  # With a mean of 0 and a variance of 1, glucose is far over 10.
    model, path = saved(tmp_path, PPO, env)
    assert_same_doses(env, model.predict, path, observation_mean=0, observation_variance=1)


def test_other_spaces_of_a_released_model_must_be_named_and_then_match(tmp_path):
    names = {"observations": ["cgm_missed", "basal_u_h"], "actions": ["glucagon_ug", "basal_u_h"]}
    env = RescaleAction(as_released(make_env(**names)), np.float32(-1), np.float32(1))
    model, path = saved(tmp_path, SAC, env)
    with pytest.raises(InputError, match="trained with 2 observations, not 5"):
        load_controller(path)
    with pytest.raises(InputError, match="bounds differ"):
        load_controller(path, names | {"observations": ["basal_u_h", "cgm_missed"]})
    with pytest.raises(InputError, match="Give action_high"):
        load_controller(path, names)
    assert_same_doses(env, model.predict, path, **names, action_high=[3000, 4])


@pytest.mark.parametrize("algorithm", [A2C, SAC])
def test_training_under_vec_normalize_is_noticed_and_can_be_repeated(tmp_path, algorithm):
    for env in (make_env(), VecNormalize(DummyVecEnv([make_env]), norm_obs=False)):
        model, path = saved(tmp_path, algorithm, env)
        model.learn(5).save(path)
        assert_same_doses(make_env(), model.predict, path)

    normalized = VecNormalize(DummyVecEnv([make_env]))
    model, path = saved(tmp_path, algorithm, normalized)
    model.learn(5).save(path)
    with pytest.raises(InputError, match="under VecNormalize"):
        load_controller(path)
    assert_same_doses(
        make_env(),
        lambda seen, **how: model.predict(normalized.normalize_obs(seen), **how),
        path,
        observation_mean=normalized.obs_rms.mean.tolist(),
        observation_variance=normalized.obs_rms.var.tolist(),
    )


class Marker:
    """Unpickling it makes a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def rewrite(path, name, change):
    with zipfile.ZipFile(path) as archive:
        members = {each: archive.read(each) for each in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for each, content in members.items():
            archive.writestr(each, change(content) if each == name else content)


def test_no_pickle_in_the_archive_is_run(tmp_path):
    model, path = saved(tmp_path, A2C, make_env())
    model.learn(5).save(path)
    marker, weights = Marker(tmp_path / "ran"), io.BytesIO()

    def marked(entry):
        if not (isinstance(entry, dict) and ":serialized:" in entry):
            return entry
        both = pickle.dumps(marker, 0).removesuffix(b".") + base64.b64decode(entry[":serialized:"])
        return entry | {":serialized:": base64.b64encode(both).decode()}

    def with_markers(content):
        return json.dumps({key: marked(entry) for key, entry in json.loads(content).items()})

    rewrite(path, "data", with_markers)
    assert load_controller(path).actions == ("basal_u_h",)
    torch.save({"action_net.weight": marker}, weights)
    rewrite(path, "policy.pth", lambda _: weights.getvalue())
    with pytest.raises(InputError, match="never run"):
        load_controller(path)
    assert not marker.path.exists()


def test_what_cannot_be_rebuilt_is_refused(tmp_path):
    _, path = saved(tmp_path, PPO, make_env(), activation_fn=torch.nn.Mish)
    with pytest.raises(InputError, match="activation Mish"):
        load_controller(path)
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(InputError, match=r"model\.zip is not a model"):
        load_controller(path)


def test_a_model_of_over_a_thousand_observations_is_read(tmp_path):
    env = make_env(
        observations=[
            f"{name}[288]" for name in ("cgm_mg_dl", "basal_u_h", "insulin_u", "announced_carbs_g")
        ]
    )
    with np.printoptions(precision=0):
        model, path = saved(tmp_path, PPO, env)
    assert_same_doses(env, model.predict, path)
