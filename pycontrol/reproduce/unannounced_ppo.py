"""Unannounced glucose loads and recurrent PPO, after López-Palau et al. (2025)."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from itertools import combinations
from typing import NamedTuple, cast

import numpy as np
import pandas as pd
from markupsafe import Markup

from cosim.arrays import Floats, PerPatient
from cosim.clock import DAY_MIN
from cosim.cohorts.catalog import load_patients
from cosim.cohorts.cohort import Cohort
from cosim.gym.averages import SLOPE
from cosim.master.master import Master
from cosim.master.setup import Setup, World
from cosim.randomness import generator
from cosim.reports import page
from cosim.reports.glucose_charts import dose_chart, glucose_chart, glucose_top_mg_dl, time_axis
from cosim.reports.page import Block, Cell
from cosim.reports.svg import INK, MUTED, Axis, Chart, round_axis, series_color
from cosim.traces import Traces
from pycontrol.controllers.ziegler_nichols import (
    U_H_PER_MU_MIN,
    ContinuousPid,
    DiscretePid,
    Ultimate,
)
from pycontrol.learning.policy import Policy
from pycontrol.learning.ppo.controller import PpoController
from pycontrol.plugins.arm import Arm, closed_loop
from pycontrol.plugins.registry import conditions_of
from pycontrol.protocol import Dose, Observation, Profile
from pycontrol.reproduce.harness import (
    PUBLISHED,
    Harness,
    PublishedStudy,
    Quoted,
    difference_table,
    outcome_table,
)
from pycontrol.trials.evaluate import Runs, evaluate

SKIN = "under-the-skin"  # The other variant.

PATIENTS = 200
GROUPS, STAGES = ("Training", "Validation"), ("before", "after")
_PAPER_POLICIES = {"sorensen-t1d": "ppo-paper-t1d", "sorensen-t2d": "ppo-paper-t2d"}
_SPECIALISTS = {
    ("sorensen-t1d", PUBLISHED): "ppo-t1d",
    ("sorensen-t2d", PUBLISHED): "ppo-t2d",
    ("sorensen-t1d", SKIN): "ppo-t1d-skin",
    ("sorensen-t2d", SKIN): "ppo-t2d-skin",
}
_CAPPED_POLICY = "ppo-t1d-capped"
_EXACT_SENSOR = {"name": "ideal-plasma", "interval_min": 1}
TYPES = {"sorensen-t1d": "Type 1", "sorensen-t2d": "Type 2"}
CONTINUOUS, DISCRETE, CAPPED = "pid-continuous", "pid-discrete", "ppo-capped"
_OURS = "ppo-t1d, ppo-t2d"
CONTROLLERS = {
    CONTINUOUS: "Ziegler–Nichols PID that reads true glucose every minute.",
    DISCRETE: "Ziegler–Nichols PID on the noisy sensor, every 15 minutes, in steps of 10 mU/min.",
    "ppo-paper": "The paper's state, 16 rates, GRU of 350 and hyperparameters. The sizes of the "
    "rewards, the learning rate and the length of training are ours, and in type 1 were chosen on "
    "the validation patients.",
    _OURS: "Our specialists, one for each type and route; none is the general policy, ppo. Each is "
    "a small feed-forward network on averages of its readings and insulin, with the paper's sensor "
    "and step, and no clock. It may give 0 to 30 U/h, as a pump can, where the others give their "
    "basal rate plus at most 9 U/h.",
    CAPPED: "ppo-t1d, trained within the paper's lowest and highest rates.",
}
PUMP_MOST_U_H = 30.0
_COLUMNS = ("mean_mg_dl", "cv", "tir", "tbr70", "tar180")
_PAPER: dict[str, Quoted] = {
    "sorensen-t1d": {"tir": 97.3, "tbr70": 0.02},
    "sorensen-t2d": {"tbr70": 0.0},
}


class Trial(NamedTuple):
    ours: str  # The specialist for this type and route.
    runs: Mapping[str, Runs]
    tunings: Mapping[str, Ultimate]
    ceilings: tuple[float, float]  # At the paper's highest rate, and at a pump's.
    returns: Mapping[tuple[str, str], Floats]

    @property
    def compared(self) -> tuple[str, ...]:
        return self.ours, "ppo-paper", DISCRETE, CONTINUOUS


@dataclass(frozen=True)
class _Constant:
    rate_u_h: float

    def start(self, profile: Profile, step_min: int) -> PerPatient:
        return np.full(len(profile), self.rate_u_h)

    def step(self, state: PerPatient, observation: Observation) -> tuple[PerPatient, PerPatient]:
        return state, state


def paper_world(model: str, seed: int, *, direct: bool, patients: int = PATIENTS) -> World:
    return Setup.model_validate(
        {
            "model": model,
            "cohort": f"sample:{patients}",
            "parameters": {"directInsulin": float(direct)},
            "scenario": "unannounced-loads",
            "sensor": "white-noise",
            "pump": {"name": "ideal", "reservoir_u": 300},
            "seed": seed,
        }
    ).resolve()


def ceiling(world: World, most_u_h: float) -> float:
    """Return a bound on time in range: what stays above 180 on the highest rate is unavoidable."""
    return 100 - float(evaluate(world, _Constant(most_u_h)).outcomes["tar180"].mean())


def _trial(harness: Harness, model: str, variant: str) -> Trial:
    harness.status(f"Drawing the patients of {model}")
    world = paper_world(model, harness.seed, direct=variant == PUBLISHED)
    exact = world.using(sensor=_EXACT_SENSOR)
    continuous = ContinuousPid().suited_to(conditions_of(exact))
    discrete = DiscretePid().suited_to(conditions_of(world))
    paper_policy, ours = harness.policies[_PAPER_POLICIES[model]], _SPECIALISTS[model, variant]
    arms: dict[str, tuple[World, object]] = {
        CONTINUOUS: (exact, continuous),
        DISCRETE: (world, discrete),
        "ppo-paper": (world, paper_policy.controller()),
        ours: (world, harness.policies[ours].controller()),
    }
    if (model, variant) == ("sorensen-t1d", PUBLISHED):
        arms[CAPPED] = (world, harness.policies[_CAPPED_POLICY].controller())
    runs = {
        name: harness.run(own, controller, name, variant=variant, keep_traces=True)
        for name, (own, controller) in arms.items()
    }
    papers_most_u_h = discrete.tuning.basal_u_h + discrete.most_mu_min * U_H_PER_MU_MIN
    stepped = world.using(step_min=paper_policy.description.step_min)
    return Trial(
        ours,
        runs,
        {CONTINUOUS: continuous.tuning.ultimate, DISCRETE: discrete.tuning.ultimate},
        (ceiling(world, papers_most_u_h), ceiling(world, PUMP_MOST_U_H)),
        episode_returns(paper_policy, stepped, harness.seed) if variant == PUBLISHED else {},
    )


def episode_returns(policy: Policy, like: World, seed: int) -> dict[tuple[str, str], Floats]:
    """Return a sum of rewards for each patient, by group and stage. `like` lends its model."""
    controller = cast(PpoController, policy.controller())
    recipe = controller.recipe
    training, returns = recipe.worlds[0], {}
    for group, setup in zip(GROUPS, (training, *(recipe.evaluation.worlds or ())), strict=True):
        patients = load_patients(like.model, str(setup.cohort), setup.seed, setup.parameters)
        # The agent reads no profile, so 2,000 patients need not be titrated.
        unread = Profile(**{each.name: np.ones(len(patients.names)) for each in fields(Profile)})
        cohort = Cohort(names=patients.names, parameters=patients.parameters, profile=unread)
        world = replace(like, cohort=cohort).using(scenario=training.scenario, days=training.days)
        for stage in STAGES:
            returns[group, stage] = _play(controller, world, seed, is_trained=stage == "after")
    return returns


class _Episodes:
    """Keeps the agent's state in view. Untrained, it finds every rate equally likely."""

    def __init__(self, agent: PpoController, untrained: np.random.Generator | None) -> None:
        self._agent, self._untrained = agent, untrained

    def start(self, profile: Profile, step_min: int) -> None:
        self.state = self._agent.start(profile, step_min)

    def step(self, _: None, observation: Observation) -> tuple[None, Dose | PerPatient]:
        if self._untrained is None:
            return None, self._agent.step(self.state, observation)[1]
        actions, features = self._agent.recipe.actions, self.state.interface.averaging
        assert features
        features.observe(observation)
        choice = self._untrained.integers(actions.levels or 1, size=len(observation.minute))
        return None, features.rate_u_h(choice)


def _play(controller: PpoController, world: World, seed: int, *, is_trained: bool) -> Floats:
    episodes = _Episodes(
        controller, None if is_trained else generator(seed, "untrained", "actions")
    )
    size = len(world.cohort)
    total, reward = np.zeros(size), controller.recipe.reward
    with Master(world, np.arange(size), np.zeros(size, dtype=np.int64)) as master:
        for _ in closed_loop(Arm(world, episodes, "ppo-paper"), master, seed):
            observation, features = master.observe(), episodes.state.interface.averaging
            assert features
            features.observe(observation)
            total += reward.lopez_palau(observation.readings_mg_dl, features.memory[:, SLOPE])
    return total


def sections(trials: Mapping[tuple[str, str], Trial], patients: int) -> list[Block]:
    direct = {model: trials[model, PUBLISHED] for model in TYPES}
    return [
        page.notice(
            "As in the paper, insulin goes straight into a vein in the headline tables. A pump "
            "delivers under the skin, which is much harder; those results follow. The paper gives "
            "no sizes or times of test loads, so ours may differ from its own."
        ),
        page.section(
            "The paper's results beside ours",
            f"{patients} new patients of each type, for a day with three unannounced loads. True "
            "plasma glucose is scored. Mean ± standard deviation across patients. The paper also "
            "reports 0.02% below range in type 1, means of 103–114 mg/dL, a lowest CV of 10.6%, "
            "100% in range for most type 2 patients, and PPO about 10 (type 1) and 15 (type 2) "
            "points above its discrete PID.",
            *(
                _table(model, trial, {"Paper: PPO": _PAPER[model]})
                for model, trial in direct.items()
            ),
            page.bullets(f"{name}: {about}" for name, about in CONTROLLERS.items()),
        ),
        page.section(
            "Insulin under the skin",
            "The same patients and loads. Both PIDs are tuned again, and our specialists are "
            "trained for this route. ppo-paper is the agent that was trained on the direct route.",
            *(_table(model, trials[model, SKIN], {}) for model in TYPES),
        ),
        page.section(
            "Wilcoxon rank-sum tests",
            "The difference of the means by the direct route, with p after Bonferroni's correction "
            "for the six pairs. Marks show p < 0.05.",
            *(page.figure(TYPES[model], _tests(trial)) for model, trial in direct.items()),
        ),
        page.section(
            "Return before and after training",
            "ppo-paper in its three-hour training episodes, on the 1,500 training and 500 "
            "validation patients. Whiskers span 95% of them.",
            page.columns(2, *(_returns(model, trial) for model, trial in direct.items())),
        ),
        *(_patients(model, trial) for model, trial in direct.items()),
        page.section(
            "PID tuning",
            "From the nominal patient, linearised at 110 mg/dL. The gain is 0.6 Ku, the integral "
            "time Tu/2 and the derivative time Tu/8.",
            _tunings(trials),
        ),
    ]


def rank_sum_p(first: Floats, second: Floats, comparisons: int) -> float:
    """Return the two-sided p with ties allowed for, after Bonferroni's correction."""
    from scipy.stats import mannwhitneyu

    if np.ptp(np.concatenate([first, second])) == 0:
        return 1.0
    return min(1.0, comparisons * float(mannwhitneyu(first, second).pvalue))


def _color(controller: str) -> str:
    return series_color(list(CONTROLLERS).index(controller if controller in CONTROLLERS else _OURS))


def _table(model: str, trial: Trial, quoted: Mapping[str, Quoted]) -> Markup:
    rows: list[tuple[str | Cell, pd.DataFrame | Quoted]] = [*quoted.items()]
    rows += [(Cell(name, color=_color(name)), runs.outcomes) for name, runs in trial.runs.items()]
    ours = trial.runs[trial.ours].outcomes[["tir", "tbr70"]].mean()
    note = (
        f"{trial.ours} is {ours['tir']:.2f}% in range and {ours['tbr70']:.3f}% below. Nothing "
        f"can pass {trial.ceilings[0]:.1f}% at the paper's rates, or {trial.ceilings[1]:.1f}% at a "
        "pump's: the rest is above 180 even on the highest rate from the start."
    )
    return page.figure(TYPES[model], outcome_table(rows, (*_COLUMNS, "failed")), note=note)


def _tests(trial: Trial) -> Markup:
    pairs = list(combinations(trial.compared, 2))

    def test(pair: tuple[str, str], column: str) -> tuple[float, float]:
        first, second = (trial.runs[name].outcomes[column].to_numpy() for name in pair)
        return first.mean() - second.mean(), rank_sum_p(first, second, len(pairs))

    rows = {" − ".join(pair): {each: test(pair, each) for each in _COLUMNS} for pair in pairs}
    return difference_table(rows, _COLUMNS)


def _returns(model: str, trial: Trial) -> Markup:
    values = {f"{group}, {stage}": each for (group, stage), each in trial.returns.items()}
    colors = {name: _color("ppo-paper") if name.endswith("after") else MUTED for name in values}
    return page.figure(TYPES[model], box_plots(values, colors, "Return"))


def _patients(model: str, trial: Trial) -> Markup:
    tir = {name: runs.outcomes["tir"].to_numpy() for name, runs in trial.runs.items()}
    median = int(np.argsort(tir[trial.ours], kind="stable")[len(tir[trial.ours]) // 2])
    days = [
        patient_day(name, runs.traces, median, _color(name))
        for name, runs in trial.runs.items()
        if runs.traces and name in trial.compared
    ]
    scatters = [
        scatter(tir[pid], tir[agent], (pid, agent), _color(agent))
        for agent in ("ppo-paper", trial.ours)
        for pid in (CONTINUOUS, DISCRETE)
    ]
    return page.section(
        f"{TYPES[model]}, patient by patient",
        f"The patient with the median time in range under {trial.ours}. Then every patient's time "
        "in range under each agent against each PID, with Pearson's r.",
        page.columns(2, *days),
        page.columns(4, *scatters),
    )


def _tunings(trials: Mapping[tuple[str, str], Trial]) -> Markup:
    rows = (
        [
            TYPES[model],
            "direct" if variant == PUBLISHED else "under the skin",
            name,
            page.number(gain / U_H_PER_MU_MIN, 2),
            page.number(period_min, 0),
        ]
        for (model, variant), trial in trials.items()
        for name, (gain, period_min) in trial.tunings.items()
    )
    header: list[str | Cell] = [
        "",
        "Route",
        "Controller",
        Cell("Ku", "mU/min per mg/dL"),
        Cell("Tu", "min"),
    ]
    return page.table(header, rows, n_labels=3)


def box_plots(values: Mapping[str, Floats], colors: Mapping[str, str], title: str) -> Chart:
    """Boxes span the quartiles, and whiskers the 2.5th to the 97.5th percentile."""
    marks = np.array([np.percentile(each, (2.5, 25, 50, 75, 97.5)) for each in values.values()])
    x = Axis(-0.5, len(values) - 0.5, dict(enumerate(values)))
    chart = Chart(x, round_axis(marks.min(), marks.max(), title), f"Box plots: {title}")
    for place, (name, own) in enumerate(zip(values, marks, strict=True)):
        sides = (place - 0.25, place + 0.25)
        chart.line(place, own[[0, 4]], colors[name], 1.4)
        chart.box(sides, (own[1], own[3]), colors[name], 0.6)
        chart.line(sides, own[2], INK, 2)
    return chart


def patient_day(name: str, traces: Traces, run: int, color: str) -> Markup:
    glucose = traces.signals["plasma_glucose_mg_dl"][:, run]
    minutes, x = np.arange(len(glucose), dtype=float) * traces.interval_min, time_axis(0, DAY_MIN)
    top_mg_dl = glucose_top_mg_dl(np.nanmax(glucose))
    chart = glucose_chart(x, f"Glucose under {name}", top_mg_dl, size=(520, 190))
    chart.line(minutes, glucose, color)
    amounts = {key: traces.signals[key][:, run].tolist() for key in ("carbs_g", "basal_u")}
    return page.figure(
        name, chart, dose_chart(x, minutes, amounts, traces.interval_min), color=color
    )


def scatter(x: Floats, y: Floats, names: tuple[str, str], color: str) -> Markup:
    """Draw each patient's figure under one controller against that under another."""
    ends = (float(min(x.min(), y.min())), float(max(x.max(), y.max())))
    axes = [round_axis(*ends, name, n_ticks=4) for name in names]
    chart = Chart(axes[0], axes[1], f"{names[1]} against {names[0]}", size=(260, 250))
    chart.line((axes[0].low, axes[0].high), (axes[0].low, axes[0].high), MUTED, 1, dashed=True)
    chart.points(x, y, color, 4, 0.6)
    pearson = np.corrcoef(x, y)[0, 1] if np.ptp(x) and np.ptp(y) else np.nan
    return page.figure(f"r = {page.number(pearson, 2)}", chart)


def _run(harness: Harness) -> list[Block]:
    variants = (PUBLISHED, SKIN)
    trials = {(model, each): _trial(harness, model, each) for each in variants for model in TYPES}
    return sections(trials, PATIENTS)


STUDY = PublishedStudy(
    title="Unannounced glucose loads and recurrent PPO",
    citation="López-Palau et al. (2025), medRxiv 2025.10.12.25337835.",
    policies=(
        *_SPECIALISTS.values(),
        _CAPPED_POLICY,
        *_PAPER_POLICIES.values(),
    ),
    run=_run,
)
