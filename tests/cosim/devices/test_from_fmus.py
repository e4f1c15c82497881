from contextlib import closing

import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from cosim.errors import InputError, SimulationError
from cosim.files.settings import validate
from cosim.master.setup import Setup
from tests.cosim.fmu import strict
from tests.cosim.loop import run, signals, with_boluses
from tests.cosim.systems.wiring import device

FAULTS = [
    {"kind": kind, "minute": 450 + 60 * index, "duration_min": 30}
    for index, kind in enumerate(("occlusion", "over-delivery", "dropout", "lost-command", "bias"))
]
MORNING = {"days": 0.6, "scenario": {"base": "three-meals", "faults": FAULTS}}


def test_the_modelica_devices_do_what_the_built_in_ones_do_faults_included():
    sensor = {"name": "dexcom-g6-typical", "noise_mg_dl": 0}
    built_in = signals(with_boluses, cohort="adult#001,child#002", sensor=sensor, **MORNING)
    sensor = {"fmu": device("Cgm"), "parameters": {"noiseSize": 0}}
    fmus = signals(
        with_boluses, cohort="adult#001,child#002", sensor=sensor, pump=device("Pump"), **MORNING
    )
    assert built_in["bolus_u"].any()
    for name, values in built_in.items():
        assert_allclose(fmus[name], values, atol=1e-9, err_msg=name)


def test_a_sensors_noise_has_its_size_and_belongs_to_the_patient_and_the_seed():
    plain = {"gain": 1, "gainPerDay": 0, "gainPerSquareDay": 0, "offset": 0, "resolution": 0}
    settings = {"sensor": {"fmu": device("Cgm"), "parameters": plain}, "scenario": "fasting"}
    everyone = signals(cohort="adults", **settings)
    noise = everyone["cgm_mg_dl"] - everyone["interstitial_glucose_mg_dl"]
    first, second = 1.26041, -0.402223
    draws = noise[2:] - first * noise[1:-1] - second * noise[:-2]
    assert draws.std() == pytest.approx(3.25164, rel=0.05)  # Four standard errors.
    assert np.abs(np.corrcoef(draws.T) - np.eye(10)).max() < 0.25
    alone, other = (signals(cohort="adult#003", seed=s, days=0.2, **settings) for s in (0, 1))
    assert_array_equal(alone["cgm_mg_dl"][:50, 0], everyone["cgm_mg_dl"][:50, 2])
    assert np.abs(other["cgm_mg_dl"] - alone["cgm_mg_dl"]).max() > 5


@pytest.mark.parametrize("announced", [True, False])
def test_a_meal_source_takes_the_place_of_the_default_meals(announced):
    meals = {"fmu": device("DailyMeals"), "announced": announced, "parameters": {"lunch": 0.5}}
    traces, seen = run(meals=meals, parameters={"weight": 100})
    carbs_g = traces.signals["carbs_g"][:, 0]
    eaten = {5 * index: carbs_g[index] for index in np.flatnonzero(carbs_g)}
    assert eaten == pytest.approx({420: 30, 425: 30, 750: 25, 755: 25, 1140: 50, 1145: 50})
    assert sum(each.announced_carbs_g[0] for each in seen) == pytest.approx(210 * announced)


@pytest.mark.parametrize("version", [2, 3])
def test_a_foreign_sensor_joins_through_a_port_map_and_is_called_by_the_rules(tmp_path, version):
    # dG/dt = k (meal - G) per hour: a lag of 12 minutes, in mmol/L.
    ports = '[ports]\nplasmaGlucose = {name="meal", unit="mmol/L"}\ncgm = {name="G", unit="mmol/L"}'
    sensor = {
        "fmu": strict.write_fmu(tmp_path, version),
        "ports": strict.write_map(tmp_path, f'time_unit = "h"\n{ports}'),
        "parameters": {"G0": 0, "k": 5, "a": 5},
    }
    got = signals(sensor=sensor, scenario="fasting", days=0.05)
    rise = 1 - np.exp(-np.arange(len(got["cgm_mg_dl"])) * 5 / 12)
    assert np.isnan(got["cgm_mg_dl"][0, 0])  # A reading of 0 counts as missed.
    assert_allclose(
        got["cgm_mg_dl"][1:, 0], (rise * got["plasma_glucose_mg_dl"][:, 0])[1:], rtol=1e-3
    )


def test_a_pump_with_one_input_gets_the_bolus_through_it(tmp_path):
    # Its output follows its input with a lag of a minute.
    ports = '[ports]\nbasal = {name="meal", unit="mU/min"}\ninsulin = {name="G", unit="mU/min"}'
    pump = {
        "fmu": strict.write_fmu(tmp_path),
        "ports": strict.write_map(tmp_path, f'time_unit = "min"\n{ports}'),
        "parameters": {"G0": 0, "k": 1, "a": 1},
    }
    got = signals(with_boluses, pump=pump, scenario="three-meals", days=0.4)
    given_u, asked_u = (got["basal_u"] + got["bolus_u"]).sum(), got["requested_insulin_u"].sum()
    assert got["bolus_u"].max() > 3
    assert given_u == pytest.approx(asked_u, abs=0.02)  # What is still in the lag.

    pump["parameters"] |= {"a": -1}
    with pytest.raises(SimulationError, match=r"pump strict.fmu, patient 'adult#001'.*negative"):
        signals(pump=pump, days=0.01)


def test_environments_start_their_devices_afresh():
    options = {"sensor": device("Cgm"), "pump": device("Pump"), "days": 0.02, "cohort": "adults"}
    with closing(gymnasium.make_vec("cosim:Glucose-v0", num_envs=2, **options)) as envs:
        runs = []
        for _ in range(2):
            envs.reset(seed=3)
            runs.append(np.array([envs.step(np.ones((2, 1)))[0] for _ in range(12)]))
    assert_array_equal(*runs)
    assert np.isfinite(runs[0]).all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (lambda: {"sensor": device("Pump")}, "is no sensor: it has no input 'interstitialGlucose'"),
        (lambda: {"pump": {"fmu": device("Pump"), "parameters": {"limit": 1}}}, "no parameter"),
        (lambda: {"pump": {"fmu": device("Pump"), "parameters": {"basalStep": -1}}}, "from 0"),
        (lambda: {"sensor": "gone.fmu"}, "Cannot open the FMU"),
        (lambda: {"sensor": {"ports": "map.toml"}}, "belong to an FMU"),
        (lambda: {"sensor": {"name": "cgm.fmu"}}, "Give a file as 'fmu'"),
        (lambda: {"meals": device("Cgm")}, "is no meal source"),
    ],
)
def test_an_fmu_that_does_not_fit_is_refused_before_the_run(settings, message):
    with pytest.raises(InputError, match=message):
        validate(Setup, settings(), "study").resolve()
