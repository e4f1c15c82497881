"""Differences between controllers that dosed the same patients on the same days."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from cosim.arrays import Floats


class Estimate(NamedTuple):
    """A mean with its 95% t interval, which is NaN for fewer than two values."""

    mean: float
    low: float
    high: float
    n: int


def estimate(values: Floats) -> Estimate:
    from scipy.special import stdtrit

    values = values[~np.isnan(values)]
    n = len(values)
    mean = float(values.mean()) if n else np.nan
    margin = float(stdtrit(n - 1, 0.975) * values.std(ddof=1) / n**0.5) if n > 1 else np.nan
    return Estimate(mean, mean - margin, mean + margin, n)


def independent_values(runs: pd.DataFrame, metrics: Sequence[str]) -> pd.DataFrame:
    """Return one row per patient: repeats of one patient are not independent, so they are averaged.

    A trial of a single patient can only speak of that patient, and keeps a row per repeat.
    """
    by_patient = runs.groupby("patient", sort=False, observed=True)[list(metrics)].mean()
    return by_patient if len(by_patient) > 1 else runs[list(metrics)]


def paired_differences(
    runs: pd.DataFrame, baseline: pd.DataFrame, metrics: Sequence[str]
) -> dict[str, Estimate]:
    """Estimate `runs` minus `baseline`, over the patients and repeats that both have."""
    keys = ["patient", "repeat"]
    pairs = runs[[*keys, *metrics]].merge(baseline[[*keys, *metrics]], on=keys, validate="1:1")
    differences = pd.DataFrame({name: pairs[f"{name}_x"] - pairs[f"{name}_y"] for name in metrics})
    values = independent_values(differences.assign(patient=pairs["patient"]), metrics)
    return {name: estimate(values[name].to_numpy(dtype=np.float64)) for name in metrics}
