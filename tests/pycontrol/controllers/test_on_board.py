import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pycontrol.controllers.on_board import InsulinOnBoard

STEPS = st.sampled_from([1, 3, 5, 15, 60])


@given(STEPS, st.floats(20, 120))
def test_a_bolus_decays_as_the_closed_form_at_any_step(step_min, peak_min):
    tracker = InsulinOnBoard(1, step_min, peak_min)
    for step in range(120 // step_min):
        on_board_u = tracker.update(np.array([10.0 * (step == 0)]))
    assert on_board_u == pytest.approx(10 * (1 + 120 / peak_min) * np.exp(-120 / peak_min))


@given(STEPS)
def test_a_steady_infusion_leaves_as_fast_as_it_enters(step_min):
    tracker = InsulinOnBoard(1, step_min, peak_min=30)
    for _ in range(720 // step_min):
        on_board_u = tracker.update(np.zeros(1), 2 * step_min / 60)
    assert tracker.stages_u[1] * 60 / 30 == pytest.approx(2)  # In U/h.
    assert on_board_u == pytest.approx(2)  # Two stages of half an hour each.
