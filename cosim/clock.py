"""The length of a day, and its time as waves."""

import numpy as np

from cosim.arrays import Floats

DAY_MIN = 1440


def day_waves(*harmonics: int) -> Floats:
    """Return a row for each minute of the day, with the sine and cosine of each harmonic."""
    angles = 2 * np.pi * np.arange(DAY_MIN) / DAY_MIN
    return np.column_stack([wave(k * angles) for k in harmonics for wave in (np.sin, np.cos)])
