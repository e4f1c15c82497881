import numpy as np
import pandas as pd
import pytest

from cosim.records.load import read_record


@pytest.fixture(scope="session")
def as_record(tmp_path_factory):
    def as_record(table):
        path = tmp_path_factory.mktemp("record") / "record.csv"
        table.to_csv(path, index=False)
        return read_record(path)

    return as_record


@pytest.fixture
def diary():
    """Three days on a pump at 0.9 U/h, with 60 g and 5 U at 08:00 and at 18:00."""
    time = pd.date_range("2024-03-04", periods=3 * 288, freq="5min")
    is_meal = time.hour.isin([8, 18]) & (time.minute == 0)
    glucose = np.round(140 + 30 * np.sin(np.arange(len(time)) / 20))
    amounts = {"carbs": 60.0 * is_meal, "bolus": 5.0 * is_meal, "basal": 0.9}
    return pd.DataFrame({"time": time, "glucose": glucose, **amounts})
