"""The parameters that a fit may move, and many candidate patients run through a history."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy.linalg import block_diag

from cosim.arrays import Floats, Integers, PerPatient
from cosim.cohorts.cohort import Cohort, Roster
from cosim.cohorts.distributions import Marginal
from cosim.cohorts.people import FITTED_MODEL, draw_bodies
from cosim.cohorts.prior import Prior, population_prior, quantities
from cosim.engines.lockstep.engine import LockstepEngine
from cosim.engines.protocol import Patients, inputs_at_rest
from cosim.errors import InputError, SimulationError
from cosim.fitting.history import EATING_G_MIN, History
from cosim.fitting.logbook import Logbook
from cosim.kernels.compiling import compiled
from cosim.models import interface
from cosim.models.catalog import load_model
from cosim.models.model import Model
from cosim.scenarios import replay
from cosim.scenarios.days import TICK_MIN
from cosim.scenarios.scenario import REPLAY_PORTS

FASTING = "fastingGlucose"
BASAL_FACTOR = "basal factor"  # Of a guessed basal rate. No model's parameter has such a name.

_WEIGHTS_KG = (5.0, 300.0)
_START_MG_DL = (90.0, 200.0)  # Beyond these a person is hardly in a steady state.
_START_LOG_SD = 0.2
_BASAL_LOG_SD = 0.6  # Of basal over bolus insulin, between the people of T1D-UOM.
_OPEN_LOG_SD = 0.3  # Of a parameter for which the population gives no spread.
_FEWEST_VARIED = 6  # A population that varies fewer says too little about how people differ.
_INDEPENDENT_SHARE = 0.15  # Of each variance, added: the person is not one of the population.
_PEOPLE, _PEOPLE_SEED = 1000, 1000
# Real people differ more than `people`, who are adults: in size, and in how much insulin they need.
_WIDER = ({"weight": 0.3}, {"Ib": 0.4, "Vmx": -0.4, "kp3": -0.4})
_PUBLISHED_SD = 2.0  # How far the published patients are taken to be from them.
_UNSEEN = ("age", "activeMuscle", "glucagonEmax")  # They act in exercise or with glucagon.
_FACTORS = (
    (interface.SENSITIVITY, replay.SENSITIVITY),
    (interface.LIVER_OUTPUT, replay.LIVER_OUTPUT),
    (interface.MEAL_SPEED, replay.MEAL_SPEED),
)

STEP_MIN = 15


@dataclass(frozen=True, kw_only=True)
class Space:
    """Parameters are `exp(mean + factor @ z)`, and before the fit `z` is standard normal.

    For those in `marginals`, their own function of that score takes the place of `exp`.
    """

    names: tuple[str, ...]
    mean: Floats
    factor: Floats
    limits: Floats  # (2, parameter)
    fixed: dict[str, float]
    marginals: Mapping[str, Marginal]

    def values(self, z: Floats) -> dict[str, PerPatient]:
        """Return the parameters of the candidates in the rows of `z`."""
        scores = np.clip(self.mean + z @ self.factor.T, -50, 50)
        varied = np.clip(np.exp(scores), *self.limits)
        for column, name in enumerate(self.names):
            if name in self.marginals:
                varied[:, column] = self.marginals[name].at(scores[:, column])
        shared = {name: np.full(len(z), value, float) for name, value in self.fixed.items()}
        return shared | dict(zip(self.names, np.ascontiguousarray(varied.T), strict=True))


def prior_of(model: Model, population: Cohort | Roster | None) -> Prior:
    is_usual = population is None and model.name == FITTED_MODEL
    return _people_prior() if is_usual else population_prior(model, population)


@cache
def _people_prior() -> Prior:
    model = load_model(FITTED_MODEL)
    prior = population_prior(model, draw_bodies(model, _PEOPLE, seed=_PEOPLE_SEED)[0])
    published = population_prior(model)
    means = dict(zip(published.names, published.mean, strict=True))
    apart = np.array([means.get(n, x) - x for n, x in zip(prior.names, prior.mean, strict=True)])
    ways = [[way.get(name, 0.0) for name in prior.names] for way in _WIDER]
    wider = np.array([*ways, apart / _PUBLISHED_SD])
    return replace(prior, covariance=prior.covariance + wider.T @ wider)


def space_of(model: Model, prior: Prior, history: History, weight_kg: float | None) -> Space:
    known = model.parameters
    middle = {name: about.default for name, about in known.items()} | prior.fixed
    declared = prior.declared.without([FASTING])
    n_varied = len(prior.names) + len(declared.marginals)
    is_sparse = n_varied < _FEWEST_VARIED if model.family else not declared.marginals
    kept = [i for i, name in enumerate(prior.names) if name not in (*_UNSEEN, FASTING)]
    kept = [] if is_sparse and not len(prior.centres) else kept
    names = [*(prior.names[i] for i in kept), *declared.marginals]
    covariance = prior.covariance[np.ix_(kept, kept)]
    covariance = covariance + _INDEPENDENT_SHARE * np.diag(np.diag(covariance))

    free = quantities(model)

    def is_open(name: str) -> bool:
        if name in (*names, *_UNSEEN, FASTING) or name.startswith("start"):
            return False
        if name in ("longActingAbsorption", "longActingDissolution"):
            return history.insulin.long_acting_u_day > 0
        is_free = name == "insulinResponse" or name in free
        return is_sparse and is_free and not name.startswith("longActing")

    added = {name: (middle[name], _OPEN_LOG_SD) for name in known if is_open(name)}
    fixed = prior.fixed | {
        name: float(np.exp(mean))
        for name, mean in zip(prior.names, prior.mean, strict=True)
        if name in _UNSEEN
    }
    # In a model that makes its own insulin, glucose returns to where it starts.
    if FASTING in known and not (
        history.insulin.basal_u_h.any() or history.insulin.long_acting_u_day
    ):
        added[FASTING] = _resting_mg_dl(model, history.reading_mg_dl), _START_LOG_SD
    elif FASTING in known:
        fixed[FASTING] = _resting_mg_dl(model, history.reading_mg_dl[:3])
    if history.insulin.is_basal_guessed:
        added[BASAL_FACTOR] = 1.0, _BASAL_LOG_SD
    centres, log_sds = np.array(list(added.values())).reshape(-1, 2).T
    names += added
    mean = np.concatenate([prior.mean[kept], np.zeros(len(declared.marginals)), np.log(centres)])
    covariance = block_diag(covariance, declared.correlation, np.diag(log_sds**2))

    least_kg, most_kg = _WEIGHTS_KG
    if about := known.get("weight"):
        least_kg, most_kg = max(least_kg, about.minimum), min(most_kg, about.maximum)
    if weight_kg is not None and not least_kg <= weight_kg <= most_kg:
        raise InputError(
            f"The weight must be from {least_kg:g} to {most_kg:g} kg, not {weight_kg:g}."
        )
    if weight_kg is not None and "weight" in known:
        fixed["weight"] = weight_kg
        if "weight" in names:
            own = declared.marginals.get("weight")
            score = own.score_of(weight_kg) if own else np.log(weight_kg)
            mean, covariance = _given(mean, covariance, names.index("weight"), score)
            names.remove("weight")
    if not names:
        raise InputError(f"{model.name} has no parameter that a fit could vary.")
    limits = {name: (about.minimum, about.maximum) for name, about in known.items()}
    return Space(
        names=tuple(names),
        mean=mean,
        factor=np.linalg.cholesky(covariance),
        limits=np.array([limits.get(name, (0, np.inf)) for name in names]).T,
        fixed={name: value for name, value in fixed.items() if name not in names},
        marginals=declared.marginals,
    )


def _resting_mg_dl(model: Model, readings_mg_dl: Floats) -> float:
    about = model.parameters[FASTING]
    level_mg_dl = np.clip(np.median(readings_mg_dl).round(), *_START_MG_DL)
    return float(np.clip(level_mg_dl, about.minimum, about.maximum))


def _given(mean: Floats, covariance: Floats, known: int, value: float) -> tuple[Floats, Floats]:
    """Condition a normal distribution on one of its variables."""
    rest = np.arange(len(mean)) != known
    slope = covariance[rest, known] / covariance[known, known]
    return (
        mean[rest] + slope * (value - mean[known]),
        covariance[np.ix_(rest, rest)] - np.outer(slope, covariance[known, rest]),
    )


def unnamed(model: Model, parameters: Mapping[str, PerPatient], rows: Integers) -> Patients:
    chosen = {name: values[rows] for name, values in parameters.items() if name != BASAL_FACTOR}
    return Patients(model, ("candidate",) * len(rows), chosen)


class Simulator:
    """Gives every candidate the recorded insulin, as a replay would, and days of their own."""

    def __init__(self, model: Model, log: Logbook) -> None:
        if log.long_acting_u.any() and "longActing" not in model.ports:
            raise InputError(
                f"The record has long-acting insulin, but {model.name} has no 'longActing' input. "
                "Choose another model."
            )
        self._model = model
        self._doses = np.array([log.basal_u_h / 60, log.bolus_u, log.long_acting_u])
        self._ports = [port for port in REPLAY_PORTS if port in model.ports]
        self._ports += ["longActing"] * bool(log.long_acting_u.any())

    def run(
        self, parameters: Mapping[str, PerPatient], days: Floats, step_min: int = STEP_MIN
    ) -> Floats:
        """Return glucose at the sensor's site at the start and after each step: (step, candidate).

        `days` is (column of a replay, tick, candidate). A candidate whom the model refuses, or
        cannot solve, is NaN throughout.
        """
        everyone = np.arange(days.shape[2])
        n_steps = -(-days.shape[1] * TICK_MIN // step_min)
        glucose_mg_dl = np.full((n_steps + 1, len(everyone)), np.nan)
        basal_factors = parameters.get(BASAL_FACTOR, np.ones(len(everyone)))
        waiting = [everyone]
        while waiting:
            if not len(rows := waiting.pop()):
                continue
            engine = LockstepEngine(unnamed(self._model, parameters, rows))
            if engine.refused.any():
                waiting.append(rows[~engine.refused])
                continue
            try:
                glucose_mg_dl[:, rows] = self._run(
                    engine, basal_factors[rows], days, rows, n_steps, step_min
                )
            except SimulationError:  # One stops them all, so halve until it is alone.
                waiting += np.array_split(rows, 2) if len(rows) > 1 else []
        return glucose_mg_dl

    def _run(
        self,
        engine: LockstepEngine,
        basal_factors: PerPatient,
        days: Floats,
        rows: Integers,
        n_steps: int,
        step_min: int,
    ) -> Floats:
        active, inputs = np.ones(len(rows), dtype=bool), inputs_at_rest(step_min, len(rows))
        glucose_mg_dl, plate_g = np.empty((n_steps + 1, len(rows))), np.zeros(len(rows))
        days = days if len(rows) == days.shape[2] else np.ascontiguousarray(days[:, :, rows])
        has_fast_carbs = "fastCarbs" in self._ports
        for port in self._ports:
            engine.connect(port)
        engine.reset(active)
        glucose_mg_dl[0] = engine.glucose_mg_dl[1]
        for step in range(n_steps):
            first = step * step_min // TICK_MIN
            _serve(self._doses, basal_factors, days, first, has_fast_carbs, plate_g, inputs)
            engine.advance(inputs, active)
            glucose_mg_dl[step + 1] = engine.glucose_mg_dl[1]
        return glucose_mg_dl


@compiled
def _serve(
    doses: Floats,
    basal_factors: PerPatient,
    days: Floats,
    first: int,
    has_fast_carbs: bool,
    plate_g: PerPatient,
    inputs: Floats,
) -> None:
    """Fill `inputs` from the tick `first` on."""
    slots = len(plate_g)
    for begin in range(0, inputs.shape[1], TICK_MIN):
        tick = min(first + begin // TICK_MIN, days.shape[1] - 1)
        for port, column in _FACTORS:
            for minute in range(begin, begin + TICK_MIN):
                for slot in range(slots):
                    inputs[port, minute, slot] = days[column, tick, slot]
        for slot in range(slots):
            fast_g = days[replay.FAST_CARBS, tick, slot] + days[replay.TREATMENT, tick, slot]
            inputs[interface.FAST_CARBS, begin, slot] = fast_g
            plate_g[slot] += days[replay.CARBS, tick, slot] + fast_g * (not has_fast_carbs)
            inputs[interface.LONG_ACTING, begin, slot] = doses[2, tick]
        for minute in range(begin, begin + TICK_MIN):
            basal_u, bolus_u = doses[0, tick], doses[1, tick] * (minute == begin)
            insulin, carbs = inputs[interface.INSULIN, minute], inputs[interface.CARBS, minute]
            for slot in range(slots):
                insulin[slot] = basal_u * basal_factors[slot] + bolus_u
            for slot in range(slots):
                carbs[slot] = min(plate_g[slot], EATING_G_MIN)
                plate_g[slot] -= carbs[slot]
