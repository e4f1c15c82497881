"""The expected outcomes were computed by a separate program, at one-minute samples."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from cosim.errors import InputError
from cosim.master.setup import Setup
from pycontrol.controllers import mdi
from pycontrol.controllers.basal_bolus import BasalBolus
from pycontrol.plugins.registry import load_controller
from pycontrol.trials.evaluate import evaluate

# As in the paper.
Mdi, MdiIlc, MdiRunToRun = (
    partial(each, long_acting_u_kg=0.25) for each in (mdi.Mdi, mdi.MdiIlc, mdi.MdiRunToRun)
)
IDEAL = {"sensor": "ideal-plasma", "pen": "ideal", "long_acting_pen": "ideal"}
RESISTANT = {"base": "mdi-a", "parameters": {"insulinResponse": 0.6}}


@pytest.fixture(scope="module")
def adults():
    return Setup(cohort="mdi-adults", scenario="mdi-a", **IDEAL).resolve()


@pytest.fixture
def injections(make_profile, make_observation):
    """Return the long-acting doses by minute, for a reading and a meal at each minute."""

    def run(controller, cgm, carbs=lambda minute: 0.0, days=6, step_min=5):
        state, doses = controller.start(make_profile(), step_min), {}
        for minute in range(0, days * 1440, step_min):
            observation = make_observation(cgm(minute), minute, carbs(minute))
            state, dose = controller.step(state, observation)
            if np.any(dose.long_acting_u):
                doses[minute] = dose.long_acting_u[0]
        return doses

    return run


@pytest.mark.parametrize(
    ("controller", "scenario", "expected"),
    [
        (Mdi(), "mdi-a", (67.7, 11.7, 20.6, 138.5)),
        (Mdi(), RESISTANT, (59.2, 0.0, 40.8, 171.1)),
        (MdiIlc(), "mdi-a", (78.7, 2.6, 18.7, 144.7)),
        (MdiIlc(), RESISTANT, (64.5, 0.2, 35.3, 161.0)),
    ],
)
def test_second_week_matches_the_reference(adults, controller, scenario, expected):
    outcomes = evaluate(adults.using(scenario=scenario), controller).outcomes
    assert_allclose(outcomes[["tir", "tbr70", "tar180", "mean_mg_dl"]].mean(), expected, atol=0.5)
    assert outcomes["bolus_u_day"].mean() == pytest.approx(18.0)


def test_learnt_doses_match_the_reference(adults):
    doses_u = evaluate(adults, MdiIlc(), keep_traces=True).traces.signals["long_acting_u"][::288]
    assert_allclose(doses_u[:7, 5], [12.75, 12.75, 12.75, 13.56, 14.23, 14.73, 15.07], atol=0.02)
    last_u = [15.30, 15.11, 20.43, 16.50, 23.91, 15.67, 13.83, 10.80, 20.06, 19.50]
    assert_allclose(doses_u[13], last_u, atol=0.03)


def test_ilc_brings_fasting_glucose_to_its_target_on_a_repeating_day(adults):
    runs = evaluate(adults.using(scenario="fasting", days=30), MdiIlc(), keep_traces=True)
    assert_allclose(runs.traces.signals["plasma_glucose_mg_dl"][29 * 288 + 84], 120, atol=2)


def test_learnt_carb_ratios_beat_fixed_ones_without_more_lows(adults):
    fixed, learnt = (evaluate(adults, each).outcomes for each in (MdiIlc(), MdiRunToRun()))
    assert learnt["tir"].mean() > fixed["tir"].mean() + 10
    assert learnt["tbr70"].mean() < fixed["tbr70"].mean()


@pytest.mark.parametrize("step_min", [1, 7, 15, 240])
def test_one_injection_a_day_at_any_step(injections, step_min):
    doses = injections(Mdi(injection_time="19:30"), lambda _: 120, days=3, step_min=step_min)
    late_min = np.array(list(doses)) - (1170 + 1440 * np.arange(3))
    assert ((late_min >= 0) & (late_min < step_min)).all()
    assert_array_equal(list(doses.values()), 0.25 * 70)


@pytest.mark.parametrize("name", ["mdi", "mdi-ilc", "mdi-r2r"])
def test_by_default_the_first_dose_comes_from_the_profile(injections, name):
    assert injections(load_controller(name), lambda _: 120, days=1) == {0: 24.0}


def test_a_small_basal_rate_is_not_raised_to_the_floor_of_learning(make_profile, make_observation):
    controller = mdi.MdiIlc()
    state = controller.start(replace(make_profile(), basal_u_h=np.array([0.02])), 5)
    assert_allclose(controller.step(state, make_observation(120))[1].long_acting_u, 0.48)


def test_an_early_breakfast_is_not_mistaken_for_high_fasting_glucose(injections):
    doses = injections(
        MdiIlc(),
        cgm=lambda minute: 220 if 360 < minute % 1440 < 500 else 120,
        carbs=lambda minute: 50.0 * (minute % 1440 == 360),
    )
    assert set(doses.values()) == {17.5}


@pytest.mark.parametrize(("readings", "last_u"), [("cgm", 17.5 * 0.95**3), ("finger-stick", 17.5)])
def test_only_a_cgm_sees_a_low_in_the_night(injections, readings, last_u):
    doses = injections(MdiIlc(readings=readings), lambda m: 60 if m % 1440 == 120 else 120)
    assert doses[5 * 1440] == pytest.approx(last_u)


def test_finger_sticks_are_enough_to_learn_from(injections):
    doses = injections(
        MdiIlc(readings="finger-stick"), lambda m: 180 if m % 1440 == 420 else np.nan, days=4
    )
    assert doses[3 * 1440] == pytest.approx(17.5 * (1 + 0.25 * np.log(1.5)))


def test_a_meal_is_corrected_only_on_request(make_profile, make_observation):
    plain_u, corrected_u, calculated_u = (
        each.step(each.start(make_profile(), 5), make_observation(200, carbs=50))[1].bolus_u
        for each in (Mdi(), Mdi(correction=True), BasalBolus())
    )
    assert 5.0 == plain_u < corrected_u == calculated_u


@pytest.mark.parametrize("option", ["long_acting_u_kg=18", "update=monthly", "target_mg_dl=6.5"])
def test_an_option_out_of_range_is_named(option):
    with pytest.raises(InputError, match=option.split("=")[0]):
        load_controller(f"mdi-ilc:{option}")
