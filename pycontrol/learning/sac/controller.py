"""A trained bolus agent as a controller. It takes the actor's mean action, and needs no torch."""

from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import cast

import numpy as np
from numpy.typing import NDArray

from cosim.arrays import PerPatient
from cosim.errors import InputError
from cosim.gym.injections import RELATIVE_BOLUS, VIEWS
from cosim.gym.interface import Interface, InterfaceSettings
from cosim.master.readings import sensor_history, without_stuck
from pycontrol.controllers.mdi import LearntDose, LearntInjection
from pycontrol.learning.policy import Policy, load_policy
from pycontrol.learning.sac.recipe import SacRecipe
from pycontrol.plugins.observing import matching_function
from pycontrol.protocol import Dose, Observation, Profile


class GuardedDose(LearntDose):
    """It learns nothing from a stuck reading."""

    def __init__(self, options: LearntInjection, profile: Profile, step_min: int) -> None:
        super().__init__(options, profile, step_min)
        self._history = sensor_history(profile, has_pump=False, doses_daily=True)

    def step(self, observation: Observation) -> PerPatient | float:
        return super().step(without_stuck(self._history, self._step_min, observation))


def interface_of(recipe: SacRecipe) -> InterfaceSettings:
    """Return the environment's options that the policy also runs with."""
    guard = recipe.view != "jaloli-cescon"
    return InterfaceSettings(
        observations=(recipe.view,),
        actions=(RELATIVE_BOLUS,),
        guard=guard,
        long_acting=partial(GuardedDose if guard else LearntDose, recipe.ilc),
        bolus_range=recipe.bolus_range,
    )


class SacController:
    def __init__(self, policy: Policy) -> None:
        self.policy, self._recipe = policy, cast(SacRecipe, policy.recipe)
        self.needs = policy.needs
        matching_function(None, policy.observe, Path(), policy.source)
        names = VIEWS[self._recipe.view].names
        shapes: dict[str, tuple[int, ...]] = {}
        for index, (n_in, n_out) in enumerate(pairwise([len(names), *self._recipe.hidden, 2])):
            shapes[f"actor.weight{index}"] = (1, n_in, n_out)
            shapes[f"actor.bias{index}"] = (1, 1, n_out)
        policy.check_layout(names, shapes)
        arrays = [policy.weights[name][0].astype(np.float64) for name in shapes]
        self._layers = list(zip(arrays[::2], arrays[1::2], strict=True))

    def start(self, profile: Profile, step_min: int) -> Interface:
        self.policy.check_step(step_min)
        return Interface(interface_of(self._recipe), profile, step_min, {}, has_pump=False)

    def step(self, state: Interface, observation: Observation) -> tuple[Interface, Dose]:
        state.advance(observation)
        injections = state.guards.injections
        assert injections
        actions = np.zeros((len(injections.decides), 1))
        if len(rows := np.flatnonzero(injections.decides)):
            actions[rows, 0] = self.act(injections.values[rows])
        return state, state.dose(actions)

    def signals(self, state: Interface) -> dict[str, PerPatient]:
        assert state.guards.injections
        return {"daily_long_acting_u": state.guards.injections.daily_u}

    def act(self, features: NDArray[np.float32]) -> PerPatient:
        values = features.astype(np.float64)
        for weight, bias in self._layers[:-1]:
            values = np.maximum(values @ weight + bias, 0.0)
        weight, bias = self._layers[-1]
        # The last bits of a matrix product depend on how many patients it holds.
        return np.tanh(values @ weight[:, 0] + bias[0, 0]).round(6)


def sac_ilc(policy: str = "sac-everyday") -> SacController:
    """Injections: our soft actor-critic agent for boluses, on ILC of the long-acting dose.

    `policy` names a file, or another shipped policy: sac-ilc is for regular, scripted meals.
    """
    chosen = load_policy(policy)
    if not isinstance(chosen.recipe, SacRecipe):
        raise InputError(f"{chosen.source} is no SAC policy. Use sac-everyday or sac-ilc.")
    return SacController(chosen)


def sac_ilc_paper() -> SacController:
    """Injections: the agent of Jaloli and Cescon (2023), trained as they describe."""
    return SacController(load_policy("sac-ilc-paper"))
