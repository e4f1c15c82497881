import pytest

import glucofmu
from pycontrol.trials import benchmark


def test_the_table_is_that_of_the_documented_trials(monkeypatch, tmp_path):
    monkeypatch.setattr(benchmark, "SIZES", {"validation": 3})
    table = glucofmu.benchmark(["hybrid", "pid"], out=tmp_path, workers=1)
    trial = glucofmu.run(
        controllers="pid",
        cohort="people:3:children",
        scenario="free-living",
        days=14,
        seed=3_100_000_000_000_000_001,
        traces=False,
        workers=1,
    )
    row = table.set_index(["group", "controller"]).loc["children", "pid"]
    assert row["tir"] == pytest.approx(trial.outcomes["tir"].mean())
    assert row["tir_se"] == pytest.approx(trial.outcomes["tir"].std() / 3**0.5)
    assert len(glucofmu.load(tmp_path / "adults").outcomes) == 6
    with pytest.raises(glucofmu.InputError, match="mean 'validation'"):
        glucofmu.benchmark("pid", people="validaton")
