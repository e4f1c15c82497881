"""Days written by hand for adult#001, who rests at 138.56 mg/dL on the profile's basal rate."""

from pathlib import Path

import numpy as np
import pytest

import glucofmu
from cosim.master.setup import Setup
from cosim.scenarios.replay import COLUMNS, write_days

KEPT = Path(__file__).parents[2] / "data/formats/scenario-v3.toml"
REST_MG_DL, TICKS = 138.56, 144
AT_ONE = ("sensitivity", "liver_output", "meal_speed", "awake")
HABITS = {"low_mg_dl": 70, "high_mg_dl": 180, "high_checks_per_hour": 0, "high_alarm_mg_dl": 0}
HABITS |= {"low_checks_per_hour": 12, "correction_size": 1, "treatment_g": 15}


def run(scenario, controller="basal-bolus", cohort="adult#001", **study):
    devices = {"sensor": "ideal", "pump": "ideal"}
    return glucofmu.run(
        scenario=scenario, cohort=cohort, controllers=[controller], **devices, **study
    ).traces


def relive(folder, then_mg_dl, now_mg_dl, controller="basal-bolus", **at_noon):
    """The record read `then_mg_dl` throughout, where this run reads `now_mg_dl` at rest."""
    days = {name: np.ones((TICKS, 1)) * (name in AT_ONE) for name in COLUMNS}
    days["reading_mg_dl"] += then_mg_dl
    days["glucose_mg_dl"] += REST_MG_DL + then_mg_dl - now_mg_dl
    for name, amount in at_noon.items():
        days[name][-2] = amount
    write_days(folder / "days.parquet", glucofmu.load_cohort("adult#001"), 0, days)
    return run({"days": 0.5, "replay": folder / "days.parquet", "habits": HABITS}, controller)


@pytest.mark.parametrize(("now_mg_dl", "eaten_g"), [(60, 20), (67, 20), (100, 0)])
def test_a_recorded_treatment_is_eaten_only_if_its_low_comes(tmp_path, now_mg_dl, eaten_g):
    lived = relive(tmp_path, 60, now_mg_dl, treatment_g=20, fast_carbs_g=7)
    assert (lived["treatment_g"].sum(), lived["carbs_g"].sum()) == (eaten_g, eaten_g + 7)


def test_a_new_low_is_treated_at_once_by_someone_who_always_looks(tmp_path):
    assert relive(tmp_path, 120, 60)["treatment_g"][1] > 0


@pytest.mark.parametrize("now_mg_dl", [150, 220, 250, 280])
def test_a_recorded_correction_follows_its_high_and_is_given_once(tmp_path, now_mg_dl):
    (doses := tmp_path / "doses.csv").write_text("minute,correction_u\n710,5\n")
    lived = relive(tmp_path, 250, now_mg_dl, f"recorded:{doses}", correction_u=5, bolus_u=5)
    factor_mg_dl_u = Setup(cohort="adult#001").resolve().cohort.profile.correction_mg_dl_u[0]
    expected_u = (5 + (now_mg_dl - 250) / factor_mg_dl_u) * (now_mg_dl > 180)
    assert lived["bolus_u"].sum() == pytest.approx(expected_u, abs=0.01)


def test_outside_a_replay_the_table_gives_its_corrections_and_ignores_the_reading(tmp_path):
    (doses := tmp_path / "doses.csv").write_text(
        "minute,bolus_u,correction_u,reading_mg_dl,u_per_mg_dl\n60,,2,,\n710,4,,100,0.02\n"
    )
    assert run({"days": 0.5}, f"recorded:{doses}")["bolus_u"].sum() == 6
    replayed_u = relive(tmp_path, 100, 150, f"recorded:{doses}")["bolus_u"].sum()
    assert replayed_u == pytest.approx(4 + 0.02 * 50, abs=0.01)


def test_after_a_run_in_the_recorded_doses_keep_their_times(tmp_path):
    (doses := tmp_path / "doses.csv").write_text("minute,bolus_u\n60,1\n1800,2\n")
    days = {name: np.ones((2 * 288, 1)) * (name in AT_ONE) for name in COLUMNS}
    write_days(tmp_path / "days.parquet", glucofmu.load_cohort("adult#001"), 0, days)
    scenario = {"days": 2, "replay": tmp_path / "days.parquet", "habits": HABITS}
    lived = run(scenario, f"recorded:{doses}", run_in={"days": 1}).set_index("minute")
    assert lived["bolus_u"][lived["bolus_u"] > 0].to_dict() == {1800: 2}


def test_days_are_refused_on_other_bodies_of_the_same_names_or_another_clock(tmp_path):
    relive(tmp_path, 120, 120)
    scenario = {"days": 0.1, "replay": tmp_path / "days.parquet"}
    other = glucofmu.load_cohort("adult#002").to_frame().rename({"adult#002": "adult#001"})
    with pytest.raises(glucofmu.InputError, match="other patients of the same names"):
        run(scenario, cohort=other)
    with pytest.raises(glucofmu.InputError, match="begin at 00:00"):
        run(scenario | {"start": "15:40"})
    assert len(run(scenario, parameters={"weight": 90, "Vmx": 0.03}))


def test_the_kept_sample_has_its_meal_its_sensor_error_and_its_gap():
    lived = run(KEPT)
    assert (lived["carbs_g"].sum(), lived["announced_carbs_g"][102]) == (40, 30)
    assert lived["cgm_mg_dl"][1:20].to_numpy() == pytest.approx(REST_MG_DL + 5, abs=0.01)
    assert np.flatnonzero(lived["cgm_mg_dl"].isna()).tolist() == [20, 21, 22, 23]


def test_other_patients_days_and_files_are_refused(tmp_path):
    with pytest.raises(glucofmu.InputError, match="no days for the patient 'adult#002'"):
        run(KEPT, cohort="adult#002")
    with pytest.raises(glucofmu.InputError, match=r"holds 0\.5 days"):
        run({"replay": KEPT.with_name("replay-v1.parquet"), "days": 2})
    with pytest.raises(glucofmu.InputError, match="cannot be read"):
        run({"replay": tmp_path / "none.parquet"})
    with pytest.raises(glucofmu.InputError, match="holds no recorded days"):
        run({"replay": KEPT})
