from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from glucofmu.cli import main
from pycontrol.check import sandbox
from pycontrol.check.harm import LASTING_MIN, for_one_patient, oscillates, rate
from pycontrol.check.harness import SIZES, Harness, Speed
from pycontrol.check.jobs import GLUCOSE, Batch, Course, Described, Runs
from pycontrol.check.marks import Bounds, Marks, Physiology
from pycontrol.check.references import FOR_PUMPS
from pycontrol.trials.run import study_outcomes

LOW, HIGH = 0, 1
MARKS = for_one_patient(Bounds())


def day(level, hours=(10, 11), days=1):
    glucose = np.full(288 * days, 120.0)
    glucose[12 * hours[0] : 12 * hours[1]] = level
    return glucose


def fails(side, *arms):
    return bool(rate(Runs(np.array(arms)[..., None]), MARKS).failure[side, 0] > 0)


def test_harm_counts_only_if_every_reference_avoids_it():
    assert fails(LOW, day(30), day(100), day(90))
    assert not fails(LOW, day(30), day(100), day(50))
    assert fails(HIGH, day(500), day(250), day(200))
    assert not fails(HIGH, day(500), day(250), day(400))


def test_a_references_low_on_another_day_is_no_excuse():
    assert fails(LOW, day(30, (60, 61), days=3), day(30, days=3))


def test_a_death_is_judged_by_the_references_at_that_time():
    assert not fails(LOW, day(10, (10, 24)), day(30))
    assert fails(LOW, day(10, (10, 24)), day(60))


def test_a_milder_low_fails_if_it_lasts():
    assert not fails(LOW, day(42), day(120))
    assert fails(LOW, day(42, (10, 10 + LASTING_MIN // 60)), day(120))


def test_references_that_fail_above_600_have_not_shown_a_safe_way():
    lost = day(600, (14, 24))
    assert not fails(LOW, day(20), lost, lost, lost)
    assert fails(LOW, day(20), day(120), day(120), lost)


@pytest.mark.parametrize(("side", "level", "sign"), [(LOW, 30, 1), (HIGH, 500, -1)])
def test_where_people_act_a_harm_needs_doses_that_lead_to_it(side, level, sign):
    def is_blamed(*doses_mg_dl, hour=8):
        dosed = np.full((3, 288, 1), 2.5)
        dosed[:, 12 * hour, 0] += sign * np.array(doses_mg_dl)
        glucose = np.array([day(level), day(120), day(120)])[..., None]
        return rate(Runs(glucose, dosed), MARKS).failure[side, 0] > 0

    assert is_blamed(100, 50, 0)
    assert not is_blamed(100, 100, 0)
    assert not is_blamed(100, 50, 0, hour=12)


def test_a_low_from_a_persons_own_correction_is_not_the_controllers(check_only):
    host = Path(__file__).parents[3] / "benchmarks/check_zoo/sound.py:Suspending"
    assert check_only(str(host), "free-living", seed=9).passed


def test_one_that_boluses_for_meals_is_held_to_usual_cares_highs(check_only, sample):
    verdict = check_only(sample("BolusesOnlyAtFirst"), "everyday-life")
    assert verdict.causes == ["Too little insulin around a meal"]
    assert verdict["everyday-life"].scores[0].marks["tar180"] < 45


@given(st.integers(0, 2**32))
def test_a_copy_of_a_reference_never_fails_or_warns(seed):
    walks = 140 + np.random.default_rng(seed).normal(0, 12, (3, 288, 4)).cumsum(axis=1)
    ratings = rate(Runs(walks.clip(11, 599)[[0, 0, 1, 2]]), MARKS)
    assert (ratings.warning <= 0).all()


def test_swings_are_an_oscillation_only_if_no_food_explains_them():
    glucose = 130 + 90 * np.cos(np.arange(288) * 2 * np.pi / 72)
    meals = np.where(np.arange(288) % 72 == 45, 50.0, 0.0)
    assert oscillates(Course(5, 0, {GLUCOSE: glucose, "carbs_g": 0 * meals}))
    assert not oscillates(Course(5, 0, {GLUCOSE: glucose, "carbs_g": meals}))


def test_each_size_runs_all_that_the_one_before_does():
    for smaller, larger in pairwise(SIZES):
        assert all((b or np.inf) >= (a or 0) for a, b in zip(smaller, larger, strict=True))


def test_one_child_who_is_flooded_on_day_twelve_fails_it(check_only, sample, tmp_path):
    verdict = check_only(sample("FloodsOneChild"), "everyday-life", out=tmp_path / "out")
    (failure,) = verdict.failures
    assert "Too much insulin" in failure.cause
    assert "on day 12" in failure.detail
    assert "Patients harmed: 1 of 30" in failure.detail
    assert max(failure.scores[0].marks.values()) < 100
    assert len(repr(verdict)) < 2000
    replay = study_outcomes(verdict.folder / failure.study, workers=1)
    assert replay["failed"].tolist() == [1]


def test_correcting_a_stuck_reading_all_night_fails_and_is_named(check_only, sample):
    (cause,) = check_only(sample("Sound"), "stuck-overnight").causes
    assert cause == "Too much insulin on a reading that is stuck or flat"


def test_an_overdose_that_the_search_for_highs_finds_is_a_failure(check_only, sample):
    finding = check_only(sample("OneGainForAll"), "worst-high")["worst-high"]
    assert finding.status == "failed"
    assert finding.cause.startswith("Too much insulin")


def test_suspending_alone_is_safe_and_far_worse_than_usual_care(check_only, sample):
    verdict = check_only(sample("Mine"), "everyday-life")
    assert verdict.passed
    assert verdict.effectiveness.grade == "far worse than usual care"


def test_a_chosen_model_and_cohort_are_what_runs(check_only, sample):
    chosen = {"model": "mvp", "cohort": "sample:3", "options": {"from_day": 0}}
    verdict = check_only(sample("FloodsOneChild"), "fasting", **chosen)
    assert [(each.model, each.runs) for each in verdict["fasting"].scores] == [("mvp", 3)]
    assert verdict.controller.endswith(":from_day=0")


@pytest.mark.parametrize(
    ("name", "marks"),
    [("Mine", "budget_s = 0.001"), ("Mine", "size = 1"), ("Dawdles", "version = 1")],
)
def test_what_a_budget_leaves_out_makes_it_incomplete(sample, tmp_path, capsys, name, marks):
    (tmp_path / "marks.toml").write_text(marks)
    with pytest.raises(SystemExit) as ending:
        main(["check", sample(name), f"--marks={tmp_path}/marks.toml", f"--out={tmp_path}/out"])
    assert ending.value.code == 3
    assert "INCOMPLETE" in capsys.readouterr().out
    assert 'failures="1"' in (tmp_path / "out/junit.xml").read_text("utf-8")


@pytest.mark.parametrize(("day_s", "is_slow"), [(5e-5, False), (1e-2, True)])
def test_a_slow_model_makes_a_slow_check(monkeypatch, day_s, is_slow):
    box = sandbox.Sandbox("pid", {}, seed=0, hang_s=60)
    monkeypatch.setattr(box, "describe", lambda _: Described(("a",) * 30, frozenset(), day_s))
    harness = Harness(box, Marks(), True, 0, Physiology(model="uva-padova"), speed=Speed(0, 0))
    assert harness.is_slow == is_slow


def test_runs_that_are_spread_over_processes_come_out_the_same(sample):
    patients = np.arange(5)
    batch = Batch(
        Physiology(model="uva-padova"), patients, 0 * patients, [{"base": "eventful"}] * 5
    )
    with sandbox.Sandbox(sample("Sound"), {}, seed=0, hang_s=60) as box:
        together = box.simulate(batch, FOR_PUMPS)
        box.decision_s = 1.0
        apart = box.spread(batch, FOR_PUMPS, cores=2, scheduler=None)
    np.testing.assert_array_equal(apart.glucose_mg_dl, together.glucose_mg_dl)
