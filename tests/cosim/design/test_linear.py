from pathlib import Path

import control
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import glucofmu
from cosim.models.catalog import BUILT_IN

MG_DL = 18.016


def pulse_gap(linear, model, patient, port, amount):
    """Return python-control's largest gap to the simulator after a pulse, over the peak."""
    pulses = np.zeros((2, 289))
    pulses[linear.inputs.index(port), 0] = amount / 5
    predicted = control.forced_response(control.c2d(linear.to_control(), 5), U=pulses).outputs[0]
    insulin, carbs = linear.u0[:, None] + pulses
    table = {"minute": 5 * np.arange(289), "insulin_u_min": insulin, "carbs_g_min": carbs}
    run = glucofmu.simulate(pd.DataFrame(table), model, patient)
    simulated = run["plasma_glucose_mg_dl"] - linear.y0[0]
    return np.abs(predicted - simulated).max() / np.abs(simulated).max()


@pytest.mark.parametrize("model", [name for name in BUILT_IN if name != "sorensen-healthy"])
def test_a_small_bolus_is_predicted_within_two_percent(model):
    linear = glucofmu.linearize(model)

    assert pulse_gap(linear, model, "nominal", "insulin", 0.05) < 0.02
    assert np.linalg.eigvals(linear.A).real.max() < -1e-3  # No dead state makes A singular.
    assert all(linear.state_units)


def test_the_stated_misfit_of_a_meal_is_the_real_one_at_any_size():
    linear = glucofmu.linearize("uva-padova", "adult#004")

    assert linear.misfit["carbs"] < 0.25  # The rate of an empty stomach would give 0.31.
    for meal_g in (0.5, 5):
        gap = pulse_gap(linear, "uva-padova", "adult#004", "carbs", meal_g)
        assert gap == pytest.approx(linear.misfit["carbs"], abs=0.05)


def test_the_kink_of_a_healthy_pancreas_is_reported():
    with pytest.warns(UserWarning, match=r"pulse of insulin, .* off by 1\d%"):
        glucofmu.linearize("sorensen-healthy", inputs="insulin")


@settings(max_examples=8, deadline=None, derandomize=True)
@given(glucose_mg_dl=st.floats(60, 400), sensitivity=st.floats(0.3, 2))
def test_the_steady_state_and_the_gain_are_those_of_the_closed_form(glucose_mg_dl, sensitivity):
    egp, gezi, clearance = 1.33, 2.2e-3, sensitivity * 8.11e-4 * 1e6 / 2010  # Kanderian's first.
    linear = glucofmu.linearize(
        "mvp", inputs="insulin", glucose_mg_dl=glucose_mg_dl, at={"sensitivity": sensitivity}
    )

    assert_allclose(linear.y0, glucose_mg_dl)
    assert_allclose(linear.u0, (egp / glucose_mg_dl - gezi) / clearance)
    assert_allclose(control.dcgain(linear.to_control()), -clearance * glucose_mg_dl**2 / egp)


def test_a_patient_who_starts_off_rest_gives_the_same_model():
    usual = glucofmu.linearize()
    unrested = glucofmu.linearize(parameters={"startInsulin": 0.2, "startOffsetGp": 80})

    assert_allclose(unrested.x0, usual.x0, atol=1e-6)
    assert_allclose(unrested.A, usual.A, atol=1e-8)


def test_a_patient_is_found_in_any_cohort():
    adults = glucofmu.load_cohort("adults")
    named = glucofmu.linearize(patient="Adult#003")

    assert named.u0[0] == pytest.approx(adults.profile.basal_u_h[2] / 60, rel=1e-3)
    for cohort in (adults, "adults", adults.to_frame()):
        assert_allclose(glucofmu.linearize(patient="adult#003", cohort=cohort).A, named.A)


def test_names_with_dots_and_feedthrough_reach_python_control():
    linear = glucofmu.linearize("mvp", outputs=["route.inflow", "insulinOnBoard"])
    system = linear.to_control()

    assert (system.output_labels[0], system.state_labels) == ("route_inflow", ["route.first"])
    assert_allclose(linear.D, [[1, 0], [0, 0]])


def test_a_model_in_other_units_without_a_basal_rate_is_converted(odd):
    linear = glucofmu.linearize(**odd, outputs="plasmaGlucose")

    assert (linear.states, linear.state_units) == (("G", "X"), ("mmol/L", "1/min"))
    assert_allclose(linear.u0, [0.12 / 9, 0])  # It holds the start, 9 mmol/L.
    assert_allclose(linear.A, [[-0.12 / 9, -9], [0, -1 / 30]], rtol=1e-7)
    assert_allclose(linear.B, [[0, 0.1], [1 / 30, 0]])
    assert_allclose(linear.C, [[MG_DL, 0]], rtol=1e-4)


def test_a_switch_is_set_as_it_stands_at_the_steady_state(odd):
    linear = glucofmu.linearize(**odd, glucose_mg_dl=18 * MG_DL)

    assert linear.A[0, 0] == pytest.approx(-0.09 / 18 - 0.01, rel=1e-3)


def test_a_clock_is_stopped_only_on_request(odd):
    odd = odd | {"parameters": {"swing": 0.01}}
    with pytest.raises(glucofmu.InputError, match="depends on time"):
        glucofmu.linearize(**odd)

    assert glucofmu.linearize(**odd, minute=500 * np.pi).u0[0] == pytest.approx(1.01 * 0.12 / 9)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"inputs": "drug"}, "pulse of drug, .* off by 100%"),
        ({"outputs": "total", "at": {"insulin": 0.01}}, "total does not settle"),
        ({"at": {"insulin": 1}}, "comes to rest at 2 mg/dL"),
        ({"glucose_mg_dl": 590}, "even without insulin"),
    ],
)
def test_what_has_no_linear_model_is_refused(odd, keywords, message):
    with pytest.raises(glucofmu.InputError, match=message):
        glucofmu.linearize(**odd, **keywords)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"inputs": ["insuline"]}, "no input 'insuline'.*insulin"),
        ({"inputs": ["carbs", "carbs"]}, "named twice"),
        ({"outputs": []}, "at least one"),
        ({"patient": "adults"}, "does not name one patient"),
        ({"cohort": "adults"}, "Name a `patient`"),
        ({"glucose_mg_dl": 6.5}, "in mg/dL"),
        ({"glucose_mg_dl": 100, "at": {"insulin": 0.02}}, "sets the insulin"),
        ({"at": {"exercise": -1}}, "at least 0"),
        ({"at": {"carbs": 0.2}}, "gut.eaten does not settle"),
        ({"parameters": {"Fsnc": 3}}, "No basal point"),
    ],
)
def test_bad_input_is_named(keywords, message):
    with pytest.raises(glucofmu.InputError, match=message):
        glucofmu.linearize(**keywords)


def test_a_delay_is_refused_with_its_remedy():
    delayed = Path(__file__).parents[1] / "engines" / "fmu" / "delayed.mo"
    with pytest.raises(glucofmu.GlucoFmuError, match=r"calls delay.*\. Write the delay as a chain"):
        glucofmu.linearize(delayed)
