"""Days written by hand for adult#001, who rests at 138.56 mg/dL on the profile's basal rate."""

from pathlib import Path

import numpy as np
import pytest

import glucofmu
from cosim.master.setup import Setup
from cosim.scenarios.replay import COLUMNS, write_days

KEPT = Path(__file__).parents[2] / "data/formats/scenario-v3.toml"
REST_MG_DL, TICKS = 138.56, 144
HABITS = {"low_mg_dl": 70, "high_mg_dl": 180, "high_checks_per_hour": 0, "high_alarm_mg_dl": 0}
HABITS |= {"low_checks_per_hour": 12, "correction_size": 1, "treatment_g": 15}


def run(scenario, controller="basal-bolus", cohort="adult#001"):
    devices = {"sensor": "ideal", "pump": "ideal"}
    return glucofmu.run(
        scenario=scenario, cohort=cohort, controllers=[controller], **devices
    ).traces


def relive(folder, then_mg_dl, now_mg_dl, controller="basal-bolus", **at_noon):
    """The record read `then_mg_dl` throughout, where this run reads `now_mg_dl` at rest."""
    days = {name: np.zeros((TICKS, 1)) for name in COLUMNS}
    for name in ("sensitivity", "liver_output", "meal_speed", "awake"):
        days[name] += 1
    days["reading_mg_dl"] += then_mg_dl
    days["glucose_mg_dl"] += REST_MG_DL + then_mg_dl - now_mg_dl
    for name, amount in at_noon.items():
        days[name][-2] = amount
    write_days(folder / "days.parquet", ["adult#001"], days)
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
