"""Long use of the FMU engines, in a process of its own. Prints what grew, as JSON."""

import json
import sys
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np

from cosim.engines.choice import open_engine
from cosim.engines.protocol import Patients, inputs_at_rest
from cosim.fmu.port_map import ForeignBinary
from cosim.models.catalog import load_model
from tests.cosim.engines.fmu.heap import heap_mb


def usage():
    return np.array([heap_mb(), len(list(Path("/proc/self/fd").iterdir()))])


def growth(work, times):
    for _ in range(1 + times // 20):
        work()
    seen, parts = [usage()], min(times, 5)
    for _ in range(parts):
        for _ in range(times // parts):
            work()
        seen.append(usage())
    mb, handles = np.diff(seen, axis=0).T
    # A leak shows in every part, and a table that doubles in one.
    return {"mb": float(mb.min()) * parts, "handles": float(handles.sum())}


def built(name):
    model = load_model(name)
    return replace(model, binary=ForeignBinary(model.binary.ensure()))  # Looked up only once.


def opened(model, slots=1):
    return closing(open_engine(sys.argv[1], Patients(model, ("p",) * slots, {})))


def episode(engine):
    everyone = np.ones(engine.glucose_mg_dl.shape[1], dtype=bool)
    engine.reset(everyone)
    engine.advance(inputs_at_rest(5, len(everyone)), everyone)
    assert np.ptp(engine.glucose_mg_dl, axis=1).max() == 0


def cycle(model, slots=1):
    with opened(model, slots) as engine:
        episode(engine)


first, second = built("uva-padova"), built("bergman")
with opened(first) as kept:
    results = {
        "episodes": growth(lambda: episode(kept), 2000),
        "cycles": growth(lambda: cycle(first), 2000),
        "cohorts": growth(lambda: cycle(first, int(sys.argv[2])), 2),
    }
    cycle(second)  # It would crash here if the thread keys had run out.
    episode(kept)
print(json.dumps(results))
