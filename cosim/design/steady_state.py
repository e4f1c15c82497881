"""A plant's derivatives, and the steady state at which they are taken."""

from collections.abc import Mapping, Sequence

import numpy as np

from cosim.arrays import Floats
from cosim.design.plant import GLUCOSE, Plant, is_number, leaf_of
from cosim.engines.lockstep.kernel import MOST_ROUNDS
from cosim.equations.expression import Node, evaluator
from cosim.equations.loops import differentiate
from cosim.errors import InputError
from cosim.traces import HIGHEST_MG_DL, LOWEST_MG_DL

Point = dict[str, float]  # A value for each name in a plant's trees.

_NUDGE = 1e-9  # Relative. Far above round-off, and far below any curvature.
_STILL_PER_MIN = 1e-13  # Relative.
_STEPS_MIN = np.geomspace(1, 1e9, 80)
_INSULIN = leaf_of("insulin")


class Jacobian:
    """The exact derivatives of `trees` by `names`.

    At a kink, as of `max`, it is the mean of the slopes on the two sides. For a name that is
    exactly 0, such as a dose or an empty pool, it is the slope on the way up.
    """

    def __init__(self, trees: Sequence[Node], names: Sequence[str]) -> None:
        self._names, self._rows = names, len(trees)
        self._columns = [evaluator(differentiate(trees, each)) for each in names]

    def __call__(self, point: Mapping[str, float]) -> Floats:
        matrix = np.empty((self._rows, len(self._names)))
        for column, each, evaluate in zip(matrix.T, self._names, self._columns, strict=True):
            x = point[each]
            sides = x + _NUDGE * (abs(x) + 1e-3) * np.array([1, -1 if x else 1])
            column[:] = [np.mean(slope) for slope in evaluate({**point, each: sides})]
        return matrix


def steady_state(plant: Plant, glucose_mg_dl: float | None = None) -> Point:
    """Return where the plant rests on its basal insulin, or on that which holds this glucose."""
    search = _Search(plant)
    point = {**plant.start, **{leaf_of(port): level for port, level in plant.rests.items()}}
    if plant.knows_basal:
        on = f"on {60 * point[_INSULIN]:.3g} U/h of insulin"
        point = search.rest(point, on)
        if glucose_mg_dl is None and not _is_livable(glucose := search.glucose(point)):
            raise InputError(
                f"{search.who} comes to rest at {glucose:.0f} mg/dL {on}, where no model holds. "
                "Give a `glucose_mg_dl` to hold."
            )
        if glucose_mg_dl is None:
            return point
    start_mg_dl = search.glucose(point)
    wanted_mg_dl = start_mg_dl if glucose_mg_dl is None else glucose_mg_dl
    if not _is_livable(wanted_mg_dl):
        raise InputError(
            f"Glucose cannot be held at {wanted_mg_dl!r}. Give a `glucose_mg_dl` from "
            f"{LOWEST_MG_DL:g} to {HIGHEST_MG_DL:g}, in mg/dL."
        )
    for stage_mg_dl in np.linspace(start_mg_dl, wanted_mg_dl, 5)[1:]:
        point = search.rest(point, f"at {wanted_mg_dl:g} mg/dL", stage_mg_dl)
    if point[_INSULIN] < -1e-12:
        raise InputError(
            f"{search.who} rests below {wanted_mg_dl:g} mg/dL even without insulin. "
            "Give a lower `glucose_mg_dl`."
        )
    return point


def _is_livable(glucose_mg_dl: object) -> bool:
    return is_number(glucose_mg_dl) and LOWEST_MG_DL <= glucose_mg_dl <= HIGHEST_MG_DL


class _Search:
    """Implicit Euler steps that grow until they are Newton's.

    Unlike Newton's method alone, they follow the model to its own rest, and mind no state that
    stays wherever it is put.
    """

    def __init__(self, plant: Plant) -> None:
        system, patients = plant.system, plant.patients
        self.who = f"Patient '{patients.names[0]}' of {patients.model.name}"
        self._names = [*system.slopes, _INSULIN]
        trees = [*system.slopes.values(), system.variables[GLUCOSE]]
        self._evaluate, self._jacobian = evaluator(trees), Jacobian(trees, self._names)
        self._changes = [
            (each, evaluator(each.values())) for each in (system.updates, system.guesses)
        ]

    def glucose(self, point: Point) -> float:
        return float(self._evaluate(point)[-1])

    def rest(self, point: Point, where: str, glucose_mg_dl: float | None = None) -> Point:
        """With a glucose to hold, insulin is one more unknown."""
        count = len(self._names) - (glucose_mg_dl is None)
        names, is_state = self._names[:count], np.arange(count) < len(self._names) - 1
        scales = np.abs([point[each] for each in names]) + 1e-3
        # Insulin acts late, so glucose cannot be pinned over a short step.
        for step_min in _STEPS_MIN if glucose_mg_dl is None else _STEPS_MIN[_STEPS_MIN > 1e3]:
            point = self._after_events(point)
            gaps = np.array(self._evaluate(point), dtype=float)
            gaps[-1] -= glucose_mg_dl or 0
            x = np.array([point[each] for each in names])
            sizes = np.where(is_state, np.maximum(scales, np.abs(x).clip(max=1e6)), 1e4)
            jacobian = self._jacobian(point)[:count, :count]
            round_off = (
                1e-15 * np.nan_to_num(np.abs(jacobian), posinf=0) @ np.minimum(sizes, np.abs(x))
            )
            if (np.abs(gaps[:count]) <= _STILL_PER_MIN * sizes + round_off).all():
                return point
            matrix = np.diag(is_state / step_min) - jacobian
            if not np.isfinite(matrix).all() or not np.linalg.slogdet(matrix)[0]:
                break
            point = point | dict(zip(names, x + np.linalg.solve(matrix, gaps[:count]), strict=True))
        moving = [*self._names[:-1], GLUCOSE][int(np.argmax(np.abs(gaps[:count]) / sizes))]
        raise InputError(
            f"{self.who} has no steady state {where}: {moving} does not settle. Choose another "
            "`glucose_mg_dl` or `at`, or outputs that do not depend on it."
        )

    def _after_events(self, point: Point) -> Point:
        for change, evaluate in self._changes:
            for _ in range(MOST_ROUNDS):
                new = dict(zip(change, map(float, evaluate(point)), strict=True))
                if np.allclose([*new.values()], [point[s] for s in new], 1e-14, 0, equal_nan=True):
                    break
                point = point | new
        return point
