from contextlib import closing
from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from cosim.errors import InputError
from cosim.gym.decisions import Transitions
from cosim.gym.injections import VIEWS, PaperView
from cosim.gym.rewards import InjectionReward
from pycontrol.learning.recipe import load_recipe
from pycontrol.learning.sac.learner import experience


def collect(name, act, half_days, **changes):
    world = {"cohort": "mdi-adults", "scenario": "mdi-a"}
    recipe = load_recipe(name, {"num_envs": 1, "profile_error": 0, **changes}, world)
    with closing(experience(recipe, [recipe.worlds[0].resolve()], 0, act)) as stream:
        parts = zip(*islice(stream, half_days), strict=True)
    return Transitions(*map(np.concatenate, parts))


def test_each_transition_starts_where_the_last_ended_and_discounts_its_own_length():
    # A dose at meals and none between, by the first feature.
    seen = collect("sac-ilc", lambda features: np.minimum(features[:, 0], 0), 4, horizon_h=10)
    assert_array_equal(seen.observations[1:], seen.next_observations[:-1])
    clock_h = [12 / np.pi * np.arctan2(*side[:, -2:].T) for side in (seen[0], seen[-1])]
    assert_allclose(seen.discounts, np.exp(-((clock_h[1] - clock_h[0]) % 24) / 10), rtol=1e-4)


def test_an_overdose_ends_the_episode_and_is_paid_as_a_low_that_never_ends():
    seen = collect("sac-ilc-paper", lambda features: np.ones(len(features)), 1)
    assert seen.discounts[-1] == 0
    assert_allclose(seen.discounts[:-1], 0.99, atol=1e-4)
    assert seen.rewards[0] > 9  # A dose with breakfast.
    assert seen.rewards[-1] < -0.01 * (125 - 10) / (1 - 0.99)


def test_caution_weighs_a_worlds_lows_as_the_weight_itself_does():
    def rewards(**weights):
        return collect("sac-ilc", lambda features: np.ones(len(features)), 2, **weights).rewards

    assert_allclose(rewards(low_weight=3, caution=[2]), rewards(low_weight=6))
    assert rewards(low_weight=6).sum() < rewards(low_weight=3).sum()


def test_the_papers_reward_is_as_published():
    reward = InjectionReward(kind="jaloli-cescon")
    meal, dose = np.array([[1, 0, 1, 0], [1, 0, 0, 1]], dtype=bool)
    assert list(reward.per_decision(meal, dose)) == [10, 0, -2, -2]
    per_period = reward.per_hour(np.array([125.0, 180, 225, 60])) / 4
    assert per_period == pytest.approx([0.1, 0.1 * np.exp(-0.55), -1, -0.65])


def test_our_reward_falls_on_both_sides_of_the_range_and_faster_below():
    per_hour = InjectionReward(low_weight=3).per_hour
    assert (np.diff(per_hour(np.arange(40.0, 100))) > 0).all()
    assert (np.diff(per_hour(np.arange(130.0, 400))) < 0).all()
    assert per_hour(np.array([55.0])) < 2 * per_hour(np.array([250.0]))


@given(doses_u=st.lists(st.floats(1, 100), min_size=1, max_size=5), action=st.floats(-1, 1))
def test_the_bolus_range_follows_the_long_acting_dose(
    make_profile, make_observation, doses_u, action
):
    view, released = PaperView(make_profile(), 15, bolus_range=0.5), PaperView(make_profile(), 15)
    for dose_u in doses_u:
        for each, largest_u in ((view, dose_u / 2), (released, 48 / 4)):
            rows, _ = each.observe(make_observation(120), np.array([dose_u]))
            assert_allclose(each.bolus_u(rows, np.array([action])), max(action, 0) * largest_u)


@pytest.mark.parametrize(("name", "most"), [("meals", 5), ("everyday", 9)])
def test_corrections_stop_at_a_views_limit_until_a_day_has_passed(
    make_profile, make_observation, name, most
):
    view, offers_min, bolus_u = VIEWS[name](make_profile(), 5), [], 0.0
    for minute in range(0, 1500, 5):
        rows, _ = view.observe(make_observation(300, minute, bolus_u=bolus_u), np.array([24.0]))
        offers_min += [minute] * len(rows)
        bolus_u = float(len(rows))
    assert offers_min == [*range(45, 45 * most + 1, 45), 45 + 1440]


def test_a_bolus_range_is_refused_where_it_would_do_nothing():
    with pytest.raises(InputError, match="'bolus_range' goes only with 'jaloli-cescon'"):
        load_recipe("sac-ilc", {"bolus_range": 0.5})
