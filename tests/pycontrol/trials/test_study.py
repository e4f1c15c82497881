from pathlib import Path

import pytest

from cosim.errors import InputError
from pycontrol.trials.run import study_outcomes
from pycontrol.trials.study import load_study

ROOT = Path(__file__).parents[3]
KEPT = ROOT / "tests/data/formats/study-v1.toml"


def test_a_study_of_version_1_runs_as_written():
    outcomes = study_outcomes(KEPT)
    sizes = outcomes.groupby(["model", "controller"], sort=False).size()
    assert sizes.to_dict() == {
        ("uva-padova", "basal-bolus"): 4,
        ("uva-padova", "tight"): 4,
        ("mvp", "basal-bolus"): 2,
        ("mvp", "tight"): 2,
    }
    assert (outcomes["days"] == 0.25).all()


@pytest.mark.parametrize("name", ["study.toml", "across_models.toml"])
def test_the_example_studies_run(name):
    outcomes = study_outcomes(ROOT / "examples" / name, days=1.5, workers=1)
    assert outcomes["controller"].nunique() == 3
    assert not outcomes["failed"].any()


def test_every_controller_runs_in_one_study():
    path = ROOT / "examples" / "all_controllers.toml"
    outcomes = study_outcomes(path, cohort="adult#001", days=0.1, workers=1)
    assert outcomes["controller"].nunique() == 16
    assert (outcomes["tir"] == 100).all()  # No meal comes before 02:24.


def test_options_override_the_file_and_none_does_not():
    study = load_study(KEPT, models=["hovorka"], controller="pid", days=None, seed=0)
    assert [setup.model for setup in study.setups()] == ["hovorka"]
    assert [choice.label for choice in study.controllers] == ["pid"]
    assert (study.days, study.seed) == (0.5, 0)
    assert {setup.cohort for setup in load_study(KEPT, cohort="all").setups()} == {"all"}


def test_paths_start_at_the_study_file(tmp_path):
    (tmp_path / "s.toml").write_text(
        'title = "a.csv"\nmodel = ["a.mo:A.B", "b.fmu"]\nports = "map.toml"\n'
        'cohort = "sample:5:c.csv"\nscenario = "../meals.csv"\ncontroller = "mine.py:Mine"\n'
    )
    study = load_study(tmp_path / "s.toml")
    modelica, fmu = study.setups()
    assert (modelica.model, modelica.ports) == (f"{tmp_path / 'a.mo'}:A.B", None)
    assert (fmu.model, fmu.ports) == (str(tmp_path / "b.fmu"), tmp_path / "map.toml")
    assert fmu.cohort == f"sample:5:{tmp_path / 'c.csv'}"
    assert fmu.scenario == str(tmp_path / "../meals.csv")
    assert (study.title, study.controllers[0].folder) == ("a.csv", tmp_path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("repaets = 2", "Did you mean 'repeats'"),
        ("repeats = 0", "'repeats'"),
        ("days = nan", "'days'"),
        ("version = 3\nnovelty = 1", "Upgrade glucofmu"),
        ("controllers = []", "at least one"),
        ("controllers = [3]", "should name a controller"),
        ("controllers = ['pid', 'pid']", "'pid' is listed twice"),
        ("controllers = [{ use = 'pid', option = {} }]", "Did you mean 'options'"),
        ("controllers = [{ name = 'pid' }]", "controller' is missing"),
        ("model = 'mvp'\nmodels = ['hovorka']", "not both"),
        ("version = 2\n[scoring]\nfrom_day = 2", "now 'skip_days'"),
        ("[scoring]\nfrom_day = 2\nskip_days = 1", "one setting"),
        ("[scoring]\nskip_day = 1", "Did you mean 'skip_days'"),
        ("[scoring]\nfrom_day = 2\nto_day = 1", "must be after"),
    ],
)
def test_a_faulty_study_is_refused_with_its_file_and_key(text, message, tmp_path):
    (tmp_path / "s.toml").write_text(text)
    with pytest.raises(InputError, match=f"s.toml.*{message}"):
        load_study(tmp_path / "s.toml")


@pytest.mark.parametrize(
    "size",
    [
        {"cohort": "sample:2,000,000"},
        {"cohort": "sample:1000000", "days": 365},
        {"days": 100_000},
        {"repeats": 10**30},
        {"cohort": "all", "repeats": 1_000_000},
    ],
)
def test_a_study_past_the_limits_is_refused_with_its_cost(size):
    with pytest.raises(InputError, match=r"past the limit.*estimated cost.*CPU-hours"):
        study_outcomes(**size)


def test_each_way_to_name_the_first_scored_day_keeps_its_meaning():
    def days_scored(**keys):
        return study_outcomes(cohort="adult#001", controller="basal-bolus", days=4, **keys)["days"][
            0
        ]

    assert days_scored(scenario={"score_from_day": 3}) == days_scored(scoring={"skip_days": 2}) == 2
    assert days_scored(version=1, scoring={"from_day": 3}) == 1
    assert study_outcomes(KEPT.with_name("study-v2.toml"))["days"].tolist() == [0.375]
