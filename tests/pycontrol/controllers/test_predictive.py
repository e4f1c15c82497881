import numpy as np
import pytest

from pycontrol.controllers.predictive import Hybrid, LowSuspend

NOON, NIGHT = 720, 120


@pytest.fixture
def doses(make_profile, make_observation):
    """Give readings to a patient on 1 U/h and 40 mg/dL/U, and return rates and boluses."""

    def give(controller, readings, start=NOON):
        state, given = controller.start(make_profile(), 5), [(1.0, 0.0)]
        for step, cgm in enumerate(readings):
            basal_u_h, bolus_u = given[-1]
            seen = make_observation(cgm, start + 5 * step, basal_u=basal_u_h / 12, bolus_u=bolus_u)
            dose = controller.step(state, seen)[1]
            given.append((dose.basal_u_h.item(), dose.bolus_u.item()))
        return np.array(given[1:]).T

    return give


@pytest.mark.parametrize(
    ("readings", "rate_u_h"),
    [
        ([126, 121, 116, 111], 1),  # The forecast is 81.
        ([124, 119, 114, 109], 0),
        ([124, np.nan, 114, 109], 0),
        ([124, np.nan, np.nan, 109], 1),
        ([69], 0),
        ([75, 70, 66, 60, 61], 1),  # The first rise ends a stop, even in a low.
    ],
)
def test_low_suspend_follows_the_published_rules(doses, readings, rate_u_h):
    assert doses(LowSuspend(), readings)[0, -1] == rate_u_h


def test_low_suspend_stops_for_at_most_two_hours_in_two_and_a_half(doses):
    rates = doses(LowSuspend(), np.linspace(69, 42, 90))[0]

    assert np.convolve(rates == 0, np.ones(30), "valid").max() == 24
    assert not rates[:24].any()


@pytest.mark.parametrize(
    ("level", "start", "rate_u_h", "bolus_u"),
    [
        (65, NOON, 0, 0),
        (91.25, NOON, 0.5, 0),
        (150, NOON, 1, 0),
        (150, NIGHT, 3, 0),  # The unit that would correct it, over half an hour.
        (190, NOON, 2.6, 1.2),  # 60 % of 2 U at once, and the rest likewise.
        (300, NIGHT, 4, 0),
    ],
)
def test_hybrid_follows_the_published_thresholds(doses, level, start, rate_u_h, bolus_u):
    assert doses(Hybrid(), [level] * 3, start)[:, -1] == pytest.approx([rate_u_h, bolus_u])


def test_hybrid_gives_a_bolus_at_most_hourly_and_of_a_limited_size(doses):
    boluses = doses(Hybrid(max_basal_factor=1), np.linspace(250, 399, 40))[1]

    assert np.diff(np.flatnonzero(boluses)).min() == 12
    assert doses(Hybrid(max_bolus_u=2), [399] * 3)[1, -1] == 2


def test_hybrid_returns_to_the_profile_without_readings(doses):
    assert doses(Hybrid(), [200, 210, 220, np.nan, np.nan])[:, -1].tolist() == [1, 0]


def test_hybrid_gives_nothing_extra_for_a_spike(doses):
    rates, boluses = doses(Hybrid(), [120, 121, 120, 240, 121, 120, 121, 120])

    assert rates.max() == 1
    assert not boluses.any()
