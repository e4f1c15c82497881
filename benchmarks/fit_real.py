"""Fits everyone in the T1D-UOM data set: python benchmarks/fit_real.py FOLDER [MODEL].

The data is by Alsuhaymi et al. (2025), doi:10.5281/zenodo.15169263, under CC BY 4.0. FOLDER is an
unpacked copy. Each person's last 14 days with readings, meals and insulin are fitted.
"""

import sys
import tempfile
from pathlib import Path

import pandas as pd

from cosim.errors import InputError
from cosim.fitting.fit import fit_record
from cosim.models.catalog import load_model
from cosim.records.load import read_record

KINDS = ("Glucose", "Nutrition", "Bolus", "Basal")


def plain_table(paths: list[Path]) -> pd.DataFrame:
    """Return one person's four files as one table, over the time that all of them cover."""
    glucose, meals, boluses, basal = parts = [pd.read_csv(path, index_col=0) for path in paths]
    for part in parts:
        part.index = pd.to_datetime(part.index, dayfirst=True, format="mixed")
    is_long_acting = basal["insulin_kind"] == "L"
    columns = {
        "glucose": glucose["value"],
        "carbs": meals["carbs_g"],
        "bolus": boluses["bolus_dose"],
        "basal": basal["basal_dose"][~is_long_acting],
        "long_acting": basal["basal_dose"][is_long_acting],
    }
    table = pd.concat(values.dropna().to_frame(name) for name, values in columns.items())
    first, last = max(part.index.min() for part in parts), min(part.index.max() for part in parts)
    return table[(table.index >= first) & (table.index <= last)].sort_index()


def main(folder: str, model: str = "uva-padova") -> None:
    results = {}
    for person in sorted(path.stem[-4:] for path in Path(folder).rglob("UoMGlucose*.csv")):
        paths = [path for kind in KINDS for path in Path(folder).rglob(f"UoM{kind}{person}.csv")]
        if len(paths) < len(KINDS):
            continue
        with tempfile.TemporaryDirectory() as scratch:
            plain_table(paths).to_csv(path := Path(scratch) / "record.csv", index_label="time")
            try:
                fit = fit_record(read_record(path), load_model(model), members=1)
            except InputError as error:
                print(person, error)
                continue
        results[person] = {
            "days": fit.history.days,
            "long_acting_u_day": fit.history.insulin.long_acting_u_day,
            "rmse": fit.rmse_mg_dl,
            "left_out_rmse": fit.check and fit.check.rmse_mg_dl,
            "flat_line_rmse": fit.check and fit.check.naive_rmse_mg_dl,
        } | fit.noise._asdict()
    table = pd.DataFrame(results, dtype=float).T
    print(pd.concat([table, table.quantile([0.5])]).round(2).to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])
