from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from cosim.errors import InputError
from cosim.gym.averages import Averaging
from cosim.gym.rewards import PumpReward
from cosim.gym.true_state import WIDTH
from pycontrol.learning.policy import load_policy
from pycontrol.learning.ppo.learner import Rollouts
from pycontrol.learning.recipe import load_recipe

READINGS = st.lists(st.floats(10, 1000) | st.just(np.nan), min_size=1, max_size=60)


@pytest.fixture(scope="module")
def general():
    return load_policy("ppo-general").controller()


@pytest.fixture(scope="module")
def rates(general, make_profile, make_observation):
    def run(readings, change=lambda observation: observation):
        state, given_u_h = general.start(make_profile(), 5), [1.0]
        for step, reading in enumerate(readings):
            observation = make_observation(reading, 5 * step, basal_u=given_u_h[-1] / 12)
            dose = general.step(state, change(observation))[1]
            assert dose.basal_u_h[0] <= 1  # The profile's rate, which is safe for a pump to hold.
            given_u_h.append(dose.basal_u_h[0] + 12 * dose.bolus_u[0])
        return np.array(given_u_h[1:])

    return run


@given(READINGS)
def test_the_rate_is_bounded_and_nothing_is_given_in_a_low(rates, readings):
    given_u_h = rates(readings)
    assert ((given_u_h >= 0) & (given_u_h <= 30 + 1e-9)).all()
    assert not given_u_h[np.array(readings) <= 70].any()


@given(READINGS)
def test_neither_the_clock_nor_an_announcement_changes_a_dose(rates, readings):
    def told(seen):
        return seen._replace(minute_of_day=seen.minute_of_day + 431, announced_carbs_g=np.ones(1))

    assert_array_equal(rates(readings, told), rates(readings))


def test_without_readings_it_gives_basal_but_stays_suspended_for_two_hours_after_a_low(rates):
    rising, falling, low = (
        rates(first + [np.nan] * 40) for first in ([120, 160, 220, 300], [150, 125, 100, 80], [60])
    )
    assert rising[3] > 1 > falling[3]
    assert_array_equal([rising[7:], falling[7:]], 1)
    assert not low[:24].any()
    assert low[-1] == 1


def test_a_policy_with_its_own_unit_falls_back_on_the_patients_basal_rate(
    make_profile, make_observation
):
    controller = load_policy("ppo-t2d").controller()  # Its unit is 2 U/h.
    _, dose = controller.step(controller.start(make_profile(), 15), make_observation(np.nan))
    assert_allclose(dose.basal_u_h, 1)


def test_a_subject_specific_policy_refuses_a_stranger(make_profile):
    with pytest.raises(InputError, match="none of them weighs 70 kg"):
        load_policy("ppo-g2p2c").controller().start(make_profile(), 5)


def test_the_papers_state_gate_and_rates(make_profile, make_observation):
    recipe = load_recipe("ppo-paper-t1d")
    features = Averaging(recipe.observations, recipe.actions, make_profile(3), 15)
    readings = np.array([[130, 110, 80], [140, 105, 85], [150, 100, 90]], dtype=float)
    state = features.observe(make_observation(readings[-1])._replace(readings_mg_dl=readings))
    assert_allclose(state[0], [2, 0, 40 / 50, 1])
    assert_array_equal(state[:, 3], [1, 0, 1])
    mu_min = features.rate_u_h(np.array([15, 15, 1])) / 0.06
    assert_allclose(mu_min, [172.3, 22.3, 32.3])
    readings, slopes = readings - 20, np.array([2, -3, 1])
    assert_allclose(PumpReward().lopez_palau(readings, slopes), [1, -0.5, 0.5 - 10])
    steeper = PumpReward(towards=2, steepest_mg_dl_min=2.5, below_70=7)
    assert_allclose(steeper.lopez_palau(readings, slopes), [1, -5, 2 - 7])


def test_the_past_is_looked_up_by_the_hour(make_profile, make_observation):
    recipe = load_recipe("ppo-general", {"observations": {"past_hours": 2}})
    features = Averaging(recipe.observations, recipe.actions, make_profile(), 5)
    first = recipe.observations.names.index("glucose_1_h_ago")
    for step in range(70):
        values = features.observe(make_observation(100 + step, 5 * step))
    assert_allclose(140 * np.exp(values[0, first : first + 2] / 2), [157, 145], rtol=1e-5)


def test_twins_share_their_day_and_other_slots_do_not(tiny_recipe):
    recipe = tiny_recipe(profile_error=0.2)
    world = recipe.worlds[0].resolve()
    world = replace(world, cohort=world.cohort.take(np.array([0])))
    episodes = Rollouts(recipe, recipe.interface((), None)[0], world, 8, seed=3)
    inputs = np.zeros((8, len(recipe.observations.names) + WIDTH), np.float32)
    for _ in range(12):
        episodes.begin(inputs)
        for _ in range(recipe.learning.n_steps):
            episodes.step(np.zeros(8), inputs)
        assert_array_equal(inputs[::2], inputs[1::2])
        assert len(np.unique(inputs, axis=0)) == 4


def test_the_clock_goes_round_once_a_day(make_profile, make_observation):
    recipe = load_recipe("ppo-general", {"observations": {"clock": True}})
    features = Averaging(recipe.observations, recipe.actions, make_profile(), 5)
    first = recipe.observations.names.index("clock_sine")
    for hour, waves in ((0, (0, 1)), (6, (1, 0)), (12, (0, -1)), (18, (-1, 0))):
        seen = make_observation(100, 60 * hour)._replace(minute_of_day=np.array([60 * hour]))
        assert_allclose(features.observe(seen)[0, first : first + 2], waves, atol=1e-6)
    with pytest.raises(InputError, match="has no clock"):
        load_recipe("ppo-paper-t1d", {"observations": {"clock": True}})


@pytest.mark.parametrize(("action", "is_charged"), [(0.13, False), (3.0, True)])
def test_only_a_low_that_usual_care_avoids_costs_more(tiny_recipe, action, is_charged):
    """At 0.13 the rate is the basal one, as in usual care. At 3 it is 30 times that."""

    def rewards(**changes):
        world = {"cohort": "adult#001,adult#002", "scenario": "fasting", "days": 0.25}
        recipe = tiny_recipe(worlds=[world], **changes)
        episodes = Rollouts(recipe, recipe.interface((), None)[0], recipe.worlds[0].resolve(), 8, 3)
        inputs, total = np.zeros((8, len(recipe.observations.names) + WIDTH + 1), np.float32), 0
        for _ in range(4):
            episodes.begin(inputs)
            total += sum(episodes.step(np.full(8, action), inputs)[0] for _ in range(16))
        return total

    assert ((rewards() - rewards(avoidable=10)).max() > 1) == is_charged


def test_usual_care_lives_the_days_of_the_learners_twins(tiny_recipe):
    """With the same doses the two agree, through restarts, errors in the profile and new draws."""
    actions = {"meal_bolus": 1, "suspend_mg_dl": 79.999}
    worlds = [{"cohort": "adult#002,adult#005", "scenario": "random-meals", "days": 0.5}]
    recipe = tiny_recipe(worlds=worlds, avoidable=1, actions=actions, profile_error=0.1)
    episodes = Rollouts(recipe, recipe.interface((), None)[0], recipe.worlds[0].resolve(), 8, 3)
    inputs = np.zeros((8, len(recipe.observations.names) + WIDTH + 1), np.float32)
    for _ in range(25):
        episodes.begin(inputs)
        for _ in range(16):
            episodes.step(np.full(8, (np.log(2) - 0.5) / 1.5), inputs)
        usual_mg_dl = episodes.usual.env.master.engine.glucose_mg_dl[0]
        assert_allclose(140 + 50 * inputs[::2, -WIDTH - 1], usual_mg_dl, atol=1e-3)
