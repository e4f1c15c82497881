import pandas as pd
import pytest

from pycontrol.cli import main
from pycontrol.reproduce.mdi_sac import paper


def test_the_papers_ranges_add_up():
    for row in (*paper.OPEN_LOOP.values(), *paper.AGENT.values()):
        assert row["tir"][0] + row["tbr70"] + row["tar180"] == pytest.approx(100, abs=0.03)


def test_the_command_runs_every_arm_and_says_whose_patients_these_are(tmp_path, capsys):
    with pytest.raises(SystemExit, match=r"^0$"):
        main(["reproduce", "mdi-sac", "--seed", "5", "--out", str(tmp_path)])
    assert "sac-ilc-paper" in capsys.readouterr().out

    outcomes = pd.read_csv(tmp_path / "outcomes.csv")
    assert not outcomes.duplicated(["variant", "scenario", "controller", "patient", "repeat"]).any()
    published = outcomes[outcomes["variant"] == "published"]
    assert published["patient"].str.startswith("mdi-adult#").all()
    tir = published.groupby(["scenario", "controller"])["tir"].mean().unstack()
    assert list(tir.index) == ["mdi-a", "mdi-b", "mdi-c"]
    assert ((tir["mdi"] < tir["mdi-ilc"]) & (tir["mdi-ilc"] < tir["sac-ilc"])).all()
    assert set(outcomes[outcomes["variant"] == "mvp-ten"]["model"]) == {"mvp"}

    report = (tmp_path / "report.html").read_text()
    assert "built to resemble" in report
    assert "91.7" in report
