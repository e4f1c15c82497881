"""The environments in the libraries that people train with, and policies back in a trial."""

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers
from numpy.testing import assert_allclose, assert_array_equal

import glucofmu
from pycontrol.learning.training import train
from pycontrol.plugins.observing import load_function
from pycontrol.plugins.registry import load_controller, spell_out

ID = "cosim:Glucose-v0"
SHORT = {"cohort": "child#001", "days": 0.25}  # 72 steps, unless 30 U/h ends them early.
STUCK = {"base": "random-meals", "faults": [{"kind": "stuck", "minute": 400, "duration_min": 200}]}
VIEW = """
def view(seen):
    return seen.history("cgm_mg_dl", 3) / 100 - 1, seen.insulin_on_board_u / seen.daily_dose_u
"""


def trial_mg_dl(controller, **settings):
    traces = glucofmu.run(controllers=[controller], workers=1, **settings).traces
    return traces.pivot(index="minute", columns="patient", values="plasma_glucose_mg_dl").to_numpy()


@pytest.mark.parametrize("rate_u_h", [0.5, 30.0])
def test_the_vec_env_steps_as_stable_baselines_own_does(rate_u_h):
    from stable_baselines3.common.env_util import make_vec_env

    ours, theirs = glucofmu.sb3_env(1, SHORT), make_vec_env(ID, 1, env_kwargs=SHORT)
    for env in (ours, theirs):
        env.seed(5)
    assert_array_equal(ours.reset(), theirs.reset())
    ends = []
    for _ in range(160):
        (*got, (info,)), (*wanted, (own,)) = (
            e.step(np.array([[rate_u_h]])) for e in (ours, theirs)
        )
        assert_array_equal(np.hstack([*map(np.ravel, got)]), np.hstack([*map(np.ravel, wanted)]))
        for key in own.keys() - {"episode"}:
            assert_array_equal(info.get(key, False), own[key])
        if got[2][0]:
            ends.append(info["TimeLimit.truncated"])
            assert [info["episode"][k] for k in "rl"] == pytest.approx(
                [own["episode"][k] for k in "rl"]
            )
    assert set(ends) == {rate_u_h < 30}


def test_a_model_on_a_users_function_doses_in_a_trial_as_in_training(tmp_path):
    from stable_baselines3 import PPO

    (tmp_path / "mine.py").write_text(VIEW)
    view, world = load_function("mine.py:view", tmp_path), {"cohort": "adults", "scenario": STUCK}
    options = {"observations": [view, "carbs_on_board_g"], "normalize": True, "guard": True}
    env = glucofmu.sb3_env(10, options | world | {"safety": True})
    model = PPO("MlpPolicy", env, n_steps=32, batch_size=160, learning_rate=0.001, seed=0).learn(
        320
    )
    model.save(path := tmp_path / "agent.zip")
    env.seed(0)
    observations, plasma = env.reset(), []
    for _ in range(287):
        observations, *_, infos = env.step(model.predict(observations, deterministic=True)[0])
        plasma.append([info["plasma_glucose_mg_dl"] for info in infos])

    spec = {"use": path, "options": {"observe": view}}
    assert_allclose(trial_mg_dl(spec, **world)[1:], plasma, atol=0.1)
    assert load_controller(*spell_out(spec)).actions == ("basal_u_h",)  # As `check` loads it.
    with pytest.raises(glucofmu.InputError, match=r"observe=FILE\.py:view"):
        load_controller(path)
    (tmp_path / "other.py").write_text(VIEW.replace("100", "120"))
    with pytest.raises(glucofmu.InputError, match="other values"):
        load_controller("agent.zip:observe=other.py:view", folder=tmp_path)


@pytest.mark.parametrize("algorithm", ["PPO", "DQN"])
def test_a_model_on_levels_doses_in_a_trial_as_in_training(algorithm, tmp_path):
    import stable_baselines3

    env = glucofmu.sb3_env(1, SHORT | {"observations": "averages", "actions": {"levels": 31}})
    model = getattr(stable_baselines3, algorithm)("MlpPolicy", env, seed=0)
    model.save(tmp_path / "agent.zip")
    env.seed(0)
    observations, plasma, is_over = env.reset(), [], False
    while not is_over:
        action = model.predict(observations, deterministic=True)[0]
        observations, _, (is_over,), (info,) = env.step(action)
        plasma.append(info["plasma_glucose_mg_dl"])
    trial = trial_mg_dl(tmp_path / "agent.zip", **SHORT)[1 : len(plasma), 0]
    assert_allclose(trial, plasma[:-1], rtol=1e-6)


def test_vec_normalize_on_a_functions_values_is_not_left_out_in_silence(tmp_path):
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import VecNormalize

    def view(seen):
        return seen.cgm_mg_dl

    env = VecNormalize(glucofmu.sb3_env(2, {"observations": view, "normalize": True}))
    PPO("MlpPolicy", env, n_steps=8, batch_size=16).learn(16).save(tmp_path / "a.zip")
    with pytest.raises(glucofmu.InputError, match="VecNormalize"):
        load_controller(tmp_path / "a.zip", {"observe": view})
    given = {"observe": view, "observation_mean": 140, "observation_variance": 100}
    assert load_controller(tmp_path / "a.zip", given).clip == 10


def test_vec_normalize_under_sac_shows_in_several_environments(tmp_path):
    from stable_baselines3 import SAC
    from stable_baselines3.common.vec_env import VecNormalize

    def view(seen):
        return seen.cgm_mg_dl, seen.insulin_on_board_u

    for name, wrap in (("plain.zip", lambda env: env), ("wrapped.zip", VecNormalize)):
        env = wrap(glucofmu.sb3_env(6, {"observations": view, "normalize": True}))
        SAC("MlpPolicy", env, buffer_size=100, seed=0).learn(60).save(tmp_path / name)
    assert load_controller(tmp_path / "plain.zip", {"observe": view}).mean is None
    with pytest.raises(glucofmu.InputError, match="VecNormalize"):
        load_controller(tmp_path / "wrapped.zip", {"observe": view})


def test_an_export_carries_the_observation_function(tmp_path):
    from stable_baselines3 import PPO

    (source := tmp_path / "mine.py").write_text(VIEW)
    options = {"observations": load_function(f"{source}:view"), "normalize": True}
    PPO("MlpPolicy", glucofmu.sb3_env(1, options), seed=0).save(tmp_path / "agent.zip")
    spec = f"{tmp_path / 'agent.zip'}:observe={source}:view"
    expected, fmu = trial_mg_dl(spec, **SHORT), glucofmu.export(spec, tmp_path / "agent.fmu").path
    source.unlink()
    assert_allclose(trial_mg_dl(fmu, **SHORT), expected, rtol=1e-6)


def test_our_policy_doses_in_a_trial_as_in_the_environment(tiny_recipe, tmp_path):
    from pycontrol.learning.ppo.controller import forward

    (tmp_path / "mine.py").write_text(VIEW)
    observe = f"{tmp_path / 'mine.py'}:view"
    recipe = tiny_recipe(
        observe=observe,
        more_observations=["cgm_mg_dl[2]"],
        observations={"carbs_min": [30]},
        actions={"meal_bolus": 0.7, "meal_range": 0.3},
        safety={"on_board_share": 0.2},
    )
    policy, world = train(recipe, tmp_path / "p").policy, {"cohort": "adults", "scenario": STUCK}
    envs = gymnasium.make_vec(
        ID, 10, **dict(recipe.interface((), load_function(observe))[0]), **world
    )
    observations, plasma = envs.reset(seed=0)[0], []
    for _ in range(287):
        actions = forward(recipe.network, policy.weights, observations.astype(float), None)
        observations, *_, info = envs.step(actions)
        plasma.append(info["plasma_glucose_mg_dl"])
    assert_allclose(trial_mg_dl(f"{policy.path}:observe={observe}", **world)[1:], plasma, rtol=1e-6)

    (tmp_path / "mine.py").write_text("raise SystemExit('The policy imported me.')")
    with pytest.raises(glucofmu.InputError, match="holds no code"):
        load_controller(policy.path)


@pytest.mark.parametrize("mode", [None, "SameStep", "Disabled"])
def test_torchrl_sees_true_ends_and_last_observations(mode):
    import torch
    from torchrl.envs import GymEnv, GymWrapper, check_env_specs

    options = SHORT | {"observations": ["minute_of_day"]}
    vector = mode and gymnasium.make_vec(ID, 2, autoreset_mode=mode, **options)
    env = GymWrapper(vector) if vector else GymEnv(ID, **options)
    check_env_specs(env)
    env.set_seed(0)
    rates = torch.tensor([[0.5], [30.0]]) if mode else torch.tensor([0.5])
    run = env.rollout(150, lambda *_: rates, break_when_any_done=False)
    after, clock = run["next"], run["observation"]
    assert torch.equal(after["observation"], clock + 5)  # Also where an episode ends.
    assert (clock[..., 1:, :][after["done"][..., :-1, :]] == 0).all()
    assert torch.equal(after["truncated"], (clock == 355) & ~after["terminated"])
    assert after["terminated"].any() == bool(mode)


@pytest.mark.parametrize("is_native", [False, True])
def test_cleanrls_wrappers_and_its_reading_of_info(is_native):
    def wrapped(env, kinds):
        env = kinds.ClipAction(kinds.RecordEpisodeStatistics(env))
        return kinds.NormalizeReward(kinds.NormalizeObservation(env))

    options = {"cohort": "adults", "days": 0.25, "normalize": True}
    if is_native:
        envs = wrapped(gymnasium.make_vec(ID, 2, **options), wrappers.vector)
    else:
        make = lambda: wrapped(gymnasium.make(ID, **options), wrappers)  # noqa: E731
        envs = gymnasium.vector.SyncVectorEnv([make] * 2, autoreset_mode="SameStep")
    envs.reset(seed=1)
    for action in np.random.default_rng(0).normal(-0.5, 0.5, (72, 2, 1)):
        observations, _, _, truncated, infos = envs.step(action)
    assert truncated.all()
    assert np.isfinite(observations).all()
    assert list(infos.get("final_info", infos)["episode"]["l"]) == [72, 72]


class Overdose:
    def start(self, profile, step_min):
        return None

    def step(self, state, observation):
        return state, glucofmu.Dose(99.0)


def test_a_data_set_holds_a_trials_runs_and_replays_in_its_environment(tmp_path, monkeypatch):
    import minari

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    (tmp_path / "lunch.toml").write_text("meals = [{ minute = 60, carbs_g = 50 }]")
    world = {"cohort": "adult#001,child#002", "days": 0.5, "scenario": tmp_path / "lunch.toml"}
    glucofmu.minari_dataset("glucose/hybrid-v0", "hybrid", world | {"seed": 3}, episodes=2)
    dataset = minari.load_dataset("glucose/hybrid-v0")
    assert (dataset.total_episodes, dataset.total_steps) == (4, 4 * 144)
    episode, (about,) = dataset[3], dataset.storage.get_episode_metadata([3])
    expected = trial_mg_dl("hybrid", seed=4, **world)[:, 1]
    assert_allclose(episode.infos["plasma_glucose_mg_dl"][:-1], expected, rtol=1e-6)
    assert (episode.truncations.argmax(), episode.terminations.any()) == (143, False)

    env = dataset.recover_environment()
    first = env.reset(seed=int(about["seed"]), options=about["options"])[0]
    seen, rewards, *_ = zip(*map(env.step, episode.actions), strict=True)
    assert_allclose([first, *seen], episode.observations, atol=1e-4)
    assert_allclose(rewards, episode.rewards, atol=1e-6)

    (failed,) = glucofmu.minari_dataset("overdose-v0", Overdose, SHORT)
    assert failed.terminations.argmax() == len(failed) - 1 < 71
    assert not failed.truncations.any()
    assert failed.actions.max() == 30
    for name, options, message in (
        ("overdose-v0", {}, "exists"),
        ("overdose", {}, "no Minari ID"),
        ("partial-v0", {"actions": "bolus_u"}, "gives basal_u_h"),
    ):
        with pytest.raises(glucofmu.InputError, match=message):
            glucofmu.minari_dataset(name, Overdose, SHORT | options)
    assert not (tmp_path / "partial-v0").exists()
