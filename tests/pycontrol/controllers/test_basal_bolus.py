import numpy as np
import pytest

from pycontrol.controllers.basal_bolus import BasalBolus


@pytest.mark.parametrize(
    ("cgm", "carbs", "earlier_bolus_u", "expected_u"),
    [
        (120, 60, 0, 6),
        (200, 60, 0, 8),
        (80, 60, 0, 5),
        (40, 10, 0, 0),
        (np.nan, 60, 0, 6),
        (300, 0, 0, 0),
        (200, 60, 1, 7),  # Five minutes on, 99.8% of that unit is on board.
        (200, 60, 9, 6),  # Insulin on board does not come off the meal,
        (80, 60, 1, 4),  # unless glucose is below target.
        (400, 60, 0, 10.8),  # A tenth of the daily 48 U.
    ],
)
def test_the_bolus_is_the_standard_calculators(
    cgm, carbs, earlier_bolus_u, expected_u, make_profile, make_observation
):
    controller = BasalBolus(target_mg_dl=120, range_mg_dl=0, max_correction_share=0.1)
    observation = make_observation(cgm, carbs=carbs, bolus_u=earlier_bolus_u)
    _, dose = controller.step(controller.start(make_profile(), 5), observation)
    assert dose.bolus_u == pytest.approx(expected_u, abs=0.005)


@pytest.mark.parametrize(("cgm", "expected_u"), [(100, 5.5), (120, 6), (140, 6), (160, 6.5)])
def test_a_correction_aims_at_the_nearer_end_of_the_range(
    cgm, expected_u, make_profile, make_observation
):
    controller = BasalBolus(target_mg_dl=120, range_mg_dl=20)
    _, dose = controller.step(controller.start(make_profile(), 5), make_observation(cgm, carbs=60))
    assert dose.bolus_u == pytest.approx(expected_u)
