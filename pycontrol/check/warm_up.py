"""Compiles on a second core what a check will need later, so that a first check is no slower.

What it compiles reaches the controller's process through the caches on disk.
"""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from math import inf
from pathlib import Path

from pycontrol.plugins.child import Child

_checks = count()  # In this process. The first leaves the caches warm for the rest.


@contextmanager
def warming_up(references: Sequence[str], models: Sequence[str]) -> Iterator[None]:
    if next(_checks) or (os.cpu_count() or 1) < 2:
        yield
        return
    command = [sys.executable, "-P", "-m", __name__, *references, "--", *models]
    child = Child(command, Path.cwd(), timeout_s=inf, show_stderr=False)
    try:
        yield
    finally:
        child.close(grace_s=0)


def _compile(references: Sequence[str], models: Sequence[str]) -> None:
    import numpy as np

    from cosim.master.setup import Setup
    from cosim.outcomes.table import score
    from cosim.traces import SIGNALS, Traces
    from pycontrol.check.jobs import Probe, Script
    from pycontrol.check.playback import play
    from pycontrol.check.rig import open_master
    from pycontrol.plugins.registry import load_controller
    from pycontrol.protocol import Dose

    signals, failed = {SIGNALS[0]: np.full((12, 2), 120.0)}, np.zeros(2, np.int8)
    score(Traces(interval_min=5, start_minute_of_day=0, signals=signals, failed=failed))
    for reference in references:
        play(load_controller(reference), Probe([Script([(0, 120)])] * 2, 10))
    for model in models:
        first = np.zeros(1, np.int64)
        with open_master(Setup.model_validate({"model": model}).resolve(), first, first) as master:
            master.reset(0)
            master.step(Dose())


if __name__ == "__main__":
    _split = sys.argv.index("--")
    _compile(sys.argv[1:_split], sys.argv[_split + 1 :])
