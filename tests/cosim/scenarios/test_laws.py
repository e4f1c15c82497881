"""What a person's drifts and corrections must come to, from their definitions."""

import numpy as np
import pytest

from tests.cosim.loop import on_basal
from tests.cosim.scenarios.test_person import CLOCK, OFF, live


def test_drifts_have_the_spread_and_the_memory_that_are_set():
    drifts = {"sensitivity_sd": 0.05, "liver_sd": 0.08, "liver_memory_hours": 3}
    run = live(on_basal, cohort="people:200", days=6, **OFF | CLOCK | drifts)

    for signal, sd, hours in (("sensitivity", 0.05, 24), ("liver_output", 0.08, 3)):
        logs = np.log(run[signal])
        # An Ornstein-Uhlenbeck process keeps its spread, and forgets all but 1/e in its time.
        assert logs.std() == pytest.approx(sd, rel=0.06)
        kept = np.corrcoef(logs[: -12 * hours].ravel(), logs[12 * hours :].ravel())[0, 1]
        assert kept == pytest.approx(1 / np.e, abs=0.06)


def test_a_first_correction_is_by_the_factor_since_basal_insulin_is_not_on_board():
    habits = {"high_mg_dl": 150, "high_checks_per_hour": 0.15, "correction_size": 1}
    world = {"cohort": "adults", "parameters": {"fastingGlucose": 200}, "sensor": "ideal"}
    shares = []
    for seed in range(6):
        run = live(on_basal, days=1, seed=seed, pump="ideal", **world, **OFF | CLOCK | habits)
        first = (run["correction_u"] > 0).argmax(axis=0), np.arange(10)
        need_u = (run["cgm_mg_dl"][first] - 120) / run["profile"].correction_mg_dl_u
        shares += [*(run["correction_u"][first] / need_u)[first[0] > 0]]

    assert np.median(shares) == pytest.approx(1, abs=0.1)  # Each has a log SD of 0.2.
