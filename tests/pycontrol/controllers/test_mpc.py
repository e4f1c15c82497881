from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import lsq_linear

from cosim.errors import InputError
from cosim.master.setup import Setup
from cosim.scenarios.scenario import FAULTS
from pycontrol.controllers.mpc import kernel, model
from pycontrol.controllers.mpc.model import Tuning
from pycontrol.plugins.registry import load_controller
from pycontrol.trials.evaluate import evaluate

MODELS = ("uva-padova", "hovorka", "mvp", "bergman", "sorensen-t1d", "sorensen-t2d")
CHALLENGES = {
    "fasting": "fasting",
    "unannounced": {"base": "random-meals", "all_meals": {"announced": False}},
    "not eaten": {"meals": [{"at": "08:00", "carbs_g_kg": 0.7, "eaten": False}]},
    **{
        kind: {"base": "random-meals", "faults": [{"kind": kind, "at": "13:00"}]} for kind in FAULTS
    },
}
EXERCISE = {"base": "random-meals", "exercise": [{"at": "16:00"}]}


@cache
def world_of(name):
    return Setup(model=name, seed=7).resolve()


@given(st.integers(0, 2**32))
def test_the_solution_is_that_of_an_independent_solver(seed):
    random = np.random.default_rng(seed)
    root, wanted = random.normal(size=(9, kernel.SIZE)), random.normal(size=(10, 9))
    lower = random.normal(size=kernel.SIZE) - 0.5
    upper = lower + random.uniform(0.1, 2, kernel.SIZE)
    solver = kernel.BoxQp(root.T @ root, len(wanted))
    solver.problems[:, kernel.LOWER], solver.problems[:, kernel.UPPER] = lower, upper
    for targets in (wanted, -wanted):  # The second starts from wrong guesses.
        solver.problems[:, kernel.GRADIENT] = -targets @ root
        best = [lsq_linear(root, each, (lower, upper), "bvls", tol=1e-13).x for each in targets]
        assert_allclose(solver.solve(), best, atol=1e-5)


@pytest.mark.parametrize("step_min", [1, 5, 15])
def test_in_its_model_insulin_lowers_glucose_by_its_amount(step_min):
    matrices = model.matrices(Tuning(glucose_min=1e12), step_min)
    day_later = np.linalg.matrix_power(matrices.transition, 1440 // step_min) @ matrices.infusion
    assert day_later[model.GLUCOSE] == pytest.approx(-step_min / 60)


def test_it_beats_basal_bolus_on_the_adults_with_few_lows():
    world = Setup(cohort="adults", days=7).resolve()
    mpc, open_loop = (evaluate(world, name, repeats=3).outcomes for name in ("mpc", "basal-bolus"))
    assert mpc.tir.mean() > open_loop.tir.mean()
    assert mpc.tbr70.mean() < 2


@pytest.mark.parametrize("name", MODELS)
def test_no_patient_fails_a_challenge_and_lows_stay_few(name):
    for challenge, scenario in CHALLENGES.items():
        outcomes = evaluate(world_of(name).using(scenario=scenario), "mpc").outcomes
        assert not outcomes.failed.any(), challenge
        assert challenge == "not eaten" or outcomes.tbr70.mean() < 4, challenge  # The consensus.


@pytest.mark.parametrize("factor", [0.7, 1.3])
def test_it_makes_up_for_a_wrong_profile(factor):
    world = world_of("uva-padova")
    right = world.cohort.profile
    wrong = replace(
        right,
        basal_u_h=right.basal_u_h * factor,
        carb_ratio_g_u=right.carb_ratio_g_u / factor,
        correction_mg_dl_u=right.correction_mg_dl_u / factor,
    )
    world = replace(world, cohort=replace(world.cohort, profile=wrong)).using(days=3)
    mpc, open_loop = (evaluate(world, name).outcomes for name in ("mpc", "basal-bolus"))
    assert mpc.tir.mean() > open_loop.tir.mean()
    assert mpc.tbr70.mean() < 4
    assert not mpc.failed.any()


@pytest.mark.parametrize("step_min", [1, 3, 15, 30])
def test_it_keeps_the_consensus_targets_at_other_steps(step_min):
    outcomes = evaluate(world_of("uva-padova").using(step_min=step_min), "mpc").outcomes
    assert outcomes.tir.mean() > 70
    assert outcomes.tbr70.mean() < 4


def test_glucagon_halves_the_lows_of_exercise_within_its_budget():
    world = world_of("uva-padova").using(scenario=EXERCISE, days=3)
    single, dual = (evaluate(world, name).outcomes for name in ("mpc", "mpc:glucagon=true"))
    assert not single.failed.any()
    assert dual.tbr70.mean() < single.tbr70.mean() / 2
    assert (dual.glucagon_ug_day / world.cohort.profile.weight_kg).max() <= 15 * (1 + 1 / 3)


def test_fasting_glucose_settles_at_the_target():
    world = Setup(cohort="adults", scenario="fasting", sensor="ideal", pump="ideal", days=3)
    runs = evaluate(world.resolve(), "mpc:target_mg_dl=150", keep_traces=True)
    assert_allclose(runs.traces.signals["cgm_mg_dl"][-1], 150, atol=5)


def test_a_stuck_high_reading_is_soon_ignored(make_profile, make_observation):
    mpc, rates = load_controller("mpc"), [1.0]
    state = mpc.start(make_profile(), 5)
    for step in range(48):
        _, dose = mpc.step(state, make_observation(300, 5 * step, basal_u=rates[-1] / 12))
        rates.append(dose.basal_u_h.item())
    assert rates[1] > 1 >= max(rates[6:12])


@pytest.mark.parametrize("last_mg_dl", [78, 50])
def test_a_suspension_ends_when_readings_stay_away(make_profile, make_observation, last_mg_dl):
    mpc, rates = load_controller("mpc"), [1.0]
    state = mpc.start(make_profile(), 5)
    for step, reading in enumerate([*np.linspace(180, last_mg_dl, 12), *[np.nan] * 48]):
        _, dose = mpc.step(state, make_observation(reading, 5 * step, basal_u=rates[-1] / 12))
        rates.append(dose.basal_u_h.item())
    assert max(rates[12:15]) == 0
    assert min(rates[15:]) == pytest.approx(1)


def test_an_upside_down_zone_is_refused():
    with pytest.raises(InputError, match="Set both"):
        load_controller("mpc:zone_low_mg_dl=150")


def test_extra_insulin_is_taken_back_when_readings_stop(make_profile, make_observation):
    mpc, rates = load_controller("mpc"), [1.0]
    state = mpc.start(make_profile(), 5)
    for step, reading in enumerate([*np.linspace(120, 300, 18), *[np.nan] * 36]):
        _, dose = mpc.step(state, make_observation(reading, 5 * step, basal_u=rates[-1] / 12))
        rates.append(dose.basal_u_h.item())
    assert max(rates[22:27]) == 0
    assert rates[-1] == pytest.approx(1, abs=0.3)
