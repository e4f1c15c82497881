from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from cosim.errors import InputError
from cosim.fitting.history import history_of, insulin_of

SPELLINGS = {
    "as a rate and boluses": lambda t: {"bolus": t.bolus, "basal": t.basal},
    "basal per row": lambda t: {"bolus_u": t.bolus, "basal_u": t.basal / 12},
    "per minute": lambda t: {"bolus_u_min": t.bolus / 5, "basal_u_min": t.basal / 60},
    "one total": lambda t: {"insulin": t.bolus + t.basal / 12},
    "a named total": lambda t: {"Total insulin (U)": t.bolus + t.basal / 12},
    "one rate": lambda t: {"insulin_u_min": t.bolus / 5 + t.basal / 60},
    "one hourly rate": lambda t: {"insulin (U/h)": 12 * t.bolus + t.basal},
    "a total beside the basal": lambda t: {"insulin": t.bolus + t.basal / 12, "basal": t.basal},
    "a total beside the bolus": lambda t: {
        "total_insulin": t.bolus + t.basal / 12,
        "bolus": t.bolus,
    },
    "a total beside its parts": lambda t: {
        "insulin": t.bolus + t.basal / 12,
        "bolus": t.bolus,
        "basal": t.basal,
    },
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_of_insulin_gives_the_same_doses(as_record, diary, spelling):
    table = diary[["time", "glucose", "carbs"]].assign(**SPELLINGS[spelling](diary))
    insulin = history_of(as_record(table)).insulin
    assert_allclose(insulin.basal_u_h, 0.9)
    assert insulin.bolus_u.sum() == pytest.approx(30)
    assert insulin.bolus_u[480:485].sum() == pytest.approx(5)


@given(st.lists(st.sampled_from([0.0, 0.05, 0.1, 0.3, 4.0]), min_size=60, max_size=200))
def test_parting_a_total_loses_no_insulin(amounts_u):
    amounts_u = pd.Series([0.1] * 200 + amounts_u)
    amounts_u.index *= 5
    none, minutes = amounts_u.iloc[:0], 5 * len(amounts_u)
    insulin, _ = insulin_of(minutes, none, amounts_u[amounts_u > 0], none, amounts_u.index.values)
    given_u = insulin.basal_u_h / 60 + insulin.bolus_u
    assert_allclose(given_u.reshape(-1, 5).sum(axis=1), amounts_u, atol=1e-9)


def test_missing_rows_of_a_total_get_the_mean_rate_and_not_none(as_record, diary):
    table = diary.assign(insulin=diary.bolus + diary.basal / 12).drop(columns=["bolus", "basal"])
    history = history_of(as_record(table.drop(range(300, 336))))
    assert_allclose(history.insulin.basal_u_h, 0.9)
    assert any("fills 3 h" in note for note in history.notes)


def test_a_meal_in_consecutive_rows_is_one_meal(as_record, diary):
    rate = diary.carbs.rolling(3, min_periods=1).sum() / 15
    meals = history_of(as_record(diary.drop(columns="carbs").assign(carbs_g_min=rate))).meals
    assert meals.minute[:2].tolist() == [480, 1080]
    assert_allclose(meals.carbs_g, [60] * 6)


def test_pens_begin_with_what_earlier_doses_left(as_record, diary):
    table = diary.drop(columns="basal").assign(long_acting=20.0 * (diary.index % 288 == 144))
    insulin = history_of(as_record(table)).insulin
    assert insulin.long_acting_u_day == 20
    assert not insulin.basal_u_h.any()
    # Glargine stays for about 20 h, so halfway between doses the depot holds about 0.85 of one.
    assert insulin.long_acting_u[0] == pytest.approx(0.85 * 20, rel=0.1)


@pytest.mark.parametrize("name", ["long_acting", "basal", "basal_u"])
@pytest.mark.parametrize("logged_days", [[0, 1, 2], [0, 2], [1]])
def test_long_acting_insulin_is_taken_daily_though_the_log_lacks_it(
    as_record, diary, name, logged_days
):
    is_dose = diary.index.isin(288 * np.array(logged_days) + 150)
    table = diary.drop(columns="basal").assign(**{name: 20.0 * is_dose})
    insulin = history_of(as_record(table)).insulin
    assert not insulin.basal_u_h.any()
    assert insulin.long_acting_u[1:].sum() == 60


def test_an_hourly_total_is_not_taken_for_boluses(as_record, diary):
    total_u = (diary.bolus + diary.basal).where(diary.index % 12 == 0)
    table = diary[["time", "glucose", "carbs"]].assign(total_insulin=total_u)
    insulin = history_of(as_record(table)).insulin
    assert_allclose(insulin.basal_u_h, 0.9)
    assert insulin.bolus_u.sum() == pytest.approx(30)


def test_the_hours_after_a_meal_of_unknown_size_are_left_out(as_record, diary):
    record = replace(as_record(diary), unsized=pd.to_datetime(["2024-03-05 12:00"]))
    left_out = np.setdiff1d(5 * diary.index, history_of(record).reading_minute)
    assert left_out.tolist() == list(range(36 * 60, 42 * 60, 5))


def test_only_the_last_logged_days_are_used(as_record, diary):
    weeks = pd.concat([diary.assign(time=diary.time + pd.Timedelta(days=3 * i)) for i in range(9)])
    weeks.loc[(weeks.time >= "2024-03-25") | (weeks.time.dt.day == 20), "carbs"] = 0
    history = history_of(as_record(weeks), days=10)
    assert history.start == pd.Timestamp("2024-03-15 18:00")  # The last meal, less nine days.
    dates = (history.start + pd.to_timedelta(history.reading_minute, "min")).day
    assert set(dates) == set(range(15, 26))  # The meals of one day can be inferred.

    weeks.loc[weeks.time.dt.day.isin([18, 19, 21]), "carbs"] = 0
    history = history_of(as_record(weeks), days=10)
    dates = (history.start + pd.to_timedelta(history.reading_minute, "min")).day
    assert set(dates) == {15, 16, 17, 22, 23, 24, 25}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda t: t[["time", "glucose"]], "no meals and no insulin"),
        (lambda t: t.drop(columns="carbs"), "has no meals, so"),
        (lambda t: t.assign(bolus=0, basal=0), "has no insulin, so"),
        (lambda t: t[60:130], "at least 12 hours"),
        (lambda t: t.assign(basal=0.015), "basal_u_min"),
        (lambda t: t.assign(bolus=1000 * t.bolus, basal=0), "dose of 5,000 U"),
        (lambda t: t.assign(basal=0.06, bolus=2 * t.bolus), "4.3 U beside 60 U.*per row, basal_u"),
        (lambda t: t.rename(columns={"basal": "pump basal"}), "'pump basal' was not read"),
        (lambda t: t.assign(correction_bolus=1.0), "'bolus', 'correction_bolus' were not read"),
        (lambda t: t.assign(carbs=1000 * t.carbs), "meal of 60,000 g"),
        (
            lambda t: t.assign(
                glucose=t.glucose.where(t.index > 700), carbs=np.where(t.index < 100, t.carbs, 0)
            ),
            "not from the same days",
        ),
    ],
)
def test_a_record_that_cannot_be_fitted_is_refused_with_the_reason(as_record, diary, change, words):
    with pytest.raises(InputError, match=words):
        history_of(as_record(change(diary)))
