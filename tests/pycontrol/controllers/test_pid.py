from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pycontrol.controllers.pid import Pid


@pytest.fixture(scope="module")
def rates_for(make_profile, make_observation):
    """Return the rates asked for along given readings, by a pump that delivers them."""

    def follow(readings, step_min=5, size=1.0, **options):
        controller, rates = Pid(**options), [0.0]
        profile = replace(make_profile(size=size), weight_kg=np.full(1, 70.0))
        state = controller.start(profile, step_min)
        for step, reading in enumerate(readings):
            seen = make_observation(reading, step * step_min, basal_u=rates[-1] * step_min / 60)
            state, rate = controller.step(state, seen)
            rates.append(rate[0])
        return np.array(rates[1:])

    return follow


READINGS = st.lists(st.floats(40, 400) | st.just(np.nan), min_size=1, max_size=40)


def test_a_patient_at_target_gets_basal(rates_for):
    assert rates_for([120] * 50) == pytest.approx(1)


@given(READINGS)
def test_a_low_reading_suspends_and_a_missed_one_never_adds_insulin(rates_for, readings):
    rates, readings = rates_for(readings), np.array(readings)
    assert ((rates >= 0) & (rates <= 6)).all()
    assert (rates[readings < 80] == 0).all()
    assert (rates[np.isnan(readings)] <= 1).all()


@given(READINGS)
def test_doses_scale_with_the_profile(rates_for, readings):
    assert rates_for(readings, size=0.25) == pytest.approx(rates_for(readings) / 4)


def test_no_rate_is_set_that_would_overdose_if_the_pump_kept_it(rates_for):
    rates = rates_for([157], gain=100, max_basal_multiple=100)

    # A unit cancels 10 g, or 110 / 7 mg/dL. Counted twice, 157 mg/dL hold 5 U, over 35 minutes.
    assert rates[0] == pytest.approx(1 + 5 * 60 / 35, abs=0.01)


def test_a_suspension_outlasts_a_gap_but_not_for_ever(rates_for):
    rates = rates_for([60] + [np.nan] * 30)
    assert (rates[:3] == 0).all()
    assert (rates[3:] == 1).all()


def test_extra_insulin_is_taken_back_when_readings_stop(rates_for):
    rates = rates_for([150, 170, 190, 210] + [np.nan] * 40)
    assert rates[6] == 0
    assert rates[-1] == 1
    assert (rates - 1).sum() < 0.5 * (rates[:4] - 1).sum()


def test_a_severe_low_makes_it_gentler_for_hours(rates_for):
    later = [np.nan] * 72 + [160]
    assert rates_for([55, *later])[-1] - 1 < 0.6 * (rates_for([70, *later])[-1] - 1)


def test_a_steep_fall_suspends_before_the_low(rates_for):
    assert rates_for([160, 150, 140, 130, 120, 110], derivative_min=0, feedback=0)[-1] == 0


def test_a_day_of_high_glucose_winds_up_no_more_than_an_hour_of_insulin(rates_for):
    after = rates_for([350] * 288 + [np.nan] * 7 + [120] * 24)[-24:]
    assert after.max() <= 1.5
    assert (after - 1).sum() * 5 / 60 <= 1


def test_insulin_on_board_holds_the_rate_back(rates_for):
    # In a steady state, two stages of 55 minutes hold 110 minutes of the extra rate.
    readings = [200, 200.001] * 100  # A reading that never moves would count as stuck.
    extra_u_h = rates_for(readings, gain=0.5, feedback=0.6, integral_min=1e6)[-1] - 1
    assert extra_u_h == pytest.approx(0.5 * 80 / 40 / (1 + 0.6 * 110 / 60), rel=0.01)


@pytest.mark.parametrize("step_min", [1, 3, 15])
def test_the_same_curve_gets_the_same_insulin_at_any_step(rates_for, step_min):
    def units(step):
        minutes = np.arange(0, 480, step)
        return rates_for(160 - 40 * np.cos(minutes / 480 * 2 * np.pi), step).sum() * step / 60

    assert units(step_min) == pytest.approx(units(5), rel=0.02)
