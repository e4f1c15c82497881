from contextlib import closing

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium.utils.env_checker import check_env
from numpy.testing import assert_allclose

from cosim.actions.inspection import inspect_model
from cosim.actions.system_run import run_system
from cosim.errors import InputError
from cosim.master.open_loop import simulate
from cosim.master.signals import Dose
from cosim.models.catalog import load_model
from cosim.systems.ssd import read_system
from cosim.systems.structure import transformed
from tests.cosim.fmu.strict import description, write_fmu, write_map
from tests.cosim.loop import run
from tests.cosim.systems.wiring import component, connectors, device, step_hint, write_ssd

INPUTS = pd.DataFrame(
    {
        "minute": [0, 31, 32, 42, 240],
        "insulin_u_min": [0.02, 3, 0.02, 0.02, 0],
        "carbs_g_min": [0, 0, 5, 0, 0],
    }
)


def patient(inner="", **values):
    return component("body", load_model("bergman").binary.ensure(), inner, **values)


def pumped(folder, inner=""):
    """A pump that stops at 0.6 U/h, behind the system's own port."""
    parts = [component("pump", device("Pump"), inner, basalLimit=0.6), patient()]
    wires = [("insulin", "pump.basal"), ("pump.insulin", "body.insulin")]
    return write_ssd(folder, parts, wires, connectors(insulin="input U/min"))


def test_a_patient_alone_in_a_system_is_that_patient(tmp_path):
    path = write_ssd(tmp_path, [patient(fastingGlucose=150.0)])
    wired = simulate(INPUTS, path, parameters={"weight": 90})
    plain = simulate(INPUTS, "bergman", "nominal", parameters={"weight": 90, "fastingGlucose": 150})
    assert_allclose(wired.iloc[:, 1:], plain.iloc[:, 1:], atol=0.02)  # The engines' own error.


def test_what_is_wired_before_the_patient_acts_on_the_doses(tmp_path):
    wired = simulate(INPUTS, pumped(tmp_path))
    late = {"minute": [0, 1, 32, 42, 240], "insulin_u_min": [0, *[0.01] * 4]}  # By one step.
    limited = simulate(INPUTS.assign(**late), "bergman", "nominal")
    assert_allclose(wired.iloc[:, 1:], limited.iloc[:, 1:], atol=0.02)


def test_a_factor_that_stands_in_for_a_change_of_unit_is_applied_once(tmp_path):
    factor = '<ssc:LinearTransformation factor="60"/>', 'suppressUnitConversion="true"'
    parts = [component("pump", device("Pump")), patient()]
    wires = [("insulin", "pump.basal", *factor), ("pump.insulin", "body.insulin")]
    path = write_ssd(tmp_path, parts, wires, connectors(insulin="input"))
    ((_, way),) = load_model(path).binary.wiring.inlets["insulin"].targets
    assert transformed(1.0, way) == 60


def test_a_step_that_would_miss_or_multiply_a_bolus_is_refused(tmp_path):
    with pytest.raises(InputError, match="through 'pump' minute by minute"):
        load_model(pumped(tmp_path, step_hint(300)))


def test_an_fmu_that_strides_over_minutes_is_refused_inside_a_system_too(tmp_path):
    names = ("insulin", "carbs", "plasmaGlucose")
    body = write_fmu(tmp_path, 3, names=names, attributes='fixedInternalStepSize="300"')
    with pytest.raises(InputError, match="fixed steps of 300 s"):
        load_model(write_ssd(tmp_path, [component("body", body)]))


def test_a_structural_parameter_may_be_bound_only_to_its_own_value(tmp_path):
    size = '<UInt64 name="n" valueReference="99" causality="structuralParameter" start="3"/>'
    xml = description(3).replace("</ModelVariables>", f"{size}</ModelVariables>")
    part = write_fmu(tmp_path, 3, files={"modelDescription.xml": xml})
    assert not read_system(write_ssd(tmp_path, [component("a", part, n=3)])).components["a"].values
    with pytest.raises(InputError, match=r"a\.n is structural"):
        read_system(write_ssd(tmp_path, [component("a", part, n=4)]))


def test_a_start_at_rest_is_refused_rather_than_ignored(tmp_path):
    ports = write_map(tmp_path, 'version = 2\nstart = "rest"')
    with pytest.raises(InputError, match=r"`start`.*one model"):
        load_model(write_ssd(tmp_path, [patient()]), ports)


def test_a_scenario_cannot_set_a_parameter_past_its_limit(tmp_path):
    scenario = {"base": "fasting", "parameters": {"weight": -70}}
    model = write_ssd(tmp_path, [patient()])
    with pytest.raises(InputError, match="weight is -70"):
        run(lambda *_: Dose(1.0, 0.0), model=model, cohort="nominal", scenario=scenario, days=0.01)


def test_a_system_with_no_open_insulin_is_no_patient(tmp_path):
    parts = [component("pump", device("Pump")), patient()]
    with pytest.raises(InputError, match="no unconnected input 'insulin'"):
        load_model(write_ssd(tmp_path, parts, [("pump.insulin", "body.insulin")]))


def test_inspecting_a_system_shows_its_wiring_and_bound_values(tmp_path):
    found = inspect_model(pumped(tmp_path))
    assert found.facts["  body.insulin"] == "from pump.insulin"
    assert found.facts["Patient"].startswith("ready")
    assert found.parameters["pump.basalLimit"].default == 0.6


def test_slots_of_a_system_are_independent_and_reset_exactly(tmp_path):
    options = {
        "model": str(pumped(tmp_path)),
        "scenario": "fasting",
        "sensor": "ideal",
        "days": 0.1,
    }
    with closing(gymnasium.make_vec("cosim:Glucose-v0", num_envs=3, **options)) as envs:
        runs = []
        for _ in range(2):
            envs.reset(seed=0)
            runs.append([envs.step(np.array([[0], [0.6], [5.0]]))[0][:, 0] for _ in range(24)])
    assert_allclose(*runs, rtol=0)
    starved, at_limit, over_limit = runs[0][-1]
    assert starved > at_limit == over_limit


@pytest.mark.filterwarnings("ignore:.*WARN")
def test_open_inputs_of_any_system_are_actions(folder):
    path = write_ssd(folder, [component("tank", "integrator.fmu", k=2.0)])
    options = {"seconds": 3, "period_s": 1, "observations": ["tank.y"]}
    with gymnasium.make(
        "cosim:System-v0", system=path, reward=lambda y, u: -y[0], **options
    ) as env:
        check_env(env.unwrapped, skip_render_check=True)
        env.reset()
        steps = [env.step(np.array([flow])) for flow in (1.0, 2.0, -0.5)]
        assert_allclose([step[0][0] for step in steps], [2, 6, 5], rtol=1e-7)
        assert steps[1][1] == pytest.approx(-6)
        assert [step[3] for step in steps] == [False, False, True]
        with pytest.raises(InputError, match=r"finite number for each of tank.u"):
            env.step(np.array([np.nan]))
        with pytest.raises(InputError, match="no options"):
            env.reset(options={"x": 1})


def test_a_system_without_a_patient_gets_signals_and_nothing_is_overwritten(folder, tmp_path):
    path = write_ssd(folder, [component("<b>", "integrator.fmu", u=2.0).replace("<b>", "&lt;b>")])
    run = run_system(path, seconds=2, out=tmp_path / "out")
    assert run.outcomes is None
    assert pd.read_csv(run.folder / "signals.csv")["<b>.y"].iloc[-1] == pytest.approx(4)
    assert "<b>.y" not in (run.folder / "signals.html").read_text()
    with pytest.raises(InputError, match="already exists"):
        run_system(path, seconds=2, out=run.folder)


def test_a_patient_in_a_system_is_scored_with_every_gram(tmp_path):
    parts = [component("meals", device("DailyMeals")), patient(insulin=0.03)]
    path = write_ssd(tmp_path, parts, [("meals.carbs", "body.carbs")])
    run = run_system(path, days=1, out=tmp_path / "out")
    (row,) = pd.read_csv(run.folder / "outcomes.csv").to_dict("records")
    glucose = run.simulation.signals["body.plasmaGlucose"][:-1:5]
    assert (row["patient"], row["failed"]) == ("body", 0)
    assert row["mean_mg_dl"] == pytest.approx(glucose.mean())
    assert row["tir"] == pytest.approx(100 * glucose.between(70, 180).mean())
    assert (row["carbs_g_day"], row["insulin_u_day"]) == pytest.approx((70 * 2.5, 0.03 * 1440))
    assert (run.folder / "report.html").is_file()


def test_rows_that_are_too_far_apart_are_not_scored(tmp_path):
    path = write_ssd(tmp_path, [patient(insulin=0.02)])
    assert run_system(path, days=0.5, record_s=3600, out=tmp_path / "out").outcomes is None


def test_an_overdosed_patient_in_a_system_has_failed(tmp_path):
    run = run_system(write_ssd(tmp_path, [patient(insulin=2.0)]), days=1, out=tmp_path / "out")
    assert run.outcomes["failed"].tolist() == [1]
