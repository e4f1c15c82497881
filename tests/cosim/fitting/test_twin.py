"""A person who snacks, miscounts and treats lows, fitted from what they would have logged."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import glucofmu
from cosim.fitting.checks import agreement_criterion, amount_criteria, clock_error_sd
from cosim.fitting.history import history_of
from cosim.fitting.logbook import logbook_of
from cosim.fitting.problem import Readings
from cosim.fitting.therapy import usual_loop_u_h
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


def test_in_a_loop_only_a_large_correction_is_the_persons(as_record, diary):
    diary["basal"], diary["glucose"] = np.resize([0.6, 1.2], len(diary)), 220.0
    diary.loc[[20, 50], "bolus"] = 0.4, 3.0  # Of about 33 U a day.
    log = logbook_of(history_of(as_record(diary)))
    assert log.is_loop
    assert np.flatnonzero(log.correction_u).tolist() == [50]


def test_many_small_boluses_show_a_loop_whose_basal_is_a_daily_total(as_record, diary):
    diary.loc[diary.index % 288 < 36, "bolus"] = 0.1  # One extended bolus a night.
    assert not logbook_of(history_of(as_record(diary))).is_loop
    diary.loc[diary.index % 288 < 36, "bolus"] = np.resize([0.1, 0.3, 0], 3 * 36)
    log = logbook_of(history_of(as_record(diary)))
    assert (log.is_loop, log.correction_u.any()) == (True, False)


def test_a_loops_setting_is_its_rate_at_steady_readings_in_range(as_record, diary):
    is_high = diary.index % 96 >= 48
    diary["glucose"] = np.where(is_high, 220, 130)
    diary["basal"] = np.where(is_high, np.resize([1.0, 1.6], len(diary)), 0.9)
    assert usual_loop_u_h(logbook_of(history_of(as_record(diary)))) == pytest.approx(0.9)


def test_days_missing_from_the_record_do_not_dilute_the_daily_insulin(as_record, diary):
    later = diary.assign(time=diary["time"] + pd.Timedelta(days=8))
    history = history_of(as_record(pd.concat([diary, later])))
    assert history.daily_u() == pytest.approx(24 * 0.9 + 10, abs=1)  # Over all 11 days, 27.


@pytest.mark.parametrize(
    ("factors", "fails"),
    [
        ({}, []),
        ({"carbs": 10}, ["The carb ratio times the daily insulin"]),
        ({"bolus": 0.1}, ["The carb ratio times the daily insulin"]),
        ({"basal": 1 / 18}, ["Share of the insulin that is basal"]),
        ({"basal": 0.1, "bolus": 0.1}, ["Insulin a day"]),
        ({"basal": 12, "bolus": 12}, ["Insulin a day"]),
    ],
)
def test_amounts_in_a_wrong_unit_fail_a_check(as_record, diary, factors, fails):
    table = diary.assign(**{name: diary[name] * factor for name, factor in factors.items()})
    history = history_of(as_record(table.rename(columns={"basal": "basal_u_h"})))
    profile = SimpleNamespace(daily_dose_u=history.daily_u(), weight_kg=70)
    criteria = amount_criteria(history, logbook_of(history), profile)
    assert [each.label for each in criteria if not each.holds] == fails


@pytest.mark.parametrize(("late_hours", "is_out_of_step"), [(0, 0), (1, 0), (-5, 1), (8, 1)])
def test_a_log_from_another_time_zone_is_noticed(as_record, late_hours, is_out_of_step):
    rng, carbs_g = np.random.default_rng(0), np.zeros(7 * 288)
    meals = np.add.outer(288 * np.arange(7), [90, 156, 234]).ravel() + rng.integers(-12, 13, 21)
    carbs_g[meals] = 50
    glucose = 110 + 1.5 * np.convolve(carbs_g, np.hanning(36))[: len(carbs_g)]
    logged_g = np.roll(carbs_g, 12 * late_hours)
    time = pd.date_range("2024-03-04", periods=len(carbs_g), freq="5min")
    table = {"time": time, "glucose": glucose, "carbs": logged_g, "bolus": logged_g / 10}
    log = logbook_of(history_of(as_record(pd.DataFrame(table).assign(basal=0.9))))
    assert (clock_error_sd(log) > 3) == is_out_of_step


@pytest.mark.parametrize("scenario", ["free-living", "three-meals"])
def test_a_log_goes_with_its_own_readings_and_not_with_another_life(as_record, scenario):
    world = LIFE | {"cohort": "people:4", "days": 14, "scenario": scenario}
    lived = glucofmu.run(**world, controllers="basal-bolus")
    people = [own.reset_index() for _, own in lived.traces.groupby("patient", observed=True)]

    def holds(logger, wearer):
        table = logger[["bolus_u", "basal_u"]].assign(
            time=pd.date_range("2024-03-04", periods=len(logger), freq="5min"),
            carbs=logger["announced_carbs_g"],
            glucose=wearer["cgm_mg_dl"],
        )
        history = history_of(as_record(table))
        return agreement_criterion(history, logbook_of(history)).holds

    assert all(map(holds, people, people))
    if scenario == "free-living":
        assert not any(map(holds, people, people[1:] + people[:1]))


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
