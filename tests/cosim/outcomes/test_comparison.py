import numpy as np
import pandas as pd
import pytest
from scipy.stats import ttest_rel

from cosim.outcomes.comparison import paired_differences

A, B = np.array([[70, 80, 65, 90, 75], [74, 81, 72, 89, 80]], float)


def runs(tir, n_repeats=1):
    patients = [f"p{i}" for i in range(len(tir))]
    each = (pd.DataFrame({"patient": patients, "repeat": i, "tir": tir}) for i in range(n_repeats))
    return pd.concat(each, ignore_index=True)


@pytest.mark.parametrize("n_repeats", [1, 20])
@pytest.mark.parametrize("step", [1, -1])
def test_the_interval_is_that_of_a_paired_t_test_however_many_repeats(n_repeats, step):
    ours = paired_differences(runs(B, n_repeats)[::step], runs(A, n_repeats), ["tir"])["tir"]
    assert ours == pytest.approx((3.2, *ttest_rel(B, A).confidence_interval(), 5))


def test_one_patient_is_compared_across_repeats():
    a, b = (pd.DataFrame({"patient": "p", "repeat": range(5), "tir": tir}) for tir in (A, B))
    ours = paired_differences(b, a, ["tir"])["tir"]
    assert (ours.low, ours.high) == pytest.approx(ttest_rel(B, A).confidence_interval())


def test_one_pair_has_no_interval():
    ours = paired_differences(runs(B[:1]), runs(A[:1]), ["tir"])["tir"]
    assert ours == pytest.approx((4, np.nan, np.nan, 1), nan_ok=True)
