"""Two weeks of daily glargine and meal boluses, against an independent solution."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.physiology.bench import DAY, at_start, cohort_of, dose, glucose, meal, parameters_of

MEALS = {day * DAY + t: g for day in range(14) for t, g in {0: 50, 360: 75, 720: 75}.items()}


def two_weeks(name, spec, eat=meal, **parameters):
    cohort = cohort_of(name, spec)
    ratio, weight = cohort.profile.carb_ratio_g_u, cohort.profile.weight_kg
    return glucose(
        name,
        14 * DAY,
        {**cohort.parameters, "fastingGlucose": 125, "startInsulin": 0, **parameters},
        basal=0,
        carbs=[part for t, grams in MEALS.items() for part in eat(grams, t)],
        insulin=[part for t, grams in MEALS.items() for part in dose(grams / ratio, t)],
        longActing=[part for day in range(14) for part in dose(0.25 * weight, day * DAY)],
    )


def second_week(trace):
    """Return each patient's mean, and the percentages in and below range."""
    week = trace[7 * DAY : -1]
    return np.mean([week, 100 * ((week >= 70) & (week <= 180)), 100 * (week < 70)], axis=1)


def test_a_new_basal_point_rebalances_the_dependent_parameters():
    adults = parameters_of("uva-padova", "mdi-adults")

    uptake, production, rate = at_start("uva-padova", ["Vm0", "kp1", "basalRate"], adults)

    assert_allclose(48 * rate, [50, 43, 30, 65, 42, 21, 40, 30, 50, 34])
    assert_allclose(
        [uptake, production],
        [
            [3.5045, 4.2194, 10.8079, 4.9041, 5.7743, 2.2004, 4.2601, 5.9260, 5.4010, 7.7664],
            [4.5429, 4.9383, 4.0696, 4.1054, 4.0700, 3.0758, 4.0277, 6.6308, 3.8248, 3.6154],
        ],
        atol=1e-4,
    )


def test_the_rebalanced_adults():
    trace = two_weeks("uva-padova", "mdi-adults")

    expected = [
        [110.5, 137.8, 149.5, 94.2, 186.5, 205.3, 84.9, 89.6, 145.7, 180.9],
        [86.8, 96.7, 90.9, 64.7, 36.2, 35.3, 50.7, 74.2, 95.6, 45.7],
        [13.2, 0, 0, 31.9, 0, 0, 46.3, 25.8, 0, 0],
    ]
    assert_allclose(second_week(trace), expected, atol=0.5)
    first_peaks = trace[:DAY].max(axis=0)
    assert_allclose([first_peaks.min(), first_peaks.max()], [218, 329], atol=1)


def test_the_rebalanced_adults_with_40_percent_resistance():
    means = second_week(two_weeks("uva-padova", "mdi-adults", insulinResponse=0.6))[0]

    expected = [145.9, 170.5, 179.2, 112.0, 210.0, 280.6, 109.6, 128.8, 171.0, 203.8]
    assert_allclose(means, expected, atol=0.5)


@pytest.mark.parametrize(
    ("spec", "expected"), [("adults", [199.0, 64.5, 0]), ("children", [131.1, 67.3, 14.2])]
)
def test_the_public_patients(spec, expected):
    assert_allclose(second_week(two_weeks("uva-padova", spec)).mean(axis=1), expected, atol=0.5)


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ({}, [143.3, 72.3, 4.8]),
        ({"tauM": 40}, [142.5, 75.1, 1.6]),
        ({"insulinResponse": 0.6}, [206.7, 43.5, 0]),
        ({"insulinResponse": 1 / 1.4}, [182.6, 55.8, 0]),
    ],
)
def test_kanderians_subjects(parameters, expected):
    trace = two_weeks("mvp", "all", eat=dose, **parameters)

    assert_allclose(second_week(trace).mean(axis=1), expected, atol=0.5)
