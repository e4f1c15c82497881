"""Long-acting insulin, glucagon and exercise against an independent solution."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.physiology.bench import (
    DAY,
    LONG_ACTING_PRODUCTS,
    after_impulse,
    at_start,
    dose,
    glucose,
    hold,
    parameters_of,
    simulate,
)
from tests.physiology.expected import TIMES

HOVORKA_2004 = parameters_of("hovorka", "hovorka-2004")
DEPOT = ["longActingDepot.first", "longActingDepot.second"]
FLOW, CONTENT = "longActingDepot.outflow", "longActingDepot.content"
EFFORT = 0.5  # Of maximal oxygen uptake.


def test_20_units_of_glargine_u100_u300_and_degludec():
    read = [FLOW, CONTENT]
    run = simulate("mvp", 3 * DAY, LONG_ACTING_PRODUCTS, longActing=dose(20), every=6, read=read)
    flow_u_h, absorbed = 60 * run[FLOW], 100 * (1 - run[CONTENT] / 20)

    at_6_12_24_48_h = [
        [0.656, 0.655, 0.404, 0.089],
        [0.403, 0.481, 0.402, 0.163],
        [0.411, 0.421, 0.315, 0.162],
    ]
    assert_allclose(flow_u_h[[60, 120, 240, 480]].T, at_6_12_24_48_h, atol=1e-3)
    assert_allclose(flow_u_h.max(axis=0), [0.681, 0.482, 0.432], atol=1e-3)
    assert_allclose(flow_u_h.argmax(axis=0) / 10, [8.7, 13.1, 9.0], atol=0.11)
    assert_allclose(absorbed[[240, 720]], [[68.1, 49.4, 43.1], [99.0, 94.2, 85.0]], atol=0.1)


def test_a_start_on_daily_doses_repeats_after_a_day():
    parameters = LONG_ACTING_PRODUCTS | {"startLongActingDose": 20}
    read = [*DEPOT, FLOW, "insulinOnBoard"]
    run = simulate("mvp", DAY, parameters, basal=0, longActing=dose(20), every=6, read=read)

    per_unit = [[0.15633, 0.43428, 1.05785], [0.23682, 0.33665, 0.11258]]
    for sample in (0, -1):
        assert_allclose([run[pool][sample] / 20 for pool in DEPOT], per_unit, atol=3e-4)
    assert_allclose(60 * run[FLOW].min(axis=0), [0.512, 0.647, 0.648], atol=1e-3)
    assert_allclose(60 * run[FLOW].max(axis=0), [1.015, 0.927, 0.960], atol=1e-3)
    assert not run["insulinOnBoard"].any()


def test_a_start_on_weekly_doses_repeats_after_a_week_and_potency_scales_it():
    slow = {"longActingDissolution": 6e-5, "longActingDays": 7, "startLongActingDose": 20}
    parameters = slow | {"longActingPotency": [1, 0.8]}
    run = simulate("mvp", 7 * DAY, parameters, longActing=dose(140), every=DAY, read=[CONTENT])

    assert_allclose(run[CONTENT][-1], run[CONTENT][0], rtol=2e-4)
    assert_allclose(run[CONTENT][:, 1], 0.8 * run[CONTENT][:, 0])


def test_the_daily_start_is_continuous_where_both_rates_are_equal():
    parameters = {"startLongActingDose": 20, "longActingAbsorption": [0.0013, 0.0013001]}

    equal, near = at_start("mvp", DEPOT, parameters).T

    assert_allclose(equal, near, rtol=1e-3)


def test_glargine_still_acts_after_a_day_and_rapid_insulin_does_not():
    doses = {"longActing": dose([20, 0]), "insulin": dose([0, 20])}
    read = ["plasmaInsulin"]
    run = simulate("uva-padova", DAY, {"startInsulin": 0}, basal=0, every=30, read=read, **doses)

    glargine, rapid = run["plasmaInsulin"][-1] / run["plasmaInsulin"].max(axis=0)
    assert glargine > 0.5
    assert rapid < 0.001


@pytest.mark.parametrize(
    ("name", "parameters", "expected", "peak_rise"),
    [
        ("hovorka", HOVORKA_2004, [147.89, 167.86, 168.42, 161.01, 155.21], 51.5),
        ("hovorka", {}, [148.69, 168.63, 165.15, 154.38, 146.19], 51.0),
        ("mvp", {}, [134.88, 142.91, 134.11, 123.73, 120.99], 23.0),
        ("uva-padova", {}, [154.15, 162.17, 157.59, 149.46, 144.78], 23.8),
    ],
)
def test_100_ug_of_glucagon(name, parameters, expected, peak_rise):
    trace = glucose(name, 361, parameters, glucagon=dose(100))

    assert_allclose(after_impulse(trace, TIMES[:-1])[0], expected, atol=0.05)
    assert trace.max() - trace[0, 0] == pytest.approx(peak_rise, abs=0.1)


def test_the_response_to_glucagon_saturates():
    trace = glucose("hovorka", 240, glucagon=dose([25, 50, 200, 300, 1000]))

    assert_allclose(trace.max(axis=0) - 120, [11, 30, 69, 78, 100], atol=0.6)


def test_a_pause_of_a_minute_does_not_erase_a_bout():
    exercise = hold(EFFORT, 46) + hold([0, -EFFORT], 1, start=40)
    unbroken, paused = glucose("uva-padova", 360, exercise=exercise).T

    assert np.abs(paused - unbroken).max() < 0.03 * (unbroken[0] - unbroken.min())


def test_the_effect_of_daily_exercise_levels_off():
    exercise = [part for day in range(10) for part in hold(EFFORT, 45, start=day * DAY)]

    mornings = glucose("mvp", 10 * DAY, exercise=exercise, every=DAY)[:, 0]

    assert mornings[-1] == pytest.approx(mornings[-2], abs=0.01)
    assert 110 < mornings[-1] < 120


def test_what_a_bout_leaves_fades_with_a_time_constant_of_eight_hours():
    run = simulate("mvp", 540, exercise=hold(0.5, 60), every=60, read=["effort.recovery.y"])

    after_bout = 0.5 * (1 - np.exp(-1 / 8))
    expected = after_bout * np.exp(-np.arange(9) / 8)
    assert_allclose(run["effort.recovery.y"][1:, 0], expected, rtol=2e-3)
