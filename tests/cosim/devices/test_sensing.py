"""Expected values are worked out from the published coefficients."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from cosim.devices.catalog import Sensor
from cosim.devices.sensing import Sensing
from cosim.randomness import text_keys
from tests.cosim.loop import signals, with_boluses


def readings(sensor, glucose, minutes, slots=1):
    """Return (reading, slot) for steady glucose."""
    sensor = Sensor.model_validate(sensor)
    sensing = Sensing(sensor, slots)
    minute, true = np.zeros(slots, np.int64), np.full((2, slots), glucose, dtype=float)
    sensing.reset(np.arange(slots), text_keys(map(str, range(slots))), true, None)
    read, rows = sensing.reader(minute, true, None), [sensing.reading_mg_dl.copy()]
    for _ in range(minutes // sensor.interval_min):
        minute += sensor.interval_min
        read()
        rows.append(sensing.reading_mg_dl.copy())
    return np.array(rows)


def lag_correlation(series, lag=1):
    return np.corrcoef(series[lag:].ravel(), series[:-lag].ravel())[0, 1]


def test_the_typical_g6_has_the_published_gain_and_drift():
    quiet = {"name": "dexcom-g6-typical", "noise_mg_dl": 0, "resolution_mg_dl": 0, "life_days": 11}
    read = readings(quiet, [60, 120, 250], 14400, slots=3)
    assert_allclose(read[[0, -1]], [[62.92, 119.46, 241.95], [62.37, 118.37, 239.68]], atol=0.006)


@pytest.mark.parametrize("interval_min", [1, 5, 15])
def test_g6_noise_has_its_size_and_memory_at_any_interval(interval_min):
    sensor = {"name": "dexcom-g6-typical", "interval_min": interval_min}
    every_15_min = readings(sensor, 150, 1440, slots=1000)[:: 15 // interval_min][8:]
    # An AR(2) process has r1 = a1/(1 - a2), and r(k) = a1 r(k - 1) + a2 r(k - 2).
    a1, a2, r1 = 1.26041, -0.402223, 0.899
    assert every_15_min.std() == pytest.approx(8.104, rel=0.015)
    assert lag_correlation(every_15_min) == pytest.approx(a1 * (a1 * r1 + a2) + a2 * r1, abs=0.015)


def test_random_g6_sensors_differ_and_are_replaced_after_ten_days():
    read = readings("dexcom-g6", 150, 11 * 1440, slots=400)
    noise_sd = read[288:576].std(axis=0, ddof=1)
    before, after = read[2736:2880].mean(axis=0), read[2880:3024].mean(axis=0)

    assert np.median(noise_sd) == pytest.approx(7.4, abs=0.5)
    assert np.corrcoef(read[2592:2736].mean(axis=0), before)[0, 1] > 0.8
    assert abs(np.corrcoef(before, after)[0, 1]) < 0.2
    assert (read == read.round()).all()


def test_breton_kovatchev_noise_is_skewed_and_straight_between_its_nodes():
    noise = readings("breton-kovatchev", 300, 2880, slots=1000) - 300
    nodes = noise[::3]
    assert (nodes.mean(), nodes.std()) == pytest.approx((0.72, 11.73), abs=0.2)
    assert_allclose(noise[1::3], (2 * nodes[:-1] + nodes[1:]) / 3, atol=1e-9)


def test_white_noise_and_finger_sticks_have_no_memory():
    for sensor, sd in (("white-noise", 3.677**0.5), ("finger-stick", 10)):
        read = readings(sensor, 200, 1440, slots=200)
        assert (read.mean(), read.std()) == pytest.approx((200, sd), rel=0.015)
        assert abs(lag_correlation(read)) < 0.02


def test_readings_stay_within_the_range_of_the_device():
    assert_array_equal(readings("dexcom-g6-typical", [5, 590], 0, slots=2), [[40, 400]])


def test_the_ideal_sensor_is_the_state_at_that_moment_not_an_average():
    trace = signals(with_boluses, sensor="ideal")
    assert_array_equal(trace["cgm_mg_dl"], trace["interstitial_glucose_mg_dl"])


@pytest.mark.parametrize("kind", ["dropout", "warm-up", "stuck", "bias", "drift", "compression"])
def test_a_sensor_fault_acts_for_its_duration_only(kind):
    fault = {"kind": kind, "at": "07:30", "duration_min": 80}
    trace = signals(sensor="ideal", scenario={"base": "three-meals", "faults": [fault]}, days=0.5)
    cgm, true = trace["cgm_mg_dl"][:, 0], trace["interstitial_glucose_mg_dl"][:, 0]
    during = np.arange(90, 106)

    assert_array_equal(np.delete(cgm, [*during, 106]), np.delete(true, [*during, 106]))
    expected = {
        "stuck": true[89],
        "bias": true[during] + 30,
        "drift": true[during] + np.arange(16) * 2.5,
        "compression": true[during] * [1, 0.8, *[0.6] * 13, 0.8],
    }
    assert_allclose(cgm[during], expected.get(kind, np.nan), atol=1e-6)
