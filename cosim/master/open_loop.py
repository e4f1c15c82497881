"""The open loop: given inputs in, true glucose out, with no device and no limit on glucose."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from cosim.arrays import Floats, Integers
from cosim.clock import DAY_MIN
from cosim.cohorts.catalog import load_patients
from cosim.cohorts.insulins import START_DOSE, on_insulins
from cosim.cohorts.named_rows import check_named
from cosim.engines.choice import open_engine
from cosim.engines.protocol import Patients, inputs_at_rest
from cosim.engines.variables import own_inputs, own_rests, recorded_units
from cosim.errors import InputError, suggest
from cosim.files.keys import as_list
from cosim.files.output import refuse_existing
from cosim.files.settings import validate
from cosim.files.tables import read_table, write_pieces
from cosim.master.setup import Setup
from cosim.models.catalog import load_model
from cosim.models.interface import INPUTS, REQUIRED_INPUTS
from cosim.scenarios.scenario import MOST_DAYS

SAMPLE_MIN = 5
MOST_ROWS = 50_000_000
# Each input has a column named after it and its unit: longActing, in U/min, is long_acting_u_min.
COLUMNS = {
    re.sub(r"(?=[A-Z])", "_", port).lower()
    + f"_{spec.unit}".removesuffix("_1").replace("/", "_").lower(): port
    for port, spec in INPUTS.items()
}
_REQUIRED = ["minute", *(name for name, port in COLUMNS.items() if port in REQUIRED_INPUTS)]
_OPTIONAL = ["patient", *(name for name in COLUMNS if name not in _REQUIRED)]
_LAST_MINUTE = MOST_DAYS * DAY_MIN
_WINDOW_VALUES = 250_000  # Inputs are laid out this many patient-minutes at a time.
_BATCH_ROWS = 2_000_000  # Patients are simulated in batches with about this much output.
_PIECE_ROWS = 100_000  # A batch becomes tables of this length.


@dataclass(frozen=True)
class Schedule:
    """A list of rows for each patient. All may share one."""

    patients: Integers  # Their places in the cohort.
    lists: Integers  # For each of them.
    end_minutes: Integers  # Likewise.
    ports: list[str]
    _keys: Integers  # Sorted: the list's number, then the minute.
    _values: Floats  # Shape (port, row). NaN leaves one of the model's own inputs at rest.

    def minutes(self, batch: slice, first: int, count: int) -> Floats:
        """Return a batch's inputs as (port, minute, list)."""
        wanted = _key(np.unique(self.lists[batch]), np.arange(first, first + count)[:, None])
        return self._values[:, np.searchsorted(self._keys, wanted, side="right") - 1]


def simulate(
    inputs: str | Path | pd.DataFrame,
    model: str | Path = "uva-padova",
    cohort: str | Path | Sequence[str] | None = None,
    *,
    engine: str = "auto",
    ports: Path | None = None,
    seed: int = 0,
    parameters: Mapping[str, float] = {},
    record: str | Sequence[str] = (),
    **insulins: str | None,
) -> pd.DataFrame:
    """Return each patient's plasma and interstitial glucose, every 5 minutes from minute 0.

    `inputs` has the columns `minute`, `insulin_u_min` and `carbs_g_min`, and perhaps `patient`,
    `long_acting_u_min`, `glucagon_ug_min`, `exercise`, `sensitivity` and the model's own inputs.
    Each row holds until that patient's next, and the last ends the run. Each variable in `record`
    adds a column, whose unit is in the table's `attrs["units"]`.
    """
    patients, units = _set_up(model, ports, cohort, seed, parameters, record, insulins)
    table = pd.concat(_pieces(inputs, patients, engine, [*units]), ignore_index=True)
    if units:
        table.attrs["units"] = units
    return table


def simulate_to_csv(
    out: str | Path,
    inputs: str | Path | pd.DataFrame,
    model: str | Path = "uva-padova",
    cohort: str | Path | Sequence[str] | None = None,
    *,
    engine: str = "auto",
    ports: Path | None = None,
    seed: int = 0,
    record: Sequence[str] = (),
    **insulins: str | None,
) -> tuple[int, dict[str, str]]:
    """Write what `simulate` returns to a new file, in little memory.

    Return the number of rows, and the unit of each recorded variable.
    """
    refuse_existing(Path(out))
    patients, units = _set_up(model, ports, cohort, seed, {}, record, insulins)
    return write_pieces(_pieces(inputs, patients, engine, [*units]), out), units


def _set_up(
    model: str | Path,
    ports: Path | None,
    cohort: str | Path | Sequence[str] | None,
    seed: int,
    parameters: Mapping[str, float],
    record: str | Sequence[str],
    insulins: Mapping[str, str | None],
) -> tuple[Patients, dict[str, str]]:
    """Return the patients on their insulins, and the unit of each recorded variable."""
    patients = load_patients(load_model(str(model), ports), cohort, seed, parameters)
    setup = validate(Setup, {k: v for k, v in insulins.items() if v is not None}, "The options")
    patients = on_insulins(patients, setup.insulin, setup.long_acting_insulin)
    if setup.long_acting_days > 1 and START_DOSE not in patients.parameters:
        raise InputError(
            f"The depot of {setup.long_acting_insulin} takes a month to fill, so say how it "
            f"starts. Set {START_DOSE}, as a parameter or a column of the cohort file, to the "
            "units a day that were taken until now, or to 0 for a first dose."
        )
    return patients, recorded_units(patients.model, as_list(record))


def _pieces(
    inputs: str | Path | pd.DataFrame, patients: Patients, engine: str, record: Sequence[str]
) -> Iterator[pd.DataFrame]:
    schedule = read_schedule(inputs, patients)
    names = np.array(patients.names, dtype=object)[schedule.patients]
    counts = schedule.end_minutes // SAMPLE_MIN + 1
    if counts.max() * len(names) > MOST_ROWS:
        raise InputError(
            f"{len(names):,} patients for {schedule.end_minutes.max():,} minutes would give more "
            f"than {MOST_ROWS:,} rows. Check the column 'minute', or use a smaller cohort."
        )
    size = max(_BATCH_ROWS // counts.max(), 1)
    for batch in (slice(first, first + size) for first in range(0, len(names), size)):
        own = {name: each[schedule.patients[batch]] for name, each in patients.parameters.items()}
        glucose = _solve(
            engine, Patients(patients.model, tuple(names[batch]), own), schedule, batch, record
        )
        labels, ends = pd.array(names[batch], dtype="str"), np.cumsum(counts[batch])
        for first in range(0, ends[-1], _PIECE_ROWS):
            rows = np.arange(first, min(first + _PIECE_ROWS, ends[-1]))
            slots = np.searchsorted(ends, rows, side="right")
            samples = rows - (ends - counts[batch])[slots]
            yield pd.DataFrame(
                {
                    "patient": labels.take(slots),
                    "minute": samples * SAMPLE_MIN,
                    "plasma_glucose_mg_dl": glucose[samples, 0, slots],
                    "interstitial_glucose_mg_dl": glucose[samples, 1, slots],
                    **{name: glucose[samples, i, slots] for i, name in enumerate(record, 2)},
                }
            )


def _solve(
    engine_name: str, patients: Patients, schedule: Schedule, batch: slice, record: Sequence[str]
) -> Floats:
    """Return (sample, value, slot): both kinds of glucose, and then what is recorded."""
    slots, last_samples = len(patients.names), schedule.end_minutes[batch] // SAMPLE_MIN
    glucose = np.empty((last_samples.max() + 1, 2 + len(record), slots))
    step = inputs_at_rest(SAMPLE_MIN, slots, own_rests(patients))
    rows = [[*INPUTS, *own_inputs(patients.model)].index(port) for port in schedule.ports]
    rests = step[rows, :1]
    per_window = max(_WINDOW_VALUES // (SAMPLE_MIN * slots), 1)
    engine = open_engine(engine_name, patients)

    def keep(sample: int) -> None:
        glucose[sample, :2] = engine.glucose_mg_dl
        for row, name in enumerate(record, 2):
            glucose[sample, row] = engine.read(name)

    try:
        for port in schedule.ports:
            engine.connect(port)
        engine.reset(np.ones(slots, dtype=bool))
        keep(0)
        for first in range(0, len(glucose) - 1, per_window):
            count = min(per_window, len(glucose) - 1 - first)
            window = schedule.minutes(batch, first * SAMPLE_MIN, count * SAMPLE_MIN)
            if max(rows) >= len(INPUTS):
                window = np.where(np.isnan(window), rests, window)
            for sample, values in enumerate(np.split(window, count, axis=1), first + 1):
                step[rows] = values
                engine.advance(step, sample <= last_samples)
                keep(sample)
    finally:
        engine.close()
    return glucose


def read_schedule(inputs: str | Path | pd.DataFrame, patients: Patients) -> Schedule:
    own = own_inputs(patients.model)
    optional = [*_OPTIONAL, *own]
    if isinstance(inputs, pd.DataFrame):
        source, place, table = "The inputs", "row", _from_frame(inputs, optional)
    else:
        source, place = str(inputs), "line"
        table = read_table(inputs, _REQUIRED, optional, others="remarks")

    def refuse(rows: "pd.Series[bool]", column: str, remedy: str) -> None:
        if rows.any():
            line, value = next(iter(table[column][rows.to_numpy()].items()))
            shown = f"{value:g}" if isinstance(value, float) else f"'{value}'"
            raise InputError(f"{source}, {place} {line}: {column} is {shown}. {remedy}")

    minute = table["minute"]
    refuse(~minute.between(0, _LAST_MINUTE), "minute", f"Keep it from 0 to {_LAST_MINUTE:,}.")
    refuse(minute % 1 != 0, "minute", "Inputs are constant within a minute: use whole minutes.")
    driven = {}
    for column, port in COLUMNS.items():
        if column in table:
            rest, is_required = INPUTS[port].rest, port in REQUIRED_INPUTS
            values = table[column] if is_required else table[column].fillna(rest)
            refuse(~values.between(0, 1e6), column, "Give a number from 0 to a million.")
            if port not in patients.model.ports:
                refuse(values != rest, column, f"{patients.model.name} has no such input.")
            elif is_required or (values != rest).any():
                driven[port] = values.to_numpy(dtype=float)
    for name, about in own.items():
        if name in table:
            is_allowed = table[name].between(about.minimum, about.maximum) & np.isfinite(
                table[name]
            )
            refuse(table[name].notna() & ~is_allowed, name, f"Give {about.allowed}.")
            driven[name] = table[name].to_numpy(dtype=float)

    chosen, lists = np.arange(len(patients.names)), np.zeros(len(table), dtype=np.int64)
    own_lists = np.zeros_like(chosen)
    if "patient" in table and (table["patient"] != "").any():
        exact = {name: row for row, name in enumerate(patients.names)}
        loose = {name.lower(): row for name, row in exact.items()}
        rows = table["patient"].map(exact).fillna(table["patient"].str.lower().map(loose))
        if not (keep := rows.notna().to_numpy()).all():
            named = table["patient"].unique().tolist()
            check_named(named, patients.model, patients.names, source, whole=False)
            table, minute, rows = table[keep], minute[keep], rows[keep]
            driven = {port: values[keep] for port, values in driven.items()}
        chosen, lists = np.unique(rows.to_numpy(dtype=np.int64), return_inverse=True)
        own_lists = np.arange(len(chosen))

    keys = pd.Series(_key(lists, minute.to_numpy(dtype=np.int64)))
    refuse(keys.duplicated(), "minute", "That minute has a row already. Keep one of them.")
    by_list = minute.groupby(lists)
    refuse((minute == by_list.transform("min")) & (minute > 0), "minute", "Start at minute 0.")
    order = np.argsort(keys.to_numpy())
    return Schedule(
        chosen,
        own_lists,
        by_list.max().to_numpy(dtype=np.int64)[own_lists],
        list(driven),
        keys.to_numpy()[order],
        np.array(list(driven.values()))[:, order],
    )


def _key(lists: Integers, minutes: Integers) -> Integers:
    return lists * 2 * _LAST_MINUTE + minutes


def _from_frame(frame: pd.DataFrame, optional: list[str]) -> pd.DataFrame:
    for name in [*_REQUIRED, *frame.columns]:
        if name not in frame:
            raise InputError(f"The inputs have no column '{name}'. Add it.")
        if name not in _REQUIRED + optional:
            raise InputError(
                f"The inputs have an unknown column '{name}'. {suggest(str(name), optional)}"
            )
    if frame.columns.has_duplicates:
        twice = frame.columns[frame.columns.duplicated()][0]
        raise InputError(f"The inputs have the column '{twice}' twice. Remove one.")
    if frame.empty:
        raise InputError("The inputs have no rows. Add one for minute 0, and one for the end.")
    try:
        numbers = frame.drop(columns="patient", errors="ignore").apply(pd.to_numeric)
    except (ValueError, TypeError) as error:
        raise InputError(f"The inputs must be numbers: {error}.") from None
    names = {"patient": frame["patient"].astype(str)} if "patient" in frame else {}
    return numbers.astype(float).assign(**names)
