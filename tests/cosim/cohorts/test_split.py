from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cosim.cohorts.catalog import load_cohort
from cosim.cohorts.split import split_cohort
from cosim.errors import InputError


@pytest.fixture(scope="module")
def public(uva):
    return load_cohort(uva)


@given(share=st.floats(0.02, 0.98), seed=st.integers(0, 2**32))
def test_each_patient_is_in_one_set_whatever_their_order(public, share, seed):
    training, test = split_cohort(public, share, seed)
    assert sorted(training.names + test.names) == sorted(public.names)
    assert len(test) == round(30 * share)
    backwards = public.take(np.arange(30)[::-1])
    assert split_cohort(backwards, share, seed)[1].names == test.names[::-1]


@given(seed=st.integers(0, 2**32))
def test_each_age_group_gives_its_share(public, seed):
    test = split_cohort(public, 0.3, seed)[1]
    assert list(Counter(name.partition("#")[0] for name in test.names).values()) == [3, 3, 3]


def test_the_seed_chooses_the_test_set(public):
    assert split_cohort(public, seed=1)[1].names != split_cohort(public, seed=2)[1].names


@pytest.mark.parametrize("share", [0, 0.001, 1, 25, float("nan")])
def test_an_empty_set_is_refused(public, share):
    with pytest.raises(InputError, match="between 0 and 1"):
        split_cohort(public, share)
