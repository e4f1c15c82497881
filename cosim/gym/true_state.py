"""What a critic may be told in training, though no device knows it."""

import numpy as np

from cosim import traces
from cosim.arrays import Floats, Integers, PerPatient, Singles
from cosim.clock import day_waves
from cosim.kernels.compiling import compiled
from cosim.master.master import Master
from cosim.snapshots import Stateful

_CARB_AVERAGES_MIN = np.array([15.0, 45.0, 135.0])
_CLOCK = day_waves(1, 3)
WIDTH = 2 + len(_CARB_AVERAGES_MIN) + _CLOCK.shape[1]


class TrueState(Stateful):
    """Plasma glucose, its slope, averages of all that was eaten, and the hour, each of order 1."""

    def __init__(self, slots: int) -> None:
        self._memory = np.zeros((slots, 2 + len(_CARB_AVERAGES_MIN)))
        self._values = np.zeros((slots, WIDTH), np.float32)

    def read(self, master: Master) -> Singles:
        _update(
            master.engine.glucose_mg_dl[0],
            master.samples,
            master.minute,
            master.minute_of_day,
            master.world.step_min,
            self._memory,
            self._values,
        )
        return self._values.copy()


@compiled
def _update(
    plasma_mg_dl: PerPatient,
    samples: Floats,
    minute: Integers,
    minute_of_day: Integers,
    step_min: int,
    memory: Floats,
    truths: Singles,
) -> None:
    blend, count = -np.expm1(-step_min / _CARB_AVERAGES_MIN), len(_CARB_AVERAGES_MIN)
    scale = np.sqrt(_CARB_AVERAGES_MIN) / (4 * step_min)
    for slot in range(len(minute)):
        if minute[slot] == 0:
            memory[slot], memory[slot, 0] = 0.0, plasma_mg_dl[slot]
        elif minute[slot] == memory[slot, -1]:
            continue
        memory[slot, -1] = minute[slot]
        truths[slot, 0] = (plasma_mg_dl[slot] - 140) / 50
        truths[slot, 1] = (plasma_mg_dl[slot] - memory[slot, 0]) / step_min
        memory[slot, 0], source = plasma_mg_dl[slot], 0.0
        for sample in range(len(samples) if minute[slot] else 0):
            source += samples[sample, traces.CARBS, slot]
        for k in range(count):
            source = memory[slot, 1 + k] = (1 - blend[k]) * memory[slot, 1 + k] + blend[k] * source
            truths[slot, 2 + k] = source * scale[k]
        for k in range(_CLOCK.shape[1]):
            truths[slot, 2 + count + k] = _CLOCK[minute_of_day[slot], k]
