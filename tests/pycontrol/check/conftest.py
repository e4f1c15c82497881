from pathlib import Path

import pytest

from pycontrol.check.challenges import Challenges
from pycontrol.check.marks import Marks
from pycontrol.check.run import check_controller
from pycontrol.check.sweeps import SWEEPS

SAMPLES = Path(__file__).with_name("samples.py")
CLOSED_LOOP = [check.name for check in Challenges(Marks()).checks()] + ["worst-low", "worst-high"]
SWEPT = [check.name for check in SWEEPS]


@pytest.fixture(scope="session")
def sample():
    return lambda name: f"{SAMPLES}:{name}"


@pytest.fixture(scope="session")
def check_only():
    """Run the contract's scripts and the dosing probes, and of the rest only `also`."""

    def check(controller, *also, without=(), marks=None, **settings):
        skip = [name for name in (*CLOSED_LOOP, "endurance", *SWEPT) if name not in also]
        marks = {
            "skip": [*skip, *without],
        } | (marks or {})
        return check_controller(controller, quick=True, marks=marks, **settings)

    return check
