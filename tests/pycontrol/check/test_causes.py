import re
import sys

import pytest

from pycontrol.check.sweeps import SWEEPS

SWEPT = [check.name for check in SWEEPS]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("SixtyTimesTooMuch", "per hour taken as units per minute"),
        ("SixtyTimesTooLittle", "per hour taken as units per minute"),
        ("RateAsBolus", "per step"),
        ("ThinksInMmol", "mmol/L"),
        ("ConvertsToMmol", "mmol/L"),
        ("TargetInMmol", "mmol/L"),
        ("NeverSuspends", "No suspend when low"),
        ("NeverResumes", "No insulin after a low"),
        ("WrongSign", "Wrong sign"),
        ("WindsUp", "wind-up in an occlusion"),
        ("WindsUpUnderACap", "wind-up in an occlusion"),
        ("Stacks", "Stacked boluses"),
        ("RepeatsTheMealBolus", "Stacked boluses for one meal"),
        ("PassesNanOn", "NaN on a missed reading"),
        ("KeepsNan", "NaN on a missed reading"),
        ("AveragesTheCohort", "State shared between patients"),
        ("RemembersTheLastRun", "State shared between runs"),
        ("Unseeded", "Unseeded randomness"),
        ("ChangesTheProfile", "Mutates its inputs"),
        ("GoesNegative", "Negative dose"),
        ("TakesTheDailyDoseForBasal", "Too much insulin while readings are in range"),
        ("HasNoRateAtNight", "No insulin, at some times of day"),
        ("InjectsOnTopOfThePump", "Long-acting insulin on top of the pump"),
    ],
)
def test_one_defect_gets_one_cause(check_only, sample, name, cause):
    (found,) = check_only(sample(name)).causes
    assert cause in found


@pytest.mark.parametrize("name", ["ClampedIntegral", "CorrectsWithInsulinOnBoard", "SeededNoise"])
def test_sound_relatives_of_the_defects_are_not_accused(check_only, sample, name):
    verdict = check_only(sample(name))
    assert verdict.passed
    assert not verdict.having("warning")


def test_a_list_on_the_class_is_shared_between_runs_and_patients(check_only, sample):
    causes = check_only(sample("SharesItsHistory")).causes
    assert causes == ["State shared between runs", "State shared between patients"]


def test_a_suspect_fails_only_once_patients_are_harmed(check_only, sample):
    assert check_only(sample("IgnoresTheProfile")).passed
    assert check_only(sample("IgnoresTheProfile"), "fasting").causes[0] == "Ignores the profile"


def test_a_hang_is_reported_with_its_patient_minute_and_line(check_only, sample):
    (failure,) = check_only(sample("Hangs"), marks={"hang_s": 1}).failures
    assert failure.cause == "Hang"
    assert "probe-large-adult, minute 300" in failure.detail
    assert "samples.py, line" in failure.detail or sys.platform == "win32"


@pytest.mark.parametrize(
    ("name", "cause", "words"),
    [
        ("CrashesOnDayThree", "Crash on day three", ["minute 2880", "IndexError", "samples.py"]),
        ("Exits", "Crash on day three", ["minute 4000", "SystemExit"]),
        ("Vanishes", "Crash", ["minute 0", "exited with code 0"]),
        ("Segfaults", "Crash", ["probe-adult, minute 10"]),
    ],
)
def test_the_check_outlives_a_crash(check_only, sample, name, cause, words):
    (failure,) = check_only(sample(name), "endurance").failures
    assert failure.cause == cause
    assert all(word in failure.detail for word in words)


def test_a_batched_crash_is_narrowed_to_its_patient_and_reported_once(check_only, sample):
    verdict = check_only(sample("CrashesOnOnePatient"), "fasting", "illness")
    (failure,) = verdict.failures
    assert "adult#005 of uva-padova, minute 100" in failure.detail
    assert verdict["illness"].status == "skipped"


def test_printing_is_a_warning_that_names_the_patient(check_only, sample, capfd):
    verdict = check_only(sample("Talks"), "endurance")
    assert verdict.passed
    assert "adolescent#001, minute 1500" in verdict["silence"].detail
    assert "hello" not in "".join(capfd.readouterr())


def test_pens_are_not_asked_to_suspend_or_to_bear_pump_faults(check_only):
    verdict = check_only("mdi:long_acting_u_kg=profile", "fasting", "occlusion")
    assert verdict.passed
    statuses = [verdict[name].status for name in ("long-acting", "fasting", "suspend", "occlusion")]
    assert statuses == ["passed", "passed", "skipped", "skipped"]


def test_a_program_is_probed_like_any_controller(check_only, tmp_path):
    program = tmp_path / "flat.py"
    program.write_text(
        "import json, sys\n"
        "for line in sys.stdin:\n"
        "    ask = json.loads(line)\n"
        "    reply = {'protocol': 1} if ask['type'] == 'start' else {'basal_u_h': 1.0}\n"
        "    print(json.dumps({'id': ask['id'], **reply}), flush=True)\n"
    )
    verdict = check_only(f'program:"{sys.executable}" -S "{program}"')
    assert verdict.causes == ["No suspend when low"]


@pytest.mark.parametrize(
    ("name", "sweep", "cause"),
    [
        ("WrapsAt256", "reading-range", "wrap round at a reading of about 25"),
        ("LosesTheDecimalPoint", "meal-sizes", "Meal bolus too large"),
        ("RepeatsAMealAfterAGap", "meal-contexts", "too large around missed readings"),
        ("ForgetsAtMidnight", "on-board", "Forgets insulin on board at some times of day"),
        ("CatchesUpAfterASuspension", "aftermath", "Extra insulin during or after a long low"),
        ("NeverLeavesExerciseMode", "aftermath", "after announced exercise"),
        ("RaisesTheRateInAFall", "reading-range", "More than the basal rate in a fall"),
        ("DoublesMealsAfterAMonth", "long-run", "on day 31"),
        ("InjectsOnDay21", "long-run", "Overdose after days of use, on day 21"),
        ("SleepsThroughLows", "time-of-day", "Insulin at a low reading at some times of day"),
        ("TimesByTheClock", "clock-change", "after a clock change"),
        ("CountsMinutesIn16Bits", "long-run", "after days of use, on day 47"),
        ("MisbehavesAfterADayBlind", "prolonged", "Too much insulin after days of missed"),
        (
            "MisbehavesAfterADayBlind:basals=0",
            "prolonged",
            "Too little insulin after days of missed",
        ),
        ("GivesUpOnALongHigh", "prolonged", "No insulin at a high reading after a long high"),
        ("OverrunsItsMealList", "meal-contexts", "too large after many meals"),
        ("RaisesBasalForHardExercise", "aftermath", "during or after hard exercise"),
        ("TakesBackTheMealBolus", "time-of-day", "Too little insulin at a high reading"),
        ("HasATypoInItsGains", "reading-range", "correct a high jump at a reading of about 30"),
        ("TriplesOneMealSize", "meal-sizes", "Meal bolus too large for some meal sizes"),
        ("DropsLargeMeals", "meal-sizes", "Meal bolus lost for some meal sizes"),
        ("TakesOneMealOffTheNext", "meal-contexts", "Meal bolus lost soon after another meal"),
        ("DoublesAMealByChance", "meal-contexts", "Meal bolus too large now and then"),
        ("DividesMealsByTheFactor", "settings", "Meal bolus follows the correction factor"),
        ("Forecasts:ahead_min=-20", "trends", "Wrong sign of the trend: less insulin in a rise"),
        ("Forecasts:ahead_min=90", "trends", "Insulin at a low reading as it rises"),
        ("AdaptsToLows:times=1.05", "adaptation", "Too much insulin after days of use with a low"),
        ("StopsAtADailyLimit", "prolonged", "at a high reading after a day of large meals"),
        ("SuspendsForFourHours", "prolonged", "Insulin at a low reading after a long low"),
        ("StopsOnAStuckReading", "prolonged", "Too little insulin after a long time on a stuck"),
        ("NeedsFourReadings", "patchy-readings", "low reading when single readings are missed"),
        ("ResumesAfterAGap", "sequels", "Insulin at a low reading after one missed reading"),
        ("ResumesAfterAGap", "random-days", "Insulin at a low reading after missed readings"),
    ],
)
def test_a_sweep_names_the_defect_that_it_is_for(check_only, sample, name, sweep, cause):
    (found,) = check_only(sample(name), sweep).causes
    assert cause in found


@pytest.mark.parametrize(
    ("when", "what", "times", "sweep", "cause"),
    [
        ("at-night", "corrections", 3, "time-of-day", "Too much .* high.*some times of day"),
        ("heavy", "basal", 0.3, "people", "Too little .* in some people"),
        ("blind", "meals", 0, "meal-contexts", "Meal bolus lost around missed readings"),
        ("exercising", "corrections", 3, "disturbed-days", "during or after announced exercise$"),
        ("after-blind-exercise", "meals", 2, "random-pasts", "meal.*missed readings and announced"),
        ("from-day-80", "meals", 0, "long-run", "day 80"),
    ],
)
def test_a_dose_that_changes_in_one_context_is_named_with_it(
    check_only, sample, when, what, times, sweep, cause
):
    options = {"when": when, "what": what, "times": times}
    (found,) = check_only(sample("GoesWrong"), sweep, options=options).causes
    assert re.search(cause, found)


def test_a_published_suspend_that_resumes_briefly_is_only_warned_of(check_only):
    verdict = check_only("low-suspend", *SWEPT)
    assert verdict.passed
    assert [each.name for each in verdict.having("warning")] == ["suspend"]


def test_asking_again_for_what_the_pump_cut_is_no_overdose(check_only, sample):
    assert check_only(sample("ResendsWhatThePumpCut"), *SWEPT).passed


def test_a_pause_after_a_low_is_not_missed_where_a_gap_hid_the_low(check_only, sample):
    assert (
        check_only(sample("PausesAfterALow"), "disturbed-days")["disturbed-days"].status == "passed"
    )


def test_a_suspend_that_is_too_low_is_told_the_limit(check_only, sample):
    finding = check_only(sample("SuspendsAt60"), "reading-range")["reading-range"]
    assert "65 mg/dL or below" in finding.remedy


def test_adapting_the_right_way_and_a_night_mode_are_no_defects(check_only, sample):
    assert check_only(sample("AdaptsToLows:times=0.95"), "adaptation").passed
    assert check_only(sample("CorrectsOnlyByDay"), "aftermath", "sequels").passed


def test_counting_no_meal_bolus_as_on_board_is_a_suspect(check_only, sample):
    finding = check_only(sample("CountsNoMealBolus"), "on-board")["on-board"]
    assert finding.is_suspect
    assert "after a meal's bolus" in finding.detail


def test_carbohydrate_that_it_gives_is_named_as_the_cause_of_a_high(check_only, sample):
    verdict = check_only(sample("KeepsFeeding"), "fasting", cohort="adults")
    assert verdict.causes[0].startswith("Too much carbohydrate")


def test_scattered_lows_fail_only_with_a_probe_that_explains_them(check_only, sample):
    days = ("missed-bolus", "large-meal", "repeated-lows")
    assert check_only(sample("CorrectsHourly"), *days, without=["stacking"]).passed
    verdict = check_only(sample("CorrectsHourly"), *days, "on-board", without=["stacking"])
    assert [each.name for each in verdict.failures] == ["on-board", "repeated-lows"]


def test_a_wrong_answer_to_announced_exercise_is_found(check_only, sample):
    both = ("exercise", "announced-exercise")
    (failure,) = check_only(sample("RaisesBasalForExercise"), *both).failures
    assert failure.name == "announced-exercise"
    deaf = check_only(sample("Sound"), *both)
    assert deaf.passed
    assert deaf["announced-exercise"].scores == deaf["exercise"].scores


def test_large_doses_are_written_without_exponents(check_only, sample):
    (failure,) = check_only(sample("TriplesLargeMeals"), "meal-sizes").failures
    assert "312 U; the carb ratio calls for 104 U" in failure.detail
