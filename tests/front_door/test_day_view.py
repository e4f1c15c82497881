import json
import shutil
from pathlib import Path

import lxml.html
import numpy as np
import pandas as pd
import pytest

from cosim.master.conditions import PUMP_FAULTS, SENSOR_FAULTS
from cosim.scenarios.scenario import FAULTS
from glucofmu import InputError, load, report, run
from pycontrol.trials import chunks, rerun, viewing

CONTROLLER = """
class Mine:
    def __init__(self, profile):
        self.rate = profile.basal_u_h

    def step(self, observation):
        is_off = 120 <= observation.minute < 180
        self.signals = {"mode": "off" if is_off else "on"}
        return 0.0 if is_off else 1.0 * self.rate
"""
SCENARIO = {
    "start": "06:00",
    "meals": [{"at": "12:00", "carbs_g": 40, "count_factor": 0.5}],
    "boluses": [{"at": "13:00", "bolus_u": 0.3}],
    "exercise": [{"at": "17:00", "intensity": 0.4, "duration_min": 30}],
    "faults": [{"kind": "occlusion", "at": "20:00", "duration_min": 90}],
}


@pytest.fixture
def trial(in_empty_folder):
    Path("mine.py").write_text(CONTROLLER)

    def trial(out, **keywords):
        usual = {"controllers": "mine.py:Mine", "cohort": "adults", "scenario": SCENARIO}
        return run(**usual | keywords, days=1, out=out, workers=1)

    return trial


def view(folder, out, **keywords):
    return lxml.html.parse(report(folder, out, **{"patient": "adult#003"} | keywords)).getroot()


def sections(page):
    return [lxml.html.tostring(each) for each in page.xpath("//section | //details")]


def test_the_command_tells_an_occlusion_from_a_suspension(trial, glucofmu):
    trial("trial")
    code, out, _ = glucofmu("report trial --patient adult#003 --day 1 --unit mmol/l --out day")
    page = lxml.html.parse("day/report.html").getroot()
    rows = page.xpath("//section[h2='What happened']//tbody/tr")
    assert [" ".join(row.itertext()).split() for row in rows] == [
        line.split()
        for line in (
            "08:00 Suspended by the controller, until 09:00",
            "12:00 Ate 40 g",
            "12:00 Announced 20 g",
            "13:00 Bolus by the person: 0.3 U",
            "17:00 Exercise at 40%, until 17:30",
            "20:00 Pump fault: occlusion, until 21:30",
        )
    ]
    assert (code, "run again" in out, "mg/dL" in page.text_content()) == (0, False, False)
    assert glucofmu("report trial --day 1 --out other")[0] == 2


def test_each_fault_is_in_the_traces_for_as_long_as_it_lasts(trial):
    faults = [{"kind": k, "minute": 100 * i + 50, "duration_min": 40} for i, k in enumerate(FAULTS)]
    traces = trial("trial", scenario={"faults": faults}, cohort="adult#001").traces
    bits, kinds = traces.set_index("minute")["faults"], SENSOR_FAULTS + PUMP_FAULTS
    names = {"warm-up": "dropout", "drift": "bias"}
    for fault in faults:
        name = names.get(fault["kind"], fault["kind"])
        bit = 1 << [kind.replace(" ", "-") for kind in kinds].index(name)
        first = fault["minute"]
        assert set(bits.loc[first + 5 : first + 35]) == {bit}
        assert bits[first - 5] == bits[first + 40] == 0


def test_a_persons_sleep_is_kept_and_a_worn_site_is_no_fault(trial):
    habits = {"site_loss_per_day": 0.3, "set_failures_per_week": 0, "set_days": 7}
    traces = trial("trial", scenario={"habits": habits}, cohort="people:8").traces
    assert traces["basal_u"].sum() < 0.9 * traces["requested_insulin_u"].sum()
    assert not traces["faults"].any()
    asleep = traces.groupby("minute")["asleep"].mean()
    assert asleep[210] > 0.8 > 0.2 > asleep[900]


def test_running_again_shows_what_the_traces_would(trial, monkeypatch):
    both = {"controllers": ["mine.py:Mine", "hybrid"], "repeats": 2}
    trial("full", **both), trial("none", traces=False, **both)
    stored = view("full", "a", repeat=1)
    for module in (chunks, viewing):
        monkeypatch.setattr(module, "MOST_PATIENT_DAYS_IN_FULL", 1)
    trial("large", **both)
    for folder in ("none", "large"):
        again = view(folder, f"{folder}-day", repeat=1)
        assert "was run again" in again.text_content()
        assert sections(again)[1:] == sections(stored)[1:]
    assert not stored.xpath("//aside")

    Path("mine.py").unlink()
    assert "was run again" in view("large", "b").text_content()  # Only `hybrid` needs to be.
    monkeypatch.setattr(rerun, "_SAME", -1)
    assert "cannot be run again" in view("large", "c").text_content()


def test_a_controller_that_has_changed_or_gone_is_refused(trial):
    trial("trial", traces=False, controllers=["mine.py:Mine", "pid"])
    Path("mine.py").write_text(CONTROLLER.replace("1.0 *", "1.25 *"))
    with pytest.raises(InputError, match=r"Under 'mine.py:Mine', .* is now .* code"):
        view("trial", "day")
    record = json.loads(Path("trial/run.json").read_text())
    record["versions"]["glucofmu"] = "0.0.1"
    Path("trial/run.json").write_text(json.dumps(record))
    with pytest.raises(InputError, match=r"ran on glucofmu 0\.0\.1, and this is"):
        view("trial", "day")
    Path("mine.py").unlink()
    with pytest.raises(InputError, match=r"cannot be run again.*mine.py"):
        view("trial", "day")
    assert not Path("day/report.html").exists()
    assert "was run again" in view("trial", "day", controller="pid").text_content()


def test_a_class_is_run_again_from_its_result_but_not_from_its_folder(trial):
    class Local:
        def __init__(self, profile): ...

        def step(self, observation):
            return 1.5

    figure = trial("trial", controllers=Local, traces=False).plot(patient="adult#002")
    (basal,) = (axes for axes in figure.axes if axes.get_label().startswith("Basal"))
    np.testing.assert_allclose(basal.lines[-1].get_ydata(), 1.5)
    with pytest.raises(InputError, match="cannot be run again"):
        load("trial").plot(patient="adult#002")


def test_a_released_run_has_a_day_view(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "data/formats/run-v1", tmp_path / "run")
    patient = pd.read_csv(folder / "outcomes.csv")["patient"][0]
    page = view(folder, tmp_path / "day", patient=patient, controller="basal-bolus")
    assert "was run again" in page.text_content()
    with pytest.raises(InputError, match=r"Under 'tight'.*--controller"):  # `pid` has changed.
        view(folder, tmp_path / "both", patient=patient)


def test_a_trials_report_is_written_again_in_mmol_l(trial):
    trial("trial")
    assert "mg/dL" not in report("trial", "again", unit="mmol/L").read_text(encoding="utf-8")
