"""How well twins predict a change of therapy: python benchmarks/fit.py CASE [COUNT] [SEED].

Hidden `people` live 14 days. The fit gets a table of what each would have logged, without the
weight, and the study that it writes is run. The truth is the same person on the same days under
the changed therapy. Both are scored on the CGM. A twin that fails its checks counts as a miss.
"""

import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

import glucofmu
from cosim.master.master import Master
from cosim.master.setup import Setup
from cosim.reports.sections import member_interval
from pycontrol.plugins.arm import make_arm, run_to_end

BASAL = {"basal +20%": 1.2, "basal -20%": 0.8}
OUTCOMES = ["tir", "tbr70"]
LOGGED = {
    "glucose": "cgm_mg_dl",
    "carbs": "announced_carbs_g",
    "bolus": "known_bolus_u",  # What the pump believes that it gave.
    "basal_u": "known_basal_u",
}


class Case(NamedTuple):
    model: str = "uva-padova"  # The hidden people's. The twins always have the default.
    worn: str = "basal-bolus"
    other: str = "hybrid"


CASES = {
    "people": Case(),
    "hovorka": Case("hovorka"),
    "loop": Case(worn="hybrid", other="basal-bolus"),
}


def changes(outcomes: pd.DataFrame, baseline: str) -> pd.DataFrame:
    by_arm = outcomes.set_index(["controller", "patient"])[OUTCOMES]
    return by_arm.drop(baseline, level="controller").sub(by_arm.loc[baseline], level="patient")


def measure(case: Case, log: pd.DataFrame, truth: pd.DataFrame, folder: Path) -> list[Any]:
    log.to_csv(folder / "record.csv", index=False)
    began_s = time.process_time()
    fit = glucofmu.fit(folder / "record.csv", out=folder / "me.csv")
    about = {"cpu_s": time.process_time() - began_s, "refused": not fit.check.passes}
    found = None
    if fit.check.passes:
        doses = f"recorded:{folder / 'me.doses.csv'}"
        arms = [{"use": doses, "name": "recorded"}, case.other]
        for name in truth.index.intersection(list(BASAL)):
            arms.append({"use": doses, "name": name, "options": {"basal_scale": BASAL[name]}})
        run = glucofmu.run(folder / "me.what-if.toml", controllers=arms, traces=False, workers=1)
        found = changes(run.outcomes, "recorded")
    rows = []
    for (arm, outcome), true in truth.stack().items():
        row = {"arm": arm, "outcome": outcome, "true": true, "error": np.inf, "held": False} | about
        if found is not None:
            low, high = member_interval(members := found.loc[arm, outcome])
            row |= {"bias": members.mean() - true, "error": abs(members.mean() - true)}
            row |= {"held": low <= true <= high, "width": high - low}
        rows.append(row)
    return rows


def main(name: str = "people", count: str = "50", seed: str = "7001") -> None:
    case = CASES[name]
    setup = {"model": case.model, "cohort": f"people:{count}", "scenario": "free-living"}
    setup["pump"] = "t-slim-x2"  # Its fine steps leave a change of 20 % as it is.
    arms: list[Any] = [case.worn, case.other]
    if case.worn == "basal-bolus":  # A loop would undo a change of its basal rate.
        arms += ({"use": case.worn, "name": n, "scale": {"basal_u_h": x}} for n, x in BASAL.items())
    scoring = {"glucose": "cgm"}
    lived = glucofmu.run(**setup, seed=int(seed), controllers=arms, scoring=scoring, workers=1)
    truth = changes(lived.outcomes, case.worn)

    arm = make_arm(Setup(**setup, seed=int(seed)).resolve(), case.worn)
    everyone = np.arange(int(count))
    with Master(arm.world, everyone, 0 * everyone) as master:
        signals = run_to_end(arm, master, int(seed), list(LOGGED.values())).signals
    rows = []
    for row, person in enumerate(master.names):
        log = pd.DataFrame({column: signals[signal][:, row] for column, signal in LOGGED.items()})
        log.insert(0, "time", pd.date_range("2024-03-04", periods=len(log), freq="5min"))
        with tempfile.TemporaryDirectory() as folder:
            rows += measure(case, log, truth.xs(person, level="patient"), Path(folder))
    table = pd.DataFrame(rows)
    medians = dict.fromkeys(("true", "bias", "error", "width"), "median")
    print(table.groupby(["outcome", "arm"]).agg(medians | {"held": "mean"}).round(2).to_string())
    print(f"Refused: {table['refused'].mean():.0%}. A fit: {table['cpu_s'].median():.1f} CPU-s.")


if __name__ == "__main__":
    main(*sys.argv[1:])
