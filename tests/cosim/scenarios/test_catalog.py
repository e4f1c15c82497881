from pathlib import Path

import pytest

from cosim.errors import InputError
from cosim.master.setup import Setup
from cosim.scenarios.catalog import load_scenario, scenario_names
from cosim.scenarios.scenario import Scenario

KEPT = Path(__file__).parents[2] / "data" / "formats" / "scenario-v1.toml"


@pytest.fixture
def load(tmp_path):
    def write_and_load(name, text):
        (tmp_path / name).write_text(text)
        return load_scenario(tmp_path / name)

    return write_and_load


@pytest.mark.parametrize("spec", [*scenario_names(), KEPT])
def test_a_scenario_survives_being_saved(spec):
    scenario = load_scenario(spec)
    assert Scenario.model_validate_json(scenario.model_dump_json()) == scenario


def test_a_file_adds_to_its_base_and_can_change_every_meal():
    scenario = load_scenario(KEPT)
    assert [meal.at for meal in scenario.meals] == [420, 750, 1140, 15 * 60 + 30]
    assert {meal.count_sd for meal in scenario.meals} == {0.2}
    assert scenario.ports == ("exercise", "sensitivity")


def test_a_diary_gives_meals_boluses_and_exercise(load):
    scenario = load(
        "diary.csv",
        "My week\nTime;Carbs (g);Announced;Bolus U;Intensity\n7:30 am;45,5;no;4;\n\n18:00;;;;0,6\n",
    )
    assert [(m.at, m.carbs_g, m.announced) for m in scenario.meals] == [(450, 45.5, 0)]
    assert [(b.at, b.bolus_u) for b in scenario.boluses] == [(450, 4)]
    assert [(e.at, e.intensity) for e in scenario.exercise] == [(1080, 0.6)]


@pytest.mark.parametrize(
    "text",
    [
        "time,carbs_g\n2026-03-14 07:00,40\n2026-03-16T12:30:00,60\n",
        "date,time,carbs_g\n14.03.2026,07:00,40\n16.03.2026,12:30,60\n",
    ],
)
def test_a_dated_diary_runs_from_its_first_midnight_to_its_last(load, text):
    scenario = load("diary.csv", text)
    assert [meal.minute for meal in scenario.meals] == [420, 2 * 1440 + 750]
    assert scenario.usual_days == 3


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.toml", '[[meals]]\nat = "07:00"\ncarb_g = 5', r"a.toml.*meals\[1\].*mean 'carbs_g'"),
        ("a.toml", '[[meals]]\nat = "07:00"\ncarbs_g = -5', r"meals\[1\].carbs_g"),
        ("a.toml", '[[meals]]\nat = "07:00"\ncarbs_g = nan', r"meals\[1\].carbs_g"),
        ("a.toml", "[[meals]]\ncarbs_g = 5", "say when"),
        ("a.toml", '[[meals]]\nat = "25:00"\ncarbs_g = 5', "not a time of day"),
        ("a.toml", '[[faults]]\nat = "07:00"\nkind = "oclusion"', "mean 'occlusion'"),
        ("a.toml", '[[faults]]\nat = "07:00"\nkind = "compression"\nsize = 30', "is a share"),
        ("a.toml", 'base = "random"', "a.toml: 'base'"),
        ("a.toml", "version = 4", "Upgrade"),
        ("a.csv", "time,carbs_g\n07:00,-1\n", "a.csv, line 2"),
        ("a.csv", "time,carb_g\n07:00,1\n", "mean 'carbs_g'"),
        ("a.csv", "time,carbs_g\n01/02/2026 07:00,1\n", "Write dates like"),
    ],
)
def test_a_bad_file_is_refused_with_the_place_and_the_remedy(load, name, text, message):
    with pytest.raises(InputError, match=message):
        load(name, text)


def test_an_unknown_name_gets_a_suggestion():
    with pytest.raises(InputError, match="mean 'three-meals'"):
        load_scenario("3-meals")


@pytest.mark.parametrize(
    ("text", "days"),
    [
        ('meals = [{ at = "07:00", carbs_g = 50 }]', 1),
        ('meals = [{ day = 3, at = "07:00", carbs_g = 50 }]', 3),
        ('faults = [{ minute = 1440, kind = "stuck" }]', 2),
        ("score_from_day = 4", 4),
        ('days = 2\nmeals = [{ day = 3, at = "07:00", carbs_g = 50 }]', 2),
    ],
)
def test_by_default_a_run_lasts_until_everything_has_happened(text, days, load):
    assert Setup(cohort="adult#001", scenario=load("a.toml", text)).resolve().days == days
