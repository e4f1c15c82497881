import errno
import hashlib
import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from cosim.errors import InputError, SimulationError
from cosim.master.setup import Setup
from cosim.models.catalog import load_model
from pycontrol.trials.evaluate import evaluate
from pycontrol.trials.folder import report_again
from pycontrol.trials.run import run_study

KEPT = Path(__file__).parents[2] / "data/formats/run-v1"
FILES = ["outcomes.csv", "report.html", "run.json", "traces.parquet"]
CONTROLLER = """
class Mine:
    cost_us = 2000  # Makes chunks of two patients.

    def __init__(self, profile):
        self.rate_u_h = profile.basal_u_h * 1.0

    def step(self, observation):
        return self.rate_u_h
"""
SMALL = {"cohort": "adults", "controllers": ["pid", "mine.py:Mine"], "days": 0.5, "workers": 1}


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def stop_after_three_chunks(done, total):
    if len(list(Path("out").rglob("*.zip"))) == 3:
        raise KeyboardInterrupt


@pytest.fixture
def interrupted(in_empty_folder):
    """The folder "out", with `pid` and two chunks of `Mine` finished."""
    Path("mine.py").write_text(CONTROLLER)
    with pytest.raises(KeyboardInterrupt):
        run_study(out="out", progress=stop_after_three_chunks, **SMALL)


@pytest.fixture(scope="module")
def trial(tmp_path_factory):
    load_model("uva-padova").binary.ensure()
    return run_study(out=tmp_path_factory.mktemp("trial"), cohort="children", repeats=2, seed=4)


def test_a_folder_holds_the_outcomes_of_the_run_in_memory(trial):
    world = Setup(cohort="children", seed=4).resolve()
    expected = [evaluate(world, name, repeats=2).outcomes for name in ("basal-bolus", "pid")]
    assert sorted(contents(trial.folder)) == FILES
    assert_frame_equal(trial.outcomes, pd.concat(expected, ignore_index=True), check_dtype=False)
    assert trial.summary["tir"].tolist() == pytest.approx([e["tir"].mean() for e in expected])


def test_the_traces_add_up_to_the_outcomes(trial):
    traces = pd.read_parquet(trial.folder / "traces.parquet")
    runs = traces.groupby(["controller", "patient", "repeat"], sort=False, observed=True)
    assert traces["minute"].tolist() == list(range(0, 1440, 5)) * 40
    np.testing.assert_allclose(runs["bolus_u"].sum(), trial.outcomes["bolus_u_day"], atol=1e-9)
    np.testing.assert_allclose(
        runs["plasma_glucose_mg_dl"].mean(), trial.outcomes["mean_mg_dl"], 1e-6
    )


def test_the_record_has_the_study_the_model_and_a_replay_of_the_extremes(trial):
    record = json.loads((trial.folder / "run.json").read_text())
    replay = record["models"][0]["replay"]
    runs = trial.outcomes[trial.outcomes["controller"] == replay["controller"]]
    assert (record["engine"], record["model_hash"]) == ("lockstep", load_model("uva-padova").digest)
    assert (record["study"]["days"], record["study"]["seed"]) == (1, 4)
    assert record["controllers"][1]["options"]["target_mg_dl"] == 120
    assert 0 < replay["gap_mg_dl"] < 0.5
    assert runs["patient"][runs["min_mg_dl"].idxmin()] in replay["patients"]


def test_a_report_made_again_is_the_same_and_overwrites_nothing(trial, tmp_path):
    again = report_again(trial.folder, tmp_path)
    assert again.read_text() == (trial.folder / "report.html").read_text()
    with pytest.raises(InputError, match="already exists"):
        report_again(trial.folder, trial.folder)


def test_a_folder_of_format_1_opens_and_a_newer_one_is_refused(tmp_path):
    assert "A kept study" in report_again(KEPT, tmp_path / "a").read_text()
    newer = shutil.copytree(KEPT, tmp_path / "newer")
    (newer / "run.json").write_text('{"format_version": 3}')
    with pytest.raises(InputError, match="Upgrade glucofmu"):
        report_again(newer, tmp_path / "b")


@pytest.mark.usefixtures("interrupted")
def test_an_interrupted_run_carries_on_to_the_same_files():
    assert run_study(out="out", **SMALL).resumed_runs == 14
    run_study(out="whole", **SMALL)
    assert contents("out") == contents("whole")


@pytest.mark.usefixtures("interrupted")
def test_chunks_of_an_edited_controller_are_run_again():
    Path("mine.py").write_text(CONTROLLER.replace("1.0", "0.0"))
    trial = run_study(out="out", **SMALL)
    assert trial.resumed_runs == 10
    assert (trial.outcomes["basal_u_day"][10:] == 0).all()


@pytest.mark.usefixtures("interrupted")
def test_another_study_cannot_take_an_unfinished_folder():
    before = contents("out")
    with pytest.raises(InputError, match="part of another study"):
        run_study(out="out", seed=1, **SMALL)
    assert contents("out") == before


@pytest.mark.usefixtures("interrupted")
@pytest.mark.parametrize("writes_left", [1, 6, 9])
def test_a_full_disk_loses_no_finished_chunk(writes_left, monkeypatch):
    room = iter(range(writes_left))

    def sync(descriptor):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", sync)
        patch.setattr("pycontrol.trials.chunks.can_fork", lambda: False)  # One count of writes.
        with pytest.raises(InputError, match="No space left"):
            run_study(out="out", **SMALL)
    trial = run_study(out="out", **SMALL)
    assert trial.resumed_runs == min(14 + writes_left // 2 * 2, 20)
    assert (sorted(contents("out")), len(trial.outcomes)) == (FILES, 20)


def test_traces_that_cannot_fit_are_refused_before_the_run(tmp_path, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=10**6))
    with pytest.raises(InputError, match=r"GB.*--no-traces"):
        run_study(out=tmp_path / "out", days=100)
    assert not (tmp_path / "out").exists()


def test_two_runs_cannot_share_a_folder(tmp_path, monkeypatch):
    monkeypatch.setattr("cosim.files.output.LOCK_WAIT_S", 0.01)
    study = {"out": tmp_path, "cohort": "adult#001", "days": 0.1}

    def intrude(done, total):
        with pytest.raises(InputError, match="Another run is writing"):
            run_study(**study)

    assert len(run_study(progress=intrude, **study).outcomes) == 2


@pytest.mark.parametrize("name", ["notes.txt", "outcomes.csv", "unfinished/thesis.tex"])
def test_a_folder_with_other_files_is_left_alone(name, tmp_path):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match="other files"):
        run_study(out=tmp_path)
    assert contents(tmp_path) == {Path(name).name: b"mine"}


def test_a_replay_that_breaks_is_recorded_and_costs_no_result(tmp_path, monkeypatch):
    def crash(*_):
        raise SimulationError("The FMU gave up.")

    load_model("uva-padova").binary.ensure()
    monkeypatch.setattr("pycontrol.trials.folder.engine_gap_mg_dl", crash)
    trial = run_study(out=tmp_path, cohort="adult#001", days=0.1)
    assert trial.record.models[0].replay.problem == "The FMU gave up."
    assert sorted(contents(tmp_path)) == FILES


def test_the_report_cites_what_ran_under_another_name(tmp_path):
    scenario = {"base": "unannounced-loads"}
    controller = {"use": "safe:pid", "name": "mine"}
    run_study(out=tmp_path, cohort="adult#001", days=0.1, scenario=scenario, controller=controller)
    cited = (tmp_path / "report.html").read_text().partition("Papers to cite")[2]
    assert all(author in cited for author in ("Steil", "López-Palau"))


def test_a_lack_of_disk_is_refused_before_any_patient_is_drawn(tmp_path, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda path: SimpleNamespace(free=10**9))
    monkeypatch.setattr(Setup, "resolve", lambda self: pytest.fail("Patients were drawn."))
    with pytest.raises(InputError, match=r"38 GB.*--no-traces"):
        run_study(out=tmp_path / "out", cohort="sample:100000", scenario="mdi-a")


def test_the_record_names_each_policy_with_the_hash_of_its_file(tmp_path):
    controllers = ["pid", {"use": "safe:ppo", "name": "guarded"}]
    run_study(out=tmp_path, cohort="adult#001", days=0.1, controllers=controllers)
    (policy,) = json.loads((tmp_path / "run.json").read_text())["policies"]
    file = Path(__file__).parents[3] / "pycontrol/learning/policies/ppo-everyday.safetensors"
    assert (policy["controller"], policy["name"]) == ("guarded", "ppo-everyday")
    assert policy["sha256"] == hashlib.sha256(file.read_bytes()).hexdigest()


def test_a_dose_above_the_pens_limit_is_recorded_as_asked_and_counted(tmp_path):
    class Large:
        def __init__(self, profile):
            pass

        def step(self, observation):
            return {"long_acting_u": 500.0, "bolus_u": 1.2} if observation.minute == 0 else {}

    study = {"cohort": "adult#001", "days": 0.25, "therapy": "pens", "controller": Large}
    trial = run_study(out=tmp_path, **study)
    totals = pd.read_parquet(tmp_path / "traces.parquet").sum(numeric_only=True)
    assert totals[["requested_long_acting_u", "requested_bolus_u"]].tolist() == [500, 1.2]
    assert totals["long_acting_u"] < 500
    assert trial.outcomes["limited_doses_day"].tolist() == [4]  # Rounding the bolus does not count.
