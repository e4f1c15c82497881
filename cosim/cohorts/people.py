"""Draws `people:N`: patients who differ in body, in habits and in how wrong their settings are.

Every number is in `tables/people.csv`, which `tools/fit_people.py` writes.
"""

import csv
import math
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from cosim.arrays import Floats, PerPatient
from cosim.cohorts.cohort import BASELINE_GMI, Cohort, Roster
from cosim.cohorts.habits import HABITS, TRAITS
from cosim.cohorts.populations import TABLES_DIR, population_of, roster_of
from cosim.cohorts.prior import six_digits
from cosim.cohorts.sampling import sample_roster
from cosim.cohorts.start import fasting_at, start_values, with_parameters
from cosim.cohorts.titration import Titration
from cosim.engines.choice import open_engine
from cosim.errors import InputError, suggest
from cosim.kernels.compiling import compiled
from cosim.kernels.draws import branch, normal
from cosim.models.catalog import TYPE_1
from cosim.models.model import Model
from cosim.randomness import Keys, text_keys

TABLE = TABLES_DIR / "people.csv"
Numbers = Mapping[str, Mapping[str, float]]  # That table, by row and column.


class Group(NamedTuple):
    prefix: str  # Of its people's names.
    ages: tuple[float, float]


GROUPS = {
    "adults": Group("person", (20, 70)),
    "adolescents": Group("teen", (13, 20)),
    "children": Group("kid", (6, 13)),
}
FITTED_MODEL = "uva-padova"
USUAL_WEIGHT_KG = 75.0
# The CDC's medians for boys and girls, and a tenth more, since youth with type 1 are heavier.
_WEIGHT_KG_BY_AGE = {6: 22.5, 8: 28.5, 10: 36.0, 12: 45.5, 14: 55.0, 16: 63.0, 18: 68.0, 22: 75.0}
_BATCH = 2048
_MOST_SD = 2.2
TITRATED_AT_MG_DL = 120.0
_LOWEST_HELD_MG_DL = 70.0  # Nobody keeps a basal rate that alone would take them lower.
_LEAST_BASAL_U_H = 0.025  # A pump with steps of 0.05 would round a smaller rate to nothing.
_FASTEST_ABSORPTION = 0.25  # Per minute. The stomach sets the pace long before that.
_SHARED_PARTS = (
    *("counterRegulation", "renalClearance", "gastricBrake", "activeMuscle"),
    *("glucagonEmax", "glucagonSensitivity"),
)
_RESCALED = ("kp2", "kd", "ka1", "ka2", "ki", "p2u", "kmax", "kmin", "k2", "Km0")  # Of UVA/Padova.


@cache
def fitted_numbers() -> Numbers:
    with TABLE.open(encoding="utf-8", newline="") as file:
        rows = {row.pop("name"): row for row in csv.DictReader(file)}
    return {
        name: {column: float(cell or 0) for column, cell in row.items() if column != "fitted"}
        for name, row in rows.items()
    }


class Draws:
    """Each person's value of each row of the table. It depends on their name and the seed alone."""

    def __init__(
        self, names: Sequence[str], seed: int, age: PerPatient, numbers: Numbers | None = None
    ) -> None:
        self._keys, self._seed, self.numbers = text_keys(names), seed, numbers or fitted_numbers()
        self._groups = {name: age >= about.ages[0] for name, about in GROUPS.items()}
        self.weight_kg: PerPatient = np.full(len(names), USUAL_WEIGHT_KG)
        # Traits that move several habits together.
        self._shared = {trait: self.normal(trait) for trait in ("careless", "late", "unsteady")}

    def normal(self, purpose: str) -> PerPatient:
        return _keyed_normals(self._keys, self._seed, text_keys([purpose])[0])

    def log_offset(self, name: str) -> PerPatient:
        """Return how far each person is from the median of their age and weight."""
        row = self.numbers[name]
        shared = sum(row[trait] * draws for trait, draws in self._shared.items())
        most = _MOST_SD * math.hypot(row["log_sd"], *(row[trait] for trait in self._shared))
        return np.clip(row["log_sd"] * self.normal(name) + shared, -most, most)

    def __getitem__(self, name: str) -> PerPatient:
        row, groups = self.numbers[name], self._groups
        factors = [1.0, row["adolescents"] or 1.0]
        by_age = np.select([groups["adults"], groups["adolescents"]], factors, row["children"] or 1)
        by_weight = (self.weight_kg / USUAL_WEIGHT_KG) ** row["weight_power"]
        values = row["median"] * by_age * by_weight * np.exp(self.log_offset(name))
        return values.clip(*TRAITS.get(name, (0, np.inf)))


def habits_of(cohort: Cohort) -> dict[str, PerPatient]:
    """Return the cohort's habits. Those that it lacks are drawn, and follow each patient's name."""
    known = {name: cohort.traits.get(name, np.full(len(cohort), np.nan)) for name in HABITS}
    if not np.isnan(list(known.values())).any():
        return known
    draws = Draws(cohort.names, 0, cohort.parameters.get("age", np.full(len(cohort), 40.0)))
    draws.weight_kg = cohort.parameters.get("weight", cohort.profile.weight_kg)
    return {name: np.where(np.isnan(own), draws[name], own) for name, own in known.items()}


def draw_people(
    model: Model,
    count: int,
    group: str = "adults",
    seed: int = 0,
    parameters: Mapping[str, float] = {},
    numbers: Numbers | None = None,
) -> Roster:
    """Return people with complete profiles. A larger count only adds people."""
    bodies, draws = draw_bodies(model, count, group, seed, numbers)
    bodies = bodies.setting(parameters)

    # The right settings come from dose trials. Each person's own then miss them in their own way.
    right_g_u, right_mg_dl_u = _right_settings(model, fasting_at(model, bodies, TITRATED_AT_MG_DL))
    if "fastingGlucose" not in parameters:
        wanted_mg_dl = six_digits(_LOWEST_HELD_MG_DL + draws["fasting_above_70"])
        bodies = _on_some_basal(model, fasting_at(model, bodies, wanted_mg_dl))
    basal_u_h = start_values(bodies.on(model), ["basalRate"])["basalRate"]
    traits = {name: draws[name] for name in HABITS}
    meals_g = traits["meal_g"] * (1 + traits["breakfast_size"] + traits["lunch_size"])
    between_g = traits["snack_g"] * (traits["snacks_per_day"] + traits["extra_meals_per_day"])
    daily_dose_u = (
        24 * basal_u_h + (meals_g * (1 - traits["skipped_share"]) + between_g) / right_g_u
    )
    therapy = {
        "basal_u_h": basal_u_h,
        "carb_ratio_g_u": right_g_u / draws["meal_dose"],
        "correction_mg_dl_u": right_mg_dl_u / draws["correction_dose"],
        "daily_dose_u": daily_dose_u,
    }
    if model.family == FITTED_MODEL:
        traits[BASELINE_GMI] = expected_gmi(draws, group)
    return replace(bodies, therapy=_rounded(therapy), traits=_rounded(traits))


def draw_bodies(
    model: Model, count: int, group: str = "adults", seed: int = 0, numbers: Numbers | None = None
) -> tuple[Roster, Draws]:
    """Return the people without their therapy, and the draws for the rest."""
    _check_group(model, group)
    is_fitted = model.family == FITTED_MODEL
    around = roster_of(model, population_of(model).sets[group]) if is_fitted else None
    bodies = sample_roster(model, count, seed, around)
    names = tuple(f"{GROUPS[group].prefix}#{number:04}" for number in range(1, count + 1))
    draws, age = people_draws(names, group, seed, numbers)
    own = {"age": age, "weight": draws.weight_kg, **{n: draws[n] for n in _SHARED_PARTS}}
    if is_fitted:
        own |= _uva_padova_body(model, bodies, draws)
    return with_parameters(model, Roster(names, bodies.parameters), _rounded(own)), draws


def _on_some_basal(model: Model, bodies: Roster) -> Roster:
    """Lower a fasting glucose that is so high that the body holds it with next to no insulin."""
    for _ in range(6):
        lacking = start_values(bodies.on(model), ["basalRate"])["basalRate"] < _LEAST_BASAL_U_H
        if not lacking.any():
            break
        held_mg_dl = bodies.parameters["fastingGlucose"]
        lower_mg_dl = six_digits((held_mg_dl + _LOWEST_HELD_MG_DL) / 2)
        bodies = fasting_at(model, bodies, np.where(lacking, lower_mg_dl, held_mg_dl))
    return bodies


def _right_settings(model: Model, roster: Roster) -> Floats:
    """Return carb ratios and correction factors, from a test meal and a test bolus."""
    found = []
    for first in range(0, len(roster), _BATCH):
        batch = roster.take(np.arange(first, min(first + _BATCH, len(roster))))
        with closing(open_engine("auto", batch.on(model))) as engine:
            engine.reset(np.ones(len(batch), dtype=bool))
            basal_u_h = engine.read("basalRate")
            trials = Titration(engine, engine.read("weight"), basal_u_h)
            ratio_g_u = trials.neutral_carb_ratio_g_u(basal_u_h)
            found.append([ratio_g_u, trials.correction_mg_dl_u(basal_u_h)])
    return np.hstack(found)


def people_draws(
    names: Sequence[str], group: str, seed: int, numbers: Numbers | None = None
) -> tuple[Draws, PerPatient]:
    """Return the people's draws, with their weights settled, and their ages."""
    from scipy.special import ndtr

    youngest, oldest = GROUPS[group].ages
    draws = Draws(names, seed, np.full(len(names), youngest), numbers)
    age = np.floor(youngest + (oldest - youngest) * ndtr(draws.normal("age")))
    usual_kg = np.interp(age + 0.5, list(_WEIGHT_KG_BY_AGE), list(_WEIGHT_KG_BY_AGE.values()))
    draws.weight_kg = np.round(usual_kg * draws["weight"], 1)
    return draws, age


def expected_gmi(draws: Draws, group: str) -> PerPatient:
    """Return the GMI of a long spell of usual care, from a regression on simulated people."""
    column = f"gmi_{group}"
    terms = (row[column] * draws.log_offset(name) for name, row in draws.numbers.items())
    return np.round(draws.numbers["gmi"][column] * np.exp(sum(terms)), 2)


def _uva_padova_body(model: Model, drawn: Roster, draws: Draws) -> dict[str, PerPatient]:
    """Return what makes a patient who is drawn around the public ones answer as real people do."""
    body = start_values(drawn.on(model), _RESCALED)
    rates = {name: draws[f"{name}_factor"] * body[name] for name in _RESCALED}
    drawn = with_parameters(model, drawn, rates)
    body = start_values(drawn.on(model), ["Vm0", "basalRate", "weight", "Ib", "EGPb", "kabs"])
    # Raising basal insulin and weakening its effect alike changes the doses and nothing else.
    insulin = body["Ib"] * draws["basal_u_kg_day"] * body["weight"] / (24 * body["basalRate"])
    return {
        "Ib": insulin,
        # Above a share of 1, tissues that lack insulin would make glucose.
        "Vmx": draws["uptake_by_insulin"].clip(max=1) * body["Vm0"] / insulin,
        "kp3": draws["liver_by_insulin"] * body["EGPb"] / insulin,
        **rates,
        "kabs": body["kabs"].clip(max=_FASTEST_ABSORPTION),
        "basalSensitivity": np.ones(len(drawn)),
    }


def _check_group(model: Model, group: str) -> None:
    if group not in GROUPS:
        raise InputError(f"There are no people of the group '{group}'. {suggest(group, GROUPS)}")
    if model.family not in TYPE_1:
        raise InputError(
            f"people:N have type 1 diabetes, and need one of the models {', '.join(TYPE_1)}, or "
            f"one that extends it. On {model.name}, use sample:N: free-living gives them habits."
        )
    if group != "adults" and model.family != FITTED_MODEL:
        raise InputError(f"{model.name} describes adults only. For {group}, use {FITTED_MODEL}.")


def _rounded(columns: Mapping[str, PerPatient]) -> dict[str, PerPatient]:
    return {name: six_digits(values) for name, values in columns.items()}


@compiled
def _keyed_normals(names: Keys, seed: int, purpose: np.uint64) -> Floats:
    draws = np.empty(len(names))
    for person in range(len(names)):
        draws[person] = normal(branch(names[person], seed) ^ purpose, 0)
    return draws
