"""Gives the doses in a table again, as they were or scaled."""

from collections.abc import Sequence
from copy import copy
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from cosim.arrays import Floats, Integers, PerPatient
from cosim.clock import DAY_MIN
from cosim.errors import InputError
from cosim.files.tables import read_table
from cosim.scenarios.scenario import MOST_DAYS
from pycontrol.plugins.options import Factor
from pycontrol.protocol import Conditions, Dose, Needs, Observation, Profile

_COLUMNS = ("basal_u_h", "bolus_u", "long_acting_u", "correction_u")
_RULE = ("u_per_mg_dl", "reading_mg_dl")


class State(NamedTuple):
    profile_u_h: PerPatient
    step_min: int
    steps: Floats  # (step, column), list after list. A list's last row holds from its end on.
    first: Integers  # Where each patient's list begins.
    last: Integers  # Its last step.


class Recorded:
    """Replays the doses of a table, whatever glucose does.

    The table has `minute` and any of `basal_u_h`, `bolus_u` and `long_acting_u`. A rate holds until
    the next; before the first, the profile's applies. `basal_scale` also scales long-acting doses.
    With a column `patient`, each patient gets their own rows.

    A `correction_u` is a bolus too. But in a twin's replay the person gives it, if the high comes,
    and a bolus changes by `u_per_mg_dl` as the reading differs from its `reading_mg_dl`.
    """

    def __init__(
        self,
        file: str | Path,
        /,
        *,
        basal_scale: Factor = 1.0,
        bolus_scale: Factor = 1.0,
        folder: Path = Path(),
    ) -> None:
        doses = folder / Path(file).expanduser()
        table = read_table(doses, ["minute"], ["patient", *_COLUMNS, *_RULE], others="remarks")
        if set(_COLUMNS).isdisjoint(table.columns):
            raise InputError(f"{doses} has no doses. Add one of: {', '.join(_COLUMNS)}.")
        names = table.get("patient", pd.Series("", table.index))
        table = table.reindex(columns=["minute", *_COLUMNS, *_RULE])
        wrong = (table < 0).any(axis=1) | (table["minute"] > MOST_DAYS * DAY_MIN)
        if wrong.any():
            raise InputError(
                f"{doses}, line {wrong.idxmax()}: nothing may be negative, and the last minute is "
                f"{MOST_DAYS * DAY_MIN:,}. Correct it."
            )
        table[_RULE[0]] *= table[_RULE[1]].notna()
        table[_RULE[1]] *= table[_RULE[0]]  # In U, so that the rows of one step add up.
        by_name = table.sort_values("minute", kind="stable").groupby(names.str.lower())
        for _, rows in by_name:
            _check_rates(rows, doses)
        self._lists = {name: rows.to_numpy() for name, rows in by_name}
        self._path, self._patients, self._scales = doses, [""], (basal_scale, bolus_scale)
        self._is_replay = False
        self.needs = Needs(
            therapy="pump",
            ports=("longActing",) if (table["long_acting_u"] > 0).any() else (),
            patients=tuple(filter(None, names.unique())),
        )

    @property
    def follows_run_clock(self) -> bool:
        """A twin's doses belong to its meals, which do not start again after a run-in."""
        return self._is_replay

    def for_patients(self, names: Sequence[str]) -> Self:
        """Return a copy that gives each slot the rows of the patient named for it."""
        own = copy(self)
        own._patients = [name.lower() for name in names]
        return own

    def suited_to(self, conditions: Conditions) -> Self:
        own = copy(self)
        own._is_replay = conditions.is_replay
        return own

    def start(self, profile: Profile, step_min: int) -> State:
        names, places = np.unique(self._patients, return_inverse=True)
        if unnamed := [name for name in names if name not in self._lists]:
            raise InputError(
                f"{self._path}, column 'patient': there is no row for "
                f"'{unnamed[0] or 'a patient without a name'}'. Add some, or remove the column."
            )
        lists = [_by_step(self._lists[name], step_min) for name in names]
        sizes = np.array([len(steps) for steps in lists])
        first, last = (np.cumsum(sizes) - sizes)[places], sizes[places] - 1
        return State(profile.basal_u_h, step_min, np.concatenate(lists), first, last)

    def step(self, state: State, observation: Observation) -> tuple[State, Dose]:
        step = state.first + np.minimum(observation.minute // state.step_min, state.last)
        rate_u_h, bolus_u, long_acting_u, correction_u, slope, then_u = state.steps[step].T
        basal_scale, bolus_scale = self._scales
        if self._is_replay:
            change_u = np.nan_to_num(slope * observation.cgm_mg_dl - then_u)
            bolus_u = np.maximum(bolus_u + change_u, 0.0)
        else:
            bolus_u = bolus_u + correction_u
        rate_u_h = np.where(np.isnan(rate_u_h), state.profile_u_h, rate_u_h)
        return state, Dose(
            basal_scale * rate_u_h, bolus_scale * bolus_u, basal_scale * long_acting_u
        )


def _check_rates(rows: pd.DataFrame, path: Path) -> None:
    """Refuse what could be read in two ways in one patient's rows, which are sorted."""
    rates = rows.dropna(subset="basal_u_h").drop_duplicates(["minute", "basal_u_h"])
    if (twice := rates["minute"].duplicated()).any():
        raise InputError(
            f"{path}, line {twice.idxmax()}, column 'basal_u_h': that minute has another rate "
            "already. Keep one of them."
        )
    is_dose = (rows[list(_COLUMNS[1:])] > 0).any(axis=1)
    stops = is_dose & (rows["basal_u_h"].ffill().shift() > 0)
    if stops.any() and (rows["basal_u_h"][is_dose] == 0).all():
        raise InputError(
            f"{path}, line {stops.idxmax()}, column 'basal_u_h': every dose has a rate of 0 beside "
            "it, which would stop the pump. Empty those cells, or give a stop a row of its own."
        )


def _by_step(rows: Floats, step_min: int) -> Floats:
    minute, basal_u_h, *amounts_u = rows.T
    # A dose moves to the nearest decision, so that on average it is neither early nor late.
    step = np.floor(minute / step_min + 0.5).astype(np.int64)
    n_steps, has_rate = step[-1] + 2, ~np.isnan(basal_u_h)
    in_force = np.searchsorted(minute[has_rate], np.arange(n_steps * step_min), "right")
    rate_u_h = np.append(np.nan, basal_u_h[has_rate])[in_force].reshape(n_steps, -1).mean(axis=1)
    totals_u = (np.bincount(step, np.nan_to_num(each), n_steps) for each in amounts_u)
    return np.column_stack([rate_u_h, *totals_u])
