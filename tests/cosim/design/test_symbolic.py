import copy
import pickle
import runpy
from pathlib import Path

import casadi
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glucofmu
from cosim.design.symbolic import _OPERATIONS
from cosim.equations.expression import OPERATIONS
from cosim.models.catalog import BUILT_IN

STEPS = 120


def two_meals(patient):
    """The second comes while the first is still in the stomach, which sets off its event."""
    u = np.tile(patient.u0[:, None], STEPS)
    u[0, 0] += 0.05  # At rest, a healthy pancreas is on a kink, where there is no gradient.
    u[0, [10, 30]] += 0.5
    u[1, [12, 13, 32]] = 4
    return u


def simulated(u, **keywords):
    insulin, carbs = np.pad(u, ((0, 0), (0, 1)))
    table = {"minute": 5 * np.arange(STEPS + 1), "insulin_u_min": insulin, "carbs_g_min": carbs}
    run = glucofmu.simulate(pd.DataFrame(table), cohort="nominal", **keywords)
    return run["plasma_glucose_mg_dl"].to_numpy()[1:]


def glucose_of(patient, x0, *held):
    return patient.step(5).mapaccum(STEPS)(x0, *held)[1][0, :]


@pytest.mark.parametrize("model", BUILT_IN)
def test_steps_follow_the_simulator_and_their_gradient_matches_differences(model):
    patient, u = glucofmu.to_casadi(model), casadi.MX.sym("u", 2, STEPS)
    glucose = glucose_of(patient, patient.x0, u)
    cost = casadi.sumsqr(glucose - 110)
    run = casadi.Function("run", [u], [glucose, cost, casadi.gradient(cost, u)])
    doses = two_meals(patient)
    found, _, gradient = run(doses)

    assert_allclose(found.full()[0], simulated(doses, model=model), atol=0.1)
    for place in ((0, 0), (0, 30), (0, 90), (1, 12), (1, 32)):
        nudge = np.zeros_like(doses)
        nudge[place] = 1e-6
        difference = float(run(doses + nudge)[1] - run(doses - nudge)[1]) / 2e-6
        assert float(gradient[place]) == pytest.approx(difference, rel=1e-4)


def test_a_free_parameter_moves_the_start_too():
    patient = glucofmu.to_casadi(free=["Vmx", "fastingGlucose"])
    doses, p = two_meals(patient), [0.05, 120]

    found = glucose_of(patient, patient.start(p), doses, p)

    expected = simulated(doses, parameters=dict(zip(patient.parameters, p, strict=True)))
    assert_allclose(found.full()[0], expected, atol=0.1)
    assert_allclose(patient.start(patient.p0).full()[:, 0], patient.x0)
    assert np.isnan(patient(x=patient.x0, u=patient.u0)["xdot"].full()).any()  # `p` was forgotten.


def test_a_switch_that_an_optimiser_holds_loosely_still_fires():
    patient = glucofmu.to_casadi()
    x = patient.x0 + 1e-9 * np.isin(patient.states, patient.discrete)
    x[patient.states.index("gut.eaten")] = 50

    after = patient.events(x, [0, 5])

    assert float(after[patient.states.index("gut.forgotten")]) == pytest.approx(50)


def test_a_model_in_other_units_with_a_loop_a_switch_and_a_clock(odd):
    patient = glucofmu.to_casadi(**odd, parameters={"swing": 0.3})
    doses = two_meals(patient) * [[0.5], [3]]

    expected = simulated(doses, **odd, parameters={"swing": 0.3})

    assert expected.max() > 15 * 18
    assert_allclose(glucose_of(patient, patient.x0, doses).full()[0], expected, atol=0.5)
    with pytest.raises(glucofmu.InputError, match="finds its start by iteration"):
        glucofmu.to_casadi(**odd, free="swing")


def test_it_is_a_casadi_function_that_rests_and_survives_copying():
    patient = glucofmu.to_casadi("hovorka", inputs=["insulin", "exercise"])

    assert isinstance(patient, casadi.Function)
    for each in (patient, copy.deepcopy(patient), pickle.loads(pickle.dumps(patient))):
        xdot, y = each(each.x0, each.u0)
        assert_allclose(xdot, 0, atol=1e-12)
        assert_allclose(y, 120)
    for bad in ({"minutes": 0}, {"minutes": 1e9}, {"substeps": 1.5}):
        with pytest.raises(glucofmu.InputError):
            patient.step(**bad)


@pytest.mark.parametrize("operation", OPERATIONS)
def test_each_operation_means_what_it_does_in_numpy(operation):
    count = getattr(OPERATIONS[operation], "nin", 3)
    for values in ([0.3, 0.7, 0.2], [1, 1, 0.5], [0.6, 0, 2]):
        found = casadi.evalf(_OPERATIONS[operation](*map(casadi.SX, values[:count])))
        with np.errstate(all="ignore"):
            assert float(found) == pytest.approx(float(OPERATIONS[operation](*values[:count])))


def test_the_best_doses_in_hindsight_hold_in_the_simulator():
    example = runpy.run_path(str(Path(__file__).parents[3] / "examples" / "hindsight.py"))

    assert example["gap_mg_dl"] < 0.1
    assert example["replay"].between(80, 145).all()
