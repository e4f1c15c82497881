"""Every version of a stored format keeps a sample. The readers' own tests open most of them."""

from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glucofmu
from cosim.cohorts import csv_format
from cosim.files import run_record
from cosim.fmu.port_map import PortMap
from cosim.scenarios import replay
from cosim.scenarios.scenario import Scenario
from pycontrol.check.marks import Marks
from pycontrol.check.scripts import SavedScripts
from pycontrol.learning import policy
from pycontrol.learning.recipe import Recipe
from pycontrol.plugins import program
from pycontrol.plugins.fmu_interface import Manifest
from pycontrol.trials.study import Study

KEPT = Path(__file__).parent / "data" / "formats"
NEWEST = {
    "cohort": csv_format.FORMAT_VERSION,
    "controller-manifest": Manifest.NEWEST,
    "marks": Marks.NEWEST,
    "policy": policy.VERSION,
    "port-map": PortMap.NEWEST,
    "program-step": program.PROTOCOL,
    "recipe": Recipe.NEWEST,
    "replay": replay.VERSION,
    "run": run_record.FORMAT_VERSION,
    "scenario": Scenario.NEWEST,
    "scripts": SavedScripts.NEWEST,
    "study": Study.NEWEST,
}


@pytest.mark.parametrize("name", NEWEST)
def test_each_version_has_a_sample(name):
    wanted = {f"{name}-v{version}" for version in range(1, NEWEST[name] + 1)}
    assert wanted <= {path.stem for path in KEPT.iterdir()}


def test_a_run_of_the_first_release_opens_whole_and_runs_the_same_today(tmp_path):
    kept = KEPT / "run-v1-traces"
    old = glucofmu.load(kept)
    assert old.traces.shape == pd.read_parquet(kept / "traces.parquet").shape
    assert set(pd.read_csv(kept / "outcomes.csv")) <= set(old.outcomes)
    glucofmu.report(kept, tmp_path / "day", patient="adult#001")
    assert "adult#001" in (tmp_path / "day" / "report.html").read_text()

    new = glucofmu.run(cohort="adult#001", controllers=["basal-bolus"], days=0.5)
    for column in ("plasma_glucose_mg_dl", "carbs_g", "basal_u", "bolus_u"):
        assert_allclose(new.traces[column], old.traces[column], rtol=0, atol=0.05)


def test_a_policy_of_the_second_format_doses_through_its_observation_function():
    spec = f"{KEPT / 'policy-v2.safetensors'}:observe={KEPT / 'policy-v2-observe.py'}:observe"
    trial = glucofmu.run(cohort="adult#001", controllers=[spec], days=0.25)
    assert trial.outcomes["insulin_u_day"][0] > 1
