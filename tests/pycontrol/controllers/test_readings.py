from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cosim.master.readings import sensor_history, without_stuck
from cosim.master.setup import Setup
from pycontrol.plugins.registry import load_controller
from pycontrol.protocol import Dose
from pycontrol.trials.evaluate import evaluate

STUCK = {"kind": "stuck", "at": "20:30", "day": 1, "duration_min": 540}
GAPS = [{"kind": "dropout", "minute": minute, "duration_min": 5} for minute in range(165, 690, 20)]
LEAP = {"kind": "bias", "at": "20:25", "day": 1, "duration_min": 10, "size": 300}
ROUNDED = {"name": "ideal", "resolution_mg_dl": 1}


def after_supper(*faults, **more):
    meal = {"at": "19:00", "carbs_g_kg": 1.2, "announced": False}
    scenario = {"start": "18:00", "days": 1, "meals": [meal], "faults": list(faults)}
    return Setup(scenario=scenario, **more).resolve()


@pytest.mark.parametrize("name", ["pid", "safe:pid", "ppo", "safe:ppo", "mpc", "sac-ilc"])
def test_a_reading_stuck_after_supper_adds_hardly_a_low_and_no_failure(name):
    healthy, stuck = (
        evaluate(after_supper(*each), name, repeats=3).outcomes for each in ([], [STUCK])
    )
    assert not stuck["failed"].any()
    assert (stuck["min_mg_dl"] < 54).sum() <= (healthy["min_mg_dl"] < 54).sum() + 3  # One in 30.


@pytest.mark.parametrize("name", ["pid", "ppo", "mpc", "safe:pid-discrete"])
@pytest.mark.parametrize(
    ("faults", "sensor"),
    [
        (GAPS, "dexcom-g6"),
        ([LEAP], "dexcom-g6"),
        ([], "ideal"),
        ([], "breton-kovatchev"),
        ([], {"interval_min": 1}),
        ([], {"interval_min": 15}),
    ],
    ids=["gaps", "at 400", "ideal", "unrounded", "1 min", "15 min"],
)
def test_after_two_hours_a_stuck_reading_draws_no_more_than_basal(name, faults, sensor):
    world = after_supper(STUCK, *faults, cohort="adults", sensor=sensor, pump="ideal", days=0.45)
    traces = evaluate(world, name, keep_traces=True).traces
    given_u = (traces.signals["basal_u"] + traces.signals["bolus_u"])[270 // traces.interval_min :]
    mean_u_h = given_u.mean(axis=0) * 60 / traces.interval_min
    assert (mean_u_h <= 1.001 * world.cohort.profile.basal_u_h).all()


@pytest.mark.parametrize("name", ["pid", "ppo", "mpc", "safe:pid-discrete", "sac-ilc"])
def test_a_reading_that_drifts_to_the_top_draws_nothing_extra_after_half_an_hour(
    name, make_profile, make_observation
):
    controller, given_u = load_controller(name), []
    state, basal_u, bolus_u = controller.start(make_profile(), 5), 0.0, 0.0
    for step, reading in enumerate([*range(160, 400, 10), *[400] * 72]):
        observation = make_observation(reading, 5 * step, basal_u=basal_u, bolus_u=bolus_u)
        state, dose = controller.step(state, observation)
        dose = dose if isinstance(dose, Dose) else Dose(dose)
        basal_u, bolus_u = dose.basal_u_h / 12, dose.bolus_u
        given_u.append(np.sum(basal_u + bolus_u))
    assert max(given_u[24 + 6 :]) <= 1.001 / 12
    if name == "pid":  # Glucose may really be that high, so nothing is taken back.
        assert min(given_u[24 + 6 :]) == pytest.approx(1 / 12)


@pytest.mark.parametrize("name", ["pid", "safe:pid", "ppo", "mpc"])
@pytest.mark.parametrize("sensor", ["ideal", ROUNDED], ids=["ideal", "rounded"])
def test_a_noiseless_sensor_that_sticks_while_fasting_causes_no_low(name, sensor):
    stuck = {"kind": "stuck", "minute": 5, "duration_min": 1200}
    world = Setup(scenario={"days": 1, "faults": [stuck]}, sensor=sensor).resolve()
    assert evaluate(world, name).outcomes["min_mg_dl"].min() > 54


@pytest.mark.parametrize("name", ["mdi-ilc", "pump-ilc", "sac-ilc"])
def test_a_learner_stops_raising_its_dose_after_a_day_at_the_top_of_the_range(
    name, make_profile, make_observation
):
    controller, totals = load_controller(name), np.zeros(7)
    state = controller.start(make_profile(), 5)
    for step in range(7 * 288):
        observation = make_observation(min(300 + 10 * step, 400), 5 * step, basal_u=1 / 12)
        dose = controller.step(state, observation)[1]
        totals[step // 288] += np.sum(dose.basal_u_h / 12 + dose.long_acting_u)
    assert totals[-1] <= totals[2]


@pytest.mark.parametrize("name", ["mdi-ilc", "pump-ilc"])
def test_days_of_a_stuck_reading_teach_a_learner_nothing(name, make_profile, make_observation):
    controller, totals = load_controller(name), np.zeros(7)
    state, noise = controller.start(make_profile(), 5), np.random.default_rng(0).normal(0, 5, 12)
    for step in range(7 * 288):
        reading = 250 + round(noise[step]) if step < len(noise) else 260
        dose = controller.step(state, make_observation(reading, 5 * step, basal_u=1 / 12))[1]
        totals[step // 288] += np.sum(dose.basal_u_h / 12 + dose.long_acting_u)
    assert totals[-1] < 1.05 * totals[0]


def healthy_run(sensor, scenario):
    sensor = ROUNDED if sensor == "rounded" else sensor
    world = Setup(sensor=sensor, scenario=scenario, days=3, seed=5).resolve()
    return world.cohort.profile, evaluate(world, "pid", keep_traces=True).traces.signals


@pytest.mark.parametrize(
    ("sensor", "scenario"),
    [*product(["dexcom-g6", "ideal"], ["random-meals", "fasting"]), ("rounded", "random-meals")],
)
def test_a_healthy_sensor_is_never_taken_for_stuck(sensor, scenario, make_observation):
    profile, signals = healthy_run(sensor, scenario)
    history = sensor_history(profile)
    for reading, basal_u in zip(signals["cgm_mg_dl"][1:], signals["basal_u"], strict=False):
        observation = make_observation(reading, basal_u=basal_u)
        assert without_stuck(history, 5, observation) is observation


def test_rounded_glucose_that_is_really_still_costs_under_one_mg_dl():
    # It cannot be told from a stuck reading, until the pause in insulin moves it.
    rounded, exact = (
        evaluate(Setup(sensor=each, scenario="fasting", days=3).resolve(), "pid").outcomes
        for each in (ROUNDED, "ideal")
    )
    assert rounded["mean_mg_dl"].mean() == pytest.approx(exact["mean_mg_dl"].mean(), abs=1)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(level=st.integers(41, 399), jump=st.integers(6, 30), rate_u_h=st.floats(0, 10))
def test_a_reading_that_stops_dead_is_missed_until_it_moves(
    level, jump, rate_u_h, make_profile, make_observation
):
    history = sensor_history(make_profile())
    seen = [
        without_stuck(history, 5, make_observation(reading, basal_u=rate_u_h / 12)).cgm_mg_dl[0]
        for reading in [level + jump, *[level] * 20, level + 1]
    ]
    assert seen[1:7] == [level] * 6
    assert np.isnan(seen[10:-1]).all()
    assert seen[-1] == level + 1


def test_a_long_gap_between_two_equal_readings_is_no_repeat(make_profile, make_observation):
    history = sensor_history(make_profile())
    for reading in [180, 200, *[np.nan] * 30, 200, 200]:
        observation = make_observation(reading, basal_u=0.5)
        assert without_stuck(history, 5, observation) is observation
