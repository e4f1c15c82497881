from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from cosim.master import recorder
from cosim.traces import SIGNALS


@given(
    n_steps=st.integers(1, 20),
    steps_left=st.integers(0, 3),
    per_step=st.integers(1, 3),
    n_runs=st.integers(1, 30),
    held_bytes=st.sampled_from([0, 3e3, 1e9]),
    kept=st.sampled_from([SIGNALS[:1] + SIGNALS[2:], ("bolus_u", "carbs_g"), ("cgm_mg_dl",)]),
)
def test_the_recorder_gives_back_what_it_took(
    n_steps, steps_left, per_step, n_runs, held_bytes, kept
):
    shape = (n_steps * per_step, len(SIGNALS), n_runs)
    samples = np.random.default_rng(0).choice([0, 0, np.nan, 1], shape) * np.arange(1, n_runs + 1)
    samples[:, SIGNALS.index("glucagon_ug")] = 0
    failed = np.arange(n_runs) % 2
    world = SimpleNamespace(
        n_steps=n_steps + steps_left, interval_min=5, scenario=SimpleNamespace(start=0)
    )
    master = SimpleNamespace(units={}, world=world, samples=samples[:per_step], failed=failed)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(recorder, "GROUP_VALUES", 900)
        patch.setattr(recorder, "_BLOCK_SAMPLES", 50)
        patch.setattr(recorder, "_HELD_BYTES", held_bytes)
        patch.setattr(recorder, "_IN_MEMORY_BYTES", 1000)
        recording = recorder.Recorder(master, kept)
        for step in np.split(samples, n_steps):
            master.samples = step
            recording.record()
        traces = recording.take()
    assert_array_equal(traces.failed, failed)
    for name in kept:
        assert_array_equal(traces.signals[name], samples[:, SIGNALS.index(name)])
