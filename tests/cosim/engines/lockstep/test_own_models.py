"""Small models with known solutions, translated by the real compiler."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from cosim.errors import InputError, SimulationError
from cosim.models.catalog import load_model
from tests.cosim.engines.lockstep.small import after, small_model, started


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return lambda *parts: small_model(tmp_path_factory.mktemp("model"), *parts)


@pytest.fixture(scope="module")
def tank(model):
    return model(
        "parameter Real k = 0.05; parameter Real growth = 0; parameter Real limit = 1e30;"
        "Real x(start=100, fixed=true, nominal=100);",
        "60*der(x) = carbs - k*(x - 50) + growth*x^2; plasmaGlucose = x;"
        'assert(x < limit, "The tank ran over");',
    )


def test_slow_and_very_stiff_patients_follow_the_closed_form(tank):
    k = np.geomspace(1e-3, 2000, 21)
    engine = started(tank, k=k)
    for minute in range(5, 61, 5):
        level = 50 + 2 / k
        expected = level + (100 - level) * np.exp(-k * minute)
        assert_allclose(after(engine, 5, carbs=2), expected, atol=0.15)


def test_a_slow_pool_behind_a_fast_one_follows_the_closed_form(model):
    chain = model(
        "parameter Real k = 1; Real fast(start=0, fixed=true, nominal=1);"
        "Real slow(start=100, fixed=true, nominal=100);",
        "60*der(fast) = carbs - k*fast; 60*der(slow) = 2*k*fast - 0.05*(slow - 100);"
        "plasmaGlucose = slow;",
    )
    k = np.geomspace(2.5, 50, 19)
    engine = started(chain, k=k)
    for t in range(5, 61, 5):
        lag = (np.exp(-0.05 * t) - np.exp(-k * t)) / (k - 0.05)
        expected = 100 + 10 * ((1 - np.exp(-0.05 * t)) / 0.05 - lag)
        assert_allclose(after(engine, 5, carbs=5), expected, atol=0.01)


def test_a_state_that_rests_on_a_threshold_is_not_moved_by_rounding(model):
    resting = model(
        "parameter Real k = 1; parameter Real level = 1; Real x(start=level, fixed=true);"
        "Real y(start=100, fixed=true);",
        "60*der(x) = k*(level - x); 60*der(y) = if x < level then 1 else 0; plasmaGlucose = y;",
    )
    k, level = np.random.default_rng(0).uniform(0.5, 2, (2, 64))
    engine = started(resting, k=k, level=level)
    assert_array_equal(after(engine, 30), 100)
    assert_array_equal(engine.read("x"), level)


def test_a_stiff_neighbour_changes_not_one_bit(tank):
    alone = after(started(tank, k=[0.05]), 30, carbs=2)
    assert_array_equal(after(started(tank, k=[900, 0.05, 3]), 30, carbs=2)[1], alone[0])


def test_a_stiff_neighbour_changes_not_one_bit_of_a_whole_patient():
    def day(kabs):
        engine = started(load_model("uva-padova"), kabs=kabs)
        return [after(engine, 5, 4.0 * (step % 50 < 3), 0.03)[0] for step in range(200)]

    assert day([0.09, 8.0]) == day([0.09])


def test_a_model_that_blows_up_is_an_error_that_names_the_patient(tank):
    with pytest.raises(SimulationError, match="patient '1'"):
        after(started(tank, growth=[0, 1]), 5)


def test_an_assert_stops_the_run_with_its_message(tank):
    with pytest.raises(SimulationError, match="patient '2': The tank ran over"):
        after(started(tank, limit=[1e9, 1e9, 120]), 30, carbs=5)
    with pytest.raises(InputError, match="patient '0': The tank ran over"):
        started(tank, limit=[90])


@pytest.mark.parametrize("engine_name", ["lockstep", "fmpy"])
def test_time_functions_and_events_on_inputs(model, engine_name):
    engine = started(
        model(
            "Real x(start=0, fixed=true, nominal=1); Real y(start=0, fixed=true, nominal=1);"
            "discrete Real meals(start=0, fixed=true);",
            "der(x) = cos(time/600)/600; 60*der(y) = if insulin > 0.5 then 1 else 0;"
            "when carbs > 1e-6 then meals = pre(meals) + 1; reinit(y, 0); end when;"
            "plasmaGlucose = 100 + sqrt(2 + x) + atan2(x, 2) + log10(3 + x) + exp(-y);",
        ),
        engine_name,
    )
    after(engine, 7, carbs=5)
    after(engine, 3, insulin=1)
    assert_allclose([engine.read(name)[0] for name in ("meals", "y")], [1, 3], atol=1e-3)
    glucose = after(engine, 10, carbs=1, insulin=1)

    x = np.sin(2)
    assert_allclose([engine.read(name)[0] for name in ("meals", "y", "x")], [2, 10, x], atol=1e-3)
    expected = 100 + np.sqrt(2 + x) + np.arctan2(x, 2) + np.log10(3 + x) + np.exp(-10)
    assert_allclose(glucose, expected, atol=1e-3)


def test_a_model_runs_when_nothing_drives_its_only_state(tmp_path):
    declared = "input Real drug; Real x(start=0, fixed=true);"
    model = small_model(tmp_path, declared, "der(x) = drug; plasmaGlucose = 100 + x + carbs;")
    assert after(started(model), 5, carbs=2.0) == [102]
