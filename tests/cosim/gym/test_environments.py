import warnings
from contextlib import closing

import gymnasium
import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from gymnasium.utils.env_checker import check_env, data_equivalence
from gymnasium.vector import AutoresetMode
from gymnasium.wrappers.vector import RecordEpisodeStatistics
from numpy.testing import assert_allclose, assert_array_equal

from cosim.errors import InputError
from cosim.gym.features import FEATURES
from cosim.gym.rewards import Scale
from cosim.gym.single import GlucoseEnv
from cosim.master.signals import Dose
from tests.cosim.loop import signals
from tests.cosim.master.test_snapshots import COPIERS

ID = "cosim:Glucose-v0"
REWARDS = {kind: Scale(kind=kind) for kind in ("risk", "in-range", "magni")}


def episode(env, seed=None, rate_u_h=1.0):
    rows, ended = [env.reset(seed=seed)[0]], False
    while not ended:
        observation, _, terminated, truncated, _ = env.step([rate_u_h])
        rows.append(observation)
        ended = terminated or truncated
    return np.array(rows)


def test_gymnasium_finds_no_fault_but_the_scale_of_actions():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        check_env(gymnasium.make(ID).unwrapped)
    assert all("normalized" in str(warning.message) for warning in caught)


def test_stable_baselines_trains_on_the_environment_as_it_is():
    from stable_baselines3 import PPO

    agent = PPO("MlpPolicy", gymnasium.make(ID), n_steps=300, batch_size=100, n_epochs=1, seed=0)
    before = agent.policy.parameters_to_vector()
    after = agent.learn(600).policy.parameters_to_vector()
    assert np.isfinite(after).all()
    assert (after != before).any()


def test_a_seed_repeats_exactly_and_each_later_reset_is_a_new_day():
    env = gymnasium.make(ID, cohort="adolescent#001")
    first, second = episode(env, 1), episode(env)
    assert len(first) == 289
    assert_array_equal(episode(env, 1), first)
    assert_array_equal(episode(env), second)
    for other in (second, episode(env, 2), episode(gymnasium.make(env.spec))):
        assert (other[:, 2] != first[:, 2]).any()


def test_a_scenario_of_ones_own_is_kept_through_resets():
    env = gymnasium.make(ID, scenario={"meals": []})
    assert [episode(env)[:, 2].sum() for _ in range(3)] == [0, 0, 0]


def test_slots_are_patients_then_repeats_and_match_a_trial_and_the_single_environment():
    envs = gymnasium.make_vec(ID, num_envs=20, cohort="adults")
    rows = [envs.reset(seed=3)[0], *(envs.step(np.full((20, 1), 2.0))[0] for _ in range(287))]
    trial = signals(lambda *_: Dose(2.0), cohort="adults", repeats=2, seed=3)

    assert_array_equal(np.array(rows)[..., 0], trial["cgm_mg_dl"])
    assert_allclose(np.array(rows)[..., 2], trial["announced_carbs_g"], rtol=1e-6)
    assert_array_equal(
        np.array(rows)[:, 3], episode(gymnasium.make(ID, cohort="adults"), 3, 2.0)[:288]
    )


@pytest.mark.parametrize("mode", [AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP])
@pytest.mark.parametrize("rate_u_h", [0.5, 30.0])
def test_autoreset_is_that_of_gymnasiums_own_vector_environment(mode, rate_u_h):
    options = {"cohort": "child#001", "days": 0.25, "observations": list(FEATURES)}
    ours = gymnasium.make_vec(ID, 1, autoreset_mode=mode, **options)
    theirs = gymnasium.make_vec(ID, 1, "sync", {"autoreset_mode": mode}, **options)
    assert_array_equal(ours.reset(seed=5)[0], theirs.reset(seed=5)[0])
    ends = np.zeros(2)
    for _ in range(160):
        *got, info = ours.step(np.array([[rate_u_h]]))
        *expected, their_info = theirs.step(np.array([[rate_u_h]]))
        for part, their_part in zip(got, expected, strict=True):
            assert_array_equal(part, their_part)
        assert info.keys() == their_info.keys()
        if "final_obs" in info:
            assert_array_equal(info["final_obs"][0], their_info["final_obs"][0])
        ends += np.ravel(got[2:])
    assert list(ends > 0) == [rate_u_h == 30, rate_u_h != 30]


def test_one_slots_end_leaves_the_others_alone():
    def last_slot(first_rate_u_h):
        envs = RecordEpisodeStatistics(gymnasium.make_vec(ID, 2, cohort="adult#001"))
        envs.reset(seed=0)
        steps = [envs.step([first_rate_u_h, 1.5]) for _ in range(288)]
        return [step[0][1] for step in steps], sum(step[2][0] for step in steps), steps[-1][4]

    (calm, no_failures, _), (beside_failures, failures, info) = last_slot(1.5), last_slot(30)
    assert (no_failures, failures > 1, info["episode"]["l"][1]) == (0, True, 288)
    assert_array_equal(beside_failures, calm)


def test_without_autoreset_a_mask_restarts_only_its_slots():
    envs = gymnasium.make_vec(ID, 2, autoreset_mode="Disabled", days=10 / 1440)
    envs.reset(seed=0)
    before = envs.step([1, 1])[0]
    after, _ = envs.reset(options={"reset_mask": np.array([True, False])})
    assert_array_equal(after[1], before[1])
    assert_array_equal(envs.step([1, 1])[3], [False, True])
    with pytest.raises(ResetNeeded):
        envs.step([1, 1])


def test_a_missed_reading_holds_the_last_and_is_flagged():
    scenario = {"faults": [{"kind": "dropout", "minute": 10, "duration_min": 10}]}
    names = ["cgm_mg_dl", "cgm_missed", "cgm_trend_mg_dl_min", "insulin_u", "minute_of_day"]
    rows = episode(gymnasium.make(ID, scenario=scenario, observations=names), 0, 1.2)[:6]
    assert_array_equal(rows[:, 1], [0, 0, 1, 1, 0, 0])
    assert_array_equal(rows[2:4, 0], rows[1, 0])
    assert_allclose(rows[:, 2], np.diff(rows[:, 0], prepend=0) / 5 * [0, 1, 0, 0, 0, 1])
    assert_allclose(rows[1:, 3:], [[0.1, minute] for minute in range(5, 30, 5)])


def test_rewards_follow_their_published_scales():
    glucose = np.array([54, 70, 112.517, 180, 250])
    assert_allclose(
        100 * (1 - REWARDS["risk"].score(glucose)), [18.461, 7.755, 0, 7.729, 22.436], atol=1e-3
    )
    assert_array_equal(REWARDS["in-range"].score(glucose), [0, 1, 1, 1, 0])
    assert REWARDS["magni"].score(np.array([np.exp(3.7932 ** (1 / 0.8353))])) > -1e-5


@pytest.mark.parametrize("reward", REWARDS)
def test_ending_an_episode_early_never_pays(reward):
    envs = gymnasium.make_vec(ID, 2, cohort="child#002", reward=reward, days=0.5)
    envs.reset(seed=0)
    total, running = np.zeros(2), np.ones(2, dtype=bool)
    for _ in range(144):
        _, rewards, terminated, *_ = envs.step([30, 0.6])
        total += rewards * running
        running &= ~terminated
    assert list(running) == [False, True]
    assert total[0] < total[1]


def test_own_rewards_more_actions_and_other_patients():
    env = gymnasium.make(
        ID,
        actions=["bolus_u", "long_acting_u"],
        therapy="pens",
        reward=lambda plasma, observation: observation.delivered_long_acting_u,
        rotate=True,
    )
    names = [env.reset(seed=seed) and env.unwrapped.patient_name for seed in (0, None)]
    env.reset(options={"patient": "adult#004"})
    assert [*names, env.unwrapped.patient_name] == ["adolescent#001", "adolescent#002", "adult#004"]
    assert env.step([1.0, 19.6])[1] == 20


@pytest.mark.parametrize("action", [[-1.0], [np.nan], [1.0, 2.0], ["a lot"], None])
def test_a_bad_action_is_refused(action):
    env = gymnasium.make(ID).unwrapped
    env.reset()
    with pytest.raises(InputError):
        env.step(action)


def test_a_misspelt_option_gets_a_suggestion():
    with pytest.raises(InputError, match="mean 'scenario'"):
        gymnasium.make_vec(ID, senario="fasting")


def test_a_picture_shows_the_episode_as_it_goes():
    env = gymnasium.make(ID, render_mode="rgb_array")
    env.reset(seed=0)
    empty = env.render()
    for _ in range(100):
        env.step([1.0])
    assert (empty.shape, empty.dtype) == ((480, 800, 3), np.uint8)
    assert (env.render() != empty).any()


@pytest.mark.parametrize(("limit", "steps"), [(7, 7), (100, 72), (-1, 72)])
def test_a_step_limit_only_shortens_an_episode_as_in_gymnasiums_own_vectors(limit, steps):
    for mode in ("vector_entry_point", "sync"):
        envs = gymnasium.make_vec(ID, 2, mode, max_episode_steps=limit, days=0.25)
        envs.reset(seed=0)
        truncated = [envs.step(np.ones((2, 1), np.float32))[3].all() for _ in range(steps)]
        assert truncated == [False] * (steps - 1) + [True]


ADULTS = [f"adult#{number:03}" for number in range(1, 11)]


@pytest.mark.parametrize(("mode", "count"), [("sync", 10), ("async", 2)])
def test_gymnasiums_own_vectors_spread_over_the_cohort(mode, count):
    with closing(gymnasium.make_vec(ID, count, mode, cohort="adults")) as envs:
        envs.reset(seed=0)
        assert list(envs.get_attr("patient_name")) == ADULTS[:count]
        envs.reset(seed=47)
        names = envs.get_attr("patient_name")
        envs.reset()
        assert (len(set(names)), envs.get_attr("patient_name")) == (count, names)


def test_without_a_seed_each_environment_draws_its_patient():
    envs = gymnasium.make_vec(ID, 8, "sync")
    for number, env in enumerate(envs.envs):
        env.np_random = np.random.default_rng(number)
    envs.reset()
    assert len(set(envs.get_attr("patient_name"))) > 4


def test_stable_baselines_vectors_spread_over_the_cohort():
    from stable_baselines3.common.env_util import make_vec_env

    envs = make_vec_env(ID, 10, env_kwargs={"cohort": "adults"}, seed=1234)
    envs.reset()
    assert sorted(envs.get_attr("patient_name")) == ADULTS


def test_rotation_covers_the_cohort_with_a_seed_for_each_episode_or_with_one():
    env = GlucoseEnv(cohort="adults", rotate=True)
    for seeds in (range(10), [0] + [None] * 9):
        assert [env.reset(seed=seed) and env.patient_name for seed in seeds] == ADULTS
    assert_array_equal(episode(env, 13), episode(env, 13))


@pytest.mark.parametrize("stride", [100, 1000, 10_000])
def test_round_seeds_meet_every_patient(stride):
    env = GlucoseEnv(cohort="adults")
    assert sorted(env.reset(seed=stride * k) and env.patient_name for k in range(10)) == ADULTS


def test_a_patient_who_was_chosen_by_name_stays():
    env = GlucoseEnv(cohort="adults")
    env.reset(options={"patient": "adult#007"})
    assert {env.reset(seed=seed) and env.patient_name for seed in (1, None)} == {"adult#007"}


def test_unknown_reset_options_are_refused():
    with pytest.raises(InputError, match=r"no option 'patinet'.*'patient'"):
        gymnasium.make(ID).reset(options={"patinet": "adult#001"})
    with pytest.raises(InputError, match=r"no option 'patient'.*'reset_mask'"):
        gymnasium.make_vec(ID, 2).reset(options={"patient": "adult#001"})


def single():
    return gymnasium.make(ID, days=0.1, rotate=True, render_mode="ansi")


def vector():
    return gymnasium.make_vec(ID, 3, days=0.1, render_mode="ansi")


def play(env, steps, rate_u_h=2.0):
    """Runs on through the ends of episodes."""
    rows = [env.render()]
    for _ in range(steps):
        rows.append((*env.step(np.full(env.action_space.shape, rate_u_h)), env.render()))
        if rows[-1][3] is True:
            rows.append(env.reset())
    return [*rows, env.np_random.random()]


@pytest.mark.parametrize("make", [single, vector])
@pytest.mark.parametrize("copier", COPIERS)
def test_a_copy_of_an_environment_carries_on_exactly_as_the_original(make, copier):
    env = make()
    env.reset(seed=4)
    play(env, 10)
    twin = copier(env)
    assert data_equivalence(tuple(play(twin, 40)), tuple(play(env, 40)), exact=True)


@pytest.mark.parametrize("make", [single, vector])
@pytest.mark.parametrize("steps", [10, 29])  # In an episode, and at its end.
def test_a_snapshot_branches_an_environment_any_number_of_times(make, steps):
    env, other = make().unwrapped, make().unwrapped
    env.reset(seed=4)
    play(env, steps)
    snapshot, expected = env.snapshot(), tuple(play(env, 40))
    for each in (env, env, other):
        each.restore(snapshot)
        assert data_equivalence(tuple(play(each, 40)), expected, exact=True)
        play(each, 5, rate_u_h=9.0)


def test_a_snapshot_of_another_environment_is_refused_and_changes_nothing():
    env = GlucoseEnv(cohort="adults")
    env.reset(seed=1)
    for options in ({"cohort": "children"}, {"cohort": "adults", "actions": "bolus_u"}, {}):
        other = GlucoseEnv(**options)
        other.reset(seed=15)
        with pytest.raises(InputError, match="not a snapshot"):
            env.restore(other.snapshot())
    assert env.patient_name == "adult#002"
