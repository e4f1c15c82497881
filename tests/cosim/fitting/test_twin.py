"""A person who snacks, miscounts and treats lows, fitted from what they would have logged."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import glucofmu
from cosim.fitting.history import history_of
from cosim.fitting.logbook import logbook_of
from cosim.fitting.problem import Readings
from cosim.scenarios import replay

LIFE = {"cohort": "people:1", "scenario": "free-living", "days": 7, "seed": 3, "workers": 1}


@pytest.fixture(scope="module", params=["basal-bolus", "hybrid"])
def twin(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("twin")
    life = glucofmu.run(**LIFE, controllers=[request.param])
    lived = life.traces
    log = lived[["cgm_mg_dl", "bolus_u", "basal_u"]].assign(carbs=lived["announced_carbs_g"])
    log["time"] = pd.date_range("2024-03-04", periods=len(log), freq="5min")
    log.to_csv(folder / "record.csv", index=False)
    fit = glucofmu.fit(folder / "record.csv", members=7, out=folder / "me.csv")
    return request.param, lived, fit, folder / "me.what-if.toml"


def test_every_member_replays_the_record_with_each_dose_given_once(twin):
    _, lived, fit, study = twin
    what_if = glucofmu.run(study, controllers=["pid"], workers=1)
    assert what_if.outcomes["controller"].unique().tolist() == ["recorded", "pid"]
    own = what_if.traces.query("controller == 'recorded'")
    for _, member in own.groupby("patient"):
        assert_allclose(member["cgm_mg_dl"][1:], lived["cgm_mg_dl"][1:], atol=1)
        assert_allclose(member["bolus_u"], lived["bolus_u"], atol=0.02)
    # The sensor's noise has an SD of about 8, and is all that the best fit should leave.
    assert fit.rmse_mg_dl < 12


def test_unlogged_food_is_found_when_it_was_eaten(twin):
    _, lived, fit, _ = twin

    def blurred(grams):  # Glucose tells when food was absorbed, and only roughly when it was eaten.
        return np.convolve(grams, np.hanning(60))

    found_g = fit.days[: replay.TREATMENT + 1, :, 0].sum(axis=0)
    eaten_g, logged_g = (blurred(lived[name]) for name in ("carbs_g", "announced_carbs_g"))
    assert np.std(blurred(found_g) - eaten_g) < 0.8 * np.std(logged_g - eaten_g)


def test_insulin_lowers_every_member_also_where_doses_followed_highs(twin):
    worn, _, fit, study = twin
    what_if = glucofmu.run(study, workers=1)
    assert fit.log.is_loop == (worn == "hybrid")
    means = what_if.outcomes.pivot(index="patient", columns="controller", values="mean_mg_dl")
    assert (means["recorded, basal +20%"] < means["recorded"]).all()
    assert (means["recorded"] < means["recorded, basal -20%"]).all()


def test_each_entry_of_a_log_is_given_its_purpose(as_record, diary):
    diary["glucose"] = 120.0
    diary.loc[10:20, "glucose"], diary.loc[15, "carbs"] = 62, 15  # A treatment.
    diary.loc[40:50, "glucose"], diary.loc[45, "bolus"] = 240, 2  # A correction.
    diary.loc[150, "bolus"] = 3  # A meal that was not logged, at 12 g/U.
    diary.loc[180, "carbs"] = 30  # A meal without a bolus.
    log = logbook_of(history_of(as_record(diary)))

    assert log.meal_g[log.is_treatment].tolist() == [15]
    assert np.flatnonzero(log.correction_u).tolist() == [45]
    assert log.announced_g[[15, 45, 96, 150, 180]].tolist() == [0, 0, 60, 36, 0]


@given(st.lists(st.integers(15, 50), min_size=1, max_size=30))
def test_whitening_leaves_a_sensors_errors_independent_across_gaps(gaps_min):
    minute = np.cumsum(gaps_min)
    history = type("History", (), {"reading_minute": minute, "minutes": minute[-1] + 1})
    history.reading_mg_dl = np.full(len(minute), 140.0)
    readings = Readings(history)
    covariance = np.exp(-np.abs(np.subtract.outer(readings.minute, readings.minute)) / 20)
    assert_allclose(
        readings.whiten(np.linalg.cholesky(covariance)), np.eye(len(readings)), atol=1e-8
    )
