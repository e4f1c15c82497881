"""Co-Simulation of problems that explicit steps alone could not finish."""

from pathlib import Path

import fmpy
import numpy as np
import pytest
from fmpy.fmi1 import FMICallException
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import solve_ivp

import glucofmu
from tests.cosim.portable.test_runtime import Driven


@pytest.fixture(scope="module")
def path():
    return str(glucofmu.build(Path(__file__).with_name("Stiff.mo"), portable=True))


def after_400_s(path, step_s=400, **values):
    return fmpy.simulate_fmu(path, stop_time=400, output_interval=step_s, start_values=values)[-1]


@settings(max_examples=15, deadline=None, derandomize=True)
@given(power=st.floats(1, 10), step_s=st.sampled_from([1, 40, 400]))
def test_a_fast_lag_follows_its_closed_form_and_its_event_is_located(path, power, step_s):
    rate = 10**power
    end = after_400_s(path, step_s, rate=rate)

    def follower(t):
        return 1 + (np.sin(t / 100) - np.cos(t / 100) / (100 * rate)) / (1 + (100 * rate) ** -2)

    def total(t):
        return t + 100 * (1 - np.cos(t / 100)) - follower(t) / rate

    assert end["follower"] == pytest.approx(follower(400), abs=2e-6)
    assert [end["total"], total(end["crossed"])] == pytest.approx([total(400), 500], rel=1e-6)


def test_robertsons_reactions_follow_scipys_radau(path):
    def slopes(_, x):
        gain, loss = 0.04 * x[0] - 1e4 * x[1] * x[2], 3e7 * x[1] ** 2
        return [-gain, gain - loss, loss]

    expected = solve_ivp(slopes, (0, 4e5), [1, 0, 0], "Radau", rtol=1e-8, atol=1e-13).y[:, -1]
    end = after_400_s(path, robertson=1000)
    assert [end[name] for name in "abc"] == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("wall", [1e2, 1e4, 1e6])
def test_a_state_leaves_a_stiff_wall_on_time(path, wall):
    assert after_400_s(path, wall=wall)["pressed"] == pytest.approx(0.9 + np.sin(4) / 10, abs=1e-5)


def test_an_oscillation_beside_a_fast_lag_is_not_damped(path):
    assert after_400_s(path, rate=1e6, ringing=1)["p"] == pytest.approx(np.cos(400), abs=1e-4)


def test_jumps_of_an_input_are_followed_and_replayed_exactly(path, tmp_path):
    driven = Driven(path, tmp_path)
    driven["rate"] = 1e7
    driven.start()
    driven.fmu.doStep(0, 60)
    saved, totals = driven.fmu.getFMUState(), []
    for _ in range(2):
        driven.fmu.setFMUState(saved)
        for minute, level in enumerate([5, 0, -2, 3], 1):
            driven["u"] = level
            driven.fmu.doStep(60 * minute, 60)
        totals.append(driven["total"])
    driven.fmu.freeInstance()
    assert totals[0] == totals[1] == pytest.approx(7 * 60 + 100 * (1 - np.cos(3)), rel=1e-6)


def test_a_rate_beyond_the_clocks_precision_is_an_error(path, capsys):
    with pytest.raises(FMICallException, match="status 3"):
        after_400_s(path, rate=1e18)
    assert "too fast" in capsys.readouterr().out
