"""Observations by name, their histories, and a user's own function of them."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import fields
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from cosim.arrays import Floats, Integers, PerPatient, Singles, aligned_zeros
from cosim.clock import DAY_MIN
from cosim.cohorts.cohort import Profile
from cosim.errors import InputError, suggest
from cosim.kernels.binding import Call, bound
from cosim.kernels.compiling import in_place
from cosim.kernels.vector_math import clip, select
from cosim.master.absorption import DEFAULT_PEAK_MIN, Absorption, absorb
from cosim.master.signals import BEFORE_ANY_READING_MG_DL, Observation
from cosim.snapshots import Stateful


class Feature(NamedTuple):
    """Values beyond the bounds are clipped. Normalised, one is tanh((value - centre) / spread)."""

    low: float
    high: float
    centre: float
    spread: float
    probed: tuple[float, ...]  # Quantiles of the values on which a user's function is tried.
    in_daily_doses: bool = False  # The spread is a share of the patient's daily dose.


FEATURES = {
    "cgm_mg_dl": Feature(0, 1000, 140, 100, (40, 70, 140, 250, 600)),  # The last that arrived.
    # Over the last step; 0 beside a gap.
    "cgm_trend_mg_dl_min": Feature(-200, 200, 0, 3, (-20, -3, 0, 0, 3, 20)),
    "cgm_missed": Feature(0, 1, 0, 1, (0, 1.4)),
    "announced_carbs_g": Feature(0, 2000, 0, 80, (0, 0, 20, 80, 300)),
    # Rapid insulin delivered in the last step.
    "insulin_u": Feature(0, 1000, 0, 0.03, (0, 0, 0.2, 2, 30), True),
    "long_acting_u": Feature(0, 300, 0, 1, (0, 0, 20, 150), True),
    "glucagon_ug": Feature(0, 3000, 0, 200, (0, 0, 100, 1000)),
    "minute_of_day": Feature(0, DAY_MIN, 720, 720, (0, DAY_MIN)),
    # Beyond the basal rate.
    "insulin_on_board_u": Feature(-200, 2000, 0, 0.2, (-3, 0, 2, 8, 40), True),
    "carbs_on_board_g": Feature(0, 2000, 0, 80, (0, 0, 20, 80, 300)),
    "announced_exercise": Feature(0, 1, 0, 1, (0, 0, 1)),
    "weight_kg": Feature(0, 500, 65, 40, (15, 65, 160)),
    "basal_u_h": Feature(0, 100, 1, 1, (0.05, 0.5, 1.5, 5)),
    "carb_ratio_g_u": Feature(0, 1000, 12, 15, (2, 10, 20, 80)),
    "correction_mg_dl_u": Feature(0, 5000, 50, 70, (5, 35, 80, 400)),
    "daily_dose_u": Feature(0, 2000, 45, 40, (5, 30, 60, 200)),
}
_WHOLE = ("cgm_missed", "minute_of_day")
_PROBED = 251  # Invented patients. No history is likely to be as long, which would hide its axis.
_CGM, _TREND, _MISSED, _CARBS, _INSULIN, _LONG_ACTING, _GLUCAGON, _CLOCK = range(8)
_INSULIN_ON_BOARD, _CARBS_ON_BOARD, _EXERCISE, _WEIGHT, _BASAL = range(8, 13)
# The rows that follow the features.
_PREVIOUS, _MINUTE, _INSULIN_STAGE, _, _CARB_STAGE, _, _CLIPPED, _ROWS = range(len(FEATURES), 24)
_CARB_PEAK_MIN = 40.0  # Of absorption from the gut (Hovorka et al. 2004).
_HISTORY = re.compile(r"\s*(\w+)\s*\[\s*(\d{1,9})\s*\]\s*")
MOST_HISTORY = 2016  # A week of five-minute steps.


def split_history(term: str) -> tuple[str, int]:
    """Return the feature and the steps of "cgm_mg_dl[12]", or 0 steps for a plain name."""
    match = _HISTORY.fullmatch(term)
    name, steps = (match[1], int(match[2])) if match else (term, 0)
    if match and not 1 <= steps <= MOST_HISTORY:
        raise InputError(f"The history '{term}' needs from 1 to {MOST_HISTORY:,} steps.")
    return name, steps


class Seen:
    """What an observation function is given. It holds only what a device could know.

    Each [observation](gymnasium.md#observations) is an attribute of the same name, with one value
    for each patient. No value is NaN.

    Examples:
        >>> def observe(seen: glucofmu.Seen):
        ...     return seen.history("cgm_mg_dl", 12) / 100, seen.insulin_on_board_u
    """

    def __init__(self, values: Singles, history: Callable[[str, int], Singles]) -> None:
        vars(self).update(zip(FEATURES, values.T.copy(), strict=True))
        self._history = history

    def history(self, name: str, steps: int) -> Singles:
        """Return the last values of an observation, oldest first, in the shape (patient, step)."""
        return self._history(name, steps).copy()

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"There is no observation '{name}'. {suggest(name, FEATURES)}")


ObservationFunction = Callable[[Seen], Any]


def call(function: ObservationFunction, seen: Seen) -> Singles:
    """Return the function's answer in the shape (patient, value)."""
    answer, name, slots = function(seen), function_name(function), len(seen.cgm_mg_dl)
    try:
        parts = answer if isinstance(answer, list | tuple) else [answer]
        values = np.column_stack(parts).astype(np.float32)
    except (TypeError, ValueError):
        values = np.empty(0, np.float32)
    if values.ndim != 2 or len(values) != slots:
        raise InputError(
            f"The observation function '{name}' must return an array with a row for each patient, "
            f"or a tuple of such arrays, but returned {answer!r:.80}."
        )
    if not np.isfinite(values).all():
        raise InputError(f"The observation function '{name}' returned NaN or infinity. Mend it.")
    return values


def function_name(function: ObservationFunction) -> str:
    return getattr(function, "__name__", type(function).__name__)


class Probe(NamedTuple):
    """What a function does on some fixed, invented readings."""

    width: int
    histories: tuple[tuple[str, int], ...]  # Those that it asks for.
    fingerprint: list[float]  # Of its answers, so that a stored policy can tell if it has changed.


def probe(function: ObservationFunction) -> Probe:
    """Raises `InputError` if a row depends on the other patients, or on an earlier call."""
    asked = {}

    def history(slots: int, name: str, steps: int) -> Singles:
        if name not in FEATURES:
            raise InputError(f"There is no observation '{name}'. {suggest(str(name), FEATURES)}")
        asked[split_history(f"{name}[{steps}]")] = True
        return _invented(name, steps)[:slots]

    now = np.hstack([_invented(name, 1) for name in FEATURES])
    values, few = (call(function, Seen(now[:n], partial(history, n))) for n in (_PROBED, 13))
    if few.shape[1] != values.shape[1] or not np.allclose(few, values[:13], rtol=1e-3, atol=1e-4):
        raise InputError(
            f"The observation function '{function_name(function)}' gives a patient other values "
            "in another batch or call, so a trial could not repeat it. Work on each row alone, "
            "with no state and no random numbers."
        )
    fingerprint = np.cos(np.arange(_PROBED)) @ np.arcsinh(values, dtype=float)
    return Probe(values.shape[1], tuple(asked), fingerprint.tolist())


def _invented(name: str, steps: int) -> Singles:
    """Return a history of the shape (patient, step). Raw PCG64 is the same in every NumPy."""
    shares = np.random.PCG64(list(name.encode())).random_raw((steps, _PROBED)).T[:, ::-1] / 2**64
    quantiles = FEATURES[name].probed
    values = np.interp(shares, np.linspace(0, 1, len(quantiles)), quantiles)
    return (np.floor(values) if name in _WHOLE else values).astype(np.float32)


def described(function: ObservationFunction) -> dict[str, Any]:
    return {"function": function_name(function), "fingerprint": probe(function).fingerprint}


class Features(Stateful):
    """A slot forgets everything at its minute 0. Observing one minute twice changes nothing."""

    def __init__(
        self,
        terms: Sequence[str | ObservationFunction],
        profile: Profile,
        step_min: int,
        *,
        normalize: bool = False,
        has_pump: bool = True,
        long_acting_limit_u: float = 0.0,
    ) -> None:
        self._terms = [split_history(t) if isinstance(t, str) else t for t in terms]
        self._profile, self._step_min, self._normalize = profile, step_min, normalize
        probes = {term: probe(term) for term in terms if not isinstance(term, str)}
        named = [term for term in self._terms if isinstance(term, tuple)]
        self._names = list(FEATURES if probes else dict.fromkeys(name for name, _ in named))
        self._rows = np.array([list(FEATURES).index(name) for name in self._names])
        weekly = FEATURES["long_acting_u"]._replace(high=max(300, long_acting_limit_u))
        known = FEATURES | {"long_acting_u": weekly}
        self._bounds = np.array([known[name][:2] for name in self._names], dtype=float)
        peaks_min = DEFAULT_PEAK_MIN, _CARB_PEAK_MIN
        self._shares = np.array([Absorption.over(step_min, peak_min) for peak_min in peaks_min])
        self._basal_h = has_pump * step_min / 60
        self._values = aligned_zeros(_ROWS, len(profile))
        self._now = np.zeros((len(profile), len(self._names)), np.float32)
        self._last: tuple[Observation | None, Call | None] = None, None
        self._read_profile()

        self._spans: dict[str, slice] = {}  # Of `_past`, for the longest history of each feature.
        wanted = [*named, *(history for each in probes.values() for history in each.histories)]
        end = 0
        for name, steps in dict(sorted(term for term in wanted if term[1])).items():
            self._spans[name], end = slice(end, end + steps), end + steps
        self._past = np.zeros((len(profile), end), np.float32)
        self._is_plain = not (probes or end or normalize)

        self.bounds: list[Floats] = []  # For each term, in the shape (column, 2).
        for term in self._terms:
            if isinstance(term, tuple):
                ends = (-1, 1) if normalize else known[term[0]][:2]
                self.bounds.append(np.tile(ends, (max(term[1], 1), 1)))
            else:
                self.bounds.append(np.tile((-np.inf, np.inf), (probes[term].width, 1)))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_last": (None, None)}

    def _read_profile(self) -> None:
        for row, field in enumerate(fields(self._profile), _WEIGHT):
            self._values[row] = getattr(self._profile, field.name)

    def note_eaten(self, carbs_g: PerPatient) -> None:
        """Count what the agent itself has the patient eat as on board."""
        self._values[_CARB_STAGE] += carbs_g

    def observe(self, seen: Observation) -> Singles:
        """Return the shape (slot, column)."""
        if self._profile.is_scheduled:
            self._read_profile()
        has_moved = seen.minute != self._values[_MINUTE] if self._spans else None
        last, observe = self._last
        if seen is not last:
            self._last = seen, None
            _observe(*self._arguments(seen))
        else:  # An environment shows the master's own view at every step.
            if not observe:
                self._last = seen, (observe := bound(_observe, *self._arguments(seen)))
            observe()
        now = self._now.copy()
        if self._is_plain:
            return now
        for name, span in self._spans.items():
            is_amount = name in ("announced_carbs_g", "insulin_u", "long_acting_u", "glucagon_ug")
            newest = now[:, self._names.index(name)].copy()
            _remember(self._past, span.start, span.stop, newest, seen.minute, has_moved, is_amount)
        return np.hstack([self._columns(term, now) for term in self._terms], dtype=np.float32)

    def _arguments(self, seen: Observation) -> tuple[Any, ...]:
        if not isinstance(exercise := seen.announced_exercise, np.ndarray):
            exercise = np.full(len(seen.minute), float(exercise))
        settings = self._step_min, self._basal_h, self._shares
        return *seen[:8], exercise, *settings, self._values, self._rows, self._bounds, self._now

    def _columns(self, term: tuple[str, int] | ObservationFunction, now: Singles) -> Singles:
        if not isinstance(term, tuple):
            return call(term, Seen(now, self._history))
        name, steps = term
        values = self._history(name, steps) if steps else now[:, self._names.index(name), None]
        if not self._normalize:
            return values
        _, _, centre, spread, _, in_daily_doses = FEATURES[name]
        unit = np.maximum(self._profile.daily_dose_u[:, None], 1.0) if in_daily_doses else 1.0
        return np.tanh((values - centre) / np.float32(spread * unit))

    def _history(self, name: str, steps: int) -> Singles:
        span = self._spans.get(name, slice(0, 0))
        if not 0 < steps <= span.stop - span.start:
            raise InputError(
                f"An observation function asks for {steps} steps of '{name}' only at times. Ask "
                "for the same histories in every call."
            )
        return self._past[:, span.stop - steps : span.stop]


@in_place
def _remember(
    past: Singles,
    first: int,
    end: int,
    newest: Singles,
    minute: Integers,
    has_moved: Any,
    is_amount: bool,
) -> None:
    """Before a run, a level was as at its start, and an amount was 0."""
    for slot in range(len(past)):
        row = past[slot, first:end]
        if minute[slot] == 0:
            row[:] = 0.0 if is_amount else newest[slot]
        elif has_moved[slot]:
            for column in range(len(row) - 1):
                row[column] = row[column + 1]
        row[-1] = newest[slot]


@in_place
def _observe(
    reading: PerPatient,
    carbs_g: PerPatient,
    basal_u: PerPatient,
    bolus_u: PerPatient,
    long_acting_u: PerPatient,
    glucagon_ug: PerPatient,
    minute: Integers,
    minute_of_day: Integers,
    exercise: PerPatient,
    step_min: int,
    basal_h: float,
    shares: Floats,
    values: Floats,
    chosen: Integers,
    bounds: Floats,
    observation: Singles,
) -> None:
    slots, per_min, read_minute = len(minute), 1 / step_min, values[_MINUTE]
    previous, held, trend = values[_PREVIOUS], values[_CGM], values[_TREND]
    for slot in range(slots):
        is_first = minute[slot] == 0
        slope = (reading[slot] - previous[slot]) * per_min
        slope = select(is_first | math.isnan(slope), 0.0, slope)
        trend[slot] = select(is_first | (minute[slot] != read_minute[slot]), slope, trend[slot])
        older = select(is_first, BEFORE_ANY_READING_MG_DL, held[slot])
        held[slot] = select(math.isnan(reading[slot]), older, reading[slot])

    clipped = values[_CLIPPED]
    for column in range(len(chosen)):
        feature, low, high = chosen[column], bounds[column, 0], bounds[column, 1]
        source = values[feature]
        if feature == _MISSED:
            for slot in range(slots):
                source[slot] = select(math.isnan(reading[slot]), 1.0, 0.0)
        elif feature == _INSULIN:
            for slot in range(slots):
                source[slot] = basal_u[slot] + bolus_u[slot]
        elif feature == _CLOCK:
            for slot in range(slots):
                source[slot] = np.int32(minute_of_day[slot])
        elif feature in (_INSULIN_ON_BOARD, _CARBS_ON_BOARD):
            is_food = feature == _CARBS_ON_BOARD
            own, row = shares[int(is_food)], _CARB_STAGE if is_food else _INSULIN_STAGE
            first, second, kinetics = values[row], values[row + 1], (own[0], own[1], own[2], own[3])
            for slot in range(slots):
                if minute[slot] == 0:
                    first[slot] = second[slot] = 0.0
                elif minute[slot] == read_minute[slot]:
                    continue
                else:
                    extra_u = basal_u[slot] - basal_h * values[_BASAL, slot]
                    given = (0.0, 0.0) if is_food else (bolus_u[slot], extra_u)
                    first[slot], second[slot] = absorb(kinetics, first[slot], second[slot], *given)
                first[slot] += is_food * carbs_g[slot]  # A meal is announced as it begins.
                source[slot] = first[slot] + second[slot]
        elif feature == _CARBS:
            source = carbs_g
        elif feature == _LONG_ACTING:
            source = long_acting_u
        elif feature == _GLUCAGON:
            source = glucagon_ug
        elif feature == _EXERCISE:
            for slot in range(slots):
                source[slot] = exercise[slot]
        for slot in range(slots):
            clipped[slot] = clip(source[slot], low, high)
        for slot in range(slots):  # Only this loop cannot be vectorised.
            observation[slot, column] = clipped[slot]
    for slot in range(slots):
        previous[slot], read_minute[slot] = reading[slot], np.int32(minute[slot])
