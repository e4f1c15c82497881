import numpy as np
import pytest

from cosim.errors import InputError
from cosim.master.setup import Setup
from pycontrol.export.schedule import drawn_schedule
from pycontrol.trials.evaluate import evaluate


@pytest.fixture
def live(tmp_path):
    def live(*lines, cohort="adult#001"):
        (tmp_path / "diary.csv").write_text("\n".join(lines))
        world = Setup(cohort=cohort, scenario=tmp_path / "diary.csv").resolve()
        signals = evaluate(world, "basal-bolus", keep_traces=True).traces.signals
        by_day = {name: each.reshape(-1, 288, each.shape[1]) for name, each in signals.items()}
        return {name: each.sum(axis=1).T.ravel().tolist() for name, each in by_day.items()}

    return live


@pytest.mark.parametrize(
    "lines",
    [
        ["date,at,carbs_g", "2024-03-04,07:30,45", "2024-03-05,12:30,50"],
        ["at,carbs_g", "2024-03-04 07:30,45", "2024-03-05 12:30,50"],
        ["study_day,time,carbs_g", "1,07:30,45", "2,07:30,50"],
        ["Day No.,Time of day,carbs_g", "1,07:30,45", "2,07:30,50"],
        ["date,weekday,day,at,carbs_g", "2024-03-04,Mon,8,7:30,45", "2024-03-05,Tue,9,7:30,50"],
    ],
)
def test_days_stay_apart(live, lines):
    assert live(*lines)["carbs_g"] == [45, 50]


@pytest.mark.parametrize("rows", [["07:30,45,4.5"], ["07:15,,4.5", "07:30,45,"]])
def test_a_meal_with_its_bolus_is_bolused_once(live, rows):
    assert live("time,carbs_g,bolus_u", *rows)["bolus_u"] == [4.5]


@pytest.mark.parametrize("rows", [["07:30,45,,", "15:00,,1,"], ["07:30,45,1,yes"]])
def test_any_other_meal_is_left_to_the_controller(live, rows):
    assert live("time,carbs_g,bolus_u,announced", *rows)["bolus_u"][0] > 4


def test_a_zero_stands_for_an_empty_cell(live):
    header = "time,carbs_g,carbs_g_kg,bolus_u,intensity,duration_min"
    zeros = live(header, "07:30,45,0,0,0,0", "12:00,0,0,0,0,0", "18:00,0,0,0,0.6,30")
    assert zeros == live(header, "07:30,45,,,,", "18:00,,,,0.6,30")


def test_each_patient_gets_their_own_rows(live):
    lines = ["patient,time,carbs_g", "adult#001,07:30,45", "Adult#002,07:30,80"]
    assert live(*lines)["carbs_g"] == [45]
    assert live(*lines, cohort="adult#002,adult#001")["carbs_g"] == [80, 45]


def test_each_patients_dates_start_at_their_own_first_midnight(live):
    rows = ["adult#001,2024-03-04 07:30,45", "adult#002,2024-06-20 07:30,80"]
    assert live("patient,time,carbs_g", *rows, cohort="adult#002")["carbs_g"] == [80]


@pytest.mark.parametrize(
    ("second", "cohort", "message"),
    [
        ("adult#002", "adults", "no row for 'adult#003'"),
        ("adult#01", "adult#001", "no patient 'adult#01'"),
        ("", "adult#001", "line 3, column 'patient'"),
    ],
)
def test_rows_that_fit_nobody_and_patients_without_rows_are_refused(live, second, cohort, message):
    with pytest.raises(InputError, match=message):
        live("patient,time,carbs_g", "adult#001,07:30,45", f"{second},12:00,80", cohort=cohort)


def test_an_exported_patient_takes_only_their_own_rows(tmp_path):
    (path := tmp_path / "diary.csv").write_text(
        "patient,time,carbs_g,intensity\nadult#001,07:30,45,\nadult#002,18:00,,0.5"
    )
    world = Setup(cohort="adult#001,adult#002", scenario=path).resolve()
    schedule = drawn_schedule(world, ["adult#002"], np.full(1, 70.0), np.zeros(1, np.uint64))
    model = schedule.source.variant
    assert ("exercise" in model, "carbs" in model) == (True, False)
