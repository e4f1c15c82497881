from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st

import glucofmu
from cosim.files.settings import parse_document, validate
from glucofmu.cli import main
from pycontrol.check.scripts import Probe, SavedScripts, scripts_document
from pycontrol.check.sweeps import _random_script

KEPT = Path(__file__).parents[2] / "data/formats/scripts-v1.toml"


def test_a_sweeps_finding_replays_to_the_same_doses(check_only, sample, tmp_path, capsys):
    verdict = check_only(sample("CatchesUpAfterASuspension"), "aftermath", out=tmp_path / "out")
    file = verdict.folder / "dosing/aftermath.toml"
    assert f"glucofmu replay {file.as_posix()}" in repr(verdict)
    with pytest.raises(SystemExit):
        main(["replay", str(file)])
    table = pd.read_csv(StringIO(capsys.readouterr().out))

    for (_, rows), plot in zip(table.groupby("script"), verdict["aftermath"].plots, strict=True):
        np.testing.assert_allclose(rows["bolus_u"], plot.course.signals["bolus_u"])
    assert table["bolus_u"].any()
    assert not glucofmu.replay(file, sample("Mine"))["bolus_u"].any()


def test_a_breakdown_on_a_script_happens_again(check_only, sample, tmp_path):
    verdict = check_only(sample("GoesNegative"), out=tmp_path / "out")
    with pytest.raises(glucofmu.GlucoFmuError, match="not negative"):
        glucofmu.replay(verdict.folder / verdict.failures[0].study)


@settings(max_examples=20)
@given(st.integers(0, 2**32))
def test_any_script_survives_its_file(seed):
    probe = Probe([_random_script(np.random.default_rng(seed))], 1440)
    text = tomli_w.dumps(scripts_document(probe, {"use": "pid"}))
    saved = validate(SavedScripts, parse_document(text, KEPT, is_json=False), KEPT)
    assert scripts_document(Probe(saved.scripts, 1440), {}) == scripts_document(probe, {})


def test_the_kept_file_plays_each_of_its_keys(sample):
    row = glucofmu.replay(KEPT, sample("Sound")).set_index("minute").loc
    assert row[30, "bolus_u"] == 50 / 10
    assert row[60, "by_hand_u"] == 2
    assert np.isnan(row[90, "cgm_mg_dl"])
    assert row[120:145, "cgm_mg_dl"].nunique() == 1
    assert row[150, "announced_exercise"] == 0.5
    assert row[[175, 180], "minute_of_day"].tolist() == [535, 600]
    assert row[235, "basal_u_h"] == 0


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("{ knots = [[60, 100], [0, 100]] }", "order of their minutes"),
        ("{ knots = [[0, 100]], meals = [[-5, 10]] }", r"scripts\[1\].meals"),
        ("{ knots = [[0, 100]], gaps = [[100, 30]] }", "does not end after it begins"),
        ("{ knots = [[0, 100]], meal = [[5, 10]] }", r"scripts\[1\].meal"),
    ],
)
def test_a_bad_script_is_refused_by_name(tmp_path, script, words):
    (file := tmp_path / "a.toml").write_text(
        f"controller = 'pid'\nminutes = 5\nscripts = [{script}]"
    )
    with pytest.raises(glucofmu.InputError, match=words):
        glucofmu.replay(file)
