"""Hovorka, MVP and Bergman against an independent solution of the published equations."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.physiology.bench import (
    DAY,
    after_impulse,
    at_start,
    dose,
    glucose,
    parameters_of,
)
from tests.physiology.expected import BERGMAN, HOVORKA, MVP, TIMES

TOLERANCE = 0.05  # Covers the gap between an impulse and a one-minute dose.


@pytest.mark.parametrize(
    ("year", "patient", "basal_u_h", "insulin_mu_l"),
    [(2004, "hovorka-2004", 0.3768, 5.418), (2010, "nominal", 0.7964, 11.288)],
)
def test_hovorka_answers_a_meal_a_bolus_and_both(year, patient, basal_u_h, insulin_mu_l):
    parameters = parameters_of("hovorka", patient)
    trace = glucose("hovorka", 721, parameters, carbs=dose([50, 0, 50]), insulin=dose([0, 1, 4]))

    start = at_start("hovorka", ["basalRate", "plasmaInsulin"], parameters)
    assert_allclose(start[:, 0], [basal_u_h, insulin_mu_l], rtol=2e-4)
    assert_allclose(after_impulse(trace, TIMES), HOVORKA[year], atol=TOLERANCE)


def test_hovorkas_six_subjects():
    subjects = parameters_of("hovorka", "hovorka-2002")

    rates = at_start("hovorka", ["basalRate"], subjects)[0]
    fed = after_impulse(glucose("hovorka", 121, subjects, carbs=dose(50)), 120)
    dosed = after_impulse(glucose("hovorka", 241, subjects, insulin=dose(1)), 240)

    assert_allclose(rates, [0.2969, 0.7252, 0.2162, 0.3760, 0.3073, 0.5996], atol=1e-4)
    assert_allclose(fed, [295.83, 366.11, 260.70, 316.90, 279.50, 355.35], atol=TOLERANCE)
    assert_allclose(dosed, [77.61, 73.31, 61.85, 56.51, 46.85, 105.04], atol=TOLERANCE)


def test_kanderians_ten_subjects():
    subjects = parameters_of("mvp", "all")
    bolus = 50 * np.array(MVP["daily dose"]) / 450

    fed = glucose("mvp", 241, subjects, carbs=dose(50), insulin=dose(bolus))
    dosed = glucose("mvp", 181, subjects, insulin=dose(1))

    assert_allclose(at_start("mvp", ["basalRate"], subjects)[0], MVP["basal"], atol=1e-4)
    assert_allclose(after_impulse(fed, 60), MVP["meal, 60"], atol=TOLERANCE)
    assert_allclose(after_impulse(fed, 240), MVP["meal, 240"], atol=TOLERANCE)
    assert_allclose(after_impulse(dosed, 180), MVP["1 U, 180"], atol=TOLERANCE)


def test_mvp_without_insulin_settles_at_production_over_clearance():
    trace = glucose("mvp", 5 * DAY, basal=0, every=DAY)

    assert trace[-1, 0] == pytest.approx(1.33 / 2.2e-3, abs=0.01)


def test_bergman_answers_a_meal_a_bolus_and_a_stopped_pump():
    trace = glucose("bergman", 721, carbs=dose([50, 0]), insulin=dose([0, 1]))
    stopped = glucose("bergman", 720, basal=0)

    assert at_start("bergman", ["basalRate"]).item() == pytest.approx(0.5061, abs=1e-4)
    assert_allclose(after_impulse(trace, TIMES), BERGMAN, atol=TOLERANCE)
    assert_allclose(stopped[TIMES, 0], [172.02, 172.33, 176.51, 208.82, 270.12, 546.80], atol=0.01)


@pytest.mark.parametrize(("name", "factor"), [("bergman", 1), ("mvp", 2), ("hovorka", 2)])
def test_half_the_response_keeps_or_doubles_the_basal_rate(name, factor):
    usual, resistant = at_start(name, ["basalRate"], {"insulinResponse": [1, 0.5]})[0]

    assert resistant == pytest.approx(factor * usual)
