import os
import subprocess
import sys

import numpy as np
import pytest

from cosim.engines.lockstep import kernel

SOURCE = """
from cosim.kernels.compiling import compiled

@compiled
def advance(memory, inputs, is_active, glucose):
    return 42
"""
WITHOUT_LANES = """
import sys
sys.modules["cosim.engines.lockstep.lanes"] = None  # As if a new numba had broken its import.
import gymnasium
env = gymnasium.make("cosim:Glucose-v0", cohort="adult#001", engine="fmpy")
env.reset(seed=0)
print(env.step([1.0])[4]["plasma_glucose_mg_dl"])
"""


def one_step(method, slope, x, h):
    """Return the result and the measure of its error, by the formulas in `Method`'s docstring."""
    x = x + method.damping * h * slope(x)
    a = method.early * h * slope(x)
    b = method.middle * h * slope(x + a)
    c = method.last * h * slope(x + b)
    return x + method.of_rest * (a + c) + method.of_late * b, a + c - method.balance * b


@pytest.mark.parametrize("method", [kernel.RALSTON, kernel.STABILISED])
def test_each_method_is_of_third_order_and_its_estimate_of_second(method):
    h = np.array([0.004, 0.002])
    result, measure = one_step(method, lambda x: 1 + x * x, np.tan(0.5), h)
    error = result - np.tan(0.5 + h)
    assert np.log2(error[0] / error[1]) == pytest.approx(4, abs=0.05)
    assert np.log2(measure[0] / measure[1]) == pytest.approx(3, abs=0.05)


@pytest.mark.parametrize("has_events", [False, True])
def test_every_pace_damps_the_fastest_mode(has_events):
    rate = np.geomspace(0.1, 10_000, 5000)
    pace = kernel.Kernel((), {}, {}, None, has_events).pace(rate)
    for share in (1, pace.steady_share):
        usual, stiff = (
            one_step(method, lambda x: -rate * x, 1.0, 1 / (share * pace.steps_per_min))[0]
            for method in (kernel.RALSTON, kernel.STABILISED)
        )
        assert np.abs(np.where(pace.is_stiff, stiff, usual)).max() < 0.92


def test_a_truncated_kernel_file_is_written_again(tmp_path, monkeypatch):
    monkeypatch.setenv("GLUCOFMU_CACHE", str(tmp_path))
    compile_afresh = kernel._compile.__wrapped__
    compile_afresh(SOURCE)
    (source,) = tmp_path.rglob("*.py")
    for path in (source, *tmp_path.rglob("*.nbc")):
        os.truncate(path, 30)

    assert callable(compile_afresh(SOURCE))
    assert source.read_text() == SOURCE


def test_the_fmu_engine_runs_without_the_lane_type():
    glucose_mg_dl = float(subprocess.check_output([sys.executable, "-c", WITHOUT_LANES]))
    assert abs(glucose_mg_dl - 138.56) < 0.1  # The patient's published fasting glucose.
