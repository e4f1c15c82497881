import pandas as pd
import pytest

from glucofmu.cli import main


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
    papers = published[published["controller"] == "sac-ilc-paper"].groupby("scenario")
    assert (papers["tir"].mean() > tir["mdi-ilc"] + 8).all()
    assert (papers["tbr70"].mean() < 7).all()
    assert set(outcomes[outcomes["variant"] == "mvp-ten"]["model"]) == {"mvp"}

    report = (tmp_path / "report.html").read_text()
    assert "built to resemble" in report
    assert "91.7" in report
