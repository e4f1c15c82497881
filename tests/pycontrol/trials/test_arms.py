import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import glucofmu
from cosim.files.settings import validate
from pycontrol.trials.run import resolve_arms, study_outcomes
from pycontrol.trials.study import Study, load_study

KEPT = Path(__file__).parents[2] / "data" / "formats" / "study-v2-arms.toml"
TWO = {"cohort": ["adult#001", "adult#002"], "days": 2, "workers": 1}


class Clock:
    """Gives a rate that tells how long it has been in charge."""

    def __init__(self, profile): ...

    def step(self, observation):
        return 1 + observation.minute / 1440


def numbers(outcomes, arm):
    own = outcomes[outcomes["controller"] == arm]
    return own.select_dtypes("number").reset_index(drop=True)


def traced(result, arm, column):
    rows = result.traces.query("controller == @arm and patient == 'adult#001'")
    return rows[column].to_numpy()


@pytest.mark.parametrize(
    "keys",
    [
        {"insulin": "regular"},
        {"sensor": "ideal", "pump": "ideal", "step_min": 15},
        {"scenario": "three-meals"},
    ],
)
def test_an_arm_is_the_study_that_it_would_be_alone(keys):
    arms = [{"name": "usual"}, {"name": "other", **keys}]
    together = study_outcomes(controller="pid", arms=arms, **TWO)

    for name, own in (("usual", {}), ("other", keys)):
        alone = study_outcomes(controller="pid", **TWO, **own)
        pd.testing.assert_frame_equal(numbers(together, name), numbers(alone, "pid"))
    assert (numbers(together, "usual")["tir"] != numbers(together, "other")["tir"]).any()


def test_scaling_multiplies_each_patients_own_value_and_leaves_their_profile():
    arm = {"name": "b", "scale": {"Vmx": 0.5, "meal_g": 1.1, "carb_ratio_g_u": 2}}
    study = load_study("free-living", cohort="people:3", controller="pid", arms=[arm])
    usual, varied = (each.world.cohort.to_frame() for each in resolve_arms(study))

    ratios = (varied / usual).loc[:, (varied != usual).any()]
    assert dict(ratios.mean()) == pytest.approx(arm["scale"])
    assert ratios.std().max() < 1e-12


def test_an_arms_habits_and_parameters_win_over_the_scenarios():
    scenario = {"base": "free-living", "habits": {"meal_g": 60}, "parameters": {"Vmx": 0.03}}
    arms = [
        {"name": "same", "scale": {"Vmx": 1, "meal_g": 1}},
        {"name": "usual"},
        {"name": "set", "habits": {"meal_g": 30}, "parameters": {"Vmx": 0.06}},
        {"name": "scaled", "scale": {"Vmx": 2, "meal_g": 0.5}},
    ]
    outcomes = study_outcomes(controller="basal-bolus", arms=arms, scenario=scenario, **TWO)

    pd.testing.assert_frame_equal(numbers(outcomes, "same"), numbers(outcomes, "usual"))
    pd.testing.assert_frame_equal(numbers(outcomes, "set"), numbers(outcomes, "scaled"))
    assert (
        numbers(outcomes, "set")["carbs_g_day"] < numbers(outcomes, "usual")["carbs_g_day"]
    ).all()


def test_a_run_in_is_the_same_in_all_arms_and_is_not_scored():
    arms = ["basal-bolus", {"use": Clock, "name": "new", "insulin": "regular"}]
    result = glucofmu.run(arms=arms, run_in=1, pump="ideal", **TWO)

    usual, new = (traced(result, arm, "plasma_glucose_mg_dl") for arm in ("basal-bolus", "new"))
    assert (usual[:289] == new[:289]).all()
    assert abs(new[289] - usual[289]) < 1  # The body carries on.
    assert traced(result, "new", "basal_u")[288:] * 12 == pytest.approx(1 + np.arange(288) / 288)
    first = result.outcomes.iloc[0]
    assert (first["mean_mg_dl_run_in"], first["mean_mg_dl"]) == pytest.approx(
        (usual[:288].mean(), usual[288:].mean())
    )


def test_a_change_of_insulin_leads_to_the_days_of_one_who_always_had_it():
    changes = [{"day": 2, "insulin": "regular"}]
    arms = [
        {"name": "old"},
        {"name": "new", "insulin": "regular"},
        {"name": "x", "changes": changes},
    ]
    result = glucofmu.run(controllers="basal-bolus", arms=arms, **TWO | {"days": 4})

    old, new, changed = (traced(result, a["name"], "plasma_glucose_mg_dl") for a in arms)
    assert (changed[:289] == old[:289]).all()
    assert np.abs(changed - new)[-288:].max() < 0.1 * np.abs(old - new)[-288:].max()


def test_a_cross_over_goes_from_pens_to_a_pump_and_back():
    changes = [{"day": 2, "controller": "basal-bolus"}, {"day": 3, "controller": "mdi"}]
    arm = {"controller": "mdi", "changes": changes}
    result = glucofmu.run(arms=[arm], scenario="free-living", **TWO | {"days": 3})

    basal, long_acting, bolus = (
        traced(result, "mdi", name).reshape(3, 288)
        for name in ("basal_u", "long_acting_u", "bolus_u")
    )
    assert basal.any(axis=1).tolist() == [False, True, False]
    assert long_acting.any(axis=1).tolist() == [True, False, True]
    assert (bolus % 0.5 > 1e-9).any(axis=1).tolist() == [False, True, False]  # The pen's step.


def test_whoever_fails_in_the_run_in_is_reported_so_and_left_out_of_the_tests():
    class Overdose:
        def __init__(self, profile):
            self.rate = 30 if profile.weight_kg > 110 else profile.basal_u_h

        def step(self, observation):
            return self.rate

    run_in = {"days": 1, "controller": Overdose}
    result = glucofmu.run(cohort="adults", days=2, run_in=run_in, analysis={}, scenario="fasting")

    heavy = (glucofmu.load_cohort("adults").profile.weight_kg > 110).sum()
    assert 10 > result.analysis["n"].iloc[0] == 10 - heavy
    text = re.sub(r"(\s|<[^>]*>)+", " ", (result.folder / "report.html").read_text())
    assert f"pid {heavy} 0 0 0 {heavy} of 10" in text


def test_the_kept_study_runs_and_its_folder_tells_the_same_again(tmp_path):
    result = glucofmu.run(KEPT, out=tmp_path / "run", workers=1)

    assert result.outcomes["sex"].tolist() == ["F", "M", "F", "M"]
    by_arm = result.outcomes.groupby("controller")["tbr70_night"].mean()
    assert result.analysis["difference"][0] == pytest.approx(by_arm["loop"] - by_arm["pump"])
    glucofmu.report(result.folder, tmp_path / "again")
    pages = [(tmp_path / each / "report.html").read_text() for each in ("run", "again")]
    assert pages[0] == pages[1]
    assert pages[0].index("Primary outcome: Below 3.9, night") < pages[0].index("Summary")
    stored = study_outcomes(validate(Study, result.record.study, "run.json"), workers=1)
    assert stored["mean_mg_dl"].tolist() == result.outcomes["mean_mg_dl"].tolist()
    alone = resolve_arms(load_study(KEPT), patient="Bo")
    assert [arm.world.cohort.names for arm in alone] == [("Bo",), ("Bo",)]


def test_an_override_keeps_the_other_keys_of_a_table():
    study = load_study(KEPT.with_name("study-v2.toml"), scoring={"glucose": "cgm"})
    assert (study.scoring.glucose, study.scoring.from_day) == ("cgm", 0.125)
    study = load_study(KEPT, analysis={"margin": 1}, run_in={"controller": "pid"})
    assert (study.analysis.primary, study.run_in.days, study.run_in.use) == (
        "tbr70_night",
        1,
        "pid",
    )


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"arms": [{"use": "pid", "insuln": "regular"}]}, r"arms\[1\].*Did you mean 'insulin'"),
        ({"arms": [{"name": "a"}]}, r"arms\[1\].controller' is missing"),
        ({"arms": ["pid", {"use": "pid", "sensor": "ideal"}]}, "its own `name`"),
        ({"arms": [{"use": "pid", "scale": {"Vmxx": 2}}]}, "Arm 'pid'.*Did you mean 'Vmx'"),
        ({"arms": [{"use": "pid", "parameters": {"Vmx": -1}}]}, "Arm 'pid'.*Vmx is -1"),
        ({"arms": [{"use": "pid", "scale": {"Vmx": {"06:00": 2}}}]}, "go by time of day"),
        ({"arms": [{"use": "pid", "habits": {"late_min": 5}}]}, "nobody has any"),
        ({"arms": ["mpc", {"use": "pid", "scenario": "free-living"}]}, "habits in some arms"),
        ({"arms": [{"use": "pid", "changes": [{"day": 3, "use": "mpc"}]}]}, "to day 2"),
        (
            {"arms": [{"name": "injected", "use": "pid", "therapy": "pens"}]},
            "Arm 'injected': Controller 'pid' needs therapy = 'pump'",
        ),
        (
            {"arms": [{"use": "pid", "changes": [{"day": 2, "use": "mdi", "therapy": "pump"}]}]},
            "Arm 'pid': Controller 'mdi' needs therapy = 'pens'",
        ),
        ({"run_in": 2}, "'days' includes the run-in"),
        ({"analysis": {"primary": "tir_night"}}, "scoring.periods"),
        ({"analysis": {"compare": ["pdi", "basal-bolus"]}}, "Did you mean 'pid'"),
        ({"analysis": {"subgroups": ["hba1c"]}}, "does not say anyone's 'hba1c'"),
        (
            {"analysis": {"subgroups": ["tir_day"]}, "scoring": {"periods": "day"}},
            "not known before",
        ),
        (
            {"run_in": 1, "analysis": {"subgroups": ["tir_after_run_in"]}}
            | {"scoring": {"periods": [{"name": "after run-in", "days": [2, 2]}]}},
            "not known before",
        ),
        ({"run_in": 1, "scoring": {"periods": [{"name": "run-in", "days": [1, 2]}]}}, "by day 1"),
        ({"arms": ["mpc", {"use": "pid", "scenario": {"start": "08:00"}}]}, "00:00 and 08:00"),
        ({"analysis": {}, "controllers": "pid"}, "has one"),
    ],
)
def test_a_design_that_cannot_work_is_refused_before_the_run(keys, message):
    with pytest.raises(glucofmu.InputError, match=message):
        resolve_arms(load_study(cohort="adults", days=2, **keys))


def test_a_sweep_gives_the_means_of_separate_runs():
    grid = {"target_mg_dl": np.array([110, 140]), "gain": [0.2, 0.4]}
    table = glucofmu.sweep("pid", grid, "free-living", **TWO)

    assert table[list(grid)].to_numpy().tolist() == [[110, 0.2], [110, 0.4], [140, 0.2], [140, 0.4]]
    alone = study_outcomes(
        controller="pid:target_mg_dl=140,gain=0.2", scenario="free-living", **TWO
    )
    assert table["mean_mg_dl"][2] == pytest.approx(alone["mean_mg_dl"].mean())


def test_a_later_controller_is_found_beside_its_study_and_blamed_for_its_exit(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import os\nclass Quits:\n    def __init__(self, profile): ...\n"
        "    def step(self, seen):\n        return 1.0 if seen.minute < 60 else os._exit(0)\n"
    )
    (tmp_path / "s.toml").write_text(
        'cohort = "adult#001"\ndays = 2\n[[arms]]\nname = "a"\ncontroller = "pid"\n'
        'changes = [{ day = 2, controller = "mine.py:Quits" }]\n'
    )
    with pytest.raises(glucofmu.GlucoFmuError, match=r"'a'.*1,?500"):
        glucofmu.run(tmp_path / "s.toml")
    with pytest.raises(glucofmu.InputError, match="holds one controller"):
        glucofmu.export(tmp_path / "s.toml", tmp_path / "s.ssp")
