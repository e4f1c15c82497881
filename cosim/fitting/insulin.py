"""A record's insulin minute by minute, whether it came from a pump, from pens or as one total."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from cosim.arrays import Floats, Integers
from cosim.errors import InputError
from cosim.scenarios.scenario import DAY_MIN

_LEAST_BASAL_U_H = 0.045  # A mean below this is a rate in U/min under the wrong name.
_LEAST_BASAL_SHARE = 0.12
_LARGEST_DOSE_U = 300
_TOTALS_PER_DAY = 48  # More doses than this are a pump's total delivery, row by row.
_LEVEL_MIN = 65  # The span over which the basal level under a bolus is judged.
_SMALLEST_BOLUS_U = 0.25  # Above twice that level.
_BOLUS_RATE_FACTOR, _BOLUS_RATE_U_H = 6, 3.0  # A rate so far above the usual one is a bolus.
_DEPOT_LEFT = 0.4  # Of a daily dose of glargine, under the skin when the next is due.


@dataclass(frozen=True)
class Insulin:
    """Each array has one entry a minute."""

    basal_u_h: Floats | None  # None if nothing says how the person covers their basal need.
    bolus_u: Floats
    long_acting_u: Floats  # Minute 0 also holds what earlier doses have left under the skin.
    long_acting_u_day: float

    @property
    def is_recorded(self) -> bool:
        basal = self.basal_u_h is not None and self.basal_u_h.any()
        return bool(basal or self.bolus_u.any() or self.long_acting_u.any())


def insulin_of(
    minutes: int,
    rates_u_h: "pd.Series[float]",
    boluses_u: "pd.Series[float]",
    long_acting_u: "pd.Series[float]",
    reading_minute: Integers,
) -> tuple[Insulin, list[str]]:
    """Return the insulin, and notes on what was assumed. The series are indexed by minute."""
    notes = []
    bolus_u, depot_u = (
        np.bincount(doses.index.to_numpy(), doses.to_numpy(), minutes).astype(float)
        for doses in (boluses_u, long_acting_u)
    )
    if (largest_u := max(bolus_u.max(), depot_u.max())) > _LARGEST_DOSE_U:
        raise InputError(
            f"The record has a dose of {largest_u:,.0f} U, and the limit is {_LARGEST_DOSE_U} U. "
            "Correct it, and give insulin in units."
        )
    in_force = np.searchsorted(rates_u_h.index.to_numpy(), np.arange(minutes), "right")
    basal_u_h = np.append(np.nan, rates_u_h.to_numpy())[in_force]
    if not (basal_u_h > 0).any() and len(boluses_u) > _TOTALS_PER_DAY * minutes / DAY_MIN:
        basal_u_h, bolus_u = _parted(bolus_u, reading_minute)
        notes.append("The insulin column is taken as all that was delivered, basal and bolus.")

    if (basal_u_h > 0).any():
        usual_u_h = np.nanmedian(basal_u_h)
        is_bolus = basal_u_h > _BOLUS_RATE_FACTOR * usual_u_h + _BOLUS_RATE_U_H
        bolus_u[is_bolus] += (basal_u_h[is_bolus] - usual_u_h) / 60
        basal_u_h[is_bolus] = usual_u_h

    daily_u = _daily_u(depot_u)
    if daily_u:
        depot_u[0] += daily_u * (_DEPOT_LEFT + min(np.flatnonzero(depot_u)[0] / DAY_MIN, 1))
        notes.append(f"Long-acting insulin is taken as glargine, {daily_u:.3g} U a day before too.")
    if (basal_u_h > 0).any():
        if (unknown := np.isnan(basal_u_h)).any():
            basal_u_h[unknown] = basal_u_h[~unknown].mean()
        if unknown.sum() >= 60:
            notes.append(f"The mean basal rate fills {unknown.sum() / 60:.0f} h without a record.")
        notes += [] if daily_u else _check_unit(basal_u_h, bolus_u)
    elif daily_u:
        basal_u_h = np.zeros(minutes)
    else:
        notes.append(
            "No basal or long-acting insulin is recorded. Each member gets the constant rate that "
            "holds its fasting glucose, so the basal need is the population's, not this person's. "
            "For a pump, give the rate with --basal."
        )
        return Insulin(None, bolus_u, depot_u, 0.0), notes
    return Insulin(basal_u_h, bolus_u, depot_u, daily_u), notes


def _parted(total_u: Floats, reading_minute: Integers) -> tuple[Floats, Floats]:
    """Return the basal rate and the boluses in a total. Without any row, the rate is NaN."""
    given = np.flatnonzero(total_u)
    period_min = int(np.median(np.diff(given)))
    # A reading far from any dose marks a row on which nothing was delivered.
    after = np.searchsorted(given, reading_minute)
    padded = np.concatenate(([-DAY_MIN], given, [len(total_u) + DAY_MIN]))
    apart = np.minimum(reading_minute - padded[after], padded[after + 1] - reading_minute)
    rows = np.union1d(given, reading_minute[apart >= period_min])
    amounts_u = total_u[rows]
    window = max(3, _LEVEL_MIN // period_min)
    level_u = pd.Series(amounts_u).rolling(window, center=True, min_periods=1).median().to_numpy()
    basal_u = np.where(amounts_u > 2 * level_u + _SMALLEST_BOLUS_U, level_u, amounts_u)

    bolus_u, basal_u_h = np.zeros(len(total_u)), np.full(len(total_u), np.nan)
    bolus_u[rows] = amounts_u - basal_u
    steps = np.diff(rows, append=rows[-1] + period_min)
    spans = np.where(steps < 2 * period_min, steps, period_min)
    for row, span, amount_u in zip(rows, spans, basal_u, strict=True):
        basal_u_h[row : row + span] = amount_u * 60 / span
    return basal_u_h, bolus_u


def _daily_u(long_acting_u: Floats) -> float:
    """Return the usual daily total, for one injection a day or for several."""
    given = np.flatnonzero(long_acting_u)
    if len(given) < 2:
        return float(long_acting_u.sum())
    per_day = max(1, round(DAY_MIN / np.median(np.diff(given))))
    return float(np.median(np.convolve(long_acting_u[given], np.ones(per_day), "valid")))


def _check_unit(basal_u_h: Floats, bolus_u: Floats) -> list[str]:
    remedy = "If the column is in U/min, name it basal_u_min; if in U per row, basal_u."
    if basal_u_h.mean() < _LEAST_BASAL_U_H:
        raise InputError(
            f"The mean basal rate is {basal_u_h.mean():.2g} U/h, too little to be right. {remedy}"
        )
    share = basal_u_h.sum() / (basal_u_h.sum() + 60 * bolus_u.sum())
    note = f"Basal insulin is only {share:.0%} of all. {remedy}"
    return [note] if share < _LEAST_BASAL_SHARE else []
