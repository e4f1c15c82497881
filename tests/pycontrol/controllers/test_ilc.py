import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from pycontrol.controllers.ilc import Ilc, Learner

WIDE = (0.01, 100.0)


def learn(law, respond, days, parts=1, smoothing=None):
    learner = Learner(law, (parts, 1), WIDE, smoothing)
    history = []
    for _ in range(days):
        glucose = respond(learner.scale)
        learner.end_day(glucose, glucose)
        history.append(learner.scale[:, 0])
    return np.array(history)


@given(need=st.floats(0.5, 3.0), update=st.sampled_from(["daily", "weekly"]))
def test_the_dose_converges_on_a_repeating_day(need, update):
    scales = learn(Ilc(update=update), lambda scale: 120 * need / scale, days=280)
    assert scales[-1, 0] == pytest.approx(need, rel=1e-6)


def test_the_q_filter_leaves_the_error_that_its_fixed_point_predicts():
    law = Ilc(q_filter=0.9)
    scale = learn(law, lambda scale: 240 / scale, days=200)[-1, 0]
    assert 1 < scale < 2
    assert scale - 1 == pytest.approx(0.9 * (scale * (1 + 0.25 * np.log(2 / scale)) - 1))


def test_smoothing_spreads_a_change_to_neighbouring_hours():
    smoothing = np.array([[2, 1, 0, 1], [1, 2, 1, 0], [0, 1, 2, 1], [1, 0, 1, 2]]) / 4
    glucose = np.array([[400.0], [120], [120], [120]])
    scales = learn(Ilc(wait_days=1), lambda _: glucose, 1, parts=4, smoothing=smoothing)
    assert_allclose(scales[0], [1.1, 1.05, 1.0, 1.05])


def test_a_weekly_dose_changes_only_on_seventh_days():
    scales = learn(Ilc(update="weekly"), lambda _: np.array([[130.0]]), days=15)[:, 0]
    assert list(np.flatnonzero(np.diff(scales, prepend=1)) + 1) == [7, 14]


@given(glucose=st.floats(40, 600), lowest=st.floats(20, 69.9))
def test_a_low_always_cuts_the_dose_within_the_largest_change(glucose, lowest):
    learner = Learner(Ilc(wait_days=1), (1, 1), WIDE)
    learner.end_day(np.array([[glucose]]), np.array([[lowest]]))
    assert 0.8 <= learner.scale[0, 0] <= 0.95


def test_a_day_without_readings_changes_nothing():
    assert (learn(Ilc(), lambda _: np.array([[np.nan]]), days=10) == 1).all()
