import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

import glucofmu
from cosim.cohorts.csv_format import write_cohort
from cosim.cohorts.habits import HABITS, TRAITS
from cosim.cohorts.people import habits_of
from cosim.cohorts.start import start_values
from cosim.engines.protocol import Patients
from cosim.master.setup import Setup
from cosim.models.catalog import load_model


def frame(spec, **options):
    return glucofmu.load_cohort(spec, **options).to_frame()


@settings(max_examples=5)
@given(st.integers(1, 40), st.integers(0, 2**40))
def test_a_larger_cohort_only_adds_people_and_a_seed_changes_them(count, seed):
    few = frame(f"people:{count}", seed=seed)

    assert_frame_equal(few, frame("people:50", seed=seed)[:count], check_exact=True)
    assert (few["meal_g"] != frame(f"people:{count}", seed=seed + 1)["meal_g"]).any()


@pytest.mark.parametrize(
    ("group", "ages", "median_kg"),
    [("adults", (20, 69), 75), ("adolescents", (13, 19), 64), ("children", (6, 12), 34)],
)
def test_each_group_has_its_ages_weights_and_habits_within_limits(group, ages, median_kg):
    people = frame(f"people:500:{group}")

    assert (people["age"].min(), people["age"].max()) == ages
    assert people["weight_kg"].median() == pytest.approx(median_kg, rel=0.06)
    assert (people["weight"] == people["weight_kg"]).all()
    assert all(people[name].between(*limits).all() for name, limits in TRAITS.items())
    assert (people["counterRegulation"] > 0).all()


@pytest.mark.parametrize(("group", "model"), [("children", "uva-padova"), ("adults", "mvp")])
def test_every_basal_rate_holds_the_fasting_glucose_and_survives_the_default_pump(group, model):
    people = glucofmu.load_cohort(f"people:1000:{group}", model=model)

    assert people.profile.basal_u_h.min() >= Setup().pump.basal_step_u_h / 2
    bodies = Patients(load_model(model), people.names, people.parameters)
    holding_u_h = start_values(bodies, ["basalRate"])["basalRate"]
    assert people.profile.basal_u_h == pytest.approx(holding_u_h, rel=1e-5)


@pytest.mark.parametrize("group", ["adults", "children"])
def test_the_baseline_gmi_foretells_that_of_usual_care(group):
    outcomes = glucofmu.run(
        "free-living",
        cohort=f"people:200:{group}",
        controllers="basal-bolus",
        scoring={"glucose": "cgm"},
        traces=False,
    ).outcomes

    assert outcomes["gmi"].corr(outcomes["baseline_gmi"]) > 0.7
    assert outcomes["gmi"].mean() == pytest.approx(outcomes["baseline_gmi"].mean(), abs=0.1)


def test_saved_people_live_exactly_as_drawn_ones(tmp_path):
    path = tmp_path / "people.csv"
    write_cohort(load_model("uva-padova"), glucofmu.load_cohort("people:6:children"), path)

    drawn, saved = (
        glucofmu.run("free-living", cohort=cohort, days=2).outcomes
        for cohort in ("people:6:children", path)
    )
    assert_frame_equal(drawn, saved, check_exact=True)
    assert {"age", "weight_kg", "baseline_gmi", "treatments_day"} <= set(drawn)


def test_a_file_may_give_some_habits_and_the_rest_follow_the_name(tmp_path):
    (path := tmp_path / "some.csv").write_text("patient,meal_g\nAda,33\nBo,\n")
    cohort = glucofmu.load_cohort(path)

    both, alone = habits_of(cohort), habits_of(cohort.take(np.array([1])))
    assert both["meal_g"][0] == 33
    assert all(both[name][1] == alone[name][0] for name in HABITS)


def test_a_habit_past_its_limit_is_refused_by_line(tmp_path):
    (path := tmp_path / "bad.csv").write_text("patient,missed_share\nAda,0.1\nBo,15\n")

    with pytest.raises(glucofmu.InputError, match=r"line 3, column 'missed_share'.*0 to 1"):
        glucofmu.load_cohort(path)


@pytest.mark.parametrize(
    ("spec", "model", "remedy"),
    [
        ("people:5:toddlers", "uva-padova", "no people of the group"),
        ("people", "uva-padova", "Write people:N"),
        ("people:5:children", "hovorka", "adults only"),
        ("people:5", "sorensen-healthy", "use sample:N"),
    ],
)
def test_people_that_cannot_be_had_are_refused_with_a_remedy(spec, model, remedy):
    with pytest.raises(glucofmu.InputError, match=remedy):
        glucofmu.load_cohort(spec, model=model)


def test_usual_care_is_always_an_arm_of_the_built_in_study():
    def arms(controllers):
        result = glucofmu.run("free-living", cohort="people:2", days=1, controllers=controllers)
        return result.summary["controller"].tolist()

    assert arms("pid") == ["basal-bolus", "pid"]
    assert arms(["pid", "basal-bolus"]) == ["pid", "basal-bolus"]


def test_a_report_says_whether_its_protocol_is_idealised_and_counts_what_people_did():
    scripted, lived = (
        glucofmu.run(cohort="people:4", scenario=name, days=2)
        for name in ("three-meals", "free-living")
    )

    pages = [(each.folder / "report.html").read_text() for each in (scripted, lived)]
    assert ["idealised" in page for page in pages] == [True, False]
    assert ["What the people did" in page for page in pages] == [False, True]
    totals = lived.traces.groupby(["controller", "patient"], observed=True)["treatment_g"].sum()
    scored = lived.outcomes.set_index(["controller", "patient"])["treatment_g_day"]
    assert pd.Series(totals.to_dict()).sub(2 * scored).abs().max() < 1e-9


def test_a_studys_parameters_reach_the_covariates_of_saved_people():
    outcomes = glucofmu.run(
        cohort=frame("people:3"), parameters={"weight": 120, "age": 80}, controllers="basal-bolus"
    ).outcomes

    assert outcomes[["weight_kg", "age"]].to_numpy().tolist() == [[120, 80]] * 3
    assert "baseline_gmi" not in outcomes


def test_people_with_type_2_give_no_corrections():
    outcomes = glucofmu.run(
        model="sorensen-t2d", cohort="people:3", scenario="free-living", controllers="titration"
    ).outcomes

    assert (outcomes["mean_mg_dl"] > 180).any()
    assert not outcomes[["bolus_u_day", "alarms_day"]].any(axis=None)
