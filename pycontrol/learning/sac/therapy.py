"""A bolus agent's surroundings, the same in training and in use: its view, and ILC beneath it."""

import numpy as np
from numpy.typing import NDArray

from cosim.arrays import Integers, PerPatient
from pycontrol.controllers.long_acting import LearntDose
from pycontrol.learning.sac.meal_view import MealView
from pycontrol.learning.sac.paper_view import PaperView
from pycontrol.learning.sac.recipe import SacRecipe
from pycontrol.protocol import Dose, Observation, Profile

VIEWS: dict[str, type[MealView | PaperView]] = {"meals": MealView, "paper": PaperView}


class Therapy:
    """Each step, call `observe` and then `dose`."""

    def __init__(self, recipe: SacRecipe, profile: Profile, step_min: int) -> None:
        self.view = VIEWS[recipe.view](profile, step_min)
        self._long_acting = LearntDose(recipe.ilc, profile, step_min)
        self._n_patients = len(profile)

    def observe(self, observation: Observation) -> tuple[Integers, NDArray[np.float32]]:
        """Return the patients for whom a decision is due, and a row of features for each."""
        self._due_u = self._long_acting.step(observation)
        return self.view.observe(observation, self._long_acting.dose_u)

    def dose(self, rows: Integers, actions: PerPatient) -> Dose:
        if not len(rows):
            return Dose(long_acting_u=self._due_u)
        bolus_u = np.zeros(self._n_patients)
        bolus_u[rows] = self.view.bolus_u(rows, actions)
        return Dose(bolus_u=bolus_u, long_acting_u=self._due_u)
