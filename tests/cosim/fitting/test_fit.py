"""Patients whose truth is known, fitted from a table of what a person would have logged."""

from dataclasses import replace

import lxml.html
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from cosim.cohorts.catalog import load_cohort
from cosim.errors import InputError
from cosim.fitting.fit import fit_record
from cosim.fitting.outputs import write_fit
from cosim.master.open_loop import simulate
from cosim.models.catalog import load_model
from cosim.scenarios.catalog import load_scenario
from pycontrol.trials.run import run_study

DAYS, SEEN = 6, 4 * 288


def live(model, patient, dose_share=1.0, basal_share=1.0):
    """Return the inputs, true glucose, and the log of the first days with white sensor noise."""
    profile, rng = load_cohort(load_model(model), patient).profile, np.random.default_rng(1)
    carbs_g = np.zeros(DAYS * 288 + 1)
    for sample in np.add.outer(288 * np.arange(DAYS), [84, 150, 228]).ravel():
        carbs_g[sample + rng.integers(-6, 7)] = rng.choice([25, 50, 75])
    bolus_u = dose_share * carbs_g / profile.carb_ratio_g_u * rng.uniform(0.7, 1.3, len(carbs_g))
    eaten_g = sum(np.roll(np.clip(carbs_g - 25 * i, 0, 25), i) for i in range(3))
    basal_u_h = basal_share * profile.basal_u_h[0]
    minute = np.arange(DAYS * 1440 + 1)
    inputs = pd.DataFrame(
        {
            "minute": minute,
            "insulin_u_min": basal_u_h / 60 + bolus_u[minute // 5] * (minute % 5 == 0),
            "carbs_g_min": eaten_g[minute // 5] / 5,
        }
    )
    truth = simulate(inputs, model, patient)
    sensed = truth["interstitial_glucose_mg_dl"] + rng.normal(0, 8, len(truth))
    log = {
        "time": pd.date_range("2024-03-04", periods=len(truth), freq="5min"),
        "glucose": sensed.round().clip(40, 400),
        "carbs": carbs_g,
        "bolus": bolus_u,
        "basal": basal_u_h,
    }
    return inputs, truth["plasma_glucose_mg_dl"].to_numpy(), pd.DataFrame(log)[:SEEN], profile


def predict(fit, inputs, folder):
    runs = simulate(inputs, fit.model.name, write_fit(fit, folder / "me.csv").cohort)
    return runs.pivot(index="minute", columns="patient")["plasma_glucose_mg_dl"].to_numpy()


def rmse(a, b):
    return np.sqrt(np.mean((a - b) ** 2))


@pytest.fixture(scope="module")
def adult(as_record, tmp_path_factory):
    inputs, true_mg_dl, log, profile = live("uva-padova", "adult#004")
    model = load_model("uva-padova")
    others = load_cohort(model, "adolescents,children,adult#001,adult#002,adult#003")
    fit = fit_record(as_record(log), model, members=9, population=others)
    folder = tmp_path_factory.mktemp("adult")
    return fit, predict(fit, inputs, folder), true_mg_dl, profile, folder


def test_an_unknown_patient_is_predicted_better_than_the_sensor_reads(adult):
    fit, predicted, true_mg_dl, *_ = adult
    assert rmse(predicted[SEEN:, 0], true_mg_dl[SEEN:]) < 8
    inside = (predicted.min(axis=1) < true_mg_dl) & (true_mg_dl < predicted.max(axis=1))
    assert inside[SEEN:].mean() > 0.9
    assert 6 < fit.check.rmse_mg_dl < 11  # The noise has an SD of 8.


def test_members_rest_on_the_persons_own_settings(adult):
    fit, _, _, profile, folder = adult
    assert_allclose(fit.cohort.profile.basal_u_h, profile.basal_u_h[0], atol=1e-3)
    assert_allclose(fit.cohort.profile.carb_ratio_g_u, profile.carb_ratio_g_u[0], rtol=0.2)
    rest = {"minute": [0, 1440], "insulin_u_min": profile.basal_u_h[0] / 60, "carbs_g_min": 0}
    runs = simulate(pd.DataFrame(rest), cohort=folder / "me.csv")
    assert runs.groupby("patient")["plasma_glucose_mg_dl"].agg(np.ptp).max() < 0.5


def test_the_report_tells_what_the_data_leaves_open(adult):
    fit, *_, folder = adult
    page = lxml.html.parse(folder / "me.report.html").getroot()
    (open_ones,) = page.xpath("//details[starts-with(summary, 'Not determined')]")
    # Meals show the stomach's pace. Insulin in the liver is too brief to show in any reading.
    assert fit.parameters.loc[["kmin", "m1"], "determined"].tolist() == [True, False]
    assert "m1 " in open_ones.text_content()
    assert "Unlogged food, g a day" in page.text_content()


def test_the_study_replays_the_recorded_days_and_more_insulin_lowers_every_member(adult):
    fit, *_, folder = adult
    trial = run_study(folder / "me.what-if.toml", out=folder / "what-if", workers=1)
    mean_mg_dl = trial.outcomes.pivot(index="patient", columns="controller", values="mean_mg_dl")
    assert_allclose(mean_mg_dl["recorded"], fit.history.reading_mg_dl.mean(), atol=0.1)
    assert (mean_mg_dl["recorded, boluses +10%"] < mean_mg_dl["recorded"]).all()
    assert "fits to one person" in (folder / "what-if/report.html").read_text()
    meals = load_scenario(folder / "me.scenario.toml").meals
    assert [meal.carbs_g for meal in meals] == fit.history.meals.carbs_g.tolist()


def test_miscounted_meals_gaps_and_an_unknown_start_are_seen_through(as_record, tmp_path):
    inputs, true_mg_dl, log, _ = live("hovorka", "hovorka-2004")
    eaten_g = log["carbs"][log["carbs"] > 0].to_numpy()[1:]
    log["carbs"] *= np.where(log["carbs"].gt(0).cumsum() % 2, 1.4, 1 / 1.4)
    log.loc[400:470, "glucose"] = np.nan
    fit = fit_record(as_record(log[105:]), load_model("hovorka"), weight_kg=70, members=1)

    assert rmse(np.log(fit.eaten_g), np.log(eaten_g)) < np.log(1.4) / 2
    assert rmse(predict(fit, inputs, tmp_path)[SEEN:, 0], true_mg_dl[SEEN:]) < 15
    assert fit.cohort.profile.weight_kg.tolist() == [70]


def test_readings_of_high_are_a_bound_and_not_a_value(as_record):
    _, true_mg_dl, log, _ = live("uva-padova", "child#008", dose_share=0.5)
    assert true_mg_dl.max() > 460
    fit = fit_record(as_record(log), load_model("uva-padova"), members=1)
    assert fit.glucose_mg_dl.max() > 440  # Taken as values, they would hold it near 400.


def test_a_fit_that_fails_gets_no_study_and_a_stopped_write_leaves_nothing(
    as_record, diary, tmp_path, monkeypatch
):
    def interrupt(*_):
        raise KeyboardInterrupt

    diary["glucose"] = np.where(diary.index // 9 % 2, 70, 300)  # No body moves so fast.
    fit = fit_record(as_record(diary), load_model("uva-padova"), members=2)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr("cosim.fitting.outputs.write_cohort", interrupt)
        write_fit(fit, tmp_path / "me.csv")
    assert not any(tmp_path.iterdir())
    files = write_fit(fit, tmp_path / "me.csv")
    assert "it has no what-if study" in files.report.read_text()
    assert (files.cohort.exists(), files.study.exists()) == (True, False)


def test_without_a_basal_record_the_replay_still_gives_the_recorded_days(as_record, tmp_path):
    _, true_mg_dl, log, profile = live("uva-padova", "adult#004", basal_share=0.7)
    assert true_mg_dl[:SEEN].mean() > 200  # Far above where a titrated basal rate would hold it.
    model, record = load_model("uva-padova"), as_record(log.drop(columns="basal"))
    fit = fit_record(record, model, members=9, population=load_cohort(model, "all"))
    trial = run_study(write_fit(fit, tmp_path / "me.csv").study, out=tmp_path / "run", workers=1)

    replayed = trial.outcomes.query("controller == 'recorded'")["mean_mg_dl"]
    assert replayed.median() == pytest.approx(
        true_mg_dl[:SEEN].mean(), rel=0.05
    )  # A sensor's bias.
    rates_u_h = fit.cohort.profile.basal_u_h
    assert rates_u_h.min() < 0.7 * profile.basal_u_h[0] < rates_u_h.max()
    assert fit.therapy_sources["basal_u_h"] == "fitted"


def test_a_given_basal_rate_fills_only_what_the_record_lacks(as_record, diary):
    record = as_record(diary[:300].assign(basal=diary.basal.where(diary.index >= 200)))
    with pytest.raises(InputError, match=r"no basal rate for 67% of the readings.*--basal"):
        fit_record(record, load_model("mvp"))
    fit = fit_record(record, load_model("mvp"), basal_u_h=0.5, members=1)
    assert fit.history.insulin.basal_u_h[[0, 999, 1000]].tolist() == [0.5, 0.5, 0.9]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"weight_kg": 1000}, "from 10 to 250 kg"),
        ({"days": 90}, "1 to 28 days"),
        ({"members": 0}, "1 to 1,000 members"),
        ({"basal_u_h": 1}, "basal rates of its own"),
    ],
)
def test_bad_options_are_refused(as_record, diary, options, words):
    with pytest.raises(InputError, match=words):
        fit_record(as_record(diary), load_model("mvp"), **options)


def test_a_model_without_equations_is_refused(as_record, diary):
    with pytest.raises(InputError, match=r"cannot be fitted.*an FMU holds no equations"):
        fit_record(as_record(diary), replace(load_model("mvp"), equations_file=None))
