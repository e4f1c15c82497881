"""Insulin on board, from two equal first-order stages in series. It is exact at any step."""

import numpy as np

from cosim.arrays import PerPatient
from cosim.master.absorption import DEFAULT_PEAK_MIN, Absorption, absorb


class InsulinOnBoard:
    """Tracks a cohort. Feed it what was delivered, once a step."""

    def __init__(self, n_patients: int, step_min: int, peak_min: float = DEFAULT_PEAK_MIN) -> None:
        self.shares = tuple(Absorption.over(step_min, peak_min))
        self.stages_u = np.zeros((2, n_patients))

    def update(self, bolus_u: PerPatient, infused_u: PerPatient | float = 0.0) -> PerPatient:
        """Return the units on board. `infused_u` is negative for less than the basal rate."""
        stages_u = self.stages_u
        stages_u[0], stages_u[1] = absorb(self.shares, stages_u[0], stages_u[1], bolus_u, infused_u)
        return stages_u[0] + stages_u[1]
