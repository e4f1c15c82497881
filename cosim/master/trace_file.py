"""Writes traces as Parquet: a row for each run and sample, and a row group for some whole runs.

Chunks write parts in Arrow's format, which is far quicker, and only their join is encoded. The
file has every column that any part has, so they may differ in what their controllers published.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from cosim.traces import ALL_SIGNALS, PUBLISHED_PREFIX, SIGNALS, Traces

# In a larger trial, a built-in controller's signals and conditions would take longer to write than
# to simulate. A day view then runs its patient again.
MOST_PATIENT_DAYS_IN_FULL = 200
_NAMES = ("model", "controller", "patient")
_GLUCOSE = tuple(signal for signal in SIGNALS if signal.endswith("_mg_dl"))
# All other numbers keep every digit, so that amounts add up. Seven are plenty for glucose.
_TYPES = {
    **dict.fromkeys(_NAMES, pa.dictionary(pa.int32(), pa.string())),
    **dict.fromkeys(("repeat", "minute"), pa.int32()),
    **dict.fromkeys(ALL_SIGNALS, pa.float64()),
    **dict.fromkeys((*_GLUCOSE, "exercise", "sensitivity", "liver_output"), pa.float32()),
    **dict.fromkeys(("limited_doses", "alarms", "set_changes", "asleep"), pa.int8()),
    "faults": pa.int16(),
}
# They would take longer to compress than to write, and hardly shrink.
_NOISY = [*_GLUCOSE, "basal_u", "requested_insulin_u"]


def trace_table(outcomes: pd.DataFrame, traces: Traces) -> pa.Table:
    """Return a row for each sample of the runs that are the rows of `outcomes`."""
    n_samples, n_runs = traces.signals[SIGNALS[0]].shape
    columns = {}
    for name in _NAMES:
        codes, texts = pd.factorize(outcomes[name])
        indices = codes.astype(np.int32).repeat(n_samples)
        columns[name] = pa.DictionaryArray.from_arrays(indices, list(texts), safe=False)
    columns["repeat"] = outcomes["repeat"].to_numpy(np.int32).repeat(n_samples)
    columns["minute"] = np.tile(np.arange(n_samples, dtype=np.int32) * traces.interval_min, n_runs)
    columns |= {name: values.ravel("F") for name, values in traces.signals.items()}
    for name, values in traces.published.items():
        flat = values.ravel("F")
        columns[PUBLISHED_PREFIX + name] = _as_texts(flat) if flat.dtype.hasobject else flat
    return pa.table(columns)


def write_part(file: IO[bytes], outcomes: pd.DataFrame, traces: Traces) -> None:
    """Append these runs to a part, as two streams: one compressed, and one of `_NOISY`."""
    table = trace_table(outcomes, traces)
    columns = {
        # Most kinds of dose are never given, and a column of Arrow's null type takes no room.
        name: pa.nulls(len(table))
        if name in ALL_SIGNALS and not _has_any(traces.signals[name])
        else table[name].cast(_TYPES.get(name, table[name].type), safe=False)
        for name in table.column_names
    }
    table = pa.table(columns)
    for half, codec in ((table.drop_columns(_NOISY), "lz4"), (table.select(_NOISY), None)):
        options = pa.ipc.IpcWriteOptions(compression=codec, use_threads=False)
        with pa.ipc.new_stream(file, half.schema, options=options) as stream:
            stream.write_table(half)


def join_trace_files(parts: Sequence[Path], path: Path, units: Mapping[str, str] = {}) -> None:
    """`units`, those of the recorded variables, go into their fields' metadata."""
    schema = pa.schema(
        field.with_metadata({"unit": units[field.name]}) if field.name in units else field
        for field in _joint_schema(parts)
    )
    texts = [field.name for field in schema if field.type == pa.string()]
    # With Parquet's defaults, writing takes several times as long as simulating.
    with pq.ParquetWriter(
        path,
        schema,
        # A request has all the digits that a controller computed, so it hardly shrinks.
        compression=dict.fromkeys(schema.names, "lz4") | {"requested_insulin_u": "none"},
        use_dictionary=[*_NAMES, "basal_u", *texts],
        column_encoding=dict.fromkeys(_GLUCOSE, "BYTE_STREAM_SPLIT"),
        write_batch_size=2**16,
        write_statistics=["patient"],  # So that a reader can skip the groups of other patients.
    ) as writer:
        for group in (group for part in parts for group in _groups(part)):
            columns = [_column(group, field) for field in schema]
            writer.write_table(pa.table(columns, schema=schema), row_group_size=len(group))


def _has_any(values: np.ndarray) -> bool:
    return bool(values[:, 0].any() or values.T.view(np.uint64).max())


def _as_texts(values: np.ndarray) -> pa.Array:
    try:
        return pa.array(values, pa.string(), from_pandas=True)
    except pa.ArrowTypeError:  # There are numbers among them.
        texts = [v if isinstance(v, str) else f"{v:.15g}" if v == v else None for v in values]
        return pa.array(texts, pa.string())


def _joint_schema(parts: Sequence[Path]) -> pa.Schema:
    """A name that is a text anywhere is a text everywhere."""
    is_text = dict.fromkeys(_NOISY, False)
    for part in parts:
        with pa.OSFile(str(part)) as file:
            for field in pa.ipc.open_stream(file).schema:
                is_text[field.name] = is_text.get(field.name) or field.type == pa.string()
    return pa.schema(
        pa.field(name, pa.string())
        if is_text[name]
        else pa.field(name, _TYPES.get(name, pa.float64()), nullable=False)
        for name in [
            *(name for name in _TYPES if name in is_text),
            *sorted(is_text - _TYPES.keys()),
        ]
    )


def _groups(part: Path) -> Iterator[pa.Table]:
    options = pa.ipc.IpcReadOptions(use_threads=False)
    with pa.OSFile(str(part)) as file:
        while file.tell() < file.size():
            first, second = (pa.ipc.open_stream(file, options=options).read_all() for _ in range(2))
            yield pa.table(first.columns + second.columns, first.column_names + _NOISY)


@lru_cache(maxsize=4)
def _zeros(length: int, kind: pa.DataType) -> pa.Array:
    return pa.array(np.zeros(length, kind.to_pandas_dtype()))


def _column(group: pa.Table, field: pa.Field) -> pa.Array | np.ndarray:
    is_absent, is_text = field.name not in group.column_names, field.type == pa.string()
    if is_absent and field.name not in _TYPES:
        return pa.nulls(len(group), field.type) if is_text else np.full(len(group), np.nan)
    if is_absent or group[field.name].type == pa.null():
        return _zeros(len(group), field.type)
    column = group[field.name]
    return column if column.type == field.type else _as_texts(column.to_numpy().astype(object))
