"""The files of a fit: the ensemble, the recorded days, a study and the report."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import tomli_w

from cosim.clock import DAY_MIN
from cosim.cohorts.csv_format import check_new_file, write_cohort
from cosim.files.output import output_files, refuse_taken, write_text
from cosim.files.paths import absolute
from cosim.files.settings import clock_text
from cosim.files.tables import write_table
from cosim.fitting.candidates import FASTING
from cosim.fitting.checks import SENSOR_RANGE_MG_DL
from cosim.fitting.fit import Fit
from cosim.fitting.logbook import HOUR_TICKS
from cosim.fitting.report import write_fit_report
from cosim.scenarios.days import TICK_MIN
from cosim.scenarios.replay import COLUMNS, write_days
from cosim.scenarios.scenario import Scenario


class FitFiles(NamedTuple):
    cohort: Path
    scenario: Path
    doses: Path
    report: Path
    study: Path  # These two are written only if the fit passes its checks.
    replay: Path


def new_files(cohort: Path | str) -> FitFiles:
    """Return the paths of a fit's files, which lie beside the cohort's. None may exist yet."""
    cohort = absolute(cohort)
    if cohort.suffix.lower() != ".csv":
        check_new_file(cohort)  # For its message.
    endings = ("scenario.toml", "doses.csv", "report.html", "what-if.toml", "replay.parquet")
    files = FitFiles(cohort, *(cohort.with_name(f"{cohort.stem}.{end}") for end in endings))
    refuse_taken(*files)
    return files


def write_fit(fit: Fit, cohort: Path | str) -> FitFiles:
    """Write the ensemble to the CSV file `cohort`, and the rest beside it: all files, or none.

    A fit that fails its checks gets no study.
    """
    files = new_files(cohort)
    with output_files(*(files if fit.check.passes else files[:-2])) as folder:
        staged = FitFiles(*(folder.staging / path.name for path in files))
        write_fit_report(fit, staged.report)
        write_text(staged.scenario, tomli_w.dumps(_logged_meals(fit)))
        write_table(_dose_table(fit), staged.doses)
        if fit.check.passes:
            _write_replay(fit, staged.replay)
            write_text(staged.study, _study(fit, files))
        write_cohort(fit.model, fit.cohort, staged.cohort)
    return files


def _logged_meals(fit: Fit) -> dict[str, Any]:
    history = fit.history
    meals = zip(history.meals.minute.tolist(), history.meals.carbs_g.round(2).tolist(), strict=True)
    return {
        "version": 1,
        "name": "recorded meals",
        "start": clock_text(history.start_minute_of_day),
        "days": round(history.days, 2),
        "meals": [{"minute": minute, "carbs_g": carbs_g} for minute, carbs_g in meals],
    }


def _dose_table(fit: Fit) -> pd.DataFrame:
    """Return a row for each dose and each change of rate. A fitted rate stays empty.

    Each member has its own, which the replay takes from its therapy profile.
    """
    log = fit.log
    amounts = {
        "bolus_u": log.bolus_u - log.correction_u,
        "correction_u": log.correction_u,
        "long_acting_u": log.long_acting_u,
    }
    basal_u_h = np.nan if fit.history.insulin.is_basal_guessed else log.basal_u_h
    rule = {"reading_mg_dl": log.reading_mg_dl, "u_per_mg_dl": log.u_per_mg_dl}
    rule = {name: np.where(log.u_per_mg_dl > 0, values, np.nan) for name, values in rule.items()}
    table = pd.DataFrame({"basal_u_h": basal_u_h, **amounts, **rule}, fit.minutes.astype(int))
    table = table.round(5)
    changes = table["basal_u_h"].fillna(0).diff() != 0
    return table[changes | table[list(amounts)].any(axis=1)].reset_index(names="minute")


def _write_replay(fit: Fit, path: Path) -> None:
    log = fit.log
    recorded: tuple[Any, ...] = (
        log.reading_mg_dl,
        log.announced_g,
        log.basal_u_h / HOUR_TICKS,
        log.bolus_u,
    )
    recorded += (log.correction_u, log.is_awake)
    columns = (*fit.days, fit.glucose_mg_dl, *(values[:, None] for values in recorded))
    start = fit.history.start_minute_of_day
    write_days(path, fit.cohort, start, dict(zip(COLUMNS, columns, strict=True)))


def _study(fit: Fit, files: FitFiles) -> str:
    def replay(name: str, **options: object) -> dict[str, Any]:
        arm = {"use": f"recorded:{files.doses.name}", "name": name}
        return arm | ({"options": options} if options else {})

    model, readings = fit.model, fit.history.reading_mg_dl
    limits = [*SENSOR_RANGE_MG_DL, float(readings.min()), float(readings.max())]
    settings = {
        "version": 2,
        "title": "What if: the recorded days under another therapy",
        "model": model.name if model.name == model.family else str(Path(model.name).resolve()),
        **model.settings,
        "cohort": files.cohort.name,
        **dict.fromkeys(("pump", "long_acting_pen"), "ideal"),
        "controllers": [
            replay("recorded"),
            replay("recorded, boluses +10%", bolus_scale=1.1),
            replay("recorded, basal +20%", basal_scale=1.2),
            replay("recorded, basal -20%", basal_scale=0.8),
            "hybrid",
        ],
        "sensor": {
            "name": "ideal",
            "range_mg_dl": [min(limits), max(limits)],
            "resolution_mg_dl": 1,
        },
        "scoring": {"glucose": "cgm"},
        "scenario": {
            "version": Scenario.NEWEST,
            "name": "recorded days",
            "start": clock_text(fit.history.start_minute_of_day),
            "days": len(fit.log) * TICK_MIN / DAY_MIN,
            "replay": files.replay.name,
            **({"parameters": {FASTING: fit.start_mg_dl}} if fit.start_mg_dl else {}),
        },
    }
    note = "# The replay adds the recorded sensor's own errors and gaps to this ideal one.\n"
    return note + tomli_w.dumps(settings)
