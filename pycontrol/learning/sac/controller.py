"""A trained bolus agent as a controller. It takes the actor's mean action, and needs no torch."""

from itertools import pairwise
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from cosim.arrays import Floats, Integers, PerPatient
from cosim.master.readings import sensor_history, without_stuck
from pycontrol.controllers.mdi import LearntDose
from pycontrol.learning.policy import Policy, load_policy
from pycontrol.learning.sac.recipe import SacRecipe
from pycontrol.learning.sac.views import MealView, PaperView
from pycontrol.protocol import Dose, Observation, Profile

VIEWS: dict[str, type[MealView | PaperView]] = {"meals": MealView, "paper": PaperView}


class Therapy:
    """Each step, call `observe` and then `dose`."""

    def __init__(self, recipe: SacRecipe, profile: Profile, step_min: int) -> None:
        self.view = VIEWS[recipe.view](profile, step_min)
        self.long_acting = LearntDose(recipe.ilc, profile, step_min)
        self._n_patients = len(profile)

    def observe(
        self, observation: Observation, daily: Observation | None = None
    ) -> tuple[Integers, NDArray[np.float32]]:
        """Return the patients for whom a decision is due, and a row of features for each.

        The long-acting dose learns from `daily`, if that is screened differently.
        """
        self._due_u = self.long_acting.step(daily or observation)
        return self.view.observe(observation, self.long_acting.dose_u)

    def dose(self, rows: Integers, actions: PerPatient) -> Dose:
        if not len(rows):
            return Dose(long_acting_u=self._due_u)
        bolus_u = np.zeros(self._n_patients)
        bolus_u[rows] = self.view.bolus_u(rows, actions)
        return Dose(bolus_u=bolus_u, long_acting_u=self._due_u)


class State(NamedTuple):
    therapy: Therapy
    history: Floats
    daily_history: Floats


class SacController:
    def __init__(self, policy: Policy) -> None:
        self.policy, self._recipe = policy, cast(SacRecipe, policy.recipe)
        self.needs = policy.needs
        names = VIEWS[self._recipe.view].names
        shapes: dict[str, tuple[int, ...]] = {}
        for index, (n_in, n_out) in enumerate(pairwise([len(names), *self._recipe.hidden, 2])):
            shapes[f"actor.weight{index}"] = (1, n_in, n_out)
            shapes[f"actor.bias{index}"] = (1, 1, n_out)
        policy.check_layout(names, shapes)
        arrays = [policy.weights[name][0].astype(np.float64) for name in shapes]
        self._layers = list(zip(arrays[::2], arrays[1::2], strict=True))

    def start(self, profile: Profile, step_min: int) -> State:
        self.policy.check_step(step_min)
        return State(
            Therapy(self._recipe, profile, step_min),
            sensor_history(profile, has_pump=False),
            sensor_history(profile, has_pump=False, doses_daily=True),
        )

    def step(self, state: State, observation: Observation) -> tuple[State, Dose]:
        daily = observation
        if self._recipe.view != "paper":
            step_min = self.policy.description.step_min
            daily = without_stuck(state.daily_history, step_min, observation)
            observation = without_stuck(state.history, step_min, observation)
        rows, features = state.therapy.observe(observation, daily)
        return state, state.therapy.dose(rows, self.act(features) if len(rows) else np.empty(0))

    def signals(self, state: State) -> dict[str, PerPatient]:
        return {"daily_long_acting_u": state.therapy.long_acting.dose_u}

    def act(self, features: NDArray[np.float32]) -> PerPatient:
        values = features.astype(np.float64)
        for weight, bias in self._layers[:-1]:
            values = np.maximum(values @ weight + bias, 0.0)
        weight, bias = self._layers[-1]
        # The last bits of a matrix product depend on how many patients it holds.
        return np.tanh(values @ weight[:, 0] + bias[0, 0]).round(6)


def sac_ilc() -> SacController:
    """Injections: our soft actor-critic agent for boluses, on ILC of the long-acting dose."""
    return SacController(load_policy("sac-ilc"))


def sac_ilc_paper() -> SacController:
    """Injections: the agent of Jaloli and Cescon (2023), trained as they describe."""
    return SacController(load_policy("sac-ilc-paper"))
