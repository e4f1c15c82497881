import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fmpy.ssp.ssd import read_ssd
from numpy.testing import assert_allclose

from benchmarks import system_peers as peers
from cosim.errors import InputError
from cosim.fmu.worker import Worker
from cosim.master.master import Master
from cosim.models.catalog import load_model
from cosim.systems.simulate import simulate_system
from glucofmu.cli import main
from pycontrol.export.study import export_study
from pycontrol.plugins.arm import closed_loop
from pycontrol.trials import shipping
from pycontrol.trials.run import resolve_arms, run_study, study_outcomes
from pycontrol.trials.study import load_study
from tests.cosim.fmu import strict
from tests.cosim.systems.wiring import component, device, write_ssd

DAY_STEPS = 1440


def four_fmus():
    return {"sensor": device("Cgm"), "pump": device("Pump"), "controller": device("Pid")}


def write_cohort(folder):
    (folder / "x.csv").write_text(
        "patient,basal_u_h,carb_ratio_g_u,correction_mg_dl_u\nx,0.6,10,40"
    )
    return folder / "x.csv"


@pytest.fixture(scope="module", params=["fasting", "three-meals"])
def package(request, tmp_path_factory):
    out = tmp_path_factory.mktemp("loop") / "loop.ssp"
    export_study(None, out, patient="adult#001", scenario=request.param, **four_fmus())
    signals = simulate_system(out).signals
    assert np.ptp(signals["patient.plasmaGlucose"]) > 20
    return out, peers.unpacked(out, out.parent / "unpacked"), signals["patient.plasmaGlucose"]


class Peers:
    """In a worker, since the other masters print, and unload what they have loaded."""

    def libcosim(self, folder):
        return peers.in_libcosim(folder, DAY_STEPS, "patient", "plasmaGlucose")

    def pyfmi(self, folder):
        results = peers.in_pyfmi(*peers.loaded_in_pyfmi(folder), DAY_STEPS)
        return results["patient"]["plasmaGlucose"][1:]


@pytest.mark.parametrize("master", ["libcosim", "pyfmi"])
def test_an_exported_loop_gives_the_same_day_in_another_master(package, master, monkeypatch):
    _, folder, ours = package
    monkeypatch.setenv("GLUCOFMU_FMU_TIMEOUT_S", "300")
    theirs = Worker(master, Peers).call(master, folder)
    assert_allclose(theirs, ours[1:], rtol=0, atol=1e-6)


def test_a_package_follows_the_standards_schema(package):
    names = [element.name for element in read_ssd(package[0], validate=True).system.elements]
    assert names[:4] == ["controller", "pump", "patient", "sensor"]
    assert "adult#001" in (package[1] / "documentation" / "index.html").read_text()


@pytest.mark.parametrize("controller", ["pid", "basal-bolus", "sac-ilc", "pid-continuous"])
def test_under_gauss_seidel_a_package_repeats_the_trial(tmp_path, controller):
    study = {"controller": controller, "cohort": "adolescent#003", "scenario": "three-meals"}
    study["sensor"] = {"name": "dexcom-g6-typical", "noise_mg_dl": 0, "resolution_mg_dl": 0}
    if controller.startswith("pid"):
        study["pump"] = "ideal"  # Rounding would turn the solvers' difference into another dose.
    study["long_acting_pen"] = "ideal"
    export_study(None, tmp_path / "loop.ssp", **study)
    wired = simulate_system(tmp_path / "loop.ssp", method="gauss-seidel", record_s=300).signals
    trial = run_study(out=tmp_path / "trial", workers=1, **study)
    traces = pd.read_parquet(trial.folder / "traces.parquet").query("minute % 5 == 0")
    assert_allclose(wired["patient.plasmaGlucose"][:-1], traces["plasma_glucose_mg_dl"], atol=0.05)


def test_a_foreign_patients_units_become_factors(tmp_path):
    foreign = {"model": strict.write_fmu(tmp_path), "ports": strict.write_map(tmp_path)}
    settings = {"cohort": write_cohort(tmp_path), "scenario": "fasting", "sensor": "ideal"}
    controller = f"{device('Pid')}:gain=0"
    done = export_study(None, tmp_path / "x.ssp", controller=controller, **foreign, **settings)
    assert any("does not count time in seconds" in note for note in done.notes)
    read_ssd(done.path, validate=True)
    last = simulate_system(done.path).signals.iloc[-1]
    # 0.6 U/h is 10 mU/min, which lowers G by b u / k = 1 mmol/L.
    assert (last["patient.u_sc"], last["sensor.cgm"]) == pytest.approx(
        (10, 5 * 180.16 / 10), rel=1e-4
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"scenario": "eventful"}, "cannot carry"), ({"patient": "adult#099"}, "not name one")],
)
def test_what_a_package_cannot_hold_is_refused(tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        export_study(None, tmp_path / "x.ssp", **four_fmus(), **settings)
    assert not list(tmp_path.iterdir())


def test_a_study_of_fmus_gives_the_same_on_dask_workers():
    from distributed import LocalCluster

    study = {"cohort": "adult#001,child#001", "days": 0.4, "meals": device("DailyMeals")}
    study |= four_fmus()
    options = {"n_workers": 1, "threads_per_worker": 1, "dashboard_address": None}
    with LocalCluster(processes=False, protocol="tcp", host="127.0.0.1", **options) as cluster:
        there = study_outcomes(scheduler=cluster.scheduler_address, **study)
    pd.testing.assert_frame_equal(there, study_outcomes(workers=1, **study))
    assert (there["carbs_g_day"] > 0).all()


def test_every_fmu_of_a_study_travels_to_a_worker_that_lacks_the_files(tmp_path):
    roles = four_fmus() | {"meals": device("DailyMeals")}
    copies = {role: shutil.copy(path, tmp_path / f"{role}.fmu") for role, path in roles.items()}
    body = component("body", shutil.copy(load_model("bergman").binary.ensure(), tmp_path))
    cohort = write_cohort(tmp_path)
    study = load_study(model=write_ssd(tmp_path, [body]), cohort=cohort, days=0.05, **copies)
    (arm,) = resolve_arms(study)

    def glucose(arm):
        with Master(arm.world, *np.zeros((2, 1), dtype=np.int64)) as master:
            return [master.engine.glucose_mg_dl[0, 0] for _ in closed_loop(arm, master, 0)]

    here, packed = glucose(arm), shipping.pack(arm, with_files=True)
    shutil.rmtree(tmp_path)
    assert glucose(shipping.unpack(packed)) == here


def test_the_commands_export_a_study_file_and_run_it(in_empty_folder, capsys):
    Path("mine").mkdir()
    for role, path in four_fmus().items():
        shutil.copy(path, f"mine/{role}.fmu")
    roles = "".join(f'{role} = "{role}.fmu"\n' for role in four_fmus())
    Path("mine/study.toml").write_text(f'scenario = "fasting"\n{roles}')
    for command in (
        "export mine/study.toml --patient child#002 --out x.ssp",
        "system x.ssp --days 0.25 --step 30 --step sensor=300 --out out",
    ):
        with pytest.raises(SystemExit, match="0"):
            main(command.split())
    assert "721 rows" in capsys.readouterr().out
    assert pd.read_csv("out/outcomes.csv")["tir"].tolist() == [100]
    with pytest.raises(SystemExit, match="2"):
        main(["system", "x.ssp", "--step", "soon"])
