"""The few numbers that a trial ends with."""

import pandas as pd

_HEADINGS = {
    "tir": "TIR %",
    "tbr70": "<70 %",
    "tbr54": "<54 %",
    "tar180": ">180 %",
    "tar250": ">250 %",
    "mean_mg_dl": "mg/dL",
    "cv": "CV %",
}


def summarise(outcomes: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each model and controller: its runs, their means, and how many failed."""
    arms = outcomes.groupby(["model", "controller"], sort=False, observed=True)
    columns = {name: (name, "mean") for name in _HEADINGS}
    return arms.agg(runs=("failed", "size"), **columns, failed=("failed", "sum")).reset_index()


def summary_text(summary: pd.DataFrame) -> str:
    labels = ["model", "controller"] if summary["model"].nunique() > 1 else ["controller"]
    columns = []
    for name in labels:
        cells = [name, *summary[name]]
        columns.append([cell.ljust(max(map(len, cells))) for cell in cells])
    for name in ("runs", *_HEADINGS, "failed"):
        style = ".1f" if name in _HEADINGS else ","
        cells = [_HEADINGS.get(name, name), *(format(value, style) for value in summary[name])]
        columns.append([cell.rjust(max(map(len, cells))) for cell in cells])
    return "\n".join("  ".join(row) for row in zip(*columns, strict=True))
