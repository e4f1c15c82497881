"""Reads patients from a table laid out like simglucose's `vpatient_params.csv`."""

from pathlib import Path

import numpy as np
import pandas as pd

from cosim.cohorts.start import start_values
from cosim.engines.protocol import Patients
from cosim.errors import InputError
from cosim.files.grid import read_grid
from cosim.files.tables import read_table
from cosim.models.model import Model

_MARKS = ("Name", "BW", "Gb", "u2ss", "Vm0", "kp1")
_PMOL_PER_U = 6000


def is_simglucose_table(path: Path) -> bool:
    return any(set(_MARKS) <= set(row) for _, row in read_grid(path).head())


def read_simglucose_table(model: Model, path: Path) -> pd.DataFrame:
    """Return the table under our column names.

    simglucose stores values that follow from others. Our model computes those, so a row in which
    they disagree would be another patient here, and is refused.
    """
    if model.family != "uva-padova":
        raise InputError(f"{path} holds simglucose's patients. Use it with --model uva-padova.")
    shared = [name for name in model.parameters if name != "weight"]
    table = read_table(path, _MARKS, shared, text=["Name"], others="keep")
    ours = table[[name for name in shared if name in table]]
    ours = ours.assign(weight=table["BW"], fastingGlucose=table["Gb"])
    ours = ours[[name for name in ours.columns if name in model.parameters]]
    parameters = {name: ours[name].to_numpy(float) for name in ours.columns}
    patients = Patients(model, tuple(table["Name"]), parameters)
    computed = start_values(patients, ["Vm0", "kp1", "basalRate"])
    computed["u2ss"] = computed.pop("basalRate") * _PMOL_PER_U / 60 / table["BW"].to_numpy()
    for name, values in computed.items():
        if (differs := ~np.isclose(values, table[name], rtol=1e-3)).any():
            row = int(differs.argmax())
            raise InputError(
                f"{path}, line {table.index[row]}, column '{name}': {table[name].iloc[row]:g} is "
                f"not in balance with the row's Gb, Ib and EGPb, which give {values[row]:g}. "
                "Correct it or them."
            )
    return ours.assign(patient=table["Name"])
