"""The built-in patients as portable FMUs, against OpenModelica's FMUs and in other tools."""

import copy
import pickle
import struct
import sys
import zipfile
from contextlib import closing
from dataclasses import replace

import fmpy
import gymnasium
import numpy as np
import pandas as pd
import pytest
from fmpy.build import build_platform_binary
from fmpy.ssp.ssd import read_ssd
from fmpy.validation import validate_fmu
from numpy.testing import assert_allclose, assert_array_equal

import glucofmu
from cosim.cohorts.catalog import load_cohort
from cosim.engines.fmu.engine import open_fmu_engine, open_reference_engine
from cosim.engines.protocol import Patients
from cosim.errors import InputError, ToolchainError
from cosim.models.catalog import BUILT_IN, load_model
from cosim.portable import zig
from cosim.systems.simulate import simulate_system
from glucofmu.cli import main
from tests.cosim.engines.lockstep.small import after
from tests.cosim.portable.conftest import EVERY_PLATFORM

INTERFACES = ("co-simulation", "model-exchange")
ONE = np.ones(1, dtype=bool)
DOSES = [(30, 0, 0.02), (1, 0, 4), (12, 5, 0.03), (90, 0, 0.01), (5, 4, 0), (120, 0, 0.02)]


def heavy(model):
    return Patients(replace(model, trusted=True), ("a",), {"weight": np.array([93.0])})


def dosed(engine):
    return np.array([after(engine, *dose) for dose in DOSES])


@pytest.mark.parametrize("name", BUILT_IN)
def test_each_patient_is_valid_follows_openmodelica_and_replays_a_restored_state(name):
    with closing(open_reference_engine(heavy(load_model(name)))) as reference:
        reference.reset(ONE)
        expected = dosed(reference)
    assert np.ptp(expected) > 5
    for fmi in (2, 3):
        path = glucofmu.build(name, portable=True, fmi=fmi)
        assert validate_fmu(str(path)) == []
        for interface in INTERFACES:
            with closing(open_fmu_engine(heavy(load_model(path)), interface=interface)) as engine:
                engine.reset(ONE)
                assert_allclose(dosed(engine), expected, rtol=0, atol=0.01)
                saved, first = engine.snapshot(), after(engine, 20, 3, 0.1)
                engine.restore(saved)
                assert_array_equal(after(engine, 20, 3, 0.1), first)


@pytest.mark.parametrize("interface", ["CoSimulation", "ModelExchange"])
def test_a_patient_stays_at_fasting_glucose_also_with_other_parameters(interface):
    path = str(glucofmu.build("uva-padova", portable=True))
    values = {"weight": 45, "fastingGlucose": 101}
    day = fmpy.simulate_fmu(path, fmi_type=interface, start_values=values)
    assert day["time"][-1] == 86400
    assert_allclose(day["plasmaGlucose"], 101, atol=1e-3)
    without = fmpy.simulate_fmu(path, fmi_type=interface, start_values=values | {"insulin": 0})
    assert without["plasmaGlucose"][-1] > 200


def test_openmodelicas_fmu_stays_at_fasting_glucose_too():
    glucose = simulate_system(glucofmu.build("uva-padova")).signals.filter(like="plasmaGlucose")
    assert len(glucose) == 1441
    assert np.ptp(glucose.to_numpy()) < 1e-3


def test_one_file_holds_every_platform_and_needs_no_openmodelica(tmp_path, monkeypatch):
    monkeypatch.setattr(zig, "PLATFORMS", EVERY_PLATFORM)
    monkeypatch.setenv("GLUCOFMU_OMC", str(tmp_path / "no-omc"))
    out = tmp_path / "one.fmu"
    with pytest.raises(SystemExit, match="0"):
        main(["build", "mvp", "--portable", "--out", str(out)])
    archive = zipfile.ZipFile(out)
    heads = {n.split("/")[1]: archive.read(n) for n in archive.namelist() if "binaries" in n}

    def pe_machine(image):
        return struct.unpack_from("<H", image, struct.unpack_from("<I", image, 60)[0] + 4)[0]

    # The numbers by which each format names x86-64 and arm64.
    assert [pe_machine(heads[n]) for n in ("win64", "aarch64-windows")] == [0x8664, 0xAA64]
    assert [heads[n][18] for n in ("linux64", "aarch64-linux")] == [62, 183]
    magic, count, *slices = struct.unpack_from(">12I", heads["darwin64"])
    assert (magic, count, slices[0], slices[5]) == (0xCAFEBABE, 2, 0x01000007, 0x0100000C)
    assert heads["darwin64"][slices[7] :][: slices[8]] == heads["aarch64-darwin"]
    assert b"Modelica Association" in archive.read("documentation/licenses/fmi.txt")


@pytest.mark.parametrize("fmi", [2, 3])
def test_fmpy_compiles_the_sources(tmp_path, fmi):
    path = glucofmu.build("bergman", portable=True, fmi=fmi)
    archive = zipfile.ZipFile(path)
    archive.extractall(tmp_path, [name for name in archive.namelist() if "binaries" not in name])
    build_platform_binary(tmp_path, configuration="Debug")
    ours, theirs = (
        fmpy.simulate_fmu(str(p), start_values={"carbs": 0.1}) for p in (path, tmp_path)
    )
    assert_allclose(theirs["plasmaGlucose"], ours["plasmaGlucose"], rtol=1e-9)


def test_without_ziglang_the_remedy_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "ziglang", None)
    with pytest.raises(ToolchainError, match=r"glucofmu\[export\]"):
        glucofmu.build("bergman", portable=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fmi": 3}, "Add --portable"),
        ({"fmi": 1, "portable": True}, "Give 2 or 3"),
        ({"out": "x.ssp"}, "whole --cohort"),
        ({"out": "x.ssp", "cohort": "adults", "fmi": 3, "portable": True}, "holds FMI 2"),
    ],
)
def test_a_wrong_request_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        glucofmu.build("uva-padova", **options)


@pytest.mark.parametrize(("fmi", "engine"), [(2, "fmpy"), (2, "pyfmi"), (3, "fmpy"), (3, "pyfmi")])
def test_a_run_on_a_portable_fmu_can_be_branched_and_pickled(fmi, engine):
    model = load_model(glucofmu.build("uva-padova", portable=True, fmi=fmi))
    patients = Patients(model, ("a", "b"), {"weight": np.array([50.0, 90.0])})
    with closing(open_fmu_engine(patients, engine)) as hosted:
        hosted.reset(np.ones(2, dtype=bool))
        after(hosted, 20, 3, 0.02)
        saved = hosted.snapshot()
        with closing(pickle.loads(pickle.dumps(hosted))) as twin:
            expected = after(hosted, 45, 1, 0.05)
            assert_array_equal(after(twin, 45, 1, 0.05), expected)
        hosted.restore(saved)
        assert_array_equal(after(hosted, 45, 1, 0.05), expected)


def test_an_environment_on_a_portable_fmu_can_be_copied():
    path = glucofmu.build("uva-padova", portable=True)
    cohort = pd.DataFrame(
        {"patient": ["a"], "basal_u_h": 1.0, "carb_ratio_g_u": 10, "correction_mg_dl_u": 40}
    )
    with gymnasium.make("cosim:Glucose-v0", model=str(path), cohort=cohort) as env:
        env.reset(seed=0)
        action = env.action_space.high / 10
        env.step(action)
        with copy.deepcopy(env) as twin:
            for _ in range(12):
                assert_array_equal(twin.step(action)[0], env.step(action)[0])


def test_a_cohort_is_one_fmu_with_a_set_that_holds_each_patient_at_rest(tmp_path):
    cohort = load_cohort(load_model("uva-padova"), "adults")
    for out in (tmp_path / "adults.ssp", tmp_path / "adults.fmu"):
        glucofmu.build("uva-padova", cohort="adults", portable=True, out=out)
        assert sum(name.endswith(".ssv") for name in zipfile.ZipFile(out).namelist()) == 10
        run = simulate_system(out, patient="ADULT#007", record_s=3600)
        glucose = run.signals.filter(like="plasmaGlucose")
        assert_allclose(glucose, cohort.parameters["fastingGlucose"][6], atol=1e-3)
        basal_u_h = 60 * run.signals.filter(like=".insulin")
        assert_allclose(basal_u_h, cohort.profile.basal_u_h[6], rtol=1e-6)
        with pytest.raises(InputError, match="Did you mean 'adult#0"):
            simulate_system(out, patient="adult#11")
    assert read_ssd(tmp_path / "adults.ssp", validate=True).system.elements[0].name == "patient"
    assert validate_fmu(str(tmp_path / "adults.fmu")) == []


def test_each_patient_of_an_exported_study_repeats_their_own_export(tmp_path):
    study = {"controller": "pid", "cohort": "adult#001,child#002", "scenario": "random-meals"}
    (path := tmp_path / "study.toml").write_text(
        "".join(f'{k} = "{v}"\n' for k, v in study.items())
    )
    whole = glucofmu.export(path, tmp_path / "whole.ssp", portable=True).path
    alone = glucofmu.export(path, tmp_path / "alone.ssp", patient="child#002").path
    ours = simulate_system(whole, patient="child#002", days=0.6)
    theirs = simulate_system(alone, days=0.6).signals
    components = ours.plan.system.components
    assert {each.fmu.tool for name, each in components.items() if name != "controller"} == {
        "glucofmu"
    }
    assert theirs["scenario.carbs"].any()
    for column in ("scenario.carbs", "sensor.cgm", "pump.insulin", "patient.plasmaGlucose"):
        assert_allclose(ours.signals[column], theirs[column], atol=0.01, err_msg=column)
