"""A cohort at a glance: the range and unit of each value, and where the values come from."""

from dataclasses import asdict

import numpy as np
import pandas as pd

from cosim.cohorts.cohort import Cohort
from cosim.cohorts.populations import origins_of
from cosim.models.model import Model

_PROFILE_UNITS = {
    "weight_kg": "kg",
    "basal_u_h": "U/h",
    "carb_ratio_g_u": "g/U",
    "correction_mg_dl_u": "mg/dL/U",
    "daily_dose_u": "U",
}


def summarise_cohort(model: Model, cohort: Cohort) -> pd.DataFrame:
    """Return a row for each profile field and model parameter, defaults included."""
    columns = {name: (_PROFILE_UNITS[name], v, "") for name, v in asdict(cohort.profile).items()}
    for name, about in model.parameters.items():
        values = cohort.parameters.get(name, about.default)
        columns[name] = (about.unit, values, about.description)
    return pd.DataFrame(
        [
            (unit, *np.percentile(values, [0, 50, 100]), text)
            for unit, values, text in columns.values()
        ],
        index=list(columns),
        columns=["unit", "least", "median", "most", "description"],
    )


def describe_cohort(model: Model, cohort: Cohort) -> str:
    names = ", ".join(cohort.names[:3]) + (", ..." if len(cohort) > 3 else "")
    lines = [f"{len(cohort):,} patient{'s' * (len(cohort) > 1)} of {model.name}: {names}"]
    for origin in origins_of(model, cohort):
        lines += [f"Source: {origin.source}", f"Licence: {origin.licence}"]
    table = summarise_cohort(model, cohort)
    numbers = table.drop(columns="description").to_string(float_format="{:.4g}".format)
    rows = zip(numbers.splitlines(), ["", *table["description"]], strict=True)
    return "\n".join([*lines, "", *(f"{row}  {text}".rstrip() for row, text in rows)])
