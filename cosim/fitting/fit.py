"""Fits a twin to a record: a body, and what it met on the recorded days."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from cosim.arrays import Floats
from cosim.cohorts.cohort import Cohort, Roster
from cosim.cohorts.start import start_values
from cosim.engines.lockstep.plan import why_unsupported
from cosim.errors import InputError
from cosim.fitting.candidates import BASAL_FACTOR, FASTING, Simulator, prior_of, space_of
from cosim.fitting.checks import Check, check_twin
from cosim.fitting.habits import learn_habits
from cosim.fitting.history import USUAL_DAYS, History, history_of
from cosim.fitting.logbook import Logbook, logbook_of
from cosim.fitting.posterior import ROUNDS, Estimate, Problem, draw_members, search
from cosim.fitting.problem import Readings, Unknowns
from cosim.fitting.therapy import as_cohort
from cosim.models.model import Model
from cosim.randomness import generator
from cosim.records.record import Record
from cosim.scenarios import replay
from cosim.scenarios.days import TICK_MIN

USUAL_MEMBERS, MOST_MEMBERS = 25, 1000
UNDETERMINED = 0.7  # A parameter that keeps more of its spread than this is the population's.

_MOST_BASAL_U_H = 35


@dataclass(frozen=True, kw_only=True)
class Fit:
    model: Model
    history: History
    log: Logbook
    cohort: Cohort  # The best fit, and then draws from the posterior.
    days: Floats  # (column of a replay, minute, member): what each member met.
    glucose_mg_dl: Floats  # (minute, member): at the sensor's site.
    check: Check
    parameters: pd.DataFrame  # By name: best, low, high, population, spread_left, determined.
    eaten_g: Floats  # The best estimate of each of the history's meals.
    start_mg_dl: float | None  # The steady state from which the recorded days begin.
    therapy_sources: dict[str, str]
    unit: str
    notes: tuple[str, ...]

    @property
    def minutes(self) -> Floats:
        return np.arange(len(self.log), dtype=float) * TICK_MIN

    @property
    def rmse_mg_dl(self) -> float:
        """The best fit's, against the readings."""
        return self.check.rmse_mg_dl


def fit_record(
    record: Record,
    model: Model,
    *,
    weight_kg: float | None = None,
    basal_u_h: float | None = None,
    days: int = USUAL_DAYS,
    members: int = USUAL_MEMBERS,
    seed: int = 0,
    population: Cohort | Roster | None = None,
    progress: Callable[[float, float], None] = lambda done, total: None,
) -> Fit:
    """Return an ensemble of patients who would all have given about these readings.

    The last `days` days count. `basal_u_h` is a pump's usual rate, for the times at which the
    record has none.
    The prior is learnt from `population`, by default the model's own.
    """
    if reason := why_unsupported(model):
        raise InputError(
            f"{model.name} cannot be fitted. A fit tries thousands of patients on the lockstep "
            f"engine, which does not run this model: {reason.rstrip('. ')}. Choose another model."
        )
    if not 1 <= members <= MOST_MEMBERS:
        raise InputError(f"An ensemble has 1 to {MOST_MEMBERS:,} members, not {members:,}.")
    if basal_u_h is not None:
        record = _with_basal(record, basal_u_h)
    needs_insulin = _needs_insulin(model)
    history = history_of(record, days, needs_insulin=needs_insulin)
    space = space_of(model, prior_of(model, population), history, weight_kg)
    log = logbook_of(history)
    simulator, unknowns = Simulator(model, log), Unknowns(log, model.ports)
    rng = generator(seed, "fit", "candidates")
    problem = Problem(simulator, space, unknowns, Readings(history))
    best = search(problem, rng, lambda done: progress(done, ROUNDS + 1))
    bodies, values = draw_members(best, members, rng)
    progress(ROUNDS, ROUNDS + 1)

    parameters, met = space.values(bodies), unknowns.days(values)
    glucose_mg_dl = simulator.run(parameters, met, TICK_MIN)[:-1]
    cohort, sources = as_cohort(model, parameters, history, log, weight_kg, rng)
    cohort = replace(cohort, traits=learn_habits(log, cohort, met[replay.TREATMENT], rng))
    profile = cohort.profile if needs_insulin else None
    check = check_twin(model, history, log, parameters, met, glucose_mg_dl, profile)
    progress(ROUNDS + 1, ROUNDS + 1)
    return Fit(
        model=model,
        history=history,
        log=log,
        cohort=cohort,
        days=met,
        glucose_mg_dl=glucose_mg_dl,
        check=check,
        parameters=_parameter_table(best, bodies),
        eaten_g=unknowns.meals_g(values)[:, 0],
        start_mg_dl=space.fixed.get(FASTING),
        therapy_sources=sources,
        unit=record.unit,
        notes=(*history.notes, *record.notes),
    )


def _with_basal(record: Record, basal_u_h: float) -> Record:
    if not 0 < basal_u_h <= _MOST_BASAL_U_H:
        raise InputError(
            f"A basal rate is above 0 and up to {_MOST_BASAL_U_H} U/h, not {basal_u_h}."
        )
    rates_u_h, first = record.basal_u_h, record.glucose_mg_dl.index.min()
    if not (rates_u_h > 0).any() and rates_u_h.notna().all():  # A column of zeros says nothing.
        rates_u_h = rates_u_h.iloc[:0]
    elif rates_u_h.notna().all() and rates_u_h.index[0] <= first:
        raise InputError("The record has basal rates of its own. Leave out --basal.")
    if rates_u_h.empty and len(record.bolus_u) >= 0.9 * len(record.glucose_mg_dl):
        raise InputError(
            "The record's insulin is a total, with the basal in it. Leave out --basal."
        )
    since = min([first, *rates_u_h.index[:1]]) - pd.Timedelta(days=1)
    rates_u_h = rates_u_h.reindex(rates_u_h.index.insert(0, since))
    return replace(record, basal_u_h=rates_u_h.fillna(basal_u_h))


def _needs_insulin(model: Model) -> bool:
    """A model that rests without any makes its own."""
    rates_u_h = start_values(Roster(("nominal",)).on(model), ["basalRate"])
    return "basalRate" not in rates_u_h or bool(rates_u_h["basalRate"][0] > 0)


def _parameter_table(best: Estimate, bodies: Floats) -> pd.DataFrame:
    space = best.problem.space
    after = np.diag(space.factor @ np.linalg.solve(best.body_gain()[0], space.factor.T))
    spread_left = np.sqrt(after / (space.factor**2).sum(axis=1))
    values = pd.DataFrame(space.values(bodies))[list(space.names)]
    usual = space.values(np.zeros((1, len(space.names))))
    table = pd.DataFrame(
        {
            "best": values.iloc[0],
            "low": values.quantile(0.05),
            "high": values.quantile(0.95),
            "population": [usual[name][0] for name in space.names],
            "spread_left": spread_left,
            "determined": spread_left <= UNDETERMINED,
        }
    )
    return table.drop(index=[FASTING, BASAL_FACTOR], errors="ignore").sort_values("spread_left")
