from dataclasses import replace
from math import log

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cosim.master.headroom import Headroom
from cosim.master.signals import Dose

MG_DL_U = 1.7 * 110 * 10 / 70  # By the carb ratio of 10 g/U, at 70 kg.
PLENTY = Dose(np.full(1, 30.0), np.full(1, 30.0))


@pytest.fixture(scope="module")
def after(make_profile, make_observation):
    """Return the limit after the readings, with the basal rate delivered throughout."""

    def follow(readings, boluses_u=(), carbs_g=0.0, basal_u=1 / 12, **settings):
        changes = {name: np.full(1, value) for name, value in settings.items()}
        headroom = Headroom(replace(make_profile(), **changes), 5)
        for step, reading in enumerate(readings):
            bolus_u = dict(boluses_u).get(step, 0.0)
            carbs = carbs_g * (step == 0)
            headroom.see(make_observation(reading, 5 * step, carbs, basal_u * (step > 0), bolus_u))
        return headroom

    return follow


def test_the_room_is_what_would_bring_a_steady_high_to_80(after):
    assert after([240] * 3).room_u == pytest.approx(80 * log(3) / MG_DL_U)


def test_a_correction_factor_that_is_too_strong_for_the_daily_dose_leaves_less_room(after):
    halved = after([240] * 3, correction_mg_dl_u=750 / 48)

    assert halved.room_u == pytest.approx(after([240] * 3).room_u / 2)


def test_a_correction_uses_up_the_room_and_a_meals_bolus_about_half_as_much(after):
    empty = after([240] * 2).room_u

    assert empty - after([240] * 2, {1: 1.0}).room_u == pytest.approx(1, abs=0.01)
    assert empty - after([240] * 2, {1: 1.0}, carbs_g=10).room_u == pytest.approx(0.45, abs=0.01)


@pytest.mark.parametrize(("is_own", "used_u"), [(True, 1), (False, 1 + 1.8)])
def test_a_bolus_by_hand_closes_a_wider_room_quickly(
    make_profile, make_observation, is_own, used_u
):
    headroom = Headroom(make_profile(), 5, factor=3)
    headroom.see(make_observation(240))
    headroom.limit(Dose(1.0, 1.0 * is_own))
    headroom.see(make_observation(240, 5, basal_u=1 / 12, bolus_u=1.0))

    assert headroom.room_u == pytest.approx(3 * 80 * log(3) / MG_DL_U - used_u, abs=0.03)


def test_without_readings_what_a_wider_room_let_in_is_taken_back(make_profile, make_observation):
    def basal_u_h(then_mg_dl):
        headroom = Headroom(make_profile(), 5, factor=3)
        headroom.see(make_observation(240))
        dose = headroom.limit(Dose(1.0, 6.0))  # Twice the plain room.
        for minute in (5, 10, 15):
            given_u = dose.basal_u_h[0] / 12, dose.bolus_u[0]
            headroom.see(make_observation(then_mg_dl, minute, 0.0, *given_u))
            dose = headroom.limit(Dose(1.0))
        return dose.basal_u_h[0]

    assert (basal_u_h(240), basal_u_h(np.nan)) == (1, 0)


def test_hours_without_insulin_earn_half_an_hour_of_it(after):
    assert after([240] * 72, basal_u=0.0).room_u == pytest.approx(after([240] * 3).room_u + 0.5)


def test_an_excess_is_withheld_from_the_basal_rate(after):
    assert after([100] * 3, {1: 3.0}).limit(PLENTY) == (0, 0, 0, 0)


@pytest.mark.parametrize("readings", [[120, 120, 240], [240, np.nan, np.nan, np.nan], [np.nan]])
def test_a_jump_or_a_gap_leaves_only_the_basal_rate_and_the_meal(after, readings):
    assert after(readings).limit(PLENTY)[:2] == (1, 0)


@given(
    st.lists(st.floats(40, 400) | st.just(np.nan), min_size=1, max_size=20),
    st.floats(0, 10),
    st.floats(0, 10),
)
def test_it_only_ever_takes_insulin_away(after, readings, rate_u_h, bolus_u):
    dose = after(readings, {1: 1.0}).limit(Dose(np.full(1, rate_u_h), np.full(1, bolus_u)))

    assert 0 <= dose.basal_u_h <= rate_u_h
    assert 0 <= dose.bolus_u <= bolus_u
