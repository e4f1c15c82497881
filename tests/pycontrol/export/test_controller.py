import shutil
import subprocess
import sys
import zipfile
from contextlib import closing
from pathlib import Path

import fmpy
import numpy as np
import pyfmi
import pytest
from fmpy.fmi1 import FMICallException
from fmpy.validation import validate_fmu
from numpy.testing import assert_allclose
from pythonfmu import FmuBuilder

from cosim.errors import InputError
from cosim.master.master import Master
from cosim.master.setup import Setup
from pycontrol.controllers.pid import Pid
from pycontrol.export.controller import export_controller
from pycontrol.export.study import export_study
from pycontrol.learning.policy import SHIPPED_FOLDER
from pycontrol.plugins.arm import make_arm
from pycontrol.plugins.driver import Driver
from pycontrol.plugins.faults import ControllerError
from pycontrol.plugins.fmu_interface import PROFILE, VARIABLES, Variable, parse_manifest
from pycontrol.plugins.registry import load_controller, policy_of
from pycontrol.trials.evaluate import evaluate
from tests.cosim.fmu import strict
from tests.cosim.systems.wiring import device

POLICY = str(SHIPPED_FOLDER / "ppo-general.safetensors")
GAPS = {"base": "random-meals", "faults": [{"kind": "dropout", "minute": 500}]}
PLUG_IN = """
from pathlib import Path
from export_test_rule import rate

class Mine:
    def __init__(self, profile, gain: float = 1.0):
        self.basal = gain * profile.basal_u_h * float((Path(__file__).parent / "k.txt").read_text())

    def step(self, observation):
        if observation.minute == 600:
            raise RuntimeError("out of ideas")
        return rate(self.basal, observation.cgm_mg_dl)
"""


LOADS = {
    "model": "sorensen-t1d",
    "cohort": "sample:2",
    "parameters": {"directInsulin": 1},
    "scenario": "unannounced-loads",
    "sensor": "white-noise",
}


class Adaptive(Pid):
    def suited_to(self, world):
        return Pid(gain=len(world.cohort))


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    made = {}

    def export(spec):
        if spec not in made:
            made[spec] = export_controller(spec, tmp_path_factory.mktemp("x") / "x.fmu").path
        return made[spec]

    return export


def closed_loop(controller, **settings):
    """Return the arm, the profile, and each observation with the dose that answered it."""
    world = Setup(**{"cohort": "adult#002", "scenario": GAPS} | settings).resolve()
    arm, steps = make_arm(world, controller), []
    rows = np.arange(len(world.cohort))
    with Master(arm.world, rows, 0 * rows) as master:
        seen = master.reset(0)
        with Driver(
            arm.controller, arm.name, master.names, master.profile, arm.world.step_min
        ) as driver:
            for _ in range(arm.world.n_steps):
                steps.append((seen, driver.dose(seen)))
                seen = master.step(steps[-1][1])
    return arm, master.profile, steps


def doses(steps):
    return np.array([np.broadcast_arrays(*dose, seen.minute)[:4] for seen, dose in steps])


class PlainFmpy:
    def __init__(self, path, folder):
        about = fmpy.read_model_description(path)
        self.references = {each.name: [each.valueReference] for each in about.modelVariables}
        self.unit = fmpy.instantiate_fmu(fmpy.extract(path, folder), about)
        self.do_step = self.unit.doStep

    def set(self, name, value):
        self.unit.setReal(self.references[name], [value])

    def get(self, name):
        return self.unit.getReal(self.references[name])

    def initialize(self):
        self.unit.setupExperiment()
        self.unit.enterInitializationMode()
        self.unit.exitInitializationMode()


@pytest.mark.parametrize("tool", ["fmpy", "pyfmi"])
@pytest.mark.parametrize("spec", ["pid", POLICY], ids=["pid", "policy"])
def test_an_export_is_valid_and_doses_in_other_tools_as_in_a_trial(exported, tmp_path, spec, tool):
    assert validate_fmu(str(exported(spec))) == []
    arm, profile, steps = closed_loop(spec)
    if tool == "fmpy":
        fmu = PlainFmpy(exported(spec), tmp_path)
    else:
        fmu = pyfmi.load_fmu(str(exported(spec)), log_file_name=str(tmp_path / "log"))
    for port, field in PROFILE.items():
        fmu.set(port, getattr(profile, field)[0])
    fmu.initialize()
    time_s, rates = 0.0, []
    for seen, _ in steps:
        fmu.set("announcedCarbs", seen.announced_carbs_g[0])
        fmu.set("deliveredBasal", seen.delivered_basal_u[0] * 60 / arm.world.step_min)
        fmu.set("deliveredBolus", seen.delivered_bolus_u[0])
        for reading in seen.readings_mg_dl[:, 0] if time_s else seen.cgm_mg_dl:
            fmu.set("cgm", reading)
            fmu.do_step(time_s, 300.0)
            time_s += 300
        rates.append(fmu.get("basal")[0])
    assert np.ptp(rates) > 1
    assert_allclose(rates, doses(steps)[:, 0, 0], rtol=0, atol=1e-9)


@pytest.mark.parametrize(
    ("spec", "settings"),
    [
        ("pid:target_mg_dl=110", {"step_min": 15}),
        ("safe:basal-bolus", {"scenario": {"base": "three-meals", "start": "06:00"}}),
        ("mdi-ilc", {"days": 1.5}),
        (str(SHIPPED_FOLDER / "ppo-t1d.safetensors"), {}),
    ],
    ids=["options", "wrapper", "pens", "three readings a step"],
)
def test_an_export_comes_back_as_the_same_controller_with_no_port_map(exported, spec, settings):
    settings = {"cohort": "adult#002,child#003", "days": 0.5} | settings
    here, there = (doses(closed_loop(each, **settings)[2]) for each in (spec, exported(spec)))
    assert here.any()
    assert_allclose(there, here, rtol=0, atol=1e-9)


@pytest.mark.parametrize(
    ("spec", "study"),
    [("safe:pid-discrete", {"cohort": "child#003"}), ("safe:ppo", LOADS)],
    ids=["tuning", "policy"],
)
def test_an_export_for_a_study_keeps_what_the_controller_took_from_it(tmp_path, spec, study):
    path = export_study(None, tmp_path / "x.fmu", controller=spec, **study).path
    here, there = (doses(closed_loop(each, days=0.5, **study)[2]) for each in (spec, path))
    assert np.ptp(here) > 0
    assert_allclose(there, here, rtol=0, atol=1e-9)


def test_an_export_of_ppo_names_the_policy_that_it_carries(exported):
    arm = make_arm(Setup(**LOADS).resolve(), exported("ppo"))
    assert policy_of(arm.controller) == policy_of(load_controller("ppo"))


def test_the_step_that_an_export_proposes_takes_every_reading(exported):
    path = exported(str(SHIPPED_FOLDER / "ppo-t1d.safetensors"))  # It decides every 15 minutes.
    assert float(fmpy.read_model_description(path).defaultExperiment.stepSize) == 300


@pytest.mark.parametrize("name", ["basalRate", "basal"])
def test_a_value_that_would_be_ignored_is_refused(exported, tmp_path, name):
    fmu = PlainFmpy(exported("pid"), tmp_path)
    fmu.initialize()
    with pytest.raises(FMICallException):
        fmu.set(name, 2.0)


def test_an_export_keeps_its_value_references_in_a_release_with_more_variables(
    exported, tmp_path, monkeypatch
):
    path = exported("pid")
    monkeypatch.setattr("pycontrol.export.slave.VARIABLES", {"new": Variable("1", "")} | VARIABLES)
    fmu = PlainFmpy(path, tmp_path)
    assert fmu.get("weight") + fmu.get("cgm") == [70, 120]


def test_another_export_at_the_same_path_is_not_taken_for_the_first(exported, tmp_path):
    rates = []
    for spec in ("pid", "pid:target_mg_dl=110"):
        shutil.rmtree(tmp_path)
        fmu = PlainFmpy(exported(spec), tmp_path)
        fmu.initialize()
        fmu.do_step(0, 300)
        rates += fmu.get("basal")
    assert rates[0] == 1 < rates[1]  # The reading is 120 mg/dL.


@pytest.mark.parametrize("step_s", [20.0, 60.0, 300.0])
def test_the_rates_add_up_to_the_doses_at_any_communication_step(exported, tmp_path, step_s):
    fmu, given_u = PlainFmpy(exported("safe:basal-bolus"), tmp_path), 0.0
    fmu.initialize()
    for time_s in np.arange(0, 1800, step_s):
        fmu.set("announcedCarbs", 50.0 * (600 <= time_s < 900))
        fmu.do_step(time_s, step_s)
        given_u += fmu.get("insulin")[0] * step_s / 60
    assert given_u == pytest.approx(0.5 + 5)  # 1 U/h for half an hour, and 50 g at 10 g/U.


def test_a_plug_in_takes_its_files_along_and_is_blamed_when_it_breaks(in_empty_folder):
    home = Path("my code")
    home.mkdir()
    (home / "mine.py").write_text(PLUG_IN)
    (home / "export_test_rule.py").write_text("def rate(basal, cgm): return basal * cgm / 100")
    (home / "k.txt").write_text("3")
    export_controller("my code/mine.py:Mine:gain=2", "mine.fmu", files=[home / "k.txt"])
    home.rename("gone")
    script = "import fmpy; print(fmpy.simulate_fmu('mine.fmu', stop_time=600)['basal'][-1])"
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert float(done.stdout) == pytest.approx(2 * 3 * 1.2)
    with pytest.raises(ControllerError, match=r"adult#002, minute 600.*out of ideas \(mine.py"):
        closed_loop("mine.fmu:basalRate=0.1", scenario="fasting")


def test_many_instances_of_an_export_live_side_by_side(exported, make_profile, make_observation):
    profile, seen = make_profile(300, np.linspace(0.5, 2, 300)), make_observation([180.0] * 300)
    rates = []
    for spec in (exported("pid"), "pid"):
        with Driver(load_controller(spec), "pid", ["p"] * 300, profile, 5) as driver:
            rates.append(driver.dose(seen).basal_u_h)
    assert_allclose(*rates)


def test_a_modelica_controller_gets_the_profile_and_bridges_missed_readings():
    _, profile, steps = closed_loop(f"{device('Pid')}:gain=0", days=0.4)
    assert any(np.isnan(seen.cgm_mg_dl[0]) for seen, _ in steps)
    assert_allclose(doses(steps)[:, 0, 0], profile.basal_u_h[0])


def test_a_foreign_controller_joins_through_a_port_map(tmp_path, make_profile, make_observation):
    ports = """time_unit = "min"
    [ports]
    cgm = { name = "meal", unit = "mmol/L" }
    basalRate = { name = "G0", unit = "mU/min" }
    insulin = { name = "G", unit = "mU/min" }"""
    options = {"ports": strict.write_map(tmp_path, ports), "k": 100, "a": 200}
    controller = load_controller(strict.write_fmu(tmp_path), options)
    with Driver(controller, "theirs", "ab", make_profile(2, np.array([1.2, 0.6])), 5) as driver:
        dose = driver.dose(make_observation([180.16, 90.08]))
    assert_allclose(dose.basal_u_h, [1.2 + 1.2, 0.6 + 0.6])  # Basal, and 2 mU/min per mmol/L.


@pytest.mark.parametrize(
    ("spec", "out", "message"),
    [
        ("pid", "x.zip", "must end in .fmu"),
        ("pdi", "x.fmu", "Unknown controller"),
        ("pid.fmu", "x.fmu", "an FMU already"),
        (f"{__name__}:Adaptive", "x.fmu", "a class without `suited_to`"),
        ("pid", "mine.fmu", "already exists"),
    ],
)
def test_a_bad_export_is_refused_and_leaves_nothing(in_empty_folder, spec, out, message):
    Path("mine.fmu").write_text("mine")
    with pytest.raises(InputError, match=message):
        export_controller(spec, out)
    assert [(path.name, path.read_text()) for path in Path().iterdir()] == [("mine.fmu", "mine")]


def test_an_export_carries_its_requirements_and_licences(exported):
    with closing(zipfile.ZipFile(exported("pid"))) as archive:
        assert "glucofmu" in archive.read("documentation/externalDependencies.txt").decode()
        assert b"pythonfmu ===\n\nMIT" in archive.read("documentation/licenses/license.txt")


def test_a_kept_manifest_opens_and_a_newer_one_is_refused():
    path = Path(__file__).parents[2] / "data" / "formats" / "controller-manifest-v1.json"
    assert parse_manifest(path.read_text(), path).options == {"target_mg_dl": 110}
    with pytest.raises(InputError, match="Upgrade glucofmu"):
        parse_manifest('{"version": 2, "other": 1}', path)


@pytest.mark.parametrize(
    ("spec", "other"), [("safe:pid-discrete", "hovorka"), ("ppo-paper", "sorensen-t2d")]
)
def test_an_export_without_a_study_runs_only_where_it_doses_as_the_original(spec, other, tmp_path):
    fmu = export_controller(spec, tmp_path / "x.fmu").path
    world = Setup(days=0.1).resolve()
    ours, theirs = (evaluate(world, each).outcomes["insulin_u_day"] for each in (spec, fmu))
    assert_allclose(theirs, ours, rtol=1e-9)
    with pytest.raises(InputError, match="exported without a study"):
        evaluate(Setup(model=other).resolve(), fmu)


@pytest.mark.parametrize(
    "spec", ["pid:target_mg_dl=110", "safe:ppo:policy=ppo-general", "safe:pid-discrete"]
)
def test_an_fmu_of_the_first_release_still_doses_as_its_controller(tmp_path, spec):
    """The script and the manifests are that release's. PythonFMU adds its binary again."""
    kept = Path(__file__).parents[2] / "data" / "formats" / "controller-fmu-v1"
    name = "-".join(part for part in spec.split(":") if "=" not in part)
    (home := tmp_path / "controller").mkdir()
    shutil.copy(kept / f"{name}.json", home / "manifest.json")
    shutil.copy(POLICY, home / "chosen-policy.safetensors")
    script = shutil.copy(kept / "script.txt", tmp_path / f"released_{name.replace('-', '_')}.py")
    fmu = FmuBuilder.build_FMU(script, tmp_path / "old.fmu", [home], needsExecutionTool=False)
    here, there = (doses(closed_loop(each, days=0.3)[2]) for each in (spec, fmu))
    assert np.ptp(here) > 0
    assert_allclose(there, here, rtol=0, atol=1e-9)


def test_a_new_export_imports_nothing_but_the_public_package(exported):
    with zipfile.ZipFile(exported("pid")) as archive:
        script = archive.read(f"resources/{archive.read('resources/slavemodule.txt').decode()}.py")
    assert [line for line in script.splitlines() if b"import" in line] == [b"import glucofmu"]
