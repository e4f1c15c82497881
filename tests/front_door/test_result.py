import copy
import gc
import json
import pickle
import shutil
import tempfile
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import glucofmu
from pycontrol.trials import selection

HOSTILE = "<b>$\\x$</b>"


@pytest.fixture(scope="module")
def result():
    controllers = ["basal-bolus", {"use": "pid", "name": HOSTILE}]
    return glucofmu.run(controllers=controllers, cohort="adults", days=2, repeats=2, workers=1)


def small(**keywords):
    return glucofmu.run(**{"controllers": "pid", "cohort": "adult#001", "days": 1} | keywords)


def test_a_result_is_short_as_text_and_escaped_as_html(result):
    assert len(repr(result)) < 400
    assert f"{result.outcomes['tir'][:20].mean():.1f}" in repr(result).splitlines()[2]
    assert "&lt;b&gt;" in result._repr_html_()
    assert "<b>" not in result._repr_html_()


def test_a_saved_result_loads_the_same_and_overwrites_nothing(result, tmp_path):
    loaded = glucofmu.load(result.save(tmp_path / "trial"))
    for table in ("summary", "outcomes", "traces"):
        pd.testing.assert_frame_equal(
            getattr(loaded, table), getattr(result, table), check_dtype=False, rtol=1e-5
        )
    with pytest.raises(glucofmu.InputError, match="already holds"):
        result.save(tmp_path / "trial")
    assert (tmp_path / "trial" / "report.html").is_file()


def test_a_temporary_run_leaves_nothing_behind_and_copies_outlive_it(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(glucofmu.InputError):
        small(cohort="nobody")
    first = small()
    copies = [copy.copy(first), copy.deepcopy(first), pickle.loads(pickle.dumps(first))]
    del first
    gc.collect()
    assert [len(each.traces) for each in copies] == [288] * 3
    del copies
    gc.collect()
    assert not list(tmp_path.glob("glucofmu-*"))


def test_a_result_never_shows_another_run_that_took_its_folder(tmp_path):
    first = small(out=tmp_path / "trial")
    shutil.rmtree(tmp_path / "trial")
    small(out=tmp_path / "trial", seed=1)
    with pytest.raises(glucofmu.InputError, match="no longer holds this run"):
        _ = first.traces


def test_a_patients_figure_shows_that_day_and_repeat_in_the_units_on_its_axes(result):
    figure = result.plot(patient="adult#004", day=2, repeat=1, unit="mmol/L")
    rows = result.traces.query(
        "controller == 'basal-bolus' and patient == 'adult#004' and repeat == 1 and minute >= 1440"
    )
    panels = {axes.get_label().partition(",")[0]: axes.lines for axes in reversed(figure.axes)}
    glucose, meals, basal = (panels[name] for name in ("Glucose", "Carbohydrate", "Basal"))
    assert glucose[-1].get_xdata()[0] == 1440
    np.testing.assert_allclose(
        glucose[-1].get_ydata() * 18.016, rows["plasma_glucose_mg_dl"], rtol=1e-6
    )
    np.testing.assert_allclose(basal[-1].get_ydata()[::2], 12 * rows["basal_u"], atol=0.025)
    meals_g = meals[1].get_ydata()[1::3]
    assert (len(meals_g) < 7, sum(meals_g)) == (True, pytest.approx(rows["carbs_g"].sum()))
    assert figure._repr_png_().startswith(b"\x89PNG")  # A name is not read as mathematics.


def test_glucose_gets_most_room_in_a_patients_figure_and_no_gap_is_left(result):
    figure = result.plot(patient=["adult#004"], day=2, controller="basal-bolus")
    boxes = [axes.get_position() for axes in figure.axes]
    assert boxes[0].height > 0.25
    assert all(0 < above.y0 - below.y1 < 0.1 for above, below in pairwise(boxes))


@pytest.mark.parametrize("patients", [None, ["adult#002", "adult#007", "adult#009"]])
def test_the_cohorts_figure_shows_the_median_of_all_their_runs(result, patients):
    rows = result.traces.query("controller == 'basal-bolus'")
    glucose = rows[rows["patient"].isin(patients or rows["patient"])]["plasma_glucose_mg_dl"]
    median = np.median(glucose.to_numpy().reshape(-1, 576), axis=0)
    drawn = result.plot(patient=patients).axes[0].lines[0].get_ydata()
    np.testing.assert_allclose(drawn, median, rtol=1e-6)


@pytest.mark.parametrize(("basal_u_h", "limit_mg_dl"), [(8.0, 10), (0.0, 600)])
def test_failed_runs_count_at_their_limit_even_on_a_later_day(basal_u_h, limit_mg_dl):
    class Constant:
        def __init__(self, profile): ...

        def step(self, observation):
            return basal_u_h

    failing = small(controllers=Constant, cohort="adults", days=3, workers=1)
    assert failing.outcomes["failed"].sum() > 5
    assert failing.plot(day=3).axes[0].lines[0].get_ydata()[-1] == limit_mg_dl
    patient = failing.outcomes.query("failed == 1")["patient"].iloc[0]
    texts = [t.get_text() for t in failing.plot(patient=patient, day=3).axes[0].texts]
    assert texts == ["failed low" if basal_u_h else "failed high"]


def test_no_two_of_many_arms_look_alike():
    many = small(controllers=[{"use": "pid", "name": str(i)} for i in range(10)], workers=1)
    lines = many.plot().axes[0].lines[:10]
    assert len({(line.get_color(), line.get_linestyle()) for line in lines}) == 10


@pytest.mark.parametrize("whole_bytes", [0, 1e9])
def test_some_patients_rows_are_those_of_the_whole_tables(result, monkeypatch, whole_bytes):
    monkeypatch.setattr(selection, "_READ_WHOLE_BYTES", whole_bytes)
    names = ["adult#010", "adult#003"]
    for some, whole in (
        (result.outcomes_of(names), result.outcomes),
        (result.traces_of(names), result.traces),
    ):
        expected = whole[whole["patient"].isin(names)].reset_index(drop=True)
        pd.testing.assert_frame_equal(some, expected, check_categorical=False)
    assert list(result.traces_of("adult#001", "cgm_mg_dl"))[-2:] == ["minute", "cgm_mg_dl"]
    for read in (result.outcomes_of, result.traces_of):
        with pytest.raises(glucofmu.InputError, match="Did you mean 'adult#004'"):
            read(["adult#001", "adult#04"])


def test_a_run_loads_from_the_path_of_its_record(result):
    assert glucofmu.load(result.folder / "run.json").folder == result.folder


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({"patient": "adult#04"}, "Did you mean 'adult#004'"),
        ({"day": 0}, "the first is 1"),
        ({"day": 3}, "ended before day 3"),
        ({"patient": "adult#001", "day": 3}, "ended before day 3"),
        ({"patient": []}, "empty"),
        ({"controller": "basal"}, "no controller 'basal'"),
        ({"unit": "g/L"}, "not a unit"),
        ({"repeat": 2}, "numbered 0 to 1"),
    ],
)
def test_a_figure_of_what_was_not_run_is_refused(result, choice, message):
    with pytest.raises(glucofmu.InputError, match=message):
        result.plot(**choice)


def test_a_run_without_traces_says_how_to_get_them():
    with pytest.raises(glucofmu.InputError, match="traces=True"):
        small(traces=False).plot()


def test_a_released_run_folder_loads():
    folder = Path(__file__).parents[1] / "data" / "formats" / "run-v1"
    stored = pd.read_csv(folder / "outcomes.csv").groupby("controller", sort=False)["tir"].mean()
    assert glucofmu.load(folder).summary["tir"].tolist() == pytest.approx(stored.tolist())


def test_a_released_reproduction_is_summarised_by_scenario_and_variant(result, tmp_path):
    record = {"format_version": 1, "reproduce": "mdi-sac", "models": {}, "policies": {}}
    (tmp_path / "run.json").write_text(json.dumps(record))
    runs = result.outcomes[:4].assign(
        scenario=["a", "a", "a", "b"], variant=["published", "published", "ideal", "published"]
    )
    runs.assign(tir=[60, 80, 10, 20]).to_csv(tmp_path / "outcomes.csv", index=False)
    loaded = glucofmu.load(tmp_path)
    assert loaded.summary["tir"].tolist() == [70, 10, 20]
    assert "ideal" in repr(loaded)


def test_a_released_system_without_a_patient_has_only_signals(tmp_path):
    (tmp_path / "run.json").write_text('{"format_version": 1, "system": "ball.ssp"}')
    (tmp_path / "signals.csv").write_text("time_s,ball.h\n0,1\n0.1,0.95\n")
    loaded = glucofmu.load(tmp_path)
    assert loaded.signals["ball.h"].tolist() == [1, 0.95]
    assert "system" in loaded._repr_html_()
    with pytest.raises(glucofmu.InputError, match="no patient"):
        loaded.plot()


def test_the_summary_and_report_tell_of_cut_doses_and_name_each_policy(result):
    class Greedy:
        def __init__(self, profile): ...

        def step(self, observation):
            return glucofmu.Dose(basal_u_h=1.2, bolus_u=1000.0 * (observation.minute == 1435))

    cut = small(controllers=[Greedy, "ppo"], workers=1)
    page = (cut.folder / "report.html").read_text(encoding="utf-8")
    assert cut.summary["limited_doses_day"][0] == 1
    assert "doses cut/day" in repr(cut)
    assert "Per patient and day: 1 under Greedy" in page
    assert cut.record.policies[0].sha256[:12] in page
    assert "doses cut/day" not in repr(result)
