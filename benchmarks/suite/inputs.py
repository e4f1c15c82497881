"""Input files for the rows that read one. Each is written once, into the current folder."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

from cosim.master.setup import Setup
from cosim.traces import Traces
from pycontrol.trials.evaluate import evaluate


def traces(days: float, cohort: str = "adult#001", repeats: int = 1) -> Traces:
    world = Setup(cohort=cohort, days=days).resolve()
    kept = evaluate(world, "basal-bolus", repeats=repeats, keep_traces=True).traces
    assert kept
    return kept


def export(kind: str, days: int) -> Path:
    """Return a simulated person's record: `kind` is a layout and its suffix, as "plain.csv"."""
    path = Path(f"{days}-{kind}").absolute()
    if path.exists():
        return path
    lived = {name: values[:, 0] for name, values in traces(days).signals.items()}
    times = pd.date_range("2024-03-04", periods=288 * days, freq="5min")
    glucose, carbs_g, bolus_u = lived["cgm_mg_dl"], lived["carbs_g"], lived["bolus_u"]
    if kind == "nightscout.json":
        stamps = times.as_unit("ms").astype("int64")
        readings = zip(stamps.tolist(), glucose.tolist(), strict=True)
        entries = [{"type": "sgv", "date": t, "sgv": g} for t, g in readings if np.isfinite(g)]
        path.write_text(json.dumps(entries))
        return path
    if kind == "tidepool.json":
        fields = {
            "cbg": ("value", glucose, {"units": "mg/dL"}),
            "basal": ("rate", 12 * lived["basal_u"], {"duration": 300_000}),
            "bolus": ("normal", bolus_u, {}),
            "wizard": ("carbInput", carbs_g, {}),
        }
        stamps = times.strftime("%Y-%m-%dT%H:%M:%SZ")
        entries = [
            {"type": name, "time": stamp, "timezoneOffset": 0, key: value, **rest}
            for name, (key, values, rest) in fields.items()
            for stamp, value in zip(stamps, values.tolist(), strict=True)
            if value > 0
        ]
        path.write_text(json.dumps(entries))
        return path
    columns = {
        "carelink.csv": {
            "Index": range(len(times)),
            "Date": times.strftime("%Y/%m/%d"),
            "Time": times.strftime("%H:%M:%S"),
            "Basal Rate (U/h)": 12 * lived["basal_u"],
            "Bolus Volume Delivered (U)": np.where(bolus_u > 0, bolus_u, np.nan),
            "BWZ Carb Input (grams)": np.where(carbs_g > 0, carbs_g, np.nan),
            "Sensor Glucose (mg/dL)": glucose,
        },
        "plain.csv": {
            "time": times,
            "glucose": glucose,
            "carbs": carbs_g,
            "bolus": bolus_u,
            "basal": 12 * lived["basal_u"],
        },
        "clarity.csv": {
            "Index": range(len(times)),
            "Timestamp (YYYY-MM-DDThh:mm:ss)": times.strftime("%Y-%m-%dT%H:%M:%S"),
            "Event Type": "EGV",
            "Glucose Value (mg/dL)": glucose,
        },
        "libreview.csv": {
            "Device": "FreeStyle Libre 3",
            "Serial Number": "0",
            "Device Timestamp": times.strftime("%m-%d-%Y %I:%M %p"),
            "Record Type": 0,
            "Historic Glucose mg/dL": glucose,
        },
    }
    pd.DataFrame(columns[kind]).to_csv(path, index=False)
    return path


def people(days: int, count: int) -> None:
    """Write one table of many people."""
    one = pd.read_csv(export("plain.csv", days), usecols=["time", "glucose"])
    table = pd.concat(one.assign(id=f"S{number}") for number in range(count))
    table.to_csv(f"{count}-people.csv", index=False)


def from_manual(page: str, *names: str) -> list[Path]:
    """Return files that a page of the manual shows."""
    text = (Path(__file__).parents[2] / "docs" / page).read_text()
    for name in names:
        Path(name).write_text(text.partition(f'title="{name}"\n')[2].partition("```")[0])
    return [Path(name).absolute() for name in names]


def doses(days: int) -> Path:
    """Return a table for `simulate`, with a meal and more insulin every eight hours."""
    minutes = np.add.outer(np.arange(0, 1440 * days, 480), [0, 10]).ravel()
    minutes = np.append(minutes, 1440 * days)
    eating = minutes % 480 == 0
    table = {"minute": minutes, "insulin_u_min": 0.015 + 0.2 * eating, "carbs_g_min": 4 * eating}
    path = Path(f"{days}-doses.csv").absolute()
    pd.DataFrame(table).to_csv(path, index=False)
    return path


def system() -> Path:
    """Return the closed loop of a patient, a sensor, `pid` and a pump as an SSP package."""
    from pycontrol.export.study import export_study

    if not (path := Path("loop.ssp").absolute()).exists():
        export_study(None, path, patient="adult#001", controllers=["pid"])
    return path
