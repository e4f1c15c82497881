"""Virtual people beside real records, and beside the effects that published trials found.

A trial's control arm is matched by selecting people on a run-in, and by nothing else.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import least_squares
from scipy.special import expit

from cosim.arrays import Floats
from cosim.clock import DAY_MIN
from cosim.master.setup import Setup, World
from cosim.outcomes.comparison import estimate
from cosim.outcomes.ranges import HIGH, LOW
from cosim.randomness import generator
from cosim.traces import Traces
from pycontrol.trials.evaluate import evaluate
from pycontrol.validation import realism
from pycontrol.validation.findings import Check
from pycontrol.validation.judges import Days, classifier_aucs, linear_auc
from pycontrol.validation.realism import PER_DAY, PER_HOUR

USUAL_CARE = "basal-bolus"
PEOPLE, SCREENED = 200, 1000
OREF0_PEOPLE, OREF0_DAYS = 24, 4
_OPEN_LOOP = "T1D-UOM and HUPA-UCM"
# Each statistic of usual care, with the limits of its mean over people.
_USUAL = {
    "tir": ("time in range, %", 60, 69),
    "cv": ("CV, %", 35, 41),
    "tbr70": ("time below 70, %", 3, 7),
    "lows_week": ("lows a week", 5, 9),
    "low_min": ("length of a low, min", 30, 55),
    "rate_sd": ("SD of the rate of change, mg/dL/min", 0.85, 1.05),
    "modd": ("mean of daily differences, mg/dL", 54, 65),
    "night_sd": ("SD at night, mg/dL", 48, 62),
    "ac_4h": ("autocorrelation at 4 h", 0.05, 0.2),
    "ac_24h": ("autocorrelation at 24 h", 0.1, 0.25),
}


@dataclass(frozen=True)
class Lived:
    """What a controller's runs gave."""

    outcomes: pd.DataFrame
    traces: Traces

    @property
    def readings(self) -> Floats:
        return self.traces.signals["cgm_mg_dl"].T

    @cached_property
    def statistics(self) -> pd.DataFrame:
        return realism.statistics(self.readings)

    def in_range(self, first_hour: int, last_hour: int) -> float:
        days = self.readings.reshape(len(self.readings), -1, PER_DAY)
        readings = days[:, :, first_hour * PER_HOUR : last_hour * PER_HOUR]
        return float(
            100 * ((readings >= LOW) & (readings <= HIGH)).sum() / np.isfinite(readings).sum()
        )


class Effect(NamedTuple):
    """A trial's two arms, as published and as simulated."""

    trial: str
    outcome: str
    people: int
    published: tuple[float, float]
    simulated: tuple[float, float]
    margin: float  # Half the 95 % interval of the simulated difference.


class Comparison(NamedTuple):
    """Simulated days beside those of real people."""

    title: str
    group: str
    summary: realism.Summary
    days: Floats
    real_days: Floats | None  # If the records were given.


class Validation:
    """Call the methods in turn. Each adds to `checks`, `effects` and `comparisons`."""

    def __init__(self, seed: int, records: Path | None) -> None:
        self.seed = seed
        self._records = {g: realism.read_people(records, g) for g in realism.GROUPS if records}
        self.checks: list[Check] = []
        self.effects: list[Effect] = []
        self.comparisons: list[Comparison] = []
        self._screened: dict[str, tuple[World, pd.DataFrame]] = {}

    def usual_care(self) -> None:
        world = self._world(f"people:{PEOPLE}")
        lived, real = _live(world, USUAL_CARE), realism.real_people("open-loop")
        table, outcomes = lived.statistics, lived.outcomes
        for key, (name, low, high) in _USUAL.items():
            self._add(
                f"Usual care: {name}",
                _OPEN_LOOP,
                real.means[key],
                low,
                high,
                table[key].mean(),
                True,
            )
        name = "Usual care: SD of time in range between people"
        self._add(name, _OPEN_LOOP, real.sds["tir"], 11, 17, table["tir"].std(), True)
        u_kg = (outcomes["insulin_u_day"] / world.cohort.profile.weight_kg).mean()
        self._add("Usual care: insulin, U/kg a day", "HUPA-UCM", 0.62, 0.55, 0.8, u_kg, True)
        for name, is_hurt in (
            ("people whose true glucose passes under 30, %", outcomes["min_mg_dl"] < 30),
            ("people who fail, %", outcomes["failed"]),
        ):
            self._add(
                f"Usual care: {name}", "Our limit", np.nan, 0, 0.99, 100 * is_hurt.mean(), True
            )
        self._judge("Usual care", lived, "open-loop", _OPEN_LOOP, (0.6, 0.7))
        self._judge("hybrid", _live(world, "hybrid"), "closed-loop", "AZT1D", (0.75, 0.8))

    def low_suspend(self) -> None:
        trial = "PROLOG, Forlenza 2018"
        world = self._selected("adults", {"tbr70": 4.5, "mean": 159})
        control, treated = (_live(world, name) for name in (USUAL_CARE, "low-suspend"))
        title = "Stopping insulin before a low (PROLOG)"
        before, after = self._effect(title, "tbr70", (4.5, 3.1), control, treated)
        rise = treated.statistics["mean"].mean() - control.statistics["mean"].mean()
        signals = treated.traces.signals
        is_stopped = (signals["basal_u"] == 0)[np.isfinite(signals["plasma_glucose_mg_dl"])]
        self._add(
            "low-suspend: change of time below 70, %",
            trial,
            -31,
            -45,
            -25,
            100 * (after / before - 1),
        )
        self._add("low-suspend: change of mean glucose, mg/dL", trial, 0, -np.inf, 6, rise)
        self._add(
            "low-suspend: minutes a day suspended", trial, 104, 90, 150, DAY_MIN * is_stopped.mean()
        )

    def hybrid(self) -> None:
        trial, world = "DCLP3, Brown 2019", self._selected("adults", {"tir": 60})
        arms = control, treated = [_live(world, name) for name in (USUAL_CARE, "hybrid")]
        title = "Hybrid closed loop (DCLP3)"
        before, after = self._effect(title, "tir", (60, 71), control, treated)
        night, day = (
            np.diff([arm.in_range(*hours) for arm in arms])[0] for hours in ((0, 6), (6, 24))
        )
        lows = treated.statistics["tbr70"].mean() - control.statistics["tbr70"].mean()
        spread = treated.statistics["tir"].std() - control.statistics["tir"].std()
        self._add("hybrid: gain in time in range, points", trial, 11, 9, 15, after - before)
        self._add(
            "hybrid: gain at night less that by day, points", trial, np.nan, 0, np.inf, night - day
        )
        self._add("hybrid: change of time below 70, points", trial, -0.88, -np.inf, 0, lows)
        self._add(
            "hybrid: change of the SD of time in range, points", trial, -5, -np.inf, 0, spread
        )

    def children(self) -> None:
        trial = "Ages 6 to 13, Breton 2020"
        world = self._selected("children", {"tir": 55})
        everyone, adults = (
            self._run_in(group)[1]["tir"].mean() for group in ("children", "adults")
        )
        control, treated = (_live(world, name) for name in (USUAL_CARE, "hybrid"))
        title = "Hybrid closed loop, ages 6 to 13"
        before, after = self._effect(title, "tir", (55, 66), control, treated)
        self._add("Children, usual care: time in range, %", trial, 55, 50, 60, everyone, True)
        name = "Children, usual care: time in range less that of adults, points"
        self._add(name, trial, np.nan, -np.inf, 0, everyone - adults, True)
        self._add(
            "Children, hybrid: gain in time in range, points", trial, 11, 8, 16, after - before
        )

    def oref0(self) -> None:
        world = self._selected("adults", {"tir": 57}, OREF0_PEOPLE).using(days=OREF0_DAYS)
        control, treated = (_live(world, name) for name in (USUAL_CARE, "oref0"))
        before, after = self._effect("OpenAPS (CREATE)", "tir", (57, 71), control, treated)
        name = "oref0: gain in time in range, points"
        self._add(name, "CREATE, Burnside 2022", 14, 9, 19, after - before)

    def _world(self, cohort: str) -> World:
        return Setup(cohort=cohort, scenario="free-living", seed=self.seed).resolve()

    def _run_in(self, group: str) -> tuple[World, pd.DataFrame]:
        """Other days than the trial's, so that nobody is chosen for the luck of those."""
        if group not in self._screened:
            world = self._world(f"people:{SCREENED}:{group}")
            self._screened[group] = world, _live(world, USUAL_CARE, self.seed + 1).statistics
        return self._screened[group]

    def _selected(self, group: str, means: Mapping[str, float], count: int = 300) -> World:
        """Return people whose run-in has about these means."""
        world, run_in = self._run_in(group)
        offsets = ((run_in[list(means)] - pd.Series(means)) / run_in[list(means)].std()).to_numpy()

        def chances(slopes: Floats) -> Floats:
            return expit(slopes[0] + offsets @ slopes[1:])

        def misses(slopes: Floats) -> Floats:
            return np.append(chances(slopes) @ offsets, chances(slopes).sum() - count)

        # Evenly spaced picks along the first mean give each stretch of it its share.
        order = np.argsort(offsets[:, 0])
        total = chances(least_squares(misses, np.zeros(len(means) + 1)).x)[order].cumsum()
        picks = np.arange(count) + generator(self.seed, group, "selection").random()
        rows = np.unique(order[np.searchsorted(total, picks * total[-1] / count)])
        return replace(world, cohort=world.cohort.take(rows))

    def _effect(
        self,
        trial: str,
        outcome: str,
        published: tuple[float, float],
        control: Lived,
        treated: Lived,
    ) -> tuple[float, float]:
        before, after = control.statistics[outcome], treated.statistics[outcome]
        difference = estimate((after - before).to_numpy())
        means, margin = (before.mean(), after.mean()), difference.high - difference.mean
        self.effects.append(Effect(trial, outcome, len(before), published, means, margin))
        return means

    def _judge(
        self, title: str, lived: Lived, group: str, source: str, limits: tuple[float, float]
    ) -> None:
        days, owners = realism.whole_days(lived.readings)
        simulated, real_days = Days(realism.day_shapes(days), owners), None
        aucs = {"linear": linear_auc(realism.real_people(group).folds, simulated)}
        if self._records:
            real_days, real_owners = realism.whole_days(self._records[group])
            aucs |= classifier_aucs(Days(realism.day_shapes(real_days), real_owners), simulated)
        for judge, auc in aucs.items():
            name, most = f"{title}: AUC of the {judge} judge", limits[judge == "boosted"]
            self._add(name, source, 0.5, 0, most, auc, group == "open-loop")
        summary = realism.summarise(list(lived.readings))
        self.comparisons.append(
            Comparison(f"{title} beside {source}", group, summary, days, real_days)
        )

    def _add(
        self,
        name: str,
        source: str,
        reference: float,
        low: float,
        high: float,
        simulated: float,
        fitted: bool = False,
    ) -> None:
        self.checks.append(Check(name, source, reference, low, high, float(simulated), fitted))


def _live(world: World, controller: str, seed: int | None = None) -> Lived:
    runs = evaluate(world, controller, seed=seed, keep_traces=True)
    assert runs.traces is not None
    kept = {
        name: runs.traces.signals[name] for name in ("cgm_mg_dl", "plasma_glucose_mg_dl", "basal_u")
    }
    return Lived(runs.outcomes, replace(runs.traces, signals=kept))
