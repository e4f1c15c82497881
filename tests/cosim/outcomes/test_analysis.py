from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from statsmodels.stats import multitest, oneway, power, proportion, weightstats

from cosim.outcomes import statistics
from cosim.outcomes.analysis import analyse
from cosim.outcomes.comparison import share_estimate
from cosim.outcomes.plan import Analysis, subgroups_of

# Hours of sleep gained under two drugs (Student 1908, Biometrika 6:1).
SLEEP = {
    "old": [0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0],
    "new": [1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4],
}


def outcomes(arms, outcome="tir", repeats=1, **columns):
    tables = [
        pd.DataFrame(
            {"model": "m", "controller": name, "repeat": repeat, outcome: values}
            | {"patient": [f"p{i}" for i in range(len(values))]}
            | {"failed": 0, "failed_minute": np.nan, **columns}
        )
        for name, values in arms.items()
        for repeat in range(repeats)
    ]
    return pd.concat(tables, ignore_index=True)


def row(table, role):
    (found,) = table[table["role"] == role].itertuples()
    return found


@pytest.mark.parametrize("repeats", [1, 5])
def test_students_sleep_data_give_the_textbook_result_however_often_each_is_repeated(repeats):
    found = row(analyse(outcomes(SLEEP, repeats=repeats), Analysis(secondary=[])), "primary")

    assert (found.n, found.verdict) == (10, "superior")
    assert (found.difference, found.low, found.high) == pytest.approx((1.58, 0.7001, 2.4599), 1e-4)
    assert found.p == pytest.approx(0.002833, rel=1e-3)


@pytest.mark.parametrize(("margin", "verdict"), [(2.4, "not shown"), (2.5, "non-inferior")])
def test_non_inferiority_holds_once_the_margin_passes_the_intervals_end(margin, verdict):
    plan = Analysis(primary="tbr70", margin=margin, secondary=[])
    table = analyse(outcomes(SLEEP, "tbr70"), plan)  # More time low is a loss.

    upper_test = weightstats.ttost_paired(*map(np.array, (SLEEP["new"], SLEEP["old"])), -9, margin)
    assert row(table, "primary").p == pytest.approx(upper_test[2][1])
    assert row(table, "primary").verdict == verdict
    assert row(table, "secondary").verdict == "worse"


def test_identical_arms_show_nothing():
    found = row(analyse(outcomes({"a": [1, 2], "b": [1, 2]}), Analysis(secondary=[])), "primary")
    assert (found.p, found.verdict) == (1, "not shown")


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.floats(0, 1), min_size=1, max_size=9))
def test_holm_agrees_with_statsmodels_and_passes_over_what_is_no_test(p):
    adjusted = statistics.holm(np.array([np.nan, *p]))
    assert np.isnan(adjusted[0])
    with mock.patch("gc.collect"):  # statsmodels calls it each time, which can take a second.
        assert adjusted[1:] == pytest.approx(multitest.multipletests(p, method="holm")[1])


def test_a_family_of_true_nulls_gives_a_false_claim_in_one_trial_of_twenty():
    gains = np.random.default_rng(0).normal(size=(400, 4, 12))
    p = np.array([[statistics.p_value(each) for each in trial] for trial in gains])
    claims = np.mean([(statistics.holm(trial) < 0.05).any() for trial in p])
    assert claims == pytest.approx(0.05, abs=3 * (0.05 * 0.95 / 400) ** 0.5)


def test_sample_sizes_are_those_of_cohens_table():
    # Cohen 1992, Psychol. Bull. 112:155, table 2: people in each of two groups, at 80 % power.
    needed = [statistics.people_needed(d, 1, 0.8, arms=2) / 2 for d in (0.5, 0.8)]
    assert needed == [64, 26]


@pytest.mark.parametrize("effect", [0.05, 0.4, 1.5])
def test_paired_sample_sizes_agree_with_statsmodels(effect):
    expected = power.TTestPower().solve_power(effect, None, 0.025, 0.9, alternative="larger")
    assert statistics.people_needed(3 * effect, 3, 0.9, arms=1) == np.ceil(expected)


@pytest.mark.parametrize("effect", [1e3, 1e15])
def test_a_vast_effect_needs_two_people_in_each_arm(effect):
    assert statistics.people_needed(effect, 1, 0.8, arms=2) == 4


def test_no_trial_would_show_a_loss_to_be_a_gain():
    table = analyse(outcomes(SLEEP, "tbr70", 2), Analysis(primary="tbr70", secondary=[]))
    assert np.isnan(row(table, "primary").paired_80)


def test_without_a_second_repeat_only_a_parallel_trial_is_sized():
    found = row(analyse(outcomes(SLEEP), Analysis(secondary=[])), "primary")
    assert np.isnan([found.paired_80, found.paired_90]).all()
    assert found.parallel_90 > found.parallel_80 > 4


def test_a_paired_trial_is_sized_on_other_days_than_the_controls():
    rng = np.random.default_rng(1)
    runs = outcomes({"old": np.zeros(400), "new": np.zeros(400)}, repeats=2)
    day_to_day = np.tile(rng.normal(0, 2, 800), 2)  # The same in both arms, as in a simulation.
    runs["tir"] = day_to_day + (runs["controller"] == "new") + rng.normal(0, 0.01, 1600)

    found = row(analyse(runs, Analysis(secondary=[])), "primary")

    expected = power.TTestPower().solve_power(1 / (2 * 2**0.5), None, 0.05, 0.8)
    assert found.paired_80 == pytest.approx(expected, rel=0.2)  # The SD is from 400 people.


def test_subgroups_get_their_own_estimates_and_welchs_test_of_interaction():
    age = [20, 25, 30, 35, 40, 45, 50, 55, 60, np.nan]
    table = analyse(outcomes(SLEEP, age=age), Analysis(secondary=[], subgroups={"age": 40}))

    gains = np.subtract(SLEEP["new"], SLEEP["old"])
    groups = table[table["role"] == "subgroup"]
    assert groups["group"].tolist() == ["under 40", "40 and over", "unknown"]
    assert groups["difference"].tolist() == pytest.approx(
        [gains[:4].mean(), gains[4:9].mean(), 1.4]
    )
    expected = oneway.anova_oneway([gains[:4], gains[4:9]], use_var="unequal").pvalue
    assert row(table, "interaction").p == pytest.approx(expected)


def test_text_is_grouped_in_any_case_and_numbers_without_cuts_at_their_median():
    assert subgroups_of("sex", pd.Series(["F", "m", "f", ""]), ()).tolist() == [*"FmF", "unknown"]
    halves = subgroups_of("age", pd.Series([1.0, 2, 3, 4, 5, 6]), ())
    assert halves.value_counts().to_dict() == {"under 3.5": 3, "3.5 and over": 3, "unknown": 0}


def test_failures_count_except_in_a_shared_run_in_and_are_shown_both_ways():
    runs = outcomes({"old": [0, 60, 60, 60, 60], "new": [0, 5, 62, 63, 64]})
    runs.loc[[0, 5, 6], ["failed", "failed_minute"]] = [[1, 900], [1, 900], [1, 2000]]

    table = analyse(runs, Analysis(secondary=[]), run_in_days=1)

    assert (row(table, "primary").n, row(table, "primary").difference) == (4, (-55 + 9) / 4)
    without = row(table, "without failed runs")
    assert (without.n, without.difference, without.sd) == (3, 3, 1)


def test_a_low_mean_that_comes_with_failures_is_no_plain_gain():
    runs = outcomes({"old": [150, 151, 152], "new": [10, 11, 13]}, "mean_mg_dl")
    runs.loc[3, "failed"] = 1
    table = analyse(runs, Analysis(primary="mean_mg_dl", secondary=[]))
    assert row(table, "primary").verdict == "superior, but more runs failed"


@pytest.mark.parametrize("count", [0, 7, 20])
def test_shares_have_the_exact_binomial_interval(count):
    expected = proportion.proportion_confint(count, 20, method="beta")
    found = share_estimate(np.arange(20) < count)
    assert (found.low, found.high) == pytest.approx(100 * np.array(expected))


@pytest.mark.parametrize(
    ("values", "lower", "size"),
    [([0] * 6 + [0.3472, 1, 2, 3, 4], "under 0.347", 6), (range(2011, 2018), "under 2014", 3)],
)
def test_a_split_at_the_median_leaves_someone_on_each_side(values, lower, size):
    assert (subgroups_of("x", pd.Series(values, dtype=float), ()) == lower).sum() == size


def test_an_outcome_without_values_is_not_said_to_have_been_tested():
    table = analyse(outcomes({"old": [np.nan] * 3, "new": [1, 2, 3]}), Analysis(secondary=[]))
    assert row(table, "primary").verdict == "too few values to test"


def test_the_repeats_of_a_cohorts_last_survivor_are_not_taken_for_people():
    runs = outcomes({"old": [60, 60, 60], "new": [70, 0, 0]}, repeats=3)
    runs["failed"] = (runs["tir"] == 0).astype(int)
    found = row(analyse(runs, Analysis(secondary=[])), "without failed runs")
    assert (found.n, found.difference, found.verdict) == (1, 10, "too few values to test")
