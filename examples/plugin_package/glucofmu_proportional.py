"""A batched controller, installed by name.

pip install ./examples/plugin_package
glucofmu run --controller proportional:target_mg_dl=130 --out trial
"""

import numpy as np


class Proportional:
    """Scales the basal rate by how far glucose is from the target."""

    def __init__(self, target_mg_dl: float = 120.0, doubling_mg_dl: float = 40.0):
        self.target_mg_dl = target_mg_dl
        self.doubling_mg_dl = doubling_mg_dl

    def start(self, profile, step_min):
        return profile.basal_u_h

    def step(self, basal_u_h, observation):
        excess_mg_dl = np.nan_to_num(observation.cgm_mg_dl - self.target_mg_dl)  # Missed: basal.
        return basal_u_h, basal_u_h * np.clip(1 + excess_mg_dl / self.doubling_mg_dl, 0, 3)
