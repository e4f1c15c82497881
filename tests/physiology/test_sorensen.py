"""Sorensen against an independent solution of the same equations, and against published curves."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.physiology.bench import DAY, at_start, dose, glucose, hold, meal, simulate, sorensen_load
from tests.physiology.expected import ORAL_TIMES, PANUNZI, SORENSEN_ORAL, SORENSEN_SUBJECTS

TOLERANCE = 0.1  # The expected values have one decimal.
GLUCOSE = [
    "G.brain.c",
    "G.brain.interstitial",
    "G.heart.c",
    "G.gut.c",
    "G.liver.c",
    "G.kidney.c",
    "G.periphery.interstitial",
    "G.rHGP0",
]
INSULIN = ["I.heart.c", "I.liver.c", "I.kidney.c", "I.periphery.c", "I.periphery.interstitial"]
BETA_CELLS = ["I.pancreas.c", "rPIR0", "pancreas.P.y", "pancreas.R.y", "pancreas.Q", "pancreas.S"]


@pytest.mark.parametrize(
    ("subject", "variables", "expected"),
    [
        ("healthy", GLUCOSE, "79.4535 46.7868 91.3179 89.2345 100.4482 91.3137 86.2222 155.0426"),
        ("t1d", GLUCOSE, "183.4535 150.7868 195.3179 193.2345 204.4781 195.2764 190.2222 155.4185"),
        ("t2d", GLUCOSE, "170.4535 137.7868 182.3179 180.2345 191.4698 182.2867 177.2222 155.3147"),
        ("healthy", INSULIN, "15.2941 21.6412 10.7059 13 5.3529"),
        ("t1d", INSULIN, "30.4022 18.2413 21.2815 25.8419 10.6408"),
        ("t2d", INSULIN, "23.0588 32.6282 16.1412 19.6 8.0706"),
        ("healthy", BETA_CELLS, "534.657 18.6971 0.1559 0.1886 15.2370 0.01893"),
        ("t2d", BETA_CELLS, "806.098 28.1894 0.4566 0.4947 18.0323 0.41082"),
    ],
)
def test_the_fasting_state(subject, variables, expected):
    values = at_start(f"sorensen-{subject}", variables)[:, 0]

    assert_allclose(values, np.array(expected.split(), dtype=float), rtol=1e-6, atol=6e-5)


@pytest.mark.parametrize(
    ("subject", "expected", "peak_insulin"),
    [
        ("healthy", [328.8, 300.7, 234.4, 179.0, 102.7, 80.2, 85.2], 102.1),
        ("T1D", [433.4, 415.7, 392.3, 369.7, 315.4, 254.1, 224.7], 25.8),
        ("T2D-S", [420.4, 402.2, 375.1, 346.4, 274.9, 200.4, 179.9], 32.6),
        ("T2D-R", [420.5, 402.3, 377.5, 352.9, 291.5, 215.1, 183.1], 32.7),
    ],
)
def test_35_g_into_a_vein(subject, expected, peak_insulin):
    name, parameters = SORENSEN_SUBJECTS[subject]
    intravenous = parameters | {"directCarbs": 1}
    run = simulate(name, 180, intravenous, carbs=hold(35 / 3, 3), read=["plasmaInsulin"])

    times = [5, 10, 20, 30, 60, 120, 180]
    assert_allclose(run["plasmaGlucose"][times, 0], expected, atol=TOLERANCE)
    assert run["plasmaInsulin"].max() == pytest.approx(peak_insulin, abs=0.2)


@pytest.mark.parametrize(
    ("subject", "peak_insulin"),
    [
        ("healthy", [56.0, 75.8, 95.7]),
        ("T1D", [25.8, 25.8, 25.8]),
        ("T2D-S", [33.1, 38.9, 44.4]),
        ("T2D-R", [33.9, 40.0, 45.7]),
    ],
)
def test_oral_loads_of_50_75_and_100_g(subject, peak_insulin):
    name, parameters = SORENSEN_SUBJECTS[subject]
    loads = sorensen_load([50, 75, 100])
    run = simulate(name, 300, parameters, carbs=loads, read=["plasmaInsulin"])

    trace, expected = run["plasmaGlucose"], SORENSEN_ORAL.loc[subject].to_numpy().T
    assert_allclose([*trace[ORAL_TIMES], trace.max(axis=0)], expected[:-1], atol=TOLERANCE)
    assert_allclose(trace.argmax(axis=0), expected[-1], atol=1)
    assert_allclose(run["plasmaInsulin"].max(axis=0), peak_insulin, atol=TOLERANCE)


def test_a_healthy_adult_undershoots_after_35_g_into_a_vein():
    trace = glucose("sorensen-healthy", 180, {"directCarbs": 1}, carbs=hold(35 / 3, 3))

    assert trace.min() == pytest.approx(75.9, abs=TOLERANCE)
    assert trace.argmin() == pytest.approx(94, abs=1)


def test_from_the_first_hour_on_100_g_follows_the_published_curves():
    read = ["plasmaInsulin", "I.secreted", "G.absorbed"]
    run = simulate("sorensen-healthy", 240, carbs=sorensen_load(100), read=read)
    sampled = {variable: values[PANUNZI["minute"], 0] for variable, values in run.items()}

    assert_allclose(0.84 * sampled["plasmaGlucose"][3:], PANUNZI["blood glucose"][3:], atol=6)
    assert_allclose(sampled["plasmaInsulin"][3:], PANUNZI["insulin"][3:], atol=6)
    assert_allclose(sampled["I.secreted"], [19, 112, 136, 138, 119, 90, 46, 22], atol=1)
    assert_allclose(sampled["G.absorbed"], [0, 540, 783, 748, 555, 383, 172, 76], atol=1)


@pytest.mark.parametrize(
    ("subject", "direct", "step_mu_min", "expected"),
    [
        ("healthy", 1, 10, [82.0, 76.0, 77.7, 79.1, 79.5]),
        ("T1D", 1, 10, [185.6, 170.7, 145.9, 124.7, 108.2]),
        ("T1D", 0, 10, [192.8, 190.9, 178.1, 144.8, 108.2]),
        ("T1D", 1, 50, [175.6, 145.1, 91.0, 23.3, 7.4]),
        ("T1D", 1, -22.29999, [213.0, 248.0, 300.5, 349.4, 373.3]),
        ("T2D-S", 1, 10, [174.0, 164.3, 157.7, 158.1, 157.9]),
        ("T2D-R", 1, 10, [174.6, 165.5, 158.6, 158.9, 158.7]),
        ("T2D-R", 1, 50, [167.9, 146.8, 111.2, 93.9, 92.2]),
    ],
)
def test_a_step_in_insulin(subject, direct, step_mu_min, expected):
    name, parameters = SORENSEN_SUBJECTS[subject]
    step = hold(step_mu_min / 1000, DAY)

    trace = glucose(name, DAY, parameters | {"directInsulin": direct}, insulin=step)

    assert_allclose(trace[[30, 60, 120, 240, DAY], 0], expected, atol=TOLERANCE)


@pytest.mark.parametrize(
    ("name", "parameters", "rates_mu_min"),
    [
        ("sorensen-t1d", {"fastingGlucose": [106.74, 193, 279.71]}, [21.65, 32.14, 34.72]),
        ("sorensen-t2d", {"resistantCurves": [0, 1]}, [36.99, 39.86]),
    ],
)
def test_the_rates_that_hold_110(name, parameters, rates_mu_min):
    insulin = hold(np.divide(rates_mu_min, 1000), 3 * DAY)

    trace = glucose(name, 3 * DAY, parameters, basal=0, insulin=insulin, every=DAY)

    assert_allclose(trace[-1], 110, atol=TOLERANCE)


@pytest.mark.parametrize("name", ["sorensen-t1d", "sorensen-t2d"])
def test_twice_the_weight_needs_twice_the_meal_and_dose(name):
    inputs = {"carbs": hold([5, 10], 10), "insulin": dose([3, 6])}
    light, heavy = glucose(name, 300, {"weight": [50, 100]}, **inputs).T

    assert_allclose(light, heavy, atol=1e-9)


def test_the_direct_sensor_reads_plasma():
    run = simulate("sorensen-t1d", 60, {"directSensor": 1}, carbs=meal(50))

    assert_allclose(run["interstitialGlucose"], run["plasmaGlucose"])
