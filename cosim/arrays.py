"""Names for the array types that cross module borders, and memory for the busiest arrays."""

import math
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Singles: TypeAlias = NDArray[np.float32]
Integers: TypeAlias = NDArray[np.int64]
Mask: TypeAlias = NDArray[np.bool_]
PerPatient: TypeAlias = NDArray[np.float64]  # Shape (n_patients,).


def aligned_zeros(*shape: int) -> Floats:
    """Start on a cache line. Otherwise each of the widest vector loads would touch two."""
    spacious = np.zeros(math.prod(shape) + 8)
    offset = -spacious.ctypes.data % 64 // 8
    return spacious[offset : offset + math.prod(shape)].reshape(shape)
