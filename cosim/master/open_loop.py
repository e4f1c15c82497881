"""The open loop: given inputs in, true glucose out, with no device and no limit on glucose."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from cosim.arrays import Floats
from cosim.cohorts.catalog import load_patients
from cosim.engines.choice import open_engine
from cosim.engines.protocol import Patients, inputs_at_rest
from cosim.errors import InputError
from cosim.master.input_table import Schedule, read_schedule
from cosim.models.catalog import load_model
from cosim.models.interface import INPUTS

SAMPLE_MIN = 5
MOST_ROWS = 50_000_000
_WINDOW_VALUES = 1_000_000  # Inputs are laid out this many patient-minutes at a time.


def simulate(
    inputs: str | Path | pd.DataFrame,
    model: str | Path = "uva-padova",
    cohort: str | Path | None = None,
    *,
    engine: str = "auto",
    ports: Path | None = None,
    seed: int = 0,
    parameters: Mapping[str, float] = {},
) -> pd.DataFrame:
    """Return each patient's plasma and interstitial glucose, every 5 minutes from minute 0.

    `inputs` has the columns `minute`, `insulin_u_min` and `carbs_g_min`, and perhaps `patient`,
    `long_acting_u_min`, `glucagon_ug_min`, `exercise` and `sensitivity`. Each row holds until that
    patient's next, and the last ends the run.
    """
    loaded = load_model(str(model), ports)
    patients = load_patients(loaded, cohort, seed, parameters)
    schedule = read_schedule(inputs, patients)
    names = np.array(patients.names, dtype=object)[schedule.patients]
    counts = np.broadcast_to(schedule.end_minutes // SAMPLE_MIN + 1, len(names))
    if counts.max() * len(names) > MOST_ROWS:
        raise InputError(
            f"{len(names):,} patients for {schedule.end_minutes.max():,} minutes would give more "
            f"than {MOST_ROWS:,} rows. Check the column 'minute', or use a smaller cohort."
        )
    chosen = {name: values[schedule.patients] for name, values in patients.parameters.items()}
    glucose = _solve(engine, Patients(loaded, tuple(names), chosen), schedule)
    slots, samples = np.nonzero(np.arange(counts.max()) < counts[:, None])
    return pd.DataFrame(
        {
            "patient": names[slots],
            "minute": samples * SAMPLE_MIN,
            "plasma_glucose_mg_dl": glucose[samples, 0, slots],
            "interstitial_glucose_mg_dl": glucose[samples, 1, slots],
        }
    )


def _solve(engine_name: str, patients: Patients, schedule: Schedule) -> Floats:
    slots = len(patients.names)
    last_samples = np.broadcast_to(schedule.end_minutes // SAMPLE_MIN, slots)
    glucose = np.empty((last_samples.max() + 1, 2, slots))
    step = inputs_at_rest(SAMPLE_MIN, slots)
    rows = [list(INPUTS).index(port) for port in schedule.ports]
    per_window = max(_WINDOW_VALUES // (SAMPLE_MIN * slots), 1)
    engine = open_engine(engine_name, patients)
    try:
        for port in schedule.ports:
            engine.connect(port)
        engine.reset(np.ones(slots, dtype=bool))
        glucose[0] = engine.glucose_mg_dl
        for first in range(0, len(glucose) - 1, per_window):
            count = min(per_window, len(glucose) - 1 - first)
            window = schedule.minutes(first * SAMPLE_MIN, count * SAMPLE_MIN)
            for sample, values in enumerate(np.split(window, count, axis=1), first + 1):
                step[rows] = values
                engine.advance(step, sample <= last_samples)
                glucose[sample] = engine.glucose_mg_dl
    finally:
        engine.close()
    return glucose
