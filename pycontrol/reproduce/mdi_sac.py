"""Injections with ILC and soft actor-critic, after Jaloli and Cescon (2023): arms and report."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from markupsafe import Markup

from cosim.clock import DAY_MIN
from cosim.master.setup import Setup, World
from cosim.outcomes.scoring import limit_crossed_mg_dl
from cosim.reports import page
from cosim.reports.glucose_charts import time_axis
from cosim.reports.outcome_charts import range_bars, range_legend
from cosim.reports.page import Block, Cell
from cosim.reports.svg import series_color
from cosim.traces import Traces
from pycontrol.controllers.mdi import PAPERS_U_KG
from pycontrol.reproduce.harness import (
    PUBLISHED,
    Harness,
    PublishedStudy,
    Quartiles,
    Quoted,
    difference_table,
    outcome_table,
    paired_tests,
    quartile_chart,
)

_PAPER_CITATION = "Jaloli and Cescon (2023), BioMedInformatics 3(2):422."
_PAPER_COLUMNS = (
    *("min_mg_dl", "max_mg_dl", "mean_mg_dl", "tir"),
    *("tbr70", "tbr54", "tar180", "tar250", "bolus_u_day"),
)


def _row(*figures: float | tuple[float, float]) -> Quoted:
    return dict(zip(_PAPER_COLUMNS, figures, strict=True))


# The paper's Table 2: means over ten adults, some with their SD.
# fmt: off
_PAPER_OPEN_LOOP = {
    "mdi-a": _row(84.46, (273.07, 131.21), (145.34, 57.26), (63.77, 27.90),
                  11.36, 7.70, 24.86, 5.22, (17.92, 5.62)),
    "mdi-b": _row(83.93, (267.74, 126.51), (143.62, 55.72), (64.82, 28.06),
                  11.78, 7.82, 23.39, 4.64, (18.50, 5.81)),
    "mdi-c": _row(105.66, (278.04, 86.77), (171.63, 49.30), (58.45, 27.53),
                  3.53, 1.20, 38.00, 8.60, (17.92, 5.62)),
}
_PAPER_AGENT = {
    "mdi-a": _row(69.06, (179.20, 18.62), (115.18, 7.93), (91.72, 9.27),
                  5.68, 1.10, 2.58, 0, (30.71, 31.47)),
    "mdi-b": _row(69.74, (181.92, 18.99), (115.28, 8.11), (92.29, 9.15),
                  5.49, 0.88, 2.21, 0, (30.66, 31.31)),
    "mdi-c": _row(97.24, (209.83, 26.26), (143.94, 23.81), (81.45, 26.40),
                  0.026, 0, 18.51, 0.24, (32.08, 31.28)),
}
# fmt: on


IDEAL, MVP, SAMPLED = "ideal-devices", "mvp-ten", "sampled-adults"  # The other variants.
SCENARIOS = {
    "mdi-a": "A: fixed meals",
    "mdi-b": "B: meals that vary",
    "mdi-c": "C: B with 40% insulin resistance",
}
CONTROLLERS = {
    "mdi": "0.25 U/kg of long-acting insulin and a fixed carb ratio, as in the paper's open loop.",
    "mdi-ilc": "The long-acting dose is learnt from fasting glucose. The paper gives no law for "
    "this, so the law is ours.",
    "mdi-r2r": "As mdi-ilc, with carb ratios learnt run to run, and meal corrections. Ours too.",
    "sac-ilc-paper": "The paper's state, reward and hyperparameters, on mdi-ilc's long-acting "
    "dose with a lower target. One agent serves all ten. The paper gives no dose range, discount "
    "or length of training, so ours were chosen on other patients.",
    "sac-ilc": "Our agent with the policy of that name, which is trained on sampled patients with "
    "scenario B's meals. Its first long-acting dose comes from the profile. In other studies it is "
    "sac-ilc:policy=sac-ilc.",
}
# The last two start from the long-acting dose that sac-ilc starts from.
SAMPLED_CONTROLLERS = (
    *CONTROLLERS,
    "mdi-ilc:long_acting_u_kg=profile",
    "mdi-r2r:long_acting_u_kg=profile",
)
SHOWN_DAYS = (7, 10)

_DRAWN = ("mdi", "sac-ilc-paper", "sac-ilc")
_COLUMNS = (*_PAPER_COLUMNS, "boluses_day", "failed")
_MEANS_ONLY = set(_COLUMNS) - {"max_mg_dl", "mean_mg_dl", "tir", "bolus_u_day"}  # As in the paper.
_TESTED = ("tir", "tbr70", "tar180", "mean_mg_dl", "bolus_u_day")
_PAIRS = (
    *((name, "mdi") for name in list(CONTROLLERS)[1:]),
    *(("sac-ilc", name) for name in ("mdi-ilc", "mdi-r2r")),
)


def _sections(
    harness: Harness, quartiles: Mapping[tuple[str, str], Quartiles], repeats: int
) -> list[Block]:
    return [
        page.notice(
            "These are not the paper's patients, who could not be identified. The cohort "
            "mdi-adults was built to resemble them, and was chosen after seeing the paper's "
            "open-loop results. Compare our arms with each other, and with the paper only roughly."
        ),
        page.section(
            "The paper's Table 2 beside ours",
            f"Ten adults, {repeats} runs each, for 14 days with a Dexcom G6, a half-unit pen for "
            "boluses and a whole-unit pen for long-acting insulin. True plasma glucose of the "
            "second week is scored. Mean ± standard deviation across patients.",
            *(_beside_paper(harness, scenario, PUBLISHED) for scenario in SCENARIOS),
            page.bullets(f"{name}: {about}" for name, about in CONTROLLERS.items()),
        ),
        page.section(
            "Three days",
            "The median and quartiles of all runs, on the first three scored days.",
            page.legend({name: _color(name) for name in _DRAWN}),
            *(_three_days(scenario, quartiles) for scenario in SCENARIOS),
        ),
        page.section(
            "Paired t-tests",
            "Every controller met the same meals and sensor noise. Each patient's runs are "
            "averaged first. Marks show p < 0.05, uncorrected for multiple comparisons.",
            *(
                page.figure(title, _tests(harness, _PAIRS, variant=PUBLISHED, scenario=scenario))
                for scenario, title in SCENARIOS.items()
            ),
        ),
        page.section(
            "The MVP ten",
            "The same protocol on the ten adults of Kanderian et al. (2009), the nearest cohort "
            "that is published. Neither agent was trained on this model.",
            *(_beside_paper(harness, scenario, MVP) for scenario in SCENARIOS),
        ),
        _sampled_adults(harness),
        page.section(
            "With ideal devices",
            "The two classical arms on mdi-adults, reading true glucose, with exact doses.",
            page.folded("Tables", *(_beside_paper(harness, each, IDEAL) for each in SCENARIOS)),
        ),
    ]


def _color(controller: str) -> str:
    return series_color(SAMPLED_CONTROLLERS.index(controller))


def _rows(harness: Harness, **labels: str) -> list[tuple[str | Cell, pd.DataFrame | Quoted]]:
    arms = harness.outcomes(**labels).groupby("controller", sort=False)
    return [(Cell(str(name), color=_color(str(name))), runs) for name, runs in arms]


def _beside_paper(harness: Harness, scenario: str, variant: str) -> Markup:
    quoted = {
        "Paper: open loop": _PAPER_OPEN_LOOP[scenario],
        "Paper: agent": _PAPER_AGENT[scenario],
    }
    rows = [*quoted.items(), *_rows(harness, variant=variant, scenario=scenario)]
    return page.figure(SCENARIOS[scenario], outcome_table(rows, _COLUMNS, _MEANS_ONLY))


def _tests(harness: Harness, pairs: tuple[tuple[str, str], ...], **labels: str) -> Markup:
    runs = partial(harness.outcomes, **labels)
    rows = {
        f"{a} − {b}": paired_tests(runs(controller=a), runs(controller=b), _TESTED)
        for a, b in pairs
    }
    return difference_table(rows, _TESTED)


def _three_days(scenario: str, quartiles: Mapping[tuple[str, str], Quartiles]) -> Markup:
    shown = {_color(name): quartiles[scenario, name] for name in _DRAWN}
    x = time_axis(*quartiles[scenario, "mdi"].minutes[[0, -1]])
    chart = quartile_chart(x, f"Glucose in scenario {SCENARIOS[scenario]}", shown, (1050, 280))
    return page.figure(SCENARIOS[scenario], chart)


def _sampled_adults(harness: Harness) -> Markup:
    arms = harness.outcomes(variant=SAMPLED).groupby("controller", sort=False)
    pairs = tuple(("sac-ilc", name) for name in SAMPLED_CONTROLLERS if name.startswith("mdi-"))
    return page.section(
        "200 new adults, miscounted carbs and drifting sensitivity",
        "Beyond the paper: adults drawn around the public UVA/Padova ten, none of them used in "
        "training. Scenario B, with each count wrong by 20% (SD) and insulin sensitivity drifting "
        "by 15% from day to day. Many need far more than 0.25 U/kg, so the classical arms are "
        "also shown starting from the profile's dose, as sac-ilc does.",
        outcome_table(_rows(harness, variant=SAMPLED), _COLUMNS[2:], _MEANS_ONLY),
        range_bars([(str(name), dict(runs.mean(numeric_only=True))) for name, runs in arms]),
        range_legend(),
        _tests(harness, pairs, variant=SAMPLED),
    )


REPEATS = 12
_IDEAL_DEVICES = {"sensor": "ideal-plasma", "pen": "ideal", "long_acting_pen": "ideal"}
_PAPERS_START = {"fastingGlucose": 125.0, "startInsulin": 0.0}


def _run(harness: Harness) -> list[Block]:
    adults = _world(cohort="mdi-adults")
    mvp = _world(model="mvp", cohort="adults", parameters=_PAPERS_START)
    quartiles = {}
    for scenario in SCENARIOS:
        world = adults.using(scenario=scenario)
        for name in CONTROLLERS:
            traces = harness.run(
                world, _as_published(name), name, repeats=REPEATS, keep_traces=True
            ).traces
            assert traces is not None
            quartiles[scenario, name] = _quartiles(traces)
            harness.run(
                mvp.using(scenario=scenario),
                _as_published(name),
                name,
                variant=MVP,
                repeats=REPEATS,
            )
        for name in ("mdi", "mdi-ilc"):
            harness.run(world.using(**_IDEAL_DEVICES), _as_published(name), name, variant=IDEAL)

    world = _world(cohort="sample:200:adults", scenario="mdi-miscounted", seed=harness.seed)
    for name in SAMPLED_CONTROLLERS:
        harness.run(world, _as_published(name), name, variant=SAMPLED)
    return _sections(harness, quartiles, REPEATS)


def _as_published(name: str) -> str:
    is_classical = name in ("mdi", "mdi-ilc", "mdi-r2r")
    return f"{name}:long_acting_u_kg={PAPERS_U_KG}" if is_classical else name


def _world(**choices: Any) -> World:
    return Setup(**choices).resolve()


def _quartiles(traces: Traces) -> Quartiles:
    first, last = (day * DAY_MIN // traces.interval_min for day in SHOWN_DAYS)
    glucose = traces.signals["plasma_glucose_mg_dl"][first : last + 1]
    glucose = np.where(np.isnan(glucose), limit_crossed_mg_dl(traces), glucose)
    minutes = np.arange(first, last + 1) * traces.interval_min
    return Quartiles.of(minutes, glucose)


STUDY = PublishedStudy(
    title="Injection therapy with ILC and soft actor-critic",
    citation=_PAPER_CITATION,
    policies=("sac-ilc", "sac-ilc-paper"),
    run=_run,
)
