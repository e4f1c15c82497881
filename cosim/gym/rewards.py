"""What a step earns. A reward may use true glucose, which the agent never sees."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import Field, PlainSerializer, PlainValidator

from cosim.arrays import Floats, Mask, PerPatient
from cosim.errors import suggest
from cosim.files.keys import is_unset
from cosim.files.settings import Settings
from cosim.gym.averages import SLOPE
from cosim.gym.injections import PERIOD_MIN
from cosim.gym.interface import Interface
from cosim.kernels.compiling import compiled, in_place
from cosim.kernels.vector_math import clip, exp, log
from cosim.master.master import Master
from cosim.master.signals import Observation
from cosim.outcomes.ranges import HIGH, LOW, VERY_HIGH, VERY_LOW, kovatchev_scale
from cosim.traces import HIGHEST_MG_DL, LOWEST_MG_DL

RewardFunction = Callable[[PerPatient, Observation], PerPatient]
Weight = Annotated[float, Field(ge=0, le=1e4)]
_HOURS_PER_POINT = 4.0  # Keeps a critic's values near 1.


class Step(NamedTuple):
    """A step that has just ended."""

    plasma_mg_dl: PerPatient
    master: Master
    interface: Interface
    terminated: Mask | None  # None if no episode has ended.
    decided: tuple[Any, Mask] | None  # With a relative bolus: who decided, and whether at a meal.


class Reward(Settings):
    kind: str

    def __call__(self, step: Step) -> PerPatient:
        raise NotImplementedError


def steps_left(master: Master) -> PerPatient:
    return master.world.n_steps - master.minute / master.world.step_min


class Scale(Reward):
    """A failed patient is paid the worst value for each step left, so failing never pays."""

    kind: Literal["risk", "in-range", "magni"] = "risk"

    def score(self, glucose_mg_dl: PerPatient) -> PerPatient:
        if self.kind == "in-range":
            return ((glucose_mg_dl >= LOW) & (glucose_mg_dl <= HIGH)).astype(float)
        reward = np.empty(len(glucose_mg_dl))
        _look_up(_RISK if self.kind == "risk" else _MAGNI, glucose_mg_dl, reward)
        return reward

    def __call__(self, step: Step) -> PerPatient:
        reward = self.score(step.plasma_mg_dl)
        if step.terminated is not None and self.kind == "magni":
            worst = _MAGNI[int(LOWEST_MG_DL * _PER_MG_DL)]
            reward += step.terminated * worst * steps_left(step.master)
        return reward


@in_place
def _look_up(table: Floats, glucose_mg_dl: PerPatient, reward: PerPatient) -> None:
    """A logarithm and a power would cost a tenth of the whole step. This is within 1e-5."""
    for slot in range(len(reward)):
        reward[slot] = clip(glucose_mg_dl[slot], LOWEST_MG_DL, HIGHEST_MG_DL) * _PER_MG_DL
    for slot in range(len(reward)):
        place, below = reward[slot], np.uint32(reward[slot])
        rise = table[below + np.uint32(1)] - table[below]
        reward[slot] = table[below] + (place - np.floor(place)) * rise


_PER_MG_DL = 16
_GRID_MG_DL = np.maximum(np.arange(HIGHEST_MG_DL * _PER_MG_DL + 2) / _PER_MG_DL, 1)
_RISK = np.clip(1 - 0.1 * kovatchev_scale(_GRID_MG_DL) ** 2, 0, 1)
_MAGNI = -10 * (3.5506 * (np.log(_GRID_MG_DL) ** 0.8353 - 3.7932)) ** 2  # As in Fox et al. 2020.


class PumpReward(Reward):
    """About 1 in range and 0 above, less a penalty for lows and a pull inwards; or the paper's."""

    kind: Literal["smooth", "lopez-palau"] = "smooth"
    high_edge_mg_dl: float = Field(default=8, ge=0.1, le=100)  # The width of the step at 180 mg/dL.
    low_mg_dl: float = Field(default=75, ge=40, le=150)  # Where the penalty for lows bends,
    low_edge_mg_dl: float = Field(default=5, ge=0.1, le=100)  # and over what width.
    low: Weight = 2.0  # Lost for each 10 mg/dL below the bend.
    severe: Weight | None = Field(default=None, exclude_if=is_unset)  # And for each 10 below 54.
    target_mg_dl: float = Field(default=120, ge=70, le=180)
    distance: Weight = 0.2  # Lost for each 100 mg/dL from the target.
    very_high: Weight | None = Field(default=None, exclude_if=is_unset)  # For each 100 above 250.
    failure: Weight = 100.0  # Lost in place of the last step's reward.
    # In "lopez-palau": won for each mg/dL/min towards 90-120 mg/dL, up to the steepest slope.
    towards: Weight = 0.5
    steepest_mg_dl_min: Weight = 1.0
    below_70: Weight = 10.0

    def with_caution(self, factor: float) -> "PumpReward":
        """Return the reward in which lows cost that many times as much."""
        severe = self.severe and factor * self.severe
        return self.model_copy(update={"low": factor * self.low, "severe": severe})

    def __call__(self, step: Step) -> PerPatient:
        if self.kind == "smooth":
            edges = self.high_edge_mg_dl, self.low_mg_dl, self.low_edge_mg_dl
            reward = _smooth(step.plasma_mg_dl, *edges, self.low, self.target_mg_dl, self.distance)
            if self.severe:
                reward -= self.severe / 10 * np.maximum(VERY_LOW - step.plasma_mg_dl, 0.0)
            if self.very_high:
                reward -= self.very_high / 100 * np.maximum(step.plasma_mg_dl - VERY_HIGH, 0.0)
        else:
            assert step.interface.averaging
            slope_mg_dl_min = step.interface.averaging.memory[:, SLOPE]
            reward = self.lopez_palau(step.master.view.readings_mg_dl, slope_mg_dl_min)
        if step.terminated is not None:
            reward[step.terminated] = -self.failure
        return reward

    def lopez_palau(self, readings_mg_dl: Floats, slope_mg_dl_min: PerPatient) -> PerPatient:
        """Return the three terms of López-Palau et al. 2025. Their sizes are ours."""
        mean = readings_mg_dl.mean(axis=0)
        slope_mg_dl_min = slope_mg_dl_min.clip(-self.steepest_mg_dl_min, self.steepest_mg_dl_min)
        towards = self.towards * np.where(mean > 120, -slope_mg_dl_min, slope_mg_dl_min)
        reward = np.where((mean >= 90) & (mean <= 120), 1.0, towards)
        return np.nan_to_num(reward - self.below_70 * (mean < LOW))


@compiled
def _smooth(
    plasma_mg_dl: PerPatient,
    high_edge: float,
    low_mg_dl: float,
    low_edge: float,
    low: float,
    target_mg_dl: float,
    distance: float,
) -> PerPatient:
    reward = np.empty(len(plasma_mg_dl))
    for slot in range(len(reward)):
        glucose = plasma_mg_dl[slot]
        below = low_edge * log(1 + exp(min((low_mg_dl - glucose) / low_edge, 600.0)))
        reward[slot] = (
            1 / (1 + exp((glucose - HIGH) / high_edge))
            - low * below / 10
            - distance * abs(glucose - target_mg_dl) / 100
        )
    return reward


class InjectionReward(Reward):
    """A rate for each hour, and a sum for each decision on a bolus.

    "ranges" is minus the time out of range, with soft edges, lows weighted up and a slope beyond
    both. "jaloli-cescon" has the two terms that they (2023) pay every 15 minutes.
    """

    kind: Literal["ranges", "jaloli-cescon"] = "ranges"
    low_weight: Weight = 4.0  # In "ranges", the cost of an hour low against an hour high.
    injection_cost_h: Weight = 0.05  # And of an injection between meals, in hours high.
    failure_h: float = Field(default=12.0, ge=0, le=1e6)  # A failure is paid as this long there.

    def per_hour(self, glucose_mg_dl: PerPatient) -> PerPatient:
        if self.kind == "ranges":
            above, below = glucose_mg_dl - HIGH, LOW - glucose_mg_dl
            high = 0.5 + 0.5 * np.tanh((above + 3) / 14) + (above + 40).clip(0, 300) / 250
            low = 0.5 + 0.5 * np.tanh((below + 4) / 8) + below.clip(0, 30) / 30
            return -(high + self.low_weight * low) / _HOURS_PER_POINT
        error = np.abs(glucose_mg_dl - 125)
        in_range = (glucose_mg_dl >= LOW) & (glucose_mg_dl <= HIGH)
        return np.where(in_range, 0.1 * np.exp(-error / 100), -0.01 * error) * (60 / PERIOD_MIN)

    def per_decision(self, is_meal: Mask, injected: Mask) -> PerPatient:
        if self.kind == "ranges":
            return np.where(injected & ~is_meal, -self.injection_cost_h / _HOURS_PER_POINT, 0.0)
        return np.where(is_meal & injected, 10.0, -2.0 * (is_meal != injected))

    def __call__(self, step: Step) -> PerPatient:
        per_hour = self.per_hour(step.plasma_mg_dl)
        reward = per_hour * (step.master.world.step_min / 60)
        if step.terminated is not None:
            reward += step.terminated * per_hour * self.failure_h
        if step.decided:
            rows, is_meal = step.decided
            reward[rows] += self.per_decision(is_meal, step.master.view.delivered_bolus_u[rows] > 0)
        return reward


REWARDS: dict[str, type[Reward]] = {
    **dict.fromkeys(("risk", "in-range", "magni"), Scale),
    **dict.fromkeys(("smooth", "lopez-palau"), PumpReward),
    **dict.fromkeys(("ranges", "jaloli-cescon"), InjectionReward),
}


def _reward(value: Any) -> Any:
    if callable(value):
        return value
    table = value if isinstance(value, Mapping) else {"kind": value}
    if (kind := str(table.get("kind", "smooth"))) not in REWARDS:
        raise ValueError(f"there is no '{kind}'. {suggest(kind, REWARDS)}")
    return REWARDS[kind].model_validate(table)


RewardChoice = Annotated[
    Reward | RewardFunction, PlainValidator(_reward), PlainSerializer(lambda r: r.model_dump())
]
