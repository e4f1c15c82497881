import math

import numpy as np
import pytest

from cosim.cohorts.catalog import load_cohort
from cosim.master.master import Master
from cosim.master.setup import Setup
from cosim.models.catalog import load_model
from pycontrol.controllers.basal_bolus import BasalBolus

# It rests at 240 - 120 * (U/h), with a time constant of 100 min. A unit lowers glucose by
# 72 mg/dL at once, and a gram raises it by 3.
LINEAR = """model Linear
  input Real insulin; input Real carbs; output Real plasmaGlucose(start={start}, fixed=true);
  parameter Real rise = 3;
equation
  60*der(plasmaGlucose) = (240 - plasmaGlucose)/100 - 72*insulin + rise*carbs;
  {extra}
end Linear;"""
STATE_EVENT = "when plasmaGlucose > 5000 then reinit(plasmaGlucose, 0); end when;"


@pytest.mark.parametrize(("start", "held"), [(150, 150), (90, 90), (220, 120), (60, 120)])
def test_basal_keeps_a_treated_glucose_and_brings_any_other_to_target(own_model, start, held):
    profile = load_cohort(own_model(LINEAR.format(start=start, extra=""))).profile
    assert profile.basal_u_h[0] == pytest.approx((240 - held) / 120, abs=0.003)


@pytest.mark.parametrize("extra", ["", STATE_EVENT], ids=["lockstep", "fmpy"])
def test_a_linear_patient_gets_the_closed_form_profile(own_model, extra):
    profile = load_cohort(own_model(LINEAR.format(start=150, extra=extra))).profile
    # The first reading comes 19.5 min after the middle of the bolus.
    assert profile.correction_mg_dl_u[0] == pytest.approx(72 * math.exp(-0.195), rel=0.01)
    # The day's low is the first reading after the 70 g dinner, and may be 50 mg/dL below rest.
    rise_mg_dl = 3 * 70 * 5 * (1 - math.exp(-0.2))
    expected_g_u = 72 * math.exp(-0.195) * 70 / (rise_mg_dl + 50)
    assert profile.carb_ratio_g_u[0] == pytest.approx(expected_g_u, rel=0.01)
    grams = 2.55 * 70
    assert profile.daily_dose_u[0] == pytest.approx(18 + grams / profile.carb_ratio_g_u[0], abs=0.1)


def test_an_fmu_with_no_cohort_is_one_titrated_patient_and_can_be_sampled(own_model):
    fmu = load_model(own_model(LINEAR.format(start=150, extra=STATE_EVENT)).binary.ensure())
    cohort = load_cohort(fmu)
    assert (cohort.names, cohort.parameters) == (("nominal",), {})
    assert cohort.profile.basal_u_h[0] == pytest.approx(0.75, abs=0.003)
    drawn = load_cohort(fmu, "sample:3")
    by_rise = drawn.profile.carb_ratio_g_u[np.argsort(drawn.parameters["rise"])]
    assert (np.diff(by_rise) < 0).all()


def test_a_model_that_ignores_insulin_still_gets_a_finite_profile(own_model):
    profile = load_cohort(
        own_model(LINEAR.format(start=240, extra="").replace("72*", "0*"))
    ).profile
    assert all(np.isfinite(values).all() for values in vars(profile).values())


def test_sorensens_basal_lies_between_the_rates_known_to_hold_193_and_110():
    assert 1.338 < load_cohort(load_model("sorensen-t1d")).profile.basal_u_h[0] < 1.928


def test_a_healthy_person_needs_no_basal_insulin():
    assert load_cohort(load_model("sorensen-healthy")).profile.basal_u_h[0] == 0


def test_an_empty_start_does_not_disturb_the_trials(uva):
    usual, empty = (load_cohort(uva, "sample:4", parameters=p) for p in ({}, {"startInsulin": 0}))
    assert (empty.profile.carb_ratio_g_u == usual.profile.carb_ratio_g_u).all()


@pytest.mark.parametrize(
    "name", ["uva-padova", "mvp", "hovorka", "bergman", "sorensen-t1d", "sorensen-t2d"]
)
def test_titrated_profiles_keep_sampled_patients_safe_on_meals_that_they_never_saw(name):
    world = Setup(model=name, cohort="sample:64", days=2, sensor="ideal", seed=7).resolve()
    controller, readings = BasalBolus(), []
    with Master(world, np.arange(64), np.zeros(64, dtype=int)) as master:
        observation = master.reset(7)
        state = controller.start(master.profile, world.step_min)
        for _ in range(world.n_steps):
            state, dose = controller.step(state, observation)
            observation = master.step(dose)
            readings.append(observation.cgm_mg_dl.copy())
        assert not master.failed.any()
    glucose = np.array(readings)
    # The consensus targets: under 4 % below range, and (for most adults) 70 % in it.
    assert (glucose < 70).mean() < 0.04
    assert ((glucose >= 70) & (glucose <= 180)).mean() > 0.7
