import numpy as np
import pandas as pd
import pytest

from cosim.outcomes.scoring import Scoring
from cosim.outcomes.table import score
from cosim.records.sampling import daily_amounts, sample

START = pd.Timestamp("2024-10-27")


def rows(minutes, glucose):
    pairs = zip(*np.broadcast_arrays(minutes, glucose), strict=True)
    return [f"{START + pd.Timedelta(seconds=round(60 * m))},{g}" for m, g in pairs]


def outcomes(record):
    return score(sample(record).traces, Scoring(glucose="cgm")).iloc[0]


def test_jitter_shuffling_and_repeats_change_nothing(read):
    random = np.random.default_rng(0)
    glucose = random.integers(40, 400, 600)
    minutes = np.arange(600) * 5 + 2.5 + random.uniform(-0.3, 0.3, 600)
    lines = rows(minutes, glucose) + rows(minutes[:200], glucose[:200])
    lines += rows(minutes[400:] + 0.2, glucose[400:])  # From a second uploader.
    record = read("time,glucose", *random.permutation(lines))
    assert sample(record).traces.signals["cgm_mg_dl"][:, 0].tolist() == glucose.tolist()


def test_a_two_hour_gap_counts_in_no_range(read):
    minutes = np.r_[0:60:5, 180:240:5]
    ours = outcomes(read("time,glucose", *rows(minutes, np.repeat([200, 100], 12))))
    assert ours[["tir", "tar180", "coverage", "high_events"]].tolist() == [50, 50, 50, 1]


@pytest.mark.parametrize("arrange", [list, sorted, reversed])
def test_both_passes_of_an_hour_that_the_clock_repeats_count(read, arrange):
    minutes, glucose = np.r_[0:180:5, 120:360:5], 100 + np.arange(84)
    record = read("time,glucose", *arrange(rows(minutes, glucose)))
    assert record.glucose_mg_dl.tolist() == glucose.tolist()
    assert outcomes(record)[["days", "coverage"]].tolist() == pytest.approx([7 / 24, 100])


def test_a_faster_sensor_does_not_outweigh_a_slower_one(read):
    lines = rows(np.r_[0:4320:15], 100) + rows(np.r_[4320:8640:5], 200)
    ours = outcomes(read("time,glucose", *lines))
    # The one reading at the change may get either sensor's period: 15 minutes are 0.17%.
    assert ours[["tir", "coverage"]].tolist() == pytest.approx([50, 100], abs=0.17)


def test_two_sensors_worn_at_once_do_not_stretch_time(read):
    lines = rows(np.r_[0:8640:5], 100) + rows(np.r_[1:2880:5], 110)
    assert outcomes(read("time,glucose", *lines))[["days", "coverage"]].tolist() == [6, 100]


@pytest.mark.parametrize("offset_min", [0, 1, 2.5, 4])
def test_a_low_that_two_sensors_saw_counts_once(read, offset_min):
    def sensor(minutes, bias):
        return rows(minutes, np.where((minutes >= 600) & (minutes < 720), 60, 120) + bias)

    lines = sensor(np.r_[0:840:5], 0) + sensor(np.r_[480:1440:5] + offset_min, 3)
    ours = outcomes(read("time,glucose", *sorted(lines)))
    assert ours[["low_events", "longest_low_min"]].tolist() == [1, 120]
    assert ours["days"] == pytest.approx(1, abs=0.004)


@pytest.mark.parametrize("step_min", [1, 3, 10, 15])
def test_a_stretch_at_another_interval_weighs_as_long_as_it_lasts(read, step_min):
    lines = rows(np.r_[0:600:5], 100) + rows(np.r_[600:690:step_min], 60)
    ours = outcomes(read("time,glucose", *lines, *rows(np.r_[690:1440:5], 100)))
    assert ours[["tbr70", "days", "coverage"]].tolist() == pytest.approx([6.25, 1, 100])


def test_scans_between_readings_do_not_stretch_time(read):
    lines = rows(np.r_[0:1440:15], 100) + rows(np.r_[67:1440:120], 200)
    ours = outcomes(read("time,glucose", *lines))
    assert ours[["days", "tar180"]].tolist() == pytest.approx([1, 100 * 12 * 8 / 1440])


def test_daily_amounts_count_only_the_days_that_are_logged(read):
    minutes = np.r_[0 : 14 * 1440 : 15]
    meals = np.where((minutes % 1440 == 720) & (minutes > 10 * 1440), ",50", ",")
    record = read("time,glucose,carbs", *np.char.add(rows(minutes, 100), meals))
    assert daily_amounts(record, sample(record)) == ({"carbs_g_day": 50}, 4)


def test_meals_and_insulin_land_in_the_sample_that_they_follow(read):
    record = read(
        "time,glucose,carbs,basal",
        "2024-03-04 07:00,100,,1.2",
        "2024-03-04 07:05,101,,",
        "2024-03-04 07:07:30,,30,0",
        "2024-03-04 07:10,102,,",
    )
    signals = sample(record).traces.signals
    assert signals["carbs_g"][:, 0].tolist() == [0, 30, 0]
    assert signals["basal_u"][:, 0].tolist() == pytest.approx([0.1, 0.05, 0])


@pytest.mark.parametrize("second_u_h", [1.2, 2.4])
@pytest.mark.parametrize("as_pulses", [False, True])
def test_the_basal_insulin_of_both_passes_of_a_repeated_hour_counts(read, as_pulses, second_u_h):
    minutes = np.r_[0:180:5, 122.5:180:5, 182.5:360:5]
    rates_u_h = np.repeat([1.2, second_u_h, 1.2], [36, 12, 36])
    header, values = "time,glucose,basal_u_h", rates_u_h
    if as_pulses:  # HUPA-UCM lists units, as closed loops do.
        header = "time,glucose,basal_rate,bolus_volume_delivered,carb_input"
        values = [f"{rate / 12:.2f},0,0" for rate in rates_u_h]
    cells = [f"{100 + i},{value}" for i, value in enumerate(values)]
    basal_u = sample(read(header, *rows(minutes, cells))).traces.signals["basal_u"]
    assert basal_u.sum() == pytest.approx(6 * 1.2 + second_u_h, abs=0.11)  # Within one pulse.
