"""What every engine promises, on every built-in model."""

from contextlib import closing
from functools import cache

import numpy as np
import pytest
from fmpy.validation import validate_fmu
from numpy.testing import assert_allclose, assert_array_equal

from cosim.cohorts.catalog import load_cohort
from cosim.engines.choice import open_engine
from cosim.engines.fmu.engine import open_reference_engine
from cosim.engines.protocol import Patients, inputs_at_rest
from cosim.errors import InputError
from cosim.models import interface
from cosim.models.catalog import BUILT_IN, load_model
from cosim.models.interface import CARBS, INPUTS, INSULIN, SENSITIVITY

ENGINES = ("lockstep", "fmpy", "pyfmi")
ALL = np.ones(3, dtype=bool)

each_engine = pytest.mark.parametrize("name", ENGINES)


def trio(**changes):
    parameters = {"weight": [50, 70, 100], "fastingGlucose": [100, 120, 150]} | changes
    columns = {key: np.array(values, dtype=float) for key, values in parameters.items()}
    return Patients(load_model("uva-padova"), ("ann", "bob", "cy"), columns)


def running(name, patients):
    engine = open_reference_engine(patients) if name == "reference" else open_engine(name, patients)
    engine.reset(np.ones(len(patients.names), dtype=bool))
    return closing(engine)


def eventful(engine, minutes):
    """Return a basal rate that jumps every 5 minutes, and a meal with a bolus every 4 hours."""
    basal_u_min = engine.read("basalRate") / 60
    inputs = inputs_at_rest(minutes, len(basal_u_min))
    swings = np.random.default_rng(0).uniform(0.5, 1.5, minutes // 5)
    inputs[INSULIN] = np.repeat(swings, 5)[:, None] * basal_u_min
    for start in range(32, minutes, 240):
        inputs[CARBS, start : start + 11] = 5.0
        inputs[INSULIN, start] += 100 * basal_u_min
    return inputs


def play(engine, inputs, step_min=5, active=None):
    """Return glucose after each step, with shape (step, output, slot)."""
    active = np.ones(inputs.shape[2], dtype=bool) if active is None else active
    rows = []
    for start in range(0, inputs.shape[1], step_min):
        engine.advance(np.ascontiguousarray(inputs[:, start : start + step_min]), active)
        rows.append(engine.glucose_mg_dl.copy())
    return np.array(rows)


def study_patients(case):
    model = load_model(case.removesuffix(" x5"))
    cohort = load_cohort(model, "all")
    cohort = cohort.take(np.unique(np.linspace(0, len(cohort) - 1, 6).astype(int)))
    parameters = dict(cohort.parameters)
    if case.endswith(" x5"):
        # The rates that set how fast each part responds, and not where it rests.
        for rate in ("kmax", "kmin", "kabs", "ka1", "ka2", "kd", "p2u", "ki", "ksc", "k1", "k2"):
            parameters[rate] = 5 * parameters[rate]
    return Patients(model, cohort.names, parameters)


@cache
def trace(name, case, with_optional_ports):
    patients = study_patients(case)
    with running(name, patients) as engine:
        inputs = eventful(engine, 480)
        if with_optional_ports:
            inputs[interface.LONG_ACTING, 10] = 5.0
            inputs[interface.GLUCAGON, 200] = 100.0
            inputs[interface.EXERCISE, 120:160] = 0.5
            inputs[SENSITIVITY, 300:] = 0.7
            for port in INPUTS:
                engine.connect(port)
        return play(engine, inputs)


@pytest.mark.parametrize(
    ("case", "with_optional_ports"),
    [("uva-padova", False), ("uva-padova x5", False), *((model, True) for model in BUILT_IN)],
)
def test_engines_agree_with_model_exchange_and_each_other(case, with_optional_ports):
    reference = trace("reference", case, with_optional_ports)
    traces = np.array([trace(name, case, with_optional_ports) for name in ENGINES])
    gaps = np.abs(traces - reference).max(axis=(1, 2))  # (engine, patient)

    assert np.ptp(reference, axis=0).min() > 10
    assert gaps.max() <= 0.5, dict(zip(ENGINES, gaps, strict=True))
    assert np.median(gaps, axis=1).max() <= 0.05, dict(zip(ENGINES, gaps, strict=True))
    assert np.ptp(traces, axis=0).max() <= 0.5


@pytest.mark.parametrize("model", BUILT_IN)
def test_fmpy_finds_no_fault_in_a_built_fmu(model):
    assert validate_fmu(str(load_model(model).binary.ensure())) == []


@each_engine
def test_a_patient_starts_at_fasting_glucose_and_stays_there_on_basal(name):
    with running(name, trio()) as engine:
        assert_allclose(engine.glucose_mg_dl, [[100, 120, 150]] * 2)
        assert_array_equal(engine.read("weight"), [50, 70, 100])
        inputs = inputs_at_rest(720, 3)
        inputs[INSULIN] = engine.read("basalRate") / 60
        assert_allclose(play(engine, inputs, 720)[0], [[100, 120, 150]] * 2, atol=1e-4)


@each_engine
def test_a_run_after_a_reset_equals_a_run_on_a_fresh_engine(name):
    with running(name, trio()) as engine:
        inputs = eventful(engine, 180)
        fresh = play(engine, inputs)
        engine.reset(ALL)
        assert_array_equal(play(engine, inputs), fresh)


@each_engine
def test_an_input_that_a_reset_interrupts_is_given_again(name):
    with running(name, trio()) as engine:
        eating = inputs_at_rest(30, 3)
        eating[CARBS] = 2.0
        first = play(engine, eating)
        engine.reset(ALL)
        assert_array_equal(play(engine, eating), first)


@each_engine
def test_a_new_engine_owes_nothing_to_the_last(name):
    def run(patients):
        with running(name, patients) as engine:
            return play(engine, eventful(engine, 60))

    first = run(trio())
    run(trio(kabs=[0.2] * 3))
    assert_array_equal(run(trio()), first)


@each_engine
def test_the_length_of_a_step_does_not_change_true_glucose(name):
    with running(name, trio()) as engine:
        inputs = eventful(engine, 1440)
        by_minute = play(engine, inputs, 1)
        for step_min in (3, 5, 15, 1440):
            engine.reset(ALL)
            expected = by_minute[step_min - 1 :: step_min]
            assert_allclose(play(engine, inputs, step_min), expected, rtol=0, atol=0.05)


@each_engine
def test_slots_keep_their_own_clocks(name):
    middle = np.array([False, True, False])
    with running(name, trio()) as engine:
        inputs = eventful(engine, 120)
        whole = play(engine, inputs)
        engine.reset(middle)
        again = play(engine, inputs, active=middle)
    assert_array_equal(again[..., middle], whole[..., middle])
    assert (again[..., ~middle] == whole[-1][:, ~middle]).all()


@each_engine
def test_a_patient_does_not_depend_on_the_neighbours(name):
    def first_patient(patients):
        with running(name, patients) as engine:
            return play(engine, eventful(engine, 120))[..., 0]

    assert_array_equal(first_patient(trio(weight=[50, 200, 30])), first_patient(trio()))


@each_engine
def test_an_optional_input_rests_until_it_is_connected(name):
    with running(name, trio()) as engine:
        inputs = eventful(engine, 180)
        nominal = play(engine, inputs)
        inputs[SENSITIVITY] = 0.5
        engine.reset(ALL)
        assert_array_equal(play(engine, inputs), nominal)
        engine.reset(ALL)
        engine.connect("sensitivity")
        assert (play(engine, inputs)[-1] > nominal[-1] + 1).all()


@each_engine
def test_glucose_is_updated_in_place_and_read_gives_the_same(name):
    with running(name, trio()) as engine:
        glucose = engine.glucose_mg_dl
        play(engine, eventful(engine, 60))
        assert_allclose(glucose, [engine.read(port) for port in interface.OUTPUTS])
        with pytest.raises(InputError, match="Did you mean 'weight'"):
            engine.read("wieght")
        engine.close()  # And once more on leaving the block.


@each_engine
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"weight": [50, -1, 70]}, "'bob'.*weight"),
        ({"weight": [50, 70, np.nan]}, "'cy'.*weight"),
        ({"wieght": [50] * 3}, "Did you mean 'weight'"),
        ({"basalRate": [1] * 3}, "no parameter 'basalRate'"),
        ({"fastingGlucose": [100, 400, 100]}, "'bob'.*steady state"),
    ],
)
def test_unusable_parameters_are_refused_by_name_and_silently(name, changes, message, capfd):
    with pytest.raises(InputError, match=message):
        running(name, trio(**changes))
    assert capfd.readouterr() == ("", "")


@each_engine
def test_an_engine_prints_nothing_and_writes_nothing(name, capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with running(name, trio()) as engine:
        play(engine, eventful(engine, 60))
        engine.reset(ALL)
    assert capfd.readouterr() == ("", "")
    assert not list(tmp_path.iterdir())
