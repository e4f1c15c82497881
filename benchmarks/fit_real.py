"""Replays real people with their own doses: python benchmarks/fit_real.py FOLDER [PATTERN].

Each file under FOLDER that matches PATTERN, by default *.csv*, is one person's record. Their last
14 days are fitted, and those with a week or more count. The study that the fit writes is run, and
its arm `recorded` is compared with the readings: as its CGM shows it, and as the glucose of the
best fit, which is without the sensor's replayed error. A refused twin counts as a miss.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import glucofmu

SIGNALS = {"cgm": "cgm_mg_dl", "glucose": "interstitial_glucose_mg_dl"}


def ranges(mg_dl: np.ndarray) -> np.ndarray:
    mg_dl = np.round(mg_dl)
    return 100 * np.array([np.mean((mg_dl >= 70) & (mg_dl <= 180)), np.mean(mg_dl < 70)])


def measure(record: Path, folder: Path) -> dict[str, float] | None:
    began_s = time.process_time()
    fit = glucofmu.fit(record, out=folder / "me.csv")
    found = {"cpu_s": time.process_time() - began_s, "days": fit.history.days}
    if fit.history.days < 7:
        return None
    found |= {f"check {number}": each.value for number, each in enumerate(fit.check.criteria, 1)}
    if not fit.check.passes:
        return found | {"refused": 1}
    doses = f"recorded:{folder / 'me.doses.csv'}"
    more = {"use": doses, "name": "more", "options": {"basal_scale": 1.2, "bolus_scale": 1.2}}
    arms = [{"use": doses, "name": "recorded"}, more]
    run = glucofmu.run(folder / "me.what-if.toml", controllers=arms, workers=1)
    means = run.outcomes.pivot(index="patient", columns="controller", values="mean_mg_dl")
    found["fall"] = (means["recorded"] - means["more"]).min()
    best = run.traces.query("controller == 'recorded' and patient == @fit.cohort.names[0]")
    read = fit.history.reading_mg_dl
    for name, signal in SIGNALS.items():
        known = best.dropna(subset=signal)
        replayed = np.interp(fit.history.reading_minute, known["minute"], known[signal])
        found[f"{name} rmse"] = np.sqrt(
            np.mean((replayed.clip(read.min(), read.max()) - read) ** 2)
        )
        found[f"{name} tir"], found[f"{name} tbr70"] = ranges(replayed) - ranges(read)
    return found | {"refused": 0}


def main(records: str, pattern: str = "*.csv*") -> None:
    results = {}
    for record in sorted(Path(records).rglob(pattern)):
        person = str(record.relative_to(records))
        with tempfile.TemporaryDirectory() as folder:
            try:
                results[person] = measure(record, Path(folder))
            except glucofmu.InputError as error:
                print(f"{person}: {str(error)[:70]}")
    table = pd.DataFrame({person: row for person, row in results.items() if row}).T
    print(table.round(1).to_string())
    print(f"{len(table)} people, {table['refused'].sum():.0f} refused.")
    print(f"20 % more insulin lowers every member of {(table['fall'] > 0).sum()}.")
    for name in SIGNALS:
        tir, tbr = table[f"{name} tir"].abs() <= 3, table[f"{name} tbr70"].abs() <= 1
        print(
            f"{name}: median RMSE {table[f'{name} rmse'].fillna(np.inf).median():.1f} mg/dL; TIR "
            f"within 3 for {tir.sum()}, TBR within 1 for {tbr.sum()}, both {(tir & tbr).sum()}."
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
