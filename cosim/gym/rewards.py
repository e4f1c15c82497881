"""Rewards, from true plasma glucose at the end of a step."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cosim.arrays import PerPatient
from cosim.master.signals import Observation
from cosim.outcomes.ranges import HIGH, LOW
from cosim.vector_math import clip, compiled, exp, inlined, log, select

RewardFunction = Callable[[PerPatient, Observation], PerPatient]


class Reward(NamedTuple):
    score: Callable[[PerPatient], PerPatient]
    worst: float  # A failed patient is paid this for each step left, so failing never pays.


@inlined
def _log_power(glucose_mg_dl: float, exponent: float) -> float:
    return exp(exponent * log(log(clip(glucose_mg_dl, 10.0, 600.0))))


@compiled
def _risk(glucose_mg_dl: PerPatient) -> PerPatient:
    """1 at 112.5 mg/dL and 0 at 20 and 600, on Kovatchev's scale."""
    reward = np.empty(len(glucose_mg_dl))
    for slot in range(len(reward)):
        scale = 1.509 * (_log_power(glucose_mg_dl[slot], 1.084) - 5.381)
        reward[slot] = clip(1.0 - 0.1 * scale * scale, 0.0, 1.0)
    return reward


@compiled
def _magni(glucose_mg_dl: PerPatient) -> PerPatient:
    """Minus Magni's risk, as in Fox et al. 2020."""
    reward = np.empty(len(glucose_mg_dl))
    for slot in range(len(reward)):
        scale = 3.5506 * (_log_power(glucose_mg_dl[slot], 0.8353) - 3.7932)
        reward[slot] = -10.0 * scale * scale
    return reward


@compiled
def _in_range(glucose_mg_dl: PerPatient) -> PerPatient:
    reward = np.empty(len(glucose_mg_dl))
    for slot in range(len(reward)):
        reward[slot] = select(LOW <= glucose_mg_dl[slot] <= HIGH, 1.0, 0.0)
    return reward


REWARDS = {
    "risk": Reward(_risk, worst=0.0),
    "in-range": Reward(_in_range, worst=0.0),
    "magni": Reward(_magni, worst=-403.0),  # Just under its value at 10 mg/dL.
}
