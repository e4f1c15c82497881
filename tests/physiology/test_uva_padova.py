"""UVA/Padova against simglucose, and against an independent solution of the published equations."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import simpson

from tests.physiology.bench import (
    DAY,
    SIMGLUCOSE,
    at_start,
    cohort_of,
    dose,
    glucose,
    hold,
    meal,
    parameters_of,
    reference_day,
    simulate,
)

MODEL = "uva-padova"
TIMES = [30, 60, 120, 240, 360, 720]
# The independent solution updates the remembered meal once a minute; ours grows smoothly.
MEAL_TOLERANCE = 0.1


@pytest.mark.parametrize("site", ["plasma", "interstitial"])
def test_the_30_public_patients_follow_simglucose(site):
    cohort = cohort_of(MODEL, "all")
    expected = pd.read_csv(SIMGLUCOSE / f"{site}_mg_dl.csv")[list(cohort.names)]

    run = simulate(MODEL, DAY, cohort.parameters, every=10, **reference_day(cohort))

    gaps = np.abs(run[f"{site}Glucose"] - expected.to_numpy()).max(axis=0)
    assert len(gaps) == 30
    assert gaps.max() < 1
    assert np.median(gaps) < 0.05


def test_the_basal_point_gives_the_published_dependent_values():
    variables = ["Gpb", "Gtb", "Vm0", "kp1", "Ip", "Il", "basalRate", "S1", "S2"]
    pmol_per_kg = 6000 / 102.32
    published = [265.370112, 162.457097269, 3.2667306607, 4.73140582528, 5.5043265, 3.20762505142]
    in_units = np.array([60 * 1.2386244136, 72.4341762342, 141.153779328]) / pmol_per_kg

    assert_allclose(at_start(MODEL, variables)[:, 0], [*published, *in_units], rtol=1e-9)


def test_lower_fasting_glucose_takes_more_insulin():
    insulin, rate = at_start(MODEL, ["I", "basalRate"], {"fastingGlucose": [100, 120, 160]})

    assert_allclose(insulin, [128.504, 112.698, 87.798], atol=1e-3)
    assert_allclose(rate, [1.6245, 1.4247, 1.1099], atol=1e-4)


def test_every_public_patient_can_rest_at_120():
    parameters = parameters_of(MODEL, "all") | {"fastingGlucose": 120}

    assert_allclose(glucose(MODEL, DAY, parameters, every=60), 120, atol=1e-6)


def test_a_meal_without_a_bolus():
    run = simulate(MODEL, 720, carbs=meal(50), read=["Ra"])

    expected = [165.36, 190.71, 196.26, 212.49, 188.05, 148.03]
    assert_allclose(run["plasmaGlucose"][TIMES, 0], expected, atol=MEAL_TOLERANCE)
    assert (run["Ra"].max(), run["Ra"].argmax()) == (pytest.approx(4.90, abs=0.01), 29)
    assert simpson(run["Ra"][:, 0]) * 102.32 / 1000 == pytest.approx(45, abs=0.01)


def test_a_bolus_without_a_meal():
    run = simulate(MODEL, 720, insulin=dose(2), read=["I"])

    expected = [138.19, 136.44, 130.65, 122.23, 120.43, 126.56]
    assert_allclose(run["plasmaGlucose"][TIMES, 0], expected, atol=0.01)
    assert (run["I"].max(), run["I"].argmax()) == (pytest.approx(139.16, abs=0.01), 74)


def test_a_stopped_pump():
    expected = [138.59, 138.96, 142.22, 160.50, 188.99, 277.83]

    assert_allclose(glucose(MODEL, 720, basal=0)[TIMES, 0], expected, atol=0.01)


def test_a_day_without_insulin_shows_the_published_models_negative_uptake():
    end = glucose(MODEL, DAY, parameters_of(MODEL, "all"), basal=0, every=DAY)[-1]

    assert_allclose([end.min(), end.max()], [199, 4085], atol=1)
    assert (end > 1000).sum() == 6


def test_glucose_recovers_after_an_overdose_has_emptied_it():
    trace = glucose(MODEL, 4 * DAY, insulin=dose(100), every=60)

    assert 0 <= trace.min() < 1
    assert trace[-1, 0] == pytest.approx(138.56, abs=1)


def test_the_stomach_empties_fast_when_full_or_empty_and_slowly_between():
    run = simulate(MODEL, 720, carbs=meal(50), read=["gut.q", "gut.kempt"])
    share, rate = run["gut.q"][:9:-1, 0], run["gut.kempt"][:9:-1, 0]

    assert_allclose(np.interp([0, 0.5], share, rate), [0.04584, 0.00515], atol=1e-5)
    assert run["gut.kempt"][11, 0] > 0.04


def test_a_later_meal_is_absorbed_like_the_first():
    carbs = meal(50) + meal(50, start=DAY)
    appearance = simulate(MODEL, 2 * DAY, carbs=carbs, every=10, read=["Ra"])["Ra"]

    assert_allclose(appearance[144:], appearance[:145], atol=1e-3)


def test_with_the_old_gram_error_the_stomach_never_slows_for_an_80_g_meal():
    parameters = {"mealMemoryScale": [0.001, 1]}
    appearance = simulate(MODEL, 720, parameters, carbs=meal(80), read=["carbAppearance"])
    old, correct = appearance["carbAppearance"].T

    # Three linear pools, with rates kmax, kmax and kabs, fed 5 g/min for 16 minutes.
    k, kabs, t = 0.046122, 0.08906, np.maximum(np.arange(121)[:, None] - [0, 16], 0)
    gap = kabs - k
    unabsorbed = (k / gap) ** 2 * np.exp(-kabs * t) + np.exp(-k * t) * (
        1 - (k / gap) ** 2 + k * kabs * t / gap
    )
    assert_allclose(old[:121], 0.9 * 5 * (unabsorbed[:, 1] - unabsorbed[:, 0]), atol=2e-3)
    assert correct.max() < 0.8 * old.max()
    assert_allclose(simpson([old, correct]), 0.9 * 80, atol=0.02)


def test_start_offsets_shift_only_their_own_states():
    offsets = dict(zip(["startOffsetGp", "startOffsetGt", "startOffsetGs"], np.eye(3), strict=True))
    states = ["Gp", "Gt", "Gs"]

    shift = at_start(MODEL, states, offsets) - at_start(MODEL, states)

    assert_allclose(shift, np.eye(3), atol=1e-12)


def test_resistance_keeps_the_basal_point_and_illness_loses_it():
    parameters = {"insulinResponse": [1, 0.6, 1]}
    illness = hold([0, 0, -0.4], 3 * DAY)

    fasting = glucose(MODEL, 3 * DAY, parameters, sensitivity=illness, every=DAY)
    fed = glucose(MODEL, 240, parameters, sensitivity=illness, carbs=meal(50), insulin=dose(5))

    assert_allclose(at_start(MODEL, ["basalRate"], parameters), 1.2674, atol=1e-4)
    assert_allclose(fasting[-1], [138.56, 138.56, 172.48], atol=0.01)
    expected = [[173.35, 182.22, 196.42], [165.36, 183.10, 204.49]]
    assert_allclose(fed[[120, 240]], expected, atol=MEAL_TOLERANCE)


def test_with_no_sensitivity_left_uptake_is_the_same_on_any_basal_insulin():
    parameters = {"basalSensitivity": 1, "fastingGlucose": [90, 140, 200]}
    run = simulate(
        "uva-padova", 1, parameters, sensitivity=hold(-1, 1), read=["Uid", "Gt", "Km0", "I"]
    )

    capacity = (run["Uid"] * (run["Km0"] + run["Gt"]) / run["Gt"])[-1]
    assert np.ptp(run["I"][-1]) > 30
    assert_allclose(capacity, capacity[0], rtol=1e-6)


def test_a_liver_that_is_turned_down_still_answers_glucagon_in_full():
    factors = hold([0, -0.5, -1], 30)
    run = simulate("uva-padova", 30, liverOutput=factors, glucagon=dose(100), read=["EGP"])
    alone = simulate("uva-padova", 30, glucagon=dose(100), read=["glucagonDose.release"])

    assert alone["glucagonDose.release"][-1, 0] > 1
    assert_allclose(run["EGP"][-1, 2], alone["glucagonDose.release"][-1, 0], rtol=1e-3)
